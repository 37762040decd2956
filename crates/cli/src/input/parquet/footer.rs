//! Reads a Parquet footer, and checks the counts and offsets in it before they are relied on.
//!
//! ```text
//! "PAR1", row groups, footer, footer length as a u32, "PAR1"
//! ```
//!
//! 1. [`thrift::walk`] goes over the footer's bytes, and refuses the lengths and counts that would
//!    make the `parquet` crate allocate too much.
//! 2. The crate parses the footer, less two habits of old writers that it does not expect.
//! 3. [`check_row_groups`] checks that the row counts agree, and that each column lies in the file.

use std::{
    io::{BufReader, Read},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use parquet::{
    arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions},
    file::{
        metadata::{
            ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
            ParquetStatisticsPolicy::SkipAll,
        },
        reader::{ChunkReader, Length},
    },
};

use super::{MAX_UNCHECKED_BYTES, source::ParquetSource, thrift};

// The paths of two fields of a `SchemaElement`, in the form that `thrift::walk` gives them. The
// schema is field 2 of `FileMetaData`.
const TYPE_LENGTH: &[i64] = &[2, 2];
const NUM_CHILDREN: &[i64] = &[2, 5];
/// A column's `bloom_filter_length`. Dremio wrote a list under this number before the format gave it a
/// meaning. Thrift's own readers skip a field of the wrong type, but the `parquet` crate does not.
const BLOOM_FILTER_LENGTH: &[i64] = &[4, 1, 3, 15];

/// What a Parquet file starts and ends with.
const MAGIC: &[u8; 4] = b"PAR1";
/// The bytes that follow the footer: its length and the magic.
const TRAILER_BYTES: u64 = 8;

/// Returns the file's metadata, without the column statistics, which the command does not use.
pub fn read(source: &ParquetSource) -> Result<ArrowReaderMetadata> {
    const TRUNCATED: &str =
        "the Parquet file is truncated, or its writer was not closed: it has no footer";
    let mut tail = [[0; 4]; 2];
    let end = source.len().checked_sub(TRAILER_BYTES);
    let end = end.filter(|&end| end >= MAGIC.len() as u64).context(TRUNCATED)?;
    source.reader_at(end).read_exact(tail.as_flattened_mut())?;
    let [length, magic] = tail;
    ensure!(&magic == MAGIC, TRUNCATED);

    parse(source, end, u32::from_le_bytes(length).into()).context("the Parquet footer is damaged")
}

/// Checks and parses the footer of `length` bytes that ends at byte `end`.
fn parse(source: &ParquetSource, end: u64, length: u64) -> Result<ArrowReaderMetadata> {
    let start = end.checked_sub(length).context("it claims to be longer than the file")?;
    thrift::walk(&mut BufReader::new(source.reader_at(start).take(length)), |path, value| {
        match path {
            TYPE_LENGTH => ensure!(value <= MAX_UNCHECKED_BYTES, "a type claims {value} bytes"),
            // Each child takes at least one byte of the footer.
            NUM_CHILDREN => ensure!(value.unsigned_abs() <= length, "it claims {value} columns"),
            _ => {}
        }
        Ok(())
    })?;

    let mut footer = Vec::from(source.get_bytes(start, length as usize)?);
    thrift::hide_lists(&mut footer, BLOOM_FILTER_LENGTH)?;
    let options = ParquetMetaDataOptions::new().with_column_stats_policy(SkipAll);
    let metadata = ParquetMetaDataReader::decode_metadata_with_options(&footer, Some(&options))?;
    let metadata = without_zero_dictionary_offsets(metadata)?;
    check_row_groups(&metadata, start)?;
    Ok(ArrowReaderMetadata::try_new(Arc::new(metadata), ArrowReaderOptions::new())?)
}

/// Some writers say that a column with no dictionary has one at byte 0, which is where the magic is.
fn without_zero_dictionary_offsets(metadata: ParquetMetaData) -> Result<ParquetMetaData> {
    let mut builder = metadata.into_builder();
    let mut groups = builder.take_row_groups();
    for column in groups.iter_mut().flat_map(|group| group.columns_mut()) {
        if column.dictionary_page_offset() == Some(0) {
            *column = column.clone().into_builder().set_dictionary_page_offset(None).build()?;
        }
    }
    Ok(builder.set_row_groups(groups).build())
}

/// Fails if the row counts disagree, or if a column chunk does not lie before byte `data_end`.
fn check_row_groups(metadata: &ParquetMetaData, data_end: u64) -> Result<()> {
    let mut rows = 0;
    for group in metadata.row_groups() {
        ensure!(group.num_rows() >= 0, "a row group claims {} rows", group.num_rows());
        rows += i128::from(group.num_rows());
        for column in group.columns() {
            let name = column.column_path();
            ensure!(
                column.file_path().is_none_or(str::is_empty),
                "it places column {name} in another file"
            );
            let start = column.dictionary_page_offset().unwrap_or(column.data_page_offset());
            let length = column.compressed_size();
            ensure!(
                start >= 0
                    && length >= 0
                    && start.unsigned_abs() + length.unsigned_abs() <= data_end,
                "it places column {name} outside the file"
            );
        }
    }
    // Some old writers left the total at zero.
    let total = metadata.file_metadata().num_rows();
    ensure!(total == 0 || i128::from(total) == rows, "it claims both {total} and {rows} rows");
    Ok(())
}
