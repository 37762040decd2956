//! Scans and writers that are between two [steps](super::steps), and taking their memory back.
//!
//! The list is under the store's lock. A request that eviction cannot serve takes the first entry
//! out, releases the lock, and has that work give its memory back, on the thread of the request.
//! Meanwhile other requests that find the list empty wait for it, on the pool's condition variable.

use super::guard::PoolGuard;
use super::shared::Pool;
use crate::budget::{Cause, NodeId, Shortfall};
use std::collections::BTreeMap;
use std::sync::Arc;

/// What paused work loses by giving some of its memory back. The lesser loss is taken first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Loss {
    /// It has to load or copy something again.
    Time,
    /// Its encoders forget what they have learnt, and must read it back or learn it again.
    Compression,
    /// The droppable partitions that it is reading may be dropped, and it then has to rebuild them.
    Rebuild,
}

impl Loss {
    pub(super) const ALL: [Self; 3] = [Self::Time, Self::Compression, Self::Rebuild];
}

/// Paused work of any kind, as the list sees it.
pub(super) trait PausedWork: Send + Sync {
    /// Whether some of what it holds is charged to `node`, or below it.
    fn is_within(&self, node: NodeId) -> bool;

    /// Does nothing if the work has been resumed meanwhile.
    fn give_back(&self, loss: Loss);
}

#[derive(Default)]
pub(super) struct PausedList {
    /// By the loss, and then by the number of the pause. Each has the most bytes that it can give.
    entries: BTreeMap<(Loss, u64), (Arc<dyn PausedWork>, usize)>,
    /// The sum of those bytes.
    bytes: usize,
    last_pause: u64,
    /// How many entries have been taken out, and are still giving their memory back.
    giving_back: usize,
}

impl PausedList {
    /// Lists work that can give so many bytes for each of [`Loss::ALL`]. Returns the pause's number.
    pub fn insert(
        &mut self,
        work: &Arc<impl PausedWork + 'static>,
        bytes: [usize; Loss::ALL.len()],
    ) -> u64 {
        self.last_pause += 1;
        for (loss, bytes) in Loss::ALL.into_iter().zip(bytes).filter(|&(_, bytes)| bytes > 0) {
            self.entries.insert((loss, self.last_pause), (work.clone(), bytes));
            self.bytes += bytes;
        }
        self.last_pause
    }

    /// The most that all of it could give back.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes out what is left of a pause. The caller must have a reference to the work, since the
    /// last one must not drop under the lock.
    pub fn remove(&mut self, pause: u64) {
        Loss::ALL.into_iter().for_each(|loss| drop(self.take((loss, pause))));
    }

    fn take(&mut self, key: (Loss, u64)) -> Option<Arc<dyn PausedWork>> {
        let (work, bytes) = self.entries.remove(&key)?;
        self.bytes -= bytes;
        Some(work)
    }

    /// The most that taking all the entries could free.
    pub fn most_freed_bytes(&self) -> usize {
        // Each pinned page also stands for a little bookkeeping, which goes when it is evicted.
        self.bytes + self.bytes / 8
    }

    /// The entry to take next. None is, unless all of them together could make up the shortfall.
    fn next_for(&self, shortfall: Shortfall) -> Option<(Loss, u64)> {
        if self.most_freed_bytes() < shortfall.bytes {
            return None;
        }
        let mut entries = self.entries.iter();
        entries.find(|(_, (work, _))| work.is_within(shortfall.node)).map(|(&key, _)| key)
    }
}

impl PoolGuard<'_> {
    /// Has one paused scan or writer give its memory back, or waits while another thread does that.
    /// Also returns whether it did either, so that the ledger is worth asking again.
    pub(super) fn take_back_from_paused(mut self, shortfall: Shortfall) -> (Self, bool) {
        if !matches!(shortfall.cause, Cause::Evictable | Cause::Unevictable) {
            return (self, false);
        }
        let Some(key @ (loss, _)) = self.paused.next_for(shortfall) else {
            let must_wait = self.paused.giving_back > 0;
            return (if must_wait { self.wait_for_chunks() } else { self }, must_wait);
        };
        let work = self.paused.take(key).expect("it has just been found");
        self.paused.giving_back += 1;
        #[cfg(test)]
        crate::machine::count("memory taken back");
        let giving_back = GivingBack(self.pool);
        let (state, ()) = self.unlocked(move || {
            let _giving_back = giving_back;
            work.give_back(loss);
        });
        (state, true)
    }
}

/// Wakes those who wait for one entry's memory when it drops, even in a panic.
struct GivingBack<'a>(&'a Arc<Pool>);

impl Drop for GivingBack<'_> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.paused.giving_back -= 1;
        state.notify_chunks_changed();
    }
}
