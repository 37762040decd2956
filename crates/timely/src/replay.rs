//! The operator that makes partitions a stream again.
//!
//! Beside the records it has a second output, which carries the message of a failure to every
//! worker and otherwise just ends. Each worker's outcome is decided at the other end of that, since
//! a replay that fails on one worker leaves the dataflow unable to finish on all of them.

use crate::event::{Data, Event};
use crate::outcome::Outcome;
use crate::stranded::{self, Stranded};
use forebay::{Error, Result, ValuePartition};
use std::cell::OnceCell;
use std::collections::VecDeque;
use std::rc::Rc;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::generic::{OutputBuilder, OutputBuilderSession};
use timely::dataflow::operators::vec::Broadcast;
use timely::dataflow::operators::{Capability, CapabilitySet, Operator};
use timely::dataflow::{Scope, StreamVec};
use timely::progress::Timestamp;

/// A replay yields to the scheduler once it has sent this many records.
const RECORDS_PER_TURN: usize = 8192;

/// Replays cached partitions on this worker, one after another, each batch at its original time.
///
/// Every worker must call this, each with any number of partitions. While the last one plays,
/// the frontier advances as it did when that was cached. Each step of the worker decodes a few
/// thousand records, and may block on the disk.
///
/// The outcome is ready when every worker's replay has ended, and fails on every worker if a
/// partition cannot be read on any. The stream then never ends, so that nothing downstream takes a
/// part for the whole. [`Outcome::wait`], on this or any other outcome of the dataflow, gives the
/// error and drops the dataflow. A probe cannot tell of it, so wait for the outcome before you wait
/// for a probe to be done.
pub fn replay<'scope, T: Timestamp + Data, D: Data>(
    scope: Scope<'scope, T>,
    partitions: impl IntoIterator<Item = ValuePartition<Event<T, D>>>,
) -> (StreamVec<'scope, T, D>, Outcome<()>) {
    let mut builder = OperatorBuilder::new("Replay".to_owned(), scope);
    let activator = scope.activator_for(builder.operator_info().address);
    let (records, stream) = builder.new_output();
    let (failures, failure_stream) = builder.new_output::<Vec<String>>();
    let mut records = OutputBuilder::from(records);
    let mut failures = OutputBuilder::from(failures);
    let failure = Rc::new(Failure::default());
    let outcome = await_all_workers(failure_stream, failure.clone());

    builder.build(move |mut capabilities| {
        // The second output stays open for as long as this worker's replay may yet fail.
        let mut may_fail = capabilities.pop();
        let start = capabilities.pop().expect("a capability for each output");
        let mut player = Player {
            waiting: partitions.into_iter().map(|partition| (partition, start.clone())).collect(),
            events: Box::new(std::iter::empty()),
            frontier: CapabilitySet::new(),
        };
        move |_| {
            let Some(capability) = &may_fail else { return };
            match player.take_turn(&mut records.activate()) {
                Ok(Turn::Yielded) => return activator.activate(),
                Ok(Turn::Ended) => {}
                Err(error) => {
                    failures.activate().session(capability).give(error.to_string());
                    failure.own.get_or_init(|| error);
                }
            }
            may_fail = None;
        }
    });
    (stream, outcome)
}

/// What a replay's two operators know of a failure.
#[derive(Default)]
struct Failure {
    /// This worker's error, which unlike a message has its kind.
    own: OnceCell<Error>,
    /// Set on every worker. It lives as long as the dataflow does, because timely never shuts down
    /// the operator whose stream has not ended.
    mark: OnceCell<Rc<Stranded>>,
}

/// An outcome that fails with the first of any worker's `failures`, and succeeds if those end empty.
///
/// Even this worker's own error is reported only once its message has come round. The worker then
/// drops the dataflow, and by that time the message must be on its way to the others.
fn await_all_workers<T: Timestamp>(
    failures: StreamVec<'_, T, String>,
    failure: Rc<Failure>,
) -> Outcome<()> {
    let dataflow = failures.scope().addr()[0];
    let (report, outcome) = Outcome::new(dataflow);
    let mut report = Some(report);
    failures.broadcast().sink(Pipeline, "ReplayOutcome", move |(input, frontier)| {
        let mut message = None;
        input.for_each(|_, messages| message = messages.pop());
        let Some(report) = report.take_if(|_| message.is_some() || frontier.is_empty()) else {
            return;
        };
        let Some(message) = message else { return report.send(Ok(())) };
        let error = failure.own.get().cloned().unwrap_or_else(|| {
            Error::external(format!("the replay failed on another worker: {message}"))
        });
        failure.mark.get_or_init(|| stranded::mark(dataflow, error.clone()));
        report.send(Err(error));
    });
    outcome
}

/// A partition that has not begun holds the stream at the least time.
type Waiting<T, D> = (ValuePartition<Event<T, D>>, Capability<T>);

struct Player<T: Timestamp + Data, D: Data> {
    waiting: VecDeque<Waiting<T, D>>,
    events: Box<dyn Iterator<Item = Result<Event<T, D>>>>,
    frontier: CapabilitySet<T>,
}

enum Turn {
    Yielded,
    Ended,
}

impl<T: Timestamp + Data, D: Data> Player<T, D> {
    fn take_turn(
        &mut self,
        output: &mut OutputBuilderSession<'_, T, CapacityContainerBuilder<Vec<D>>>,
    ) -> Result<Turn> {
        let mut sent = 0;
        while sent < RECORDS_PER_TURN {
            match self.events.next().transpose()? {
                Some(Event::Records { times, mut records }) => {
                    sent += records.len();
                    output.session(&self.delayed(&times)?).give_container(&mut records);
                }
                Some(Event::Frontier(times)) => self.frontier = self.delayed(&times)?,
                None => {
                    let Some((partition, start)) = self.waiting.pop_front() else {
                        self.events = Box::new(std::iter::empty());
                        self.frontier = CapabilitySet::new();
                        return Ok(Turn::Ended);
                    };
                    self.frontier = CapabilitySet::from_elem(start);
                    self.events = Box::new(partition.iter()?);
                }
            }
            sent += 1;
        }
        Ok(Turn::Yielded)
    }

    fn delayed(&self, times: &[T]) -> Result<CapabilitySet<T>> {
        let delayed = |time| {
            self.frontier.try_delayed(time).ok_or_else(|| {
                Error::external(format!(
                    "a cached stream goes back to {time:?}, behind its frontier"
                ))
            })
        };
        times.iter().map(delayed).collect()
    }
}
