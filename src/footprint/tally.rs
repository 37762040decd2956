//! The running totals of a measurement, and the [`Measurement`] that they end in.
//!
//! Memory must count once however many values share it, and it is shared in two ways. An `Rc` or an
//! `Arc` shares a whole allocation, so remembering its address is enough. Slices of a buffer may
//! overlap in part, so those are kept as a union of address ranges.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

/// The bytes that a value keeps alive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Measurement {
    /// The size of the value itself, whether that is on the stack or in some allocation.
    pub inline: usize,
    /// What it has asked of the allocator, including spare capacity.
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

/// What has been counted so far. One tally can take several values, and counts what they share
/// once.
#[derive(Default)]
pub(crate) struct FootprintTally {
    /// Heap bytes, other than those in `viewed`.
    pub(super) heap: usize,
    /// The addresses of the shared allocations that have been counted.
    pub(super) seen: HashSet<usize>,
    /// Memory that is known by its addresses, on the heap or off it.
    pub(super) viewed: RangeSet,
    /// The part of `viewed` that is in chunks.
    pub(super) off_heap: RangeSet,
    /// How many locks were in use, and so not looked behind.
    pub(super) skipped: usize,
    /// How many values have been visited, as a measure of the time that this took.
    pub steps: usize,
}

impl FootprintTally {
    /// All the heap bytes counted.
    pub fn heap(&self) -> usize {
        self.heap + self.viewed.total - self.off_heap.total
    }

    /// The result for a value whose own size is `inline`.
    pub fn measurement(&self, inline: usize) -> Measurement {
        Measurement {
            inline,
            heap: self.heap(),
            off_heap: self.off_heap.total,
            skipped: self.skipped,
        }
    }

    /// About how much heap the tally itself takes.
    pub fn own_heap_bytes(&self) -> usize {
        // A hash set has 8 buckets for each 7 of capacity, and a bucket is a word and a control
        // byte.
        let seen_words = self.seen.capacity() * 9 / 7;
        // A range is two words, in a tree whose nodes may be only half full.
        let range_words = (self.viewed.ends.len() + self.off_heap.ends.len()) * 4;
        (seen_words + range_words) * size_of::<usize>()
    }
}

/// A union of address ranges.
#[derive(Default)]
pub(super) struct RangeSet {
    /// The end of each range, by its start. No two ranges overlap or touch.
    ends: BTreeMap<usize, usize>,
    /// The sum of the ranges' lengths.
    total: usize,
}

impl RangeSet {
    pub fn insert(&mut self, Range { mut start, mut end }: Range<usize>) {
        if start == end {
            return;
        }
        // Absorb each range that overlaps or touches the new one, from the highest down.
        while let Some((&from, &to)) = self.ends.range(..=end).next_back()
            && to >= start
        {
            self.ends.remove(&from);
            self.total -= to - from;
            start = start.min(from);
            end = end.max(to);
        }
        self.ends.insert(start, end);
        self.total += end - start;
    }
}
