//! A partition's data: an immutable list of shared segments.

use crate::account::Account;
use crate::budget::Charge;
use crate::error::Result;
use crate::pool::Chunk;
use std::collections::HashSet;
use std::ops::{Index, Range};
use std::sync::Arc;

/// What the allocator adds to one heap block, at most.
pub(super) const BLOCK_HEADER: usize = 24;

/// A few chunks that are read together.
pub(crate) struct Segment {
    pub rows: usize,
    pub chunks: Chunks,
    /// The format's own notes, which stay in memory.
    pub notes: Box<[u8]>,
    pub(super) _charge: Charge,
}

/// A segment's own chunks, and after them those that it shares with others of its partition.
pub(crate) struct Chunks {
    pub own: Box<[Chunk]>,
    pub shared: Box<[Arc<Chunk>]>,
}

impl Chunks {
    pub fn len(&self) -> usize {
        self.own.len() + self.shared.len()
    }
}

impl From<Vec<Chunk>> for Chunks {
    fn from(own: Vec<Chunk>) -> Self {
        Self { own: own.into(), shared: Box::default() }
    }
}

impl Index<usize> for Chunks {
    type Output = Chunk;

    fn index(&self, index: usize) -> &Chunk {
        self.own.get(index).unwrap_or_else(|| &self.shared[index - self.own.len()])
    }
}

impl Segment {
    /// The heap of a segment, and of its place in a draft's or a body's lists.
    pub(super) fn cost(chunks: &Chunks, notes: usize) -> usize {
        // A shared chunk's counts are charged to each segment that has it.
        let shared = chunks.shared.len() * (size_of::<[usize; 3]>() + 2 * BLOCK_HEADER);
        size_of::<Self>()
            + (5 + chunks.len()) * size_of::<usize>()
            + shared
            + notes
            + 3 * BLOCK_HEADER
    }
}

pub(super) struct Body {
    pub segments: Box<[Arc<Segment>]>,
    /// The first row of each segment, and then the count of rows.
    starts: Box<[u64]>,
    /// The segment of every `stride`-th row, which is the mean length of a segment.
    marks: Box<[u32]>,
    stride: u64,
    _charge: Charge,
}

impl Body {
    pub fn new(account: &Account, segments: Vec<Arc<Segment>>) -> Result<Arc<Self>> {
        let _charge = account.0.charge(size_of::<Self>() + 5 * BLOCK_HEADER)?;
        let ends = segments.iter().scan(0, |end, segment| {
            *end += segment.rows as u64;
            Some(*end)
        });
        let starts: Box<[u64]> = std::iter::once(0).chain(ends).collect();
        let rows = starts[segments.len()];
        let stride = rows.div_ceil(segments.len().max(1) as u64).max(1);
        let mark = |n| starts.partition_point(|&start| start <= n * stride) as u32 - 1;
        let marks = (0..rows.div_ceil(stride)).map(mark).collect();
        Ok(Arc::new(Self { segments: segments.into(), starts, marks, stride, _charge }))
    }

    pub fn rows(&self) -> u64 {
        self.starts[self.segments.len()]
    }

    /// Each chunk once.
    pub fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        let mut seen = HashSet::new();
        let shared = self.segments.iter().flat_map(|segment| &segment.chunks.shared);
        let shared = shared.filter(move |chunk| seen.insert(Arc::as_ptr(chunk))).map(Arc::as_ref);
        self.segments.iter().flat_map(|segment| &segment.chunks.own).chain(shared)
    }

    pub fn bytes(&self) -> u64 {
        self.chunks().map(|chunk| chunk.len() as u64).sum()
    }

    /// The segment that has `row`, which must exist, and the rows of that segment.
    ///
    /// The search is between two marks: usually over one or two segments, and never over more
    /// than a segment has rows, however long the partition is.
    pub fn locate(&self, row: u64) -> (&Arc<Segment>, Range<u64>) {
        let mark = (row / self.stride) as usize;
        let first = self.marks[mark] as usize;
        let last = self.marks.get(mark + 1).map_or(self.segments.len() - 1, |&next| next as usize);
        let at = first + self.starts[first + 1..last + 1].partition_point(|&start| start <= row);
        (&self.segments[at], self.starts[at]..self.starts[at + 1])
    }
}
