//! Tables of unusual shape are ordinary input.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, DictionaryArray, FixedSizeBinaryArray, FixedSizeListArray, Int32Array,
    LargeStringArray, ListArray, NullArray, RecordBatch, RecordBatchOptions, StringArray,
    StringViewArray, StructArray,
    types::{Int8Type, Int32Type, Int64Type},
};
use arrow_ipc::writer::DictionaryHandling;
use arrow_schema::Schema;
use arrow_select::take::take;
use parquet::{basic::Compression, file::properties::WriterProperties};

use crate::{
    formats::IPC_CODECS,
    run::assert_round_trip,
    tables::{compressed, ipc_file, orders, parquet, stream, stream_with, table, wide_rows},
};

fn assert_round_trip_in_every_format(batch: RecordBatch) {
    let table = [batch];
    assert_round_trip(&stream(&table), &table);
    assert_round_trip(&ipc_file(&table[0], Default::default()), &table);
    assert_round_trip(&parquet(&table[0], Default::default()), &table);
}

#[test]
fn an_empty_table_keeps_its_schema() {
    assert_round_trip_in_every_format(orders(0));
}

#[test]
fn a_table_without_columns_keeps_its_row_count() {
    let options = RecordBatchOptions::new().with_row_count(Some(12_345));
    let table =
        [RecordBatch::try_new_with_options(Arc::new(Schema::empty()), vec![], &options).unwrap()];
    assert_round_trip(&stream(&table), &table);
}

#[test]
fn thousands_of_columns_come_back() {
    let columns = (0..3000)
        .map(|n| (format!("c{n}"), Arc::new(Int32Array::from_iter_values(n..n + 20)) as ArrayRef));
    assert_round_trip_in_every_format(RecordBatch::try_from_iter(columns).unwrap());
}

#[test]
fn one_row_batches_come_back_in_order() {
    let whole = orders(2000);
    let rows: Vec<_> = (0..whole.num_rows()).map(|row| whole.slice(row, 1)).collect();
    assert_round_trip(&stream(&rows), &[whole]);
}

#[test]
fn wide_rows_come_back() {
    assert_round_trip_in_every_format(wide_rows(1500));
}

fn words(words: impl Iterator<Item = String>) -> RecordBatch {
    let words: Vec<_> = words.collect();
    table([(
        "word",
        Arc::new(DictionaryArray::<Int8Type>::from_iter(words.iter().map(String::as_str))),
    )])
}

#[test]
fn dictionaries_may_be_replaced_until_they_outgrow_their_keys() {
    let table: Vec<_> =
        (0..5).map(|batch| words((0..100).map(|n| format!("{batch}-{n}")))).collect();
    assert_round_trip(&stream(&table), &table);
}

#[test]
fn dictionaries_may_grow_by_deltas() {
    let table = [10, 20, 30].map(|count| words((0..count).map(|n| n.to_string())));
    let options = compressed(None).with_dictionary_handling(DictionaryHandling::Delta);
    assert_round_trip(&stream_with(&table, options), &table);
}

#[test]
fn a_batch_too_large_to_decode_whole_comes_back() {
    let rows = 50_001;
    let texts = || (0..rows).map(|n| (n % 9 != 0).then(|| format!("{n}").repeat(n % 40)));
    let pairs = (0..rows as i32).map(|n| (n % 6 != 0).then_some([Some(n), None]));
    let codes = (0..rows).map(usize::to_le_bytes);
    let backwards = Int32Array::from_iter_values((0..rows as i32).rev().map(|n| n / 2 * 2));
    let views = StringViewArray::from_iter(texts());
    let table = [table([
        ("order", Arc::new(StructArray::from(orders(rows)))),
        ("large", Arc::new(LargeStringArray::from_iter(texts()))),
        ("repeated views", take(&views, &backwards, None).unwrap()),
        ("views", Arc::new(views)),
        ("pair", Arc::new(FixedSizeListArray::from_iter_primitive::<Int32Type, _, _>(pairs, 2))),
        ("code", Arc::new(FixedSizeBinaryArray::try_from_iter(codes).unwrap())),
        ("nothing", Arc::new(NullArray::new(rows))),
    ])];
    for codec in IPC_CODECS {
        assert_round_trip(&ipc_file(&table[0], compressed(codec)), &table);
    }
}

#[test]
fn a_large_batch_may_have_all_its_bytes_in_a_few_rows() {
    let texts = (0..20_000).map(|n| "x".repeat(if (9000..9100).contains(&n) { 60_000 } else { 1 }));
    let table = [table([("text", Arc::new(StringArray::from_iter_values(texts)))])];
    assert_round_trip(&stream(&table), &table);
}

#[test]
fn large_pages_come_back() {
    let rows = 4000;
    let texts = (0..rows).map(|n| (n % 9 != 0).then(|| format!("{n} ").repeat(n % 700)));
    let numbers = |n| (0..n as i64 % 900).map(|item| (item % 50 != 0).then_some(item));
    let lists = (0..rows).map(|n| (n % 6 != 0).then(|| numbers(n)));
    let table = [table([
        ("text", Arc::new(StringArray::from_iter(texts))),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists))),
    ])];
    for codec in [
        Compression::UNCOMPRESSED,
        Compression::SNAPPY,
        Compression::GZIP(Default::default()),
        Compression::ZSTD(Default::default()),
    ] {
        let properties = WriterProperties::builder()
            .set_compression(codec)
            .set_dictionary_enabled(false)
            .set_data_page_size_limit(5 << 20);
        assert_round_trip(&parquet(&table[0], properties.build()), &table);
    }
}
