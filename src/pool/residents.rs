//! Chunks coming into memory and leaving it.
//!
//! The list of residents owns each resident chunk's memory and a reference to its record, which is
//! what keeps both alive for a pin (S3). Every function here runs under the store's lock, and moves
//! a chunk in the list, the heap and the ledger at once. So whoever looks for room finds a chunk's
//! memory either listed or free, and never in between.
//!
//! This file also decides whether a newcomer is *hot* or *cold* to the [policy](super::policy). It
//! is hot while that leaves room for a cold queue of the right length.

use super::account::EvictionAction;
use super::frame::Frame;
use super::guard::PoolGuard;
use super::policy::{ChunkUse, EntryId, EvictionPolicy, Placement};
use super::record::Record;
use crate::budget::{Amount, FreeBytes, Levels, NodeId, ROOT};
use crate::spill::padded_len;
use std::sync::{Arc, atomic::Ordering::Relaxed};

/// An account with a limit keeps this share of it cold, for its own scans and writes.
const ACCOUNT_COLD_SHARE: usize = 6;

pub(super) type Residents = EvictionPolicy<Resident>;

/// A chunk in memory.
pub(super) struct Resident {
    frame: Frame,
    pub record: Arc<Record>,
    /// Chunks of one lane are read together, so they are written side by side.
    pub lane: u32,
}

impl ChunkUse for Resident {
    fn last_use(&self) -> u64 {
        self.record.last_use.load(Relaxed)
    }

    fn is_pinned(&self) -> bool {
        self.record.state.is_pinned()
    }
}

impl PoolGuard<'_> {
    /// Lists a chunk that has just been sealed. Writing it counts as its first use.
    #[inline]
    pub(super) fn list_sealed(&mut self, record: &Arc<Record>, frame: Frame, lane: u32) {
        let account = &record.account;
        self.chunks += 1;
        // Sealing has given back the spare capacity.
        self.note_pages_freed();
        self.ledger.wake_to_evict(account.node);
        if account.eviction_action == EvictionAction::Forget {
            self.forgettable_chunks += 1;
            self.forgettable_bytes += frame.bytes();
            return self.list(record, frame, lane, Placement::Forgettable);
        }
        if let EvictionAction::DropPartition { last_use, .. } = account.eviction_action {
            // It will not be written, and a rebuild is to the policy what a load is.
            record.last_use.store(last_use, Relaxed);
            self.list(record, frame, lane, Placement::Cold);
            return self.admit(record);
        }

        let bytes = frame.bytes();
        let free = self.free_or_forgettable(account.node);
        // New chunks also need room to wait in while they are written: one request filling, two on
        // their way to the disk, and the read reserve that has arrived.
        let request_bytes = self.pool.sizing().request();
        let read_reserve = self.pool.sizing().read_reserve();
        let cold_target = self.cold_target(bytes) + 3 * request_bytes + read_reserve;
        record.last_use.store(self.tick(), Relaxed);
        let crowded_scope = self.crowded_scope(record, free, cold_target, 0);
        if crowded_scope == Some(ROOT) && account.eviction_action != EvictionAction::SpillFirst {
            let cold_or_free = free.in_store + self.residents.cold_bytes(ROOT);
            self.residents.cool(ROOT, (cold_target - request_bytes).saturating_sub(cold_or_free));
        }
        let placement = if crowded_scope.is_none() { Placement::Hot } else { Placement::Cold };
        self.list(record, frame, lane, placement);

        let room_for_new_data = free.in_store.saturating_sub(read_reserve).min(free.in_account);
        if room_for_new_data < 2 * request_bytes {
            self.count_unwritten(bytes);
        }
    }

    /// Keyed caches fill whatever is free, and that must not make the store look full to other chunks.
    #[inline]
    fn free_or_forgettable(&self, node: NodeId) -> FreeBytes {
        let free = self.ledger.free_bytes(node);
        FreeBytes { in_store: free.in_store + self.forgettable_bytes, ..free }
    }

    /// Has the store's threads write ahead of need, once for each request's worth of new chunks.
    fn count_unwritten(&mut self, bytes: usize) {
        let pool = self.pool;
        let Some(jobs) = pool.jobs.as_ref().filter(|_| pool.disk.is_some()) else { return };
        self.unwritten_bytes += bytes;
        if self.unwritten_bytes >= pool.sizing().request() {
            self.unwritten_bytes = 0;
            jobs.offer_write_behind();
        }
    }

    /// Lists a chunk that has been read back. It is cold until its use is [noted](Self::admit).
    pub(super) fn list_loaded(&mut self, record: &Arc<Record>, frame: Frame) {
        self.copied_bytes += frame.bytes();
        // It has its disk copy, so its lane no longer matters.
        self.list(record, frame, 0, Placement::Cold);
        // A waiter that could not see it while it was loading must now watch its pins.
        self.ledger.wake_to_evict(record.account.node);
    }

    #[inline]
    fn list(&mut self, record: &Arc<Record>, frame: Frame, lane: u32, placement: Placement) {
        record.witness.write();
        record.address.store(frame.base().as_ptr(), Relaxed);
        let placement = match record.account.eviction_action {
            EvictionAction::StayInMemory => Placement::Never,
            EvictionAction::SpillFirst => Placement::First,
            _ => placement,
        };
        let bytes = frame.bytes();
        let resident = Resident { frame, record: record.clone(), lane };
        let readiness = record.account.eviction_action.readiness(record.state.is_on_disk());
        let id = self.residents.insert(resident, bytes, record.account.node, readiness, placement);
        record.entry.store(id as u32, Relaxed);
    }

    /// Takes note of the use that a chunk was loaded for. The caller must keep it resident.
    pub(super) fn admit(&mut self, record: &Record) {
        if record.account.eviction_action == EvictionAction::SpillFirst {
            return;
        }
        let id = record.entry_id();
        let bytes = self.residents.bytes(id);
        record.last_use.store(self.tick(), Relaxed);
        let cold_target = self.cold_target(bytes);
        // Writing leaves a long cold queue. Its surplus is as good as anything that could be
        // loaded in its place, and is here already.
        if self.pool.writers.load(Relaxed) == 0 {
            let surplus = self.residents.cold_bytes(ROOT).saturating_sub(cold_target + bytes);
            self.residents.warm(surplus);
        }
        let free = self.free_or_forgettable(record.account.node);
        let crowded_scope = self.crowded_scope(record, free, cold_target, bytes);
        self.residents.admit(id, crowded_scope);
    }

    /// Frees the memory of a chunk whose state has just become spilled.
    pub(super) fn unlist_evicted(&mut self, id: EntryId) {
        // This is never the last reference, so it can drop under the lock. The chunk still had its
        // owner, and whoever frees it holds a reference until it has had the lock.
        drop(self.unlist(id));
    }

    /// Frees all that is left of a chunk whose last claim has gone: its memory, its disk copy and
    /// the charge for its record. Returns the list's reference, which must drop after the lock.
    #[inline]
    #[must_use]
    pub(super) fn release(&mut self, record: &Record) -> Option<Arc<Record>> {
        if let Some(disk) = self.pool.disk.as_ref().filter(|_| record.state.is_on_disk()) {
            disk.free(record.extent().position, padded_len(record.len));
        }
        self.chunks -= 1;
        let record_bytes = record.account.eviction_action.record_bytes();
        self.ledger.refund(record.account.node, Levels::All, Amount::evictable(record_bytes));
        let listed = record.state.is_resident().then(|| self.unlist(record.entry_id()));
        if self.pool.jobs.is_none() {
            self.residents.shrink_if_halved();
        }
        self.note_pages_freed();
        self.notify_chunks_changed();
        listed
    }

    #[inline]
    fn unlist(&mut self, id: EntryId) -> Arc<Record> {
        let Resident { frame, record, .. } = self.residents.remove(id);
        record.witness.write();
        if record.state.is_on_disk() {
            self.copied_bytes -= frame.bytes();
        } else if record.account.eviction_action == EvictionAction::Forget {
            self.forgettable_chunks -= 1;
            self.forgettable_bytes -= frame.bytes();
        }
        frame.free(self, &record.account);
        record
    }

    /// The scope, if any, in which one more hot chunk would leave too little for the cold queue.
    /// `listed_bytes` is how much of that queue is the chunk itself.
    #[inline]
    fn crowded_scope(
        &self,
        record: &Record,
        free: FreeBytes,
        cold_target: usize,
        listed_bytes: usize,
    ) -> Option<NodeId> {
        let is_crowded = |scope, free: usize, target| {
            let wanted = target + listed_bytes;
            free < wanted && free + self.residents.cold_bytes(scope) < wanted
        };
        let own_scope = record.account.limiting_node;
        if is_crowded(own_scope, free.in_account, free.limit / ACCOUNT_COLD_SHARE) {
            Some(own_scope)
        } else {
            is_crowded(ROOT, free.in_store, cold_target).then_some(ROOT)
        }
    }

    /// How long the store's cold queue should be: enough for a `newcomer`, and for what the scans
    /// under way cycle through.
    #[inline]
    fn cold_target(&self, newcomer: usize) -> usize {
        let sizing = self.pool.sizing();
        sizing.cold().max(newcomer) + self.pool.window_bytes.load(Relaxed).min(sizing.0 / 2)
    }

    /// Advances the policy's clock. Only the lock's holder does, so it needs no atomic addition.
    #[inline]
    fn tick(&mut self) -> u64 {
        let now = self.pool.clock.load(Relaxed) + 1;
        self.pool.clock.store(now, Relaxed);
        now
    }
}
