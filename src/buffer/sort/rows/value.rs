//! A row's values, in few bytes. `read` turns them back into arrays.
//!
//! ```text
//! value:            if the column is nullable, a byte that is 0 for a null, and then by type:
//! 4, 8 or 16 bytes: a byte for how many are left without the zeros at the top, and those
//! other fixed size: the bytes, or one for a boolean
//! string, list:     a count, and the bytes or the items
//! struct:           each field
//! dictionary, run:  u32 bytes that follow, and the value
//! union:            the type id, and that child, or if it is sparse every child
//! ```
//!
//! A null has nothing more, except that structs and fixed-size lists keep their children.

use super::column::{Column, Spans, Values};
use super::sink::Sink;

/// Appends one row of a column.
#[inline(always)]
pub(crate) fn write_value(column: &Column, row: usize, sink: &mut Sink) {
    let null = column.is_null(row);
    if column.nullable {
        sink.put(&[u8::from(!null)]);
    }
    match &column.values {
        Values::Fixed(values) if !null => write_fixed(values.get(row), sink),
        Values::Bytes(spans, bytes) if !null => write_bytes(&bytes[spans.get(row)], sink),
        Values::Views(views) if !null => write_bytes(views.get(row), sink),
        _ => write_other(&column.values, row, null, sink),
    }
}

#[inline(always)]
fn write_fixed(value: &[u8], sink: &mut Sink) {
    let mut trimmed = |bytes: &[u8], zeros: u32| {
        let len = bytes.len() - zeros as usize / 8;
        sink.put(&[len as u8]);
        sink.put_start(bytes, len);
    };
    if let Ok(bytes) = value.try_into() {
        trimmed(value, u64::from_le_bytes(bytes).leading_zeros());
    } else if let Ok(bytes) = value.try_into() {
        trimmed(value, u32::from_le_bytes(bytes).leading_zeros());
    } else if let Ok(bytes) = value.try_into() {
        trimmed(value, u128::from_le_bytes(bytes).leading_zeros());
    } else {
        sink.put(value);
    }
}

#[inline(always)]
fn write_bytes(bytes: &[u8], sink: &mut Sink) {
    sink.put_count(bytes.len());
    sink.put(bytes);
}

fn write_other(values: &Values, row: usize, null: bool, sink: &mut Sink) {
    match values {
        Values::Struct(offset, fields) => {
            fields.iter().for_each(|field| write_value(field, offset + row, sink));
        }
        Values::List(spans, items) if !null || matches!(spans, Spans::Even(..)) => {
            sink.put_count(spans.get(row).len());
            for item in spans.get(row) {
                if sink.has_given_up() {
                    return;
                }
                write_value(items, item, sink);
            }
        }
        Values::Bits(bits) if !null => sink.put(&[bits.get(row)]),
        Values::Dictionary(keys, values) if !null => {
            write_sized(values, keys.index(row), sink);
        }
        Values::Runs(ends, values) => write_sized(values, ends.find(row), sink),
        Values::Union(offset, ids, offsets, children) => {
            sink.put(&[ids[row]]);
            for (id, child) in children {
                match offsets {
                    None => write_value(child, offset + row, sink),
                    Some(at) if *id == ids[row] => write_value(child, at.index(row), sink),
                    Some(_) => {}
                }
            }
        }
        _ => {}
    }
}

/// With its length first, a value can be compared with others before it is read.
fn write_sized(values: &Column, row: usize, sink: &mut Sink) {
    let start = sink.len();
    sink.put(&[0; 4]);
    write_value(values, row, sink);
    if let Some((length, value)) = sink.since(start).split_first_chunk_mut() {
        *length = (value.len() as u32).to_le_bytes();
    }
}
