//! What a measurement has counted so far.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

/// The bytes that a value keeps alive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Measurement {
    /// The value itself, wherever it lies.
    pub inline: usize,
    /// What it has asked of the allocator, spare capacity included.
    pub heap: usize,
    /// The memory of its resident chunks, which their store has charged already.
    pub off_heap: usize,
    /// How many locks and `RefCell`s were in use, so that what they guard was left out.
    pub skipped: usize,
}

impl Measurement {
    /// Inline, heap and off-heap bytes together.
    pub fn total(&self) -> usize {
        self.inline + self.heap + self.off_heap
    }
}

#[derive(Default)]
pub(crate) struct Tally {
    /// Heap bytes, other than those in `viewed`.
    pub(super) heap: usize,
    /// The addresses of the shared allocations that have been counted.
    pub(super) seen: HashSet<usize>,
    /// Memory that is known by its addresses, on the heap or off it.
    pub(super) viewed: Ranges,
    /// The part of `viewed` that is in chunks.
    pub(super) off_heap: Ranges,
    pub(super) skipped: usize,
    /// The values visited, which is what the measurement cost.
    pub steps: usize,
}

impl Tally {
    pub fn heap(&self) -> usize {
        self.heap + self.viewed.total - self.off_heap.total
    }

    pub fn measurement(&self, inline: usize) -> Measurement {
        let (heap, off_heap, skipped) = (self.heap(), self.off_heap.total, self.skipped);
        Measurement { inline, heap, off_heap, skipped }
    }

    /// About how much heap the tally itself takes.
    pub fn overhead(&self) -> usize {
        let ranges = self.viewed.ends.len() + self.off_heap.ends.len();
        (self.seen.capacity() * 9 / 7 + ranges * 4) * size_of::<usize>()
    }
}

/// A union of address ranges.
#[derive(Default)]
pub(super) struct Ranges {
    /// By start. No two touch.
    ends: BTreeMap<usize, usize>,
    total: usize,
}

impl Ranges {
    pub fn insert(&mut self, Range { mut start, mut end }: Range<usize>) {
        if start == end {
            return;
        }
        while let Some((&from, &to)) = self.ends.range(..=end).next_back()
            && to >= start
        {
            self.ends.remove(&from);
            self.total -= to - from;
            (start, end) = (start.min(from), end.max(to));
        }
        self.ends.insert(start, end);
        self.total += end - start;
    }
}
