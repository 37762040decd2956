//! Datasets whose index is many times the budget.

use forebay::arrow::array::{ArrayRef, Int64Array, RecordBatch, cast::AsArray, types::Int64Type};
use forebay::{BlobWriter, KIB, Layout, MIB, MIN_MEMORY, Store};
use std::sync::Arc;
use std::time::Instant;

const TIMES_THE_BUDGET: usize = 1000;

fn bytes_of(index: usize, len: usize) -> Vec<u8> {
    index.to_le_bytes().repeat(len / size_of::<usize>())
}

/// Partitions of 4 KiB, which are all read back.
pub fn many_partitions() {
    const LEN: usize = 4 * KIB;
    let store = Store::builder().memory(MIN_MEMORY).build().unwrap();
    let blobs = store.blobs("many").unwrap();
    let count = TIMES_THE_BUDGET * MIN_MEMORY / LEN;
    let start = Instant::now();
    for index in 0..count {
        blobs
            .get_or_compute(index, |writer| writer.extend_from_slice(&bytes_of(index, LEN)))
            .unwrap();
    }
    let writing = start.elapsed();
    for index in 0..count {
        let block = blobs.partition(index).unwrap().blocks().unwrap().next().unwrap().unwrap();
        assert!(*block == *bytes_of(index, LEN));
    }
    println!(
        "{count} partitions of 4 KiB in 4 MiB: {} times the budget, written in {writing:.1?} and read in {:.1?}",
        blobs.size().rows as usize / MIN_MEMORY,
        start.elapsed() - writing
    );
}

/// A plain table, whose segments have the fewest rows and so the most notes.
pub fn many_columns() {
    const COLUMNS: usize = 1000;
    const BATCH_ROWS: i64 = 16;
    let batch_from = |first: i64| {
        let values: ArrayRef = Arc::new(Int64Array::from_iter_values(first..first + BATCH_ROWS));
        (0..COLUMNS).map(move |_| values.clone())
    };
    let named = batch_from(0).enumerate().map(|(column, values)| (format!("c{column}"), values));
    let schema = RecordBatch::try_from_iter(named).unwrap().schema();
    let store = Store::builder().memory(MIN_MEMORY).build().unwrap();
    let table = store.dataset("wide").layout(Layout::Plain).table(schema.clone()).unwrap();
    let rows = (TIMES_THE_BUDGET * MIN_MEMORY / COLUMNS / size_of::<i64>()) as i64;
    let start = Instant::now();
    let mut writer = table.writer(0).unwrap();
    for first in (0..rows).step_by(BATCH_ROWS as usize) {
        writer
            .write(&RecordBatch::try_new(schema.clone(), batch_from(first).collect()).unwrap())
            .unwrap();
    }
    writer.finish().unwrap();
    let writing = start.elapsed();
    let mut next = 0;
    for batch in table.scan().open().unwrap() {
        let batch = batch.unwrap();
        let expected = Vec::from_iter(next..next + batch.num_rows() as i64);
        assert!(
            batch.columns().iter().all(|it| it.as_primitive::<Int64Type>().values() == &expected)
        );
        next += batch.num_rows() as i64;
    }
    assert!(next >= rows);
    println!(
        "{COLUMNS} columns in 4 MiB: {} times the budget in {} segments, written in {writing:.1?} and read in {:.1?}",
        table.size().cached_bytes as usize / MIN_MEMORY,
        table.summary().segments,
        start.elapsed() - writing
    );
}

pub fn droppable_partitions() {
    const PARTITIONS: usize = 10_000_000;
    const LEN: usize = 256;
    let store = Store::builder().memory(16 * MIB).build().unwrap();
    let fill = |index, writer: &mut BlobWriter| writer.extend_from_slice(&bytes_of(index, LEN));
    let blobs = store.dataset("endless").droppable(1, fill).blobs().unwrap();
    let start = Instant::now();
    for index in 0..PARTITIONS {
        blobs.get_or_compute(index, |writer| fill(index, writer)).unwrap();
    }
    let writing = start.elapsed();
    for index in (0..PARTITIONS).step_by(997) {
        let block = blobs.partition(index).unwrap().blocks().unwrap().next().unwrap().unwrap();
        assert!(*block == *bytes_of(index, LEN));
    }
    println!(
        "a droppable dataset in 16 MiB: {} partitions in {writing:.1?}, with {} MiB on the disk",
        blobs.summary().partitions,
        store.stats().disk_bytes as usize / MIB
    );
}
