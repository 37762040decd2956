//! Two encodings that store a value for only some rows, and repeat it in the rows that follow.
//!
//! **Runs** suits a list in which neighbours are often equal, such as a sorted column with few
//! values. It stores one value for each run of equal rows. The search estimates the number of runs
//! from a sample of neighbouring pairs.
//!
//! **Sparse** suits a list in which many rows do not matter, because they are null or are replaced
//! by patches. It stores only the valid rows' values. The reader already has the mask of those rows
//! in its context, so that is not stored again. The search uses it whenever [`is_sparse`] holds and
//! the result is smaller than bit-packing.
//!
//! ```text
//! runs:     mask      the rows that start a run: at least one
//!           ints      the value of each run
//! sparse:   ints      the value of each valid row
//! ```
//!
//! Both have the same reader, for which a valid row is the start of a run. It finds the first value
//! by counting the starts before the first row, and spreads the values from there with
//! [`RowMask::spread`]. A filter decodes the rows and compares them.

use std::sync::Arc;

use super::encoded::SPREAD_PENALTY;
use super::lanes::{Lane, impl_reads_with_fill};
use super::search::{Candidate, ListStats};
use super::{EncodedInts, Encoding, IntList, IntReader, OpenResult, ReadContext, SearchOptions};
use crate::encodings::mask::{self, RowMask};
use crate::kernels::with_simd;
use crate::sampling::sample_positions;
use crate::wire::{Cursor, corrupt, ensure};

/// If one row in this many starts a run, every word of the mask is taken to have a start.
const ROWS_PER_BUSY_WORD: f64 = 32.;

/// Estimates the cost of runs: a value for each run, the mask, and the penalty for spreading.
pub(super) fn candidate<'a>(list: &'a ListStats) -> Option<Candidate<'a>> {
    let values = list.values;
    let sample = sample_positions(values.len() - 1, list.sample.sorted.len());
    let changes = sample.clone().filter(|&row| values[row] != values[row + 1]).count();
    let share = changes as f64 / sample.len() as f64;
    let bits = share * list.packed_bits
        + mask::bits_per_row(share)
        + SPREAD_PENALTY * busy_word_share(share);
    Candidate::new(bits, || Some(encode(values, list.search)))
}

/// Estimates the share of a mask's words that have a start in them, if `share` of the rows are
/// starts. Only those words are slow to spread, since the others are filled with one value.
fn busy_word_share(share: f64) -> f64 {
    (share * ROWS_PER_BUSY_WORD).min(1.)
}

/// Returns the penalty in bits for spreading values over all the rows of `starts`.
fn spread_penalty(starts: &RowMask) -> f64 {
    SPREAD_PENALTY
        * busy_word_share(starts.count() as f64 / starts.len() as f64)
        * starts.len() as f64
}

/// Returns whether leaving out the rows that are not `valid` saves more than the penalty for
/// spreading the rest, in a list that takes `bits` a row.
pub fn is_sparse(valid: &RowMask, bits: f64) -> bool {
    (valid.len() - valid.count()) as f64 * bits.max(1.) > spread_penalty(valid)
}

/// Encodes `values` as runs.
fn encode(values: &[i64], search: SearchOptions) -> EncodedInts {
    let starts = with_simd(
        #[inline(always)]
        || {
            RowMask::from_flags(
                values.len(),
                #[inline(always)]
                |rows, flags| {
                    // A row starts a run if it differs from the one before, which for a block's
                    // first row is in the previous block.
                    flags[0] =
                        (rows.start == 0 || values[rows.start - 1] != values[rows.start]).into();
                    for (flag, [a, b]) in flags[1..].iter_mut().zip(values[rows].array_windows()) {
                        *flag = (a != b).into();
                    }
                },
            )
        },
    );
    let mut out = EncodedInts::new(Encoding::Runs, spread_penalty(&starts));
    starts.write(search, &mut out.bytes);
    // Neighbouring runs differ, so their values have no runs of their own.
    let inner = search.for_subset().without(Encoding::Runs);
    out.append(&super::encode(starts.gather(values), inner));
    out
}

/// Encodes only the `valid` rows of `values`.
pub fn encode_sparse(values: &[i64], valid: &RowMask, search: SearchOptions) -> EncodedInts {
    // The caller tries these encodings itself, with sparse inside them. That way round they keep a
    // value for every row, so another column can use them as its base.
    let layers = [Encoding::Divisor, Encoding::Dictionary, Encoding::Alp];
    let inner = layers.into_iter().fold(search.with_valid(None), SearchOptions::without);
    encode_valid_rows(valid.gather(values), valid, inner)
}

/// Encodes a list as sparse, given the values of only its `valid` rows. `search` is for those.
pub fn encode_valid_rows(values: Vec<i64>, valid: &RowMask, search: SearchOptions) -> EncodedInts {
    let mut out = EncodedInts::new(Encoding::Sparse, spread_penalty(valid));
    out.append(&super::encode(values, search));
    out
}

/// Opens a list of runs.
pub fn open(len: usize, _: ReadContext, cursor: &mut Cursor) -> OpenResult {
    open_values(RowMask::open(len, cursor)?.into(), cursor)
}

/// Opens a sparse list, whose rows are the valid ones of `context`.
pub fn open_sparse(_: usize, context: ReadContext, cursor: &mut Cursor) -> OpenResult {
    let valid = context.valid.ok_or_else(|| corrupt("it leaves out rows, but not which"))?;
    open_values(valid.clone(), cursor)
}

fn open_values(starts: Arc<RowMask>, cursor: &mut Cursor) -> OpenResult {
    ensure(starts.count() > 0, "it has runs, but no values")?;
    Ok(Arc::new(RunsReader { values: super::open_standalone(starts.count(), cursor)?, starts }))
}

struct RunsReader {
    /// The rows that have a stored value.
    starts: Arc<RowMask>,
    /// One value for each row of `starts`.
    values: IntList,
}

impl RunsReader {
    fn fill<L: Lane>(&self, start: usize, out: &mut [L]) {
        self.starts.spread(start, out, |first, values| L::read(&*self.values, first, values));
    }
}

impl IntReader for RunsReader {
    impl_reads_with_fill!();
}
