//! For tests only: the pool's running counts, against what it really has.

use super::forgetters::OWNERS_ENTRY_BYTES;
use super::frame::ENTRY_BYTES;
use super::record::{RECORD_BYTES, Record};
use super::{Chunk, Pool};
use crate::spill::padded_len;
use std::sync::Arc;

impl Pool {
    /// Checks the counts, and gives what the ledger should call evictable. No chunk may be memory
    /// only, or be in the middle of being built, loaded or written, and no request may be waiting.
    pub fn recount(self: &Arc<Self>) -> usize {
        let state = self.lock();
        let copied = state.residents.iter().filter(|(it, ..)| it.record.state.is_on_disk());
        assert_eq!(state.copied_bytes, copied.map(|(_, bytes, _)| bytes).sum::<usize>());
        assert_eq!(state.writes_under_way, 0);
        state.ledger.assert_no_waiters();
        for (resident, _, readiness) in state.residents.iter() {
            let Record { state, account, .. } = &*resident.record;
            assert!(!state.are_pins_watched());
            assert!(readiness == account.eviction_action.readiness(state.is_on_disk()));
        }
        let entries = state.residents.iter().count() * ENTRY_BYTES;
        let owners_entries = state.forgettable_chunks * OWNERS_ENTRY_BYTES;
        state.heap.taken_bytes() + entries + state.chunks * RECORD_BYTES + owners_entries
    }
}

impl Chunk {
    /// What a chunk that is being built is charged beside its pages.
    pub(crate) const BUILDER_BYTES: usize = RECORD_BYTES + ENTRY_BYTES;

    /// The length of its copy on disk, if it has one.
    pub(crate) fn disk_bytes(&self) -> u64 {
        if self.0.state.is_on_disk() { padded_len(self.len()) as u64 } else { 0 }
    }
}
