//! One version of a partition, and the handle on it.

use super::dataset::Dataset;
use super::droppables::Droppables;
use super::rebuild::Slot;
use super::rebuild_function::RebuildFunction;
use super::segment::{BLOCK_HEADER, SegmentEntry};
use super::segment_tree::SegmentTree;
use crate::account::Account;
use crate::account::Charge;
use crate::error::{Error, ErrorKind, Result};
use crate::locality::Ticket;
use crate::pool::{AccountInner, DropKey, EvictionAction, Pin};
use std::{fmt, ops::RangeInclusive, sync::Arc};

/// The heap of a version, with its places in the dataset's map and among the droppables.
pub(crate) const VERSION_BYTES: usize =
    size_of::<(Version, Slot, AccountInner, [usize; 16])>() + 3 * BLOCK_HEADER;

pub(super) struct Version {
    pub number: u64,
    /// The number of the version that changes have made this one from; 0 if it is that one.
    pub origin: u64,
    pub rows: u64,
    /// For tickets, so compaction leaves it alone.
    bytes: u64,
    pub slot: Arc<Slot>,
    /// Set when it is published. A reader under way still needs it after the dataset is freed.
    pub rebuild: Option<Arc<RebuildFunction>>,
    droppable: Option<(Arc<Droppables>, DropKey, Account)>,
    _charge: Charge,
}

impl Version {
    /// `account` is the one that the body's chunks came from.
    pub fn new(dataset: &Dataset, account: &Account, tree: Arc<SegmentTree>) -> Result<Self> {
        Self::of(dataset, account, (0, tree.bytes()), tree)
    }

    fn of(
        dataset: &Dataset,
        account: &Account,
        (origin, bytes): (u64, u64),
        tree: Arc<SegmentTree>,
    ) -> Result<Self> {
        Ok(Self {
            _charge: account.charge(VERSION_BYTES)?,
            number: 0,
            rows: tree.rows(),
            origin,
            bytes,
            slot: Slot::new(tree),
            rebuild: None,
            droppable: match account.eviction_action() {
                EvictionAction::DropPartition { key, .. } => {
                    Some((dataset.0.droppables.clone(), key, account.clone()))
                }
                EvictionAction::Spill
                | EvictionAction::SpillFirst
                | EvictionAction::StayInMemory => None,
            },
        })
    }

    /// The numbers that this version and those that it was changed from can have.
    pub fn lineage(&self) -> RangeInclusive<u64> {
        (if self.origin == 0 { self.number } else { self.origin })..=self.number
    }

    pub fn drop_key(&self) -> Option<DropKey> {
        self.droppable.as_ref().map(|&(_, key, _)| key)
    }

    /// Lets a droppable body be dropped from now on.
    pub fn offer(&self) {
        if let Some((droppables, key, account)) = &self.droppable {
            droppables.insert(*key, &self.slot, account);
        }
    }
}

impl Drop for Version {
    fn drop(&mut self) {
        if let Some((droppables, key, _)) = &self.droppable {
            droppables.remove(*key);
        }
    }
}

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
    pub(super) version: Arc<Version>,
}

/// A version, with the segments that it had at one moment.
#[derive(Clone)]
pub struct PartitionSnapshot {
    pub(crate) partition: Partition,
    pub(crate) tree: Arc<SegmentTree>,
}

impl Partition {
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
        self.version.number
    }

    /// Its rows, records or bytes, as the format counts.
    pub fn rows(&self) -> u64 {
        self.version.rows
    }

    /// Its encoded size, in memory or not, before rounding. Costs a pass over its chunks.
    pub fn bytes(&self) -> u64 {
        self.tree_if_present().map_or(self.version.bytes, |tree| tree.bytes())
    }

    /// Whether its data has been dropped, so that the next read will rebuild it.
    pub fn is_dropped(&self) -> bool {
        self.tree_if_present().is_none()
    }

    /// Its name, to send to a scheduler or into a plan.
    pub fn ticket(&self) -> Ticket {
        Ticket {
            owner: self.dataset.0.executor.clone(),
            dataset: self.dataset.id(),
            partition: self.index as u64,
            version: self.version(),
            bytes: self.version.bytes,
            bound: self.dataset.is_bound(),
        }
    }

    /// The version that a change makes of this one. It takes no pass over the segments.
    pub(super) fn successor(&self, account: &Account, tree: Arc<SegmentTree>) -> Result<Version> {
        let known = (*self.version.lineage().start(), tree.totals().own_bytes);
        Version::of(&self.dataset, account, known, tree)
    }

    /// For a format with one chunk a segment: pins the chunk that has `row`. Also returns the
    /// segment's count of rows, and the row's place among them.
    pub(crate) fn pin_row(&self, row: u64) -> Result<(Pin, usize, usize)> {
        if row >= self.rows() {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("{self} has no record {row}: it has {}", self.rows()),
            ));
        }
        let pin = |tree: &SegmentTree| {
            let (SegmentEntry { segment, .. }, rows) = tree.locate(row);
            Ok((segment.chunks[0].pin()?, segment.rows, (row - rows.start) as usize))
        };
        let tree = self.tree()?;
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
