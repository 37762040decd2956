//! Selecting rows from arrays of the few types that Arrow's `filter` and `take` kernels get wrong.
//!
//! The kernels lose count of values that have no width, and panic when repeated rows overflow
//! 16-bit run ends. A filtered scan or a fetch asks [`is_needed`] for each column, and for those
//! types copies the rows through staging instead, which handles every type.

use crate::arrow::array::ArrayRef;
use crate::arrow::schema::{DataType, Field};
use crate::error::Result;
use forebay_columns::Staging;
use std::{ops::Range, slice};

/// Whether the kernels cannot be trusted with this type, or with any type nested in it.
pub(super) fn is_needed(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        FixedSizeBinary(0) | FixedSizeList(_, 0) => true,
        RunEndEncoded(ends, _) if *ends.data_type() == Int16 => true,
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _)
        | Map(item, _)
        | RunEndEncoded(_, item) => is_needed(item.data_type()),
        Struct(fields) => fields.iter().any(|field| is_needed(field.data_type())),
        Union(fields, _) => fields.iter().any(|(_, field)| is_needed(field.data_type())),
        _ => false,
    }
}

/// Copies these ranges of the array's rows, end to end, into a new array. They may come in any
/// order and may repeat. This is slower than the kernels.
pub(super) fn concat_ranges(
    array: &ArrayRef,
    ranges: impl Iterator<Item = Range<usize>>,
) -> Result<ArrayRef> {
    let mut staging = Staging::new(&vec![Field::new("", array.data_type().clone(), true)].into());
    for range in ranges {
        staging.push(slice::from_ref(array), range)?;
    }
    Ok(staging.take().next().expect("one column was staged")?)
}
