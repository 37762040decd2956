//! A table's turn to compact, and what the next compaction should know of the last.

use crate::cache::{Dataset, Holder};
use crate::error::{Error, Result};
use crate::sync::{Condvar, Mutex};

/// After failures in a row, up to 2 to this power changes pass before the policy tries again.
const MOST_BACKOFF: u32 = 10;
const STEPS_A_CHANGE: u64 = 64;

#[derive(Default)]
pub(super) struct Upkeep {
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    compactor: Option<Holder>,
    /// The changes since the first that went without its look at the policy.
    overdue: u64,
    /// The steps that the last sweep took.
    sweep_steps: u64,
    failure: Option<Error>,
    failures: u32,
    to_skip: u32,
}

pub(super) struct Turn<'a> {
    upkeep: &'a Upkeep,
    pub overdue: u64,
    pub sweep_steps: u64,
    pub failure: Option<Error>,
}

impl Upkeep {
    /// Waits for any other compaction of `table`. Fails if that one waits for this thread.
    pub fn wait(&self, table: &Dataset) -> Result<Turn<'_>> {
        let mut state = self.state.lock();
        while let Some(compactor) = &state.compactor {
            let _waiting = compactor.begin_wait(format_args!("a compaction of {table}"))?;
            state = self.ended.wait(state);
        }
        state.compactor = Some(Holder::current_thread());
        Ok(Turn { upkeep: self, overdue: 0, sweep_steps: state.sweep_steps, failure: None })
    }

    /// For a writer, which does not wait.
    pub fn try_take(&self) -> Option<Turn<'_>> {
        let mut state = self.state.lock();
        if state.compactor.is_some() || state.to_skip > 0 {
            (state.overdue, state.to_skip) = (state.overdue + 1, state.to_skip.saturating_sub(1));
            return None;
        }
        state.compactor = Some(Holder::current_thread());
        Some(Turn {
            upkeep: self,
            overdue: std::mem::take(&mut state.overdue),
            sweep_steps: state.sweep_steps,
            failure: None,
        })
    }

    pub fn failure(&self) -> Option<Error> {
        self.state.lock().failure.clone()
    }
}

impl Turn<'_> {
    /// Whether to look at the whole table, for the sake of changes that had no turn. That is put off
    /// until its cost, spread over the changes since, is small.
    pub fn is_sweep_due(&self) -> bool {
        self.overdue > 0 && self.overdue * STEPS_A_CHANGE >= self.sweep_steps
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut state = self.upkeep.state.lock();
        state.failures = self.failure.as_ref().map_or(0, |_| MOST_BACKOFF.min(state.failures + 1));
        state.compactor = None;
        state.to_skip = (1 << state.failures) - 1;
        // Only a sweep can show that a failure is over.
        state.overdue += self.overdue + u64::from(self.failure.is_some());
        state.sweep_steps = if self.failure.is_some() { 0 } else { self.sweep_steps };
        std::mem::swap(&mut state.failure, &mut self.failure);
        self.upkeep.ended.notify_all(&state);
    }
}
