//! Pinning several chunks at once: now, as a future, or ahead of need.
//!
//! A [`Fetch`] holds its chunks from the start, so those that are resident stay so while the rest
//! are loaded. A blocking reader loads them itself. A future hands the load to the store's threads
//! and is woken by the task, so dropping the future never leaves a load half done.

use super::account::AccountInner;
use super::call_threads::Lane;
use super::calls::Call;
use super::chunk::Chunk;
use super::guard::PoolGuard;
use super::jobs::Task;
use super::load::{LoadReason, load, load_on_demand};
use super::pin::{Hold, Pin};
use super::request::{Reporting, Terms};
use super::shared::Pool;
use super::sizing::Sizing;
use super::steps::may_succeed_alone;
use crate::error::Result;
use crate::sync::{Wait, blocking};
use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::task::{Context, Poll, ready};

/// Chunks of one account that a reader is about to use.
pub(crate) struct Fetch {
    holds: Vec<Hold>,
    background_load: Option<BackgroundLoad>,
}

struct BackgroundLoad {
    /// One read-ahead may serve several fetches.
    task: Task<Result<()>>,
    reason: LoadReason,
}

impl Fetch {
    pub fn new<'a>(chunks: impl IntoIterator<Item = &'a Chunk>) -> Self {
        let holds = chunks.into_iter().map(|chunk| Hold::new(&chunk.0)).collect();
        Self { holds, background_load: None }
    }

    /// Starts one background load for all that `fetches` lack, unless the store's threads have
    /// enough to do.
    pub fn read_ahead(fetches: &mut [Self]) {
        let missing = fetches.iter().flat_map(|fetch| &fetch.holds).filter(|it| !it.is_resident());
        let holds = Vec::from_iter(missing.map(|hold| Hold::new(hold.record())));
        let Some(jobs) = holds.first().and_then(|hold| hold.pool().jobs.clone()) else { return };
        let reason = LoadReason::ReadAhead;
        if let Some(task) = jobs.submit_optional(load_job(holds, reason, Terms::QUIET)) {
            for fetch in fetches {
                fetch.background_load = Some(BackgroundLoad { task: task.clone(), reason });
            }
        }
    }

    /// Waits until no background load holds the chunks, so that dropping this lets go of them.
    /// Gives the outcome of a load that was demanded. That of a read-ahead does not count, since
    /// this reader may need less than was asked for.
    pub fn settle(&mut self, wait: Wait<'_>) -> Poll<Result<()>> {
        let Some(BackgroundLoad { task, reason }) = &self.background_load else {
            return Poll::Ready(Ok(()));
        };
        let outcome = ready!(task.wait(wait)).flatten();
        let was_demanded = *reason != LoadReason::ReadAhead;
        self.background_load = None;
        Poll::Ready(if was_demanded { outcome } else { Ok(()) })
    }

    /// Lets go of the chunks. A background load is cancelled, or waited for if it has begun.
    pub fn cancel(self) {
        self.background_load.inspect(|load| load.task.cancel_or_wait());
    }

    /// Waits until the chunks are resident, and pins them in order. A future leaves the disk
    /// work to the store's threads, if it has any. May be tried again after a failure.
    pub fn pins(&mut self, terms: Terms, wait: Wait<'_>) -> Poll<Result<Vec<Pin>>> {
        loop {
            if let Err(error) = ready!(self.settle(wait)) {
                self.holds.iter_mut().for_each(Hold::take_back_miss);
                // The hook hears of a refusal on the thread that gets the error, as for any other.
                self.holds[0].pool().report_refusal(&error, terms);
                return Poll::Ready(Err(error));
            }
            if self.holds.iter().all(Hold::is_ready) {
                return Poll::Ready(Ok(self.holds.drain(..).map(Hold::into_pin).collect()));
            }
            let needs_disk = !self.holds.iter().all(Hold::is_resident);
            if needs_disk && matches!(wait, Wait::Wake(_)) && self.demand_in_background(terms) {
                continue;
            }
            // If all were read ahead, this only tells the policy of their use.
            load_on_demand(&mut self.holds, terms)?;
        }
    }

    /// Returns `false` if the store has no thread for it.
    fn demand_in_background(&mut self, terms: Terms) -> bool {
        let Some(jobs) = self.holds[0].pool().jobs.clone() else { return false };
        let unready = self.holds.iter_mut().filter(|hold| !hold.is_ready());
        let holds = unready.map(Hold::hand_over_miss).collect();
        let reason = LoadReason::Demand;
        let task = jobs.submit_needed(load_job(holds, reason, terms.reporting(Reporting::Never)));
        self.background_load = task.map(|task| BackgroundLoad { task, reason });
        self.background_load.is_some()
    }
}

/// Pins one chunk for a future that is no part of a step.
pub(super) enum PinFuture {
    /// A worker loads it, which almost always is all.
    Loading(Fetch),
    /// That was refused, perhaps because of scans or writers. A worker cannot wait for its turn among
    /// those, since they may be waiting for it, so a call thread does.
    TakingTurn(Call<Result<Vec<Pin>>>),
}

impl Future for PinFuture {
    type Output = Result<Pin>;

    fn poll(mut self: std::pin::Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<Pin>> {
        let fetch = match &mut *self {
            Self::Loading(fetch) => fetch,
            Self::TakingTurn(call) => {
                return std::pin::Pin::new(call).poll(context).map_ok(|mut pins| pins.remove(0));
            }
        };
        let pins = ready!(fetch.pins(Terms::QUIET, Wait::Wake(context.waker())));
        if let Err(error) = &pins {
            let pool = fetch.holds[0].pool().clone();
            if may_succeed_alone(&pins) && pool.has_had_steps.load(Relaxed) {
                let mut fetch = std::mem::replace(fetch, Fetch::new([]));
                let load = move || blocking(|wait| fetch.pins(Terms::default(), wait));
                *self = Self::TakingTurn(pool.offloader(Lane::General).start(load));
                return self.poll(context);
            }
            pool.report_refusal(error, Terms::default());
        }
        Poll::Ready(pins.map(|mut pins| pins.remove(0)))
    }
}

/// The job has holds of its own, so the chunks outlast a reader that gives up.
fn load_job(
    mut holds: Vec<Hold>,
    reason: LoadReason,
    terms: Terms,
) -> impl FnOnce(PoolGuard<'_>) -> Result<()> + Send + 'static {
    move |state| load(state, &mut holds, reason, terms)
}

/// The memory that one scan cycles through. While this lives, the policy keeps that much cold,
/// so that the scan's loads do not displace hot chunks.
pub(crate) struct ReadAheadWindow {
    pool: Arc<Pool>,
    bytes: usize,
    read_ahead: usize,
}

impl ReadAheadWindow {
    /// For a scan of `account`'s chunks, which uses about `step` bytes at a time.
    pub fn open(account: &AccountInner, step: usize) -> Self {
        let pool = account.pool.clone();
        let wanted = match pool.jobs {
            Some(_) => Sizing(pool.lock().ledger.free_bytes(account.node).limit).read_ahead(),
            None => 0,
        };
        // All scans share one quota, and a scan that comes late gets what is left of it.
        let mut read_ahead = 0;
        _ = pool.window_bytes.fetch_update(Relaxed, Relaxed, |others| {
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
        self.pool.window_bytes.fetch_sub(self.bytes, Relaxed);
    }
}
