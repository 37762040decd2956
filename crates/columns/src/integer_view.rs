//! Views a stored column as one integer for each row: its numbers, or its dictionary codes.
//!
//! [Cross-column encodings](crate::relations) work on these integers. Getting at them skips what a
//! full decoder would open, such as the strings of a dictionary, so reading a column costs little
//! more for having a base.

use std::sync::Arc;

use arrow_schema::DataType;

use super::encodings::dictionary::DictionaryHeader;
use super::encodings::ints::{self, IntList, ReadContext};
use super::encodings::mask::RowMask;
use super::encodings::{Encoding, validity};
use super::format::{StoredColumn, ValueKind};
use super::wire::{Cursor, Trust};
use crate::error::Result;

/// A stored column's integers, and its nulls.
pub(super) struct IntegerView {
    pub(super) ints: IntList,
    /// The rows that are not null. `None` if there are no nulls.
    pub(super) valid: Option<Arc<RowMask>>,
    /// Whether the integers stand for the column's values, and are not the codes of strings or the
    /// keys of an Arrow dictionary.
    pub(super) is_values: bool,
    /// The heap that opening took.
    pub(super) heap: usize,
}

impl IntegerView {
    /// Opens the integers of a column. `None` if it has none, as a plain column or a list does not.
    /// It is an error if the column has a base of its own.
    pub(super) fn open(
        data_type: &DataType,
        rows: usize,
        stored: &StoredColumn,
        trust: Trust,
    ) -> Result<Option<Self>> {
        let table = stored.table.as_ref();
        let mut cursor = Cursor::new(&stored.bytes, trust);
        let kind = ValueKind::read(&mut cursor)?;
        if kind == ValueKind::Plain {
            return Ok(None);
        }
        let valid = validity::open(rows, &mut cursor)?;
        let is_codes = kind != ValueKind::Numbers;
        if is_codes {
            // The codes come after their dictionary, which is skipped.
            match Encoding::read(&mut cursor)? {
                Encoding::Dictionary => drop(DictionaryHeader::read(rows, table, &mut cursor)?),
                Encoding::Nested if matches!(data_type, DataType::Dictionary(..)) => {
                    cursor.count()?;
                    cursor.length_prefixed()?;
                }
                _ => return Ok(None),
            }
        }
        // The shared table of a column of codes holds its dictionary, so the codes do not use it.
        let context =
            ReadContext { valid: valid.as_ref(), table: table.filter(|_| !is_codes), base: None };
        let ints = ints::open(rows, context, &mut cursor)?;
        Ok(Some(Self { ints, valid, is_values: !is_codes, heap: cursor.heap_bytes() }))
    }
}
