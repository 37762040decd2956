//! Batches that wait to become one, which has fewer arrays.

use super::own_rows::buffers_of;
use crate::streams::batch_with_row_count;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::error::Result;

/// About what an array takes on the heap beside its buffers.
pub const ARRAY_HANDLE_BYTES: usize = 192;
/// The most rows, and the most bytes, that are gathered. It keeps 32-bit offsets from overflowing.
const MAX_SIZE: usize = 1 << 28;

/// One batch or more, of one schema.
pub struct Gathered {
    schema: SchemaRef,
    /// The parts of each column.
    columns: Vec<Vec<ArrayRef>>,
    rows: usize,
    bytes: usize,
}

impl Gathered {
    pub fn of(batch: RecordBatch) -> Self {
        let buffer_bytes: usize = buffers_of(&batch).values().map(|buffer| buffer.len()).sum();
        let bytes = buffer_bytes + batch.num_columns() * ARRAY_HANDLE_BYTES;
        let (schema, columns, rows) = batch.into_parts();
        Self { schema, columns: columns.into_iter().map(|it| vec![it]).collect(), rows, bytes }
    }

    /// The heap that the batches take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn can_take(&self, next: &Self) -> bool {
        (self.bytes + next.bytes).max(self.rows + next.rows) <= MAX_SIZE
            && self.schema == next.schema
            && can_concatenate(&self.schema)
    }

    pub fn take(&mut self, next: Self) {
        self.columns.iter_mut().zip(next.columns).for_each(|(parts, more)| parts.extend(more));
        self.rows += next.rows;
        self.bytes += next.bytes;
    }

    /// Each column's parts are freed before the next is copied, so it needs little more room.
    pub fn into_batch(self) -> Result<RecordBatch> {
        let whole = |parts: Vec<ArrayRef>| concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)));
        let columns = self.columns.into_iter().map(whole).collect::<Result<_, _>>()?;
        batch_with_row_count(&self.schema, columns, self.rows)
    }
}

fn can_concatenate(schema: &Schema) -> bool {
    schema.fields().iter().all(|field| cannot_overflow(field.data_type()))
}

/// Whether every key and offset of this type has room for [`MAX_SIZE`] bytes of values.
fn cannot_overflow(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        Dictionary(keys, values) => {
            keys.primitive_width() > Some(2) && !values.is_nested() && cannot_overflow(values)
        }
        Struct(fields) => fields.iter().all(|field| cannot_overflow(field.data_type())),
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => {
            takes_bytes(item.data_type()) && cannot_overflow(item.data_type())
        }
        RunEndEncoded(..) => false,
        other => !other.is_nested(),
    }
}

/// If not, a list may have any number of such items in no bytes.
fn takes_bytes(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        Null | FixedSizeBinary(0) | FixedSizeList(_, 0) => false,
        FixedSizeList(item, _) => takes_bytes(item.data_type()),
        Struct(fields) => fields.iter().any(|field| takes_bytes(field.data_type())),
        _ => true,
    }
}
