//! Keeping the whole process, or its container, within a limit.
//!
//! The ledger cannot see the host program's heap, or another store. A store that *watches* a limit
//! reads how much is in use under it from a [`Gauge`], and takes away what it holds itself. The rest
//! is *outside* memory. If that leaves less room than the budget, the difference is *withheld*: the
//! root's limit is lowered by it. All else follows as for any lower limit. Chunks are evicted,
//! revocable holders are asked to spill, and segments and read-ahead get smaller.
//!
//! **Who reads.** A request takes a reading itself if it would grow the store by more than a step
//! since the last one, so no store outruns its readings. The `watcher` thread takes one at intervals,
//! for memory that grows elsewhere. Both get rarer as more is free (`allowance`). In a store with no
//! threads, a request also reads when the interval has passed.
//!
//! **Who evicts.** A reading only moves the limit. The watcher then evicts down to it, and so does any
//! request that finds the store above it. A higher limit wakes the waiters, as a refund does.
//!
//! **What counts twice.** Memory that is reserved after it has been touched would: see `late_reservation`.
//!
//! **What is locked.** All state here is under the store's lock, which is released for the system
//! calls. So readings can overlap. They are numbered, and one that has been overtaken is dropped.

mod allowance;
mod late_reservation;
mod watcher;

pub(crate) use allowance::margin as process_margin;

use super::evict::{Evictor, Progress};
use super::guard::PoolGuard;
use super::record::RECORD_BYTES;
use super::request::{AllowedEviction, Terms};
use super::shared::{Pool, PoolState};
use super::sizing::Sizing;
use crate::budget::{ROOT, Shortfall};
use crate::error::Result;
use crate::memory::Gauge;
use crate::os::SYSTEM;
use crate::sync::now;
use allowance::Allowance;
use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::time::{Duration, Instant};
use watcher::Watcher;

/// The least time between two trims of the heap.
const MIN_TRIM_PAUSE: Duration = Duration::from_millis(250);
/// A trim holds up other threads' allocations, so the pause is at least this many times its length.
const TRIM_PAUSE_FACTOR: u32 = 50;

/// What a store knows of the limits that it watches.
pub(super) struct ProcessWatch {
    gauges: Arc<[Box<dyn Gauge>]>,
    /// The floor that the user has stated.
    floor: Option<usize>,
    /// `None` in a store with no threads.
    watcher: Option<Watcher>,
    /// For each gauge, from the latest reading that it has given.
    allowances: Vec<Option<Allowance>>,
    /// The one of those that leaves the store least.
    tightest: Option<Allowance>,
    /// The next reading is due when the ledger would pass `read_at_bytes`, or at `read_at_time`.
    read_at_bytes: usize,
    read_at_time: Instant,
    growth_step: usize,
    interval: Duration,
    /// The numbers of the last reading that was begun, and of the last that was applied.
    last_begun: u64,
    last_applied: u64,
    may_trim_at: Instant,
}

impl ProcessWatch {
    /// The most that a store with this `budget` may hold under one limit.
    fn most_under(&self, allowance: Allowance, budget: usize) -> usize {
        allowance.room().max(self.floor.unwrap_or_else(|| allowance.default_floor(budget)))
    }

    fn schedule_reading(&mut self, used_bytes: usize) {
        self.read_at_bytes = used_bytes.saturating_add(self.growth_step);
        self.read_at_time = now() + self.interval;
    }
}

impl Pool {
    /// Has the store keep within the limits of `gauges` from now on, and takes a first reading.
    /// Fails if the store has threads and the watcher's cannot be started.
    pub fn watch(
        self: &Arc<Self>,
        gauges: Vec<Box<dyn Gauge>>,
        floor: Option<usize>,
    ) -> Result<()> {
        late_reservation::register(self);
        let mut state = self.lock();
        state.watch = Some(Box::new(ProcessWatch {
            allowances: vec![None; gauges.len()],
            gauges: gauges.into(),
            floor,
            watcher: None,
            tightest: None,
            read_at_bytes: 0,
            read_at_time: now(),
            // These last only if the system gives no reading.
            growth_step: self.sizing().request(),
            interval: Duration::from_secs(1),
            last_begun: 0,
            last_applied: 0,
            may_trim_at: now(),
        }));
        drop(state.take_reading());
        if self.jobs.is_some() {
            let watcher = Watcher::start(self)?;
            self.lock().watch_mut().watcher = Some(watcher);
        }
        Ok(())
    }

    /// Takes a reading now, and evicts until the store is within what that leaves it.
    pub fn enforce_process_limit(self: &Arc<Self>) {
        let state = self.lock();
        if state.watch.is_some() {
            state.take_reading().trim_heap_if_short().evict_excess(None);
        }
    }
}

impl PoolState {
    /// The watched limit that leaves the store least, and the outside memory under it.
    pub fn process_limit_and_outside(&self) -> Option<(usize, usize)> {
        let tightest = self.watch.as_ref()?.tightest?;
        Some((tightest.reading.limit, tightest.outside))
    }

    fn watch_mut(&mut self) -> &mut ProcessWatch {
        self.watch.as_mut().expect("the store watches a limit")
    }

    /// What a gauge should find of this store.
    fn own_bytes(&self) -> usize {
        self.ledger.store_amount().used + self.idle_bytes()
    }
}

impl PoolGuard<'_> {
    /// Takes a reading if one is due before a request for `bytes`. That releases the lock meanwhile.
    #[inline]
    pub(super) fn watch_process(self, bytes: usize) -> Self {
        let Some(watch) = &self.watch else { return self };
        let is_due = self.ledger.store_amount().used.saturating_add(bytes) > watch.read_at_bytes
            || (watch.watcher.is_none() && now() >= watch.read_at_time);
        if is_due { self.read_for_request() } else { self }
    }

    #[cold]
    fn read_for_request(mut self) -> Self {
        let interval_before = self.watch_mut().interval;
        let mut state = self.take_reading();
        let watch = state.watch_mut();
        let Some(watcher) = &watch.watcher else { return state.trim_heap_if_short() };
        // It may have gone to sleep for long, when much more was free.
        if watch.interval < interval_before {
            watcher.wake();
        }
        state
    }

    /// Reads the gauges with the lock released, and moves the store's limit to match.
    fn take_reading(mut self) -> Self {
        let own_before = self.own_bytes();
        let used = self.ledger.store_amount().used;
        let watch = self.watch_mut();
        // Other requests go on meanwhile, for one more step.
        watch.schedule_reading(used);
        watch.last_begun += 1;
        let number = watch.last_begun;
        let gauges = watch.gauges.clone();

        let (mut state, readings) =
            self.unlocked(|| Vec::from_iter(gauges.iter().map(|gauge| gauge.read())));

        // If the store has changed meanwhile, the smaller figure errs towards leaving it less.
        let own_bytes = own_before.min(state.own_bytes());
        let budget = state.ledger.budget();
        let watch = state.watch_mut();
        if readings.iter().all(Option::is_none) || number < watch.last_applied {
            return state;
        }
        watch.last_applied = number;
        for (allowance, reading) in watch.allowances.iter_mut().zip(readings) {
            // A gauge that does not answer has not lost its limit, so its last reading stands.
            *allowance = reading.map(|reading| Allowance::new(reading, own_bytes)).or(*allowance);
        }
        let allowances = watch.allowances.iter().flatten().copied();
        watch.tightest = allowances.clone().min_by_key(|&it| watch.most_under(it, budget));
        watch.growth_step = allowances.clone().map(Allowance::growth_step).min().unwrap_or(0);
        watch.interval = allowances.map(Allowance::interval).min().unwrap_or_default();
        watch.schedule_reading(used);
        let limit = state.limit_within(budget);
        if limit != state.ledger.store_limit() {
            state.move_limit(budget, limit);
        }
        state
    }

    /// Changes the store's budget. Its limit is that, less what the latest reading withholds.
    pub(super) fn set_budget(&mut self, budget: usize) {
        let limit = self.limit_within(budget);
        self.move_limit(budget, limit);
    }

    /// The limit that the latest reading gives a store with this `budget`.
    fn limit_within(&mut self, budget: usize) -> usize {
        let Some(watch) = &self.watch else { return budget };
        let Some(tightest) = watch.tightest else { return budget };
        let wanted = watch.most_under(tightest, budget).min(budget);

        // The limit comes down no faster than memory can be given back. So guarantees, which count
        // as unevictable, still hold, and a holder has room for the chunks that it spills into.
        let held = self.ledger.store_amount().unevictable + self.lasting_chunks() * RECORD_BYTES;
        let least = held.saturating_add(Sizing(wanted).read_reserve());
        // It never goes up for that reason, or reservations could push it up step by step.
        let limit = wanted.max(least.min(self.ledger.store_limit())).min(budget);
        if limit > wanted {
            self.ledger.revoke_down_to(wanted);
        }
        limit
    }

    fn move_limit(&mut self, budget: usize, limit: usize) {
        self.pool.limit.store(limit.min(isize::MAX as usize), Relaxed);
        self.ledger.set_budget(budget, limit);
        self.fit_idle_pages_to_room();
    }

    /// Has the allocator give freed heap back to the system, if the store could use that room and
    /// it has not been done lately. Then reads again.
    fn trim_heap_if_short(mut self) -> Self {
        let own_bytes = self.own_bytes();
        let budget = self.ledger.budget();
        let watch = self.watch_mut();
        let is_short = watch.tightest.is_some_and(|tightest| {
            let soon_wanted = own_bytes.saturating_add(process_margin(tightest.reading.limit));
            tightest.room() < soon_wanted.min(budget)
        });
        let began = now();
        if !is_short || began < watch.may_trim_at {
            return self;
        }
        watch.may_trim_at = began + MIN_TRIM_PAUSE;
        let (mut state, ended) = self.unlocked(|| {
            SYSTEM.trim_heap();
            now()
        });
        let pause = MIN_TRIM_PAUSE.max((ended - began) * TRIM_PAUSE_FACTOR);
        state.watch_mut().may_trim_at = ended + pause;
        state.take_reading()
    }

    /// Evicts until the store is within its limit, or until `deadline`. Returns `false` if it has
    /// stopped because nothing more can leave.
    fn evict_excess(mut self, deadline: Option<Instant>) -> bool {
        let mut evictor = Evictor::new(self.pool, Terms::QUIET, AllowedEviction::Any);
        loop {
            let excess = self.ledger.store_amount().used.saturating_sub(self.ledger.store_limit());
            if excess == 0 {
                return true;
            }
            // One disk request at a time, so that pages go back as soon as they are written.
            let mut step = Shortfall::of_everything(ROOT);
            step.bytes = excess.min(self.pool.sizing().request());
            let progress = evictor.evict_copied(&mut self, step);
            self.fit_idle_pages_to_room();
            match progress {
                Progress::Made if deadline.is_some_and(|deadline| now() >= deadline) => {
                    return true;
                }
                Progress::Made => self = self.unlocked(|| ()).0,
                Progress::Needs(work) => self = evictor.do_blocking(work, self, step),
                Progress::None => return false,
            }
        }
    }
}
