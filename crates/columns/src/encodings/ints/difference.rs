//! A column as its distance from another: a delivery date from an order date.
//!
//! ```text
//! u8        which layer of the base column, from the outermost as 0
//! ints      for each row, its value less the base's, wrapping
//! ```

use std::sync::Arc;

use super::encoded::COMBINE_PENALTY;
use super::lanes::{Lane, impl_reads_with_fill};
use super::{
    EncodedInts, Encoding, IntList, IntReader, Interval, OpenResult, ReadContext, SearchOptions,
};
use crate::kernels::{BLOCK, with_simd};
use crate::wire::Cursor;

/// `base` is what the base column's layer `depth` reads as, in every row.
pub fn encode(
    mut values: Vec<i64>,
    base: Vec<i64>,
    depth: u8,
    search: SearchOptions,
) -> EncodedInts {
    values.iter_mut().zip(base).for_each(|(value, base)| *value = value.wrapping_sub(base));
    if let Some(valid) = search.valid {
        valid.fill_outside(&mut values);
    }
    let mut out = EncodedInts::new(Encoding::Difference, COMBINE_PENALTY * values.len() as f64);
    out.bytes.push(depth);
    out.append(&super::encode(values, search));
    out
}

pub(super) fn open(len: usize, context: ReadContext, cursor: &mut Cursor) -> OpenResult {
    let base = context.base_layer(cursor)?;
    let distances =
        super::open(len, ReadContext { valid: context.valid, ..ReadContext::default() }, cursor)?;
    Ok(Arc::new(Difference { base, distances }))
}

struct Difference {
    base: IntList,
    distances: IntList,
}

impl Difference {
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

impl IntReader for Difference {
    impl_reads_with_fill!();

    fn bounds(&self, row: usize) -> Option<Interval> {
        self.base.bounds(row)?.plus(self.distances.bounds(row)?)
    }
}
