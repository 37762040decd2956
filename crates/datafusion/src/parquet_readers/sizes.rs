//! Guesses what a reader takes for some leaves of a row group. The sizes are floats, so that no footer can make them overflow.

use super::scan::PAGE_BYTES;
use super::shared_file::SharedFile;
use super::windows::least_held_bytes;
use bytes::Bytes;
use datafusion::error::Result;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::basic::{Compression, Type};
use datafusion::parquet::column::page::PageReader;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use forebay::{KIB, MIB};
use std::{ops::Range, sync::Arc};

/// What a column's decoders take, however few its values.
const DECODER_BYTES: usize = 8 * KIB;
/// What the context of a Zstandard decompressor adds to that.
const ZSTD_BYTES: usize = 160 * KIB;
/// Where most writers end a page.
const USUAL_PAGE_BYTES: usize = MIB;
/// This holds a page's header, unless that has very long statistics.
const HEADER_BYTES: u64 = 16 * KIB as u64;
/// An object store fetches up to 1 MiB between two headers as well, so only a few are asked for at once.
const HEADERS_AT_ONCE: usize = 10;

pub struct GroupSizes<'a> {
    group: &'a RowGroupMetaData,
    /// For each leaf, the part of its chunk's values that one page has. Until that is measured, a chunk may be a single page.
    page_fractions: Vec<f64>,
}

impl<'a> GroupSizes<'a> {
    pub fn new(group: &'a RowGroupMetaData) -> Self {
        Self { group, page_fractions: vec![1.0; group.num_columns()] }
    }

    pub fn leaf_count(&self) -> usize {
        self.group.num_columns()
    }

    /// A footer does not say how large pages are, and some writers make one of a whole chunk. So this looks at the first of each large chunk.
    pub async fn measure_pages(&mut self, leaves: &[usize], mut file: SharedFile) -> Result<()> {
        let large = leaves.iter().map(|&leaf| (leaf, self.group.column(leaf)));
        let large = large.filter(|(_, chunk)| chunk.uncompressed_size() > PAGE_BYTES as i64);
        let mut legible = Vec::new();
        for (leaf, chunk) in large {
            let usual = USUAL_PAGE_BYTES as f64 / chunk.uncompressed_size() as f64;
            self.page_fractions[leaf] = usual.min(1.0);
            legible.extend(chunk.crypto_metadata().is_none().then_some((leaf, chunk)));
        }
        for chunks in legible.chunks(HEADERS_AT_ONCE) {
            let ranges = chunks.iter().map(|(_, chunk)| first_header(chunk)).collect();
            for (&(leaf, chunk), header) in chunks.iter().zip(file.get_byte_ranges(ranges).await?) {
                if let Some(values) = values_in_page(chunk, header) {
                    let fraction = values as f64 / chunk.num_values() as f64;
                    self.page_fractions[leaf] = fraction.min(1.0);
                }
            }
        }
        Ok(())
    }

    /// What DataFusion's reader takes: the whole chunks, what is decoded of them, and a batch.
    pub fn at_once(&self, leaves: &[usize], batch_rows: usize) -> f64 {
        let stored = leaves.iter().map(|&it| self.group.column(it).compressed_size() as f64);
        let batch = self.row_bytes(leaves) * (batch_rows as f64).min(self.group.num_rows() as f64);
        stored.sum::<f64>() + self.decoded(leaves) + batch
    }

    /// What a reader takes for one leaf if it fetches a few pages at a time.
    pub fn by_page(&self, leaf: usize) -> f64 {
        least_held_bytes(self.group.column(leaf).byte_range().1) as f64 + self.decoded(&[leaf])
    }

    /// What any reader keeps: for each leaf its decoders, its dictionary and a page.
    pub fn decoded(&self, leaves: &[usize]) -> f64 {
        let bytes =
            |&leaf: &usize| decoded_bytes(self.group.column(leaf), self.page_fractions[leaf]);
        leaves.iter().map(bytes).sum()
    }

    /// The mean size of a row in a batch.
    pub fn row_bytes(&self, leaves: &[usize]) -> f64 {
        let bytes = leaves.iter().map(|&leaf| values_bytes(self.group.column(leaf)));
        bytes.sum::<f64>() / self.group.num_rows().max(1) as f64
    }
}

fn decoded_bytes(chunk: &ColumnChunkMetaData, page_fraction: f64) -> f64 {
    let (stored, plain) = (chunk.compressed_size() as f64, chunk.uncompressed_size() as f64);
    let start = chunk.dictionary_page_offset().filter(|&offset| offset > 0);
    let stored_dictionary =
        start.map_or(0.0, |start| chunk.data_page_offset() as f64 - start as f64);
    let dictionary = stored_dictionary / stored.max(1.0) * plain;
    let decompressor =
        if matches!(chunk.compression(), Compression::ZSTD(_)) { ZSTD_BYTES } else { 0 };
    dictionary + (plain - dictionary) * page_fraction + (DECODER_BYTES + decompressor) as f64
}

/// What a chunk's values take in Arrow, with the levels that place each in its lists.
fn values_bytes(chunk: &ColumnChunkMetaData) -> f64 {
    let (width, text_bytes) = match chunk.column_type() {
        Type::BOOLEAN => (1, 0),
        Type::INT32 | Type::FLOAT => (4, 0),
        Type::INT64 | Type::INT96 | Type::DOUBLE => (8, 0),
        Type::FIXED_LEN_BYTE_ARRAY => (chunk.column_descr().type_length(), 0),
        // A view points into its page or the dictionary.
        Type::BYTE_ARRAY => (16, chunk.uncompressed_size()),
    };
    let levels = if chunk.column_descr().max_rep_level() > 0 { 4.0 } else { 0.0 };
    chunk.num_values() as f64 * (f64::from(width) + levels) + text_bytes as f64
}

/// Where the header of a chunk's first page of data is. It is never empty, which an object store would refuse.
fn first_header(chunk: &ColumnChunkMetaData) -> Range<u64> {
    let (start, length) = chunk.byte_range();
    let end = start + length.max(1);
    let header = (chunk.data_page_offset() as u64).clamp(start, end - 1);
    header..end.min(header + HEADER_BYTES)
}

/// `None` unless `header` starts with the whole header of a page of data.
fn values_in_page(chunk: &ColumnChunkMetaData, header: Bytes) -> Option<usize> {
    let chunk = chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED);
    let chunk = chunk.set_dictionary_page_offset(None).set_data_page_offset(0).build().ok()?;
    let mut pages = SerializedPageReader::new(Arc::new(header), &chunk, 0, None).ok()?;
    pages.peek_next_page().ok()??.num_levels
}
