//! Sets of rows, as lists of ranges.
//!
//! Stages copy a range at a time, which is much faster than a row at a time. A nested stage maps
//! its own ranges to the ranges of its children that they use.

use std::ops::Range;

/// Ranges of rows that ascend, do not overlap and are not empty.
pub(super) type Spans = [Range<usize>];

/// The number of rows in all the spans.
pub(super) fn count(spans: &Spans) -> usize {
    spans.iter().map(Range::len).sum()
}

/// The number of rows in all the ranges, or `None` unless they are valid [`Spans`].
pub(super) fn checked_count(ranges: &[Range<usize>]) -> Option<usize> {
    let mut count = 0;
    let mut previous_end = 0;
    for range in ranges {
        if range.start < previous_end || range.is_empty() {
            return None;
        }
        count += range.len();
        previous_end = range.end;
    }
    Some(count)
}

/// Each row of the spans, in order.
pub(super) fn rows(spans: &Spans) -> impl Iterator<Item = usize> {
    spans.iter().cloned().flatten()
}

/// Appends a span, or merges it into the last one if it starts within that or at its end. An empty
/// span is ignored. The list ascends if the spans are given in the order of their starts.
pub(super) fn join(spans: &mut Vec<Range<usize>>, span: Range<usize>) {
    match spans.last_mut() {
        _ if span.is_empty() => {}
        Some(last) if (last.start..=last.end).contains(&span.start) => {
            last.end = last.end.max(span.end);
        }
        _ => spans.push(span),
    }
}

/// The rows of a child that some rows of its parent use.
///
/// The rows of a list view or a dense union may point into their child in any order, and may share
/// items. This collects what they point at, so that each item is copied once, and then gives the
/// position of each in the copy.
#[derive(Clone, Default)]
pub(super) struct UsedRows {
    spans: Vec<Range<usize>>,
    /// For each span, the number of used rows in the spans before it.
    before: Vec<usize>,
}

impl UsedRows {
    pub(super) fn add(&mut self, span: Range<usize>) {
        join(&mut self.spans, span);
    }

    /// Sorts and merges the spans. Call it after the last `add`, and before any other use.
    pub(super) fn sort_and_merge(&mut self) {
        let mut added = std::mem::take(&mut self.spans);
        added.sort_unstable_by_key(|span| span.start);
        added.into_iter().for_each(|span| join(&mut self.spans, span));
        let before = |total: &mut usize, span: &Range<usize>| {
            Some(std::mem::replace(total, *total + span.len()))
        };
        self.before = self.spans.iter().scan(0, before).collect();
    }

    pub(super) fn spans(&self) -> &Spans {
        &self.spans
    }

    /// Where a used row lands when the spans are copied end to end.
    pub(super) fn position(&self, row: usize) -> usize {
        let index = self.spans.partition_point(|span| span.end <= row);
        self.before[index] + row - self.spans[index].start
    }
}
