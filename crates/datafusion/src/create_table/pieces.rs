//! Reads a partition of a table back in few batches, without ever holding one of them whole.
//!
//! A batch in a file still has a handle on the heap for each array. With thousands of columns and so few rows, those would
//! come to an eighth of the data. So the rows are cut into *pieces* by the size of their largest column alone, and are read
//! a few columns at a time.

use crate::error::failure;
use crate::slice_sizes::{bytes_of_values, columns_within};
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use forebay::{Column, TablePartition};
use futures::{Stream, TryStreamExt};
use std::ops::Range;

/// So that no 32-bit offset or key overflows, even if its values take no bytes.
const MAX_PIECE_ROWS: usize = 1 << 24;
/// The most that are decoded at a time.
const MAX_BATCH_ROWS: usize = 8192;

/// Where the pieces of some rows end. They are found while those rows are written.
pub struct Pieces {
    /// What one column of a piece may take, unless a single batch had more. So may the columns that are read together.
    max_bytes: usize,
    /// The rows in each piece.
    lengths: Vec<usize>,
    /// What each column takes in the last piece.
    last_bytes: Vec<usize>,
    /// The most that it takes in any.
    most_bytes: Vec<usize>,
}

/// Some of the columns of one piece.
pub struct Part {
    pub piece: usize,
    pub columns: Range<usize>,
    pub rows: RecordBatch,
}

impl Pieces {
    pub fn new(columns: usize, max_bytes: usize) -> Self {
        let bytes = vec![0; columns];
        Self { max_bytes, lengths: Vec::new(), last_bytes: bytes.clone(), most_bytes: bytes }
    }

    /// What reading takes of the heap, since a part is there twice while it is put together.
    pub fn working_bytes(&self) -> usize {
        2 * self.max_bytes
    }

    pub fn count(&mut self, columns: &[ArrayRef], rows: usize) {
        if rows == 0 {
            return;
        }
        let sizes = Vec::from_iter(columns.iter().map(|column| bytes_of_values(column)));
        let fits = sizes.iter().zip(&self.last_bytes).all(|(new, old)| new + old <= self.max_bytes);
        match self.lengths.last_mut() {
            Some(length) if fits && *length + rows <= MAX_PIECE_ROWS => *length += rows,
            _ => {
                self.lengths.push(rows);
                self.last_bytes.fill(0);
            }
        }
        for ((last, most), new) in self.last_bytes.iter_mut().zip(&mut self.most_bytes).zip(sizes) {
            *last += new;
            *most = (*most).max(*last);
        }
    }

    /// Reads the rows that were counted, whose columns a scan selects by these `paths`. The parts of each piece come in the order of their columns.
    pub fn read(
        self,
        written: TablePartition,
        schema: &Schema,
        paths: Vec<Column>,
    ) -> impl Stream<Item = Result<Part>> + use<> {
        let (all_columns, can_concatenate) = (0..schema.fields().len(), can_concatenate(schema));
        async_try_stream(move |mut output| async move {
            // A longer batch would be beyond the working memory.
            let batch_rows = self.lengths.iter().copied().max().unwrap_or(1).min(MAX_BATCH_ROWS);
            let scan = |columns: Range<usize>| {
                written
                    .scan()
                    .columns(paths[columns].iter().cloned())
                    .batch_size(batch_rows)
                    .stream_async()
            };
            if !can_concatenate {
                // Each batch of the scan has to be a piece.
                let (mut batches, mut piece) =
                    (scan(all_columns.clone()).await.map_err(failure)?, 0);
                while let Some(rows) = batches.try_next().await.map_err(failure)? {
                    output.emit(Part { piece, columns: all_columns.clone(), rows }).await;
                    piece += 1;
                }
                return Ok(());
            }
            for columns in columns_within(self.max_bytes, self.most_bytes) {
                let mut batches = scan(columns.clone()).await.map_err(failure)?;
                let mut left_over = RecordBatch::new_empty(batches.schema().clone());
                for (piece, &length) in self.lengths.iter().enumerate() {
                    let rows = next_rows(length, &mut left_over, &mut batches).await?;
                    output.emit(Part { piece, columns: columns.clone(), rows }).await;
                }
            }
            Ok(())
        })
    }
}

/// One batch of `count` rows: those that are left over from the last batch, and then those of `batches`.
async fn next_rows(
    mut count: usize,
    left_over: &mut RecordBatch,
    batches: &mut forebay::BatchStream,
) -> Result<RecordBatch> {
    let mut slices = Vec::new();
    while count > 0 {
        if left_over.num_rows() == 0 {
            let next = batches.try_next().await.map_err(failure)?;
            *left_over =
                next.ok_or_else(|| internal_datafusion_err!("a new table lacks some rows"))?;
        }
        let taken = count.min(left_over.num_rows());
        slices.push(left_over.slice(0, taken));
        *left_over = left_over.slice(taken, left_over.num_rows() - taken);
        count -= taken;
    }
    Ok(concat_batches(batches.schema(), &slices)?)
}

fn can_concatenate(schema: &Schema) -> bool {
    // The segments of a table each have their own copy of a dictionary, and joining those would lose its order.
    let is_ordered = |field: &&Field| field.dict_is_ordered() == Some(true);
    schema.fields().iter().all(|field| cannot_overflow(field.data_type()))
        && !schema.flattened_fields().iter().any(is_ordered)
}

/// Whether every key and offset of this type has room for a piece.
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
