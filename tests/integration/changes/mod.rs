//! Tables that change: appends, deletes, replacements and compaction.

mod compaction;
mod cycles;
mod model;
mod ordered;
mod quota;
mod races;
mod rules;

use crate::support::tables::sample;
use arrow_array::{cast::AsArray, types::Int64Type};
use forebay::{Scan, Store, Table};
use std::ops::Range;

fn store() -> Store {
    crate::support::small(0).build().unwrap()
}

/// A table that is compacted only on request, with one segment for each range.
fn manual(store: &Store, segments: impl IntoIterator<Item = Range<i64>>) -> Table {
    let table = store.unnamed_dataset().manual_compaction().table(sample(0..0).schema()).unwrap();
    segments.into_iter().for_each(|rows| drop(table.append(0, &sample(rows)).unwrap()));
    table
}

fn ids(scan: Scan) -> Vec<i64> {
    let batches = scan.columns(["id"]).open().unwrap().map(Result::unwrap);
    batches.flat_map(|it| it.column(0).as_primitive::<Int64Type>().values().to_vec()).collect()
}
