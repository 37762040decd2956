//! Losing a version's segments, and getting them back with one rebuild however many readers miss.
//!
//! Each version keeps its [`SegmentTree`] in a [`TreeSlot`]. In a dataset with a rebuild function
//! the slot can be emptied in two ways: eviction drops a droppable partition that nobody is
//! reading, or a reader finds a chunk damaged.
//!
//! 1. The first reader to find the slot empty becomes the rebuilder. Later ones wait.
//! 2. That reader calls the rebuild function itself, with no mutex held. Publishing the function's
//!    draft puts the new tree in the slot.
//! 3. It takes the tree for itself, and only then ends the rebuild, which wakes the waiters.
//!    Eviction leaves a slot alone during a rebuild, so the rebuilder always gets to read.
//! 4. If the function fails or panics, only the rebuilder is told, and one of the waiters tries
//!    next.
//!
//! The slot's mutex is a [`SingleFlight`], which does the waiting and the waking.

use super::dataset::Dataset;
use super::draft::PartitionDraft;
use super::index::InUse;
use super::partition::Partition;
use super::segment_tree::SegmentTree;
use super::single_flight::SingleFlight;
use super::version::Version;
use crate::error::{Error, ErrorKind, Result};
use crate::pool::Terms;
use std::sync::Arc;

/// What becomes of a dataset's partitions when their memory is needed.
#[derive(Clone, Copy)]
pub(crate) enum StorageLevel {
    /// Their chunks are written to disk.
    Spillable,
    /// They stay in memory.
    MemoryOnly,
    /// They are thrown away whole, and rebuilt when they are next read. Those with the lowest
    /// `cost` of rebuilding a byte go first.
    Droppable { cost: u64 },
}

/// Where one version keeps its tree.
pub(super) struct TreeSlot(SingleFlight<Rebuild, SlotState>);

/// The only work that runs on a slot.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rebuild;

struct SlotState {
    /// `None` from when the tree is dropped or found damaged until it is rebuilt.
    tree: Option<Arc<SegmentTree>>,
    /// How often this tree has been read, up to 255.
    reads: u8,
    /// The epoch of the store's droppables at the latest read.
    last_read_epoch: u64,
    /// The eviction policy's clock at the latest read. It outlasts the tree, so that a rebuilt
    /// partition is known to have been used before.
    last_use: u64,
}

impl SlotState {
    /// Takes the tree for a reader, if it is there, and records the read.
    fn read(&mut self, dataset: &Dataset) -> Option<Arc<SegmentTree>> {
        let tree = self.tree.clone()?;
        self.reads = self.reads.saturating_add(1);
        self.last_read_epoch = dataset.0.index.droppables.epoch();
        self.last_use = dataset.account().eviction_clock();
        Some(tree)
    }
}

impl TreeSlot {
    pub fn new(tree: Option<Arc<SegmentTree>>) -> Arc<Self> {
        let state = SlotState { tree, reads: 0, last_read_epoch: 0, last_use: 0 };
        Arc::new(Self(SingleFlight::new(state)))
    }

    /// The tree, if it is there. This does not count as a read, so reports and statistics do not make
    /// a partition look hot.
    pub fn peek(&self) -> Option<Arc<SegmentTree>> {
        self.0.lock().tree.clone()
    }

    /// As [`peek`](Self::peek), and fails if a reader holds the tree.
    pub fn peek_if_unused(&self) -> Result<Option<Arc<SegmentTree>>, InUse> {
        let state = self.0.lock();
        state.tree.iter().try_for_each(InUse::unless_sole_owner)?;
        Ok(state.tree.clone())
    }

    /// As [`peek`](Self::peek), and counts as a read.
    pub fn read(&self, dataset: &Dataset) -> Option<Arc<SegmentTree>> {
        self.0.lock().read(dataset)
    }

    pub fn last_use(&self) -> u64 {
        self.0.lock().last_use
    }

    /// Whether the tree has been read more than once, and as recently as `epoch`.
    pub fn is_hot(&self, epoch: u64) -> bool {
        let state = self.0.lock();
        state.reads > 1 && state.last_read_epoch == epoch
    }

    /// Takes the tree out for eviction, unless a reader holds it or has just rebuilt it.
    pub fn take_if_unused(&self) -> Option<Arc<SegmentTree>> {
        let mut state = self.0.lock();
        if state.is_running(Rebuild) {
            return None;
        }
        // A first clone can only be made under this lock, so a count of one cannot be out of date.
        state.tree.take_if(|tree| Arc::strong_count(tree) == 1)
    }
}

impl Partition {
    /// The tree, unless it has been dropped. This does not count as a read.
    pub(crate) fn tree_if_present(&self, terms: Terms) -> Result<Option<Arc<SegmentTree>>> {
        self.with_version(terms, |_, version| Ok(version.slot.peek()))
    }

    /// The tree, for a read. If it is missing, this rebuilds it or blocks while another thread
    /// does.
    pub(super) fn tree_or_rebuild(&self) -> Result<Arc<SegmentTree>> {
        self.with_version(Terms::default(), Self::read_or_rebuild)
    }

    /// This handle must hold `version`.
    fn read_or_rebuild(&self, version: &Version) -> Result<Arc<SegmentTree>> {
        let mut state = version.slot.0.lock().wait_for_or_until(
            Rebuild,
            format_args!("the rebuild of {self}"),
            |state| state.tree.is_some(),
        )?;
        if let Some(tree) = state.read(&self.dataset) {
            return Ok(tree);
        }
        let Some(_rebuilding) = state.try_start(Rebuild) else {
            let message = format!("rebuilding {self} needs that same partition");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        };
        let rebuild = self.rebuild.as_ref().expect("only what can be rebuilt loses its tree");
        rebuild.call(self.index, PartitionDraft::for_rebuild(self, version))?;
        // Eviction cannot have taken the tree yet. But the function has its writer by `&mut`, and
        // may have swapped it for another partition's.
        version.slot.read(&self.dataset).ok_or_else(|| {
            let message = format!("the rebuild function did not write {self}");
            Error::new(ErrorKind::NotReproduced, message)
        })
    }

    /// Gives a reader whose read of the `damaged` tree failed with `error` a sound tree to go on
    /// with. Returns that error instead, unless it is `Corrupt` and the dataset can rebuild.
    pub(super) fn repair(
        &self,
        damaged: Arc<SegmentTree>,
        error: Error,
    ) -> Result<Arc<SegmentTree>> {
        if error.kind() != ErrorKind::Corrupt || !self.dataset.0.can_rebuild {
            return Err(error);
        }
        self.with_version(Terms::default(), |holder, version| {
            let work = format_args!("the rebuild of {self}");
            let mut state = version.slot.0.lock().wait_for(Rebuild, work)?;
            // Another reader may have met the same damage and replaced the tree already.
            state.tree.take_if(|tree| Arc::ptr_eq(tree, &damaged));
            drop(state);
            // Let go of the old chunks before the rebuild needs memory for new ones.
            drop(damaged);
            holder.read_or_rebuild(version)
        })
    }

    /// Puts a rebuilt or compacted tree in the version's slot. Fails with `NotReproduced` if it has
    /// another number of rows than the version.
    pub(super) fn replace_tree(&self, tree: Arc<SegmentTree>) -> Result<()> {
        if tree.rows() != self.rows() {
            let message = format!(
                "rebuilding {self} gave {} rows, but it had {}. The function must reproduce it.",
                tree.rows(),
                self.rows()
            );
            return Err(Error::new(ErrorKind::NotReproduced, message));
        }
        self.with_version(Terms::default(), |_, version| {
            let mut state = version.slot.0.lock();
            // The old tree is dropped after the unlock, since freeing its chunks may do I/O.
            let _replaced = state.tree.replace(tree);
            state.reads = 0;
            drop(state);
            version.register_if_droppable();
            Ok(())
        })
    }
}
