//! The constant encoding: one value for every row.
//!
//! ```text
//! signed    the value
//! ```
//!
//! The search picks it at once for a list whose least and greatest values are equal. It is also how
//! many chains end, as with the steps of a counter or the lengths of fixed-width strings. Reading
//! fills the output, and a filter tests the value once for each block.

use std::sync::Arc;

use super::lanes::{Lane, impl_reads_with_fill};
use super::{Encoding, IntReader, Interval, OpenResult, ReadContext};
use crate::kernels::with_simd;
use crate::wire::{Cursor, put_signed};

/// Encodes a list of any length in which every row has `value`.
pub fn encode(value: i64) -> Vec<u8> {
    let mut out = Encoding::Constant.start();
    put_signed(&mut out, value);
    out
}

pub fn open(_: usize, _: ReadContext, cursor: &mut Cursor) -> OpenResult {
    Ok(Arc::new(ConstantReader(cursor.signed()?)))
}

struct ConstantReader(i64);

impl ConstantReader {
    fn fill<L: Lane>(&self, _: usize, out: &mut [L]) {
        with_simd(
            #[inline(always)]
            || out.fill(L::low(self.0)),
        );
    }
}

impl IntReader for ConstantReader {
    impl_reads_with_fill!();

    fn bounds(&self, _: usize) -> Option<Interval> {
        Some(Interval::new(self.0, 0))
    }

    fn compare(&self, _: usize, interval: Interval, flags: &mut [u8]) {
        flags.fill(interval.contains(self.0).into());
    }
}
