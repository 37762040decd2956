//! Records of a header and a slice of items. A chunk of `n` records is:
//!
//! ```text
//! items        of every record, end to end
//! padding      zeros, to a multiple of 64, which aligns the headers
//! headers      n of them
//! padding      zeros, to a multiple of 4, which aligns the offsets
//! end offsets  n times a u32: how many items the records up to and including this one have
//! ```
//!
//! The chunk does not store `n`, which is its segment's row count. A reader finds the offsets from
//! the chunk's end, and the last offset tells it where the headers start.
//!
//! The items come first so that the writer can copy them straight to their final place. It collects
//! the headers and offsets in a second buffer, and appends them when it seals the chunk.

use super::blocks::Blocks;
use super::format::{CHUNK_ALIGN, RecordFormat, chunk_bytes};
use super::tag::Tag;
use crate::account::{Account, Charge};
use crate::cache::{
    Dataset, DatasetFormat, FormatWriter, Partition, PartitionDraft, typed_handles,
};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{ChunkBuilder, Pin};
use bytemuck::Pod;
use std::marker::PhantomData;
use std::ops::Range;

/// The size of one record's end offset.
pub(super) const OFFSET_BYTES: usize = size_of::<u32>();
/// An upper bound on the two runs of padding in a chunk.
const MAX_PADDING: usize = CHUNK_ALIGN + OFFSET_BYTES;

/// A dataset of records of any length: a plain header and a slice of plain items, as in an
/// adjacency list. Both are read without a copy. A record costs its bytes and four more.
///
/// ```
/// # let store = forebay::Store::builder().build()?;
/// let graph = store.dataset("graph").lists::<u32, u32>()?;
/// let mut writer = graph.writer(0)?;
/// writer.push(&7, &[1, 2, 3])?;
/// writer.push(&8, &[])?;
/// let partition = writer.finish()?;
///
/// for block in partition.blocks()? {
///     for (vertex, targets) in block?.iter() {
///         println!("{vertex} has {} edges", targets.len());
///     }
/// }
/// assert_eq!(partition.get(0)?.items(), [1, 2, 3]);
/// # Ok::<(), forebay::Error>(())
/// ```
pub struct Lists<H, T>(Dataset, PhantomData<fn(H, T)>);

/// One partition of [`Lists`].
pub struct ListPartition<H, T>(Partition, PhantomData<fn(H, T)>);

typed_handles!([H: Pod + Tag, T: Pod + Tag] Lists<H, T>, ListWriter<H, T>, ListPartition<H, T>, PhantomData);

impl<H: Pod + Tag, T: Pod + Tag> ListPartition<H, T> {
    /// Its records in order, a pinned block at a time.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfMemory`] if the budget has no room for the iterator itself. Nothing is
    /// loaded yet; see [`Blocks`] for how a step fails.
    pub fn blocks(&self) -> Result<Blocks<ListBlock<H, T>>> {
        Blocks::new(self, ListBlock::new)
    }

    /// One record, in constant time. Loads its block if that was spilled, and keeps it pinned.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotFound`] if the index is past the end. Otherwise it fails as a step of
    /// [`Blocks`] does.
    pub fn get(&self, index: u64) -> Result<List<H, T>> {
        List::at(self, index)
    }
}

/// One pinned record of [`Lists`].
#[derive(Clone, Debug)]
pub struct List<H, T>(pub(crate) ListBlock<H, T>);

impl<H: Pod, T: Pod> List<H, T> {
    pub(super) fn at(partition: &Partition, index: u64) -> Result<Self> {
        let row = partition.pin_row(index)?;
        Ok(Self(ListBlock::new(row.pin, row.segment_rows, row.offset..row.offset + 1)))
    }

    /// Its header.
    pub fn header(&self) -> &H {
        self.0.get(0).expect("a block of one").0
    }

    /// Its items.
    pub fn items(&self) -> &[T] {
        self.0.get(0).expect("a block of one").1
    }
}

/// Pinned records of [`Lists`].
#[derive(Clone, Debug)]
pub struct ListBlock<H, T> {
    pub(crate) pin: Pin,
    /// How many records the whole chunk has, which its layout depends on.
    chunk_rows: usize,
    /// The records of the chunk that this block shows.
    rows: Range<usize>,
    marker: PhantomData<fn() -> (H, T)>,
}

impl<H: Pod, T: Pod> ListBlock<H, T> {
    pub(super) fn new(pin: Pin, chunk_rows: usize, rows: Range<usize>) -> Self {
        Self { pin, chunk_rows, rows, marker: PhantomData }
    }

    /// How many records it has.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether it has none, which a block that was read never has.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The header and items of one record, or `None` if the index is past the block's end.
    #[inline]
    pub fn get(&self, index: usize) -> Option<(&H, &[T])> {
        let row = self.rows.clone().nth(index)?;
        self.records(row..row + 1).next()
    }

    /// The header and items of each record.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&H, &[T])> {
        self.records(self.rows.clone())
    }

    /// The records in this range of the chunk, sliced out by the layout in the module's docs.
    #[inline]
    fn records(&self, rows: Range<usize>) -> impl ExactSizeIterator<Item = (&H, &[T])> {
        let (rest, end_offsets) =
            self.pin.split_at(self.pin.len() - self.chunk_rows * OFFSET_BYTES);
        let end_offsets: &[u32] = bytemuck::cast_slice(end_offsets);
        let item_bytes = end_offsets[self.chunk_rows - 1] as usize * size_of::<T>();
        let items: &[T] = bytemuck::cast_slice(&rest[..item_bytes]);
        let header_bytes =
            &rest[item_bytes.next_multiple_of(CHUNK_ALIGN)..][..self.chunk_rows * size_of::<H>()];
        // A slice cannot be cast to a type of no size, so such headers are made one at a time
        // below.
        let headers: &[H] = if size_of::<H>() == 0 {
            &[]
        } else {
            &bytemuck::cast_slice(header_bytes)[rows.clone()]
        };
        let mut start = rows.start.checked_sub(1).map_or(0, |before| end_offsets[before] as usize);
        end_offsets[rows].iter().enumerate().map(move |(at, &end)| {
            let header =
                if size_of::<H>() == 0 { bytemuck::from_bytes(header_bytes) } else { &headers[at] };
            (header, &items[std::mem::replace(&mut start, end as usize)..end as usize])
        })
    }
}

/// Writes one partition of [`Lists`], which appears when it is [finished](Self::finish).
/// Dropping it frees what was written.
pub struct ListWriter<H, T> {
    draft: PartitionDraft,
    /// `None` at the start and after a failure, which keeps a poisoned writer off the fast path.
    open_chunk: Option<OpenChunk>,
    /// The length that a chunk may not pass, unless it has only one record.
    full_chunk_bytes: usize,
    marker: PhantomData<fn(H, T)>,
}

/// The chunk being written.
struct OpenChunk {
    /// The items so far. This builder becomes the chunk.
    items: ChunkBuilder,
    /// Each record's header and end offset, in pairs, until `seal` moves them behind the items.
    index: ChunkBuilder,
}

impl OpenChunk {
    /// The most that the chunk would take with one more record.
    #[inline]
    fn len_with(&self, header: &[u8], items: &[u8]) -> usize {
        self.items.len()
            + items.len()
            + self.index.len()
            + header.len()
            + OFFSET_BYTES
            + MAX_PADDING
    }

    #[inline]
    fn append(&mut self, header: &[u8], items: &[u8], item_size: usize) -> Result<()> {
        let end = u32::try_from((self.items.len() + items.len()) / item_size).map_err(|_| {
            Error::new(ErrorKind::TooLarge, format!("a record has at most {} items", u32::MAX))
        })?;
        self.items.extend_from_slice(items)?;
        self.index.extend_from_slice(header)?;
        self.index.extend_from_slice(&end.to_le_bytes())
    }

    /// Completes the chunk and adds it to `draft`. Returns the emptied `index`, for the next chunk
    /// to reuse.
    fn seal(self, draft: &mut PartitionDraft, header_size: usize) -> Result<ChunkBuilder> {
        let Self { items: mut chunk, mut index } = self;
        let entries = index.chunks_exact(header_size + OFFSET_BYTES);
        chunk.resize(chunk.len().next_multiple_of(CHUNK_ALIGN))?;
        chunk.reserve(index.len() + OFFSET_BYTES)?;
        entries.clone().try_for_each(|entry| chunk.extend_from_slice(&entry[..header_size]))?;
        chunk.resize(chunk.len().next_multiple_of(OFFSET_BYTES))?;
        entries.clone().try_for_each(|entry| chunk.extend_from_slice(&entry[header_size..]))?;
        draft.push_chunk(entries.len(), chunk.seal())?;
        index.resize(0).map(|()| index)
    }
}

impl<H: Pod + Tag, T: Pod + Tag> ListWriter<H, T> {
    /// Appends one record. May spill, and block on that.
    ///
    /// # Errors
    ///
    /// A record lies in one chunk, so this fails with [`ErrorKind::TooLarge`] if it is over the
    /// dataset's limit, or has more than `u32::MAX` items. Otherwise it fails as
    /// [`PodWriter::extend_from_slice`](crate::PodWriter::extend_from_slice) does.
    ///
    /// The partition is then abandoned, and every later call gives the same error.
    #[inline]
    pub fn push(&mut self, header: &H, items: &[T]) -> Result<()> {
        let has_room = self.has_room(header, items);
        let header = bytemuck::bytes_of(header);
        let items = bytemuck::cast_slice(items);
        match &mut self.open_chunk {
            Some(open) if has_room => open.append(header, items, size_of::<T>()),
            _ => self.push_growing(header, items),
        }
    }

    /// Whether both builders have room for the record, so that nothing can block, or fail half way.
    #[inline]
    pub(super) fn has_room(&self, header: &H, items: &[T]) -> bool {
        let header = bytemuck::bytes_of(header);
        self.open_chunk.as_ref().is_some_and(|open| {
            let len = open.len_with(header, bytemuck::cast_slice(items));
            len <= open.items.capacity().min(self.full_chunk_bytes)
                && open.index.len() + header.len() + OFFSET_BYTES <= open.index.capacity()
        })
    }

    pub(super) fn account(&self) -> &Account {
        self.draft.account()
    }

    /// Grows `charge` to `bytes`, for heap in which the caller prepares its records. A failure
    /// poisons the writer, as one of `push` does.
    pub(super) fn reserve_scratch(&mut self, charge: &mut Charge, bytes: usize) -> Result<()> {
        self.draft
            .write_or_poison(|draft| draft.account().grow_charge(charge, bytes))
            .inspect_err(|_| self.open_chunk = None)
    }

    /// The slow path of `push`, which opens, grows and seals chunks as it needs to.
    fn push_growing(&mut self, header: &[u8], items: &[u8]) -> Result<()> {
        self.draft.write_or_poison(|draft| {
            let len_alone = items.len() + header.len() + OFFSET_BYTES + MAX_PADDING;
            let mut open = match self.open_chunk.take() {
                Some(open) if open.len_with(header, items) <= self.full_chunk_bytes => open,
                Some(full) => {
                    let index = full.seal(draft, size_of::<H>())?;
                    OpenChunk {
                        items: draft
                            .account()
                            .chunk_builder(len_alone.max(self.full_chunk_bytes))?,
                        index,
                    }
                }
                // The first chunk starts small and grows, since the partition may stay small.
                None => OpenChunk {
                    items: draft.account().chunk_builder(len_alone)?,
                    index: draft.account().chunk_builder(0)?,
                },
            };
            open.items.reserve(open.len_with(header, items) - open.items.len())?;
            open.append(header, items, size_of::<T>())?;
            self.open_chunk = Some(open);
            Ok(())
        })
    }

    /// Publishes the partition, whole, in place of any that had its index.
    ///
    /// # Errors
    ///
    /// Those of [`PodWriter::finish`](crate::PodWriter::finish), and those of [`push`](Self::push),
    /// since the last chunk is completed here.
    pub fn finish(self) -> Result<ListPartition<H, T>> {
        self.close().map(ListPartition::wrap)
    }
}

impl<H: Pod + Tag, T: Pod + Tag> FormatWriter for ListWriter<H, T> {
    fn check(format: &dyn DatasetFormat) -> Result<(), String> {
        RecordFormat::lists::<H, T>().check(format)
    }

    fn open(draft: PartitionDraft) -> Self {
        Self { full_chunk_bytes: chunk_bytes(&draft), draft, open_chunk: None, marker: PhantomData }
    }

    fn close(mut self) -> Result<Partition> {
        if let Some(open) = self.open_chunk {
            open.seal(&mut self.draft, size_of::<H>())?;
        }
        self.draft.publish()
    }
}
