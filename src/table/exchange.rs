//! A table in a stream: its description, and the checks on a segment that arrives.

use forebay_columns::{Decoder, StoredColumn, least_above_negative_nans};

use super::format::{FloatMinimum, Remarks, SEGMENT_ROWS, TableFormat};
use super::notes::Notes;
use super::pieces;
use crate::arrow::schema::{DataType, Field, IntervalUnit, TimeUnit, UnionMode};
use crate::cache::{ImportedSegment, invalid_stream, quoted};
use crate::error::Result;

/// The layout, and each column's name, type and nullability. Metadata is left out.
pub(super) fn describe(format: &TableFormat) -> String {
    let layout = format.layout.name();
    format!("table({layout}; {})", list(format.schema.fields().iter().map(|it| field(it))))
}

/// Checks every piece, and gives the segment's remarks.
pub(super) fn validate(format: &TableFormat, segment: &ImportedSegment) -> Result<Vec<u8>> {
    let fields = format.schema.fields();
    if segment.rows > SEGMENT_ROWS {
        return Err(invalid_stream(format_args!("a segment has more than {SEGMENT_ROWS} rows")));
    }
    let notes = Notes::new(segment.notes, fields.len());
    if !notes.is_whole() || segment.chunks.len() > 2 * fields.len() {
        return Err(invalid_stream("a segment does not have one piece for each column"));
    }
    // Its size as Arrow data is not known, and is seldom less than this.
    let mut remarks = Remarks::new(segment.chunks.iter().map(|chunk| chunk.len()).sum());
    let mut float_minimums = Vec::new();
    for (column, field) in fields.iter().enumerate() {
        let refuse =
            |why: &str| invalid_stream(format_args!("in column {:?}, {why}", field.name()));
        let (count, chunk) = (segment.chunks.len(), |index| segment.chunks.get(index));
        let piece = pieces::stored(column, fields, count, |column| notes.place(column), chunk)
            .ok_or_else(|| refuse("a piece, its table or its base lies outside its segment"))?;
        let valid = forebay_columns::validate(field.data_type(), segment.rows, &piece)
            .map_err(|error| refuse(&error.to_string()))?;
        if valid.nulls > 0 && !field.is_nullable() {
            return Err(refuse("which is not nullable, a row is null"));
        }
        notes.check(column, field.data_type(), segment.rows, valid.nulls).map_err(refuse)?;
        remarks.add(valid.encoding);
        let statistics = notes.statistics(column, field.data_type());
        if statistics.is_some_and(|known| known.has_negative_nan(field.data_type()))
            && let Some(key) = float_minimum(field.data_type(), segment.rows, piece)?
        {
            float_minimums.push(FloatMinimum { column: column as u64, key });
        }
    }
    remarks.add_float_minimums(&float_minimums);
    Ok(remarks.0)
}

/// Finds a [`FloatMinimum`], which no stream carries, in a piece that has passed validation.
fn float_minimum(data_type: &DataType, rows: usize, piece: StoredColumn) -> Result<Option<i64>> {
    /// Few enough rows that decoding them takes little heap.
    const STEP: usize = 4096;
    let decoder = Decoder::open(data_type, rows, piece)?;
    let mut least = None;
    for start in (0..rows).step_by(STEP) {
        let floats = decoder.read(start..rows.min(start + STEP))?;
        least = least.into_iter().chain(least_above_negative_nans(&floats)).min();
    }
    Ok(least)
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

fn field(field: &Field) -> String {
    let nullable = if field.is_nullable() { "?" } else { "" };
    format!("{} {}{nullable}", quoted(field.name()), name(field.data_type()))
}

/// These names are part of the format, which Arrow's own `Display` could not be.
fn name(data_type: &DataType) -> String {
    use DataType::*;
    let unit = |unit: &TimeUnit| match unit {
        TimeUnit::Second => "s",
        TimeUnit::Millisecond => "ms",
        TimeUnit::Microsecond => "us",
        TimeUnit::Nanosecond => "ns",
    };
    match data_type {
        Null => "null".into(),
        Boolean => "bool".into(),
        Int8 => "i8".into(),
        Int16 => "i16".into(),
        Int32 => "i32".into(),
        Int64 => "i64".into(),
        UInt8 => "u8".into(),
        UInt16 => "u16".into(),
        UInt32 => "u32".into(),
        UInt64 => "u64".into(),
        Float16 => "f16".into(),
        Float32 => "f32".into(),
        Float64 => "f64".into(),
        Decimal32(precision, scale) => format!("decimal32({precision}, {scale})"),
        Decimal64(precision, scale) => format!("decimal64({precision}, {scale})"),
        Decimal128(precision, scale) => format!("decimal128({precision}, {scale})"),
        Decimal256(precision, scale) => format!("decimal256({precision}, {scale})"),
        Date32 => "date32".into(),
        Date64 => "date64".into(),
        Time32(it) => format!("time32({})", unit(it)),
        Time64(it) => format!("time64({})", unit(it)),
        Duration(it) => format!("duration({})", unit(it)),
        Timestamp(it, None) => format!("timestamp({})", unit(it)),
        Timestamp(it, Some(zone)) => format!("timestamp({}, {})", unit(it), quoted(zone)),
        Interval(IntervalUnit::YearMonth) => "interval(year_month)".into(),
        Interval(IntervalUnit::DayTime) => "interval(day_time)".into(),
        Interval(IntervalUnit::MonthDayNano) => "interval(month_day_nano)".into(),
        Binary => "binary".into(),
        LargeBinary => "large_binary".into(),
        BinaryView => "binary_view".into(),
        FixedSizeBinary(width) => format!("fixed_binary({width})"),
        Utf8 => "utf8".into(),
        LargeUtf8 => "large_utf8".into(),
        Utf8View => "utf8_view".into(),
        List(item) => format!("list({})", field(item)),
        LargeList(item) => format!("large_list({})", field(item)),
        ListView(item) => format!("list_view({})", field(item)),
        LargeListView(item) => format!("large_list_view({})", field(item)),
        FixedSizeList(item, size) => format!("fixed_list({}, {size})", field(item)),
        Struct(fields) => format!("struct({})", list(fields.iter().map(|it| field(it)))),
        Map(entries, false) => format!("map({})", field(entries)),
        Map(entries, true) => format!("sorted_map({})", field(entries)),
        Union(fields, mode) => {
            let mode = if *mode == UnionMode::Dense { "dense" } else { "sparse" };
            let members = fields.iter().map(|(id, it)| format!("{id} {}", field(it)));
            format!("{mode}_union({})", list(members))
        }
        Dictionary(key, values) => format!("dictionary({}, {})", name(key), name(values)),
        RunEndEncoded(ends, values) => format!("runs({}, {})", field(ends), field(values)),
    }
}
