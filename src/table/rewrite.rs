//! Copying the live rows of some segments into new segments.
//!
//! Compaction does this to drop deleted rows and to merge small segments. An export does it too,
//! since a stream has no way to mark a row as deleted. It is a scan that feeds a writer, on the
//! calling thread, and both take turns as any others do. It reads from a snapshot and writes to a
//! draft that nobody sees, so it holds no lock.
//!
//! A rewrite is how a full store gets its space back, so it has to work when there is almost none.
//! It pins one segment at a time, may use the headroom that the pool keeps for this, and falls back
//! to smaller segments if even that is too little.

use super::batches::Batches;
use super::scan::{DEFAULT_BATCH_ROWS, Scan};
use super::scan_steps::ScanState;
use super::segment_reader::SegmentReader;
use super::writer::TableWriter;
use crate::account::Account;
use crate::cache::{PartitionDraft, PartitionSnapshot, SegmentCursor};
use crate::error::{ErrorKind, Result};
use crate::pool::Reporting;
use std::ops::Range;

/// The sizes of segment to try, in order, each as a divisor of the full size. A full disk may leave
/// too little memory to encode a full segment, and staging and scratch shrink with the segment. A
/// later compaction merges the small segments that result.
const SEGMENT_DIVISORS: [usize; 3] = [1, 4, 16];

/// Writes the live rows at the positions `rows` into a new draft, in order.
///
/// `account` is the table's, through a handle that carries the caller's terms for reporting
/// refusals.
pub(super) fn rewrite(
    snapshot: &PartitionSnapshot,
    rows: Range<u64>,
    account: &Account,
) -> Result<PartitionDraft> {
    let account = account.for_reclaiming();
    // While there is a smaller size left to try, a full disk is not worth reporting.
    let account_with_fallback = account.reporting(Reporting::UnlessDiskFull);
    let [earlier_divisors @ .., last_divisor] = SEGMENT_DIVISORS;
    for divisor in earlier_divisors {
        match rewrite_with_divisor(snapshot, rows.clone(), divisor, &account_with_fallback) {
            Err(error) if error.kind() == ErrorKind::DiskFull => {}
            Err(error) => return Err(error),
            Ok(draft) if wastes_scarce_space(snapshot, &rows, &draft) => {}
            // We have settled on this draft, so what it asks for from here on has no fallback.
            Ok(draft) => return Ok(draft.on_terms(account.terms())),
        }
    }
    rewrite_with_divisor(snapshot, rows, last_divisor, &account)
}

/// Whether the disk is nearly full, and `draft` is over a quarter larger than the segments that it
/// would replace. That happens under a small limit, where the scratch to encode a full segment
/// cannot be had and its columns stay plain. Smaller segments need less scratch, and may still be
/// encoded.
fn wastes_scarce_space(
    snapshot: &PartitionSnapshot,
    rows: &Range<u64>,
    draft: &PartitionDraft,
) -> bool {
    let old_entries = snapshot.tree.entries_in(rows.clone(), draft.account().terms());
    let old_bytes: Result<u64> = old_entries.map(|found| Ok(found?.0.own_bytes())).sum();
    old_bytes.is_ok_and(|old_bytes| draft.own_bytes() > old_bytes + old_bytes / 4)
        && draft.account().is_disk_nearly_full()
}

/// One attempt, which writes segments of the full size divided by `divisor`.
fn rewrite_with_divisor(
    snapshot: &PartitionSnapshot,
    rows: Range<u64>,
    divisor: usize,
    account: &Account,
) -> Result<PartitionDraft> {
    let table = snapshot.partition.dataset();
    let all_columns = Scan::of_table(table.clone()).request()?;
    let cursor = SegmentCursor::over_snapshot(snapshot, rows, all_columns, account)?;
    let reader = SegmentReader::new(table, &account.reporting(Reporting::Never));
    let scan = ScanState::new(cursor.for_steps(), reader, DEFAULT_BATCH_ROWS, u64::MAX);
    let draft = table.scratch_draft().on_terms(account.terms());
    let mut writer = TableWriter::for_rewrite(draft, divisor);
    for batch in Batches::new(scan, account, table.account()) {
        writer.write(&batch?)?;
    }
    writer.into_draft()
}
