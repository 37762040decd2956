//! One body for a blocking call and for its future.

use super::clock::now;
use super::mutex::{Condvar, Mutex};
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::time::Instant;

/// How to wait. A function that takes this and returns `Poll` serves both kinds of caller.
#[derive(Clone, Copy)]
pub(crate) enum Wait<'a> {
    /// Block the thread, and never return `Pending`.
    Block,
    /// Return `Pending`, and wake this later.
    Wake(&'a Waker),
}

impl Wait<'_> {
    /// Lets a future's executor run other tasks in the middle of a long computation. This waits
    /// for nothing, so the task is ready again at once, and a thread just goes on.
    pub fn give_way(self) -> Poll<()> {
        let Self::Wake(waker) = self else { return Poll::Ready(()) };
        waker.wake_by_ref();
        Poll::Pending
    }
}

/// Runs a function that takes a [`Wait`] in its blocking form.
pub(crate) fn blocking<T>(body: impl FnOnce(Wait<'_>) -> Poll<T>) -> T {
    match body(Wait::Block) {
        Poll::Ready(value) => value,
        Poll::Pending => unreachable!("a blocking wait never yields"),
    }
}

/// A waker for a thread that blocks, so that threads and futures can stand in the same queue.
#[derive(Default)]
pub(crate) struct ThreadWaker {
    is_woken: Mutex<bool>,
    woken: Condvar,
}

impl ThreadWaker {
    /// Blocks until it has been woken since the previous call, or until `deadline`.
    pub fn block_until(&self, deadline: Option<Instant>) {
        let mut is_woken = self.is_woken.lock();
        while !std::mem::take(&mut *is_woken) {
            let timeout = deadline.map(|deadline| deadline.saturating_duration_since(now()));
            if timeout.is_some_and(|timeout| timeout.is_zero()) {
                return;
            }
            #[cfg(test)]
            if timeout.is_some_and(crate::machine::pass) {
                return;
            }
            is_woken = self.woken.wait_at_most(is_woken, timeout);
        }
    }
}

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        let mut is_woken = self.is_woken.lock();
        *is_woken = true;
        self.woken.notify_one(&is_woken);
    }
}
