//! Dictionaries and runs, whose rows stand for the entries of another array.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, downcast_dictionary_array, downcast_run_array};
use arrow_buffer::ArrowNativeType;
use arrow_schema::DataType;

/// The type of a column's values, under any dictionaries and runs.
pub fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => value_type(values),
        DataType::RunEndEncoded(_, values) => value_type(values.data_type()),
        other => other,
    }
}

/// The array that the rows point into, if they do.
pub fn entries(array: &dyn Array) -> Option<&ArrayRef> {
    downcast_run_array!(
        array => Some(array.values()),
        _ => array.as_any_dictionary_opt().map(|array| array.values()),
    )
}

/// Shows `each` every row, in order, with its entry. That of a null row may be out of range.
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
                    run += usize::from(ends.values()[run].as_usize() <= ends.offset() + row);
                    each(row, run);
                }
            },
            _ => {},
        ),
    )
}
