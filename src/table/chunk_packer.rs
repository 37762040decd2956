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

/// Decides where the columns of one segment go, as they arrive in order.
pub(super) struct ColumnPlacer {
    own_chunks: usize,
    shared_tables: u16,
    /// The index and the length of the chunk that small columns are being added to.
    combined: Option<(usize, usize)>,
    /// One for each column that has been placed.
    locations: Vec<ColumnLocation>,
}

/// Where a column goes: at the end of a chunk, which may be the next new one.
pub(super) struct Place {
    pub chunk: usize,
    /// The zero bytes that come before it.
    pub padding: usize,
    is_combined: bool,
}

impl ColumnPlacer {
    pub fn new(column_count: usize) -> Self {
        let locations = Vec::with_capacity(column_count);
        Self { own_chunks: 0, shared_tables: 0, combined: None, locations }
    }

    /// Places the next column, of `len` bytes. `base` is the position of its base column.
    pub fn place(
        &mut self,
        len: usize,
        is_plain: bool,
        base: Option<usize>,
        has_shared_table: bool,
    ) -> Place {
        let (place, mut location) = if len >= MIN_OWN_CHUNK_BYTES {
            let chunk = self.start_chunk();
            (Place { chunk, padding: 0, is_combined: false }, ColumnLocation::whole_chunk(chunk))
        } else {
            // Arrow uses a plain column's buffers where they lie, so those must be aligned.
            let alignment = if is_plain { ALIGNMENT } else { 1 };
            let has_room = |&(_, end): &(usize, usize)| {
                end.next_multiple_of(alignment) + len <= MAX_COMBINED_CHUNK_BYTES
            };
            let (chunk, end) =
                self.combined.filter(has_room).unwrap_or_else(|| (self.start_chunk(), 0));
            let offset = end.next_multiple_of(alignment);
            self.combined = Some((chunk, offset + len));
            let place = Place { chunk, padding: offset - end, is_combined: true };
            (place, ColumnLocation::within_chunk(chunk, offset, len))
        };
        if has_shared_table {
            // We do not know yet how many chunks will come before the shared tables. So a location
            // counts from the end, and the tables are listed in reverse.
            self.shared_tables += 1;
            location.shared_table_from_end = self.shared_tables;
        }
        if let Some(base) = base {
            let distance = base as isize - self.locations.len() as isize;
            location.base_distance = distance.try_into().expect("a base is near its column");
        }
        self.locations.push(location);
        place
    }

    fn start_chunk(&mut self) -> usize {
        self.own_chunks += 1;
        self.own_chunks - 1
    }

    pub fn into_locations(self) -> Vec<ColumnLocation> {
        self.locations
    }
}

/// Builds the chunks of one segment, as its columns arrive in order.
pub(super) struct ChunkPacker<'a> {
    account: &'a Account,
    /// The segment's own chunks. A `None` keeps the index of the combined chunk that is still open.
    own_chunks: Vec<Option<Chunk>>,
    /// The chunk that small columns are being added to, with its index in `own_chunks`.
    combined: Option<(usize, ChunkBuilder)>,
    /// The chunks of the columns' shared tables, in the order of the columns.
    shared_tables: Vec<Arc<Chunk>>,
    placer: ColumnPlacer,
}

impl<'a> ChunkPacker<'a> {
    pub fn new(account: &'a Account, column_count: usize) -> Self {
        Self {
            account,
            own_chunks: Vec::new(),
            combined: None,
            shared_tables: Vec::new(),
            placer: ColumnPlacer::new(column_count),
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
        let column = self.placer.locations.len();
        let len = parts.iter().map(|part| part.len()).sum();
        let place = self.placer.place(len, is_plain(parts[0]), base, shared_table.is_some());
        self.shared_tables.extend(shared_table);
        if place.is_combined {
            self.add_to_combined_chunk(&place, parts, len)
        } else {
            self.add_to_own_chunk(column, parts, len)
        }
    }

    /// The segment's chunks, and the location of each column in them.
    pub fn finish(mut self) -> (SegmentChunks, Vec<ColumnLocation>) {
        self.seal_combined_chunk();
        let own = self.own_chunks.into_iter().flatten().collect();
        let shared = self.shared_tables.into_iter().rev().collect();
        (SegmentChunks { own, shared }, self.placer.into_locations())
    }

    fn add_to_own_chunk(&mut self, column: usize, parts: &[&[u8]], len: usize) -> Result<()> {
        let mut builder = self.account.chunk_builder(len)?;
        parts.iter().try_for_each(|part| builder.extend_from_slice(part))?;
        // Chunks of one lane spill side by side, so a scan of this column can read those of several
        // segments in one request. Lane 0 is that of all other chunks.
        let lane = column as u32 + 1;
        self.own_chunks.push(Some(builder.seal_in_lane(lane)));
        Ok(())
    }

    fn add_to_combined_chunk(&mut self, place: &Place, parts: &[&[u8]], len: usize) -> Result<()> {
        if place.chunk == self.own_chunks.len() {
            self.seal_combined_chunk();
            self.own_chunks.push(None);
            self.combined = Some((place.chunk, self.account.chunk_builder(len)?));
        }
        let (_, builder) = self.combined.as_mut().expect("a combined chunk has been started");
        builder.resize(builder.len() + place.padding)?;
        parts.iter().try_for_each(|part| builder.extend_from_slice(part))
    }

    fn seal_combined_chunk(&mut self) {
        if let Some((index, builder)) = self.combined.take() {
            self.own_chunks[index] = Some(builder.seal());
        }
    }
}
