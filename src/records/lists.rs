//! Records of a header and a slice of items. A chunk of `n` records is:
//!
//! ```text
//! items     of every record, end to end
//! padding   zeros, to a multiple of 64
//! headers   n of them
//! padding   zeros, to a multiple of 4
//! u32       n times: how many items the records up to and including this one have
//! ```

use super::blocks::Blocks;
use super::format::{ALIGN, RecordFormat, chunk_bytes};
use super::tag::Tag;
use crate::account::Charge;
use crate::cache::{
    Dataset, DatasetFormat, FormatWriter, Partition, PartitionDraft, typed_handles,
};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{ChunkBuilder, Pin};
use bytemuck::Pod;
use std::marker::PhantomData;
use std::ops::Range;

pub(super) const END: usize = size_of::<u32>();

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
    /// Its records in order. See [`Blocks`] for costs and errors.
    pub fn blocks(&self) -> Result<Blocks<ListBlock<H, T>>> {
        Blocks::new(self, ListBlock::new)
    }

    /// One record, in constant time. Loads its block if that was spilled, and keeps it pinned.
    /// Fails if the index is past the end, or as [`Chunk::pin`](crate::Chunk::pin) does.
    pub fn get(&self, index: u64) -> Result<List<H, T>> {
        List::at(self, index)
    }
}

/// One pinned record of [`Lists`].
#[derive(Clone, Debug)]
pub struct List<H, T>(pub(crate) ListBlock<H, T>);

impl<H: Pod, T: Pod> List<H, T> {
    pub(super) fn at(partition: &Partition, index: u64) -> Result<Self> {
        let (pin, count, at) = partition.pin_row(index)?;
        Ok(Self(ListBlock::new(pin, count, at..at + 1)))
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
    count: usize,
    rows: Range<usize>,
    marker: PhantomData<fn() -> (H, T)>,
}

impl<H: Pod, T: Pod> ListBlock<H, T> {
    pub(super) fn new(pin: Pin, count: usize, rows: Range<usize>) -> Self {
        Self { pin, count, rows, marker: PhantomData }
    }

    /// How many records it has.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether it has none, which a block that was read never has.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The header and items of one record.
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

    #[inline]
    fn records(&self, rows: Range<usize>) -> impl ExactSizeIterator<Item = (&H, &[T])> {
        let (rest, ends) = self.pin.split_at(self.pin.len() - self.count * END);
        let ends: &[u32] = bytemuck::cast_slice(ends);
        let item_bytes = ends[self.count - 1] as usize * size_of::<T>();
        let items: &[T] = bytemuck::cast_slice(&rest[..item_bytes]);
        let header_bytes =
            &rest[item_bytes.next_multiple_of(ALIGN)..][..self.count * size_of::<H>()];
        let headers: &[H] = if size_of::<H>() == 0 {
            &[]
        } else {
            &bytemuck::cast_slice(header_bytes)[rows.clone()]
        };
        let mut start = rows.start.checked_sub(1).map_or(0, |before| ends[before] as usize);
        ends[rows].iter().enumerate().map(move |(at, &end)| {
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
    /// `None` at the start and after a failure.
    open: Option<Open>,
    full: usize,
    marker: PhantomData<fn(H, T)>,
}

/// The chunk being written. Its headers and ends wait beside it, as (header, end) pairs.
struct Open {
    items: ChunkBuilder,
    index: ChunkBuilder,
}

impl Open {
    /// The most that the chunk would take with one more record.
    #[inline]
    fn len_with(&self, header: &[u8], items: &[u8]) -> usize {
        self.items.len() + items.len() + self.index.len() + header.len() + END + ALIGN + END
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

    /// Returns the index's builder, emptied.
    fn seal(self, draft: &mut PartitionDraft, header_size: usize) -> Result<ChunkBuilder> {
        let Self { items: mut chunk, mut index } = self;
        let entries = index.chunks_exact(header_size + END);
        chunk.resize(chunk.len().next_multiple_of(ALIGN))?;
        chunk.reserve(index.len() + END)?;
        entries.clone().try_for_each(|entry| chunk.extend_from_slice(&entry[..header_size]))?;
        chunk.resize(chunk.len().next_multiple_of(END))?;
        entries.clone().try_for_each(|entry| chunk.extend_from_slice(&entry[header_size..]))?;
        draft.push(entries.len(), vec![chunk.seal()], [&[]; 2])?;
        index.resize(0).map(|()| index)
    }
}

impl<H: Pod + Tag, T: Pod + Tag> ListWriter<H, T> {
    /// Appends one record. May spill, and block on that.
    ///
    /// A record lies in one chunk, so it must fit the budget. Fails if it does not, if neither
    /// memory nor disk has room, or if the dataset has been freed. The partition is then
    /// abandoned, and every later call gives the same error.
    #[inline]
    pub fn push(&mut self, header: &H, items: &[T]) -> Result<()> {
        let (header, items) = (bytemuck::bytes_of(header), bytemuck::cast_slice(items));
        match &mut self.open {
            // With room in both builders, nothing can fail half way.
            Some(open)
                if open.len_with(header, items) <= open.items.capacity().min(self.full)
                    && open.index.len() + header.len() + END <= open.index.capacity() =>
            {
                open.append(header, items, size_of::<T>())
            }
            _ => self.push_growing(header, items),
        }
    }

    /// Grows a charge for the heap that records are prepared in. Fails as `push` does.
    pub(super) fn reserve_scratch(&mut self, charge: &mut Charge, bytes: usize) -> Result<()> {
        self.draft
            .write_or_poison(|draft| draft.account().grow_charge(charge, bytes))
            .inspect_err(|_| self.open = None)
    }

    fn push_growing(&mut self, header: &[u8], items: &[u8]) -> Result<()> {
        self.draft.write_or_poison(|draft| {
            let alone = items.len() + header.len() + ALIGN + 2 * END;
            let mut open = match self.open.take() {
                Some(open) if open.len_with(header, items) <= self.full => open,
                Some(full) => {
                    let index = full.seal(draft, size_of::<H>())?;
                    Open { items: draft.account().chunk_builder(alone.max(self.full))?, index }
                }
                None => Open {
                    items: draft.account().chunk_builder(alone)?,
                    index: draft.account().chunk_builder(0)?,
                },
            };
            open.items.reserve(open.len_with(header, items) - open.items.len())?;
            open.append(header, items, size_of::<T>())?;
            self.open = Some(open);
            Ok(())
        })
    }

    /// Makes the partition appear, whole, in place of any that had its index.
    /// Fails if a write did, or the dataset has been freed.
    pub fn finish(self) -> Result<ListPartition<H, T>> {
        self.close().map(ListPartition::wrap)
    }
}

impl<H: Pod + Tag, T: Pod + Tag> FormatWriter for ListWriter<H, T> {
    fn check(format: &dyn DatasetFormat) -> Result<(), String> {
        RecordFormat::lists::<H, T>().check(format)
    }

    fn open(draft: PartitionDraft) -> Self {
        Self { full: chunk_bytes(&draft), draft, open: None, marker: PhantomData }
    }

    fn close(mut self) -> Result<Partition> {
        if let Some(open) = self.open {
            open.seal(&mut self.draft, size_of::<H>())?;
        }
        self.draft.publish()
    }
}
