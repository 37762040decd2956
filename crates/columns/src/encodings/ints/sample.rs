//! A few values of a list, from which the search estimates what each encoding would save.

use super::bit_packed::width_of;
use super::encoded::{PATCH_PENALTY, SPREAD_PENALTY};
use crate::encodings::mask;
use crate::sampling::sample_positions;

const SIZE: usize = 512;

/// The most rows that can be exceptions, as a share of all.
const MAX_EXCEPTIONS: f64 = 0.48;

pub struct Sample {
    pub sorted: Vec<i64>,
    /// The length of the whole list.
    rows: usize,
}

/// A range of `2^width` values from `low` on, which most of a list lies in.
pub struct Window {
    pub low: i64,
    pub width: usize,
    /// For each row, with the others stored as exceptions, and with tolls.
    pub bits: f64,
}

impl Sample {
    pub fn of(rows: usize, value: impl Fn(usize) -> i64) -> Self {
        let mut sorted: Vec<i64> = sample_positions(rows, SIZE).map(value).collect();
        sorted.sort_unstable();
        Self { sorted, rows }
    }

    /// The cheapest window, if an exception's value takes `exception_bits`.
    pub fn window(&self, exception_bits: f64) -> Window {
        let sorted = &self.sorted[..];
        let mut best = Window { low: 0, width: 0, bits: f64::INFINITY };
        let mut width = self.width();
        loop {
            let most = u64::MAX.checked_shr(64 - width as u32).unwrap_or(0);
            let (mut first, mut fullest) = (0, 0..0);
            for last in 0..sorted.len() {
                // The window never shrinks, so it ends as long as the fullest.
                if sorted[last].abs_diff(sorted[first]) > most {
                    first += 1;
                } else {
                    fullest = first..last + 1;
                }
            }
            let outside = ((sorted.len() - fullest.len()) as f64 + 0.25) / sorted.len() as f64;
            if outside > MAX_EXCEPTIONS && best.bits.is_finite() {
                return best;
            }
            let span = sorted[fullest.end - 1].abs_diff(sorted[fullest.start]);
            width = width_of(span);
            let bits = (width as f64).min((1. - outside) * width as f64 + SPREAD_PENALTY)
                + outside * (exception_bits + PATCH_PENALTY)
                + mask::bits_per_row(outside);
            if bits < best.bits {
                let slack = u64::MAX.checked_shr(64 - width as u32).unwrap_or(0) - span;
                let low = sorted[fullest.start].saturating_sub_unsigned(slack / 2);
                best = Window { low, width, bits };
            }
            match width.checked_sub(1) {
                Some(narrower) => width = narrower,
                None => return best,
            }
        }
    }

    /// The bits that the range of the sample needs.
    pub fn width(&self) -> usize {
        width_of(self.sorted[self.sorted.len() - 1].abs_diff(self.sorted[0]))
    }

    /// How often each value occurs, once its lowest `shift` bits are dropped.
    pub fn counts(&self, shift: usize) -> impl Iterator<Item = usize> + Clone {
        self.sorted.chunk_by(move |a, b| a >> shift == b >> shift).map(<[i64]>::len)
    }

    /// The distinct values in the whole list, by Chao's estimator.
    pub fn distinct(&self) -> f64 {
        let seen = self.counts(0).count() as f64;
        if self.sorted.len() == self.rows {
            return seen;
        }
        let [once, twice] = [1, 2].map(|n| self.counts(0).filter(|&it| it == n).count() as f64);
        let taken = self.sorted.len() as f64 / self.rows as f64;
        seen + once * once / (2. * twice + once * taken / (1. - taken)).max(1.)
    }
}

/// The bits a row that an ideal code would need for values that occur this often.
pub fn entropy(counts: impl Iterator<Item = usize> + Clone) -> f64 {
    let total = counts.clone().sum::<usize>() as f64;
    let repeated = counts.filter(|&count| count > 1).map(|count| count as f64);
    total.log2() - repeated.map(|count| count * count.log2()).sum::<f64>() / total
}
