//! Numbers that lie a whole number of steps apart: prices in whole units, times on the hour.
//!
//! ```text
//! signed    the smallest
//! signed    the step, whose bits are read as unsigned
//! ints      for each row, its steps from the smallest
//! ```

use std::ops::Range;
use std::sync::Arc;

use super::lanes::{Lane, impl_reads_with_fill};
use super::{
    EncodedInts, Encoding, IntList, IntReader, Interval, OpenResult, ReadContext, SearchOptions,
    decode_and_compare,
};
use crate::kernels::with_simd;
use crate::wire::{Cursor, ensure, put_signed};

/// Exact division by multiplying, after Granlund and Montgomery.
#[derive(Clone, Copy)]
pub struct Divisor {
    step: u64,
    /// Of the step's odd part, modulo 2^64.
    inverse: u64,
}

impl Divisor {
    fn new(step: u64) -> Self {
        let odd = step >> step.trailing_zeros();
        // Each of Newton's steps doubles the correct bits, from three.
        let refine = |it: u64, _| it.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(it)));
        Self { step, inverse: (0..5).fold(odd, refine) }
    }

    /// The quotient of a multiple. Anything else gives more than `u64::MAX / step`.
    #[inline]
    fn divide(self, distance: u64) -> u64 {
        distance.wrapping_mul(self.inverse).rotate_right(self.step.trailing_zeros())
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The greatest common divisor of the distances from `min`, if that is over 1.
pub fn find(values: &[i64], min: i64) -> Option<Divisor> {
    let mut distances = values.iter().map(|value| value.abs_diff(min));
    let mut step = distances.find(|&distance| distance > 0)?;
    while step > 1 {
        let (divisor, most) = (Divisor::new(step), u64::MAX / step);
        match distances.find(|&distance| divisor.divide(distance) > most) {
            Some(other) => step = gcd(step, other),
            None => return Some(divisor),
        }
    }
    None
}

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
    let (min, step) = (cursor.signed()?, cursor.signed()? as u64);
    ensure(step > 1, "a divisor is less than 2")?;
    Ok(Arc::new(Multiples { min, step, steps: super::open(len, context, cursor)? }))
}

struct Multiples {
    min: i64,
    step: u64,
    steps: IntList,
}

impl Multiples {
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

impl IntReader for Multiples {
    impl_reads_with_fill!();

    fn pick(&self, rows: Range<usize>, offsets: &[u16], out: &mut [i64]) {
        self.steps.pick(rows, offsets, out);
        self.scale(out);
    }

    fn compare(&self, start: usize, interval: Interval, flags: &mut [u8]) {
        let (low, high) = (interval.low, interval.high());
        if high < low {
            return decode_and_compare(self, start, interval, flags);
        }
        let fewest = low.max(self.min).abs_diff(self.min).div_ceil(self.step);
        let most = high.abs_diff(self.min) / self.step;
        if high < self.min || most < fewest {
            return flags.fill(0);
        }
        self.steps.compare(start, Interval::new(fewest as i64, most - fewest), flags);
    }

    fn inner(&self) -> Option<&IntList> {
        Some(&self.steps)
    }
}
