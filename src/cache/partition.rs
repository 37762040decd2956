//! One version of a partition, and the handles on it.
//!
//! A [`Version`] fixes which live rows a partition has. Writing the partition anew, appending to it
//! or deleting from it each publish another version, and whoever holds the old one can still read
//! it.
//!
//! How those rows are stored may change within a version. Its [`SegmentTree`] sits in a
//! [`TreeSlot`], from which eviction can drop it, and in which a rebuild or a compaction can
//! replace it. So there are two handles:
//!
//! - a [`Partition`] keeps the version, and leaves its tree free to be dropped or replaced;
//! - a [`PartitionSnapshot`] also keeps one tree, for work that needs the segments to stay as they
//!   are.
//!
//! A published version is immutable except for the slot, which has its own lock.

use super::dataset::Dataset;
use super::droppables::Droppables;
use super::rebuild::TreeSlot;
use super::rebuild_function::RebuildFunction;
use super::segment::ALLOCATION_OVERHEAD;
use super::segment_tree::SegmentTree;
use crate::account::Account;
use crate::account::Charge;
use crate::error::{Error, ErrorKind, Result};
use crate::locality::Ticket;
use crate::pool::{AccountInner, DropKey, EvictionAction, Pin};
use std::{fmt, num::NonZeroU64, ops::RangeInclusive, sync::Arc};

/// What a version is charged: its own heap, its slot and its account, and an allowance for its
/// entries in the dataset's map and among the droppables.
pub(crate) const VERSION_BYTES: usize =
    size_of::<(Version, TreeSlot, AccountInner, [usize; 16])>() + 3 * ALLOCATION_OVERHEAD;

/// One immutable state of a partition.
pub(super) struct Version {
    /// Unique within the dataset. It is 0 until the version is published.
    pub number: u64,
    /// The number of the version that was written whole, and from which changes have led to this
    /// one. `None` if this is that version.
    pub origin: Option<NonZeroU64>,
    /// The live rows.
    pub rows: u64,
    /// The encoded size when the version was made. Tickets carry it, and must stay equal, so
    /// compaction does not update it.
    bytes: u64,
    pub slot: Arc<TreeSlot>,
    /// The dataset's rebuild function, set on publishing. The version has its own reference, since
    /// a reader under way may need it after the dataset is freed.
    pub rebuild: Option<Arc<RebuildFunction>>,
    /// If the version can be dropped: the list that it goes in, and its key and account there.
    droppable: Option<(Arc<Droppables>, DropKey, Account)>,
    _charge: Charge,
}

impl Version {
    /// A version that was written whole. `account` is the one that the tree's chunks came from.
    pub fn new(dataset: &Dataset, account: &Account, tree: Arc<SegmentTree>) -> Result<Self> {
        Self::with_origin(dataset, account, None, tree.bytes(), tree)
    }

    fn with_origin(
        dataset: &Dataset,
        account: &Account,
        origin: Option<NonZeroU64>,
        bytes: u64,
        tree: Arc<SegmentTree>,
    ) -> Result<Self> {
        Ok(Self {
            _charge: account.charge(VERSION_BYTES)?,
            number: 0,
            rows: tree.rows(),
            origin,
            bytes,
            slot: TreeSlot::new(tree),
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

    /// The range of numbers from the version's origin to itself. A number that this partition once
    /// had lies within it exactly if changes alone have led from there to here.
    pub fn lineage(&self) -> RangeInclusive<u64> {
        self.origin.map_or(self.number, NonZeroU64::get)..=self.number
    }

    pub fn drop_key(&self) -> Option<DropKey> {
        self.droppable.as_ref().map(|&(_, key, _)| key)
    }

    /// Lets eviction drop the tree from now on, if the dataset is droppable. Dropping the tree
    /// undoes this, so a rebuild calls it again.
    pub fn register_if_droppable(&self) {
        if let Some((droppables, key, account)) = &self.droppable {
            droppables.insert(*key, &self.slot, account);
        }
    }
}

impl Drop for Version {
    fn drop(&mut self) {
        if let Some((droppables, key, account)) = &self.droppable {
            droppables.remove(*key, account);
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

    /// The unpublished version that a change makes of this one, with the edited `tree`.
    pub(super) fn successor(&self, account: &Account, tree: Arc<SegmentTree>) -> Result<Version> {
        let origin = NonZeroU64::new(*self.version.lineage().start());
        // Counting the shared chunks too would take a pass over all the segments.
        let bytes = tree.totals().own_bytes;
        Version::with_origin(&self.dataset, account, origin, bytes, tree)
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
            let (entry, positions) = tree.locate(row);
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
