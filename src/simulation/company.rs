//! What fits alone finishes in company.
//!
//! 1. Draw a limit, and [jobs](super::jobs) whose data is of its order.
//! 2. Run each job alone, and keep those that finish.
//! 3. Run them all together on one thread, call by call in a seeded order, among the jobs of the store's
//!    thread. A task is polled only when it has been woken, and now and then one is dropped half way.
//! 4. Each must finish, with the rows of its model as before, and leave nothing charged.
//!
//! The promise does not cover memory that callers hold themselves: an open buffer's minimum, which
//! follows its largest row and the index of its blocks, the index of a dataset, and the pins in batches
//! and lists. So a job that runs out of memory in company is run alone again, beside a reservation of
//! what the others held in that way. Since they may have taken it half way, as after the job wrote a
//! segment that it then has no room to read, the reservation is tried before each of the job's calls.
//! Only if the job fails in one of those runs is it excused.

use super::checks::check_empty;
use super::disk::Disk;
use super::jobs::{Job, JobKind, Run, cache_rows};
use super::seeds::Tally;
use super::shapes::{Rows, Shape, draw_scale};
use super::task::Task;
use crate::{Account, Error, ErrorKind, KIB, MIB, MIN_MEMORY, Reservation, Store, machine};
use fastrand::Rng;
use std::{rc::Rc, sync::Arc, task::Poll, time::Duration};

/// What an open job may keep for its handles, whatever its data.
const HANDLE_BYTES: usize = 4 * KIB;
/// What a column takes more to scan if its writer was left so little that it is plain: its header and padding.
const PLAIN_BYTES_PER_COLUMN: usize = 256;
/// After so many refusals in a row, with every job waiting to be admitted, none ever will be. A few are
/// no fault, since one job's future may have the memory already, and not have been polled.
const MAX_IDLE_REFUSALS: usize = 1000;

pub fn run(seed: u64) -> Tally {
    let mut rng = Rng::with_seed(seed);
    let disk = Disk::new(rng.fork());
    let store = Store::builder().memory(MIN_MEMORY).spill_file(disk.clone());
    let store = store.threads(seed as usize % 2).spawn_with(|_| Ok(())).build().unwrap();
    let mut company = Company::new(rng, store.clone(), disk.clone());

    let mut jobs = company.draw_jobs();
    let rival = company.draw_rival();
    let callers_bytes = company.keep_those_that_finish_alone(&mut jobs);
    // Only what happens in company counts.
    machine::with(|machine| machine.events.clear());
    company.store.account().spill().unwrap();
    let failures = company.run_together(&jobs, &callers_bytes);
    company.tally.add_machine_events();
    failures.into_iter().for_each(|failure| company.excuse(failure));

    let Company { tally, .. } = { company };
    drop((jobs, rival));
    check_empty(&store, &disk);
    tally
}

struct Company {
    rng: Rng,
    store: Store,
    disk: Disk,
    /// The account whose limit the jobs share: the store's own, or one below it.
    shared: Account,
    /// The kinds of job to draw from.
    kinds: Vec<JobKind>,
    tally: Tally,
}

struct OpenJob {
    run: Rc<Run>,
    task: Task,
    /// The most that the job held as a caller when it ran alone.
    callers_bytes_alone: usize,
    /// What the other jobs held as callers when its last call was made. An async call may have been made
    /// at any time since it was queued, even for a future that was dropped, so for those it is the most.
    others_bytes: usize,
}

impl OpenJob {
    /// What it may hold now that nobody can take back.
    fn callers_bytes(&self) -> usize {
        match self.run.job.kind.is_buffer() {
            true => self.run.buffers_minimum(),
            false if self.run.awaits_a_pin.get() => self.run.account.used(),
            false if self.run.calls.get() < 2 => HANDLE_BYTES.min(self.run.account.used()),
            false => HANDLE_BYTES + self.callers_bytes_alone,
        }
    }

    fn awaits_admission(&self) -> bool {
        self.run.refusals.get() > 0 && !self.run.is_admitted.get()
    }
}

/// A run of one job that has finished.
struct AloneRun {
    /// The most that it held as a caller.
    callers_bytes: usize,
    calls: usize,
}

/// A reservation that stands for what other callers hold.
#[derive(Clone, Copy)]
struct Rival {
    bytes: usize,
    /// It is made once the job has paused so many times.
    from_call: usize,
}

struct Failure {
    job: Job,
    error: Error,
    /// What the other jobs held as callers at that moment.
    others_bytes: usize,
    /// The most pins that batches had held until then.
    loaned_bytes: usize,
}

impl Company {
    fn new(mut rng: Rng, store: Store, disk: Disk) -> Self {
        let (buffers, others): (Vec<_>, Vec<_>) =
            JobKind::ALL.into_iter().partition(|kind| kind.is_buffer());
        let (kinds, limits) = match rng.u8(..4) {
            0 | 1 => (others, 192 * KIB..2 * MIB),
            2 => (buffers, MIB..3 * MIB),
            _ => (JobKind::ALL.into(), MIB..3 * MIB),
        };
        let limit = draw_scale(&mut rng, limits).max(12 * crate::os::page_size());
        let shared = if rng.bool() {
            store.account().set_limit(limit);
            store.account().clone()
        } else {
            store.account().child("shared").limit(limit).open().unwrap()
        };
        Self { rng, store, disk, shared, kinds, tally: Tally::default() }
    }

    fn draw_jobs(&mut self) -> Vec<Job> {
        let Self { rng, store, shared, kinds, .. } = self;
        let limit = shared.limit();
        let mut jobs = Vec::new();
        for _ in 0..rng.usize(2..5) {
            let kind = *rng.choice(&*kinds).unwrap();
            let bytes = draw_scale(rng, limit / 8..3 * limit / 2);
            let mut job = if kind.is_buffer() && rng.u8(..40) == 0 {
                // So many blocks that their index has to spill.
                let rows = Arc::new(Rows::draw(rng, Shape::HalfBlock, 5 * limit));
                Job::new(rng, kind, rows)
            } else {
                Job::draw(rng, kind, bytes)
            };
            if kind.reads_table() {
                // If the table cannot be cached, the job fails as it writes its own.
                job.table =
                    cache_rows(store.unnamed_dataset().account(shared), &job.rows, rng).ok();
            }
            jobs.push(job);
        }
        jobs
    }

    /// In some runs a reservation holds part of the limit throughout. Segments and blocks follow the limit,
    /// so only this brings a job of small rows near to what it needs.
    fn draw_rival(&mut self) -> Reservation {
        let least_free =
            if self.kinds.iter().any(|kind| kind.is_buffer()) { MIB } else { 64 * KIB };
        let available = self.spill_for_room();
        let free = draw_scale(&mut self.rng, least_free.min(available)..available + 1);
        let bytes = if self.rng.bool() { available.saturating_sub(free) } else { 0 };
        self.shared.reserve(bytes).unwrap()
    }

    /// Spills all that can be, and gives the bytes that are then free.
    fn spill_for_room(&self) -> usize {
        self.store.account().spill().unwrap();
        self.shared.limit() - self.shared.used()
    }

    /// Also adds copies of some, which need no run alone of their own. Gives what each held as a caller.
    fn keep_those_that_finish_alone(&mut self, jobs: &mut Vec<Job>) -> Vec<usize> {
        let mut callers_bytes = Vec::new();
        for job in std::mem::take(jobs) {
            let Some(AloneRun { callers_bytes: bytes, .. }) = self.run_alone(&job, None) else {
                self.tally.add("too large alone", 1);
                continue;
            };
            let copies = if self.rng.u8(..3) == 0 { draw_scale(&mut self.rng, 2..12) } else { 1 };
            self.tally.add("job kept", copies as u64);
            jobs.extend(std::iter::repeat_n(job, copies));
            callers_bytes.resize(jobs.len(), bytes);
        }
        callers_bytes
    }

    /// `None` if the job has no room to finish.
    fn run_alone(&mut self, job: &Job, mut rival: Option<Rival>) -> Option<AloneRun> {
        self.store.account().spill().unwrap();
        let mut open = vec![self.start(job, 0)];
        let mut rivals_memory = None;
        loop {
            if let Some(rival) = rival.take_if(|it| it.from_call <= open[0].run.calls.get()) {
                rivals_memory.get_or_insert(self.reserve_up_to(rival.bytes));
            }
            if open[0].awaits_admission() {
                return None;
            }
            if let Some((ended, outcome)) = self.advance(&mut open) {
                let (callers_bytes, calls) = (ended.run.callers_bytes.get(), ended.run.calls.get());
                ended.run.close(ended.task);
                let Err(error) = outcome else { return Some(AloneRun { callers_bytes, calls }) };
                let lacks_room =
                    matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::TooLarge);
                assert!(lacks_room, "{job:?} fails alone: {error:?}");
                return None;
            }
        }
    }

    /// Reserves `bytes`, or as much of that as an open job can be made to leave.
    fn reserve_up_to(&self, bytes: usize) -> Reservation {
        let fallback = |_| self.shared.reserve(bytes.min(self.spill_for_room())).unwrap();
        self.shared.reserve(bytes).unwrap_or_else(fallback)
    }

    fn run_together(&mut self, jobs: &[Job], callers_bytes: &[usize]) -> Vec<Failure> {
        let starts = jobs.iter().zip(callers_bytes).map(|(job, &bytes)| self.start(job, bytes));
        let mut open = Vec::from_iter(starts);
        let mut failures = Vec::new();
        let mut idle_refusals = 0;
        let mut most_loaned_bytes = 0;
        while !open.is_empty() {
            if self.rng.u16(..500) == 0 {
                machine::count("job dropped");
                let OpenJob { run, task, .. } = open.swap_remove(self.rng.usize(..open.len()));
                run.close(task);
                continue;
            }
            let all_bytes = self.callers_bytes(&open);
            for job in &mut open {
                let earlier = if job.run.is_async { job.others_bytes } else { 0 };
                job.others_bytes = earlier.max(all_bytes - job.callers_bytes());
            }
            let is_idle = open.iter().all(OpenJob::awaits_admission);
            let refusals = |open: &[OpenJob]| open.iter().map(|it| it.run.refusals.get()).sum();
            let refusals_before: usize = refusals(&open);
            let ended = self.advance(&mut open);
            most_loaned_bytes = most_loaned_bytes.max(self.shared.store_loans().bytes());
            let more_refusals = refusals(&open).saturating_sub(refusals_before);
            idle_refusals = if is_idle { idle_refusals + more_refusals } else { 0 };
            assert!(idle_refusals < MAX_IDLE_REFUSALS, "{:?} is never admitted", open[0].run.job);

            let Some((ended, outcome)) = ended else { continue };
            // The calls that others had queued may have run while this one waited for its turn.
            let others_bytes = ended.others_bytes.max(self.callers_bytes(&open));
            let job = ended.run.job.clone();
            ended.run.close(ended.task);
            if let Err(error) = outcome {
                failures.push(Failure {
                    job,
                    error,
                    others_bytes,
                    loaned_bytes: most_loaned_bytes,
                });
            } else {
                self.tally.add(format!("finished: {:?}", job.kind), 1);
                self.tally.add(format!("finished: {:?}", job.rows.shape), 1);
            }
        }
        failures
    }

    /// What these jobs may hold now that nobody can take back.
    fn callers_bytes(&self, open: &[OpenJob]) -> usize {
        // An async call may have put pins in a batch that its task has yet to be polled for.
        self.shared.store_loans().bytes() + open.iter().map(OpenJob::callers_bytes).sum::<usize>()
    }

    fn start(&self, job: &Job, callers_bytes_alone: usize) -> OpenJob {
        let (run, task) = job.start(&self.store, &self.shared);
        OpenJob { run, task, callers_bytes_alone, others_bytes: 0 }
    }

    /// Polls one task that has been woken, or has the store's thread do one job. Takes out a job that
    /// ends.
    fn advance(&mut self, open: &mut Vec<OpenJob>) -> Option<(OpenJob, crate::Result<()>)> {
        if self.rng.u8(..16) == 0 {
            machine::pass(Duration::from_millis(self.rng.u64(..100)));
        }
        if self.rng.u8(..4) == 0 && machine::work() {
            return None;
        }
        let woken = Vec::from_iter((0..open.len()).filter(|&at| open[at].task.is_woken()));
        // A buffer that keeps asking to be admitted must not keep the clock from moving.
        if woken.iter().all(|&at| open[at].awaits_admission()) {
            let goes_on = machine::work() || self.shared.skip_to_next_timer();
            let is_stuck = !goes_on && open.iter().all(|it| !it.task.is_woken());
            assert!(!is_stuck, "{:?} is never woken", open[0].run.job);
        }
        let at = self.rng.choice(woken)?;
        let polled = open[at].task.poll();

        let stats = self.store.stats();
        assert!(
            stats.peak <= stats.limit && self.shared.peak() <= self.shared.limit(),
            "{stats:?}"
        );
        self.tally.trace.push((self.disk.state().trace, stats));
        let Poll::Ready(outcome) = polled else { return None };
        Some((open.swap_remove(at), outcome))
    }

    /// Panics, unless what the other callers held is enough to fail the job by itself.
    fn excuse(&mut self, Failure { job, error, others_bytes, loaned_bytes }: Failure) {
        let limit = self.shared.limit();
        let story = format!("{job:?} fails in company, in {limit} bytes: {error:?}");
        // A job that was refused some memory may go another way, for which even the whole limit is too small.
        assert!(matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::TooLarge), "{story}");
        let needs_only_its_minimum = job.kind.is_buffer() && !job.rows.may_pass_minimum();
        assert!(!needs_only_its_minimum, "{story}");

        let columns = if job.writes_table() { job.rows.schema().fields().len() } else { 0 };
        let bytes = others_bytes + HANDLE_BYTES + columns * PLAIN_BYTES_PER_COLUMN;
        // Once the batches of others have used the quota for pins up, its own are copies.
        let loans = self.shared.store_loans();
        loans.add(loaned_bytes);
        let mut from_call = 0;
        while let Some(run) = self.run_alone(&job, Some(Rival { bytes, from_call })) {
            from_call += 1;
            assert!(from_call <= run.calls, "{story}, while callers held {others_bytes}");
        }
        loans.remove(loaned_bytes);
        self.tally.add("crowded out by callers", 1);
    }
}
