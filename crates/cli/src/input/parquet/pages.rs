//! Hands the `parquet` crate the pages of one row group, checked, and split if they are large.

use std::{collections::VecDeque, fs::File, iter, sync::Arc};

use anyhow::{Context, Result};
use parquet::{
    arrow::arrow_reader::RowGroups,
    basic::CompressionCodec,
    column::page::{Page, PageIterator, PageMetadata, PageReader},
    errors::{ParquetError, Result as ParquetResult},
    file::{
        metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData},
        serialized_reader::SerializedPageReader,
    },
    schema::types::ColumnDescPtr,
};

use super::{
    counts,
    headers::{self, Header},
    split::Split,
};

/// What the current pages of all columns may take together, before they are split.
const ALL_PAGES_BYTES: u64 = 24 << 20;

/// One row group of a file.
pub struct RowGroup<'a> {
    file: &'a Arc<File>,
    metadata: &'a ParquetMetaData,
    group: &'a RowGroupMetaData,
}

impl<'a> RowGroup<'a> {
    /// Reads nothing yet.
    pub fn new(file: &'a Arc<File>, metadata: &'a ParquetMetaData, index: usize) -> Self {
        Self { file, metadata, group: metadata.row_group(index) }
    }

    /// What the footer says of each leaf column.
    pub fn columns(&self) -> &[ColumnChunkMetaData] {
        self.group.columns()
    }

    /// The pages of one of [`Self::columns`], from the first. Reads and checks all their headers.
    pub fn pages(&self, column: &ColumnChunkMetaData) -> ParquetResult<Pages> {
        let descriptor = column.column_descr_ptr();
        let headers = headers::read(self.file, column).context("a page header");
        // Below the lower bound, a split page's own buffers would take as much as the page.
        let share = (ALL_PAGES_BYTES / self.columns().len() as u64).clamp(256 << 10, 4 << 20);
        Ok(Pages {
            file: self.file.clone(),
            reader: SerializedPageReader::new(self.file.clone(), column, self.num_rows(), None)?,
            headers: in_column(&descriptor, headers)?,
            split: None,
            split_above: share,
            column: descriptor,
            codec: column.compression_codec(),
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
    file: Arc<File>,
    reader: SerializedPageReader<File>,
    /// The headers of the pages that `reader` has still to pass.
    headers: VecDeque<Header>,
    /// The large page that is being handed out in pieces.
    split: Option<Split>,
    split_above: u64,
    column: ColumnDescPtr,
    codec: CompressionCodec,
    /// The values in the whole chunk, nulls included.
    values: i64,
}

impl Pages {
    fn read(&mut self) -> Result<Option<Page>> {
        if self.split.is_none()
            && let Some(header) = self.headers.pop_front()
            && header.unpacked_bytes > self.split_above
            && let Some(split) =
                Split::open(&self.file, &header, &self.column, self.codec).context("a page")?
        {
            // Peeking steps over index pages, as `headers` does.
            self.reader.peek_next_page()?;
            self.reader.skip_next_page()?;
            self.split = Some(split);
        }
        if let Some(mut split) = self.split.take() {
            let piece = split.next_piece().context("a page")?;
            self.split = (split.values_left() > 0).then_some(split);
            return Ok(Some(piece));
        }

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
        match self.split {
            Some(_) => Ok(Some(PageMetadata { num_rows: None, num_levels: None, is_dict: false })),
            None => self.reader.peek_next_page(),
        }
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        self.get_next_page().map(drop)
    }

    fn at_record_boundary(&mut self) -> ParquetResult<bool> {
        Ok(self.split.is_none() && self.reader.at_record_boundary()?)
    }
}
