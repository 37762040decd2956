//! The crate's mutex and condition variable.

use super::primitives;
use super::waking::{HeldLock, has_deferred, run_deferred};
use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// A mutex that [holds back wakers](super::waking) while it is locked, and has no poisoning, since
/// the destructors that take it must still work while a thread unwinds.
#[derive(Default)]
pub(crate) struct Mutex<T>(primitives::Mutex<T>);

pub(crate) struct MutexGuard<'a, T> {
    // The fields drop in this order, so the mutex is released before any waker runs.
    inner: primitives::MutexGuard<'a, T>,
    held: HeldLock,
    mutex: &'a Mutex<T>,
}

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(primitives::Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        #[cfg(test)]
        LOCKS_TAKEN.set(LOCKS_TAKEN.get() + 1);
        let inner = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        MutexGuard { inner, held: HeldLock::count(), mutex: self }
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.inner
    }
}

/// A condition variable that makes no system call while nobody waits.
#[derive(Default)]
pub(crate) struct Condvar {
    inner: primitives::Condvar,
    /// Changed and read only under the mutex, which orders it.
    waiters: AtomicUsize,
}

impl Condvar {
    /// Releases the lock until a notification comes. It may return without one, so callers loop.
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        self.wait_at_most(guard, None)
    }

    /// As [`wait`](Self::wait), and returns after `timeout` if there is one.
    pub fn wait_at_most<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Option<Duration>,
    ) -> MutexGuard<'a, T> {
        let MutexGuard { inner, held, mutex } = guard;
        if has_deferred() {
            // What we would wait for may depend on those wakers. The caller will come back.
            drop((inner, held));
            run_deferred();
            return mutex.lock();
        }
        self.waiters.fetch_add(1, Relaxed);
        let inner = match timeout {
            None => self.inner.wait(inner).unwrap_or_else(PoisonError::into_inner),
            Some(timeout) => {
                self.inner.wait_timeout(inner, timeout).unwrap_or_else(PoisonError::into_inner).0
            }
        };
        self.waiters.fetch_sub(1, Relaxed);
        MutexGuard { inner, held, mutex }
    }

    /// Wakes every waiter. The guard proves that the caller holds their mutex.
    #[inline]
    pub fn notify_all<T>(&self, _held: &MutexGuard<'_, T>) {
        if self.waiters.load(Relaxed) > 0 {
            self.inner.notify_all();
        }
    }

    /// Wakes one waiter. The guard proves that the caller holds its mutex.
    pub fn notify_one<T>(&self, _held: &MutexGuard<'_, T>) {
        if self.waiters.load(Relaxed) > 0 {
            self.inner.notify_one();
        }
    }
}

#[cfg(test)]
thread_local! {
    static LOCKS_TAKEN: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

/// Runs `work`, and also gives how many times this thread locked any mutex meanwhile.
#[cfg(test)]
pub(crate) fn count_locks<T>(work: impl FnOnce() -> T) -> (T, usize) {
    let before = LOCKS_TAKEN.get();
    let outcome = work();
    (outcome, LOCKS_TAKEN.get() - before)
}
