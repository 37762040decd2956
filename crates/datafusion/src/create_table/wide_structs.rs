//! Treats the fields of wide structs as columns, so that those too can be [read back a few at a time](super::pieces).
//!
//! A scan of a field does not show where the struct itself is null. So that is noted while the rows are written, at a bit for each row.

use crate::strands::leaf_columns;
use crate::streams::batch_with_row_count;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, NullBufferBuilder, RecordBatch, StructArray,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::error::Result;
use forebay::Column;
use std::{collections::HashSet, sync::Arc};

/// A struct with no more leaves than this stays whole.
const MAX_LEAVES_OF_A_COLUMN: usize = 32;

/// A column or a field.
enum Node {
    Whole,
    /// A wide struct. It counts as null wherever one around it is, as its fields do in a scan.
    Divided {
        fields: Fields,
        children: Vec<Node>,
        nulls: NullBufferBuilder,
    },
}

/// The rows of one partition, as *flat* columns: those that are not wide structs, and the fields of those that are.
pub struct FlatColumns {
    schema: SchemaRef,
    columns: Vec<Node>,
    pub flat_schema: SchemaRef,
    /// How a scan of the table selects each.
    pub paths: Vec<Column>,
}

impl FlatColumns {
    pub fn new(schema: SchemaRef) -> Self {
        let mut flat = Vec::new();
        let fields = schema.fields().iter().enumerate();
        let columns =
            fields.map(|(index, field)| Node::new(field, index.into(), &mut flat)).collect();
        let (fields, paths): (Vec<_>, _) = flat.into_iter().unzip();
        Self { schema, columns, flat_schema: Schema::new(fields).into(), paths }
    }

    /// The flat columns of the next rows.
    pub fn flatten(&mut self, batch: &RecordBatch) -> Vec<ArrayRef> {
        let mut flat = Vec::with_capacity(self.paths.len());
        for (node, column) in self.columns.iter_mut().zip(batch.columns()) {
            node.flatten(column, None, &mut flat);
        }
        flat
    }

    /// Makes batches of all the rows again, each from the flat columns of one of `pieces`.
    pub fn assemble(mut self, pieces: Vec<Vec<ArrayRef>>) -> Result<Vec<RecordBatch>> {
        let lengths = Vec::from_iter(pieces.iter().map(|it| it.first().map_or(0, |it| it.len())));
        let mut pieces = Vec::from_iter(pieces.into_iter().map(Vec::into_iter));
        let columns = assemble_all(&mut self.columns, &mut pieces)?;
        let batches = columns.into_iter().zip(lengths);
        batches.map(|(columns, rows)| batch_with_row_count(&self.schema, columns, rows)).collect()
    }
}

/// For each piece, an array for each of `nodes`. It takes their flat columns from the front of the piece.
fn assemble_all(
    nodes: &mut [Node],
    pieces: &mut [impl Iterator<Item = ArrayRef>],
) -> Result<Vec<Vec<ArrayRef>>> {
    let mut arrays = vec![Vec::new(); pieces.len()];
    for node in nodes {
        let Node::Divided { fields, children, nulls } = node else {
            arrays
                .iter_mut()
                .zip(&mut *pieces)
                .for_each(|(arrays, flat)| arrays.extend(flat.next()));
            continue;
        };
        let (nulls, mut start) = (nulls.finish(), 0);
        for (arrays, children) in arrays.iter_mut().zip(assemble_all(children, pieces)?) {
            let rows = children.first().map_or(0, |first| first.len());
            let nulls = nulls.as_ref().map(|all| all.slice(start, rows));
            arrays.push(Arc::new(StructArray::try_new(fields.clone(), children, nulls)?));
            start += rows;
        }
    }
    Ok(arrays)
}

impl Node {
    /// Adds its flat columns to `flat`.
    fn new(field: &Field, path: Column, flat: &mut Vec<(Field, Column)>) -> Self {
        match field.data_type() {
            DataType::Struct(fields) if is_divided(fields) => {
                let child = |it: &Arc<Field>| Self::new(it, path.clone().field(it.name()), flat);
                let children = fields.iter().map(child).collect();
                Self::Divided { fields: fields.clone(), children, nulls: NullBufferBuilder::new(0) }
            }
            _ => {
                flat.push((field.clone().with_nullable(true), path));
                Self::Whole
            }
        }
    }

    fn flatten(&mut self, array: &ArrayRef, above: Option<&NullBuffer>, flat: &mut Vec<ArrayRef>) {
        let Self::Divided { children, nulls, .. } = self else { return flat.push(array.clone()) };
        let own = NullBuffer::union(above, array.nulls());
        match &own {
            Some(own) => nulls.append_buffer(own),
            None => nulls.append_n_non_nulls(array.len()),
        }
        for (child, values) in children.iter_mut().zip(array.as_struct().columns()) {
            child.flatten(values, own.as_ref(), flat);
        }
    }
}

/// Whether a struct of these `fields` is wide, and a scan can select each of them.
fn is_divided(fields: &Fields) -> bool {
    let mut names = HashSet::new();
    let can_select = |field: &Arc<Field>| {
        let has_no_nulls =
            matches!(field.data_type(), DataType::Union(..) | DataType::RunEndEncoded(..));
        !has_no_nulls && names.insert(field.name().clone())
    };
    leaf_columns(fields) > MAX_LEAVES_OF_A_COLUMN && fields.iter().all(can_select)
}
