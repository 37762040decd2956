//! The latest report of each worker, picked out of a stream in which reports may be late or
//! repeated.
//!
//! A worker is known by its executor's name. Each time that it restarts it gets a new *incarnation*
//! number, and its reports' sequence numbers start again. Incarnation numbers have no order, so we
//! cannot tell from them which run is the newer. The rule is that the incarnation that last sent a
//! report that we had not seen is the current one.
//!
//! For that rule to work, a repeat from a replaced incarnation must not look new. So we remember
//! the last sequence number of a few past incarnations, until they have been silent for too long.

use super::messages::Report;
use crate::locality::Executor;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// How many past incarnations of one worker are remembered. The bound keeps a worker that restarts
/// in a loop from taking ever more memory.
const MAX_PAST_INCARNATIONS: usize = 4;

/// The workers that a coordinator has heard from, by name.
#[derive(Debug, Default)]
pub(super) struct WorkerRoster(HashMap<String, Incarnations>);

/// What is known of the runs of one worker.
#[derive(Debug, Default)]
struct Incarnations {
    /// `None` if the worker is known to be gone.
    current: Option<LatestReport>,
    /// Oldest first.
    past: Vec<PastIncarnation>,
}

/// The last that was heard from an incarnation that has been replaced or forgotten.
#[derive(Debug)]
struct PastIncarnation {
    incarnation: u64,
    sequence: u64,
    arrived: Instant,
}

/// The newest report of a worker's current incarnation.
#[derive(Debug)]
pub(super) struct LatestReport {
    pub report: Report,
    pub arrived: Instant,
    /// If the worker is blocked: when the first of its unbroken series of blocked reports arrived.
    pub blocked_since: Option<Instant>,
}

impl Incarnations {
    /// Moves the current incarnation, if there is one, to the past ones.
    fn retire_current(&mut self) {
        let Some(LatestReport { report, arrived, .. }) = self.current.take() else { return };
        let incarnation = report.executor.incarnation();
        // It may have been retired before, and have become current again.
        self.past.retain(|past| past.incarnation != incarnation);
        self.past.push(PastIncarnation { incarnation, sequence: report.sequence, arrived });
        self.past.drain(..self.past.len().saturating_sub(MAX_PAST_INCARNATIONS));
    }
}

impl WorkerRoster {
    /// Makes `report` its worker's latest, unless that incarnation has sent the same or a later
    /// one.
    pub fn record(&mut self, report: Report, now: Instant) {
        let executor = &report.executor;
        let worker = self.0.entry(executor.name().to_owned()).or_default();
        let previous = worker.current.as_ref().filter(|it| it.report.executor == *executor);
        let past = worker.past.iter().find(|it| it.incarnation == executor.incarnation());
        let last_sequence = previous.map(|it| it.report.sequence).or(past.map(|it| it.sequence));
        if last_sequence.is_some_and(|last| last >= report.sequence) {
            return;
        }
        let blocked_since =
            report.blocked.then(|| previous.and_then(|it| it.blocked_since).unwrap_or(now));
        if previous.is_none() {
            // This report comes from another incarnation than the current one, and replaces it.
            worker.retire_current();
        }
        worker.current = Some(LatestReport { report, arrived: now, blocked_since });
    }

    /// Drops the report of `executor`, if that is its worker's current incarnation. Its sequence
    /// number is kept, so that a repeated report does not bring it back.
    pub fn forget(&mut self, executor: &Executor) {
        if self.get(executor).is_some() {
            self.0.get_mut(executor.name()).map(Incarnations::retire_current);
        }
    }

    /// Drops all that is known of incarnations that have been silent for longer than `lifetime`.
    pub fn expire(&mut self, now: Instant, lifetime: Duration) {
        let is_recent = |arrived| now.saturating_duration_since(arrived) <= lifetime;
        self.0.retain(|_, worker| {
            worker.current.take_if(|latest| !is_recent(latest.arrived));
            worker.past.retain(|past| is_recent(past.arrived));
            worker.current.is_some() || !worker.past.is_empty()
        });
    }

    /// The latest report of `executor`, if that is its worker's current incarnation.
    pub fn get(&self, executor: &Executor) -> Option<&LatestReport> {
        self.0.get(executor.name())?.current.as_ref().filter(|it| it.report.executor == *executor)
    }

    /// The latest report of each worker, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &LatestReport> {
        self.0.values().filter_map(|worker| worker.current.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_restarts_and_departures_take_bounded_memory() {
        let mut roster = WorkerRoster::default();
        let start = Instant::now();
        for run in 0..1000 {
            let now = start + Duration::from_secs(run);
            roster.record(Report::new(Executor::new("restarts", run), 0), now);
            roster.record(Report::new(Executor::new(format!("leaves {run}"), 0), 0), now);
            roster.expire(now, Duration::from_secs(60));
        }
        assert_eq!(roster.0.len(), 1 + 61);
        assert_eq!(roster.0["restarts"].past.len(), MAX_PAST_INCARNATIONS);
    }
}
