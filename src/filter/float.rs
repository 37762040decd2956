//! Floats of 2, 4 and 8 bytes: their keys, and their exact values.

use crate::arrow::array::types::{ArrowPrimitiveType, Float16Type};
use num_bigint::BigInt;

type Half = <Float16Type as ArrowPrimitiveType>::Native;

/// The key of the float that has these bits. The same step turns a key back into bits.
pub(super) fn key(width: usize, bits: u64) -> i64 {
    let spare = 64 - 8 * width;
    let signed = (bits << spare) as i64 >> spare;
    if signed < 0 { signed ^ (i64::MAX >> spare) } else { signed }
}

/// The float that has this key.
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

/// The key of a float of that width with no other between it and `value`. A NaN gives a NaN of the
/// same sign.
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

/// A finite float as a numerator and a positive denominator.
pub(super) fn fraction(value: f64) -> (BigInt, BigInt) {
    let (biased, stored) =
        ((value.to_bits() >> 52 & 0x7ff) as i32, value.to_bits() & ((1 << 52) - 1));
    let magnitude = BigInt::from(if biased == 0 { stored } else { stored | 1 << 52 });
    let (signed, exponent) =
        (if value < 0. { -magnitude } else { magnitude }, biased.max(1) - 1075);
    (signed << exponent.max(0), BigInt::from(1) << (-exponent).max(0))
}
