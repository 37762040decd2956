//! Counting a tree's segments and chunks for reports, with no read of the disk.
//!
//! What is in memory is visited. A subtree that is on the disk gives the [`Census`] that was taken as
//! it was paged out, since nothing below it can have changed.

use super::subtree::IndexContext;
use super::tree::IndexTree;
use crate::cache::segment::SegmentEntry;
use crate::pool::Chunk;
use crate::spill::padded_len;
use bytemuck::{Pod, Zeroable};
use std::collections::HashSet;
use std::sync::Arc;

/// A pin is long-held after this many seconds.
pub(crate) const LONG_PIN_SECONDS: u32 = 10;
/// A segment is small if its live rows fill less than this fraction of a full one.
const SMALL_SEGMENT_FULLNESS: f64 = 0.5;
/// The small segments that a partition may have. A table's default policy leaves fewer.
const MAX_SMALL_SEGMENTS: usize = 32;

/// The counts that a subtree keeps while it is on the disk.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Census {
    pub segments: usize,
    pub small_segments: usize,
    pub deleted_rows: u64,
    /// Those that have one small segment or none.
    pub small_partitions: usize,
    /// Those that have many small segments, and mostly such.
    pub fragmented_partitions: usize,
    /// The length of the chunks that are only on the disk.
    pub spilled_bytes: u64,
    /// The same in whole blocks.
    pub disk_only_bytes: u64,
}

impl Census {
    pub(super) fn add(&mut self, other: &Self) {
        self.segments += other.segments;
        self.small_segments += other.small_segments;
        self.deleted_rows += other.deleted_rows;
        self.small_partitions += other.small_partitions;
        self.fragmented_partitions += other.fragmented_partitions;
        self.spilled_bytes += other.spilled_bytes;
        self.disk_only_bytes += other.disk_only_bytes;
    }
}

pub(crate) struct CensusTaker<'a> {
    context: &'a IndexContext,
    /// The dataset's memory limit.
    limit: usize,
    /// Whether it counts a node that is being paged out, which drops its droppable partitions.
    pub is_for_page: bool,
    /// Whether it goes no further than each partition's totals.
    pub skips_segments: bool,
    pub census: Census,
    /// How many of the partitions have a segment tree in memory.
    pub trees: usize,
    pub resident_bytes: u64,
    pub pinned_bytes: u64,
    pub long_pinned_bytes: u64,
    seen_shared_chunks: HashSet<*const Chunk>,
    /// How many chunks have a record.
    #[cfg(test)]
    pub chunks: usize,
    /// The disk space of those, and of the pages that are known in memory.
    #[cfg(test)]
    pub owned_disk_bytes: u64,
}

impl<'a> CensusTaker<'a> {
    pub fn new(context: &'a IndexContext) -> Self {
        Self {
            context,
            limit: context.account.limit(),
            is_for_page: false,
            skips_segments: false,
            census: Census::default(),
            trees: 0,
            resident_bytes: 0,
            pinned_bytes: 0,
            long_pinned_bytes: 0,
            seen_shared_chunks: HashSet::new(),
            #[cfg(test)]
            chunks: 0,
            #[cfg(test)]
            owned_disk_bytes: 0,
        }
    }

    /// Counts what a page owns, and so leaves out the chunks that are `still_shared`.
    pub(super) fn for_page(context: &'a IndexContext, still_shared: &[Arc<Chunk>]) -> Self {
        let seen_shared_chunks = still_shared.iter().map(Arc::as_ptr).collect();
        Self { is_for_page: true, seen_shared_chunks, ..Self::new(context) }
    }

    /// The length of all the chunks, in memory or not.
    pub fn chunk_bytes(&self) -> u64 {
        self.resident_bytes + self.census.spilled_bytes
    }

    pub fn count_partition(&mut self, segments: &IndexTree<SegmentEntry>) {
        self.trees += 1;
        if self.skips_segments {
            self.census.segments += segments.totals().entries;
            self.census.deleted_rows += segments.totals().deleted_rows;
            return;
        }
        let small_before = self.census.small_segments;
        segments.count(self);
        let small = self.census.small_segments - small_before;
        let all = segments.totals().entries;
        self.census.fragmented_partitions += usize::from(small > MAX_SMALL_SEGMENTS.max(all / 2));
        self.census.small_partitions += usize::from(all <= 1 && small == all);
    }

    pub fn count_segment(&mut self, entry: &SegmentEntry) {
        let fullness = self.context.format.fullness(&entry.segment, self.limit);
        self.census.segments += 1;
        self.census.small_segments +=
            usize::from(fullness * entry.live_fraction() < SMALL_SEGMENT_FULLNESS);
        self.census.deleted_rows += entry.deleted_rows() as u64;
        entry.segment.chunks.own.iter().for_each(|chunk| self.count_chunk(chunk));
        entry.segment.chunks.shared.iter().for_each(|chunk| self.count_shared_chunk(chunk));
    }

    pub(super) fn count_shared_chunk(&mut self, chunk: &Arc<Chunk>) {
        if self.seen_shared_chunks.insert(Arc::as_ptr(chunk)) {
            self.count_chunk(chunk);
        }
    }

    fn count_chunk(&mut self, chunk: &Chunk) {
        #[cfg(test)]
        {
            self.chunks += 1;
            self.owned_disk_bytes += chunk.disk_bytes();
        }
        let len = chunk.len() as u64;
        if !chunk.is_resident() {
            self.census.spilled_bytes += len;
            self.census.disk_only_bytes += padded_len(chunk.len()) as u64;
            return;
        }
        self.resident_bytes += len;
        let pinned_for = chunk.seconds_pinned();
        self.pinned_bytes += pinned_for.map_or(0, |_| len);
        self.long_pinned_bytes += if pinned_for > Some(LONG_PIN_SECONDS) { len } else { 0 };
    }
}
