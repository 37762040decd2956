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

    /// Filters a run of `rows` rows, given the columns that the filter tests. Fails if one is missing, or is not valid.
    pub fn select(&mut self, rows: usize, tested: Vec<(usize, Bytes)>) -> Result<SelectedRows> {
        let mut columns = Columns {
            fields: self.fields.clone(),
            rows,
            values: BTreeMap::new(),
            decoders: BTreeMap::new(),
        };
        columns.add(tested)?;
        let statistics = |at| columns.values.get(&at)?.statistics(self.fields[at].data_type());
        let (mask, rows_left) = match self.filter.for_segment(rows, statistics) {
            Some(filter) => self.filter.evaluate(filter, &mut columns, &(0..rows), None)?,
            None => (None, 0),
        };
        Ok(SelectedRows { columns, mask, next_row: 0, rows_left })
    }

    /// Opens the columns to return, given those that were not tested, so that reading them cannot find one invalid.
    pub fn open(&self, selected: &mut SelectedRows, others: Vec<(usize, Bytes)>) -> Result<()> {
        selected.columns.add(others)?;
        self.output_columns
            .iter()
            .try_for_each(|&column| selected.columns.decoder(column).map(drop))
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

        let columns = self.output_columns.iter().map(|&column| {
            let decoder = selected.columns.decoder(column)?;
            Ok(match &mask {
                Some(mask) => decoder.read_selected(rows.clone(), mask)?,
                None => decoder.read(rows.clone())?,
            })
        });
        let columns = columns.collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        Ok(Some(RecordBatch::try_new_with_options(self.output_schema.clone(), columns, &options)?))
    }
}

/// The rows of one run that have passed a [`ColumnScan`]'s filter. It keeps their columns' bytes alive.
pub struct SelectedRows {
    columns: Columns,
    /// `None` if all rows have passed.
    mask: Option<BooleanBuffer>,
    next_row: usize,
    rows_left: usize,
}

impl SelectedRows {
    /// Whether there is no row left to read.
    pub fn is_empty(&self) -> bool {
        self.rows_left == 0
    }
}

/// The columns of one run, by position. Each is opened when it is first asked for.
struct Columns {
    fields: Fields,
    rows: usize,
    values: BTreeMap<usize, ColumnValue>,
    decoders: BTreeMap<usize, Decoder>,
}

impl Columns {
    fn add(&mut self, columns: Vec<(usize, Bytes)>) -> Result<()> {
        for (position, bytes) in columns {
            let value = ColumnValue::read(bytes)?;
            if value.rows != self.rows {
                return Err(Error::new(ErrorKind::Corrupt, "a cached column has other rows"));
            }
            self.values.insert(position, value);
        }
        Ok(())
    }
}

impl ColumnSource for Columns {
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
