//! Reading a partition of records by copying a few at a time, for readers that lend no block.
//!
//! Between two copies the current block stays pinned, but lies [paused](crate::pool::Stepper), so
//! whoever needs its memory can take it. The next copy then loads it again in a step. A copy from a
//! block that is still there takes only the reader's own lock.

use crate::cache::{Bookmark, Partition, SegmentCursor, step_or_rebuild};
use crate::error::Result;
use crate::pool::{Loss, Pausable, Pin, Stepper};
use std::ops::Range;

/// How much a reader copies out at once, unless its caller wants more. That memory cannot be taken back.
pub(super) const READ_BUFFER_BYTES: usize = 4096;

/// The block that is being read.
pub(super) struct UnreadBlock {
    pub pin: Pin,
    /// How many records the whole chunk has.
    pub chunk_rows: usize,
    /// Those that have not been copied yet. Never empty.
    pub unread: Range<usize>,
}

pub(super) struct CopyingReader(Stepper<ReaderState>);

struct ReaderState {
    cursor: SegmentCursor<()>,
    block: Option<(UnreadBlock, Bookmark)>,
}

impl CopyingReader {
    pub fn new(partition: &Partition) -> Result<Self> {
        let account = partition.dataset().account();
        let cursor = SegmentCursor::new(account, vec![partition.clone()], (), account)?.for_steps();
        Ok(Self(account.stepper(ReaderState { cursor, block: None }, account)))
    }

    /// Has `copy` take some of the next records, and say how many. Returns that number, or 0 at the
    /// end. `copy` must not block, or run the caller's code. An error ends the reading.
    pub fn copy_next(&mut self, mut copy: impl FnMut(&UnreadBlock) -> usize) -> Result<usize> {
        if let Some(rows) = self.0.while_paused(|state| state.copy_from_block(&mut copy)) {
            return Ok(rows);
        }
        let copied = step_or_rebuild(
            &mut self.0,
            |state| &mut state.cursor,
            |state, attempt| {
                Ok(state.cursor.step_blocking(attempt)?.map(|(mut pinned, bookmark)| {
                    // A segment of records has exactly one chunk.
                    let pin = pinned.pins.remove(0);
                    let chunk_rows = pinned.entry.rows();
                    state.block =
                        Some((UnreadBlock { pin, chunk_rows, unread: pinned.rows }, bookmark));
                    state.copy_from_block(&mut copy).expect("it has a block")
                }))
            },
        );
        if !matches!(copied, Ok(Some(_))) {
            self.0.change(|state| state.cursor.close());
        }
        copied.map(|rows| rows.unwrap_or(0))
    }
}

impl ReaderState {
    /// `None` if it has no block.
    fn copy_from_block(&mut self, copy: impl FnOnce(&UnreadBlock) -> usize) -> Option<usize> {
        let (block, _) = self.block.as_mut()?;
        let rows = copy(block);
        block.unread.start += rows;
        self.block.take_if(|(block, _)| block.unread.is_empty());
        Some(rows)
    }
}

impl Pausable for ReaderState {
    fn held_bytes(&self, loss: Loss) -> usize {
        let block = self.block.as_ref().filter(|_| loss == Loss::Time);
        self.cursor.held_bytes(loss) + block.map_or(0, |(_, bookmark)| bookmark.pinned_bytes)
    }

    fn give_back(&mut self, loss: Loss) {
        if let Some((block, bookmark)) = self.block.take() {
            self.cursor.hand_back(bookmark, block.unread.start);
        }
        self.cursor.give_back(loss);
    }
}
