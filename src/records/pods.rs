//! Records of one size, which are read as slices without a copy. A *pod* is "plain old data": a
//! type for which any bytes are a valid value.
//!
//! A chunk is the records end to end, with no header. The writer copies records into an open chunk,
//! and when that is full seals it and adds it to the draft partition as a segment. A sealed chunk
//! may spill at once, so a writer needs memory for one chunk however long the partition is.

use super::blocks::Blocks;
use super::format::RecordFormat;
use super::open_segment::{ChunkLayout, Records};
use super::tag::Tag;
use super::writer::{PUSH_BUFFER_BYTES, PushBuffer, RecordWriter};
use crate::account::Account;
use crate::cache::{
    Dataset, DatasetFormat, FormatWriter, Partition, PartitionDraft, typed_handles,
};
use crate::error::Result;
use crate::pool::Pin;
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
        self.read_row(index, |row| bytemuck::cast_slice(&row.pin)[row.offset])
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
///
/// Any number of writers can be open at once, on one thread or on many. Between calls a writer's
/// records spill if their memory is needed, and its blocks are as large as if it were the only one.
pub struct PodWriter<T> {
    writer: RecordWriter,
    buffer: PushBuffer<PUSH_BUFFER_BYTES>,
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
    /// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the budget has no room, even with all
    ///   other scans and writers out of the way, or [`TooLarge`](crate::ErrorKind::TooLarge) if one record is over the
    ///   limit.
    /// - [`DiskFull`](crate::ErrorKind::DiskFull) or [`Io`](crate::ErrorKind::Io) if spilling
    ///   fails.
    /// - [`Aborted`](crate::ErrorKind::Aborted) if the dataset's account has been aborted.
    /// - [`Freed`](crate::ErrorKind::Freed) if the dataset has been freed.
    ///
    /// The partition is then abandoned, and every later call gives the same error.
    #[inline]
    pub fn extend_from_slice(&mut self, records: &[T]) -> Result<()> {
        if self.try_extend(records) {
            return Ok(());
        }
        self.writer.write_in_steps([pods(self.buffer.take()), pods(bytemuck::cast_slice(records))])
    }

    /// Appends the records if that can neither fail nor block, and says whether it has.
    #[inline]
    pub(super) fn try_extend(&mut self, records: &[T]) -> bool {
        let bytes: &[u8] = bytemuck::cast_slice(records);
        if self.writer.may_buffer(self.buffer.len() + bytes.len()) {
            self.buffer.extend(bytes);
            return true;
        }
        self.try_extend_unbuffered(bytes)
    }

    #[inline(never)]
    fn try_extend_unbuffered(&mut self, bytes: &[u8]) -> bool {
        let is_written = self.writer.try_write(&[pods(self.buffer.as_slice()), pods(bytes)]);
        if is_written {
            self.buffer.take();
        }
        is_written
    }

    pub(super) fn account(&self) -> &Account {
        self.writer.draft().account()
    }

    /// Publishes the partition, whole, in place of any that had its index.
    ///
    /// # Errors
    ///
    /// The error of an earlier write, if one failed. Otherwise those of
    /// [`extend_from_slice`](Self::extend_from_slice), since the last chunk is completed here. Nothing
    /// is published then.
    pub fn finish(self) -> Result<PodPartition<T>> {
        self.close().map(PodPartition::wrap)
    }
}

impl<T: Pod + Tag> FormatWriter for PodWriter<T> {
    fn check(format: &dyn DatasetFormat) -> Result<(), String> {
        RecordFormat::pods::<T>().check(format)
    }

    fn open(draft: PartitionDraft) -> Self {
        let writer = RecordWriter::new(draft, ChunkLayout::Pods { record_bytes: size_of::<T>() });
        Self { writer, buffer: PushBuffer::new(), marker: PhantomData }
    }

    fn close(mut self) -> Result<Partition> {
        self.writer.finish(pods(self.buffer.take()))
    }
}

#[inline]
fn pods(bytes: &[u8]) -> Records<'_> {
    Records { items: bytes, ..Records::default() }
}
