//! Checks a piece that this process did not encode.

use bytes::Bytes;

use super::decoder::{read_domain, read_encoding};
use super::encodings::plain;
use super::encodings::validity::Validity;
use super::piece::Encoding;
use super::strings::Rules;
use super::wire::Cursor;
use super::{numbers, strings};
use crate::arrow::schema::DataType;
use crate::error::Result;

/// What a valid piece turned out to be.
pub(crate) struct Valid {
    pub(crate) encoding: Encoding,
    pub(crate) nulls: usize,
}

/// Checks all that a [`Decoder`](super::Decoder) takes on trust (S7). If it passes, the piece opens
/// and any range of it reads as a valid array.
///
/// `piece` must be 64-byte aligned. The caller bounds `rows`, since a constant piece is valid for
/// any number. Takes a few bytes of heap a row, and decodes only tokens that are not ASCII.
pub(crate) fn validate(data_type: &DataType, rows: usize, piece: &Bytes) -> Result<Valid> {
    let mut cursor = Cursor::new(piece);
    let encoding = read_encoding(piece, &mut cursor)?;
    let nulls = if encoding == Encoding::Plain {
        plain::read(data_type, rows, &mut cursor, plain::checked)?.null_count()
    } else {
        let form = read_domain(data_type, &mut cursor)?;
        let nulls = Validity::validate(rows, &mut cursor)?;
        match form {
            Some(form) => {
                let rules = Rules::new(data_type, form, piece.len());
                strings::validate(encoding, rules, rows, &mut cursor)?;
            }
            None => numbers::Reader::open(encoding, data_type, rows, &mut cursor)?.validate()?,
        }
        nulls
    };
    cursor.finish()?;
    Ok(Valid { encoding, nulls })
}
