//! Where a literal falls among the values of a column's type. Nothing is rounded or wrapped.

use super::float;
use super::literal::{Quantity, Step, Value};
use crate::arrow::buffer::i256;
use crate::arrow::schema::DataType;
use forebay_columns::{FloatKeys, FloatOrder, KeyRange};
use num_bigint::{BigInt, Sign};
use std::cmp::Ordering::{self, Equal, Greater, Less};

/// The first of a type's values that is at least the literal, and the first that is above it.
/// `None` if the type has no such value.
pub(super) struct Position<V> {
    pub at_least: Option<V>,
    pub above: Option<V>,
}

/// `None` if the literal does not suit the type, which must be text or binary.
pub(super) fn bytes_of<'a>(value: &'a Value, data_type: &DataType) -> Option<&'a [u8]> {
    match value {
        Value::Text(text) => Some(text.as_bytes()),
        Value::Bytes(bytes) if !data_type.is_string() => Some(bytes),
        _ => None,
    }
}

/// As [`bytes_of`].
pub(super) fn among_strings(value: &Value, data_type: &DataType) -> Option<Position<Vec<u8>>> {
    let bytes = bytes_of(value, data_type)?;
    Some(Position { at_least: Some(bytes.to_vec()), above: Some([bytes, &[0]].concat()) })
}

/// `None` if the literal does not suit the type.
///
/// In SQL's order no position is among the negative NaNs. They count as lying after the type's last
/// key, and the caller adds them to any range that has no end.
pub(super) fn among_keys(
    value: &Value,
    data_type: &DataType,
    float_order: FloatOrder,
) -> Option<Position<i256>> {
    let position = in_total_order(value, data_type)?;
    if float_order == FloatOrder::Total {
        return Some(position);
    }
    let floats = FloatKeys::of(data_type);
    if matches!(value, Value::Float(literal, ..) if literal.is_nan()) {
        // It equals every NaN, and is above every value of a type that has none.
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

fn in_total_order(value: &Value, data_type: &DataType) -> Option<Position<i256>> {
    let keys = KeyRange::of(data_type)?;
    // A key with no other between it and the literal, and the side of it that the literal is on.
    let (key, side) = match (value, data_type) {
        (Value::Boolean(value), DataType::Boolean) => (i256::from_i128((*value).into()), Equal),
        (Value::Interval(unit, key), DataType::Interval(wanted)) if unit == wanted => (*key, Equal),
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

fn among_floats(value: &Value, width: usize) -> Option<(i64, Ordering)> {
    Some(match *value {
        Value::Float(_, own_width, key) if own_width == width => (key, Equal),
        Value::Float(value, ..) => {
            let key = float::neighbour(width, value);
            (key, value.partial_cmp(&float::value(width, key)).unwrap_or(Equal))
        }
        Value::Exact(Quantity::Number, ref digits, scale) => {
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

fn among_steps(value: &Value, step: Step, keys: KeyRange) -> Option<(i256, Ordering)> {
    let beyond = |negative| if negative { (keys.min, Less) } else { (keys.max, Greater) };
    let (numerator, denominator) = match *value {
        Value::Exact(quantity, ref digits, scale) if quantity == step.quantity => {
            scaled((digits.clone(), step.multiple.into()), step.scale.saturating_sub(scale))
        }
        Value::Float(value, ..) if step.quantity == Quantity::Number => match value.is_finite() {
            true => scaled(float::fraction(value), step.scale),
            false => return Some(beyond(value.is_sign_negative())),
        },
        _ => return None,
    };
    let whole = &numerator / &denominator;
    let side = numerator.cmp(&(&whole * denominator));
    let key = narrow(&whole).filter(|key| (keys.min..=keys.max).contains(key));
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

fn narrow(integer: &BigInt) -> Option<i256> {
    let (bytes, mut all) = (integer.to_signed_bytes_le(), [0; 32]);
    all.fill(if integer.sign() == Sign::Minus { 0xff } else { 0 });
    all.get_mut(..bytes.len())?.copy_from_slice(&bytes);
    Some(i256::from_le_bytes(all))
}
