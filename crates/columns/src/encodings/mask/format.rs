//! How a [`RowMask`] is stored: as a bitmap, or as a list of rows if that is no larger.
//!
//! ```text
//! u8        0 for a bitmap; otherwise what is listed: 1 the rows in the set, 2 those outside it,
//!           3 those that differ from the row before, with the row before the first outside
//! bitmap:   bytes     a bit for each row, lowest first
//! list:     count     listed rows
//!           ints      unless there are none: for each, the rows skipped since the one before
//! ```
//!
//! The three lists suit a set that is nearly empty, one that is nearly full, and one that comes in
//! long stretches. The writer encodes whichever has the fewest rows. Opening a mask turns any form
//! back into a bitmap.

use super::RowMask;
use crate::encodings::ints::{self, SearchOptions};
use crate::error::Result;
use crate::wire::{Cursor, corrupt, ensure, put_bytes, put_count};

// The forms of a stored mask. Its first byte is one of these.
const BITMAP: u8 = 0;
const INSIDE: u8 = 1;
const OUTSIDE: u8 = 2;
const CHANGES: u8 = 3;

/// A list is tried only if it has at most one row in this many. A longer one would have to take
/// under a byte for each listed row to beat the bitmap.
const MAX_LISTED_DIVISOR: usize = 8;

/// The bits that a listed row is estimated to take beyond those of the average gap.
const GAP_OVERHEAD_BITS: f64 = 2.5;

/// Estimates the bits a row that a stored mask takes, if `share` of the rows are in it at random.
pub fn bits_per_row(share: f64) -> f64 {
    // The rarer side is listed, and its average gap is `1 / rarer`. The floor keeps the logarithm
    // finite. A bitmap takes one bit a row, so no mask takes more.
    let rarer = share.min(1. - share).max(1e-9);
    (rarer * (GAP_OVERHEAD_BITS - rarer.log2())).min(1.)
}

impl RowMask {
    /// Returns the rows that differ from the row before in whether they are in the set.
    fn changes(&self) -> Self {
        // XOR the bitmap with itself moved up a row. `carry` takes each word's top bit to the next.
        let mut carry = 0;
        let changed = |&word: &u64| word ^ (word << 1 | std::mem::replace(&mut carry, word >> 63));
        Self::from_words(self.len, self.words.iter().map(changed))
    }

    /// Appends the mask to `out`, in the list form with the fewest rows or else as a bitmap.
    pub fn write(&self, search: SearchOptions, out: &mut Vec<u8>) {
        let changes = self.changes();
        let forms = [
            (INSIDE, self.count(), self),
            (OUTSIDE, self.len - self.count(), self),
            (CHANGES, changes.count(), &changes),
        ];
        let (form, count, listed) = forms.into_iter().min_by_key(|form| form.1).expect("three");
        let bitmap = &bytemuck::cast_slice(&self.words)[..self.len.div_ceil(8)];
        if count <= self.len / MAX_LISTED_DIVISOR {
            let mut gaps = Vec::with_capacity(count);
            let mut next = 0;
            let push_gap = |row: usize| {
                gaps.push((row - next) as i64);
                next = row + 1;
            };
            match form {
                OUTSIDE => listed.for_each_outside(0..self.len, push_gap),
                _ => listed.for_each_inside(0..self.len, push_gap),
            }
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

    /// Reads a stored mask of `len` rows.
    pub fn open(len: usize, cursor: &mut Cursor) -> Result<Self> {
        cursor.count_heap(Self::heap_bytes(len))?;
        let form = cursor.byte()?;
        let mut words = vec![0u64; len / 64 + 1];
        if form == BITMAP {
            let bitmap = cursor.slice(len.div_ceil(8))?;
            bytemuck::cast_slice_mut(&mut words)[..bitmap.len()].copy_from_slice(bitmap);
            return Ok(Self::new(len, words));
        }
        let count = cursor.count()?;
        ensure(count <= len, "it lists more rows than it has")?;
        if count > 0 {
            let mut next = 0u64;
            let mut within = true;
            ints::open_standalone(count, cursor)?.for_each_block(0..count, |gaps: &[i64]| {
                // A gap of less than 2^32 cannot overflow the sum, and a row past the end is reported afterwards.
                within &= gaps.iter().fold(0, |all, gap| all | gap) >> u32::BITS == 0;
                let (mut row, words) = (next, &mut words[..]);
                for &gap in gaps {
                    row += u64::from(gap as u32);
                    if let Some(word) = words.get_mut((row / 64) as usize) {
                        *word |= 1 << (row % 64);
                    }
                    row += 1;
                }
                within &= row <= len as u64;
                next = row.min(len as u64);
            });
            ensure(within, "it lists a row past its end")?;
        }
        match form {
            INSIDE => {}
            OUTSIDE => words.iter_mut().for_each(|word| *word = !*word),
            CHANGES => {
                // A row is in the set if the changes up to it are odd in number, which is a running
                // XOR. Within a word, shifts by 1, 2, 4, 8, 16 and 32 compute that for every bit.
                // `before` is all ones if the previous word's last row was in the set.
                let mut before = 0;
                for word in &mut words {
                    let steps = 0..u64::BITS.ilog2();
                    *word = steps.fold(*word, |bits, step| bits ^ bits << (1 << step)) ^ before;
                    before = (*word as i64 >> 63) as u64;
                }
            }
            _ => return Err(corrupt("a set of rows has an unknown form")),
        }
        Ok(Self::new(len, words))
    }
}
