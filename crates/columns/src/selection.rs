//! The rows that one read is for.

use std::ops::Range;

use arrow_buffer::BooleanBuffer;

use super::kernels::{BLOCK, count_ones};

/// A range of rows, or some of them.
pub(super) struct Selection {
    pub(super) rows: Range<usize>,
    /// A bit for each of `rows`. `None` keeps them all.
    pub(super) keep: Option<BooleanBuffer>,
    pub(super) count: usize,
}

impl Selection {
    pub(super) fn all(rows: Range<usize>) -> Self {
        Self { count: rows.len(), rows, keep: None }
    }

    pub(super) fn some(rows: Range<usize>, keep: BooleanBuffer) -> Self {
        debug_assert_eq!(rows.len(), keep.len());
        let count = count_ones(&keep);
        Self { keep: (count < rows.len()).then_some(keep), rows, count }
    }

    /// Its bits, if it keeps so many rows that it is faster to decode all and drop the rest.
    pub(super) fn dense(&self) -> Option<&BooleanBuffer> {
        self.keep.as_ref().filter(|_| 2 * self.count > self.rows.len())
    }

    /// Visits each run of selected rows.
    pub(super) fn for_each_run(&self, mut visit: impl FnMut(Range<usize>)) {
        let first = self.rows.start;
        match &self.keep {
            None => visit(self.rows.clone()),
            Some(keep) => keep.set_slices().for_each(|(from, to)| visit(first + from..first + to)),
        }
    }
}

/// Cuts `rows` where blocks end.
pub(super) fn blocks(rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let mut next = rows.start;
    std::iter::from_fn(move || {
        let end = rows.end.min((next / BLOCK + 1) * BLOCK);
        (next < end).then(|| std::mem::replace(&mut next, end)..end)
    })
}
