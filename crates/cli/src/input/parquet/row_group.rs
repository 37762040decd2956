//! Hands the `parquet` crate the pages of one row group, after checking each.
//!
//! The crate's Arrow reader takes its pages from any implementation of [`RowGroups`]. This one
//! wraps the crate's own page reader. It runs [`page_headers::check`] on a column chunk before the
//! first page is read, and [`page_counts::check`] on each page once it is decompressed.

use std::{iter, sync::Arc};

use anyhow::{Context, Result};
use parquet::{
    arrow::arrow_reader::RowGroups,
    column::page::{Page, PageIterator, PageMetadata, PageReader},
    errors::{ParquetError, Result as ParquetResult},
    file::{
        metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData},
        serialized_reader::SerializedPageReader,
    },
    schema::types::ColumnDescPtr,
};

use super::{page_counts, page_headers, source::ParquetSource};

/// One row group of a file.
pub struct CheckedRowGroup<'a> {
    source: &'a ParquetSource,
    metadata: &'a ParquetMetaData,
    group: &'a RowGroupMetaData,
}

impl<'a> CheckedRowGroup<'a> {
    /// Refers to the row group at `index`. This reads nothing yet.
    pub fn new(source: &'a ParquetSource, metadata: &'a ParquetMetaData, index: usize) -> Self {
        Self { source, metadata, group: metadata.row_group(index) }
    }

    /// Returns what the footer says of each leaf column.
    pub fn columns(&self) -> &[ColumnChunkMetaData] {
        self.group.columns()
    }

    /// Checks every page header of one of [`Self::columns`], and returns a reader at its first
    /// page.
    pub fn pages(&self, column: &ColumnChunkMetaData) -> ParquetResult<CheckedPages> {
        let descriptor = column.column_descr_ptr();
        in_column(&descriptor, page_headers::check(self.source, column).context("a page header"))?;
        Ok(CheckedPages {
            reader: SerializedPageReader::new(
                Arc::new(self.source.clone()),
                column,
                self.num_rows(),
                None,
            )?,
            column: descriptor,
            values: column.num_values(),
        })
    }
}

impl RowGroups for CheckedRowGroup<'_> {
    fn num_rows(&self) -> usize {
        self.group.num_rows() as usize
    }

    fn column_chunks(&self, column: usize) -> ParquetResult<Box<dyn PageIterator>> {
        Ok(Box::new(SingleChunk(Some(self.pages(self.group.column(column))?))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(iter::once(self.group))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata
    }
}

/// The crate asks for a column as an iterator over its chunks. One row group has just one.
struct SingleChunk(Option<CheckedPages>);

impl Iterator for SingleChunk {
    type Item = ParquetResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(Ok(Box::new(self.0.take()?)))
    }
}

impl PageIterator for SingleChunk {}

/// Reads the pages of one column chunk, and checks the counts in each.
pub struct CheckedPages {
    reader: SerializedPageReader<ParquetSource>,
    column: ColumnDescPtr,
    /// The values in the whole chunk, nulls included.
    values: i64,
}

impl CheckedPages {
    fn read(&mut self) -> Result<Option<Page>> {
        let page = self.reader.get_next_page()?;
        page.iter().try_for_each(|page| page_counts::check(page, &self.column, self.values))?;
        Ok(page)
    }
}

/// Converts an error to the crate's own type, with the name of the column that it is in.
fn in_column<T>(column: &ColumnDescPtr, outcome: Result<T>) -> ParquetResult<T> {
    outcome.map_err(|error| ParquetError::General(format!("column {}: {error:#}", column.path())))
}

impl Iterator for CheckedPages {
    type Item = ParquetResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for CheckedPages {
    fn get_next_page(&mut self) -> ParquetResult<Option<Page>> {
        let page = self.read();
        in_column(&self.column, page)
    }

    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        self.reader.peek_next_page()
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        self.get_next_page().map(drop)
    }

    fn at_record_boundary(&mut self) -> ParquetResult<bool> {
        self.reader.at_record_boundary()
    }
}
