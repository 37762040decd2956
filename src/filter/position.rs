//! Finds where a literal falls among the values of a column's type.
//!
//! Casting the literal to that type would round or wrap it: `x < 2.5` is not `x < 2` for integers,
//! and 300 is no `Int8`. So the literal stays exact, and what is found is a [`Position`]: the first
//! value of the type that is at least the literal, and the first that is above it. Every comparison
//! is a range between those and the type's ends.
//!
//! Numbers are compared as fractions of big integers. That is slow, but happens once for each
//! literal, and not for each row. Values other than strings are given as *keys*, the integers that
//! `forebay-columns` compares them by.

use super::float;
use super::literal::{LiteralValue, Quantity, Step};
use crate::arrow::buffer::i256;
use crate::arrow::schema::DataType;
use forebay_columns::{FloatKeys, FloatOrder, KeyRange};
use num_bigint::{BigInt, Sign};
use std::cmp::Ordering::{self, Equal, Greater, Less};

/// Where a literal falls among a type's values. The fields are equal if no value equals it.
pub(super) struct Position<V> {
    /// The first value that is at least the literal. `None` if all are less.
    pub at_least: Option<V>,
    /// The first value that is greater than the literal. `None` if none is.
    pub above: Option<V>,
}

/// The bytes of a literal, for a column of text or binary. `None` if it does not suit the column:
/// text suits both, and bytes suit only binary.
pub(super) fn bytes_of<'a>(value: &'a LiteralValue, data_type: &DataType) -> Option<&'a [u8]> {
    match value {
        LiteralValue::Text(text) => Some(text.as_bytes()),
        LiteralValue::Bytes(bytes) if !data_type.is_string() => Some(bytes),
        _ => None,
    }
}

/// The position of a literal in a column of text or binary. `None` if it does not suit the column.
pub(super) fn among_strings(
    value: &LiteralValue,
    data_type: &DataType,
) -> Option<Position<Vec<u8>>> {
    let bytes = bytes_of(value, data_type)?;
    // The next string after any other is that one with a zero byte added.
    Some(Position { at_least: Some(bytes.to_vec()), above: Some([bytes, &[0]].concat()) })
}

/// The position of a literal among a type's keys. `None` if it does not suit the type.
///
/// In SQL's order no position is among the negative NaNs. They count as lying after the type's last
/// key, and the caller adds them to any range that has no end.
pub(super) fn among_keys(
    value: &LiteralValue,
    data_type: &DataType,
    float_order: FloatOrder,
) -> Option<Position<i256>> {
    let position = in_total_order(value, data_type)?;
    if float_order == FloatOrder::Total {
        return Some(position);
    }
    let floats = FloatKeys::of(data_type);
    if matches!(value, LiteralValue::Float(literal, ..) if literal.is_nan()) {
        // A NaN equals every NaN, and is above every value of a type that has none.
        let at_least = floats.map(|floats| floats.first_positive_nan);
        return Some(Position { at_least, above: None });
    }
    if floats.is_none() {
        return Some(position);
    }
    // The two zeros are neighbours, so an edge between them moves outward to keep them together.
    let move_off_zero = |edge: i256, outward: i256| {
        if edge == FloatKeys::POSITIVE_ZERO { outward } else { edge }
    };
    let above_both_zeros = FloatKeys::POSITIVE_ZERO + i256::ONE;
    Some(Position {
        at_least: position.at_least.map(|edge| move_off_zero(edge, FloatKeys::NEGATIVE_ZERO)),
        above: position.above.map(|edge| move_off_zero(edge, above_both_zeros)),
    })
}

/// The position of a literal when floats are in IEEE 754's total order, which is that of their
/// keys.
fn in_total_order(value: &LiteralValue, data_type: &DataType) -> Option<Position<i256>> {
    let keys = KeyRange::of(data_type)?;
    // Find a key with no other between it and the literal, and how the literal compares with it.
    let (key, side) = match (value, data_type) {
        (LiteralValue::Boolean(value), DataType::Boolean) => {
            (i256::from_i128((*value).into()), Equal)
        }
        (LiteralValue::Interval(unit, key), DataType::Interval(wanted)) if unit == wanted => {
            (*key, Equal)
        }
        _ if data_type.is_floating() => {
            let (key, side) = among_floats(value, data_type.primitive_width()?)?;
            (key.into(), side)
        }
        _ => among_steps(value, Step::of(data_type)?, keys)?,
    };
    let next = (key < keys.max).then(|| key + i256::ONE);
    Some(Position {
        at_least: if side == Greater { next } else { Some(key) },
        above: if side == Less { Some(key) } else { next },
    })
}

/// The key of a float of `width` bytes that is next to the literal, and how the literal compares
/// with it. `None` unless the literal is a number.
fn among_floats(value: &LiteralValue, width: usize) -> Option<(i64, Ordering)> {
    Some(match *value {
        LiteralValue::Float(_, own_width, key) if own_width == width => (key, Equal),
        LiteralValue::Float(value, ..) => {
            let key = float::neighbour(width, value);
            (key, value.partial_cmp(&float::value(width, key)).unwrap_or(Equal))
        }
        LiteralValue::Exact(Quantity::Number, ref digits, scale) => {
            // Rounding finds a neighbour. Exact arithmetic then finds which side of it we are on.
            let key = float::neighbour(width, float::nearest(digits, scale));
            let near = float::value(width, key);
            if near.is_infinite() {
                return Some((key, 0f64.total_cmp(&near)));
            }
            let (numerator, denominator) = float::fraction(near);
            let (ours, theirs) = scaled((digits * denominator, numerator), -scale);
            (key, ours.cmp(&theirs))
        }
        _ => return None,
    })
}

/// Like [`among_floats`], for a type whose values are evenly spaced: integers, decimals, dates and
/// times. A literal beyond the type's range gets its first or last key.
fn among_steps(value: &LiteralValue, step: Step, keys: KeyRange) -> Option<(i256, Ordering)> {
    let beyond = |negative| if negative { (keys.min, Less) } else { (keys.max, Greater) };
    // The literal as a fraction, in steps of the type.
    let (numerator, denominator) = match *value {
        LiteralValue::Exact(quantity, ref digits, scale) if quantity == step.quantity => {
            scaled((digits.clone(), step.multiple.into()), step.scale.saturating_sub(scale))
        }
        LiteralValue::Float(value, ..) if step.quantity == Quantity::Number => {
            match value.is_finite() {
                true => scaled(float::fraction(value), step.scale),
                false => return Some(beyond(value.is_sign_negative())),
            }
        }
        _ => return None,
    };
    let whole = &numerator / &denominator;
    let side = numerator.cmp(&(&whole * denominator));
    let key = to_i256(&whole).filter(|key| (keys.min..=keys.max).contains(key));
    Some(key.map_or(beyond(whole.sign() == Sign::Minus), |key| (key, side)))
}

/// A fraction times ten to the power of `exponent`.
fn scaled((numerator, denominator): (BigInt, BigInt), exponent: i32) -> (BigInt, BigInt) {
    let power = || BigInt::from(10).pow(exponent.unsigned_abs());
    match exponent {
        0 => (numerator, denominator),
        1.. => (numerator * power(), denominator),
        _ => (numerator, denominator * power()),
    }
}

/// The integer as an `i256`, if it fits.
fn to_i256(integer: &BigInt) -> Option<i256> {
    let bytes = integer.to_signed_bytes_le();
    let sign_extension = if integer.sign() == Sign::Minus { 0xff } else { 0 };
    let mut all = [sign_extension; 32];
    all.get_mut(..bytes.len())?.copy_from_slice(&bytes);
    Some(i256::from_le_bytes(all))
}
