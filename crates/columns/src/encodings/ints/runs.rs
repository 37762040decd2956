//! Values that are stored only for some rows, and repeated in the rows that follow.
//!
//! ```text
//! runs:     mask      the rows that start a run: at least one
//!           ints      the value of each run
//! sparse:   ints      the value of each row that matters; which those are is known from outside
//! ```

use std::sync::Arc;

use super::encoded::SPREAD_PENALTY;
use super::search::{Candidate, ListStats};
use super::{EncodedInts, Encoding, IntList, IntReader, OpenResult, ReadContext, SearchOptions};
use crate::encodings::mask::{self, RowMask};
use crate::kernels::with_simd;
use crate::sampling::sample_positions;
use crate::wire::{Cursor, corrupt, ensure};

pub(super) fn candidate<'a>(list: &'a ListStats) -> Option<Candidate<'a>> {
    let values = list.values;
    let sample = sample_positions(values.len() - 1, 512);
    let changes = sample.clone().filter(|&row| values[row] != values[row + 1]).count();
    let share = changes as f64 / sample.len() as f64;
    let bits =
        share * list.bits + mask::bits_per_row(share) + SPREAD_PENALTY * busy_word_share(share);
    Candidate::new(bits, || Some(encode(values, list.search)))
}

/// About how many of a mask's words have a row in them. The others are spread at no cost.
fn busy_word_share(share: f64) -> f64 {
    (share * 32.).min(1.)
}

fn spread_penalty(starts: &RowMask) -> f64 {
    SPREAD_PENALTY
        * busy_word_share(starts.count() as f64 / starts.len() as f64)
        * starts.len() as f64
}

/// Whether to leave out the rows that are not `valid`, in a list that takes `bits` a row.
pub fn is_sparse(valid: &RowMask, bits: f64) -> bool {
    (valid.len() - valid.count()) as f64 * bits.max(1.) > spread_penalty(valid)
}

fn encode(values: &[i64], search: SearchOptions) -> EncodedInts {
    let starts = with_simd(
        #[inline(always)]
        || {
            RowMask::from_flags(
                values.len(),
                #[inline(always)]
                |rows, flags| {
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
    let inner = search.for_subset().without(Encoding::Runs);
    out.append(&super::encode(starts.gather(values), inner));
    out
}

/// The caller tries layers itself, outside this, where other columns can refer to them.
pub fn encode_sparse(values: &[i64], valid: &RowMask, search: SearchOptions) -> EncodedInts {
    let layers = [Encoding::Divisor, Encoding::Dictionary, Encoding::Alp];
    let inner = layers.into_iter().fold(search.with_valid(None), SearchOptions::without);
    let mut out = EncodedInts::new(Encoding::Sparse, spread_penalty(valid));
    out.append(&super::encode(valid.gather(values), inner));
    out
}

pub fn open(len: usize, _: ReadContext, cursor: &mut Cursor) -> OpenResult {
    open_values(RowMask::open(len, cursor)?.into(), cursor)
}

pub fn open_sparse(_: usize, context: ReadContext, cursor: &mut Cursor) -> OpenResult {
    let valid = context.valid.ok_or_else(|| corrupt("it leaves out rows, but not which"))?;
    open_values(valid.clone(), cursor)
}

fn open_values(starts: Arc<RowMask>, cursor: &mut Cursor) -> OpenResult {
    ensure(starts.count() > 0, "it has runs, but no values")?;
    Ok(Arc::new(Runs { values: super::open_standalone(starts.count(), cursor)?, starts }))
}

struct Runs {
    starts: Arc<RowMask>,
    values: IntList,
}

impl IntReader for Runs {
    fn read(&self, start: usize, out: &mut [i64]) {
        self.starts.spread(start, out, |first, values| self.values.read(first, values));
    }
}
