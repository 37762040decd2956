//! Which droppable partition goes next.
//!
//! The pool's policy says when it is a droppable partition's turn, and nominates one. A cheaper
//! one goes in its place, unless that is *hot*: read more than once, and again since the last
//! droppable partition was written. Among equals the nominee goes, so loops still score hits.

use super::rebuild::Slot;
use crate::account::Account;
use crate::pool::{DropKey, Dropper};
use crate::sync::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The droppable partitions of one store that have a body.
#[derive(Default)]
pub(super) struct Droppables {
    /// Taken before a slot's lock and the pool's.
    entries: Mutex<BTreeMap<DropKey, (Arc<Slot>, Account)>>,
    last_id: AtomicU64,
    epoch: AtomicU64,
}

impl Droppables {
    pub fn new_key(&self, cost: u64) -> DropKey {
        DropKey { cost, id: self.last_id.fetch_add(1, Relaxed) }
    }

    /// Counts the bodies that have been written.
    pub fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }

    pub fn insert(&self, key: DropKey, slot: &Arc<Slot>, account: &Account) {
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
        let equals = DropKey { id: 0, ..nominee };
        // Among the others of its cost, the latest is the one that a loop needs last.
        let last_equal = DropKey { id: u64::MAX, ..nominee };
        let order = || {
            let equal = entries
                .get_key_value(&nominee)
                .into_iter()
                .chain(entries.range(equals..=last_equal).rev());
            let all = entries.range(..equals).chain(equal).chain(entries.range(last_equal..));
            all.filter(|(_, (_, account))| account.is_within(node))
        };
        let cold = order().filter(|(_, (slot, _))| !slot.is_hot(self.epoch()));
        let Some((key, tree)) =
            cold.chain(order()).find_map(|(&key, (slot, _))| Some((key, slot.take_unread()?)))
        else {
            return false;
        };
        entries.remove(&key);
        // Freed under the lock, so that a rival who finds nothing to drop finds the room instead.
        drop(tree);
        true
    }
}
