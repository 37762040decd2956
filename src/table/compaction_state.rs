//! Whether a table is being compacted, and what the next compaction should know of earlier ones.
//!
//! One compaction of a table runs at a time, which a [`SingleFlight`] ensures. An explicit
//! compaction waits for the running one, and is woken when its [`CompactionGuard`] drops. A writer,
//! which applies the default policy after each change, never waits: it skips its compaction and
//! leaves a count behind. A later writer makes up for the skipped ones with a *sweep*, a pass over
//! the whole table.
//!
//! The mutex is held only briefly, to read or update the history. A compaction runs without it.

use crate::cache::{Dataset, FlightGuard, SingleFlight};
use crate::error::{Error, ErrorKind, Result};

/// After `n` failures in a row, writers skip `2^n - 1` compactions. This is the largest `n`.
const MAX_BACKOFF_EXPONENT: u32 = 10;
/// The steps of a sweep that one change is worth. It bounds what sweeps add to the average change.
const SWEEP_STEPS_PER_CHANGE: u64 = 64;

pub(super) struct CompactionState(SingleFlight<(), History>);

/// What earlier compactions, and the writers that skipped theirs, have left for the next.
#[derive(Default)]
struct History {
    /// The changes since the first that skipped its compaction. 0 if no sweep is owed.
    overdue_changes: u64,
    /// The partitions and segments that the last sweep visited, as an estimate of the next one's
    /// cost.
    sweep_steps: u64,
    last_failure: Option<Error>,
    consecutive_failures: u32,
    /// How many more writers skip their compaction because of those failures.
    changes_to_skip: u32,
}

/// The exclusive right to compact a table. The compaction updates the fields as it goes, and they
/// are written back to the table's [`CompactionState`] when this drops.
pub(super) struct CompactionGuard<'a> {
    flight: FlightGuard<'a, (), History>,
    /// The overdue changes that this compaction has taken over. A sweep sets it to 0.
    pub overdue_changes: u64,
    /// The cost of the last sweep, in partitions and segments visited. `sweep`, in `compaction.rs`,
    /// counts it afresh.
    pub sweep_steps: u64,
    /// Set by the compaction if it fails. Left as `None`, it ends the writers' backing off.
    pub failure: Option<Error>,
}

impl Default for CompactionState {
    fn default() -> Self {
        Self(SingleFlight::new(History::default()))
    }
}

impl CompactionState {
    /// Starts a compaction of `table`, once any running one has ended.
    ///
    /// Fails with `Deadlock` if the running one waits for this thread, or is this thread's own.
    pub fn start(&self, table: &Dataset) -> Result<CompactionGuard<'_>> {
        let history = self.0.lock().wait_for((), format_args!("a compaction of {table}"))?;
        let sweep_steps = history.sweep_steps;
        let flight = history.try_start(()).ok_or_else(|| {
            let message = format!("{table} cannot be compacted from within a compaction of it");
            Error::new(ErrorKind::Deadlock, message)
        })?;
        Ok(CompactionGuard { flight, overdue_changes: 0, sweep_steps, failure: None })
    }

    /// Starts a compaction, unless one is running or writers are backing off after a failure.
    ///
    /// Writers call this after each change, so it must not block. A refusal is counted as an
    /// overdue change, so that a later compaction knows to sweep.
    pub fn try_start(&self) -> Option<CompactionGuard<'_>> {
        let mut history = self.0.lock();
        if history.is_running(()) || history.changes_to_skip > 0 {
            history.overdue_changes += 1;
            history.changes_to_skip = history.changes_to_skip.saturating_sub(1);
            return None;
        }
        let overdue_changes = std::mem::take(&mut history.overdue_changes);
        let sweep_steps = history.sweep_steps;
        let flight = history.try_start(())?;
        Some(CompactionGuard { flight, overdue_changes, sweep_steps, failure: None })
    }

    /// Why the last compaction failed, if it did.
    pub fn failure(&self) -> Option<Error> {
        self.0.lock().last_failure.clone()
    }
}

impl CompactionGuard<'_> {
    /// Whether to sweep the whole table, for the sake of changes that skipped their compaction. A
    /// sweep is put off until its cost, spread over the changes since, is small.
    pub fn is_sweep_due(&self) -> bool {
        self.overdue_changes > 0
            && self.overdue_changes * SWEEP_STEPS_PER_CHANGE >= self.sweep_steps
    }
}

impl Drop for CompactionGuard<'_> {
    fn drop(&mut self) {
        self.flight.finish(|history| {
            history.overdue_changes += self.overdue_changes;
            if self.failure.is_some() {
                history.consecutive_failures =
                    MAX_BACKOFF_EXPONENT.min(history.consecutive_failures + 1);
                // Only a sweep can show that the failure is over, so make one due at the next try.
                history.overdue_changes += 1;
                history.sweep_steps = 0;
            } else {
                history.consecutive_failures = 0;
                history.sweep_steps = self.sweep_steps;
            }
            // Back off exponentially, so that a full disk does not cost every write a failed
            // compaction.
            history.changes_to_skip = (1 << history.consecutive_failures) - 1;
            // The earlier error may wrap one of the user's, so it drops after the lock is released.
            std::mem::swap(&mut history.last_failure, &mut self.failure);
        });
    }
}
