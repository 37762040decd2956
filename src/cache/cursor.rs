//! Walking through the segments of some partitions, pinning what a reader needs of each, and
//! reading ahead. Every scan, iterator of blocks, export and compaction reads through a
//! [`SegmentCursor`].
//!
//! The rows to be read move through three stages:
//!
//! 1. **Pending.** At first there is one [`Span`] for each partition. Segments are split off the
//!    front one at a time, and the reader's [`ChunkSelector`] picks their chunks or skips them.
//! 2. **Ahead.** While they fit in the read-ahead window, segments get a `Fetch`, which keeps their
//!    resident chunks in memory and has the store's threads load the others.
//! 3. **Current.** The reader waits for this segment's chunks, and gets them as a
//!    [`PinnedSegment`].
//!
//! Two failures are worked around. If the current segment cannot be loaded while others are held
//! ahead, the cursor lets go of those, stops reading ahead and tries again. If a chunk is damaged
//! and the dataset can rebuild, it reads that segment's rows from the rebuilt tree. Other spans
//! keep the tree that they have, until they meet damage themselves.
//!
//! Between calls it can [give back](Pausable) all that it holds, by making those segments pending
//! again. As a last resort it also lets go of the trees of droppable partitions, so that those can be
//! dropped, and goes on at the same row once they are rebuilt.
//!
//! A cursor belongs to one reader and has no lock. It waits for loads as its [`Wait`] says: by
//! blocking, or by returning `Pending` until the thread that does the load wakes it. A rebuild
//! always blocks, and is started only for the current segment, never to read ahead.

use super::partition::{Partition, PartitionSnapshot};
use super::segment::{Segment, SegmentEntry};
use super::segment_tree::SegmentTree;
use crate::account::Account;
use crate::account::Charge;
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{
    Attempt, Fetch, Loss, Pausable, Pin, ReadAheadWindow, Reporting, Stepper, Terms,
};
use crate::sync::{Wait, blocking};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, ready};

/// The most segments that are held ahead, however small they are.
const MAX_SEGMENTS_AHEAD: usize = 256;
/// The most segments that are skipped in one step, so that a future is never busy for long.
const MAX_SKIPS_PER_STEP: usize = 1024;

/// What a cursor is charged for each partition.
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

/// What a walk has done so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct CursorCounts {
    /// Segments that the selector has ruled out.
    pub skipped: u64,
    /// Segments that the reader has been given.
    pub read: u64,
    /// The length of the chunks that were not resident when they were asked for. A chunk can count
    /// twice, as when its read-ahead is given up and it is evicted before its turn.
    pub disk_bytes: u64,
}

/// A segment, with the selected chunks in memory.
pub(crate) struct PinnedSegment {
    pub entry: SegmentEntry,
    /// The position in the partition of its first live row.
    pub start: u64,
    /// A pin for each selected chunk, in the selector's order.
    pub pins: Vec<Pin>,
    /// Which of the segment's live rows to read, counted from its first. That is all of them,
    /// unless the reader has asked for fewer, or the walk has moved to a rebuilt tree whose
    /// segments start at other rows.
    pub rows: Range<usize>,
}

/// How far one step of a walk has got.
pub(crate) enum Reached<T> {
    Item(T),
    /// The next partition must be rebuilt first. That runs the caller's code, so it is no part of a step.
    MissingTree(MissingTree),
    End,
}

impl<T> Reached<T> {
    pub fn map<U>(self, map: impl FnOnce(T) -> U) -> Reached<U> {
        match self {
            Self::Item(item) => Reached::Item(map(item)),
            Self::MissingTree(missing) => Reached::MissingTree(missing),
            Self::End => Reached::End,
        }
    }
}

/// Runs a blocking reader's `step` until it gives an item, and rebuilds a partition that is missing
/// between two steps. Returns `None` at the end of the walk.
pub(crate) fn step_or_rebuild<T: Pausable, S: ChunkSelector, R>(
    reader: &mut Stepper<T>,
    cursor_of: fn(&mut T) -> &mut SegmentCursor<S>,
    mut step: impl FnMut(&mut T, Attempt) -> Result<Reached<R>>,
) -> Result<Option<R>> {
    loop {
        match reader.step_blocking(&mut step)? {
            Reached::Item(item) => return Ok(Some(item)),
            Reached::MissingTree(missing) => {
                let tree = missing.rebuild()?;
                reader.change(|state| cursor_of(state).supply_tree(tree));
            }
            Reached::End => return Ok(None),
        }
    }
}

/// A partition that has been dropped, or found damaged.
pub(crate) struct MissingTree {
    partition: Partition,
    /// The tree that could not be read, and why.
    damage: Option<(Arc<SegmentTree>, Error)>,
}

impl MissingTree {
    /// The tree to [go on with](SegmentCursor::supply_tree). Blocks.
    pub fn rebuild(self) -> Result<Arc<SegmentTree>> {
        match self.damage {
            Some((damaged, error)) => self.partition.repair(damaged, error),
            None => self.partition.tree_or_rebuild(),
        }
    }
}

/// Lets a reader [hand back](SegmentCursor::hand_back) the rows of a segment that it has not read.
pub(crate) struct Bookmark {
    span: Span,
    /// The memory that the segment's pins hold.
    pub pinned_bytes: usize,
}

#[cfg(feature = "arrow")]
impl Bookmark {
    /// The segment's entry, and the position in the partition of its first live row.
    pub fn entry(&self) -> (&SegmentEntry, u64) {
        let (entry, positions) = self.span.first_entry();
        (entry, positions.start)
    }
}

/// Consecutive rows of one partition that are still to be read. Never empty.
#[derive(Clone)]
struct Span {
    partition: Partition,
    /// Holding the tree keeps the partition from being dropped, so it is taken late: when the
    /// reader, the read-ahead or `interleave` gets here. A snapshot's span has it from the start.
    tree: Option<Arc<SegmentTree>>,
    /// Positions among the partition's live rows.
    rows: Range<u64>,
    /// Whether these rows have met damage once already. A second failure ends the walk.
    was_repaired: bool,
}

impl Span {
    /// A partition's rows, from the first that `selector` needs.
    fn needed_of(partition: Partition, selector: &impl ChunkSelector) -> Option<Self> {
        let rows = selector.first_row(partition.index(), 0)?..partition.rows();
        (!rows.is_empty()).then_some(Self { rows, partition, tree: None, was_repaired: false })
    }

    fn is_droppable(&self) -> bool {
        self.partition.version.drop_key().is_some()
    }

    /// The entry that has the span's first row, and that entry's positions. The span must have its
    /// tree.
    fn first_entry(&self) -> (&SegmentEntry, Range<u64>) {
        self.tree.as_ref().expect("taken before the span is read").locate(self.rows.start)
    }
}

/// A reader's place in the segments of some partitions.
pub(crate) struct SegmentCursor<S> {
    pub selector: S,
    pub counts: CursorCounts,
    /// What has not been fetched yet, in the order of reading.
    pending: VecDeque<Span>,
    /// The one-segment span that the reader is waiting for, and the memory that its chunks take.
    current: Option<((Span, usize), Fetch)>,
    /// The one-segment spans after the current one, each with the memory that its chunks take.
    ahead: VecDeque<(Span, usize)>,
    /// The fetch of each span in `ahead`. They are kept apart so that one load can take a slice of
    /// them.
    fetches: VecDeque<Fetch>,
    /// The sum of the bytes in `ahead`.
    bytes_ahead: usize,
    /// If set, no more segments may be held ahead than have been read since `counts.read` was this.
    ramp_start: Option<u64>,
    /// At least the memory of the droppable partitions whose trees the spans hold.
    droppable_bytes: usize,
    /// Set for good if the current segment fails to load while others are held ahead, and from the
    /// start in a cursor that does not read ahead.
    is_read_ahead_off: bool,
    /// The account that the chunks are charged to.
    account: Account,
    /// This cursor's share of the store's allowance for reading ahead. It is opened at the first
    /// segment, whose size it needs.
    window: Option<ReadAheadWindow>,
    /// The terms on which it asks for memory, which are its payer's.
    terms: Terms,
    /// Pays for the spans.
    charge: Charge,
}

impl<S: ChunkSelector> SegmentCursor<S> {
    /// A cursor over `partitions`, of the dataset that has `account`. `payer` pays for the cursor
    /// itself.
    pub fn new(
        account: &Account,
        partitions: Vec<Partition>,
        selector: S,
        payer: &Account,
    ) -> Result<Self> {
        let charge = payer.charge(partitions.len() * SPAN_BYTES)?;
        let needed = |partition| Span::needed_of(partition, &selector);
        Ok(Self {
            pending: partitions.into_iter().filter_map(needed).collect(),
            selector,
            counts: CursorCounts::default(),
            ramp_start: None,
            current: None,
            ahead: VecDeque::new(),
            fetches: VecDeque::new(),
            bytes_ahead: 0,
            droppable_bytes: 0,
            is_read_ahead_off: false,
            account: account.clone(),
            window: None,
            terms: payer.terms(),
            charge,
        })
    }

    /// A cursor over some rows of the snapshot's tree, even if a compaction has replaced that
    /// since. Rows of a damaged segment may still come from a rebuilt tree. It does not read ahead.
    pub fn over_snapshot(
        snapshot: &PartitionSnapshot,
        rows: Range<u64>,
        selector: S,
        payer: &Account,
    ) -> Result<Self> {
        let PartitionSnapshot { partition, tree } = snapshot.clone();
        let account = snapshot.partition.dataset().account();
        let span = Span { partition, tree: Some(tree), rows, was_repaired: false };
        let pending = VecDeque::from_iter(Some(span).filter(|span| !span.rows.is_empty()));
        Ok(Self {
            pending,
            is_read_ahead_off: true,
            ..Self::new(account, Vec::new(), selector, payer)?
        })
    }

    /// Turns reading ahead on or off, before the walk has begun.
    pub fn reading_ahead(self, reads_ahead: bool) -> Self {
        Self { is_read_ahead_off: !reads_ahead, ..self }
    }

    /// Reorders the walk to spread the spilled segments evenly among the resident ones, so that the
    /// disk and the processor both stay busy. Dropped partitions come last.
    pub fn interleave(&mut self, payer: &Account) -> Result<()> {
        let mut resident = VecDeque::new();
        let mut spilled = VecDeque::new();
        let mut dropped = Vec::new();
        while !self.pending.is_empty() {
            let Some(span) = self.split_off_segment() else {
                dropped.extend(self.pending.pop_front());
                continue;
            };
            let segment = &span.first_entry().0.segment;
            let Some(chunks) = self.selector.chunks(segment) else {
                self.counts.skipped += 1;
                continue;
            };
            let is_resident = chunks.iter().all(|&at| segment.chunks[at as usize].is_resident());
            if is_resident { resident.push_back(span) } else { spilled.push_back(span) }
        }
        let resident_count = resident.len();
        let spilled_count = spilled.len();
        // There is a span for each segment from here on, where there was one for each partition.
        let spans = resident_count + spilled_count + dropped.len();
        payer.resize_charge(&mut self.charge, spans * SPAN_BYTES)?;
        // Whichever list has the larger share left goes next.
        let mixed = std::iter::from_fn(|| {
            let from_memory = !resident.is_empty()
                && resident.len() * spilled_count >= spilled.len() * resident_count;
            if from_memory { resident.pop_front() } else { spilled.pop_front() }
        });
        self.pending.reserve_exact(spans);
        self.pending.extend(mixed.chain(dropped));
        Ok(())
    }

    /// Leaves out all but the first `rows` rows, in a walk that has not begun.
    pub fn truncate(&mut self, mut rows: u64) {
        self.pending.retain_mut(|span| {
            let kept = rows.min(span.rows.end - span.rows.start);
            span.rows.end = span.rows.start + kept;
            rows -= kept;
            kept > 0
        });
    }

    /// Holds no more segments ahead than have been read, so that a reader which may stop at any
    /// time wastes at most as many loads as it has used.
    pub fn ramp_up_read_ahead(&mut self) {
        self.ramp_start = Some(self.counts.read);
    }

    /// Has the cursor ask for the memory of its loads quietly, as a reader that takes steps must.
    pub fn for_steps(self) -> Self {
        Self { terms: self.terms.reporting(Reporting::Never), ..self }
    }

    /// Lets go of all that is held, and never reads ahead again, so that a step needs the least.
    pub fn stop_reading_ahead(&mut self) {
        self.give_back(Loss::Time);
        self.is_read_ahead_off = true;
    }

    /// As [`step`](Self::step), for one attempt of a reader that only ever blocks.
    pub fn step_blocking(
        &mut self,
        attempt: Attempt,
    ) -> Result<Reached<(PinnedSegment, Bookmark)>> {
        if attempt != Attempt::InCompany {
            self.stop_reading_ahead();
        }
        blocking(|wait| self.step(wait))
    }

    /// Has a walk that has come to its end go on through another partition of the dataset.
    #[cfg(feature = "arrow")]
    pub fn walk_on_through(&mut self, partition: Partition) {
        self.pending.extend(Span::needed_of(partition, &self.selector));
    }

    /// Gives the first pending span its tree, as when the last step has found that missing.
    pub fn supply_tree(&mut self, tree: Arc<SegmentTree>) {
        let span = &mut self.pending[0];
        if span.is_droppable() {
            // The totals leave out shared chunks and the rounding to pages, so they are doubled.
            let totals = tree.totals();
            self.droppable_bytes += 2 * (totals.own_bytes as usize + totals.heap_bytes);
        }
        span.tree = Some(tree);
    }

    /// Makes the rows of the last segment pending again, but for so many of its first live rows. Some
    /// must be left.
    pub fn hand_back(&mut self, Bookmark { mut span, .. }: Bookmark, rows_passed: usize) {
        self.give_back(Loss::Time);
        let position = span.first_entry().1.start + rows_passed as u64;
        span.rows.start = span.rows.start.max(position);
        self.pending.push_front(span);
        self.counts.read -= 1;
        self.ramp_up_read_ahead();
    }

    /// Ends the walk, and lets go of everything.
    pub fn close(&mut self) {
        self.current = None;
        self.window = None;
        self.pending = VecDeque::new();
        self.ahead.clear();
        self.fetches.clear();
        self.bytes_ahead = 0;
        self.droppable_bytes = 0;
        self.charge.shrink_to(0);
    }

    /// Goes on to the next segment. After an error the cursor is where it was, and can try again.
    pub fn step(&mut self, wait: Wait<'_>) -> Poll<Result<Reached<(PinnedSegment, Bookmark)>>> {
        loop {
            while self.current.is_none() && !self.choose_current() {
                // A long run of skipped segments must not hog a future's executor. `give_way` wakes
                // the task at once and returns `Pending`, so that other tasks get a turn. For a
                // blocking reader it does nothing.
                ready!(wait.give_way());
            }
            if self.is_read_ahead_off {
                ready!(self.give_up_read_ahead(wait));
            }
            let Some((_, fetch)) = &mut self.current else {
                let dropped = self.pending.front().map(|span| span.partition.clone());
                let missing = dropped.map(|partition| MissingTree { partition, damage: None });
                return Poll::Ready(Ok(missing.map_or(Reached::End, Reached::MissingTree)));
            };
            // While segments are held ahead a refusal is not final, since we can let go of those.
            // The quieter of this and the cursor's terms wins, so `Always` leaves those as they are.
            let reporting =
                if self.ahead.is_empty() { Reporting::Always } else { Reporting::Never };
            let pins = ready!(fetch.pins(self.terms.reporting(reporting), wait));
            if pins.is_err() && !self.ahead.is_empty() {
                // The segments held ahead may be all that could have been evicted for this one.
                self.is_read_ahead_off = true;
                continue;
            }
            let pins = match pins {
                Ok(pins) => pins,
                Err(error) => {
                    return Poll::Ready(self.work_around(error).map(Reached::MissingTree));
                }
            };
            let ((span, pinned_bytes), _) = self.current.take().expect("just read");
            self.counts.read += 1;
            let (entry, Range { start, .. }) = span.first_entry();
            let rows = (span.rows.start - start) as usize..(span.rows.end - start) as usize;
            let segment = PinnedSegment { entry: entry.clone(), start, pins, rows };
            return Poll::Ready(Ok(Reached::Item((segment, Bookmark { span, pinned_bytes }))));
        }
    }

    /// Makes the current segment pending again after its load has failed, with nothing held ahead.
    /// Gives the error back, unless it is damage that a rebuild may mend.
    fn work_around(&mut self, error: Error) -> Result<MissingTree> {
        self.give_back(Loss::Time);
        let span = &mut self.pending[0];
        if error.kind() != ErrorKind::Corrupt || span.was_repaired {
            return Err(error);
        }
        // The rebuilt tree may be cut into segments differently, so these rows will be split again.
        span.was_repaired = true;
        let damage = span.tree.take().map(|damaged| (damaged, error));
        Ok(MissingTree { partition: span.partition.clone(), damage })
    }

    /// Picks the next segment to wait for, and tops up the read-ahead. At the end of the walk, and
    /// at a dropped partition, it leaves `current` empty. Returns `false` if it has only skipped
    /// segments, and must be called again.
    fn choose_current(&mut self) -> bool {
        self.current = self.ahead.pop_front().zip(self.fetches.pop_front());
        self.bytes_ahead -= self.current.as_ref().map_or(0, |((_, bytes), _)| *bytes);
        let skip_limit = self.counts.skipped + MAX_SKIPS_PER_STEP as u64;
        while self.current.is_none() {
            if self.counts.skipped == skip_limit {
                return false;
            }
            let Some(span) = self.split_off_segment() else { return true };
            let segment = &span.first_entry().0.segment;
            let Some(chunks) = self.selector.chunks(segment) else {
                self.counts.skipped += 1;
                continue;
            };
            let bytes = memory_bytes(segment, &chunks);
            self.window.get_or_insert_with(|| self.account.open_read_ahead_window(bytes));
            let fetch = start_fetch(segment, &chunks, &mut self.counts);
            self.current = Some(((span, bytes), fetch));
        }
        while self.read_ahead(skip_limit) {}
        true
    }

    /// The first pending span, with its tree taken. `None` if there is none, or its partition is
    /// dropped.
    fn front_with_tree(&mut self) -> Option<&mut Span> {
        let span = self.pending.front()?;
        if span.tree.is_none() {
            self.supply_tree(span.partition.read_tree_if_present()?);
        }
        self.pending.front_mut()
    }

    /// Splits the rows of one segment off the first pending span, and moves that span on to the
    /// next row that the selector wants. `None` as for `front_with_tree`.
    fn split_off_segment(&mut self) -> Option<Span> {
        self.front_with_tree()?;
        let rest = &mut self.pending[0];
        let end = rest.first_entry().1.end.min(rest.rows.end);
        let next = self.selector.first_row(rest.partition.index(), end);
        let Some(next) = next.filter(|&next| next < rest.rows.end) else {
            rest.rows.end = end;
            return self.pending.pop_front();
        };
        let rows = std::mem::replace(&mut rest.rows.start, next)..end;
        Some(Span { rows, ..rest.clone() })
    }

    /// Asks for half a window of segments in one load, if that much of the window is free. Loads of
    /// that size keep the disk's requests large. Returns whether it has added a segment.
    fn read_ahead(&mut self, skip_limit: u64) -> bool {
        let read_on_ramp = self.ramp_start.map_or(u64::MAX, |start| self.counts.read - start);
        let max_segments = read_on_ramp.min(MAX_SEGMENTS_AHEAD as u64) as usize;
        let window = self.window.as_ref().map_or(0, ReadAheadWindow::read_ahead);
        if window == 0
            || self.is_read_ahead_off
            || self.bytes_ahead > window / 2
            || self.ahead.len() > max_segments / 2
        {
            return false;
        }
        let first_new = self.ahead.len();
        let goal = self.bytes_ahead + window / 2;
        while self.bytes_ahead < goal
            && self.ahead.len() < max_segments
            && self.counts.skipped < skip_limit
            && self.front_with_tree().is_some()
        {
            let segment = &self.pending[0].first_entry().0.segment;
            let Some(chunks) = self.selector.chunks(segment) else {
                self.counts.skipped += 1;
                self.split_off_segment();
                continue;
            };
            let bytes = memory_bytes(segment, &chunks);
            // A lone segment may be a little larger than the window.
            let allowed = if self.ahead.is_empty() { window + window / 4 } else { window };
            if self.bytes_ahead + bytes > allowed {
                break;
            }
            self.fetches.push_back(start_fetch(segment, &chunks, &mut self.counts));
            let span = self.split_off_segment().expect("it has its tree");
            self.ahead.push_back((span, bytes));
            self.bytes_ahead += bytes;
        }
        Fetch::read_ahead(&mut self.fetches.make_contiguous()[first_new..]);
        self.ahead.len() > first_new
    }

    /// Moves the segments that are held ahead back to `pending`. It waits for their loads to end,
    /// since a load that is under way keeps its chunks from being evicted.
    fn give_up_read_ahead(&mut self, wait: Wait<'_>) -> Poll<()> {
        while let Some(fetch) = self.fetches.back_mut() {
            let _ = ready!(fetch.settle(wait));
            self.fetches.pop_back();
            if let Some((span, bytes)) = self.ahead.pop_back() {
                self.bytes_ahead -= bytes;
                self.pending.push_front(span);
            }
        }
        Poll::Ready(())
    }
}

impl<S: ChunkSelector> Pausable for SegmentCursor<S> {
    fn held_bytes(&self, loss: Loss) -> usize {
        let current_bytes = self.current.as_ref().map_or(0, |((_, bytes), _)| *bytes);
        match loss {
            Loss::Time => current_bytes + self.bytes_ahead,
            Loss::Compression => 0,
            Loss::Rebuild => self.droppable_bytes,
        }
    }

    /// Makes the segments that are held pending again. A load that has begun goes on without us.
    fn give_back(&mut self, loss: Loss) {
        let current = self.current.take().map(|(span, _)| span);
        for (span, _) in self.ahead.drain(..).rev().chain(current) {
            self.pending.push_front(span);
        }
        self.fetches.clear();
        self.bytes_ahead = 0;
        self.window = None;
        // What is read ahead may well be taken back again.
        self.ramp_up_read_ahead();
        if loss == Loss::Rebuild && std::mem::take(&mut self.droppable_bytes) > 0 {
            // The spans that have a tree come first, though the very first may be under repair.
            let spans = self.pending.iter_mut().enumerate();
            for (_, span) in spans.take_while(|(at, span)| *at == 0 || span.tree.is_some()) {
                span.tree = None;
            }
        }
    }
}

/// The most memory that these chunks keep resident, which can be many times their length.
fn memory_bytes(segment: &Segment, chunks: &[u32]) -> usize {
    chunks.iter().map(|&chunk| segment.chunks[chunk as usize].page_bytes()).sum()
}

/// Starts holding these chunks, and counts those that will have to come from the disk.
fn start_fetch(segment: &Segment, chunks: &[u32], counts: &mut CursorCounts) -> Fetch {
    let chunks = chunks.iter().map(|&chunk| &segment.chunks[chunk as usize]);
    let fetch = Fetch::new(chunks.clone());
    // Counted after the fetch exists, since from then on a resident chunk stays resident.
    counts.disk_bytes +=
        chunks.filter(|it| !it.is_resident()).map(|it| it.len() as u64).sum::<u64>();
    fetch
}
