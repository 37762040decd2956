//! The operator that writes a stream to a partition.
//!
//! Each of timely's workers, which is a thread, has its own writer. Whenever the worker runs the
//! operator, it appends the batches that have arrived, and then the frontier (the earliest times
//! that may still arrive) if that has moved. Once the frontier is empty the stream has ended, so it
//! publishes the partition and reports that through its [`Outcome`].
//!
//! All of this runs on the worker's thread, which blocks if a write has to spill.

use crate::event::{Data, Event};
use crate::outcome::{Outcome, dataflow_index};
use forebay::{ValuePartition, Values};
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Operator;
use timely::progress::{Antichain, Timestamp};

/// Keeps other crates from implementing [`Cache`], which can therefore gain methods. It is `pub`
/// because a public trait's bound must be, but it is not exported.
pub trait Sealed {}

impl<T: Timestamp, D> Sealed for StreamVec<'_, T, D> {}

/// Caches a stream, as one partition for each worker.
pub trait Cache<T: Data, D: Data>: Sealed {
    /// Writes this worker's batches, their times and the frontier's moves to the partition of
    /// `dataset` that has the worker's index. The partition appears when the stream has ended.
    ///
    /// Costs one serialisation of each record, and may block the worker on spilling.
    ///
    /// # Errors
    ///
    /// The outcome fails as the dataset's [writer](forebay::ValueWriter::push) does, chiefly with:
    ///
    /// - `OutOfMemory` or `DiskFull`, if neither memory nor disk has room for a batch;
    /// - `TooLarge`, if one batch could never fit;
    /// - `InvalidInput`, if a record or a time would not read back as itself;
    /// - `Freed`, if the dataset has been freed.
    ///
    /// Nothing is then published. The rest of the stream is discarded, so the dataflow still
    /// finishes on every worker.
    ///
    /// # Panics
    ///
    /// The worker panics if the operator fails after its outcome has been dropped.
    fn cache(self, dataset: &Values<Event<T, D>>) -> Outcome<ValuePartition<Event<T, D>>>;
}

impl<T: Timestamp + Data, D: Data> Cache<T, D> for StreamVec<'_, T, D> {
    fn cache(self, dataset: &Values<Event<T, D>>) -> Outcome<ValuePartition<Event<T, D>>> {
        let (sender, outcome) = Outcome::new(dataflow_index(&self.scope()));
        // There is no writer after a failure or the end of the stream, and events are then ignored.
        let mut writer = match dataset.writer(self.scope().index()) {
            Ok(writer) => Some(writer),
            Err(error) => {
                sender.send(Err(error));
                None
            }
        };
        let mut written_frontier = Antichain::from_elem(T::minimum());
        self.sink(Pipeline, "Cache", move |(input, frontier)| {
            let mut push = |event| {
                if let Some(Err(error)) = writer.as_mut().map(|writer| writer.push(&event)) {
                    // Dropping the writer abandons the partition, and frees what it had written.
                    writer = None;
                    sender.send(Err(error));
                }
            };
            // The batches go first, since the frontier may already be past their times.
            input.for_each(|capability, records| {
                let times = capability.stamp().elements().to_vec();
                push(Event::Records { times, records: std::mem::take(records) });
            });
            if frontier.is_empty() {
                if let Some(writer) = writer.take() {
                    sender.send(writer.finish());
                }
            } else if frontier.frontier() != written_frontier.borrow() {
                written_frontier = frontier.frontier().to_owned();
                push(Event::Frontier(written_frontier.to_vec()));
            }
        });
        outcome
    }
}
