//! Separates a batch from the larger arrays that it is a slice of, or has views of.

use crate::streams::{batch_with_row_count, compacted};
use datafusion::arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, GenericByteViewArray, RecordBatch, UInt64Array, make_array,
};
use datafusion::arrow::buffer::{Buffer, NullBuffer};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{ByteViewType, DataType};
use datafusion::error::Result;
use std::collections::HashMap;

/// An equal batch, whose buffers show little but its own rows. A dictionary keeps all its values.
pub fn with_own_rows(batch: &RecordBatch) -> Result<RecordBatch> {
    let all_rows = UInt64Array::from_iter_values(0..batch.num_rows() as u64);
    let separate = |column: &ArrayRef| -> Result<_> {
        match column.data_type() {
            DataType::Utf8View if is_mostly_unused(column.as_string_view()) => compacted(column),
            DataType::BinaryView if is_mostly_unused(column.as_binary_view()) => compacted(column),
            DataType::Utf8View | DataType::BinaryView | DataType::Dictionary(..) => {
                Ok(column.clone())
            }
            fixed if fixed.is_primitive() => Ok(column.clone()),
            _ => compacted(&take(column, &all_rows, None)?),
        }
    };
    let columns = batch.columns().iter().map(separate).collect::<Result<_>>()?;
    batch_with_row_count(batch.schema_ref(), columns, batch.num_rows())
}

/// A batch like `original`, of other columns.
pub fn with_columns(
    original: &RecordBatch,
    columns: impl IntoIterator<Item = ArrayData>,
) -> Result<RecordBatch> {
    let columns = columns.into_iter().map(make_array).collect();
    batch_with_row_count(original.schema_ref(), columns, original.num_rows())
}

/// Tells apart the buffers that are alive together.
pub type BufferIdentity = (usize, usize);

pub fn identity(buffer: &Buffer) -> BufferIdentity {
    (buffer.as_ptr().addr(), buffer.len())
}

/// Each buffer of the batch, once.
pub fn buffers_of(batch: &RecordBatch) -> HashMap<BufferIdentity, Buffer> {
    fn add(data: &ArrayData, found: &mut HashMap<BufferIdentity, Buffer>) {
        let own = data.buffers().iter().chain(data.nulls().map(NullBuffer::buffer));
        found.extend(own.map(|buffer| (identity(buffer), buffer.clone())));
        data.child_data().iter().for_each(|child| add(child, found));
    }

    let mut found = HashMap::new();
    batch.columns().iter().for_each(|column| add(&column.to_data(), &mut found));
    found
}

/// Views that share their text would grow if they were compacted.
fn is_mostly_unused<T: ByteViewType + ?Sized>(views: &GenericByteViewArray<T>) -> bool {
    let buffer_bytes: usize = views.data_buffers().iter().map(|buffer| buffer.len()).sum();
    views.total_buffer_bytes_used() < buffer_bytes / 2
}
