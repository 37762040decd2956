//! Checks a stored column that this process did not encode.
//!
//! The checks themselves are in each encoding's reader, next to the code that relies on them.
//! Opening a column with [`Trust::Unknown`](crate::wire::Trust::Unknown) turns them on. This module
//! has [`TrustedColumn`] do that, and reports what was found.

use arrow_schema::DataType;

use super::decoder::{ColumnContent, ValueReader};
use super::encodings::Encoding;
use super::encodings::text::StringReader;
use super::format::StoredColumn;
use super::nested;
use super::trusted::TrustedColumn;
use crate::error::Result;

/// What [`validate`] found out about a valid column.
pub struct ValidatedColumn<'a> {
    /// The column, for a [`Decoder`](crate::Decoder) to open.
    pub column: TrustedColumn<'a>,
    /// The same as [`EncodedColumn::encoding`](crate::EncodedColumn::encoding) was when it was
    /// encoded.
    pub encoding: Encoding,
    /// The number of rows that its own validity marks as null. A row whose dictionary entry is null
    /// does not count.
    pub nulls: usize,
}

/// Checks all that a [`Decoder`](crate::Decoder) takes on [trust](crate#trust). If a column passes,
/// it opens, and any of its rows read as a valid array.
///
/// Numbers are not decoded, since any bits are a valid value of a numeric type. Nor is text whose
/// tokens are all ASCII, which is certain to be UTF-8.
///
/// # Errors
///
/// - [`Corrupt`](crate::ErrorKind::Corrupt) if the bytes are not a valid column of this type and
///   row count, or would take more memory to read than a segment may.
/// - [`InvalidInput`](crate::ErrorKind::InvalidInput) if the column [is plain](crate::is_plain) and
///   not 64-byte aligned.
pub fn validate<'a>(
    data_type: &'a DataType,
    rows: usize,
    stored: &StoredColumn,
) -> Result<ValidatedColumn<'a>> {
    let (column, decoder) = TrustedColumn::check(data_type, rows, stored)?;
    let encoded = match decoder.content {
        ColumnContent::Plain(array) => {
            return Ok(ValidatedColumn {
                column,
                encoding: Encoding::Plain,
                nulls: array.null_count(),
            });
        }
        ColumnContent::Encoded(encoded) => encoded,
    };
    // A column that is stored against another reports that encoding, and not its outermost. It is
    // the innermost layer of the column's integers.
    let ints = match &encoded.values {
        ValueReader::Numbers(ints) => Some(ints),
        ValueReader::Strings(StringReader::Dictionary(coded), _) => Some(&coded.codes),
        ValueReader::Strings(StringReader::Flat(_), _) => None,
        ValueReader::Nested(reader) => match &**reader {
            nested::NestedReader::Dictionary(_, keys) => Some(keys),
            _ => None,
        },
    };
    let innermost = ints.and_then(|ints| ints.layers().last()).map(|layer| layer.encoding);
    let relation = innermost.filter(|it| matches!(it, Encoding::Difference | Encoding::Lookup));
    let nulls = encoded.valid.map_or(0, |valid| rows - valid.count());
    Ok(ValidatedColumn { column, encoding: relation.unwrap_or(encoded.encoding), nulls })
}
