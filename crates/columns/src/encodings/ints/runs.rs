//! Values that are stored only for some rows, and repeated in the rows that follow.
//!
//! ```text
//! runs:     mask      the rows that start a run: at least one
//!           ints      the value of each run
//! sparse:   ints      the value of each row that matters; which those are is known from outside
//! ```

use std::sync::Arc;

use super::encoded::SPREAD;
use super::search::{List, Offer};
use super::{Context, Encoded, Encoding, Ints, Node, Opened, Search};
use crate::encodings::mask::{self, Mask};
use crate::kernels::with_simd;
use crate::sampling::sample_positions;
use crate::wire::{Cursor, corrupt, ensure};

pub(super) fn offer<'a>(list: &'a List) -> Option<Offer<'a>> {
    let values = list.values;
    let sample = sample_positions(values.len() - 1, 512);
    let changes = sample.clone().filter(|&row| values[row] != values[row + 1]).count();
    let share = changes as f64 / sample.len() as f64;
    let bits = share * list.bits + mask::bits_per_row(share) + SPREAD * busy(share);
    Offer::new(bits, || Some(encode(values, list.search)))
}

/// About how many of a mask's words have a row in them. The others are spread at no cost.
fn busy(share: f64) -> f64 {
    (share * 32.).min(1.)
}

fn toll(starts: &Mask) -> f64 {
    SPREAD * busy(starts.count() as f64 / starts.len() as f64) * starts.len() as f64
}

/// Whether to leave out the rows that are not `valid`, in a list that takes `bits` a row.
pub fn is_sparse(valid: &Mask, bits: f64) -> bool {
    (valid.len() - valid.count()) as f64 * bits.max(1.) > toll(valid)
}

fn encode(values: &[i64], search: Search) -> Encoded {
    let starts = with_simd(
        #[inline(always)]
        || {
            Mask::from_flags(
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
    let mut out = Encoded::new(Encoding::Runs, toll(&starts));
    starts.write(search, &mut out.bytes);
    let inner = search.subset().without(Encoding::Runs);
    out.append(&super::encode(starts.gather(values), inner));
    out
}

/// The caller tries layers itself, outside this, where other columns can refer to them.
pub fn encode_sparse(values: &[i64], valid: &Mask, search: Search) -> Encoded {
    let layers = [Encoding::Divisor, Encoding::Dictionary, Encoding::Alp];
    let inner = layers.into_iter().fold(search.among(None), Search::without);
    let mut out = Encoded::new(Encoding::Sparse, toll(valid));
    out.append(&super::encode(valid.gather(values), inner));
    out
}

pub fn open(len: usize, _: Context, cursor: &mut Cursor) -> Opened {
    open_values(Mask::open(len, cursor)?.into(), cursor)
}

pub fn open_sparse(_: usize, context: Context, cursor: &mut Cursor) -> Opened {
    let valid = context.valid.ok_or_else(|| corrupt("it leaves out rows, but not which"))?;
    open_values(valid.clone(), cursor)
}

fn open_values(starts: Arc<Mask>, cursor: &mut Cursor) -> Opened {
    ensure(starts.count() > 0, "it has runs, but no values")?;
    Ok(Arc::new(Runs { values: super::open_apart(starts.count(), cursor)?, starts }))
}

struct Runs {
    starts: Arc<Mask>,
    values: Node,
}

impl Ints for Runs {
    fn read(&self, start: usize, out: &mut [i64]) {
        self.starts.spread(start, out, |first, values| self.values.read(first, values));
    }
}
