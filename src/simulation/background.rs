//! Steps on a [job](super::jobs) that goes on among the world's other steps, and meets its faults.

use super::jobs::{Job, JobKind, Run};
use super::shapes::draw_scale;
use super::task::Task;
use super::world::Stage;
use crate::{ErrorKind, KIB, MIB, Result, machine};
use std::{rc::Rc, task::Poll};

#[derive(Default)]
pub struct BackgroundJob(Option<OpenJob>);

struct OpenJob {
    run: Rc<Run>,
    task: Task,
    /// How many calls it had made when its account was aborted.
    aborted_at: Option<usize>,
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
        let mut job = self.0.take().unwrap_or_else(|| OpenJob::draw(stage));
        match stage.rng.u8(..32) {
            0 => return machine::count("job dropped"),
            1 if job.aborted_at.is_none() => {
                job.run.account.abort("as planned");
                job.aborted_at = Some(job.run.calls.get());
            }
            _ => {}
        }
        for _ in 0..stage.rng.usize(1..16) {
            let reasons = job.reasons_to_fail(stage);
            match stage.call_or(&reasons, || job.make_call()) {
                Ok(Poll::Pending) => {}
                Ok(Poll::Ready(())) => return machine::count("job finished"),
                Err(_) => return machine::count("job failed"),
            }
            if let Some(aborted_at) = job.aborted_at.filter(|_| job.run.job.kind.is_buffer()) {
                // It may pause once more on its way to its next call.
                assert!(job.run.calls.get() <= aborted_at + 2, "an abort did not reach a buffer");
            }
        }
        // A buffer that is not admitted makes way for another.
        self.0 = Some(job).filter(|job| job.run.is_admitted.get() || job.run.refusals.get() == 0);
    }
}

impl OpenJob {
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
