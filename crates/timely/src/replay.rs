//! The operator that makes partitions a stream again.

use crate::event::{Data, Event};
use crate::outcome::Outcome;
use forebay::{Error, Result, ValuePartition};
use std::collections::VecDeque;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::operators::generic::{OutputBuilderSession, source};
use timely::dataflow::operators::{Capability, CapabilitySet};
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
/// The outcome fails if a partition cannot be read. The stream then never ends, so that nothing
/// downstream takes a part for the whole, and [`Outcome::wait`] drops the dataflow on this worker.
/// So wait for a replay before anything downstream of it, and end the job if it fails: the other
/// workers cannot finish that dataflow.
pub fn replay<'scope, T: Timestamp + Data, D: Data>(
    scope: Scope<'scope, T>,
    partitions: impl IntoIterator<Item = ValuePartition<Event<T, D>>>,
) -> (StreamVec<'scope, T, D>, Outcome<()>) {
    let (report, outcome) = Outcome::new(Some(scope.addr()[0]));
    let stream = source(scope, "Replay", |start: Capability<T>, operator| {
        let activator = scope.activator_for(operator.address);
        let mut player = Player {
            waiting: partitions.into_iter().map(|partition| (partition, start.clone())).collect(),
            events: Box::new(std::iter::empty()),
            frontier: CapabilitySet::new(),
        };
        let mut report = Some(report);
        move |output| {
            let Some(pending) = &report else { return };
            match player.take_turn(output) {
                Ok(Turn::Yielded) => activator.activate(),
                ended => {
                    pending.send(ended.map(drop));
                    report = None;
                }
            }
        }
    });
    (stream, outcome)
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
