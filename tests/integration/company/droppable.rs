//! Readers that are paused in droppable partitions.

use crate::support::{noise, put, small};
use forebay::{BlobWriter, Blobs, KIB, Store};
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const PARTITIONS: usize = 20;
const PARTITION_BYTES: usize = 600 * KIB;

/// Reads all the partitions of a droppable dataset by turns, and gives the number of rebuilds.
fn interleave_readers(store: &Store) -> usize {
    let rebuilds = Arc::new(AtomicUsize::new(0));
    let counter = rebuilds.clone();
    let rebuild = move |index, writer: &mut BlobWriter| {
        counter.fetch_add(1, Relaxed);
        writer.extend_from_slice(&noise(index, PARTITION_BYTES))
    };
    let blobs: Blobs = store.unnamed_dataset().droppable(1, rebuild).blobs().unwrap();
    let mut readers = Vec::from_iter((0..PARTITIONS).map(|index| {
        let blob = put(&blobs, index, &noise(index, PARTITION_BYTES)).unwrap();
        (blob.reader().unwrap(), Vec::new())
    }));
    for _ in 0..4 {
        for (reader, seen) in &mut readers {
            reader.take(PARTITION_BYTES as u64 / 4).read_to_end(seen).unwrap();
        }
    }
    for (index, (_, seen)) in readers.iter().enumerate() {
        assert!(*seen == noise(index, PARTITION_BYTES));
    }
    rebuilds.load(Relaxed)
}

#[test]
fn paused_readers_let_their_partitions_be_dropped_if_nothing_can_spill() {
    assert!(interleave_readers(&small(0).no_spill().build().unwrap()) > PARTITIONS);
}

#[test]
fn a_partition_that_is_being_read_spills_rather_than_be_rebuilt_again() {
    assert!(interleave_readers(&small(0).build().unwrap()) <= PARTITIONS);
}

#[test]
#[cfg(feature = "arrow")]
fn paused_scans_of_a_droppable_table_fail_no_neighbour_and_go_on_at_the_same_row() {
    use crate::support::tables::{assert_same_rows, sample};

    let store = small(0).no_spill().build().unwrap();
    let rows = |index: usize| sample(index as i64 * 20_000..(index as i64 + 1) * 20_000);
    let rebuild = move |index, writer: &mut forebay::TableWriter| writer.write(&rows(index));
    let settings = store.unnamed_dataset().layout(forebay::Layout::Plain).droppable(1, rebuild);
    let table = settings.table(rows(0).schema()).unwrap();
    let scans = Vec::from_iter((0..12).map(|index| {
        let partition = table.get_or_compute(index, |writer| rebuild(index, writer)).unwrap();
        let scan = partition.scan().batch_size(1000);
        let mut scan = if index % 2 == 0 { scan.unordered() } else { scan }.open().unwrap();
        assert_same_rows(scan.next(), &[rows(index).slice(0, 1000)]);
        scan
    }));
    super::take_all_memory(&store);
    for (index, scan) in scans.into_iter().enumerate() {
        assert_same_rows(scan, &[rows(index).slice(1000, 19_000)]);
    }
}
