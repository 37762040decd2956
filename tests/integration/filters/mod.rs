//! Filters, limits, fetching by position and statistics, against Arrow's own kernels.

mod fetch;
mod fields;
mod floats;
mod literals;
mod oracle;
mod properties;
mod scans;
mod shapes;
mod statistics;

use crate::support::seeds;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use forebay::{Layout, MIB, Scan, Store, Table};
use std::sync::Arc;

fn store() -> Store {
    Store::builder().memory(256 * MIB).threads(0).build().unwrap()
}

/// The columns as `c0`, `c1` and so on, and then `id`, which counts the rows.
fn with_ids(columns: Vec<ArrayRef>) -> RecordBatch {
    let ids = Arc::new(Int64Array::from_iter_values(0..columns[0].len() as i64)) as ArrayRef;
    let named =
        columns.into_iter().enumerate().map(|(at, column)| (format!("c{at}"), column, true));
    RecordBatch::try_from_iter_with_nullable(named.chain([("id".into(), ids, false)])).unwrap()
}

/// A table with a partition, and so at least a segment, for each `rows` rows.
fn partitioned(store: &Store, layout: Layout, batch: &RecordBatch, rows: usize) -> Table {
    let table = store.unnamed_dataset().layout(layout).table(batch.schema()).unwrap();
    for start in (0..batch.num_rows()).step_by(rows) {
        let part = batch.slice(start, rows.min(batch.num_rows() - start));
        table.get_or_compute(start, |writer| writer.write(&part)).unwrap();
    }
    table
}

fn ids_in(batch: &RecordBatch) -> Vec<i64> {
    batch["id"].as_primitive::<Int64Type>().values().to_vec()
}

fn ids(scan: Scan) -> Vec<i64> {
    scan.columns(["id"]).open().unwrap().flat_map(|batch| ids_in(&batch.unwrap())).collect()
}
