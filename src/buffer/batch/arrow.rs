//! Arrow batches. A block holds a plain piece for each column, and then the end of each piece.

use super::{Batch, Format};
use crate::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use crate::arrow::schema::SchemaRef;
use crate::error::{Error, ErrorKind, Result};
use crate::pool::ChunkBuilder;
use forebay_columns::{
    ALIGNMENT, Decoder, EncodedColumn, Staging, aligned_copy, array_handle_bytes, check_batch,
};
use std::ops::Range;

impl Batch for RecordBatch {
    type Schema = SchemaRef;
}

impl Format<SchemaRef> for RecordBatch {
    type Stage = Staging;

    fn overhead(schema: &SchemaRef) -> usize {
        let handles = schema.fields().iter().map(|field| array_handle_bytes(field.data_type()));
        Staging::new(schema.fields()).heap_bytes().max(handles.sum())
    }

    fn rows(&self) -> usize {
        self.num_rows()
    }

    fn check(&self, schema: &SchemaRef) -> Result<()> {
        Ok(check_batch(self, schema, &"the buffer")?)
    }

    fn stage(schema: &SchemaRef) -> Staging {
        Staging::new(schema.fields())
    }

    fn held(stage: &Staging) -> usize {
        stage.heap_bytes()
    }

    fn cost(&self, spans: &[Range<usize>], stage: &Staging) -> Option<usize> {
        stage.cost_of_spans(self.columns(), spans)
    }

    fn append(&self, spans: &[Range<usize>], stage: &mut Staging) -> Result<()> {
        Ok(stage.push_spans(self.columns(), spans)?)
    }

    fn finish(mut stage: Staging, schema: &SchemaRef) -> Result<Self> {
        let rows = stage.rows();
        assemble(schema, stage.take().collect::<Result<_, _>>()?, rows)
    }

    fn write(&self, out: &mut ChunkBuilder) -> Result<()> {
        let mut ends = Vec::with_capacity(self.num_columns());
        for column in self.columns() {
            out.resize(out.len().next_multiple_of(ALIGNMENT))?;
            let piece = EncodedColumn::plain(column);
            piece.parts().try_for_each(|part| out.extend_from_slice(part))?;
            ends.push(out.len());
        }
        out.extend_from_slice(bytemuck::cast_slice(&ends))
    }

    fn read(block: &[u8], schema: &SchemaRef, rows: usize) -> Result<Self> {
        let fields = schema.fields();
        let (pieces, ends) = block.split_at(block.len() - fields.len() * size_of::<usize>());
        let (pieces, mut start) = (aligned_copy(pieces), 0);
        let ends = bytemuck::pod_collect_to_vec::<u8, usize>(ends);
        let columns = fields.iter().zip(ends).map(|(field, end)| {
            let piece = pieces.slice(start..end);
            start = end.next_multiple_of(ALIGNMENT);
            Decoder::open(field.data_type(), rows, piece)?.read(0..rows)
        });
        assemble(schema, columns.collect::<Result<_, _>>()?, rows)
    }
}

fn assemble(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), columns, &options).map_err(|cause| {
        let message = format!("the batch does not match the buffer's schema: {cause}");
        Error::new(ErrorKind::TypeMismatch, message)
    })
}
