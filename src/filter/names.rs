//! Finding columns in a schema.

use super::expression::{Column, Reference};
use crate::arrow::schema::{Field, Schema};
use crate::error::{Error, ErrorKind, Result};
use std::cell::OnceCell;
use std::collections::HashMap;
use std::fmt::Display;

/// The columns of one schema.
pub(crate) struct ColumnResolver<'a> {
    schema: &'a Schema,
    /// What has the schema, for messages.
    owner: &'a dyn Display,
    /// `None` for a name that several have.
    positions: OnceCell<HashMap<&'a str, Option<usize>>>,
}

impl<'a> ColumnResolver<'a> {
    pub fn new(schema: &'a Schema, owner: &'a dyn Display) -> Self {
        Self { schema, owner, positions: OnceCell::new() }
    }

    pub(super) fn field(&self, position: usize) -> &'a Field {
        self.schema.field(position)
    }

    pub fn find(&self, column: &Column) -> Result<usize> {
        self.resolve(&column.0)
    }

    /// As [`find`](Self::find), for a column to `verb` by. A miss lists the names that there are.
    pub fn key(&self, column: &Column, verb: &str) -> Result<usize> {
        self.find(column).map_err(|error| match (&column.0, error.kind()) {
            (Reference::Named(name), ErrorKind::NotFound) => {
                let all = Vec::from_iter(self.schema.fields().iter().map(|field| field.name()));
                let why =
                    format!("cannot {verb} by {name:?}: there is no such column among {all:?}");
                Error::new(ErrorKind::NotFound, why)
            }
            (_, kind) => Error::new(kind, format!("cannot {verb}: {error}")),
        })
    }

    pub(super) fn resolve(&self, column: &Reference) -> Result<usize> {
        match column {
            Reference::Named(name) => self.named(name),
            Reference::Numbered(position) => self.numbered(*position),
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
