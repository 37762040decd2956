//! Records of one size, which are read as slices without a copy. A *pod* is "plain old data": a
//! type for which any bytes are a valid value.
//!
//! A chunk is the records end to end, with no header. The writer copies records into an open chunk,
//! and when that is full seals it and adds it to the draft partition as a segment. A sealed chunk
//! may spill at once, so a writer needs memory for one chunk however long the partition is.

use super::blocks::Blocks;
use super::format::{RecordFormat, chunk_bytes};
use super::tag::Tag;
use crate::account::Account;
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
    /// Its records in order, a pinned block at a time.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the budget has no room for the iterator
    /// itself. Nothing is loaded yet; see [`Blocks`] for how a step fails.
    pub fn blocks(&self) -> Result<Blocks<PodBlock<T>>> {
        Blocks::new(self, PodBlock::new)
    }

    /// One record, in constant time. Loads its block if that was spilled.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) if the index is past the end. Otherwise it fails as
    /// a step of [`Blocks`] does.
    pub fn get(&self, index: u64) -> Result<T> {
        let row = self.pin_row(index)?;
        Ok(bytemuck::cast_slice(&row.pin)[row.offset])
    }
}

/// Pinned records, which dereference to a slice.
#[derive(Clone, Debug)]
pub struct PodBlock<T> {
    pub(crate) pin: Pin,
    /// The records of the chunk that this block shows.
    rows: Range<usize>,
    marker: PhantomData<fn() -> T>,
}

impl<T> PodBlock<T> {
    pub(super) fn new(pin: Pin, _chunk_rows: usize, rows: Range<usize>) -> Self {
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
    /// The chunk being filled. `None` at the start, between chunks, and after a failure, which
    /// keeps a poisoned writer off the fast path.
    open_chunk: Option<ChunkBuilder>,
    /// The length at which a chunk is sealed. It is a whole number of records.
    full_chunk_bytes: usize,
    marker: PhantomData<fn(T)>,
}

impl<T: Pod + Tag> PodWriter<T> {
    /// Appends one record. May spill, and block on that.
    ///
    /// # Errors
    ///
    /// Those of [`extend_from_slice`](Self::extend_from_slice).
    #[inline]
    pub fn push(&mut self, record: &T) -> Result<()> {
        self.extend_from_slice(std::slice::from_ref(record))
    }

    /// Appends records. May spill, and block on that.
    ///
    /// # Errors
    ///
    /// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the budget has no room and nothing more
    ///   can be evicted, or [`TooLarge`](crate::ErrorKind::TooLarge) if one record is over the
    ///   limit.
    /// - [`DiskFull`](crate::ErrorKind::DiskFull) or [`Io`](crate::ErrorKind::Io) if spilling
    ///   fails.
    /// - [`Aborted`](crate::ErrorKind::Aborted) if the dataset's account has been aborted.
    /// - [`Freed`](crate::ErrorKind::Freed) if the dataset has been freed.
    ///
    /// The partition is then abandoned, and every later call gives the same error.
    #[inline]
    pub fn extend_from_slice(&mut self, records: &[T]) -> Result<()> {
        let bytes: &[u8] = bytemuck::cast_slice(records);
        let has_room = self.has_room(records);
        match &mut self.open_chunk {
            Some(open) if has_room => open.extend_from_slice(bytes),
            _ => self.extend_across_chunks(bytes),
        }
    }

    /// Whether the records neither fill the open chunk nor make it grow, so that nothing can fail or
    /// block.
    #[inline]
    pub(super) fn has_room(&self, records: &[T]) -> bool {
        self.open_chunk.as_ref().is_some_and(|open| {
            size_of_val(records) < open.capacity().min(self.full_chunk_bytes) - open.len()
        })
    }

    pub(super) fn account(&self) -> &Account {
        self.draft.account()
    }

    /// The slow path of a write, which opens, grows and seals chunks as it needs to.
    fn extend_across_chunks(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.draft.write_or_poison(|draft| {
            while !bytes.is_empty() {
                // The first chunk starts small and grows, since the partition may stay small.
                let capacity = if draft.is_empty() {
                    bytes.len().min(self.full_chunk_bytes)
                } else {
                    self.full_chunk_bytes
                };
                let mut open = self
                    .open_chunk
                    .take()
                    .map_or_else(|| draft.account().chunk_builder(capacity), Ok)?;
                let free_bytes = self.full_chunk_bytes - open.len();
                let (fitting, rest) = bytes.split_at(bytes.len().min(free_bytes));
                open.extend_from_slice(fitting)?;
                if open.len() == self.full_chunk_bytes {
                    draft.push_chunk(self.full_chunk_bytes / size_of::<T>(), open.seal())?;
                } else {
                    self.open_chunk = Some(open);
                }
                bytes = rest;
            }
            Ok(())
        })
    }

    /// Publishes the partition, whole, in place of any that had its index.
    ///
    /// # Errors
    ///
    /// The error of an earlier write, if one failed. [`Freed`](crate::ErrorKind::Freed) if the
    /// dataset has been freed, and [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the budget has
    /// no room for the partition's list of segments. Nothing is published then.
    pub fn finish(self) -> Result<PodPartition<T>> {
        self.close().map(PodPartition::wrap)
    }
}

impl<T: Pod + Tag> FormatWriter for PodWriter<T> {
    fn check(format: &dyn DatasetFormat) -> Result<(), String> {
        RecordFormat::pods::<T>().check(format)
    }

    fn open(draft: PartitionDraft) -> Self {
        let records_per_chunk = (chunk_bytes(&draft) / size_of::<T>()).max(1);
        let full_chunk_bytes = records_per_chunk * size_of::<T>();
        Self { draft, open_chunk: None, full_chunk_bytes, marker: PhantomData }
    }

    fn close(mut self) -> Result<Partition> {
        if let Some(open) = self.open_chunk {
            self.draft.push_chunk(open.len() / size_of::<T>(), open.seal())?;
        }
        self.draft.publish()
    }
}
