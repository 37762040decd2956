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

use super::PageSource;
use crate::memory::release_heap;
use crate::os::SYSTEM;
use crate::pool::Lane;
use crate::sync::{is_in_attempt, now};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The heap is trimmed when the limit divided by this has been freed, or `MIN_TRIM_BYTES` if more.
const TRIM_LIMIT_DIVISOR: usize = 64;
const MIN_TRIM_BYTES: usize = 512 << 10;
/// A trim visits every free block of the process, so under a host with a large heap it can cost far
/// more than the bytes are worth. They are worth this long for each KiB.
const TRIM_TIME_PER_KIB: Duration = Duration::from_micros(8);
/// After two trims that took longer, there is none for this many times the excess.
const TRIM_PAUSE_FACTOR: u32 = 4;

/// Decides when the heap is next trimmed.
#[derive(Default)]
pub(in crate::pool) struct TrimSchedule {
    /// Freed since the last trim.
    bytes: usize,
    /// By how much that took longer than it was worth.
    last_excess: Duration,
    paused_until: Option<Instant>,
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
        let bytes = std::mem::take(&mut freed.bytes);
        drop(state);
        let pool = Arc::downgrade(&self.0);
        let trim = move |began: Instant| {
            SYSTEM.trim_heap();
            let took = now() - began;
            if let Some(pool) = pool.upgrade() {
                pool.lock().trim_schedule.record_trim(bytes, took);
            }
        };
        if is_in_attempt() {
            // The call goes on without its future.
            drop(self.0.offloader(Lane::General).start(move || trim(now())));
        } else {
            let began = now();
            release(bytes, limit);
            trim(began);
        }
    }

    /// Stands for `bytes` of heap. It must drop after them.
    pub fn heap_use(&self, bytes: usize) -> HeapUse {
        HeapUse { bytes, source: self.clone() }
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
