//! The proof that a stored column is safe to decode.
//!
//! A decoder builds arrays without Arrow's validation, so it opens only a [`TrustedColumn`]. The
//! fields are private to this file, which therefore has every way to make one: by encoding an
//! array, by validating bytes, or on the word of an `unsafe` caller (S7 in `SAFETY.md`).

#![allow(unsafe_code)]

use arrow_array::Array;
use arrow_schema::DataType;

use super::conformity::has_sound_unions;
use super::decoder::Decoder;
use super::encoder::{Encoder, SearchEffort};
use super::format::{StoredColumn, aligned_copy};
use super::wire::Trust;
use crate::error::{Error, ErrorKind, Result};

/// A stored column, with a type and a row count that it is known to be valid for. It is what a
/// [`Decoder`] opens.
///
/// Get one from [`encode`](Self::encode), from [`validate`](crate::validate), or from
/// [`new_unchecked`](Self::new_unchecked). Safe code cannot make one from any other bytes:
///
/// ```compile_fail,E0133
/// # use forebay_columns::{TrustedColumn, aligned_copy};
/// let bytes = aligned_copy(&[0]);
/// TrustedColumn::new_unchecked(&arrow_schema::DataType::Utf8, 1, bytes.into());
/// ```
#[derive(Clone)]
pub struct TrustedColumn<'a> {
    data_type: &'a DataType,
    rows: usize,
    stored: StoredColumn,
}

impl<'a> TrustedColumn<'a> {
    /// Encodes an array on its own, with no shared table and no base, and copies the bytes to the
    /// heap.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::TypeMismatch`] if the array fails [`has_sound_unions`].
    pub fn encode(array: &'a dyn Array, effort: SearchEffort) -> Result<Self> {
        if !has_sound_unions(array) {
            let message = "the array has a union whose child is unlike its field";
            return Err(Error::new(ErrorKind::TypeMismatch, message));
        }
        // The encoder is new, since a used one may hold dictionary entries of another type.
        let more_segments = false;
        let encoded = Encoder::default().encode(array, effort, more_segments);
        let bytes = aligned_copy(&encoded.parts().collect::<Vec<_>>().concat());
        let stored = StoredColumn { bytes, table: encoded.table, base: None };
        Ok(Self { data_type: array.data_type(), rows: array.len(), stored })
    }

    /// Trusts a column that the caller has kept since it was encoded or validated. This reads none
    /// of its bytes.
    ///
    /// # Safety
    ///
    /// One of these must hold. Otherwise a decoder may make an invalid array, and to read that is
    /// undefined behaviour.
    ///
    /// - [`validate`](crate::validate) has passed the same bytes, shared table and base, for this
    ///   type and row count.
    /// - `stored` has the unchanged bytes and shared table of an
    ///   [`EncodedColumn`](crate::EncodedColumn), and those of its base with the base's type. Also:
    ///   - each was made from an array that has its type, has `rows` rows, and passes
    ///     [`has_sound_unions`], as every array from [`Staging`](crate::Staging) does;
    ///   - an [`Encoder`] that made one had been given arrays of no other type;
    ///   - a [`CrossColumnEncoder`](crate::CrossColumnEncoder) that was applied to them was given
    ///     the columns of one segment, with their own fields and row count.
    #[inline]
    pub unsafe fn new_unchecked(
        data_type: &'a DataType,
        rows: usize,
        stored: StoredColumn,
    ) -> Self {
        Self { data_type, rows, stored }
    }

    /// Opens a column with every check, and trusts it if it passes. Also returns the decoder that
    /// made the checks.
    pub(super) fn check(
        data_type: &'a DataType,
        rows: usize,
        stored: &StoredColumn,
    ) -> Result<(Self, Decoder)> {
        let decoder = Decoder::open_as(data_type, rows, stored, Trust::Unknown)?;
        Ok((Self { data_type, rows, stored: stored.clone() }, decoder))
    }

    /// The type that the column is valid for.
    pub fn data_type(&self) -> &'a DataType {
        self.data_type
    }

    /// The number of rows that the column is valid for.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The column's bytes, with its shared table and its base.
    pub fn stored(&self) -> &StoredColumn {
        &self.stored
    }
}
