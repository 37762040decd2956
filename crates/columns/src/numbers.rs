//! Columns whose values the encodings see as `i64`s: booleans, integers, dates, times, decimals
//! that are small enough, and the bits of floats.
//!
//! Encoding [widens](widen) every such type to `i64`, so each integer encoding is written once.
//! Decoding [narrows](narrow) the integers again, straight into Arrow's buffer.

use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray, downcast_primitive_array};
use arrow_buffer::{BooleanBuffer, Buffer, i256};
use arrow_schema::DataType;
use arrow_select::filter::filter;
use bytes::Bytes;

use super::encodings::ints::dictionary::IntEntries;
use super::encodings::ints::{self, EncodedInts, FloatWidth, IntList, Lane, SearchOptions, parts};
use super::encodings::mask::RowMask;
use super::encodings::sharing::{self, DictionarySharing};
use super::encodings::validity;
use super::selection::Selection;

/// If at most one row in this many is valid, the column is sparse unless it is constant, and the other rows are never looked at.
const MOSTLY_NULL_DIVISOR: usize = 32;

/// Whether values of this type can be `i64`s. Those of a wide decimal may still prove too large.
pub(super) fn covers(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Boolean | DataType::Decimal128(..) | DataType::Decimal256(..))
        || data_type.primitive_width().is_some_and(|width| width <= 8)
}

/// The values of a primitive or fixed-size binary array, as they lie in memory.
pub(super) fn fixed_width_bytes(array: &dyn Array) -> &[u8] {
    downcast_primitive_array!(
        array => array.values().inner().as_slice(),
        _ => array.as_fixed_size_binary().value_data(),
    )
}

/// Each row as an `i64`, null or not. A float or a `UInt64` keeps its bits. `None` if the type is
/// not [covered](covers), or a valid decimal is too large.
pub(super) fn widen(array: &dyn Array) -> Option<Vec<i64>> {
    fn each<const N: usize>(array: &dyn Array, widen: impl Fn([u8; N]) -> i64) -> Vec<i64> {
        fixed_width_bytes(array).as_chunks().0.iter().map(|bytes| widen(*bytes)).collect()
    }

    let data_type = array.data_type();
    if !covers(data_type) {
        return None;
    }
    Some(match (data_type.primitive_width(), data_type.is_unsigned_integer()) {
        (None, _) => array.as_boolean().values().iter().map(i64::from).collect(),
        (Some(1), true) => each(array, |bytes| u8::from_le_bytes(bytes).into()),
        (Some(2), true) => each(array, |bytes| u16::from_le_bytes(bytes).into()),
        (Some(4), true) => each(array, |bytes| u32::from_le_bytes(bytes).into()),
        (Some(1), false) => each(array, |bytes| i8::from_le_bytes(bytes).into()),
        (Some(2), false) => each(array, |bytes| i16::from_le_bytes(bytes).into()),
        (Some(4), false) => each(array, |bytes| i32::from_le_bytes(bytes).into()),
        (Some(8), _) => each(array, i64::from_le_bytes),
        (Some(16), _) => narrow_decimals::<2>(array)?,
        _ => narrow_decimals::<4>(array)?,
    })
}

/// The low word of each decimal, if in every valid one the other words only extend its sign.
fn narrow_decimals<const WORDS: usize>(array: &dyn Array) -> Option<Vec<i64>> {
    let decimals = bytemuck::cast_slice::<u8, i64>(fixed_width_bytes(array)).as_chunks::<WORDS>().0;
    // This is zero only if the decimal fits in its low word.
    let excess =
        |words: &[i64; WORDS]| words[1..].iter().fold(0, |all, it| all | it ^ words[0] >> 63);
    // The first pass ignores nulls, so that it vectorises. The second forgives what is under them.
    let fit = decimals.iter().fold(0, |all, words| all | excess(words)) == 0
        || decimals.iter().enumerate().all(|(row, words)| excess(words) == 0 || array.is_null(row));
    fit.then(|| decimals.iter().map(|words| words[0]).collect())
}

/// The width of the type, if it is a float that has encodings of its own.
pub(super) fn float_of(data_type: &DataType) -> Option<FloatWidth> {
    match data_type {
        DataType::Float32 => Some(FloatWidth::Single),
        DataType::Float64 => Some(FloatWidth::Double),
        _ => None,
    }
}

/// Encodes the array as integers. Returns their bytes, and the shared table that they use, if any.
/// `None` if the values cannot be [widened](widen).
///
/// `sharing` is the column's state for sharing a dictionary between segments, with whether more
/// segments may follow. Without it there is no table.
pub(super) fn encode(
    array: &dyn Array,
    search: SearchOptions,
    sharing: Option<(&mut DictionarySharing, bool)>,
) -> Option<(Vec<u8>, Option<Bytes>)> {
    let search = search.with_float(float_of(array.data_type()));
    // What is under a null is arbitrary, so it is replaced by something that compresses well.
    let filled = |array: &dyn Array, valid: Option<&RowMask>| {
        let mut values = widen(array)?;
        valid.inspect(|valid| valid.fill_outside(&mut values));
        Some(values)
    };
    // A very long array, such as the items of a list, is encoded in parts to bound the scratch
    // memory.
    if array.len() > parts::PART_LEN {
        let part = |rows: std::ops::Range<usize>| {
            let part = array.slice(rows.start, rows.len());
            Some(ints::encode(
                filled(&part, validity::of(&part).as_ref())?,
                search.with_valid(None),
            ))
        };
        return Some((parts::encode(array.len(), part)?.bytes, None));
    }
    if let Some(valid) =
        search.valid.filter(|it| (1..=it.len() / MOSTLY_NULL_DIVISOR).contains(&it.count()))
    {
        let is_valid = BooleanArray::new(valid.bits(0..valid.len()), None);
        let values = widen(&filter(array, &is_valid).ok()?)?;
        if values.iter().any(|&value| value != values[0]) {
            return Some((
                ints::encode_valid_rows(values, valid, search.with_valid(None)).bytes,
                None,
            ));
        }
    }
    let values = filled(array, search.valid)?;
    let Some((sharing, more)) = sharing.filter(|(sharing, more)| *more || sharing.has_table())
    else {
        return Some((ints::encode(values, search).bytes, None));
    };
    let EncodedInts { bytes: alone, dictionary, .. } =
        ints::encode(&values[..], search.keeping_dictionary());
    // If a dictionary won, share its entries: when a table exists already, or when they are large
    // enough for later segments to gain from one.
    match dictionary
        .filter(|it| sharing.has_table() || it.entries.len() >= sharing::MIN_TABLE_BYTES)
    {
        Some(dictionary) => {
            Some(sharing.write(&dictionary, &IntEntries(&values, search), search, more))
        }
        None => Some((alone, None)),
    }
}

/// Where [`narrow`] gets its values.
pub(super) enum IntSource<'a> {
    /// The selected rows of an encoded list.
    Stored(&'a IntList, &'a Selection),
    /// Integers that are already decoded, such as a dictionary's entries.
    Given(&'a [i64]),
}

impl IntSource<'_> {
    /// Applies `narrow` to the low bits of each integer. A narrower lane `L` unpacks faster.
    fn map<L: Lane, T>(self, narrow: impl Fn(L) -> T + Copy) -> Vec<T> {
        match self {
            Self::Stored(ints, selection) => ints.collect(selection, narrow),
            Self::Given(values) => values.iter().map(|&value| narrow(L::low(value))).collect(),
        }
    }
}

/// Makes Arrow's buffer of values for this type from integers. It is the inverse of [`widen`].
pub(super) fn narrow(data_type: &DataType, values: IntSource) -> Buffer {
    match data_type.primitive_width() {
        // Booleans are the only covered type without a width.
        None => {
            let bytes = values.map(|value: u16| value as u8);
            BooleanBuffer::collect_bool(bytes.len(), |row| bytes[row] != 0).into_inner()
        }
        Some(1) => values.map(|value: u16| value as u8).into(),
        Some(2) => values.map(|value: u16| value).into(),
        Some(4) => values.map(|value: u32| value).into(),
        Some(8) => values.map(|value: i64| value).into(),
        // As pairs of words they vectorise, which as `i128`s they do not.
        Some(16) => values.map(|value: i64| [value, value >> 63]).into_flattened().into(),
        _ => values.map(|value: i64| i256::from_i128(value.into())).into(),
    }
}
