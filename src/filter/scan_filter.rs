//! A filter at work in one scan, which learns the best order for the parts of its `and`.

use super::bind::bind_all;
use super::condition::{ColumnSource, Condition};
use super::expression::Filter;
use super::names::ColumnResolver;
use crate::arrow::buffer::BooleanBuffer;
use crate::error::Result;
use crate::sync::now;
use forebay_columns::{Statistics, count_ones};
use std::ops::Range;

/// The conditions that a row must all pass. With none, every row does.
pub(crate) struct ScanFilter {
    parts: Vec<(Condition, Record)>,
    depth: usize,
}

/// What a part has done lately. Each segment halves the weight of those before.
#[derive(Default)]
struct Record {
    /// For each row of a segment.
    seconds: f64,
    /// The share of the rows that it was asked about.
    removed: f64,
}

impl Record {
    /// The lowest goes first. That is 0 for a part that has not been tried.
    fn rank(&self) -> f64 {
        self.seconds / self.removed.max(1e-6)
    }
}

/// What statistics leave open in one segment: some of the parts, each with its place in the sieve.
pub(crate) struct SegmentFilter(Vec<(usize, Condition)>);

impl SegmentFilter {
    /// The columns that it reads, with repeats.
    pub fn columns(&self) -> Vec<usize> {
        let mut columns = Vec::new();
        self.0.iter().for_each(|(_, part)| part.columns(&mut columns));
        columns
    }
}

impl ScanFilter {
    pub fn new(filters: &[Filter], names: &ColumnResolver) -> Result<Self> {
        let condition = bind_all(filters, names)?;
        let depth = condition.depth();
        let parts = match condition {
            Condition::Constant(true) => Vec::new(),
            Condition::All(parts) => parts,
            only => vec![only],
        };
        Ok(Self { parts: parts.into_iter().map(|part| (part, Record::default())).collect(), depth })
    }

    pub fn passes_everything(&self) -> bool {
        self.parts.is_empty()
    }

    /// An upper bound on the masks that [`evaluate`](Self::evaluate) holds at once for that many rows.
    pub fn mask_bytes(&self, rows: usize) -> usize {
        if self.passes_everything() { 0 } else { (4 + 2 * self.depth) * rows.div_ceil(8) }
    }

    /// `None` if no row can pass in a segment that has these rows and statistics.
    pub fn for_segment<'a>(
        &self,
        rows: usize,
        statistics: impl Fn(usize) -> Option<Statistics<'a>>,
    ) -> Option<SegmentFilter> {
        let mut open = Vec::new();
        for (at, (part, _)) in self.parts.iter().enumerate() {
            match part.narrow(rows, &statistics) {
                Condition::Constant(true) => {}
                Condition::Constant(false) => return None,
                part => open.push((at, part)),
            }
        }
        Some(SegmentFilter(open))
    }

    /// A bit for each of `rows`, or `None` if they all pass; and how many do. None passes that is
    /// unset in `among`.
    pub fn evaluate(
        &mut self,
        SegmentFilter(mut open): SegmentFilter,
        source: &mut impl ColumnSource,
        rows: &Range<usize>,
        among: Option<BooleanBuffer>,
    ) -> Result<(Option<BooleanBuffer>, usize)> {
        open.sort_by(|a, b| self.parts[a.0].1.rank().total_cmp(&self.parts[b.0].1.rank()));
        let (mut count, mut keep) = (among.as_ref().map_or(rows.len(), count_ones), among);
        for (at, part) in open {
            let start = now();
            let passes = part.evaluate(source, rows, keep.as_ref())?;
            let asked = std::mem::replace(&mut count, count_ones(&passes));
            let Record { seconds, removed } = &mut self.parts[at].1;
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
