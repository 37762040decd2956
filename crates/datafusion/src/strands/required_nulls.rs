//! Mends the nested arrays that Parquet's decoder gives, so that Arrow lets them be rebuilt.
//!
//! Within a list or a map, the decoder marks a required value as null if a struct above it is. It does not mark a required struct
//! or fixed-size list that lies between the two, though Arrow allows a required value to be null only where its own parent is.

use crate::streams::batch_with_row_count;
use datafusion::arrow::array::{ArrayData, ArrayRef, RecordBatch, make_array};
use datafusion::arrow::{buffer::NullBuffer, datatypes::DataType};
use datafusion::error::Result;

/// Makes a parent null wherever one of its required values is. Only what lies under a null changes.
pub fn with_valid_nulls(batch: RecordBatch) -> Result<RecordBatch> {
    let mend = |column: &ArrayRef| {
        let mended = if column.data_type().is_nested() { mended(&column.to_data())? } else { None };
        Ok(mended.map_or_else(|| column.clone(), make_array))
    };
    let columns = batch.columns().iter().map(mend).collect::<Result<_>>()?;
    batch_with_row_count(batch.schema_ref(), columns, batch.num_rows())
}

/// `None` if it needs no change.
fn mended(array: &ArrayData) -> Result<Option<ArrayData>> {
    let changes = array.child_data().iter().map(mended).collect::<Result<Vec<_>>>()?;
    let children = changes.iter().zip(array.child_data());
    let children = Vec::from_iter(children.map(|(changed, old)| changed.as_ref().unwrap_or(old)));
    let mut nulls = array.nulls().cloned();
    match array.data_type() {
        DataType::Struct(fields) => {
            for (_, child) in fields.iter().zip(&children).filter(|(it, _)| !it.is_nullable()) {
                nulls = NullBuffer::union(nulls.as_ref(), child.nulls());
            }
        }
        DataType::FixedSizeList(item, length @ 1..) if !item.is_nullable() => {
            let firsts =
                children[0].nulls().map(|it| it.iter().step_by(*length as usize).collect());
            nulls = NullBuffer::union(nulls.as_ref(), firsts.as_ref());
        }
        _ => {}
    }
    let has_new_nulls = nulls.as_ref().is_some_and(|it| it.null_count() > array.null_count());
    if !has_new_nulls && changes.iter().all(Option::is_none) {
        return Ok(None);
    }
    let children = children.into_iter().cloned().collect();
    Ok(Some(array.clone().into_builder().nulls(nulls).child_data(children).build()?))
}
