//! Tables that have the same rows as some batches, and can take the place of a `MemTable` of those.
//!
//! The batches own their copy. So it goes with them if they are never registered, as when a statement is cancelled.
//! The list of copies has a mutex, which is held only to add to the list or to clone it.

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

static COPIES: Mutex<Vec<Weak<TableCopy>>> = Mutex::new(Vec::new());

struct TableCopy {
    table: Table,
    /// Each column of each batch, in order. While these exist, no other array has their addresses.
    columns: OnceLock<Vec<Weak<dyn Array>>>,
    /// For the heap that the batches take.
    _charges: Vec<Reservation>,
}

/// Records that `table` has the rows of `batches`, which from now on keep it and the `charges`.
pub fn attach_copy(
    batches: &mut Partitions,
    table: Table,
    charges: Vec<Reservation>,
) -> Result<()> {
    let copy = Arc::new(TableCopy { table, columns: OnceLock::new(), _charges: charges });
    if let Some(first) = batches.iter_mut().flatten().next() {
        *first = keeping(first, copy.clone())?;
    }
    let columns = batches.iter().flatten().flat_map(RecordBatch::columns);
    copy.columns.get_or_init(|| columns.map(Arc::downgrade).collect());
    let mut copies = COPIES.lock();
    copies.retain(|copy| copy.strong_count() > 0);
    copies.push(Arc::downgrade(&copy));
    Ok(())
}

/// The table to register in place of `provider`, if that is a `MemTable` that has a copy.
pub fn copy_in_store(provider: &Arc<dyn TableProvider>) -> Option<Arc<dyn TableProvider>> {
    let original = provider.downcast_ref::<MemTable>()?;
    // Whoever has another handle on it would miss later changes, and a copy declares no order.
    let is_replaceable = Arc::strong_count(provider) == 1
        && Arc::weak_count(provider) == 0
        && original.batches.iter().all(|partition| Arc::strong_count(partition) == 1)
        && original.sort_order.lock().is_empty();
    let copies = COPIES.lock().clone();
    if !is_replaceable || copies.is_empty() {
        return None;
    }
    let partitions = original.batches.iter().map(|partition| partition.try_read().ok());
    let partitions: Vec<_> = partitions.collect::<Option<_>>()?;
    let has_same_rows = |copy: &Arc<TableCopy>| {
        let batches = partitions.iter().flat_map(|partition| partition.iter());
        let theirs = batches.flat_map(RecordBatch::columns).map(|it| Arc::as_ptr(it).addr());
        let ours = copy.columns.get().into_iter().flatten().map(|it| it.as_ptr().addr());
        *copy.table.schema() == original.schema() && ours.eq(theirs)
    };
    let copy = copies.iter().filter_map(Weak::upgrade).find(has_same_rows)?;
    // A second `MemTable` of the same batches must not share the changes to this one.
    let mut listed = COPIES.lock();
    let position = listed.iter().position(|it| it.as_ptr() == Arc::as_ptr(&copy))?;
    listed.swap_remove(position);
    drop(listed);
    Some(Arc::new(ForebayTable::new(copy.table.clone()).defined_as(original)))
}
