//! Dictionaries that are large beside their rows, and logs under small budgets.

use arrow_array::{ArrayRef, DictionaryArray, Int32Array, RecordBatch, StringArray};
use arrow_schema::{Field, Schema};
use forebay::buffer::{Shuffle, queue};
use forebay::{MIB, Store};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use std::path::PathBuf;
use std::sync::Arc;

const COLUMNS: usize = 32;
/// The bytes of one row's keys.
const ROW_BYTES: usize = COLUMNS * size_of::<i32>();

fn store(mebibytes: usize) -> Store {
    Store::builder().memory(mebibytes * MIB).build().unwrap()
}

fn cached_bytes(store: &Store, batches: &[RecordBatch]) -> u64 {
    let table = store.unnamed_dataset().table(batches[0].schema()).unwrap();
    table.get_or_compute(0, |writer| batches.iter().try_for_each(|it| writer.write(it))).unwrap();
    let scanned: usize = table.scan().open().unwrap().map(|it| it.unwrap().num_rows()).sum();
    assert_eq!(scanned, batches.iter().map(RecordBatch::num_rows).sum::<usize>());
    table.size().cached_bytes
}

/// Columns that each have a dictionary of 1,000 entries and 16 kB, whose entries the rows use evenly.
fn categories(rows: usize, is_ordered: bool) -> RecordBatch {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut column = |_| -> ArrayRef {
        let word = |_| (0..12).map(|_| rng.alphanumeric()).collect::<String>();
        let values = Arc::new(StringArray::from_iter_values(Vec::from_iter((0..1000).map(word))));
        let keys = Int32Array::from_iter_values((0..rows).map(|_| rng.i32(0..1000)));
        Arc::new(DictionaryArray::new(keys, values))
    };
    let columns = Vec::from_iter((0..COLUMNS).map(&mut column));
    let field = |index| {
        let field = Field::new(format!("c{index}"), columns[0].data_type().clone(), false);
        field.with_dict_is_ordered(is_ordered)
    };
    let schema = Schema::new(Vec::from_iter((0..COLUMNS).map(field)));
    RecordBatch::try_new(schema.into(), columns).unwrap()
}

pub fn logs_in_small_budgets() {
    let data =
        PathBuf::from(std::env::var_os("FOREBAY_TEST_DATA").expect("FOREBAY_TEST_DATA is set"));
    let file = std::fs::File::open(data.join("logs/broker_lines.parquet")).unwrap();
    let reader = ParquetRecordBatchReader::try_new(file, 8192).unwrap();
    let batches = Vec::from_iter(reader.map(Result::unwrap));
    let sizes = [16, 32, 256].map(|budget| cached_bytes(&store(budget), &batches) / 1000);
    println!("broker_lines.parquet in 16, 32 and 256 MiB: {sizes:?} kB");
}

pub fn in_a_table() {
    const ROWS: usize = 5000;
    let sizes = [false, true].map(|it| cached_bytes(&store(4), &[categories(ROWS, it)]) / 1000);
    let key_kb = ROWS * ROW_BYTES / 1000;
    println!("{key_kb} kB of keys cached in 4 MiB, unordered and ordered: {sizes:?} kB");
}

pub fn in_a_shuffle() {
    const ROWS: usize = 40_000;
    const PARTITIONS: usize = 16;
    let spilled_mb = [false, true].map(|is_ordered| {
        let store = store(8);
        let batch = categories(ROWS, is_ordered);
        let mut shuffle = Shuffle::new(store.account(), batch.schema(), PARTITIONS).unwrap();
        shuffle.push(&batch, &Vec::from_iter(0..ROWS as u64)).unwrap();
        let mut rows = 0;
        for partition in 0..PARTITIONS {
            while let Some(found) = shuffle.pop(partition).unwrap() {
                rows += found.batch.num_rows();
            }
        }
        assert_eq!(rows, ROWS);
        store.stats().disk_bytes_written / 1_000_000
    });
    println!("a shuffle of 5 MB of keys in 8 MiB spills, unordered and ordered: {spilled_mb:?} MB");
}

pub fn in_a_queue() {
    const ROWS: usize = 10_000;
    let found = [false, true].map(|is_ordered| {
        let store = store(8);
        let batch = categories(ROWS, is_ordered);
        let (mut writer, reader) = queue(store.account(), batch.schema()).unwrap();
        (0..ROWS).for_each(|row| writer.push(&batch.slice(row, 1)).unwrap());
        writer.finish().unwrap();
        reader.map(|batch| batch.unwrap().num_rows()).sum::<usize>()
    });
    println!(
        "rows of {ROW_BYTES} bytes through a queue, unordered and ordered: {found:?} of {ROWS}"
    );
}
