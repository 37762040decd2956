//! Parquet's `INTERVAL`: months, days and milliseconds, in four little-endian bytes each.
//!
//! The `parquet` crate maps it only to Arrow types that lack one of those parts. To keep all three,
//! the command has the crate treat such a column as plain bytes, and converts them here.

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

const WIDTH: i32 = 12;
const NANOS_IN_MILLI: i64 = 1_000_000;

/// The Arrow type of intervals as they are stored.
pub const STORED_TYPE: DataType = DataType::FixedSizeBinary(WIDTH);

/// One stored value.
pub struct Interval {
    pub months: i32,
    pub days: i32,
    /// Unsigned by the format's rules, but Arrow's writer stores negative numbers in it too.
    pub millis: u32,
}

impl Interval {
    /// Fails unless there are twelve bytes.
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
pub fn decode(stored: &ArrayRef, has_signed_millis: bool) -> Result<ArrayRef> {
    let decode = |bytes| {
        let Interval { months, days, millis } = Interval::from_bytes(bytes)?;
        let millis =
            if has_signed_millis { millis.cast_signed().into() } else { i64::from(millis) };
        Ok(IntervalMonthDayNano::new(months, days, millis * NANOS_IN_MILLI))
    };
    let values = stored.as_fixed_size_binary().iter().map(|bytes| bytes.map(decode).transpose());
    Ok(Arc::new(values.collect::<Result<IntervalMonthDayNanoArray>>()?))
}

/// The reverse of [`decode`]. Fails for a value that not every reader would get back.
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
    let stored = FixedSizeBinaryArray::try_from_sparse_iter_with_size(values.into_iter(), WIDTH)?;
    Ok(Arc::new(stored))
}

/// The schema in which the leaf columns with these indices, all of twelve bytes, are marked as
/// `annotation`: as intervals, or as nothing.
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

/// `is_chosen` has an item for each leaf, depth first.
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
        .with_length(WIDTH)
        .with_repetition(info.repetition())
        .with_id(info.has_id().then(|| info.id()))
        .with_converted_type(annotation);
    Ok(Arc::new(leaf.build()?))
}
