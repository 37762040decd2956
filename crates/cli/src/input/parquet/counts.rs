//! Checks the counts inside a decompressed page that the `parquet` crate would allocate for unseen.

use std::io::BufRead;

use anyhow::{Context, Result, ensure};
use parquet::{basic::Encoding, column::page::Page, schema::types::ColumnDescriptor};

use super::thrift;

/// Checks a page of `column`, in a chunk that has `chunk_values` values in all.
pub fn check(page: &Page, column: &ColumnDescriptor, chunk_values: i64) -> Result<()> {
    let count = page.num_values();
    if page.is_dictionary_page() {
        // Only a value of no width takes less than a bit, and there is just one such value.
        let most = page.buffer().len() as u64 * 8 + 1;
        ensure!(u64::from(count) <= most, "its dictionary claims {count} values");
        return Ok(());
    }
    ensure!(i64::from(count) <= chunk_values, "a page claims {count} values");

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

/// The part of a data page that follows its repetition and definition levels.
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

/// Moves past a run of delta-packed integers, which may hold `most` of them.
fn skip_delta_run(input: &mut &[u8], most: u32) -> Result<()> {
    let per_block = thrift::varint(input)?;
    let miniblocks = thrift::varint(input)?;
    let count = thrift::varint(input)?;
    let _first_value = thrift::varint(input)?;
    ensure!(count <= most.into(), "they claim {count} values");
    let per_miniblock = per_block.checked_div(miniblocks).context("they have no blocks")?;

    let mut left = count.saturating_sub(1);
    while left > 0 {
        let _least_delta = thrift::varint(input)?;
        for width in input.split_off(..miniblocks as usize).context("they end too early")? {
            if left > 0 {
                let bytes = per_miniblock.saturating_mul((*width).into()) / 8;
                input.consume(input.len().min(bytes as usize));
                left = left.saturating_sub(per_miniblock);
            }
        }
    }
    Ok(())
}
