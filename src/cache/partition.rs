//! The handles on one [version](super::version) of a partition.
//!
//! - A [`Partition`] keeps the version, and leaves its tree free to be dropped or replaced.
//! - A [`PartitionSnapshot`] also keeps one tree, for work that needs the segments to stay as they
//!   are.
//!
//! A handle that holds its version keeps a node of the directory in memory. A dataset can have more
//! partitions than would fit that way, so the handles in a list of them all may instead be *listed*:
//! they hold a subtree of the directory, which can spill, and look their version up for each read.

use super::dataset::Dataset;
use super::index::{Fetch, Key, Subtree};
use super::rebuild_function::RebuildFunction;
use super::segment_tree::SegmentTree;
use super::version::{DirectoryEntry, Version, VersionFacts};
use crate::error::{Error, ErrorKind, Result};
use crate::locality::Ticket;
use crate::pool::{Pin, Terms};
use std::{fmt, sync::Arc};

/// One version of one partition, of any format. The typed partitions dereference to it, and
/// convert from it with `try_from`.
///
/// It stays whole and readable for as long as it is held, even if the partition is freed or
/// replaced meanwhile. Its bytes are refunded when the last holder lets go. Holding it does not
/// keep it from being spilled or dropped.
#[derive(Clone)]
pub struct Partition {
    pub(super) dataset: Dataset,
    pub(super) index: usize,
    version: VersionHandle,
    pub(super) rebuild: Option<Arc<RebuildFunction>>,
}

#[derive(Clone)]
enum VersionHandle {
    /// With the subtree that it was found in, if it may have to become listed again.
    Held(Arc<Version>, Option<Arc<Subtree<DirectoryEntry>>>),
    Listed(Arc<ListedVersion>),
}

struct ListedVersion {
    facts: VersionFacts,
    /// The subtree that has the version, or why the directory could not be read this far.
    subtree: Result<Arc<Subtree<DirectoryEntry>>>,
}

/// A version, with the tree that it had at one moment. The tree cannot be dropped while this lives.
#[derive(Clone)]
pub struct PartitionSnapshot {
    pub(crate) partition: Partition,
    pub(crate) tree: Arc<SegmentTree>,
}

/// One row of a format that has one chunk in each segment, with that chunk in memory.
pub(crate) struct PinnedRow {
    pub pin: Pin,
    /// How many rows the chunk has.
    pub segment_rows: usize,
    /// Which of them this is.
    pub offset: usize,
}

impl Partition {
    pub(super) fn new(
        dataset: &Dataset,
        DirectoryEntry { index, version }: DirectoryEntry,
        rebuild: &Option<Arc<RebuildFunction>>,
    ) -> Self {
        let version = VersionHandle::Held(version, None);
        Self { dataset: dataset.clone(), index, version, rebuild: rebuild.clone() }
    }

    /// Stands for partitions that could not be listed, from `index` on and with so many rows in all.
    pub(super) fn unreadable(dataset: &Dataset, index: usize, rows: u64, error: Error) -> Self {
        let facts = VersionFacts { rows, ..VersionFacts::default() };
        let version = VersionHandle::Listed(Arc::new(ListedVersion { facts, subtree: Err(error) }));
        Self { dataset: dataset.clone(), index, version, rebuild: None }
    }

    /// Fails if this handle is [`unreadable`](Self::unreadable).
    pub(super) fn check_listed(&self) -> Result<()> {
        let VersionHandle::Listed(listed) = &self.version else { return Ok(()) };
        listed.subtree.as_ref().map(drop).map_err(Error::clone)
    }

    /// Has a handle that holds its version remember the subtree that has that, or forget it.
    pub(super) fn found_in(mut self, subtree: Option<&Arc<Subtree<DirectoryEntry>>>) -> Self {
        if let VersionHandle::Held(_, found_in) = &mut self.version {
            *found_in = subtree.cloned();
        }
        self
    }

    pub(super) fn can_be_listed(&self) -> bool {
        !matches!(self.version, VersionHandle::Held(_, None))
    }

    /// Lets go of the version, if the subtree that has it is known.
    pub(super) fn list_if_possible(&mut self) {
        if let VersionHandle::Held(version, Some(subtree)) = &self.version {
            let listed = ListedVersion { facts: version.facts(), subtree: Ok(subtree.clone()) };
            self.version = VersionHandle::Listed(Arc::new(listed));
        }
    }

    /// The same version, through a handle that holds it.
    pub(super) fn in_memory<F: Fetch>(&self, fetch: F) -> Result<Self, F::Error> {
        let VersionHandle::Listed(listed) = &self.version else { return Ok(self.clone()) };
        let subtree = listed.subtree.as_ref().map_err(F::error_for)?;
        let found = fetch.node_of(subtree)?.find(Key::Index(self.index), fetch)?;
        let (entry, _) = found.expect("it was listed there");
        Ok(Self::new(&self.dataset, entry, &self.rebuild).found_in(Some(subtree)))
    }

    /// The version, unless this handle is only listed.
    pub(super) fn held_version(&self) -> Option<&Version> {
        match &self.version {
            VersionHandle::Held(version, _) => Some(version),
            VersionHandle::Listed(_) => None,
        }
    }

    /// Gives `work` the version, and a handle that holds it.
    #[inline]
    pub(super) fn with_version<T>(
        &self,
        terms: Terms,
        work: impl FnOnce(&Self, &Version) -> Result<T>,
    ) -> Result<T> {
        if let Some(version) = self.held_version() {
            return work(self, version);
        }
        let holder = self.in_memory(terms)?;
        work(&holder, holder.held_version().expect("it has just been looked up"))
    }

    #[inline]
    pub(super) fn facts(&self) -> VersionFacts {
        match &self.version {
            VersionHandle::Held(version, _) => version.facts(),
            VersionHandle::Listed(listed) => listed.facts,
        }
    }

    /// The dataset that it was published in.
    pub fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    /// Its number within the dataset.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Grows with every partition that the dataset publishes, so it is never reused.
    pub fn version(&self) -> u64 {
        self.facts().number
    }

    /// Its rows, records or bytes, as the format counts.
    pub fn rows(&self) -> u64 {
        self.facts().rows
    }

    /// Its encoded size, in memory or not, before rounding. Costs a pass over its chunks.
    pub fn bytes(&self) -> u64 {
        let tree = self.tree_if_present(Terms::QUIET).ok().flatten();
        tree.map_or(self.facts().bytes, |tree| tree.bytes(&self.dataset.0.index))
    }

    /// Whether its data has been dropped, so that the next read will rebuild it.
    pub fn is_dropped(&self) -> bool {
        matches!(self.tree_if_present(Terms::MAY_OVERDRAW), Ok(None))
    }

    /// Its name, to send to a scheduler or into a plan.
    ///
    /// To name all of a dataset's partitions, list them with [`Dataset::try_partitions`]. The handle
    /// that [`Dataset::partitions`] gives for those that it could not reach has no valid ticket.
    pub fn ticket(&self) -> Ticket {
        Ticket {
            owner: self.dataset.0.executor.clone(),
            dataset: self.dataset.id(),
            partition: self.index as u64,
            version: self.version(),
            bytes: self.facts().bytes,
            bound: self.dataset.is_bound(),
        }
    }

    /// Pins the chunk that has `row` for `read`, in a format with one chunk in each segment and no
    /// deletes. A load and its `read` are one step, so `read` must not run the caller's code.
    /// May block on a load, or on a rebuild if the partition is dropped or the chunk is damaged.
    pub(crate) fn read_row<R>(&self, row: u64, read: impl Fn(PinnedRow) -> R) -> Result<R> {
        if row >= self.rows() {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("{self} has no record {row}: it has {}", self.rows()),
            ));
        }
        let pin = |tree: &SegmentTree| {
            let (entry, positions) = tree.locate(row, Terms::default())?;
            let offset = (row - positions.start) as usize;
            let read = |pin| read(PinnedRow { pin, segment_rows: entry.segment.rows, offset });
            let chunk = &entry.segment.chunks[0];
            chunk.pin_if_resident().map(read).map(Ok).unwrap_or_else(|| {
                self.dataset.account().in_one_step(|quiet| chunk.pin_on(quiet.terms()).map(read))
            })
        };
        let tree = self.tree_or_rebuild()?;
        pin(&tree).or_else(|error| pin(&*self.repair(tree, error)?))
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partition {} of {}", self.index, self.dataset)
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} (version {}, {} rows)", self.version(), self.rows())
    }
}
