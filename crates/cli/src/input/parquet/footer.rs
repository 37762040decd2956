//! Reads a Parquet footer, and checks the counts and offsets in it before they are relied on.

use std::io::{BufReader, Read};

use anyhow::{Context, Result, ensure};
use parquet::{
    arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions},
    file::{
        metadata::{ParquetMetaData, ParquetStatisticsPolicy::SkipAll},
        reader::Length,
    },
};

use super::{PLAUSIBLE_BYTES, source::Source, thrift};

/// The field numbers of `FileMetaData.schema` and of the fields of a `SchemaElement`.
const TYPE_LENGTH: &[i64] = &[2, 2];
const NUM_CHILDREN: &[i64] = &[2, 5];

/// The file's metadata, without the statistics that only filters need.
pub fn read(source: &Source) -> Result<ArrowReaderMetadata> {
    const TRUNCATED: &str =
        "the Parquet file is truncated, or its writer was not closed: it has no footer";
    let mut tail = [[0; 4]; 2];
    let end = source.len().checked_sub(8).filter(|end| *end >= 4).context(TRUNCATED)?;
    source.reader_at(end).read_exact(tail.as_flattened_mut())?;
    let [length, magic] = tail;
    ensure!(&magic == b"PAR1", TRUNCATED);

    parse(source, end, u32::from_le_bytes(length).into()).context("the Parquet footer is damaged")
}

fn parse(source: &Source, end: u64, length: u64) -> Result<ArrowReaderMetadata> {
    let start = end.checked_sub(length).context("it claims to be longer than the file")?;
    thrift::walk(&mut BufReader::new(source.reader_at(start).take(length)), |path, value| {
        match path {
            TYPE_LENGTH => ensure!(value <= PLAUSIBLE_BYTES, "a type claims {value} bytes"),
            NUM_CHILDREN => ensure!(value.unsigned_abs() <= length, "it claims {value} columns"),
            _ => {}
        }
        Ok(())
    })?;

    let options = ArrowReaderOptions::new().with_column_stats_policy(SkipAll);
    let metadata = ArrowReaderMetadata::load(source, options)?;
    check_row_groups(metadata.metadata(), start)?;
    Ok(metadata)
}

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
