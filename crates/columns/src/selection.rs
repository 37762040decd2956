//! The rows that one read is for.
//!
//! A scan evaluates its filter first, and then decodes only the rows that passed. Every reader
//! takes a [`Selection`], so that it can skip the work for the others.

use std::ops::Range;

use arrow_buffer::BooleanBuffer;

use super::kernels::{BLOCK, count_ones};

/// A range of rows, or some of them.
pub(super) struct Selection {
    pub(super) rows: Range<usize>,
    /// A bit for each of `rows`, which is set if the row is wanted. `None` if they all are.
    pub(super) keep: Option<BooleanBuffer>,
    /// The number of rows that are wanted.
    pub(super) count: usize,
}

impl Selection {
    /// Every row of the range.
    pub(super) fn all(rows: Range<usize>) -> Self {
        Self { count: rows.len(), rows, keep: None }
    }

    /// Those of `rows` whose bit in `keep` is set. A mask with every bit set is dropped, so that
    /// readers take their faster path.
    pub(super) fn some(rows: Range<usize>, keep: BooleanBuffer) -> Self {
        debug_assert_eq!(rows.len(), keep.len());
        let count = count_ones(&keep);
        Self { keep: (count < rows.len()).then_some(keep), rows, count }
    }

    /// The mask, if it keeps more than half of the rows. It is then faster to decode them all and
    /// drop the rest than to pick rows out.
    pub(super) fn dense(&self) -> Option<&BooleanBuffer> {
        self.keep.as_ref().filter(|_| 2 * self.count > self.rows.len())
    }

    /// Calls `visit` with each range of consecutive rows that are wanted, in order.
    pub(super) fn for_each_run(&self, mut visit: impl FnMut(Range<usize>)) {
        let first = self.rows.start;
        match &self.keep {
            None => visit(self.rows.clone()),
            Some(keep) => keep.set_slices().for_each(|(from, to)| visit(first + from..first + to)),
        }
    }
}

/// Splits `rows` at each multiple of [`BLOCK`], so that each part lies within one packed block.
pub(super) fn blocks(rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let mut next = rows.start;
    std::iter::from_fn(move || {
        let end = rows.end.min((next / BLOCK + 1) * BLOCK);
        (next < end).then(|| std::mem::replace(&mut next, end)..end)
    })
}
