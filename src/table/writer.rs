//! Cutting batches into segments.

use super::format::{COMPACT_ROWS, SEGMENT_ROWS, TableFormat};
use super::handle::TablePartition;
use super::segments::SegmentWriter;
use crate::arrow::array::{Array, RecordBatch};
use crate::arrow::schema::SchemaRef;
use crate::budget::Charge;
use crate::cache::Draft;
use crate::column::{Layout, Staging};
use crate::error::{Error, ErrorKind, Result};
use std::sync::Arc;

/// The most rows, and bytes of Arrow data, in a segment. A plain scan pins that much at a time.
fn segment_size(layout: Layout) -> (usize, usize) {
    if layout == Layout::Plain { (SEGMENT_ROWS, 8 << 20) } else { (COMPACT_ROWS, 16 << 20) }
}

/// Writes one partition of a [`Table`](crate::Table), which appears when it is
/// [finished](Self::finish). Dropping it frees what was written.
pub struct TableWriter {
    draft: Draft,
    /// `None` until the first rows, and again after a failure.
    open: Option<Open>,
}

/// The segment being gathered, and what the writer keeps from one segment to the next.
struct Open {
    staging: Staging,
    segments: SegmentWriter,
    /// Covers the staged rows.
    charge: Charge,
}

impl TableWriter {
    pub(super) fn new(draft: Draft) -> Self {
        Self { draft, open: None }
    }

    /// Appends a batch of any size. Encodes whenever a segment is full, and may then spill and
    /// block on that.
    ///
    /// A batch whose columns differ from the table's in number, name or type is refused, and the
    /// writer is as it was. Any other failure (no room in memory or on disk, a row too large for
    /// the budget, a freed table) abandons the partition, and every later call repeats the error.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.check_schema(batch)?;
        self.draft.attempt(|draft| {
            let mut open = self.open.take().map_or_else(|| Open::new(draft), Ok)?;
            open.write(draft, batch)?;
            self.open = Some(open);
            Ok(())
        })
    }

    /// Makes the partition appear, whole, in place of any that had its index.
    /// Fails as [`write`](Self::write) does.
    pub fn finish(mut self) -> Result<TablePartition> {
        self.draft.check()?;
        let mut open = self.open.map_or_else(|| Open::new(&self.draft), Ok)?;
        open.flush(&mut self.draft, false)?;
        self.draft.publish(open.segments.summary()).map(TablePartition)
    }

    /// The table's schema.
    pub fn schema(&self) -> &SchemaRef {
        &TableFormat::of(self.draft.dataset()).schema
    }

    /// Gives the partition up, for this reason unless it had failed already.
    pub(super) fn abandon(&mut self, error: Error) -> Result<()> {
        self.open = None;
        self.draft.attempt(|_| Err(error))
    }

    fn check_schema(&self, batch: &RecordBatch) -> Result<()> {
        let dataset = self.draft.dataset();
        let schema = self.schema();
        if Arc::ptr_eq(schema, batch.schema_ref()) {
            return Ok(());
        }
        let refuse = |why| {
            Err(Error::new(
                ErrorKind::TypeMismatch,
                format!("the batch does not match the schema of {dataset}: {why}"),
            ))
        };
        if batch.num_columns() != schema.fields().len() {
            return refuse(format!(
                "it has {} columns, not {}",
                batch.num_columns(),
                schema.fields().len()
            ));
        }
        let given = batch.schema_ref().fields().iter().zip(batch.columns());
        for (position, (field, (theirs, array))) in schema.fields().iter().zip(given).enumerate() {
            let name = field.name();
            if theirs.name() != name {
                return refuse(format!(
                    "column {position} is named {:?}, not {name:?}",
                    theirs.name()
                ));
            } else if array.data_type() != field.data_type() {
                return refuse(format!(
                    "column {name:?} is {}, not {}",
                    array.data_type(),
                    field.data_type()
                ));
            } else if !field.is_nullable() && array.null_count() > 0 {
                return refuse(format!("column {name:?} has nulls, but is not nullable"));
            }
        }
        Ok(())
    }
}

impl Open {
    fn new(draft: &Draft) -> Result<Self> {
        Ok(Self {
            staging: Staging::new(TableFormat::of(draft.dataset()).schema.fields()),
            segments: SegmentWriter::new(draft)?,
            charge: Charge::empty(&draft.account().0.budget),
        })
    }

    fn write(&mut self, draft: &mut Draft, batch: &RecordBatch) -> Result<()> {
        let (most_rows, most) = segment_size(TableFormat::of(draft.dataset()).layout);
        let mut start = 0;
        while start < batch.num_rows() {
            let fit = self.staging.fit(
                batch.columns(),
                start..batch.num_rows(),
                most_rows,
                draft.segment_bytes(most),
            );
            if fit.rows == 0 {
                self.flush(draft, true)?;
                continue;
            }
            let home = &draft.account().0;
            home.resize(&mut self.charge, self.staging.heap_bytes() + fit.bytes)?;
            self.staging.push(batch.columns(), start..start + fit.rows)?;
            start += fit.rows;
        }
        draft.account().0.resize(&mut self.charge, self.staging.heap_bytes())
    }

    /// Encodes the staged rows, if there are any, as one segment. `more` says that rows follow.
    fn flush(&mut self, draft: &mut Draft, more: bool) -> Result<()> {
        let (rows, account) = (self.staging.rows(), draft.account().clone());
        if rows == 0 {
            return Ok(());
        }
        // Each column's piece takes its place, and is no larger.
        let held = self.staging.heap_bytes() + self.staging.taking_bytes();
        account.0.resize(&mut self.charge, held)?;
        self.segments.write(draft, rows, self.staging.take()?, more)?;
        account.0.resize(&mut self.charge, self.staging.heap_bytes())
    }
}
