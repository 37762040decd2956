//! Tables that have the same rows as some batches, and can take the place of a `MemTable` of those.
//!
//! The first of the batches owns the table. So it goes with them if they are never registered, as when a statement is
//! cancelled. The list of tables has a mutex, which is held only to change the list or to clone it.

use super::mapped::keeping;
use crate::table::ForebayTable;
use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::error::Result;
use forebay::{Reservation, Table};
use parking_lot::Mutex;
use std::sync::{Arc, OnceLock, Weak};

/// A query's result: the batches of each partition.
pub type Partitions = Vec<Vec<RecordBatch>>;

static WRITTEN: Mutex<Vec<Weak<WrittenTable>>> = Mutex::new(Vec::new());

struct WrittenTable {
    table: Table,
    /// Each column of each batch, in order. While these exist, no other array has their addresses.
    columns: OnceLock<Vec<Weak<dyn Array>>>,
    /// For the heap that the batches take.
    charges: Vec<Reservation>,
}

/// Records that `table` has the rows of `batches`, whose first from now on keeps it and the `charges`. If there is
/// none, it adds one of no rows.
pub fn attach_table(
    batches: &mut Partitions,
    table: Table,
    charges: Vec<Reservation>,
) -> Result<()> {
    let written = Arc::new(WrittenTable { table, columns: OnceLock::new(), charges });
    if batches.iter().all(Vec::is_empty)
        && let Some(partition) = batches.first_mut()
    {
        partition.push(RecordBatch::new_empty(written.table.schema().clone()));
    }
    if let Some(first) = batches.iter_mut().flatten().next() {
        *first = keeping(first, written.clone())?;
    }
    let columns = batches.iter().flatten().flat_map(RecordBatch::columns);
    written.columns.get_or_init(|| columns.map(Arc::downgrade).collect());
    let mut candidates = WRITTEN.lock();
    candidates.retain(|written| written.strong_count() > 0);
    candidates.push(Arc::downgrade(&written));
    Ok(())
}

/// The table to register for `provider`. That is itself, unless it is a `MemTable` whose rows have been written.
pub fn table_to_register(provider: Arc<dyn TableProvider>) -> Arc<dyn TableProvider> {
    let Some(written) = take_written_table(&provider) else { return provider };
    let table = ForebayTable::new(written.table.clone()).defined_as(&*provider);
    drop(provider);
    if let Some(charge) = written.charges.first() {
        charge.account().note_freed_heap(written.charges.iter().map(Reservation::bytes).sum());
    }
    Arc::new(table)
}

fn take_written_table(provider: &Arc<dyn TableProvider>) -> Option<Arc<WrittenTable>> {
    let original = provider.downcast_ref::<MemTable>()?;
    // Whoever has another handle on it would miss later changes, and the written table declares no order.
    let is_replaceable = Arc::strong_count(provider) == 1
        && Arc::weak_count(provider) == 0
        && original.batches.iter().all(|partition| Arc::strong_count(partition) == 1)
        && original.sort_order.lock().is_empty();
    let candidates = WRITTEN.lock().clone();
    if !is_replaceable || candidates.is_empty() {
        return None;
    }
    let partitions = original.batches.iter().map(|partition| partition.try_read().ok());
    let partitions: Vec<_> = partitions.collect::<Option<_>>()?;
    let has_same_rows = |written: &Arc<WrittenTable>| {
        let batches = partitions.iter().flat_map(|partition| partition.iter());
        let theirs = batches.flat_map(RecordBatch::columns).map(|it| Arc::as_ptr(it).addr());
        let ours = written.columns.get().into_iter().flatten().map(|it| it.as_ptr().addr());
        *written.table.schema() == original.schema() && ours.eq(theirs)
    };
    let written = candidates.iter().filter_map(Weak::upgrade).find(has_same_rows)?;
    // A second `MemTable` of the same batches must not share the changes to this one.
    let mut listed = WRITTEN.lock();
    let position = listed.iter().position(|it| it.as_ptr() == Arc::as_ptr(&written))?;
    listed.swap_remove(position);
    Some(written)
}
