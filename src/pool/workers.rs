//! The store's threads: writing behind, reading ahead, evicting for futures, and tidying.
//!
//! Each takes jobs from the [queue](super::jobs), and sleeps on it when there is none. One of them
//! also *tidies* at intervals: it returns the pages and disk blocks that have lain idle since the
//! last time. A thread holds the pool only while it works, so the store can drop, which ends them.

use super::jobs::{Job, JobQueue, NextJob};
use super::shared::Pool;
use crate::sync::wake_all;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak, atomic::Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Pages and disk blocks go back once they have been idle for a whole period.
const TIDY_PERIOD: Duration = Duration::from_millis(200);

/// One thread's right to take jobs. The queue accepts work while any of these lives.
struct Worker {
    jobs: Arc<JobQueue>,
    pool: Weak<Pool>,
}

impl Pool {
    /// The bodies of the store's threads. The first is the one that tidies.
    pub fn worker_bodies(self: &Arc<Self>, threads: usize) -> Vec<Box<dyn FnOnce() + Send>> {
        let Some(jobs) = &self.jobs else { return Vec::new() };
        #[cfg(test)]
        crate::machine::with(|machine| {
            let worker = Worker::new(jobs, self);
            machine.hire(move || worker.run_one_or_tidy());
        });
        let body = |index| {
            let worker = Worker::new(jobs, self);
            let first_tidy = (index == 0).then(|| Instant::now() + TIDY_PERIOD);
            Box::new(move || match cfg!(forebay_loom) {
                true => worker.run_queued(),
                false => worker.run_until_closed(first_tidy),
            }) as _
        };
        (0..threads).map(body).collect()
    }

    fn run_job(self: &Arc<Self>, job: Job) {
        match job {
            Job::WriteBehind => self.lock().write_behind(),
            Job::Wake(waker) => wake_all([waker]),
            Job::Task(task) => {
                let mut state = self.lock();
                // The work is registered before it is taken from its task, so that an account that
                // closes finds its chunks either with the task or in registered work.
                let disk_work = state.begin_disk_work();
                match task.upgrade() {
                    Some(task) => task.run(state, disk_work),
                    None => drop(state),
                }
            }
        }
    }

    /// Returns the pages, heap and disk blocks that have gone unused since the previous call.
    fn tidy(self: &Arc<Self>) {
        self.recent_age.store(self.age(), Relaxed);
        let mut state = self.lock();
        let wanted = state.heap.recently_wanted_bytes();
        state.limit_idle_pages(wanted);
        state.residents.shrink();
        drop(state);
        if let Some(disk) = &self.disk {
            disk.trim_unwanted();
        }
    }
}

impl Worker {
    fn new(jobs: &Arc<JobQueue>, pool: &Arc<Pool>) -> Self {
        jobs.add_worker();
        Self { jobs: jobs.clone(), pool: Arc::downgrade(pool) }
    }

    /// A thread's body. `next_tidy` is `None` for a thread that does not tidy.
    fn run_until_closed(&self, mut next_tidy: Option<Instant>) {
        loop {
            let until_tidy = next_tidy.map(|due| due.saturating_duration_since(Instant::now()));
            match self.jobs.next(until_tidy) {
                NextJob::Run(job) => self.with_pool(|pool| pool.run_job(job)),
                NextJob::None => {}
                NextJob::Closed => return,
            }
            if next_tidy.is_some_and(|due| due <= Instant::now()) {
                next_tidy = Some(Instant::now() + TIDY_PERIOD);
                self.with_pool(Pool::tidy);
            }
        }
    }

    /// A thread's body under loom, where a thread that slept for good would be a deadlock.
    fn run_queued(&self) {
        let Some(pool) = self.pool.upgrade() else { return };
        while let NextJob::Run(job) = self.jobs.next(Some(Duration::ZERO)) {
            pool.run_job(job);
        }
    }

    /// A thread's body in the simulation. It also makes the calls of futures, unless the simulation
    /// is in the middle of a step. Returns whether there was a job or a call.
    #[cfg(test)]
    fn run_one_or_tidy(&self) -> bool {
        let NextJob::Run(job) = self.jobs.next(Some(Duration::ZERO)) else {
            let threads = self.pool.upgrade().map(|pool| pool.call_threads.clone());
            if !super::gate::StepGate::is_thread_inside() && threads.is_some_and(|it| it.run_one())
            {
                return true;
            }
            self.with_pool(Pool::tidy);
            return false;
        };
        self.with_pool(|pool| pool.run_job(job));
        true
    }

    fn with_pool(&self, work: impl FnOnce(&Arc<Pool>)) {
        if let Some(pool) = self.pool.upgrade() {
            // A panic in the caller's `SpillFile` fails that job, through its guards, and no other.
            _ = catch_unwind(AssertUnwindSafe(|| work(&pool)));
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        for job in self.jobs.remove_worker() {
            match job {
                Job::WriteBehind => {}
                Job::Wake(waker) => wake_all([waker]),
                Job::Task(task) => task.upgrade().into_iter().for_each(|task| task.abandon()),
            }
        }
    }
}
