//! For tests only: the pool's running counts, against what it really has.

use super::frame::ENTRY_BYTES;
use super::record::RECORD_BYTES;
use super::{Chunk, Pool};
use crate::spill::padded_len;
use std::sync::atomic::Ordering::Relaxed;

impl Pool {
    /// Checks the counts, and gives what the ledger should call evictable. No chunk may be memory
    /// only, or be in the middle of being built, loaded or written.
    pub fn recount(&self) -> usize {
        let residents = self.residents.lock();
        let copied = residents.iter().filter(|(it, _)| it.record.state.is_on_disk());
        assert_eq!(self.copied.load(Relaxed), copied.map(|(_, bytes)| bytes).sum::<usize>());
        assert_eq!(self.writing.load(Relaxed), 0);
        let entries = residents.iter().count() * ENTRY_BYTES;
        self.heap.taken() + entries + self.chunks.load(Relaxed) * RECORD_BYTES
    }
}

impl Chunk {
    /// The length of its copy on disk, if it has one.
    pub(crate) fn disk_bytes(&self) -> u64 {
        if self.0.state.is_on_disk() { padded_len(self.len()) as u64 } else { 0 }
    }
}
