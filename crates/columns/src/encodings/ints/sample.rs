//! A sample of a list, from which the search estimates what each encoding would cost.
//!
//! The sample is sorted, which makes its range, its repeats and its densest part easy to find. The
//! same rows are sampled every time, so equal input gives equal bytes.

use std::ops::Range;

use super::bit_packed::{max_of_width, width_of};
use super::encoded::{PATCH_PENALTY, SPREAD_PENALTY};
use crate::encodings::mask;
use crate::kernels::with_simd;
use crate::sampling::sample_positions;

/// A sample has one value in this many, within the bounds below. Sorting a larger one would take longer than
/// trying the encodings does.
const SAMPLE_DIVISOR: usize = 32;
const MIN_SAMPLE_LEN: usize = 64;
const MAX_SAMPLE_LEN: usize = 512;

/// The largest share of the rows that a window may leave out as exceptions.
const MAX_EXCEPTION_SHARE: f64 = 0.48;

/// Added to the number of exceptions in a sample, since a list can have outliers even if its sample
/// has none.
const UNSEEN_EXCEPTIONS: f64 = 0.25;

/// Values from all over a list.
pub struct Sample {
    /// The sampled values, in ascending order.
    pub sorted: Vec<i64>,
    /// The length of the whole list.
    rows: usize,
}

/// A range of `2^width` numbers from `low` on, in which most of a list's values lie.
pub struct Window {
    pub low: i64,
    pub width: usize,
    /// The estimated cost in bits a row, penalties included, if the other values are exceptions.
    pub bits: f64,
}

impl Sample {
    /// Samples a list of `rows` rows, which must be at least one. `value` gives a row's value.
    pub fn of(rows: usize, value: impl Fn(usize) -> i64) -> Self {
        let len = (rows / SAMPLE_DIVISOR).clamp(MIN_SAMPLE_LEN, MAX_SAMPLE_LEN);
        let mut sorted: Vec<i64> = sample_positions(rows, len).map(value).collect();
        sorted.sort_unstable();
        Self { sorted, rows }
    }

    /// Returns the window with the least estimated cost, if an exception's value takes
    /// `exception_bits`.
    ///
    /// It tries ever narrower widths, starting from one that holds the whole sample, until too many
    /// values are left out.
    pub fn best_window(&self, exception_bits: f64) -> Window {
        let sorted = &self.sorted[..];
        let mut best = Window { low: 0, width: 0, bits: f64::INFINITY };
        let mut width = self.width();
        let mut longest = sorted.len();
        loop {
            let max_span = max_of_width(width);
            let fullest = longest_stretch(sorted, max_span, longest);
            longest = fullest.len();
            let outside =
                ((sorted.len() - fullest.len()) as f64 + UNSEEN_EXCEPTIONS) / sorted.len() as f64;
            if outside > MAX_EXCEPTION_SHARE && best.bits.is_finite() {
                return best;
            }
            let span = sorted[fullest.end - 1].abs_diff(sorted[fullest.start]);
            width = width_of(span);
            // The usual values are stored for every row, or only for their own rows and then
            // spread, whichever is cheaper. The exceptions need their values and a mask.
            let bits = (width as f64).min((1. - outside) * width as f64 + SPREAD_PENALTY)
                + outside * (exception_bits + PATCH_PENALTY)
                + mask::bits_per_row(outside);
            if bits < best.bits {
                // Centre the window, for the values just beyond those that were sampled.
                let slack = max_of_width(width) - span;
                let low = sorted[fullest.start].saturating_sub_unsigned(slack / 2);
                best = Window { low, width, bits };
            }
            match width.checked_sub(1) {
                Some(narrower) => width = narrower,
                None => return best,
            }
        }
    }

    /// Returns the bits that the range of the sample needs.
    pub fn width(&self) -> usize {
        width_of(self.sorted[self.sorted.len() - 1].abs_diff(self.sorted[0]))
    }

    /// Returns how often each distinct value occurs, once its lowest `shift` bits are dropped.
    pub fn counts(&self, shift: usize) -> impl Iterator<Item = usize> + Clone {
        self.sorted.chunk_by(move |a, b| a >> shift == b >> shift).map(<[i64]>::len)
    }

    /// Estimates the number of distinct values in the whole list.
    ///
    /// This is Chao's estimator, in its form for sampling without replacement. The more values the
    /// sample has only once, compared with those it has twice, the more it must have missed.
    pub fn estimate_distinct(&self) -> f64 {
        let seen = self.counts(0).count() as f64;
        if self.sorted.len() == self.rows {
            return seen;
        }
        let [once, twice] = [1, 2].map(|n| self.counts(0).filter(|&it| it == n).count() as f64);
        let taken = self.sorted.len() as f64 / self.rows as f64;
        seen + once * once / (2. * twice + once * taken / (1. - taken)).max(1.)
    }
}

/// The first of the longest stretches of `sorted` that span at most `max_span`. The caller knows that no such stretch
/// is longer than `longest`.
fn longest_stretch(sorted: &[i64], max_span: u64, longest: usize) -> Range<usize> {
    let stretches_fit = |len: usize| {
        let ends = sorted.iter().zip(&sorted[len - 1..]);
        ends.map(move |(&first, &last)| last.wrapping_sub(first) as u64 <= max_span)
    };
    // If a stretch fits, so does a shorter one. So the length is found by bisection, and each try is a loop that vectorises.
    let (mut fitting, mut too_long) = (1, longest + 1);
    with_simd(
        #[inline(always)]
        || {
            while fitting + 1 < too_long {
                let len = fitting.midpoint(too_long);
                match stretches_fit(len).fold(false, |any, fits| any | fits) {
                    true => fitting = len,
                    false => too_long = len,
                }
            }
        },
    );
    let start = stretches_fit(fitting).position(|fits| fits).expect("one of that length fits");
    start..start + fitting
}

/// Returns the bits a row that an ideal code would need, for values that occur `counts` times each.
pub fn entropy(counts: impl Iterator<Item = usize> + Clone) -> f64 {
    let total = counts.clone().sum::<usize>() as f64;
    // A count of 1 adds nothing to the sum, so its logarithm is not taken.
    let repeated = counts.filter(|&count| count > 1).map(|count| count as f64);
    total.log2() - repeated.map(|count| count * count.log2()).sum::<f64>() / total
}
