//! Finding a deadlock before it happens.
//!
//! A thread runs the user's code while it changes a table, computes a partition or rebuilds one,
//! and no other thread may do that same work meanwhile. The user's code may start more such work,
//! or a compaction, so threads can come to wait for each other in a cycle.
//!
//! 1. A [`SingleFlight`](super::single_flight::SingleFlight) keeps a [`Holder`] for each piece of
//!    work that is running.
//! 2. A thread that is about to wait adds an edge from itself to the holder, under the
//!    `SingleFlight`'s lock.
//! 3. If the edges lead from the holder back to the thread, it gets an error and does not wait.
//!
//! Edges are added under one lock, so exactly one thread of a cycle finds it. An edge stops
//! counting when its holder lets go, which may be long before the waiter wakes to remove it.
//!
//! The graph belongs to the process and not to a store, since a cycle can pass through two stores.
//! Only a thread that has to wait touches it. No other lock is taken under the graph's.

use crate::error::{Error, ErrorKind, Result};
use crate::sync::{Mutex, thread};
use std::cell::Cell;
use std::fmt;
use std::sync::{Arc, Weak};

#[cfg(not(forebay_loom))]
static EDGES: std::sync::LazyLock<Mutex<Vec<Edge>>> = std::sync::LazyLock::new(Mutex::default);
#[cfg(forebay_loom)]
loom::lazy_static! {
    static ref EDGES: Mutex<Vec<Edge>> = Mutex::default();
}

thread_local! {
    /// Set on a thread that works for another, which is blocked until it ends.
    static ACTS_FOR: Cell<Option<thread::ThreadId>> = const { Cell::new(None) };
}

/// The thread in whose name the current one runs work and waits: as a rule, itself.
pub(super) fn acting_thread() -> thread::ThreadId {
    ACTS_FOR.get().unwrap_or_else(|| thread::current().id())
}

/// Makes the current thread stand in for `blocked`, for the rest of its life.
pub(super) fn act_for(blocked: thread::ThreadId) {
    ACTS_FOR.set(Some(blocked));
}

/// One thread waits for another. A thread has at most one edge, and live edges form no cycle.
struct Edge {
    waiter: thread::ThreadId,
    holder: thread::ThreadId,
    /// Dead once the holder has let go.
    hold: Weak<()>,
}

/// The thread that runs a piece of work. That thread drops this when the work ends.
pub(super) struct Holder {
    thread: thread::ThreadId,
    /// Edges refer to this weakly, so dropping it ends them without taking the graph's lock.
    hold: Arc<()>,
}

impl Holder {
    pub fn current_thread() -> Self {
        Self { thread: acting_thread(), hold: Arc::default() }
    }

    pub fn is_current_thread(&self) -> bool {
        self.thread == acting_thread()
    }

    /// Records that the current thread waits for this holder, until the guard drops.
    ///
    /// Fails with [`ErrorKind::Deadlock`] if that wait could never end. `awaited` completes
    /// "waiting for ...".
    pub fn begin_wait(&self, awaited: fmt::Arguments<'_>) -> Result<WaitGuard> {
        let waiter = acting_thread();
        let mut edges = EDGES.lock();
        let awaited_by = |thread: &thread::ThreadId| {
            let edge = edges.iter().find(|edge| edge.waiter == *thread)?;
            (edge.hold.strong_count() > 0).then_some(edge.holder)
        };
        if std::iter::successors(Some(self.thread), awaited_by).any(|thread| thread == waiter) {
            let message = format!(
                "waiting for {awaited} would deadlock, since the thread that is doing it waits \
                 for this one. Let the edit, computation or rebuild that this call is in fail, \
                 and try it again. Nesting them in one fixed order avoids this."
            );
            return Err(Error::new(ErrorKind::Deadlock, message));
        }
        edges.push(Edge { waiter, holder: self.thread, hold: Arc::downgrade(&self.hold) });
        Ok(WaitGuard { waiter })
    }
}

/// Removes a waiting thread's edge when it drops.
#[must_use = "the wait is recorded only while this lives"]
pub(super) struct WaitGuard {
    waiter: thread::ThreadId,
}

impl Drop for WaitGuard {
    fn drop(&mut self) {
        EDGES.lock().retain(|edge| edge.waiter != self.waiter);
    }
}
