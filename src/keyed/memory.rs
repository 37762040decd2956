//! The tier in memory: a chunk for each value.
//!
//! These chunks never spill. The pool turns to them before any other when it needs room, and has this tier
//! [forget](Forgetter::forget) whichever its policy names. The pool counts on that to free something whenever one
//! of them is unpinned. So a chunk is sealed and freed only under the mutex, and is in the policy for all its life.

use super::key::EntryId;
use super::policy::Policy;
use crate::account::Account;
use crate::cache::KeyedCounters;
use crate::pool::{Chunk, ChunkBuilder, EvictionAction, Forgetter, Pin, Reporting, StoreLoans};
use crate::sync::Mutex;
use bytes::Bytes;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A value is not kept if it is above the limit divided by this.
const MAX_VALUE_DIVISOR: usize = 4;

pub(super) struct MemoryTier {
    policy: Mutex<Policy<Chunk>>,
    account: Account,
    loans: Arc<StoreLoans>,
    counters: Arc<KeyedCounters>,
}

impl MemoryTier {
    pub fn new(account: &Account, counters: Arc<KeyedCounters>) -> Self {
        let account = account.with_eviction_action(EvictionAction::Forget);
        Self {
            policy: Mutex::new(Policy::new()),
            loans: Arc::new(account.store_loans()),
            account: account.reporting(Reporting::Never),
            counters,
        }
    }

    pub fn get(&self, id: EntryId) -> Option<Bytes> {
        let pin = self.policy.lock().get(id)?.pin_if_resident()?;
        Some(self.lend(pin))
    }

    pub fn contains(&self, id: EntryId) -> bool {
        self.policy.lock().contains(id)
    }

    /// Room for a value, if the pool can spare it. That may make this cache forget others.
    pub fn builder(&self, len: usize) -> Option<ChunkBuilder> {
        let is_small_enough = len <= self.account.limit() / MAX_VALUE_DIVISOR;
        is_small_enough.then(|| self.account.chunk_builder(len).ok()).flatten()
    }

    /// Keeps a value for a key that has none here, and returns it.
    pub fn insert(&self, id: EntryId, value: ChunkBuilder) -> Pin {
        let mut policy = self.policy.lock();
        let chunk = value.seal();
        let pin = chunk.pin_if_resident().expect("it cannot spill");
        let bytes = chunk.charged_bytes();
        policy.insert(id, chunk, bytes);
        self.count(&policy);
        pin
    }

    pub fn remove(&self, id: EntryId) -> bool {
        let mut policy = self.policy.lock();
        let was_there = policy.remove(id).is_some();
        self.count(&policy);
        was_there
    }

    pub fn clear(&self) {
        let mut policy = self.policy.lock();
        *policy = Policy::new();
        self.count(&policy);
    }

    /// The bytes, for a caller to keep. Callers may have only a share of the budget pinned, and then get copies.
    pub fn lend(&self, pin: Pin) -> Bytes {
        let is_within_quota = self.loans.add(self.loans.cost_of(&pin));
        let loan = Loan { pin, loans: self.loans.clone() };
        if is_within_quota { Bytes::from_owner(loan) } else { Bytes::copy_from_slice(&loan.pin) }
    }

    fn count(&self, policy: &Policy<Chunk>) {
        self.counters.entries_in_memory.store(policy.len() as u64, Relaxed);
        self.counters.bytes_in_memory.store(policy.bytes() as u64, Relaxed);
    }
}

impl Forgetter for MemoryTier {
    fn forget(&self, bytes: usize) {
        let mut policy = self.policy.lock();
        let mut freed = 0;
        while freed < bytes
            && let Some((_, its_bytes)) = policy.evict(|chunk| !chunk.is_pinned())
        {
            freed += its_bytes;
        }
        self.count(&policy);
    }
}

/// A pin that is counted among the store's loans until it drops.
struct Loan {
    pin: Pin,
    loans: Arc<StoreLoans>,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.pin
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.loans.remove(self.loans.cost_of(&self.pin));
    }
}
