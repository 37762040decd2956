//! A piece as one integer for each row: its numbers, or the codes of its entries. This is what
//! another column is stored against.

use std::sync::Arc;

use arrow_schema::DataType;

use super::encodings::dictionary::DictionaryHeader;
use super::encodings::ints::{self, IntList, ReadContext};
use super::encodings::mask::RowMask;
use super::encodings::{Encoding, validity};
use super::format::{StoredColumn, ValueKind};
use super::wire::{Cursor, Trust};
use crate::error::Result;

pub(super) struct Image {
    pub(super) ints: IntList,
    pub(super) valid: Option<Arc<RowMask>>,
    /// Whether the integers are the column's values.
    pub(super) direct: bool,
    pub(super) heap: usize,
}

impl Image {
    /// `None` for a piece that has no such integers. One that has a base is an error.
    pub(super) fn open(
        data_type: &DataType,
        rows: usize,
        stored: &StoredColumn,
        trust: Trust,
    ) -> Result<Option<Self>> {
        let (piece, table) = (&stored.bytes, stored.table.as_ref());
        let mut cursor = Cursor::new(piece, trust);
        let domain = ValueKind::read(&mut cursor)?;
        if domain == ValueKind::Plain {
            return Ok(None);
        }
        let valid = validity::open(rows, &mut cursor)?;
        let coded = domain != ValueKind::Numbers;
        match if coded { Some(Encoding::read(&mut cursor)?) } else { None } {
            None => {}
            Some(Encoding::Dictionary) => drop(DictionaryHeader::read(rows, table, &mut cursor)?),
            Some(Encoding::Nested) if matches!(data_type, DataType::Dictionary(..)) => {
                cursor.count().and_then(|_| cursor.length_prefixed())?;
            }
            Some(_) => return Ok(None),
        }
        let context =
            ReadContext { valid: valid.as_ref(), table: table.filter(|_| !coded), base: None };
        let ints = ints::open(rows, context, &mut cursor)?;
        Ok(Some(Self { ints, valid, direct: !coded, heap: cursor.heap_bytes() }))
    }
}
