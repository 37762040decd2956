//! Arrow batches in a block.
//!
//! ```text
//! for each column:   padding to the alignment, and the column in the plain encoding
//! then, for each:    a usize that says where it ends
//! then, in a buffer: a byte for each dictionary, with its id
//! ```
//!
//! Rows are staged as a table's writer stages them, so a slice stores only itself. Reading copies
//! the block to the heap once, and the columns of the batch are slices of that copy. So the block
//! can be freed, and the batch is the caller's. Of a dictionary a buffer's block usually has
//! only the keys, and the buffer [keeps its values](super::dictionaries).
//!
//! This is the one place where a buffer vouches for stored bytes, so that they are decoded without
//! validation (S7 in `SAFETY.md`).

#![allow(unsafe_code)]

use super::dictionaries::SharedDictionaries;
use super::{Batch, BatchFormat, BlockSharing};
use crate::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use crate::arrow::schema::{Fields, SchemaRef};
use crate::buffer::memory::{BufferMemory, OversizeAttempt};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{ChunkBuilder, PageSource};
use bytes::Bytes;
use forebay_columns::{
    ALIGNMENT, Decoder, DictionaryIds, EncodedColumn, Staging, TrustedColumn, aligned_copy,
    array_handle_bytes, check_batch,
};
use std::borrow::Cow;
use std::ops::Range;

/// The rows of one block, while they are gathered.
pub(crate) struct StagedBatch {
    staging: Staging,
    /// The buffer's dictionaries, and which of them the rows use. `staging` has only the keys
    /// of those. It is `None` until the first batch, and if the schema has no dictionary.
    dictionaries: Option<(SharedDictionaries, DictionaryIds)>,
}

impl StagedBatch {
    /// The columns of a batch, in the form that is staged.
    fn columns_of<'a>(&self, batch: &'a RecordBatch) -> Cow<'a, [ArrayRef]> {
        match &self.dictionaries {
            Some((_, ids)) if !ids.are_all_attached() => ids.detach(batch.columns()).into(),
            _ => batch.columns().into(),
        }
    }
}

impl Batch for RecordBatch {
    type Schema = SchemaRef;
}

impl BatchFormat<SchemaRef> for RecordBatch {
    type Staged = StagedBatch;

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

    fn new_staged(schema: &SchemaRef, pages: &PageSource) -> StagedBatch {
        StagedBatch {
            staging: Staging::in_pages(schema.fields(), pages.clone()),
            dictionaries: None,
        }
    }

    fn staged_bytes(staged: &StagedBatch) -> usize {
        staged.staging.heap_bytes()
    }

    fn append_cost(&self, spans: &[Range<usize>], staged: &StagedBatch) -> Option<usize> {
        staged.staging.cost_of_spans(&staged.columns_of(self), spans)
    }

    fn append_to(&self, spans: &[Range<usize>], staged: &mut StagedBatch) -> Result<()> {
        Ok(staged.staging.push_spans(&staged.columns_of(self), spans)?)
    }

    fn from_staged(mut staged: StagedBatch, schema: &SchemaRef) -> Result<Self> {
        let rows = staged.staging.rows();
        let columns = staged.staging.take().map(|column| copy_to_heap(&column?));
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        if let Some((dictionaries, ids)) = staged.dictionaries {
            dictionaries.snapshot()?.attach(&ids, &mut columns)?;
        }
        assemble(schema, columns, rows)
    }
}

impl BlockSharing<SchemaRef> for RecordBatch {
    /// `None` if the schema has no dictionary.
    type Shared = Option<SharedDictionaries>;

    fn new_shared(schema: &SchemaRef, memory: &mut BufferMemory) -> Self::Shared {
        SharedDictionaries::new(schema.fields(), memory)
    }

    fn must_share(shared: &Self::Shared) -> bool {
        shared.as_ref().is_some_and(SharedDictionaries::may_be_ordered)
    }

    fn share(
        &self,
        shared: &Self::Shared,
        staged: &mut StagedBatch,
        memory: &mut BufferMemory,
        attempt: OversizeAttempt,
    ) -> Result<bool> {
        let Some(dictionaries) = shared else { return Ok(true) };
        let ids = dictionaries.ids_for(self.columns(), memory, attempt)?;
        if staged.dictionaries.as_ref().is_some_and(|(_, ours)| ours.as_bytes() == ids.as_bytes()) {
            return Ok(true);
        }
        if staged.staging.rows() > 0 {
            return Ok(false);
        }
        staged.staging.reset(ids.stored_fields());
        staged.dictionaries = Some((dictionaries.clone(), ids));
        Ok(true)
    }

    fn write_sharing(mut staged: StagedBatch, out: &mut ChunkBuilder) -> Result<()> {
        write_columns(&staged.staging.take().collect::<Result<Vec<_>, _>>()?, out)?;
        staged.dictionaries.map_or(Ok(()), |(_, ids)| out.extend_from_slice(ids.as_bytes()))
    }

    fn read_sharing(
        block: &[u8],
        schema: &SchemaRef,
        shared: &Self::Shared,
        rows: usize,
    ) -> Result<Self> {
        let Some(dictionaries) = shared else {
            return assemble(schema, read_columns(block, schema.fields(), rows)?, rows);
        };
        let dictionaries = dictionaries.snapshot()?;
        let (block, ids) = dictionaries.split_ids(block);
        let mut columns = read_columns(block, ids.stored_fields(), rows)?;
        dictionaries.attach(&ids, &mut columns)?;
        assemble(schema, columns, rows)
    }
}

/// Writes columns that were staged to an empty builder.
pub(crate) fn write_columns(columns: &[ArrayRef], out: &mut ChunkBuilder) -> Result<()> {
    let mut ends = Vec::with_capacity(columns.len());
    for column in columns {
        out.resize(out.len().next_multiple_of(ALIGNMENT))?;
        let encoded = EncodedColumn::plain(column);
        encoded.parts().try_for_each(|part| out.extend_from_slice(part))?;
        ends.push(out.len());
    }
    out.extend_from_slice(bytemuck::cast_slice(&ends))
}

/// Copies out what [`write_columns`] wrote, of so many rows that were staged with these fields.
fn read_columns(block: &[u8], fields: &Fields, rows: usize) -> Result<Vec<ArrayRef>> {
    view_columns(&aligned_copy(block), fields, rows)
}

/// As [`read_columns`], with no copy: the columns keep `block`, which must be aligned as a chunk is.
pub(crate) fn view_columns(block: &Bytes, fields: &Fields, rows: usize) -> Result<Vec<ArrayRef>> {
    let ends = &block[block.len() - fields.len() * size_of::<usize>()..];
    let mut start = 0;
    let ends = bytemuck::pod_collect_to_vec::<u8, usize>(ends);
    let columns = fields.iter().zip(ends).map(|(field, end)| {
        let encoded = block.slice(start..end).into();
        start = end.next_multiple_of(ALIGNMENT);
        // SAFETY: only this crate can call this, or the private traits that lead here. It gives what was
        // written of staged rows, with the schema and the row count that it kept in memory. The
        // fields follow from that schema and the block's own ids, as the staged ones did. The block
        // is sealed, and checksummed if it was on disk (S7).
        let trusted = unsafe { TrustedColumn::new_unchecked(field.data_type(), rows, encoded) };
        Decoder::open(&trusted)?.read(0..rows)
    });
    Ok(columns.collect::<Result<_, _>>()?)
}

/// Copies a column that was staged.
fn copy_to_heap(column: &ArrayRef) -> Result<ArrayRef> {
    let encoded = EncodedColumn::plain(column).to_aligned_bytes().into();
    // SAFETY: the bytes have just been encoded from a valid array of this type and length (S7).
    let trusted =
        unsafe { TrustedColumn::new_unchecked(column.data_type(), column.len(), encoded) };
    Ok(Decoder::open(&trusted)?.read(0..column.len())?)
}

fn assemble(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    // The count is needed for a batch that has no columns.
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), columns, &options).map_err(|cause| {
        let message = format!("the batch does not match the buffer's schema: {cause}");
        Error::new(ErrorKind::TypeMismatch, message)
    })
}
