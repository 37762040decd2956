//! Changing the rows of published partitions, and putting compacted segments in place.
//!
//! A [`PendingChange`] holds the dataset's change lock from before it looks at the partitions until
//! it has published. So changes run one after another, and readers do not wait for them.
//!
//! 1. Deletes and appends are collected for each partition, as edits of the tree that it had when
//!    the change first touched it. Nothing is visible yet, and dropping the change discards them.
//! 2. [`commit`](PendingChange::commit) builds the edited trees, and publishes them in one step.
//!
//! A compaction is too slow to hold that lock. It rewrites rows from a [`PartitionSnapshot`] while
//! changes go on, and takes the lock only in
//! [`replace_segments`](PartitionSnapshot::replace_segments), to carry over the deletes that came
//! meanwhile.
//!
//! A *position* counts the live rows of a partition. A *row offset* counts all the rows of one
//! segment, deleted or not.

use super::dataset::{ChangeGuard, Dataset};
use super::draft::PartitionDraft;
use super::index::{Edits, IndexTree};
use super::partition::{Partition, PartitionSnapshot};
use super::segment::SegmentEntry;
use super::segment_tree::SegmentTree;
use super::version::{DirectoryEntry, Version};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::Terms;
use std::collections::{BTreeMap, HashMap, btree_map};
use std::{ops::Range, sync::Arc};

/// Deletes and appends that appear together, or not at all.
pub(crate) struct PendingChange<'a> {
    dataset: &'a Dataset,
    /// By partition index.
    partitions: BTreeMap<usize, PartitionEdits>,
    _change_lock: ChangeGuard<'a>,
}

/// What a change does to one partition.
struct PartitionEdits {
    /// The version that is edited. `None` for a partition that the change creates.
    base: Option<PartitionSnapshot>,
    /// Each segment that loses rows, with its new bitmap, by the position of its first live row.
    edits: BTreeMap<u64, EditedSegment>,
    appended: IndexTree<SegmentEntry>,
}

struct EditedSegment {
    entry: SegmentEntry,
    /// Its live rows before the change.
    rows_before: usize,
}

/// A partition as a change has left it.
pub(crate) struct ChangedPartition {
    pub partition: Partition,
    /// For each segment that the change touched, a position in or next to it, where compaction
    /// should look. If the partition's last rows were deleted, one may be past the end.
    pub touched: Vec<u64>,
}

impl Partition {
    /// Takes the version's current tree.
    ///
    /// # Panics
    ///
    /// If the partition has been dropped. That cannot be in a dataset with no rebuild function.
    pub(crate) fn into_snapshot(self, terms: Terms) -> Result<PartitionSnapshot> {
        let tree = self.tree_if_present(terms)?.expect("only what can be rebuilt is dropped");
        Ok(PartitionSnapshot { tree, partition: self })
    }
}

impl Dataset {
    /// Starts a change, once any other thread's has ended.
    pub(crate) fn change(&self) -> Result<PendingChange<'_>> {
        self.check_changeable()?;
        Ok(PendingChange {
            dataset: self,
            partitions: BTreeMap::new(),
            _change_lock: self.lock_for_change()?,
        })
    }

    /// The segments that a partition has at this moment, in a dataset that can be changed.
    pub(crate) fn current_snapshot(
        &self,
        index: usize,
        terms: Terms,
    ) -> Result<Option<PartitionSnapshot>> {
        match self.find(index, terms) {
            Err(error) if error.kind() == ErrorKind::Freed => Ok(None),
            found => found?.map(|partition| partition.into_snapshot(terms)).transpose(),
        }
    }

    /// Fails if the dataset has been freed, or has a rebuild function.
    pub(crate) fn check_changeable(&self) -> Result<()> {
        if !self.0.can_rebuild {
            return self.check_live();
        }
        let message = format!("cannot change {self}, since its rebuild function would undo that");
        Err(Error::new(ErrorKind::InvalidInput, message))
    }
}

impl PendingChange<'_> {
    /// Fails with `Stale` or `Freed` unless `partition` is still the current version.
    pub fn check_current(&self, partition: &Partition) -> Result<()> {
        self.dataset.get_version(partition.index(), partition.version(), partition).map(drop)
    }

    /// Deletes the rows at `row_offsets` from the segment whose first live row is at position
    /// `start` of `partition`. Positions do not move until the change is committed.
    pub fn delete(
        &mut self,
        partition: &Partition,
        start: u64,
        row_offsets: impl IntoIterator<Item = u32>,
    ) -> Result<()> {
        let account = self.dataset.account().for_reclaiming();
        let PartitionEdits { base, edits, .. } = self.edits_of(partition.index())?;
        let base = base.as_ref().filter(|it| it.partition.version() == partition.version());
        let tree = &base.ok_or_else(|| partition.dataset().replaced_during_edit_error())?.tree;
        // Build on this change's earlier deletes from the same segment, if there were any.
        if let Some(EditedSegment { entry, .. }) = edits.get_mut(&start) {
            *entry = entry.with_deleted(&account, row_offsets)?;
            return Ok(());
        }
        let (old, _) = tree.locate(start, account.terms())?;
        let entry = old.with_deleted(&account, row_offsets)?;
        edits.insert(start, EditedSegment { entry, rows_before: old.rows() });
        Ok(())
    }

    /// Adds the draft's segments to the end of partition `index`, which is created if it is
    /// missing.
    pub fn append(&mut self, index: usize, draft: PartitionDraft) -> Result<()> {
        let dataset = self.dataset;
        let segments = draft.into_segments()?;
        let appended = &mut self.edits_of(index)?.appended;
        *appended = match appended.totals().entries {
            0 => segments,
            _ => dataset.editor(&dataset.account().for_reclaiming()).joined(appended, &segments)?,
        };
        Ok(())
    }

    fn edits_of(&mut self, index: usize) -> Result<&mut PartitionEdits> {
        Ok(match self.partitions.entry(index) {
            btree_map::Entry::Occupied(edits) => edits.into_mut(),
            btree_map::Entry::Vacant(place) => place.insert(PartitionEdits {
                base: self.dataset.current_snapshot(index, Terms::default().for_reclaiming())?,
                edits: BTreeMap::new(),
                appended: IndexTree::default(),
            }),
        })
    }

    /// Publishes a new version of each partition that the change has edited, and releases the
    /// change lock. A partition with no edits keeps its version, and comes first in the result.
    pub fn commit(self) -> Result<Vec<ChangedPartition>> {
        let dataset = self.dataset;
        dataset.take_out_hidden();
        // Any new rows are stored by now, and the versions that list them must not fail a delete.
        let account = dataset.account().for_reclaiming();
        let editor = dataset.editor(&account);
        let mut versions = Vec::new();
        // The touched positions of each of `versions`.
        let mut touched = Vec::new();
        let mut outcome = Vec::new();
        for (index, PartitionEdits { base, edits, appended }) in self.partitions {
            let Some(PartitionSnapshot { partition, tree }) = base else {
                dataset.account().check_room_left_by_index()?;
                let version = Version::new(editor, SegmentTree::new(editor, appended)?)?;
                touched.push(Vec::new());
                versions.push(DirectoryEntry { index, version });
                continue;
            };
            let has_appended = appended.totals().entries > 0;
            if edits.is_empty() && !has_appended {
                outcome.push(ChangedPartition { partition, touched: Vec::new() });
                continue;
            }
            // Each segment moves towards the start by the rows that are deleted before it.
            let mut positions = Vec::new();
            let mut deleted_before = 0;
            for (&start, edited) in &edits {
                positions.push(start - deleted_before);
                deleted_before += (edited.rows_before - edited.entry.rows()) as u64;
            }
            if has_appended {
                positions.push(tree.rows() - deleted_before);
            }
            touched.push(positions);
            let segments = if edits.is_empty() {
                editor.joined(&tree.segments, &appended)?
            } else {
                let edits =
                    edits.into_iter().map(|(start, it)| (start, with_live_rows([it.entry])));
                let edited = editor.edited(&tree.segments, edits.collect())?;
                if has_appended { editor.joined(&edited, &appended)? } else { edited }
            };
            let tree = SegmentTree::new(editor, segments)?;
            let version = Version::after(partition.facts(), editor, tree)?;
            versions.push(DirectoryEntry { index, version });
        }
        let published = dataset.publish_change(versions)?.into_iter().zip(touched);
        outcome
            .extend(published.map(|(partition, touched)| ChangedPartition { partition, touched }));
        Ok(outcome)
    }
}

impl PartitionSnapshot {
    /// Replaces the segments that hold `rows` of this snapshot with those of `draft`, in the
    /// partition's current version. The version number stays, since no live row changes.
    ///
    /// `rows` must be whole segments, and `draft` must hold exactly those rows. Rows that have been
    /// deleted since the snapshot are deleted from the new segments too, and if all have, nothing
    /// happens. The caller must be the dataset's only compaction. Waits for the change lock.
    pub fn replace_segments(&self, rows: Range<u64>, draft: PartitionDraft) -> Result<()> {
        let dataset = self.partition.dataset();
        let account = &dataset.account().on_terms(draft.account().terms());
        let mut written = draft.into_entries()?;
        assert_eq!(
            written.iter().map(SegmentEntry::rows).sum::<usize>() as u64,
            rows.end - rows.start
        );
        let _change_lock = dataset.lock_for_change()?;
        let terms = account.terms();
        let Some(PartitionSnapshot { partition, tree }) =
            dataset.current_snapshot(self.partition.index(), terms)?
        else {
            return Ok(());
        };

        // Find the old segments in the current tree, by address. A change moves a segment only
        // towards the start, and never puts another among these.
        // Holding the old entries keeps them in memory, and so at their addresses.
        let old_entries: Vec<_> =
            self.tree.entries_in(rows.clone(), terms).collect::<Result<_>>()?;
        let mut current_entries: HashMap<_, _> =
            old_entries.iter().map(|(old, _)| (Arc::as_ptr(&old.segment), None)).collect();
        let is_unchanged = Arc::ptr_eq(&tree, &self.tree);
        let search_from = if is_unchanged { rows.start } else { 0 };
        let mut edits = Edits::new();
        for found in tree.entries_in(search_from..rows.end.min(tree.rows()), terms) {
            let (entry, positions) = found?;
            if let Some(found) = current_entries.get_mut(&Arc::as_ptr(&entry.segment)) {
                *found = Some(entry);
                edits.insert(positions.start, Vec::new());
            }
        }
        // Every old segment is removed, and the new ones will go where the first of them was.
        let Some(mut first) = edits.first_entry() else { return Ok(()) };

        if !is_unchanged {
            // For each rewritten row in order, whether it has been deleted since the snapshot. A
            // segment that is no longer in the tree has lost all of its rows.
            let mut is_deleted = old_entries.iter().flat_map(|(old, _)| {
                let current = current_entries[&Arc::as_ptr(&old.segment)].as_ref();
                let offsets = old.row_offsets(0..old.rows());
                offsets.map(move |offset| current.is_none_or(|it| it.is_deleted(offset)))
            });
            for entry in &mut written {
                let flags = (0..entry.rows() as u32).zip(is_deleted.by_ref());
                let deleted = flags.filter_map(|(offset, is_deleted)| is_deleted.then_some(offset));
                *entry = entry.with_deleted(account, deleted)?;
            }
        }
        first.insert(with_live_rows(written));
        let editor = dataset.editor(account);
        partition.replace_tree(SegmentTree::new(editor, editor.edited(&tree.segments, edits)?)?)
    }
}

/// The entries that may go in a tree.
fn with_live_rows(entries: impl IntoIterator<Item = SegmentEntry>) -> Vec<SegmentEntry> {
    entries.into_iter().filter(|entry| entry.rows() > 0).collect()
}
