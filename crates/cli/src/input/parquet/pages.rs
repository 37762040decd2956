//! Hands the `parquet` crate the pages of one row group, checked.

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

use super::{counts, headers, source::Source};

/// One row group of a file.
pub struct RowGroup<'a> {
    source: &'a Source,
    metadata: &'a ParquetMetaData,
    group: &'a RowGroupMetaData,
}

impl<'a> RowGroup<'a> {
    /// Reads nothing yet.
    pub fn new(source: &'a Source, metadata: &'a ParquetMetaData, index: usize) -> Self {
        Self { source, metadata, group: metadata.row_group(index) }
    }

    /// What the footer says of each leaf column.
    pub fn columns(&self) -> &[ColumnChunkMetaData] {
        self.group.columns()
    }

    /// The pages of one of [`Self::columns`], from the first. Reads and checks all their headers.
    pub fn pages(&self, column: &ColumnChunkMetaData) -> ParquetResult<Pages> {
        let descriptor = column.column_descr_ptr();
        in_column(&descriptor, headers::check(self.source, column).context("a page header"))?;
        Ok(Pages {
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

impl RowGroups for RowGroup<'_> {
    fn num_rows(&self) -> usize {
        self.group.num_rows() as usize
    }

    fn column_chunks(&self, column: usize) -> ParquetResult<Box<dyn PageIterator>> {
        Ok(Box::new(OneChunk(Some(self.pages(self.group.column(column))?))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(iter::once(self.group))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata
    }
}

struct OneChunk(Option<Pages>);

impl Iterator for OneChunk {
    type Item = ParquetResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(Ok(Box::new(self.0.take()?)))
    }
}

impl PageIterator for OneChunk {}

/// The pages of one column chunk.
pub struct Pages {
    reader: SerializedPageReader<Source>,
    column: ColumnDescPtr,
    /// The values in the whole chunk, nulls included.
    values: i64,
}

impl Pages {
    fn read(&mut self) -> Result<Option<Page>> {
        let page = self.reader.get_next_page()?;
        page.iter().try_for_each(|page| counts::check(page, &self.column, self.values))?;
        Ok(page)
    }
}

fn in_column<T>(column: &ColumnDescPtr, outcome: Result<T>) -> ParquetResult<T> {
    outcome.map_err(|error| ParquetError::General(format!("column {}: {error:#}", column.path())))
}

impl Iterator for Pages {
    type Item = ParquetResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for Pages {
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
