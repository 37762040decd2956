//! Tables of the shapes that TPC-H lacks, and the resident size of their writers.

#[path = "../../tests/support/shapes.rs"]
pub mod shapes;

use arrow_array::RecordBatch;
use forebay::{KIB, MIB, Store, Table};
use std::hint::black_box;
use std::sync::{Barrier, Mutex};
use std::time::Instant;

fn empty_table(mebibytes: usize, like: &RecordBatch) -> (Store, Table) {
    let store = Store::builder().memory(mebibytes * MIB).build().unwrap();
    let table = store.unnamed_dataset().table(like.schema()).unwrap();
    (store, table)
}

/// Caches 30,000 rows under the budget and with ample memory, and scans them whole.
fn wide(columns: usize, mebibytes: usize, rarity: u32) {
    const ROWS: usize = 30_000;
    const BATCH_ROWS: usize = 1000;
    let batch = |seed| shapes::integers(seed as u64, columns, BATCH_ROWS, rarity, 1_000_000);
    let values = |batch: &RecordBatch| -> usize {
        batch.columns().iter().map(|column| column.len() - column.null_count()).sum()
    };
    let [(bytes, took), (ample_bytes, _)] = [mebibytes, 4096].map(|mebibytes| {
        let (store, table) = empty_table(mebibytes, &batch(0));
        let began = Instant::now();
        let mut writer = table.writer(0).unwrap();
        let mut written = 0;
        for batch in (0..ROWS / BATCH_ROWS).map(batch) {
            writer.write(&batch).unwrap();
            written += values(&batch);
        }
        writer.finish().unwrap();
        let scanned: usize = table.scan().open().unwrap().map(|it| values(&it.unwrap())).sum();
        assert_eq!((scanned, table.size().rows), (written, ROWS as u64));
        assert!(store.stats().peak <= mebibytes * MIB);
        let took = began.elapsed();
        // A stream has the notes as well as the chunks.
        (table.partition(0).unwrap().export(std::io::sink()).unwrap(), took)
    });
    println!(
        "{columns} columns, one value in {rarity} present, in {mebibytes} MiB: made, cached and \
         scanned in {took:.1?}; {} kB, and {} with ample memory",
        bytes / 1000,
        ample_bytes / 1000
    );
}

pub fn sparse_columns() {
    wide(2000, 16, 100);
    wide(10_000, 64, 100);
}

pub fn dense_columns() {
    wide(2000, 16, 1);
}

/// A figure from `/proc/self/status`, in MiB.
fn status_mib(name: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().next().unwrap().parse::<f64>().unwrap() / KIB as f64
}

/// Eight threads each write twice the budget of these rows to a table, one thread at a time. Each keeps
/// its writer open between its turns, and the cache is full throughout.
fn take_turns(name: &str, batch: RecordBatch) {
    const BUDGET_MIB: usize = 64;
    const THREADS: usize = 8;
    const TURNS_FOR_EACH_THREAD: usize = 4;
    let batches_in_a_turn = (BUDGET_MIB * MIB / 2).div_ceil(batch.get_array_memory_size());
    let start = status_mib("VmRSS:");
    let (store, table) = empty_table(BUDGET_MIB, &batch);
    let filler = vec![7; MIB];
    let _cached =
        Vec::from_iter((0..BUDGET_MIB).map(|_| store.account().chunk_from(&filler).unwrap()));
    let turn = Mutex::new(());
    let round_done = Barrier::new(THREADS);
    let write = |index| {
        let mut own_allocations = Vec::new();
        let mut writer = table.writer(index).unwrap();
        for _ in 0..TURNS_FOR_EACH_THREAD {
            let my_turn = turn.lock().unwrap();
            for _ in 0..batches_in_a_turn {
                writer.write(&batch).unwrap();
                own_allocations.push(black_box(vec![1_u8; 200]));
            }
            drop(my_turn);
            round_done.wait();
        }
        writer.finish().unwrap();
    };
    std::thread::scope(|scope| {
        (0..THREADS).for_each(|index| _ = scope.spawn(move || write(index)))
    });
    let resident = status_mib("VmHWM:") - start;
    let target = 1.1 * BUDGET_MIB as f64 + 8.0;
    println!("eight threads take turns at {name}: {resident:.1} MiB resident, target {target:.1}");
}

pub fn threads_take_turns_at_numbers() {
    take_turns("writing numbers", shapes::integers(1, 8, 8192, 1, i64::MAX));
}

pub fn threads_take_turns_at_text() {
    take_turns("writing text", shapes::messages(1, 8192, 1000));
}

pub fn threads_take_turns_at_wide_rows() {
    take_turns("writing wide rows", shapes::integers(1, 2000, 1000, 100, 1_000_000));
}
