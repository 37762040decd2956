//! The pool's side of an account: a handle on one node of the ledger.

use super::forgetters::OWNERS_ENTRY_BYTES;
use super::policy::Readiness;
use super::record::RECORD_BYTES;
use super::request::{Request, Terms};
use super::shared::Pool;
use crate::budget::{NodeId, ROOT};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// One node of one store's ledger, with the way in which its new chunks are evicted.
///
/// Chunks, charges, reservations and child accounts all hold one of these by `Arc`, and the node
/// leaves the ledger with the last. That takes the store's lock, so whoever may hold the last one
/// drops it after releasing the lock.
pub(crate) struct AccountInner {
    pub pool: Arc<Pool>,
    pub node: NodeId,
    pub eviction_action: EvictionAction,
    /// How long a child that is opened through this handle waits for its guarantee, if it does.
    pub admission_timeout: Option<Duration>,
    /// The nearest node, this one included, that was opened with a limit.
    pub(super) limiting_node: NodeId,
    /// Whether a node on the path may have a prepaid amount.
    pub(super) is_prepaid: bool,
    /// A copy of the node's own limit, which all its handles share, and which changes under the
    /// store's lock. `None` for the root, whose copy the pool has.
    own_limit: Option<Arc<AtomicUsize>>,
    /// The handle on the parent node, or the one on this same node that this was made from.
    parent: Option<Arc<Self>>,
}

/// What becomes of a chunk when its memory is needed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EvictionAction {
    Spill,
    /// It spills, and before any other, since it will be read only once: a spill buffer's block.
    SpillFirst,
    StayInMemory,
    /// It never spills. Before any other chunk leaves, its [owner](super::Forgetter) frees it: a keyed cache's value.
    Forget,
    /// Its whole partition is dropped, to be rebuilt. It spills only if no partition can be dropped.
    DropPartition {
        key: DropKey,
        /// When the partition was last read, by the eviction clock, if this is a rebuild.
        last_use: u64,
    },
}

impl EvictionAction {
    /// How ready a chunk is to leave, while it is not being written.
    #[inline]
    pub(super) fn readiness(self, has_disk_copy: bool) -> Readiness {
        match self {
            _ if has_disk_copy => Readiness::Copied,
            Self::Forget => Readiness::Copied,
            Self::DropPartition { .. } => Readiness::Droppable,
            Self::Spill | Self::SpillFirst | Self::StayInMemory => Readiness::Unwritten,
        }
    }

    /// The heap that such a chunk is charged for from its sealing until it is freed.
    #[inline]
    pub(super) fn record_bytes(self) -> usize {
        if self == Self::Forget { RECORD_BYTES + OWNERS_ENTRY_BYTES } else { RECORD_BYTES }
    }
}

/// Names a droppable partition, and orders those that are cheapest to rebuild first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DropKey {
    pub cost: u64,
    pub id: u64,
}

/// The cache's side of eviction. The pool knows chunks and not partitions, so it asks through this.
pub(crate) trait Dropper: Send + Sync {
    /// Drops one partition below the ledger's `node`, if any can be. The policy's own choice is
    /// `nominee`. It is called without the store's lock.
    fn drop_one(&self, node: NodeId, nominee: DropKey) -> bool;
}

impl AccountInner {
    pub fn root(pool: &Arc<Pool>) -> Arc<Self> {
        Arc::new(Self {
            pool: pool.clone(),
            node: ROOT,
            eviction_action: EvictionAction::Spill,
            admission_timeout: None,
            limiting_node: ROOT,
            is_prepaid: false,
            own_limit: None,
            parent: None,
        })
    }

    /// Adds a node below this one. `is_prepaid` says whether it will be given a prepaid amount.
    pub fn child(
        self: &Arc<Self>,
        name: &str,
        limit: Option<usize>,
        is_prepaid: bool,
    ) -> Arc<Self> {
        let mut state = self.pool.lock();
        let node = state.ledger.add_node(self.node, name, limit);
        state.residents.add_node(node, self.node, limit.is_some());
        drop(state);
        Arc::new(Self {
            pool: self.pool.clone(),
            node,
            eviction_action: EvictionAction::Spill,
            admission_timeout: None,
            limiting_node: if limit.is_some() { node } else { self.limiting_node },
            is_prepaid: is_prepaid || self.is_prepaid,
            own_limit: Some(Arc::new(AtomicUsize::new(limit.unwrap_or(usize::MAX)))),
            parent: Some(self.clone()),
        })
    }

    /// Another handle on the same node.
    pub fn with_eviction_action(self: &Arc<Self>, eviction_action: EvictionAction) -> Arc<Self> {
        let mut handle = self.another_handle();
        handle.eviction_action = eviction_action;
        Arc::new(handle)
    }

    /// Another handle on the same node.
    pub fn with_admission_timeout(self: &Arc<Self>, timeout: Duration) -> Arc<Self> {
        let mut handle = self.another_handle();
        handle.admission_timeout = Some(timeout);
        Arc::new(handle)
    }

    fn another_handle(self: &Arc<Self>) -> Self {
        let own_limit = self.own_limit.clone();
        Self { pool: self.pool.clone(), own_limit, parent: Some(self.clone()), ..**self }
    }

    /// The tightest limit on the total along its path. Writers size each step by it, so it takes no lock.
    pub fn limit(&self) -> usize {
        let handles = std::iter::successors(Some(self), |it| it.parent.as_deref());
        let limits = handles.filter_map(|it| Some(it.own_limit.as_ref()?.load(Relaxed)));
        limits.fold(self.pool.limit.load(Relaxed), usize::min)
    }

    /// The handle on the [`limiting_node`](Self::limiting_node).
    pub(super) fn limiting_account(self: &Arc<Self>) -> &Arc<Self> {
        let mut path = std::iter::successors(Some(self), |it| it.parent.as_ref());
        path.find(|it| it.node == self.limiting_node).expect("it is on the path")
    }

    /// Changes the limit on the total. Lowering it evicts chunks, blocking on the disk.
    pub fn set_limit(&self, bytes: usize) {
        let mut state = self.pool.lock();
        if let Some(own_limit) = &self.own_limit {
            own_limit.store(bytes, Relaxed);
            state.ledger.set_limit(self.node, None, bytes);
            if state.ledger.used(self.node) == 0 {
                state.residents.add_empty_scope(self.node);
            }
        } else {
            state.set_budget(bytes);
            state.heap.set_limit(bytes);
        }
        // What eviction cannot free stays, as an overdraft.
        let outcome = state.acquire(Request::free_room(self.node, 0, Terms::QUIET));
        outcome.unwrap_or_else(|_| self.pool.lock()).fit_idle_pages_to_room();
    }

    /// Its node and those above it, ending with the root. Takes no lock.
    pub fn nodes_on_path(&self) -> impl Iterator<Item = NodeId> {
        let handles = std::iter::successors(Some(self), |it| it.parent.as_deref());
        // Several handles in a row may be on one node.
        let added = handles.filter(|it| it.parent.as_ref().is_none_or(|up| up.node != it.node));
        added.map(|it| it.node)
    }

    /// Takes the node out of the ledger, if this handle added it.
    fn leave_parent(&mut self) -> Option<Arc<Self>> {
        let parent = self.parent.take()?;
        if parent.node != self.node {
            self.pool.lock().ledger.remove_node(self.node);
        }
        Some(parent)
    }
}

impl Drop for AccountInner {
    fn drop(&mut self) {
        // The ancestors go in a loop, since recursion would overflow the stack on a deep tree.
        let mut parent = self.leave_parent();
        while let Some(mut ancestor) = parent.and_then(Arc::into_inner) {
            parent = ancestor.leave_parent();
        }
    }
}
