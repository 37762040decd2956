//! Writes sort keys, whose bytes compare as their values do.
//!
//! Each value starts with a byte that puts nulls first or last, and no value is a prefix of
//! another. So the keys of several columns can be laid end to end, and flipping a value's bits
//! reverses its order.
//!
//! This has to differ from the [value format](super::value), whose lengths and little-endian
//! numbers do not compare in order. A sort key is never read back: it has lost the sign of a zero
//! and the bits of a NaN, so the sorter stores the row's values beside it.

use super::sink::RowSink;
use super::view::{ColumnView, Values};
use crate::arrow::schema::{DataType, IntervalUnit};
use forebay_columns::{FloatOrder, canonical_bits};

/// The first byte of a value. It is never flipped, so nulls stay where they were asked to be.
const NULL_FIRST: u8 = 0;
const VALID: u8 = 1;
const NULL_LAST: u8 = 2;

/// The byte before each item of a list, and the one after the last. The end is the smaller, so a
/// list comes before any longer one that starts with it.
const NEXT_ITEM: u8 = 1;
const END_OF_LIST: u8 = 0;

/// A string ends with two zero bytes, so a zero within it is followed by a larger byte.
const END_OF_STRING: [u8; 2] = [0, 0];
const AFTER_ZERO: u8 = 0xff;

const SIGN_BIT: u8 = 0x80;

/// How the values of one key column are ordered, at every depth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct KeyOrder {
    pub descending: bool,
    pub nulls_first: bool,
    pub floats: FloatOrder,
}

/// Whether values of this type have an order. All do but those that hold a map or a union.
pub(crate) fn is_sortable(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        Map(..) | Union(..) => false,
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _)
        | RunEndEncoded(_, item) => is_sortable(item.data_type()),
        Struct(fields) => fields.iter().all(|field| is_sortable(field.data_type())),
        Dictionary(_, values) => is_sortable(values),
        _ => true,
    }
}

/// Appends the key of one row of a [sortable](is_sortable) column.
pub(crate) fn write_sort_key(column: &ColumnView, row: usize, order: KeyOrder, sink: &mut RowSink) {
    if column.is_null(row) || matches!(column.values, Values::Null) {
        return sink.put(&[if order.nulls_first { NULL_FIRST } else { NULL_LAST }]);
    }
    let flip = if order.descending { 0xff } else { 0 };
    // The value proper begins after the byte that says that it is valid.
    let start = sink.len() + 1;
    match &column.values {
        // The nested types return early, since their children flip their own bits.
        Values::Dictionary(keys, values) => {
            return write_sort_key(values, keys.index(row), order, sink);
        }
        Values::Runs(ends, values) => return write_sort_key(values, ends.run_of(row), order, sink),
        Values::Struct { offset, fields } => {
            sink.put(&[VALID]);
            fields.iter().for_each(|field| write_sort_key(field, offset + row, order, sink));
            return;
        }
        Values::List(spans, items) => {
            sink.put(&[VALID]);
            for item in spans.get(row) {
                if sink.is_past_max_len() {
                    return;
                }
                sink.put(&[NEXT_ITEM ^ flip]);
                write_sort_key(items, item, order, sink);
            }
            return sink.put(&[END_OF_LIST ^ flip]);
        }
        Values::Bits(bits) => sink.put(&[VALID, bits.get(row)]),
        Values::Fixed(values) => {
            sink.put(&[VALID]);
            sink.put(values.get(row));
            make_comparable(column.data_type, order.floats, sink.written_since(start));
        }
        Values::Bytes(spans, bytes) => write_escaped(&bytes[spans.get(row)], sink),
        Values::Views(views) => write_escaped(views.get(row), sink),
        Values::Null | Values::Union { .. } => unreachable!("it is null or unsortable"),
    }
    if order.descending {
        sink.written_since(start).iter_mut().for_each(|byte| *byte = !*byte);
    }
}

/// Appends a valid string or binary value, with its zero bytes escaped and its end marked.
fn write_escaped(bytes: &[u8], sink: &mut RowSink) {
    sink.put(&[VALID]);
    // Unlike `contains`, this search has no early exit, so the compiler vectorises it.
    let has_zero = bytes.iter().fold(false, |found, &byte| found | (byte == 0));
    if has_zero {
        for part in bytes.split_inclusive(|&byte| byte == 0) {
            sink.put(part);
            sink.put_prefix(&[AFTER_ZERO], usize::from(part.ends_with(&[0])));
        }
    } else {
        sink.put(bytes);
    }
    sink.put(&END_OF_STRING);
}

/// Turns a value of fixed size into its key, in place. Numbers become big-endian, and a signed one
/// has its sign bit flipped so that the negative ones come first.
fn make_comparable(data_type: &DataType, floats: FloatOrder, value: &mut [u8]) {
    let signed = |number: &mut [u8]| {
        number.reverse();
        number[0] ^= SIGN_BIT;
    };
    match data_type {
        // The sink had no room for it, and the row will be written again or refused.
        _ if value.is_empty() => {}
        DataType::FixedSizeBinary(_) => {}
        // An interval is several signed numbers, which compare one after another.
        DataType::Interval(IntervalUnit::DayTime) => {
            value.chunks_mut(size_of::<i32>()).for_each(signed);
        }
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            let (months_and_days, nanoseconds) = value.split_at_mut(2 * size_of::<i32>());
            months_and_days.chunks_mut(size_of::<i32>()).chain([nanoseconds]).for_each(signed);
        }
        _ if data_type.is_unsigned_integer() => value.reverse(),
        DataType::Float16 => make_float_comparable::<2>(floats, value),
        DataType::Float32 => make_float_comparable::<4>(floats, value),
        DataType::Float64 => make_float_comparable::<8>(floats, value),
        _ => signed(value),
    }
}

/// Turns a little-endian float of `WIDTH` bytes into its key.
#[inline]
fn make_float_comparable<const WIDTH: usize>(floats: FloatOrder, value: &mut [u8]) {
    let mut bytes = [0; size_of::<u64>()];
    bytes[..WIDTH].copy_from_slice(value);
    let mut bits = u64::from_le_bytes(bytes);
    if floats == FloatOrder::Sql {
        bits = canonical_bits(WIDTH, bits);
    }
    let sign = 1 << (8 * WIDTH - 1);
    // Among negative floats a larger magnitude comes first, so all their bits are flipped.
    let key = if bits & sign == 0 { bits | sign } else { !bits };
    value.copy_from_slice(&key.to_be_bytes()[size_of::<u64>() - WIDTH..]);
}
