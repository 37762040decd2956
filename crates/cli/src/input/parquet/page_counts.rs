//! Checks the counts in a decompressed Parquet page before the `parquet` crate decodes it.
//!
//! The crate allocates for three counts without checking them: the values of a dictionary page, the
//! values of a data page, and the string lengths in the two delta encodings of strings. The last is
//! stored inside the page's data, so finding it means skipping what comes before.

use std::io::BufRead;

use anyhow::{Context, Result, ensure};
use parquet::{basic::Encoding, column::page::Page, schema::types::ColumnDescriptor};

use super::thrift;

/// Fails if a page of `column` claims more values than it can have. `chunk_values` is the number in
/// its whole column chunk.
pub fn check(page: &Page, column: &ColumnDescriptor, chunk_values: i64) -> Result<()> {
    let count = page.num_values();
    if page.is_dictionary_page() {
        // Only a value of no width takes less than a bit, and there is just one such value.
        let max_values = page.buffer().len() as u64 * 8 + 1;
        ensure!(u64::from(count) <= max_values, "its dictionary claims {count} values");
        return Ok(());
    }
    ensure!(i64::from(count) <= chunk_values, "a page claims {count} values");

    // These encodings start with runs of delta-packed lengths: one of whole lengths, or one of
    // shared prefixes and one of suffixes.
    let length_runs = match page.encoding() {
        Encoding::DELTA_LENGTH_BYTE_ARRAY => 1,
        Encoding::DELTA_BYTE_ARRAY => 2,
        _ => return Ok(()),
    };
    let mut values = after_levels(page, column).context("a page's levels are too long")?;
    for _ in 0..length_runs {
        if !values.is_empty() {
            skip_delta_run(&mut values, count).context("a page's string lengths")?;
        }
    }
    Ok(())
}

/// Returns the part of a data page that follows its repetition and definition levels, or `None` if
/// they run past its end.
fn after_levels<'p>(page: &'p Page, column: &ColumnDescriptor) -> Option<&'p [u8]> {
    let mut rest = &page.buffer()[..];
    match *page {
        Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
            rest.get(rep_levels_byte_len as usize + def_levels_byte_len as usize..)
        }
        Page::DataPage { rep_level_encoding, def_level_encoding, num_values, .. } => {
            let levels = [
                (column.max_rep_level(), rep_level_encoding),
                (column.max_def_level(), def_level_encoding),
            ];
            for (max_level, encoding) in levels.into_iter().filter(|(max, _)| *max > 0) {
                // RLE levels start with their length as a `u32`. The older bit-packed levels have
                // no length, and take as many bits for each value as the highest level needs.
                let bytes = match encoding {
                    Encoding::RLE => 4 + u32::from_le_bytes(*rest.first_chunk()?) as usize,
                    _ => (num_values as usize * (max_level.ilog2() as usize + 1)).div_ceil(8),
                };
                rest = rest.get(bytes..)?;
            }
            Some(rest)
        }
        Page::DictionaryPage { .. } => None,
    }
}

/// Moves past a run of `DELTA_BINARY_PACKED` integers. Fails if it claims over `max_values`.
///
/// After its header, which has the first value, a run is a series of blocks. Each has its least
/// delta, a byte with the bit width of each of its miniblocks, and then the miniblocks.
fn skip_delta_run(input: &mut &[u8], max_values: u32) -> Result<()> {
    let per_block = thrift::varint(input)?;
    let miniblocks = thrift::varint(input)?;
    let count = thrift::varint(input)?;
    let _first_value = thrift::varint(input)?;
    ensure!(count <= max_values.into(), "they claim {count} values");
    let per_miniblock = per_block.checked_div(miniblocks).context("they have no blocks")?;

    let mut left = count.saturating_sub(1);
    while left > 0 {
        let _least_delta = thrift::varint(input)?;
        for width in input.split_off(..miniblocks as usize).context("they end too early")? {
            // The last block has a width for every miniblock, but no bytes for the unused ones.
            if left > 0 {
                let bytes = per_miniblock.saturating_mul((*width).into()) / 8;
                input.consume(input.len().min(bytes as usize));
                left = left.saturating_sub(per_miniblock);
            }
        }
    }
    Ok(())
}
