//! The queue of work for the store's threads, and the way back for its outcomes.
//!
//! Whoever submits work gets a [`Task`], which owns that work until a thread starts on it. The queue
//! only points to the task. So dropping a task that has not begun takes it out of the queue, and lets
//! go of its chunks and its account at once.
//!
//! Optional work is refused when the queue is long. Work that a future waits for never is: there is
//! at most one such job for each future.
//!
//! The queue and each task have a mutex, which may be taken under the store's lock. A thread wakes a
//! task's waiters after the work has let go of all that it held.

use super::guard::PoolGuard;
use super::in_flight::DiskWork;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::{Condvar, Mutex, Wait, drop_unlocked, wake_all};
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::time::Duration;

/// The most jobs beside which optional work is still taken. Tests use few, so that they meet it.
const MAX_JOBS_FOR_OPTIONAL_WORK: usize = if cfg!(test) { 2 } else { 256 };

#[derive(Default)]
pub(crate) struct JobQueue {
    state: Mutex<QueuedJobs>,
    /// Signalled for a new job, and when the queue closes.
    changed: Condvar,
}

#[derive(Default)]
struct QueuedJobs {
    /// In the order that they came. It is a map so that a task can take its own job out.
    jobs: BTreeMap<u64, Job>,
    next_key: u64,
    /// The threads that may still take a job. The caller's `spawn_with` can drop one unrun.
    workers: usize,
    /// Set when the pool drops, which ends the threads.
    is_closed: bool,
}

pub(super) enum Job {
    WriteBehind,
    Task(Weak<dyn QueuedTask>),
    Wake(Waker),
}

/// What a thread finds when it asks for a job.
pub(super) enum NextJob {
    Run(Job),
    None,
    Closed,
}

impl JobQueue {
    /// With the queue full this does nothing, and whoever needs the room writes for itself.
    pub(super) fn offer_write_behind(&self) {
        self.push(MAX_JOBS_FOR_OPTIONAL_WORK, |_| Job::WriteBehind);
    }

    /// Wakes a task from one of the store's threads, which then holds nothing. If no thread is left,
    /// this one does it.
    pub(super) fn wake(&self, waker: Waker) {
        let mut waker = Some(waker);
        self.push(usize::MAX, |_| Job::Wake(waker.take().expect("a job is made once")));
        wake_all(waker);
    }

    /// Has a thread run `work`, which starts with the store's lock held. `None` if no thread is left.
    pub(super) fn submit_needed<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(PoolGuard<'_>) -> T + Send + 'static,
    ) -> Option<Task<T>> {
        self.submit(usize::MAX, Box::new(work))
    }

    /// As [`submit_needed`](Self::submit_needed), and also `None` if the queue is long.
    pub(super) fn submit_optional<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(PoolGuard<'_>) -> T + Send + 'static,
    ) -> Option<Task<T>> {
        self.submit(MAX_JOBS_FOR_OPTIONAL_WORK, Box::new(work))
    }

    fn submit<T: Send + 'static>(
        self: &Arc<Self>,
        max_jobs: usize,
        work: Work<T>,
    ) -> Option<Task<T>> {
        // Work that is refused holds chunks, and so must drop after the queue's lock.
        let mut work = Some(work);
        let mut task = None;
        self.push(max_jobs, |key| {
            let progress = Progress { work: work.take(), outcome: None, wakers: Vec::new() };
            let progress = Mutex::new(progress);
            let shared =
                SharedTask { progress, done: Condvar::default(), queue: self.clone(), key };
            Job::Task(Arc::downgrade(task.insert(Arc::new(shared))) as Weak<SharedTask<T>>)
        });
        task.map(Task)
    }

    fn push(&self, max_jobs: usize, make_job: impl FnOnce(u64) -> Job) {
        let mut state = self.state.lock();
        if state.workers > 0 && state.jobs.len() < max_jobs {
            let key = state.next_key;
            state.next_key += 1;
            state.jobs.insert(key, make_job(key));
            self.changed.notify_one(&state);
        }
    }

    /// Takes the oldest job. If there is none, waits once, for up to `timeout`.
    pub(super) fn next(&self, timeout: Option<Duration>) -> NextJob {
        let mut state = self.state.lock();
        if state.jobs.is_empty() && !state.is_closed && timeout != Some(Duration::ZERO) {
            state = self.changed.wait_at_most(state, timeout);
        }
        match state.jobs.pop_first() {
            _ if state.is_closed => NextJob::Closed,
            Some((_, job)) => NextJob::Run(job),
            None => NextJob::None,
        }
    }

    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        self.changed.notify_all(&state);
    }

    pub(super) fn add_worker(&self) {
        self.state.lock().workers += 1;
    }

    /// Returns the jobs that no thread is left to run.
    pub(super) fn remove_worker(&self) -> Vec<Job> {
        let mut state = self.state.lock();
        state.workers -= 1;
        let stranded =
            if state.workers == 0 { std::mem::take(&mut state.jobs) } else { BTreeMap::new() };
        stranded.into_values().collect()
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        self.state.lock().jobs.len()
    }
}

type Work<T> = Box<dyn FnOnce(PoolGuard<'_>) -> T + Send>;

/// A handle on work that was given to the store's threads.
pub(super) struct Task<T>(Arc<SharedTask<T>>);

struct SharedTask<T> {
    progress: Mutex<Progress<T>>,
    /// Signalled when the outcome is set.
    done: Condvar,
    queue: Arc<JobQueue>,
    key: u64,
}

struct Progress<T> {
    /// Until a thread takes it.
    work: Option<Work<T>>,
    /// An error here means that the work panicked.
    outcome: Option<Result<T>>,
    wakers: Vec<Waker>,
}

impl<T> Clone for Task<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Clone> Task<T> {
    /// The outcome, if the work has ended.
    pub fn outcome(&self) -> Option<Result<T>> {
        self.0.progress.lock().outcome.clone()
    }

    /// Fails the task if no thread has taken it, and otherwise blocks until it ends. So it never waits
    /// for a thread to come free.
    pub fn cancel_or_wait(&self) {
        let was_queued = self.0.queue.state.lock().jobs.remove(&self.0.key).is_some();
        if was_queued {
            let work = self.0.progress.lock().work.take();
            drop(work);
            drop(Reply { task: Arc::downgrade(&self.0), outcome: None });
        } else {
            _ = self.wait(Wait::Block);
        }
    }

    pub fn wait(&self, wait: Wait<'_>) -> Poll<Result<T>> {
        // The simulation has no other thread, so a blocked one does the jobs itself.
        #[cfg(test)]
        while matches!(wait, Wait::Block) && self.outcome().is_none() && crate::machine::work() {}

        // Cloning a waker runs the caller's code, so that comes before the lock.
        let mut waker = match wait {
            Wait::Wake(waker) => Some(waker.clone()),
            Wait::Block => None,
        };
        let mut progress = self.0.progress.lock();
        while progress.outcome.is_none() && waker.is_none() {
            progress = self.0.done.wait(progress);
        }
        if progress.outcome.is_none() {
            let new = waker.take_if(|new| !progress.wakers.iter().any(|it| it.will_wake(new)));
            progress.wakers.extend(new);
        }
        progress.outcome.clone().map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T> Drop for SharedTask<T> {
    fn drop(&mut self) {
        let mut progress = self.progress.lock();
        std::mem::take(&mut progress.wakers).into_iter().map(Some).for_each(drop_unlocked);
        let unstarted_work = progress.work.take();
        drop(progress);
        if unstarted_work.is_some() {
            self.queue.state.lock().jobs.remove(&self.key);
        }
    }
}

/// A task of any outcome, as the queue sees it.
pub(super) trait QueuedTask: Send + Sync {
    /// Runs the work on this thread, and wakes those who wait for it.
    fn run(self: Arc<Self>, state: PoolGuard<'_>, disk_work: DiskWork<'_>);

    /// Fails the task, since no thread is left to run it.
    fn abandon(self: Arc<Self>);
}

impl<T: Send + 'static> QueuedTask for SharedTask<T> {
    fn run(self: Arc<Self>, state: PoolGuard<'_>, disk_work: DiskWork<'_>) {
        let mut reply = Reply { task: Arc::downgrade(&self), outcome: None };
        let work = self.progress.lock().work.take().expect("a job is taken from the queue once");
        drop(self);
        // Even in a panic, the work lets go of its chunks, then ends its registration, and only then
        // replies. So a reader who is woken and frees the data finds it gone, and waits for nobody.
        let _disk_work = disk_work;
        reply.outcome = Some(work(state));
    }

    fn abandon(self: Arc<Self>) {
        drop(Reply { task: Arc::downgrade(&self), outcome: None });
    }
}

/// Ends a task when it drops, so that no waiter is stranded.
struct Reply<T> {
    task: Weak<SharedTask<T>>,
    outcome: Option<T>,
}

impl<T> Drop for Reply<T> {
    fn drop(&mut self) {
        let Some(task) = self.task.upgrade() else { return };
        let unfinished = || {
            Error::new(ErrorKind::Io, "background disk work ended in a panic, or lost its thread")
        };
        let mut progress = task.progress.lock();
        progress.outcome = Some(self.outcome.take().ok_or_else(unfinished));
        wake_all(std::mem::take(&mut progress.wakers));
        task.done.notify_all(&progress);
    }
}
