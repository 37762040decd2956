//! Finds the position of a [`Column`] in a schema, with errors that say what was searched.
//!
//! Filters, projections, and sort and group keys all name columns in this way. The first look-up by
//! name indexes the schema, so that many look-ups in a wide schema do not take quadratic time.

use super::expression::{Column, ColumnRef};
use crate::arrow::schema::{Field, Schema};
use crate::error::{Error, ErrorKind, Result};
use std::cell::OnceCell;
use std::collections::HashMap;
use std::fmt::Display;

/// Finds columns in one schema, by name or by position.
pub(crate) struct ColumnResolver<'a> {
    schema: &'a Schema,
    /// The table or the input that has the schema, as messages name it.
    owner: &'a dyn Display,
    /// The position of each name, or `None` for a name that several columns have.
    positions: OnceCell<HashMap<&'a str, Option<usize>>>,
}

impl<'a> ColumnResolver<'a> {
    pub fn new(schema: &'a Schema, owner: &'a dyn Display) -> Self {
        Self { schema, owner, positions: OnceCell::new() }
    }

    pub(super) fn field(&self, position: usize) -> &'a Field {
        self.schema.field(position)
    }

    /// The column's position. Fails with [`ErrorKind::NotFound`] if there is no such column, and
    /// with [`ErrorKind::InvalidInput`] if several have its name.
    pub fn find(&self, column: &Column) -> Result<usize> {
        self.resolve(&column.0)
    }

    /// Like [`find`](Self::find), for the key of an operation such as "sort" or "group". The
    /// message names that `verb`, and for an unknown name lists those that there are.
    pub fn key(&self, column: &Column, verb: &str) -> Result<usize> {
        self.find(column).map_err(|error| match (&column.0, error.kind()) {
            (ColumnRef::Named(name), ErrorKind::NotFound) => {
                let all = Vec::from_iter(self.schema.fields().iter().map(|field| field.name()));
                let why =
                    format!("cannot {verb} by {name:?}: there is no such column among {all:?}");
                Error::new(ErrorKind::NotFound, why)
            }
            (_, kind) => Error::new(kind, format!("cannot {verb}: {error}")),
        })
    }

    pub(super) fn resolve(&self, column: &ColumnRef) -> Result<usize> {
        match column {
            ColumnRef::Named(name) => self.named(name),
            ColumnRef::Numbered(position) => self.numbered(*position),
        }
    }

    fn numbered(&self, position: usize) -> Result<usize> {
        let count = self.schema.fields().len();
        if position < count {
            return Ok(position);
        }
        let message = format!("{} has no column {position}: it has {count}", self.owner);
        Err(Error::new(ErrorKind::NotFound, message))
    }

    fn named(&self, name: &str) -> Result<usize> {
        let positions = self.positions.get_or_init(|| {
            let mut positions = HashMap::new();
            for (position, field) in self.schema.fields().iter().enumerate() {
                let entry = positions.entry(field.name().as_str());
                entry.and_modify(|found| *found = None).or_insert(Some(position));
            }
            positions
        });
        let owner = self.owner;
        match positions.get(name) {
            Some(Some(position)) => Ok(*position),
            Some(None) => Err(Error::new(
                ErrorKind::InvalidInput,
                format!("{owner} has several columns named {name:?}. Choose by index."),
            )),
            None => Err(Error::new(ErrorKind::NotFound, format!("{owner} has no column {name:?}"))),
        }
    }
}
