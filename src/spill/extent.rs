//! Naming a place on the disk.
//!
//! An *extent* is the run of whole blocks that holds one chunk's copy. It is named by a *position*,
//! a `u64` with the index of a spill file in its high bits and the offset in that file below. So
//! the pool can sort extents and find neighbours by arithmetic alone, without knowing about files.

use super::file::BLOCK;

/// The low bits of a position, which hold the offset in the file.
const OFFSET_BITS: u32 = 48;

/// Where the usable part of each file ends. It is one block short of what the offset can express,
/// so that the last extent of one file never looks like a neighbour of the next file's first.
pub(super) const MAX_FILE_BYTES: u64 = (1 << OFFSET_BITS) - BLOCK as u64;

/// Where a chunk's copy is on the disk, and how to recognise it. The chunk's length gives its size.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub position: u64,
    /// The checksum is kept here, in memory, and not beside the bytes. A stale or misplaced copy
    /// would agree with a checksum that was stored with it, but fails this one.
    pub checksum: u64,
}

/// The bytes that a chunk of `len` bytes takes on the disk: whole blocks, and at least one.
pub(crate) fn padded_len(len: usize) -> usize {
    len.max(1).next_multiple_of(BLOCK)
}

/// The position of `offset` in the file with this index.
pub(super) fn join_position(file_index: usize, offset: u64) -> u64 {
    (file_index as u64) << OFFSET_BITS | offset
}

/// The index of the file that a position is in, and its offset there.
pub(super) fn split_position(position: u64) -> (usize, u64) {
    ((position >> OFFSET_BITS) as usize, position & ((1 << OFFSET_BITS) - 1))
}
