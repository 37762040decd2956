//! Estimates, from a sample of rows, what each column would save if it were stored against another.
//!
//! Encoding every pair of columns in full would take far too long. So the survey takes the same
//! sampled rows of every column, as a [`ColumnSample`], and compares the samples:
//!
//! - For a difference, it counts the bits that the distances between the two columns need.
//! - For a lookup, it takes pairs of rows that have the same value in the base, and counts how
//!   often they agree in the column too.
//!
//! An estimate includes the encodings' penalties for slower reading, as the real search does. A
//! wrong one costs only time or space, since each proposal is then encoded in full.

use super::{ColumnPair, MIN_SAVING, Relation, SegmentColumns};
use crate::encodings::ints::bit_packed::width_of;
use crate::encodings::ints::encoded::{COMBINE_PENALTY, LOOKUP_PENALTY, PATCH_PENALTY};
use crate::encodings::ints::lookup;
use crate::encodings::mask;
use crate::integer_view::IntegerView;
use crate::sampling::sample_positions;

/// The most rows in the sample.
const MAX_SAMPLE_ROWS: usize = 2048;
/// The fewest rows in the sample, if the segment has as many.
const MIN_SAMPLE_ROWS: usize = 256;
/// About how many values the sample may have over all columns. A wide table samples fewer rows.
const SAMPLE_VALUES: usize = 1 << 17;
/// The most rows of the sample that are used to estimate a difference.
const DIFFERENCE_ROWS: usize = 128;
/// A lookup is given up if under a quarter of so many pairs agree.
const TRIAL_PAIRS: usize = 48;
/// The median of the differences is taken from so many of them.
const MEDIAN_ROWS: usize = 15;
/// About how many pairs are estimated. A wide table compares only columns that are near each other.
const MAX_PAIRS: usize = 4096;
/// However wide the table, a column is compared with this many on each side of it.
const MIN_NEIGHBOURS: usize = 4;
/// The fewest distances, or pairs of rows, that an estimate may rest on.
const MIN_OBSERVATIONS: usize = 24;
/// The most proposals that are kept for one column.
const PROPOSALS_PER_COLUMN: usize = 6;
/// What a proposal must save beyond its share of the column, so that tiny columns are left alone.
const MIN_EXTRA_SAVING_BYTES: usize = 32;
/// An upper bound on what a [`ColumnSample`] holds for each sampled row.
const BYTES_PER_SAMPLED_ROW: usize =
    size_of::<bool>() + 2 * size_of::<i64>() + size_of::<[u16; 2]>();

fn sample_rows(rows: usize, columns: usize) -> usize {
    rows.min((SAMPLE_VALUES / columns).clamp(MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS))
}

/// An upper bound on the heap that the samples and the proposals take.
pub(super) fn scratch_bound(rows: usize, columns: usize) -> usize {
    let each = size_of::<Option<ColumnSample>>()
        + DIFFERENCE_ROWS * size_of::<u16>()
        + PROPOSALS_PER_COLUMN * size_of::<[(f64, ColumnPair); 2]>();
    columns * (sample_rows(rows, columns) * BYTES_PER_SAMPLED_ROW + each + 128)
        + MAX_PAIRS * size_of::<(f64, ColumnPair)>()
}

/// The sampled rows of one column.
struct ColumnSample {
    /// Whether each sampled row is valid.
    valid: Vec<bool>,
    /// The positions in the sample, all valid, from which a difference is estimated.
    difference_rows: Vec<u16>,
    /// The share of all the column's rows that are valid.
    valid_share: f64,
    /// The layer that a difference would work on, if there is one.
    quantities: Option<LayerSample>,
    /// The layer that a lookup would work on.
    codes: LayerSample,
    /// The bits that one of `codes` takes when it is bit-packed.
    code_bits: f64,
    /// What a lookup needs of its base. `None` if this column cannot be one.
    keys: Option<RepeatedKeys>,
}

/// The sampled rows of one layer of a column's integers.
#[derive(Clone)]
struct LayerSample {
    values: Vec<i64>,
    /// The bytes that the whole layer takes, which a relation would replace.
    stored_bytes: usize,
}

/// How the keys of a lookup's base repeat.
struct RepeatedKeys {
    /// The number of distinct keys in the whole column.
    distinct: usize,
    /// Pairs of positions in the sample that have the same key.
    pairs: Vec<[u16; 2]>,
}

impl ColumnSample {
    /// Takes the rows in `sample` from a column. `None` if it has no integers.
    fn of(segment: &SegmentColumns, column: usize, sample: &[usize]) -> Option<Self> {
        let view: IntegerView = segment.integers(column)?;
        let depth = |kind: Relation| kind.depth(&view, segment.is_float(column));
        let layer = |kind: Relation| {
            let layer = view.ints.layers().nth(depth(kind)?)?;
            Some((layer.to_vec(segment.rows), segment.columns[column].len() - layer.offset))
        };
        let sampled = |(all, stored_bytes): (Vec<i64>, usize)| LayerSample {
            values: sample.iter().map(|&row| all[row]).collect(),
            stored_bytes,
        };
        let codes = layer(Relation::Lookup)?;
        let keys = repeated_keys(&codes.0, sample);
        let codes = sampled(codes);
        let span = codes.values.iter().max()?.abs_diff(*codes.values.iter().min()?);
        let is_valid = |&row: &usize| view.valid.as_ref().is_none_or(|valid| valid.contains(row));
        let valid_share = view.valid.as_ref().map_or(segment.rows, |valid| valid.count()) as f64;
        let spaced = (0..sample.len()).step_by(sample.len().div_ceil(DIFFERENCE_ROWS));
        Some(Self {
            difference_rows: spaced
                .filter(|&at| is_valid(&sample[at]))
                .map(|at| at as u16)
                .collect(),
            valid: sample.iter().map(is_valid).collect(),
            valid_share: valid_share / segment.rows as f64,
            quantities: match depth(Relation::Difference) == depth(Relation::Lookup) {
                true => Some(codes.clone()),
                false => layer(Relation::Difference).map(sampled),
            },
            code_bits: width_of(span) as f64,
            codes,
            keys,
        })
    }

    /// The estimated bytes saved by storing this column as a difference from `base`. `None` if that
    /// does not apply, or too few sampled rows are valid.
    fn difference_saving(&self, base: &Self, rows: f64) -> Option<f64> {
        let LayerSample { values: own, stored_bytes } = self.quantities.as_ref()?;
        let other = &base.quantities.as_ref()?.values;
        let distance = |&at: &u16| own[usize::from(at)].wrapping_sub(other[usize::from(at)]);
        let distances: Vec<i64> = self.difference_rows.iter().map(distance).collect();
        let count = Some(distances.len()).filter(|&count| count >= MIN_OBSERVATIONS)?;

        // Count the distances by the bits that they need around their median, sign included.
        let mut few: [i64; MEDIAN_ROWS] =
            std::array::from_fn(|at| distances[at * count / MEDIAN_ROWS]);
        let median = *few.select_nth_unstable(MEDIAN_ROWS / 2).1;
        let mut counts_by_width = [0usize; 66];
        let mut all_bits = 0;
        for distance in distances.iter().map(|distance| distance.abs_diff(median)) {
            counts_by_width[width_of(distance) + usize::from(distance > 0)] += 1;
            all_bits |= distance;
        }
        // The encoder divides out a common divisor. Its factors of two are cheap to see here.
        let shift = if all_bits == 0 { 0 } else { all_bits.trailing_zeros() as usize };
        let widest = width_of(all_bits) + 1 - shift;

        // Find the cheapest width to pack at, when the wider distances are stored as exceptions.
        let mut packed = 0;
        let bits_at_width = |(width, &more): (usize, &usize)| {
            packed += more;
            let exceptions = 1. - packed as f64 / count as f64;
            (1. - exceptions) * width.saturating_sub(shift) as f64
                + exceptions * (widest as f64 + PATCH_PENALTY)
                + mask::bits_per_row(exceptions)
        };
        let widths = counts_by_width[..=widest + shift].iter().enumerate();
        // A width that takes in no more distances is never the cheapest.
        let bits = widths.filter(|(_, more)| **more > 0).map(bits_at_width).reduce(f64::min)?;
        // Half a bit is taken off, so that a close case is proposed and settled by encoding it.
        let bytes = ((bits - 0.5).max(0.) * self.valid_share + COMBINE_PENALTY) * rows / 8.;
        Some(*stored_bytes as f64 - bytes)
    }

    /// The estimated bytes saved by storing this column as a lookup from `base`. `None` if that
    /// does not apply, or too few of the base's sampled keys repeat.
    fn lookup_saving(&self, base: &Self, rows: f64) -> Option<f64> {
        let LayerSample { values: own, stored_bytes } = &self.codes;
        let RepeatedKeys { distinct, pairs } = base.keys.as_ref()?;
        let mut compared = 0;
        let mut equal = 0;
        for (index, [a, b]) in pairs.iter().map(|pair| pair.map(usize::from)).enumerate() {
            if index == TRIAL_PAIRS && 4 * equal < compared {
                return None;
            }
            let both = self.valid[a] & self.valid[b];
            compared += usize::from(both);
            equal += usize::from(both & (own[a] == own[b]));
        }
        // Two rows agree when both have their key's usual value. So the share of rows that have it
        // is about the square root of the share of pairs that agree.
        let missed = (1. - (equal as f64 / compared as f64).sqrt()) * self.valid_share;
        let bits = rows
            * (LOOKUP_PENALTY
                + missed * (self.code_bits + PATCH_PENALTY)
                + mask::bits_per_row(missed));
        let table_bits = *distinct as f64 * self.code_bits;
        (compared >= MIN_OBSERVATIONS).then_some(*stored_bytes as f64 - (bits + table_bits) / 8.)
    }
}

/// Pairs each sampled row with the last one before it that has the same key. `None` if the keys are
/// all the same, or span too wide a range for a lookup.
fn repeated_keys(keys: &[i64], sample: &[usize]) -> Option<RepeatedKeys> {
    /// No row has the key.
    const UNUSED: u16 = u16::MAX;
    /// Some row has the key, but no sampled row so far.
    const UNSAMPLED: u16 = u16::MAX - 1;
    let (min, len) = lookup::key_range(keys).filter(|&(_, len)| len > 1)?;
    // By key, the last position in the sample that had it.
    let mut last = vec![UNUSED; len];
    let mut pairs = Vec::with_capacity(sample.len());
    keys.iter().for_each(|key| last[(key - min) as usize] = UNSAMPLED);
    for (&row, at) in sample.iter().zip(0..) {
        let before = std::mem::replace(&mut last[(keys[row] - min) as usize], at);
        pairs.extend((before != UNSAMPLED).then_some([before, at]));
    }
    Some(RepeatedKeys { distinct: last.iter().filter(|&&at| at != UNUSED).count(), pairs })
}

/// The pairs that promise a saving, the largest first. Among equals, nearer columns come first.
pub(super) fn propose(segment: &SegmentColumns) -> Vec<ColumnPair> {
    let count = segment.columns.len();
    let rows = segment.rows as f64;
    let sample: Vec<usize> =
        sample_positions(segment.rows, sample_rows(segment.rows, count)).collect();
    let samples: Vec<_> =
        (0..count).map(|column| ColumnSample::of(segment, column, &sample)).collect();
    let neighbours = (MAX_PAIRS / 2 / count).max(MIN_NEIGHBOURS);
    let mut proposed: Vec<(f64, ColumnPair)> = Vec::with_capacity(count * PROPOSALS_PER_COLUMN);
    let distance = |pair: ColumnPair| pair.column.abs_diff(pair.base);
    let best_first = |a: &(f64, ColumnPair), b: &(f64, ColumnPair)| {
        b.0.total_cmp(&a.0).then(distance(a.1).cmp(&distance(b.1)))
    };
    for (column, own) in samples.iter().enumerate() {
        let Some(own) = own else { continue };
        let min_saving = segment.columns[column].len() / MIN_SAVING + MIN_EXTRA_SAVING_BYTES;
        // Nothing that is read with a relation's penalty could be so much smaller.
        let least_bytes = COMBINE_PENALTY.min(LOOKUP_PENALTY) * rows / 8.;
        if segment.columns[column].len() as f64 - least_bytes <= min_saving as f64 {
            continue;
        }
        let first = proposed.len();
        let near = column.saturating_sub(neighbours)..count.min(column + neighbours + 1);
        for (base, other) in near.clone().zip(&samples[near]) {
            let Some(other) = other.as_ref().filter(|_| base != column) else { continue };
            let estimates = [
                (Relation::Difference, own.difference_saving(other, rows)),
                (Relation::Lookup, own.lookup_saving(other, rows)),
            ];
            for (kind, estimate) in estimates {
                let saved = estimate.unwrap_or(0.);
                if saved > min_saving as f64 {
                    proposed.push((saved, ColumnPair { column, base, kind }));
                }
            }
        }
        // Keep only this column's best proposals.
        proposed[first..].sort_by(best_first);
        proposed.truncate(first + PROPOSALS_PER_COLUMN);
    }
    proposed.sort_by(best_first);
    proposed.into_iter().map(|(_, pair)| pair).collect()
}
