//! Converts floats of 2, 4 and 8 bytes to and from their keys and their exact values.
//!
//! A float's *key* is an integer that sorts as it does in IEEE 754's total order: its bits, with
//! all but the sign inverted if it is negative. `forebay-columns` compares a column's floats by the
//! same keys. Neighbouring floats have neighbouring keys, which lets [`position`](super::position)
//! step from one to the next. Every `width` here is in bytes.

use crate::arrow::array::types::{ArrowPrimitiveType, Float16Type};
use num_bigint::BigInt;

type Half = <Float16Type as ArrowPrimitiveType>::Native;

/// The bits of an `f64` that hold its mantissa, which are the lowest.
const MANTISSA_BITS: u32 = f64::MANTISSA_DIGITS - 1;
/// What an `f64` adds to its exponent to store it.
const EXPONENT_BIAS: i32 = f64::MAX_EXP - 1;

/// The key of the float that has these bits. The same step turns a key back into bits.
pub(super) fn key(width: usize, bits: u64) -> i64 {
    let spare = 64 - 8 * width;
    let signed = (bits << spare) as i64 >> spare;
    if signed < 0 { signed ^ (i64::MAX >> spare) } else { signed }
}

/// The float that has this key, widened to an `f64`.
pub(super) fn value(width: usize, float_key: i64) -> f64 {
    let bits = key(width, float_key as u64);
    let value = match width {
        2 => Half::from_bits(bits as u16).to_f64(),
        4 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits as u64),
    };
    // Converting a NaN need not keep its sign.
    value.copysign(bits as f64)
}

/// The key of a float of `width` bytes with no other between it and `value`. A NaN gives a NaN of
/// the same sign.
pub(super) fn neighbour(width: usize, value: f64) -> i64 {
    let magnitude = match width {
        2 => Half::from_f64(value).to_bits() as i64 & 0x7fff,
        4 => (value as f32).abs().to_bits().into(),
        _ => value.abs().to_bits() as i64,
    };
    if value.is_sign_negative() { !magnitude } else { magnitude }
}

/// The float that is nearest to `digits` over ten to the power of `scale`.
pub(super) fn nearest(digits: &BigInt, scale: i32) -> f64 {
    format!("{digits}e{}", -i64::from(scale)).parse().expect("it has the form of a float")
}

/// The exact value of a finite float, as a numerator and a positive denominator.
pub(super) fn fraction(value: f64) -> (BigInt, BigInt) {
    let biased_exponent = (value.abs().to_bits() >> MANTISSA_BITS) as i32;
    let mantissa = value.to_bits() & ((1 << MANTISSA_BITS) - 1);
    // A normal float has an implied leading one. A subnormal has none, and the least exponent.
    let leading_one = u64::from(biased_exponent != 0) << MANTISSA_BITS;
    let magnitude = BigInt::from(leading_one | mantissa);
    let signed = if value < 0. { -magnitude } else { magnitude };
    let exponent = biased_exponent.max(1) - EXPONENT_BIAS - MANTISSA_BITS as i32;
    (signed << exponent.max(0), BigInt::from(1) << (-exponent).max(0))
}
