//! The partitions that a reader has yet to visit.
//!
//! A dataset can have more partitions than there is memory for. So a [`PartitionList`] starts as the
//! children of the directory's top node, and looks into each subtree only when it gets there. It lets
//! go of each child as it passes, so a partition that has been freed meanwhile does not wait for the
//! end of the walk.

use super::dataset::Dataset;
use super::hidden::HiddenPartitions;
use super::index::{Child, Fetch, IndexTree, Key, Subtree};
use super::partition::Partition;
use super::rebuild_function::RebuildFunction;
#[cfg(feature = "arrow")]
use super::segment::SegmentEntry;
use super::version::DirectoryEntry;
use crate::error::Result;
use crate::pool::Terms;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

/// Versions of partitions, by ascending index.
#[derive(Default)]
pub(crate) struct PartitionList(VecDeque<Part>);

enum Part {
    One(Partition),
    Many(SubtreeWalk),
}

/// The partitions of one subtree, from some index on, less those that are hidden.
struct SubtreeWalk {
    dataset: Dataset,
    rebuild: Option<Arc<RebuildFunction>>,
    subtree: Arc<Subtree<DirectoryEntry>>,
    hidden: HiddenPartitions,
    /// `None` at the end.
    next_index: Option<usize>,
}

impl SubtreeWalk {
    fn find<F: Fetch>(&self, key: Key, fetch: F) -> Result<(Partition, Range<u64>), F::Error> {
        let found = fetch.node_of(&self.subtree)?.find(key, fetch)?;
        let (entry, rows) = found.expect("its totals say that it has that");
        Ok((
            Partition::new(&self.dataset, entry, &self.rebuild).found_in(Some(&self.subtree)),
            rows,
        ))
    }

    /// The live rows of all its partitions.
    fn rows(&self) -> u64 {
        self.subtree.totals.rows - self.hidden_rows_up_to(self.subtree.totals.last_index)
    }

    fn hidden_rows_up_to(&self, index: usize) -> u64 {
        self.hidden.rows_in(self.subtree.totals.first_index..=index)
    }

    /// The partition that has the row at this position, and the positions of all its rows.
    #[cfg(feature = "arrow")]
    fn find_row(&self, position: u64, terms: Terms) -> Result<(Partition, Range<u64>)> {
        // The tree's positions count hidden rows too. Each search that falls short shows more of those.
        let mut skipped = 0;
        loop {
            let (partition, rows) = self.find(Key::Row(position + skipped), terms)?;
            let hidden_rows = self.hidden_rows_up_to(partition.index());
            if hidden_rows == skipped {
                return Ok((partition, rows.start - skipped..rows.end - skipped));
            }
            skipped = hidden_rows;
        }
    }

    fn next<F: Fetch>(&mut self, fetch: F) -> Result<Option<Partition>, F::Error> {
        while let Some(from) = self.next_index {
            let (partition, _) = self.find(Key::Index(from), fetch)?;
            let index = partition.index();
            self.next_index = (index < self.subtree.totals.last_index).then(|| index + 1);
            if !self.hidden.contains(index) {
                return Ok(Some(partition));
            }
        }
        Ok(None)
    }

    fn push_handles(mut self, handles: &mut Vec<Partition>) {
        // Handles that held their versions would keep all of it in memory.
        let is_spilled = !self.subtree.is_all_in_memory();
        let mut rows_left = self.rows();
        while let Some(next) = self.next(Terms::MAY_OVERDRAW).transpose() {
            let mut partition = next.unwrap_or_else(|error| {
                let index = self.next_index.take().expect("it has just been looked for");
                Partition::unreadable(&self.dataset, index, rows_left, error)
            });
            rows_left -= partition.rows();
            if is_spilled {
                partition.list_if_possible();
            }
            handles.push(partition.found_in(None));
        }
    }
}

impl From<Vec<Partition>> for PartitionList {
    fn from(partitions: Vec<Partition>) -> Self {
        Self(partitions.into_iter().map(Part::One).collect())
    }
}

impl PartitionList {
    pub(super) fn new(
        dataset: &Dataset,
        tree: &IndexTree<DirectoryEntry>,
        hidden: &HiddenPartitions,
        rebuild: &Option<Arc<RebuildFunction>>,
    ) -> Self {
        let part = |child: &Child<DirectoryEntry>| match child {
            Child::Entry(entry) => Part::One(Partition::new(dataset, entry.clone(), rebuild)),
            Child::Subtree(subtree) => Part::Many(SubtreeWalk {
                dataset: dataset.clone(),
                rebuild: rebuild.clone(),
                subtree: subtree.clone(),
                hidden: hidden.clone(),
                next_index: Some(subtree.totals.first_index),
            }),
        };
        let is_hidden = |child: &Child<DirectoryEntry>| matches!(child, Child::Entry(entry) if hidden.contains(entry.index));
        Self(tree.top_children().filter(|child| !is_hidden(child)).map(part).collect())
    }

    /// How many partitions and subtrees it holds.
    pub(super) fn parts(&self) -> usize {
        self.0.len()
    }

    /// Takes out the first partition, as a handle that holds its version. After an error it is still there.
    pub fn next<F: Fetch>(&mut self, fetch: F) -> Result<Option<Partition>, F::Error> {
        while let Some(part) = self.0.front_mut() {
            let (partition, is_last) = match part {
                Part::One(partition) => (Some(partition.in_memory(fetch)?), true),
                Part::Many(walk) => (walk.next(fetch)?, walk.next_index.is_none()),
            };
            if is_last {
                self.0.pop_front();
            }
            if partition.is_some() {
                return Ok(partition);
            }
        }
        Ok(None)
    }

    /// A handle on each partition. Where the directory cannot be read, one handle stands for all that
    /// were not reached, and gives the error to whoever reads it.
    pub(super) fn into_handles(self) -> Vec<Partition> {
        let mut handles = Vec::new();
        for part in self.0 {
            match part {
                Part::One(partition) => handles.push(partition),
                Part::Many(walk) => walk.push_handles(&mut handles),
            }
        }
        handles
    }
}

#[cfg(feature = "arrow")]
impl PartitionList {
    /// Its partition, if it was made of just one.
    pub fn only(&self) -> Option<&Partition> {
        match self.0.front() {
            Some(Part::One(partition)) if self.0.len() == 1 => Some(partition),
            _ => None,
        }
    }

    /// Visits each segment in order, and holds only one at a time. Returns whether that was all of them,
    /// which it is not if a partition is dropped or some of the index cannot be read.
    pub fn for_each_segment(mut self, mut visit: impl FnMut(&SegmentEntry)) -> bool {
        let terms = Terms::MAY_OVERDRAW;
        let mut is_complete = true;
        while let Some(partition) = self.next(terms).transpose() {
            let Ok(partition) = partition else { return false };
            let Ok(Some(tree)) = partition.tree_if_present(terms) else {
                is_complete = false;
                continue;
            };
            for found in tree.entries_in(0..tree.rows(), terms) {
                is_complete &= found.map(|(entry, _)| visit(&entry)).is_ok();
            }
        }
        is_complete
    }

    /// The live rows of a list from which nothing has been taken.
    pub fn rows(&self) -> u64 {
        self.0.iter().map(Part::rows).sum()
    }

    /// The partitions that have any of these rows, each with the position of its first. The positions
    /// must ascend, and count through a list from which nothing has been taken.
    pub fn with_rows(&self, mut positions: &[u64], terms: Terms) -> Result<Vec<(Partition, u64)>> {
        let mut found = Vec::new();
        let mut start = 0;
        for part in &self.0 {
            let end = start + part.rows();
            while let Some(&position) = positions.first().filter(|&&position| position < end) {
                let (partition, rows) = match part {
                    Part::One(partition) => (partition.clone(), 0..partition.rows()),
                    Part::Many(walk) => {
                        let (mut partition, rows) = walk.find_row(position - start, terms)?;
                        partition.list_if_possible();
                        (partition, rows)
                    }
                };
                found.push((partition, start + rows.start));
                positions = &positions[positions.partition_point(|&it| it < start + rows.end)..];
            }
            start = end;
        }
        Ok(found)
    }
}

#[cfg(feature = "arrow")]
impl Part {
    fn rows(&self) -> u64 {
        match self {
            Self::One(partition) => partition.rows(),
            Self::Many(walk) => walk.rows(),
        }
    }
}
