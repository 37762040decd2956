//! [`ScanRequest`]: the columns and rows that a scan wants, and so which chunks it needs.
//!
//! The cache's cursor knows nothing of columns or filters. It shows each segment to a
//! [`ChunkSelector`], and pins the chunks that this names. A request answers from the segment's
//! notes alone, with no I/O:
//!
//! 1. It simplifies the filter by the segment's statistics. If no row can pass, the segment is
//!    skipped. A condition that every row passes is dropped.
//! 2. It lists the chunks of the columns to return, and of those that the remaining conditions
//!    test.

use super::format::TableFormat;
use super::notes::SegmentNotes;
use super::pinned_columns::chunks_needed;
use crate::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use crate::arrow::schema::{ArrowError, Fields, SchemaRef};
use crate::cache::{ChunkSelector, Dataset, Segment};
use crate::error::{Error, ErrorKind, Result};
use crate::filter::{ColumnResolver, ScanFilter, SegmentFilter};
use crate::flat_schema::assemble;

/// Finds a table's flat columns by the names that a scan is given.
pub(super) fn resolver_of(table: &Dataset) -> ColumnResolver<'_> {
    let TableFormat { schema, flat, .. } = TableFormat::of(table);
    ColumnResolver::new(schema, table).of_flat_columns(flat)
}

/// A scan's columns and filter, resolved against the table's schema.
pub(super) struct ScanRequest {
    /// The fields of all the table's [flat columns](crate::flat_schema).
    pub table_fields: Fields,
    /// The flat columns to decode, in order.
    pub output_columns: Vec<usize>,
    /// The schema of the batches that are made of those.
    pub output_schema: SchemaRef,
    pub filter: ScanFilter,
}

impl ScanRequest {
    /// What is left of the filter, given the segment's statistics. `None` if no row can pass.
    pub fn filter_for(&self, segment: &Segment) -> Option<SegmentFilter> {
        let notes = SegmentNotes::new(segment.notes(), self.table_fields.len());
        let statistics = |column| notes.statistics(column, self.table_fields[column].data_type());
        self.filter.for_segment(segment.rows, statistics)
    }

    /// The indexes of the chunks that are needed to apply `filter` to the segment and to decode the
    /// output columns. They ascend, without repeats.
    pub fn chunks_for(&self, segment: &Segment, filter: &SegmentFilter) -> Vec<u32> {
        let columns = filter.columns().into_iter().chain(self.output_columns.iter().copied());
        let mut chunks: Vec<_> =
            columns.flat_map(|column| chunks_needed(segment, column)).collect();
        chunks.sort_unstable();
        chunks.dedup();
        chunks
    }

    /// Makes a batch of the output columns. `rows` is given because there may be no columns.
    pub fn make_batch(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch =
            RecordBatch::try_new_with_options(self.output_schema.clone(), columns, &options);
        batch.map_err(mismatch)
    }

    /// As [`make_batch`](Self::make_batch), from an array for each of the flat columns to decode.
    pub fn assemble_batch(&self, flat: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        let mut flat = flat.into_iter();
        let columns = self.output_schema.fields().iter().map(|field| assemble(field, &mut flat));
        self.make_batch(columns.collect::<Result<_, _>>().map_err(mismatch)?, rows)
    }
}

fn mismatch(cause: ArrowError) -> Error {
    Error::new(ErrorKind::Corrupt, format!("a segment does not match its table: {cause}"))
}

impl ChunkSelector for ScanRequest {
    fn chunks(&self, segment: &Segment) -> Option<Vec<u32>> {
        Some(self.chunks_for(segment, &self.filter_for(segment)?))
    }
}
