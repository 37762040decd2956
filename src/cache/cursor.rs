//! Walking through the segments of some partitions, pinning what a reader needs of each, and
//! reading ahead. Every scan, iterator of blocks, export and compaction reads through a
//! [`SegmentCursor`].
//!
//! The rows to be read move through three stages:
//!
//! 1. **Pending.** Segments are split off the front of the [`PendingRows`] one at a time,
//!    and the reader's [`ChunkSelector`] picks their chunks or skips them.
//! 2. **Ahead.** While they fit in the read-ahead window, segments get a `Fetch`, which keeps their
//!    resident chunks in memory and has the store's threads load the others.
//! 3. **Current.** The reader waits for this segment's chunks, and gets them as a
//!    [`PinnedSegment`].
//!
//! Two failures are worked around. If the current segment cannot be loaded while others are held
//! ahead, the cursor lets go of those, stops reading ahead and tries again. If a chunk is damaged
//! and the dataset can rebuild, it reads that segment's rows from the rebuilt tree, or the rest of the
//! partition if the damage is in its index. Those rows get only one repair. Other spans keep the tree
//! that they have, until they meet damage themselves.
//!
//! Between calls it can [give back](Pausable) all that it holds, by making those segments pending
//! again. As a last resort it also lets go of the trees of droppable partitions, so that those can be
//! dropped, and goes on at the same row once they are rebuilt.
//!
//! A cursor belongs to one reader and has no lock. It waits for loads as its [`Wait`] says: by
//! blocking, or by returning `Pending` until the thread that does the load wakes it. A rebuild
//! always blocks, and is started only for the current segment, never to read ahead. So is paging in
//! a node of the index.

use super::index::InMemoryOnly;
use super::partition::{Partition, PartitionSnapshot};
use super::partition_list::PartitionList;
use super::pending_rows::{ChunkSelector, PendingRows, SegmentSpan};
use super::segment::{Segment, SegmentEntry};
use super::segment_tree::SegmentTree;
use crate::account::Account;
use crate::account::Charge;
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{Attempt, Fetch, Loss, Pausable, Pin, ReadAheadWindow, Reporting, Terms};
use crate::sync::{Wait, blocking};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, ready};

/// The most segments that are held ahead, however small they are.
const MAX_SEGMENTS_AHEAD: usize = 256;
/// The most segments that are skipped in one step, so that a future is never busy for long.
const MAX_SKIPS_PER_STEP: usize = 1024;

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
    segment: SegmentSpan,
    /// The memory that the segment's pins hold.
    pub pinned_bytes: usize,
}

#[cfg(feature = "arrow")]
impl Bookmark {
    /// The segment's entry, and the position in the partition of its first live row.
    pub fn entry(&self) -> (&SegmentEntry, u64) {
        (&self.segment.entry, self.segment.start)
    }
}

/// A reader's place in the segments of some partitions.
pub(crate) struct SegmentCursor<S> {
    pub selector: S,
    pub counts: CursorCounts,
    /// What has not been fetched yet.
    pending: PendingRows,
    /// The one-segment span that the reader is waiting for, and the memory that its chunks take.
    current: Option<((SegmentSpan, usize), Fetch)>,
    /// The one-segment spans after the current one, each with the memory that its chunks take.
    ahead: VecDeque<(SegmentSpan, usize)>,
    /// The fetch of each span in `ahead`. They are kept apart so that one load can take a slice of
    /// them.
    fetches: VecDeque<Fetch>,
    /// The sum of the bytes in `ahead`.
    bytes_ahead: usize,
    /// If set, no more segments may be held ahead than have been read since `counts.read` was this.
    ramp_start: Option<u64>,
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
        partitions: impl Into<PartitionList>,
        selector: S,
        payer: &Account,
    ) -> Result<Self> {
        let pending = PendingRows::new(partitions.into());
        let charge = payer.charge(pending.heap_bytes())?;
        Ok(Self {
            pending,
            selector,
            counts: CursorCounts::default(),
            ramp_start: None,
            current: None,
            ahead: VecDeque::new(),
            fetches: VecDeque::new(),
            bytes_ahead: 0,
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
        let account = snapshot.partition.dataset().account();
        let pending = PendingRows::of_snapshot(snapshot.clone(), rows);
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

    /// Reorders a walk that has not begun, to spread the spilled segments evenly among the resident
    /// ones, so that the disk and the processor both stay busy.
    pub fn interleave(&mut self, payer: &Account) -> Result<()> {
        self.counts.skipped += self.pending.interleave(&self.selector);
        payer.resize_charge(&mut self.charge, self.pending.heap_bytes())
    }

    /// Leaves out all but the first `rows` rows, in a walk that has not begun.
    pub fn truncate(&mut self, rows: u64) {
        self.pending.truncate(rows);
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
        self.pending = PendingRows::new(vec![partition].into());
    }

    /// Gives the first pending span its tree, as when the last step has found that missing.
    pub fn supply_tree(&mut self, tree: Arc<SegmentTree>) {
        self.pending.supply_tree(tree);
    }

    /// Makes the rows of the last segment pending again, but for so many of its first live rows. Some
    /// must be left.
    pub fn hand_back(&mut self, bookmark: Bookmark, rows_passed: usize) {
        let SegmentSpan { mut span, start, .. } = bookmark.segment;
        span.rows.start = span.rows.start.max(start + rows_passed as u64);
        self.make_all_pending();
        self.pending.push_front(span);
        self.counts.read -= 1;
        self.ramp_up_read_ahead();
    }

    /// Ends the walk, and lets go of everything.
    pub fn close(&mut self) {
        self.current = None;
        self.window = None;
        self.pending = PendingRows::default();
        self.ahead.clear();
        self.fetches.clear();
        self.bytes_ahead = 0;
        self.charge.shrink_to(0);
    }

    /// Goes on to the next segment. After an error the cursor is where it was, and can try again.
    pub fn step(&mut self, wait: Wait<'_>) -> Poll<Result<Reached<(PinnedSegment, Bookmark)>>> {
        loop {
            while self.current.is_none() {
                match self.choose_current() {
                    Ok(true) => break,
                    Ok(false) => {}
                    Err(error) => {
                        return Poll::Ready(self.work_around(error).map(Reached::MissingTree));
                    }
                }
                // A long run of skipped segments must not hog a future's executor. `give_way` wakes
                // the task at once and returns `Pending`, so that other tasks get a turn. For a
                // blocking reader it does nothing.
                ready!(wait.give_way());
            }
            if self.is_read_ahead_off {
                ready!(self.give_up_read_ahead(wait));
            }
            let Some((_, fetch)) = &mut self.current else {
                let dropped = self.pending.first_span().map(|span| span.partition.clone());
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
            let ((segment, pinned_bytes), _) = self.current.take().expect("just read");
            self.counts.read += 1;
            let SegmentSpan { ref span, ref entry, start } = segment;
            let rows = (span.rows.start - start) as usize..(span.rows.end - start) as usize;
            let pinned = PinnedSegment { entry: entry.clone(), start, pins, rows };
            return Poll::Ready(Ok(Reached::Item((pinned, Bookmark { segment, pinned_bytes }))));
        }
    }

    /// Makes the current segment pending again after a load has failed, with nothing held ahead.
    /// Gives the error back, unless it is damage that a rebuild may mend.
    fn work_around(&mut self, error: Error) -> Result<MissingTree> {
        self.make_all_pending();
        // With no tree, the damage is in the directory.
        let span =
            self.pending.first_span().filter(|span| span.tree.is_some() && !span.was_repaired);
        let Some(span) = span.filter(|_| error.kind() == ErrorKind::Corrupt) else {
            return Err(error);
        };
        // The rebuilt tree may be cut into segments differently, so these rows will be split again.
        // Each piece inherits the mark, so that a disk which damages every rebuild ends the walk.
        span.was_repaired = true;
        let damage = span.tree.take().map(|damaged| (damaged, error));
        Ok(MissingTree { partition: span.partition.clone(), damage })
    }

    /// Picks the next segment to wait for, and tops up the read-ahead. At the end of the walk, and
    /// at a dropped partition, it leaves `current` empty. Returns `false` if it has only skipped
    /// segments, and must be called again.
    fn choose_current(&mut self) -> Result<bool> {
        self.current = self.ahead.pop_front().zip(self.fetches.pop_front());
        self.bytes_ahead -= self.current.as_ref().map_or(0, |((_, bytes), _)| *bytes);
        let skip_limit = self.counts.skipped + MAX_SKIPS_PER_STEP as u64;
        while self.current.is_none() {
            if self.counts.skipped == skip_limit {
                return Ok(false);
            }
            let first = self.pending.first_segment(&self.selector, self.terms)?;
            let Some(first) = first else { return Ok(true) };
            let span = self.pending.split_off(first, &self.selector);
            let segment = &span.entry.segment;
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
        Ok(true)
    }

    /// Makes the segments that are held pending again. A load that has begun goes on without us.
    fn make_all_pending(&mut self) {
        let current = self.current.take().map(|(segment, _)| segment);
        for (segment, _) in self.ahead.drain(..).rev().chain(current) {
            self.pending.push_front(segment.span);
        }
        self.fetches.clear();
        self.bytes_ahead = 0;
        self.window = None;
        // What is read ahead may well be taken back again.
        self.ramp_up_read_ahead();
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
            && let Ok(Some(first)) = self.pending.first_segment(&self.selector, InMemoryOnly)
        {
            let segment = &first.0.segment;
            let Some(chunks) = self.selector.chunks(segment) else {
                self.counts.skipped += 1;
                self.pending.split_off(first, &self.selector);
                continue;
            };
            let bytes = memory_bytes(segment, &chunks);
            // A lone segment may be a little larger than the window.
            let allowed = if self.ahead.is_empty() { window + window / 4 } else { window };
            if self.bytes_ahead + bytes > allowed {
                break;
            }
            self.fetches.push_back(start_fetch(segment, &chunks, &mut self.counts));
            let span = self.pending.split_off(first, &self.selector);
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
            if let Some((SegmentSpan { span, .. }, bytes)) = self.ahead.pop_back() {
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
        let segment_bytes = if loss == Loss::Time { current_bytes + self.bytes_ahead } else { 0 };
        segment_bytes + self.pending.held_bytes(loss)
    }

    fn give_back(&mut self, loss: Loss) {
        self.make_all_pending();
        self.pending.give_back(loss);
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
