//! The interface of every integer encoding's reader, and the default for each of its operations.
//!
//! An encoding must implement only [`IntReader::read`]. The other methods default to decoding the
//! rows into a buffer on the stack and working on that. An encoding overrides those that it can do
//! faster on its encoded form.
//!
//! No call is for more than a block of 1,024 rows. That keeps those buffers in the processor's
//! nearest cache while each level of a nested encoding works on them, and means that reading
//! allocates nothing.

use std::ops::Range;

use super::interval::Overlap;
use super::{IntList, Interval, Lane};
use crate::kernels::{BLOCK, with_simd};

/// Reads one encoded list of integers.
///
/// Every call must be for at least one row and at most [`BLOCK`], all within the list. A reader
/// that has opened then gives values and does not panic, whatever the stored bytes were.
pub trait IntReader: Send + Sync {
    /// Fills `out` with the values from row `start` on. The rows may span two blocks.
    fn read(&self, start: usize, out: &mut [i64]);

    /// Like [`read`](Self::read), but gives only the low 32 bits of each value.
    fn read_u32(&self, start: usize, out: &mut [u32]) {
        decode_and_narrow(self, start, out);
    }

    /// Like [`read`](Self::read), but gives only the low 16 bits of each value.
    fn read_u16(&self, start: usize, out: &mut [u16]) {
        decode_and_narrow(self, start, out);
    }

    /// Returns an interval that contains every value in the block that has `row`, if one is known
    /// without decoding.
    fn bounds(&self, _row: usize) -> Option<Interval> {
        None
    }

    /// Fills `out` with the values of the rows at `offsets` from `rows.start`. `rows` must lie in
    /// one block.
    fn pick(&self, rows: Range<usize>, offsets: &[u16], out: &mut [i64]) {
        decode_and_pick(self, rows, offsets, out);
    }

    /// Tests the rows from `start` on, which must lie in one block. Sets each of `flags` to 1 if
    /// its row's value is in `interval`, and to 0 if not.
    fn compare(&self, start: usize, interval: Interval, flags: &mut [u8]) {
        decode_and_compare(self, start, interval, flags);
    }

    /// Returns the next layer in, if this encoding maps each row's value by itself.
    fn inner(&self) -> Option<&IntList> {
        None
    }

    /// Returns the entries, if this is a dictionary. Its codes are the [`inner`](Self::inner) list.
    fn entries(&self) -> Option<&[i64]> {
        None
    }
}

/// Implements [`IntReader::pick`] by decoding all of `rows`.
pub(super) fn decode_and_pick(
    ints: &(impl IntReader + ?Sized),
    rows: Range<usize>,
    at: &[u16],
    out: &mut [i64],
) {
    let mut values = [0; BLOCK];
    ints.read(rows.start, &mut values[..rows.len()]);
    // The remainder changes nothing, but it spares a bounds check.
    out.iter_mut().zip(at).for_each(|(slot, &at)| *slot = values[usize::from(at) % BLOCK]);
}

/// Implements the narrow reads by decoding to `i64` and dropping the high bits.
fn decode_and_narrow<L: Lane>(ints: &(impl IntReader + ?Sized), start: usize, out: &mut [L]) {
    let mut values = [0; BLOCK];
    ints.read(start, &mut values[..out.len()]);
    with_simd(
        #[inline(always)]
        || out.iter_mut().zip(&values).for_each(|(slot, &value)| *slot = L::low(value)),
    );
}

/// Implements [`IntReader::compare`] by decoding the rows.
///
/// If the block's bounds span at most 2^16 numbers, the low 16 bits of a value identify it. The
/// rows are then decoded and compared as `u16`s, or not at all if the bounds settle the answer.
pub(super) fn decode_and_compare(
    ints: &(impl IntReader + ?Sized),
    start: usize,
    interval: Interval,
    flags: &mut [u8],
) {
    let Some(bounds) = ints.bounds(start).filter(|bounds| bounds.span <= u16::MAX.into()) else {
        return decode_and_flag(ints, start, flags, move |value| interval.contains(value));
    };
    match interval.overlap(bounds) {
        Overlap::Uniform(passes) => flags.fill(passes.into()),
        Overlap::Offsets(low, high) => {
            let span = high.wrapping_sub(low) as u16;
            let low = bounds.low.wrapping_add_unsigned(low) as u16;
            decode_and_flag(ints, start, flags, move |value: u16| value.wrapping_sub(low) <= span);
        }
    }
}

/// Decodes the rows from `start` on as `L`, and sets each flag to whether its value `passes`.
#[inline(never)]
fn decode_and_flag<L: Lane>(
    ints: &(impl IntReader + ?Sized),
    start: usize,
    flags: &mut [u8],
    passes: impl Fn(L) -> bool,
) {
    let mut values = [L::zeroed(); BLOCK];
    L::read(ints, start, &mut values[..flags.len()]);
    let pairs = flags.iter_mut().zip(&values);
    with_simd(
        #[inline(always)]
        move || pairs.for_each(move |(flag, &value)| *flag = passes(value).into()),
    );
}
