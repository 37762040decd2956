//! Records of one size, read as slices. A chunk is the records end to end.

use super::blocks::Blocks;
use super::format::{RecordFormat, chunk_bytes};
use super::tag::Tag;
use crate::cache::{
    Dataset, DatasetFormat, FormatWriter, Partition, PartitionDraft, typed_handles,
};
use crate::error::Result;
use crate::pool::{ChunkBuilder, Pin};
use bytemuck::Pod;
use std::marker::PhantomData;
use std::ops::{Deref, Range};

/// A dataset of plain records, which are read as slices without a copy.
///
/// ```
/// # let store = forebay::Store::builder().build()?;
/// let points = store.dataset("points").pods::<[f32; 2]>()?;
/// let partition = points.get_or_compute(0, |writer| writer.extend_from_slice(&[[1.0, 2.0], [3.0, 4.0]]))?;
///
/// let mut sum = 0.0;
/// for block in partition.blocks()? {
///     sum += block?.iter().map(|[x, _]| x).sum::<f32>();
/// }
/// assert_eq!((sum, partition.get(1)?), (4.0, [3.0, 4.0]));
/// # Ok::<(), forebay::Error>(())
/// ```
pub struct Pods<T>(Dataset, PhantomData<fn(T) -> T>);

/// One partition of [`Pods`].
pub struct PodPartition<T>(Partition, PhantomData<fn(T) -> T>);

typed_handles!([T: Pod + Tag] Pods<T>, PodWriter<T>, PodPartition<T>, PhantomData);

impl<T: Pod + Tag> PodPartition<T> {
    /// Its records in order. See [`Blocks`] for costs and errors.
    pub fn blocks(&self) -> Result<Blocks<PodBlock<T>>> {
        Blocks::new(self, PodBlock::new)
    }

    /// One record, in constant time. Loads its block if that was spilled.
    /// Fails if the index is past the end, or as [`Chunk::pin`](crate::Chunk::pin) does.
    pub fn get(&self, index: u64) -> Result<T> {
        let (pin, _, at) = self.pin_row(index)?;
        Ok(bytemuck::cast_slice(&pin)[at])
    }
}

/// Pinned records, which dereference to a slice.
#[derive(Clone, Debug)]
pub struct PodBlock<T> {
    pub(crate) pin: Pin,
    rows: Range<usize>,
    marker: PhantomData<fn() -> T>,
}

impl<T> PodBlock<T> {
    pub(super) fn new(pin: Pin, _count: usize, rows: Range<usize>) -> Self {
        Self { pin, rows, marker: PhantomData }
    }
}

impl<T: Pod> Deref for PodBlock<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &bytemuck::cast_slice(&self.pin)[self.rows.clone()]
    }
}

/// Writes one partition of [`Pods`], which appears when it is [finished](Self::finish).
/// Dropping it frees what was written.
pub struct PodWriter<T> {
    draft: PartitionDraft,
    /// `None` at the start, between chunks, and after a failure.
    open: Option<ChunkBuilder>,
    /// A whole number of records.
    full: usize,
    marker: PhantomData<fn(T)>,
}

impl<T: Pod + Tag> PodWriter<T> {
    /// Appends one record. Costs and fails as [`extend_from_slice`](Self::extend_from_slice) does.
    #[inline]
    pub fn push(&mut self, record: &T) -> Result<()> {
        self.extend_from_slice(std::slice::from_ref(record))
    }

    /// Appends records. May spill, and block on that.
    ///
    /// Fails if neither memory nor disk has room, or the dataset has been freed. The partition
    /// is then abandoned, and every later call gives the same error.
    #[inline]
    pub fn extend_from_slice(&mut self, records: &[T]) -> Result<()> {
        let bytes: &[u8] = bytemuck::cast_slice(records);
        match &mut self.open {
            Some(open) if bytes.len() < open.capacity().min(self.full) - open.len() => {
                open.extend_from_slice(bytes)
            }
            _ => self.extend_across_chunks(bytes),
        }
    }

    fn extend_across_chunks(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.draft.write_or_poison(|draft| {
            while !bytes.is_empty() {
                // A partition starts small, since it may stay so.
                let capacity =
                    if draft.is_empty() { bytes.len().min(self.full) } else { self.full };
                let mut open =
                    self.open.take().map_or_else(|| draft.account().chunk_builder(capacity), Ok)?;
                let (now, later) = bytes.split_at(bytes.len().min(self.full - open.len()));
                open.extend_from_slice(now)?;
                if open.len() == self.full {
                    draft.push(self.full / size_of::<T>(), vec![open.seal()], [&[]; 2])?;
                } else {
                    self.open = Some(open);
                }
                bytes = later;
            }
            Ok(())
        })
    }

    /// Makes the partition appear, whole, in place of any that had its index.
    /// Fails if a write did, or the dataset has been freed.
    pub fn finish(self) -> Result<PodPartition<T>> {
        self.close().map(PodPartition::wrap)
    }
}

impl<T: Pod + Tag> FormatWriter for PodWriter<T> {
    fn check(format: &dyn DatasetFormat) -> Result<(), String> {
        RecordFormat::pods::<T>().check(format)
    }

    fn open(draft: PartitionDraft) -> Self {
        let full = (chunk_bytes(&draft) / size_of::<T>()).max(1) * size_of::<T>();
        Self { draft, open: None, full, marker: PhantomData }
    }

    fn close(mut self) -> Result<Partition> {
        if let Some(open) = self.open {
            self.draft.push(open.len() / size_of::<T>(), vec![open.seal()], [&[]; 2])?;
        }
        self.draft.publish()
    }
}
