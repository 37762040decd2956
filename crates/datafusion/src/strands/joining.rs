//! Puts nested columns together from the parts that several passes have read.
//!
//! A pass gives a struct with only the fields that it has read, within the same lists as any other pass.

use super::{divisible_items, strand_count};
use crate::list_items::trimmed;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray, make_array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::common::internal_err;
use datafusion::error::Result;
use std::sync::Arc;

/// A column for each of these `fields`. `parts` have all their strands, in order.
pub fn joined_columns(fields: &Fields, mut parts: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    let mut columns = Vec::with_capacity(fields.len());
    for field in fields {
        let (wanted, mut found) = (strand_count(field.data_type()), 0);
        let is_last = |part: &ArrayRef| {
            found += strand_count(part.data_type());
            found == wanted
        };
        let Some(last) = parts.iter().position(is_last) else {
            return internal_err!("the passes did not read {} whole", field.name());
        };
        let (own, rest) = parts.split_at(last + 1);
        columns.push(joined(field.data_type(), own)?);
        parts = rest;
    }
    Ok(columns)
}

fn joined(whole: &DataType, parts: &[ArrayRef]) -> Result<ArrayRef> {
    if let [only] = parts {
        return Ok(only.clone());
    }
    // A required parent has nulls only in the parts that needed them: see `required_nulls`.
    let nulls = parts.iter().fold(None, |all, part| NullBuffer::union(all.as_ref(), part.nulls()));
    if let DataType::Struct(fields) = whole {
        let children = parts.iter().flat_map(|part| part.as_struct().columns()).cloned();
        let columns = joined_columns(fields, &Vec::from_iter(children))?;
        return Ok(Arc::new(StructArray::try_new(fields.clone(), columns, nulls)?));
    }
    let Some(items) = divisible_items(whole) else { return internal_err!("{whole} was divided") };
    // With only their own items, all the parts have the same offsets.
    let lists = parts.iter().map(|part| Ok(trimmed(part)?.to_data()));
    let lists = lists.collect::<Result<Vec<_>>>()?;
    let children = Vec::from_iter(lists.iter().map(|it| make_array(it.child_data()[0].clone())));
    let child = match whole {
        DataType::Map(entries, _) => joined_entries(entries.data_type(), &children)?,
        _ => joined(items.data_type(), &children)?,
    };
    let list = lists[0].clone().into_builder().data_type(whole.clone()).nulls(nulls);
    Ok(make_array(list.child_data(vec![child.to_data()]).build()?))
}

/// Each part of a map's entries has all the keys.
fn joined_entries(whole: &DataType, parts: &[ArrayRef]) -> Result<ArrayRef> {
    let DataType::Struct(fields) = whole else { return internal_err!("{whole} are no entries") };
    let keys = parts[0].as_struct().column(0).clone();
    let values = Vec::from_iter(parts.iter().map(|part| part.as_struct().column(1).clone()));
    let values = joined(fields[1].data_type(), &values)?;
    Ok(Arc::new(StructArray::try_new(fields.clone(), vec![keys, values], None)?))
}
