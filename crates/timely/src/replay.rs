//! The operator that turns cached partitions into a stream again.
//!
//! A replay is two operators on each worker:
//!
//! ```text
//! Replay --- records ----------------> the caller's stream
//!        `-- failures --(broadcast)--> ReplayOutcome ---> Outcome
//! ```
//!
//! `Replay` plays the partitions' events, a few thousand records at a time, and reactivates itself
//! until they run out. Its second output carries the message of a failure, and otherwise just ends.
//!
//! A replay that fails on one worker keeps its capabilities (its rights to send at a time), so that
//! the stream never ends and nothing takes a part of it for the whole. The dataflow then cannot
//! finish on any worker. That is why failures are broadcast, and why each worker's outcome is
//! decided by `ReplayOutcome`.
//!
//! A worker's two operators run on its one thread, so nothing is locked. That thread blocks on the
//! disk when `Replay` reaches events that have spilled.

use crate::event::{Data, Event};
use crate::failed_dataflows::{self, FailureMark};
use crate::outcome::{Outcome, dataflow_index};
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

/// A replay yields to timely's scheduler once it has sent this many records, so that the operators
/// downstream can consume them before more are decoded.
const RECORDS_PER_ACTIVATION: usize = 8192;

/// Replays cached partitions on this worker, one after another, each batch at its original time.
///
/// Every worker must call this, each with any number of partitions. While the last one plays,
/// the frontier advances as it did when that was cached. Each step of the worker decodes a few
/// thousand records, and may block on the disk.
///
/// The outcome is ready when every worker's replay has ended.
///
/// # Errors
///
/// The outcome fails on every worker if a partition cannot be read on any. The worker that read it
/// gets the cause, as from [`ValuePartition::iter`]: `Corrupt` or `Io` for spilled bytes that
/// cannot be read back, or `OutOfMemory` if there is no room to load them. The other workers get
/// `External`, which quotes the cause. A batch that is behind the cached frontier is `External`
/// too.
///
/// The stream then never ends, so that nothing downstream takes a part for the whole.
/// [`Outcome::wait`], on this or any other outcome of the dataflow, gives the error and drops the
/// dataflow. A probe cannot tell of a failure, so wait for the outcome before you wait for a probe
/// to be done.
///
/// # Panics
///
/// The worker panics if the replay fails after its outcome has been dropped.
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
    let failure = Rc::new(ReplayFailure::default());
    let outcome = await_all_workers(failure_stream, failure.clone());

    builder.build(move |mut capabilities| {
        // Holding this keeps the second output open. It is dropped once this worker's replay has
        // ended or failed, which is also how later activations know that nothing is left to do.
        let mut failure_capability = capabilities.pop();
        let start = capabilities.pop().expect("a capability for each output");
        let mut player = EventPlayer {
            pending: partitions.into_iter().map(|partition| (partition, start.clone())).collect(),
            events: Box::new(std::iter::empty()),
            frontier: CapabilitySet::new(),
        };
        move |_| {
            let Some(capability) = &failure_capability else { return };
            match player.play_some(&mut records.activate()) {
                Ok(PlayStatus::Yielded) => return activator.activate(),
                Ok(PlayStatus::Ended) => {}
                Err(error) => {
                    failures.activate().session(capability).give(error.to_string());
                    // The player is left as it is, with its capabilities, so the stream never ends.
                    failure.local_error.get_or_init(|| error);
                }
            }
            failure_capability = None;
        }
    });
    (stream, outcome)
}

/// What a replay's two operators know of a failure.
#[derive(Default)]
struct ReplayFailure {
    /// The error, if it was this worker's replay that failed. Unlike the message, it has a kind.
    local_error: OnceCell<Error>,
    /// Marks the dataflow as failed, on every worker. It lives as long as the dataflow does,
    /// because `Replay` shares this struct, and timely never shuts down an operator whose stream is
    /// open.
    mark: OnceCell<Rc<FailureMark>>,
}

/// Builds `ReplayOutcome`. Its outcome fails with the first message that it gets from any worker's
/// `failures`, and succeeds if all of those end with none.
///
/// Even this worker's own error is reported only once its message has come back through the
/// broadcast. The caller may drop the dataflow as soon as it has the error, and by then the message
/// must be on its way to the other workers.
fn await_all_workers<T: Timestamp>(
    failures: StreamVec<'_, T, String>,
    failure: Rc<ReplayFailure>,
) -> Outcome<()> {
    let dataflow = dataflow_index(&failures.scope());
    let (sender, outcome) = Outcome::new(dataflow);
    let mut sender = Some(sender);
    failures.broadcast().sink(Pipeline, "ReplayOutcome", move |(input, frontier)| {
        let mut message = None;
        input.for_each(|_, messages| message = messages.pop());
        // There is only one result, so the sender is taken once that is known.
        let is_decided = message.is_some() || frontier.is_empty();
        let Some(sender) = sender.take_if(|_| is_decided) else { return };
        let Some(message) = message else { return sender.send(Ok(())) };
        let error = failure.local_error.get().cloned().unwrap_or_else(|| {
            Error::external(format!("the replay failed on another worker: {message}"))
        });
        failure.mark.get_or_init(|| failed_dataflows::mark(dataflow, error.clone()));
        sender.send(Err(error));
    });
    outcome
}

/// A partition that has not begun, with a capability for the least time. Its records may have any
/// time, so it holds the stream's frontier back until it plays.
type PendingPartition<T, D> = (ValuePartition<Event<T, D>>, Capability<T>);

/// Plays one worker's partitions, one after another.
struct EventPlayer<T: Timestamp + Data, D: Data> {
    pending: VecDeque<PendingPartition<T, D>>,
    /// The rest of the partition that is playing.
    events: Box<dyn Iterator<Item = Result<Event<T, D>>>>,
    /// Capabilities for the frontier that this partition has reached.
    frontier: CapabilitySet<T>,
}

enum PlayStatus {
    /// There may be more to play, so the operator must be activated again.
    Yielded,
    /// Every partition has been played, and every capability for records has been dropped.
    Ended,
}

impl<T: Timestamp + Data, D: Data> EventPlayer<T, D> {
    /// Plays events until [`RECORDS_PER_ACTIVATION`] records have been sent, or none is left.
    fn play_some(
        &mut self,
        output: &mut OutputBuilderSession<'_, T, CapacityContainerBuilder<Vec<D>>>,
    ) -> Result<PlayStatus> {
        let mut sent = 0;
        while sent < RECORDS_PER_ACTIVATION {
            match self.events.next().transpose()? {
                Some(Event::Records { times, mut records }) => {
                    sent += records.len();
                    output.session(&self.capabilities_at(&times)?).give_container(&mut records);
                }
                Some(Event::Frontier(times)) => self.frontier = self.capabilities_at(&times)?,
                None => {
                    // This partition has ended, or the first has not begun.
                    let Some((partition, start)) = self.pending.pop_front() else {
                        self.events = Box::new(std::iter::empty());
                        self.frontier = CapabilitySet::new();
                        return Ok(PlayStatus::Ended);
                    };
                    self.frontier = CapabilitySet::from_elem(start);
                    self.events = Box::new(partition.iter()?);
                }
            }
            // Each event counts too, so that a long run of events with no records also yields.
            sent += 1;
        }
        Ok(PlayStatus::Yielded)
    }

    /// Derives a capability for each of `times` from the frontier. Fails if one is behind it, which
    /// `cache` never writes, but a program that writes events itself could.
    fn capabilities_at(&self, times: &[T]) -> Result<CapabilitySet<T>> {
        let capability_at = |time| {
            self.frontier.try_delayed(time).ok_or_else(|| {
                Error::external(format!(
                    "a cached stream goes back to {time:?}, behind its frontier"
                ))
            })
        };
        times.iter().map(capability_at).collect()
    }
}
