//! Writes a row's values in few bytes. [`builder`](super::builder) turns them back into arrays.
//!
//! A row is its columns' values end to end, and says nothing of their types. If a column is
//! nullable, its value starts with a byte that is 0 for a null and otherwise 1. Then comes, by type:
//!
//! ```text
//! 4, 8 or 16 bytes: a byte for how many follow, and that many low bytes; the others are zero
//! other fixed size: the bytes, or one for a boolean
//! string, list:     a varint count, and the bytes or the items
//! struct:           each field
//! dictionary, run:  u32 bytes that follow, and the value
//! union:            the type id, and that child, or if the union is sparse every child
//! ```
//!
//! A null has nothing after its first byte, except that a null struct or fixed-size list keeps its
//! children, since Arrow wants a slot in them for every row.
//!
//! A dictionary's or a run's value has its length first, so that the builder can compare it with
//! those that it has seen before it decodes it.

use super::sink::RowSink;
use super::view::{ColumnView, Spans, Values};

/// Appends one row of a column.
///
/// The flat types are inlined into the caller's loop, and all others are left to a function that
/// can recurse.
#[inline(always)]
pub(crate) fn write_value(column: &ColumnView, row: usize, sink: &mut RowSink) {
    let is_null = column.is_null(row);
    if column.nullable {
        sink.put(&[u8::from(!is_null)]);
    }
    match &column.values {
        Values::Fixed(values) if !is_null => write_fixed(values.get(row), sink),
        Values::Bytes(spans, bytes) if !is_null => write_bytes(&bytes[spans.get(row)], sink),
        Values::Views(views) if !is_null => write_bytes(views.get(row), sink),
        _ => write_other(&column.values, row, is_null, sink),
    }
}

/// Appends a value of fixed size. One of 4, 8 or 16 bytes loses its high zero bytes, since most
/// numbers are far smaller than their type allows.
#[inline(always)]
pub(super) fn write_fixed(value: &[u8], sink: &mut RowSink) {
    let mut put_trimmed = |leading_zero_bits: u32| {
        let len = value.len() - leading_zero_bits as usize / 8;
        sink.put(&[len as u8]);
        sink.put_prefix(value, len);
    };
    if let Ok(bytes) = value.try_into() {
        put_trimmed(u64::from_le_bytes(bytes).leading_zeros());
    } else if let Ok(bytes) = value.try_into() {
        put_trimmed(u32::from_le_bytes(bytes).leading_zeros());
    } else if let Ok(bytes) = value.try_into() {
        put_trimmed(u128::from_le_bytes(bytes).leading_zeros());
    } else {
        sink.put(value);
    }
}

/// Appends a string or a binary value.
#[inline(always)]
pub(super) fn write_bytes(bytes: &[u8], sink: &mut RowSink) {
    sink.put_varint(bytes.len());
    sink.put(bytes);
}

/// Appends what follows the first byte of a boolean, a nested value or a null.
fn write_other(values: &Values, row: usize, is_null: bool, sink: &mut RowSink) {
    match values {
        Values::Struct { offset, fields } => {
            fields.iter().for_each(|field| write_value(field, offset + row, sink));
        }
        Values::List(spans, items) if !is_null || matches!(spans, Spans::FixedSize { .. }) => {
            sink.put_varint(spans.get(row).len());
            for item in spans.get(row) {
                if sink.is_past_max_len() {
                    return;
                }
                write_value(items, item, sink);
            }
        }
        Values::Bits(bits) if !is_null => sink.put(&[bits.get(row)]),
        Values::Dictionary(keys, values) if !is_null => write_sized(values, keys.index(row), sink),
        Values::Runs(ends, values) => write_sized(values, ends.run_of(row), sink),
        Values::Union { offset, type_ids, dense_offsets, children } => {
            let type_id = type_ids[row];
            sink.put(&[type_id]);
            for (id, child) in children {
                match dense_offsets {
                    None => write_value(child, offset + row, sink),
                    Some(offsets) if *id == type_id => write_value(child, offsets.index(row), sink),
                    Some(_) => {}
                }
            }
        }
        // A null, or a row of the null type.
        _ => {}
    }
}

fn write_sized(values: &ColumnView, row: usize, sink: &mut RowSink) {
    let start = sink.begin_sized();
    write_value(values, row, sink);
    sink.end_sized(start);
}
