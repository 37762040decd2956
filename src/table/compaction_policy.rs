//! Which segments are worth rewriting. It reads no chunk, though it may page in the index.
//!
//! Compaction rewrites one *run* at a time: some neighbouring segments whose live rows fit in one
//! full segment. A run is given as the range of its rows' positions. There are two rules for
//! finding one:
//!
//! - [`automatic_run_around`](RunFinder::automatic_run_around) is the default policy, which runs
//!   after every change. It must keep scans fast while it rewrites each row only a few times.
//! - [`longest_run_from`](RunFinder::longest_run_from) serves an explicit compaction, which takes
//!   every gain that there is.

use super::format::TableFormat;
use crate::cache::{DatasetFormat, PartitionSnapshot, SegmentEntry, SegmentTree};
use crate::error::Result;
use crate::pool::Terms;
use std::ops::Range;

/// A segment is rewritten once this share of its rows is deleted, so one deleted row causes at most
/// 15 rewritten ones. At twice this share, scans fall below 0.8 of their speed.
const DELETED_SHARE_TO_REWRITE: f64 = 1. / 16.;
/// Each rewrite has a fixed cost. So small segments are merged only if there are this many of them,
/// or if together they reach [`MIN_FULLNESS_TO_MERGE`].
const MIN_SEGMENTS_TO_MERGE: usize = 8;
/// The share of a full segment that makes even two small ones worth merging.
const MIN_FULLNESS_TO_MERGE: f64 = 1. / 16.;

/// Looks for runs among the segments of one snapshot of a partition.
pub(super) struct RunFinder<'a> {
    tree: &'a SegmentTree,
    format: &'a TableFormat,
    /// The limit of the table's account, on which the size of a full segment depends.
    memory_limit: usize,
    terms: Terms,
}

impl<'a> RunFinder<'a> {
    pub fn new(snapshot: &'a PartitionSnapshot, terms: Terms) -> Self {
        let table = snapshot.partition.dataset();
        Self {
            tree: &snapshot.tree,
            format: TableFormat::of(table),
            memory_limit: table.account().limit(),
            terms,
        }
    }

    /// The run that the default policy rewrites around the segment that has `position`, if any.
    ///
    /// That segment alone is a run if enough of it is deleted. We then add its neighbours one by
    /// one, and take the longest run that is worth merging.
    ///
    /// Segments are merged only if none has over half of the result's rows. So a row's segment at
    /// least doubles with each merge, which bounds how often the row is rewritten. It also means
    /// that the small segments that stay side by side shrink geometrically, and so are few.
    pub fn automatic_run_around(&self, position: u64) -> Result<Option<Range<u64>>> {
        let (entry, mut run) = self.tree.locate(position, self.terms)?;
        let deleted_share = 1. - entry.live_fraction();
        let mut best = (deleted_share >= DELETED_SHARE_TO_REWRITE).then(|| run.clone());
        let mut fullness = self.live_fullness(&entry);
        let mut index_bytes = entry.index_bytes();
        let mut segment_count = 1;
        let mut largest_rows = entry.rows();
        while let Some((neighbour, its_rows)) = self.smaller_neighbour(&run)? {
            fullness += self.live_fullness(&neighbour);
            index_bytes += neighbour.index_bytes();
            if fullness > 1. || index_bytes > self.most_index_bytes() {
                break;
            }
            run = run.start.min(its_rows.start)..run.end.max(its_rows.end);
            segment_count += 1;
            largest_rows = largest_rows.max(neighbour.rows());
            let doubles_each_segment = 2 * largest_rows as u64 <= run.end - run.start;
            let repays_fixed_cost =
                segment_count >= MIN_SEGMENTS_TO_MERGE || fullness >= MIN_FULLNESS_TO_MERGE;
            if doubles_each_segment && repays_fixed_cost {
                best = Some(run.clone());
            }
        }
        Ok(best)
    }

    /// The longest run of candidates that starts with the segment that has `position`. `None`
    /// unless rewriting it would leave fewer segments or fewer deleted rows.
    pub fn longest_run_from(
        &self,
        position: u64,
        is_candidate: impl Fn(&SegmentEntry) -> bool,
    ) -> Result<Option<Range<u64>>> {
        let mut run = None::<Range<u64>>;
        let mut fullness = 0.;
        let mut index_bytes = 0;
        let mut has_gain = false;
        for found in self.tree.entries_in(position..self.tree.rows(), self.terms) {
            let (entry, rows) = found?;
            fullness += self.live_fullness(&entry);
            // The first segment is taken even if it is overfull, so that its deleted rows can go.
            index_bytes += entry.index_bytes();
            let is_full = fullness > 1. || index_bytes > self.most_index_bytes();
            if !is_candidate(&entry) || (run.is_some() && is_full) {
                break;
            }
            has_gain |= run.is_some() || entry.deleted.is_some();
            run = Some(run.map_or(rows.start, |run| run.start)..rows.end);
        }
        Ok(run.filter(|_| has_gain))
    }

    /// The segments of a run stay in memory while they are replaced, however small each one is.
    fn most_index_bytes(&self) -> usize {
        self.memory_limit / 4
    }

    /// The share of a full segment that the entry's live rows would take.
    fn live_fullness(&self, entry: &SegmentEntry) -> f64 {
        self.format.fullness(&entry.segment, self.memory_limit) * entry.live_fraction()
    }

    /// Of the segments just before and just after `run`, the one with fewer live rows, and its
    /// rows.
    fn smaller_neighbour(&self, run: &Range<u64>) -> Result<Option<(SegmentEntry, Range<u64>)>> {
        let before = run.start.checked_sub(1);
        let after = Some(run.end).filter(|&position| position < self.tree.rows());
        let neighbours = before.into_iter().chain(after).map(|it| self.tree.locate(it, self.terms));
        let neighbours: Vec<_> = neighbours.collect::<Result<_>>()?;
        Ok(neighbours.into_iter().min_by_key(|(entry, _)| entry.rows()))
    }
}
