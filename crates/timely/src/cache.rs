//! The operator that writes a stream to a partition.

use crate::event::{Data, Event};
use crate::outcome::Outcome;
use forebay::{ValuePartition, Values};
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Operator;
use timely::progress::{Antichain, Timestamp};

/// Public only in name, so that [`Cache`] can gain methods.
pub trait Sealed {}

impl<T: Timestamp, D> Sealed for StreamVec<'_, T, D> {}

/// Caches a stream, as one partition for each worker.
pub trait Cache<T: Data, D: Data>: Sealed {
    /// Writes this worker's batches, their times and the frontier's moves to the partition of
    /// `dataset` that has the worker's index. The partition appears when the stream has ended.
    ///
    /// Costs one serialisation of each record, and may block the worker on spilling. The outcome
    /// fails as the dataset's writer does. Nothing is then published, and the rest of the stream
    /// is discarded, so the dataflow still finishes on every worker.
    fn cache(self, dataset: &Values<Event<T, D>>) -> Outcome<ValuePartition<Event<T, D>>>;
}

impl<T: Timestamp + Data, D: Data> Cache<T, D> for StreamVec<'_, T, D> {
    fn cache(self, dataset: &Values<Event<T, D>>) -> Outcome<ValuePartition<Event<T, D>>> {
        let (report, outcome) = Outcome::new(self.scope().addr()[0]);
        let mut open = dataset.writer(self.scope().index()).map_err(|e| report.send(Err(e))).ok();
        let mut written = Antichain::from_elem(T::minimum());
        self.sink(Pipeline, "Cache", move |(input, frontier)| {
            let mut push = |event| {
                if let Some(Err(error)) = open.as_mut().map(|writer| writer.push(&event)) {
                    open = None;
                    report.send(Err(error));
                }
            };
            input.for_each(|capability, records| {
                let times = capability.stamp().elements().to_vec();
                push(Event::Records { times, records: std::mem::take(records) });
            });
            if frontier.is_empty() {
                if let Some(writer) = open.take() {
                    report.send(writer.finish());
                }
            } else if frontier.frontier() != written.borrow() {
                written = frontier.frontier().to_owned();
                push(Event::Frontier(written.to_vec()));
            }
        });
        outcome
    }
}
