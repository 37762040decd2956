//! Testing text and binary values.

use super::bits::uniform_bits;
use super::set::RangeSet;
use crate::ordered::{Head, Strings, VisitStrings};
use crate::statistics::StringPrefix;
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use memchr::memmem::Finder;

/// Up to this many ranges take a pass each.
const FEW: usize = 4;

pub(super) enum StringTest {
    /// With its members, if they are many and each range has only one.
    Within(RangeSet<Vec<u8>>, Option<foldhash::HashSet<Vec<u8>>>),
    Suffix(Vec<u8>),
    Substring(Box<Finder<'static>>),
}

/// The least string that is above all those with this prefix, if there is one.
pub fn prefix_upper_bound(prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|&byte| byte < u8::MAX)?;
    Some([&prefix[..last], &[prefix[last] + 1]].concat())
}

/// Whether a range has only its start.
fn is_single((start, end): (&Vec<u8>, Option<&Vec<u8>>)) -> bool {
    end.is_some_and(|end| end.strip_suffix(&[0]) == Some(start))
}

impl StringTest {
    pub(super) fn within(set: RangeSet<Vec<u8>>) -> Self {
        let is_list = set.ranges().len() > FEW && set.ranges().all(is_single);
        let members = is_list.then(|| set.ranges().map(|(start, _)| start.clone()).collect());
        Self::Within(set, members)
    }

    fn passes(&self, string: &[u8]) -> bool {
        match self {
            Self::Within(_, Some(members)) => members.contains(string),
            Self::Within(set, None) => set.has(|edge| **edge <= *string),
            Self::Suffix(suffix) => string.ends_with(suffix),
            Self::Substring(finder) => finder.find(string).is_some(),
        }
    }

    pub(super) fn judge(&self, min: StringPrefix, max: StringPrefix) -> Option<bool> {
        let Self::Within(set, _) = self else {
            return (min == max && !min.cut).then(|| self.passes(min.bytes));
        };
        let max_may_reach =
            |edge: &Vec<u8>| **edge <= *max.bytes || (max.cut && edge.starts_with(max.bytes));
        set.judge(|edge| **edge <= *min.bytes, max_may_reach)
    }
}

impl<'a> VisitStrings<'a> for &StringTest {
    type Output = BooleanBuffer;

    fn visit(self, strings: &'a impl Strings) -> BooleanBuffer {
        match (self, strings.text()) {
            (StringTest::Within(set, _), _) if set.ranges().len() <= FEW => {
                let passes = set.ranges().map(|range| match range {
                    (start, _) if is_single(range) => equal(strings, start),
                    (start, None) => !&below(strings, start),
                    (start, Some(end)) if start.is_empty() => below(strings, end),
                    (start, Some(end)) => &below(strings, start) ^ &below(strings, end),
                });
                passes.reduce(|a, b| &a | &b).unwrap_or_else(|| uniform_bits(false, strings.len()))
            }
            (StringTest::Substring(finder), Some(text)) if !finder.needle().is_empty() => {
                search(strings, text, finder)
            }
            _ => BooleanBuffer::collect_bool(strings.len(), |row| self.passes(strings.string(row))),
        }
    }
}

fn equal(strings: &impl Strings, wanted: &[u8]) -> BooleanBuffer {
    let head = Head::of(wanted);
    if head.is_long() {
        let equal = |row| strings.length(row) == wanted.len() && strings.string(row) == wanted;
        BooleanBuffer::collect_bool(strings.len(), equal)
    } else {
        BooleanBuffer::collect_bool(strings.len(), |row| strings.head(row) == head)
    }
}

fn below(strings: &impl Strings, edge: &[u8]) -> BooleanBuffer {
    let edge_head = Head::of(edge);
    BooleanBuffer::collect_bool(strings.len(), |row| match strings.head(row) {
        head if edge_head.is_long() && head == edge_head => strings.string(row) < edge,
        head => head < edge_head,
    })
}

/// Searches the `text` of all the rows at once, which is faster than a search for each.
fn search(strings: &impl Strings, text: &[u8], finder: &Finder) -> BooleanBuffer {
    let mut passes = BooleanBufferBuilder::new(strings.len());
    passes.append_n(strings.len(), false);
    // The rows before `row` are settled, and their text ends at `end`.
    let (mut row, mut end) = (0, 0);
    while let Some(found) = finder.find(&text[end..]).map(|offset| end + offset) {
        while end <= found {
            (row, end) = (row + 1, end + strings.length(row));
        }
        // If a row's first match runs over its end, so would any later one.
        passes.set_bit(row - 1, found + finder.needle().len() <= end);
    }
    passes.finish()
}
