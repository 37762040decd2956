//! A set of rows: those that are valid, that start a run, or that are exceptions.
//!
//! ```text
//! u8        0 for a bitmap; otherwise what is listed: 1 the rows in the set, 2 those outside it,
//!           3 those that differ from the row before, with the row before the first outside
//! bitmap:   bytes     a bit for each row, lowest first
//! list:     count     listed rows
//!           ints      unless there are none: for each, the rows skipped since the one before
//! ```

use std::ops::Range;

use arrow_buffer::{BooleanBuffer, Buffer};

use super::ints::{self, SearchOptions};
use crate::error::Result;
use crate::kernels::{BLOCK, pack_flags, with_simd};
use crate::wire::{Cursor, corrupt, ensure, put_bytes, put_count};

const BITMAP: u8 = 0;
const INSIDE: u8 = 1;
const OUTSIDE: u8 = 2;
const CHANGES: u8 = 3;

const BLOCK_WORDS: usize = BLOCK / 64;

/// About how many bits a row a mask takes, if this share of the rows is scattered in it.
pub fn bits_per_row(share: f64) -> f64 {
    let rarer = share.min(1. - share).max(1e-9);
    (rarer * (2.5 - rarer.log2())).min(1.)
}

pub struct RowMask {
    len: usize,
    /// The bits past `len` are zero, and there is a word for row `len` itself.
    words: Vec<u64>,
    /// The rows in the set before each block.
    ranks: Vec<u32>,
}

impl RowMask {
    fn new(len: usize, mut words: Vec<u64>) -> Self {
        words.resize(len / 64 + 1, 0);
        words[len / 64] &= (1 << (len % 64)) - 1;
        let mut rank = 0;
        let before = |block: &[u64]| {
            let next = rank + count_ones(block) as u32;
            std::mem::replace(&mut rank, next)
        };
        Self { len, ranks: words.chunks(BLOCK_WORDS).map(before).collect(), words }
    }

    fn from_words(len: usize, words: impl Iterator<Item = u64>) -> Self {
        let mut all = Vec::with_capacity(len / 64 + 1);
        all.extend(words.take(len / 64 + 1));
        Self::new(len, all)
    }

    pub fn from_bits(bits: &BooleanBuffer) -> Self {
        Self::from_words(bits.len(), bits.bit_chunks().iter_padded())
    }

    /// `flag` sets a byte to 1 or 0 for each row of a block, which a compiler can vectorise.
    #[inline(always)]
    pub fn from_flags(len: usize, mut flag: impl FnMut(Range<usize>, &mut [u8])) -> Self {
        let (mut words, mut flags) = (Vec::with_capacity(len / 64 + 1), [0; BLOCK]);
        for first in (0..len).step_by(BLOCK) {
            let count = BLOCK.min(len - first);
            flag(first..first + count, &mut flags[..count]);
            words.extend_from_slice(&pack_flags(&flags)[..count.div_ceil(64)]);
        }
        Self::new(len, words)
    }

    pub fn heap_bytes(len: usize) -> usize {
        (len / 64 + 1) * 8 + (len / BLOCK + 1) * 4 + size_of::<Self>() + 16
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The rows in the set.
    pub fn count(&self) -> usize {
        self.rank(self.len)
    }

    #[inline]
    pub fn contains(&self, row: usize) -> bool {
        self.words[row / 64] >> (row % 64) & 1 == 1
    }

    /// The rows in the set that come before `row`.
    pub fn rank(&self, row: usize) -> usize {
        let whole = count_ones(&self.words[row / BLOCK * BLOCK_WORDS..row / 64]);
        let part = (self.words[row / 64] & ((1 << (row % 64)) - 1)).count_ones();
        (self.ranks[row / BLOCK] + part) as usize + whole
    }

    pub fn inverted(&self) -> Self {
        Self::from_words(self.len, self.words.iter().map(|word| !word))
    }

    /// The rows that are in both sets.
    pub fn and(&self, other: &Self) -> Self {
        Self::from_words(self.len, self.words.iter().zip(&other.words).map(|(a, b)| a & b))
    }

    /// A bit for each of the 64 rows from `row` on.
    #[inline]
    fn word_at(&self, row: usize) -> u64 {
        let next = self.words.get(row / 64 + 1).copied().unwrap_or(0);
        ((u128::from(next) << 64 | u128::from(self.words[row / 64])) >> (row % 64)) as u64
    }

    /// Visits those of `rows` that are in the set, or those that are not.
    #[inline]
    pub fn for_each(&self, inside: bool, rows: Range<usize>, mut visit: impl FnMut(usize)) {
        for first in rows.clone().step_by(64) {
            let word = if inside { self.word_at(first) } else { !self.word_at(first) };
            let mut word = word & (u64::MAX >> (64 - (rows.end - first).min(64)));
            while word != 0 {
                visit(first + word.trailing_zeros() as usize);
                word &= word - 1;
            }
        }
    }

    /// The offsets into `rows`, of which there are at most [`BLOCK`], of those in the set.
    pub fn offsets<'a>(&self, rows: Range<usize>, out: &'a mut [u16; BLOCK + 8]) -> &'a [u16] {
        let words = rows
            .clone()
            .step_by(64)
            .map(|first| self.word_at(first) & (u64::MAX >> (64 - (rows.end - first).min(64))));
        set_bits(words, out)
    }

    /// The values of the rows in the set.
    pub fn gather(&self, values: &[i64]) -> Vec<i64> {
        let (mut out, mut offsets) = (Vec::with_capacity(self.count()), [0; BLOCK + 8]);
        for (block, words) in values.chunks(BLOCK).zip(self.words.chunks(BLOCK_WORDS)) {
            let offsets = set_bits(words.iter().copied(), &mut offsets);
            out.extend(offsets.iter().map(|&offset| block[usize::from(offset)]));
        }
        out
    }

    /// Gives each row outside the set the value of the one before, or else of the first inside.
    /// Such values widen no range and break no run.
    pub fn fill_outside(&self, values: &mut [i64]) {
        let word = self.words.iter().position(|&word| word != 0);
        let first = word.map_or(0, |at| values[at * 64 + self.words[at].trailing_zeros() as usize]);
        self.for_each(false, 0..self.len, |row| {
            values[row] = row.checked_sub(1).map_or(first, |before| values[before]);
        });
    }

    /// Fills `out` with rows from `start` on, from values that are stored only for the set. Other
    /// rows get what [`fill_outside`](Self::fill_outside) gives them. The set must not be empty.
    pub fn spread(&self, start: usize, out: &mut [i64], read: impl FnOnce(usize, &mut [i64])) {
        // A row's value lies at the count of the set's rows from `start` up to it.
        let (before, mut stored) = (self.rank(start), [0; BLOCK + 1]);
        let count = self.rank(start + out.len()) - before;
        if before > 0 && !self.contains(start) {
            read(before - 1, &mut stored[..=count]);
        } else {
            read(before, &mut stored[1..=count.max(1)]);
            stored[0] = stored[1];
        }
        let mut from = 0;
        for (out, row) in out.chunks_mut(64).zip((start..).step_by(64)) {
            let mut word = self.word_at(row);
            if word == 0 {
                out.fill(stored[from]);
                continue;
            }
            for slot in out {
                from += word as usize & 1;
                word >>= 1;
                *slot = stored[from];
            }
        }
    }

    /// A copy of the bits for `rows`.
    pub fn bits(&self, rows: Range<usize>) -> BooleanBuffer {
        let words: Vec<u64> = rows.clone().step_by(64).map(|row| self.word_at(row)).collect();
        BooleanBuffer::new(Buffer::from_vec(words), 0, rows.len())
    }

    fn changes(&self) -> Self {
        let mut carry = 0;
        let changed = |&word: &u64| word ^ (word << 1 | std::mem::replace(&mut carry, word >> 63));
        Self::from_words(self.len, self.words.iter().map(changed))
    }

    pub fn write(&self, search: SearchOptions, out: &mut Vec<u8>) {
        let changes = self.changes();
        let forms = [
            (INSIDE, self.count(), self),
            (OUTSIDE, self.len - self.count(), self),
            (CHANGES, changes.count(), &changes),
        ];
        let (form, count, listed) = forms.into_iter().min_by_key(|form| form.1).expect("three");
        let bitmap = &bytemuck::cast_slice(&self.words)[..self.len.div_ceil(8)];
        if count <= self.len / 8 {
            let (mut gaps, mut next) = (Vec::with_capacity(count), 0);
            listed.for_each(form != OUTSIDE, 0..self.len, |row| {
                gaps.push((row - std::mem::replace(&mut next, row + 1)) as i64);
            });
            let mut list = vec![form];
            put_count(&mut list, count);
            if count > 0 {
                put_bytes(&mut list, &ints::encode(gaps, search.for_positions()).bytes);
            }
            if list.len() <= bitmap.len() {
                return put_bytes(out, &list);
            }
        }
        out.push(BITMAP);
        put_bytes(out, bitmap);
    }

    pub fn open(len: usize, cursor: &mut Cursor) -> Result<Self> {
        cursor.count_heap(Self::heap_bytes(len))?;
        let (form, mut words) = (cursor.byte()?, vec![0u64; len / 64 + 1]);
        if form == BITMAP {
            let bitmap = cursor.slice(len.div_ceil(8))?;
            bytemuck::cast_slice_mut(&mut words)[..bitmap.len()].copy_from_slice(bitmap);
            return Ok(Self::new(len, words));
        }
        let count = cursor.count()?;
        ensure(count <= len, "it lists more rows than it has")?;
        if count > 0 {
            let (mut next, mut within) = (0u64, true);
            ints::open_standalone(count, cursor)?.for_each_block(0..count, |gaps: &[i64]| {
                for &gap in gaps {
                    let row = next.saturating_add(gap as u64).min(len as u64);
                    within &= row < len as u64;
                    words[row as usize / 64] |= 1 << (row % 64);
                    next = row + 1;
                }
            });
            ensure(within, "it lists a row past its end")?;
        }
        match form {
            INSIDE => {}
            OUTSIDE => words.iter_mut().for_each(|word| *word = !*word),
            CHANGES => {
                let mut before = 0;
                for word in &mut words {
                    *word = (0..6).fold(*word, |bits, step| bits ^ bits << (1 << step)) ^ before;
                    before = (*word as i64 >> 63) as u64;
                }
            }
            _ => return Err(corrupt("a set of rows has an unknown form")),
        }
        Ok(Self::new(len, words))
    }
}

/// The positions of the set bits in at most a block of words.
#[inline]
pub fn set_bits(words: impl Iterator<Item = u64>, out: &mut [u16; BLOCK + 8]) -> &[u16] {
    let count = with_simd(
        #[inline(always)]
        || {
            let mut count = 0;
            for (mut word, first) in words.zip((0..BLOCK as u16).step_by(64)) {
                let end = count + word.count_ones() as usize;
                // Eight at a time, wanted or not, so that the loop's end is easy to predict.
                while count < end {
                    for slot in &mut out[count..count + 8] {
                        *slot = first + word.trailing_zeros() as u16;
                        word &= word.wrapping_sub(1);
                    }
                    count += 8;
                }
                count = end;
            }
            count
        },
    );
    &out[..count]
}

fn count_ones(words: &[u64]) -> usize {
    with_simd(
        #[inline(always)]
        || words.iter().map(|word| word.count_ones() as usize).sum(),
    )
}
