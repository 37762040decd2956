//! Which rows of an encoded piece are null.
//!
//! ```text
//! u8        0 if none is, and otherwise 1
//! mask      the valid rows, unless all are
//! ```

use std::sync::Arc;

use arrow_array::Array;

use super::ints::SearchOptions;
use super::mask::RowMask;
use crate::error::Result;
use crate::wire::{Cursor, corrupt};

/// The valid rows, unless all are.
pub fn of(array: &dyn Array) -> Option<RowMask> {
    array
        .nulls()
        .filter(|nulls| nulls.null_count() > 0)
        .map(|nulls| RowMask::from_bits(nulls.inner()))
}

pub fn write(valid: Option<&RowMask>, search: SearchOptions, out: &mut Vec<u8>) {
    out.push(valid.is_some().into());
    if let Some(valid) = valid {
        valid.write(search, out);
    }
}

pub fn open(rows: usize, cursor: &mut Cursor) -> Result<Option<Arc<RowMask>>> {
    match cursor.byte()? {
        0 => Ok(None),
        1 => Ok(Some(RowMask::open(rows, cursor)?.into())),
        _ => Err(corrupt("its validity has an unknown form")),
    }
}
