//! Sets of rows, as ranges that ascend, do not overlap and are not empty.

use std::ops::Range;

pub(super) type Spans = [Range<usize>];

pub(super) fn count(spans: &Spans) -> usize {
    spans.iter().map(Range::len).sum()
}

pub(super) fn rows(spans: &Spans) -> impl Iterator<Item = usize> {
    spans.iter().cloned().flatten()
}

/// Adds a span that starts no earlier than the last one does, merging them if they touch.
pub(super) fn join(spans: &mut Vec<Range<usize>>, span: Range<usize>) {
    match spans.last_mut() {
        _ if span.is_empty() => {}
        Some(last) if (last.start..=last.end).contains(&span.start) => {
            last.end = last.end.max(span.end);
        }
        _ => spans.push(span),
    }
}

/// The rows of a child that some parents use. They may do so in any order, and may share them.
#[derive(Clone, Default)]
pub(super) struct Coverage {
    spans: Vec<Range<usize>>,
    /// How many covered rows come before each span.
    before: Vec<usize>,
}

impl Coverage {
    pub(super) fn add(&mut self, span: Range<usize>) {
        join(&mut self.spans, span);
    }

    /// Puts the spans in order, after the last `add` and before any other use.
    pub(super) fn settle(&mut self) {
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

    /// Where a covered row lands when the spans are laid end to end.
    pub(super) fn position(&self, row: usize) -> usize {
        let index = self.spans.partition_point(|span| span.end <= row);
        self.before[index] + row - self.spans[index].start
    }
}
