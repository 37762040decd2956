//! Finds the position of a [`Column`] in a schema, with errors that say what was searched.
//!
//! Filters, projections, and sort and group keys all name columns in this way. The first look-up by
//! name indexes the schema, so that many look-ups in a wide schema do not take quadratic time.

use super::expression::{Column, ColumnRef};
use crate::arrow::schema::{DataType, Field, Schema};
use crate::error::{Error, ErrorKind, Result};
use crate::flat_schema::FlatSchema;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::fmt::Display;
use std::hash::Hash;

/// The position of each name, or `None` for a name that several columns have.
type NameIndex<K> = OnceCell<HashMap<K, Option<usize>>>;

/// Finds columns in one schema, by name or by position.
pub(crate) struct ColumnResolver<'a> {
    schema: &'a Schema,
    /// If this is set, the fields of structs are found too, and positions are those of flat columns.
    flat: Option<&'a FlatSchema>,
    /// The table or the input that has the schema, as messages name it.
    owner: &'a dyn Display,
    columns: NameIndex<&'a str>,
    /// The fields of structs, by the position of their struct and their own name.
    fields: NameIndex<(usize, &'a str)>,
}

impl<'a> ColumnResolver<'a> {
    /// One that finds only whole columns.
    pub fn new(schema: &'a Schema, owner: &'a dyn Display) -> Self {
        Self { schema, flat: None, owner, columns: OnceCell::new(), fields: OnceCell::new() }
    }

    /// Has it find the columns of `flat`, which must be made from its schema.
    pub fn of_flat_columns(self, flat: &'a FlatSchema) -> Self {
        Self { flat: Some(flat), ..self }
    }

    /// The field at a position that it has found.
    pub(super) fn field(&self, position: usize) -> &'a Field {
        self.flat.map_or(self.schema, |flat| flat.stored()).field(position)
    }

    /// How messages name the column at a position that it has found.
    pub(super) fn name(&self, position: usize) -> String {
        self.flat.map_or_else(|| self.field(position).name().clone(), |flat| flat.name(position))
    }

    /// The column's position. Fails with [`ErrorKind::NotFound`] if there is no such column, and
    /// with [`ErrorKind::InvalidInput`] if several have its name, or it cannot be read by itself.
    pub fn find(&self, column: &Column) -> Result<usize> {
        let root = match &column.root {
            ColumnRef::Named(name) => self.named(name)?,
            ColumnRef::Numbered(position) => self.numbered(*position)?,
        };
        let position =
            column.path.iter().try_fold(root, |parent, name| self.child(parent, name))?;
        if self.flat.is_some_and(|flat| flat.hides_values(position)) {
            let name = self.name(position);
            let message = format!(
                "{name:?} is a union or is run-end encoded, so it cannot be null where its struct is. \
                 Read the whole struct."
            );
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(position)
    }

    /// Like [`find`](Self::find), for the key of an operation such as "sort" or "group". The
    /// message names that `verb`, and for an unknown name lists those that there are.
    pub fn key(&self, column: &Column, verb: &str) -> Result<usize> {
        self.find(column).map_err(|error| match (&column.root, error.kind()) {
            (ColumnRef::Named(name), ErrorKind::NotFound) => {
                let all = Vec::from_iter(self.schema.fields().iter().map(|field| field.name()));
                let why =
                    format!("cannot {verb} by {name:?}: there is no such column among {all:?}");
                Error::new(ErrorKind::NotFound, why)
            }
            (_, kind) => Error::new(kind, format!("cannot {verb}: {error}")),
        })
    }

    fn numbered(&self, position: usize) -> Result<usize> {
        let count = self.schema.fields().len();
        if position < count {
            return Ok(self.flat.map_or(position, |flat| flat.start_of(position)));
        }
        let message = format!("{} has no column {position}: it has {count}", self.owner);
        Err(Error::new(ErrorKind::NotFound, message))
    }

    fn named(&self, name: &str) -> Result<usize> {
        if let Some(found) = self.look_up(None, name) {
            return self.only_one(Some(found), name);
        }
        // Any dot may part two names or be within one, so each reading is tried.
        let mut readings = Vec::new();
        let mut to_try = vec![(None, name)];
        while let Some((parent, rest)) = to_try.pop() {
            readings.extend(self.look_up(parent, rest));
            for (dot, _) in rest.match_indices('.') {
                let found = self.look_up(parent, &rest[..dot]).flatten();
                to_try.extend(found.map(|found| (Some(found), &rest[dot + 1..])));
            }
        }
        self.only_one(if readings.len() > 1 { Some(None) } else { readings.pop() }, name)
    }

    /// The position of the field `name` of the struct at `parent`.
    fn child(&self, parent: usize, name: &str) -> Result<usize> {
        let parent_name = self.name(parent);
        let path = format!("{parent_name}.{name}");
        if self.flat.is_none() {
            let message =
                format!("{path:?} is a field within a column, and a whole column is needed here");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let data_type = self.field(parent).data_type();
        if !matches!(data_type, DataType::Struct(_)) {
            let message = format!(
                "{} has no column {path:?}: {parent_name:?} is {data_type}, not a struct",
                self.owner
            );
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        self.only_one(self.look_up(Some(parent), name), &path)
    }

    /// The entry of a [`NameIndex`] for a field of the struct at `parent`, or with `None` for a column of the schema.
    fn look_up(&self, parent: Option<usize>, name: &str) -> Option<Option<usize>> {
        let Some(parent) = parent else {
            let start_of = |column| self.flat.map_or(column, |flat| flat.start_of(column));
            let names = self.schema.fields().iter().map(|field| field.name().as_str());
            return self
                .columns
                .get_or_init(|| index(names.zip((0..).map(start_of))))
                .get(name)
                .copied();
        };
        let flat = self.flat?;
        let fields = (0..flat.stored().fields().len()).filter_map(|position| {
            Some(((flat.parent(position)?, flat.declared(position).name().as_str()), position))
        });
        self.fields.get_or_init(|| index(fields)).get(&(parent, name)).copied()
    }

    /// The position in an entry of a [`NameIndex`], or the error that says why there is none.
    fn only_one(&self, entry: Option<Option<usize>>, name: &str) -> Result<usize> {
        let owner = self.owner;
        match entry {
            Some(Some(position)) => Ok(position),
            Some(None) => Err(Error::new(
                ErrorKind::InvalidInput,
                format!("{owner} has several columns named {name:?}. Choose by index."),
            )),
            None => Err(Error::new(ErrorKind::NotFound, format!("{owner} has no column {name:?}"))),
        }
    }
}

fn index<K: Eq + Hash>(names: impl Iterator<Item = (K, usize)>) -> HashMap<K, Option<usize>> {
    let mut positions = HashMap::new();
    for (name, position) in names {
        positions.entry(name).and_modify(|found| *found = None).or_insert(Some(position));
    }
    positions
}
