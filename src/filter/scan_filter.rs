//! The filter of one scan, which learns the best order for the parts of its top-level `and`.
//!
//! For each segment, the scan first calls [`ScanFilter::for_segment`], which uses only statistics.
//! That either rules the segment out, or gives the parts that are still open, and so the columns to
//! load. [`ScanFilter::evaluate`] then runs those parts, each on the rows that passed the ones
//! before.
//!
//! The order matters, since a cheap part that removes many rows spares the others their work. So
//! each part is timed, and they run in the order of their time per row removed. The order changes
//! only the speed, and never which rows pass. A scan owns its filter, so nothing here is locked.

use super::bind::bind_all;
use super::column_resolver::ColumnResolver;
use super::condition::{ColumnSource, Condition};
use super::expression::Filter;
use crate::arrow::buffer::BooleanBuffer;
use crate::error::Result;
use crate::sync::now;
use forebay_columns::{Statistics, count_ones};
use std::ops::Range;

/// Stands in for a share of zero, so that parts that remove nothing are still ranked by their time.
const MIN_REMOVED_SHARE: f64 = 1e-6;

/// The conditions that a row must all pass, and what each has cost. With none, every row passes.
pub(crate) struct ScanFilter {
    parts: Vec<(Condition, PartCost)>,
    /// How many of the first parts it was made with. The others are those of a hint.
    own_parts: usize,
    /// The depth of the whole condition, which bounds the bitmaps that evaluating it holds.
    depth: usize,
}

/// What a part has cost and achieved lately. Both fields are sums over its evaluations, and each
/// evaluation halves the weight of those before.
#[derive(Default)]
struct PartCost {
    /// The time that it took, for each row of the range.
    seconds: f64,
    /// The share of its candidates that it removed.
    removed: f64,
}

impl PartCost {
    /// The time per row removed. The lowest goes first, and a part that has not been tried has 0.
    fn rank(&self) -> f64 {
        self.seconds / self.removed.max(MIN_REMOVED_SHARE)
    }
}

/// The parts of a [`ScanFilter`] that one segment's statistics leave open, each with its index in
/// the scan's list.
pub(crate) struct SegmentFilter(Vec<(usize, Condition)>);

impl SegmentFilter {
    /// The position of each column that it reads, with repeats.
    pub fn columns(&self) -> Vec<usize> {
        let mut columns = Vec::new();
        self.0.iter().for_each(|(_, part)| part.columns(&mut columns));
        columns
    }
}

impl ScanFilter {
    /// Binds the `and` of `filters` to a schema. Fails as [`Filter::check`] does.
    pub fn new(filters: &[Filter], resolver: &ColumnResolver) -> Result<Self> {
        let condition = bind_all(filters, resolver)?;
        let depth = condition.depth();
        let parts = match condition {
            Condition::Constant(true) => Vec::new(),
            Condition::All(parts) => parts,
            only => vec![only],
        };
        Ok(Self {
            own_parts: parts.len(),
            parts: parts.into_iter().map(|part| (part, PartCost::default())).collect(),
            depth,
        })
    }

    /// Also tests the parts of `hint`, in place of those of any earlier one.
    pub fn set_hint(&mut self, hint: Self) {
        self.parts.truncate(self.own_parts);
        self.parts.extend(hint.parts);
        self.depth = self.depth.max(hint.depth);
    }

    /// Whether every row is known to pass, whatever the data.
    pub fn passes_everything(&self) -> bool {
        self.parts.is_empty()
    }

    /// An upper bound on the bytes of bitmaps that [`evaluate`](Self::evaluate) holds at once, for
    /// that many rows.
    pub fn mask_bytes(&self, rows: usize) -> usize {
        if self.passes_everything() { 0 } else { (4 + 2 * self.depth) * rows.div_ceil(8) }
    }

    /// What is left to test in a segment of `rows` rows, or `None` if no row of it can pass.
    /// `statistics` gives those of a column, if it has any.
    pub fn for_segment<'a>(
        &self,
        rows: usize,
        statistics: impl Fn(usize) -> Option<Statistics<'a>>,
    ) -> Option<SegmentFilter> {
        let mut open = Vec::new();
        for (at, (part, _)) in self.parts.iter().enumerate() {
            match part.simplify(rows, &statistics) {
                Condition::Constant(true) => {}
                Condition::Constant(false) => return None,
                part => open.push((at, part)),
            }
        }
        Some(SegmentFilter(open))
    }

    /// Tests `rows` of a segment, and returns a bit for each that is set if it passes, with the
    /// number that do. The bitmap may be `None` if they all do.
    ///
    /// A row whose bit in `candidates` is unset, such as a deleted one, never passes.
    pub fn evaluate(
        &mut self,
        SegmentFilter(mut open): SegmentFilter,
        source: &mut impl ColumnSource,
        rows: &Range<usize>,
        candidates: Option<BooleanBuffer>,
    ) -> Result<(Option<BooleanBuffer>, usize)> {
        open.sort_by(|a, b| self.parts[a.0].1.rank().total_cmp(&self.parts[b.0].1.rank()));
        let mut count = candidates.as_ref().map_or(rows.len(), count_ones);
        let mut keep = candidates;
        for (at, part) in open {
            let start = now();
            let passes = part.evaluate(source, rows, keep.as_ref())?;
            let asked = std::mem::replace(&mut count, count_ones(&passes));
            let PartCost { seconds, removed } = &mut self.parts[at].1;
            *seconds = *seconds / 2. + (now() - start).as_secs_f64() / rows.len() as f64;
            *removed = *removed / 2. + (asked - count) as f64 / asked as f64;
            keep = (count < rows.len()).then_some(passes);
            if count == 0 {
                break;
            }
        }
        Ok((keep, count))
    }
}
