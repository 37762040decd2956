//! The parts encoding: a long list as several shorter ones.
//!
//! A segment has at most 65,536 rows, but the items of a list column can be far more. Any list
//! longer than [`PART_LEN`] is cut into parts that are encoded separately. That saves nothing by
//! itself, but it bounds the memory that the search needs.
//!
//! ```text
//! ints      for each 65,536 values, and for the rest
//! ```
//!
//! A read goes to the part that has its rows. A filter decodes the rows and compares them.

use std::ops::Range;
use std::sync::Arc;

use super::{EncodedInts, Encoding, IntList, IntReader, OpenResult, ReadContext};
use crate::error::Result;
use crate::wire::Cursor;

/// The number of values in each part but the last. This is part of the format.
pub const PART_LEN: usize = 1 << 16;

/// Returns the rows of each part of a list of `len` values.
fn ranges(len: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(PART_LEN).map(move |first| first..len.min(first + PART_LEN))
}

/// Encodes a list of `len` values by calling `part` for the rows of each part. Returns `None` if
/// any of those calls does.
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
    Ok(Arc::new(PartsReader(parts.collect::<Result<_>>()?)))
}

struct PartsReader(Vec<IntList>);

impl IntReader for PartsReader {
    fn read(&self, start: usize, out: &mut [i64]) {
        // A read is at most a block long, so it can reach into the next part but no further.
        let (here, next) = out.split_at_mut(out.len().min(PART_LEN - start % PART_LEN));
        self.0[start / PART_LEN].read(start % PART_LEN, here);
        if !next.is_empty() {
            self.0[start / PART_LEN + 1].read(0, next);
        }
    }
}
