//! Which rows of an encoded piece are null.
//!
//! ```text
//! u8        0 if none is, and otherwise 1
//! mask      the valid rows, unless all are
//! ```

use std::sync::Arc;

use arrow_array::Array;

use super::ints::Search;
use super::mask::Mask;
use crate::error::Result;
use crate::wire::{Cursor, corrupt};

/// The valid rows, unless all are.
pub fn of(array: &dyn Array) -> Option<Mask> {
    array.nulls().filter(|nulls| nulls.null_count() > 0).map(|nulls| Mask::from_bits(nulls.inner()))
}

pub fn write(valid: Option<&Mask>, search: Search, out: &mut Vec<u8>) {
    out.push(valid.is_some().into());
    if let Some(valid) = valid {
        valid.write(search, out);
    }
}

pub fn open(rows: usize, cursor: &mut Cursor) -> Result<Option<Arc<Mask>>> {
    match cursor.byte()? {
        0 => Ok(None),
        1 => Ok(Some(Mask::open(rows, cursor)?.into())),
        _ => Err(corrupt("its validity has an unknown form")),
    }
}
