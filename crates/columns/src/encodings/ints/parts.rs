//! A long list, such as the items of a list column, as lists of 65,536 values. That bounds the
//! memory of a search.
//!
//! ```text
//! ints      for each part
//! ```

use std::ops::Range;
use std::sync::Arc;

use super::{Context, Encoded, Encoding, Ints, Node, Opened};
use crate::error::Result;
use crate::wire::Cursor;

pub const ROWS: usize = 1 << 16;

fn ranges(len: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(ROWS).map(move |first| first..len.min(first + ROWS))
}

/// `None` if `part` gives that for any of them.
pub fn encode(
    len: usize,
    mut part: impl FnMut(Range<usize>) -> Option<Encoded>,
) -> Option<Encoded> {
    let mut out = Encoded::new(Encoding::Parts, 0.);
    for rows in ranges(len) {
        out.append(&part(rows)?);
    }
    Some(out)
}

pub(super) fn open(len: usize, _: Context, cursor: &mut Cursor) -> Opened {
    let parts = ranges(len).map(|rows| super::open_apart(rows.len(), cursor));
    Ok(Arc::new(Parts(parts.collect::<Result<_>>()?)))
}

struct Parts(Vec<Node>);

impl Ints for Parts {
    fn read(&self, start: usize, out: &mut [i64]) {
        let (here, next) = out.split_at_mut(out.len().min(ROWS - start % ROWS));
        self.0[start / ROWS].read(start % ROWS, here);
        if !next.is_empty() {
            self.0[start / ROWS + 1].read(0, next);
        }
    }
}
