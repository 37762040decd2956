//! Taking chunks out of memory, in the policy's order.

use super::core::{DropKey, EvictionAction, Pool, Residents};
use super::in_flight::DiskWork;
use super::policy::Walk;
use super::record::Record;
use super::state::Eviction;
use super::write::Batch;
use crate::budget::Shortfall;
use crate::error::Error;
use crate::sync::MutexGuard;
use std::sync::{Arc, Weak, atomic::Ordering::Relaxed};

type Held<'a> = MutexGuard<'a, Residents>;

/// One caller's effort to make room. It must not drop under the pool lock.
pub(super) struct Evictor<'a> {
    pool: &'a Pool,
    /// After this, only chunks that have a disk copy are evicted.
    pub failed_write: Option<Error>,
    /// Cleared once no partition could be dropped. Their chunks then spill like any other.
    may_drop: bool,
    /// The last drop of a record may do I/O, so it waits until the lock is released.
    evicted: Vec<Arc<Record>>,
    /// Whether chunks that have no disk copy may be given one.
    may_write: bool,
    /// From the first step on. It is the last field, so that it outlasts `evicted`.
    in_flight: Option<DiskWork<'a>>,
}

/// How a walk through the victims ended.
enum Found {
    Freed,
    /// They are being written or released by other threads.
    Busy,
    Unwritten,
    Droppable(DropKey),
    Nothing,
}

impl<'a> Evictor<'a> {
    pub fn new(pool: &'a Pool) -> Self {
        Self {
            pool,
            failed_write: None,
            may_drop: true,
            evicted: Vec::new(),
            may_write: pool.disk.is_some(),
            in_flight: None,
        }
    }

    /// One that frees only what has a disk copy or can be dropped.
    pub fn without_writes(pool: &'a Pool) -> Self {
        Self { may_write: false, ..Self::new(pool) }
    }

    /// Evicts, waits, writes or drops once, releasing the lock meanwhile if it must.
    /// An `Err` means that nothing more can be done, and the lock was held throughout.
    pub fn step(
        &mut self,
        mut residents: Held<'a>,
        short: Shortfall,
    ) -> Result<Held<'a>, Held<'a>> {
        self.in_flight.get_or_insert_with(|| self.pool.in_flight.begin_disk_work());
        match self.evict_copied(&mut residents, short) {
            Found::Freed => Ok(residents),
            Found::Busy => Ok(self.pool.changed.wait(residents)),
            Found::Unwritten => Ok(self.write(residents, short)),
            Found::Droppable(nominee) => {
                drop(residents);
                let dropper = self.pool.dropper.get().and_then(Weak::upgrade);
                self.may_drop =
                    dropper.is_some_and(|dropper| dropper.drop_one(short.node, nominee));
                Ok(self.pool.residents.lock())
            }
            Found::Nothing => Err(residents),
        }
    }

    /// Makes disk copies until they cover the shortfall.
    fn write(&mut self, mut residents: Held<'a>, short: Shortfall) -> Held<'a> {
        let (mut walk, mut written) = (Walk::new(short.node), 0);
        while written < short.bytes
            && self.failed_write.is_none()
            && let Some(batch) = Batch::claim(self.pool, &mut residents, &mut walk, !self.may_drop)
        {
            drop(residents);
            written += self.pool.sizing().request();
            self.failed_write = batch.write().err();
            residents = self.pool.residents.lock();
        }
        residents
    }

    /// Evicts chunks below `short.node` that have a disk copy.
    fn evict_copied(&mut self, residents: &mut Residents, short: Shortfall) -> Found {
        let may_write = self.may_write && self.failed_write.is_none();
        let (mut freed, mut busy, mut unwritten) = (0, 0, 0);
        let (mut walk, mut pinned, mut nominee) = (Walk::new(short.node), Vec::new(), None);
        while freed < short.bytes
            && let Some(id) = residents.next(&mut walk)
        {
            // A cold chunk a little further on is as good a victim as one that must be waited
            // for. A hot one is not.
            let patience = if walk.is_hot() { 0 } else { 2 * self.pool.sizing().request() };
            if freed + busy + unwritten >= short.bytes.saturating_add(patience) {
                break;
            }
            let (record, bytes) = (&residents.get(id).record, residents.bytes(id));
            if !record.home.budget.is_within(short.node) {
                continue;
            }
            match (record.state.evict(), record.home.keep) {
                (Eviction::YouRelease, _) => {
                    record.witness.write();
                    self.pool.copied.fetch_sub(bytes, Relaxed);
                    self.evicted.push(residents.remove(id).record);
                    freed += bytes;
                }
                // Hot ones stay in place, and the walk may come to them again.
                (Eviction::Pinned, _) if walk.is_hot() => {}
                (Eviction::Pinned, _) => pinned.push(id),
                (Eviction::Busy, _) => busy += bytes,
                (Eviction::Unwritten, EvictionAction::DropPartition { key, .. })
                    if self.may_drop =>
                {
                    nominee = Some(key);
                    break;
                }
                (Eviction::Unwritten, _) if may_write => unwritten += bytes,
                (Eviction::Unwritten, _) => {}
            }
        }
        pinned.into_iter().for_each(|id| residents.defer(id));
        if freed > 0 {
            Found::Freed
        } else if unwritten > 0 && busy < short.bytes {
            Found::Unwritten
        } else if busy > 0 {
            Found::Busy
        } else {
            nominee.map_or(Found::Nothing, Found::Droppable)
        }
    }
}
