//! Edits: changes that the caller's function makes, batch by batch, during a scan.
//!
//! An edit holds the dataset's change lock from before its scan begins until it commits, so the
//! rows that the function sees cannot move or go. Other changes of the table wait for that long,
//! and are woken when the edit commits or fails. Readers do not wait.
//!
//! For each partition in turn:
//!
//! 1. Scan its segments, and show each batch to the function with an [`Edit`]. That knows the row
//!    offset of each row of the batch, and so can turn a mask into bits of the segment's bitmap.
//! 2. After each segment, record its deleted rows in the pending change.
//! 3. After the last, record the rows that the function appended.
//!
//! The scan takes [steps](crate::pool::Stepper) as any other, and is paused while the function runs.
//!
//! Nothing is visible until the whole change is committed, so the scan never meets an appended row.
//! `Table::delete_where` and `Table::replace` are built on this.

use super::change::commit;
use super::scan::Scan;
use super::scan_steps::ScanState;
use super::segment_reader::SegmentReader;
use super::writer::TableWriter;
use crate::arrow::array::{Array, BooleanArray, RecordBatch};
use crate::cache::{Partition, PendingChange, SegmentCursor, step_or_rebuild};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::Reporting;
use roaring::RoaringBitmap;

/// Deletes rows of one batch of a scan, and appends rows to its partition; see [`Scan::edit`].
#[derive(Debug)]
pub struct Edit<'a> {
    partition: &'a Partition,
    /// The offset in its segment of each row of the batch.
    row_offsets: &'a [u32],
    /// The offsets of the rows to delete from that segment, from this batch and earlier ones.
    to_delete: &'a mut RoaringBitmap,
    /// Takes the rows to append to the partition. It is made when the first of them come.
    writer: &'a mut Option<TableWriter>,
}

impl Edit<'_> {
    /// Deletes the rows of the batch for which `rows` is true. A null counts as false.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] unless `rows` is as long as the batch.
    pub fn delete(&mut self, rows: &BooleanArray) -> Result<()> {
        let batch_rows = self.row_offsets.len();
        if rows.len() != batch_rows {
            let message = format!("the mask has {} rows, not {batch_rows}", rows.len());
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let chosen = rows.values().set_indices().filter(|&row| rows.is_valid(row));
        self.to_delete.extend(chosen.map(|row| self.row_offsets[row]));
        Ok(())
    }

    /// Adds rows to the end of the batch's partition. They must have all of the table's columns,
    /// whichever the scan returns.
    ///
    /// # Errors
    ///
    /// Those of [`TableWriter::write`].
    pub fn append(&mut self, batch: &RecordBatch) -> Result<()> {
        let writer = match &mut *self.writer {
            Some(writer) => writer,
            // The draft is never published, so its index does not matter. The edit takes its
            // segments.
            none => none.insert(TableWriter::new(self.partition.dataset().next_draft()?)),
        };
        writer.write(batch)
    }
}

impl Scan {
    /// Shows each batch of the scan to `edit`, which may delete its rows and append others. All of
    /// that becomes one [change](crate::Table::append). Returns how many rows were deleted.
    ///
    /// Other changes of the table wait meanwhile, so the rows cannot change under `edit`. It may
    /// change other tables. If it fails or panics, nothing of this table changes.
    ///
    /// # Errors
    ///
    /// - Those of `edit`, of [`open`](Self::open) and its [batches](crate::Batches), and of
    ///   [any change](crate::Table::append).
    /// - [`ErrorKind::Stale`] if the scan is of a version that a change has replaced.
    /// - [`ErrorKind::InvalidInput`] if the scan has a limit.
    ///
    /// Inside `edit`, a change of this same table fails with [`ErrorKind::InvalidInput`]. Where the
    /// edits of several threads change each other's tables in a cycle, the change that would close
    /// it fails with [`ErrorKind::Deadlock`], and the others go on once that thread's edit has
    /// ended.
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
        commit(&self.dataset, change, "edit")?;
        Ok(deleted)
    }

    /// Runs the scan and `edit`, and records what that does in `change`, for the caller to commit.
    /// Returns the number of deleted rows.
    pub(super) fn edit_within(
        &self,
        change: &mut PendingChange,
        edit: &mut dyn FnMut(&RecordBatch, &mut Edit) -> Result<()>,
    ) -> Result<u64> {
        if self.limit.is_some() {
            return Err(Error::new(ErrorKind::InvalidInput, "a scan that edits can have no limit"));
        }
        let table = &self.dataset;
        // Finding the rows to delete must work on a full disk, so the scan may use the headroom.
        // What `edit` appends is new data, and its writer asks on the usual terms.
        let payer = &self.payer()?.for_reclaiming();
        let batch_size = self.max_batch_rows()?;
        let cursor = SegmentCursor::new(table.account(), Vec::new(), self.request()?, payer)?;
        let reader = SegmentReader::new(table, &payer.reporting(Reporting::Never));
        let scan = ScanState::new(cursor.for_steps(), reader, batch_size, u64::MAX);
        let mut scan = payer.stepper(scan, table.account());
        let mut deleted = 0;
        let mut partitions = self.partitions()?;
        while let Some(partition) = &partitions.next(payer.terms())? {
            change.check_current(partition)?;
            // The cursor gets one partition at a time, so that we know which one a batch is in.
            scan.while_paused(|scan| scan.cursor.walk_on_through(partition.clone()));
            let mut writer = None;
            let mut to_delete = RoaringBitmap::new();
            while let Some(step) =
                step_or_rebuild(&mut scan, |scan| &mut scan.cursor, ScanState::step_and_locate)?
            {
                let Some(located) = step else { continue };
                let mut batch_edit = Edit {
                    partition,
                    row_offsets: &located.row_offsets,
                    to_delete: &mut to_delete,
                    writer: &mut writer,
                };
                edit(&located.batch, &mut batch_edit)?;
                // A plain batch pins its chunks, whose memory the bitmap may need.
                drop(located.batch);
                if located.ends_segment && !to_delete.is_empty() {
                    deleted += to_delete.len();
                    let row_offsets = std::mem::take(&mut to_delete);
                    change.delete(partition, located.segment_start, row_offsets)?;
                }
            }
            if let Some(writer) = writer {
                // Appending to a partition that was freed during the edit would bring it back.
                change.check_current(partition)?;
                change.append(partition.index(), writer.into_draft()?)?;
            }
        }
        Ok(deleted)
    }
}
