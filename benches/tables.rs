//! Summing a resident plain column, against the same batches in a `Vec`.

mod support;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, cast::AsArray, types::Int64Type};
use criterion::{Criterion, criterion_group, criterion_main};
use forebay::{GIB, Layout, Store};
use std::sync::Arc;

const BATCH_ROWS: usize = 8192;
/// About the rows of TPC-H lineitem at scale factor 1.
const BATCHES: usize = 732;

fn sum(batch: &RecordBatch, column: usize) -> i64 {
    batch.column(column).as_primitive::<Int64Type>().values().iter().sum()
}

fn sum_plain(criterion: &mut Criterion) {
    let column = || {
        Arc::new(Int64Array::from_iter_values((0..BATCH_ROWS).map(|_| fastrand::i64(0..1 << 30))))
            as ArrayRef
    };
    let batch =
        |_| RecordBatch::try_from_iter(["a", "b", "c", "d"].map(|name| (name, column()))).unwrap();
    let batches: Vec<_> = (0..BATCHES).map(batch).collect();
    let store = Store::builder().memory(GIB).build().unwrap();
    let table = store.dataset("plain").layout(Layout::Plain).table(batches[0].schema()).unwrap();
    table
        .get_or_compute(0, |writer| batches.iter().try_for_each(|batch| writer.write(batch)))
        .unwrap();

    let on_heap = || batches.iter().map(|batch| sum(batch, 2)).sum::<i64>();
    let cached = || {
        table
            .scan()
            .columns(["c"])
            .open()
            .unwrap()
            .map(|batch| sum(&batch.unwrap(), 0))
            .sum::<i64>()
    };
    assert_eq!(on_heap(), cached());
    support::compare(
        criterion,
        "sum-plain-column",
        support::rounds(on_heap),
        support::rounds(cached),
    );
}

criterion_group! { name = benches; config = support::settings(); targets = sum_plain }
criterion_main!(benches);
