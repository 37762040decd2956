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
//! One mutex guards the list, and is held for the whole of a drop. The slots' locks and the store's
//! are taken under it, but a drop waits for no reader and no rebuild.

use super::rebuild::TreeSlot;
use crate::account::Account;
use crate::pool::{DropKey, Dropper};
use crate::sync::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The droppable partitions of one store that have not been dropped.
#[derive(Default)]
pub(super) struct Droppables {
    /// Each partition's slot, and the account that it is charged to, from the cheapest. This lock
    /// is taken before a slot's and the pool's.
    entries: Mutex<BTreeMap<DropKey, (Arc<TreeSlot>, Account)>>,
    last_id: AtomicU64,
    /// How many times a droppable partition has been written or rebuilt. It is the clock by which a
    /// read counts as recent.
    epoch: AtomicU64,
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
        self.entries.lock().insert(key, (slot.clone(), account.clone()));
    }

    pub fn remove(&self, key: DropKey) {
        self.entries.lock().remove(&key);
    }
}

impl Dropper for Droppables {
    fn drop_one(&self, node: usize, nominee: DropKey) -> bool {
        let mut entries = self.entries.lock();
        let first_equal = DropKey { id: 0, ..nominee };
        // Among the others of the nominee's cost the newest goes first, since a loop needs it last.
        let last_equal = DropKey { id: u64::MAX, ..nominee };
        let candidates = || {
            let equal = entries
                .get_key_value(&nominee)
                .into_iter()
                .chain(entries.range(first_equal..=last_equal).rev());
            let all = entries.range(..first_equal).chain(equal).chain(entries.range(last_equal..));
            all.filter(|(_, (_, account))| account.is_within(node))
        };
        let cold = candidates().filter(|(_, (slot, _))| !slot.is_hot(self.epoch()));
        let Some((key, tree)) = cold
            .chain(candidates())
            .find_map(|(&key, (slot, _))| Some((key, slot.take_if_unused()?)))
        else {
            return false;
        };
        entries.remove(&key);
        // The chunks are freed under the lock. Otherwise another evicting thread could find nothing
        // to drop and fail, just before this memory comes free.
        drop(tree);
        true
    }
}
