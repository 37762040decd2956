//! Arrow batches in a block.
//!
//! ```text
//! for each column:   padding to the alignment, and the column in the plain encoding
//! then, for each:    a usize that says where it ends
//! ```
//!
//! Rows are staged as a table's writer stages them, so a slice stores only itself. Reading copies
//! the block to the heap once, and the columns of the batch are slices of that copy. So the block
//! can be freed, and the batch is the caller's.
//!
//! This is the one place where a buffer vouches for stored bytes, so that they are decoded without
//! validation (S7 in `SAFETY.md`).

#![allow(unsafe_code)]

use super::{Batch, BatchFormat};
use crate::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use crate::arrow::schema::SchemaRef;
use crate::error::{Error, ErrorKind, Result};
use crate::pool::ChunkBuilder;
use forebay_columns::{
    ALIGNMENT, Decoder, EncodedColumn, Staging, TrustedColumn, aligned_copy, array_handle_bytes,
    check_batch,
};
use std::ops::Range;

impl Batch for RecordBatch {
    type Schema = SchemaRef;
}

impl BatchFormat<SchemaRef> for RecordBatch {
    type Staged = Staging;

    fn block_overhead(schema: &SchemaRef) -> usize {
        // Staged rows start with some heap, and a decoded batch has a handle for each array.
        let handles = schema.fields().iter().map(|field| array_handle_bytes(field.data_type()));
        Staging::new(schema.fields()).heap_bytes().max(handles.sum())
    }

    fn rows(&self) -> usize {
        self.num_rows()
    }

    fn check_schema(&self, schema: &SchemaRef) -> Result<()> {
        Ok(check_batch(self, schema, &"the buffer")?)
    }

    fn new_staged(schema: &SchemaRef) -> Staging {
        Staging::new(schema.fields())
    }

    fn staged_bytes(staged: &Staging) -> usize {
        staged.heap_bytes()
    }

    fn append_cost(&self, spans: &[Range<usize>], staged: &Staging) -> Option<usize> {
        staged.cost_of_spans(self.columns(), spans)
    }

    fn append_to(&self, spans: &[Range<usize>], staged: &mut Staging) -> Result<()> {
        Ok(staged.push_spans(self.columns(), spans)?)
    }

    fn from_staged(mut staged: Staging, schema: &SchemaRef) -> Result<Self> {
        let rows = staged.rows();
        assemble(schema, staged.take().collect::<Result<_, _>>()?, rows)
    }

    fn write_block(&self, out: &mut ChunkBuilder) -> Result<()> {
        let mut ends = Vec::with_capacity(self.num_columns());
        for column in self.columns() {
            out.resize(out.len().next_multiple_of(ALIGNMENT))?;
            let encoded = EncodedColumn::plain(column);
            encoded.parts().try_for_each(|part| out.extend_from_slice(part))?;
            ends.push(out.len());
        }
        out.extend_from_slice(bytemuck::cast_slice(&ends))
    }

    fn read_block(block: &[u8], schema: &SchemaRef, rows: usize) -> Result<Self> {
        let fields = schema.fields();
        let (all_columns, ends) = block.split_at(block.len() - fields.len() * size_of::<usize>());
        let all_columns = aligned_copy(all_columns);
        let mut start = 0;
        let ends = bytemuck::pod_collect_to_vec::<u8, usize>(ends);
        let columns = fields.iter().zip(ends).map(|(field, end)| {
            let encoded = all_columns.slice(start..end).into();
            start = end.next_multiple_of(ALIGNMENT);
            // SAFETY: only the buffers and a table's writer call this private trait. They give it what
            // `write_block` made of staged rows, with the schema and the row count that they kept in
            // memory. The block is sealed, and checksummed if it was on disk (S7).
            let trusted = unsafe { TrustedColumn::new_unchecked(field.data_type(), rows, encoded) };
            Decoder::open(&trusted)?.read(0..rows)
        });
        assemble(schema, columns.collect::<Result<_, _>>()?, rows)
    }
}

fn assemble(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    // The count is needed for a batch that has no columns.
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), columns, &options).map_err(|cause| {
        let message = format!("the batch does not match the buffer's schema: {cause}");
        Error::new(ErrorKind::TypeMismatch, message)
    })
}
