//! What a segment keeps in memory about its columns.
//!
//! ```text
//! Place         for each column
//! u32           for each column, where its statistics end, counted from the start of the first's
//! statistics    for each column
//! ```

use forebay_columns::Statistics;

use super::format::{Place, nth};
use crate::arrow::array::Array;
use crate::arrow::schema::DataType;
use crate::cache::Segment;

/// The bytes for each column that come before the statistics.
const FIXED: usize = size_of::<Place>() + size_of::<u32>();

/// Where a column's piece is.
pub(super) fn place(segment: &Segment, column: usize) -> Place {
    nth(segment.notes(), column)
}

/// The notes of one segment.
#[derive(Clone, Copy)]
pub(super) struct Notes<'a> {
    bytes: &'a [u8],
    columns: usize,
}

impl<'a> Notes<'a> {
    pub fn new(bytes: &'a [u8], columns: usize) -> Self {
        Self { bytes, columns }
    }

    /// Whether they are as long as they say. Nothing else may be asked of notes that are not.
    pub fn is_whole(self) -> bool {
        let statistics = self.bytes.len().checked_sub(self.columns * FIXED);
        statistics.is_some_and(|len| len == self.start(self.columns))
    }

    pub fn place(self, column: usize) -> Place {
        nth(self.bytes, column)
    }

    /// `None` if they are malformed, which they are not in any segment that was published.
    pub fn statistics(self, column: usize, data_type: &DataType) -> Option<Statistics<'a>> {
        let all = &self.bytes[self.columns * FIXED..];
        Statistics::read(data_type, all.get(self.start(column)..self.start(column + 1))?)
    }

    /// Checks the statistics of a piece whose own bitmap has `nulls`. Bounds are taken on trust.
    pub fn check(
        self,
        column: usize,
        data_type: &DataType,
        rows: usize,
        nulls: usize,
    ) -> Result<(), &'static str> {
        let stated = self.statistics(column, data_type).ok_or("the statistics are malformed")?;
        let possible = match data_type {
            DataType::Null => rows..=rows,
            DataType::Dictionary(..) | DataType::RunEndEncoded(..) | DataType::Union(..) => {
                nulls..=rows
            }
            _ => nulls..=nulls,
        };
        possible.contains(&stated.nulls).then_some(()).ok_or("the count of nulls is wrong")
    }

    fn start(self, column: usize) -> usize {
        let ends = &self.bytes[self.columns * size_of::<Place>()..];
        column.checked_sub(1).map_or(0, |before| nth::<u32>(ends, before) as usize)
    }
}

/// The notes of a segment, as its columns arrive in order.
pub(super) struct NotesWriter {
    bytes: Vec<u8>,
    columns: usize,
    added: usize,
}

impl NotesWriter {
    /// All the heap that it takes for that many columns.
    pub fn heap_bytes(columns: usize) -> usize {
        columns * (FIXED + Statistics::MAX_BYTES)
    }

    pub fn new(columns: usize) -> Self {
        let mut bytes = Vec::with_capacity(Self::heap_bytes(columns));
        bytes.resize(columns * FIXED, 0);
        Self { bytes, columns, added: 0 }
    }

    /// Works out the statistics of the next column, and returns them too.
    pub fn add<'a>(&mut self, array: &'a dyn Array) -> Statistics<'a> {
        let statistics = Statistics::of(array);
        statistics.write(&mut self.bytes);
        let end = (self.bytes.len() - self.columns * FIXED) as u32;
        let at = self.columns * size_of::<Place>() + self.added * size_of::<u32>();
        self.bytes[at..][..size_of::<u32>()].copy_from_slice(&end.to_le_bytes());
        self.added += 1;
        statistics
    }

    /// Every column must have been added, and have its place.
    pub fn finish(mut self, places: &[Place]) -> Vec<u8> {
        debug_assert_eq!((self.added, places.len()), (self.columns, self.columns));
        self.bytes[..size_of_val(places)].copy_from_slice(bytemuck::cast_slice(places));
        self.bytes
    }
}
