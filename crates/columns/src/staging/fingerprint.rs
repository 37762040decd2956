//! Writes one value of any Arrow type as bytes, so that it can be hashed and compared.
//!
//! Dictionaries are merged by value, and their values may be of any type, nested ones included. A
//! fingerprint is not a hash: it holds the whole value, so two are equal only if the values are. It
//! starts with a byte that says whether the value is null, and every part of variable size has its
//! length first. Fingerprints stay in memory, and are no part of the stored format.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, OffsetSizeTrait, downcast_dictionary_array, downcast_run_array};
use arrow_buffer::ArrowNativeType;
use arrow_schema::DataType;

use super::lists::list_view_items;
use crate::strings::StringRows;
use crate::wire::put_count;

/// The whole fingerprint of a null.
const NULL: u8 = 0;
/// The first byte of any other value's fingerprint.
const VALID: u8 = 1;
/// A dictionary's null key, as distinct from a valid key whose entry is null.
const NULL_KEY: u8 = 2;

/// Appends bytes that two values of one type share only if they are the same, bit for bit.
pub(super) fn write(array: &dyn Array, row: usize, out: &mut Vec<u8>) {
    write_value(array, row, NULL_KEY, out);
}

/// Appends what [`write`] would if every dictionary within the value were replaced by its values.
pub(super) fn write_unpacked(array: &dyn Array, row: usize, out: &mut Vec<u8>) {
    write_value(array, row, NULL, out);
}

/// Appends the fingerprint of one row. A dictionary's row gives the bytes of its entry, or the byte
/// `null_key` if its key is null.
fn write_value(array: &dyn Array, row: usize, null_key: u8, out: &mut Vec<u8>) {
    let is_dictionary = matches!(array.data_type(), DataType::Dictionary(..));
    if array.is_null(row) {
        return out.push(if is_dictionary { null_key } else { NULL });
    }
    if !is_dictionary {
        out.push(VALID);
    }
    match array.data_type() {
        DataType::Boolean => out.push(array.as_boolean().value(row).into()),
        DataType::List(_) => write_list::<i32>(array, row, null_key, out),
        DataType::LargeList(_) => write_list::<i64>(array, row, null_key, out),
        DataType::ListView(_) => write_list_view::<i32>(array, row, null_key, out),
        DataType::LargeListView(_) => write_list_view::<i64>(array, row, null_key, out),
        DataType::FixedSizeList(_, size) => {
            let size = *size as usize;
            write_items(
                array.as_fixed_size_list().values(),
                row * size..(row + 1) * size,
                null_key,
                out,
            );
        }
        DataType::Map(..) => {
            let entries = array.as_map().entries();
            let offsets = array.as_map().value_offsets();
            write_items(entries, offsets[row] as usize..offsets[row + 1] as usize, null_key, out);
        }
        DataType::Struct(_) => {
            array
                .as_struct()
                .columns()
                .iter()
                .for_each(|child| write_value(child, row, null_key, out));
        }
        DataType::Union(..) => {
            let union = array.as_union();
            out.push(union.type_id(row) as u8);
            write_value(union.child(union.type_id(row)), union.value_offset(row), null_key, out);
        }
        DataType::Dictionary(..) => downcast_dictionary_array!(
            array => write_value(array.values(), array.keys().value(row).as_usize(), null_key, out),
            other => unreachable!("a dictionary array of type {other}"),
        ),
        DataType::RunEndEncoded(..) => downcast_run_array!(
            array => write_value(array.values(), array.get_physical_index(row), null_key, out),
            other => unreachable!("a run array of type {other}"),
        ),
        _ => {
            // Text, binary and fixed-width values are their bytes. The null type has none.
            let bytes = StringRows::of(array).map_or(&[][..], |strings| strings.get(row));
            put_count(out, bytes.len());
            out.extend_from_slice(bytes);
        }
    }
}

fn write_list<O: OffsetSizeTrait>(array: &dyn Array, row: usize, null_key: u8, out: &mut Vec<u8>) {
    let list = array.as_list::<O>();
    write_items(
        list.values(),
        list.offsets()[row].as_usize()..list.offsets()[row + 1].as_usize(),
        null_key,
        out,
    );
}

fn write_list_view<O: OffsetSizeTrait>(
    array: &dyn Array,
    row: usize,
    null_key: u8,
    out: &mut Vec<u8>,
) {
    let list = array.as_list_view::<O>();
    write_items(list.values(), list_view_items(list, row), null_key, out);
}

/// Appends the number of a list's items, and then the fingerprint of each.
fn write_items(items: &dyn Array, rows: Range<usize>, null_key: u8, out: &mut Vec<u8>) {
    put_count(out, rows.len());
    rows.for_each(|row| write_value(items, row, null_key, out));
}
