//! Keeps glibc from returning a batch's pages to the system just before the next batch needs them.
//!
//! glibc shrinks its heap whenever more than a threshold is free at the top. A scan's batch is often the topmost
//! allocation and larger than that, so each batch would fault all its pages in again, which takes several times as long
//! as decoding it. A small allocation above the batch prevents that, and does no harm with another allocator.

/// An allocation of this size seldom fits a hole that the batch has left, and is too small for a mapping of its own.
const PROBE_BYTES: usize = 64 << 10;
/// Smaller allocations go to a cache of the thread when they are freed, and would go on anchoring the heap.
const ANCHOR_BYTES: usize = 1056;

#[derive(Default)]
pub(super) struct HeapAnchor(Vec<u8>);

impl HeapAnchor {
    /// Moves above what has just been allocated.
    pub fn raise(&mut self) {
        let mut probe = Vec::with_capacity(PROBE_BYTES);
        if probe.as_ptr() > self.0.as_ptr() {
            probe.shrink_to(ANCHOR_BYTES);
            self.0 = probe;
        }
    }
}
