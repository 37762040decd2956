//! The zstd encoding: strings in *blocks*, each compressed by itself.
//!
//! It suits text with long repeats, such as log lines, JSON and paths, which OnPair's short tokens cannot exploit. It
//! is slower to decode, and a read of one row unpacks a whole block, so it is chosen only where it saves much.
//!
//! ```text
//! block     until they have all the rows that are not null:
//!   count     its rows, at least one
//!   count     the bytes of their text
//!   u8        its form
//!   prefixed  one zstd frame
//! ```
//!
//! [`block`] has what is in a frame. A read unpacks the blocks that have a selected row, and keeps the last one that it
//! has not used up for the next read. A filter decodes the rows and tests them.

mod block;
mod encoder;

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use self::block::Block;
pub use self::encoder::{encode, scratch_bound};
use super::decoded::PADDING;
use super::{DecodedStrings, FlatReader};
use crate::error::Result;
use crate::selection::Selection;
use crate::wire::{Cursor, ensure};

/// An open list of strings in the zstd encoding.
pub struct ZstdReader {
    blocks: Vec<Block>,
    /// A block's number, and its strings. Readers are seldom shared, so the lock is seldom contended.
    unpacked: Mutex<Option<(usize, DecodedStrings)>>,
}

impl ZstdReader {
    /// Opens a list of `rows` strings, whose id has already been read. When validating, unpacks every block.
    pub(super) fn open(rows: usize, cursor: &mut Cursor) -> Result<Self> {
        let mut blocks = Vec::new();
        let mut first_row = 0;
        while first_row < rows {
            // The vector may be half empty, and starts with room for four.
            cursor.count_heap(4 * size_of::<Block>())?;
            let block = Block::read(first_row..rows, cursor)?;
            cursor.count_decoded(block.text_bytes)?;
            if cursor.is_validating() {
                let is_whole = block.unpack_to(&mut DecodedStrings::default()).is_some();
                ensure(is_whole, "a block does not hold its strings")?;
            }
            first_row = block.rows.end;
            blocks.push(block);
        }
        Ok(Self { blocks, unpacked: Mutex::new(None) })
    }

    /// The blocks that have any of `rows`, by their numbers.
    fn blocks_with(&self, rows: &Range<usize>) -> Range<usize> {
        let first = self.blocks.partition_point(|block| block.rows.end <= rows.start);
        first..self.blocks.partition_point(|block| block.rows.start < rows.end).max(first)
    }
}

impl FlatReader for ZstdReader {
    fn bytes_kept_between_reads(&self) -> usize {
        let unpacked =
            |it: &Block| it.text_bytes + PADDING + (it.rows.len() + 1) * size_of::<u32>();
        self.blocks.iter().map(unpacked).max().unwrap_or(0)
    }

    fn read(&self, selection: &Selection) -> DecodedStrings {
        const TRUSTED: &str = "we have encoded the block, or validated it";

        let spanned = &self.blocks[self.blocks_with(&selection.rows)];
        let spanned_bytes: usize = spanned.iter().map(|block| block.text_bytes).sum();
        let spanned_rows: usize = spanned.iter().map(|block| block.rows.len()).sum();
        // A little over the average, so that the buffer seldom has to grow.
        let expected_bytes = spanned_bytes.div_ceil(spanned_rows.max(1)) * selection.count * 9 / 8;
        let mut out =
            DecodedStrings::with_capacity(selection.count, expected_bytes.min(spanned_bytes));

        let mut unpacked = self.unpacked.lock().unwrap_or_else(PoisonError::into_inner);
        selection.for_each_run(|run| {
            for number in self.blocks_with(&run).filter(|_| !run.is_empty()) {
                let block = &self.blocks[number];
                let wanted = run.start.max(block.rows.start)..run.end.min(block.rows.end);
                if unpacked.as_ref().is_none_or(|(known, _)| *known != number) {
                    if wanted == block.rows {
                        block.unpack_to(&mut out).expect(TRUSTED);
                        continue;
                    }
                    // The last block goes first, so that only one is ever held.
                    *unpacked = None;
                    let mut strings =
                        DecodedStrings::with_capacity(block.rows.len(), block.text_bytes);
                    block.unpack_to(&mut strings).expect(TRUSTED);
                    *unpacked = Some((number, strings));
                }
                let (_, strings) = unpacked.as_ref().expect("it has just been unpacked");
                out.append_some(
                    strings,
                    wanted.start - block.rows.start..wanted.end - block.rows.start,
                );
            }
        });
        out.padded.shrink_to_fit();
        out
    }
}
