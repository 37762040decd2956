//! From arrays to the bytes of one column.

use super::value::ColumnValue;
use crate::arrow::array::ArrayRef;
use crate::arrow::schema::{DataType, Field};
use crate::error::{Error, ErrorKind, Result};
use bytes::Bytes;
use forebay_columns::{Encoder, SearchEffort, Staging, Statistics};
use std::slice;

/// Gathers the rows of one column on the heap, and encodes them.
pub struct ColumnWriter {
    staging: Staging,
    max_bytes: usize,
}

impl ColumnWriter {
    /// A writer that takes up to about `max_bytes` of Arrow data.
    pub fn new(data_type: &DataType, max_bytes: u32) -> Self {
        let staging = Staging::new(&vec![Field::new("", data_type.clone(), true)].into());
        Self { staging, max_bytes: max_bytes as usize }
    }

    /// How many rows it has been given.
    pub fn rows(&self) -> usize {
        self.staging.rows()
    }

    /// Copies the array's rows. Fails if they are too large, or of another type.
    pub fn push(&mut self, array: &ArrayRef) -> Result<()> {
        let columns = slice::from_ref(array);
        let mut start = 0;
        while start < array.len() {
            let fit =
                self.staging.fit(columns, start..array.len(), u32::MAX as usize, self.max_bytes);
            if fit.rows == 0 {
                return Err(Error::new(ErrorKind::TooLarge, "a column is too large to be cached"));
            }
            self.staging.push(columns, start..start + fit.rows)?;
            start += fit.rows;
        }
        Ok(())
    }

    /// Encodes the rows. `reserve` is told how much heap the full search for an encoding takes, and returns how much
    /// there is. With less, the search is a lighter one.
    pub fn finish(mut self, reserve: impl FnOnce(usize) -> usize) -> Result<Bytes> {
        let held = self.staging.heap_bytes();
        let array = self.staging.take().next().expect("one column was staged")?;
        let wanted = held + Encoder::scratch_bound(&array, SearchEffort::Full);
        let effort =
            if reserve(wanted) >= wanted { SearchEffort::Full } else { SearchEffort::Light };
        let more_segments = false;
        let column = Encoder::default().encode(&array, effort, more_segments);
        Ok(ColumnValue::write(&column, Statistics::of(&array), array.len()))
    }
}
