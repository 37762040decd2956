//! Importing a stream from before version 3, in which a struct is one column with all of its fields.
//!
//! Such a segment cannot be stored as it is, so its rows are decoded and given to a writer. Each
//! batch of them is decoded in a step of its own, and is a copy. So nothing stays pinned while the
//! writer waits for memory, at the price of validating the segment once for each batch.

use super::exchange::{check_shape, validate_column};
use super::kernel_fallback::concat_ranges;
use super::scan::DEFAULT_BATCH_ROWS;
use super::writer::TableWriter;
use crate::account::Account;
use crate::arrow::array::RecordBatch;
use crate::arrow::schema::SchemaRef;
use crate::cache::{ImportedSegment, PartitionDraft, ReceivedSegments, invalid_stream};
use crate::error::Result;
use forebay_columns::Decoder;
use std::{iter, ops::Range};

/// Adds the rows of all the segments to `draft`.
pub(super) fn write_whole_structs_anew(
    schema: &SchemaRef,
    segments: &mut ReceivedSegments,
    draft: PartitionDraft,
) -> Result<PartitionDraft> {
    let account = draft.account().clone();
    let mut writer = TableWriter::new(draft);
    for segment in segments {
        let segment = segment?;
        for start in (0..segment.rows).step_by(DEFAULT_BATCH_ROWS) {
            let rows = start..segment.rows.min(start + DEFAULT_BATCH_ROWS);
            let decode = |pinned: &ImportedSegment, quiet: &Account| {
                decode(schema, pinned, rows.clone(), quiet)
            };
            writer.write(&segment.while_pinned(&account, decode)?)?;
        }
    }
    writer.into_draft()
}

fn decode(
    schema: &SchemaRef,
    segment: &ImportedSegment,
    rows: Range<usize>,
    account: &Account,
) -> Result<RecordBatch> {
    let fields = schema.fields();
    check_shape(fields, segment)?;
    let copy_column = |column| {
        let decoder = Decoder::open(&validate_column(fields, segment, column)?.column)?;
        let _charge = account.charge(decoder.heap_bytes())?;
        concat_ranges(&decoder.read(rows.clone())?, iter::once(0..rows.len()))
    };
    let columns = (0..fields.len()).map(copy_column).collect::<Result<_>>()?;
    RecordBatch::try_new(schema.clone(), columns).map_err(invalid_stream)
}
