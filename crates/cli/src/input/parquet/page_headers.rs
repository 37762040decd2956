//! Checks the page headers of a Parquet column chunk before the `parquet` crate reads them.
//!
//! The crate allocates the sizes in a header without checking them. A column chunk is a series of
//! pages, each a Thrift header and then as many bytes as that header says, so the check hops from
//! one header to the next and reads no page.

use std::io::{BufReader, Read};

use anyhow::{Context, Result, ensure};
use parquet::file::metadata::ColumnChunkMetaData;

use super::{MAX_UNCHECKED_BYTES, source::ParquetSource, thrift};

/// How much is read at a time. Most headers are shorter, and the rest of a read is wasted.
const READ_BYTES: usize = 256;

// The paths of two fields of a `PageHeader`, in the form that `thrift::walk` gives them.
const UNCOMPRESSED_SIZE: &[i64] = &[2];
const COMPRESSED_SIZE: &[i64] = &[3];

/// Fails if a page runs past its column chunk, or claims an uncompressed size that is both large
/// and more than that of the whole chunk.
pub fn check(source: &ParquetSource, column: &ColumnChunkMetaData) -> Result<()> {
    let (mut position, length) = column.byte_range();
    let end = position + length;
    let largest = column.uncompressed_size().max(MAX_UNCHECKED_BYTES);
    while position < end {
        let mut input =
            BufReader::with_capacity(READ_BYTES, source.reader_at(position)).take(end - position);
        let mut stored_bytes = 0;
        thrift::walk(&mut input, |path, value| {
            match path {
                UNCOMPRESSED_SIZE => {
                    ensure!((0..=largest).contains(&value), "it claims {value} bytes")
                }
                COMPRESSED_SIZE => stored_bytes = value as u64,
                _ => {}
            }
            Ok(())
        })?;
        // The reader's limit is what is left of the column chunk after this header.
        let bytes_after_page =
            input.limit().checked_sub(stored_bytes).context("it runs past its column")?;
        position = end - bytes_after_page;
    }
    Ok(())
}
