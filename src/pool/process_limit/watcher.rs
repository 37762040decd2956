//! The thread that takes readings at intervals, and evicts down to the limit that they give.
//!
//! It sleeps on a channel whose sender the pool owns. A message wakes it early, and dropping the pool
//! ends it. It is not one of the store's workers, since those may all be blocked on the disk.

use crate::error::{Error, Result};
use crate::pool::Pool;
use crate::sync::now;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// How long eviction is left alone after it has found every chunk pinned, or the disk full.
const PAUSE_AFTER_FAILED_EVICTION: Duration = Duration::from_millis(100);

/// A handle on the thread, which ends when this drops.
pub(super) struct Watcher(SyncSender<()>);

impl Watcher {
    pub fn start(pool: &Arc<Pool>) -> Result<Self> {
        let (sender, wake_ups) = mpsc::sync_channel(1);
        let first_sleep = pool.lock().watch_mut().interval;
        let pool = Arc::downgrade(pool);
        let thread = std::thread::Builder::new().name("forebay-watch".into());
        match thread.spawn(move || run(&pool, &wake_ups, first_sleep)) {
            Ok(_detached) => Ok(Self(sender)),
            Err(cause) => Err(Error::io("start a thread", cause)),
        }
    }

    /// Has it take a reading now. Never blocks.
    pub fn wake(&self) {
        // If the channel is full, it will wake anyway.
        _ = self.0.try_send(());
    }
}

fn run(pool: &Weak<Pool>, wake_ups: &Receiver<()>, mut sleep: Duration) {
    let mut may_evict_at = now();
    while wake_ups.recv_timeout(sleep) != Err(RecvTimeoutError::Disconnected)
        && let Some(pool) = pool.upgrade()
    {
        // A panic in the caller's `SpillFile` fails that write, and must not end the watching.
        let round = AssertUnwindSafe(|| read_and_evict(&pool, &mut may_evict_at));
        sleep = catch_unwind(round).unwrap_or(PAUSE_AFTER_FAILED_EVICTION);
    }
}

/// Returns how long it is until the next reading.
fn read_and_evict(pool: &Arc<Pool>, may_evict_at: &mut Instant) -> Duration {
    let mut state = pool.lock().take_reading().trim_heap_if_short();
    let next_reading = state.watch_mut().read_at_time;
    if now() >= *may_evict_at && !state.evict_excess(Some(next_reading)) {
        *may_evict_at = now() + PAUSE_AFTER_FAILED_EVICTION;
    }
    next_reading.saturating_duration_since(now())
}
