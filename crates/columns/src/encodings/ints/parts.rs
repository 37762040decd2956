//! A long list, such as the items of a list column, as lists of 65,536 values. That bounds the
//! memory of a search.
//!
//! ```text
//! ints      for each part
//! ```

use std::ops::Range;
use std::sync::Arc;

use super::{EncodedInts, Encoding, IntList, IntReader, OpenResult, ReadContext};
use crate::error::Result;
use crate::wire::Cursor;

pub const PART_LEN: usize = 1 << 16;

fn ranges(len: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(PART_LEN).map(move |first| first..len.min(first + PART_LEN))
}

/// `None` if `part` gives that for any of them.
pub fn encode(
    len: usize,
    mut part: impl FnMut(Range<usize>) -> Option<EncodedInts>,
) -> Option<EncodedInts> {
    let mut out = EncodedInts::new(Encoding::Parts, 0.);
    for rows in ranges(len) {
        out.append(&part(rows)?);
    }
    Some(out)
}

pub(super) fn open(len: usize, _: ReadContext, cursor: &mut Cursor) -> OpenResult {
    let parts = ranges(len).map(|rows| super::open_standalone(rows.len(), cursor));
    Ok(Arc::new(Parts(parts.collect::<Result<_>>()?)))
}

struct Parts(Vec<IntList>);

impl IntReader for Parts {
    fn read(&self, start: usize, out: &mut [i64]) {
        let (here, next) = out.split_at_mut(out.len().min(PART_LEN - start % PART_LEN));
        self.0[start / PART_LEN].read(start % PART_LEN, here);
        if !next.is_empty() {
            self.0[start / PART_LEN + 1].read(0, next);
        }
    }
}
