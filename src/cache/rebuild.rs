//! Losing a partition's body, and getting it back: one rebuild however many readers miss.

use super::dataset::Dataset;
use super::draft::PartitionDraft;
use super::partition::Partition;
use super::segment_tree::SegmentTree;
use super::wait_graph::Holder;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::{Condvar, Mutex, MutexGuard};
use std::sync::Arc;

/// What becomes of a dataset's partitions under pressure.
#[derive(Clone, Copy)]
pub(crate) enum StorageLevel {
    Spillable,
    MemoryOnly,
    Droppable { cost: u64 },
}

/// The place of one version's body.
pub(super) struct Slot {
    state: Mutex<State>,
    /// Signalled when a rebuild ends.
    rebuilt: Condvar,
}

struct State {
    tree: Option<Arc<SegmentTree>>,
    rebuilder: Option<Holder>,
    /// Reads of this body, and the epoch of the latest.
    reads: u8,
    read_in: u64,
    /// The pool's clock at the latest read, which outlasts the body.
    last_use: u64,
}

impl State {
    fn read(&mut self, dataset: &Dataset) -> Option<Arc<SegmentTree>> {
        let tree = self.tree.clone()?;
        (self.reads, self.read_in) = (self.reads.saturating_add(1), dataset.0.droppables.epoch());
        self.last_use = dataset.account().eviction_clock();
        Some(tree)
    }
}

impl Slot {
    pub fn new(tree: Arc<SegmentTree>) -> Arc<Self> {
        let state = State { tree: Some(tree), rebuilder: None, reads: 0, read_in: 0, last_use: 0 };
        Arc::new(Self { state: Mutex::new(state), rebuilt: Condvar::default() })
    }

    pub fn last_use(&self) -> u64 {
        self.state.lock().last_use
    }

    /// Whether the body has been read repeatedly, and as recently as `epoch`.
    pub fn is_hot(&self, epoch: u64) -> bool {
        let state = self.state.lock();
        state.reads > 1 && state.read_in == epoch
    }

    /// Takes the body, unless a reader has it or is about to.
    pub fn take_unread(&self) -> Option<Arc<SegmentTree>> {
        let mut state = self.state.lock();
        let idle = state.rebuilder.is_none();
        state.tree.take_if(|tree| idle && Arc::strong_count(tree) == 1)
    }
}

impl Partition {
    /// The body if it is there. This is not a read.
    pub(crate) fn tree_if_present(&self) -> Option<Arc<SegmentTree>> {
        self.version.slot.state.lock().tree.clone()
    }

    /// The body if it is there, for a read.
    pub(super) fn present(&self) -> Option<Arc<SegmentTree>> {
        self.version.slot.state.lock().read(&self.dataset)
    }

    /// The body, which one reader rebuilds if it is missing while the others wait.
    /// If that fails or panics, the next one tries.
    pub(super) fn tree(&self) -> Result<Arc<SegmentTree>> {
        let slot = &self.version.slot;
        let mut state = slot.state.lock();
        loop {
            if let Some(tree) = state.read(&self.dataset) {
                return Ok(tree);
            }
            match &state.rebuilder {
                None => break,
                Some(holder) if !holder.is_current_thread() => {
                    state = self.wait_for_rebuild(state)?
                }
                Some(_) => {
                    return Err(Error::new(
                        ErrorKind::InvalidInput,
                        format!("rebuilding {self} needs that same partition"),
                    ));
                }
            }
        }
        state.rebuilder = Some(Holder::current_thread());
        drop(state);

        let _turn = Turn(slot);
        let rebuild =
            self.version.rebuild.as_ref().expect("only what can be rebuilt loses its tree");
        rebuild.call(
            self.index,
            PartitionDraft::new(&self.dataset, Some(self.index), Some(self.clone())),
        )?;
        // Nothing takes a body during a turn, but a writer may have been swapped for another's.
        self.present().ok_or_else(|| {
            Error::new(
                ErrorKind::NotReproduced,
                format!("the rebuild function did not write {self}"),
            )
        })
    }

    /// Waits until no other thread is rebuilding the body. Fails if that would never be.
    fn wait_for_rebuild<'a>(
        &self,
        mut state: MutexGuard<'a, State>,
    ) -> Result<MutexGuard<'a, State>> {
        while let Some(rebuilder) = state.rebuilder.as_ref().filter(|it| !it.is_current_thread()) {
            let _waiting = rebuilder.begin_wait(format_args!("the rebuild of {self}"))?;
            state = self.version.slot.rebuilt.wait(state);
        }
        Ok(state)
    }

    /// Answers a failed read of `damaged` with a sound body, if the fault is damage and the
    /// dataset can rebuild. Another reader may have done so already.
    pub(super) fn repair(
        &self,
        damaged: Arc<SegmentTree>,
        error: Error,
    ) -> Result<Arc<SegmentTree>> {
        if error.kind() != ErrorKind::Corrupt || !self.dataset.0.can_rebuild {
            return Err(error);
        }
        let mut state = self.wait_for_rebuild(self.version.slot.state.lock())?;
        state.tree.take_if(|tree| Arc::ptr_eq(tree, &damaged));
        drop(state);
        drop(damaged);
        self.tree()
    }

    /// Puts a rebuilt or compacted body in place.
    pub(super) fn restore(&self, tree: Arc<SegmentTree>) -> Result<()> {
        if tree.rows() != self.rows() {
            let message = format!(
                "rebuilding {self} gave {} rows, but it had {}. The function must reproduce it.",
                tree.rows(),
                self.rows()
            );
            return Err(Error::new(ErrorKind::NotReproduced, message));
        }
        let mut state = self.version.slot.state.lock();
        let _earlier = state.tree.replace(tree);
        state.reads = 0;
        drop(state);
        self.version.offer();
        Ok(())
    }
}

/// One reader's turn to rebuild. Dropping it wakes the others.
struct Turn<'a>(&'a Slot);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.rebuilder = None;
        self.0.rebuilt.notify_all(&state);
    }
}
