//! Booleans and fixed-width values as integers with the same order.
//!
//! An integer, a decimal's digits and a count of days or ticks are their own keys. A float's key
//! is its bits, with all but the sign inverted if it is negative, which gives IEEE 754's total
//! order. An interval's parts lie end to end, the largest unit first.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, downcast_primitive_array, make_array};
use arrow_buffer::{Buffer, i256};
use arrow_data::ArrayData;
use arrow_schema::{DataType, IntervalUnit};
use bytemuck::cast_slice;
use std::sync::Arc;

/// The keys that a type has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyRange {
    pub min: i256,
    pub max: i256,
}

impl KeyRange {
    /// `None` unless the type is boolean or primitive.
    pub fn of(data_type: &DataType) -> Option<Self> {
        if *data_type == DataType::Boolean {
            return Some(Self { min: i256::ZERO, max: i256::ONE });
        }
        let bits = 8 * data_type.primitive_width()?;
        Some(if data_type.is_unsigned_integer() {
            Self { min: i256::ZERO, max: i256::from_i128((1 << bits) - 1) }
        } else {
            let spare = (256 - bits) as u8;
            Self { min: i256::MIN >> spare, max: i256::MAX >> spare }
        })
    }
}

/// A key in a type that is just wide enough for it.
pub(crate) trait Key: Copy + Ord {
    fn wide(self) -> i256;

    /// The low bits.
    fn narrow(key: i256) -> Self;

    /// Whether it lies from `first` to `last`, which must not be less than `first`.
    fn within(self, first: Self, last: Self) -> bool;
}

macro_rules! keys {
    ($($key:ty, $unsigned:ty;)*) => {$(
        impl Key for $key {
            #[inline]
            fn wide(self) -> i256 {
                i256::from_i128(self.into())
            }

            #[inline]
            fn narrow(key: i256) -> Self {
                key.as_i128() as Self
            }

            #[inline]
            fn within(self, first: Self, last: Self) -> bool {
                self.wrapping_sub(first) as $unsigned <= last.wrapping_sub(first) as $unsigned
            }
        }
    )*};
}

keys!(i8, u8; i16, u16; i32, u32; i64, u64; i128, u128; u8, u8; u16, u16; u32, u32; u64, u64;);

impl Key for i256 {
    fn wide(self) -> i256 {
        self
    }

    fn narrow(key: i256) -> Self {
        key
    }

    fn within(self, first: Self, last: Self) -> bool {
        first <= self && self <= last
    }
}

/// Work on an array's keys, compiled for each width.
pub(crate) trait VisitKeys {
    type Output;

    fn visit<V: Copy, K: Key>(self, values: &[V], key: impl Fn(V) -> K + Copy) -> Self::Output;
}

/// `None` unless the array is primitive.
pub(crate) fn visit_keys<V: VisitKeys>(array: &dyn Array, to: V) -> Option<V::Output> {
    use DataType::*;
    let buffer: &Buffer = downcast_primitive_array!(
        array => array.values().inner(),
        _ => return None,
    );
    if buffer.is_empty() {
        // It need not be aligned.
        return Some(to.visit(&[0u8; 0], same));
    }
    Some(match array.data_type() {
        UInt8 => to.visit::<u8, _>(buffer.typed_data(), same),
        UInt16 => to.visit::<u16, _>(buffer.typed_data(), same),
        UInt32 => to.visit::<u32, _>(buffer.typed_data(), same),
        UInt64 => to.visit::<u64, _>(buffer.typed_data(), same),
        Float16 => to.visit(buffer.typed_data(), |bits: i16| bits ^ ((bits >> 15) & i16::MAX)),
        Float32 => to.visit(buffer.typed_data(), |bits: i32| bits ^ ((bits >> 31) & i32::MAX)),
        Float64 => to.visit(buffer.typed_data(), |bits: i64| bits ^ ((bits >> 63) & i64::MAX)),
        Interval(IntervalUnit::DayTime) => to.visit(cast_slice(buffer), |[days, ms]: [i32; 2]| {
            i64::from(days) << 32 | i64::from((ms ^ i32::MIN) as u32)
        }),
        Interval(IntervalUnit::MonthDayNano) => {
            to.visit(cast_slice(buffer), |[months_and_days, ns]: [i64; 2]| {
                let high = months_and_days.rotate_left(32) ^ 1 << 31;
                i128::from(high) << 64 | i128::from((ns ^ i64::MIN) as u64)
            })
        }
        other => match other.primitive_width()? {
            1 => to.visit::<i8, _>(buffer.typed_data(), same),
            2 => to.visit::<i16, _>(buffer.typed_data(), same),
            4 => to.visit::<i32, _>(buffer.typed_data(), same),
            8 => to.visit::<i64, _>(buffer.typed_data(), same),
            16 => to.visit::<i128, _>(buffer.typed_data(), same),
            _ => to.visit::<i256, _>(buffer.typed_data(), same),
        },
    })
}

#[inline]
fn same<K>(key: K) -> K {
    key
}

/// The key of one row. `None` unless the array is boolean or primitive.
pub fn key_at(array: &dyn Array, row: usize) -> Option<i256> {
    struct At(usize);

    impl VisitKeys for At {
        type Output = i256;

        fn visit<V: Copy, K: Key>(self, values: &[V], key: impl Fn(V) -> K + Copy) -> i256 {
            key(values[self.0]).wide()
        }
    }

    match array.as_boolean_opt() {
        Some(flags) => Some(u8::from(flags.value(row)).wide()),
        None => visit_keys(array, At(row)),
    }
}

/// The value that has this key, as an array of one row. `None` if the type has no keys.
pub fn array_of_key(data_type: &DataType, key: i256) -> Option<ArrayRef> {
    if *data_type == DataType::Boolean {
        return Some(Arc::new(BooleanArray::from(vec![key != i256::ZERO])));
    }
    let (width, low) = (data_type.primitive_width()?, key.as_i128());
    let bits = match data_type {
        DataType::Interval(IntervalUnit::DayTime) => (low as i64 ^ 1 << 31).rotate_left(32).wide(),
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            let months_and_days = ((low >> 64) as u64 ^ 1 << 31).rotate_left(32);
            (i128::from(low as i64 ^ i64::MIN) << 64 | i128::from(months_and_days)).wide()
        }
        _ if data_type.is_floating() && low < 0 => key ^ KeyRange::of(data_type)?.max,
        _ => key,
    };
    let value = Buffer::from_slice_ref(&bits.to_le_bytes()[..width]);
    ArrayData::builder(data_type.clone()).len(1).add_buffer(value).build().ok().map(make_array)
}
