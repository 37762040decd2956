//! Returning to the system the heap that a thread has freed.
//!
//! An encoder works in many vectors of a few hundred KiB, which come from the global allocator. glibc
//! keeps what a thread frees in that thread's own arena. So threads that take turns at one budget would
//! each keep a whole segment's scratch resident, after its charge has been refunded. `malloc_trim` is
//! not enough, since it leaves the top of every arena but the first.
//!
//! So the thread *releases* that heap itself. It allocates as much again, which the allocator takes from
//! what the thread has freed, tells the system to discard those pages, and frees it once more.
//!
//! Its next segment must then fault the pages in again. To spare that, threads may keep freed heap:
//!
//! - While all of them together keep less than an allowance that follows the memory limit.
//! - One thread, the *keeper*, whatever it has freed, while more of its work follows and no other thread's.
//!
//! Another thread may come to need as much after all, while the keeper is doing something else. So the
//! keeper leaves a tiny allocation above its freed heap, which then is not the top of its arena, and that
//! thread can trim it.
//!
//! Arenas belong to the process, so the count of what is kept does too. It is in atomics, and nothing waits.

use super::kept_heap::is_kept_heap_limited;
use crate::os::SYSTEM;
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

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
/// Whether there is a keeper, whose freed heap nobody has trimmed since it last worked.
static IS_KEEPERS_HEAP_RESIDENT: AtomicBool = AtomicBool::new(false);

thread_local! {
    static KEPT: KeptHeap = const { KeptHeap { bytes: Cell::new(0), lid: Cell::new(None) } };
}

struct KeptHeap {
    /// An upper bound on the freed heap that one thread keeps.
    bytes: Cell<usize>,
    /// For the keeper, the allocation above that heap.
    lid: Cell<Option<Vec<u8>>>,
}

impl KeptHeap {
    /// Returns what the other threads keep.
    fn set(&self, bytes: usize) -> usize {
        let before = self.bytes.replace(bytes);
        KEPT_BY_ALL.fetch_add(bytes.wrapping_sub(before), Relaxed) - before
    }

    fn become_keeper(&self) {
        self.lid.set(None);
        self.lid.set(Some(lid_above(self.bytes.get())));
        IS_KEEPERS_HEAP_RESIDENT.store(true, Relaxed);
    }

    fn release(&self) {
        if self.lid.take().is_some() {
            IS_KEEPERS_HEAP_RESIDENT.store(false, Relaxed);
        }
        let bytes = self.bytes.get();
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

/// A tiny allocation above the next `bytes` that the allocator would give this thread.
///
/// glibc returns the top of an arena whenever a little of it is free. Work that allocates and frees many
/// large vectors would fault the same pages in again and again, and does not while it holds a lid.
pub(crate) fn lid_above(bytes: usize) -> Vec<u8> {
    let blocks = next_blocks(bytes, LARGE_BLOCK_BYTES);
    let mut lid = blocks.into_iter().max_by_key(|block| block.as_ptr()).unwrap_or_default();
    // The allocator shrinks a block where it lies.
    lid.shrink_to(1);
    lid
}

/// Whether a thread is about to need its freed heap again, with no other thread at such work.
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
/// pages go back to the system, unless the thread may keep them. Says whether they have.
pub(crate) fn release_or_keep_heap(bytes: usize, limit: usize, more_work: MoreWork) -> bool {
    if is_kept_heap_limited(limit) {
        // The top of the arena has gone back already, and a trim finds the rest.
        return true;
    }
    // A thread that is ending has nothing to keep.
    let is_released = KEPT.try_with(|kept| {
        let bytes = bytes.max(kept.bytes.get());
        if bytes < MIN_BYTES {
            return false;
        }
        let by_others = kept.set(bytes);
        if by_others + bytes <= limit / ALLOWANCE_DIVISOR + BASE_ALLOWANCE {
            return false;
        }
        let is_keeper = by_others == 0 && more_work == MoreWork::Follows;
        if is_keeper {
            kept.become_keeper()
        } else {
            kept.release()
        }
        !is_keeper
    });
    is_released == Ok(true)
}

/// As [`release_or_keep_heap`], for heap that is freed bit by bit. More of that adds up than any one call
/// says, so under a limit that leaves room for much, the thread keeps none of it.
pub(crate) fn release_heap(bytes: usize, limit: usize) {
    if limit / ALLOWANCE_DIVISOR < BASE_ALLOWANCE {
        release_or_keep_heap(bytes, limit, MoreWork::None);
    } else if !is_kept_heap_limited(limit) {
        _ = KEPT.try_with(|kept| {
            kept.set(bytes.max(kept.bytes.get()));
            kept.release();
        });
    }
}

/// Says that this thread is about to use much heap, which must not come on top of what another keeps.
#[cfg(feature = "arrow")]
pub(crate) fn trim_heap_that_another_keeps() {
    if !IS_KEEPERS_HEAP_RESIDENT.load(Relaxed) {
        return;
    }
    let is_keeper = KEPT.try_with(|kept| {
        let lid = kept.lid.take();
        let is_keeper = lid.is_some();
        kept.lid.set(lid);
        is_keeper
    });
    if is_keeper != Ok(true) && IS_KEEPERS_HEAP_RESIDENT.swap(false, Relaxed) {
        SYSTEM.trim_heap();
    }
}

/// Discards the pages of the next `bytes` that the allocator would give this thread, in blocks of that size.
fn discard_next_blocks(bytes: usize, block_bytes: usize) {
    for mut block in next_blocks(bytes, block_bytes) {
        SYSTEM.discard_pages(block.spare_capacity_mut());
    }
}

/// Allocates the next `bytes` that the allocator would give this thread, in blocks of that size.
fn next_blocks(bytes: usize, block_bytes: usize) -> Vec<Vec<u8>> {
    let mut blocks = Vec::with_capacity(bytes / block_bytes);
    for _ in 0..bytes / block_bytes {
        let mut block = Vec::<u8>::new();
        // What goes beyond the freed heap is never touched, and is soon freed. Until then it
        // takes address space, is resident under `mlockall`, and counts with an allocator that has a
        // limit of its own. So it may be refused.
        if block.try_reserve_exact(block_bytes).is_err() {
            break;
        }
        blocks.push(block);
    }
    blocks
}
