//! Steps on a [job](super::jobs) that goes on among the world's other steps, and meets its faults.

use super::jobs::{Job, JobKind, Run};
use super::shapes::{MAX_RUNS, draw_scale};
use super::task::Task;
use super::world::Stage;
use crate::{ErrorKind, KIB, MIB, Result, machine};
use std::{fmt, rc::Rc, task::Poll};

#[derive(Default)]
pub struct BackgroundJob(Option<OpenJob>);

struct OpenJob {
    run: Rc<Run>,
    task: Task,
    /// How many calls it had made when its account was aborted.
    aborted_at: Option<usize>,
}

impl fmt::Debug for BackgroundJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_ref().map(|job| &job.run.job).fmt(f)
    }
}

impl BackgroundJob {
    pub fn is_open(&self) -> bool {
        self.0.is_some()
    }

    /// At least what it has pinned between its calls.
    pub fn pinned_bytes(&self) -> usize {
        usize::from(self.is_open()) * 256 * KIB
    }

    pub fn step(&mut self, stage: &mut Stage) {
        let job = self.0.get_or_insert_with(|| OpenJob::draw(stage));
        if let Some(end) = job.step(stage) {
            machine::count(end);
            self.close();
        }
    }

    pub fn close(&mut self) {
        if let Some(OpenJob { run, task, .. }) = self.0.take() {
            run.close(task);
        }
    }
}

impl OpenJob {
    /// Makes a few calls. If the job is over, says how.
    fn step(&mut self, stage: &mut Stage) -> Option<&'static str> {
        match stage.rng.u8(..32) {
            0 => return Some("job dropped"),
            1 if self.aborted_at.is_none() => {
                self.run.account.abort("as planned");
                self.aborted_at = Some(self.run.calls.get());
            }
            _ => {}
        }
        for _ in 0..stage.rng.usize(1..16) {
            let reasons = self.reasons_to_fail(stage);
            match stage.call_or(&reasons, || self.make_call()) {
                Ok(Poll::Pending) => {}
                Ok(Poll::Ready(())) => return Some("job finished"),
                Err(_) => return Some("job failed"),
            }
            // An async job may not wait for the outcome of its calls.
            if self.run.job.kind.is_buffer() && !self.run.is_async {
                // A run of no records makes no call, so the job may pause a few more times.
                let calls = self.aborted_at.map_or(0, |at| self.run.calls.get() - at);
                assert!(calls <= MAX_RUNS, "an abort did not reach {:?}", self.run.job);
            }
        }
        (self.run.refusals.get() > 0 && !self.run.is_admitted.get()).then_some("job not admitted")
    }

    fn draw(stage: &mut Stage) -> Self {
        let rng = &mut stage.rng;
        // The world's other steps have no buffer but a sorter, so those are drawn more often.
        let wants_buffer = rng.bool();
        let kinds = JobKind::ALL.into_iter().filter(|kind| kind.is_buffer() || !wants_buffer);
        let kind = rng.choice(Vec::from_iter(kinds)).unwrap();
        let bytes = draw_scale(rng, 30 * KIB..2 * MIB);
        let (run, task) = Job::draw(rng, kind, bytes).start(&stage.store, stage.store.account());
        Self { run, task, aborted_at: None }
    }

    /// The errors that its next call may end in, beside those that the faults explain.
    fn reasons_to_fail(&self, stage: &mut Stage) -> Vec<ErrorKind> {
        let Job { kind, rows, .. } = &self.run.job;
        let mut reasons = Vec::from_iter(self.aborted_at.map(|_| ErrorKind::Aborted));
        if kind.is_buffer() && self.run.is_admitted.get() && !rows.may_pass_minimum() {
            // Whatever the others hold, it has its minimum.
            stage.is_tight = false;
        } else {
            // The company shows that these come only where they must.
            reasons.extend([ErrorKind::OutOfMemory, ErrorKind::TooLarge]);
        }
        reasons
    }

    /// Runs it up to its next pause, or its end.
    fn make_call(&mut self) -> Result<Poll<()>> {
        let calls = self.run.calls.get();
        while self.run.calls.get() == calls {
            if !self.task.is_woken() {
                let goes_on = machine::work() || self.run.account.skip_to_next_timer();
                assert!(goes_on || self.task.is_woken(), "{:?} is never woken", self.run.job);
            } else if self.task.poll()?.is_ready() {
                return Ok(Poll::Ready(()));
            }
        }
        Ok(Poll::Pending)
    }
}
