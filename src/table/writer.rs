//! [`TableWriter`]: cutting the caller's batches into segments.
//!
//! 1. Rows are copied into *staging* (`staged_rows`), which is charged to the table. So the writer
//!    keeps no batch alive, and the size of a segment does not depend on the size of the batches.
//! 2. A segment's worth of rows or bytes is encoded into chunks (`segment_writer`), which join a
//!    *draft* of the partition. They can spill, but no reader sees them.
//! 3. Finishing encodes the last rows, and then publishes the draft, or appends it to a partition.
//!
//! A writer belongs to one caller. It does 1 and 2 in steps (`write_steps`), which may block on the
//! disk and take turns with other scans and writers. Publishing may also wait for a change of the
//! table that another thread is making.

use super::format::TableFormat;
use super::handle::TablePartition;
use super::write_steps::{Input, Progress, WriterState};
use crate::arrow::array::RecordBatch;
use crate::arrow::schema::SchemaRef;
use crate::cache::{Dataset, Partition, PartitionDraft};
use crate::error::{Error, Result};
use crate::flat_schema::flatten;
use crate::pool::{Reporting, Stepper, Terms};
use crate::sync::blocking;
use forebay_columns::check_batch;
use std::task::Poll;

/// Appends a draft's segments to the partition with this index, as a change of the table. It is
/// passed in because changes are built on the writer, so this file cannot import them.
type AppendFn = fn(&Dataset, usize, PartitionDraft) -> Result<Partition>;

/// Writes one partition of a [`Table`](crate::Table), which appears when the writer is
/// [finished](Self::finish). Dropping an unfinished writer frees what it has written.
///
/// Any number of writers can be open at once, on one thread or on many. Between calls a writer's rows
/// spill if their memory is needed, and its segments are as large as if it were the only one.
pub struct TableWriter {
    /// It asks for memory quietly, as steps must.
    draft: PartitionDraft,
    /// The terms that the draft came with.
    terms: Terms,
    /// `None` until the first write, and again after a failure.
    state: Option<Stepper<WriterState>>,
    /// For an appender, the partition that it adds to, and how. `None` for a writer that publishes
    /// a whole partition.
    appends_to: Option<(usize, AppendFn)>,
    /// Its segments are a full one's size divided by this.
    size_divisor: usize,
}

impl TableWriter {
    pub(super) fn new(draft: PartitionDraft) -> Self {
        let terms = draft.account().terms();
        let draft = draft.on_terms(terms.reporting(Reporting::Never));
        Self { draft, terms, state: None, appends_to: None, size_divisor: 1 }
    }

    /// A writer that calls `append` when it is finished, to add its rows to partition `index`.
    pub(super) fn for_append(table: &Dataset, index: usize, append: AppendFn) -> Result<Self> {
        table.check_changeable()?;
        Ok(Self { appends_to: Some((index, append)), ..Self::new(table.draft(index)?) })
    }

    /// A writer whose segments are a full one's size divided by `size_divisor`.
    pub(super) fn for_rewrite(draft: PartitionDraft, size_divisor: usize) -> Self {
        Self { size_divisor, ..Self::new(draft) }
    }

    /// Appends a batch of any size.
    ///
    /// The rows are copied, and are encoded whenever they fill a segment. That may spill other
    /// data to make room, or wait for its turn among the scans and writers, and blocks on both.
    ///
    /// # Errors
    ///
    /// [`TypeMismatch`](crate::ErrorKind::TypeMismatch) if the batch's columns differ from the
    /// table's in number, name or type, or have nulls where the table allows none. The writer is
    /// then as it was.
    ///
    /// Any other failure abandons the partition, and every later call repeats the error:
    ///
    /// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the budget has no room, even with all
    ///   other scans and writers out of the way.
    /// - [`TooLarge`](crate::ErrorKind::TooLarge) if a row is too large for the budget.
    /// - [`DiskFull`](crate::ErrorKind::DiskFull) or [`Io`](crate::ErrorKind::Io) if making room
    ///   needs a spill, and that fails.
    /// - [`Freed`](crate::ErrorKind::Freed) if the table has been freed.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        check_batch(batch, self.schema(), self.draft.dataset())?;
        let flat_columns = self.format().flat.has_structs().then(|| flatten(batch.columns()));
        let columns = flat_columns.as_deref().unwrap_or(batch.columns());
        self.run_steps(Input::Batch { columns, unread: 0..batch.num_rows() })
    }

    fn run_steps(&mut self, mut input: Input<'_>) -> Result<()> {
        self.draft.write_or_poison(|draft| {
            // Take the state out, so that an error or a panic drops it and refunds its memory.
            let mut stepper = self.state.take().unwrap_or_else(|| {
                let payer = draft.account().on_terms(self.terms);
                payer.stepper(WriterState::new(draft, self.size_divisor), &payer)
            });
            let mut step =
                |state: &mut WriterState, attempt| state.step(draft, &mut input, attempt);
            while blocking(|wait| {
                stepper.step(wait, |state, attempt, _| Poll::Ready(step(state, attempt)))
            })? == Progress::More
            {}
            self.state = Some(stepper);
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
        if self.state.is_some() {
            self.run_steps(Input::End)?;
        }
        Ok(self.draft.on_terms(self.terms))
    }

    /// The table's schema.
    pub fn schema(&self) -> &SchemaRef {
        &self.format().schema
    }

    pub(super) fn account(&self) -> &crate::account::Account {
        self.draft.account()
    }

    pub(super) fn format(&self) -> &TableFormat {
        TableFormat::of(self.draft.dataset())
    }

    /// Frees all that was written, and makes every later call fail. Returns the error that they
    /// will repeat, which is `error` unless the writer had failed already.
    pub(super) fn abandon(&mut self, error: Error) -> Result<()> {
        self.state = None;
        self.draft.write_or_poison(|_| Err(error))
    }
}
