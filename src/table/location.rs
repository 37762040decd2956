//! [`ColumnLocation`]: where in a segment's chunks one encoded column is, and what it depends on.
//!
//! Decoding a column can take up to three things:
//!
//! - Its own bytes, which are either a whole chunk or a range of a chunk that small columns share.
//! - A *shared table*: a dictionary or a table of tokens that several segments of a partition use.
//!   It is a chunk of its own. A segment lists such chunks after those that are its alone.
//! - A *base column*: another column of the same segment that this one is stored against, as a
//!   difference for instance. A base has no base itself, but may have a shared table.
//!
//! Locations are kept in a segment's notes and exported with them, so their bytes are part of the
//! stream format in `docs/formats.md`. Those of an imported segment can hold any values. No method
//! that reads one panics on that, and validation checks what they return.

use bytemuck::{Pod, Zeroable};
use std::ops::Range;

/// An encoded column of at least this size gets a chunk of its own. Smaller ones are combined.
pub(super) const MIN_OWN_CHUNK_BYTES: usize = 16 << 10;
/// The largest chunk that small columns are combined in. Any offset within it fits in a `u16`.
pub(super) const MAX_COMBINED_CHUNK_BYTES: usize = 64 << 10;
/// The length that stands for all of a chunk. No column that is combined with others is that long.
const WHOLE_CHUNK: u16 = u16::MAX;

/// Where one encoded column is in its segment, and what else is needed to decode it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct ColumnLocation {
    /// The index, among the segment's chunks, of the one that has the column.
    pub chunk: u32,
    offset: u16,
    /// The column's length, or [`WHOLE_CHUNK`].
    len: u16,
    /// The chunk of its shared table, counted backwards from 1 for the segment's last chunk. It is
    /// 0 if the column has no shared table.
    pub shared_table_from_end: u16,
    /// The position of its base column less its own position. It is 0 if the column has no base.
    pub base_distance: i16,
}

impl ColumnLocation {
    /// For a column that is all of this chunk.
    pub fn whole_chunk(chunk: usize) -> Self {
        Self { chunk: chunk as u32, len: WHOLE_CHUNK, ..Self::zeroed() }
    }

    /// For a small column that is combined with others in this chunk.
    pub fn within_chunk(chunk: usize, offset: usize, len: usize) -> Self {
        debug_assert!(len < MIN_OWN_CHUNK_BYTES && offset + len <= MAX_COMBINED_CHUNK_BYTES);
        Self { offset: offset as u16, len: len as u16, ..Self::whole_chunk(chunk) }
    }

    /// The column's bytes within its chunk. An invalid location may give a range past the chunk.
    pub fn byte_range(self, chunk_len: usize) -> Range<usize> {
        let start = usize::from(self.offset);
        if self.len == WHOLE_CHUNK { 0..chunk_len } else { start..start + usize::from(self.len) }
    }

    /// The index of the chunk that has the column's shared table, in a segment of `chunk_count`
    /// chunks. An invalid location may give an index past them.
    pub fn shared_table_chunk(self, chunk_count: usize) -> Option<usize> {
        let from_end = usize::from(self.shared_table_from_end);
        (from_end > 0).then(|| chunk_count.wrapping_sub(from_end))
    }

    /// The position of the column's base, given the column's own position. An invalid location may
    /// give a position past the schema's last.
    pub fn base_column(self, column: usize) -> Option<usize> {
        (self.base_distance != 0).then(|| column.wrapping_add_signed(self.base_distance.into()))
    }
}
