//! Cutting the rows that have passed a filter into batches.

use crate::arrow::buffer::BooleanBuffer;
use std::ops::Range;

/// The range from the first set bit to just after the `count`-th. At least `count` bits must be
/// set, and `count` must not be zero.
pub(crate) fn span_of_first_set_bits(bits: &BooleanBuffer, count: usize) -> Range<usize> {
    let start = bits.set_indices().next().unwrap_or(0);
    let mut still_needed = count;
    for (word_index, mut word) in bits.bit_chunks().iter_padded().enumerate() {
        let ones = word.count_ones() as usize;
        if ones >= still_needed {
            // Clear the lowest set bits, until the one that we want is the lowest.
            (1..still_needed).for_each(|_| word &= word - 1);
            return start..word_index * u64::BITS as usize + word.trailing_zeros() as usize + 1;
        }
        still_needed -= ones;
    }
    start..bits.len()
}
