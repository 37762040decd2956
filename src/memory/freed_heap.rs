//! Returning to the system the heap that a thread has freed.
//!
//! An encoder works in many vectors of a few hundred KiB, which come from the global allocator. glibc
//! keeps what a thread frees in that thread's own arena. So threads that take turns at one budget would
//! each keep a whole segment's scratch resident, after its charge has been refunded. `malloc_trim` does
//! not help, since it leaves the top of every arena but the first, and it locks them all.
//!
//! So the thread *releases* that heap itself. It allocates as much again, which the allocator takes from
//! what the thread has freed, tells the system to discard those pages, and frees it once more.
//!
//! Its next segment must then fault the pages in again. To spare that, threads may keep freed heap:
//!
//! - While all of them together keep less than an allowance that follows the memory limit.
//! - One thread, whatever it has freed, while more of its work follows.
//!
//! Arenas belong to the process, so the count of what is kept does too. It is one atomic, and nothing waits.

use crate::os::SYSTEM;
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const KIB: usize = 1 << 10;

/// Less than this is not worth counting.
const MIN_BYTES: usize = 512 * KIB;
/// The allowance is the memory limit divided by this, and [`BASE_ALLOWANCE`] more.
const ALLOWANCE_DIVISOR: usize = 16;
const BASE_ALLOWANCE: usize = 2048 * KIB;
/// Blocks of this size find the gaps between allocations that are still in use. They cover the freed
/// bytes divided by [`GAPS_DIVISOR`].
const SMALL_BLOCK_BYTES: usize = 32 * KIB;
const GAPS_DIVISOR: usize = 2;
/// The allocator touches a page of each block for its header, so the rest is covered with larger ones.
const LARGE_BLOCK_BYTES: usize = 512 * KIB;

/// The sum of every thread's [`KEPT`]. It is a guide and orders nothing, so loom need not see it.
static KEPT_BY_ALL: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static KEPT: KeptHeap = const { KeptHeap(Cell::new(0)) };
}

/// An upper bound on the freed heap that one thread keeps.
struct KeptHeap(Cell<usize>);

impl KeptHeap {
    /// Returns what the other threads keep.
    fn set(&self, bytes: usize) -> usize {
        let before = self.0.replace(bytes);
        KEPT_BY_ALL.fetch_add(bytes.wrapping_sub(before), Relaxed) - before
    }

    fn release(&self) {
        let bytes = self.0.get();
        discard_next_blocks(bytes / GAPS_DIVISOR, SMALL_BLOCK_BYTES);
        discard_next_blocks(bytes, LARGE_BLOCK_BYTES);
        self.set(0);
    }
}

impl Drop for KeptHeap {
    fn drop(&mut self) {
        // The arena of a thread that has ended stays resident, and no other thread may come to use it.
        self.release();
    }
}

/// Whether a thread is about to need its freed heap again.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MoreWork {
    Follows,
    None,
}

/// Says that no more work follows when it drops, for work that may end in a failure or be given up.
#[cfg(feature = "arrow")]
#[derive(Default)]
pub(crate) struct EndOfWork {
    /// The memory limit, for as long as the work has said that more follows.
    pub limit: Option<usize>,
}

#[cfg(feature = "arrow")]
impl Drop for EndOfWork {
    fn drop(&mut self) {
        if let Some(limit) = self.limit {
            release_or_keep_heap(0, limit, MoreWork::None);
        }
    }
}

/// Says that this thread has freed up to `bytes` of heap, for work under the memory limit `limit`. Those
/// pages go back to the system, unless the thread may keep them.
pub(crate) fn release_or_keep_heap(bytes: usize, limit: usize, more_work: MoreWork) {
    // A thread that is ending has nothing to keep.
    _ = KEPT.try_with(|kept| {
        let bytes = bytes.max(kept.0.get());
        if bytes < MIN_BYTES {
            return;
        }
        let by_others = kept.set(bytes);
        let is_allowed = by_others + bytes <= limit / ALLOWANCE_DIVISOR + BASE_ALLOWANCE;
        let is_the_one = by_others == 0 && more_work == MoreWork::Follows;
        if !is_allowed && !is_the_one {
            kept.release();
        }
    });
}

/// Discards the pages of the next `bytes` that the allocator would give this thread, in blocks of that size.
fn discard_next_blocks(bytes: usize, block_bytes: usize) {
    let mut blocks = Vec::with_capacity(bytes / block_bytes);
    for _ in 0..bytes / block_bytes {
        let mut block = Vec::<u8>::new();
        // What goes beyond the freed heap is never touched, and is freed when we return. Until then it
        // takes address space, is resident under `mlockall`, and counts with an allocator that has a
        // limit of its own. So it may be refused.
        if block.try_reserve_exact(block_bytes).is_err() {
            break;
        }
        SYSTEM.discard_pages(block.spare_capacity_mut());
        blocks.push(block);
    }
}
