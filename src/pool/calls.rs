//! A blocking call as a future.
//!
//! An async form has no body of its own. It moves what the blocking form needs into a closure, which
//! one of the [call threads](super::call_threads) runs, and awaits the outcome as a [`Call`].
//!
//! A call that has been started always runs to its end. If its future is dropped first it is
//! *abandoned*: its outcome is dropped on the call's thread, and closing an account waits for that.
//!
//! The future and the thread share one mutex, over the call's progress. The thread wakes the future
//! after the closure has let go of all that it captured.

use super::call_threads::{AbandonedCall, CallThreads, Lane, Work};
use super::shared::Pool;
use super::wait_graph::{Holder, WaitGuard, act_for};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::{Mutex, drop_unlocked, wake_all, without_blocking, would_block};
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

/// Starts blocking calls for the futures of one store. It does not keep that store alive.
#[derive(Clone)]
pub(crate) struct Offloader {
    threads: Arc<CallThreads>,
    /// `None` if the store was told to have no threads. Its calls are made where they are started.
    lane: Option<Lane>,
}

impl Pool {
    pub fn offloader(&self, lane: Lane) -> Offloader {
        Offloader { threads: self.call_threads.clone(), lane: self.jobs.is_some().then_some(lane) }
    }

    /// For a destructor that would read the disk, and cannot [give up](would_block). If this thread
    /// must not block, another drops what `take` gives, and this returns `true`.
    pub(super) fn drop_elsewhere_if_polling<T: Send + 'static>(
        &self,
        take: impl FnOnce() -> T,
    ) -> bool {
        let is_polling = self.jobs.is_some() && would_block();
        if is_polling {
            self.offloader(Lane::General).discard(take());
        }
        is_polling
    }
}

impl Offloader {
    /// For an object that has outlived its store, and so has nothing left to wait for.
    pub fn without_store() -> Self {
        Self { threads: Arc::default(), lane: None }
    }

    /// Starts `body`, whose panic is resumed in the task that awaits it.
    pub fn start<T: Send + 'static>(&self, body: impl FnOnce() -> T + Send + 'static) -> Call<T> {
        let (call, work) = self.prepare(body);
        self.submit(work);
        call
    }

    /// As [`start`](Self::start), for a body that may close an account. That then waits for the calls
    /// that have been abandoned by now. None of those can be this one, or wait for it in the same way.
    pub fn start_after_abandoned<T: Send + 'static>(
        &self,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> Call<T> {
        let threads = self.threads.clone();
        let first_later = threads.next_abandoned();
        self.start(move || threads.run_after_abandoned(first_later, body))
    }

    /// As [`start`](Self::start), for a body that waits for the caller's own task. It gets a thread
    /// of its own, even in a store that has none.
    pub fn start_on_own_thread<T: Send + 'static>(
        &self,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> Result<Call<T>> {
        let (call, work) = self.prepare(body);
        CallThreads::start_thread(work).map_err(|cause| Error::io("start a thread", cause))?;
        Ok(call)
    }

    /// Runs `attempt` on this thread, [without blocking](without_blocking) if there is another thread
    /// to turn to. Also returns whether it gave up at some wait.
    #[inline]
    pub fn attempt<T>(&self, attempt: impl FnOnce() -> T) -> (T, bool) {
        if self.lane.is_some() { without_blocking(attempt) } else { (attempt(), false) }
    }

    /// Drops `value` on another thread, since freeing spilled data may read its index from the disk.
    pub fn discard(&self, value: impl Send + 'static) {
        if self.lane.is_none() {
            return drop(value);
        }
        let abandoned = self.threads.register_abandoned();
        self.submit(Box::new(move || drop_abandoned(value, abandoned)));
    }

    fn submit(&self, work: Work) {
        match self.lane {
            Some(lane) => self.threads.submit(lane, work),
            None => work(),
        }
    }

    fn prepare<T: Send + 'static>(
        &self,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> (Call<T>, Work) {
        let progress = Arc::new(Mutex::new(Progress::Running(None)));
        let (holder, _awaited) = Holder::new_awaited_call().unzip();
        let call = Call { progress: progress.clone(), offloader: self.clone(), _awaited };
        let body = move || match holder {
            Some(holder) => act_for(holder.actor, body),
            None => body(),
        };
        let work = move || {
            let outcome = catch_unwind(AssertUnwindSafe(body));
            let mut progress = progress.lock();
            match mem::replace(&mut *progress, Progress::Over) {
                Progress::Running(waker) => {
                    *progress = Progress::Done(outcome);
                    wake_all(waker);
                }
                Progress::Followed(submit_next) => {
                    *progress = Progress::Done(outcome);
                    drop(progress);
                    submit_next();
                }
                Progress::Abandoned(abandoned) => {
                    drop(progress);
                    drop_abandoned(outcome, abandoned);
                }
                Progress::Done(_) | Progress::Over => unreachable!("a call ends once"),
            }
        };
        (call, Box::new(work))
    }
}

/// Drops `value`, and only then ends its registration.
fn drop_abandoned<T>(value: T, abandoned: AbandonedCall) {
    // Nobody is left to hear of a panic.
    _ = catch_unwind(AssertUnwindSafe(|| drop(value)));
    drop(abandoned);
}

/// The outcome of a call that has been started.
pub(crate) struct Call<T: Send + 'static> {
    progress: Arc<Mutex<Progress<T>>>,
    offloader: Offloader,
    /// The wait of the computation that started it, if one did.
    _awaited: Option<WaitGuard>,
}

enum Progress<T> {
    Running(Option<Waker>),
    /// It is running, and this starts the call that is to take its outcome.
    Followed(Work),
    /// It is running, and its future has been dropped.
    Abandoned(AbandonedCall),
    Done(std::thread::Result<T>),
    /// The outcome has been taken or dropped.
    Over,
}

impl<T: Send + 'static> Call<T> {
    /// Starts a call that is given this one's outcome, as soon as there is one. It needs no poll for that.
    pub fn then<U: Send + 'static>(self, body: impl FnOnce(T) -> U + Send + 'static) -> Call<U> {
        let progress = self.progress.clone();
        let offloader = self.offloader.clone();
        let (next, work) = offloader.prepare(move || body(self.take_outcome()));
        let submit_next: Work = Box::new(move || offloader.submit(work));
        let mut progress = progress.lock();
        if let Progress::Running(waker) = &mut *progress {
            drop_unlocked(waker.take());
            *progress = Progress::Followed(submit_next);
        } else {
            drop(progress);
            submit_next();
        }
        next
    }

    /// For a call that has ended. Resumes its panic, if it had one.
    fn take_outcome(&self) -> T {
        let progress = mem::replace(&mut *self.progress.lock(), Progress::Over);
        let Progress::Done(outcome) = progress else {
            panic!("a future was polled after its end");
        };
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl<T: Send + 'static> Future for Call<T> {
    type Output = T;

    fn poll(self: std::pin::Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        // Cloning a waker runs the caller's code, so that comes before the lock.
        let waker = context.waker().clone();
        let mut progress = self.progress.lock();
        if let Progress::Running(earlier) = &mut *progress {
            drop_unlocked(earlier.replace(waker));
            return Poll::Pending;
        }
        drop(progress);
        Poll::Ready(self.take_outcome())
    }
}

impl<T: Send + 'static> Drop for Call<T> {
    fn drop(&mut self) {
        let mut progress = self.progress.lock();
        match mem::replace(&mut *progress, Progress::Over) {
            Progress::Running(waker) => {
                *progress = Progress::Abandoned(self.offloader.threads.register_abandoned());
                drop_unlocked(waker);
            }
            Progress::Done(outcome) => {
                drop(progress);
                self.offloader.discard(outcome);
            }
            Progress::Followed(_) | Progress::Abandoned(_) | Progress::Over => {}
        }
    }
}

/// For code that is about to wait for the disk or for another thread, or to run a rebuild. It fails
/// within an [attempt](without_blocking) on a runtime's thread, and nobody sees that error.
pub(crate) fn check_may_block() -> Result<()> {
    if would_block() { Err(would_block_error()) } else { Ok(()) }
}

/// It is a refusal of memory, since all that may be attempted can be run again after one of those.
#[cold]
pub(super) fn would_block_error() -> Error {
    Error::new(ErrorKind::OutOfMemory, "the call cannot go on without blocking")
}
