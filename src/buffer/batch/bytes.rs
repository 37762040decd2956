//! Batches of byte records, and their form in a block.
//!
//! A block is laid out as the batch is: a `usize` for the end of each record, and then all their
//! bytes. So it is written and read with two copies, however many records it has. The sorter's and
//! the grouper's [records](crate::buffer::record) each carry their own length instead, because those
//! are appended to a block one at a time.

use super::staged_bytes::StagedBytes;
use super::{Batch, BatchFormat, BlockSharing};
use crate::buffer::memory::{BufferMemory, OversizeAttempt};
use crate::error::Result;
use crate::pool::{ChunkBuilder, PageSource};
use std::ops::Range;

/// A batch of byte records, end to end on the heap.
///
/// ```
/// let mut records: forebay::buffer::Records = ["ash", "birch"].into_iter().collect();
/// records.push(b"cedar");
/// assert_eq!((records.len(), records.get(1)), (3, Some(&b"birch"[..])));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Records {
    /// Where each record ends in `bytes`.
    ends: Vec<usize>,
    bytes: Vec<u8>,
}

impl Records {
    /// Appends a copy of `record`, which may be empty.
    pub fn push(&mut self, record: &[u8]) {
        self.bytes.extend_from_slice(record);
        self.ends.push(self.bytes.len());
    }

    /// Removes every record, and keeps the memory for the next ones.
    pub fn clear(&mut self) {
        self.ends.clear();
        self.bytes.clear();
    }

    /// The number of records.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are no records.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// One record, in constant time.
    pub fn get(&self, index: usize) -> Option<&[u8]> {
        (index < self.len()).then(|| self.bytes_of(&(index..index + 1)))
    }

    /// The records, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.bytes_of(&(index..index + 1)))
    }

    fn from_parts(ends: &[u8], bytes: &[u8]) -> Self {
        Self { ends: bytemuck::pod_collect_to_vec(ends), bytes: bytes.to_vec() }
    }

    /// The bytes of some neighbouring records, of which there must be at least one.
    fn bytes_of(&self, span: &Range<usize>) -> &[u8] {
        let start = span.start.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start..self.ends[span.end - 1]]
    }

    /// The bytes that the spans' records take in a block, for their ends and for themselves.
    fn span_totals(&self, spans: &[Range<usize>]) -> (usize, usize) {
        let bytes = spans.iter().map(|span| self.bytes_of(span).len());
        (spans.iter().map(Range::len).sum::<usize>() * size_of::<usize>(), bytes.sum())
    }
}

impl<R: AsRef<[u8]>> FromIterator<R> for Records {
    fn from_iter<I: IntoIterator<Item = R>>(records: I) -> Self {
        let mut batch = Self::default();
        records.into_iter().for_each(|record| batch.push(record.as_ref()));
        batch
    }
}

impl Batch for Records {
    type Schema = ();
}

/// The two parts of a block of records.
pub(crate) struct StagedRecords {
    ends: StagedBytes,
    bytes: StagedBytes,
}

impl BatchFormat<()> for Records {
    type Staged = StagedRecords;

    fn block_overhead((): &()) -> usize {
        0
    }

    fn rows(&self) -> usize {
        self.len()
    }

    fn check_schema(&self, (): &()) -> Result<()> {
        Ok(())
    }

    fn new_staged((): &(), pages: &PageSource) -> StagedRecords {
        StagedRecords { ends: StagedBytes::new(pages), bytes: StagedBytes::new(pages) }
    }

    fn staged_bytes(staged: &StagedRecords) -> usize {
        staged.ends.capacity() + staged.bytes.capacity()
    }

    fn append_cost(&self, spans: &[Range<usize>], staged: &StagedRecords) -> Option<usize> {
        let (ends, bytes) = self.span_totals(spans);
        Some(staged.ends.growth(ends) + staged.bytes.growth(bytes))
    }

    fn append_to(&self, spans: &[Range<usize>], staged: &mut StagedRecords) -> Result<()> {
        let (ends, bytes) = self.span_totals(spans);
        staged.ends.reserve(ends)?;
        staged.bytes.reserve(bytes)?;
        for row in spans.iter().cloned().flatten() {
            staged.bytes.extend_from_slice(self.bytes_of(&(row..row + 1)));
            staged.ends.extend_from_slice(&staged.bytes.len().to_ne_bytes());
        }
        Ok(())
    }

    fn from_staged(staged: StagedRecords, (): &()) -> Result<Self> {
        Ok(Self::from_parts(&staged.ends, &staged.bytes))
    }
}

/// Records share nothing.
impl BlockSharing<()> for Records {
    type Shared = ();

    fn new_shared((): &(), _: &mut BufferMemory) {}

    fn must_share((): &()) -> bool {
        false
    }

    fn share(
        &self,
        (): &(),
        _: &mut StagedRecords,
        _: &mut BufferMemory,
        _: OversizeAttempt,
    ) -> Result<bool> {
        Ok(true)
    }

    fn write_sharing(staged: StagedRecords, out: &mut ChunkBuilder) -> Result<()> {
        out.extend_from_slice(&staged.ends)?;
        out.extend_from_slice(&staged.bytes)
    }

    fn read_sharing(block: &[u8], (): &(), (): &(), rows: usize) -> Result<Self> {
        let (ends, bytes) = block.split_at(rows * size_of::<usize>());
        Ok(Self::from_parts(ends, bytes))
    }
}
