//! Checks a piece that this process did not encode.

use arrow_schema::DataType;

use super::decoder::{Content, Decoder, Values};
use super::encodings::Encoding;
use super::encodings::text::StringReader;
use super::format::StoredColumn;
use super::nested;
use super::wire::Trust;
use crate::error::Result;

/// What a valid piece turned out to be.
pub struct ValidatedColumn {
    pub encoding: Encoding,
    pub nulls: usize,
}

/// Checks all that a [`Decoder`] takes on trust (S7). If it passes, the piece opens and any of its
/// rows read as a valid array.
///
/// A plain piece must be 64-byte aligned. Numbers are not decoded, since any is a valid value of
/// any type, and nor are tokens that are all ASCII.
pub fn validate(
    data_type: &DataType,
    rows: usize,
    stored: &StoredColumn,
) -> Result<ValidatedColumn> {
    let encoded = match Decoder::open_as(data_type, rows, stored, Trust::Unknown)?.content {
        Content::Plain(array) => {
            return Ok(ValidatedColumn { encoding: Encoding::Plain, nulls: array.null_count() });
        }
        Content::Encoded(encoded) => encoded,
    };
    let ints = match &encoded.values {
        Values::Numbers(ints) => Some(ints),
        Values::Strings(StringReader::Dictionary(coded), _) => Some(&coded.codes),
        Values::Strings(StringReader::Flat(_), _) => None,
        Values::Nested(reader) => match &**reader {
            nested::Reader::Dictionary(_, keys) => Some(keys),
            _ => None,
        },
    };
    let innermost = ints.and_then(|ints| ints.layers().last()).map(|layer| layer.encoding);
    let relation = innermost.filter(|it| matches!(it, Encoding::Difference | Encoding::Lookup));
    let nulls = encoded.valid.map_or(0, |valid| rows - valid.count());
    Ok(ValidatedColumn { encoding: relation.unwrap_or(encoded.encoding), nulls })
}
