//! Cutting batches into segments.

use forebay_columns::{Staging, check_batch};

use super::format::TableFormat;
use super::handle::TablePartition;
use super::segments::SegmentWriter;
use crate::account::Charge;
use crate::arrow::array::RecordBatch;
use crate::arrow::schema::SchemaRef;
use crate::cache::{Dataset, Partition, PartitionDraft};
use crate::error::{Error, Result};

/// Adds a draft's segments to a partition.
type Extend = fn(&Dataset, usize, PartitionDraft) -> Result<Partition>;

/// Writes one partition of a [`Table`](crate::Table), which appears when it is
/// [finished](Self::finish). Dropping it frees what was written.
pub struct TableWriter {
    draft: PartitionDraft,
    /// `None` until the first rows, and again after a failure.
    open: Option<Open>,
    /// The partition that it adds to, if it replaces none.
    extends: Option<(usize, Extend)>,
    /// The bytes of a segment, unless they follow the number of writers.
    segment_bytes: Option<usize>,
}

/// The segment being gathered, and what the writer keeps from one segment to the next.
struct Open {
    staging: Staging,
    segments: SegmentWriter,
    /// Covers the staged rows.
    charge: Charge,
}

impl TableWriter {
    pub(super) fn new(draft: PartitionDraft) -> Self {
        Self { draft, open: None, extends: None, segment_bytes: None }
    }

    pub(super) fn extending(table: &Dataset, index: usize, extend: Extend) -> Result<Self> {
        table.check_changeable()?;
        Ok(Self { extends: Some((index, extend)), ..Self::new(table.draft(index)?) })
    }

    /// One whose segments are a fixed fraction of a full one, `1 / divisor`, however many writers
    /// there are. Otherwise compaction would find its own work small.
    pub(super) fn rewriting(draft: PartitionDraft, divisor: usize) -> Self {
        let full = TableFormat::of(draft.dataset()).full_bytes(draft.account().limit());
        Self { segment_bytes: Some(full / divisor), ..Self::new(draft) }
    }

    /// Appends a batch of any size. Encodes whenever a segment is full, and may then spill and
    /// block on that.
    ///
    /// A batch whose columns differ from the table's in number, name or type is refused, and the
    /// writer is as it was. Any other failure (no room in memory or on disk, a row too large for
    /// the budget, a freed table) abandons the partition, and every later call repeats the error.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        check_batch(batch, self.schema(), self.draft.dataset())?;
        self.draft.write_or_poison(|draft| {
            let mut open = self.open.take().map_or_else(|| Open::new(draft), Ok)?;
            open.write(draft, batch, self.segment_bytes)?;
            self.open = Some(open);
            Ok(())
        })
    }

    /// Makes the partition appear, whole, in place of any that had its index; or, for an
    /// [appender](crate::Table::appender), adds the rows to it. Fails as [`write`](Self::write) does.
    pub fn finish(self) -> Result<TablePartition> {
        let (extends, draft) = (self.extends, self.into_draft()?);
        let partition = match extends {
            Some((index, extend)) => extend(&draft.dataset().clone(), index, draft),
            None => draft.publish(),
        };
        partition.map(TablePartition)
    }

    /// Encodes the last rows.
    pub(super) fn into_draft(mut self) -> Result<PartitionDraft> {
        self.draft.check_not_poisoned()?;
        self.open.map_or(Ok(()), |mut open| open.flush(&mut self.draft, None)).map(|()| self.draft)
    }

    /// The table's schema.
    pub fn schema(&self) -> &SchemaRef {
        &self.format().schema
    }

    pub(super) fn format(&self) -> &TableFormat {
        TableFormat::of(self.draft.dataset())
    }

    /// Gives the partition up, for this reason unless it had failed already.
    pub(super) fn abandon(&mut self, error: Error) -> Result<()> {
        self.open = None;
        self.draft.write_or_poison(|_| Err(error))
    }
}

impl Open {
    fn new(draft: &PartitionDraft) -> Result<Self> {
        Ok(Self {
            staging: Staging::new(TableFormat::of(draft.dataset()).schema.fields()),
            segments: SegmentWriter::new(draft)?,
            charge: draft.account().empty_charge(),
        })
    }

    fn write(
        &mut self,
        draft: &mut PartitionDraft,
        batch: &RecordBatch,
        bytes: Option<usize>,
    ) -> Result<()> {
        let (most_rows, most) = TableFormat::of(draft.dataset()).segment_size();
        let mut start = 0;
        while start < batch.num_rows() {
            let bytes = bytes.unwrap_or_else(|| draft.segment_bytes(most));
            let fit = self.staging.fit(batch.columns(), start..batch.num_rows(), most_rows, bytes);
            if fit.rows == 0 {
                self.flush(draft, Some(bytes))?;
                continue;
            }
            draft
                .account()
                .resize_charge(&mut self.charge, self.staging.heap_bytes() + fit.bytes)?;
            self.staging.push(batch.columns(), start..start + fit.rows)?;
            start += fit.rows;
        }
        draft.account().resize_charge(&mut self.charge, self.staging.heap_bytes())
    }

    /// Encodes the staged rows, if there are any, as one segment. If it is `full`, rows follow, and
    /// it weighs all the bytes that it was allowed, whatever has cut it.
    fn flush(&mut self, draft: &mut PartitionDraft, full: Option<usize>) -> Result<()> {
        let (rows, account) = (self.staging.rows(), draft.account().clone());
        if rows == 0 {
            return Ok(());
        }
        // Each column's piece takes its place, and is no larger.
        let held = self.staging.heap_bytes() + self.staging.taking_bytes();
        account.resize_charge(&mut self.charge, held)?;
        let weight = self.staging.bytes().max(full.unwrap_or(0));
        self.segments.write(draft, (rows, weight), self.staging.take()?, full.is_some())?;
        account.resize_charge(&mut self.charge, self.staging.heap_bytes())
    }
}
