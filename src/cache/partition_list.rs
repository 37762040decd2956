//! The partitions that a reader has yet to visit.
//!
//! A dataset can have more partitions than there is memory for. So a [`PartitionList`] starts as the
//! children of the directory's top node, and looks into each subtree only when it gets there. It lets
//! go of each child as it passes, so a partition that has been freed meanwhile does not wait for the
//! end of the walk.

use super::dataset::Dataset;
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

/// The partitions of one subtree, from some index on. There is at least one.
struct SubtreeWalk {
    dataset: Dataset,
    rebuild: Option<Arc<RebuildFunction>>,
    subtree: Arc<Subtree<DirectoryEntry>>,
    next_index: usize,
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

    /// The next partition, and whether it is the last.
    fn next<F: Fetch>(&mut self, fetch: F) -> Result<(Partition, bool), F::Error> {
        let (partition, _) = self.find(Key::Index(self.next_index), fetch)?;
        let is_last = partition.index() == self.subtree.totals.last_index;
        self.next_index = partition.index().saturating_add(1);
        Ok((partition, is_last))
    }

    fn push_handles(mut self, handles: &mut Vec<Partition>) {
        // Handles that held their versions would keep all of it in memory.
        let is_spilled = !self.subtree.is_all_in_memory();
        let mut rows_left = self.subtree.totals.rows;
        loop {
            let (mut partition, is_last) = self.next(Terms::INFALLIBLE).unwrap_or_else(|error| {
                (Partition::unreadable(&self.dataset, self.next_index, rows_left, error), true)
            });
            rows_left -= partition.rows();
            if is_spilled {
                partition.list_if_possible();
            }
            handles.push(partition.found_in(None));
            if is_last {
                return;
            }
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
        rebuild: &Option<Arc<RebuildFunction>>,
    ) -> Self {
        let part = |child: &Child<DirectoryEntry>| match child {
            Child::Entry(entry) => Part::One(Partition::new(dataset, entry.clone(), rebuild)),
            Child::Subtree(subtree) => Part::Many(SubtreeWalk {
                dataset: dataset.clone(),
                rebuild: rebuild.clone(),
                subtree: subtree.clone(),
                next_index: subtree.totals.first_index,
            }),
        };
        Self(tree.top_children().map(part).collect())
    }

    /// How many partitions and subtrees it holds.
    pub(super) fn parts(&self) -> usize {
        self.0.len()
    }

    /// Takes out the first partition, as a handle that holds its version. After an error it is still there.
    pub fn next<F: Fetch>(&mut self, fetch: F) -> Result<Option<Partition>, F::Error> {
        let (partition, is_last) = match self.0.front_mut() {
            None => return Ok(None),
            Some(Part::One(partition)) => (partition.in_memory(fetch)?, true),
            Some(Part::Many(walk)) => walk.next(fetch)?,
        };
        if is_last {
            self.0.pop_front();
        }
        Ok(Some(partition))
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
        let terms = Terms::INFALLIBLE;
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
                        let (mut partition, rows) = walk.find(Key::Row(position - start), terms)?;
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
            Self::Many(walk) => walk.subtree.totals.rows,
        }
    }
}
