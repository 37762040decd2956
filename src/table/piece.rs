//! A *piece*: rows that a writer has set aside, as a chunk of plain columns that can spill.

use crate::account::{Account, Charge};
use crate::arrow::array::{ArrayRef, RecordBatch};
use crate::arrow::schema::SchemaRef;
use crate::buffer::{BatchFormat, view_columns, write_columns};
use crate::error::Result;
use crate::pool::{Chunk, ChunkBuilder};
use bytes::Bytes;
use forebay_columns::{ALIGNMENT, EncodedColumn, Staging, aligned_copy};
use std::ops::Range;

/// What an array takes beside what Arrow counts: its `Arc`, and that of its buffers.
const ARRAY_OVERHEAD: usize = 128;

/// Columns that have been taken out of staging.
pub(super) struct TakenRows {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
    /// Their Arrow data.
    pub bytes: usize,
    /// What they take of the charge. The rest pays for their chunk, or their encoded columns.
    pub heap_bytes: usize,
    pub charge: Charge,
}

impl TakenRows {
    /// `charge` must cover the staging, and what taking its columns adds.
    pub fn take(mut staging: Staging, charge: Charge) -> Result<Self> {
        let (rows, bytes, heap_bytes) = (staging.rows(), staging.bytes(), staging.heap_bytes());
        let columns = staging.take().collect::<Result<_, _>>()?;
        Ok(Self { columns, rows, bytes, heap_bytes, charge })
    }
}

pub(super) struct Piece {
    storage: Storage,
    /// Its rows that have not been staged again.
    pub unread: Range<usize>,
    /// The Arrow data of all its rows.
    pub bytes: usize,
}

enum Storage {
    /// Until it is copied into a chunk, or staged again.
    Taken(TakenRows),
    Chunk(Chunk),
}

impl From<TakenRows> for Piece {
    fn from(rows: TakenRows) -> Self {
        Self { unread: 0..rows.rows, bytes: rows.bytes, storage: Storage::Taken(rows) }
    }
}

/// A piece's columns, with the charge for what reading them out of a chunk has taken.
type Columns = (Vec<ArrayRef>, Option<Charge>);

impl Piece {
    /// What it is charged, unless it is in a chunk.
    pub fn unspillable_bytes(&self) -> usize {
        match &self.storage {
            Storage::Taken(rows) => rows.charge.bytes(),
            Storage::Chunk(_) => 0,
        }
    }

    /// Its columns, which are copied if they are in a chunk.
    pub fn load(&self, schema: &SchemaRef, account: &Account) -> Result<Columns> {
        match &self.storage {
            Storage::Taken(rows) => Ok((rows.columns.clone(), None)),
            Storage::Chunk(chunk) => {
                let charge = account.charge(chunk.len() + RecordBatch::block_overhead(schema))?;
                let block = aligned_copy(&chunk.pin_on(account.terms())?);
                Ok((view_columns(&block, schema.fields(), self.unread.end)?, Some(charge)))
            }
        }
    }

    /// As [`load`](Self::load), in half the memory: the columns pin the chunk. That is only for rows that
    /// are encoded in the same step, since staging may keep a column's dictionary.
    pub fn view(&self, schema: &SchemaRef, account: &Account) -> Result<Columns> {
        let Storage::Chunk(chunk) = &self.storage else { return self.load(schema, account) };
        let block = Bytes::from_owner(chunk.pin_on(account.terms())?);
        let columns = view_columns(&block, schema.fields(), self.unread.end)?;
        // The arrays are measured once they exist. The bound that could be charged beforehand is several times
        // as much, which for a wide table is more than a writer needs for all else.
        let handle_bytes = |it: &ArrayRef| {
            it.get_array_memory_size() - it.get_buffer_memory_size() + ARRAY_OVERHEAD
        };
        let charge = account.charge(columns.iter().map(handle_bytes).sum())?;
        Ok((columns, Some(charge)))
    }

    /// Moves the rows into a chunk, unless they are in one. `new_builder` is given that chunk's
    /// length. On failure the rows stay as they are.
    pub fn store(
        &mut self,
        new_builder: impl FnOnce(usize, &mut TakenRows) -> Result<ChunkBuilder>,
    ) -> Result<()> {
        let Storage::Taken(rows) = &mut self.storage else { return Ok(()) };
        // The block has each column at an aligned offset, and then where each ends.
        let column_len = |column: &ArrayRef| {
            EncodedColumn::plain(column).len().next_multiple_of(ALIGNMENT) + size_of::<usize>()
        };
        let mut block = new_builder(rows.columns.iter().map(column_len).sum(), rows)?;
        write_columns(&rows.columns, &mut block)?;
        self.storage = Storage::Chunk(block.seal());
        Ok(())
    }
}
