//! Keys that hold a map or a union, in a form that Forebay's sorter takes.
//!
//! The library gives those types no order. DataFusion groups and merges them by Arrow's row format,
//! so such a key is replaced with its bytes in that format.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::error::Result;
use forebay::buffer::SortKey;
use std::{slice, sync::Arc};

/// `key` itself if the sorter takes its type. Otherwise binary values that are never null, and whose
/// ascending order is the one that `options` ask for.
pub fn in_sortable_form(key: ArrayRef, options: SortOptions) -> Result<ArrayRef> {
    if SortKey::supports(key.data_type()) {
        return Ok(key);
    }
    let field = SortField::new_with_options(key.data_type().clone(), options);
    let rows = RowConverter::new(vec![field])?.convert_columns(slice::from_ref(&key))?;
    Ok(Arc::new(rows.try_into_binary()?))
}
