//! Reading a partition of records in order, as an iterator or as a stream.
//!
//! Both wrap a [`SegmentCursor`], which pins each segment's chunk, reads ahead and rebuilds what
//! was dropped. This file only turns each pinned chunk into the format's block type. The iterator
//! blocks its thread on a load. The stream returns `Pending`, and the store's thread that does the
//! load wakes it.

use crate::cache::{Partition, SegmentCursor};
use crate::error::Result;
use crate::pool::Pin;
use crate::sync::{Wait, blocking};
use futures_core::Stream;
use std::ops::Range;
use std::task::{Context, Poll};

/// Makes a block from a pinned chunk, the number of records in it, and the range of them to show.
type MakeBlock<B> = fn(Pin, usize, Range<usize>) -> B;

/// A partition's records in order, a pinned block of up to about 1 MiB at a time. Spilled blocks
/// are read ahead, and the iterator blocks on the disk.
///
/// # Errors
///
/// An error is the last item. A step fails as [`Chunk::pin`](crate::Chunk::pin) does:
///
/// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) or [`DiskFull`](crate::ErrorKind::DiskFull) if
///   no room can be made for a spilled block.
/// - [`Io`](crate::ErrorKind::Io) if reading it back fails.
/// - [`Corrupt`](crate::ErrorKind::Corrupt) if it is damaged, and the dataset cannot rebuild it.
///
/// A step that has to [rebuild](crate::DatasetBuilder::rebuild) the partition fails as that does.
pub struct Blocks<B> {
    cursor: SegmentCursor<()>,
    make_block: MakeBlock<B>,
}

impl<B> Blocks<B> {
    pub(super) fn new(partition: &Partition, make_block: MakeBlock<B>) -> Result<Self> {
        let account = partition.dataset().account();
        Ok(Self {
            cursor: SegmentCursor::new(account, vec![partition.clone()], (), account)?,
            make_block,
        })
    }

    /// Turns the iterator into a `Stream`, which leaves the disk work to the store's threads. A
    /// store that has none does that work in `poll_next`.
    pub fn into_stream(self) -> BlockStream<B> {
        BlockStream(self)
    }

    fn advance(&mut self, wait: Wait<'_>) -> Poll<Option<Result<B>>> {
        self.cursor.next(wait).map_ok(|mut pinned| {
            // A segment of records has exactly one chunk.
            let pin = pinned.pins.remove(0);
            (self.make_block)(pin, pinned.entry.rows(), pinned.rows)
        })
    }
}

impl<B> Iterator for Blocks<B> {
    type Item = Result<B>;

    fn next(&mut self) -> Option<Self::Item> {
        blocking(|wait| self.advance(wait))
    }
}

/// [`Blocks`] as a `Stream`. Dropping it is harmless at any point.
#[derive(Debug)]
pub struct BlockStream<B>(Blocks<B>);

impl<B> Stream for BlockStream<B> {
    type Item = Result<B>;

    fn poll_next(
        mut self: std::pin::Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Self::Item>> {
        self.0.advance(Wait::Wake(context.waker()))
    }
}

impl<B> std::fmt::Debug for Blocks<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Blocks").finish_non_exhaustive()
    }
}
