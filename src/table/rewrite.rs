//! Writing the live rows of some segments again.

use super::reading::Reader;
use super::scan::{BATCH_ROWS, Scan};
use super::writer::TableWriter;
use crate::account::Account;
use crate::cache::{PartitionDraft, PartitionSnapshot, SegmentCursor};
use crate::error::{ErrorKind, Result};
use crate::pool::Reporting;
use crate::sync::blocking;
use std::ops::Range;

/// Where a full disk leaves too little memory to encode a full segment, the rows go into segments of
/// these fractions, since staging and scratch shrink with them. A later compaction merges those.
const SEGMENT_DIVISORS: [usize; 3] = [1, 4, 16];

/// A draft of exactly these rows, in order. It pins one segment at a time, and may use the headroom.
/// `account` is the table's, on the terms of the caller.
pub(super) fn rewrite(
    held: &PartitionSnapshot,
    rows: Range<u64>,
    account: &Account,
) -> Result<PartitionDraft> {
    let account = account.for_reclaiming();
    let account_with_fallback = account.reporting(Reporting::UnlessDiskFull);
    let [larger @ .., smallest] = SEGMENT_DIVISORS;
    for divisor in larger {
        match rewrite_in_segments(held, rows.clone(), divisor, &account_with_fallback) {
            Err(error) if error.kind() == ErrorKind::DiskFull => {}
            Err(error) => return Err(error),
            Ok(draft) if wastes_scarce_space(held, &rows, &draft) => {}
            Ok(draft) => return Ok(draft.on_terms(account.terms())),
        }
    }
    rewrite_in_segments(held, rows, smallest, &account)
}

/// Whether the disk is nearly full and a draft is far larger than the segments that it replaces. That
/// happens under a small limit, where a full segment is too large to encode and stays plain.
fn wastes_scarce_space(
    held: &PartitionSnapshot,
    rows: &Range<u64>,
    draft: &PartitionDraft,
) -> bool {
    let old_bytes: u64 =
        held.tree.entries_in(rows.clone()).map(|(entry, _)| entry.own_bytes()).sum();
    draft.own_bytes() > old_bytes + old_bytes / 4 && draft.account().is_disk_nearly_full()
}

fn rewrite_in_segments(
    held: &PartitionSnapshot,
    rows: Range<u64>,
    divisor: usize,
    account: &Account,
) -> Result<PartitionDraft> {
    let table = held.partition.dataset();
    let request = Scan::new(table.clone(), None).request()?;
    let mut cursor = SegmentCursor::over_snapshot(held, rows, request, account)?;
    let mut reader = Reader::new(table, account);
    let mut writer =
        TableWriter::rewriting(table.scratch_draft().on_terms(account.terms()), divisor);
    while let Some(pinned) = blocking(|wait| cursor.next(wait)).transpose()? {
        reader.open(&mut cursor.selector, pinned)?;
        while reader.left() > 0 {
            writer.write(&reader.read(&cursor.selector, BATCH_ROWS)?)?;
        }
    }
    reader.close();
    writer.into_draft()
}
