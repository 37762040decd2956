//! A piece as one integer for each row: its numbers, or the codes of its entries. This is what
//! another column is stored against.

use std::sync::Arc;

use super::encodings::dictionary::Header;
use super::encodings::ints::{self, Context, Node};
use super::encodings::mask::Mask;
use super::encodings::{Encoding, validity};
use super::piece::{Domain, Stored};
use super::wire::{Cursor, Trust};
use crate::arrow::schema::DataType;
use crate::error::Result;

pub(super) struct Image {
    pub(super) ints: Node,
    pub(super) valid: Option<Arc<Mask>>,
    /// Whether the integers are the column's values.
    pub(super) direct: bool,
    pub(super) heap: usize,
}

impl Image {
    /// `None` for a piece that has no such integers. One that has a base is an error.
    pub(super) fn open(
        data_type: &DataType,
        rows: usize,
        stored: &Stored,
        trust: Trust,
    ) -> Result<Option<Self>> {
        let (piece, table) = (&stored.piece, stored.table.as_ref());
        let mut cursor = Cursor::new(piece, trust);
        let domain = Domain::read(&mut cursor)?;
        if domain == Domain::Plain {
            return Ok(None);
        }
        let valid = validity::open(rows, &mut cursor)?;
        let coded = domain != Domain::Numbers;
        match if coded { Some(Encoding::read(&mut cursor)?) } else { None } {
            None => {}
            Some(Encoding::Dictionary) => drop(Header::read(rows, table, &mut cursor)?),
            Some(Encoding::Nested) if matches!(data_type, DataType::Dictionary(..)) => {
                cursor.count().and_then(|_| cursor.run())?;
            }
            Some(_) => return Ok(None),
        }
        let context =
            Context { valid: valid.as_ref(), table: table.filter(|_| !coded), base: None };
        let ints = ints::open(rows, context, &mut cursor)?;
        Ok(Some(Self { ints, valid, direct: !coded, heap: cursor.heap_bytes() }))
    }
}
