//! Tests text and binary values.
//!
//! Equality, comparisons and prefixes are all sets of ranges: the prefix `ab` is the range from
//! `ab` up to `ac`, and the single value `ab` is the range from `ab` up to `ab\0`. A few ranges
//! take a pass over the rows each, which mostly compares [heads](StringHead). More take a hash
//! look-up for each row if they are all single values, and otherwise a binary search.
//!
//! Suffixes and substrings are not ranges, and have tests of their own.

use super::bits::uniform_bits;
use super::set::RangeSet;
use crate::ordered::{StringArrayRows, StringHead, VisitStrings};
use crate::statistics::StringPrefix;
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use memchr::memmem::Finder;

/// Up to this many ranges take a pass over the rows each.
const MAX_RANGE_PASSES: usize = 4;

/// What a string must do to pass.
pub(super) enum StringPredicate {
    /// Be in the set. If that is a long list of single values, they are in the hash set too.
    Within(RangeSet<Vec<u8>>, Option<foldhash::HashSet<Vec<u8>>>),
    Suffix(Vec<u8>),
    /// Contain each of these, one after another.
    Substrings(Vec<Finder<'static>>),
}

/// The least string that is above all those that start with `prefix`. `None` if there is no such
/// string, because the prefix is empty or all its bytes are 255.
pub fn prefix_upper_bound(prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|&byte| byte < u8::MAX)?;
    Some([&prefix[..last], &[prefix[last] + 1]].concat())
}

/// Whether a range holds only its start. The next string after any other is that one with a zero
/// byte added.
fn is_single((start, end): (&Vec<u8>, Option<&Vec<u8>>)) -> bool {
    end.is_some_and(|end| end.strip_suffix(&[0]) == Some(start))
}

impl StringPredicate {
    pub(super) fn within(set: RangeSet<Vec<u8>>) -> Self {
        let is_list = set.ranges().len() > MAX_RANGE_PASSES && set.ranges().all(is_single);
        let members = is_list.then(|| set.ranges().map(|(start, _)| start.clone()).collect());
        Self::Within(set, members)
    }

    fn passes(&self, string: &[u8]) -> bool {
        match self {
            Self::Within(_, Some(members)) => members.contains(string),
            Self::Within(set, None) => set.contains(|edge| **edge <= *string),
            Self::Suffix(suffix) => string.ends_with(suffix),
            Self::Substrings(finders) => contains_in_order(string, finders),
        }
    }

    /// The answer for every string from `min` to `max`, if they are certain to have the same one.
    pub(super) fn judge(&self, min: StringPrefix, max: StringPrefix) -> Option<bool> {
        let Self::Within(set, _) = self else {
            // Bounds say nothing of suffixes and substrings, unless they allow only one string.
            return (min == max && !min.cut).then(|| self.passes(min.bytes));
        };
        // A maximum that was cut short may be above any edge that starts with what is left of it. A
        // minimum that was cut short is still a lower bound.
        let max_may_reach =
            |edge: &Vec<u8>| **edge <= *max.bytes || (max.cut && edge.starts_with(max.bytes));
        set.judge(|edge| **edge <= *min.bytes, max_may_reach)
    }
}

impl<'a> VisitStrings<'a> for &StringPredicate {
    type Output = BooleanBuffer;

    fn visit(self, strings: &'a impl StringArrayRows) -> BooleanBuffer {
        match (self, strings.text()) {
            (StringPredicate::Within(set, _), _) if set.ranges().len() <= MAX_RANGE_PASSES => {
                let passes = set.ranges().map(|range| match range {
                    (start, _) if is_single(range) => equal(strings, start),
                    (start, None) => !&below(strings, start),
                    (start, Some(end)) if start.is_empty() => below(strings, end),
                    // Whatever is below the start is below the end too, so this leaves what is
                    // between.
                    (start, Some(end)) => &below(strings, start) ^ &below(strings, end),
                });
                passes.reduce(|a, b| &a | &b).unwrap_or_else(|| uniform_bits(false, strings.len()))
            }
            (StringPredicate::Substrings(finders), Some(text))
                if finders.first().is_some_and(|first| !first.needle().is_empty()) =>
            {
                search(strings, text, &finders[0], &finders[1..])
            }
            _ => BooleanBuffer::collect_bool(strings.len(), |row| self.passes(strings.string(row))),
        }
    }
}

/// A bit for each row, which is set if its string is `wanted`.
fn equal(strings: &impl StringArrayRows, wanted: &[u8]) -> BooleanBuffer {
    let head = StringHead::of(wanted);
    if head.is_long() {
        let equal = |row| strings.length(row) == wanted.len() && strings.string(row) == wanted;
        BooleanBuffer::collect_bool(strings.len(), equal)
    } else {
        BooleanBuffer::collect_bool(strings.len(), |row| strings.head(row) == head)
    }
}

/// A bit for each row, which is set if its string is less than `edge`.
fn below(strings: &impl StringArrayRows, edge: &[u8]) -> BooleanBuffer {
    let edge_head = StringHead::of(edge);
    BooleanBuffer::collect_bool(strings.len(), |row| match strings.head(row) {
        head if edge_head.is_long() && head == edge_head => strings.string(row) < edge,
        head => head < edge_head,
    })
}

fn contains_in_order(string: &[u8], finders: &[Finder]) -> bool {
    let after = |from: usize, finder: &Finder| {
        Some(from + finder.find(&string[from..])? + finder.needle().len())
    };
    finders.iter().try_fold(0, after).is_some()
}

/// A bit for each row, which is set if its string contains the finder's needle, and after that the `later` ones.
/// The first must not be empty.
///
/// It searches `text`, which has all the rows end to end, since one long search is faster than a
/// short one for each row.
fn search(
    strings: &impl StringArrayRows,
    text: &[u8],
    finder: &Finder,
    later: &[Finder],
) -> BooleanBuffer {
    let mut passes = BooleanBufferBuilder::new(strings.len());
    passes.append_n(strings.len(), false);
    // The rows before `row` are settled, and their text ends at `end`.
    let mut row = 0;
    let mut end = 0;
    while let Some(found) = finder.find(&text[end..]).map(|offset| end + offset) {
        while end <= found {
            end += strings.length(row);
            row += 1;
        }
        // If a row's first match runs over its end, so would any later one.
        let rest = text.get(found + finder.needle().len()..end);
        passes.set_bit(row - 1, rest.is_some_and(|rest| contains_in_order(rest, later)));
    }
    passes.finish()
}
