//! Pinning several chunks at once: now, as a future, or ahead of need.

use super::chunk::Chunk;
use super::core::{AccountInner, Pool};
use super::load::load;
use super::pin::{Hold, Pin};
use super::sizing::Sizing;
use super::workers::{Job, JobQueue, Task, Work};
use crate::error::Result;
use crate::sync::Wait;
use crossbeam_channel::TrySendError;
use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::task::{Poll, ready};

/// Chunks of one home that a reader is about to use. Those that are resident stay so.
pub(crate) struct Fetch {
    holds: Vec<Hold>,
    loading: Loading,
}

enum Loading {
    NotAsked,
    /// A failure does not count: the reader may need less than was asked for.
    Ahead(Arc<Task>),
    Demanded(Arc<Task>),
}

impl Fetch {
    pub fn new<'a>(chunks: impl IntoIterator<Item = &'a Chunk>) -> Self {
        Self {
            holds: chunks.into_iter().map(|chunk| Hold::new(&chunk.0)).collect(),
            loading: Loading::NotAsked,
        }
    }

    #[cold]
    pub(super) fn one(hold: Hold) -> Result<Pin> {
        load(std::slice::from_ref(&hold))?;
        Ok(hold.into_pin())
    }

    /// Starts one background load for all that `fetches` lack, if a thread will take it.
    pub fn read_ahead(fetches: &mut [Self]) {
        let Some(hold) = fetches.iter().find_map(|fetch| fetch.holds.first()) else { return };
        let pool = hold.record().home.pool.clone();
        let Some(queue) = &pool.queue else { return };
        if !fetches.iter().all(Self::is_ready)
            && let Ok(task) = submit(queue, fetches)
        {
            fetches.iter_mut().for_each(|fetch| fetch.loading = Loading::Ahead(task.clone()));
        }
    }

    /// Waits until no background load holds the chunks, so that dropping this lets go of them.
    /// Gives the outcome of a load that was demanded.
    pub fn settle(&mut self, wait: Wait<'_>) -> Poll<Result<()>> {
        let (Loading::Ahead(task) | Loading::Demanded(task)) = &self.loading else {
            return Poll::Ready(Ok(()));
        };
        let outcome = ready!(task.outcome(wait));
        Poll::Ready(match std::mem::replace(&mut self.loading, Loading::NotAsked) {
            Loading::Demanded(_) => outcome,
            _ => Ok(()),
        })
    }

    /// Waits until the chunks are resident, and pins them in order. A future leaves the disk
    /// work to the store's threads, if it has any. May be tried again after a failure.
    pub fn pins(&mut self, terms: super::Terms, wait: Wait<'_>) -> Poll<Result<Vec<Pin>>> {
        terms.run(|| self.poll_pins(wait))
    }

    fn poll_pins(&mut self, wait: Wait<'_>) -> Poll<Result<Vec<Pin>>> {
        let mut told_queue = false;
        loop {
            ready!(self.settle(wait))
                .map_err(|error| self.holds[0].record().home.pool.refuse(error))?;
            if self.is_ready() {
                return Poll::Ready(Ok(self.holds.drain(..).map(Hold::into_pin).collect()));
            }
            let (Wait::Wake(waker), Some(queue)) = (wait, &self.holds[0].record().home.pool.queue)
            else {
                load(&self.holds)?;
                continue;
            };
            match submit(queue, std::slice::from_ref(self)) {
                Ok(task) => self.loading = Loading::Demanded(task),
                Err(TrySendError::Disconnected(_)) => load(&self.holds)?,
                Err(TrySendError::Full(_)) if told_queue => return Poll::Pending,
                // Tries once more, in case the queue emptied before it knew of the waker.
                Err(TrySendError::Full(_)) => {
                    queue.wake_when_free(waker);
                    told_queue = true;
                }
            }
        }
    }

    fn is_ready(&self) -> bool {
        self.holds.iter().all(Hold::is_resident)
    }
}

fn submit(queue: &JobQueue, fetches: &[Fetch]) -> Result<Arc<Task>, TrySendError<Job>> {
    let missing = fetches.iter().flat_map(|fetch| &fetch.holds).filter(|hold| !hold.is_resident());
    let (task, reply) =
        Task::new(Work::Load(missing.map(|hold| Hold::new(hold.record())).collect()));
    queue.offer(Job::Requested(reply))?;
    Ok(task)
}

/// The memory that one scan cycles through. While this lives, the policy keeps that much cold,
/// so that the scan's loads do not displace hot chunks.
pub(crate) struct ReadAheadWindow {
    pool: Arc<Pool>,
    bytes: usize,
    read_ahead: usize,
}

impl ReadAheadWindow {
    /// For a scan of chunks in `home`, which uses about `step` bytes at a time.
    pub fn open(home: &AccountInner, step: usize) -> Self {
        let pool = home.pool.clone();
        let wanted =
            if pool.queue.is_some() { Sizing(home.budget.room().limit).read_ahead() } else { 0 };
        let mut read_ahead = 0;
        let _ = pool.windows.fetch_update(Relaxed, Relaxed, |others| {
            read_ahead = wanted.min(pool.sizing().read_ahead_quota().saturating_sub(others));
            Some(others + step + read_ahead)
        });
        Self { pool, bytes: step + read_ahead, read_ahead }
    }

    /// How many bytes the scan may hold beyond those that it is using.
    pub fn read_ahead(&self) -> usize {
        self.read_ahead
    }
}

impl Drop for ReadAheadWindow {
    fn drop(&mut self) {
        self.pool.windows.fetch_sub(self.bytes, Relaxed);
    }
}
