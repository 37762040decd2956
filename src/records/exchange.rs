//! Records in a stream: their description, and the checks on a segment that arrives.

use super::format::{ALIGN, Plain, RecordFormat};
use super::lists::END;
use crate::cache::{ImportedSegment, invalid_stream, quoted};
use crate::error::Result;

/// The kind of record, with each type's tag and size.
pub(super) fn describe(format: &RecordFormat) -> String {
    let plain = |Plain { tag, size }: &Plain| format!("{} {size}", quoted(tag));
    match format {
        RecordFormat::Blobs => "blob".into(),
        RecordFormat::Pods(record) => format!("pods({})", plain(record)),
        RecordFormat::Lists { header, item } => {
            format!("lists({}, {})", plain(header), plain(item))
        }
        RecordFormat::Values(tag) => format!("values({})", quoted(tag)),
    }
}

/// Any bytes are a valid `Pod`, and a value is checked as it is decoded.
pub(super) fn validate(format: &RecordFormat, segment: &ImportedSegment) -> Result<()> {
    let &ImportedSegment { rows, notes: [], chunks: [chunk] } = segment else {
        return Err(invalid_stream("a segment of records must have one chunk and no notes"));
    };
    let len = match format {
        RecordFormat::Blobs => Some(rows),
        RecordFormat::Pods(record) => rows.checked_mul(record.size),
        RecordFormat::Lists { header, item } => lists_len(chunk, rows, header.size, item.size),
        RecordFormat::Values(_) => lists_len(chunk, rows, 0, 1),
    };
    if len == Some(chunk.len()) {
        Ok(())
    } else {
        Err(invalid_stream(format_args!("a chunk does not hold the {rows} records of its segment")))
    }
}

/// The length that a chunk of lists must have for its ends, unless those are missing or descend.
fn lists_len(chunk: &[u8], rows: usize, header_size: usize, item_size: usize) -> Option<usize> {
    let ends = &chunk[chunk.len().checked_sub(rows.checked_mul(END)?)?..];
    let ends: &[u32] = bytemuck::try_cast_slice(ends).ok()?;
    let items = *ends.last().filter(|_| ends.is_sorted())? as usize;
    (items.checked_mul(item_size)?.checked_next_multiple_of(ALIGN)?)
        .checked_add(rows.checked_mul(header_size)?.checked_next_multiple_of(END)?)?
        .checked_add(size_of_val(ends))
}
