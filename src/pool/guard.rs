//! Holding the store's lock, and what releasing it does.
//!
//! Idle pages are resident but in no account. So whenever the ledger grants more, some of them may
//! have to go back to the system, to keep `used + idle` within the limit. That is a system call, and
//! must not be made under the lock. The guard therefore remembers how much may stay idle, and trims
//! the rest once it has unlocked. No caller has to.
//!
//! A request for pages takes them in the same hold of the lock as its grant. So the pages of a
//! chunk that it has just evicted go straight to it, and are never trimmed in between.

use super::shared::{Pool, PoolState};
use crate::sync::{Condvar, MutexGuard};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

pub(crate) struct PoolGuard<'a> {
    pub(super) pool: &'a Arc<Pool>,
    /// `None` only inside `wait_on` and `drop`.
    state: Option<MutexGuard<'a, PoolState>>,
    /// The most that may be idle once the lock is released.
    max_idle_bytes: usize,
}

impl Pool {
    #[inline]
    pub fn lock(self: &Arc<Self>) -> PoolGuard<'_> {
        PoolGuard { pool: self, state: Some(self.state.lock()), max_idle_bytes: usize::MAX }
    }
}

impl<'a> PoolGuard<'a> {
    /// Has idle pages beyond `bytes` returned to the system when the lock is released.
    #[inline]
    pub(super) fn limit_idle_pages(&mut self, bytes: usize) {
        self.max_idle_bytes = self.max_idle_bytes.min(bytes);
    }

    /// For pages that were freed, and not evicted for a request that will reuse them. With no thread
    /// to return them later, no more than one disk request's worth is kept.
    #[inline]
    pub(super) fn note_pages_freed(&mut self) {
        if self.pool.jobs.is_none() {
            self.limit_idle_pages(self.pool.sizing().request());
        }
    }

    /// Releases the lock until another thread calls [`notify_chunks_changed`], or less long.
    ///
    /// [`notify_chunks_changed`]: Self::notify_chunks_changed
    pub(super) fn wait_for_chunks(self) -> Self {
        let pool = self.pool;
        self.wait_on(&pool.chunks_changed, None)
    }

    #[inline]
    pub(super) fn notify_chunks_changed(&self) {
        self.notify(&self.pool.chunks_changed);
    }

    /// May return with no notification, as any wait on a condition variable does.
    pub(super) fn wait_on(mut self, condition: &Condvar, timeout: Option<Duration>) -> Self {
        if self.heap.owes_calls(self.max_idle_bytes) {
            let pool = self.pool;
            drop(self);
            return pool.lock();
        }
        self.state = self.state.take().map(|state| condition.wait_at_most(state, timeout));
        self
    }

    #[inline]
    pub(super) fn notify(&self, condition: &Condvar) {
        self.state.iter().for_each(|state| condition.notify_all(state));
    }

    /// Runs `work` with the lock released.
    pub(super) fn unlocked<T>(self, work: impl FnOnce() -> T) -> (Self, T) {
        let pool = self.pool;
        drop(self);
        let outcome = work();
        (pool.lock(), outcome)
    }

    /// Unlocks, and makes the heap's system calls. Pages that it releases need the lock again, to be
    /// counted as vacant.
    #[cold]
    fn unlock_and_make_calls(&mut self) {
        let Some(mut state) = self.state.take() else { return };
        // They may hold the last handle on a region, and unmapping is a system call too.
        let mut last_released = None;
        loop {
            let calls = state.heap.next_calls(self.max_idle_bytes);
            drop(state);
            drop(last_released);
            let Some(mut released) = calls.run() else { return };
            state = self.pool.state.lock();
            state.heap.add_released(&mut released);
            last_released = Some(released);
        }
    }
}

impl Drop for PoolGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.state.as_ref().is_some_and(|state| state.heap.owes_calls(self.max_idle_bytes)) {
            self.unlock_and_make_calls();
        }
    }
}

impl Deref for PoolGuard<'_> {
    type Target = PoolState;

    #[inline]
    fn deref(&self) -> &PoolState {
        self.state.as_ref().expect("the lock is held")
    }
}

impl DerefMut for PoolGuard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut PoolState {
        self.state.as_mut().expect("the lock is held")
    }
}
