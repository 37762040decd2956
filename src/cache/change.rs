//! Changing published partitions, and putting compacted segments in place.
//!
//! One thread at a time has a dataset's *turn*, from before it looks at the partitions until it has
//! published. So changes run one after another, and readers never wait. A compaction does its work
//! without the turn, and takes it only to carry over the deletes that came meanwhile.

use super::dataset::{ChangeTurn, Dataset};
use super::draft::PartitionDraft;
use super::partition::{Partition, PartitionSnapshot, Version};
use super::segment::SegmentEntry;
use super::segment_tree::{Edits, SegmentTree};
use crate::error::{Error, ErrorKind, Result};
use std::collections::{BTreeMap, HashMap};
use std::{ops::Range, sync::Arc};

/// Deletes and appends that appear together, or not at all.
pub(crate) struct PendingChange<'a> {
    dataset: &'a Dataset,
    /// By partition.
    plans: BTreeMap<usize, Plan>,
    _turn: ChangeTurn<'a>,
}

struct Plan {
    /// `None` for a partition that the change creates.
    base: Option<PartitionSnapshot>,
    edits: Edits,
    tail: Vec<SegmentEntry>,
}

/// A version that a change has published, and a row of or beside each segment that it touched.
pub(crate) struct ChangedPartition {
    pub partition: Partition,
    pub touched: Vec<u64>,
}

impl Partition {
    /// Its dataset must have no rebuild function.
    pub(crate) fn into_snapshot(self) -> PartitionSnapshot {
        PartitionSnapshot {
            tree: self.tree_if_present().expect("it is never dropped"),
            partition: self,
        }
    }
}

impl Dataset {
    /// Waits for the turn.
    pub(crate) fn change(&self) -> Result<PendingChange<'_>> {
        self.check_changeable()?;
        Ok(PendingChange { dataset: self, plans: BTreeMap::new(), _turn: self.change_turn()? })
    }

    pub(crate) fn check_changeable(&self) -> Result<()> {
        if !self.0.can_rebuild {
            return self.check_live();
        }
        let message = format!("cannot change {self}, since its rebuild function would undo that");
        Err(Error::new(ErrorKind::InvalidInput, message))
    }
}

impl PendingChange<'_> {
    /// Fails unless this is still its partition's version.
    pub fn check_current(&self, partition: &Partition) -> Result<()> {
        self.dataset.version(partition.index(), partition.version(), partition).map(drop)
    }

    /// Deletes rows, by their places, from the segment whose first live row is at `start`.
    pub fn delete(
        &mut self,
        partition: &Partition,
        start: u64,
        places: impl IntoIterator<Item = u32>,
    ) -> Result<()> {
        let account = self.dataset.account().for_reclaiming();
        let Plan { base, edits, .. } = self.plan(partition.index());
        let base = base.as_ref().filter(|it| it.partition.version() == partition.version());
        let tree = &base.ok_or_else(|| partition.dataset().overtaken())?.tree;
        let entry = edits.get(&start).map_or_else(|| tree.locate(start).0, |edited| &edited[0]);
        let edited = entry.without(&account, places)?;
        edits.insert(start, vec![edited]);
        Ok(())
    }

    pub fn append(&mut self, index: usize, draft: PartitionDraft) -> Result<()> {
        self.plan(index).tail.extend(draft.into_entries()?);
        Ok(())
    }

    fn plan(&mut self, index: usize) -> &mut Plan {
        self.plans.entry(index).or_insert_with(|| {
            let base = self.dataset.get(index).ok().map(Partition::into_snapshot);
            Plan { base, edits: Edits::new(), tail: Vec::new() }
        })
    }

    /// Publishes a version of each partition that the change names. One that it leaves as it was
    /// keeps its version.
    pub fn commit(self) -> Result<Vec<ChangedPartition>> {
        let dataset = self.dataset;
        // Any new rows are stored by now, and the versions that list them must not fail a delete.
        let account = &dataset.account().for_reclaiming();
        let (mut versions, mut touched, mut same) = (Vec::new(), Vec::new(), Vec::new());
        for (index, Plan { base, edits, tail }) in self.plans {
            let Some(PartitionSnapshot { partition, tree }) = base else {
                let tree = SegmentTree::new(account, &dataset.0.bodies, tail)?;
                touched.push(Vec::new());
                versions.push((index, Version::new(dataset, account, tree)?));
                continue;
            };
            if edits.is_empty() && tail.is_empty() {
                same.push(ChangedPartition { partition, touched: Vec::new() });
                continue;
            }
            let (mut rows, mut gone) = (Vec::new(), 0);
            for (&start, edited) in &edits {
                rows.push(start - gone);
                gone += (tree.locate(start).0.rows() - edited[0].rows()) as u64;
            }
            rows.extend((!tail.is_empty()).then(|| tree.rows() - gone));
            touched.push(rows);
            let tree = tree.edited(account, edits, tail)?;
            versions.push((index, partition.successor(account, tree)?));
        }
        let published = dataset.publish_all(versions)?.into_iter().zip(touched);
        same.extend(published.map(|(partition, touched)| ChangedPartition { partition, touched }));
        Ok(same)
    }
}

impl PartitionSnapshot {
    /// Puts a draft of exactly the live `rows`, which are whole segments, in the place of those
    /// segments in the partition's current version. Nothing else may compact the dataset meanwhile.
    /// Does nothing if all of those rows are gone by now.
    pub fn swap(&self, rows: Range<u64>, draft: PartitionDraft) -> Result<()> {
        let dataset = self.partition.dataset();
        let account = &dataset.account().on_terms(draft.account().terms());
        let mut written = draft.into_entries()?;
        assert_eq!(
            written.iter().map(SegmentEntry::rows).sum::<usize>() as u64,
            rows.end - rows.start
        );
        let _turn = dataset.change_turn()?;
        let Ok(PartitionSnapshot { partition, tree }) =
            dataset.get(self.partition.index()).map(Partition::into_snapshot)
        else {
            return Ok(());
        };

        // A change moves a segment only towards the start, and never puts another among these.
        let sources = self.tree.entries_in(rows.clone());
        let mut now: HashMap<_, _> =
            sources.map(|(it, _)| (Arc::as_ptr(&it.segment), None)).collect();
        let from = if Arc::ptr_eq(&tree, &self.tree) { rows.start } else { 0 };
        let mut edits = Edits::new();
        for (entry, at) in tree.entries_in(from..rows.end.min(tree.rows())) {
            if let Some(found) = now.get_mut(&Arc::as_ptr(&entry.segment)) {
                *found = Some(entry);
                edits.insert(at.start, Vec::new());
            }
        }
        let Some(mut first) = edits.first_entry() else { return Ok(()) };

        if !Arc::ptr_eq(&tree, &self.tree) {
            let mut is_gone = self.tree.entries_in(rows).flat_map(|(then, _)| {
                let now = now[&Arc::as_ptr(&then.segment)];
                then.row_offsets(0..then.rows())
                    .map(move |at| now.is_none_or(|it| it.is_deleted(at)))
            });
            for entry in &mut written {
                let places = (0..entry.rows() as u32).zip(is_gone.by_ref());
                let gone = places.filter_map(|(place, is_gone)| is_gone.then_some(place));
                *entry = entry.without(account, gone)?;
            }
        }
        first.insert(written);
        partition.restore(tree.edited(account, edits, Vec::new())?)
    }
}
