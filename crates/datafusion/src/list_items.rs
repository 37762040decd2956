//! Gives a sliced list only its own items.
//!
//! A slice of a list keeps all the items, and its offsets start where its first row does. Some functions overlook that,
//! as `map_from_arrays` of datafusion-spark does, and then pair a row with another's items. Stock DataFusion
//! rarely slices, so Forebay's scans and operators must not bring that fault out.

use crate::streams::batch_with_row_count;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, GenericListArray, MapArray, OffsetSizeTrait, RecordBatch, StructArray,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::error::Result;
use std::{ops::Range, sync::Arc};

/// Whether any of these is a list or a map, or a struct with one.
pub fn has_lists(fields: &Fields) -> bool {
    fields.iter().any(|field| match field.data_type() {
        DataType::List(_) | DataType::LargeList(_) | DataType::Map(..) => true,
        DataType::Struct(fields) => has_lists(fields),
        _ => false,
    })
}

/// An equal batch. No item is copied, and a column that needs no change stays the very same array.
pub fn with_own_items(batch: RecordBatch) -> Result<RecordBatch> {
    if !has_lists(batch.schema_ref().fields()) {
        return Ok(batch);
    }
    // Arrow refuses to rebuild some valid lists, such as one of non-null keys into a dictionary that has an unused null.
    let if_possible = |column: &ArrayRef| trimmed(column).unwrap_or_else(|_| column.clone());
    let columns = batch.columns().iter().map(if_possible).collect();
    batch_with_row_count(batch.schema_ref(), columns, batch.num_rows())
}

/// What a list, a large list and a map have in common.
pub struct ListItems<'a> {
    pub all: &'a dyn Array,
    /// Those that its rows have.
    pub own: Range<usize>,
    pub offsets_bytes: usize,
}

impl<'a> ListItems<'a> {
    /// `None` for an array of any other type.
    pub fn of(array: &'a dyn Array) -> Option<Self> {
        match array.data_type() {
            DataType::List(_) => Some(Self::of_list(array.as_list::<i32>())),
            DataType::LargeList(_) => Some(Self::of_list(array.as_list::<i64>())),
            DataType::Map(..) => {
                Some(Self::new(array.as_map().value_offsets(), array.as_map().entries()))
            }
            _ => None,
        }
    }

    fn of_list<Offset: OffsetSizeTrait>(list: &'a GenericListArray<Offset>) -> Self {
        Self::new(list.value_offsets(), list.values())
    }

    fn new<Offset: OffsetSizeTrait>(offsets: &[Offset], all: &'a dyn Array) -> Self {
        let own = offsets[0].as_usize()..offsets[offsets.len() - 1].as_usize();
        Self { all, own, offsets_bytes: size_of_val(offsets) }
    }

    pub fn own_items(&self) -> ArrayRef {
        self.all.slice(self.own.start, self.own.len())
    }
}

/// Whether any list in it, at any depth, has items that belong to none of its rows.
fn has_other_items(array: &dyn Array) -> bool {
    match ListItems::of(array) {
        Some(items) => items.own.len() < items.all.len() || has_other_items(items.all),
        None => array
            .as_struct_opt()
            .is_some_and(|it| it.columns().iter().any(|it| has_other_items(it))),
    }
}

/// An equal array, in which every list has only its own items.
pub fn trimmed(array: &ArrayRef) -> Result<ArrayRef> {
    if !has_other_items(array) {
        return Ok(array.clone());
    }
    Ok(match array.data_type() {
        DataType::List(_) => trimmed_list(array.as_list::<i32>())?,
        DataType::LargeList(_) => trimmed_list(array.as_list::<i64>())?,
        DataType::Map(..) => {
            let (field, offsets, entries, nulls, is_sorted) = array.as_map().clone().into_parts();
            let (offsets, entries) = own_part(offsets, &entries)?;
            Arc::new(MapArray::try_new(
                field,
                offsets,
                entries.as_struct().clone(),
                nulls,
                is_sorted,
            )?)
        }
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().map(trimmed).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(fields.clone(), columns, array.nulls().cloned())?)
        }
        _ => array.clone(),
    })
}

fn trimmed_list<Offset: OffsetSizeTrait>(list: &GenericListArray<Offset>) -> Result<ArrayRef> {
    let (field, offsets, items, nulls) = list.clone().into_parts();
    let (offsets, items) = own_part(offsets, &items)?;
    Ok(Arc::new(GenericListArray::try_new(field, offsets, items, nulls)?))
}

/// The same lists, as offsets from zero into just their items.
fn own_part<Offset: OffsetSizeTrait>(
    offsets: OffsetBuffer<Offset>,
    items: &dyn Array,
) -> Result<(OffsetBuffer<Offset>, ArrayRef)> {
    let items = ListItems::new(&offsets, items);
    let offsets =
        if items.own.start == 0 { offsets } else { OffsetBuffer::from_lengths(offsets.lengths()) };
    Ok((offsets, trimmed(&items.own_items())?))
}
