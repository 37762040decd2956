//! Finding columns in a schema.

use crate::arrow::schema::{Field, Schema};
use crate::error::{Error, ErrorKind, Result};
use std::cell::OnceCell;
use std::collections::HashMap;
use std::fmt::Display;

/// The columns of one schema.
pub(crate) struct Names<'a> {
    schema: &'a Schema,
    /// What has the schema, for messages.
    owner: &'a dyn Display,
    /// `None` for a name that several have.
    positions: OnceCell<HashMap<&'a str, Option<usize>>>,
}

impl<'a> Names<'a> {
    pub fn new(schema: &'a Schema, owner: &'a dyn Display) -> Self {
        Self { schema, owner, positions: OnceCell::new() }
    }

    pub(super) fn field(&self, position: usize) -> &'a Field {
        self.schema.field(position)
    }

    pub fn numbered(&self, position: usize) -> Result<usize> {
        let count = self.schema.fields().len();
        if position < count {
            return Ok(position);
        }
        let message = format!("{} has no column {position}: it has {count}", self.owner);
        Err(Error::new(ErrorKind::NotFound, message))
    }

    pub fn named(&self, name: &str) -> Result<usize> {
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
