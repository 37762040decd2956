//! The length of each row, stored in place of Arrow's offsets.
//!
//! A row's length counts bytes for plain strings, codes for OnPair, and items for lists. Lengths
//! are small and often equal, so they encode far better than offsets do.
//!
//! ```text
//! ints      the length of each row; a null string counts as 0, whatever is stored for it
//! ```
//!
//! An offset is the sum of all the lengths before it. To avoid summing from the first row on every
//! read, [`Lengths::open`] reads all the lengths once and keeps the offset of each block of 1,024
//! rows. A read then sums from the start of its first block.

use std::ops::Range;
use std::sync::Arc;

use super::ints::{self, IntList, Lane, ReadContext, SearchOptions};
use super::mask::RowMask;
use crate::error::Result;
use crate::kernels::{BLOCK, running_sum, with_simd};
use crate::selection::{Selection, blocks};
use crate::wire::{Cursor, ensure};

/// The most that the lengths may add up to, so that every offset fits Arrow's 32 bits.
const MAX_TOTAL: u64 = i32::MAX as u64;

/// Encodes the length of each row. The rows outside `search.valid` must have a length of 0.
pub fn encode(mut lengths: Vec<i64>, search: SearchOptions) -> Vec<u8> {
    // The reader knows that null rows are empty. Storing a neighbour's length for them keeps the
    // zeros from widening the range or breaking a run.
    if let Some(valid) = search.valid {
        valid.fill_outside(&mut lengths);
    }
    ints::encode(lengths, search).bytes
}

/// An open list of lengths, which gives the offsets of any rows.
pub struct Lengths {
    lengths: IntList,
    /// The rows whose stored length counts. `None` means all of them.
    valid: Option<Arc<RowMask>>,
    /// The offset of the first row of each block, followed by the total length.
    block_offsets: Vec<u32>,
}

/// Where the content of some selected rows is. The unit is that of the lengths.
pub struct Extents {
    /// The offsets for an array of only these rows: where each would start if they lay end to end
    /// from 0, followed by where the last would end.
    pub offsets: Vec<u32>,
    /// The ranges of the stored content to copy to get that, in ascending order.
    pub runs: Vec<Range<usize>>,
}

impl Lengths {
    /// Opens the lengths of `rows` rows, and reads all of them to find where each block starts.
    ///
    /// Fails if one is negative, or if they add up to more than 32-bit offsets can hold.
    pub(crate) fn open(
        rows: usize,
        valid: Option<&Arc<RowMask>>,
        cursor: &mut Cursor,
    ) -> Result<Self> {
        // One offset for each full block, one for a short last block, and the total.
        let offset_count = rows / BLOCK + 2;
        cursor.count_heap(offset_count * size_of::<u32>())?;
        let lengths = ints::open(rows, ReadContext { valid, ..ReadContext::default() }, cursor)?;
        let mut opened = Self { lengths, valid: valid.cloned(), block_offsets: Vec::new() };

        let mut block_offsets = Vec::with_capacity(offset_count);
        let mut total = 0;
        let mut lengths = [0; BLOCK];
        block_offsets.push(0);
        for block in blocks(0..rows) {
            let lengths = &mut lengths[..block.len()];
            opened.read::<i64>(block, lengths);
            // The OR of the lengths exceeds `MAX_TOTAL` if any one is too large or negative, with
            // no branch for each. If none is, the sum of a block cannot have wrapped.
            let add = |(sum, bits): (u64, u64), &it: &i64| {
                (sum.wrapping_add(it as u64), bits | it as u64)
            };
            let (sum, bits) = with_simd(
                #[inline(always)]
                || lengths.iter().fold((0, 0), add),
            );
            ensure(bits <= MAX_TOTAL && total + sum <= MAX_TOTAL, "its lengths are too large")?;
            total += sum;
            block_offsets.push(total as u32);
        }
        opened.block_offsets = block_offsets;
        Ok(opened)
    }

    /// Returns the sum of all the lengths.
    pub fn total(&self) -> usize {
        self.block_offsets[self.block_offsets.len() - 1] as usize
    }

    /// Reads the lengths of `rows`, at most a block of them, with 0 for each null row.
    fn read<L: Lane>(&self, rows: Range<usize>, out: &mut [L]) {
        L::read(&*self.lengths, rows.start, out);
        if let Some(valid) = &self.valid {
            valid.for_each_outside(rows.clone(), |row| out[row - rows.start] = L::zeroed());
        }
    }

    /// Returns where each of `rows` starts in the stored content, and then where the last one ends.
    fn offsets(&self, rows: Range<usize>) -> Vec<u32> {
        // Opening has shown that the lengths, and their sums, fit in 32 bits.
        let mut lengths = [0u32; BLOCK];
        // Start at the block's known offset, and skip the rows of that block before `rows`.
        let mut end = self.block_offsets[rows.start / BLOCK];
        for before in blocks(rows.start / BLOCK * BLOCK..rows.start) {
            let lengths = &mut lengths[..before.len()];
            self.read(before, lengths);
            end += lengths.iter().sum::<u32>();
        }
        let mut offsets = Vec::with_capacity(rows.len() + 1);
        offsets.push(end);
        for block in blocks(rows) {
            let ends = &mut lengths[..block.len()];
            self.read(block, ends);
            ends[0] += offsets[offsets.len() - 1];
            running_sum(ends, u32::wrapping_add);
            offsets.extend_from_slice(ends);
        }
        offsets
    }

    /// Returns where the content of the selected rows is.
    pub(crate) fn extents(&self, selection: &Selection) -> Extents {
        let mut all = self.offsets(selection.rows.clone());
        if selection.keep.is_none() {
            let whole = all[0] as usize..all[selection.count] as usize;
            all.iter_mut().for_each(|offset| *offset -= whole.start as u32);
            return Extents { offsets: all, runs: vec![whole] };
        }
        let mut offsets = Vec::with_capacity(selection.count + 1);
        let mut runs = Vec::new();
        offsets.push(0);
        selection.for_each_run(|rows| {
            let run = &all[rows.start - selection.rows.start..=rows.end - selection.rows.start];
            // This run's offsets move down by all the content that is left out before it.
            let skipped = run[0] - offsets[offsets.len() - 1];
            offsets.extend(run[1..].iter().map(|end| end - skipped));
            runs.push(run[0] as usize..run[rows.len()] as usize);
        });
        Extents { offsets, runs }
    }
}

impl Extents {
    /// Returns the sum of the selected rows' lengths.
    pub fn total(&self) -> usize {
        self.offsets[self.offsets.len() - 1] as usize
    }
}
