//! Changing the rows that a scan finds.

use super::change::commit;
use super::reading::Reader;
use super::scan::Scan;
use super::writer::TableWriter;
use crate::arrow::array::{Array, BooleanArray, RecordBatch};
use crate::cache::{Partition, PendingChange, SegmentCursor};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::blocking;

/// What is to become of one batch of rows; see [`Scan::edit`].
#[derive(Debug)]
pub struct Edit<'a> {
    partition: &'a Partition,
    /// Where each row of the batch is in its segment.
    places: &'a [u32],
    doomed: &'a mut roaring::RoaringBitmap,
    writer: &'a mut Option<TableWriter>,
}

impl Edit<'_> {
    /// Deletes the rows of the batch for which `rows` is true, and not null.
    /// Fails unless it is as long as the batch.
    pub fn delete(&mut self, rows: &BooleanArray) -> Result<()> {
        if rows.len() != self.places.len() {
            let message = format!("the mask has {} rows, not {}", rows.len(), self.places.len());
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let chosen = rows.values().set_indices().filter(|&row| rows.is_valid(row));
        self.doomed.extend(chosen.map(|row| self.places[row]));
        Ok(())
    }

    /// Adds rows, with all of the table's columns, to the end of the batch's partition.
    /// Fails as [`TableWriter::write`] does.
    pub fn append(&mut self, batch: &RecordBatch) -> Result<()> {
        let writer = match &mut *self.writer {
            Some(writer) => writer,
            none => none.insert(TableWriter::new(self.partition.dataset().next_draft()?)),
        };
        writer.write(batch)
    }
}

impl Scan {
    /// Shows each batch of the scan to `edit`, which may delete its rows and append others, and
    /// makes all that one [change](crate::Table::append). Says how many rows it deleted.
    ///
    /// Other changes of the table wait meanwhile, so the rows cannot change under `edit`. It may
    /// change other tables. If it fails or panics, nothing of this table changes.
    ///
    /// # Errors
    ///
    /// Those of `edit` and of the scan; [`ErrorKind::Stale`] if the scan is of a version that a change
    /// has replaced; and [`ErrorKind::InvalidInput`] if it has a limit.
    ///
    /// Inside `edit`, a change of this same table fails with [`ErrorKind::InvalidInput`]. Where the
    /// edits of several threads change each other's tables in a cycle, the change that would close it
    /// fails with [`ErrorKind::Deadlock`], and the others go on once that thread's edit has ended.
    ///
    /// ```
    /// # use forebay::arrow::array::{BooleanArray, Int64Array, RecordBatch, cast::AsArray, types::Int64Type};
    /// # let store = forebay::Store::builder().build()?;
    /// # let ids = std::sync::Arc::new(Int64Array::from_iter_values(0..100));
    /// # let batch = RecordBatch::try_from_iter([("id", ids as _)])?;
    /// # let orders = store.table("orders", batch.schema())?;
    /// # orders.append(0, &batch)?;
    /// let odd = orders.scan().columns(["id"]).edit(|batch, edit| {
    ///     let ids = batch.column(0).as_primitive::<Int64Type>();
    ///     edit.delete(&BooleanArray::from_unary(ids, |id| id % 2 == 1))
    /// })?;
    /// assert_eq!(odd, 50);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn edit(self, mut edit: impl FnMut(&RecordBatch, &mut Edit) -> Result<()>) -> Result<u64> {
        let mut change = self.dataset.change()?;
        let deleted = self.edit_within(&mut change, &mut edit)?;
        commit(&self.dataset, change, "edit").map(|_| deleted)
    }

    pub(super) fn edit_within(
        &self,
        change: &mut PendingChange,
        edit: &mut dyn FnMut(&RecordBatch, &mut Edit) -> Result<()>,
    ) -> Result<u64> {
        if self.limit.is_some() {
            return Err(Error::new(ErrorKind::InvalidInput, "a scan that edits can have no limit"));
        }
        let table = &self.dataset;
        // Finding the rows to delete must work on a full disk. What `edit` appends is new data.
        let payer = &self.payer()?.for_reclaiming();
        let batch_size = self.rows_in_a_batch()?;
        let (mut request, mut reader) = (self.request()?, Reader::new(table, payer));
        let mut deleted = 0;
        for partition in &self.partitions()? {
            change.check_current(partition)?;
            let mut cursor =
                SegmentCursor::new(table.account(), vec![partition.clone()], request, payer)?;
            let mut writer = None;
            while let Some(pinned) = blocking(|wait| cursor.next(wait)).transpose()? {
                let (start, mut doomed) = (pinned.start, roaring::RoaringBitmap::new());
                reader.open(&mut cursor.selector, pinned)?;
                let _charge = payer.charge(reader.left() * size_of::<u32>())?;
                for places in reader.places().chunks(batch_size) {
                    let batch = reader.read(&cursor.selector, places.len())?;
                    let (doomed, writer) = (&mut doomed, &mut writer);
                    edit(&batch, &mut Edit { partition, places, doomed, writer })?;
                }
                if !doomed.is_empty() {
                    deleted += doomed.len();
                    change.delete(partition, start, doomed)?;
                }
            }
            if let Some(writer) = writer {
                // Appending to a partition that was freed during the edit would bring it back.
                change.check_current(partition)?;
                change.append(partition.index(), writer.into_draft()?)?;
            }
            request = cursor.selector;
        }
        Ok(deleted)
    }
}
