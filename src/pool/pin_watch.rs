//! Waking a waiter when a pinned chunk is let go.
//!
//! Dropping a pin is one atomic subtraction, and takes no lock. So a request that must wait because
//! the chunks in its way are pinned sets a *watched* flag in the state word of each. Whoever drops
//! the last pin of such a chunk sees the flag in the same subtraction, and wakes the waiters.
//!
//! By then that thread has no claim on the chunk, which another may already have freed, along with
//! its whole store. It cannot reach the pool through the chunk. So the pools that watch any pin are
//! listed in a static, and it visits them all. The list is empty unless some request is waiting.

use super::guard::PoolGuard;
use super::policy::EntryId;
use super::shared::Pool;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// The residents of one pool whose flag has been set. Some may have left since.
#[derive(Default)]
pub(super) struct WatchedPins(BTreeSet<EntryId>);

/// Gives access to the list of pools that watch a pin. Nothing else is locked while it is held.
fn with_watching_pools<T>(visit: impl FnOnce(&mut Vec<Weak<Pool>>) -> T) -> T {
    #[cfg(not(forebay_loom))]
    {
        static POOLS: Mutex<Vec<Weak<Pool>>> = Mutex::new(Vec::new());
        visit(&mut POOLS.lock().unwrap_or_else(PoisonError::into_inner))
    }
    // Each loom model runs on one thread of the system, and must not meet another model's pool.
    #[cfg(forebay_loom)]
    {
        thread_local!(static POOLS: Mutex<Vec<Weak<Pool>>> = const { Mutex::new(Vec::new()) });
        POOLS.with(|pools| visit(&mut pools.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

/// For the thread that has dropped the last pin of a watched chunk.
#[cold]
pub(super) fn wake_pin_watchers() {
    let pools = with_watching_pools(|pools| pools.clone());
    for pool in pools.iter().filter_map(Weak::upgrade) {
        pool.lock().unwatch_pins();
    }
}

impl PoolGuard<'_> {
    /// Has the last unpin of a resident chunk wake the waiters. Returns `false` if it has no pin.
    pub(super) fn watch_pins_of(&mut self, id: EntryId) -> bool {
        // The pool is listed before the flag is set, so whoever sees the flag finds the pool.
        if self.watched_pins.0.is_empty() {
            with_watching_pools(|pools| pools.push(Arc::downgrade(self.pool)));
        }
        self.watched_pins.0.insert(id);
        self.residents.get(id).record.state.watch_pins()
    }

    /// Clears the flags if nobody waits any more, so that unpinning is cheap again.
    pub(super) fn unwatch_pins_if_unwanted(&mut self) {
        if !self.ledger.has_watchers() {
            self.unwatch_pins();
        }
    }

    /// Clears every flag, and wakes those who relied on one. They set again the flags they need.
    fn unwatch_pins(&mut self) {
        if self.watched_pins.0.is_empty() {
            return;
        }
        for id in std::mem::take(&mut self.watched_pins.0) {
            // A chunk that has left was refunded, and that has woken them already.
            let Some(resident) = self.residents.try_get(id) else { continue };
            resident.record.state.unwatch_pins();
            let node = resident.record.account.node;
            self.ledger.wake_to_evict(node);
        }
        with_watching_pools(|pools| pools.retain(|pool| pool.as_ptr() != Arc::as_ptr(self.pool)));
    }
}
