//! The pool's shared state, and the list of resident chunks.

use super::frame::Frame;
use super::headroom::TableLimits;
use super::in_flight::InFlight;
use super::policy::{Policy, STORE, Start, Ticked};
use super::record::Record;
use super::refusal::Hook;
use super::sizing::Sizing;
use super::workers::{Job, JobQueue};
use crate::budget::{self, Budget, Charge, Room};
use crate::memory::{Heap, Slots};
use crate::spill::Disk;
use crate::sync::{Condvar, Mutex, MutexGuard};
use crossbeam_utils::CachePadded;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

/// Every chunk of one store.
///
/// Locks nest in this order: `residents`, then any one of the ledger, the slots, the heap and
/// the disk's space. No I/O and no caller's code runs under any of them.
pub(crate) struct Pool {
    pub root: Budget,
    pub heap: Arc<Heap>,
    pub disk: Option<Disk>,
    /// A copy of the root's limit.
    pub limit: AtomicUsize,
    pub(super) slots: Arc<Slots<Charge>>,
    pub(super) residents: Mutex<Residents>,
    /// Signalled when a write or a load ends, and when a freed chunk leaves.
    pub(super) changed: Condvar,
    /// Advances under the `residents` lock. Ticks only steer eviction, so they need no ordering.
    pub(super) clock: CachePadded<AtomicU64>,
    /// `None` when the store has no threads.
    pub(super) queue: Option<JobQueue>,
    /// Bytes that scans under way cycle through, which the cold queue must have room for.
    pub(super) windows: AtomicUsize,
    /// Bytes sealed into the cold queue since the background writers were last called.
    unwritten: AtomicUsize,
    /// Bytes of resident chunks that have a disk copy. Changes under the `residents` lock.
    pub(super) copied: AtomicUsize,
    /// Chunks whose copy is being made. Changes under the `residents` lock.
    pub(super) writing: AtomicUsize,
    pub in_flight: InFlight,
    pub(super) table_limits: TableLimits,
    pub dropper: OnceLock<Weak<dyn Dropper>>,
    pub on_refusal: OnceLock<Hook>,
    pub(super) born: Instant,
    /// Its age as of the last tidying, from 1. With no threads it stays 0.
    pub(super) seconds: AtomicU32,
    pub chunks: AtomicUsize,
    /// Partitions that are being written.
    pub writers: AtomicUsize,
    /// Bytes of pins in callers' batches.
    pub loaned: AtomicUsize,
}

pub(super) type Residents = Policy<Resident>;

/// A chunk in memory. This keeps both its bytes and its record alive for its pins (S3).
pub(super) struct Resident {
    // Dropped first, so that the memory is back before the record is.
    pub _frame: Frame,
    pub record: Arc<Record>,
    /// Chunks of one lane are read together, so they are written side by side.
    pub lane: u32,
}

impl Ticked for Resident {
    fn last_use(&self) -> u64 {
        self.record.last_use.load(Relaxed)
    }
}

/// Where a chunk belongs: a ledger node together with the pool.
pub(crate) struct AccountInner {
    pub budget: Budget,
    pub pool: Arc<Pool>,
    pub keep: EvictionAction,
}

/// What becomes of a chunk when its memory is needed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EvictionAction {
    Spill,
    /// It spills, and before any other, since it will be read only once.
    SpillFirst,
    StayInMemory,
    /// Its whole partition is dropped. It spills only if no partition can be.
    DropPartition {
        key: DropKey,
        /// When the partition was last read, if this is a rebuild.
        last_use: u64,
    },
}

/// Names a droppable partition, and orders the cheapest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DropKey {
    pub cost: u64,
    pub id: u64,
}

/// The cache's side of eviction.
pub(crate) trait Dropper: Send + Sync {
    /// Drops one partition below the ledger `node`, if any can be. The policy's choice is `nominee`.
    fn drop_one(&self, node: usize, nominee: DropKey) -> bool;
}

impl Pool {
    pub fn new(
        limit: usize,
        policy: budget::RevocationPolicy,
        disk: Option<Disk>,
        queue: Option<JobQueue>,
    ) -> Arc<Self> {
        Arc::new(Self {
            root: Budget::root(limit, policy),
            heap: Heap::new(),
            disk,
            limit: AtomicUsize::new(limit),
            slots: Slots::new(),
            residents: Mutex::new(Policy::new()),
            changed: Condvar::default(),
            clock: CachePadded::default(),
            seconds: AtomicU32::new((queue.is_some() && !cfg!(forebay_loom)).into()),
            queue,
            windows: AtomicUsize::new(0),
            unwritten: AtomicUsize::new(0),
            copied: AtomicUsize::new(0),
            writing: AtomicUsize::new(0),
            in_flight: InFlight::default(),
            table_limits: TableLimits::default(),
            dropper: OnceLock::new(),
            on_refusal: OnceLock::new(),
            born: crate::sync::now(),
            chunks: AtomicUsize::new(0),
            writers: AtomicUsize::new(0),
            loaned: AtomicUsize::new(0),
        })
    }

    #[inline]
    pub fn sizing(&self) -> Sizing {
        Sizing(self.limit.load(Relaxed))
    }

    pub fn idle_bytes(&self) -> usize {
        self.heap.idle()
    }

    /// Lists a chunk that has just been sealed. Writing it counts as its first use.
    #[inline]
    pub(super) fn list_sealed(&self, record: Arc<Record>, frame: Frame, lane: u32, room: Room) {
        if let EvictionAction::DropPartition { last_use, .. } = record.home.keep {
            // It will not be written, and a rebuild is to the policy what a load is.
            record.last_use.store(last_use, Relaxed);
            let mut residents = self.residents.lock();
            list(&mut residents, record.clone(), frame, lane, false);
            return self.admit_listed(&mut residents, &record, room);
        }
        let bytes = frame.bytes();
        // New chunks also need room to wait in while they are written: one request filling, two on
        // their way to the disk, and the read reserve that has arrived.
        let (request, reserve) = (self.sizing().request(), self.sizing().read_reserve());
        let cold_target = self.cold_target(bytes) + 3 * request + reserve;
        let mut residents = self.residents.lock();
        record.last_use.store(self.tick(&residents), Relaxed);
        let crowded = crowded(&residents, &record, room, cold_target, 0);
        if crowded == Some(STORE) && record.home.keep != EvictionAction::SpillFirst {
            let lacking =
                (cold_target - request).saturating_sub(room.root + residents.cold_bytes(STORE));
            residents.cool(STORE, lacking);
        }
        list(&mut residents, record, frame, lane, crowded.is_none());
        drop(residents);

        if let Some(queue) = &self.queue
            && room.root.saturating_sub(reserve).min(room.own) < 2 * request
            && self.disk.is_some()
            && self.unwritten.fetch_add(bytes, Relaxed) + bytes >= request
        {
            self.unwritten.store(0, Relaxed);
            // With the queue full, whoever needs the room writes for itself.
            let _ = queue.offer(Job::WriteBehind);
        }
    }

    /// Takes note of the use that a chunk was loaded for. The caller must keep it resident.
    pub(super) fn admit(&self, record: &Record) {
        if record.home.keep != EvictionAction::SpillFirst {
            let room = record.home.budget.room();
            self.admit_listed(&mut self.residents.lock(), record, room);
        }
    }

    fn admit_listed(&self, residents: &mut MutexGuard<'_, Residents>, record: &Record, room: Room) {
        let id = record.entry.load(Relaxed) as usize;
        let bytes = residents.bytes(id);
        record.last_use.store(self.tick(residents), Relaxed);
        let cold_target = self.cold_target(bytes);
        // Writing leaves a long cold queue. Its surplus is as good as anything that could be
        // loaded in its place, and is here already.
        if self.writers.load(Relaxed) == 0 {
            let surplus = residents.cold_bytes(STORE).saturating_sub(cold_target + bytes);
            residents.warm(surplus);
        }
        let crowded = crowded(residents, record, room, cold_target, bytes);
        residents.admit(id, crowded.is_none(), crowded.unwrap_or(STORE));
    }

    /// Takes a freed chunk off the list, and returns what may be the last reference to its record.
    #[inline]
    pub(super) fn unlist(
        &self,
        residents: &mut MutexGuard<'_, Residents>,
        record: &Record,
    ) -> Arc<Record> {
        record.witness.write();
        let id = record.entry.load(Relaxed) as usize;
        if record.state.is_on_disk() {
            self.copied.fetch_sub(residents.bytes(id), Relaxed);
        }
        // The memory is refunded under the lock, so no reclaimer finds it neither listed nor free.
        let Resident { record, .. } = residents.remove(id);
        self.changed.notify_all(residents);
        record
    }

    /// Releases the memory of a chunk whose last claim has gone. Returns as `unlist` does.
    #[inline(never)]
    pub(super) fn release(&self, record: &Record) -> Arc<Record> {
        let mut residents = self.residents.lock();
        let record = self.unlist(&mut residents, record);
        if self.queue.is_none() {
            residents.shrink();
        }
        drop(residents);
        self.tidy_pages();
        record
    }

    /// With no thread to do it later, returns all idle pages beyond one request's worth.
    #[inline]
    pub(super) fn tidy_pages(&self) {
        if self.queue.is_none() {
            self.heap.trim(self.sizing().request());
        }
    }

    /// Returns the pages, heap and disk blocks that have gone unused since the previous call.
    pub(super) fn tidy(&self) {
        self.seconds.store(self.age(), Relaxed);
        self.heap.trim_unwanted();
        self.residents.lock().shrink();
        if let Some(disk) = &self.disk {
            disk.trim_unwanted();
        }
    }

    #[inline]
    pub(super) fn lacks_read_reserve(&self, room: usize) -> bool {
        room.saturating_add(self.copied.load(Relaxed)) < self.sizing().read_reserve()
    }

    #[inline]
    fn cold_target(&self, newcomer: usize) -> usize {
        self.sizing().cold().max(newcomer) + self.windows.load(Relaxed).min(self.sizing().0 / 2)
    }

    /// In seconds, from 1.
    pub(super) fn age(&self) -> u32 {
        (crate::sync::now() - self.born).as_secs() as u32 + 1
    }

    /// The policy's clock.
    pub fn now(&self) -> u64 {
        self.clock.load(Relaxed)
    }

    fn tick(&self, _held: &MutexGuard<'_, Residents>) -> u64 {
        let now = self.clock.load(Relaxed) + 1;
        self.clock.store(now, Relaxed);
        now
    }
}

pub(super) fn list(
    residents: &mut Residents,
    record: Arc<Record>,
    frame: Frame,
    lane: u32,
    hot: bool,
) {
    record.witness.write();
    record.address.store(frame.base().as_ptr(), Relaxed);
    let (bytes, scope) = (frame.bytes(), record.home.budget.limiter());
    let start = match (record.home.keep, hot) {
        (EvictionAction::StayInMemory, _) => Start::Fixed,
        (EvictionAction::SpillFirst, _) => Start::First,
        (_, true) => Start::Hot,
        (_, false) => Start::Cold,
    };
    let id = residents.insert(Resident { _frame: frame, record, lane }, bytes, scope, start);
    residents.get(id).record.entry.store(id as u32, Relaxed);
}

/// The scope, if any, in which one more hot chunk would leave too little for the cold queue.
/// `listed` is how much of that queue is the chunk itself.
fn crowded(
    residents: &Residents,
    record: &Record,
    room: Room,
    cold_target: usize,
    listed: usize,
) -> Option<usize> {
    let lacks = |scope, room: usize, target| {
        room.saturating_add(residents.cold_bytes(scope)) < target + listed
    };
    let own = record.home.budget.limiter();
    if lacks(own, room.own, room.limit / 6) {
        Some(own)
    } else {
        lacks(STORE, room.root, cold_target).then_some(STORE)
    }
}
