//! A segment's *local notes*: what it keeps in memory about its columns, and does not export.
//!
//! ```text
//! u32             the segment's weight
//! u32             its row width
//! u8              for each column, its encoding
//! FloatMinimum    for each column that needs one, by ascending column
//! ```
//!
//! The *weight* is the bytes of Arrow data that the segment stands for. Compaction goes by it, and
//! not by the encoded size, since it is Arrow data that a writer measures when it cuts a segment. A segment
//! that is merged from slabs has other limits, and weighs the same share of a full one as it takes of those.
//!
//! The *row width* is the Arrow data of an average row, by which a scan limits the size of its batches. It
//! is 0 if the whole segment is no more than a writer stages at once.
//!
//! These bytes never leave the process, so their layout is free to change. An import works them out
//! afresh while it validates the segment.

use super::notes::read_nth;
use crate::cache::Segment;
use bytemuck::{Pod, Zeroable};
use forebay_columns::Encoding;

/// The length of the weight and the row width, which come first.
const HEADER_BYTES: usize = size_of::<[u32; 2]>();

/// The minimum of a float column in SQL's order, where the column's statistics do not show it.
///
/// Statistics use IEEE's total order, in which a negative NaN is below every number. In SQL's order
/// all NaNs are above every number. So if the stored lower bound is a negative NaN, the least other
/// value is kept here. A column with nothing but negative NaNs and nulls has no such entry.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct FloatMinimum {
    pub column: u64,
    /// The value, as the ordered integer that statistics use for a float.
    pub key: i64,
}

/// Reads the local notes of one segment.
#[derive(Clone, Copy)]
pub(super) struct LocalNotes<'a>(&'a [u8]);

impl<'a> LocalNotes<'a> {
    pub fn of(segment: &'a Segment) -> Self {
        Self(segment.local_notes())
    }

    /// The bytes of Arrow data that the segment stands for.
    pub fn weight(self) -> u32 {
        read_nth(self.0, 0)
    }

    /// The bytes of Arrow data in an average row, or 0.
    pub fn row_width(self) -> usize {
        read_nth::<u32>(self.0, 1) as usize
    }

    /// The column's [`Encoding`], cast to a `u8`.
    pub fn encoding_id(self, column: usize) -> u8 {
        self.0[HEADER_BYTES + column]
    }

    /// The key of the column's [`FloatMinimum`], in a table of `column_count` columns.
    pub fn float_minimum(self, column: usize, column_count: usize) -> Option<i64> {
        let bytes = &self.0[HEADER_BYTES + column_count..];
        let (minimums, _) = bytes.as_chunks::<{ size_of::<FloatMinimum>() }>();
        let read = |bytes: &[u8]| bytemuck::pod_read_unaligned::<FloatMinimum>(bytes);
        let found =
            minimums.binary_search_by_key(&(column as u64), |bytes| read(bytes).column).ok()?;
        Some(read(&minimums[found]).key)
    }
}

/// Builds the local notes of a segment, as its columns arrive in order.
pub(super) struct LocalNotesWriter(Vec<u8>);

impl LocalNotesWriter {
    pub fn new(weight: usize, row_width: usize) -> Self {
        let header = [weight, row_width].map(|bytes| u32::try_from(bytes).unwrap_or(u32::MAX));
        Self(bytemuck::bytes_of(&header).into())
    }

    /// Records the encoding of the next column.
    pub fn add_encoding(&mut self, encoding: Encoding) {
        self.0.push(encoding as u8);
    }

    /// Every column's encoding must have been added, and `minimums` must ascend by column.
    pub fn finish(mut self, minimums: &[FloatMinimum]) -> Vec<u8> {
        self.0.extend_from_slice(bytemuck::cast_slice(minimums));
        self.0
    }
}
