//! [`TableWriter`]: cutting the caller's batches into segments.
//!
//! 1. Rows are copied into *staging*, which is on the heap and is charged to the table. So the
//!    writer keeps no batch alive, and the size of a segment does not depend on the size of the
//!    batches.
//! 2. When staging has a segment's worth of rows or bytes, a [`SegmentWriter`] encodes it into
//!    chunks, which join a *draft* of the partition. They can spill, but no reader sees them.
//! 3. Finishing encodes the last rows, and then publishes the draft, or appends it to a partition.
//!
//! A writer belongs to one caller and has no lock. Steps 1 and 2 may block on the disk to make
//! room. Step 3 may also wait for a change of the table that another thread is making.

use super::format::TableFormat;
use super::handle::TablePartition;
use super::segment_writer::{SegmentInfo, SegmentWriter};
use crate::account::Charge;
use crate::arrow::array::RecordBatch;
use crate::arrow::schema::SchemaRef;
use crate::cache::{Dataset, Partition, PartitionDraft};
use crate::error::{Error, Result};
use forebay_columns::{Staging, check_batch};

/// Appends a draft's segments to the partition with this index, as a change of the table. It is
/// passed in because changes are built on the writer, so this file cannot import them.
type AppendFn = fn(&Dataset, usize, PartitionDraft) -> Result<Partition>;

/// Writes one partition of a [`Table`](crate::Table), which appears when the writer is
/// [finished](Self::finish). Dropping an unfinished writer frees what it has written.
pub struct TableWriter {
    draft: PartitionDraft,
    /// `None` until the first write, and again after a failure.
    buffer: Option<WriteBuffer>,
    /// For an appender, the partition that it adds to, and how. `None` for a writer that publishes
    /// a whole partition.
    appends_to: Option<(usize, AppendFn)>,
    /// The Arrow data to put in each segment. If `None`, that depends on how many writers the store
    /// has at the moment, since they share the memory for staging.
    fixed_segment_bytes: Option<usize>,
}

impl TableWriter {
    pub(super) fn new(draft: PartitionDraft) -> Self {
        Self { draft, buffer: None, appends_to: None, fixed_segment_bytes: None }
    }

    /// A writer that calls `append` when it is finished, to add its rows to partition `index`.
    pub(super) fn for_append(table: &Dataset, index: usize, append: AppendFn) -> Result<Self> {
        table.check_changeable()?;
        Ok(Self { appends_to: Some((index, append)), ..Self::new(table.draft(index)?) })
    }

    /// A writer whose segments are a full one's size divided by `divisor`, however many writers
    /// there are. If a busy store made them smaller, compaction would find its own output worth
    /// merging.
    pub(super) fn for_rewrite(draft: PartitionDraft, divisor: usize) -> Self {
        let full_bytes =
            TableFormat::of(draft.dataset()).full_segment_bytes(draft.account().limit());
        Self { fixed_segment_bytes: Some(full_bytes / divisor), ..Self::new(draft) }
    }

    /// Appends a batch of any size.
    ///
    /// The rows are copied, and are encoded whenever they fill a segment. Either step may spill
    /// other data to make room, and block on that.
    ///
    /// # Errors
    ///
    /// [`TypeMismatch`](crate::ErrorKind::TypeMismatch) if the batch's columns differ from the
    /// table's in number, name or type, or have nulls where the table allows none. The writer is
    /// then as it was.
    ///
    /// Any other failure abandons the partition, and every later call repeats the error:
    ///
    /// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the budget has no room.
    /// - [`TooLarge`](crate::ErrorKind::TooLarge) if a row is too large for the budget.
    /// - [`DiskFull`](crate::ErrorKind::DiskFull) or [`Io`](crate::ErrorKind::Io) if making room
    ///   needs a spill, and that fails.
    /// - [`Freed`](crate::ErrorKind::Freed) if the table has been freed.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        check_batch(batch, self.schema(), self.draft.dataset())?;
        self.draft.write_or_poison(|draft| {
            // Take the buffer out, so that an error or a panic drops it and refunds its memory.
            let mut buffer = self.buffer.take().map_or_else(|| WriteBuffer::new(draft), Ok)?;
            buffer.write(draft, batch, self.fixed_segment_bytes)?;
            self.buffer = Some(buffer);
            Ok(())
        })
    }

    /// Makes the partition appear, whole, in place of any that had its index. An
    /// [appender](crate::Table::appender) adds its rows to the end of the partition instead.
    ///
    /// # Errors
    ///
    /// The error that abandoned the partition, if one did. Otherwise those of
    /// [`write`](Self::write), since the last rows are encoded here, and for an appender those of
    /// any [change](crate::Table::append). After an error, none of the rows appear.
    pub fn finish(self) -> Result<TablePartition> {
        let appends_to = self.appends_to;
        let draft = self.into_draft()?;
        let partition = match appends_to {
            Some((index, append)) => append(&draft.dataset().clone(), index, draft),
            None => draft.publish(),
        };
        partition.map(TablePartition)
    }

    /// Encodes the last rows, and returns the draft without publishing it.
    pub(super) fn into_draft(mut self) -> Result<PartitionDraft> {
        self.draft.check_not_poisoned()?;
        if let Some(mut buffer) = self.buffer {
            buffer.flush(&mut self.draft, FlushReason::EndOfPartition)?;
        }
        Ok(self.draft)
    }

    /// The table's schema.
    pub fn schema(&self) -> &SchemaRef {
        &self.format().schema
    }

    pub(super) fn format(&self) -> &TableFormat {
        TableFormat::of(self.draft.dataset())
    }

    /// Frees all that was written, and makes every later call fail. Returns the error that they
    /// will repeat, which is `error` unless the writer had failed already.
    pub(super) fn abandon(&mut self, error: Error) -> Result<()> {
        self.buffer = None;
        self.draft.write_or_poison(|_| Err(error))
    }
}

/// The rows of the next segment, and the encoders that will turn them into one.
struct WriteBuffer {
    staging: Staging,
    segment_writer: SegmentWriter,
    /// Covers the staged rows.
    charge: Charge,
}

/// Why the staged rows become a segment.
#[derive(Clone, Copy)]
enum FlushReason {
    /// The next row does not fit, in a segment that was allowed this much Arrow data.
    SegmentFull { max_bytes: usize },
    /// There are no more rows.
    EndOfPartition,
}

impl WriteBuffer {
    fn new(draft: &PartitionDraft) -> Result<Self> {
        Ok(Self {
            staging: Staging::new(TableFormat::of(draft.dataset()).schema.fields()),
            segment_writer: SegmentWriter::new(draft)?,
            charge: draft.account().empty_charge(),
        })
    }

    /// Stages all of `batch`, and flushes each segment that fills up on the way.
    fn write(
        &mut self,
        draft: &mut PartitionDraft,
        batch: &RecordBatch,
        fixed_segment_bytes: Option<usize>,
    ) -> Result<()> {
        let format = TableFormat::of(draft.dataset());
        let max_rows = format.max_segment_rows(draft.account().limit());
        let format_max_bytes = format.max_segment_bytes();
        let mut start = 0;
        while start < batch.num_rows() {
            // Ask each time round, since other writers come and go.
            let max_bytes =
                fixed_segment_bytes.unwrap_or_else(|| draft.segment_bytes(format_max_bytes));
            let fit =
                self.staging.fit(batch.columns(), start..batch.num_rows(), max_rows, max_bytes);
            // At least one row fits in empty staging, so flushing always lets us go on.
            if fit.rows == 0 {
                self.flush(draft, FlushReason::SegmentFull { max_bytes })?;
                continue;
            }
            let bytes_after_push = self.staging.heap_bytes() + fit.bytes;
            draft.account().resize_charge(&mut self.charge, bytes_after_push)?;
            self.staging.push(batch.columns(), start..start + fit.rows)?;
            start += fit.rows;
        }
        // What we charged before the push was an upper bound, so give back the excess.
        draft.account().resize_charge(&mut self.charge, self.staging.heap_bytes())
    }

    /// Encodes the staged rows, if there are any, as one segment of the draft.
    fn flush(&mut self, draft: &mut PartitionDraft, reason: FlushReason) -> Result<()> {
        let rows = self.staging.rows();
        if rows == 0 {
            return Ok(());
        }
        let account = draft.account().clone();
        // This charge covers the encoded columns too: each replaces its staged one, and is no
        // larger.
        let peak_bytes = self.staging.heap_bytes() + self.staging.taking_bytes();
        account.resize_charge(&mut self.charge, peak_bytes)?;
        let staged_bytes = self.staging.bytes();
        let info = match reason {
            // A segment can be cut short, as when a dictionary's keys would overflow. It still
            // weighs all that it was allowed, or compaction would keep trying to merge it with the
            // next.
            FlushReason::SegmentFull { max_bytes } => {
                SegmentInfo { rows, weight: staged_bytes.max(max_bytes), more_follow: true }
            }
            FlushReason::EndOfPartition => {
                SegmentInfo { rows, weight: staged_bytes, more_follow: false }
            }
        };
        self.segment_writer.write(draft, self.staging.take(), info)?;
        account.resize_charge(&mut self.charge, self.staging.heap_bytes())
    }
}
