//! Checks the page headers of a column chunk ahead of the `parquet` crate, which would allocate
//! the sizes in them unseen.

use std::io::{BufReader, Read};

use anyhow::{Context, Result, ensure};
use parquet::file::metadata::ColumnChunkMetaData;

use super::{PLAUSIBLE_BYTES, source::Source, thrift};

// Field numbers in a `PageHeader`.
const UNCOMPRESSED_SIZE: &[i64] = &[2];
const COMPRESSED_SIZE: &[i64] = &[3];

/// Fails if a page runs past its column, or claims to unpack to more than all of it.
pub fn check(source: &Source, column: &ColumnChunkMetaData) -> Result<()> {
    let (mut position, length) = column.byte_range();
    let end = position + length;
    let largest = column.uncompressed_size().max(PLAUSIBLE_BYTES);
    while position < end {
        let mut input =
            BufReader::with_capacity(256, source.reader_at(position)).take(end - position);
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
        position =
            end - input.limit().checked_sub(stored_bytes).context("it runs past its column")?;
    }
    Ok(())
}
