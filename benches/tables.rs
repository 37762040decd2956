//! Summing one column of a resident table: a plain one against the same batches in a `Vec`, and a field of a
//! struct against a column of its own.

mod support;

use arrow_array::{
    ArrayRef, Int64Array, RecordBatch, StructArray, cast::AsArray, types::Int64Type,
};
use criterion::{Criterion, criterion_group, criterion_main};
use forebay::{GIB, Layout, Store, Table};
use std::sync::Arc;

const BATCH_ROWS: usize = 8192;
/// About the rows of TPC-H lineitem at scale factor 1.
const BATCHES: usize = 732;

fn sum(batch: &RecordBatch, column: usize) -> i64 {
    batch.column(column).as_primitive::<Int64Type>().values().iter().sum()
}

fn column() -> ArrayRef {
    Arc::new(Int64Array::from_iter_values((0..BATCH_ROWS).map(|_| fastrand::i64(0..1 << 30))))
}

fn sum_cached(table: &Table, column: &str) -> i64 {
    table.scan().columns([column]).open().unwrap().map(|batch| sum(&batch.unwrap(), 0)).sum()
}

fn sum_field(criterion: &mut Criterion) {
    const FIELDS: usize = 100;
    const WIDE_BATCHES: usize = 64;

    // Each batch is new. If one were repeated, a column could be stored as a lookup from any other.
    let fields = || (0..FIELDS).map(|at| (format!("f{at}"), column()));
    let flat: Vec<_> =
        (0..WIDE_BATCHES).map(|_| RecordBatch::try_from_iter(fields()).unwrap()).collect();
    let as_struct = |batch: &RecordBatch| Arc::new(StructArray::from(batch.clone())) as ArrayRef;
    let nested = flat.iter().map(|it| RecordBatch::try_from_iter([("s", as_struct(it))]).unwrap());
    let store = Store::builder().memory(GIB).build().unwrap();
    let [nested, flat] = [nested.collect(), flat].map(|batches: Vec<_>| {
        let table = store.unnamed_dataset().table(batches[0].schema()).unwrap();
        table
            .get_or_compute(0, |writer| batches.iter().try_for_each(|batch| writer.write(batch)))
            .unwrap();
        table
    });
    let (of_column, of_field) = (|| sum_cached(&flat, "f50"), || sum_cached(&nested, "s.f50"));
    assert_eq!(of_column(), of_field());
    support::compare(
        criterion,
        "sum-one-field",
        support::rounds(of_column),
        support::rounds(of_field),
    );

    let bytes_loaded = |table: &Table, column| {
        table.account().spill().unwrap();
        let before = store.stats().disk_bytes_read;
        sum_cached(table, column);
        store.stats().disk_bytes_read - before
    };
    let (of_field, of_column) = (bytes_loaded(&nested, "s.f50"), bytes_loaded(&flat, "f50"));
    println!("From the disk, the field loads {of_field} bytes and the column {of_column}.");
}

fn sum_plain(criterion: &mut Criterion) {
    let batch =
        |_| RecordBatch::try_from_iter(["a", "b", "c", "d"].map(|name| (name, column()))).unwrap();
    let batches: Vec<_> = (0..BATCHES).map(batch).collect();
    let store = Store::builder().memory(GIB).build().unwrap();
    let table = store.dataset("plain").layout(Layout::Plain).table(batches[0].schema()).unwrap();
    table
        .get_or_compute(0, |writer| batches.iter().try_for_each(|batch| writer.write(batch)))
        .unwrap();

    let on_heap = || batches.iter().map(|batch| sum(batch, 2)).sum::<i64>();
    let cached = || sum_cached(&table, "c");
    assert_eq!(on_heap(), cached());
    support::compare(
        criterion,
        "sum-plain-column",
        support::rounds(on_heap),
        support::rounds(cached),
    );
}

criterion_group! { name = benches; config = support::settings(); targets = sum_plain, sum_field }
criterion_main!(benches);
