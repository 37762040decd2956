//! Reading a partition of records in order, as an iterator or as a stream.
//!
//! Both wrap a [`SegmentCursor`], which pins each segment's chunk, reads ahead and rebuilds what
//! was dropped. This file only turns each pinned chunk into the format's block type. The iterator
//! blocks its thread on a load. The stream returns `Pending`, and the store's thread that does the
//! load wakes it.

use crate::cache::{Partition, Reached, SegmentCursor};
use crate::error::Result;
use crate::pool::{Attempt, Pin, Stepper};
use crate::sync::{Wait, blocking};
use futures_core::Stream;
use std::ops::Range;
use std::task::{Context, Poll, ready};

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
    cursor: Stepper<SegmentCursor<()>>,
    make_block: MakeBlock<B>,
}

impl<B> Blocks<B> {
    pub(super) fn new(partition: &Partition, make_block: MakeBlock<B>) -> Result<Self> {
        let account = partition.dataset().account();
        let cursor = SegmentCursor::new(account, vec![partition.clone()], (), account)?;
        Ok(Self { cursor: account.stepper(cursor.for_steps(), account), make_block })
    }

    /// Turns the iterator into a `Stream`, which leaves the disk work to the store's threads. A
    /// store that has none does that work in `poll_next`.
    pub fn into_stream(self) -> BlockStream<B> {
        BlockStream(self)
    }

    fn advance(&mut self, wait: Wait<'_>) -> Poll<Option<Result<B>>> {
        let block = ready!(self.next_block(wait)).transpose();
        if !matches!(block, Some(Ok(_))) {
            self.cursor.change(SegmentCursor::close);
        }
        Poll::Ready(block)
    }

    fn next_block(&mut self, wait: Wait<'_>) -> Poll<Result<Option<B>>> {
        loop {
            let reached = self.cursor.step(wait, |cursor, attempt, wait| {
                if attempt != Attempt::InCompany {
                    cursor.stop_reading_ahead();
                }
                cursor.step(wait)
            });
            match ready!(reached)? {
                Reached::Item((mut pinned, _)) => {
                    // A segment of records has exactly one chunk.
                    let pin = pinned.pins.remove(0);
                    let block = (self.make_block)(pin, pinned.entry.rows(), pinned.rows);
                    return Poll::Ready(Ok(Some(block)));
                }
                Reached::MissingTree(missing) => {
                    let tree = missing.rebuild()?;
                    self.cursor.change(|cursor| cursor.supply_tree(tree));
                }
                Reached::End => return Poll::Ready(Ok(None)),
            }
        }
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
