//! A segment's *notes*: where each column is, and its statistics.
//!
//! Notes are in the index and not in the chunks, so a scan can skip a segment, or choose which of its
//! chunks to load, without reading any. They are one run of bytes and not a struct for each
//! column, because every segment of a table keeps them, and they go to the disk as they are when the
//! index spills.
//!
//! ```text
//! ColumnLocation    for each column
//! u32               for each column, where its statistics end, from the start of all statistics
//! statistics        for each column, of varying length
//! ```
//!
//! Notes are exported as they are, so this layout is part of the stream format in
//! `docs/formats.md`.

use super::location::ColumnLocation;
use crate::arrow::array::Array;
use crate::arrow::schema::DataType;
use crate::cache::Segment;
use bytemuck::Pod;
use forebay_columns::Statistics;

/// The bytes that each column has before the statistics begin: its location, and its end offset.
const FIXED_BYTES_PER_COLUMN: usize = size_of::<ColumnLocation>() + size_of::<u32>();

/// Reads element `index` of an array of `T` that starts at `bytes`, which need not be aligned.
pub(super) fn read_nth<T: Pod>(bytes: &[u8], index: usize) -> T {
    bytemuck::pod_read_unaligned(&bytes[index * size_of::<T>()..][..size_of::<T>()])
}

/// Where a column is in a table's segment. Locations come first in the notes, so unlike
/// [`SegmentNotes`] this does not need the number of columns.
pub(super) fn location(segment: &Segment, column: usize) -> ColumnLocation {
    read_nth(segment.notes(), column)
}

/// Overwrites the location of every column in a segment's notes.
pub(super) fn set_locations(notes: &mut [u8], locations: &[ColumnLocation]) {
    notes[..size_of_val(locations)].copy_from_slice(bytemuck::cast_slice(locations));
}

/// Reads the notes of one segment.
#[derive(Clone, Copy)]
pub(super) struct SegmentNotes<'a> {
    bytes: &'a [u8],
    column_count: usize,
}

impl<'a> SegmentNotes<'a> {
    pub fn new(bytes: &'a [u8], column_count: usize) -> Self {
        Self { bytes, column_count }
    }

    /// Whether the notes have their fixed part for every column, and end where the last column's
    /// statistics do. An import must ask this first, since the other methods may panic otherwise.
    pub fn has_valid_length(self) -> bool {
        let statistics_len =
            self.bytes.len().checked_sub(self.column_count * FIXED_BYTES_PER_COLUMN);
        statistics_len.is_some_and(|len| len == self.statistics_start(self.column_count))
    }

    pub fn location(self, column: usize) -> ColumnLocation {
        read_nth(self.bytes, column)
    }

    /// The column's statistics. `None` if they are malformed, which can be only in an imported
    /// segment that has not been validated yet.
    pub fn statistics(self, column: usize, data_type: &DataType) -> Option<Statistics<'a>> {
        let all = &self.bytes[self.column_count * FIXED_BYTES_PER_COLUMN..];
        let range = self.statistics_start(column)..self.statistics_start(column + 1);
        Statistics::read(data_type, all.get(range)?)
    }

    /// Checks the statistics of an imported column of `rows` rows, of which its own validity bitmap
    /// marks `bitmap_nulls` as null. The bounds are taken on trust, since checking them would mean
    /// decoding every value.
    pub fn check_statistics(
        self,
        column: usize,
        data_type: &DataType,
        rows: usize,
        bitmap_nulls: usize,
    ) -> Result<(), &'static str> {
        let stated = self.statistics(column, data_type).ok_or("the statistics are malformed")?;
        let possible_nulls = match data_type {
            DataType::Null => rows..=rows,
            // A row of these types is also null if the value that it points to in a child is.
            DataType::Dictionary(..) | DataType::RunEndEncoded(..) | DataType::Union(..) => {
                bitmap_nulls..=rows
            }
            _ => bitmap_nulls..=bitmap_nulls,
        };
        possible_nulls.contains(&stated.nulls).then_some(()).ok_or("the count of nulls is wrong")
    }

    /// Where a column's statistics begin, which is where those of the column before it end.
    fn statistics_start(self, column: usize) -> usize {
        let ends = &self.bytes[self.column_count * size_of::<ColumnLocation>()..];
        column.checked_sub(1).map_or(0, |previous| read_nth::<u32>(ends, previous) as usize)
    }
}

/// Builds the notes of a segment, as its columns arrive in order.
pub(super) struct NotesWriter {
    /// The fixed part, which starts as zeros and is filled in, and then the statistics so far.
    bytes: Vec<u8>,
    column_count: usize,
    columns_added: usize,
}

impl NotesWriter {
    /// All the heap that a writer takes for that many columns.
    pub fn heap_bytes(column_count: usize) -> usize {
        column_count * (FIXED_BYTES_PER_COLUMN + Statistics::MAX_BYTES)
    }

    pub fn new(column_count: usize) -> Self {
        let mut bytes = Vec::with_capacity(Self::heap_bytes(column_count));
        bytes.resize(column_count * FIXED_BYTES_PER_COLUMN, 0);
        Self { bytes, column_count, columns_added: 0 }
    }

    /// Works out and records the statistics of the next column, and returns them too.
    pub fn add_statistics<'a>(&mut self, array: &'a dyn Array) -> Statistics<'a> {
        let statistics = Statistics::of(array);
        statistics.write(&mut self.bytes);
        let end = (self.bytes.len() - self.column_count * FIXED_BYTES_PER_COLUMN) as u32;
        let ends = &mut self.bytes[self.column_count * size_of::<ColumnLocation>()..];
        ends[self.columns_added * size_of::<u32>()..][..size_of::<u32>()]
            .copy_from_slice(&end.to_le_bytes());
        self.columns_added += 1;
        statistics
    }

    /// Fills in the locations, and returns the notes. Every column must have been added.
    pub fn finish(mut self, locations: &[ColumnLocation]) -> Vec<u8> {
        debug_assert_eq!(self.columns_added, self.column_count);
        debug_assert_eq!(locations.len(), self.column_count);
        set_locations(&mut self.bytes, locations);
        self.bytes
    }
}
