//! Picking rows out of arrays of the few types that Arrow's `filter` and `take` get wrong.

use crate::arrow::array::ArrayRef;
use crate::arrow::schema::{DataType, Field};
use crate::error::Result;
use forebay_columns::Staging;
use std::{ops::Range, slice};

/// Whether the type has values of no width, which the kernels lose count of, or run ends so narrow
/// that repeats overflow them, where the kernels panic.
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

/// These ranges of the array, end to end. It is slower than the kernels.
pub(super) fn ranges(
    array: &ArrayRef,
    ranges: impl Iterator<Item = Range<usize>>,
) -> Result<ArrayRef> {
    let mut staging = Staging::new(&vec![Field::new("", array.data_type().clone(), true)].into());
    for range in ranges {
        staging.push(slice::from_ref(array), range)?;
    }
    Ok(staging.take()?.next().expect("one column was staged")?)
}
