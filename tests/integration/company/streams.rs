//! Exports and imports whose other end stalls.

use super::{at_once, counting_refusals, take_all_memory};
use crate::support::{self, noise, put, read};
use forebay::{KIB, MIB, Partition, Store};
use std::io::{self, Read, Write};
use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;

/// A stream that calls `stall` with its position before each read or write.
struct Stalling<S, F> {
    stream: S,
    position: usize,
    stall: F,
}

impl<S: Write, F: FnMut(usize)> Write for Stalling<S, F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (self.stall)(self.position);
        self.stream.write(bytes).inspect(|len| self.position += len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

impl<S: Read, F: FnMut(usize)> Read for Stalling<S, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (self.stall)(self.position);
        self.stream.read(buffer).inspect(|len| self.position += len)
    }
}

fn export(partition: &Partition, stall: impl FnMut(usize)) -> Vec<u8> {
    let mut sink = Stalling { stream: Vec::new(), position: 0, stall };
    partition.export(&mut sink).unwrap();
    sink.stream
}

/// Exports a partition and imports it again, while all memory is taken at every read and write.
fn assert_moves_with_no_memory_to_itself(store: &Store, partition: &Partition) {
    let expected = export(partition, |_| {});
    assert!(export(partition, |_| take_all_memory(store)) == expected);
    let source = Stalling { stream: &expected[..], position: 0, stall: |_| take_all_memory(store) };
    let imported = partition.dataset().import(1, source).unwrap();
    assert!(export(&imported, |_| {}) == expected);
}

#[test]
fn a_stalled_stream_of_records_holds_no_memory() {
    let store = support::small(1).build().unwrap();
    let lists = store.unnamed_dataset().lists::<u8, u8>().unwrap();
    let mut writer = lists.writer(0).unwrap();
    // One record takes most of the budget.
    for len in [100, 200 * KIB, 0, 3 * MIB, 200 * KIB] {
        writer.push(&1, &noise(len, len)).unwrap();
    }
    assert_moves_with_no_memory_to_itself(&store, &writer.finish().unwrap());
}

#[test]
#[cfg(feature = "arrow")]
fn a_stalled_stream_of_a_table_with_deleted_rows_holds_no_memory() {
    use crate::support::tables::{LAYOUTS, cache, sample};

    for layout in LAYOUTS {
        let store = support::small(1).build().unwrap();
        let table = cache(&store, layout, sample(0..0).schema(), &[sample(0..30_000)]);
        let partition = table.partition(0).unwrap().delete(&[5, 20_000]).unwrap();
        assert_moves_with_no_memory_to_itself(&store, &partition);
    }
}

#[test]
fn more_streams_than_the_budget_holds_stall_at_once_and_finish() {
    const STREAMS: usize = 40;
    let (store, refusals) = counting_refusals();
    let blobs = store.unnamed_dataset().blobs().unwrap();
    (0..STREAMS).for_each(|index| drop(put(&blobs, index, &noise(index, 300 * KIB)).unwrap()));
    let all_have_stalled = Barrier::new(STREAMS);
    // Each stream waits once for all the others, in the middle of its first chunk.
    let stall_once = || {
        let mut barrier = Some(&all_have_stalled);
        move |position| _ = barrier.take_if(|_| position > 100 * KIB).map(Barrier::wait)
    };
    at_once(STREAMS, |index| {
        let stream = export(&blobs.partition(index).unwrap(), stall_once());
        let source = Stalling { stream: &stream[..], position: 0, stall: stall_once() };
        let imported = blobs.import(STREAMS + index, source).unwrap();
        let mut bytes = Vec::new();
        imported.reader().unwrap().read_to_end(&mut bytes).unwrap();
        assert!(bytes == noise(index, 300 * KIB));
    });
    assert!(read(&blobs.partition(0).unwrap()).unwrap() == noise(0, 300 * KIB));
    assert_eq!(refusals.load(Relaxed), 0);
}

fn lists(store: &Store) -> forebay::Lists<u8, u8> {
    store.unnamed_dataset().lists().unwrap()
}

fn large_record_and_its_export() -> (Vec<u8>, Vec<u8>) {
    let record = noise(0, 3 * MIB);
    let source = support::small(0).build().unwrap();
    let here = lists(&source);
    let stream =
        export(&here.get_or_compute(0, |writer| writer.push(&1, &record)).unwrap(), |_| {});
    (record, stream)
}

#[test]
fn a_record_of_most_of_the_budget_is_imported_where_nothing_can_spill() {
    let (record, stream) = large_record_and_its_export();
    for settings in [support::small(0).no_spill(), support::small(0).disk_quota(MIB as u64)] {
        let store = settings.build().unwrap();
        let imported = lists(&store).import(0, &stream[..]).unwrap();
        assert!(imported.get(0).unwrap().items() == record);
    }
}

#[test]
fn an_import_keeps_its_chunk_from_a_rival_where_nothing_can_spill() {
    let (record, stream) = large_record_and_its_export();
    let store = support::small(0).no_spill().build().unwrap();
    let rival = |_| drop(store.account().reserve(2 * MIB));
    let source = Stalling { stream: &stream[..], position: 0, stall: rival };
    assert!(lists(&store).import(0, source).unwrap().get(0).unwrap().items() == record);
}

#[test]
fn a_rival_cannot_fail_the_export_of_a_partition_whose_rebuild_has_other_segments() {
    let bytes = || noise(0, 900 * KIB);
    // A limited account cuts smaller segments than the rebuild will.
    let source = support::small(0).build().unwrap();
    let limited = source.account().child("limited").limit(MIB).open().unwrap();
    let original = source.unnamed_dataset().account(&limited).blobs().unwrap();
    let stream = export(&put(&original, 0, &bytes()).unwrap(), |_| {});

    let store = support::small(0).no_spill().build().unwrap();
    let rebuild = move |_, writer: &mut forebay::BlobWriter| writer.extend_from_slice(&bytes());
    let blobs: forebay::Blobs = store.unnamed_dataset().droppable(1, rebuild).blobs().unwrap();
    let imported = blobs.import(0, &stream[..]).unwrap();
    let rival = |position| {
        if position > KIB {
            drop(store.account().reserve(3 * MIB + 512 * KIB));
        }
    };
    assert!(export(&imported, rival) == stream);
}
