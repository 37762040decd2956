//! Makes a column of each strand of a nested one. No value is copied.

use super::{leaf_columns, strand_count, with_valid_nulls};
use crate::streams::batch_with_row_count;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeListArray, GenericListArray, MapArray, OffsetSizeTrait,
    RecordBatch, StructArray,
};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, Schema};
use datafusion::arrow::error::ArrowError;
use datafusion::common::internal_err;
use datafusion::error::Result;
use std::sync::Arc;

struct Strand {
    column: ArrayRef,
    /// How many of its first leaves are keys of maps that an earlier strand has too.
    repeated_leaves: usize,
}

/// The same rows with a column for each strand, named as the whole was. Also gives each one's number of repeated leaves: the
/// keys of maps that it starts with, and that an earlier one has too.
pub fn split_columns(batch: RecordBatch) -> Result<(RecordBatch, Vec<usize>)> {
    let batch = with_valid_nulls(batch)?;
    let (mut fields, mut columns, mut repeated) = (Vec::new(), Vec::new(), Vec::new());
    for (field, whole) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        for strand in split(whole)? {
            fields.push(field_of(&strand.column, field));
            columns.push(strand.column);
            repeated.push(strand.repeated_leaves);
        }
    }
    Ok((batch_with_row_count(&Schema::new(fields).into(), columns, batch.num_rows())?, repeated))
}

/// A field like that of the `whole`, for a part of it.
fn field_of(part: &dyn Array, whole: &FieldRef) -> FieldRef {
    if part.data_type() == whole.data_type() {
        return whole.clone();
    }
    Arc::new(whole.as_ref().clone().with_data_type(part.data_type().clone()))
}

fn split(whole: &ArrayRef) -> Result<Vec<Strand>> {
    if strand_count(whole.data_type()) <= 1 {
        return Ok(vec![Strand { column: whole.clone(), repeated_leaves: 0 }]);
    }
    match whole.data_type() {
        DataType::Struct(_) => split_struct(whole.as_struct()),
        DataType::List(_) => split_list(whole.as_list::<i32>()),
        DataType::LargeList(_) => split_list(whole.as_list::<i64>()),
        DataType::FixedSizeList(item, size) => {
            each_within(split(whole.as_fixed_size_list().values())?, |items| {
                FixedSizeListArray::try_new(
                    field_of(&items, item),
                    *size,
                    items,
                    whole.nulls().cloned(),
                )
            })
        }
        DataType::Map(entry, is_sorted) => {
            each_within(split_entries(whole.as_map().entries())?, |entries| {
                let (offsets, nulls) = (whole.as_map().offsets().clone(), whole.nulls().cloned());
                let (entry, entries) = (field_of(&entries, entry), entries.as_struct().clone());
                MapArray::try_new(entry, offsets, entries, nulls, *is_sorted)
            })
        }
        other => internal_err!("{other} cannot be divided"),
    }
}

/// Puts each strand of a child within a `parent` of its own.
fn each_within<Parent: Array + 'static>(
    mut strands: Vec<Strand>,
    parent: impl Fn(ArrayRef) -> Result<Parent, ArrowError>,
) -> Result<Vec<Strand>> {
    for strand in &mut strands {
        strand.column = Arc::new(parent(strand.column.clone())?);
    }
    Ok(strands)
}

fn split_list<Offset: OffsetSizeTrait>(list: &GenericListArray<Offset>) -> Result<Vec<Strand>> {
    let (item, offsets, items, nulls) = list.clone().into_parts();
    each_within(split(&items)?, |items| {
        GenericListArray::try_new(field_of(&items, &item), offsets.clone(), items, nulls.clone())
    })
}

fn split_struct(whole: &StructArray) -> Result<Vec<Strand>> {
    let mut strands = Vec::new();
    for (field, child) in whole.fields().iter().zip(whole.columns()) {
        strands.extend(each_within(split(child)?, |column| {
            StructArray::try_new(
                [field_of(&column, field)].into(),
                vec![column],
                whole.nulls().cloned(),
            )
        })?);
    }
    Ok(strands)
}

/// Each strand of a map's values gets all its keys.
fn split_entries(entries: &StructArray) -> Result<Vec<Strand>> {
    let (key, value) = (&entries.fields()[0], &entries.fields()[1]);
    let key_leaves = leaf_columns(&entries.fields()[..1]);
    let mut strands = split(entries.column(1))?;
    for (index, Strand { column, repeated_leaves }) in strands.iter_mut().enumerate() {
        let fields = Fields::from([key.clone(), field_of(column, value)]);
        let columns = vec![entries.column(0).clone(), column.clone()];
        *column = Arc::new(StructArray::try_new(fields, columns, None)?);
        *repeated_leaves += if index > 0 { key_leaves } else { 0 };
    }
    Ok(strands)
}
