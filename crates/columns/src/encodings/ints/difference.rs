//! A column as its distance from another: a delivery date from an order date.
//!
//! ```text
//! u8        which layer of the base column, from the outermost as 0
//! ints      for each row, its value less the base's, wrapping
//! ```

use std::sync::Arc;

use super::encoded::COMBINE;
use super::lanes::{Lane, read_by_fill};
use super::{Context, Encoded, Encoding, Interval, Ints, Node, Opened, Search};
use crate::kernels::{BLOCK, with_simd};
use crate::wire::Cursor;

/// `base` is what the base column's layer `depth` reads as, in every row.
pub fn encode(mut values: Vec<i64>, base: Vec<i64>, depth: u8, search: Search) -> Encoded {
    values.iter_mut().zip(base).for_each(|(value, base)| *value = value.wrapping_sub(base));
    if let Some(valid) = search.valid {
        valid.fill_outside(&mut values);
    }
    let mut out = Encoded::new(Encoding::Difference, COMBINE * values.len() as f64);
    out.bytes.push(depth);
    out.append(&super::encode(values, search));
    out
}

pub(super) fn open(len: usize, context: Context, cursor: &mut Cursor) -> Opened {
    let base = context.base_layer(cursor)?;
    let distances =
        super::open(len, Context { valid: context.valid, ..Context::default() }, cursor)?;
    Ok(Arc::new(Difference { base, distances }))
}

struct Difference {
    base: Node,
    distances: Node,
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

impl Ints for Difference {
    read_by_fill!();

    fn bounds(&self, row: usize) -> Option<Interval> {
        self.base.bounds(row)?.plus(self.distances.bounds(row)?)
    }
}
