//! Reading a partition of records in order.

use crate::cache::{Partition, SegmentCursor};
use crate::error::Result;
use crate::pool::Pin;
use crate::sync::{Wait, blocking};
use futures_core::Stream;
use std::ops::Range;
use std::task::{Context, Poll};

/// Makes a block of a pinned chunk, the count of records in it, and those that are to be read.
type Open<B> = fn(Pin, usize, Range<usize>) -> B;

/// A partition's records in order, a pinned block of up to about 1 MiB at a time. Spilled blocks
/// are read ahead, and the iterator blocks on the disk. An error is the last item.
///
/// Opening it loads nothing, and fails only if the budget has no room for its own bookkeeping. A step
/// fails as [`Chunk::pin`](crate::Chunk::pin) does, or as the rebuild of a dropped partition does.
pub struct Blocks<B> {
    cursor: SegmentCursor<()>,
    open: Open<B>,
}

impl<B> Blocks<B> {
    pub(super) fn new(partition: &Partition, open: Open<B>) -> Result<Self> {
        let account = partition.dataset().account();
        Ok(Self {
            cursor: SegmentCursor::new(account, vec![partition.clone()], (), account)?,
            open,
        })
    }

    /// The form that leaves the disk work to the store's threads. A store that has none does it
    /// in `poll_next`.
    pub fn into_stream(self) -> BlockStream<B> {
        BlockStream(self)
    }

    fn advance(&mut self, wait: Wait<'_>) -> Poll<Option<Result<B>>> {
        self.cursor.next(wait).map_ok(|mut pinned| {
            (self.open)(pinned.pins.remove(0), pinned.entry.rows(), pinned.rows)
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
