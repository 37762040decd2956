//! What all the threads of one store share.

use super::account::Dropper;
use super::call_threads::CallThreads;
use super::forgetters::Forgetters;
use super::gate::StepGate;
use super::headroom::TableLimits;
use super::idle_holders::IdleHolders;
use super::in_flight::{DiskWorkList, Inspections};
use super::index_nodes::IndexNodes;
use super::jobs::JobQueue;
use super::paused::PausedList;
use super::pin_watch::WatchedPins;
use super::process_limit::ProcessWatch;
use super::refusal::RefusalHook;
use super::residents::Residents;
use super::sizing::Sizing;
use super::working::TrimSchedule;
use crate::budget::{Ledger, RevocationPolicy};
use crate::memory::{PageHeap, PageSize, SlotPages};
use crate::spill::Disk;
use crate::sync::{Condvar, Mutex, now};
use crossbeam_utils::CachePadded;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

/// The memory and the chunks of one store. It lives as long as any account, chunk or pin does.
///
/// The atomics here only steer sizes, the policy and reports. They guard nothing, and are relaxed.
pub(crate) struct Pool {
    /// The store's one lock. Under it only the locks of the disk's free space, of the job queue, of
    /// a task, of the gate and of an idle buffer's slot may be taken, and none of those is ever held
    /// while this one is taken.
    pub(super) state: Mutex<PoolState>,
    /// Signalled when a write, a load or other disk work ends, and when a freed chunk leaves.
    pub(super) chunks_changed: Condvar,
    /// Signalled when the timer thread must wake sooner than it meant to, or can end.
    pub(super) timers_changed: Condvar,
    pub(super) gate: StepGate,
    /// Whether a scan or a writer has ever been made. Until then no refusal can be their doing.
    pub has_had_steps: AtomicBool,
    /// `None` if spilling is turned off.
    pub disk: Option<Disk>,
    /// `None` if the store has no threads.
    pub(super) jobs: Option<Arc<JobQueue>>,
    pub(super) call_threads: Arc<CallThreads>,
    pub(super) page_size: PageSize,
    /// A copy of the root's limit, for [`sizing`](Self::sizing).
    pub(super) limit: AtomicUsize,
    /// The eviction policy's clock. It ticks under the lock, when a chunk is sealed or loaded.
    pub(super) clock: CachePadded<AtomicU64>,
    /// Bytes that scans under way cycle through, which the cold queue must have room for.
    pub(super) window_bytes: AtomicUsize,
    /// Partitions that are being written.
    pub(super) writers: AtomicUsize,
    /// Bytes of the pins in callers' batches.
    pub(super) loaned_bytes: AtomicUsize,
    /// How many aborts there have been. Buffers read it at every row, so it has its own cache line.
    pub aborts: CachePadded<AtomicUsize>,
    pub inspections: Inspections,
    pub dropper: OnceLock<Weak<dyn Dropper>>,
    pub on_refusal: OnceLock<RefusalHook>,
    created_at: Instant,
    /// The pool's [age](Self::age) as of the last tidying, which dates a pin more cheaply than the
    /// clock would. With no threads nobody tidies, and it stays 0.
    pub(super) recent_age: AtomicU32,
}

/// Everything that the store's lock covers.
pub(crate) struct PoolState {
    pub ledger: Ledger,
    pub(super) heap: PageHeap,
    pub(super) slots: SlotPages,
    pub(super) residents: Residents,
    /// How many chunks there are, in memory or not.
    pub(super) chunks: usize,
    /// Bytes of resident chunks that have a disk copy, and so can be evicted at no cost.
    pub(super) copied_bytes: usize,
    /// How many chunks are forgotten instead of spilled, and their bytes. All of those are resident.
    pub(super) forgettable_chunks: usize,
    pub(super) forgettable_bytes: usize,
    pub(super) forgetters: Forgetters,
    /// How many chunks are being written to disk.
    pub(super) writes_under_way: usize,
    /// Bytes sealed into a nearly full store since the store's threads were last asked to write.
    pub(super) unwritten_bytes: usize,
    pub(super) watched_pins: WatchedPins,
    pub(super) paused: PausedList,
    pub(super) index_nodes: IndexNodes,
    pub(super) idle_holders: IdleHolders,
    pub(super) disk_work: DiskWorkList,
    pub(super) table_limits: TableLimits,
    pub(super) trim_schedule: TrimSchedule,
    pub(super) is_timer_running: bool,
    /// `None` if the store keeps to its budget and watches nothing else.
    pub(super) watch: Option<Box<ProcessWatch>>,
}

impl Pool {
    pub fn new(
        limit: usize,
        policy: RevocationPolicy,
        disk: Option<Disk>,
        jobs: Option<Arc<JobQueue>>,
    ) -> Arc<Self> {
        let page_size = PageSize::of_system();
        let state = PoolState {
            ledger: Ledger::new(limit, policy),
            heap: PageHeap::new(page_size, limit),
            slots: SlotPages::default(),
            residents: Residents::new(),
            chunks: 0,
            copied_bytes: 0,
            forgettable_chunks: 0,
            forgettable_bytes: 0,
            forgetters: Forgetters::new(),
            writes_under_way: 0,
            unwritten_bytes: 0,
            watched_pins: WatchedPins::default(),
            paused: PausedList::default(),
            index_nodes: IndexNodes::default(),
            idle_holders: IdleHolders::default(),
            disk_work: DiskWorkList::default(),
            table_limits: TableLimits::default(),
            trim_schedule: TrimSchedule::default(),
            is_timer_running: false,
            watch: None,
        };
        let is_tidied = jobs.is_some() && !cfg!(forebay_loom);
        Arc::new(Self {
            state: Mutex::new(state),
            chunks_changed: Condvar::default(),
            timers_changed: Condvar::default(),
            gate: StepGate::default(),
            has_had_steps: AtomicBool::new(false),
            disk,
            jobs,
            call_threads: Arc::default(),
            page_size,
            limit: AtomicUsize::new(limit),
            clock: CachePadded::default(),
            window_bytes: AtomicUsize::new(0),
            writers: AtomicUsize::new(0),
            loaned_bytes: AtomicUsize::new(0),
            aborts: CachePadded::default(),
            inspections: Inspections::default(),
            dropper: OnceLock::new(),
            on_refusal: OnceLock::new(),
            created_at: now(),
            recent_age: AtomicU32::new(is_tidied.into()),
        })
    }

    #[inline]
    pub(super) fn sizing(&self) -> Sizing {
        Sizing(self.limit.load(Relaxed))
    }

    /// In seconds, from 1, so that 0 can mean "unknown".
    pub(super) fn age(&self) -> u32 {
        (now() - self.created_at).as_secs() as u32 + 1
    }

    /// For a caller that has freed extents. With no thread to do it later, the files give back the
    /// blocks that they do not need. Not during a panic, though, since a second one would abort.
    pub(super) fn trim_disk_if_untended(&self) {
        if let (Some(disk), None, false) = (&self.disk, &self.jobs, std::thread::panicking()) {
            disk.trim(self.sizing().request() as u64);
        }
    }

    pub fn eviction_clock(&self) -> u64 {
        self.clock.load(Relaxed)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if let Some(jobs) = &self.jobs {
            jobs.close();
            self.call_threads.close();
        }
    }
}

impl PoolState {
    /// Bytes of pages that are resident and belong to nobody.
    pub fn idle_bytes(&self) -> usize {
        self.heap.idle_bytes()
    }

    pub fn chunk_count(&self) -> usize {
        self.chunks
    }

    /// How many chunks have a record that no eviction frees.
    pub(super) fn lasting_chunks(&self) -> usize {
        self.chunks - self.forgettable_chunks
    }

    /// Whether `address` is in one of the store's mappings.
    pub fn contains_address(&self, address: usize) -> bool {
        self.heap.contains(address)
    }
}
