//! A set of rows, such as those that are valid, that start a run, or that have a patch.
//!
//! In memory a [`RowMask`] is always a bitmap, however it was stored (see [`format`](mod@format)).
//! Its main use is to relate all the rows to a shorter list that has a value only for the rows in
//! the set. A row's index in that list is its *rank*: the number of the set's rows before it. The
//! mask keeps the rank of each block of 1,024 rows, so finding any rank counts at most one block's
//! bits.
//!
//! [`RowMask::gather`] makes such a shorter list, and [`RowMask::spread`] expands it again.

mod format;

use std::ops::Range;

use arrow_buffer::{BooleanBuffer, Buffer};
use bytemuck::Pod;

pub use self::format::bits_per_row;
use crate::kernels::{BLOCK, compact, expand, pack_flags, with_simd};

/// The words of a bitmap that cover one block of rows.
const BLOCK_WORDS: usize = BLOCK / 64;

/// How many positions [`set_bits`] writes for every word. That is enough for most words of a sparse mask.
const FIRST_GROUP: usize = 4;
/// How many it writes at a time after those.
const UNROLL: usize = 8;

/// The length of a buffer for the positions of a block's set bits. It has room past the last,
/// because [`set_bits`] writes whole groups.
pub const OFFSETS_LEN: usize = BLOCK + UNROLL;

/// The two reference counts of the `Arc` that readers keep a mask in.
const ARC_HEADER_BYTES: usize = 16;

/// An immutable set of the rows in `0..len`.
pub struct RowMask {
    len: usize,
    /// A bit for each row, lowest first. The bits from `len` on are zero. There is always a word
    /// for row `len` itself, so that its rank needs no special case.
    words: Vec<u64>,
    /// For each block, how many rows of the set come before it.
    block_ranks: Vec<u32>,
}

impl RowMask {
    /// Takes `words` as the bitmap of `len` rows, clears any bits past those, and counts the ranks.
    fn new(len: usize, mut words: Vec<u64>) -> Self {
        words.resize(len / 64 + 1, 0);
        words[len / 64] &= (1 << (len % 64)) - 1;
        let mut rank = 0;
        let before = |block: &[u64]| {
            let next = rank + count_ones(block) as u32;
            std::mem::replace(&mut rank, next)
        };
        Self { len, block_ranks: words.chunks(BLOCK_WORDS).map(before).collect(), words }
    }

    fn from_words(len: usize, words: impl Iterator<Item = u64>) -> Self {
        let mut all = Vec::with_capacity(len / 64 + 1);
        all.extend(words.take(len / 64 + 1));
        Self::new(len, all)
    }

    /// Returns the rows whose bit is set.
    pub fn from_bits(bits: &BooleanBuffer) -> Self {
        Self::from_words(bits.len(), bits.bit_chunks().iter_padded())
    }

    /// Builds a mask of `len` rows a block at a time.
    ///
    /// `flag` is given the block's rows, and sets a byte for each to 1 or 0. A loop that writes
    /// bytes can be vectorised, which one that sets single bits cannot.
    #[inline(always)]
    pub fn from_flags(len: usize, mut flag: impl FnMut(Range<usize>, &mut [u8])) -> Self {
        let mut words = Vec::with_capacity(len / 64 + 1);
        let mut flags = [0; BLOCK];
        for first in (0..len).step_by(BLOCK) {
            let count = BLOCK.min(len - first);
            flag(first..first + count, &mut flags[..count]);
            words.extend_from_slice(&pack_flags(&flags)[..count.div_ceil(64)]);
        }
        Self::new(len, words)
    }

    /// Returns the heap that a mask of `len` rows takes in an `Arc`.
    pub fn heap_bytes(len: usize) -> usize {
        let words = (len / 64 + 1) * size_of::<u64>();
        let block_ranks = (len / BLOCK + 1) * size_of::<u32>();
        words + block_ranks + size_of::<Self>() + ARC_HEADER_BYTES
    }

    /// Returns the number of rows, in the set or not.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns the number of rows in the set.
    pub fn count(&self) -> usize {
        self.rank(self.len)
    }

    #[inline]
    pub fn contains(&self, row: usize) -> bool {
        self.words[row / 64] >> (row % 64) & 1 == 1
    }

    /// Returns how many rows of the set come before `row`, which may be `len`.
    pub fn rank(&self, row: usize) -> usize {
        let whole = count_ones(&self.words[row / BLOCK * BLOCK_WORDS..row / 64]);
        let part = (self.words[row / 64] & ((1 << (row % 64)) - 1)).count_ones();
        (self.block_ranks[row / BLOCK] + part) as usize + whole
    }

    /// Returns the rows that are not in the set.
    pub fn inverted(&self) -> Self {
        Self::from_words(self.len, self.words.iter().map(|word| !word))
    }

    /// Returns the rows that are in both sets.
    pub fn and(&self, other: &Self) -> Self {
        Self::from_words(self.len, self.words.iter().zip(&other.words).map(|(a, b)| a & b))
    }

    /// Returns the mask of the whole blocks that start at these rows, end to end.
    pub fn of_blocks(&self, starts: &[usize]) -> Self {
        let words = starts.iter().flat_map(|start| &self.words[start / 64..][..BLOCK_WORDS]);
        Self::from_words(starts.len() * BLOCK, words.copied())
    }

    /// Returns the bits of the 64 rows from `row` on, which need not be a multiple of 64.
    #[inline]
    fn word_at(&self, row: usize) -> u64 {
        let next = self.words.get(row / 64 + 1).copied().unwrap_or(0);
        ((u128::from(next) << 64 | u128::from(self.words[row / 64])) >> (row % 64)) as u64
    }

    /// Calls `visit` for each of `rows` that is in the set, in order.
    #[inline]
    pub fn for_each_inside(&self, rows: Range<usize>, visit: impl FnMut(usize)) {
        self.for_each::<true>(rows, visit);
    }

    /// Calls `visit` for each of `rows` that is not in the set, in order.
    #[inline]
    pub fn for_each_outside(&self, rows: Range<usize>, visit: impl FnMut(usize)) {
        self.for_each::<false>(rows, visit);
    }

    #[inline]
    fn for_each<const INSIDE: bool>(&self, rows: Range<usize>, mut visit: impl FnMut(usize)) {
        for first in rows.clone().step_by(64) {
            let word = if INSIDE { self.word_at(first) } else { !self.word_at(first) };
            let mut word = word & low_bits(rows.end - first);
            while word != 0 {
                visit(first + word.trailing_zeros() as usize);
                // Clear the lowest set bit.
                word &= word - 1;
            }
        }
    }

    /// Returns those of `rows` that are in the set, as offsets from `rows.start`, using `out` as
    /// the buffer. There may be at most [`BLOCK`] rows.
    pub fn offsets<'a>(&self, rows: Range<usize>, out: &'a mut [u16; OFFSETS_LEN]) -> &'a [u16] {
        let words =
            rows.clone().step_by(64).map(|first| self.word_at(first) & low_bits(rows.end - first));
        set_bits(words, out)
    }

    /// Returns the values of the rows in the set. `values` has one for every row.
    pub fn gather(&self, values: &[i64]) -> Vec<i64> {
        /// With more than one row in this many, squeezing out the others is faster than finding each.
        const MOST_ROWS_DIVISOR: usize = 4;

        let mut out = Vec::with_capacity(self.count());
        let (mut offsets, mut copy) = ([0; OFFSETS_LEN], [0; BLOCK]);
        for (block, words) in values.chunks(BLOCK).zip(self.words.chunks(BLOCK_WORDS)) {
            if count_ones(words) > BLOCK / MOST_ROWS_DIVISOR {
                let copy = &mut copy[..block.len()];
                copy.copy_from_slice(block);
                let count = compact(copy, words.iter().copied());
                out.extend_from_slice(&copy[..count]);
            } else {
                let offsets = set_bits(words.iter().copied(), &mut offsets);
                out.extend(offsets.iter().map(|&offset| block[usize::from(offset)]));
            }
        }
        out
    }

    /// Overwrites the value of each row outside the set with that of the row before. Rows before
    /// the set's first get that row's value, and if the set is empty all get 0.
    ///
    /// Encoders do this to rows whose value does not matter, such as nulls. A copy of a neighbour
    /// widens no range and breaks no run.
    pub fn fill_outside(&self, values: &mut [i64]) {
        let mut before = self.first_value(values);
        for (values, &word) in values.chunks_mut(64).zip(&self.words) {
            before = fill_word(values, word, before);
        }
    }

    /// The value of the set's first row, or 0.
    fn first_value(&self, values: &[i64]) -> i64 {
        let word = self.words.iter().position(|&word| word != 0);
        word.map_or(0, |at| values[at * 64 + self.words[at].trailing_zeros() as usize])
    }

    /// The reverse of [`gather`](Self::gather): fills `out` with at most a block of rows from
    /// `start` on, from a list that has a value only for each row in the set.
    ///
    /// `read` fills a buffer from that list, starting at the index that it is given. Rows outside
    /// the set get what [`fill_outside`](Self::fill_outside) would give them. The set must not be
    /// empty.
    pub fn spread<T: Pod>(&self, start: usize, out: &mut [T], read: impl FnOnce(usize, &mut [T])) {
        let mut words = [0; BLOCK_WORDS];
        let starts = &mut words[..out.len().div_ceil(64)];
        for (word, offset) in starts.iter_mut().zip((0..out.len()).step_by(64)) {
            *word = self.word_at(start + offset) & low_bits(out.len() - offset);
        }
        let mut first = self.rank(start);
        // The rows before the first of the set repeat the last value before `start`, or else the first value of all.
        if !self.contains(start) {
            if first > 0 {
                first -= 1;
            } else if let Some(word) = starts.iter_mut().find(|word| **word != 0) {
                *word &= *word - 1;
            }
            starts[0] |= 1;
        }
        read(first, &mut out[..count_ones(starts)]);
        expand(out, starts);
    }

    /// Returns a copy of the bits for `rows`.
    pub fn bits(&self, rows: Range<usize>) -> BooleanBuffer {
        let words: Vec<u64> = rows.clone().step_by(64).map(|row| self.word_at(row)).collect();
        BooleanBuffer::new(Buffer::from_vec(words), 0, rows.len())
    }
}

/// [`RowMask::fill_outside`] for the up to 64 rows of one `word`, given the value `before` them. Returns their last value.
#[inline(always)]
fn fill_word(values: &mut [i64], word: u64, mut before: i64) -> i64 {
    /// With more rows than this to fill, it is faster to visit every row than to find each.
    const FEW_OUTSIDE: u32 = 12;

    let mut outside = !word & low_bits(values.len());
    if word == 0 {
        values.fill(before);
    } else if outside.count_ones() <= FEW_OUTSIDE {
        while outside != 0 {
            let row = outside.trailing_zeros() as usize;
            values[row] = row.checked_sub(1).map_or(before, |previous| values[previous]);
            outside &= outside - 1;
        }
    } else {
        for (row, value) in values.iter_mut().enumerate() {
            before = std::hint::select_unpredictable(word >> row & 1 == 1, *value, before);
            *value = before;
        }
    }
    values[values.len() - 1]
}

/// Returns the positions of the set bits in `words`, using `out` as the buffer. The words may cover
/// at most a block.
#[inline]
pub fn set_bits(words: impl Iterator<Item = u64>, out: &mut [u16; OFFSETS_LEN]) -> &[u16] {
    let count = with_simd(
        #[inline(always)]
        || {
            let mut count = 0;
            for (mut word, first) in words.zip((0..BLOCK as u16).step_by(64)) {
                let end = count + word.count_ones() as usize;
                // Write whole groups even if fewer bits are left, or none, so that the branches are easy to
                // predict. The surplus is overwritten by the next word's positions, or lies past the end of the result.
                let mut write_group = |slots: &mut [u16]| {
                    for slot in slots {
                        *slot = first + word.trailing_zeros() as u16;
                        word &= word.wrapping_sub(1);
                    }
                };
                write_group(&mut out[count..count + FIRST_GROUP]);
                count += FIRST_GROUP;
                while count < end {
                    write_group(&mut out[count..count + UNROLL]);
                    count += UNROLL;
                }
                count = end;
            }
            count
        },
    );
    &out[..count]
}

/// Returns a word with its low `count` bits set, or all 64 if that is more. `count` is at least 1.
#[inline(always)]
fn low_bits(count: usize) -> u64 {
    u64::MAX >> (64 - count.min(64))
}

fn count_ones(words: &[u64]) -> usize {
    with_simd(
        #[inline(always)]
        || words.iter().map(|word| word.count_ones() as usize).sum(),
    )
}
