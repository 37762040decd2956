//! Tests on the values of one column. Nulls, and the logic between tests, are the caller's.

mod bits;
mod keys;
mod set;
mod strings;
#[cfg(test)]
mod tests;

pub use bits::uniform_bits;
pub use set::RangeSet;
pub use strings::prefix_upper_bound;

use self::keys::KeyTest;
use self::strings::StringTest;
use super::ordered::{entries, for_each_entry, value_type, visit_strings};
use super::statistics::Bounds;
use arrow_array::Array;
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, i256};
use arrow_schema::DataType;
use memchr::memmem::Finder;
use std::ops::RangeInclusive;

/// A test on the values of one column that are not null, bound to the type of those values.
pub struct Predicate(Kind);

enum Kind {
    Keys(KeyTest),
    Strings(StringTest),
}

impl Predicate {
    /// Tests for the keys in a set, or for those outside it if that is faster. The flag is set if
    /// it is the latter.
    pub fn keys(data_type: &DataType, set: RangeSet<i256>) -> (Self, bool) {
        let data_type = value_type(data_type);
        // The top half of `UInt64` widens to negative numbers, so "at least" is no range of those.
        let wraps = *data_type == DataType::UInt64 && set.ranges().all(|(_, end)| end.is_none());
        let inverted = wraps || set.has_both_ends();
        let set = if inverted { set.complement() } else { set };
        (Self(Kind::Keys(KeyTest::new(data_type, set))), inverted)
    }

    /// As [`keys`](Self::keys), for text and binary.
    pub fn strings(set: RangeSet<Vec<u8>>) -> (Self, bool) {
        let inverted = set.has_both_ends();
        let set = if inverted { set.complement() } else { set };
        (Self(Kind::Strings(StringTest::within(set))), inverted)
    }

    pub fn suffix(suffix: &[u8]) -> Self {
        Self(Kind::Strings(StringTest::Suffix(suffix.to_vec())))
    }

    pub fn substring(part: &[u8]) -> Self {
        Self(Kind::Strings(StringTest::Substring(Box::new(Finder::new(part).into_owned()))))
    }

    /// A bit for each row, which is arbitrary for a null. The array has the type of the column, or
    /// that of its values. A test of strings takes any layout of text or binary.
    pub fn matches(&self, array: &dyn Array) -> BooleanBuffer {
        if let Some(entries) = entries(array) {
            let passes = self.matches(entries);
            let mut rows = BooleanBufferBuilder::new(array.len());
            for_each_entry(array, |_, entry| {
                rows.append(entry < passes.len() && passes.value(entry))
            });
            return rows.finish();
        }
        match &self.0 {
            Kind::Keys(test) => test.matches(array),
            Kind::Strings(test) => visit_strings(array, test),
        }
        .expect("a test is bound to the type of its column")
    }

    /// The values that pass, among those that widen to an `i64`, if they are one range of those.
    /// It is never empty, and there is none for floats.
    #[allow(dead_code)]
    pub fn integer_range(&self) -> Option<RangeInclusive<i64>> {
        match &self.0 {
            Kind::Keys(test) => test.integer_range.clone(),
            Kind::Strings(_) => None,
        }
    }

    /// The answer for every value within the bounds, if they all have the same.
    pub fn judge(&self, bounds: Bounds) -> Option<bool> {
        match (&self.0, bounds) {
            (Kind::Keys(test), Bounds::Keys(min, max)) => {
                test.set.judge(|edge| *edge <= min, |edge| *edge <= max)
            }
            (Kind::Strings(test), Bounds::Strings(min, max)) => test.judge(min, max),
            _ => None,
        }
    }
}
