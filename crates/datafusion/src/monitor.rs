//! The SQL schema `forebay`, which shows a store's statistics and health as tables.
//!
//! Each table is a function from the store to a list of columns. It is called when a query first
//! polls the table's scan, so every query sees current figures, and nothing is kept in between.

use crate::streams::{FunctionSource, single_batch};
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{MemorySchemaProvider, SchemaProvider};
use datafusion::error::Result;
use forebay::{DatasetSummary, Store};
use std::sync::Arc;

/// A table's columns, each with its name.
type Columns = Vec<(&'static str, ArrayRef)>;
/// Reads one table from a store. Given `None`, it returns the same columns with no rows, which is
/// how the table's schema is found.
type ReadTable = fn(Option<&Store>) -> Columns;

/// The tables `store`, `accounts`, `datasets`, `keyed_caches`, `health` and `findings`, which show the store as it
/// is when a query reads them. Their columns are the fields of [`forebay::Stats`],
/// [`forebay::AccountUsage`], [`DatasetSummary`], [`forebay::KeyedCacheSummary`], [`forebay::Health`] and [`forebay::Finding`].
///
/// [`with_forebay`](crate::SessionExt::with_forebay) registers it as the schema `forebay`.
///
/// # Errors
///
/// Only if DataFusion refuses one of the tables, which would be a bug in this crate.
pub fn monitoring_schema(store: &Store) -> Result<Arc<dyn SchemaProvider>> {
    let tables: [(_, ReadTable); _] = [
        ("store", stats),
        ("accounts", accounts),
        ("datasets", datasets),
        ("keyed_caches", keyed_caches),
        ("health", health),
        ("findings", findings),
    ];
    let tables_by_name = MemorySchemaProvider::new();
    for (name, columns) in tables {
        let batch = move |store: Option<&Store>| {
            RecordBatch::try_from_iter_with_nullable(
                columns(store).into_iter().map(|(name, it)| (name, it, true)),
            )
        };
        let schema = batch(None)?.schema();
        let store = store.clone();
        let rows = FunctionSource::partition(schema.clone(), {
            let schema = schema.clone();
            move |_| {
                let store = store.clone();
                single_batch(schema.clone(), async move { Ok(batch(Some(&store))?) })
            }
        });
        tables_by_name
            .register_table(name.into(), Arc::new(StreamingTable::try_new(schema, vec![rows])?))?;
    }
    Ok(Arc::new(tables_by_name))
}

/// Makes a `UInt64` column of each listed integer field of the rows, named after that field.
macro_rules! integer_columns {
    ($rows:expr; $($field:ident),*) => {
        vec![$((stringify!($field), integer_column($rows.iter().map(|it| Some(it.$field as u64))))),*]
    };
}

fn integer_column(values: impl Iterator<Item = Option<u64>>) -> ArrayRef {
    Arc::new(UInt64Array::from_iter(values))
}

fn text_column(values: impl Iterator<Item = Option<impl AsRef<str>>>) -> ArrayRef {
    Arc::new(StringArray::from_iter(values))
}

fn stats(store: Option<&Store>) -> Columns {
    let rows = Vec::from_iter(store.map(Store::stats));
    let mut columns = integer_columns!(rows; limit, used, peak, overdraft, idle, chunks, disk_bytes, disk_bytes_read, disk_bytes_written, outside, withheld);
    let process_limits = rows.iter().map(|it| it.process_limit.map(|bytes| bytes as u64));
    columns.push(("process_limit", integer_column(process_limits)));
    columns
}

fn accounts(store: Option<&Store>) -> Columns {
    let rows = store.map_or(Vec::new(), |store| store.account().usage().accounts().to_vec());
    // The accounts come in depth-first order, so a stack of names gives each one's path. The root's
    // name is left out of it.
    let mut ancestors = Vec::new();
    let paths = rows.iter().map(|it| {
        ancestors.truncate(it.depth);
        ancestors.push(it.name.as_str());
        Some(ancestors[it.depth.min(1)..].join("/"))
    });
    let leading = vec![
        ("path", text_column(paths)),
        ("name", text_column(rows.iter().map(|it| Some(&it.name)))),
        ("limit", integer_column(rows.iter().map(|it| it.limit.map(|limit| limit as u64)))),
    ];
    [
        leading,
        integer_columns!(rows; depth, used, peak, user, revocable, system, evictable, minimum),
    ]
    .concat()
}

/// The columns that identify a dataset.
fn identity_columns(rows: &[&DatasetSummary]) -> Columns {
    let name = ("name", text_column(rows.iter().map(|it| it.name.as_ref())));
    [
        integer_columns!(rows; id),
        vec![name, ("account", text_column(rows.iter().map(|it| Some(&it.account))))],
    ]
    .concat()
}

/// The columns of the table `datasets`, with which `health` also begins.
fn summary_columns(rows: &[&DatasetSummary]) -> Columns {
    let counts = integer_columns!(rows; partitions, segments, live_rows, deleted_rows, old_versions, metadata_bytes, memory_bytes);
    [identity_columns(rows), counts].concat()
}

fn datasets(store: Option<&Store>) -> Columns {
    summary_columns(&Vec::from_iter(&store.map_or(Vec::new(), |store| store.snapshot().datasets)))
}

fn keyed_caches(store: Option<&Store>) -> Columns {
    let rows = store.map_or(Vec::new(), |store| store.snapshot().keyed_caches);
    let name = ("name", text_column(rows.iter().map(|it| Some(&it.name))));
    let counts = integer_columns!(rows; entries_in_memory, bytes_in_memory, entries_on_disk, bytes_on_disk, memory_hits, disk_hits, misses, bytes_served);
    [vec![name], counts].concat()
}

fn health(store: Option<&Store>) -> Columns {
    let rows = store.map_or(Vec::new(), Store::health);
    let counts = integer_columns!(rows; small_segments, resident_bytes, spilled_bytes, pinned_bytes, long_pinned_bytes, scan_open_bytes);
    let findings =
        ("findings", integer_column(rows.iter().map(|it| Some(it.findings.len() as u64))));
    [summary_columns(&Vec::from_iter(rows.iter().map(|it| &it.summary))), counts, vec![findings]]
        .concat()
}

fn findings(store: Option<&Store>) -> Columns {
    let all = store.map_or(Vec::new(), Store::health);
    let pairs =
        all.iter().flat_map(|health| health.findings.iter().map(|it| (&health.summary, it)));
    let (owners, rows): (Vec<_>, Vec<_>) = pairs.unzip();
    let kind = ("kind", text_column(rows.iter().map(|it| Some(it.kind.to_string()))));
    [
        identity_columns(&owners),
        vec![kind, ("advice", text_column(rows.iter().map(|it| Some(&it.advice))))],
    ]
    .concat()
}
