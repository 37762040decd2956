//! Keys whose bytes compare as their values do.
//!
//! Each value starts with a byte that puts nulls first or last, and no value is a prefix of
//! another. So columns can be laid end to end, and flipping a value's bits reverses its order.

use forebay_columns::{FloatOrder, canonical_bits};

use super::column::{Column, Values};
use super::sink::Sink;
use crate::arrow::schema::{DataType, IntervalUnit};

const NULL_FIRST: u8 = 0;
const VALID: u8 = 1;
const NULL_LAST: u8 = 2;
const SIGN: u8 = 0x80;

/// How the values of one key column are ordered, at every depth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct KeyOrder {
    pub(crate) descending: bool,
    pub(crate) nulls_first: bool,
    pub(crate) floats: FloatOrder,
}

/// Maps and unions have no order.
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
pub(crate) fn write_key(column: &Column, row: usize, options: KeyOrder, sink: &mut Sink) {
    if column.is_null(row) || matches!(column.values, Values::Null) {
        return sink.put(&[if options.nulls_first { NULL_FIRST } else { NULL_LAST }]);
    }
    let flip = if options.descending { 0xff } else { 0 };
    let start = sink.len() + 1;
    match &column.values {
        Values::Dictionary(keys, values) => {
            return write_key(values, keys.index(row), options, sink);
        }
        Values::Runs(ends, values) => return write_key(values, ends.find(row), options, sink),
        Values::Struct(offset, fields) => {
            sink.put(&[VALID]);
            return fields.iter().for_each(|field| write_key(field, offset + row, options, sink));
        }
        Values::List(spans, items) => {
            sink.put(&[VALID]);
            for item in spans.get(row) {
                if sink.has_given_up() {
                    return;
                }
                sink.put(&[1 ^ flip]);
                write_key(items, item, options, sink);
            }
            return sink.put(&[flip]);
        }
        Values::Bits(bits) => sink.put(&[VALID, bits.get(row)]),
        Values::Fixed(values) => {
            sink.put(&[VALID]);
            sink.put(values.get(row));
            order_fixed(column.data_type, options.floats, sink.since(start));
        }
        Values::Bytes(spans, bytes) => write_bytes(&bytes[spans.get(row)], sink),
        Values::Views(views) => write_bytes(views.get(row), sink),
        Values::Null | Values::Union(..) => unreachable!("it is null or unsortable"),
    }
    if options.descending {
        invert(sink.since(start));
    }
}

/// A zero byte becomes `0 255`, and `0 0` is the end.
fn write_bytes(bytes: &[u8], sink: &mut Sink) {
    sink.put(&[VALID]);
    // With no early exit, this search is vectorised.
    if bytes.iter().fold(false, |found, &byte| found | (byte == 0)) {
        for part in bytes.split_inclusive(|&byte| byte == 0) {
            sink.put(part);
            sink.put_start(&[0xff], usize::from(part.ends_with(&[0])));
        }
    } else {
        sink.put(bytes);
    }
    sink.put(&[0, 0]);
}

fn order_fixed(data_type: &DataType, floats: FloatOrder, value: &mut [u8]) {
    let signed = |number: &mut [u8]| {
        number.reverse();
        number[0] ^= SIGN;
    };
    match data_type {
        _ if value.is_empty() => {}
        DataType::FixedSizeBinary(_) => {}
        DataType::Interval(IntervalUnit::DayTime) => value.chunks_mut(4).for_each(signed),
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            let (months_and_days, nanoseconds) = value.split_at_mut(8);
            months_and_days.chunks_mut(4).chain([nanoseconds]).for_each(signed);
        }
        _ if data_type.is_unsigned_integer() => value.reverse(),
        DataType::Float16 => order_float::<2>(floats, value),
        DataType::Float32 => order_float::<4>(floats, value),
        DataType::Float64 => order_float::<8>(floats, value),
        _ => signed(value),
    }
}

/// Turns a little-endian float of `WIDTH` bytes into its key. The row's value is stored apart from
/// its key, so it keeps its own bits.
#[inline]
fn order_float<const WIDTH: usize>(floats: FloatOrder, value: &mut [u8]) {
    let mut bytes = [0; 8];
    bytes[..WIDTH].copy_from_slice(value);
    let mut bits = u64::from_le_bytes(bytes);
    if floats == FloatOrder::Sql {
        bits = canonical_bits(WIDTH, bits);
    }
    let sign = 1 << (8 * WIDTH - 1);
    // Among negative floats, a larger magnitude comes first.
    let key = if bits & sign == 0 { bits | sign } else { !bits };
    value.copy_from_slice(&key.to_be_bytes()[8 - WIDTH..]);
}

fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}
