//! Which segments are worth rewriting. Plain logic: it reads no chunk and takes no lock.
//!
//! A *run* is some neighbours whose live rows fit in one full segment.

use crate::cache::{SegmentEntry, SegmentTree};
use std::ops::Range;

/// A segment is rewritten once this share of its rows is deleted, so a delete causes at most the
/// inverse of this in rewritten rows. At twice as much, scans fall below 0.8 of their speed.
const ROTTEN: f64 = 1. / 16.;
/// Each rewrite has a fixed cost, so segments are merged only so many at once, or into one so full.
const WORTH_MERGING: (usize, f64) = (8, 1. / 16.);

/// The segments of one partition, and how full each is of live rows, from 0 to 1.
pub(super) struct Survey<'a> {
    pub tree: &'a SegmentTree,
    pub fullness: &'a dyn Fn(&SegmentEntry) -> f64,
}

impl Survey<'_> {
    /// What the default policy rewrites around the segment that has `row`.
    ///
    /// Small segments are merged only where none is over half of the result. So a row's segment
    /// doubles each time, and small ones that stay side by side shrink geometrically.
    pub fn due_around(&self, row: u64) -> Option<Range<u64>> {
        let (entry, mut rows) = self.tree.locate(row);
        let mut best = (1. - entry.live_fraction() >= ROTTEN).then(|| rows.clone());
        let (mut total, mut count, mut largest) = ((self.fullness)(entry), 1, entry.rows());
        loop {
            let sides =
                [rows.start.checked_sub(1), Some(rows.end).filter(|&it| it < self.tree.rows())];
            let sides = sides.into_iter().flatten().map(|row| self.tree.locate(row));
            let Some((next, more)) = sides.min_by_key(|(entry, _)| entry.rows()) else { break };
            total += (self.fullness)(next);
            if total > 1. {
                break;
            }
            rows = rows.start.min(more.start)..rows.end.max(more.end);
            (count, largest) = (count + 1, largest.max(next.rows()));
            let doubles = 2 * largest as u64 <= rows.end - rows.start;
            if doubles && (count >= WORTH_MERGING.0 || total >= WORTH_MERGING.1) {
                best = Some(rows.clone());
            }
        }
        best
    }

    /// The longest run of chosen segments that starts with the one that has `row`, if rewriting it
    /// would leave fewer segments or fewer deleted rows.
    pub fn gain_from(
        &self,
        row: u64,
        is_chosen: impl Fn(&SegmentEntry) -> bool,
    ) -> Option<Range<u64>> {
        let (mut total, mut run, mut gains) = (0., None::<Range<u64>>, false);
        for (entry, rows) in self.tree.entries_in(row..self.tree.rows()) {
            total += (self.fullness)(entry);
            if !is_chosen(entry) || (run.is_some() && total > 1.) {
                break;
            }
            gains |= run.is_some() || entry.deleted.is_some();
            run = Some(run.map_or(rows.start, |run| run.start)..rows.end);
        }
        run.filter(|_| gains)
    }
}
