//! Compaction: rewriting segments that are small or have deleted rows.
//!
//! It goes one *run* of neighbouring segments at a time:
//!
//! 1. Take a snapshot of the partition's current version, and let a rule of `compaction_policy.rs`
//!    choose a run.
//! 2. Write the run's live rows into new segments (`rewrite.rs`). Scans and changes go on
//!    meanwhile.
//! 3. Have the cache put the new segments in the place of the old. Only this step waits for the
//!    dataset's change lock.
//!
//! There is no background thread. A compaction runs on the thread that calls [`Table::compact`], or
//! on a thread that has just changed the table. The first kind *sweeps* the whole table. The second
//! looks only at the segments that its change touched, unless earlier changes skipped their
//! compaction and a sweep is owed.
//!
//! One compaction of a table runs at a time, under a [`CompactionGuard`]. An explicit one waits for
//! the guard, and a changing thread never does; see `compaction_state.rs`.

use super::compaction_policy::RunFinder;
use super::compaction_state::CompactionGuard;
use super::format::TableFormat;
use super::handle::Table;
use super::rewrite::rewrite;
use crate::account::Account;
use crate::cache::{ChangedPartition, Dataset, PartitionSnapshot, SegmentEntry};
use crate::error::{ErrorKind, Result};
use crate::pool::{Reporting, Terms};
use crate::telemetry::Event;
use std::ops::Range;

/// What a compaction has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Compacted {
    /// How many segments it replaced.
    pub segments: u64,
    /// How many live rows it wrote again.
    pub rows: u64,
}

impl Table {
    /// Drops every deleted row, and merges neighbouring segments that fit in one. It is
    /// [`compact_below`](Self::compact_below) with no threshold.
    ///
    /// Unless it was made with [`manual_compaction`](crate::DatasetBuilder::manual_compaction), a
    /// table does enough of this by itself.
    ///
    /// # Errors
    ///
    /// Those of [`compact_below`](Self::compact_below).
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
    /// of which at least half is deleted. No position, version or ticket changes.
    ///
    /// It reads one segment and writes one at a time, whatever the table's size. It first waits for
    /// any other compaction of the table. Scans and changes go on beside it, and rows that a change
    /// deletes or moves meanwhile may be left for the next compaction.
    ///
    /// It works even when new data is refused with [`ErrorKind::DiskFull`], since room is kept for
    /// it. A replaced segment is freed once the scans and partition handles that still use it are
    /// gone.
    ///
    /// # Errors
    ///
    /// - Those of [reading](crate::Batches) and of [writing](crate::TableWriter::write).
    /// - [`ErrorKind::Freed`] if the table has been freed.
    /// - [`ErrorKind::InvalidInput`] if the table has a rebuild function, or if this is called
    ///   inside an [edit](crate::Scan::edit) of the same table.
    /// - [`ErrorKind::Deadlock`] if it would wait for a thread that is waiting for this one.
    ///
    /// No row is lost by a failure. The segments that were not replaced by then stay as they were.
    pub fn compact_below(&self, bytes: u64) -> Result<Compacted> {
        let is_candidate = |entry: &SegmentEntry| {
            let live_bytes = entry.own_bytes() as f64 * entry.live_fraction();
            entry.live_fraction() <= 0.5 || live_bytes < bytes as f64
        };
        self.check_changeable()?;
        // Replacing segments needs the change lock, so inside an edit we could only fail later.
        self.check_not_changing()?;
        let mut guard = TableFormat::of(self).compaction.start(self)?;
        let outcome = sweep(self, self.account(), &mut guard, &|finder, position| {
            finder.longest_run_from(position, is_candidate)
        });
        guard.failure = outcome.clone().err();
        outcome
    }
}

/// Applies the default policy after a change, unless the table is compacted manually or another
/// compaction is running. The change lock must have been released.
///
/// The change itself has succeeded, so a failure here is not its caller's error. It is kept for the
/// health report, and a later change tries again.
pub(super) fn compact_after_change(table: &Dataset, changed: &[ChangedPartition]) {
    let format = TableFormat::of(table);
    if !format.compacts_automatically {
        return;
    }
    let Some(mut guard) = format.compaction.try_start() else { return };
    let account = &table.account().reporting(Reporting::Never);
    guard.failure = if guard.is_sweep_due() {
        guard.overdue_changes = 0;
        let rule: RunRule = &|finder, position| finder.automatic_run_around(position);
        sweep(table, account, &mut guard, rule).err()
    } else {
        compact_near_change(table, account, &mut guard, changed).err()
    };
}

/// Applies the default policy around each segment that a change has touched.
fn compact_near_change(
    table: &Dataset,
    account: &Account,
    guard: &mut CompactionGuard,
    changed: &[ChangedPartition],
) -> Result<()> {
    let terms = account.for_reclaiming().terms();
    // If a sweep is owed, every change brings it nearer, even one that gets its own compaction.
    if guard.overdue_changes > 0 {
        guard.overdue_changes += 1;
    }
    for ChangedPartition { partition, touched } in changed {
        for &position in touched {
            let Some(snapshot) = table.current_snapshot(partition.index(), terms)? else { break };
            // A later change may have moved the rows, so that we look in the wrong place. That does
            // no harm, but only a sweep is then sure to find the segment.
            if snapshot.partition.version() != partition.version() {
                guard.overdue_changes = guard.overdue_changes.max(1);
            }
            // If the partition's last rows were deleted, the position is past its end.
            let Some(last_position) = snapshot.tree.rows().checked_sub(1) else { continue };
            let position = position.min(last_position);
            if let Some(run) = RunFinder::new(&snapshot, terms).automatic_run_around(position)? {
                compact_run(&snapshot, run, account, &mut Compacted::default())?;
            }
        }
    }
    Ok(())
}

/// Chooses a run that includes the segment at a position, if one is worth rewriting.
type RunRule<'a> = &'a dyn Fn(&RunFinder, u64) -> Result<Option<Range<u64>>>;

/// Passes once over every partition, and compacts each run that `rule` chooses.
fn sweep(
    table: &Dataset,
    account: &Account,
    guard: &mut CompactionGuard,
    rule: RunRule,
) -> Result<Compacted> {
    table.check_live()?;
    let terms = account.for_reclaiming().terms();
    let mut compacted = Compacted::default();
    guard.sweep_steps = 0;
    // Note the last partition, and where each one ends, so that writers cannot keep the sweep going
    // for ever. Keep only the numbers, since a handle would keep the replaced segments alive.
    let last_index = table.highest_index()?;
    let mut next_index = Some(0);
    while let Some(from) = next_index
        && let Some((index, end)) = table.first_from(from, terms)?.map(|it| (it.index(), it.rows()))
        && Some(index) <= last_index
    {
        next_index = index.checked_add(1);
        guard.sweep_steps += 1;
        let mut position = 0;
        // Take a new snapshot for each step, so that the segments of the last run can be freed.
        while let Some(snapshot) = table.current_snapshot(index, terms)?
            && position < end.min(snapshot.tree.rows())
        {
            guard.sweep_steps += 1;
            position = match rule(&RunFinder::new(&snapshot, terms), position)? {
                Some(run) => compact_run(&snapshot, run, account, &mut compacted)?,
                None => {
                    let (_, segment_rows) = snapshot.tree.locate(position, terms)?;
                    segment_rows.end
                }
            };
        }
    }
    Ok(compacted)
}

/// Compacts a run, or as much of its front as there is room for, and adds that to `compacted`.
/// Returns the position after the last row that it rewrote.
fn compact_run(
    snapshot: &PartitionSnapshot,
    mut run: Range<u64>,
    account: &Account,
    compacted: &mut Compacted,
) -> Result<u64> {
    // Tiny segments take a whole block each on disk, so the headroom may not stretch to merging all
    // of them at once. Merging fewer needs less memory, and frees room for the next run. So after a
    // full disk we halve the run, and report the error only if a single segment fails too.
    let account_with_fallback = account.reporting(Reporting::UnlessDiskFull);
    while let Some(middle) = end_of_first_half(snapshot, &run, account.terms())? {
        match replace_run(snapshot, run.clone(), &account_with_fallback, compacted) {
            Err(error) if error.kind() == ErrorKind::DiskFull => run.end = middle,
            Err(error) => return Err(error),
            Ok(()) => return Ok(run.end),
        }
    }
    replace_run(snapshot, run.clone(), account, compacted)?;
    Ok(run.end)
}

/// The position at which the first half of a run's segments ends. `None` for a run of one segment.
fn end_of_first_half(
    snapshot: &PartitionSnapshot,
    run: &Range<u64>,
    terms: Terms,
) -> Result<Option<u64>> {
    let ends = segment_ends(snapshot, run, terms)?;
    Ok(ends[..ends.len() / 2].last().copied())
}

/// The position at which each of a run's segments ends.
fn segment_ends(snapshot: &PartitionSnapshot, run: &Range<u64>, terms: Terms) -> Result<Vec<u64>> {
    let entries = snapshot.tree.entries_in(run.clone(), terms.for_reclaiming());
    entries.map(|found| Ok(found?.1.end)).collect()
}

/// Rewrites all of a run and puts the result in its place, or fails and changes nothing.
fn replace_run(
    snapshot: &PartitionSnapshot,
    run: Range<u64>,
    account: &Account,
    compacted: &mut Compacted,
) -> Result<()> {
    let segments = segment_ends(snapshot, &run, account.terms())?.len() as u64;
    let rows = run.end - run.start;
    let draft = rewrite(snapshot, run.clone(), account)?;
    snapshot.replace_segments(run, draft)?;
    Event::Compacted { dataset: snapshot.partition.dataset().id(), segments, rows }.emit();
    compacted.segments += segments;
    compacted.rows += rows;
    Ok(())
}
