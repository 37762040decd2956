//! Dictionary and run-end encoded arrays, seen alike.
//!
//! In both, each row stands for an *entry* of another array, which holds the values. Statistics and
//! predicates work on those entries, and use the functions here to get from rows to entries.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, downcast_dictionary_array, downcast_run_array};
use arrow_buffer::ArrowNativeType;
use arrow_schema::DataType;

/// The type of a column's values, beneath any dictionaries and run-end encodings.
pub fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => value_type(values),
        DataType::RunEndEncoded(_, values) => value_type(values.data_type()),
        other => other,
    }
}

/// The values of a dictionary or a run-end encoded array. `None` for any other array.
pub fn entries(array: &dyn Array) -> Option<&ArrayRef> {
    downcast_run_array!(
        array => Some(array.values()),
        _ => array.as_any_dictionary_opt().map(|array| array.values()),
    )
}

/// Calls `each` with every row, in order, and the position of its value among the array's
/// [`entries`]. The position of a null row may be out of range. It does nothing for an array that
/// has no entries.
pub fn for_each_entry(array: &dyn Array, mut each: impl FnMut(usize, usize)) {
    downcast_dictionary_array!(
        array => {
            let keys = array.keys().values().iter();
            keys.enumerate().for_each(|(row, key)| each(row, key.as_usize()));
        },
        _ => downcast_run_array!(
            array => {
                let ends = array.run_ends();
                let mut run = ends.get_start_physical_index();
                for row in 0..ends.len() {
                    // No run is empty, so the next row is in this run or in the next.
                    run += usize::from(ends.values()[run].as_usize() <= ends.offset() + row);
                    each(row, run);
                }
            },
            _ => {},
        ),
    )
}
