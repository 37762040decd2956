//! Which rows of an encoded piece are null.
//!
//! ```text
//! count     of nulls
//! bytes     Arrow's validity bitmap, unless no row or every row is null
//! ```

use std::ops::Range;

use bytes::Bytes;

use crate::arrow::array::Array;
use crate::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use crate::column::wire::{Cursor, corrupt, count_bytes, ensure, put_count};
use crate::error::Result;

fn bitmap(array: &dyn Array) -> Option<&NullBuffer> {
    array.nulls().filter(|nulls| (1..nulls.len()).contains(&nulls.null_count()))
}

pub fn size(array: &dyn Array) -> usize {
    count_bytes(array.null_count()) + bitmap(array).map_or(0, |nulls| nulls.len().div_ceil(8))
}

/// A bitmap that starts within a byte is shifted in a copy.
pub fn scratch_bound(rows: usize) -> usize {
    rows / 4 + 256
}

pub fn write(array: &dyn Array, out: &mut Vec<u8>) {
    put_count(out, array.null_count());
    if let Some(nulls) = bitmap(array) {
        out.extend_from_slice(&nulls.inner().sliced()[..nulls.len().div_ceil(8)]);
    }
}

pub enum Validity {
    AllValid,
    AllNull,
    Bitmap(Bytes),
}

impl Validity {
    pub fn open(rows: usize, cursor: &mut Cursor) -> Result<Self> {
        match cursor.count()? {
            0 => Ok(Self::AllValid),
            nulls if nulls == rows => Ok(Self::AllNull),
            nulls if nulls < rows => cursor.bytes(rows.div_ceil(8)).map(Self::Bitmap),
            _ => Err(corrupt("it has more nulls than rows")),
        }
    }

    /// Moves past the validity, and returns its count of nulls if the bitmap agrees.
    pub fn validate(rows: usize, cursor: &mut Cursor) -> Result<usize> {
        let stated = cursor.clone().count()?;
        let found = Self::open(rows, cursor)?.read(0..rows).map_or(0, |nulls| nulls.null_count());
        ensure(found == stated, "its count of nulls does not match its bitmap").map(|()| found)
    }

    pub fn read(&self, rows: Range<usize>) -> Option<NullBuffer> {
        match self {
            Self::AllValid => None,
            Self::AllNull => Some(NullBuffer::new_null(rows.len())),
            Self::Bitmap(bitmap) => {
                let copy = Buffer::from(&bitmap[rows.start / 8..rows.end.div_ceil(8)]);
                Some(BooleanBuffer::new(copy, rows.start % 8, rows.len()).into())
            }
        }
    }
}
