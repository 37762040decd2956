//! About what the values of an array take, without the rest of any buffers that it shares with others.
//!
//! A dictionary counts as its values written out for each row.

use datafusion::arrow::array::{Array, AsArray, OffsetSizeTrait, RecordBatch};
use datafusion::arrow::datatypes::DataType;

pub fn bytes_of_rows(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| bytes_of_values(column)).sum()
}

pub fn bytes_of_values(array: &dyn Array) -> usize {
    let views = size_of::<u128>() * array.len();
    match array.data_type() {
        DataType::Utf8View => views + array.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => views + array.as_binary_view().total_buffer_bytes_used(),
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|it| bytes_of_values(it)).sum()
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            bytes_of_lists(list.value_offsets(), list.values())
        }
        DataType::LargeList(_) => {
            let list = array.as_list::<i64>();
            bytes_of_lists(list.value_offsets(), list.values())
        }
        DataType::Map(..) => {
            bytes_of_lists(array.as_map().value_offsets(), array.as_map().entries())
        }
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            let values = dictionary.values();
            let mean_bytes = bytes_of_values(values).div_ceil(values.len().max(1));
            bytes_of_values(dictionary.keys()) + array.len() * mean_bytes
        }
        _ => array.to_data().get_slice_memory_size().unwrap_or(array.get_buffer_memory_size()),
    }
}

fn bytes_of_lists<Offset: OffsetSizeTrait>(offsets: &[Offset], items: &dyn Array) -> usize {
    let (first, end) = (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize());
    size_of_val(offsets) + bytes_of_values(&items.slice(first, end - first))
}
