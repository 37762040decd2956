//! A schema in which every field of a struct is a column of its own.
//!
//! A table stores its rows in this form, so a scan can load one field of a struct and skip segments
//! by that field's statistics. A struct becomes a column that has only its nulls, followed by the
//! columns of its fields:
//!
//! ```text
//! id, a { b { c, d }, e }    ->    id, a, a.b, a.b.c, a.b.d, a.e
//! ```
//!
//! A field's column is also null wherever a struct around it is, so it can be read and tested by
//! itself. A struct within a list, a map, a union or a dictionary stays inside that column.

use crate::arrow::array::{Array, ArrayRef, BooleanArray, StructArray, cast::AsArray, make_array};
use crate::arrow::buffer::{BooleanBuffer, NullBuffer};
use crate::arrow::schema::{ArrowError, DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use crate::arrow::select::nullif::nullif;
use std::sync::Arc;
use std::{iter, ops::Range};

/// The *flat columns* of a schema, which are numbered in the order shown above.
///
/// A small table can have hundreds, and is charged for this. So it shares the schema's fields, and
/// works out names such as `a.b.c` only when they are asked for.
pub(crate) struct FlatSchema {
    stored: SchemaRef,
    /// One for each flat column. It is empty if the schema has no struct, and so is flat already.
    nodes: Vec<Node>,
    /// The flat column at which each of the schema's columns starts. It is empty if `nodes` is.
    starts: Vec<usize>,
}

struct Node {
    /// As its struct or its schema declares it.
    declared: FieldRef,
    /// The flat column of the struct that it is in.
    parent: Option<u32>,
    /// The flat column after its own and those of its fields.
    end: u32,
    /// Whether it or any struct around it is nullable.
    is_nullable: bool,
}

impl FlatSchema {
    pub fn new(schema: &SchemaRef) -> Self {
        let mut flat = Self { stored: schema.clone(), nodes: Vec::new(), starts: Vec::new() };
        if schema.fields().iter().all(|field| struct_fields(field).is_none()) {
            return flat;
        }
        flat.starts.reserve_exact(schema.fields().len());
        for field in schema.fields() {
            flat.starts.push(flat.nodes.len());
            flat.add(field, None);
        }
        flat.nodes.shrink_to_fit();
        let only_nulls = Arc::new(Field::new("struct", DataType::Struct(Fields::empty()), true));
        let stored = flat.nodes.iter().map(|Node { declared, .. }| match struct_fields(declared) {
            Some(_) => only_nulls.clone(),
            None => declared.clone(),
        });
        flat.stored = Arc::new(Schema::new(Fields::from_iter(stored)));
        flat
    }

    fn add(&mut self, declared: &FieldRef, parent: Option<usize>) {
        let position = self.nodes.len();
        self.nodes.push(Node {
            declared: declared.clone(),
            parent: parent.map(|parent| parent as u32),
            end: 0,
            is_nullable: declared.is_nullable() || parent.is_some_and(|it| self.is_nullable(it)),
        });
        for child in struct_fields(declared).into_iter().flatten() {
            self.add(child, Some(position));
        }
        self.nodes[position].end = self.nodes.len() as u32;
    }

    /// A field with the type of each flat column, in which a struct has no fields. For the rest, see
    /// [`name`](Self::name) and [`is_nullable`](Self::is_nullable).
    pub fn stored(&self) -> &SchemaRef {
        &self.stored
    }

    /// The path of a flat column, as in `a.b.c`.
    pub fn name(&self, column: usize) -> String {
        let columns = iter::successors(Some(column), |&column| self.parent(column));
        let mut names = Vec::from_iter(columns.map(|column| self.declared(column).name().as_str()));
        names.reverse();
        names.join(".")
    }

    pub fn is_nullable(&self, column: usize) -> bool {
        self.nodes
            .get(column)
            .map_or_else(|| self.declared(column).is_nullable(), |it| it.is_nullable)
    }

    pub fn has_structs(&self) -> bool {
        !self.nodes.is_empty()
    }

    /// The heap that it keeps alive, beside the schema that it was made from.
    pub fn heap_bytes(&self) -> usize {
        if !self.has_structs() {
            return 0;
        }
        size_of::<(Schema, Field)>()
            + self.nodes.capacity() * size_of::<(Node, FieldRef)>()
            + self.starts.capacity() * size_of::<usize>()
    }

    /// The flat column at which this column of the schema starts.
    pub fn start_of(&self, column: usize) -> usize {
        if self.has_structs() { self.starts[column] } else { column }
    }

    /// A flat column, with those of all the fields within it.
    pub fn span(&self, column: usize) -> Range<usize> {
        column..self.nodes.get(column).map_or(column + 1, |node| node.end as usize)
    }

    /// The flat column of the struct that this one is a field of.
    pub fn parent(&self, column: usize) -> Option<usize> {
        self.nodes.get(column)?.parent.map(|parent| parent as usize)
    }

    /// A flat column's field as its struct or its schema declares it.
    pub fn declared(&self, column: usize) -> &FieldRef {
        self.nodes.get(column).map_or_else(|| &self.stored.fields()[column], |node| &node.declared)
    }

    /// The field that a scan returns for a flat column. A struct has all of its fields.
    pub fn selected(&self, column: usize) -> FieldRef {
        let declared = self.declared(column);
        if self.parent(column).is_none() {
            return declared.clone();
        }
        Arc::new(
            Field::clone(declared)
                .with_name(self.name(column))
                .with_nullable(self.is_nullable(column)),
        )
    }

    /// Whether a flat column has values in rows where a struct around it is null.
    pub fn hides_values(&self, column: usize) -> bool {
        let data_type = self.declared(column).data_type();
        *data_type != DataType::Null
            && !has_validity(data_type)
            && self.parent(column).is_some_and(|parent| self.is_nullable(parent))
    }
}

fn struct_fields(field: &FieldRef) -> Option<&Fields> {
    match field.data_type() {
        DataType::Struct(fields) => Some(fields),
        _ => None,
    }
}

/// Whether an array of this type can mark its own rows as null.
pub(crate) fn has_validity(data_type: &DataType) -> bool {
    !matches!(data_type, DataType::Null | DataType::Union(..) | DataType::RunEndEncoded(..))
}

/// The flat columns of a batch's `columns`. They share its values.
pub(crate) fn flatten(columns: &[ArrayRef]) -> Vec<ArrayRef> {
    fn add(array: &ArrayRef, outer_nulls: Option<&NullBuffer>, flat: &mut Vec<ArrayRef>) {
        let Some(structs) = array.as_struct_opt() else {
            return flat.push(with_nulls(array, outer_nulls));
        };
        let nulls = NullBuffer::union(structs.nulls(), outer_nulls);
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        flat.push(Arc::new(StructArray::new_empty_fields(structs.len(), nulls.clone())));
        structs.columns().iter().for_each(|field| add(field, nulls.as_ref(), flat));
    }
    let mut flat = Vec::with_capacity(columns.len());
    columns.iter().for_each(|column| add(column, None, &mut flat));
    flat
}

/// The array, with these rows null too if its type can say so.
fn with_nulls(array: &ArrayRef, nulls: Option<&NullBuffer>) -> ArrayRef {
    let are_missing = |nulls: &&NullBuffer| {
        has_validity(array.data_type()) && array.nulls().is_none_or(|own| !own.contains(nulls))
    };
    let Some(nulls) = nulls.filter(are_missing) else { return array.clone() };
    if let Some(booleans) = array.as_boolean_opt() {
        // A slice of booleans has an offset, which Arrow's validation would apply to new nulls too.
        let values = BooleanBuffer::new(booleans.values().sliced(), 0, booleans.len());
        return Arc::new(BooleanArray::new(values, NullBuffer::union(array.nulls(), Some(nulls))));
    }
    let is_null = BooleanArray::new(!nulls.inner(), None);
    nullif(array, &is_null).expect("a field is as long as its struct")
}

/// Undoes [`flatten`] for one field, whose flat columns are the next of `flat`.
pub(crate) fn assemble(
    field: &FieldRef,
    flat: &mut impl Iterator<Item = ArrayRef>,
) -> Result<ArrayRef, ArrowError> {
    let own = flat.next().expect("each field has a flat column");
    let Some(fields) = struct_fields(field) else { return Ok(own) };
    let children = fields.iter().map(|child| Ok(assemble(child, flat)?.to_data()));
    let children = children.collect::<Result<_, ArrowError>>()?;
    // `StructArray::try_new` would refuse some structs that Arrow's readers make: those with a field
    // that is not nullable, and yet has a null in its dictionary.
    let parts = own.to_data().into_builder().data_type(field.data_type().clone());
    Ok(make_array(parts.child_data(children).build()?))
}
