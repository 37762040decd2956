//! Reading a partition of records in order, as an iterator or as a stream.
//!
//! Both wrap a [`SegmentCursor`], which pins each segment's chunk, reads ahead and rebuilds what
//! was dropped. This file only turns each pinned chunk into the format's block type. The iterator
//! blocks its thread on a load. The stream returns `Pending`, and the store's thread that does the
//! load wakes it. For any other wait, it lends the cursor to another thread until that has a block.

use crate::cache::{Bookmark, CursorSteps, Partition, PinnedSegment, SegmentCursor};
use crate::error::{Error, Result};
use crate::offload::Async;
use crate::pool::{Attempt, Loss, Offloader, Pausable, Pin};
use crate::sync::{Wait, blocking};
use futures_core::Stream;
use std::ops::Range;
use std::task::{Context, Poll, Waker, ready};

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
    segments: SegmentSteps,
    make_block: MakeBlock<B>,
    offloader: Offloader,
}

/// The segments of a partition of records, each of which has exactly one chunk.
struct SegmentSteps(CursorSteps<WalkState>);

struct WalkState {
    cursor: SegmentCursor<()>,
    /// The next segment, if another thread has loaded it for a stream.
    loaded: Option<(PinnedSegment, Bookmark)>,
}

impl<B> Blocks<B> {
    pub(super) fn new(partition: &Partition, make_block: MakeBlock<B>) -> Result<Self> {
        let account = partition.dataset().account();
        let cursor = SegmentCursor::new(account, vec![partition.clone()], (), account)?;
        let state = WalkState { cursor: cursor.for_steps(), loaded: None };
        let stepper = account.stepper(state, account);
        let steps = CursorSteps::new(stepper, |state, tree| state.cursor.supply_tree(tree));
        Ok(Self { segments: SegmentSteps(steps), make_block, offloader: account.offloader() })
    }

    /// Turns the iterator into a `Stream`, which does not block the thread that polls it. A store
    /// that has no threads does its disk work in `poll_next`.
    pub fn into_stream(self) -> BlockStream<B> {
        let Self { segments, make_block, offloader } = self;
        BlockStream { segments: Async::new(segments, offloader), make_block }
    }
}

fn to_block<B>(make_block: MakeBlock<B>, mut pinned: PinnedSegment) -> B {
    make_block(pinned.pins.remove(0), pinned.entry.rows(), pinned.rows)
}

impl SegmentSteps {
    /// Goes on to the next segment, and gives what `deliver` makes of it within the same step.
    fn advance<T>(
        &mut self,
        wait: Wait<'_>,
        deliver: fn(&mut WalkState, (PinnedSegment, Bookmark)) -> T,
    ) -> Poll<Option<Result<T>>> {
        let item = self.0.next(wait, |state, attempt, wait| {
            if attempt != Attempt::InCompany {
                state.cursor.stop_reading_ahead();
            }
            state.cursor.step(wait).map_ok(|reached| reached.map(|it| deliver(state, it)))
        });
        let item = ready!(item).transpose();
        if !matches!(item, Some(Ok(_))) {
            self.0.stepper.change(|state| state.cursor.close());
        }
        Poll::Ready(item)
    }

    fn next(&mut self, wait: Wait<'_>) -> Poll<Option<Result<PinnedSegment>>> {
        self.advance(wait, |_, (pinned, _)| pinned)
    }

    /// Blocks until the next segment is loaded, and leaves it where it can still be taken back. If
    /// it were handed over, it would stay pinned until the stream's next poll, and many streams could
    /// so hold the whole budget.
    fn load_next(&mut self) -> Option<Error> {
        blocking(|wait| self.advance(wait, |state, segment| state.loaded = Some(segment)))?.err()
    }

    fn poll_next(&mut self, waker: &Waker) -> Poll<Option<Result<PinnedSegment>>> {
        match self.0.stepper.while_paused(|state| state.loaded.take()) {
            Some((pinned, _)) => Poll::Ready(Some(Ok(pinned))),
            None => self.next(Wait::Wake(waker)),
        }
    }
}

impl Pausable for WalkState {
    fn held_bytes(&self, loss: Loss) -> usize {
        let loaded = self.loaded.as_ref().filter(|_| loss == Loss::Time);
        self.cursor.held_bytes(loss) + loaded.map_or(0, |(_, bookmark)| bookmark.pinned_bytes)
    }

    fn give_back(&mut self, loss: Loss) {
        if let Some((_, bookmark)) = self.loaded.take() {
            self.cursor.hand_back(bookmark, 0);
        }
        self.cursor.give_back(loss);
    }
}

impl<B> Iterator for Blocks<B> {
    type Item = Result<B>;

    fn next(&mut self) -> Option<Self::Item> {
        let pinned = blocking(|wait| self.segments.next(wait))?;
        Some(pinned.map(|pinned| to_block(self.make_block, pinned)))
    }
}

/// [`Blocks`] as a `Stream`. Dropping it is harmless at any point.
#[derive(Debug)]
pub struct BlockStream<B> {
    segments: Async<SegmentSteps>,
    make_block: MakeBlock<B>,
}

impl<B> Stream for BlockStream<B> {
    type Item = Result<B>;

    fn poll_next(
        mut self: std::pin::Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(polled) = self.segments.poll_here(|it| it.poll_next(context.waker())) {
                return polled.map(|item| Some(item?.map(|it| to_block(self.make_block, it))));
            }
            let load_next = || SegmentSteps::load_next;
            if let Some(error) = ready!(self.segments.poll_take(context, 0, load_next)) {
                return Poll::Ready(Some(Err(error)));
            }
        }
    }
}

impl<B> Drop for BlockStream<B> {
    fn drop(&mut self) {
        self.segments.drop_here();
    }
}

impl<B> std::fmt::Debug for Blocks<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Blocks").finish_non_exhaustive()
    }
}
