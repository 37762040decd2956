//! A running scan: [`Batches`] as an iterator, and [`BatchStream`] as a stream.
//!
//! Both run steps (`scan_steps`) until one gives a batch, and rebuild a dropped partition between two.
//!
//! They differ only in how they wait, which a [`Wait`] says. The iterator blocks its thread. The
//! stream returns `Pending`, and is woken by the thread that loads the chunks or ends its turn. For
//! any other wait, the stream lends the iterator to another thread until that has a batch. A scan
//! belongs to one caller, and between calls holds only what can be taken back.

use super::request::resolver_of;
use super::scan_steps::{ScanCounters, ScanState};
use crate::account::Account;
use crate::arrow::array::RecordBatch;
use crate::arrow::schema::SchemaRef;
use crate::cache::{CursorSteps, Dataset};
use crate::error::Result;
use crate::filter::{Filter, ScanFilter};
use crate::offload::Async;
use crate::pool::Offloader;
use crate::sync::{Wait, blocking};
use futures_core::Stream;
use std::task::{Context, Poll, ready};

/// The batches of a scan, none of which is empty.
///
/// It pins the scanned columns of one segment, and of a few more that it reads ahead. Between calls it
/// gives those up to whoever needs the memory, so any number of scans can be open at once. Decoded
/// batches are the caller's, and outside the budget. Plain columns point into their chunks and
/// keep them pinned, up to a quarter of the budget over all scans; past that they are copies.
///
/// # Errors
///
/// An error is the last item. It is one of these:
///
/// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) or [`TooLarge`](crate::ErrorKind::TooLarge) if
///   the budget has no room for a segment's columns or their decoders, even with all other scans and
///   writers out of the way.
/// - [`DiskFull`](crate::ErrorKind::DiskFull) if making that room needs a spill, and the disk is
///   full.
/// - [`Io`](crate::ErrorKind::Io) if a read or a write of a spill file fails.
/// - [`Corrupt`](crate::ErrorKind::Corrupt) if a spilled chunk is damaged, and cannot be rebuilt.
/// - The error of the table's rebuild function, or
///   [`NotReproduced`](crate::ErrorKind::NotReproduced) if that gave another number of rows.
pub struct Batches {
    steps: CursorSteps<ScanState>,
    schema: SchemaRef,
    /// As of the last step.
    counters: ScanCounters,
    /// The table, for as long as the scan takes hints.
    hinted_table: Option<Dataset>,
}

impl Batches {
    /// `payer` is the scan's account, and `table` that of its chunks.
    pub(super) fn new(state: ScanState, payer: &Account, table: &Account) -> Self {
        let schema = state.cursor.selector.output_schema.clone();
        let counters = state.counters();
        let stepper = payer.stepper(state, table);
        let steps = CursorSteps::new(stepper, |state, tree| state.cursor.supply_tree(tree));
        Self { schema, counters, steps, hinted_table: None }
    }

    /// It must have no limit, since a hint would change which rows are within that.
    pub(super) fn taking_hints(self, table: &Dataset) -> Self {
        Self { hinted_table: Some(table.clone()), ..self }
    }

    /// The schema of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// What the scan has done so far. Costs nothing, and still answers after the last batch.
    ///
    /// ```
    /// # use forebay::arrow::array::{Int64Array, RecordBatch};
    /// # let store = forebay::Store::builder().build()?;
    /// # let ids = std::sync::Arc::new(Int64Array::from_iter_values(0..100));
    /// # let batch = RecordBatch::try_from_iter([("id", ids as _)])?;
    /// # let orders = store.table("orders", batch.schema())?;
    /// # orders.get_or_compute(0, |writer| writer.write(&batch))?;
    /// let mut batches = orders.scan().filter(forebay::col("id").lt(0)).open()?;
    /// assert!(batches.next().is_none());
    /// assert_eq!(batches.counters().segments_skipped, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn counters(&self) -> ScanCounters {
        self.counters
    }

    /// Says that only rows which pass `filter` are of use from here on, as a top-k learns while it reads.
    /// The scan then skips the others as it would for a [filter of its own](crate::Scan::filter). This
    /// takes the place of any earlier hint, but rows that were skipped for that one do not come back.
    ///
    /// A scan with a limit ignores it. Any other lets go of what it has read ahead, so do not give a hint
    /// for every batch.
    ///
    /// # Errors
    ///
    /// Those of [`Filter::check`]. The scan then goes on as before.
    ///
    /// ```
    /// # use forebay::arrow::array::{Int64Array, RecordBatch};
    /// # let store = forebay::Store::builder().build()?;
    /// # let ids = std::sync::Arc::new(Int64Array::from_iter_values(0..100));
    /// # let batch = RecordBatch::try_from_iter([("id", ids as _)])?;
    /// # let orders = store.table("orders", batch.schema())?;
    /// # orders.get_or_compute(0, |writer| writer.write(&batch))?;
    /// let mut batches = orders.scan().batch_size(10).open()?;
    /// assert_eq!(batches.next().unwrap()?.num_rows(), 10);
    /// batches.hint(forebay::col("id").lt(13))?;
    /// assert_eq!(batches.next().unwrap()?.num_rows(), 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn hint(&mut self, filter: impl Into<Filter>) -> Result<()> {
        let Some(table) = &self.hinted_table else { return Ok(()) };
        let hint = ScanFilter::new(&[filter.into()], &resolver_of(table))?;
        // The change first lets go of the chunks that were chosen for the old filter.
        self.steps.stepper.change(|state| state.cursor.selector.filter.set_hint(hint));
        Ok(())
    }

    /// The next item of the iterator or the stream.
    fn advance(&mut self, wait: Wait<'_>) -> Poll<Option<Result<RecordBatch>>> {
        let batch = ready!(self.next_batch(wait)).transpose();
        // Let go of everything as soon as the scan is over, since the caller may keep it for long.
        if !matches!(batch, Some(Ok(_))) {
            self.steps.stepper.change(ScanState::close);
            self.hinted_table = None;
        }
        Poll::Ready(batch)
    }

    fn next_batch(&mut self, wait: Wait<'_>) -> Poll<Result<Option<RecordBatch>>> {
        loop {
            let reached = self.steps.next(wait, |state, attempt, wait| {
                let reached = state.step(attempt, wait);
                self.counters = state.counters();
                reached
            });
            match ready!(reached)? {
                // No row of this step has passed the filter.
                Some(None) => ready!(wait.give_way()),
                batch => return Poll::Ready(Ok(batch.flatten())),
            }
        }
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        blocking(|wait| self.advance(wait))
    }
}

/// The [`Batches`] of a scan as a `Stream`, with the same items and errors.
///
/// Dropping it is harmless at any point. One poll does the work of a few segments at most, however
/// few rows pass.
#[derive(Debug)]
pub struct BatchStream {
    batches: Async<Batches>,
    schema: SchemaRef,
    /// As of the last poll that had the scan at hand.
    counters: ScanCounters,
}

impl BatchStream {
    pub(super) fn new(batches: Batches, offloader: Offloader) -> Self {
        let schema = batches.schema.clone();
        Self { schema, counters: batches.counters, batches: Async::new(batches, offloader) }
    }

    /// The schema of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// As [`Batches::counters`].
    pub fn counters(&self) -> ScanCounters {
        self.counters
    }

    /// As [`Batches::hint`]. It may also be ignored if the last poll was `Pending`.
    ///
    /// # Errors
    ///
    /// Those of [`Batches::hint`].
    pub fn hint(&mut self, filter: impl Into<Filter>) -> Result<()> {
        self.batches.idle().map_or(Ok(()), |batches| batches.hint(filter))
    }
}

impl Stream for BatchStream {
    type Item = Result<RecordBatch>;

    fn poll_next(
        mut self: std::pin::Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Self::Item>> {
        let polled = self.batches.poll_here(|batches| batches.advance(Wait::Wake(context.waker())));
        let polled = polled.unwrap_or_else(|| self.batches.poll_take(context, 0, || Batches::next));
        self.counters = self.batches.idle().map(|it| it.counters).unwrap_or(self.counters);
        polled
    }
}

impl Drop for BatchStream {
    fn drop(&mut self) {
        self.batches.drop_here();
    }
}

impl std::fmt::Debug for Batches {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Batches").field("counters", &self.counters()).finish_non_exhaustive()
    }
}
