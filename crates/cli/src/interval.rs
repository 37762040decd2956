//! Converts between Parquet's `INTERVAL` and Arrow's month-day-nanosecond interval.
//!
//! An `INTERVAL` is twelve bytes: months, days and milliseconds, in four little-endian bytes each.
//! The `parquet` crate maps it only to Arrow types that lack one of those parts. To keep all three,
//! the command has the crate treat such a column as plain bytes, and converts the bytes here:
//!
//! - A reader removes the annotation from the file's schema with [`annotate`], and calls
//!   [`decode`].
//! - A writer calls [`encode`], and adds the annotation to the file's schema.

use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::{
    ArrayRef, FixedSizeBinaryArray, IntervalMonthDayNanoArray,
    cast::AsArray,
    types::{IntervalMonthDayNano, IntervalMonthDayNanoType},
};
use arrow_schema::DataType;
use parquet::{
    basic::{ConvertedType, Type as PhysicalType},
    schema::types::{SchemaDescriptor, Type, TypePtr},
};

const INTERVAL_BYTES: i32 = 12;
const NANOS_IN_MILLI: i64 = 1_000_000;

/// The Arrow type as which the `parquet` crate reads and writes the raw bytes of intervals.
pub const STORED_TYPE: DataType = DataType::FixedSizeBinary(INTERVAL_BYTES);

/// The three parts of one stored interval.
pub struct ParquetInterval {
    pub months: i32,
    pub days: i32,
    /// Unsigned by the format's rules, but Arrow's writer stores negative numbers in it too.
    pub millis: u32,
}

impl ParquetInterval {
    /// Parses one stored interval. Fails unless there are exactly twelve bytes.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (&[months, days, millis], []) = bytes.as_chunks() else {
            anyhow::bail!("an interval has {} bytes", bytes.len());
        };
        Ok(Self {
            months: i32::from_le_bytes(months),
            days: i32::from_le_bytes(days),
            millis: u32::from_le_bytes(millis),
        })
    }
}

/// Turns an array of [`STORED_TYPE`] into months, days and nanoseconds.
///
/// `has_signed_millis` says whether the file's writer stored the milliseconds as a signed number.
pub fn decode(stored: &ArrayRef, has_signed_millis: bool) -> Result<ArrayRef> {
    let decode = |bytes| {
        let ParquetInterval { months, days, millis } = ParquetInterval::from_bytes(bytes)?;
        let millis =
            if has_signed_millis { millis.cast_signed().into() } else { i64::from(millis) };
        Ok(IntervalMonthDayNano::new(months, days, millis * NANOS_IN_MILLI))
    };
    let values = stored.as_fixed_size_binary().iter().map(|bytes| bytes.map(decode).transpose());
    Ok(Arc::new(values.collect::<Result<IntervalMonthDayNanoArray>>()?))
}

/// Turns months, days and nanoseconds into an array of [`STORED_TYPE`].
///
/// Fails for a value that not every reader would get back. Readers disagree on whether the parts
/// are signed, so each part must be in the range where both readings agree.
pub fn encode(intervals: &ArrayRef) -> Result<ArrayRef> {
    let encode = |value: IntervalMonthDayNano| {
        let millis = i32::try_from(value.nanoseconds / NANOS_IN_MILLI).ok();
        let millis = millis.filter(|_| value.nanoseconds % NANOS_IN_MILLI == 0);
        let parts = millis.map(|millis| [value.months, value.days, millis]);
        let parts = parts.filter(|parts| parts.iter().all(|part| *part >= 0));
        parts.map(|parts| parts.map(i32::to_le_bytes).concat()).context(
            "a Parquet interval has no negative part, and whole milliseconds of under 2^31",
        )
    };
    let values = intervals.as_primitive::<IntervalMonthDayNanoType>().iter();
    let values = values.map(|value| value.map(encode).transpose()).collect::<Result<Vec<_>>>()?;
    let stored =
        FixedSizeBinaryArray::try_from_sparse_iter_with_size(values.into_iter(), INTERVAL_BYTES)?;
    Ok(Arc::new(stored))
}

/// Returns a copy of `schema` in which the leaf columns at the indices `leaves` have `annotation`.
///
/// Those leaves must be twelve bytes wide. The annotation is `INTERVAL` to mark them as intervals,
/// or `NONE` to make them plain bytes.
pub fn annotate(
    schema: &SchemaDescriptor,
    leaves: &[usize],
    annotation: ConvertedType,
) -> Result<SchemaDescriptor> {
    let mut is_chosen = (0..).map(|leaf| leaves.contains(&leaf));
    Ok(SchemaDescriptor::new(annotate_below(
        &schema.root_schema_ptr(),
        &mut is_chosen,
        annotation,
    )?))
}

/// Rebuilds the subtree at `node`. `is_chosen` yields, for each leaf in depth-first order, whether
/// to annotate it.
fn annotate_below(
    node: &TypePtr,
    is_chosen: &mut impl Iterator<Item = bool>,
    annotation: ConvertedType,
) -> Result<TypePtr> {
    let info = node.get_basic_info();
    if node.is_group() {
        let fields = node.get_fields().iter().map(|it| annotate_below(it, is_chosen, annotation));
        let fields = fields.collect::<Result<_>>()?;
        return Ok(Arc::new(Type::GroupType { basic_info: info.clone(), fields }));
    }
    if is_chosen.next() != Some(true) {
        return Ok(node.clone());
    }
    let leaf = Type::primitive_type_builder(info.name(), PhysicalType::FIXED_LEN_BYTE_ARRAY)
        .with_length(INTERVAL_BYTES)
        .with_repetition(info.repetition())
        .with_id(info.has_id().then(|| info.id()))
        .with_converted_type(annotation);
    Ok(Arc::new(leaf.build()?))
}
