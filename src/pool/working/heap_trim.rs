//! Giving back to the system the heap that buffers have freed.
//!
//! Some of a buffer's memory cannot be in the pool's pages: a join's tables and a grouper's states are
//! the caller's own types, and staged rows become Arrow's vectors. When those are freed, glibc keeps
//! them resident in the arena of their thread, while the ledger lends the same bytes to another.
//!
//! So the store adds up such bytes, and whoever brings the sum to a share of the limit trims the heap,
//! before refunding them. The sum is under the store's lock, which is released for the trim. A runtime's
//! thread must not block, so it leaves the trim to a call thread.
//!
//! Having a thread [discard](crate::memory::release_heap) what it has freed is not enough: heap is
//! freed bit by bit, between allocations that stay, and perhaps on another thread. A trim finds those gaps in
//! every arena, but leaves an arena's top. So buffers do both, and so do writers that may not keep their heap.
//!
//! A trim is dear: it interrupts every core for each gap, and the next work faults the same pages in again. So
//! while the whole process is about within the store's limit, the trim is *put off*. A thread then watches the
//! process's size, and trims once that has grown, or after [`LONGEST_DELAY`].

use super::PageSource;
use crate::memory::{process_size, release_heap};
use crate::os::SYSTEM;
use crate::pool::{Lane, shared::Pool};
use crate::sync::{is_clock_real, is_in_attempt, now};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{mem, thread};

/// The heap is trimmed when the limit divided by this has been freed, or `MIN_TRIM_BYTES` if more.
const TRIM_LIMIT_DIVISOR: usize = 64;
const MIN_TRIM_BYTES: usize = 512 << 10;
/// A trim visits every free block of the process, so under a host with a large heap it can cost far
/// more than the bytes are worth. They are worth this long for each KiB.
const TRIM_TIME_PER_KIB: Duration = Duration::from_micros(8);
/// After two trims that took longer, there is none for this many times the excess.
const TRIM_PAUSE_FACTOR: u32 = 4;
/// A trim is put off while the process is over the limit by less than the limit divided by this, and less than
/// `MAX_EXCESS_BYTES`. That is for what no budget covers, such as stacks and batches in flight.
const EXCESS_LIMIT_DIVISOR: usize = 8;
const MAX_EXCESS_BYTES: usize = 24 << 20;
const LONGEST_DELAY: Duration = Duration::from_millis(400);
/// A thread can touch about 10 MiB of new pages in this time.
const WATCH_PERIOD: Duration = Duration::from_millis(4);

/// Decides when the heap is next trimmed.
#[derive(Default)]
pub(in crate::pool) struct TrimSchedule {
    /// Freed since the last trim.
    bytes: usize,
    /// By how much that took longer than it was worth.
    last_excess: Duration,
    paused_until: Option<Instant>,
    /// Freed before trims that were put off. While it is not zero, a thread watches the process.
    put_off_bytes: usize,
}

impl TrimSchedule {
    fn record_trim(&mut self, bytes: usize, took: Duration) {
        let kibibytes = u32::try_from(bytes >> 10).unwrap_or(u32::MAX);
        let excess = took.saturating_sub(TRIM_TIME_PER_KIB * kibibytes);
        // A single slow trim more likely means that its thread was preempted.
        self.paused_until = Some(now() + excess.min(self.last_excess) * TRIM_PAUSE_FACTOR);
        self.last_excess = excess;
    }
}

impl PageSource {
    /// Says that a buffer has freed so many bytes of heap. It may block while the heap is trimmed,
    /// except in an attempt.
    pub fn note_freed_heap(&self, bytes: usize) {
        self.trim_heap_if_due(bytes, |bytes, limit| release_heap(bytes.min(limit), limit));
    }

    /// Counts freed bytes, and trims the heap if they are enough by now. Before a trim on this thread it
    /// calls `release`, with those bytes and the limit.
    pub fn trim_heap_if_due(&self, bytes: usize, release: impl FnOnce(usize, usize)) {
        if bytes == 0 {
            return;
        }
        let mut state = self.0.lock();
        let limit = self.0.sizing().0;
        let enough = (limit / TRIM_LIMIT_DIVISOR).max(MIN_TRIM_BYTES);
        let freed = &mut state.trim_schedule;
        freed.bytes = freed.bytes.saturating_add(bytes);
        if freed.bytes < enough || freed.paused_until.is_some_and(|until| now() < until) {
            return;
        }
        let bytes = mem::take(&mut freed.bytes);
        drop(state);
        if self.put_off_trim(bytes, limit) {
            // A later trim would not find the top of this thread's arena.
            if !is_in_attempt() {
                release(bytes, limit);
            }
            return;
        }
        let pool = Arc::downgrade(&self.0);
        if is_in_attempt() {
            // The call goes on without its future.
            drop(self.0.offloader(Lane::General).start(move || trim(&pool, bytes, now())));
        } else {
            let began = now();
            release(bytes, limit);
            trim(&pool, bytes, began);
        }
    }

    /// Leaves the trim of `bytes` to a watching thread, if the process has room for them. Says whether it has.
    fn put_off_trim(&self, bytes: usize, limit: usize) -> bool {
        // Only glibc trims, and a store that has no threads starts none.
        let can_watch = cfg!(target_env = "gnu") && self.0.jobs.is_some() && is_clock_real();
        if !can_watch || !has_room(process_size(), limit) {
            return false;
        }
        let mut state = self.0.lock();
        let before = state.trim_schedule.put_off_bytes;
        state.trim_schedule.put_off_bytes = before.saturating_add(bytes);
        drop(state);
        if before > 0 {
            return true;
        }
        let pool = Arc::downgrade(&self.0);
        let watch = move || {
            sleep_while(|| has_room(process_size(), limit));
            let take = |pool: Arc<Pool>| mem::take(&mut pool.lock().trim_schedule.put_off_bytes);
            trim(&pool, pool.upgrade().map_or(0, take), now());
        };
        let is_watched = thread::Builder::new().name("forebay-trim".into()).spawn(watch).is_ok();
        if !is_watched {
            self.0.lock().trim_schedule.put_off_bytes = 0;
        }
        is_watched
    }

    /// Stands for `bytes` of heap. It must drop after them.
    pub fn heap_use(&self, bytes: usize) -> HeapUse {
        HeapUse { bytes, source: self.clone() }
    }
}

/// Whether a process of this size, if that is known, may keep freed heap under a store's `limit`.
fn has_room(process_size: Option<usize>, limit: usize) -> bool {
    let excess = (limit / EXCESS_LIMIT_DIVISOR).min(MAX_EXCESS_BYTES);
    process_size.is_some_and(|size| size.saturating_sub(limit) < excess)
}

/// Sleeps while `holds`, and for at most about [`LONGEST_DELAY`].
fn sleep_while(holds: impl Fn() -> bool) {
    let deadline = now() + LONGEST_DELAY;
    while now() < deadline && holds() {
        thread::sleep(WATCH_PERIOD);
    }
}

/// Trims the heap, in which `bytes` have been freed, and records the time since `began`.
fn trim(pool: &Weak<Pool>, bytes: usize, began: Instant) {
    SYSTEM.trim_heap();
    let took = now() - began;
    if let Some(pool) = pool.upgrade() {
        pool.lock().trim_schedule.record_trim(bytes, took);
    }
}

/// Heap that is [noted as freed](PageSource::note_freed_heap) when this drops.
pub(crate) struct HeapUse {
    pub bytes: usize,
    source: PageSource,
}

impl Drop for HeapUse {
    fn drop(&mut self) {
        self.source.note_freed_heap(self.bytes);
    }
}
