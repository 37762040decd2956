//! Changes the types of columns, and of the fields nested in them, at any depth.
//!
//! The readers and writers need this where a file format cannot hold an Arrow type as it is. Only
//! *leaves* change: fields that have no child fields. A dictionary counts as a leaf.
//!
//! 1. [`map_leaf_types`] decides the new types once, from the schema.
//! 2. [`convert_batch`] gives each batch those types, and calls back only for the arrays that
//!    differ.
//!
//! Both go depth first, so the n-th leaf that step 1 changed is the n-th that step 2 converts. A
//! caller can rely on that to keep state for each changed leaf in a list.

use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};

/// Returns a copy of `schema` in which each leaf has the type that `new_type` gives it.
///
/// `check_parent` is called for each field that is not a leaf, before its children, and may refuse
/// it. An error from either callback is returned with the name of its top-level column.
pub fn map_leaf_types(
    schema: &Schema,
    check_parent: impl FnMut(&Field) -> Result<()>,
    mut new_type: impl FnMut(&Field) -> Result<DataType>,
) -> Result<SchemaRef> {
    map_leaves(schema, check_parent, |leaf| Ok(leaf.clone().with_data_type(new_type(leaf)?)))
}

/// Like [`map_leaf_types`], but `new_leaf` returns the whole field, so it can change more than the
/// type.
pub fn map_leaves(
    schema: &Schema,
    mut check_parent: impl FnMut(&Field) -> Result<()>,
    mut new_leaf: impl FnMut(&Field) -> Result<Field>,
) -> Result<SchemaRef> {
    let mut columns = Vec::new();
    for column in schema.fields() {
        let mapped = map_field(column, &mut check_parent, &mut new_leaf);
        columns.push(mapped.with_context(|| in_column(column))?);
    }
    Ok(Arc::new(Schema::new_with_metadata(columns, schema.metadata().clone())))
}

fn map_field(
    field: &Field,
    check_parent: &mut impl FnMut(&Field) -> Result<()>,
    new_leaf: &mut impl FnMut(&Field) -> Result<Field>,
) -> Result<FieldRef> {
    use DataType::*;
    if children(field.data_type()).is_none() {
        return new_leaf(field).map(Arc::new);
    }
    check_parent(field)?;
    let mut map = |child: &FieldRef| map_field(child, check_parent, new_leaf);
    let data_type = match field.data_type() {
        List(item) => List(map(item)?),
        LargeList(item) => LargeList(map(item)?),
        ListView(item) => ListView(map(item)?),
        LargeListView(item) => LargeListView(map(item)?),
        FixedSizeList(item, size) => FixedSizeList(map(item)?, *size),
        Map(entries, is_sorted) => Map(map(entries)?, *is_sorted),
        Struct(fields) => Struct(fields.iter().map(map).collect::<Result<_>>()?),
        Union(members, mode) => {
            let members = members.iter().map(|(id, member)| Ok((id, map(member)?)));
            Union(members.collect::<Result<_>>()?, *mode)
        }
        // The run ends are not data, so the callbacks do not see them.
        RunEndEncoded(ends, values) => RunEndEncoded(ends.clone(), map(values)?),
        leaf => leaf.clone(),
    };
    Ok(Arc::new(field.clone().with_data_type(data_type)))
}

/// Returns the fields of an array's children, in Arrow's order, or `None` for a leaf.
fn children(data_type: &DataType) -> Option<Vec<&FieldRef>> {
    use DataType::*;
    Some(match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => vec![item],
        FixedSizeList(item, _) | Map(item, _) => vec![item],
        Struct(fields) => fields.iter().collect(),
        Union(members, _) => members.iter().map(|(_, member)| member).collect(),
        RunEndEncoded(ends, values) => vec![ends, values],
        _ => return None,
    })
}

/// Returns `batch` with the types of `schema`, which must differ from the batch's only in leaves.
///
/// `convert` is given each leaf array whose type differs, and the type to convert it to. An error
/// from it is returned with the name of its top-level column.
pub fn convert_batch(
    batch: &RecordBatch,
    schema: &SchemaRef,
    mut convert: impl FnMut(ArrayRef, &DataType) -> Result<ArrayRef>,
) -> Result<RecordBatch> {
    let mut columns = Vec::new();
    for (column, field) in batch.columns().iter().zip(schema.fields()) {
        if column.data_type() == field.data_type() {
            columns.push(column.clone());
            continue;
        }
        let converted = convert_array(column.to_data(), field.data_type(), &mut convert);
        columns.push(make_array(converted.with_context(|| in_column(field))?));
    }
    // The row count is given because a batch with no columns could not tell it.
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

fn convert_array(
    array: ArrayData,
    target: &DataType,
    convert: &mut impl FnMut(ArrayRef, &DataType) -> Result<ArrayRef>,
) -> Result<ArrayData> {
    if array.data_type() == target {
        return Ok(array);
    }
    let Some(fields) = children(target) else {
        return Ok(convert(make_array(array), target)?.to_data());
    };
    let mut children = Vec::new();
    for (child, field) in array.child_data().iter().zip(fields) {
        children.push(convert_array(child.clone(), field.data_type(), convert)?);
    }
    Ok(array.into_builder().data_type(target.clone()).child_data(children).build()?)
}

/// Casts `array`, and fails at a value that Arrow would by default turn into a null.
pub fn cast_or_fail(array: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, target, &CastOptions { safe: false, ..Default::default() })?)
}

/// Returns the context that names `column` in an error.
fn in_column(column: &Field) -> String {
    format!("column {:?}", column.name())
}
