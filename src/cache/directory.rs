//! A dataset's partitions at one moment, by index.
//!
//! A [`Directory`] never changes. Publishing or freeing a partition makes a new one, with no lock held,
//! since that may block on memory and on the disk. The dataset then swaps it in, unless another thread
//! has been quicker, in which case the work is done again on that thread's directory.
//!
//! A free cannot fail, but taking a partition out of the tree can. Its page may be unreadable. Or a
//! reader may hold the old nodes, which would then share their other partitions with the new ones, so
//! that neither could be paged out. Such a partition is only *hidden*: lookups, lists and counts skip
//! it, and each later free or publish tries again to take it out.

use super::dataset::Dataset;
use super::hidden::HiddenPartitions;
use super::index::{Edits, Fetch, InMemoryOnly, IndexTree, Key, TreeEditor};
use super::partition::Partition;
use super::partition_list::PartitionList;
use super::rebuild::StorageLevel;
use super::rebuild_function::RebuildFunction;
use super::version::DirectoryEntry;
use crate::error::Result;
use crate::pool::Terms;
use std::sync::Arc;

#[derive(Clone, Default)]
pub(super) struct Directory {
    pub tree: Arc<IndexTree<DirectoryEntry>>,
    hidden: HiddenPartitions,
    /// Each handle gets its own reference, since a reader under way may need it after the dataset is
    /// freed.
    rebuild: Option<Arc<RebuildFunction>>,
}

impl Directory {
    pub fn new(rebuild: Option<RebuildFunction>) -> Self {
        Self { rebuild: rebuild.map(Arc::new), ..Self::default() }
    }

    pub fn partition_count(&self) -> usize {
        self.tree.totals().entries - self.hidden.count()
    }

    pub fn rows(&self) -> u64 {
        self.tree.totals().rows - self.hidden.rows_in(0..=usize::MAX)
    }

    /// Reads the disk only if the tree's last partition is hidden.
    pub fn highest_index(&self, terms: Terms) -> Result<Option<usize>> {
        let totals = self.tree.totals();
        let mut highest = (totals.entries > 0).then_some(totals.last_index);
        while let Some(hidden) = highest.filter(|&index| self.hidden.contains(index)) {
            highest = self.tree.highest_index_below(hidden, terms)?;
        }
        Ok(highest)
    }

    pub fn get<F: Fetch>(
        &self,
        index: usize,
        fetch: F,
    ) -> Result<Option<DirectoryEntry>, F::Error> {
        if self.hidden.contains(index) {
            return Ok(None);
        }
        self.get_even_if_hidden(index, fetch)
    }

    fn get_even_if_hidden<F: Fetch>(
        &self,
        index: usize,
        fetch: F,
    ) -> Result<Option<DirectoryEntry>, F::Error> {
        let found = self.tree.find(Key::Index(index), fetch)?;
        Ok(found.map(|(entry, _)| entry).filter(|entry| entry.index == index))
    }

    /// Whether it is known, with no read of the disk, that there is no such partition.
    pub fn surely_lacks(&self, index: usize) -> bool {
        matches!(self.get(index, InMemoryOnly), Ok(None))
    }

    /// The first partition that has this index or a higher one.
    #[cfg(feature = "arrow")]
    pub fn first_from(&self, index: usize, terms: Terms) -> Result<Option<DirectoryEntry>> {
        let mut from = Some(index);
        while let Some(index) = from
            && let Some((entry, _)) = self.tree.find(Key::Index(index), terms)?
        {
            if !self.hidden.contains(entry.index) {
                return Ok(Some(entry));
            }
            from = entry.index.checked_add(1);
        }
        Ok(None)
    }

    pub fn handle(&self, dataset: &Dataset, entry: DirectoryEntry) -> Partition {
        Partition::new(dataset, entry, &self.rebuild)
    }

    /// All its partitions. Fails only if it hides one whose page still cannot be read, since the
    /// positions of rows depend on that.
    pub fn list(&self, dataset: &Dataset) -> Result<PartitionList> {
        let mut hidden = self.hidden.clone();
        for index in self.hidden.unread() {
            let entry = self.get_even_if_hidden(index, Terms::MAY_OVERDRAW)?;
            hidden.insert(index, entry.map(|entry| entry.version.rows));
        }
        Ok(PartitionList::new(dataset, &self.tree, &hidden, &self.rebuild))
    }

    /// A handle on each of its partitions; see [`PartitionList::into_handles`].
    pub fn handles(&self, dataset: &Dataset) -> Vec<Partition> {
        PartitionList::new(dataset, &self.tree, &self.hidden, &self.rebuild).into_handles()
    }

    /// A copy in which these are the current versions.
    pub fn with(&self, editor: TreeEditor, entries: &[DirectoryEntry]) -> Result<Self> {
        let edits = entries.iter().map(|entry| (entry.index as u64, vec![entry.clone()]));
        let tree = Arc::new(editor.edited(&self.tree, Edits::from_iter(edits))?);
        let mut directory = Self { tree, ..self.clone() };
        entries.iter().for_each(|entry| directory.hidden.remove(entry.index));
        Ok(directory)
    }

    /// A copy that lacks this partition, or `None` if it has no such partition.
    pub fn without(&self, dataset: &Dataset, index: usize) -> Option<Self> {
        // What this pages in can be paged out again at once, so an overdraft does not add up.
        let rows = match self.get(index, Terms::MAY_OVERDRAW) {
            Ok(entry) => Some(entry?.version.rows),
            Err(_) => None,
        };
        let mut directory = self.clone();
        if !directory.try_take_out(dataset, index) {
            directory.hidden.insert(index, rows);
        }
        Some(directory)
    }

    /// A copy with hidden partitions taken out, up to the first that cannot be. `None` if none was.
    pub fn less_hidden(&self, dataset: &Dataset) -> Option<Self> {
        let mut directory = self.clone();
        while let Some(index) = directory.hidden.first()
            && directory.try_take_out(dataset, index)
        {
            directory.hidden.remove(index);
        }
        (directory.hidden.first() != self.hidden.first()).then_some(directory)
    }

    /// Returns whether the tree now lacks this partition. It never passes the limit.
    fn try_take_out(&mut self, dataset: &Dataset, index: usize) -> bool {
        let can_spill = !matches!(dataset.0.index.level, StorageLevel::MemoryOnly);
        let account = &dataset.account().on_terms(Terms::QUIET.for_reclaiming());
        if can_spill && self.tree.shares_path_to(index) && !account.has_room_to_hold_index() {
            return false;
        }
        let Ok(entry) = self.get_even_if_hidden(index, account.terms()) else { return false };
        if entry.is_some() {
            let Ok(tree) = dataset.editor(account).without(&self.tree, index) else { return false };
            self.tree = Arc::new(tree);
        }
        true
    }
}
