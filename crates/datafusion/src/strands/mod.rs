//! Takes nested columns apart and puts them together, so that Parquet can be read and written a few leaves at a time.
//!
//! A *leaf* is a column as Parquet stores it: each field of a struct is one, within lists and maps too. A *strand* is the
//! least part of a column that is an array by itself: one leaf, with the structs and lists around it and the keys of any maps that it is in.

mod joining;
mod required_nulls;
mod splitting;

pub use joining::joined_columns;
pub use required_nulls::with_valid_nulls;
pub use splitting::split_columns;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};

/// How many leaves these fields have.
pub fn leaf_columns(fields: &[FieldRef]) -> usize {
    let schema = Schema::new(fields);
    let is_leaf = |field: &&Field| !field.data_type().is_nested();
    schema.flattened_fields().into_iter().filter(is_leaf).count()
}

/// The items of a list, or the values of a map, which may have several strands. `None` for any other type.
pub fn divisible_items(data_type: &DataType) -> Option<&FieldRef> {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            Some(item)
        }
        DataType::Map(entries, _) => match entries.data_type() {
            DataType::Struct(key_and_value) => key_and_value.last(),
            _ => None,
        },
        _ => None,
    }
}

/// How many strands a column of this type has.
fn strand_count(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(fields) => fields.iter().map(|it| strand_count(it.data_type())).sum(),
        other => divisible_items(other).map_or(1, |items| strand_count(items.data_type())),
    }
}
