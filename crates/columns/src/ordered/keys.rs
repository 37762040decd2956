//! Maps booleans and fixed-width values to *keys*: integers that have the same order.
//!
//! - An integer, a decimal's digits and a count of days or ticks are their own keys. A boolean is 0
//!   or 1.
//! - A float's key is its bits as a signed integer, with all but the sign inverted if it is
//!   negative. That gives IEEE 754's total order.
//! - An interval's key has its parts side by side, with the largest unit in the highest bits. Each
//!   later part has its sign bit flipped, so that it sorts as an unsigned number.
//!
//! Outside a loop a key is an `i256`, which holds that of any type. Loops over an array go through
//! [`visit_keys`], which compiles them for the narrowest integer that will do.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, downcast_primitive_array, make_array};
use arrow_buffer::{Buffer, i256};
use arrow_data::ArrayData;
use arrow_schema::{DataType, IntervalUnit};
use bytemuck::cast_slice;
use std::sync::Arc;

/// The least and the greatest [key](crate#keys) that values of a type can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyRange {
    /// The least key.
    pub min: i256,
    /// The greatest key, which is in the range.
    pub max: i256,
}

impl KeyRange {
    /// The range for a type. `None` unless the type is boolean or primitive.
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
    /// The same key as an `i256`.
    fn widen(self) -> i256;

    /// The low bits of `key`, which are all of it if it is in this type's range.
    fn narrow(key: i256) -> Self;

    /// Whether the key is in `first..=last`, which must not be empty.
    fn within(self, first: Self, last: Self) -> bool;
}

macro_rules! keys {
    ($($key:ty, $unsigned:ty;)*) => {$(
        impl Key for $key {
            #[inline]
            fn widen(self) -> i256 {
                i256::from_i128(self.into())
            }

            #[inline]
            fn narrow(key: i256) -> Self {
                key.as_i128() as Self
            }

            #[inline]
            fn within(self, first: Self, last: Self) -> bool {
                // One comparison does for two: a key below `first` wraps to a huge distance.
                self.wrapping_sub(first) as $unsigned <= last.wrapping_sub(first) as $unsigned
            }
        }
    )*};
}

keys!(i8, u8; i16, u16; i32, u32; i64, u64; i128, u128; u8, u8; u16, u16; u32, u32; u64, u64;);

impl Key for i256 {
    fn widen(self) -> i256 {
        self
    }

    fn narrow(key: i256) -> Self {
        key
    }

    fn within(self, first: Self, last: Self) -> bool {
        first <= self && self <= last
    }
}

/// A loop over an array's keys. It is a trait because a closure cannot be generic over their width.
pub(crate) trait VisitKeys {
    type Output;

    /// Runs the loop. `values` has an item for each row, null or not, and `key` gives its key.
    fn visit<V: Copy, K: Key>(self, values: &[V], key: impl Fn(V) -> K + Copy) -> Self::Output;
}

/// Runs a visitor on the array's keys. `None` unless the array is primitive.
pub(crate) fn visit_keys<V: VisitKeys>(array: &dyn Array, visitor: V) -> Option<V::Output> {
    use DataType::*;
    let buffer: &Buffer = downcast_primitive_array!(
        array => array.values().inner(),
        _ => return None,
    );
    if buffer.is_empty() {
        // An empty buffer need not be aligned, so it cannot be cast to a slice of wider values.
        return Some(visitor.visit(&[0u8; 0], identity));
    }
    Some(match array.data_type() {
        UInt8 => visitor.visit::<u8, _>(buffer.typed_data(), identity),
        UInt16 => visitor.visit::<u16, _>(buffer.typed_data(), identity),
        UInt32 => visitor.visit::<u32, _>(buffer.typed_data(), identity),
        UInt64 => visitor.visit::<u64, _>(buffer.typed_data(), identity),
        Float16 => visitor.visit(buffer.typed_data(), |bits: i16| bits ^ ((bits >> 15) & i16::MAX)),
        Float32 => visitor.visit(buffer.typed_data(), |bits: i32| bits ^ ((bits >> 31) & i32::MAX)),
        Float64 => visitor.visit(buffer.typed_data(), |bits: i64| bits ^ ((bits >> 63) & i64::MAX)),
        Interval(IntervalUnit::DayTime) => visitor
            .visit(cast_slice(buffer), |[days, ms]: [i32; 2]| {
                i64::from(days) << 32 | i64::from((ms ^ i32::MIN) as u32)
            }),
        Interval(IntervalUnit::MonthDayNano) => {
            visitor.visit(cast_slice(buffer), |[months_and_days, ns]: [i64; 2]| {
                // In memory the months are the low half of their word. They must be the high half.
                let high = months_and_days.rotate_left(32) ^ 1 << 31;
                i128::from(high) << 64 | i128::from((ns ^ i64::MIN) as u64)
            })
        }
        other => match other.primitive_width()? {
            1 => visitor.visit::<i8, _>(buffer.typed_data(), identity),
            2 => visitor.visit::<i16, _>(buffer.typed_data(), identity),
            4 => visitor.visit::<i32, _>(buffer.typed_data(), identity),
            8 => visitor.visit::<i64, _>(buffer.typed_data(), identity),
            16 => visitor.visit::<i128, _>(buffer.typed_data(), identity),
            _ => visitor.visit::<i256, _>(buffer.typed_data(), identity),
        },
    })
}

/// The key of a value that is its own key.
#[inline]
fn identity<K>(key: K) -> K {
    key
}

/// The [key](crate#keys) of one row, null or not. `None` unless the array is boolean or primitive.
///
/// # Panics
///
/// If the array has no such row.
pub fn key_at(array: &dyn Array, row: usize) -> Option<i256> {
    struct At(usize);

    impl VisitKeys for At {
        type Output = i256;

        fn visit<V: Copy, K: Key>(self, values: &[V], key: impl Fn(V) -> K + Copy) -> i256 {
            key(values[self.0]).widen()
        }
    }

    match array.as_boolean_opt() {
        Some(flags) => Some(u8::from(flags.value(row)).widen()),
        None => visit_keys(array, At(row)),
    }
}

/// The value that has this [key](crate#keys), as an array of one row. `None` if the type has no
/// keys.
pub fn array_of_key(data_type: &DataType, key: i256) -> Option<ArrayRef> {
    if *data_type == DataType::Boolean {
        return Some(Arc::new(BooleanArray::from(vec![key != i256::ZERO])));
    }
    let width = data_type.primitive_width()?;
    let low = key.as_i128();
    // Each arm undoes what `visit_keys` does to that type.
    let bits = match data_type {
        DataType::Interval(IntervalUnit::DayTime) => (low as i64 ^ 1 << 31).rotate_left(32).widen(),
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            let months_and_days = ((low >> 64) as u64 ^ 1 << 31).rotate_left(32);
            (i128::from(low as i64 ^ i64::MIN) << 64 | i128::from(months_and_days)).widen()
        }
        _ if data_type.is_floating() && low < 0 => key ^ KeyRange::of(data_type)?.max,
        _ => key,
    };
    let value = Buffer::from_slice_ref(&bits.to_le_bytes()[..width]);
    ArrayData::builder(data_type.clone()).len(1).add_buffer(value).build().ok().map(make_array)
}
