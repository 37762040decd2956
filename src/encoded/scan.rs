//! From the bytes of several columns to batches of the rows that pass a filter.

use super::value::ColumnValue;
use crate::arrow::array::{RecordBatch, RecordBatchOptions};
use crate::arrow::buffer::BooleanBuffer;
use crate::arrow::schema::{Fields, Schema, SchemaRef};
use crate::error::{Error, ErrorKind, Result};
use crate::filter::{ColumnResolver, ColumnSource, Filter, ScanFilter, span_of_first_set_bits};
use bytes::Bytes;
use forebay_columns::Decoder;
use std::collections::{BTreeMap, btree_map::Entry};
use std::sync::Arc;

/// A filter and a list of columns to return, for any number of runs of rows.
pub struct ColumnScan {
    fields: Fields,
    filter: ScanFilter,
    output_columns: Vec<usize>,
    output_schema: SchemaRef,
}

impl ColumnScan {
    /// Columns are named by their positions in `schema`. Fails as [`Filter::check`] does.
    pub fn new(schema: &Schema, filters: &[Filter], output_columns: Vec<usize>) -> Result<Self> {
        Ok(Self {
            fields: schema.fields().clone(),
            filter: ScanFilter::new(filters, &ColumnResolver::new(schema, &"the file"))?,
            output_schema: Arc::new(schema.project(&output_columns)?),
            output_columns,
        })
    }

    /// That of its batches.
    pub fn schema(&self) -> &SchemaRef {
        &self.output_schema
    }

    /// Filters a run of `rows` rows. Fails if a column that is needed is missing, or is not valid.
    pub fn select(
        &mut self,
        rows: usize,
        columns: impl IntoIterator<Item = (usize, Bytes)>,
    ) -> Result<SelectedRows> {
        let values = columns.into_iter().map(|(at, bytes)| Ok((at, ColumnValue::read(bytes)?)));
        let values: BTreeMap<_, _> = values.collect::<Result<_>>()?;
        if values.values().any(|value| value.rows != rows) {
            return Err(Error::new(ErrorKind::Corrupt, "a cached column has other rows"));
        }
        let statistics = |at| values.get(&at)?.statistics(self.fields[at].data_type());
        let filter = self.filter.for_segment(rows, statistics);
        let mut opener = Opener { fields: &self.fields, values, decoders: BTreeMap::new() };
        let (mask, rows_left) = match filter {
            Some(filter) => self.filter.evaluate(filter, &mut opener, &(0..rows), None)?,
            None => (None, 0),
        };
        if rows_left > 0 {
            self.output_columns.iter().try_for_each(|&column| opener.decoder(column).map(drop))?;
        }
        Ok(SelectedRows { decoders: opener.decoders, mask, next_row: 0, rows_left })
    }

    /// Decodes the next `max_rows` of the rows that it has selected. `None` once there is none left.
    pub fn read(
        &self,
        selected: &mut SelectedRows,
        max_rows: usize,
    ) -> Result<Option<RecordBatch>> {
        let count = max_rows.min(selected.rows_left);
        if count == 0 {
            return Ok(None);
        }
        let start = selected.next_row;
        let unread = selected.mask.as_ref().map(|mask| mask.slice(start, mask.len() - start));
        let span = unread.as_ref().map_or(0..count, |mask| span_of_first_set_bits(mask, count));
        let mask = unread.map(|mask| mask.slice(span.start, span.len()));
        let rows = start + span.start..start + span.end;
        (selected.next_row, selected.rows_left) = (rows.end, selected.rows_left - count);

        let columns = self.output_columns.iter().map(|column| match &mask {
            Some(mask) => selected.decoders[column].read_selected(rows.clone(), mask),
            None => selected.decoders[column].read(rows.clone()),
        });
        let columns = columns.collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        Ok(Some(RecordBatch::try_new_with_options(self.output_schema.clone(), columns, &options)?))
    }
}

/// The rows of one run that have passed a [`ColumnScan`]'s filter. It keeps their columns' bytes alive.
pub struct SelectedRows {
    decoders: BTreeMap<usize, Decoder>,
    /// `None` if all rows have passed.
    mask: Option<BooleanBuffer>,
    next_row: usize,
    rows_left: usize,
}

/// Opens each column when it is first asked for.
struct Opener<'a> {
    fields: &'a Fields,
    values: BTreeMap<usize, ColumnValue>,
    decoders: BTreeMap<usize, Decoder>,
}

impl ColumnSource for Opener<'_> {
    fn decoder(&mut self, column: usize) -> Result<&mut Decoder> {
        Ok(match self.decoders.entry(column) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(vacant) => {
                let missing = || Error::new(ErrorKind::NotFound, "a scan lacks one of its columns");
                let value = self.values.get(&column).ok_or_else(missing)?;
                vacant.insert(value.open(self.fields[column].data_type())?)
            }
        })
    }
}
