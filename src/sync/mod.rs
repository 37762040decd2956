//! Locks, waking and the clock, with a switch between std's primitives and loom's.
//!
//! All of the crate's protocols take their locks and atomics from here, so that the loom models
//! run the code that ships. `Arc`, and counters that only feed statistics, always come from std,
//! since no protocol rests on them.

mod clock;
mod mutex;
mod nonblocking;
mod steps;
mod wait;
mod waking;
mod witness;

#[cfg(forebay_loom)]
use loom::sync as primitives;
#[cfg(forebay_loom)]
pub(crate) use loom::thread;
#[cfg(not(forebay_loom))]
use std::sync as primitives;
#[cfg(not(forebay_loom))]
pub(crate) use std::thread;

pub(crate) use clock::{is_clock_real, now};
#[cfg(test)]
pub(crate) use mutex::count_locks;
pub(crate) use mutex::{Condvar, Mutex, MutexGuard};
pub use nonblocking::without_blocking;
pub(crate) use nonblocking::{has_given_up, is_in_attempt, outside_attempt, would_block};
pub(crate) use primitives::atomic::{AtomicPtr, AtomicU64, Ordering};
pub(crate) use steps::count_step;
#[cfg(test)]
pub(crate) use steps::{assert_growth, count_steps};
pub(crate) use wait::{ThreadWaker, Wait, blocking};
pub(crate) use waking::{drop_unlocked, holding_wakers_back, wake_all};
pub(crate) use witness::Witness;
