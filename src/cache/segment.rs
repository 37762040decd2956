//! A segment, and the rows that are deleted from it.
//!
//! A [`Segment`] is a run of a partition's rows, stored in a few chunks. It never changes, so any
//! number of versions can share it without a lock. Deleting rows leaves it as it is, and makes a
//! new [`SegmentEntry`] that pairs it with a new bitmap.
//!
//! The chunks can spill. The segment itself, its notes and its bitmaps are on the heap, and each
//! holds a charge for that. Those spill with the node of the [index](super::index) that has them.

use crate::account::Account;
use crate::account::Charge;
use crate::error::Result;
use crate::pool::Chunk;
use std::ops::Index;
use std::sync::Arc;

/// The most that the allocator adds to one allocation, for its header and for rounding.
pub(super) const ALLOCATION_OVERHEAD: usize = 24;

/// The two reference counts that an `Arc` stores in front of its value.
pub(super) type ArcCounts = [usize; 2];

/// A run of rows, in a few chunks that are read together.
pub struct Segment {
    /// All of its rows, whether or not some version has deleted them.
    pub(crate) rows: usize,
    pub(crate) chunks: SegmentChunks,
    /// The notes and then the local notes, in one allocation.
    pub(super) all_notes: Box<[u8]>,
    pub(super) notes_len: usize,
    /// The length of its own chunks.
    pub(super) own_bytes: u64,
    pub(super) charge: Charge,
}

/// A segment's chunks. They are numbered with its own first, and the shared ones after them.
pub(crate) struct SegmentChunks {
    pub own: Box<[Chunk]>,
    /// Chunks that other segments of the partition use too, such as a dictionary.
    pub shared: Box<[Arc<Chunk>]>,
}

impl SegmentChunks {
    pub fn len(&self) -> usize {
        self.own.len() + self.shared.len()
    }

    pub(super) fn own_bytes(&self) -> u64 {
        self.own.iter().map(|chunk| chunk.len() as u64).sum()
    }
}

impl From<Vec<Chunk>> for SegmentChunks {
    fn from(own: Vec<Chunk>) -> Self {
        Self { own: own.into(), shared: Box::default() }
    }
}

impl Index<usize> for SegmentChunks {
    type Output = Chunk;

    fn index(&self, index: usize) -> &Chunk {
        self.own.get(index).unwrap_or_else(|| &self.shared[index - self.own.len()])
    }
}

impl Segment {
    pub(super) fn new(
        account: &Account,
        rows: usize,
        chunks: SegmentChunks,
        notes: &[u8],
        local_notes: &[u8],
    ) -> Result<Self> {
        let all_notes = [notes, local_notes].concat().into_boxed_slice();
        // No one segment owns a shared chunk, so each that uses it pays for a pointer to it and for
        // its `Arc`.
        let shared_bytes =
            chunks.shared.len() * (size_of::<[usize; 3]>() + 2 * ALLOCATION_OVERHEAD);
        let heap_bytes = size_of::<(Self, ArcCounts)>()
            + size_of_val(&*chunks.own)
            + shared_bytes
            + all_notes.len()
            + 3 * ALLOCATION_OVERHEAD;
        let charge = account.charge(heap_bytes)?;
        let own_bytes = chunks.own_bytes();
        Ok(Self { rows, chunks, own_bytes, all_notes, notes_len: notes.len(), charge })
    }

    /// What the format needs to know of the segment without loading it, such as statistics. These
    /// bytes are part of the index, and are exported with the chunks.
    pub(crate) fn notes(&self) -> &[u8] {
        &self.all_notes[..self.notes_len]
    }

    /// As the notes, but not exported: the format works them out again on import.
    pub(crate) fn local_notes(&self) -> &[u8] {
        &self.all_notes[self.notes_len..]
    }
}

/// All the rows that one version has deleted from one segment, by their offset in the segment.
pub(crate) struct DeletedRows {
    pub(super) count: usize,
    #[cfg(feature = "arrow")]
    pub rows: roaring::RoaringBitmap,
    pub(super) charge: Charge,
}

/// A segment as one version sees it. An entry in a tree has at least one live row.
#[derive(Clone)]
pub(crate) struct SegmentEntry {
    pub segment: Arc<Segment>,
    pub deleted: Option<Arc<DeletedRows>>,
}

impl SegmentEntry {
    /// An entry with no deleted rows.
    pub(super) fn new(segment: Segment) -> Self {
        Self { segment: Arc::new(segment), deleted: None }
    }

    /// How many live rows it has.
    pub fn rows(&self) -> usize {
        self.segment.rows - self.deleted_rows()
    }

    pub fn deleted_rows(&self) -> usize {
        self.deleted.as_ref().map_or(0, |deleted| deleted.count)
    }

    /// The fraction of its segment's rows that is live.
    pub fn live_fraction(&self) -> f64 {
        self.rows() as f64 / self.segment.rows as f64
    }

    /// The length of the chunks that its segment shares with no other.
    #[cfg(feature = "arrow")]
    pub fn own_bytes(&self) -> u64 {
        self.segment.own_bytes
    }
}

#[cfg(feature = "arrow")]
impl SegmentEntry {
    /// Turns ranks, which count only the live rows, into offsets, which count all the segment's
    /// rows. The ranks must ascend, so that one pass over the bitmap serves them all.
    pub fn row_offsets(&self, ranks: impl IntoIterator<Item = usize>) -> impl Iterator<Item = u32> {
        let mut deleted = self.deleted.iter().flat_map(|deleted| &deleted.rows).peekable();
        let mut deleted_before = 0;
        ranks.into_iter().map(move |rank| {
            while deleted.next_if(|&row| row <= rank as u32 + deleted_before).is_some() {
                deleted_before += 1;
            }
            rank as u32 + deleted_before
        })
    }

    /// How many of the rows before this offset are live.
    pub fn live_rows_before(&self, row_offset: usize) -> usize {
        let deleted =
            self.deleted.as_ref().map(|it| it.rows.range_cardinality(..row_offset as u32));
        row_offset - deleted.unwrap_or(0) as usize
    }

    pub fn is_deleted(&self, row_offset: u32) -> bool {
        self.deleted.as_ref().is_some_and(|deleted| deleted.rows.contains(row_offset))
    }

    /// The same segment, with the rows at these offsets deleted too. The bitmap is copied, so older
    /// versions do not see the change.
    pub(super) fn with_deleted(
        &self,
        account: &Account,
        row_offsets: impl IntoIterator<Item = u32>,
    ) -> Result<Self> {
        let mut rows = self.deleted.as_ref().map(|it| it.rows.clone()).unwrap_or_default();
        rows.extend(row_offsets);
        if rows.is_empty() {
            return Ok(self.clone());
        }
        rows.optimize();
        // A clone has no spare capacity, so its serialised size is close to its heap. A table's
        // segment needs one container of at most 8 KiB.
        let rows = rows.clone();
        let count = rows.len() as usize;
        let heap_bytes = size_of::<(DeletedRows, [usize; 8])>()
            + rows.serialized_size()
            + 3 * ALLOCATION_OVERHEAD;
        let deleted = DeletedRows { count, rows, charge: account.charge(heap_bytes)? };
        Ok(Self { segment: self.segment.clone(), deleted: Some(Arc::new(deleted)) })
    }
}
