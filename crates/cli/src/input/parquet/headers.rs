//! Reads the page headers of a column chunk ahead of the `parquet` crate, which would allocate the
//! sizes in them unseen and keeps what they say to itself.

use std::{
    collections::VecDeque,
    fs::File,
    io::{BufReader, Read, Seek, SeekFrom},
    ops::Range,
};

use anyhow::{Context, Result, ensure};
use parquet::{
    basic::{Encoding, PageType},
    file::metadata::ColumnChunkMetaData,
};

use super::{PLAUSIBLE_BYTES, thrift};

// Field numbers in a `PageHeader`, and in the `DataPageHeader` inside it.
const TYPE: &[i64] = &[1];
const UNCOMPRESSED_SIZE: &[i64] = &[2];
const COMPRESSED_SIZE: &[i64] = &[3];
const CHECKSUM: &[i64] = &[4];
const NUM_VALUES: &[i64] = &[5, 1];
const ENCODING: &[i64] = &[5, 2];
const DEFINITION_ENCODING: &[i64] = &[5, 3];
const REPETITION_ENCODING: &[i64] = &[5, 4];

/// What is needed of one page's header.
#[derive(Default)]
pub struct Header {
    /// Where the page's content is in the file.
    pub stored: Range<u64>,
    pub unpacked_bytes: u64,
    /// The values, nulls included, if the page is a version 1 data page.
    pub values: u32,
    /// Whether it is a version 1 data page of plain values and run-length levels, with no checksum.
    pub is_plain: bool,
}

/// The headers of a chunk's dictionary and data pages, in order.
pub fn read(mut file: &File, column: &ColumnChunkMetaData) -> Result<VecDeque<Header>> {
    let (mut position, length) = column.byte_range();
    let end = position + length;
    let largest = column.uncompressed_size().max(PLAUSIBLE_BYTES);
    let levels = column.column_descr();

    let mut headers = VecDeque::new();
    while position < end {
        file.seek(SeekFrom::Start(position))?;
        let mut input = BufReader::with_capacity(256, file).take(end - position);
        let mut header = Header { is_plain: true, ..Header::default() };
        let (mut kind, mut stored_bytes) = (-1, 0);
        thrift::walk(&mut input, |path, value| {
            let is_run_length = value == Encoding::RLE as i64;
            match path {
                TYPE => kind = value,
                UNCOMPRESSED_SIZE => {
                    ensure!((0..=largest).contains(&value), "it claims {value} bytes");
                    header.unpacked_bytes = value.unsigned_abs();
                }
                COMPRESSED_SIZE => stored_bytes = value as u64,
                CHECKSUM => header.is_plain = false,
                NUM_VALUES => header.values = value.try_into()?,
                ENCODING => header.is_plain &= value == Encoding::PLAIN as i64,
                DEFINITION_ENCODING => {
                    header.is_plain &= is_run_length || levels.max_def_level() == 0
                }
                REPETITION_ENCODING => {
                    header.is_plain &= is_run_length || levels.max_rep_level() == 0
                }
                _ => {}
            }
            Ok(())
        })?;

        position =
            end - input.limit().checked_sub(stored_bytes).context("it runs past its column")?;
        header.stored = position - stored_bytes..position;
        header.is_plain &= kind == PageType::DATA_PAGE as i64;
        if kind != PageType::INDEX_PAGE as i64 {
            headers.push_back(header);
        }
    }
    Ok(headers)
}
