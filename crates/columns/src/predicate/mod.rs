//! Tests on the values of one column.
//!
//! Any mix of comparisons and lists on a column comes to a [`RangeSet`] of the keys or strings that
//! pass. A [`Predicate`] is such a set, or a search within strings, prepared for speed. It can be
//! asked about an Arrow array or about a segment's bounds. [`pushdown`](crate::pushdown) asks it
//! about encoded rows.
//!
//! Nulls, and the logic between tests on different columns, are left to the caller.

mod bits;
mod keys;
mod set;
mod strings;
#[cfg(test)]
mod tests;

pub use bits::uniform_bits;
pub use set::RangeSet;
pub use strings::prefix_upper_bound;

use self::keys::KeyPredicate;
use self::strings::StringPredicate;
use super::ordered::{entries, for_each_entry, value_type, visit_strings};
use super::statistics::Bounds;
use arrow_array::Array;
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, i256};
use arrow_schema::DataType;
use memchr::memmem::Finder;
use std::ops::RangeInclusive;

/// A test on the values of one column, made for the type of those values. It says nothing of nulls.
///
/// Apply it to stored rows with [`Decoder::test`](crate::Decoder::test), after asking
/// [`judge`](Self::judge) whether the segment's bounds already give the answer.
pub struct Predicate(PredicateKind);

enum PredicateKind {
    Keys(KeyPredicate),
    Strings(StringPredicate),
}

impl Predicate {
    /// A predicate for a column of this type, from the set of [keys](crate#keys) that pass.
    ///
    /// Returns it with a flag, `inverted`. If that is set, the predicate tests for the keys
    /// *outside* the set, because that is faster, and the caller must negate its answers.
    pub fn keys(data_type: &DataType, set: RangeSet<i256>) -> (Self, bool) {
        let data_type = value_type(data_type);
        // The encodings see the top half of `UInt64` as negative numbers. So "at least 7" is two
        // ranges to them, while its complement is one.
        let wraps = *data_type == DataType::UInt64 && set.ranges().all(|(_, end)| end.is_none());
        let inverted = wraps || set.has_both_ends();
        let set = if inverted { set.complement() } else { set };
        (Self(PredicateKind::Keys(KeyPredicate::new(data_type, set))), inverted)
    }

    /// A predicate for text or binary, from the set of strings that pass. The flag is that of
    /// [`keys`](Self::keys).
    pub fn strings(set: RangeSet<Vec<u8>>) -> (Self, bool) {
        let inverted = set.has_both_ends();
        let set = if inverted { set.complement() } else { set };
        (Self(PredicateKind::Strings(StringPredicate::within(set))), inverted)
    }

    /// Passes text or binary that ends with these bytes.
    pub fn suffix(suffix: &[u8]) -> Self {
        Self(PredicateKind::Strings(StringPredicate::Suffix(suffix.to_vec())))
    }

    /// Passes text or binary that contains each of these parts, one after another.
    pub fn substrings(parts: &[&[u8]]) -> Self {
        let finders = parts.iter().map(|part| Finder::new(part).into_owned());
        Self(PredicateKind::Strings(StringPredicate::Substrings(finders.collect())))
    }

    /// A bit for each row, which is set if the row passes and arbitrary if it is null. The array
    /// has the type of the column, or that of its values. A predicate on strings takes any layout
    /// of text or binary.
    pub(crate) fn matches(&self, array: &dyn Array) -> BooleanBuffer {
        if let Some(entries) = entries(array) {
            // Test each entry once, and give each row its entry's answer.
            let passes = self.matches(entries);
            let mut rows = BooleanBufferBuilder::new(array.len());
            for_each_entry(array, |_, entry| {
                rows.append(entry < passes.len() && passes.value(entry))
            });
            return rows.finish();
        }
        match &self.0 {
            PredicateKind::Keys(test) => test.matches(array),
            PredicateKind::Strings(test) => visit_strings(array, test),
        }
        .expect("a test is bound to the type of its column")
    }

    /// What a string must contain, one part after another, if this is a search for substrings.
    pub(crate) fn parts_to_find(&self) -> Option<&[Finder<'static>]> {
        let PredicateKind::Strings(StringPredicate::Substrings(parts)) = &self.0 else {
            return None;
        };
        Some(parts)
    }

    /// The values that pass, as the `i64`s that the integer encodings store, if they make one range
    /// of those. The range is never empty, and there is none for floats.
    pub(crate) fn integer_range(&self) -> Option<RangeInclusive<i64>> {
        match &self.0 {
            PredicateKind::Keys(test) => test.integer_range.clone(),
            PredicateKind::Strings(_) => None,
        }
    }

    /// The answer for every value within `bounds`, if they are certain to have the same one. `None`
    /// means that the rows must be tested.
    pub fn judge(&self, bounds: Bounds) -> Option<bool> {
        match (&self.0, bounds) {
            (PredicateKind::Keys(test), Bounds::Keys(min, max)) => {
                test.set.judge(|edge| *edge <= min, |edge| *edge <= max)
            }
            (PredicateKind::Strings(test), Bounds::Strings(min, max)) => test.judge(min, max),
            _ => None,
        }
    }
}
