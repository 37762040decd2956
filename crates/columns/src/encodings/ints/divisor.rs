//! The divisor encoding: numbers that are a whole number of steps apart.
//!
//! It suits prices in whole units that are stored in cents, or times on the hour that are stored in
//! nanoseconds. Dividing by the step removes bits that carry nothing.
//!
//! ```text
//! signed    the least value
//! signed    the step, whose bits are read as unsigned: at least 2
//! ints      for each row, its number of steps from the least value
//! ```
//!
//! The search makes no estimate for this. It calls [`find`] on each list of integers, and always
//! uses a step that is found. That is cheap for other lists, whose common divisor falls to 1 within
//! a few values.
//!
//! Reading multiplies and adds. A filter divides the ends of its range by the step, and passes that
//! range to the next layer, so nothing is decoded.

use std::ops::Range;
use std::sync::Arc;

use super::lanes::{Lane, impl_reads_with_fill};
use super::{
    EncodedInts, Encoding, IntList, IntReader, Interval, OpenResult, ReadContext, SearchOptions,
    decode_and_compare,
};
use crate::kernels::with_simd;
use crate::wire::{Cursor, ensure, put_signed};

/// How many of Newton's steps give a 64-bit inverse. An odd number is its own inverse in the low 3
/// bits, and each step doubles the correct bits: 6, 12, 24, 48, 96.
const NEWTON_STEPS: usize = 5;

/// A step, prepared so that its multiples can be divided by one multiplication and a rotation.
///
/// This is Granlund and Montgomery's exact division. An odd number has an inverse modulo 2^64, and
/// multiplying one of its multiples by that inverse gives the quotient. The step's factors of 2 are
/// then removed by a rotation.
#[derive(Clone, Copy)]
pub struct Divisor {
    step: u64,
    /// The inverse of the step's odd part, modulo 2^64.
    inverse: u64,
}

impl Divisor {
    fn new(step: u64) -> Self {
        let odd = step >> step.trailing_zeros();
        let refine = |it: u64, _| it.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(it)));
        Self { step, inverse: (0..NEWTON_STEPS).fold(odd, refine) }
    }

    /// Returns `distance / step` if `distance` is a multiple of the step.
    ///
    /// Any other number gives more than `u64::MAX / step`, so this also tests divisibility.
    #[inline]
    fn divide(self, distance: u64) -> u64 {
        distance.wrapping_mul(self.inverse).rotate_right(self.step.trailing_zeros())
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Returns the greatest common divisor of the values' distances from `min`, if that is over 1.
pub fn find(values: &[i64], min: i64) -> Option<Divisor> {
    let mut distances = values.iter().map(|value| value.abs_diff(min));
    let mut step = distances.find(|&distance| distance > 0)?;
    while step > 1 {
        let divisor = Divisor::new(step);
        let max_quotient = u64::MAX / step;
        // Carry on to the next distance that the step does not divide. Those before it need no
        // second look, since each new step divides the old one.
        match distances.find(|&distance| divisor.divide(distance) > max_quotient) {
            Some(other) => step = gcd(step, other),
            None => return Some(divisor),
        }
    }
    None
}

/// Encodes `values`, whose least is `min`, with the `divisor` that [`find`] returned for them.
pub fn encode(
    mut values: Vec<i64>,
    min: i64,
    divisor: Divisor,
    search: SearchOptions,
) -> EncodedInts {
    values.iter_mut().for_each(|value| *value = divisor.divide(value.abs_diff(min)) as i64);
    let mut out = EncodedInts::new(Encoding::Divisor, 0.);
    put_signed(&mut out.bytes, min);
    put_signed(&mut out.bytes, divisor.step as i64);
    out.append(&super::encode(values, search.without(Encoding::Divisor)));
    out
}

pub fn open(len: usize, context: ReadContext, cursor: &mut Cursor) -> OpenResult {
    let min = cursor.signed()?;
    let step = cursor.signed()? as u64;
    ensure(step > 1, "a divisor is less than 2")?;
    Ok(Arc::new(DivisorReader { min, step, steps: super::open(len, context, cursor)? }))
}

struct DivisorReader {
    min: i64,
    step: u64,
    /// Each row's number of steps from `min`.
    steps: IntList,
}

impl DivisorReader {
    /// Turns numbers of steps into values, in place.
    fn scale<L: Lane>(&self, values: &mut [L]) {
        let (min, step) = (L::low(self.min), L::low(self.step as i64));
        with_simd(
            #[inline(always)]
            move || values.iter_mut().for_each(|it| *it = min.plus(it.times(step))),
        );
    }

    fn fill<L: Lane>(&self, start: usize, out: &mut [L]) {
        L::read(&*self.steps, start, out);
        self.scale(out);
    }
}

impl IntReader for DivisorReader {
    impl_reads_with_fill!();

    fn pick(&self, rows: Range<usize>, offsets: &[u16], out: &mut [i64]) {
        self.steps.pick(rows, offsets, out);
        self.scale(out);
    }

    fn compare(&self, start: usize, interval: Interval, flags: &mut [u8]) {
        let (low, high) = (interval.low, interval.high());
        // An interval that wraps would be two ranges of quotients.
        if high < low {
            return decode_and_compare(self, start, interval, flags);
        }
        // Round both ends inward, to the multiples that lie within the interval.
        let min_quotient = low.max(self.min).abs_diff(self.min).div_ceil(self.step);
        let max_quotient = high.abs_diff(self.min) / self.step;
        if high < self.min || max_quotient < min_quotient {
            return flags.fill(0);
        }
        self.steps.compare(
            start,
            Interval::new(min_quotient as i64, max_quotient - min_quotient),
            flags,
        );
    }

    fn inner(&self) -> Option<&IntList> {
        Some(&self.steps)
    }
}
