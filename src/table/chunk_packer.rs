//! Laying the encoded columns of one segment out in chunks.
//!
//! A large column gets a chunk of its own, so that a scan loads only the columns that it needs.
//! Small columns are *combined*, side by side in one chunk, since every chunk costs a record in
//! memory and at least one block on disk. That keeps wide tables cheap.
//!
//! The segment's list of chunks has its own first, in the order that they were started in, and then
//! the shared tables of its columns. Each column's [`ColumnLocation`] says where it went.
//!
//! Building a chunk asks the account for memory, so any step here may evict and block on the disk.

use super::location::{ColumnLocation, MAX_COMBINED_CHUNK_BYTES, MIN_OWN_CHUNK_BYTES};
use crate::account::Account;
use crate::cache::SegmentChunks;
use crate::error::Result;
use crate::pool::{Chunk, ChunkBuilder};
use forebay_columns::{ALIGNMENT, is_plain};
use std::sync::Arc;

/// Builds the chunks of one segment, as its columns arrive in order.
pub(super) struct ChunkPacker<'a> {
    account: &'a Account,
    /// The segment's own chunks. A `None` keeps the index of the combined chunk that is still open.
    own_chunks: Vec<Option<Chunk>>,
    /// The chunk that small columns are being added to, with its index in `own_chunks`.
    combined: Option<(usize, ChunkBuilder)>,
    /// The chunks of the columns' shared tables, in the order of the columns.
    shared_tables: Vec<Arc<Chunk>>,
    /// One for each column that has been added.
    locations: Vec<ColumnLocation>,
}

impl<'a> ChunkPacker<'a> {
    pub fn new(account: &'a Account, column_count: usize) -> Self {
        Self {
            account,
            own_chunks: Vec::new(),
            combined: None,
            shared_tables: Vec::new(),
            locations: Vec::with_capacity(column_count),
        }
    }

    /// Copies the next column into a chunk. `parts` are its bytes, end to end, `base` is the position
    /// of its base column, and `shared_table` is the chunk that has its shared table.
    pub fn add(
        &mut self,
        parts: &[&[u8]],
        base: Option<usize>,
        shared_table: Option<Arc<Chunk>>,
    ) -> Result<()> {
        let column = self.locations.len();
        let len = parts.iter().map(|part| part.len()).sum();
        let mut location = if len >= MIN_OWN_CHUNK_BYTES {
            self.add_to_own_chunk(column, parts, len)?
        } else {
            self.add_to_combined_chunk(parts, len)?
        };
        if let Some(chunk) = shared_table {
            // We do not know yet how many chunks will come before the shared tables. So a location
            // counts from the end, and `finish` lists the tables in reverse.
            self.shared_tables.push(chunk);
            location.shared_table_from_end = self.shared_tables.len() as u16;
        }
        if let Some(base) = base {
            let distance = base as isize - column as isize;
            location.base_distance = distance.try_into().expect("a base is near its column");
        }
        self.locations.push(location);
        Ok(())
    }

    /// The segment's chunks, and the location of each column in them.
    pub fn finish(mut self) -> (SegmentChunks, Vec<ColumnLocation>) {
        self.seal_combined_chunk();
        let own = self.own_chunks.into_iter().flatten().collect();
        let shared = self.shared_tables.into_iter().rev().collect();
        (SegmentChunks { own, shared }, self.locations)
    }

    fn add_to_own_chunk(
        &mut self,
        column: usize,
        parts: &[&[u8]],
        len: usize,
    ) -> Result<ColumnLocation> {
        let mut builder = self.account.chunk_builder(len)?;
        parts.iter().try_for_each(|part| builder.extend_from_slice(part))?;
        // Chunks of one lane spill side by side, so a scan of this column can read those of several
        // segments in one request. Lane 0 is that of all other chunks.
        let lane = column as u32 + 1;
        self.own_chunks.push(Some(builder.seal_in_lane(lane)));
        Ok(ColumnLocation::whole_chunk(self.own_chunks.len() - 1))
    }

    fn add_to_combined_chunk(&mut self, parts: &[&[u8]], len: usize) -> Result<ColumnLocation> {
        // Arrow uses a plain column's buffers where they lie, so those must be aligned.
        let alignment = if is_plain(parts[0]) { ALIGNMENT } else { 1 };
        let next_offset = |builder: &ChunkBuilder| builder.len().next_multiple_of(alignment);
        if let Some((_, builder)) = &self.combined
            && next_offset(builder) + len > MAX_COMBINED_CHUNK_BYTES
        {
            self.seal_combined_chunk();
        }
        let (index, builder) = match &mut self.combined {
            Some(combined) => combined,
            none => {
                let index = self.own_chunks.len();
                self.own_chunks.push(None);
                none.insert((index, self.account.chunk_builder(len)?))
            }
        };
        builder.resize(next_offset(builder))?;
        let location = ColumnLocation::within_chunk(*index, builder.len(), len);
        parts.iter().try_for_each(|part| builder.extend_from_slice(part))?;
        Ok(location)
    }

    fn seal_combined_chunk(&mut self) {
        if let Some((index, builder)) = self.combined.take() {
            self.own_chunks[index] = Some(builder.seal());
        }
    }
}
