//! Which rows of an encoded column are null.
//!
//! ```text
//! u8        0 if no row is null, and otherwise 1
//! mask      the valid rows; absent if no row is null
//! ```
//!
//! This comes before the column's values. The encodings of the values are given the same mask, so
//! that they need not store anything for the null rows.

use std::sync::Arc;

use arrow_array::Array;

use super::ints::SearchOptions;
use super::mask::RowMask;
use crate::error::Result;
use crate::wire::{Cursor, corrupt};

/// Returns the valid rows of `array`, or `None` if no row is null.
pub fn of(array: &dyn Array) -> Option<RowMask> {
    array
        .nulls()
        .filter(|nulls| nulls.null_count() > 0)
        .map(|nulls| RowMask::from_bits(nulls.inner()))
}

/// Appends the validity of a column whose valid rows are `valid`, or are all its rows if `None`.
pub fn write(valid: Option<&RowMask>, search: SearchOptions, out: &mut Vec<u8>) {
    out.push(valid.is_some().into());
    if let Some(valid) = valid {
        valid.write(search, out);
    }
}

/// Reads the validity of a column of `rows` rows. Returns `None` if no row is null.
pub fn open(rows: usize, cursor: &mut Cursor) -> Result<Option<Arc<RowMask>>> {
    match cursor.byte()? {
        0 => Ok(None),
        1 => Ok(Some(RowMask::open(rows, cursor)?.into())),
        _ => Err(corrupt("its validity has an unknown form")),
    }
}
