//! Measures what a series of batches takes as plain Arrow.

use anyhow::Result;
use arrow_array::RecordBatch;
use arrow_data::{ArrayData, MAX_INLINE_VIEW_LEN};
use arrow_schema::DataType;

/// The bytes that each column's buffers use, without spare capacity.
#[derive(Default)]
pub struct ArrowSize {
    pub column_bytes: Vec<u64>,
    /// The latest batch's columns. A dictionary that the next one shares is not counted again.
    previous: Vec<ArrayData>,
}

impl ArrowSize {
    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let columns: Vec<_> = batch.columns().iter().map(|column| column.to_data()).collect();
        self.column_bytes.resize(columns.len(), 0);
        for (index, column) in columns.iter().enumerate() {
            self.column_bytes[index] += new_bytes(column, self.previous.get(index))?;
        }
        self.previous = columns;
        Ok(())
    }
}

/// Returns the bytes of `array`, less the children that it shares with `previous`.
fn new_bytes(array: &ArrayData, previous: Option<&ArrayData>) -> Result<u64> {
    let mut bytes = array.get_slice_memory_size()? as u64 + out_of_line_bytes(array);
    for (index, child) in array.child_data().iter().enumerate() {
        bytes -= child.get_slice_memory_size()? as u64;
        let earlier = previous.and_then(|previous| previous.child_data().get(index));
        if !earlier.is_some_and(|earlier| earlier.ptr_eq(child)) {
            bytes += new_bytes(child, earlier)?;
        }
    }
    Ok(bytes)
}

/// Returns the bytes of the strings in `array` that are too long to be stored inside their views.
///
/// Arrow's `get_slice_memory_size` counts only the views themselves.
fn out_of_line_bytes(array: &ArrayData) -> u64 {
    if !matches!(array.data_type(), DataType::Utf8View | DataType::BinaryView) {
        return 0;
    }
    // A view's low 32 bits are the length of its string.
    let lengths = array.buffer::<u128>(0)[..array.len()].iter().map(|&view| view as u32);
    lengths.filter(|&len| len > MAX_INLINE_VIEW_LEN).map(u64::from).sum()
}
