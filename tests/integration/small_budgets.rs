//! A small budget makes smaller segments, but must not make a table much larger.

use crate::support::tables::{assert_same_rows, cache};
use crate::support::test_data;
use arrow_array::*;
use arrow_buffer::OffsetBuffer;
use arrow_schema::Field;
use forebay::{Layout, MIB, Store};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use std::sync::Arc;

fn cached_bytes(batches: &[RecordBatch], memory: usize) -> u64 {
    let store = Store::builder().memory(memory).build().unwrap();
    let table = cache(&store, Layout::Compact, batches[0].schema(), batches);
    assert_same_rows(table.scan().open().unwrap(), batches);
    table.size().cached_bytes
}

fn assert_near_ample_size(name: &str, batches: &[RecordBatch], budgets: &[usize]) {
    let ample = cached_bytes(batches, 256 * MIB);
    let sizes = Vec::from_iter(budgets.iter().map(|budget| cached_bytes(batches, budget * MIB)));
    println!("{name}: {sizes:?} in {budgets:?} MiB, and {ample} in 256");
    // Each further segment has headers and tables of its own, which shows only in a table that takes next to nothing.
    let allowance = (ample / 4).max(16 << 10);
    assert!(sizes.iter().all(|&size| size <= ample + allowance), "{name}");
}

/// Rows of a number and `words` words from a small vocabulary.
fn lines(rows: usize, words: usize) -> ArrayRef {
    const WORDS: [&str; 6] = ["request ", "leader ", "partition ", "timed out ", "epoch ", "sent "];
    let mut rng = fastrand::Rng::with_seed(1);
    let line = |row: usize| {
        let words: String = (0..words).map(|_| WORDS[rng.usize(..WORDS.len())]).collect();
        format!("{row} {words}")
    };
    Arc::new(StringArray::from_iter_values((0..rows).map(line)))
}

fn assert_column_near_ample_size(name: &str, column: ArrayRef) {
    let batch = RecordBatch::try_from_iter([("only", column)]).unwrap();
    assert_near_ample_size(name, &[batch], &[16]);
}

#[test]
fn long_lines_compress_in_16_mib() {
    assert_column_near_ample_size("long lines", lines(10_000, 16));
}

#[test]
fn short_lines_compress_in_16_mib() {
    assert_column_near_ample_size("short lines", lines(60_000, 1));
}

#[test]
fn nested_lines_compress_in_16_mib() {
    let items = lines(10_000, 16);
    let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    let lists = ListArray::new(item, OffsetBuffer::from_lengths([2; 5000]), items, None);
    assert_column_near_ample_size("lists of lines", Arc::new(lists));
}

#[test]
#[ignore = "needs FOREBAY_TEST_DATA"]
fn logs_compress_from_16_mib_up() {
    for name in ["broker_lines", "web_lines", "status_text", "status_nested"] {
        let file = std::fs::File::open(test_data(&format!("logs/{name}.parquet"))).unwrap();
        let batches = ParquetRecordBatchReader::try_new(file, 8192).unwrap().map(Result::unwrap);
        assert_near_ample_size(name, &Vec::from_iter(batches), &[16, 24, 32, 64]);
    }
}
