//! An allocator for tests, which counts each thread's heap.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    static LIVE: Cell<isize> = const { Cell::new(0) };
    static PEAK: Cell<isize> = const { Cell::new(0) };
}

/// The heap that some code used on its own thread, in bytes over what was in use before.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    /// The most at any time.
    pub(crate) peak: usize,
    /// At its end. Negative if it freed more than it allocated.
    pub(crate) kept: isize,
}

/// Runs `work`, and says what heap it used. Calls may nest.
pub(crate) fn measure<T>(work: impl FnOnce() -> T) -> (T, Usage) {
    let before = LIVE.get();
    let outer_peak = PEAK.replace(before);
    let result = work();
    let peak = PEAK.replace(PEAK.get().max(outer_peak));
    (result, Usage { peak: (peak - before) as usize, kept: LIVE.get() - before })
}

fn count(change: isize) {
    LIVE.set(LIVE.get() + change);
    PEAK.set(PEAK.get().max(LIVE.get()));
}

/// Keeps the default `realloc`, so a block that grows counts twice while it moves.
struct Counting;

// SAFETY: every request goes to `System` unchanged, and counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: our caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: `alloc` got this block from `System` with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}
