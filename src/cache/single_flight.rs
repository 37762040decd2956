//! Letting one thread do a piece of work while the others wait for it or skip it.
//!
//! A [`SingleFlight`] is a mutex around some state, which also records the work that is running on
//! that state. Each piece of work has a key, and at most one thread runs it at a time. This is how
//! threads that miss the same partition share one computation or rebuild, and how the changes of a
//! table, and its compactions, run one after another.
//!
//! 1. A caller [locks](SingleFlight::lock) the state, and [waits](FlightLock::wait_for) until no
//!    other thread runs the key. A caller that would rather skip the work does not wait.
//! 2. It looks at the state, since the thread before it may have left the result there.
//! 3. If the work is still needed, it [starts](FlightLock::try_start) it. That happens under the
//!    same lock as step 2, so two callers cannot both decide to run it.
//! 4. It does the work with the lock released, so the work may block and run the user's code.
//! 5. Its [`FlightGuard`] drops, on success, failure or panic, and wakes every waiter. No result is
//!    handed over, so after a failure one of the waiters reaches step 3 and tries for itself.
//!
//! The work may itself wait for other work. So every wait is entered in the
//! [wait graph](crate::pool::wait_graph), and one that could never end fails instead.
//!
//! A future takes part without blocking. It [starts](FlightLock::start_or_listen) the work as an actor
//! of its own, or else leaves a [`Listener`] with it, which is woken whenever a waiting thread would be.

use crate::error::Result;
use crate::pool::check_may_block;
use crate::pool::wait_graph::{Actor, Holder, WaitGuard, act_for};
use crate::sync::{Condvar, Mutex, MutexGuard, drop_unlocked, wake_all};
use std::collections::BTreeMap;
use std::fmt;
use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

/// A state `S` behind a mutex, with the work that is running on it, by key `K`. An owner that has
/// only one kind of work uses `()` as the key.
pub(crate) struct SingleFlight<K, S> {
    inner: Mutex<Inner<K, S>>,
    /// Signalled when any piece of work ends, and by [`FlightLock::wake_waiters`].
    changed: Condvar,
}

struct Inner<K, S> {
    state: S,
    running: BTreeMap<K, RunningWork>,
}

struct RunningWork {
    holder: Holder,
    /// The futures that wait for it, by number. One that is taken out has been woken.
    listeners: BTreeMap<u64, Option<Waker>>,
}

impl RunningWork {
    fn new(holder: Holder) -> Self {
        Self { holder, listeners: BTreeMap::new() }
    }

    fn wake_listeners(&mut self) {
        wake_all(std::mem::take(&mut self.listeners).into_values().flatten());
    }
}

impl<K: Ord + Copy, S> SingleFlight<K, S> {
    pub fn new(state: S) -> Self {
        let inner = Inner { state, running: BTreeMap::new() };
        Self { inner: Mutex::new(inner), changed: Condvar::default() }
    }

    /// Locks the state. This does not wait for running work, which does not hold the lock.
    pub fn lock(&self) -> FlightLock<'_, K, S> {
        FlightLock { owner: self, inner: self.inner.lock() }
    }

    /// Takes over the work of `key`, which a future has [handed over](AsyncFlight::hand_over).
    pub(super) fn take_over(&self, key: K) -> FlightGuard<'_, K, S> {
        FlightGuard { owner: self, key: Some(key) }
    }
}

/// The lock on a [`SingleFlight`]. It dereferences to the state.
pub(crate) struct FlightLock<'a, K, S> {
    owner: &'a SingleFlight<K, S>,
    inner: MutexGuard<'a, Inner<K, S>>,
}

impl<'a, K: Ord + Copy, S> FlightLock<'a, K, S> {
    /// Whether any thread, this one included, runs `key`.
    pub fn is_running(&self, key: K) -> bool {
        self.inner.running.contains_key(&key)
    }

    pub fn is_running_on_this_thread(&self, key: K) -> bool {
        self.inner.running.get(&key).is_some_and(|work| work.holder.is_current_thread())
    }

    pub(super) fn is_run_by(&self, key: K, actor: Actor) -> bool {
        self.inner.running.get(&key).is_some_and(|work| work.holder.actor == actor)
    }

    /// The greatest key that any thread runs.
    pub fn highest_running(&self) -> Option<K> {
        self.inner.running.keys().next_back().copied()
    }

    /// Blocks until no other thread runs `key`, with the lock released meanwhile. It returns at
    /// once if this thread runs `key` itself.
    ///
    /// Fails with `Deadlock` if the thread that runs `key` is waiting for this one, directly or
    /// through others. `work` names the work in that error, and completes "waiting for ...".
    pub fn wait_for(self, key: K, work: fmt::Arguments<'_>) -> Result<Self> {
        self.wait_for_or_until(key, work, |_| false)
    }

    /// As [`wait_for`](Self::wait_for), but also returns once `is_settled` holds. A waiter tests
    /// that only when it is woken: by the end of some work, or by
    /// [`wake_waiters`](Self::wake_waiters).
    pub fn wait_for_or_until(
        mut self,
        key: K,
        work: fmt::Arguments<'_>,
        is_settled: impl Fn(&S) -> bool,
    ) -> Result<Self> {
        while !is_settled(&self.inner.state)
            && let Some(RunningWork { holder, .. }) = self.inner.running.get(&key)
            && !holder.is_current_thread()
        {
            check_may_block()?;
            // The wait is recorded afresh each time round, since another thread may have taken
            // the work over.
            let _waiting = holder.begin_wait(work)?;
            self.inner = self.owner.changed.wait(self.inner);
        }
        Ok(self)
    }

    /// Records that this thread runs `key` until the guard drops, and releases the lock.
    ///
    /// Returns `None` if `key` is running already. After [`wait_for`](Self::wait_for) that can only
    /// be on this thread, which means that the work has come to need itself.
    pub fn try_start(mut self, key: K) -> Option<FlightGuard<'a, K, S>> {
        if self.is_running(key) {
            return None;
        }
        self.inner.running.insert(key, RunningWork::new(Holder::current_thread()));
        Some(FlightGuard { owner: self.owner, key: Some(key) })
    }

    /// For a future: starts `key`, or listens for it if it is running. Releases the lock.
    pub fn start_or_listen(mut self, key: K, work: &str) -> Result<Joined<'a, K, S>> {
        if let Some(listener) = self.listen(key, work)? {
            return Ok(Joined::Listening(listener));
        }
        let holder = Holder::new_computation();
        // A computation that has this one as a part waits for it.
        let awaited = holder.begin_await(work)?;
        let actor = holder.actor;
        self.inner.running.insert(key, RunningWork::new(holder));
        let guard = FlightGuard { owner: self.owner, key: Some(key) };
        Ok(Joined::Started(AsyncFlight { actor, guard, awaited }))
    }

    /// For a future that waits for `key`, if that is running. Fails as [`wait_for`](Self::wait_for)
    /// does. The listener must be dropped after this lock.
    fn listen(&mut self, key: K, work: &str) -> Result<Option<Listener<'a, K, S>>> {
        // Numbers are never reused, so a listener cannot take another's entry for its own.
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        let Some(running) = self.inner.running.get_mut(&key) else { return Ok(None) };
        let _waiting = running.holder.begin_await(work)?;
        let number = NEXT_NUMBER.fetch_add(1, Relaxed);
        running.listeners.insert(number, None);
        Ok(Some(Listener { owner: self.owner, key, number, _waiting }))
    }

    /// Makes every waiter, for any key, look at the state again.
    pub fn wake_waiters(&mut self) {
        self.inner.running.values_mut().for_each(RunningWork::wake_listeners);
        self.owner.changed.notify_all(&self.inner);
    }
}

impl<K, S> Deref for FlightLock<'_, K, S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.inner.state
    }
}

impl<K, S> DerefMut for FlightLock<'_, K, S> {
    fn deref_mut(&mut self) -> &mut S {
        &mut self.inner.state
    }
}

/// One thread's exclusive right to run a piece of work. Dropping it ends the work and wakes the
/// waiters. That takes the lock, so the thread must not hold a [`FlightLock`] at that point.
#[must_use = "the work counts as running only while this lives"]
pub(crate) struct FlightGuard<'a, K: Ord + Copy, S> {
    owner: &'a SingleFlight<K, S>,
    /// `None` once the work has ended.
    key: Option<K>,
}

impl<K: Ord + Copy, S> FlightGuard<'_, K, S> {
    /// Ends the work, and lets `record` write its outcome into the state under the same lock, so
    /// that no thread sees one without the other. Only the first call does anything.
    pub fn finish(&mut self, record: impl FnOnce(&mut S)) {
        let Some(key) = self.key.take() else { return };
        let mut lock = self.owner.lock();
        lock.inner.running.remove(&key).iter_mut().for_each(RunningWork::wake_listeners);
        if lock.inner.running.is_empty() {
            // An emptied map keeps its last node, which no account pays for, and there is one of
            // these maps for every partition.
            lock.inner.running = BTreeMap::new();
        }
        self.owner.changed.notify_all(&lock.inner);
        record(&mut lock.inner.state);
    }
}

impl<K: Ord + Copy, S> Drop for FlightGuard<'_, K, S> {
    fn drop(&mut self) {
        self.finish(|_| {});
    }
}

/// How a future takes part in a piece of work.
pub(crate) enum Joined<'a, K: Ord + Copy, S> {
    Started(AsyncFlight<'a, K, S>),
    Listening(Listener<'a, K, S>),
}

/// A future's exclusive right to run a piece of work, until this drops.
pub(crate) struct AsyncFlight<'a, K: Ord + Copy, S> {
    pub actor: Actor,
    guard: FlightGuard<'a, K, S>,
    awaited: Option<WaitGuard>,
}

impl<K: Ord + Copy, S> AsyncFlight<'_, K, S> {
    /// Leaves the work running, for a call that must [take it over](SingleFlight::take_over). Returns
    /// the work's actor, and the future's wait for it.
    pub fn hand_over(mut self) -> (Actor, Option<WaitGuard>) {
        self.guard.key = None;
        (self.actor, self.awaited)
    }

    /// Runs the caller's code, whose waits then count as this work's.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| act_for(self.actor, || work.as_mut().poll(context))).await
    }
}

/// Ready once the work has ended, or the state is worth another look.
pub(crate) struct Listener<'a, K: Ord + Copy, S> {
    owner: &'a SingleFlight<K, S>,
    key: K,
    number: u64,
    _waiting: Option<WaitGuard>,
}

impl<K: Ord + Copy, S> Future for Listener<'_, K, S> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        // Cloning a waker runs the caller's code, so that comes before the lock.
        let waker = context.waker().clone();
        let mut inner = self.owner.inner.lock();
        let running = inner.running.get_mut(&self.key);
        let Some(earlier) = running.and_then(|work| work.listeners.get_mut(&self.number)) else {
            return Poll::Ready(());
        };
        drop_unlocked(earlier.replace(waker));
        Poll::Pending
    }
}

impl<K: Ord + Copy, S> Drop for Listener<'_, K, S> {
    fn drop(&mut self) {
        if let Some(work) = self.owner.inner.lock().running.get_mut(&self.key) {
            drop_unlocked(work.listeners.remove(&self.number).flatten());
        }
    }
}
