//! About what the values of an array take, without the rest of any buffers that it shares with others.
//!
//! A dictionary counts as its values written out for each row.

use crate::list_items::ListItems;
use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use std::ops::Range;

pub fn bytes_of_rows(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| bytes_of_values(column)).sum()
}

pub fn bytes_of_values(array: &dyn Array) -> usize {
    if let Some(items) = ListItems::of(array) {
        return items.offsets_bytes + bytes_of_values(&items.own_items());
    }
    let views = size_of::<u128>() * array.len();
    match array.data_type() {
        DataType::Utf8View => views + array.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => views + array.as_binary_view().total_buffer_bytes_used(),
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|it| bytes_of_values(it)).sum()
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

/// Divides columns of these sizes into runs of neighbours. A run takes more than `max_bytes` only if it is one column.
pub fn columns_within(
    max_bytes: usize,
    sizes: impl IntoIterator<Item = usize>,
) -> Vec<Range<usize>> {
    let (mut runs, mut taken) = (Vec::<Range<usize>>::new(), 0);
    for (column, bytes) in sizes.into_iter().enumerate() {
        match runs.last_mut().filter(|_| taken + bytes <= max_bytes) {
            Some(run) => run.end += 1,
            None => {
                runs.push(column..column + 1);
                taken = 0;
            }
        }
        taken += bytes;
    }
    runs
}
