//! Estimates from a sample of rows what each column would save against its neighbours.

use super::{Columns, Kind, MIN_SAVING, Pair};
use crate::encodings::ints::bit_packed::width_of;
use crate::encodings::ints::encoded::{COMBINE_PENALTY, LOOKUP_PENALTY, PATCH_PENALTY};
use crate::encodings::ints::lookup;
use crate::encodings::mask;
use crate::image::Image;
use crate::sampling::sample_positions;

/// The rows of the sample, and how many values it may have over all columns.
const ROWS: usize = 2048;
const VALUES: usize = 1 << 17;
/// The rows of the sample that estimate a difference.
const DIFFERENCE_ROWS: usize = 256;
/// About how many pairs are estimated. A wide table compares only columns that are near each other.
const PAIRS: usize = 4096;
const MIN_REACH: usize = 4;
/// The repeats of a key that say something about a lookup.
const MIN_REPEATS: usize = 24;
/// The proposals that are kept for each column.
const KEPT: usize = 6;

fn sample_rows(rows: usize, columns: usize) -> usize {
    rows.min((VALUES / columns).clamp(256, ROWS))
}

pub(super) fn scratch_bound(rows: usize, columns: usize) -> usize {
    let each = size_of::<Option<Profile>>() + KEPT * size_of::<[(f64, Pair); 2]>();
    columns * (sample_rows(rows, columns) * 21 + each + 128) + PAIRS * size_of::<(f64, Pair)>()
}

/// One column in the rows of the sample.
struct Profile {
    valid: Vec<bool>,
    /// The share of rows that are valid.
    filled: f64,
    /// Its values as a difference would take them, and the bytes that it would replace.
    quantities: Option<(Vec<i64>, usize)>,
    /// The same for a lookup.
    codes: (Vec<i64>, usize),
    /// The bits of a code that is stored apart from its neighbours.
    code_bits: f64,
    /// As a lookup's base: its distinct keys, and pairs of sampled rows that have the same one.
    keys: Option<(usize, Vec<[u16; 2]>)>,
}

impl Profile {
    fn of(columns: &Columns, column: usize, sample: &[usize]) -> Option<Self> {
        let image: Image = columns.image(column)?;
        let layer = |kind: Kind| {
            let layer = image.ints.layers().nth(kind.depth(&image, columns.is_float(column))?)?;
            Some((layer.to_vec(columns.rows), columns.pieces[column].len() - layer.offset))
        };
        let sampled = |(all, bytes): (Vec<i64>, usize)| {
            (sample.iter().map(|&row| all[row]).collect::<Vec<_>>(), bytes)
        };
        let codes = layer(Kind::Lookup)?;
        let keys = repeats(&codes.0, sample);
        let codes = sampled(codes);
        let span = codes.0.iter().max()?.abs_diff(*codes.0.iter().min()?);
        let is_valid = |&row: &usize| image.valid.as_ref().is_none_or(|valid| valid.contains(row));
        let filled = image.valid.as_ref().map_or(columns.rows, |valid| valid.count()) as f64;
        Some(Self {
            valid: sample.iter().map(is_valid).collect(),
            filled: filled / columns.rows as f64,
            quantities: layer(Kind::Difference).map(sampled),
            code_bits: width_of(span) as f64,
            codes,
            keys,
        })
    }

    /// The bytes that this would have and would take, as a difference from `base`.
    fn difference(&self, base: &Self, rows: f64) -> Option<(usize, f64)> {
        let ((own, bytes), (other, _)) = (self.quantities.as_ref()?, base.quantities.as_ref()?);
        let taken = (0..own.len()).step_by(own.len().div_ceil(DIFFERENCE_ROWS));
        let taken = taken.filter(|&at| self.valid[at]);
        let mut distances: Vec<i64> = taken.map(|at| own[at].wrapping_sub(other[at])).collect();
        let count = Some(distances.len()).filter(|&count| count >= MIN_REPEATS)?;
        let middle = *distances.select_nth_unstable(count / 2).1;
        let (mut widths, mut all) = ([0usize; 66], 0);
        for distance in distances.iter().map(|distance| distance.abs_diff(middle)) {
            widths[width_of(distance) + usize::from(distance > 0)] += 1;
            all |= distance;
        }
        // A common divisor's factors of two are the part of it that is cheap to see.
        let shift = if all == 0 { 0 } else { all.trailing_zeros() as usize };
        let (widest, mut inside) = (width_of(all) + 1 - shift, 0);
        let cost = |(width, &more): (usize, &usize)| {
            inside += more;
            let outside = 1. - inside as f64 / count as f64;
            (1. - outside) * width.saturating_sub(shift) as f64
                + outside * (widest as f64 + PATCH_PENALTY)
                + mask::bits_per_row(outside)
        };
        let bits = widths[..=widest + shift].iter().enumerate().map(cost).reduce(f64::min)?;
        Some((*bytes, ((bits - 0.5).max(0.) * self.filled + COMBINE_PENALTY) * rows / 8.))
    }

    /// The same as a lookup from `base`.
    fn lookup(&self, base: &Self, rows: f64) -> Option<(usize, f64)> {
        let ((own, bytes), (keys, pairs)) = (&self.codes, base.keys.as_ref()?);
        let (mut compared, mut equal) = (0, 0);
        for [a, b] in pairs.iter().map(|pair| pair.map(usize::from)) {
            let both = self.valid[a] & self.valid[b];
            compared += usize::from(both);
            equal += usize::from(both & (own[a] == own[b]));
        }
        // Two rows agree when both have their key's usual value.
        let missed = (1. - (equal as f64 / compared as f64).sqrt()) * self.filled;
        let bits = rows
            * (LOOKUP_PENALTY
                + missed * (self.code_bits + PATCH_PENALTY)
                + mask::bits_per_row(missed));
        (compared >= MIN_REPEATS).then_some((*bytes, (bits + *keys as f64 * self.code_bits) / 8.))
    }
}

/// The distinct keys, and each sampled row with the last before it that has the same key.
fn repeats(keys: &[i64], sample: &[usize]) -> Option<(usize, Vec<[u16; 2]>)> {
    const UNUSED: u16 = u16::MAX;
    const UNSAMPLED: u16 = u16::MAX - 1;
    let (min, len) = lookup::key_range(keys).filter(|&(_, len)| len > 1)?;
    let (mut last, mut pairs) = (vec![UNUSED; len], Vec::with_capacity(sample.len()));
    keys.iter().for_each(|key| last[(key - min) as usize] = UNSAMPLED);
    for (&row, at) in sample.iter().zip(0..) {
        let before = std::mem::replace(&mut last[(keys[row] - min) as usize], at);
        pairs.extend((before != UNSAMPLED).then_some([before, at]));
    }
    Some((last.iter().filter(|&&at| at != UNUSED).count(), pairs))
}

/// The pairs that promise a saving, the largest first.
pub(super) fn propose(columns: &Columns) -> Vec<Pair> {
    let (count, rows) = (columns.pieces.len(), columns.rows as f64);
    let sample: Vec<usize> =
        sample_positions(columns.rows, sample_rows(columns.rows, count)).collect();
    let profiles: Vec<_> = (0..count).map(|column| Profile::of(columns, column, &sample)).collect();
    let reach = (PAIRS / 2 / count).max(MIN_REACH);
    let mut proposed: Vec<(f64, Pair)> = Vec::with_capacity(count * KEPT);
    let distance = |pair: Pair| pair.column.abs_diff(pair.base);
    let best_first = |a: &(f64, Pair), b: &(f64, Pair)| {
        b.0.total_cmp(&a.0).then(distance(a.1).cmp(&distance(b.1)))
    };
    for (column, own) in profiles.iter().enumerate() {
        let Some(own) = own else { continue };
        let (least, first) = (columns.pieces[column].len() / MIN_SAVING + 32, proposed.len());
        let near = column.saturating_sub(reach)..count.min(column + reach + 1);
        for (base, other) in near.clone().zip(&profiles[near]) {
            let Some(other) = other.as_ref().filter(|_| base != column) else { continue };
            let estimates = [
                (Kind::Difference, own.difference(other, rows)),
                (Kind::Lookup, own.lookup(other, rows)),
            ];
            for (kind, estimate) in estimates {
                let saved = estimate.map_or(0., |(before, after)| before as f64 - after);
                if saved > least as f64 {
                    proposed.push((saved, Pair { column, base, kind }));
                }
            }
        }
        proposed[first..].sort_by(best_first);
        proposed.truncate(first + KEPT);
    }
    proposed.sort_by(best_first);
    proposed.into_iter().map(|(_, pair)| pair).collect()
}
