//! The values that a filter compares columns with.
//!
//! A [`Literal`] is made before its column is known, so it keeps the value exactly, and forgets the
//! type that it came in. Integers, decimals, dates, times and durations all become a big integer
//! with a decimal scale, and a [`Quantity`] that says what it counts. [`position`](super::position)
//! later finds where that falls among the values of the column's type.

use super::float;
use crate::arrow::array::{Array, Datum, Scalar};
use crate::arrow::buffer::i256;
use crate::arrow::schema::{DataType, IntervalUnit, TimeUnit};
use crate::error::{Error, ErrorKind, Result};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, TimeZone, Timelike};
use forebay_columns::{entries, for_each_entry, key_at, string_at};
use num_bigint::BigInt;
use std::fmt;
use std::time::{Duration, SystemTime};

const DAY_SECONDS: u32 = 86_400;
/// The largest exponent that [`Literal::number`] reads. No column comes near it.
const MAX_EXPONENT: i32 = 9999;

/// A value in a filter. It compares with a column by its mathematical value, whatever the width,
/// scale or unit of either: no `Int8` is 300, and `2.5` lies between two integers.
///
/// | Made from | Compares with |
/// |---|---|
/// | Integers, floats, [`decimal`](Self::decimal), [`number`](Self::number) | Integers, decimals and floats |
/// | `bool` | Booleans |
/// | `&str`, `String` | Text and binary |
/// | `&[u8]`, `Vec<u8>` | Binary |
/// | [`date`](Self::date), [`timestamp`](Self::timestamp), `SystemTime`, chrono's dates | Dates and timestamps |
/// | [`time`](Self::time), chrono's `NaiveTime` | Times of day |
/// | [`duration`](Self::duration), `Duration` | Durations |
/// | An Arrow `Scalar` | As the above; an interval, with its own type |
/// | [`NULL`](Self::NULL), `None` | All of these |
///
/// The float `0.1` is not exactly a tenth, so compare a decimal column with a decimal, and a
/// `Float32` column with an `f32`. A date, or a time with no zone, is taken to be in UTC.
///
/// ```
/// use forebay::arrow::array::Date32Array;
/// use forebay::{Literal, col};
///
/// let discount = col("discount").between(Literal::decimal(5, 2), Literal::number("0.07")?);
/// let shipped = col("shipped").ge(Date32Array::new_scalar(8766));
/// # Ok::<(), forebay::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Literal(pub(super) LiteralValue);

/// What a [`Literal`] holds.
#[derive(Clone, Debug)]
pub(super) enum LiteralValue {
    Null,
    Boolean(bool),
    /// A quantity, its digits and its scale. The value is the digits over ten to the power of the
    /// scale. Time is in seconds.
    Exact(Quantity, BigInt, i32),
    /// A float, with the width in bytes of the type that it came in, and its [key](float::key) in
    /// that type. The key keeps a NaN's payload, which widening need not.
    Float(f64, usize, i64),
    Text(String),
    Bytes(Vec<u8>),
    /// An interval and its key. It compares only with intervals of the same unit.
    Interval(IntervalUnit, i256),
    /// A value of a type that has no order, such as a list. Binding refuses it, and names the type.
    Unordered(DataType),
}

/// What an exact value counts. It compares only with columns that count the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Quantity {
    Number,
    Instant,
    TimeOfDay,
    Duration,
}

/// The distance between neighbouring values of a type: `multiple` over ten to the power of `scale`.
/// For `Date32` that is 86,400 seconds, and for a decimal with two places it is a hundredth.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub quantity: Quantity,
    pub multiple: u32,
    pub scale: i32,
}

impl Step {
    /// `None` unless the type's values are evenly spaced.
    pub fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        let (quantity, multiple, scale) = match data_type {
            _ if data_type.is_integer() => (Quantity::Number, 1, 0),
            Decimal32(_, scale)
            | Decimal64(_, scale)
            | Decimal128(_, scale)
            | Decimal256(_, scale) => (Quantity::Number, 1, i32::from(*scale)),
            Date32 => (Quantity::Instant, DAY_SECONDS, 0),
            Date64 => (Quantity::Instant, 1, 3),
            Timestamp(unit, _) => (Quantity::Instant, 1, scale_of(*unit)),
            Time32(unit) | Time64(unit) => (Quantity::TimeOfDay, 1, scale_of(*unit)),
            Duration(unit) => (Quantity::Duration, 1, scale_of(*unit)),
            _ => return None,
        };
        Some(Self { quantity, multiple, scale })
    }
}

/// The decimal places of a second that the unit counts.
fn scale_of(unit: TimeUnit) -> i32 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

impl Literal {
    /// SQL's `NULL`. A comparison with it is neither true nor false.
    pub const NULL: Self = Self(LiteralValue::Null);

    fn exact(quantity: Quantity, digits: impl Into<BigInt>, scale: i32) -> Self {
        Self(LiteralValue::Exact(quantity, digits.into(), scale))
    }

    /// The number that has `scale` of these digits after the point: `decimal(1999, 2)` is 19.99.
    pub fn decimal(digits: i128, scale: i8) -> Self {
        Self::exact(Quantity::Number, digits, scale.into())
    }

    /// The exact value of text such as `-19.99` or `1.5e30`, with any number of digits.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] for other text, or an exponent beyond ±9,999.
    pub fn number(text: &str) -> Result<Self> {
        let parse = || {
            let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
            let exponent =
                exponent.parse().ok().filter(|it| (-MAX_EXPONENT..=MAX_EXPONENT).contains(it))?;
            let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
            let unsigned = whole.strip_prefix(['-', '+']).unwrap_or(whole);
            unsigned.chars().chain(fraction.chars()).all(|it| it.is_ascii_digit()).then_some(())?;
            let scale = i32::try_from(fraction.len()).ok()?.checked_sub(exponent)?;
            Some(Self::exact(
                Quantity::Number,
                [whole, fraction].concat().parse::<BigInt>().ok()?,
                scale,
            ))
        };
        parse().ok_or_else(|| {
            let message =
                format!("{text:?} is not a number with an exponent within ±{MAX_EXPONENT}");
            Error::new(ErrorKind::InvalidInput, message)
        })
    }

    /// The start of the day that is this many after 1970-01-01, in UTC.
    pub fn date(days: i32) -> Self {
        Self::timestamp(i64::from(days) * i64::from(DAY_SECONDS), TimeUnit::Second)
    }

    /// The instant that is this long after the start of 1970, in UTC.
    pub fn timestamp(since_epoch: i64, unit: TimeUnit) -> Self {
        Self::exact(Quantity::Instant, since_epoch, scale_of(unit))
    }

    /// The time of day that is this long after midnight.
    pub fn time(since_midnight: i64, unit: TimeUnit) -> Self {
        Self::exact(Quantity::TimeOfDay, since_midnight, scale_of(unit))
    }

    /// A length of time, which may be negative.
    pub fn duration(length: i64, unit: TimeUnit) -> Self {
        Self::exact(Quantity::Duration, length, scale_of(unit))
    }

    fn nanoseconds(quantity: Quantity, seconds: i64, nanoseconds: u32) -> Self {
        Self::exact(quantity, i128::from(seconds) * 1_000_000_000 + i128::from(nanoseconds), 9)
    }

    /// A literal for each row of the array. Dictionaries and runs give their values.
    pub(super) fn each_of(array: &dyn Array) -> Vec<Self> {
        let Some(entries) = entries(array) else {
            let nulls = array.logical_nulls();
            let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            let literal = |row| if is_null(row) { Self::NULL } else { Self::at(array, row) };
            return (0..array.len()).map(literal).collect();
        };
        let mut literals = Vec::with_capacity(array.len());
        for_each_entry(array, |row, entry| match array.is_valid(row) {
            true => literals.append(&mut Self::each_of(&entries.slice(entry, 1))),
            false => literals.push(Self::NULL),
        });
        literals
    }

    /// The literal for a row that is not null, in an array that is not a dictionary or runs.
    fn at(array: &dyn Array, row: usize) -> Self {
        let data_type = array.data_type();
        if let Some(bytes) = string_at(array, row) {
            return match data_type.is_string() {
                true => String::from_utf8_lossy(bytes).into_owned().into(),
                false => bytes.into(),
            };
        }
        let Some(key) = key_at(array, row) else {
            return Self(LiteralValue::Unordered(data_type.clone()));
        };
        match (data_type, Step::of(data_type)) {
            (_, Some(Step { quantity, multiple, scale })) => Self::exact(
                quantity,
                BigInt::from_signed_bytes_le(&key.to_le_bytes()) * multiple,
                scale,
            ),
            (DataType::Boolean, _) => (key != i256::ZERO).into(),
            (DataType::Interval(unit), _) => Self(LiteralValue::Interval(*unit, key)),
            _ => {
                // Floats are the only types with keys that are left.
                let width = data_type.primitive_width().unwrap_or(8);
                let key = key.as_i128() as i64;
                Self(LiteralValue::Float(float::value(width, key), width, key))
            }
        }
    }
}

/// Implements `From` for [`Literal`], for each type on the left of an arrow.
macro_rules! literals {
    ($($($from:ty),+ => |$value:ident| $literal:expr;)*) => {$($(
        impl From<$from> for Literal {
            fn from($value: $from) -> Self {
                $literal
            }
        }
    )+)*};
}

literals! {
    i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize => |it| Self::exact(Quantity::Number, it, 0);
    f32 => |it| Self(LiteralValue::Float(it.into(), 4, float::key(4, it.to_bits().into())));
    f64 => |it| Self(LiteralValue::Float(it, 8, float::key(8, it.to_bits())));
    bool => |it| Self(LiteralValue::Boolean(it));
    String => |it| Self(LiteralValue::Text(it));
    &str, &String => |it| it.to_owned().into();
    Vec<u8> => |it| Self(LiteralValue::Bytes(it));
    &[u8] => |it| it.to_vec().into();
    Duration => |it| Self::exact(Quantity::Duration, it.as_nanos(), 9);
    SystemTime => |it| match it.duration_since(SystemTime::UNIX_EPOCH) {
        Ok(after) => Self::exact(Quantity::Instant, after.as_nanos(), 9),
        Err(before) => Self::exact(Quantity::Instant, -BigInt::from(before.duration().as_nanos()), 9),
    };
    NaiveDate => |it| it.and_time(NaiveTime::MIN).into();
    NaiveDateTime => |it| it.and_utc().into();
    NaiveTime => |it| Self::nanoseconds(Quantity::TimeOfDay, it.num_seconds_from_midnight().into(), it.nanosecond());
}

impl<Zone: TimeZone> From<DateTime<Zone>> for Literal {
    fn from(instant: DateTime<Zone>) -> Self {
        Self::nanoseconds(Quantity::Instant, instant.timestamp(), instant.timestamp_subsec_nanos())
    }
}

impl<const N: usize> From<&[u8; N]> for Literal {
    fn from(bytes: &[u8; N]) -> Self {
        bytes[..].into()
    }
}

impl<T: Into<Self>> From<Option<T>> for Literal {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::NULL, Into::into)
    }
}

impl<T: Array> From<Scalar<T>> for Literal {
    fn from(scalar: Scalar<T>) -> Self {
        Self::each_of(scalar.get().0).pop().expect("a scalar has one row")
    }
}

/// Completes "cannot be compared with ...".
impl fmt::Display for LiteralValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Boolean(value) => write!(f, "the boolean {value}"),
            Self::Exact(Quantity::Number, digits, 0) => write!(f, "the number {digits}"),
            Self::Exact(Quantity::Number, digits, scale) => {
                write!(f, "the number {:?}", float::nearest(digits, *scale))
            }
            Self::Exact(Quantity::Instant, ..) => f.write_str("a date or timestamp"),
            Self::Exact(Quantity::TimeOfDay, ..) => f.write_str("a time of day"),
            Self::Exact(Quantity::Duration, ..) => f.write_str("a duration"),
            Self::Float(value, ..) => write!(f, "the number {value:?}"),
            Self::Text(text) => write!(f, "the text {text:?}"),
            Self::Bytes(_) => f.write_str("bytes"),
            Self::Interval(unit, _) => write!(f, "an interval of {unit:?}"),
            Self::Unordered(data_type) => write!(f, "a value of {data_type}"),
        }
    }
}
