//! Comparing Arrow arrays of any type, value by value.

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, OffsetSizeTrait, downcast_dictionary_array, downcast_run_array,
};
use arrow_schema::DataType;
use std::sync::Arc;

/// Passes `found` through Arrow's full validation, and compares it bit for bit.
pub fn assert_same(found: &ArrayRef, expected: &ArrayRef) {
    found.to_data().validate_full().unwrap();
    assert_eq!((found.data_type(), found.len()), (expected.data_type(), expected.len()));
    if !found.data_type().is_nested()
        && found.as_any_dictionary_opt().is_none()
        && found == expected
    {
        return;
    }
    for row in 0..found.len() {
        assert!(same(found, row, expected, row), "row {row} of {}", found.data_type());
    }
}

/// Arrow's own equality does not cover every nesting of sliced runs, unions and list views.
pub fn same(a: &dyn Array, i: usize, b: &dyn Array, j: usize) -> bool {
    if a.is_null(i) || b.is_null(j) {
        return a.is_null(i) == b.is_null(j);
    }
    match (contents(a, i), contents(b, j)) {
        (Some((a_id, a)), Some((b_id, b))) => {
            let equal = |(a, b): (&ArrayRef, &ArrayRef)| {
                a.len() == b.len() && (0..a.len()).all(|row| same(a, row, b, row))
            };
            a_id == b_id && a.iter().zip(&b).all(equal)
        }
        _ => a.slice(i, 1) == b.slice(j, 1),
    }
}

/// The arrays within one row of a nested array, with its type id if it is a union.
fn contents(array: &dyn Array, row: usize) -> Option<(i8, Vec<ArrayRef>)> {
    fn items<O: OffsetSizeTrait>(array: &dyn Array, row: usize) -> ArrayRef {
        let list = array.as_list_opt::<O>().map(|list| list.value(row));
        list.unwrap_or_else(|| array.as_list_view::<O>().value(row))
    }
    let only = match array.data_type() {
        DataType::List(_) | DataType::ListView(_) => items::<i32>(array, row),
        DataType::LargeList(_) | DataType::LargeListView(_) => items::<i64>(array, row),
        DataType::FixedSizeList(..) => array.as_fixed_size_list().value(row),
        DataType::Map(..) => Arc::new(array.as_map().value(row)),
        DataType::Struct(_) => return Some((0, array.as_struct().slice(row, 1).into_parts().1)),
        DataType::Union(..) => {
            return Some((array.as_union().type_id(row), vec![array.as_union().value(row)]));
        }
        DataType::Dictionary(..) => downcast_dictionary_array!(
            array => array.values().slice(array.key(row)?, 1),
            _ => return None,
        ),
        _ => downcast_run_array!(
            array => array.values().slice(array.get_physical_index(row), 1),
            _ => return None,
        ),
    };
    Some((0, vec![only]))
}
