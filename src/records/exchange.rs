//! The record formats' part in export and import.
//!
//! [`describe`] gives the text by which a stream names its format, and which an importing dataset
//! must match exactly. [`validate`] checks each imported segment, because readers index into a
//! chunk on the strength of its row count and offsets, and would panic if those were wrong.

use super::format::{CHUNK_ALIGN, PodType, RecordFormat};
use super::lists::OFFSET_BYTES;
use crate::cache::{ImportedSegment, invalid_stream, quoted};
use crate::error::Result;

/// The kind of record, with each type's tag and size. This text is part of the stream format.
pub(super) fn describe(format: &RecordFormat) -> String {
    let describe_type = |PodType { tag, size }: &PodType| format!("{} {size}", quoted(tag));
    match format {
        RecordFormat::Blobs => "blob".into(),
        RecordFormat::Pods(record) => format!("pods({})", describe_type(record)),
        RecordFormat::Lists { header, item } => {
            format!("lists({}, {})", describe_type(header), describe_type(item))
        }
        RecordFormat::Values(tag) => format!("values({})", quoted(tag)),
    }
}

/// Checks that a segment is one chunk, whose length suits its row count.
///
/// The contents need no check: any bytes are a valid `Pod`, and a serde value is checked when it
/// is decoded.
pub(super) fn validate(format: &RecordFormat, segment: &ImportedSegment) -> Result<()> {
    let &ImportedSegment { rows, notes: [], chunks: [chunk] } = segment else {
        return Err(invalid_stream("a segment of records must have one chunk and no notes"));
    };
    let expected_len = match format {
        RecordFormat::Blobs => Some(rows),
        RecordFormat::Pods(record) => rows.checked_mul(record.size),
        RecordFormat::Lists { header, item } => lists_len(chunk, rows, header.size, item.size),
        RecordFormat::Values(_) => lists_len(chunk, rows, 0, 1),
    };
    if expected_len == Some(chunk.len()) {
        Ok(())
    } else {
        Err(invalid_stream(format_args!("a chunk does not hold the {rows} records of its segment")))
    }
}

/// The length that a chunk of lists must have, going by the offsets at its end. `None` if the
/// offsets are missing, misaligned or descending, or the length overflows.
fn lists_len(chunk: &[u8], rows: usize, header_size: usize, item_size: usize) -> Option<usize> {
    let offsets_start = chunk.len().checked_sub(rows.checked_mul(OFFSET_BYTES)?)?;
    let end_offsets: &[u32] = bytemuck::try_cast_slice(&chunk[offsets_start..]).ok()?;
    if !end_offsets.is_sorted() {
        return None;
    }
    let items = *end_offsets.last()? as usize;
    let item_bytes = items.checked_mul(item_size)?.checked_next_multiple_of(CHUNK_ALIGN)?;
    let header_bytes = rows.checked_mul(header_size)?.checked_next_multiple_of(OFFSET_BYTES)?;
    item_bytes.checked_add(header_bytes)?.checked_add(size_of_val(end_offsets))
}
