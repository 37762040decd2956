//! Testing booleans and fixed-width values against a set.

use super::bits::{collect, uniform_bits};
use super::set::RangeSet;
use crate::ordered::{Key, KeyRange, VisitKeys, visit_keys};
use arrow_array::{Array, cast::AsArray};
use arrow_buffer::{BooleanBuffer, i256};
use arrow_schema::{DataType, IntervalUnit};
use std::ops::RangeInclusive;

/// Up to this many ranges take a pass each.
const FEW: usize = 6;
/// More are hashed, if they have no more than this many values each on average.
const SHORT: usize = 8;

pub(super) struct KeyTest {
    pub(super) set: RangeSet<i256>,
    /// The greatest key of the type.
    max: i256,
    /// The low 64 bits of every key in the set.
    members: Option<foldhash::HashSet<u64>>,
    pub(super) integer_range: Option<RangeInclusive<i64>>,
}

impl KeyTest {
    pub(super) fn new(data_type: &DataType, set: RangeSet<i256>) -> Self {
        let max = KeyRange::of(data_type).map_or(i256::MAX, |keys| keys.max);
        let mut test = Self { set, max, members: None, integer_range: None };
        test.members = test.members();
        test.integer_range = test.widened(data_type);
        test
    }

    /// The first and the last key of each range.
    fn ranges(&self) -> impl ExactSizeIterator<Item = (i256, i256)> {
        self.set.ranges().map(|(&first, end)| (first, end.map_or(self.max, |&end| end - i256::ONE)))
    }

    fn members(&self) -> Option<foldhash::HashSet<u64>> {
        let count = Some(self.ranges().len()).filter(|&count| count > FEW)?;
        let (mut members, mut room) = (foldhash::HashSet::default(), count * SHORT);
        for (first, last) in self.ranges() {
            let more = usize::try_from(last.checked_sub(first)?.to_i128()?).ok()?;
            room = room.checked_sub(more)?.checked_sub(1)?;
            members.extend((0..=more as u64).map(|step| u64::narrow(first).wrapping_add(step)));
        }
        Some(members)
    }

    fn widened(&self, data_type: &DataType) -> Option<RangeInclusive<i64>> {
        use IntervalUnit::{DayTime, MonthDayNano};
        if data_type.is_floating()
            || matches!(data_type, DataType::Interval(DayTime | MonthDayNano))
            || self.ranges().len() != 1
        {
            return None;
        }
        let (mut first, mut last) = self.ranges().next()?;
        if *data_type != DataType::UInt64 {
            (first, last) = (first.max(i64::MIN.wide()), last.min(i64::MAX.wide()));
        }
        let range = i64::narrow(first)..=i64::narrow(last);
        let crosses_sign = first <= i64::MAX.wide() && last > i64::MAX.wide();
        (first <= last && !crosses_sign).then_some(range)
    }

    #[inline]
    fn has(&self, key: i256) -> bool {
        self.set.has(|edge| *edge <= key)
    }

    /// `None` unless the array is boolean or primitive.
    pub(super) fn matches(&self, array: &dyn Array) -> Option<BooleanBuffer> {
        let Some(flags) = array.as_boolean_opt() else { return visit_keys(array, self) };
        Some(match (self.has(i256::ZERO), self.has(i256::ONE)) {
            (false, true) => flags.values().clone(),
            (true, false) => !flags.values(),
            (both, _) => uniform_bits(both, flags.len()),
        })
    }
}

impl VisitKeys for &KeyTest {
    type Output = BooleanBuffer;

    fn visit<V: Copy, K: Key>(self, values: &[V], key: impl Fn(V) -> K + Copy) -> BooleanBuffer {
        if let Some(members) = &self.members {
            return collect(values, |value| {
                let key = key(value).wide();
                members.contains(&u64::narrow(key)) && (size_of::<K>() <= 8 || self.has(key))
            });
        }
        if self.ranges().len() > FEW {
            return collect(values, |value| self.has(key(value).wide()));
        }
        let passes = self.ranges().map(|(first, last)| {
            let (first, last) = (K::narrow(first), K::narrow(last));
            collect(values, |value| key(value).within(first, last))
        });
        passes.reduce(|a, b| &a | &b).unwrap_or_else(|| uniform_bits(false, values.len()))
    }
}
