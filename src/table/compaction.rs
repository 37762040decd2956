//! Rewriting segments that are small or have deleted rows, one run at a time.

use super::compaction_state::CompactionGuard;
use super::format::TableFormat;
use super::handle::Table;
use super::policy::Survey;
use super::rewrite::rewrite;
use crate::account::Account;
use crate::cache::{
    ChangedPartition, Dataset, DatasetFormat, Partition, PartitionSnapshot, SegmentEntry,
};
use crate::error::{ErrorKind, Result};
use crate::pool::Reporting;
use crate::telemetry::Event;
use std::ops::Range;

/// What a compaction has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Compacted {
    /// The segments that it replaced.
    pub segments: u64,
    /// The live rows that it wrote again.
    pub rows: u64,
}

impl Table {
    /// Drops every deleted row, and merges neighbouring segments that fit in one. It is
    /// [`compact_below`](Self::compact_below) with no threshold.
    ///
    /// Unless it was made with [`manual_compaction`](crate::DatasetBuilder::manual_compaction), a
    /// table does enough of this by itself.
    ///
    /// ```
    /// # use forebay::arrow::array::{Int64Array, RecordBatch};
    /// # let store = forebay::Store::builder().build()?;
    /// # let ids = std::sync::Arc::new(Int64Array::from_iter_values(0..100));
    /// # let batch = RecordBatch::try_from_iter([("id", ids as _)])?;
    /// # let orders = store.table("orders", batch.schema())?;
    /// let ticket = orders.append(0, &batch)?.delete(&[7])?.ticket();
    /// assert_eq!(orders.compact()?.rows, 99);
    /// assert_eq!(store.resolve(&ticket)?.ticket(), ticket);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn compact(&self) -> Result<Compacted> {
        self.compact_below(u64::MAX)
    }

    /// Compacts the segments whose live rows take fewer than `bytes` as they are encoded, and those
    /// of which half is deleted. No position, version or ticket changes.
    ///
    /// It reads one segment and writes one at a time, whatever the table's size. Scans and changes
    /// go on beside it, and it waits for any other compaction of the table. What they delete or move
    /// meanwhile may be left for the next. It fails as a scan or a write does;
    /// the segments that it has not replaced by then are whole.
    ///
    /// It works when new data is refused with [`ErrorKind::DiskFull`], since room is kept for it. A
    /// replaced segment is freed once the scans and partition handles that still use it are gone.
    pub fn compact_below(&self, bytes: u64) -> Result<Compacted> {
        let is_chosen = |entry: &SegmentEntry| {
            entry.live_fraction() <= 0.5
                || entry.own_bytes() as f64 * entry.live_fraction() < bytes as f64
        };
        self.check_changeable()?;
        self.check_not_changing()?;
        let mut guard = TableFormat::of(self).compaction.start(self)?;
        let outcome = sweep(self, self.account(), &mut guard, &|survey, row| {
            survey.gain_from(row, is_chosen)
        });
        guard.failure = outcome.clone().err();
        outcome
    }
}

/// Applies the default policy after a change. A failure is left for the health report.
pub(super) fn tidy(table: &Dataset, changed: &[ChangedPartition]) {
    let format = TableFormat::of(table);
    let Some(mut guard) = format.compacts.then(|| format.compaction.try_start()).flatten() else {
        return;
    };
    // The change itself has succeeded, so a refusal here is nobody's error.
    let account = &table.account().reporting(Reporting::Never);
    guard.failure = match guard.is_sweep_due() {
        true => {
            guard.overdue_changes = 0;
            sweep(table, account, &mut guard, &|survey, row| survey.due_around(row)).err()
        }
        false => tidy_near(table, account, &mut guard, changed).err(),
    };
}

fn tidy_near(
    table: &Dataset,
    account: &Account,
    guard: &mut CompactionGuard,
    changed: &[ChangedPartition],
) -> Result<()> {
    guard.overdue_changes += u64::from(guard.overdue_changes > 0);
    for ChangedPartition { partition, touched } in changed {
        for &row in touched {
            let Ok(held) = table.get(partition.index()).map(Partition::into_snapshot) else {
                break;
            };
            // A later change may have moved the row.
            if held.partition.version() != partition.version() {
                guard.overdue_changes = guard.overdue_changes.max(1);
            }
            let row = held.tree.rows().checked_sub(1).map(|last| row.min(last));
            if let Some(rows) =
                row.and_then(|row| choose(&held, row, &|it, row| it.due_around(row)))
            {
                compact(&held, rows, account, &mut Compacted::default())?;
            }
        }
    }
    Ok(())
}

/// Picks a run that has the row.
type Rule<'a> = &'a dyn Fn(&Survey, u64) -> Option<Range<u64>>;

fn choose(held: &PartitionSnapshot, row: u64, rule: Rule) -> Option<Range<u64>> {
    let table = held.partition.dataset();
    let (format, limit) = (TableFormat::of(table), table.account().limit());
    let fullness =
        &|entry: &SegmentEntry| format.fullness(&entry.segment, limit) * entry.live_fraction();
    rule(&Survey { tree: &held.tree, fullness }, row)
}

/// Passes once over the rows that there are now. It keeps no old version while it does.
fn sweep(
    table: &Dataset,
    account: &Account,
    guard: &mut CompactionGuard,
    rule: Rule,
) -> Result<Compacted> {
    let ends: Vec<_> = table.snapshot()?.into_iter().map(|it| (it.index(), it.rows())).collect();
    let mut done = Compacted::default();
    guard.sweep_steps = ends.len() as u64;
    for (index, end) in ends {
        let mut row = 0;
        while let Ok(held) = table.get(index).map(|partition| partition.into_snapshot())
            && row < end.min(held.tree.rows())
        {
            guard.sweep_steps += 1;
            row = match choose(&held, row, rule) {
                Some(rows) => compact(&held, rows, account, &mut done)?,
                None => held.tree.locate(row).1.end,
            };
        }
    }
    Ok(done)
}

/// Rewrites a run of segments, or as much of its front as there is room for. Gives the row after the
/// last that it rewrote.
fn compact(
    held: &PartitionSnapshot,
    mut rows: Range<u64>,
    account: &Account,
    done: &mut Compacted,
) -> Result<u64> {
    // Tiny segments take a whole block each on disk, so the headroom may not stretch to merging all
    // of them at once. Merging fewer needs less memory, and frees room for the next run.
    while let Some(end) = end_of_first_half(held, &rows) {
        match replace_run(held, rows.clone(), &account.reporting(Reporting::UnlessDiskFull), done) {
            Err(error) if error.kind() == ErrorKind::DiskFull => rows.end = end,
            Err(error) => return Err(error),
            Ok(()) => return Ok(rows.end),
        }
    }
    replace_run(held, rows.clone(), account, done).map(|()| rows.end)
}

/// Where the first half of a run's segments ends. `None` for a run of one.
fn end_of_first_half(held: &PartitionSnapshot, rows: &Range<u64>) -> Option<u64> {
    let half = held.tree.entries_in(rows.clone()).count() / 2;
    held.tree.entries_in(rows.clone()).take(half).last().map(|(_, segment_rows)| segment_rows.end)
}

fn replace_run(
    held: &PartitionSnapshot,
    rows: Range<u64>,
    account: &Account,
    done: &mut Compacted,
) -> Result<()> {
    let (segments, count) =
        (held.tree.entries_in(rows.clone()).count() as u64, rows.end - rows.start);
    let draft = rewrite(held, rows.clone(), account)?;
    held.replace_segments(rows, draft)?;
    Event::Compacted { dataset: held.partition.dataset().id(), segments, rows: count }.emit();
    *done = Compacted { segments: done.segments + segments, rows: done.rows + count };
    Ok(())
}
