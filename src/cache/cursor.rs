//! Walking through segments, pinning what a reader needs of each, and reading ahead.

use super::partition::{Partition, Segment};
use crate::account::Account;
use crate::budget::Charge;
use crate::error::Result;
use crate::pool::{Fetch, Pin, Window};
use crate::sync::Wait;
use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, ready};

/// The most segments that are held ahead, however small they are.
const MAX_AHEAD: usize = 256;

/// Which chunks of a segment a reader needs.
pub(crate) trait Select {
    /// Ascending indexes into `segment.chunks`.
    fn chunks(&self, segment: &Segment) -> Vec<u32>;
}

/// All of them.
impl Select for () {
    fn chunks(&self, segment: &Segment) -> Vec<u32> {
        (0..segment.chunks.len() as u32).collect()
    }
}

/// A segment, with the selected chunks in memory.
pub(crate) struct Pinned {
    pub segment: Arc<Segment>,
    /// In the order that they were selected in.
    pub pins: Vec<Pin>,
}

pub(crate) struct Cursor<S> {
    pub select: S,
    /// Segments not yet asked for. Each is let go of as soon as it has been read.
    pending: VecDeque<Arc<Segment>>,
    /// The segment that the reader is waiting for.
    due: Option<(Arc<Segment>, Fetch)>,
    /// The segments after it, with their selected bytes, and a fetch for each.
    ahead: VecDeque<(Arc<Segment>, usize)>,
    fetches: VecDeque<Fetch>,
    bytes_ahead: usize,
    /// Set for good once a load has failed.
    retreated: bool,
    /// The account of the chunks; and what is held only until the end.
    account: Account,
    held: Option<(Window, Charge)>,
}

impl<S: Select> Cursor<S> {
    /// Over partitions of the dataset that has `account`. `payer` pays for the cursor itself.
    pub fn new(
        account: &Account,
        partitions: &[Partition],
        select: S,
        payer: &Account,
    ) -> Result<Self> {
        let count: usize = partitions.iter().map(|partition| partition.segments().len()).sum();
        let charge = payer.0.charge(count * size_of::<Arc<Segment>>())?;
        let mut pending = VecDeque::with_capacity(count);
        pending.extend(partitions.iter().flat_map(Partition::segments).cloned());
        let step = pending.front().map_or(0, |first| bytes_of(first, &select.chunks(first)));
        Ok(Self {
            select,
            pending,
            due: None,
            ahead: VecDeque::new(),
            fetches: VecDeque::new(),
            bytes_ahead: 0,
            retreated: false,
            held: Some((Window::open(&account.0, step), charge)),
            account: account.clone(),
        })
    }

    /// Spreads the spilled segments evenly among the resident ones, so that the disk and the
    /// processor both stay busy.
    #[cfg(feature = "arrow")]
    pub fn interleave(&mut self) {
        let is_resident = |segment: &Arc<Segment>| {
            self.select
                .chunks(segment)
                .iter()
                .all(|&chunk| segment.chunks[chunk as usize].is_resident())
        };
        let (mut resident, mut spilled): (VecDeque<_>, VecDeque<_>) =
            self.pending.drain(..).partition(is_resident);
        let (residents, spills) = (resident.len() as u64, spilled.len() as u64);
        loop {
            // Whichever list has the larger share left goes next.
            let from_memory = !resident.is_empty()
                && resident.len() as u64 * spills >= spilled.len() as u64 * residents;
            let Some(segment) =
                (if from_memory { &mut resident } else { &mut spilled }).pop_front()
            else {
                return;
            };
            self.pending.push_back(segment);
        }
    }

    /// The next segment. An error ends the walk.
    pub fn next(&mut self, wait: Wait<'_>) -> Poll<Option<Result<Pinned>>> {
        let next = ready!(self.advance(wait));
        if !matches!(next, Some(Ok(_))) {
            self.close();
        }
        Poll::Ready(next)
    }

    /// Ends the walk, and lets go of everything.
    pub fn close(&mut self) {
        (self.due, self.held, self.pending) = (None, None, VecDeque::new());
        self.ahead.clear();
        self.fetches.clear();
    }

    fn advance(&mut self, wait: Wait<'_>) -> Poll<Option<Result<Pinned>>> {
        if self.due.is_none() {
            if let Some(((segment, bytes), fetch)) =
                self.ahead.pop_front().zip(self.fetches.pop_front())
            {
                self.bytes_ahead -= bytes;
                self.due = Some((segment, fetch));
            } else if let Some(segment) = self.pending.pop_front() {
                let fetch = fetch(&segment, &self.select.chunks(&segment));
                self.due = Some((segment, fetch));
            }
            while self.read_ahead() {}
        }
        loop {
            if self.retreated {
                ready!(self.give_up_read_ahead(wait));
            }
            let Some((segment, fetch)) = &mut self.due else { return Poll::Ready(None) };
            match ready!(fetch.pins(wait)) {
                // What is held ahead may be all that could have been evicted.
                Err(_) if !self.ahead.is_empty() => self.retreated = true,
                pins => {
                    let segment = segment.clone();
                    self.due = None;
                    return Poll::Ready(Some(pins.map(|pins| Pinned { segment, pins })));
                }
            }
        }
    }

    /// Asks for half a window of segments in one load, if that much of the window is free.
    fn read_ahead(&mut self) -> bool {
        let window = self.held.as_ref().map_or(0, |(window, _)| window.read_ahead());
        if window == 0
            || self.retreated
            || self.bytes_ahead > window / 2
            || self.ahead.len() > MAX_AHEAD / 2
        {
            return false;
        }
        let (first, goal) = (self.ahead.len(), self.bytes_ahead + window / 2);
        while let Some(segment) =
            self.pending.front().filter(|_| self.bytes_ahead < goal && self.ahead.len() < MAX_AHEAD)
        {
            let chunks = self.select.chunks(segment);
            let bytes = bytes_of(segment, &chunks);
            // One segment may be a little larger than the window.
            if self.bytes_ahead + bytes
                > if self.ahead.is_empty() { window + window / 4 } else { window }
            {
                break;
            }
            self.fetches.push_back(fetch(segment, &chunks));
            self.ahead.extend(self.pending.pop_front().map(|segment| (segment, bytes)));
            self.bytes_ahead += bytes;
        }
        Fetch::read_ahead(&self.account.0.pool, &mut self.fetches.make_contiguous()[first..]);
        self.ahead.len() > first
    }

    fn give_up_read_ahead(&mut self, wait: Wait<'_>) -> Poll<()> {
        while let Some(fetch) = self.fetches.back_mut() {
            let _ = ready!(fetch.settle(wait));
            self.fetches.pop_back();
            if let Some((segment, _)) = self.ahead.pop_back() {
                self.pending.push_front(segment);
            }
        }
        Poll::Ready(())
    }
}

fn bytes_of(segment: &Segment, chunks: &[u32]) -> usize {
    chunks.iter().map(|&chunk| segment.chunks[chunk as usize].len()).sum()
}

fn fetch(segment: &Segment, chunks: &[u32]) -> Fetch {
    Fetch::new(chunks.iter().map(|&chunk| &segment.chunks[chunk as usize]))
}
