//! Columns whose values the encodings see as `i64`: booleans, integers, dates, times, decimals
//! that are small enough, and the bits of floats.

use std::ops::Range;

use super::encodings::{alp, bit_packed, constant, dictionary};
use super::piece::Encoding;
use super::wire::{Cursor, corrupt};
use crate::arrow::array::cast::AsArray;
use crate::arrow::array::{Array, downcast_primitive_array};
use crate::arrow::buffer::{ArrowNativeType, BooleanBuffer, Buffer, NullBuffer, i256};
use crate::arrow::schema::DataType;
use crate::error::Result;

/// Whether values of this type can be numbers. Those of a wide decimal may still be too large.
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

/// The column as numbers, if they can hold it. A null repeats a neighbour, so it widens no range.
pub(super) fn widen(array: &dyn Array) -> Option<Vec<i64>> {
    fn each<const N: usize>(array: &dyn Array, widen: impl Fn([u8; N]) -> i64) -> Vec<i64> {
        fixed_width_bytes(array).as_chunks().0.iter().map(|bytes| widen(*bytes)).collect()
    }

    let data_type = array.data_type();
    if !covers(data_type) {
        return None;
    }
    let mut values = match (data_type.primitive_width(), data_type.is_unsigned_integer()) {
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
    };
    if let Some(nulls) = array.nulls() {
        fill_nulls(&mut values, nulls);
    }
    Some(values)
}

/// The low word of each decimal, if in every valid one the other words only extend its sign.
fn narrow_decimals<const WORDS: usize>(array: &dyn Array) -> Option<Vec<i64>> {
    let decimals = bytemuck::cast_slice::<u8, i64>(fixed_width_bytes(array)).as_chunks::<WORDS>().0;
    let fits = |words: &[i64; WORDS]| words[1..].iter().all(|&word| word == words[0] >> 63);
    let all_fit = decimals.iter().enumerate().all(|(row, words)| fits(words) || array.is_null(row));
    all_fit.then(|| decimals.iter().map(|words| words[0]).collect())
}

fn fill_nulls(values: &mut [i64], nulls: &NullBuffer) {
    let mut last = nulls.valid_indices().next().map_or(0, |row| values[row]);
    for (value, valid) in values.iter_mut().zip(nulls) {
        last = if valid { *value } else { last };
        *value = last;
    }
}

/// Reads numbers in any of their encodings.
pub(super) enum Reader {
    Constant(i64),
    BitPacked(bit_packed::Reader),
    Dictionary(dictionary::NumberReader),
    Alp(alp::Reader),
}

impl Reader {
    pub(super) fn open(
        encoding: Encoding,
        data_type: &DataType,
        rows: usize,
        cursor: &mut Cursor,
    ) -> Result<Self> {
        Ok(match encoding {
            Encoding::Constant => Self::Constant(constant::read_number(cursor)?),
            Encoding::BitPacked => Self::BitPacked(bit_packed::Reader::open(rows, cursor)?),
            Encoding::Dictionary => Self::Dictionary(dictionary::NumberReader::open(rows, cursor)?),
            Encoding::Alp => Self::Alp(alp::Reader::open(data_type, rows, cursor)?),
            _ => return Err(corrupt("its encoding is not one for numbers")),
        })
    }

    /// Checks what `open` leaves. Any number is a valid value of any type.
    pub(super) fn validate(&self) -> Result<()> {
        match self {
            Self::Constant(_) | Self::BitPacked(_) => Ok(()),
            Self::Dictionary(reader) => reader.validate(),
            Self::Alp(reader) => reader.validate(),
        }
    }

    /// Arrow's buffer of values for `rows`.
    pub(super) fn read(&self, data_type: &DataType, rows: Range<usize>) -> Buffer {
        match data_type.primitive_width() {
            None => {
                let bytes = self.narrowed(rows, |value| value as u8);
                BooleanBuffer::collect_bool(bytes.len(), |row| bytes[row] != 0).into_inner()
            }
            Some(1) => self.narrowed(rows, |value| value as u8).into(),
            Some(2) => self.narrowed(rows, |value| value as u16).into(),
            Some(4) => self.narrowed(rows, |value| value as u32).into(),
            Some(8) => self.narrowed(rows, |value| value).into(),
            Some(16) => self.narrowed(rows, i128::from).into(),
            _ => self.narrowed(rows, |value| i256::from_i128(value.into())).into(),
        }
    }

    fn narrowed<T: ArrowNativeType>(
        &self,
        rows: Range<usize>,
        narrow: impl Fn(i64) -> T,
    ) -> Vec<T> {
        match self {
            Self::Constant(value) => vec![narrow(*value); rows.len()],
            Self::BitPacked(reader) => reader.read(rows, narrow),
            Self::Dictionary(reader) => reader.read(rows, narrow),
            Self::Alp(reader) => reader.read(rows, narrow),
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        match self {
            Self::Constant(_) => 0,
            Self::BitPacked(reader) => reader.heap_bytes(),
            Self::Dictionary(reader) => reader.heap_bytes(),
            Self::Alp(reader) => reader.heap_bytes(),
        }
    }
}
