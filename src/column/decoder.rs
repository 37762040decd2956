//! Reads ranges of rows from a piece.

use std::ops::Range;

use bytes::Bytes;

use super::encodings::validity::Validity;
use super::encodings::{Domain, plain};
use super::piece::Encoding;
use super::strings::Form;
use super::wire::{Cursor, corrupt};
use super::{numbers, strings, unchecked};
use crate::arrow::array::{Array, ArrayRef, make_array};
use crate::arrow::data::ArrayData;
use crate::arrow::schema::DataType;
use crate::error::{Error, ErrorKind, Result};

/// An open piece.
pub(crate) struct Decoder {
    rows: usize,
    content: Content,
}

enum Content {
    /// The whole column, over the piece's own bytes.
    Plain(ArrayRef),
    Encoded(Box<Encoded>),
}

struct Encoded {
    data_type: DataType,
    validity: Validity,
    values: Values,
}

enum Values {
    Numbers(numbers::Reader),
    Strings(strings::Reader, Form),
}

impl Decoder {
    /// Reads the piece's headers and tables, and none of its rows.
    ///
    /// `piece` must be 64-byte aligned, and either be what the encoder made for this type and row
    /// count or have passed [`validate`](super::validate) for them (S7): headers are checked, but
    /// offsets, codes and text are not.
    pub(crate) fn open(data_type: &DataType, rows: usize, piece: Bytes) -> Result<Self> {
        let mut cursor = Cursor::new(&piece);
        let encoding = read_encoding(&piece, &mut cursor)?;
        let content = if encoding == Encoding::Plain {
            Content::Plain(make_array(plain::read(data_type, rows, &mut cursor, plain::trusted)?))
        } else {
            Content::Encoded(Box::new(Encoded::open(encoding, data_type, rows, &mut cursor)?))
        };
        cursor.finish()?;
        Ok(Self { rows, content })
    }

    /// Any range works. One that starts at or after the end of the last is cheapest.
    pub(crate) fn read(&mut self, rows: Range<usize>) -> Result<ArrayRef> {
        if rows.start > rows.end || rows.end > self.rows {
            let message = format!("rows {rows:?} are not within a segment of {}", self.rows);
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        match &mut self.content {
            Content::Plain(array) if rows.len() == self.rows => Ok(array.clone()),
            Content::Plain(array) => Ok(array.slice(rows.start, rows.len())),
            Content::Encoded(encoded) => encoded.read(rows),
        }
    }

    /// The heap held between reads, which reading does not change.
    pub(crate) fn heap_bytes(&self) -> usize {
        match &self.content {
            Content::Plain(array) => plain::handle_bytes(array.data_type()),
            Content::Encoded(encoded) => {
                size_of::<Encoded>()
                    + match &encoded.values {
                        Values::Numbers(reader) => reader.heap_bytes(),
                        Values::Strings(reader, _) => reader.heap_bytes(),
                    }
            }
        }
    }
}

impl Encoded {
    fn open(
        encoding: Encoding,
        data_type: &DataType,
        rows: usize,
        cursor: &mut Cursor,
    ) -> Result<Self> {
        let form = read_domain(data_type, cursor)?;
        let validity = Validity::open(rows, cursor)?;
        let values = match form {
            Some(form) => {
                Values::Strings(strings::Reader::open(encoding, form, rows, cursor)?, form)
            }
            None => Values::Numbers(numbers::Reader::open(encoding, data_type, rows, cursor)?),
        };
        Ok(Self { data_type: data_type.clone(), validity, values })
    }

    fn read(&mut self, rows: Range<usize>) -> Result<ArrayRef> {
        let buffers = match &mut self.values {
            Values::Numbers(reader) => vec![reader.read(&self.data_type, rows.clone())],
            Values::Strings(reader, form) => reader.read(*form, rows.clone())?,
        };
        let parts = ArrayData::builder(self.data_type.clone())
            .len(rows.len())
            .nulls(self.validity.read(rows))
            .buffers(buffers)
            .align_buffers(true);
        Ok(make_array(unchecked::assemble(parts)))
    }
}

/// Reads the first byte of `piece`.
pub(super) fn read_encoding(piece: &[u8], cursor: &mut Cursor) -> Result<Encoding> {
    let encoding =
        Encoding::from_id(cursor.byte()?).ok_or_else(|| corrupt("its encoding is unknown"))?;
    if !piece.as_ptr().addr().is_multiple_of(plain::ALIGNMENT) {
        return Err(Error::new(ErrorKind::InvalidInput, "a stored column is not aligned"));
    }
    Ok(encoding)
}

/// Reads the second byte of an encoded piece: the form of its strings, or `None` for numbers.
pub(super) fn read_domain(data_type: &DataType, cursor: &mut Cursor) -> Result<Option<Form>> {
    let domain = cursor.byte()?;
    match Form::of(data_type) {
        Some(form) if domain == Domain::Strings as u8 => Ok(Some(form)),
        _ if domain == Domain::Numbers as u8 && numbers::covers(data_type) => Ok(None),
        _ => Err(corrupt("its encoding does not suit its type")),
    }
}
