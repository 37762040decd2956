//! The columns of one version of a Parquet file, in our encoding and in the cache.
//!
//! A row group is cut into *pieces* of equal length, and each column of each piece is one entry. They are made a
//! column at a time, so a table of any width needs memory for only one column chunk and one piece of it.

use super::file_request::FileColumn;
use crate::error::failure;
use crate::pool::reserve_what_is_spare;
use bytes::Bytes;
use datafusion::arrow::array::RecordBatchReader;
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::parquet::DecodeResult;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader};
use datafusion::parquet::arrow::{
    ProjectionMask, async_reader::AsyncFileReader, push_decoder::ParquetPushDecoderBuilder,
};
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use forebay::{Account, MIB, encoded::ColumnWriter};
use forebay_objects::ObjectVersion;
use futures::future::join_all;
use std::{ops::Range, sync::Arc};

/// Part of each entry's name, so that a release finds only those that it can read.
const FORMAT_VERSION: u32 = 1;
const MAX_PIECE_ROWS: usize = 1 << 16;
/// About the most that a piece of any column takes, by the file's own count.
const PIECE_BYTES: usize = 4 * MIB;
/// A piece that turns out to take more, as repeated long strings can, is not kept.
const MAX_PIECE_BYTES: u32 = 16 << 20;
/// So many batches make a piece.
const BATCHES_PER_PIECE: usize = 8;

pub struct FileColumns {
    version: Arc<ObjectVersion>,
    reader: Box<dyn AsyncFileReader>,
    metadata: ArrowReaderMetadata,
    columns: Vec<FileColumn>,
    /// The account for the memory that encoding takes. `None` if nothing is to be encoded.
    payer: Option<Account>,
}

impl FileColumns {
    pub fn new(
        version: Arc<ObjectVersion>,
        reader: Box<dyn AsyncFileReader>,
        metadata: ArrowReaderMetadata,
        columns: Vec<FileColumn>,
        payer: Option<Account>,
    ) -> Self {
        Self { version, reader, metadata, columns, payer }
    }

    /// The rows of each piece of a row group.
    pub fn pieces(&self, group: usize) -> Vec<Range<usize>> {
        let group = self.metadata.metadata().row_group(group);
        let (rows, step) = (group.num_rows() as usize, piece_rows(group));
        (0..rows).step_by(step).map(|start| start..rows.min(start + step)).collect()
    }

    /// What DataFusion's reader would fetch of a row group.
    pub fn bytes_in_file(&self, group: usize) -> usize {
        self.columns
            .iter()
            .map(|&column| self.chunk(group, column).compressed_size() as usize)
            .sum()
    }

    /// Whether each column of a row group is in the cache at this moment, or may be encoded with no fetch.
    pub fn can_serve(&self, group: usize) -> bool {
        let pieces = self.pieces(group);
        self.columns.iter().all(|&column| {
            let (start, len) = self.chunk(group, column).byte_range();
            self.has(group, column, &pieces)
                || (self.payer.is_some() && self.version.has_range(start..start + len))
        })
    }

    /// These columns of a piece, each with its field's position, if the cache has them all.
    pub async fn get(
        &mut self,
        group: usize,
        piece: &Range<usize>,
        columns: &[FileColumn],
    ) -> Option<Vec<(usize, Bytes)>> {
        let names = Vec::from_iter(columns.iter().map(|&column| self.name(group, column, piece)));
        let values =
            join_all(Vec::from_iter(names.iter().map(|name| self.version.get_derived(name)))).await;
        columns.iter().zip(values).map(|(column, value)| Some((column.field, value?))).collect()
    }

    /// Offers the cache those columns of a row group that it lacks, if that is allowed.
    pub async fn encode_missing(&mut self, group: usize) -> Result<()> {
        let Some(query) = self.payer.clone() else { return Ok(()) };
        let pieces = self.pieces(group);
        let batch_rows = piece_rows(self.metadata.metadata().row_group(group)) / BATCHES_PER_PIECE;
        for column in self.columns.clone() {
            if self.has(group, column, &pieces) {
                continue;
            }
            let payer = query.child("encoding").open().map_err(failure)?;
            let mut batches = self.read_chunk(group, column, batch_rows).await?;
            for piece in &pieces {
                let (rows, own_payer) = (piece.len(), payer.clone());
                // The charge for the encoder may have to wait for a spill.
                let encode = move || (encode_piece(&mut batches, rows, &own_payer), batches);
                let value;
                (value, batches) = payer.offload(encode).await;
                let (name, value) = (self.name(group, column, piece), value?);
                // Replacing an entry would cost a sync.
                if !self.version.has_derived(&name) {
                    self.version.put_derived(&name, &value).await;
                }
            }
        }
        Ok(())
    }

    async fn read_chunk(
        &mut self,
        group: usize,
        column: FileColumn,
        batch_rows: usize,
    ) -> Result<ParquetRecordBatchReader> {
        let mut decoder = ParquetPushDecoderBuilder::new_with_metadata(self.metadata.clone())
            .with_projection(ProjectionMask::leaves(self.metadata.parquet_schema(), [column.leaf]))
            .with_row_groups(vec![group])
            .with_batch_size(batch_rows)
            .build()?;
        loop {
            match decoder.try_next_reader()? {
                DecodeResult::NeedsData(ranges) => {
                    let bytes = self.reader.get_byte_ranges(ranges.clone()).await?;
                    decoder.push_ranges(ranges, bytes)?;
                }
                DecodeResult::Data(batches) => return Ok(batches),
                DecodeResult::Finished => return internal_err!("a row group has no rows"),
            }
        }
    }

    fn chunk(&self, group: usize, column: FileColumn) -> &ColumnChunkMetaData {
        self.metadata.metadata().row_group(group).column(column.leaf)
    }

    fn has(&self, group: usize, column: FileColumn, pieces: &[Range<usize>]) -> bool {
        pieces.iter().all(|piece| self.version.has_derived(&self.name(group, column, piece)))
    }

    /// Two tables may read one column as different types.
    fn name(&self, group: usize, column: FileColumn, piece: &Range<usize>) -> String {
        let data_type = self.metadata.schema().field(column.field).data_type();
        format!("column {FORMAT_VERSION} {group} {} {piece:?} {data_type}", column.leaf)
    }
}

/// A power of two that depends only on the file, so that all queries cut a row group alike.
fn piece_rows(group: &RowGroupMetaData) -> usize {
    let sizes = group
        .columns()
        .iter()
        .map(|it| it.unencoded_byte_array_data_bytes().unwrap_or(it.uncompressed_size()));
    let row_bytes = sizes.max().unwrap_or(0) / group.num_rows().max(1);
    1 << (PIECE_BYTES / row_bytes.max(1) as usize).clamp(BATCHES_PER_PIECE, MAX_PIECE_ROWS).ilog2()
}

/// Encodes the next `rows` rows of a reader of one column.
fn encode_piece(
    batches: &mut ParquetRecordBatchReader,
    rows: usize,
    payer: &Account,
) -> Result<Bytes> {
    let mut writer = ColumnWriter::new(batches.schema().field(0).data_type(), MAX_PIECE_BYTES);
    while writer.rows() < rows {
        let Some(batch) = batches.next() else { return internal_err!("a row group ends early") };
        writer.push(batch?.column(0)).map_err(failure)?;
    }
    let mut charge = None;
    let reserve = |wanted| charge.insert(reserve_what_is_spare(payer, wanted)).bytes();
    writer.finish(reserve).map_err(failure)
}
