//! How many bytes, codes or items each row has, and so where each starts.
//!
//! ```text
//! ints      for each row, its length; that of a null row counts as 0
//! ```

use std::ops::Range;
use std::sync::Arc;

use super::ints::{self, IntList, ReadContext, SearchOptions};
use super::mask::RowMask;
use crate::error::Result;
use crate::kernels::BLOCK;
use crate::selection::{Selection, blocks};
use crate::wire::{Cursor, ensure};

/// The most that the lengths may add up to, so that every offset fits Arrow's 32 bits.
const MAX_TOTAL: u64 = i32::MAX as u64;

/// The rows outside `search.valid` must have a length of 0.
pub fn encode(mut lengths: Vec<i64>, search: SearchOptions) -> Vec<u8> {
    if let Some(valid) = search.valid {
        valid.fill_outside(&mut lengths);
    }
    ints::encode(lengths, search).bytes
}

pub struct Lengths {
    lengths: IntList,
    valid: Option<Arc<RowMask>>,
    /// Where each block starts, and then the total.
    starts: Vec<u32>,
}

/// The selected rows' lengths, and what they are the lengths of.
pub struct Extents {
    /// Where each row would start if they lay end to end, and then where the last would end.
    pub offsets: Vec<u32>,
    /// The stretches that they cover, ascending.
    pub runs: Vec<Range<usize>>,
}

impl Lengths {
    /// Reads every length once.
    pub(crate) fn open(
        rows: usize,
        valid: Option<&Arc<RowMask>>,
        cursor: &mut Cursor,
    ) -> Result<Self> {
        cursor.count_heap((rows / BLOCK + 2) * size_of::<u32>())?;
        let lengths = ints::open(rows, ReadContext { valid, ..ReadContext::default() }, cursor)?;
        let mut opened = Self { lengths, valid: valid.cloned(), starts: Vec::new() };
        let (mut starts, mut total) = (Vec::with_capacity(rows / BLOCK + 2), 0);
        let mut lengths = [0; BLOCK];
        starts.push(0);
        for block in blocks(0..rows) {
            let lengths = opened.read(block, &mut lengths).iter().map(|&length| length as u64);
            let (sum, bits) =
                lengths.fold((0u64, 0), |(sum, bits), it| (sum.wrapping_add(it), bits | it));
            ensure(bits <= MAX_TOTAL && total + sum <= MAX_TOTAL, "its lengths are too large")?;
            total += sum;
            starts.push(total as u32);
        }
        opened.starts = starts;
        Ok(opened)
    }

    pub fn total(&self) -> usize {
        self.starts[self.starts.len() - 1] as usize
    }

    fn read<'a>(&self, rows: Range<usize>, out: &'a mut [i64; BLOCK]) -> &'a [i64] {
        let out = &mut out[..rows.len()];
        self.lengths.read(rows.start, out);
        if let Some(valid) = &self.valid {
            valid.for_each(false, rows.clone(), |row| out[row - rows.start] = 0);
        }
        out
    }

    /// Where each of `rows` starts, and then where the last one ends.
    fn offsets(&self, rows: Range<usize>) -> Vec<u32> {
        let (mut lengths, mut end) = ([0; BLOCK], self.starts[rows.start / BLOCK]);
        for before in blocks(rows.start / BLOCK * BLOCK..rows.start) {
            end += self.read(before, &mut lengths).iter().sum::<i64>() as u32;
        }
        let mut offsets = Vec::with_capacity(rows.len() + 1);
        offsets.push(end);
        for block in blocks(rows) {
            offsets.extend(self.read(block, &mut lengths).iter().map(move |&length| {
                end += length as u32;
                end
            }));
            end = offsets[offsets.len() - 1];
        }
        offsets
    }

    pub(crate) fn extents(&self, selection: &Selection) -> Extents {
        let mut all = self.offsets(selection.rows.clone());
        if selection.keep.is_none() {
            let whole = all[0] as usize..all[selection.count] as usize;
            all.iter_mut().for_each(|offset| *offset -= whole.start as u32);
            return Extents { offsets: all, runs: vec![whole] };
        }
        let (mut offsets, mut runs) = (Vec::with_capacity(selection.count + 1), Vec::new());
        offsets.push(0);
        selection.for_each_run(|rows| {
            let run = &all[rows.start - selection.rows.start..=rows.end - selection.rows.start];
            let skipped = run[0] - offsets[offsets.len() - 1];
            offsets.extend(run[1..].iter().map(|end| end - skipped));
            runs.push(run[0] as usize..run[rows.len()] as usize);
        });
        Extents { offsets, runs }
    }
}

impl Extents {
    pub fn total(&self) -> usize {
        self.offsets[self.offsets.len() - 1] as usize
    }
}
