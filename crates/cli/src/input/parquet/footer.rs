//! Reads a Parquet footer, and checks the counts and offsets in it before they are relied on.

use std::{
    fs::File,
    io::{BufReader, Read, Seek, SeekFrom},
    os::unix::fs::FileExt,
};

use anyhow::{Context, Result, ensure};
use parquet::{
    arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions},
    file::metadata::{ParquetMetaData, ParquetStatisticsPolicy::SkipAll},
};

use super::{PLAUSIBLE_BYTES, thrift};

/// The field numbers of `FileMetaData.schema` and of the fields of a `SchemaElement`.
const TYPE_LENGTH: &[i64] = &[2, 2];
const NUM_CHILDREN: &[i64] = &[2, 5];

/// The file's metadata, without the statistics that only filters need.
pub fn read(file: &File) -> Result<ArrowReaderMetadata> {
    const TRUNCATED: &str =
        "the Parquet file is truncated, or its writer was not closed: it has no footer";
    let mut tail = [[0; 4]; 2];
    let end = file.metadata()?.len().checked_sub(8).filter(|end| *end >= 4).context(TRUNCATED)?;
    file.read_exact_at(tail.as_flattened_mut(), end)?;
    let [length, magic] = tail;
    ensure!(&magic == b"PAR1", TRUNCATED);

    parse(file, end, u32::from_le_bytes(length).into()).context("the Parquet footer is damaged")
}

fn parse(mut file: &File, end: u64, length: u64) -> Result<ArrowReaderMetadata> {
    let start = end.checked_sub(length).context("it claims to be longer than the file")?;
    file.seek(SeekFrom::Start(start))?;
    thrift::walk(&mut BufReader::new(file.take(length)), |path, value| {
        match path {
            TYPE_LENGTH => ensure!(value <= PLAUSIBLE_BYTES, "a type claims {value} bytes"),
            NUM_CHILDREN => ensure!(value.unsigned_abs() <= length, "it claims {value} columns"),
            _ => {}
        }
        Ok(())
    })?;

    let options = ArrowReaderOptions::new()
        .with_column_stats_policy(SkipAll)
        .with_encoding_stats_policy(SkipAll);
    let metadata = ArrowReaderMetadata::load(file, options)?;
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
