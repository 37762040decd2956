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
//! the headers and offsets in a second buffer, and appends them when it seals the chunk
//! (`open_segment`).

use super::blocks::Blocks;
use super::format::{CHUNK_ALIGN, RecordFormat};
use super::open_segment::{ChunkLayout, Records};
use super::tag::Tag;
use super::writer::{PUSH_BUFFER_BYTES, PushBuffer, RecordWriter};
use crate::account::Account;
use crate::cache::{
    Dataset, DatasetFormat, FormatWriter, Partition, PartitionDraft, PinnedRow, typed_handles,
};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::Pin;
use bytemuck::Pod;
use std::marker::PhantomData;
use std::ops::Range;

/// The size of one record's end offset.
pub(super) const OFFSET_BYTES: usize = size_of::<u32>();
/// The most that the headers and lengths of a writer's buffered records take.
const INDEX_BUFFER_BYTES: usize = PUSH_BUFFER_BYTES / 2;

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
        self.read_row(index, List::new)
    }
}

/// One pinned record of [`Lists`].
#[derive(Clone, Debug)]
pub struct List<H, T>(pub(crate) ListBlock<H, T>);

impl<H: Pod, T: Pod> List<H, T> {
    pub(super) fn new(row: PinnedRow) -> Self {
        Self(ListBlock::new(row.pin, row.segment_rows, row.offset..row.offset + 1))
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
/// Dropping it frees what was written. Any number can be open at once, as with
/// [`PodWriter`](crate::PodWriter).
pub struct ListWriter<H, T> {
    pub(super) writer: RecordWriter,
    /// The items of the buffered records, and their [index](Records::index).
    items: PushBuffer<PUSH_BUFFER_BYTES>,
    index: PushBuffer<INDEX_BUFFER_BYTES>,
    marker: PhantomData<fn(H, T)>,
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
        if self.try_push(header, items) { Ok(()) } else { self.push_in_steps(header, items) }
    }

    /// Appends the record if that can neither fail nor block, and says whether it has.
    #[inline]
    pub(super) fn try_push(&mut self, header: &H, items: &[T]) -> bool {
        // This is cut short only for a record that is too long for either way below.
        let item_count = (items.len() as u32).to_ne_bytes();
        let index = [bytemuck::bytes_of(header), &item_count];
        let items: &[u8] = bytemuck::cast_slice(items);
        let index_len = self.index.len() + size_of::<H>() + OFFSET_BYTES;
        if index_len <= INDEX_BUFFER_BYTES
            && self.writer.may_buffer(self.items.len() + items.len() + index_len)
        {
            self.items.extend(items);
            self.index.extend(index[0]);
            self.index.extend(index[1]);
            return true;
        }
        self.try_push_unbuffered(Records { items, index })
    }

    #[inline(never)]
    fn try_push_unbuffered(&mut self, record: Records) -> bool {
        let buffered =
            Records { items: self.items.as_slice(), index: [self.index.as_slice(), &[]] };
        let is_written = self.writer.try_write(&[buffered, record]);
        if is_written {
            self.items.take();
            self.index.take();
        }
        is_written
    }

    #[cold]
    fn push_in_steps(&mut self, header: &H, items: &[T]) -> Result<()> {
        let Ok(item_count) = u32::try_from(items.len()) else {
            let message = format!("a record has at most {} items", u32::MAX);
            return self.writer.abandon(Error::new(ErrorKind::TooLarge, message));
        };
        let buffered = Records { items: self.items.take(), index: [self.index.take(), &[]] };
        let index = [bytemuck::bytes_of(header), &item_count.to_ne_bytes()];
        self.writer
            .write_in_steps([buffered, Records { items: bytemuck::cast_slice(items), index }])
    }

    pub(super) fn account(&self) -> &Account {
        self.writer.draft().account()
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
        let layout =
            ChunkLayout::Lists { header_bytes: size_of::<H>(), item_bytes: size_of::<T>() };
        let writer = RecordWriter::new(draft, layout);
        Self { writer, items: PushBuffer::new(), index: PushBuffer::new(), marker: PhantomData }
    }

    fn close(mut self) -> Result<Partition> {
        self.writer.finish(Records { items: self.items.take(), index: [self.index.take(), &[]] })
    }
}
