//! The bytes of one column.
//!
//! ```text
//! the encoded column      first, since a plain one must be aligned
//! its shared table        if it has one
//! its statistics
//! u32, u32, u32           the lengths of those two, and the number of rows, all little-endian
//! ```

use crate::arrow::schema::DataType;
use crate::error::{Error, ErrorKind, Result};
use bytes::Bytes;
use forebay_columns::{
    ALIGNMENT, Bounds, Decoder, EncodedColumn, FloatKeys, Statistics, StoredColumn, aligned_copy,
    is_plain, validate,
};

const TRAILER_BYTES: usize = 3 * size_of::<u32>();

pub(super) struct ColumnValue {
    stored: StoredColumn,
    statistics: Bytes,
    pub rows: usize,
}

impl ColumnValue {
    pub fn write(column: &EncodedColumn, statistics: Statistics, rows: usize) -> Bytes {
        let table = column.table.as_deref().unwrap_or_default();
        let capacity = column.len() + table.len() + Statistics::MAX_BYTES + TRAILER_BYTES;
        let mut bytes = Vec::with_capacity(capacity);
        column.parts().chain([table]).for_each(|part| bytes.extend_from_slice(part));
        let statistics_start = bytes.len();
        statistics.write(&mut bytes);
        let trailer = [table.len(), bytes.len() - statistics_start, rows];
        bytes.extend(trailer.into_iter().flat_map(|number| (number as u32).to_le_bytes()));
        bytes.into()
    }

    pub fn read(mut bytes: Bytes) -> Result<Self> {
        let mut take_last = |len: usize| match bytes.len().checked_sub(len) {
            Some(start) => Ok(bytes.split_off(start)),
            None => Err(Error::new(ErrorKind::Corrupt, "a cached column is cut short")),
        };
        let trailer: [u32; 3] = bytemuck::pod_read_unaligned(&take_last(TRAILER_BYTES)?);
        let [table_len, statistics_len, rows] = trailer.map(|it| u32::from_le(it) as usize);
        let statistics = take_last(statistics_len)?;
        let table = Some(take_last(table_len)?).filter(|table| !table.is_empty());
        Ok(Self { stored: StoredColumn { bytes, table, base: None }, statistics, rows })
    }

    pub fn statistics(&self, data_type: &DataType) -> Option<Statistics<'_>> {
        Statistics::read(data_type, &self.statistics)
    }

    pub fn open(&self, data_type: &DataType) -> Result<Decoder> {
        let mut stored = self.stored.clone();
        if is_plain(&stored.bytes) && !stored.bytes.as_ptr().addr().is_multiple_of(ALIGNMENT) {
            stored.bytes = aligned_copy(&stored.bytes);
        }
        Ok(Decoder::open(&validate(data_type, self.rows, &stored)?.column)?)
    }
}

/// Whether the bounds of a [`ColumnWriter`](super::ColumnWriter)'s column show a NaN.
pub fn has_nan(data_type: &DataType, column: &Bytes) -> bool {
    let Some(floats) = FloatKeys::of(data_type) else { return false };
    ColumnValue::read(column.clone()).is_ok_and(|value| {
        matches!(value.statistics(data_type).and_then(|it| it.bounds), Some(Bounds::Keys(min, max))
            if floats.is_negative_nan(min) || max >= floats.first_positive_nan)
    })
}
