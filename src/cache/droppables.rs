//! Choosing which droppable partition to drop when the pool needs memory.
//!
//! The pool's eviction policy sees only chunks. When its victim belongs to a droppable partition,
//! it *nominates* that partition and calls [`Dropper::drop_one`], on the thread that is evicting.
//! This module then drops the partition that is cheapest to rebuild:
//!
//! 1. Candidates are tried by ascending cost. Among those of the nominee's cost the nominee is
//!    first, so that with equal costs the policy decides, and a loop over the data still scores
//!    hits.
//! 2. A *hot* partition is passed over unless no other can go. It is one that has been read more
//!    than once, and again since any droppable partition was last written.
//! 3. A partition that is being read or rebuilt is never dropped.
//!
//! A drop passes neither the partitions of other accounts nor, more than once, a hot one. The first
//! drop below an account gives it a list of its own, and each list keeps apart those that were found hot.
//!
//! One mutex guards the lists, and is held for the whole of a drop. The slots' locks and the store's
//! are taken under it, but a drop waits for no reader and no rebuild.

use super::rebuild::TreeSlot;
use super::segment_tree::SegmentTree;
use crate::account::Account;
use crate::budget::{NodeId, ROOT};
use crate::pool::{DropKey, Dropper};
use crate::sync::{Mutex, count_step};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The droppable partitions of one store that have not been dropped.
#[derive(Default)]
pub(super) struct Droppables {
    /// This lock is taken before a slot's and the pool's.
    lists: Mutex<Lists>,
    last_id: AtomicU64,
    /// How many times a droppable partition has been written or rebuilt. It is the clock by which a
    /// read counts as recent.
    epoch: AtomicU64,
}

/// The candidates below the root, and below each other node at which a drop has been asked for.
///
/// A list has exactly the partitions whose account has that node on its path. So it is empty when
/// the node is removed, and right for the next node that gets the same id.
struct Lists(BTreeMap<NodeId, Candidates>);

#[derive(Default)]
struct Candidates {
    /// Those that are not known to be hot.
    cold: ByCost,
    /// Those that were found hot in `hot_epoch`, and so are hot until it ends.
    hot: ByCost,
    hot_epoch: u64,
}

/// Each partition's slot, and the account that it is charged to, from the cheapest.
type ByCost = BTreeMap<DropKey, (Arc<TreeSlot>, Account)>;

impl Default for Lists {
    fn default() -> Self {
        Self(BTreeMap::from([(ROOT, Candidates::default())]))
    }
}

impl Lists {
    fn for_each_on_path(&mut self, account: &Account, mut visit: impl FnMut(&mut Candidates)) {
        for node in account.nodes_on_path() {
            self.0.get_mut(&node).into_iter().for_each(&mut visit);
        }
    }

    fn remove(&mut self, key: DropKey, account: &Account) {
        self.for_each_on_path(account, |candidates| {
            candidates.cold.remove(&key);
            candidates.hot.remove(&key);
        });
    }

    fn below(&mut self, node: NodeId) -> &mut Candidates {
        if !self.0.contains_key(&node) {
            let Candidates { cold, hot, .. } = &self.0[&ROOT];
            let all = cold.iter().chain(hot).inspect(|_| count_step());
            let below =
                all.filter(|(_, (_, account))| account.nodes_on_path().any(|it| it == node));
            let cold = below.map(|(&key, partition)| (key, partition.clone())).collect();
            self.0.insert(node, Candidates { cold, ..Candidates::default() });
        }
        self.0.get_mut(&node).expect("it has just been added")
    }
}

impl Candidates {
    /// Takes the tree of the partition that should go. Also gives its key and its account.
    fn take_tree(
        &mut self,
        nominee: DropKey,
        epoch: u64,
    ) -> Option<(DropKey, Account, Arc<SegmentTree>)> {
        if std::mem::replace(&mut self.hot_epoch, epoch) != epoch {
            // `append` would rebuild the whole map.
            self.cold.extend(std::mem::take(&mut self.hot));
        }
        let take = |(&key, (slot, account)): (&DropKey, &(Arc<TreeSlot>, Account))| {
            let tree = slot.take_if_unused()?;
            Some((key, account.clone(), tree))
        };
        let mut found_hot = Vec::new();
        let taken = in_order(&self.cold, nominee).find_map(|candidate @ (&key, (slot, _))| {
            if slot.is_hot(epoch) {
                found_hot.push(key);
                return None;
            }
            take(candidate)
        });
        for key in found_hot {
            // The nominee is met twice.
            self.hot.extend(self.cold.remove_entry(&key));
        }
        taken.or_else(|| in_order(&self.hot, nominee).find_map(take))
    }
}

/// The order in which partitions are tried.
fn in_order(
    partitions: &ByCost,
    nominee: DropKey,
) -> impl Iterator<Item = (&DropKey, &(Arc<TreeSlot>, Account))> {
    let first_equal = DropKey { id: 0, ..nominee };
    let last_equal = DropKey { id: u64::MAX, ..nominee };
    let cheaper = partitions.range(..first_equal);
    // Among the others of the nominee's cost the newest goes first, since a loop needs it last.
    let equal = partitions.range(first_equal..=last_equal).rev();
    let dearer = partitions.range(last_equal..);
    let all = cheaper.chain(partitions.get_key_value(&nominee)).chain(equal).chain(dearer);
    all.inspect(|_| count_step())
}

impl Droppables {
    /// A key for a new partition. Among keys of one cost, later ones sort higher.
    pub fn new_key(&self, cost: u64) -> DropKey {
        DropKey { cost, id: self.last_id.fetch_add(1, Relaxed) }
    }

    pub fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }

    pub fn insert(&self, key: DropKey, slot: &Arc<TreeSlot>, account: &Account) {
        self.epoch.fetch_add(1, Relaxed);
        self.lists.lock().for_each_on_path(account, |candidates| {
            // A partition that is rebuilt after damage has been listed all along.
            candidates.hot.remove(&key);
            candidates.cold.insert(key, (slot.clone(), account.clone()));
        });
    }

    /// Unlists `slot`. A version that is paged out and in again has a new slot under the same key,
    /// and that one may be listed before the old version drops.
    pub fn remove(&self, key: DropKey, slot: &Arc<TreeSlot>, account: &Account) {
        let mut lists = self.lists.lock();
        let Candidates { cold, hot, .. } = &lists.0[&ROOT];
        let listed = cold.get(&key).or_else(|| hot.get(&key));
        if listed.is_some_and(|(listed_slot, _)| Arc::ptr_eq(listed_slot, slot)) {
            lists.remove(key, account);
        }
    }
}

impl Dropper for Droppables {
    fn drop_one(&self, node: NodeId, nominee: DropKey) -> bool {
        let mut lists = self.lists.lock();
        let Some((key, account, tree)) = lists.below(node).take_tree(nominee, self.epoch()) else {
            return false;
        };
        lists.remove(key, &account);
        // The chunks are freed under the lock. Otherwise another evicting thread could find nothing
        // to drop and fail, just before this memory comes free.
        drop(tree);
        true
    }
}
