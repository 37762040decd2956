//! An open list of integers, and the reads that span more than one block.
//!
//! An [`IntReader`] works on a block at a time. [`IntList`] wraps one, and has the loops over
//! blocks that its callers need: to decode a selection of rows, to visit every value, or to check a
//! range.

use std::ops::{Deref, Range};
use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use arrow_buffer::bit_chunk_iterator::BitChunks;

use super::reader::decode_and_compare;
use super::{IntReader, Interval, Lane};
use crate::encodings::Encoding;
use crate::encodings::mask::{OFFSETS_LEN, set_bits};
use crate::kernels::{BLOCK, compact, with_simd};
use crate::selection::{Selection, blocks};

/// An open list of integers, in any encoding. It derefs to its [`IntReader`], which clones share.
#[derive(Clone)]
pub struct IntList {
    /// The outermost encoding.
    pub encoding: Encoding,
    /// Where the list starts in the bytes that it was opened from.
    pub offset: usize,
    pub(super) reader: Arc<dyn IntReader>,
}

impl Deref for IntList {
    type Target = dyn IntReader;

    fn deref(&self) -> &Self::Target {
        &*self.reader
    }
}

impl IntList {
    /// Returns this list and then each layer within it, from the outermost in.
    pub fn layers(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |node| node.inner())
    }

    /// Decodes `rows` a block at a time, and calls `visit` with the values of each block.
    pub fn for_each_block<L: Lane>(&self, rows: Range<usize>, mut visit: impl FnMut(&[L])) {
        let mut values = [L::zeroed(); BLOCK];
        for block in blocks(rows) {
            L::read(&**self, block.start, &mut values[..block.len()]);
            visit(&values[..block.len()]);
        }
    }

    /// Decodes the first `len` values.
    pub fn to_vec(&self, len: usize) -> Vec<i64> {
        self.collect(&Selection::all(0..len), |value| value)
    }

    /// Decodes the selected rows, and returns `map` of each value.
    ///
    /// If few rows are selected, only those are picked, and a block with none is not touched. If
    /// most are, it is faster to decode every row and drop the rest.
    pub(crate) fn collect<L: Lane, T>(
        &self,
        selection: &Selection,
        map: impl Fn(L) -> T + Copy,
    ) -> Vec<T> {
        let mut out = Vec::with_capacity(selection.count);
        let rows = &selection.rows;
        let dense = selection.dense();
        if let Some(keep) = selection.keep.as_ref().filter(|_| dense.is_none()) {
            self.for_each_kept(rows.clone(), keep, &mut |values| {
                out.extend(values.iter().copied().map(L::low).map(map));
            });
            return out;
        }
        let mut values = [L::zeroed(); BLOCK];
        for block in blocks(rows.clone()) {
            let values = &mut values[..block.len()];
            L::read(&**self, block.start, values);
            let count = dense.map_or(block.len(), |keep| {
                let bit = keep.offset() + block.start - rows.start;
                compact(values, BitChunks::new(keep.values(), bit, block.len()).iter_padded())
            });
            // `map` is copied, so that the loop can keep what it captured in registers.
            let mapped = values[..count].iter().copied().map(map);
            with_simd(
                #[inline(always)]
                || out.extend(mapped),
            );
        }
        out
    }

    /// Picks those of `rows` whose bit in `keep` is set, and calls `visit` with them a block at a
    /// time.
    fn for_each_kept(
        &self,
        rows: Range<usize>,
        keep: &BooleanBuffer,
        visit: &mut dyn FnMut(&[i64]),
    ) {
        let mut values = [0; BLOCK];
        let mut offsets = [0; OFFSETS_LEN];
        for block in blocks(rows.clone()) {
            let bit = keep.offset() + block.start - rows.start;
            let words = BitChunks::new(keep.values(), bit, block.len());
            let offsets = set_bits(words.iter_padded(), &mut offsets);
            if !offsets.is_empty() {
                self.pick(block, offsets, &mut values[..offsets.len()]);
                visit(&values[..offsets.len()]);
            }
        }
    }

    /// Returns whether each of the first `len` values is in `0..limit`.
    ///
    /// Validation uses this to check codes. It does not call [`IntReader::compare`], because a
    /// divisor's shortcut assumes that no value has wrapped, which crafted bytes can break.
    pub fn all_below(&self, len: usize, limit: usize) -> bool {
        let Some(span) = (limit as u64).checked_sub(1) else { return len == 0 };
        let mut flags = [0; BLOCK];
        blocks(0..len).all(|block| {
            decode_and_compare(
                &**self,
                block.start,
                Interval::new(0, span),
                &mut flags[..block.len()],
            );
            flags[..block.len()].iter().fold(1, |all, flag| all & flag) == 1
        })
    }
}
