//! The background threads: writing behind, reading ahead, and returning what lies idle.

use super::core::{AccountInner, Pool};
use super::load::load;
use super::pin::Hold;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::{Condvar, Mutex, Wait, wake_all};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, TrySendError};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

/// Jobs that may wait for a thread.
const QUEUE_LENGTH: usize = if cfg!(test) { 2 } else { 256 };
/// Pages and disk blocks go back once they have been idle for a whole period.
const TIDY_PERIOD: Duration = Duration::from_millis(200);

pub(super) enum Job {
    WriteBehind,
    /// Has a thread notice that a grow is waiting.
    Patrol,
    /// Work that somebody waits for.
    Requested(Reply),
}

/// What a [`Task`] is to do. It stays with the task until a thread starts on it, and not in the
/// queue, so a task that is given up lets go of its chunks and its account at once.
pub(super) enum Work {
    /// Evicts until so many bytes fit.
    MakeRoom(Arc<AccountInner>, usize),
    Load(Vec<Hold>),
}

impl Work {
    fn run(self) -> Result<()> {
        match self {
            Self::MakeRoom(home, bytes) => {
                let room = home.evict_for(|| home.budget.fits(bytes));
                room.map(drop).map_err(|refused| home.explain(bytes, refused))
            }
            Self::Load(holds) => load(&holds),
        }
    }
}

/// The pool's end of the channel. The threads end when it drops.
pub(crate) struct JobQueue {
    jobs: Sender<Job>,
    /// Futures that found the channel full.
    blocked: Mutex<Vec<Waker>>,
}

/// The threads' end of the channel.
pub(crate) struct Jobs(Receiver<Job>);

impl JobQueue {
    pub fn new() -> (Self, Jobs) {
        let (jobs, receiver) = crossbeam_channel::bounded(QUEUE_LENGTH);
        (Self { jobs, blocked: Mutex::default() }, Jobs(receiver))
    }

    pub(super) fn offer(&self, job: Job) -> Result<(), TrySendError<Job>> {
        self.jobs.try_send(job)
    }

    /// Wakes `waker` when a thread next takes a job.
    pub(super) fn wake_when_free(&self, waker: &Waker) {
        add_waker(&self.blocked, |blocked| Some(blocked), waker);
    }
}

impl Jobs {
    /// The body of one thread. One of them must be the one that `tidies`.
    pub fn worker(&self, pool: &Arc<Pool>, tidies: bool) -> impl FnOnce() + Send + use<> {
        let (jobs, pool) = (self.0.clone(), Arc::downgrade(pool));
        #[cfg(test)]
        crate::machine::with(|machine| machine.hire(stepper(jobs.clone(), pool.clone())));
        move || if cfg!(forebay_loom) { drain(&jobs, &pool) } else { work(&jobs, &pool, tidies) }
    }
}

/// A thread's body under loom, which sees neither the clock nor a wait in the channel.
fn drain(jobs: &Receiver<Job>, pool: &Weak<Pool>) {
    if let Some(pool) = pool.upgrade() {
        jobs.try_iter().for_each(|job| run(&pool, job));
    }
}

/// A thread's body in the simulation: each call runs one job, or tidies and says that there is none.
#[cfg(test)]
fn stepper(jobs: Receiver<Job>, pool: Weak<Pool>) -> impl Fn() -> bool {
    move || {
        let (Some(pool), job) = (pool.upgrade(), jobs.try_recv()) else { return false };
        let was_busy = job.is_ok();
        let step = || job.map_or_else(|_| pool.tidy(), |job| run(&pool, job));
        _ = catch_unwind(AssertUnwindSafe(step));
        was_busy
    }
}

fn work(jobs: &Receiver<Job>, pool: &Weak<Pool>, tidies: bool) {
    let mut next_tidy = tidies.then(|| Instant::now() + TIDY_PERIOD);
    // A future has no timer, so while any grow waits a thread has it ask again and see the time.
    let mut next_patrol = None;
    loop {
        let job = match next_tidy.into_iter().chain(next_patrol).min() {
            Some(deadline) => jobs.recv_deadline(deadline),
            None => jobs.recv().map_err(|_| RecvTimeoutError::Disconnected),
        };
        let Some(pool) = pool.upgrade() else { return };
        // A panic in the caller's `SpillFile` fails that job, through its guards.
        let _ = catch_unwind(AssertUnwindSafe(|| {
            if next_patrol
                .map_or(matches!(job, Ok(Job::Patrol)) || job.is_err(), |due| due <= Instant::now())
            {
                next_patrol = pool.root.wake_waiters().then(|| Instant::now() + crate::sync::RETRY);
            }
            if let Ok(job) = job {
                run(&pool, job);
            }
            if next_tidy.is_some_and(|due| due <= Instant::now()) {
                next_tidy = Some(Instant::now() + TIDY_PERIOD);
                pool.tidy();
            }
        }));
    }
}

fn run(pool: &Pool, job: Job) {
    let blocked = pool.queue.as_ref().map(|queue| std::mem::take(&mut *queue.blocked.lock()));
    wake_all(blocked.unwrap_or_default());
    // Whoever asked for the work knows whether its failure is final.
    super::tentatively(|| match job {
        Job::WriteBehind => pool.write_behind(),
        Job::Patrol => {}
        Job::Requested(mut reply) => {
            // Even in a panic, the work lets go of its chunks before the reply drops, so a reader
            // who then frees the data finds it gone.
            let _in_flight = pool.in_flight.begin_disk_work();
            reply.outcome = reply.take_work().map(Work::run);
        }
    })
}

impl Pool {
    pub fn has_threads(&self) -> bool {
        self.queue.is_some()
    }

    /// Has a thread wake the waiting grows regularly, until there are none. If the queue is full,
    /// that starts with the next tidying.
    pub fn start_patrol(&self) {
        let _ = self.queue.as_ref().map(|queue| queue.offer(Job::Patrol));
    }
}

/// An eviction that was handed to the threads.
pub(crate) struct Errand(Arc<Task>);

impl Errand {
    /// `None` if no thread will take it now.
    pub fn make_room(home: &Arc<AccountInner>, bytes: usize) -> Option<Self> {
        let (task, reply) = Task::new(Work::MakeRoom(home.clone(), bytes));
        home.pool.queue.as_ref()?.offer(Job::Requested(reply)).ok().map(|()| Self(task))
    }

    pub fn poll(&self, waker: &Waker) -> Poll<Result<()>> {
        self.0.outcome(Wait::Wake(waker))
    }
}

/// A job that was handed to the threads.
pub(super) struct Task {
    progress: Mutex<Progress>,
    done: Condvar,
}

#[derive(Default)]
struct Progress {
    /// Until a thread takes it.
    work: Option<Work>,
    outcome: Option<Result<()>>,
    wakers: Vec<Waker>,
}

impl Task {
    pub fn new(work: Work) -> (Arc<Self>, Reply) {
        let progress = Mutex::new(Progress { work: Some(work), ..Progress::default() });
        let task = Arc::new(Self { progress, done: Condvar::default() });
        let reply = Reply { task: Arc::downgrade(&task), outcome: None };
        (task, reply)
    }

    pub fn outcome(&self, wait: Wait<'_>) -> Poll<Result<()>> {
        if let Wait::Wake(waker) = wait {
            add_waker(
                &self.progress,
                |progress| progress.outcome.is_none().then_some(&mut progress.wakers),
                waker,
            );
        }
        #[cfg(test)]
        while matches!(wait, Wait::Block)
            && self.progress.lock().outcome.is_none()
            && crate::machine::work()
        {}
        let mut progress = self.progress.lock();
        while progress.outcome.is_none() && matches!(wait, Wait::Block) {
            progress = self.done.wait(progress);
        }
        progress.outcome.clone().map_or(Poll::Pending, Poll::Ready)
    }
}

/// Adds a waker to a list, once. It is cloned and dropped outside the lock, being caller's code.
fn add_waker<T>(
    mutex: &Mutex<T>,
    list: impl FnOnce(&mut T) -> Option<&mut Vec<Waker>>,
    waker: &Waker,
) {
    let waker = waker.clone();
    let mut guard = mutex.lock();
    if let Some(list) =
        list(&mut guard).filter(|list| !list.iter().any(|known| known.will_wake(&waker)))
    {
        list.push(waker);
    }
}

/// Ends a task when it drops, so that no waiter is stranded.
pub(super) struct Reply {
    task: Weak<Task>,
    outcome: Option<Result<()>>,
}

impl Reply {
    /// `None` if nobody waits for it any more.
    fn take_work(&self) -> Option<Work> {
        self.task.upgrade()?.progress.lock().work.take()
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        let unfinished = || Err(Error::new(ErrorKind::Io, "background disk work ended in a panic"));
        let Some(task) = self.task.upgrade() else { return };
        let mut progress = task.progress.lock();
        progress.outcome = Some(self.outcome.take().unwrap_or_else(unfinished));
        let wakers = std::mem::take(&mut progress.wakers);
        task.done.notify_all(&progress);
        drop(progress);
        wake_all(wakers);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::task::Wake;

    #[derive(Default)]
    struct Panicking(AtomicUsize);

    impl Wake for Panicking {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
            panic!("a planned fault");
        }
    }

    #[test]
    fn a_waker_that_panics_does_not_strand_the_next() {
        let (task, reply) = Task::new(Work::Load(Vec::new()));
        let waiters: [Arc<Panicking>; 2] = Default::default();
        for waiter in &waiters {
            assert!(task.outcome(Wait::Wake(&waiter.clone().into())).is_pending());
        }
        drop(reply);
        assert_eq!(waiters.map(|waiter| waiter.0.load(Relaxed)), [1, 1]);
    }
}
