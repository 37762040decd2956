//! Tests booleans and fixed-width values against a set of keys.
//!
//! The method depends on the set's shape:
//!
//! 1. A few ranges take one vectorised pass over the values each.
//! 2. Many ranges that are close together, as the keys of a join often are, become a bitmap.
//! 3. Other short ranges, as from a long `IN` list, become a hash set of their keys.
//! 4. Many long ranges take a binary search for each value.

use super::bits::{collect, uniform_bits};
use super::set::RangeSet;
use crate::ordered::{Key, KeyRange, VisitKeys, visit_keys};
use arrow_array::{Array, cast::AsArray};
use arrow_buffer::{BooleanBuffer, i256};
use arrow_schema::{DataType, IntervalUnit};
use std::ops::RangeInclusive;

/// Up to this many ranges take a pass over the values each.
const MAX_RANGE_PASSES: usize = 6;
/// More ranges are hashed, if on average they have no more than this many keys each.
const MAX_HASHED_KEYS_PER_RANGE: usize = 8;
/// A bitmap has at most so many bits for each range, and in all.
const MAX_BITS_PER_RANGE: usize = 4096;
const MAX_BITS: usize = 1 << 22;

/// A set of keys of up to 64 bits, with a bit for each from its first.
struct KeyBitmap {
    first: u64,
    /// The last is 0, and stands for all the keys outside the others.
    words: Vec<u64>,
}

impl KeyBitmap {
    #[inline]
    fn contains(&self, key: u64) -> bool {
        let bit = key.wrapping_sub(self.first);
        self.words[(bit / 64).min(self.words.len() as u64 - 1) as usize] >> (bit % 64) & 1 == 1
    }
}

/// A set of keys, with the forms of it that are faster to test.
pub(super) struct KeyPredicate {
    pub(super) set: RangeSet<i256>,
    /// The greatest key of the type.
    max: i256,
    bitmap: Option<KeyBitmap>,
    /// The low 64 bits of every key in the set, if it is one to hash.
    members: Option<foldhash::HashSet<u64>>,
    /// See [`Predicate::integer_range`](super::Predicate::integer_range).
    pub(super) integer_range: Option<RangeInclusive<i64>>,
}

impl KeyPredicate {
    pub(super) fn new(data_type: &DataType, set: RangeSet<i256>) -> Self {
        let max = KeyRange::of(data_type).map_or(i256::MAX, |keys| keys.max);
        let mut test = Self { set, max, bitmap: None, members: None, integer_range: None };
        if data_type.primitive_width().is_some_and(|bytes| bytes <= size_of::<u64>()) {
            test.bitmap = test.bitmap();
        }
        if test.bitmap.is_none() {
            test.members = test.members();
        }
        test.integer_range = test.as_integer_range(data_type);
        test
    }

    /// The first and the last key of each range.
    fn ranges(&self) -> impl ExactSizeIterator<Item = (i256, i256)> {
        self.set.ranges().map(|(&first, end)| (first, end.map_or(self.max, |&end| end - i256::ONE)))
    }

    /// `None` if the ranges are too few or too far apart for a bitmap to pay.
    fn bitmap(&self) -> Option<KeyBitmap> {
        let count = Some(self.ranges().len()).filter(|&count| count > MAX_RANGE_PASSES)?;
        let (first, _) = self.ranges().next()?;
        let bit_of = |key: i256| usize::try_from(key.checked_sub(first)?.to_i128()?).ok();
        let last_bit = bit_of(self.ranges().last()?.1)?;
        if last_bit >= MAX_BITS.min(count * MAX_BITS_PER_RANGE) {
            return None;
        }
        let mut words = vec![0; last_bit / 64 + 2];
        for (start, last) in self.ranges() {
            (bit_of(start)?..=bit_of(last)?).for_each(|bit| words[bit / 64] |= 1 << (bit % 64));
        }
        Some(KeyBitmap { first: u64::narrow(first), words })
    }

    /// Lists the set's keys. `None` if the ranges are too few or too long for hashing to pay.
    fn members(&self) -> Option<foldhash::HashSet<u64>> {
        let count = Some(self.ranges().len()).filter(|&count| count > MAX_RANGE_PASSES)?;
        let mut members = foldhash::HashSet::default();
        let mut keys_allowed = count * MAX_HASHED_KEYS_PER_RANGE;
        for (first, last) in self.ranges() {
            // The range has `first` and this many more keys.
            let more = usize::try_from(last.checked_sub(first)?.to_i128()?).ok()?;
            keys_allowed = keys_allowed.checked_sub(more)?.checked_sub(1)?;
            members.extend((0..=more as u64).map(|step| u64::narrow(first).wrapping_add(step)));
        }
        Some(members)
    }

    /// The set as one range of the `i64`s that the integer encodings store, if it is one.
    fn as_integer_range(&self, data_type: &DataType) -> Option<RangeInclusive<i64>> {
        use IntervalUnit::{DayTime, MonthDayNano};
        // The encodings store the bits of floats and intervals, which are not in the order of keys.
        if data_type.is_floating()
            || matches!(data_type, DataType::Interval(DayTime | MonthDayNano))
            || self.ranges().len() != 1
        {
            return None;
        }
        let (mut first, mut last) = self.ranges().next()?;
        // A wide decimal is stored as integers only if all its values fit in an `i64`, so the rest
        // of the range can be cut off. A `UInt64` keeps its bits, and its top half turns negative.
        if *data_type != DataType::UInt64 {
            (first, last) = (first.max(i64::MIN.widen()), last.min(i64::MAX.widen()));
        }
        let range = i64::narrow(first)..=i64::narrow(last);
        let crosses_sign = first <= i64::MAX.widen() && last > i64::MAX.widen();
        (first <= last && !crosses_sign).then_some(range)
    }

    #[inline]
    fn contains(&self, key: i256) -> bool {
        self.set.contains(|edge| *edge <= key)
    }

    /// A bit for each row, which is set if it passes. `None` unless the array is boolean or
    /// primitive.
    pub(super) fn matches(&self, array: &dyn Array) -> Option<BooleanBuffer> {
        let Some(flags) = array.as_boolean_opt() else { return visit_keys(array, self) };
        Some(match (self.contains(i256::ZERO), self.contains(i256::ONE)) {
            (false, true) => flags.values().clone(),
            (true, false) => !flags.values(),
            (both, _) => uniform_bits(both, flags.len()),
        })
    }
}

impl VisitKeys for &KeyPredicate {
    type Output = BooleanBuffer;

    fn visit<V: Copy, K: Key>(self, values: &[V], key: impl Fn(V) -> K + Copy) -> BooleanBuffer {
        if let Some(bitmap) = &self.bitmap {
            return collect(values, |value| bitmap.contains(u64::narrow(key(value).widen())));
        }
        if let Some(members) = &self.members {
            return collect(values, |value| {
                let key = key(value).widen();
                // Keys of more than 64 bits can share their low bits, so a hit must be confirmed.
                members.contains(&u64::narrow(key)) && (size_of::<K>() <= 8 || self.contains(key))
            });
        }
        if self.ranges().len() > MAX_RANGE_PASSES {
            return collect(values, |value| self.contains(key(value).widen()));
        }
        let passes = self.ranges().map(|(first, last)| {
            let (first, last) = (K::narrow(first), K::narrow(last));
            collect(values, |value| key(value).within(first, last))
        });
        passes.reduce(|a, b| &a | &b).unwrap_or_else(|| uniform_bits(false, values.len()))
    }
}
