//! The difference encoding: a column as its distance from another column, its *base*.
//!
//! It suits a column that stays near another, as a delivery date does to an order date. The
//! distances then need far fewer bits than the values.
//!
//! ```text
//! u8        which layer of the base column is subtracted, from the outermost as 0
//! ints      for each row, its value less the base's, wrapping
//! ```
//!
//! The search for a single list never picks this. [`crate::relations`] proposes pairs of columns
//! and calls [`encode`].
//!
//! Reading decodes the same rows of both lists and adds them. A filter decodes too, but the bounds
//! of the two blocks add up to bounds on the sum. Where those are narrow it works in 16 bits, and
//! they may settle the whole block unread.

use std::sync::Arc;

use super::encoded::COMBINE_PENALTY;
use super::lanes::{Lane, impl_reads_with_fill};
use super::{
    EncodedInts, Encoding, IntList, IntReader, Interval, OpenResult, ReadContext, SearchOptions,
};
use crate::kernels::{BLOCK, with_simd};
use crate::wire::Cursor;

/// Encodes `values` against `base`, which is what the layer `base_layer` of the base column decodes
/// to. That must include the base's null rows, since the reader adds those too.
pub fn encode(
    mut values: Vec<i64>,
    base: Vec<i64>,
    base_layer: u8,
    search: SearchOptions,
) -> EncodedInts {
    values.iter_mut().zip(base).for_each(|(value, base)| *value = value.wrapping_sub(base));
    // The distance in a null row is arbitrary, and must not widen the range.
    if let Some(valid) = search.valid {
        valid.fill_outside(&mut values);
    }
    let mut out = EncodedInts::new(Encoding::Difference, COMBINE_PENALTY * values.len() as f64);
    out.bytes.push(base_layer);
    out.append(&super::encode(values, search));
    out
}

pub(super) fn open(len: usize, context: ReadContext, cursor: &mut Cursor) -> OpenResult {
    let base = context.base_layer(cursor)?;
    let distances =
        super::open(len, ReadContext { valid: context.valid, ..ReadContext::default() }, cursor)?;
    Ok(Arc::new(DifferenceReader { base, distances }))
}

struct DifferenceReader {
    base: IntList,
    distances: IntList,
}

impl DifferenceReader {
    fn fill<L: Lane>(&self, start: usize, out: &mut [L]) {
        let mut base = [L::zeroed(); BLOCK];
        L::read(&*self.base, start, &mut base[..out.len()]);
        L::read(&*self.distances, start, out);
        with_simd(
            #[inline(always)]
            || out.iter_mut().zip(&base).for_each(|(it, &base)| *it = it.plus(base)),
        );
    }
}

impl IntReader for DifferenceReader {
    impl_reads_with_fill!();

    fn bounds(&self, row: usize) -> Option<Interval> {
        self.base.bounds(row)?.plus(self.distances.bounds(row)?)
    }
}
