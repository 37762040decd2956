//! Guesses what reading a row group takes, and divides its strands among passes.

use super::leaves::{Strand, leaves_of};
use super::scan::PAGE_BYTES;
use super::shared_file::SharedFile;
use super::windows::least_held_bytes;
use bytes::Bytes;
use datafusion::error::Result;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::basic::Compression;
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

/// Whether DataFusion's reader is sure to read these chunks within `share`. Each of them may be a single page.
pub fn fits_at_once<'a>(
    chunks: impl Iterator<Item = &'a ColumnChunkMetaData>,
    share: usize,
) -> bool {
    let bytes = chunks.map(|it| it.compressed_size() as f64 + decoded_bytes(it, 1.0));
    bytes.sum::<f64>() <= share as f64
}

/// What a decoder keeps of a chunk, if each page has this `fraction` of its values. A float cannot overflow, whatever the footer says.
fn decoded_bytes(chunk: &ColumnChunkMetaData, fraction: f64) -> f64 {
    let (stored, plain) = (chunk.compressed_size() as f64, chunk.uncompressed_size() as f64);
    let start = chunk.dictionary_page_offset().filter(|&offset| offset > 0);
    let stored_dictionary =
        start.map_or(0.0, |start| chunk.data_page_offset() as f64 - start as f64);
    let dictionary = stored_dictionary / stored.max(1.0) * plain;
    let decompressor =
        if matches!(chunk.compression(), Compression::ZSTD(_)) { ZSTD_BYTES } else { 0 };
    dictionary + (plain - dictionary) * fraction + (DECODER_BYTES + decompressor) as f64
}

/// The strands to be read of one row group.
pub struct GroupStrands<'a> {
    group: &'a RowGroupMetaData,
    strands: &'a [Strand],
    /// For each leaf, the part of its chunk's values that one page has, at most.
    page_fractions: Vec<f64>,
}

impl<'a> GroupStrands<'a> {
    pub fn new(group: &'a RowGroupMetaData, strands: &'a [Strand]) -> Self {
        Self { group, strands, page_fractions: vec![1.0; group.num_columns()] }
    }

    /// The strands that each pass reads, if a reader may take `share` bytes. `file` is `None` if its pages' headers are encrypted.
    pub async fn passes(
        mut self,
        share: usize,
        file: Option<SharedFile>,
    ) -> Result<Vec<Range<usize>>> {
        if self.passes_within(share).len() > 1 {
            self.measure_pages(file).await?;
        }
        let passes = self.passes_within(share);
        // The other half of the share is for the rows that are put together.
        Ok(if passes.len() > 1 { self.passes_within(share / 2) } else { passes })
    }

    /// A footer does not say how large pages are, and some writers make one of a whole chunk. So this looks at the first of each large chunk.
    async fn measure_pages(&mut self, mut file: Option<SharedFile>) -> Result<()> {
        let group = self.group;
        let mut leaves = leaves_of(self.strands);
        leaves.retain(|&leaf| group.column(leaf).uncompressed_size() > PAGE_BYTES as i64);
        for leaves in leaves.chunks(HEADERS_AT_ONCE) {
            let ranges = leaves.iter().map(|&leaf| first_header(group.column(leaf))).collect();
            let headers = match &mut file {
                Some(file) => file.get_byte_ranges(ranges).await?,
                None => Vec::new(),
            };
            for (index, &leaf) in leaves.iter().enumerate() {
                let chunk = group.column(leaf);
                let values = headers.get(index).and_then(|it| values_in_page(chunk, it.clone()));
                let fraction = match values {
                    Some(values) => values as f64 / chunk.num_values() as f64,
                    None => USUAL_PAGE_BYTES as f64 / chunk.uncompressed_size() as f64,
                };
                self.page_fractions[leaf] = fraction.min(1.0);
            }
        }
        Ok(())
    }

    /// A pass takes more only if a single strand does.
    fn passes_within(&self, pass_bytes: usize) -> Vec<Range<usize>> {
        // The strands of one map share its keys.
        let mut last_pass_of = vec![None; self.group.num_columns()];
        let mut bytes_added = |strand: &Strand, pass: usize| -> f64 {
            let new = strand.iter().filter(|&&it| last_pass_of[it].replace(pass) != Some(pass));
            new.map(|&leaf| self.reader_bytes(leaf)).sum()
        };
        let (mut passes, mut start, mut taken) = (Vec::new(), 0, 0.0);
        for (index, strand) in self.strands.iter().enumerate() {
            taken += bytes_added(strand, passes.len());
            if index > start && taken > pass_bytes as f64 {
                passes.push(start..index);
                (start, taken) = (index, bytes_added(strand, passes.len()));
            }
        }
        passes.push(start..self.strands.len());
        passes
    }

    fn reader_bytes(&self, leaf: usize) -> f64 {
        let chunk = self.group.column(leaf);
        let held = least_held_bytes(chunk.byte_range().1);
        held as f64 + decoded_bytes(chunk, self.page_fractions[leaf])
    }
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
