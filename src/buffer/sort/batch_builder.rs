//! Turns the values of sorted records back into a batch.

use crate::arrow::array::{RecordBatch, RecordBatchOptions, make_array};
use crate::arrow::schema::{ArrowError, SchemaRef};
use crate::buffer::rows::ColumnBuilder;
use crate::error::{Error, ErrorKind, Result};
use forebay_columns::DictionaryOrders;

/// The most rows in a sorted batch.
pub(super) const MAX_BATCH_ROWS: usize = 4096;
/// A sorted batch ends once its rows' values took this much in their records.
pub(super) const MAX_BATCH_BYTES: usize = 256 << 10;

pub(super) struct BatchBuilder<'a> {
    schema: &'a SchemaRef,
    columns: Vec<ColumnBuilder<'a>>,
    can_overflow: bool,
    pub rows: usize,
    bytes: usize,
}

impl<'a> BatchBuilder<'a> {
    /// `last_rows` is the size of the batch before, as a guess at this one's.
    pub fn new(schema: &'a SchemaRef, last_rows: usize) -> Self {
        // A little more than that, so that the buffers seldom have to grow.
        let capacity = (last_rows + last_rows / 16).min(MAX_BATCH_ROWS);
        let fields = schema.fields().iter();
        let columns: Vec<_> = fields
            .map(|field| ColumnBuilder::new(field.data_type(), field.is_nullable(), capacity))
            .collect();
        let can_overflow = columns.iter().any(ColumnBuilder::can_overflow);
        Self { schema, columns, can_overflow, rows: 0, bytes: 0 }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.rows >= MAX_BATCH_ROWS || self.bytes >= MAX_BATCH_BYTES
    }

    /// Adds a row, unless a column's type has no room for it.
    #[inline]
    pub fn try_push(&mut self, mut value: &[u8]) -> bool {
        // A first row is always taken, or the sort would never end.
        let has_room = |column: &ColumnBuilder| column.has_room(value.len());
        if self.can_overflow && self.rows > 0 && !self.columns.iter().all(has_room) {
            return false;
        }
        self.rows += 1;
        self.bytes += value.len();
        for column in &mut self.columns {
            value = column.read(value);
        }
        true
    }

    /// The batch, with `dictionaries` put back, or `None` if it has no rows.
    pub fn finish(self, dictionaries: &DictionaryOrders) -> Result<Option<RecordBatch>> {
        (self.rows > 0).then(|| self.assemble(dictionaries)).transpose().map_err(|why| {
            let message = format!("the sorted rows do not make a valid batch: {why}");
            Error::new(ErrorKind::InvalidInput, message)
        })
    }

    fn assemble(self, dictionaries: &DictionaryOrders) -> Result<RecordBatch, ArrowError> {
        let columns = self.columns.into_iter().map(|column| column.finish().map(make_array));
        let mut columns = columns.collect::<Result<Vec<_>, _>>()?;
        dictionaries.restore(&mut columns)?;
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
    }
}
