//! Keeps glibc from returning a batch's pages to the system just before the next batch needs them.
//!
//! A scan's batch is often at the top of the heap, which shrinks when the caller drops it. Each batch would then fault
//! all its pages in again, which takes several times as long as decoding it. So a scan holds a
//! [lid](crate::memory::lid_above) too. It cannot know the size of its batches, and so moves the lid up after each.

/// An allocation of this size seldom fits a hole that the batch has left, and is too small for a mapping of its own.
const PROBE_BYTES: usize = 64 << 10;
/// A smaller allocation goes to a cache of its thread when it is freed, and would go on being a lid.
const LID_BYTES: usize = 1056;

#[derive(Default)]
pub(super) struct BatchLid(Vec<u8>);

impl BatchLid {
    /// Moves above what has just been allocated.
    pub fn raise(&mut self) {
        let mut probe = Vec::with_capacity(PROBE_BYTES);
        if probe.as_ptr() > self.0.as_ptr() {
            probe.shrink_to(LID_BYTES);
            self.0 = probe;
        }
    }
}
