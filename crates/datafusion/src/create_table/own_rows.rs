//! Separates a batch from the larger arrays that it is a slice of, or has views of.

use crate::streams::{batch_with_row_count, compacted};
use datafusion::arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, GenericByteViewArray, RecordBatch, UInt64Array,
};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{ByteViewType, DataType};
use datafusion::error::Result;

/// An equal batch whose buffers show little but its own rows. A dictionary keeps all its values.
pub fn own_rows(batch: &RecordBatch) -> Result<RecordBatch> {
    let all_rows = UInt64Array::from_iter_values(0..batch.num_rows() as u64);
    let separate = |column: &ArrayRef| match column.data_type() {
        DataType::Utf8View if is_mostly_unused(column.as_string_view()) => compacted(column),
        DataType::BinaryView if is_mostly_unused(column.as_binary_view()) => compacted(column),
        DataType::Utf8View | DataType::BinaryView | DataType::Dictionary(..) => Ok(column.clone()),
        fixed if fixed.is_primitive() => Ok(column.clone()),
        _ => compacted(&take(column, &all_rows, None)?),
    };
    let columns = batch.columns().iter().map(separate).collect::<Result<_>>()?;
    batch_with_row_count(batch.schema_ref(), columns, batch.num_rows())
}

/// The size of a batch that [`own_rows`] gave.
pub fn own_bytes(batch: &RecordBatch) -> Result<usize> {
    let size = |data: ArrayData| Ok(data.get_slice_memory_size()? + text_of_views(&data));
    batch.columns().iter().map(|column| size(column.to_data())).sum()
}

/// The bytes that views point into, which Arrow leaves out of a slice's size.
fn text_of_views(data: &ArrayData) -> usize {
    match data.data_type() {
        DataType::Utf8View | DataType::BinaryView => {
            data.buffers()[1..].iter().map(|buffer| buffer.len()).sum()
        }
        _ => data.child_data().iter().map(text_of_views).sum(),
    }
}

/// Views that share their text would grow if they were compacted.
fn is_mostly_unused<T: ByteViewType + ?Sized>(views: &GenericByteViewArray<T>) -> bool {
    let buffer_bytes: usize = views.data_buffers().iter().map(|buffer| buffer.len()).sum();
    views.total_buffer_bytes_used() < buffer_bytes / 2
}
