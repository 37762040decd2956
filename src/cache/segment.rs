//! A segment, and what is deleted from it.

use crate::account::Account;
use crate::account::Charge;
use crate::error::Result;
use crate::pool::Chunk;
use std::ops::Index;
use std::sync::Arc;

/// What the allocator adds to one heap block, at most.
pub(super) const BLOCK_HEADER: usize = 24;

/// A few chunks that are read together.
pub struct Segment {
    pub(crate) rows: usize,
    pub(crate) chunks: SegmentChunks,
    /// The format's own notes, and then its remarks. Both stay in memory, and only notes are exported.
    text: Box<[u8]>,
    notes_len: usize,
    charge: Charge,
}

/// A segment's own chunks, and after them those that it shares with others of its partition.
pub(crate) struct SegmentChunks {
    pub own: Box<[Chunk]>,
    pub shared: Box<[Arc<Chunk>]>,
}

impl SegmentChunks {
    pub fn len(&self) -> usize {
        self.own.len() + self.shared.len()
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
    pub(super) fn entry(
        account: &Account,
        rows: usize,
        chunks: SegmentChunks,
        [notes, remarks]: [&[u8]; 2],
    ) -> Result<SegmentEntry> {
        // A shared chunk's counts are charged to each segment that has it.
        let shared = chunks.shared.len() * (size_of::<[usize; 3]>() + 2 * BLOCK_HEADER);
        let (text, own) = ([notes, remarks].concat().into_boxed_slice(), size_of_val(&*chunks.own));
        let heap = size_of::<(Self, [usize; 2])>() + own + shared + text.len() + 3 * BLOCK_HEADER;
        let charge = account.charge(heap)?;
        let segment = Arc::new(Self { rows, chunks, text, notes_len: notes.len(), charge });
        Ok(SegmentEntry { segment, deleted: None })
    }

    pub(crate) fn notes(&self) -> &[u8] {
        &self.text[..self.notes_len]
    }

    pub(crate) fn local_notes(&self) -> &[u8] {
        &self.text[self.notes_len..]
    }
}

/// All the rows that one version has deleted from one segment, by their place in the segment.
pub(crate) struct Deleted {
    count: usize,
    #[cfg(feature = "arrow")]
    pub rows: roaring::RoaringBitmap,
    charge: Charge,
}

/// A segment as one version sees it. In a body it has at least one live row.
#[derive(Clone)]
pub(crate) struct SegmentEntry {
    pub segment: Arc<Segment>,
    pub deleted: Option<Arc<Deleted>>,
}

impl SegmentEntry {
    /// The live ones.
    pub fn rows(&self) -> usize {
        self.segment.rows - self.deleted_rows()
    }

    pub fn deleted_rows(&self) -> usize {
        self.deleted.as_ref().map_or(0, |deleted| deleted.count)
    }

    /// The part of its segment's rows that is live.
    pub fn live_fraction(&self) -> f64 {
        self.rows() as f64 / self.segment.rows as f64
    }

    /// The length of the chunks that its segment shares with no other.
    pub fn own_bytes(&self) -> u64 {
        self.segment.chunks.own.iter().map(|chunk| chunk.len() as u64).sum()
    }

    pub fn heap_bytes(&self) -> usize {
        self.segment.charge.bytes() + self.deleted.as_ref().map_or(0, |it| it.charge.bytes())
    }
}

#[cfg(feature = "arrow")]
impl SegmentEntry {
    /// The place in the segment of each live row whose rank among them is given. Those ascend.
    pub fn row_offsets(&self, ranks: impl IntoIterator<Item = usize>) -> impl Iterator<Item = u32> {
        let mut deleted = self.deleted.iter().flat_map(|deleted| &deleted.rows).peekable();
        let mut passed = 0;
        ranks.into_iter().map(move |rank| {
            while deleted.next_if(|&row| row <= rank as u32 + passed).is_some() {
                passed += 1;
            }
            rank as u32 + passed
        })
    }

    pub fn is_deleted(&self, place: u32) -> bool {
        self.deleted.as_ref().is_some_and(|deleted| deleted.rows.contains(place))
    }

    /// The same segment, with the rows at these places deleted too.
    pub(super) fn without(
        &self,
        account: &Account,
        places: impl IntoIterator<Item = u32>,
    ) -> Result<Self> {
        let mut rows = self.deleted.as_ref().map(|it| it.rows.clone()).unwrap_or_default();
        rows.extend(places);
        if rows.is_empty() {
            return Ok(self.clone());
        }
        rows.optimize();
        // A clone has no room to grow. A table's segment needs one container of at most 8 KiB.
        let (count, rows) = (rows.len() as usize, rows.clone());
        let heap = size_of::<(Deleted, [usize; 8])>() + rows.serialized_size() + 3 * BLOCK_HEADER;
        let deleted = Deleted { count, rows, charge: account.charge(heap)? };
        Ok(Self { segment: self.segment.clone(), deleted: Some(Arc::new(deleted)) })
    }
}
