//! One value for every row.
//!
//! ```text
//! signed    the value
//! ```

use std::sync::Arc;

use super::lanes::{Lane, impl_reads_with_fill};
use super::{Encoding, IntReader, Interval, OpenResult, ReadContext};
use crate::wire::{Cursor, put_signed};

pub fn encode(value: i64) -> Vec<u8> {
    let mut out = Encoding::Constant.start();
    put_signed(&mut out, value);
    out
}

pub fn open(_: usize, _: ReadContext, cursor: &mut Cursor) -> OpenResult {
    Ok(Arc::new(Constant(cursor.signed()?)))
}

struct Constant(i64);

impl Constant {
    fn fill<L: Lane>(&self, _: usize, out: &mut [L]) {
        out.fill(L::low(self.0));
    }
}

impl IntReader for Constant {
    impl_reads_with_fill!();

    fn bounds(&self, _: usize) -> Option<Interval> {
        Some(Interval::new(self.0, 0))
    }

    fn compare(&self, _: usize, interval: Interval, flags: &mut [u8]) {
        flags.fill(interval.contains(self.0).into());
    }
}
