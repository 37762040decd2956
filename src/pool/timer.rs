//! Keeping time for the futures that wait for memory.
//!
//! A waiter must ask again at its deadline, and when a holder's grace ends. A blocked thread times
//! its own sleep. A future cannot, and the crate depends on no async runtime, so the pool starts one
//! thread that sleeps until the first of those times. The thread ends when no future has one left.
//!
//! It is not one of the store's workers, since those may all be blocked on the disk, or there may
//! be none.

use super::guard::PoolGuard;
use super::shared::Pool;
use crate::budget::Turn;
use crate::sync::{is_clock_real, now};
use std::sync::Arc;
use std::time::Instant;
use std::{io, thread};

impl PoolGuard<'_> {
    /// Has a future that has just parked woken once it is `due`, and releases the lock.
    pub(super) fn start_timer(mut self, turn: Turn, due: Instant) -> io::Result<()> {
        let is_first = self.ledger.next_timer().is_none_or(|next| due < next);
        self.ledger.set_timer(turn, due);
        if is_first {
            self.notify(&self.pool.timers_changed);
        }
        // The simulation and loom decide for themselves when a future is polled.
        if self.is_timer_running || !is_clock_real() {
            return Ok(());
        }
        self.is_timer_running = true;
        let pool = self.pool;
        drop(self);

        let own_pool = pool.clone();
        let builder = thread::Builder::new().name("forebay-timer".into());
        builder.spawn(move || keep_time(&own_pool)).map(drop).inspect_err(|_| {
            pool.lock().is_timer_running = false;
        })
    }

    /// Lets the thread end if no future needs it.
    pub(super) fn stop_timer_if_idle(&self) {
        if self.is_timer_running && self.ledger.next_timer().is_none() {
            self.notify(&self.pool.timers_changed);
        }
    }
}

fn keep_time(pool: &Arc<Pool>) {
    let mut state = pool.lock();
    loop {
        let now = now();
        state.ledger.fire_timers(now);
        let Some(next) = state.ledger.next_timer() else { break };
        state = state.wait_on(&pool.timers_changed, Some(next - now));
    }
    state.is_timer_running = false;
}
