//! Writing tables, and comparing what comes back.

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow_schema::SchemaRef;
use forebay::{Layout, Result, Store, Table};
use std::sync::Arc;

pub const LAYOUTS: [Layout; 2] = [Layout::Compact, Layout::Plain];

/// An unnamed table with the batches as partition 0.
pub fn cache(store: &Store, layout: Layout, schema: SchemaRef, batches: &[RecordBatch]) -> Table {
    let table = store.unnamed_dataset().layout(layout).table(schema).unwrap();
    table
        .get_or_compute(0, |writer| batches.iter().try_for_each(|batch| writer.write(batch)))
        .unwrap();
    table
}

/// Rows of `id`, `noise` (which does not compress) and `name`.
pub fn sample(rows: std::ops::Range<i64>) -> RecordBatch {
    let noise = |row| fastrand::Rng::with_seed(row as u64).i64(..);
    let columns: [(_, ArrayRef); 3] = [
        ("id", Arc::new(Int64Array::from_iter_values(rows.clone()))),
        ("noise", Arc::new(Int64Array::from_iter_values(rows.clone().map(noise)))),
        (
            "name",
            Arc::new(StringArray::from_iter_values(
                rows.map(|row| ["ash", "birch", "cedar"][row as usize % 3]),
            )),
        ),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

/// Checks schema and rows, wherever the batches are cut. Arrow compares floats by their bits.
#[track_caller]
pub fn assert_same_rows(
    actual: impl IntoIterator<Item = Result<RecordBatch>>,
    expected: &[RecordBatch],
) {
    let mut expected = expected.iter().filter(|batch| batch.num_rows() > 0).cloned();
    let mut due = expected.next();
    for batch in actual {
        let mut batch = batch.unwrap();
        while batch.num_rows() > 0 {
            let wanted = due.take().expect("more rows came back than went in");
            let len = batch.num_rows().min(wanted.num_rows());
            assert_eq!(batch.schema(), wanted.schema());
            for (got, put) in batch.columns().iter().zip(wanted.columns()) {
                super::equality::assert_same(&got.slice(0, len), &put.slice(0, len));
            }
            batch = batch.slice(len, batch.num_rows() - len);
            due = Some(wanted.slice(len, wanted.num_rows() - len))
                .filter(|rest| rest.num_rows() > 0)
                .or_else(|| expected.next());
        }
    }
    assert!(due.is_none(), "fewer rows came back than went in");
}
