//! Shuffles of many partitions: beside a rival, being drained, and on many threads in turn.

use arrow_array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use forebay::buffer::Shuffle;
use forebay::{KIB, MIB, Store};
use std::sync::{Arc, Barrier, Mutex};
use std::time::Instant;

pub const BATCH_ROWS: usize = 4096;
const TEXT_BYTES: usize = 88;
/// A number, the text, and its offset.
pub const BATCH_BYTES: usize = BATCH_ROWS * (8 + TEXT_BYTES + 4);

pub fn batch() -> RecordBatch {
    let numbers: ArrayRef = Arc::new(UInt64Array::from_iter_values(0..BATCH_ROWS as u64));
    let texts = (0..BATCH_ROWS).map(|row| format!("{row:0TEXT_BYTES$}"));
    let texts: ArrayRef = Arc::new(StringArray::from_iter_values(texts));
    RecordBatch::try_from_iter([("number", numbers), ("text", texts)]).unwrap()
}

/// Pushes at least `bytes` with random hashes, calls `between` after each batch, and gives the rows.
fn fill(
    shuffle: &mut Shuffle<RecordBatch>,
    batch: &RecordBatch,
    bytes: usize,
    mut between: impl FnMut(),
) -> usize {
    let mut rng = fastrand::Rng::with_seed(0);
    let batches = bytes.div_ceil(BATCH_BYTES);
    for _ in 0..batches {
        shuffle.push(batch, &Vec::from_iter((0..BATCH_ROWS).map(|_| rng.u64(..)))).unwrap();
        between();
    }
    batches * BATCH_ROWS
}

fn drain(shuffle: &mut Shuffle<RecordBatch>, partitions: usize) -> usize {
    let mut rows = 0;
    for partition in 0..partitions {
        while let Some(popped) = shuffle.pop(partition).unwrap() {
            rows += popped.batch.num_rows();
        }
    }
    rows
}

/// The target is to finish with 1,000 times the minimum.
pub fn beside_a_rival() {
    let batch = batch();
    let results = [200, 1000].map(|partitions| {
        let store = Store::builder().memory(4 * MIB).build().unwrap();
        let mut shuffle = Shuffle::new(store.account(), batch.schema(), partitions).unwrap();
        let minimum = store.account().used();
        let _rival = store.account().reserve(store.account().available()).unwrap();
        let rows = fill(&mut shuffle, &batch, 1000 * minimum, || {});
        assert_eq!(drain(&mut shuffle, partitions), rows);
        let bytes = rows / BATCH_ROWS * BATCH_BYTES;
        let written = store.stats().disk_bytes_written as f64 / bytes as f64;
        format!(
            "{partitions} partitions finish {} MiB in {} KiB, and write {written:.1} times that",
            bytes / MIB,
            minimum / KIB
        )
    });
    println!("A shuffle beside a rival, with 1,000 times its minimum: {}", results.join("; "));
}

/// The target is at most 13 times as long. Each partition has the same number of rows.
pub fn drain_ten_times_the_partitions() {
    const PARTITION_BYTES: usize = 2 * KIB;

    let batch = batch();
    let seconds = [2000, 20_000].map(|partitions| {
        let store = Store::builder().memory(256 * MIB).build().unwrap();
        let time_once = |_| {
            let mut shuffle = Shuffle::new(store.account(), batch.schema(), partitions).unwrap();
            let rows = fill(&mut shuffle, &batch, partitions * PARTITION_BYTES, || {});
            let start = Instant::now();
            assert_eq!(drain(&mut shuffle, partitions), rows);
            start.elapsed()
        };
        (0..5).map(time_once).min().unwrap().as_secs_f64()
    });
    println!("Draining ten times as many partitions: {:.1} times as long", seconds[1] / seconds[0]);
}

/// A figure of `/proc/self/status`, in bytes.
fn status_bytes(name: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().next().unwrap().parse::<usize>().unwrap() * KIB
}

/// The target is 1.1 times the budget plus 8 MiB.
pub fn eight_threads_take_turns() {
    const BUDGET: usize = 64 * MIB;
    const THREADS: usize = 8;
    const PARTITIONS: usize = 200;

    let batch = batch();
    let before = status_bytes("VmRSS:");
    let store = Store::builder().memory(BUDGET).build().unwrap();
    let turn = Mutex::new(());
    let round_ends = Barrier::new(THREADS);
    let take_turns = || {
        // Small allocations that stay keep the allocator from giving back what is around them.
        let mut kept = Vec::new();
        for _ in 0..2 {
            let guard = turn.lock().unwrap();
            let mut shuffle = Shuffle::new(store.account(), batch.schema(), PARTITIONS).unwrap();
            let rows = fill(&mut shuffle, &batch, 2 * BUDGET, || kept.push(vec![1u8; 100]));
            assert_eq!(drain(&mut shuffle, PARTITIONS), rows);
            drop(shuffle);
            drop(guard);
            round_ends.wait();
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(take_turns);
        }
    });
    let resident = (status_bytes("VmHWM:") - before) as f64 / MIB as f64;
    println!("Eight threads take turns at a shuffle in 64 MiB: {resident:.1} MiB resident");
}
