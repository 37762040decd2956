//! The heap that buffers really use, against what they are charged.

use crate::allocator::measure;
use crate::support::{ordered::leveled, small, tables::sample};
use arrow_array::RecordBatch;
use forebay::buffer::{HashJoin, Hashed, Shuffle, queue};
use forebay::{Account, MIB};

/// The most that a buffer has been charged for its heap.
fn working_peak(query: &Account) -> usize {
    query.usage().accounts().iter().find(|line| line.name == "working").unwrap().peak
}

#[test]
fn join_is_charged_for_its_rows_and_tables() {
    let batch = sample(0..120_000);
    let hashes: Vec<u64> = (0..120_000).map(|row| row % 3 * row).collect();
    for limit in [MIB + MIB / 8, 3 * MIB, 16 * MIB] {
        let store = small(0).memory(16 * MIB).build().unwrap();
        let query = store.account().child("query").limit(limit).open().unwrap();
        let table = |rows: Vec<Hashed<RecordBatch>>| {
            let slots = vec![0u64; rows.iter().map(|rows| rows.hashes.len()).sum()];
            Ok((rows, slots))
        };
        let (charged, heap) = measure(|| {
            let mut join = HashJoin::new(&query, batch.schema(), batch.schema(), 8).unwrap();
            join.push_build(&batch, &hashes).unwrap();
            join.push_probe(&batch, &hashes).unwrap();
            while join.next_probe(table).unwrap().is_some() {}
            join.finish().unwrap();
            // Its accounts go at its end.
            let mut charged = working_peak(&query);
            while join.next_probe(table).unwrap().is_some() {
                charged = working_peak(&query);
            }
            charged
        });
        assert!(heap.peak <= charged, "{heap:?} under a limit of {limit}");
    }
}

#[test]
fn queue_is_charged_for_its_open_block() {
    let (store, batch) = (small(0).build().unwrap(), sample(0..200_000));
    let (_ends, heap) = measure(|| {
        let (mut writer, reader) = queue(store.account(), batch.schema()).unwrap();
        writer.push(&batch).unwrap();
        (writer, reader)
    });
    assert!(heap.peak <= working_peak(store.account()), "{heap:?}");
    assert!(heap.kept < 100_000, "the rows should be off the heap: {heap:?}");
}

/// The allocator keeps what each thread has once used, so rows must not collect on the heap.
#[test]
fn a_shuffle_keeps_its_rows_off_the_heap_even_when_memory_is_free() {
    let store = small(0).memory(64 * MIB).build().unwrap();
    let batch = sample(0..20_000);
    let hashes = Vec::from_iter(0..20_000);
    for partitions in [16, 200] {
        let (rows, heap) = measure(|| {
            let mut shuffle = Shuffle::new(store.account(), batch.schema(), partitions).unwrap();
            (0..20).for_each(|_| shuffle.push(&batch, &hashes).unwrap());
            let mut rows = 0;
            for partition in 0..partitions {
                while let Some(popped) = shuffle.pop(partition).unwrap() {
                    rows += popped.batch.num_rows();
                }
            }
            rows
        });
        assert_eq!(rows, 400_000);
        // The peak is the 2 MiB that it allocates at its end, untouched, to give freed heap back.
        assert!(heap.peak < 2 * MIB + MIB / 4, "{heap:?} with {partitions} partitions");
    }
}

/// A visit to every partition allocates a list of them, so the heap's peak shows it.
#[test]
fn popping_one_partition_does_not_visit_the_others() {
    let store = small(0).memory(64 * MIB).build().unwrap();
    let batch = sample(0..1);
    let peaks = [2000, 20_000].map(|partitions| {
        let mut shuffle = Shuffle::new(store.account(), batch.schema(), partitions).unwrap();
        shuffle.push(&batch, &[7]).unwrap();
        measure(|| shuffle.pop(7).unwrap().unwrap()).1.peak
    });
    assert!(peaks[1] < 2 * peaks[0], "{peaks:?}");
}

#[test]
fn queue_is_charged_for_the_ordered_dictionaries_that_it_keeps() {
    // The first are copied, and the second are held in the batch's own buffers.
    for count in [1500, 20_000] {
        let store = small(0).memory(16 * MIB).build().unwrap();
        let schema = leveled(0..1, &["low"]).schema();
        let (mut writer, _reader) = queue(store.account(), schema).unwrap();
        let charged = || {
            let usage = store.account().usage();
            usage.accounts().iter().find(|line| line.name == "blocks").unwrap().peak
        };
        let ((), heap) = measure(|| {
            let levels = Vec::from_iter((0..count).map(|rank| format!("level {rank:020}")));
            writer.push(&leveled(0..10, &levels)).unwrap();
        });
        assert!(heap.kept as usize > count * 26, "{heap:?}");
        assert!(heap.kept as usize <= charged(), "{heap:?} against {}", charged());
    }
}
