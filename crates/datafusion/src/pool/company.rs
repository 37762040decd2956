//! Which of a store's queries are on their way to an end, and so to giving their memory to one that waits.
//!
//! A query *runs* while its consumer is waiting for a batch. One that waits for memory asks again and again, and does not
//! stand in the ledger's queue. There it would keep the others from the little that they need in order to end.
//!
//! The mutex is held only to read or change the list. A loom model includes this file, so it uses only `std` and its
//! parent module's `Mutex` and clock.

use super::{Mutex, now};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a consumer may take over a batch and still be reading, and a query's tasks may take to free their memory after its end.
const SHORT_PAUSE: Duration = Duration::from_millis(150);
/// The longest wait. The others may in truth be waiting for the thread that is blocked.
const MAX_WAIT: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Company(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// Those that have been admitted, by number.
    queries: BTreeMap<u64, Activity>,
    last_end: Option<Instant>,
}

#[derive(Debug, Default)]
struct Activity {
    /// Its streams that have been asked for a batch.
    running: usize,
    last_batch: Option<Instant>,
    /// Its operators that wait for memory.
    waiting: usize,
    /// Whether one has waited for [`MAX_WAIT`]. None of them waits again.
    has_timed_out: bool,
}

impl Activity {
    fn will_end(&self) -> bool {
        self.waiting == 0 && (self.running > 0 || is_recent(self.last_batch))
    }
}

fn is_recent(moment: Option<Instant>) -> bool {
    moment.is_some_and(|moment| now() - moment < SHORT_PAUSE)
}

impl Company {
    pub fn join(self: &Arc<Self>, number: u64) -> Member {
        self.0.lock().queries.insert(number, Activity::default());
        Member { company: self.clone(), number }
    }

    pub fn leave(&self, number: u64) {
        let mut state = self.0.lock();
        if state.queries.remove(&number).is_some() {
            state.last_end = Some(now());
        }
    }

    pub fn is_any_running(&self) -> bool {
        self.0.lock().queries.values().any(|query| query.running > 0)
    }
}

/// One query's place in a [`Company`].
#[derive(Clone, Debug)]
pub struct Member {
    company: Arc<Company>,
    number: u64,
}

/// Counts one stream as running until it drops.
pub struct Running(Member);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.change(|own| (own.running, own.last_batch) = (own.running - 1, Some(now())));
    }
}

impl Member {
    pub fn run(&self) -> Running {
        self.change(|own| own.running += 1);
        Running(self.clone())
    }

    /// Calls `retry` until it gives something, for as long as this query is open and another is going to end.
    pub fn retry_while_others_run<T>(&self, mut retry: impl FnMut() -> Option<T>) -> Option<T> {
        let began = now();
        self.change(|own| own.waiting += 1);
        while self.goes_on_waiting(began) {
            if let Some(outcome) = retry() {
                self.change(|own| own.waiting -= 1);
                return Some(outcome);
            }
        }
        None
    }

    /// If not, it stops waiting in the same hold of the lock. So of queries that all wait, only one gives up.
    fn goes_on_waiting(&self, began: Instant) -> bool {
        let mut state = self.company.0.lock();
        let will_another_end =
            state.queries.values().any(Activity::will_end) || is_recent(state.last_end);
        let Some(own) = state.queries.get_mut(&self.number) else { return false };
        own.has_timed_out |= now() - began > MAX_WAIT;
        let goes_on = will_another_end && !own.has_timed_out;
        own.waiting -= usize::from(!goes_on);
        goes_on
    }

    /// Does nothing once the query has left.
    fn change(&self, change: impl FnOnce(&mut Activity)) {
        self.company.0.lock().queries.entry(self.number).and_modify(change);
    }
}
