//! Finding a deadlock before it happens.
//!
//! A thread runs the user's code while it changes a table, computes a partition or rebuilds one,
//! and no other thread may do that same work meanwhile. The user's code may start more such work,
//! or a compaction, so threads can come to wait for each other in a cycle.
//!
//! 1. The cache's `SingleFlight` keeps a [`Holder`] for each piece of
//!    work that is running.
//! 2. A thread that is about to wait adds an edge from itself to the holder, under the
//!    `SingleFlight`'s lock.
//! 3. If the edges lead from the holder back to the thread, it gets an error and does not wait.
//!
//! Edges are added under one lock, so exactly one thread of a cycle finds it. An edge stops
//! counting when its holder lets go, which may be long before the waiter wakes to remove it.
//!
//! An async computation moves between threads, so it is an [`Actor`] of its own while it is polled. It
//! can wait for several things at once, among them the computations that it runs itself. So is each
//! [call](super::calls) that it starts. Those cannot act in its name, or two changes that it makes at
//! once would both seem to hold the change lock.
//!
//! The graph belongs to the process and not to a store, since a cycle can pass through two stores.
//! Only a thread that has to wait touches it. No other lock is taken under the graph's.

use crate::error::{Error, ErrorKind, Result};
use crate::sync::{Mutex, thread};
use std::cell::Cell;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

#[cfg(not(forebay_loom))]
static EDGES: std::sync::LazyLock<Mutex<Vec<Edge>>> = std::sync::LazyLock::new(Mutex::default);
#[cfg(forebay_loom)]
loom::lazy_static! {
    static ref EDGES: Mutex<Vec<Edge>> = Mutex::default();
}

#[cfg(not(forebay_loom))]
thread_local! {
    /// Set while a thread polls a computation, or works for another that is blocked until it ends.
    static ACTS_FOR: Cell<Option<Actor>> = const { Cell::new(None) };
}

#[cfg(forebay_loom)]
loom::thread_local! {
    static ACTS_FOR: Cell<Option<Actor>> = Cell::new(None);
}

/// One who runs work, and waits for that of others.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Actor {
    Thread(thread::ThreadId),
    /// An async computation, by a number of its own.
    Computation(u64),
    /// A blocking call that is made for a future, by a number of its own.
    Call(u64),
}

/// In whose name the current thread runs work and waits: as a rule, its own.
pub(crate) fn current_actor() -> Actor {
    ACTS_FOR.with(Cell::get).unwrap_or_else(|| Actor::Thread(thread::current().id()))
}

/// Runs `work` in the name of `actor`.
pub(crate) fn act_for<T>(actor: Actor, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Actor>);

    impl Drop for Restore {
        fn drop(&mut self) {
            ACTS_FOR.with(|acts_for| acts_for.set(self.0));
        }
    }

    let _restore = Restore(ACTS_FOR.with(|acts_for| acts_for.replace(Some(actor))));
    work()
}

/// One actor waits for another. Live edges form no cycle.
struct Edge {
    waiter: Actor,
    holder: Actor,
    /// Dead once the holder has let go.
    hold: Weak<()>,
}

/// The actor that runs a piece of work, which drops this when the work ends.
pub(crate) struct Holder {
    pub actor: Actor,
    /// Edges refer to this weakly, so dropping it ends them without taking the graph's lock.
    hold: Arc<()>,
}

impl Holder {
    pub fn current_thread() -> Self {
        Self { actor: current_actor(), hold: Arc::default() }
    }

    pub fn new_computation() -> Self {
        Self { actor: Actor::Computation(next_number()), hold: Arc::default() }
    }

    /// For a call that is about to start: its holder, and the current computation's wait for it.
    /// `None` outside a computation, where the future holds nothing that the call could need.
    pub fn new_awaited_call() -> Option<(Self, WaitGuard)> {
        if !is_computing() {
            return None;
        }
        let holder = Self { actor: Actor::Call(next_number()), hold: Arc::default() };
        let awaited = holder.begin_wait(format_args!("a call"));
        Some((holder, awaited.expect("a new actor waits for nobody")))
    }

    pub fn is_current_thread(&self) -> bool {
        self.actor == current_actor()
    }

    /// Records that the current thread waits for this holder, until the guard drops.
    ///
    /// Fails with [`ErrorKind::Deadlock`] if that wait could never end. `awaited` completes
    /// "waiting for ...".
    pub fn begin_wait(&self, awaited: fmt::Arguments<'_>) -> Result<WaitGuard> {
        let waiter = current_actor();
        let mut edges = EDGES.lock();
        if leads_to(&edges, self.actor, waiter) {
            let message = format!(
                "waiting for {awaited} would deadlock, since the thread that is doing it waits \
                 for this one. Let the edit, computation or rebuild that this call is in fail, \
                 and try it again. Nesting them in one fixed order avoids this."
            );
            return Err(Error::new(ErrorKind::Deadlock, message));
        }
        let hold = Arc::downgrade(&self.hold);
        edges.push(Edge { waiter, holder: self.actor, hold: hold.clone() });
        Ok(WaitGuard { waiter, hold })
    }

    /// As [`begin_wait`](Self::begin_wait), for a future. Only one that is part of a computation is
    /// recorded, since any other holds nothing, and its thread goes on meanwhile.
    pub fn begin_await(&self, awaited: &str) -> Result<Option<WaitGuard>> {
        is_computing().then(|| self.begin_wait(format_args!("{awaited}"))).transpose()
    }
}

fn is_computing() -> bool {
    matches!(ACTS_FOR.with(Cell::get), Some(Actor::Computation(_)))
}

fn next_number() -> u64 {
    static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
    NEXT_NUMBER.fetch_add(1, Relaxed)
}

/// Whether `from` is `to`, or waits for it, directly or through others.
fn leads_to(edges: &[Edge], from: Actor, to: Actor) -> bool {
    let mut reached = vec![from];
    let mut followed = 0;
    while let Some(&actor) = reached.get(followed) {
        for edge in edges.iter().filter(|edge| edge.waiter == actor) {
            if edge.hold.strong_count() > 0 && !reached.contains(&edge.holder) {
                reached.push(edge.holder);
            }
        }
        followed += 1;
    }
    reached.contains(&to)
}

/// Removes a waiter's edge when it drops.
#[must_use = "the wait is recorded only while this lives"]
pub(crate) struct WaitGuard {
    waiter: Actor,
    hold: Weak<()>,
}

impl Drop for WaitGuard {
    fn drop(&mut self) {
        let mut edges = EDGES.lock();
        let is_ours = |edge: &Edge| edge.waiter == self.waiter && edge.hold.ptr_eq(&self.hold);
        if let Some(position) = edges.iter().position(is_ours) {
            edges.swap_remove(position);
        }
    }
}
