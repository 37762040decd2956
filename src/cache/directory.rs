//! A dataset's partitions at one moment, by index.
//!
//! A [`Directory`] never changes. Publishing or freeing a partition makes a new one, with no lock held,
//! since that may block on memory and on the disk. The dataset then swaps it in, unless another thread
//! has been quicker, in which case the work is done again on that thread's directory.

use super::dataset::Dataset;
use super::index::{Edits, Fetch, InMemoryOnly, IndexTree, Key, TreeEditor};
use super::partition::Partition;
use super::partition_list::PartitionList;
use super::rebuild_function::RebuildFunction;
use super::version::DirectoryEntry;
use crate::error::{Error, Result};
use crate::pool::Terms;
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Clone, Default)]
pub(super) struct Directory {
    pub tree: Arc<IndexTree<DirectoryEntry>>,
    /// Partitions that have been freed and are still in the tree, since its page could not be read.
    /// Each later free tries again.
    hidden: BTreeSet<usize>,
    /// Each handle gets its own reference, since a reader under way may need it after the dataset is
    /// freed.
    rebuild: Option<Arc<RebuildFunction>>,
}

impl Directory {
    pub fn new(rebuild: Option<RebuildFunction>) -> Self {
        Self { rebuild: rebuild.map(Arc::new), ..Self::default() }
    }

    pub fn highest_index(&self) -> Option<usize> {
        let totals = self.tree.totals();
        (totals.entries > 0).then_some(totals.last_index)
    }

    pub fn get<F: Fetch>(
        &self,
        index: usize,
        fetch: F,
    ) -> Result<Option<DirectoryEntry>, F::Error> {
        if self.hidden.contains(&index) {
            return Ok(None);
        }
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
            if !self.hidden.contains(&entry.index) {
                return Ok(Some(entry));
            }
            from = entry.index.checked_add(1);
        }
        Ok(None)
    }

    pub fn handle(&self, dataset: &Dataset, entry: DirectoryEntry) -> Partition {
        Partition::new(dataset, entry, &self.rebuild)
    }

    /// All its partitions. Fails only if it hides some, and still cannot take them out.
    pub fn list(&self, dataset: &Dataset) -> Result<PartitionList> {
        match self.less_hidden(dataset) {
            (directory, None) => Ok(PartitionList::new(dataset, &directory.tree, &self.rebuild)),
            (_, Some(error)) => Err(error),
        }
    }

    /// A handle on each of its partitions; see [`PartitionList::into_handles`].
    pub fn handles(&self, dataset: &Dataset) -> Vec<Partition> {
        let mut handles = PartitionList::new(dataset, &self.tree, &self.rebuild).into_handles();
        handles.retain(|it| it.is_unreadable() || !self.hidden.contains(&it.index()));
        handles
    }

    /// A copy in which these are the current versions.
    pub fn with(&self, editor: TreeEditor, entries: &[DirectoryEntry]) -> Result<Self> {
        let edits = entries.iter().map(|entry| (entry.index as u64, vec![entry.clone()]));
        let tree = Arc::new(editor.edited(&self.tree, Edits::from_iter(edits))?);
        let mut directory = Self { tree, ..self.clone() };
        entries.iter().for_each(|entry| _ = directory.hidden.remove(&entry.index));
        Ok(directory)
    }

    /// A copy that lacks this partition.
    pub fn without(&self, dataset: &Dataset, index: usize) -> Self {
        let mut directory = self.clone();
        directory.hidden.insert(index);
        directory.less_hidden(dataset).0
    }

    /// A copy whose tree lacks the hidden partitions, and the error if some are still in it.
    fn less_hidden(&self, dataset: &Dataset) -> (Self, Option<Error>) {
        let account = &dataset.account().on_terms(Terms::INFALLIBLE);
        let mut directory = Self { hidden: BTreeSet::new(), ..self.clone() };
        let mut failure = None;
        for &index in &self.hidden {
            let tree = directory.get(index, Terms::INFALLIBLE).and_then(|entry| {
                entry.map(|_| dataset.editor(account).without(&directory.tree, index)).transpose()
            });
            match tree {
                Ok(Some(tree)) => directory.tree = Arc::new(tree),
                Ok(None) => {}
                Err(error) => {
                    directory.hidden.insert(index);
                    failure = Some(error);
                }
            }
        }
        (directory, failure)
    }
}
