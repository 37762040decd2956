//! One value for every row.
//!
//! ```text
//! signed    the value
//! ```

use std::sync::Arc;

use super::{Context, Encoding, Interval, Ints, Opened};
use crate::column::wire::{Cursor, put_signed};

pub fn encode(value: i64) -> Vec<u8> {
    let mut out = Encoding::Constant.start();
    put_signed(&mut out, value);
    out
}

pub fn open(_: usize, _: Context, cursor: &mut Cursor) -> Opened {
    Ok(Arc::new(Constant(cursor.signed()?)))
}

struct Constant(i64);

impl Ints for Constant {
    fn read(&self, _: usize, out: &mut [i64]) {
        out.fill(self.0);
    }

    fn compare(&self, _: usize, interval: Interval, flags: &mut [u8]) {
        flags.fill(interval.contains(self.0).into());
    }
}
