//! Appending to a table's partitions, deleting rows, and replacing them by key.

use super::compaction;
use super::fetch::locate;
use super::handle::{Table, TablePartition};
use super::writer::TableWriter;
use crate::arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use crate::arrow::row::{RowConverter, SortField};
use crate::cache::{Dataset, Partition, PendingChange};
use crate::error::{Error, ErrorKind, Result};
use crate::filter::{Column, ColumnResolver, Filter, col};
use crate::telemetry::Event;
use forebay_columns::with_canonical_floats;
use std::collections::HashSet;

/// Each change appears whole or not at all, as a new version of the partitions that it touches.
/// Scans under way do not see it. Changes of one table take turns, so none is lost.
///
/// Each may block, on another change or on the disk, and may then
/// [compact](Self::compact) what it has touched. Besides what each states, they fail if the table
/// has been freed, has a rebuild function, or finds no room in the budget. One that is made inside
/// an [edit](crate::Scan::edit) of another table may fail with [`ErrorKind::Deadlock`].
impl Table {
    /// Adds rows to the end of a partition, which is created if it is missing. The time does not
    /// depend on the rows that are there. Fails as [`TableWriter::write`] does.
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
    pub fn appender(&self, index: usize) -> Result<TableWriter> {
        TableWriter::extending(self, index, |dataset, index, draft| {
            let mut change = dataset.change()?;
            change.append(index, draft)?;
            Ok(commit(dataset, change, "append")?.remove(0))
        })
    }

    /// Deletes the rows at these positions, counted as [`fetch`](Self::fetch) counts them in the
    /// table as it is now, and says how many that was. Loads nothing. If others change the table
    /// too, use [`TablePartition::delete`], which notices that positions have moved.
    ///
    /// Fails with [`ErrorKind::NotFound`] for a position past the end.
    pub fn delete(&self, positions: &[u64]) -> Result<u64> {
        let mut change = self.change()?;
        let deleted = delete(&mut change, &**self, &self.snapshot()?, positions)?;
        commit(self, change, "delete").map(|_| deleted)
    }

    /// Deletes the rows that pass a filter, and says how many. Costs, and fails as, a
    /// [scan](crate::Scan::filter) of no columns.
    pub fn delete_where(&self, filter: impl Into<Filter>) -> Result<u64> {
        let scan = self.scan().no_columns().filter(filter);
        scan.edit(|batch, edit| edit.delete(&vec![true; batch.num_rows()].into()))
    }

    /// Deletes, from every partition, the rows that have the same values in the `key` columns as a
    /// row of the batch, and appends the batch to partition `index`. Says how many it deleted.
    /// A null equals a null, `-0.0` equals `0.0`, and all NaNs are equal. Costs a filtered scan of
    /// the key columns.
    ///
    /// Fails with [`ErrorKind::TypeMismatch`] if the batch has another schema, with
    /// [`ErrorKind::NotFound`] for an unknown column, and with [`ErrorKind::InvalidInput`] for a
    /// key of no columns, or of one that filters cannot compare.
    pub fn replace(
        &self,
        index: usize,
        key: impl IntoIterator<Item = impl Into<Column>>,
        batch: &RecordBatch,
    ) -> Result<u64> {
        let (names, mut writer) =
            (ColumnResolver::new(self.schema(), &**self), self.appender(index)?);
        let key: Vec<_> =
            key.into_iter().map(|it| names.find(&it.into())).collect::<Result<_>>()?;
        if key.is_empty() {
            return Err(Error::new(ErrorKind::InvalidInput, "a key needs at least one column"));
        }
        writer.write(batch)?;
        let columns: Vec<_> = key.iter().map(|&at| batch.column(at).clone()).collect();
        let candidates = Filter::all(key.iter().zip(&columns).map(|(&at, values)| {
            let null = col(at).is_null().and(values.logical_null_count() > 0);
            col(at).is_in_array(values).or(null)
        }));
        candidates.check(self.schema())?;

        // The filter tests each column alone, so it passes some rows that mix two keys.
        let unusable = |cause| Error::new(ErrorKind::InvalidInput, format!("in the key: {cause}"));
        let fields = columns.iter().map(|it| SortField::new(it.data_type().clone())).collect();
        let converter = RowConverter::new(fields).map_err(unusable)?;
        let convert = |columns: &[ArrayRef]| {
            let mut canonical = Vec::with_capacity(columns.len());
            for column in columns {
                let changed = with_canonical_floats(column).map_err(unusable)?;
                canonical.push(changed.unwrap_or_else(|| column.clone()));
            }
            converter.convert_columns(&canonical).map_err(unusable)
        };
        let rows = convert(&columns)?;
        let _charge = self.account().charge(rows.size() + 40 * rows.num_rows())?;
        let keys: HashSet<_> = rows.iter().map(|row| row.data()).collect();

        let (draft, mut change) = (writer.into_draft()?, self.change()?);
        let scan = self.scan().columns(key).filter(candidates);
        let deleted = scan.edit_within(&mut change, &mut |found, edit| {
            let found = convert(found.columns())?;
            edit.delete(&BooleanArray::from_iter(found.iter().map(|it| keys.contains(it.data()))))
        })?;
        change.append(index, draft)?;
        commit(self, change, "replace").map(|_| deleted)
    }
}

impl TablePartition {
    /// Deletes the rows at these positions of this version, and returns the next. Otherwise it is
    /// as [`Table::delete`].
    ///
    /// Fails with [`ErrorKind::Stale`] if a change has replaced this version: look the partition
    /// up, and find the rows again. Compaction is no such change.
    pub fn delete(&self, positions: &[u64]) -> Result<Self> {
        let mut change = self.dataset().change()?;
        change.check_current(self)?;
        delete(&mut change, &self.0, std::slice::from_ref(&self.0), positions)?;
        Ok(commit(self.dataset(), change, "delete")?.pop().map_or_else(|| self.clone(), Self))
    }
}

fn delete(
    change: &mut PendingChange,
    owner: &dyn std::fmt::Display,
    partitions: &[Partition],
    positions: &[u64],
) -> Result<u64> {
    let mut distinct = positions.to_vec();
    distinct.sort_unstable();
    distinct.dedup();
    let located = locate(owner, partitions, &distinct)?;
    for mut rows in located.chunk_by(|a, b| a.0 == b.0) {
        let partition = &partitions[partitions.partition_point(|it| it.index() < rows[0].0)];
        let tree = partition.clone().into_snapshot().tree;
        while let Some(&(_, first)) = rows.first() {
            let (entry, span) = tree.locate(first);
            let within;
            (within, rows) = rows.split_at(rows.partition_point(|&(_, row)| row < span.end));
            let ranks = within.iter().map(|&(_, row)| (row - span.start) as usize);
            change.delete(partition, span.start, entry.row_offsets(ranks))?;
        }
    }
    Ok(distinct.len() as u64)
}

/// Publishes a change, and then compacts what the table's policy calls for.
pub(super) fn commit(
    table: &Dataset,
    change: PendingChange,
    kind: &'static str,
) -> Result<Vec<Partition>> {
    let changed = change.commit()?;
    Event::Changed { dataset: table.id(), kind }.emit();
    compaction::tidy(table, &changed);
    Ok(changed.into_iter().map(|changed| changed.partition).collect())
}
