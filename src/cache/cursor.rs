//! Walking through segments, pinning what a reader needs of each, and reading ahead.

use super::partition::{Partition, PartitionSnapshot};
use super::segment::{Segment, SegmentEntry};
use super::segment_tree::SegmentTree;
use crate::account::Account;
use crate::account::Charge;
use crate::error::Result;
use crate::pool::{Fetch, Pin, ReadAheadWindow, Reporting, Terms};
use crate::sync::Wait;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, ready};

/// The most segments that are held ahead, however small they are.
const MAX_AHEAD: usize = 256;
/// The most segments that are skipped in one step, so that a future is never busy for long.
const MAX_SKIPS: usize = 1024;

/// What a cursor is charged for each partition.
pub(super) const SPAN_BYTES: usize = size_of::<Span>();

/// Which segments a reader needs, and which of their chunks.
pub(crate) trait ChunkSelector {
    /// Ascending indexes into `segment.chunks`, or `None` to skip the segment.
    fn chunks(&self, segment: &Segment) -> Option<Vec<u32>>;

    /// The first row at or after `from` that is needed of the partition with this index. The walk
    /// goes straight there.
    fn first_row(&self, _partition: usize, from: u64) -> Option<u64> {
        Some(from)
    }
}

/// All of them.
impl ChunkSelector for () {
    fn chunks(&self, segment: &Segment) -> Option<Vec<u32>> {
        Some((0..segment.chunks.len() as u32).collect())
    }
}

/// What a walk has done so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub skipped: u64,
    pub read: u64,
    /// Of the chunks that were not resident when they were asked for.
    pub disk_bytes: u64,
}

/// A segment, with the selected chunks in memory.
pub(crate) struct PinnedSegment {
    pub entry: SegmentEntry,
    /// The position in the partition of its first live row.
    pub start: u64,
    /// In the order that they were selected in.
    pub pins: Vec<Pin>,
    /// The live rows to read, by rank: all, unless the reader has asked for fewer or the walk has moved to a
    /// rebuilt body that is cut elsewhere.
    pub rows: Range<usize>,
}

/// Rows that are still to be read. Never empty.
#[derive(Clone)]
struct Span {
    partition: Partition,
    /// Taken only when the walk gets here, so that until then the partition may be dropped.
    tree: Option<Arc<SegmentTree>>,
    rows: Range<u64>,
    repaired: bool,
}

impl Span {
    /// The segment of the first row, and that segment's rows. The span must have its body.
    fn first(&self) -> (&SegmentEntry, Range<u64>) {
        self.tree.as_ref().expect("taken before the span is read").locate(self.rows.start)
    }
}

pub(crate) struct SegmentCursor<S> {
    pub selector: S,
    pub counts: Counts,
    pending: VecDeque<Span>,
    /// The one-segment span that the reader is waiting for.
    due: Option<(Span, Fetch)>,
    /// Those after it, with their selected bytes, and a fetch for each.
    ahead: VecDeque<(Span, usize)>,
    fetches: VecDeque<Fetch>,
    bytes_ahead: usize,
    /// Whether no more segments may be held ahead than have been read.
    wary: bool,
    /// Set for good once a load has failed.
    retreated: bool,
    /// The account of the chunks.
    account: Account,
    /// Opened at the first segment.
    window: Option<ReadAheadWindow>,
    /// The terms on which it asks for memory, which are its payer's.
    terms: Terms,
    charge: Charge,
}

impl<S: ChunkSelector> SegmentCursor<S> {
    /// Over partitions of the dataset that has `account`. `payer` pays for the cursor itself.
    pub fn new(
        account: &Account,
        partitions: Vec<Partition>,
        selector: S,
        payer: &Account,
    ) -> Result<Self> {
        let charge = payer.charge(partitions.len() * SPAN_BYTES)?;
        let needed = |partition: Partition| {
            let rows = selector.first_row(partition.index(), 0)?..partition.rows();
            (!rows.is_empty()).then_some(Span { rows, partition, tree: None, repaired: false })
        };
        Ok(Self {
            pending: partitions.into_iter().filter_map(needed).collect(),
            selector,
            counts: Counts::default(),
            wary: false,
            due: None,
            ahead: VecDeque::new(),
            fetches: VecDeque::new(),
            bytes_ahead: 0,
            retreated: false,
            account: account.clone(),
            window: None,
            terms: payer.terms(),
            charge,
        })
    }

    /// Over some rows of exactly these segments, with no reading ahead.
    pub fn over_snapshot(
        held: &PartitionSnapshot,
        rows: Range<u64>,
        selector: S,
        payer: &Account,
    ) -> Result<Self> {
        let (PartitionSnapshot { partition, tree }, account) =
            (held.clone(), held.partition.dataset().account());
        let span = Span { partition, tree: Some(tree), rows, repaired: false };
        let pending = VecDeque::from_iter(Some(span).filter(|span| !span.rows.is_empty()));
        Ok(Self { pending, retreated: true, ..Self::new(account, Vec::new(), selector, payer)? })
    }

    /// Lets a cursor from `within` read ahead after all, or not.
    pub fn reading_ahead(self, reads_ahead: bool) -> Self {
        Self { retreated: !reads_ahead, ..self }
    }

    /// Spreads the spilled segments evenly among the resident ones, so that the disk and the
    /// processor both stay busy. Dropped partitions come last.
    pub fn interleave(&mut self, payer: &Account) -> Result<()> {
        let (mut resident, mut spilled, mut dropped) =
            (VecDeque::new(), VecDeque::new(), Vec::new());
        while !self.pending.is_empty() {
            let Some(span) = self.next_present() else {
                dropped.extend(self.pending.pop_front());
                continue;
            };
            let segment = &span.first().0.segment;
            let Some(chunks) = self.selector.chunks(segment) else {
                self.counts.skipped += 1;
                continue;
            };
            let is_resident = chunks.iter().all(|&at| segment.chunks[at as usize].is_resident());
            if is_resident { resident.push_back(span) } else { spilled.push_back(span) }
        }
        let (residents, spills) = (resident.len(), spilled.len());
        payer.resize_charge(&mut self.charge, (residents + spills + dropped.len()) * SPAN_BYTES)?;
        // Whichever list has the larger share left goes next.
        let mixed = std::iter::from_fn(|| {
            let from_memory =
                !resident.is_empty() && resident.len() * spills >= spilled.len() * residents;
            if from_memory { resident.pop_front() } else { spilled.pop_front() }
        });
        self.pending.reserve_exact(residents + spills + dropped.len());
        self.pending.extend(mixed.chain(dropped));
        Ok(())
    }

    /// Leaves out all but the first `rows` rows, in a walk that has not begun.
    pub fn truncate(&mut self, mut rows: u64) {
        self.pending.retain_mut(|span| {
            let kept = rows.min(span.rows.end - span.rows.start);
            (span.rows.end, rows) = (span.rows.start + kept, rows - kept);
            kept > 0
        });
    }

    /// For a reader that may stop at any time: reads no further ahead than it has come.
    pub fn ramp_up_read_ahead(&mut self) {
        self.wary = true;
    }

    /// The next segment. An error ends the walk.
    pub fn next(&mut self, wait: Wait<'_>) -> Poll<Option<Result<PinnedSegment>>> {
        let next = ready!(self.advance(wait)).transpose();
        if !matches!(next, Some(Ok(_))) {
            self.close();
        }
        Poll::Ready(next)
    }

    /// Ends the walk, and lets go of everything.
    pub fn close(&mut self) {
        (self.due, self.window, self.pending) = (None, None, VecDeque::new());
        self.ahead.clear();
        self.fetches.clear();
        self.charge.shrink_to(0);
    }

    fn advance(&mut self, wait: Wait<'_>) -> Poll<Result<Option<PinnedSegment>>> {
        loop {
            while self.due.is_none() && !self.choose_due()? {
                ready!(wait.give_way());
            }
            if self.retreated {
                ready!(self.give_up_read_ahead(wait));
            }
            let Some((_, fetch)) = &mut self.due else { return Poll::Ready(Ok(None)) };
            // While segments are held ahead a refusal is not final, since we can let go of those.
            let reporting =
                if self.ahead.is_empty() { Reporting::Always } else { Reporting::Never };
            let pins = ready!(fetch.pins(self.terms.reporting(reporting), wait));
            if pins.is_err() && !self.ahead.is_empty() {
                // What is held ahead may be all that could have been evicted.
                self.retreated = true;
                continue;
            }
            let (span, _) = self.due.take().expect("just read");
            match (pins, span) {
                (Ok(pins), span) => {
                    self.counts.read += 1;
                    let (entry, Range { start, .. }) = span.first();
                    let rows = (span.rows.start - start) as usize..(span.rows.end - start) as usize;
                    return Poll::Ready(Ok(Some(PinnedSegment {
                        entry: entry.clone(),
                        start,
                        pins,
                        rows,
                    })));
                }
                (Err(error), Span { partition, tree: Some(damaged), rows, repaired: false }) => {
                    let tree = Some(partition.repair(damaged, error)?);
                    self.pending.push_front(Span { partition, tree, rows, repaired: true });
                }
                (Err(error), _) => return Poll::Ready(Err(error)),
            }
        }
    }

    /// Returns `false` if it has only skipped segments, and must be called again.
    fn choose_due(&mut self) -> Result<bool> {
        if let Some(((span, bytes), fetch)) = self.ahead.pop_front().zip(self.fetches.pop_front()) {
            self.bytes_ahead -= bytes;
            self.due = Some((span, fetch));
        }
        let most_skipped = self.counts.skipped + MAX_SKIPS as u64;
        while self.due.is_none() {
            if self.counts.skipped == most_skipped {
                return Ok(false);
            }
            if let Some(span) = self.pending.front_mut().filter(|span| span.tree.is_none()) {
                span.tree = Some(span.partition.tree()?);
            }
            let Some(span) = self.next_present() else { return Ok(true) };
            let segment = &span.first().0.segment;
            let Some(chunks) = self.selector.chunks(segment) else {
                self.counts.skipped += 1;
                continue;
            };
            self.window.get_or_insert_with(|| {
                self.account.open_read_ahead_window(bytes_of(segment, &chunks))
            });
            let fetch = fetch(segment, &chunks, &mut self.counts);
            self.due = Some((span, fetch));
        }
        while self.read_ahead(most_skipped) {}
        Ok(true)
    }

    /// The first pending span with its body, unless that would need a rebuild.
    fn front_present(&mut self) -> Option<&mut Span> {
        let span = self.pending.front_mut()?;
        if span.tree.is_none() {
            span.tree = Some(span.partition.present()?);
        }
        Some(span)
    }

    /// Splits the next segment off what is pending, unless that would need a rebuild.
    fn next_present(&mut self) -> Option<Span> {
        self.front_present()?;
        let rest = &mut self.pending[0];
        let end = rest.first().1.end.min(rest.rows.end);
        let next = self.selector.first_row(rest.partition.index(), end);
        let Some(next) = next.filter(|&next| next < rest.rows.end) else {
            rest.rows.end = end;
            return self.pending.pop_front();
        };
        let rows = std::mem::replace(&mut rest.rows.start, next)..end;
        Some(Span { rows, ..rest.clone() })
    }

    /// Asks for half a window of segments in one load, if that much of the window is free.
    fn read_ahead(&mut self, most_skipped: u64) -> bool {
        let most =
            if self.wary { self.counts.read.min(MAX_AHEAD as u64) as usize } else { MAX_AHEAD };
        let window = self.window.as_ref().map_or(0, ReadAheadWindow::read_ahead);
        if window == 0
            || self.retreated
            || self.bytes_ahead > window / 2
            || self.ahead.len() > most / 2
        {
            return false;
        }
        let (first, goal) = (self.ahead.len(), self.bytes_ahead + window / 2);
        while self.bytes_ahead < goal
            && self.ahead.len() < most
            && self.counts.skipped < most_skipped
            && self.front_present().is_some()
        {
            let segment = &self.pending[0].first().0.segment;
            let Some(chunks) = self.selector.chunks(segment) else {
                self.counts.skipped += 1;
                self.next_present();
                continue;
            };
            let bytes = bytes_of(segment, &chunks);
            // One segment may be a little larger than the window.
            if self.bytes_ahead + bytes
                > if self.ahead.is_empty() { window + window / 4 } else { window }
            {
                break;
            }
            self.fetches.push_back(fetch(segment, &chunks, &mut self.counts));
            let span = self.next_present().expect("it has its tree");
            self.ahead.push_back((span, bytes));
            self.bytes_ahead += bytes;
        }
        Fetch::read_ahead(&mut self.fetches.make_contiguous()[first..]);
        self.ahead.len() > first
    }

    fn give_up_read_ahead(&mut self, wait: Wait<'_>) -> Poll<()> {
        while let Some(fetch) = self.fetches.back_mut() {
            let _ = ready!(fetch.settle(wait));
            self.fetches.pop_back();
            if let Some((span, _)) = self.ahead.pop_back() {
                self.pending.push_front(span);
            }
        }
        Poll::Ready(())
    }
}

/// What they take in memory, which with large pages can be many times their length.
fn bytes_of(segment: &Segment, chunks: &[u32]) -> usize {
    chunks.iter().map(|&chunk| segment.chunks[chunk as usize].rounded_len()).sum()
}

fn fetch(segment: &Segment, chunks: &[u32], counts: &mut Counts) -> Fetch {
    let chunks = chunks.iter().map(|&chunk| &segment.chunks[chunk as usize]);
    let fetch = Fetch::new(chunks.clone());
    // Those that are resident now stay so.
    counts.disk_bytes +=
        chunks.filter(|it| !it.is_resident()).map(|it| it.len() as u64).sum::<u64>();
    fetch
}
