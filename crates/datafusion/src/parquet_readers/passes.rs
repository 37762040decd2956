//! Divides what a scan reads of a row group among several passes.

use super::inputs::SplitProjection;
use super::scan::PAGE_BYTES;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use datafusion::parquet::schema::types::SchemaDescriptor;
use forebay::KIB;
use std::{collections::HashMap, ops::Range};

/// What a column's decoders take, however few its values.
const DECODER_BYTES: usize = 8 * KIB;
/// What the context of a Zstandard decompressor adds to that.
const ZSTD_BYTES: usize = 160 * KIB;
/// A chunk of each pass's spill file is in memory while the rows are put together. So beyond this number, passes grow instead.
const MAX_PASSES: usize = 64;

/// For each input of a projection, the column chunks of a row group that it uses. It has none for a column that the file lacks.
pub struct InputChunks(Vec<Vec<usize>>);

impl InputChunks {
    /// Finds them in a file with this schema.
    pub fn of(projection: &SplitProjection, file: &SchemaDescriptor) -> Self {
        let mut chunks_below = HashMap::<&[String], Range<usize>>::new();
        for (chunk, column) in file.columns().iter().enumerate() {
            let names = column.path().parts();
            for depth in 1..=names.len() {
                chunks_below.entry(&names[..depth]).or_insert(chunk..chunk).end = chunk + 1;
            }
        }
        let chunks_of = |paths: &Vec<Vec<String>>| {
            paths.iter().filter_map(|path| chunks_below.get(&path[..]).cloned()).flatten().collect()
        };
        Self(projection.paths.iter().map(chunks_of).collect())
    }

    /// The inputs that each pass over `group` reads, if a reader may take `share` bytes.
    pub fn passes(&self, group: &RowGroupMetaData, share: usize) -> Vec<Range<usize>> {
        let mut passes = self.passes_within(group, share);
        // The other half of the share is for the rows that are put together.
        let mut pass_bytes = share / 2;
        if passes.len() > 1 {
            passes = self.passes_within(group, pass_bytes);
        }
        while passes.len() > MAX_PASSES {
            pass_bytes = pass_bytes.saturating_add(pass_bytes / 2);
            passes = self.passes_within(group, pass_bytes);
        }
        passes
    }

    /// A pass takes more only if a single input does.
    fn passes_within(&self, group: &RowGroupMetaData, pass_bytes: usize) -> Vec<Range<usize>> {
        // Inputs of one pass share the chunks that they have in common.
        let mut last_pass_of = vec![None; group.num_columns()];
        let mut bytes_added = |chunks: &[usize], pass: usize| {
            let new = chunks.iter().filter(|&&it| last_pass_of[it].replace(pass) != Some(pass));
            new.map(|&chunk| reader_bytes(group.column(chunk))).fold(0, usize::saturating_add)
        };
        let (mut passes, mut start, mut taken) = (Vec::new(), 0, 0usize);
        for (input, chunks) in self.0.iter().enumerate() {
            let added = bytes_added(chunks, passes.len());
            if taken > 0 && added > 0 && taken.saturating_add(added) > pass_bytes {
                passes.push(start..input);
                (start, taken) = (input, bytes_added(chunks, passes.len()));
            } else {
                taken = taken.saturating_add(added);
            }
        }
        passes.push(start..self.0.len());
        passes
    }
}

/// A guess at what a reader takes for a column chunk: all its bytes, its decoded dictionary, and a decoded page.
fn reader_bytes(chunk: &ColumnChunkMetaData) -> usize {
    let (stored, plain) = (chunk.compressed_size() as f64, chunk.uncompressed_size() as f64);
    let start = chunk.dictionary_page_offset().filter(|&offset| offset > 0);
    let stored_dictionary =
        start.map_or(0.0, |start| chunk.data_page_offset() as f64 - start as f64);
    let dictionary = stored_dictionary / stored.max(1.0) * plain;
    let decompressor =
        if matches!(chunk.compression(), Compression::ZSTD(_)) { ZSTD_BYTES } else { 0 };
    // The cast saturates, so no footer can make the sum overflow.
    (stored + dictionary + plain.min(PAGE_BYTES as f64) + (DECODER_BYTES + decompressor) as f64)
        as usize
}
