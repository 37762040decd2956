//! Running wakers only when the thread holds none of our locks.
//!
//! A waker is the caller's code. It may poll its task on the spot, and so come back for the very
//! lock that we hold. But what wakes a waiter is often a refund, and those happen in destructors,
//! under whatever lock their owner has taken. So each thread counts the locks that it holds.
//! [`wake_all`] sets a waker aside while that count is above zero, and releasing the last lock runs it.
//!
//! A thread that is about to block runs its wakers first, even if it holds an outer lock. What it
//! waits for may depend on them. The exception is within [`holding_wakers_back`].

use super::nonblocking::outside_attempt;
use std::cell::{Cell, RefCell};
use std::panic::catch_unwind;
use std::task::Waker;

/// A call into a waker that waits for the thread's locks to be released.
enum Deferred {
    Wake(Waker),
    Drop(Waker),
}

/// What every lock and unlock reads. It has no destructor, which makes it cheap to reach.
struct ThreadLocks {
    held: Cell<usize>,
    has_deferred: Cell<bool>,
    /// Whether wakers must not run even before the thread blocks.
    is_holding_back: Cell<bool>,
}

impl ThreadLocks {
    const fn none() -> Self {
        Self {
            held: Cell::new(0),
            has_deferred: Cell::new(false),
            is_holding_back: Cell::new(false),
        }
    }
}

#[cfg(not(forebay_loom))]
thread_local! {
    static LOCKS: ThreadLocks = const { ThreadLocks::none() };
    static DEFERRED: RefCell<Vec<Deferred>> = const { RefCell::new(Vec::new()) };
}

// Loom runs all of a model's threads on one of the system's, so it has thread-locals of its own.
#[cfg(forebay_loom)]
loom::thread_local! {
    static LOCKS: ThreadLocks = ThreadLocks::none();
    static DEFERRED: RefCell<Vec<Deferred>> = RefCell::new(Vec::new());
}

/// Counts one lock as held by this thread, until it drops.
pub(super) struct HeldLock(());

impl HeldLock {
    #[inline]
    pub fn count() -> Self {
        LOCKS.with(|locks| locks.held.set(locks.held.get() + 1));
        Self(())
    }
}

impl Drop for HeldLock {
    #[inline]
    fn drop(&mut self) {
        let is_time_to_wake = LOCKS.with(|locks| {
            locks.held.set(locks.held.get() - 1);
            locks.has_deferred.get() && locks.held.get() == 0
        });
        if is_time_to_wake {
            run_deferred();
        }
    }
}

/// Wakes tasks, as soon as this thread holds no lock.
pub(crate) fn wake_all(wakers: impl IntoIterator<Item = Waker>) {
    wakers.into_iter().map(Deferred::Wake).for_each(defer);
}

/// Drops a waker, as soon as this thread holds no lock. It may be the last handle on a task, and
/// then its drop frees all that the task holds.
pub(crate) fn drop_unlocked(waker: Option<Waker>) {
    waker.into_iter().map(Deferred::Drop).for_each(defer);
}

/// Runs `work`, and only afterwards the wakers that it calls for, even if it blocks. This is for work
/// that a woken task might wait for. It must itself wait for nothing that depends on a waker.
pub(crate) fn holding_wakers_back<R>(work: impl FnOnce() -> R) -> R {
    struct Restore(bool);

    impl Drop for Restore {
        fn drop(&mut self) {
            LOCKS.with(|locks| locks.is_holding_back.set(self.0));
        }
    }

    // This drops last, and runs the wakers.
    let _held = HeldLock::count();
    let _restore = Restore(LOCKS.with(|locks| locks.is_holding_back.replace(true)));
    work()
}

/// Whether there are wakers to run before this thread blocks.
pub(super) fn has_deferred() -> bool {
    LOCKS.with(|locks| locks.has_deferred.get() && !locks.is_holding_back.get())
}

#[cold]
pub(super) fn run_deferred() {
    LOCKS.with(|locks| locks.has_deferred.set(false));
    // The list is taken first, since a waker may take locks and defer wakers of its own.
    DEFERRED.try_with(RefCell::take).unwrap_or_default().into_iter().for_each(run);
}

fn defer(call: Deferred) {
    if LOCKS.with(|locks| locks.held.get()) == 0 {
        return run(call);
    }
    LOCKS.with(|locks| locks.has_deferred.set(true));
    let mut call = Some(call);
    _ = DEFERRED.try_with(|deferred| deferred.borrow_mut().extend(call.take()));
    // The list is gone if this thread is ending, and one of the caller's thread-locals is dropping
    // a handle of ours. A lost wake-up would hang another thread, so the call is made here.
    call.into_iter().for_each(run);
}

fn run(call: Deferred) {
    // A waker that panics must neither strand the others nor fail the job that happened to run it.
    _ = catch_unwind(|| match call {
        Deferred::Wake(waker) => outside_attempt(|| waker.wake()),
        Deferred::Drop(waker) => outside_attempt(|| drop(waker)),
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sync::Mutex;
    use std::sync::Arc;
    use std::task::Wake;

    /// A waker that takes a lock, counts its call there, and then panics.
    #[derive(Default)]
    struct Reentrant(Mutex<usize>);

    impl Wake for Reentrant {
        fn wake(self: Arc<Self>) {
            *self.0.lock() += 1;
            panic!("a planned fault");
        }
    }

    #[test]
    fn wakers_run_after_the_last_lock_and_a_panic_strands_none() {
        let task = Arc::new(Reentrant::default());
        let inner = Mutex::new(());

        let outer_guard = task.0.lock();
        let inner_guard = inner.lock();
        wake_all([task.clone().into(), task.clone().into()]);
        drop(inner_guard);
        assert_eq!(*outer_guard, 0);
        drop(outer_guard);

        assert_eq!(*task.0.lock(), 2);
    }

    #[test]
    fn wakers_that_are_held_back_do_not_run_when_the_thread_blocks() {
        let task = Arc::new(Reentrant::default());
        holding_wakers_back(|| {
            wake_all([task.clone().into()]);
            let no_time = Some(std::time::Duration::ZERO);
            assert_eq!(*crate::sync::Condvar::default().wait_at_most(task.0.lock(), no_time), 0);
        });
        assert_eq!(*task.0.lock(), 1);
    }
}
