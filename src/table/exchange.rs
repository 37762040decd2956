//! A table's part in export and import: describing its format, and validating what arrives.
//!
//! The cache writes and reads the stream, and copies chunks and notes as they are. It calls this
//! file for the two things that depend on the format:
//!
//! - [`describe`] gives the text in a stream's header. An import compares it byte for byte with its
//!   own table's, so the text for a type must never change.
//! - [`validate`] checks each segment of a stream before it joins a draft. Decoders build Arrow
//!   arrays without checking them, and a stream may come from anywhere, so memory safety rests on
//!   this (S7).
//!
//! Both only compute. They take no lock and do no I/O.

use super::format::{MAX_SEGMENT_ROWS, TableFormat};
use super::local_notes::{FloatMinimum, LocalNotesWriter};
use super::notes::SegmentNotes;
use super::pinned_columns::stored_column;
use crate::arrow::buffer::NullBuffer;
use crate::arrow::schema::{DataType, Field, Fields, IntervalUnit, TimeUnit, UnionMode};
use crate::cache::{ImportedSegment, invalid_stream, quoted};
use crate::error::{Error, Result};
use crate::flat_schema::{FlatSchema, has_validity};
use forebay_columns::{Decoder, TrustedColumn, ValidatedColumn, least_above_negative_nans};

/// A column can account for its own chunk and for that of its shared table.
const MAX_CHUNKS_PER_COLUMN: usize = 2;

/// The table's layout, and each column's name, type and nullability. Metadata is left out, so
/// tables that differ only in that can exchange partitions.
pub(super) fn describe(format: &TableFormat) -> String {
    let columns = comma_separated(format.schema.fields().iter().map(|it| describe_field(it)));
    format!("table({}; {columns})", format.layout.name())
}

/// Checks an imported segment's notes and every column, against the table's own schema. Returns the
/// segment's local notes, which a stream does not carry.
pub(super) fn validate(format: &TableFormat, segment: &ImportedSegment) -> Result<Vec<u8>> {
    let fields = format.stored_fields();
    check_shape(fields, segment)?;
    let notes = SegmentNotes::new(segment.notes, fields.len());
    // The weight should be the segment's size as Arrow data. We do not know that without decoding
    // it, so use the encoded size, which is seldom larger.
    let weight = segment.chunks.iter().map(|chunk| chunk.len()).sum();
    // Nor do we know the width of a row. A view's is a fair guess for a type that has no fixed one.
    let widths =
        fields.iter().map(|it| it.data_type().primitive_width().unwrap_or(size_of::<u128>()));
    let row_width = if format.is_wide() { widths.sum() } else { 0 };
    let mut local_notes = LocalNotesWriter::new(weight, row_width);
    let mut float_minimums = Vec::new();
    let mut null_checker = NullChecker { flat: &format.flat, open_structs: Vec::new() };
    for (column, field) in fields.iter().enumerate() {
        let data_type = field.data_type();
        let validated = validate_column(fields, segment, column)?;
        null_checker.check(column, &validated)?;
        local_notes.add_encoding(validated.encoding);
        if notes.statistics(column, data_type).is_some_and(|it| it.has_negative_nan(data_type))
            && let Some(key) = find_float_minimum(&validated.column)?
        {
            float_minimums.push(FloatMinimum { column: column as u64, key });
        }
    }
    Ok(local_notes.finish(&float_minimums))
}

/// Checks that a segment has the notes and the chunks of one with these columns.
pub(super) fn check_shape(fields: &Fields, segment: &ImportedSegment) -> Result<()> {
    if segment.rows > MAX_SEGMENT_ROWS {
        return Err(invalid_stream(format_args!(
            "a segment has more than {MAX_SEGMENT_ROWS} rows"
        )));
    }
    if !SegmentNotes::new(segment.notes, fields.len()).has_valid_length()
        || segment.chunks.len() > MAX_CHUNKS_PER_COLUMN * fields.len()
    {
        return Err(invalid_stream("a segment's notes or chunks do not match the table's columns"));
    }
    Ok(())
}

/// Checks one column and its statistics, but not whether it may have nulls. The segment must have passed [`check_shape`].
pub(super) fn validate_column<'a>(
    fields: &'a Fields,
    segment: &ImportedSegment,
    column: usize,
) -> Result<ValidatedColumn<'a>> {
    let field = &fields[column];
    let notes = SegmentNotes::new(segment.notes, fields.len());
    let invalid = |why: &str| invalid_column(field.name(), why);
    let location_of = |column| notes.location(column);
    let pin_of = |index| segment.chunks.get(index);
    let stored = stored_column(column, fields, segment.chunks.len(), location_of, pin_of)
        .ok_or_else(|| invalid("its data, its table or its base lies outside its segment"))?;
    let validated = forebay_columns::validate(field.data_type(), segment.rows, &stored)
        .map_err(|error| invalid(&error.to_string()))?;
    notes
        .check_statistics(column, field.data_type(), segment.rows, validated.nulls)
        .map_err(invalid)?;
    Ok(validated)
}

fn invalid_column(name: &str, why: &str) -> Error {
    invalid_stream(format_args!("in column {name:?}, {why}"))
}

/// Checks that each flat column has only the nulls that its field and its struct allow, as they arrive in order.
struct NullChecker<'a> {
    flat: &'a FlatSchema,
    /// The structs that the next column may be a field of, from the outermost, each with its nulls.
    open_structs: Vec<(usize, Option<NullBuffer>)>,
}

impl NullChecker<'_> {
    fn check(&mut self, column: usize, validated: &ValidatedColumn) -> Result<()> {
        if validated.nulls > 0 && !self.flat.is_nullable(column) {
            return Err(invalid_column(
                &self.flat.name(column),
                "which is not nullable, a row is null",
            ));
        }
        let parent = self.flat.parent(column);
        let has_fields = self.flat.span(column).len() > 1;
        if parent.is_none() && !has_fields {
            return Ok(());
        }
        while self.open_structs.pop_if(|(open, _)| Some(*open) != parent).is_some() {}
        let nulls = match validated.nulls {
            0 => None,
            _ => Decoder::open(&validated.column)?.validity(),
        };
        let field = self.flat.declared(column);
        if let Some((_, outer)) =
            self.open_structs.last().filter(|_| has_validity(field.data_type()))
        {
            let covers_outer = outer
                .as_ref()
                .is_none_or(|outer| nulls.as_ref().is_some_and(|own| own.contains(outer)));
            let has_own_nulls = validated.nulls > outer.as_ref().map_or(0, NullBuffer::null_count);
            if !covers_outer || (has_own_nulls && !field.is_nullable()) {
                return Err(invalid_column(
                    &self.flat.name(column),
                    "the nulls do not suit those of its struct",
                ));
            }
        }
        if has_fields {
            self.open_structs.push((column, nulls));
        }
        Ok(())
    }
}

/// Decodes a float column that has passed validation, to find the key of its [`FloatMinimum`].
fn find_float_minimum(column: &TrustedColumn) -> Result<Option<i64>> {
    /// The decoded rows are not charged to the budget, so take few at a time.
    const ROWS_PER_STEP: usize = 4096;

    let rows = column.rows();
    let decoder = Decoder::open(column)?;
    let mut least = None;
    for start in (0..rows).step_by(ROWS_PER_STEP) {
        let floats = decoder.read(start..rows.min(start + ROWS_PER_STEP))?;
        least = least.into_iter().chain(least_above_negative_nans(&floats)).min();
    }
    Ok(least)
}

fn comma_separated(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

fn describe_field(field: &Field) -> String {
    let nullable = if field.is_nullable() { "?" } else { "" };
    format!("{} {}{nullable}", quoted(field.name()), describe_type(field.data_type()))
}

/// The name of a type in a stream. We spell these ourselves because they are part of the stream
/// format, and Arrow's `Display` may change from one release to the next.
fn describe_type(data_type: &DataType) -> String {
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
        List(item) => format!("list({})", describe_field(item)),
        LargeList(item) => format!("large_list({})", describe_field(item)),
        ListView(item) => format!("list_view({})", describe_field(item)),
        LargeListView(item) => format!("large_list_view({})", describe_field(item)),
        FixedSizeList(item, size) => format!("fixed_list({}, {size})", describe_field(item)),
        Struct(fields) => {
            format!("struct({})", comma_separated(fields.iter().map(|it| describe_field(it))))
        }
        Map(entries, false) => format!("map({})", describe_field(entries)),
        Map(entries, true) => format!("sorted_map({})", describe_field(entries)),
        Union(fields, mode) => {
            let mode = if *mode == UnionMode::Dense { "dense" } else { "sparse" };
            let members = fields.iter().map(|(id, it)| format!("{id} {}", describe_field(it)));
            format!("{mode}_union({})", comma_separated(members))
        }
        Dictionary(key, values) => {
            format!("dictionary({}, {})", describe_type(key), describe_type(values))
        }
        RunEndEncoded(ends, values) => {
            format!("runs({}, {})", describe_field(ends), describe_field(values))
        }
    }
}
