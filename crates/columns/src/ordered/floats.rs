//! The two orders that floats can have, and where zeros and NaNs lie among a float type's keys.
//!
//! Keys, and so stored statistics, are always in the total order:
//!
//! ```text
//! negative NaNs < -infinity < ... < -0.0 < 0.0 < ... < infinity < positive NaNs
//! ```
//!
//! SQL's order is built on top of that. A filter turns a comparison into the set of keys that pass
//! it, so the same kernels and the same statistics serve both orders. Code that compares values
//! as bytes first gives equal floats the same bits, with [`canonical_bits`].

use arrow_buffer::i256;
use arrow_schema::DataType;

use super::entries::value_type;
use super::keys::KeyRange;

/// How floats compare. The two orders differ only for zeros and NaNs, and neither changes the bits
/// that are stored.
///
/// A filter or a key that compares floats has a `float_order` method, which chooses between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FloatOrder {
    /// As in PostgreSQL, DuckDB, Spark and Polars. `-0.0` equals `0.0`. All NaNs are equal,
    /// whatever their sign and payload, and greater than every other value.
    #[default]
    Sql,
    /// IEEE 754's total order, as in Arrow's kernels and [`f64::total_cmp`]. Two floats are equal
    /// only if their bits are. `-0.0` is less than `0.0`, and a NaN lies beyond the infinity of
    /// its sign.
    Total,
}

/// The bits of positive infinity in a float of `width` bytes.
#[inline]
fn infinity_bits(width: usize) -> u64 {
    match width {
        2 => 0x7c00,
        4 => f32::INFINITY.to_bits().into(),
        _ => f64::INFINITY.to_bits(),
    }
}

/// The bits that stand for every float that equals this one in [`FloatOrder::Sql`]: those of `0.0`
/// for either zero, and of one positive NaN for any NaN. The float has `width` bytes.
///
/// Among canonical floats, the total order and SQL's are the same.
#[inline]
pub fn canonical_bits(width: usize, bits: u64) -> u64 {
    let all_but_sign = u64::MAX >> (65 - 8 * width);
    match bits & all_but_sign {
        0 => 0,
        magnitude if magnitude > infinity_bits(width) => all_but_sign,
        _ => bits,
    }
}

/// Where the special values lie among the keys of one float type.
#[derive(Clone, Copy)]
pub struct FloatKeys {
    /// The least and the greatest key, which are both NaNs.
    pub all: KeyRange,
    /// The key of negative infinity. Every key below it is a negative NaN.
    pub negative_infinity: i256,
    /// The first key above positive infinity.
    pub first_positive_nan: i256,
}

impl FloatKeys {
    /// The key of `-0.0`, at every width.
    pub const NEGATIVE_ZERO: i256 = i256::MINUS_ONE;
    /// The key of `0.0`, at every width.
    pub const POSITIVE_ZERO: i256 = i256::ZERO;

    /// `None` unless the type's values, under any dictionaries and runs, are floats.
    pub fn of(data_type: &DataType) -> Option<Self> {
        let data_type = value_type(data_type);
        if !data_type.is_floating() {
            return None;
        }
        let infinity = i128::from(infinity_bits(data_type.primitive_width()?));
        Some(Self {
            all: KeyRange::of(data_type)?,
            // The key of a negative float is the complement of its magnitude's bits.
            negative_infinity: i256::from_i128(!infinity),
            first_positive_nan: i256::from_i128(infinity + 1),
        })
    }

    /// Whether this is the key of a NaN with its sign bit set.
    #[inline]
    pub fn is_negative_nan(self, key: i256) -> bool {
        key < self.negative_infinity
    }

    /// Something to compare in place of a key, to get SQL's order: it moves the negative NaNs to
    /// the end. Floats that are equal in SQL but have different bits still get different ranks.
    #[inline]
    pub fn sql_rank(self, key: i256) -> (bool, i256) {
        (self.is_negative_nan(key), key)
    }
}
