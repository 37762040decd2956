//! Gives one file's batches the [joined schema](super::joined_schema) of all the files.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use arrow_array::{
    Array, ArrayRef, Float64Array, RecordBatch, RecordBatchOptions, StructArray, cast::AsArray,
    make_array, new_null_array,
};
use arrow_cast::cast;
use arrow_schema::{DataType, Field, Fields, SchemaRef};

use super::{exact_float::exact_float, joined_schema::positions_by_name};
use crate::nested::cast_or_fail;

/// Puts the columns in the order of `schema`, widens them, and adds nulls for those that are absent.
///
/// Fails, naming the column, if a value would change.
pub fn conform_batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let rows = batch.num_rows();
    let own_fields = batch.schema_ref().fields();
    let columns = conform_columns(own_fields, batch.columns(), schema.fields(), rows)?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

fn conform_columns(
    fields: &Fields,
    columns: &[ArrayRef],
    targets: &Fields,
    rows: usize,
) -> Result<Vec<ArrayRef>> {
    let conformed = targets.iter().zip(positions_by_name(targets, fields)).map(|(target, at)| {
        let Some(at) = at else { return Ok(new_null_array(target.data_type(), rows)) };
        conform(&columns[at], target.data_type())
            .with_context(|| format!("column {:?}", target.name()))
    });
    conformed.collect()
}

fn conform(array: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    match (array.data_type(), target) {
        (own, _) if own == target => Ok(array.clone()),
        (Null, _) => Ok(new_null_array(target, array.len())),
        (Dictionary(..), Dictionary(_, values)) => {
            let dictionary = array.as_any_dictionary();
            cast_or_fail(&dictionary.with_values(conform(dictionary.values(), values)?), target)
        }
        (Dictionary(_, values), _) => conform(&cast(array, values)?, target),
        (Struct(fields), Struct(targets)) => {
            let (rows, nulls) = (array.len(), array.nulls().cloned());
            let columns = conform_columns(fields, array.as_struct().columns(), targets, rows)?;
            Ok(Arc::new(StructArray::try_new_with_length(targets.clone(), columns, nulls, rows)?))
        }
        (List(item) | FixedSizeList(item, _), LargeList(_)) => {
            conform(&cast(array, &LargeList(item.clone()))?, target)
        }
        (_, List(item) | LargeList(item) | FixedSizeList(item, _)) => {
            let items = make_array(array.to_data().child_data()[0].clone());
            with_child(array, conform(&items, item.data_type())?, target)
        }
        (_, Map(entries, _)) => {
            let renamed = entries_named_like(array.as_map().entries(), entries)?;
            with_child(array, conform(&renamed, entries.data_type())?, target)
        }
        (own, Float64) if !own.is_floating() => {
            // Arrow's own cast of a decimal divides two floats, and so may miss the nearest one.
            let numbers = cast_or_fail(array, &Utf8)?;
            let exact = |it| exact_float(it).with_context(|| format!("a float cannot hold {it}"));
            let floats = numbers.as_string::<i32>().iter().map(|it| it.map(exact).transpose());
            Ok(Arc::new(floats.collect::<Result<Float64Array>>()?))
        }
        _ => cast_or_fail(array, target),
    }
}

/// Returns a list or map of type `target`, with the offsets and nulls of `array`.
fn with_child(array: &ArrayRef, child: ArrayRef, target: &DataType) -> Result<ArrayRef> {
    let parts = array.to_data().into_builder().data_type(target.clone());
    Ok(make_array(parts.child_data(vec![child.to_data()]).build()?))
}

/// Gives a map's key and value the names that they have in `target`.
fn entries_named_like(entries: &StructArray, target: &Field) -> Result<ArrayRef> {
    let DataType::Struct(targets) = target.data_type() else { bail!("a map has no entries") };
    let pairs = entries.fields().iter().zip(targets);
    let fields = pairs.map(|(field, target)| Field::clone(field).with_name(target.name()));
    Ok(Arc::new(StructArray::try_new(fields.collect(), entries.columns().to_vec(), None)?))
}
