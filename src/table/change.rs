//! Changes: appending to a table's partitions, deleting rows, and replacing rows by key.
//!
//! Every change takes the same steps:
//!
//! 1. Encode any new rows into a draft. This holds no lock, so it delays no other change.
//! 2. Start a [`PendingChange`], which waits for the dataset's change lock. From here on, no other
//!    thread can move the table's rows.
//! 3. Find the rows to delete, and record them and the draft in the change.
//! 4. [`commit`]: publish a new version of each partition that was touched, and release the lock,
//!    which wakes the changes that wait for it. Then compact, if the table's policy calls for that.
//!
//! A failure before step 4 drops the pending change, and the table is as it was. Readers take no
//! part: they keep the versions that they began with.

use super::compaction;
use super::fetch::{partitions_with_rows, sorted_and_distinct};
use super::handle::{Table, TablePartition};
use super::key_set::KeySet;
use super::writer::TableWriter;
use crate::arrow::array::{Array, ArrayRef, RecordBatch};
use crate::cache::{Dataset, Partition, PartitionList, PendingChange};
use crate::error::{Error, ErrorKind, Result};
use crate::filter::{Column, ColumnResolver, Filter, col};
use crate::telemetry::Event;

/// The changes of a table.
///
/// Each change appears whole or not at all, as a new version of the partitions that it touches.
/// Scans under way do not see it. Changes of one table run one after another, so none is lost.
///
/// Each may block, on another change or on the disk, and may then [compact](Self::compact) what it
/// has touched.
impl Table {
    /// Adds rows to the end of a partition, which is created if it is missing. The time does not
    /// depend on how many rows the partition has already.
    ///
    /// # Errors
    ///
    /// Those of [`TableWriter::write`], and [`ErrorKind::AlreadyExists`] if the partition is
    /// missing and [`get_or_compute`](Self::get_or_compute) is computing it.
    ///
    /// This and every other change can also fail in these ways. A failure changes nothing.
    ///
    /// - [`ErrorKind::Freed`] if the table has been freed.
    /// - [`ErrorKind::InvalidInput`] if the table has a rebuild function, which would undo the
    ///   change, or if the call is made inside an [edit](crate::Scan::edit) of the same table.
    /// - [`ErrorKind::Deadlock`] if it would wait for a thread that is waiting for this one, as
    ///   when two edits each change the other's table.
    /// - [`ErrorKind::OutOfMemory`], [`ErrorKind::DiskFull`] or [`ErrorKind::Io`] if no room can be
    ///   made for the new version.
    ///
    /// ```
    /// # use forebay::arrow::array::{Int64Array, RecordBatch};
    /// # let store = forebay::Store::builder().build()?;
    /// # let ids = std::sync::Arc::new(Int64Array::from_iter_values(0..100));
    /// # let batch = RecordBatch::try_from_iter([("id", ids as _)])?;
    /// let orders = store.table("orders", batch.schema())?;
    /// orders.append(0, &batch)?;
    /// assert_eq!(orders.delete_where(forebay::col("id").lt(10))?, 10);
    /// assert_eq!(orders.delete(&[0, 89])?, 2);
    /// assert_eq!(orders.replace(0, ["id"], &batch.slice(50, 5))?, 5);
    /// assert_eq!(orders.size().rows, 88);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn append(&self, index: usize, batch: &RecordBatch) -> Result<TablePartition> {
        let mut writer = self.appender(index)?;
        writer.write(batch)?;
        writer.finish()
    }

    /// As [`append`](Self::append), for any number of batches. They are added when the writer is
    /// finished, and until then it holds up no other change.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Freed`] if the table has been freed, and [`ErrorKind::InvalidInput`] if it has
    /// a rebuild function. The other errors of [`append`](Self::append) come from the writer.
    pub fn appender(&self, index: usize) -> Result<TableWriter> {
        TableWriter::for_append(self, index, |dataset, index, draft| {
            let mut change = dataset.change()?;
            change.append(index, draft)?;
            Ok(commit(dataset, change, "append")?.remove(0))
        })
    }

    /// Deletes the rows at these positions, and returns how many distinct rows that was. Positions
    /// count as they do for [`fetch`](Self::fetch), in the table as it is now. This loads no chunk.
    ///
    /// If other threads change the table too, use [`TablePartition::delete`], which notices when
    /// positions have moved.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotFound`] for a position past the end, and those of [any
    /// change](Self::append).
    pub fn delete(&self, positions: &[u64]) -> Result<u64> {
        let mut change = self.change()?;
        let deleted = delete_positions(&mut change, self, self.snapshot()?, positions)?;
        commit(self, change, "delete")?;
        Ok(deleted)
    }

    /// Deletes the rows that pass a filter, and returns how many there were. Costs a
    /// [filtered scan](crate::Scan::filter) of no columns.
    ///
    /// # Errors
    ///
    /// Those of [`Filter::check`], of [reading](crate::Batches), and of [any change](Self::append).
    pub fn delete_where(&self, filter: impl Into<Filter>) -> Result<u64> {
        let scan = self.scan().no_columns().filter(filter);
        scan.edit(|batch, edit| edit.delete(&vec![true; batch.num_rows()].into()))
    }

    /// Deletes, from every partition, the rows that have the same values in the `key` columns as a
    /// row of the batch, and appends the batch to partition `index`. Returns how many rows it
    /// deleted.
    ///
    /// A null equals a null, `-0.0` equals `0.0`, and all NaNs are equal. Costs a filtered scan of
    /// the key columns.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::TypeMismatch`] if the batch has another schema than the table.
    /// - [`ErrorKind::NotFound`] for an unknown column.
    /// - [`ErrorKind::InvalidInput`] for a key of no columns, or with one that filters cannot
    ///   compare.
    /// - Those of [reading](crate::Batches), and of [`append`](Self::append).
    pub fn replace(
        &self,
        index: usize,
        key: impl IntoIterator<Item = impl Into<Column>>,
        batch: &RecordBatch,
    ) -> Result<u64> {
        let mut writer = self.appender(index)?;
        let resolver = ColumnResolver::new(self.schema(), &**self);
        let key_columns: Vec<_> =
            key.into_iter().map(|column| resolver.find(&column.into())).collect::<Result<_>>()?;
        if key_columns.is_empty() {
            return Err(Error::new(ErrorKind::InvalidInput, "a key needs at least one column"));
        }
        // Writing checks the batch's schema, so it must come before we index the batch's columns.
        writer.write(batch)?;
        let key_values: Vec<_> = key_columns.iter().map(|&it| batch.column(it).clone()).collect();

        // A filter finds the candidates cheaply, and lets the scan skip segments. But it tests each
        // column alone, so it also passes rows that mix the values of two keys. The set is exact.
        let candidates = candidate_filter(&key_columns, &key_values);
        candidates.check(self.schema())?;
        let mut new_keys = KeySet::new(key_values, self.account())?;

        let draft = writer.into_draft()?;
        let mut change = self.change()?;
        let scan = self.scan().columns(key_columns).filter(candidates);
        let deleted = scan.edit_within(&mut change, &mut |found, edit| {
            edit.delete(&new_keys.contains(found.columns())?)
        })?;
        change.append(index, draft)?;
        commit(self, change, "replace")?;
        Ok(deleted)
    }
}

impl TablePartition {
    /// Deletes the rows at these positions of this version, and returns the version that results.
    /// Otherwise it is as [`Table::delete`].
    ///
    /// # Errors
    ///
    /// Those of [`Table::delete`], and [`ErrorKind::Stale`] if a change has replaced this version.
    /// Look the partition up again then, and find the rows again. Compaction is not such a change.
    pub fn delete(&self, positions: &[u64]) -> Result<Self> {
        let mut change = self.dataset().change()?;
        change.check_current(self)?;
        delete_positions(&mut change, self.dataset(), vec![self.0.clone()].into(), positions)?;
        // With no positions the change touches no partition, and this version stays current.
        let changed = commit(self.dataset(), change, "delete")?.pop();
        Ok(changed.map_or_else(|| self.clone(), Self))
    }
}

/// A filter that passes the rows whose value in each of `columns` is among that column's `values`.
fn candidate_filter(columns: &[usize], values: &[ArrayRef]) -> Filter {
    Filter::all(columns.iter().zip(values).map(|(&column, values)| {
        // As in SQL, `is_in_array` passes no null. In a key, though, a null equals a null.
        let has_null_key = values.logical_null_count() > 0;
        col(column).is_in_array(values).or(col(column).is_null().and(has_null_key))
    }))
}

/// Records in `change` the deletion of the rows at `positions`, which count through `partitions`.
/// Returns the number of distinct rows.
fn delete_positions(
    change: &mut PendingChange,
    table: &Dataset,
    partitions: PartitionList,
    positions: &[u64],
) -> Result<u64> {
    let terms = table.account().for_reclaiming().terms();
    let distinct = sorted_and_distinct(positions);
    let mut rest = &distinct[..];
    for (partition, partition_start) in partitions_with_rows(table, partitions, &distinct, terms)? {
        let tree = partition.clone().into_snapshot(terms)?.tree;
        // Each segment has one bitmap, so hand over all of a segment's rows in one call.
        while let Some(first) = rest.first().map(|position| position - partition_start)
            && first < tree.rows()
        {
            let (entry, segment_rows) = tree.locate(first, terms)?;
            let count = rest.partition_point(|&it| it < partition_start + segment_rows.end);
            let (in_segment, later) = rest.split_at(count);
            let ranks =
                in_segment.iter().map(|it| (it - partition_start - segment_rows.start) as usize);
            change.delete(&partition, segment_rows.start, entry.row_offsets(ranks))?;
            rest = later;
        }
    }
    Ok(distinct.len() as u64)
}

/// Publishes a change, and then compacts what the table's policy calls for. Returns the current
/// version of each partition that the change named. `kind` labels the change in telemetry.
pub(super) fn commit(
    table: &Dataset,
    change: PendingChange,
    kind: &'static str,
) -> Result<Vec<Partition>> {
    // Committing releases the change lock, which compaction needs to take for itself.
    let changed = change.commit()?;
    Event::Changed { dataset: table.id(), kind }.emit();
    compaction::compact_after_change(table, &changed);
    Ok(changed.into_iter().map(|changed| changed.partition).collect())
}
