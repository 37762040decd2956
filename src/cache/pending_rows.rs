//! The rows that a [cursor](super::cursor) has yet to fetch, and splitting segments off their front.
//!
//! They start as a [`PartitionList`]. A partition leaves that list for a [`Span`] when the cursor gets
//! to it, and the span takes the partition's tree only when its first segment is wanted. So a walk
//! holds little of a dataset at a time, and what it has not reached can be dropped or paged out.
//!
//! A span names its rows by position, which no rebuild or compaction changes. So it can
//! [let go](PendingRows::give_back) of its tree, and go on later in whatever tree the version then has.

use super::index::{Fetch, Found, InMemoryOnly, NODE_WEIGHT};
use super::partition::{Partition, PartitionSnapshot};
use super::partition_list::PartitionList;
use super::rebuild::StorageLevel;
use super::segment::{Segment, SegmentEntry};
use super::segment_tree::SegmentTree;
use crate::pool::Loss;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// What a cursor is charged for each span, and for each part of its list of partitions.
pub(super) const SPAN_BYTES: usize = size_of::<Span>();

/// Which segments a reader needs, and which of their chunks.
pub(crate) trait ChunkSelector: Send + 'static {
    /// Ascending indexes into `segment.chunks`, or `None` to skip the segment.
    fn chunks(&self, segment: &Segment) -> Option<Vec<u32>>;

    /// The first row at or after `from` that is needed of the partition with this index. The walk
    /// goes straight there.
    fn first_row(&self, _partition: usize, from: u64) -> Option<u64> {
        Some(from)
    }
}

/// Selects every chunk of every segment.
impl ChunkSelector for () {
    fn chunks(&self, segment: &Segment) -> Option<Vec<u32>> {
        Some((0..segment.chunks.len() as u32).collect())
    }
}

/// Consecutive rows of one partition that are still to be read. Never empty.
#[derive(Clone)]
pub(super) struct Span {
    pub partition: Partition,
    /// Holding the tree keeps the partition from being dropped, so it is taken late: when the
    /// reader, the read-ahead or `interleave` gets here. A snapshot's span has it from the start.
    pub tree: Option<Arc<SegmentTree>>,
    /// Positions among the partition's live rows.
    pub rows: Range<u64>,
    /// Whether these rows have met damage once already. A second failure ends the walk.
    pub was_repaired: bool,
    /// Shared by the spans that are split off this one, so it lasts until all of those have been read.
    hold: Option<Arc<TreeHold>>,
}

/// Counts in [`PendingRows::held_bytes`], until it drops, what one tree keeps from being freed.
struct TreeHold {
    total: Arc<AtomicUsize>,
    bytes: usize,
}

impl Drop for TreeHold {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}

/// A span that lies within one segment.
pub(super) struct SegmentSpan {
    pub span: Span,
    pub entry: SegmentEntry,
    /// The position in the partition of the segment's first live row.
    pub start: u64,
}

#[derive(Default)]
pub(super) struct PendingRows {
    /// In the order of reading. Those that have a tree come first, though the very first may be under
    /// repair.
    spans: VecDeque<Span>,
    /// What comes after the spans.
    partitions: PartitionList,
    /// How many of the rows of those partitions are wanted.
    row_limit: u64,
    /// At least the memory that the spans' trees keep from being freed.
    held_bytes: Arc<AtomicUsize>,
    /// What freeing that costs.
    held_loss: Option<Loss>,
}

impl PendingRows {
    pub fn new(partitions: PartitionList) -> Self {
        Self { partitions, row_limit: u64::MAX, ..Self::default() }
    }

    pub fn of_snapshot(
        PartitionSnapshot { partition, tree }: PartitionSnapshot,
        rows: Range<u64>,
    ) -> Self {
        let span = Span { partition, tree: Some(tree), rows, was_repaired: false, hold: None };
        Self {
            spans: Some(span).filter(|it| !it.rows.is_empty()).into_iter().collect(),
            ..Self::default()
        }
    }

    pub fn heap_bytes(&self) -> usize {
        (self.spans.len() + self.partitions.parts()) * SPAN_BYTES
    }

    /// Leaves out all but the first `rows` rows.
    pub fn truncate(&mut self, mut rows: u64) {
        self.spans.retain_mut(|span| {
            let kept = rows.min(span.rows.end - span.rows.start);
            span.rows.end = span.rows.start + kept;
            rows -= kept;
            kept > 0
        });
        self.row_limit = rows;
    }

    pub fn first_span(&mut self) -> Option<&mut Span> {
        self.spans.front_mut()
    }

    /// Makes a span that was split off pending again.
    pub fn push_front(&mut self, span: Span) {
        self.spans.push_front(span);
    }

    /// Gives the first span its tree.
    pub fn supply_tree(&mut self, tree: Arc<SegmentTree>) {
        let span = &mut self.spans[0];
        // A version that was found in a subtree of the directory keeps its node there in memory.
        let node_bytes = if span.partition.can_be_listed() { NODE_WEIGHT } else { 0 };
        let (bytes, loss) = match span.partition.dataset.0.index.level {
            StorageLevel::Droppable { .. } => {
                // The totals leave out shared chunks and the rounding to pages, so they are doubled.
                let tree_bytes = 2 * (tree.totals().own_bytes as usize + tree.weight());
                (node_bytes + tree_bytes, Loss::Rebuild)
            }
            _ => (node_bytes, Loss::Time),
        };
        if bytes > 0 {
            self.held_loss = Some(loss);
            self.held_bytes.fetch_add(bytes, Relaxed);
            span.hold = Some(Arc::new(TreeHold { total: self.held_bytes.clone(), bytes }));
        }
        span.tree = Some(tree);
    }

    /// The segment that has the first pending row. `None` at the end, and if its partition is dropped.
    pub fn first_segment<F: Fetch>(
        &mut self,
        selector: &impl ChunkSelector,
        fetch: F,
    ) -> Result<Option<Found<SegmentEntry>>, F::Error> {
        while self.spans.is_empty() {
            if self.row_limit == 0 {
                self.partitions = PartitionList::default();
            }
            let Some(partition) = self.partitions.next(fetch)? else { return Ok(None) };
            let end = partition.rows().min(self.row_limit);
            self.row_limit -= end;
            let start = selector.first_row(partition.index(), 0).filter(|&start| start < end);
            let span = |start| Span {
                partition,
                tree: None,
                rows: start..end,
                was_repaired: false,
                hold: None,
            };
            self.spans.extend(start.map(span));
        }
        let span = &mut self.spans[0];
        if span.tree.is_none() {
            if span.partition.held_version().is_none() {
                span.partition = span.partition.in_memory(fetch)?;
            }
            let version = span.partition.held_version().expect("it has just been looked up");
            let Some(tree) = version.slot.read(&span.partition.dataset) else { return Ok(None) };
            self.supply_tree(tree);
        }
        let Span { tree, rows, .. } = &self.spans[0];
        tree.as_ref().expect("it has just been taken").locate(rows.start, fetch).map(Some)
    }

    /// Splits the rows of the [first segment](Self::first_segment) off, and moves on to the next row
    /// that the selector wants.
    pub fn split_off(
        &mut self,
        (entry, positions): Found<SegmentEntry>,
        selector: &impl ChunkSelector,
    ) -> SegmentSpan {
        let rest = &mut self.spans[0];
        let end = positions.end.min(rest.rows.end);
        let next = selector.first_row(rest.partition.index(), end);
        let span = match next.filter(|&next| next < rest.rows.end) {
            Some(next) => {
                Span { rows: std::mem::replace(&mut rest.rows.start, next)..end, ..rest.clone() }
            }
            None => {
                rest.rows.end = end;
                self.spans.pop_front().expect("it has just been used")
            }
        };
        SegmentSpan { span, entry, start: positions.start }
    }

    /// Reorders the rows to spread the spilled segments evenly among the resident ones, as far as the
    /// index is in memory. Dropped partitions come after those. Returns how many segments the selector
    /// has ruled out.
    pub fn interleave(&mut self, selector: &impl ChunkSelector) -> u64 {
        let mut resident = VecDeque::new();
        let mut spilled = VecDeque::new();
        let mut dropped = Vec::new();
        let mut skipped = 0;
        while let Ok(first) = self.first_segment(selector, InMemoryOnly) {
            let Some(first) = first else {
                let Some(mut span) = self.spans.pop_front() else { break };
                span.partition.list_if_possible();
                dropped.push(span);
                continue;
            };
            let SegmentSpan { span, entry, .. } = self.split_off(first, selector);
            let Some(chunks) = selector.chunks(&entry.segment) else {
                skipped += 1;
                continue;
            };
            let is_resident =
                chunks.iter().all(|&at| entry.segment.chunks[at as usize].is_resident());
            if is_resident { resident.push_back(span) } else { spilled.push_back(span) }
        }
        let resident_count = resident.len();
        let spilled_count = spilled.len();
        // Whichever list has the larger share left goes next.
        let mixed = std::iter::from_fn(|| {
            let from_memory = !resident.is_empty()
                && resident.len() * spilled_count >= spilled.len() * resident_count;
            if from_memory { resident.pop_front() } else { spilled.pop_front() }
        });
        let unsorted = std::mem::take(&mut self.spans);
        self.spans.reserve_exact(resident_count + spilled_count + unsorted.len() + dropped.len());
        self.spans.extend(mixed.chain(unsorted).chain(dropped));
        skipped
    }

    pub fn held_bytes(&self, loss: Loss) -> usize {
        if self.held_loss == Some(loss) { self.held_bytes.load(Relaxed) } else { 0 }
    }

    /// Lets go of the trees and versions that keep memory from being freed, if that is such a loss. All
    /// the spans that were split off must be pending again.
    pub fn give_back(&mut self, loss: Loss) {
        if self.held_loss.take_if(|held_loss| *held_loss == loss).is_none() {
            return;
        }
        let spans = self.spans.iter_mut().enumerate();
        for (_, span) in spans.take_while(|(at, span)| *at == 0 || span.tree.is_some()) {
            span.tree = None;
            span.hold = None;
            span.partition.list_if_possible();
        }
    }
}
