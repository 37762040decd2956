//! The columns of a table's text files, as far as the values seen so far show them.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use arrow_schema::{DataType, Field, Fields};
use indexmap::IndexMap;

use super::value_types::ValueTypes;

/// The most columns and nested fields. Objects whose keys are data would make one for each key, and
/// every row would then cost as much as all of them.
const MAX_FIELDS: usize = 50_000;

/// The top-level columns.
#[derive(Default)]
pub struct Columns {
    pub root: Object,
    /// The fields of `root`, and of all the objects within it.
    pub count: usize,
}

/// Fields by name, in the order in which they first appeared.
#[derive(Default)]
pub struct Object(pub IndexMap<String, Shape>);

/// What one column or nested field holds.
#[derive(Default)]
pub enum Shape {
    #[default]
    OnlyNulls,
    Scalar(ValueTypes),
    List(Box<Shape>),
    Object(Object),
}

impl Columns {
    /// Returns the types of the columns with these names, which must all differ, in that order.
    pub fn scalars_named(&mut self, names: &[String]) -> Result<Vec<&mut ValueTypes>> {
        for name in names {
            self.root.position_of(name, &mut self.count)?;
        }
        let mut shapes: HashMap<_, _> = self.root.0.iter_mut().collect();
        let scalars = names.iter().map(|name| {
            let shape = shapes.remove(name).expect("it was added above");
            shape.as_scalar().with_context(|| format!("column {name:?}"))
        });
        scalars.collect()
    }

    pub fn fields(&self) -> Fields {
        self.root.fields()
    }

    /// Returns the fields of these columns, which must exist.
    pub fn fields_named(&self, names: &[String]) -> Fields {
        names.iter().map(|name| self.root.0[name].field(name)).collect()
    }
}

impl Object {
    /// Returns where the field `name` is. A new one is added, and counted in `count`.
    pub fn position_of(&mut self, name: &str, count: &mut usize) -> Result<usize> {
        if let Some(position) = self.0.get_index_of(name) {
            return Ok(position);
        }
        *count += 1;
        ensure!(*count <= MAX_FIELDS, "there are more than {MAX_FIELDS} columns and nested fields");
        Ok(self.0.insert_full(name.to_owned(), Shape::OnlyNulls).0)
    }

    pub fn name(&self, position: usize) -> &str {
        self.0.get_index(position).expect("the field exists").0
    }

    fn fields(&self) -> Fields {
        self.0.iter().map(|(name, shape)| shape.field(name)).collect()
    }
}

impl Shape {
    pub fn as_scalar(&mut self) -> Result<&mut ValueTypes> {
        match self.or_insert(|| Self::Scalar(ValueTypes::default())) {
            Self::Scalar(types) => Ok(types),
            other => other.conflict("a single value"),
        }
    }

    pub fn as_list(&mut self) -> Result<&mut Shape> {
        match self.or_insert(|| Self::List(Box::default())) {
            Self::List(items) => Ok(items),
            other => other.conflict("a list"),
        }
    }

    pub fn as_object(&mut self) -> Result<&mut Object> {
        match self.or_insert(|| Self::Object(Object::default())) {
            Self::Object(object) => Ok(object),
            other => other.conflict("an object"),
        }
    }

    fn or_insert(&mut self, shape: impl FnOnce() -> Self) -> &mut Self {
        if matches!(self, Self::OnlyNulls) {
            *self = shape();
        }
        self
    }

    fn conflict<T>(&self, found: &str) -> Result<T> {
        let earlier = match self {
            Self::OnlyNulls | Self::Scalar(_) => "a single value",
            Self::List(_) => "a list",
            Self::Object(_) => "an object",
        };
        bail!("it is {found} here, and {earlier} in an earlier row or file")
    }

    fn field(&self, name: &str) -> Field {
        let data_type = match self {
            Self::OnlyNulls => DataType::Null,
            Self::Scalar(types) => types.narrowest(),
            Self::List(items) => {
                DataType::List(Arc::new(items.field(Field::LIST_FIELD_DEFAULT_NAME)))
            }
            Self::Object(object) => DataType::Struct(object.fields()),
        };
        Field::new(name, data_type, true)
    }
}
