//! Making room: charging the ledger, and evicting chunks when it refuses.

use super::core::{Home, Residents};
use super::policy::{STORE, Walk};
use super::record::Record;
use super::state::Eviction;
use super::write::Batch;
use crate::budget::{Charge, Room, Shortfall};
use crate::error::Result;
use std::sync::{Arc, atomic::Ordering::Relaxed};

/// How an attempt to evict ended.
enum Progress {
    Freed,
    /// The victims are being written or released by other threads.
    Wait,
    /// The victims need disk copies.
    Write,
    Stuck,
}

impl Home {
    /// Charges `bytes` of heap, evicting for them if it must. Idle pages make way first.
    pub fn charge(&self, bytes: usize) -> Result<Charge> {
        let (charge, room) = self.charge_for_pages(bytes)?;
        self.pool.heap.trim(room.root);
        Ok(charge)
    }

    /// Charges `bytes` without fail. Where eviction cannot make room, that is an overdraft.
    pub fn force_charge(&self, bytes: usize) -> Charge {
        self.charge(bytes).unwrap_or_else(|_| {
            let (charge, room) = self.budget.force_charge(bytes);
            self.pool.heap.trim(room.root);
            charge
        })
    }

    /// Grows or shrinks a charge of this home to `bytes`. On failure it is unchanged.
    pub fn resize(&self, charge: &mut Charge, bytes: usize) -> Result<()> {
        charge.shrink_to(bytes);
        self.grow_to(charge, bytes)
    }

    /// Grows a charge of this home to at least `bytes`. On failure it is unchanged.
    pub fn grow_to(&self, charge: &mut Charge, bytes: usize) -> Result<()> {
        if bytes > charge.bytes() {
            charge.absorb(self.charge(bytes - charge.bytes())?);
        }
        Ok(())
    }

    /// Charges `bytes`, and returns the room that is left. Idle pages are left for the caller to
    /// reuse, who must then trim them to the store's room.
    #[inline]
    pub(super) fn charge_for_pages(&self, bytes: usize) -> Result<(Charge, Room)> {
        match self.budget.try_charge(bytes) {
            Ok(granted) => Ok(granted),
            Err(_) => self.evict_and_charge(bytes),
        }
    }

    /// As `charge_for_pages`, for data that has no disk copy yet.
    ///
    /// Such data never takes the read reserve: that much must stay free, or hold chunks that can
    /// leave without a write. So a full disk stops writers, and what is spilled can still be read.
    #[inline]
    pub(super) fn charge_for_new_pages(&self, bytes: usize) -> Result<(Charge, Room)> {
        let (charge, room) = self.charge_for_pages(bytes)?;
        if let Some(disk) =
            self.pool.disk.as_ref().filter(|_| self.pool.lacks_read_reserve(room.root))
        {
            // With nothing spilled there is nothing to read back.
            self.restore_read_reserve(room.root)
                .or_else(|error| if disk.live() == 0 { Ok(()) } else { Err(error) })?;
        }
        Ok((charge, room))
    }

    #[cold]
    fn restore_read_reserve(&self, room: usize) -> Result<()> {
        let pool = &self.pool;
        let mut residents = pool.residents.lock();
        while pool.lacks_read_reserve(room.max(pool.root.room().root)) {
            if pool.writing.load(Relaxed) > 0 {
                residents = pool.changed.wait(residents);
                continue;
            }
            let Some(batch) = Batch::claim(pool, &mut residents, &mut Walk::new(STORE)) else {
                break;
            };
            drop(residents);
            batch.write()?;
            residents = pool.residents.lock();
        }
        Ok(())
    }

    #[cold]
    fn evict_and_charge(&self, bytes: usize) -> Result<(Charge, Room)> {
        if let Some(error) = self.budget.too_large(bytes) {
            return Err(error);
        }
        let (mut failed_write, mut evicted) = (None, Vec::new());
        let mut residents = self.pool.residents.lock();
        loop {
            // Under the pool lock, so a refusal means that there was no room, and that each
            // chunk was pinned when it was tried.
            let short = match self.budget.try_charge(bytes) {
                Ok(granted) => return Ok(granted),
                Err(short) => short,
            };
            if self.pool.disk.is_none() {
                return Err(self.budget.refusal(bytes, short, "spilling is turned off"));
            }
            match self.evict(&mut residents, short, failed_write.is_none(), &mut evicted) {
                Progress::Freed => {}
                Progress::Wait => residents = self.pool.changed.wait(residents),
                Progress::Write => {
                    let batch =
                        Batch::claim(&self.pool, &mut residents, &mut Walk::new(short.node));
                    drop(residents);
                    failed_write = batch.and_then(|batch| batch.write().err());
                    residents = self.pool.residents.lock();
                }
                Progress::Stuck => {
                    let why = "the rest is pinned or cannot spill";
                    return Err(
                        failed_write.unwrap_or_else(|| self.budget.refusal(bytes, short, why))
                    );
                }
            }
        }
    }

    /// Evicts every chunk of this home and those below it that is not pinned.
    pub fn spill_all(&self) -> Result<()> {
        let everything = Shortfall { node: self.budget.id(), bytes: usize::MAX };
        let mut evicted = Vec::new();
        let mut residents = self.pool.residents.lock();
        loop {
            match self.evict(&mut residents, everything, self.pool.disk.is_some(), &mut evicted) {
                Progress::Freed => {}
                Progress::Wait => residents = self.pool.changed.wait(residents),
                Progress::Write => {
                    let mut walk = Walk::new(everything.node);
                    while let Some(batch) = Batch::claim(&self.pool, &mut residents, &mut walk) {
                        drop(residents);
                        batch.write()?;
                        residents = self.pool.residents.lock();
                    }
                }
                Progress::Stuck => break,
            }
        }
        drop(residents);
        self.pool.tidy_pages();
        Ok(())
    }

    /// Evicts, in the policy's order, chunks below `short.node` that have a disk copy. Their
    /// records go to `evicted`, to be dropped outside the lock: the last drop may do I/O.
    fn evict(
        &self,
        residents: &mut Residents,
        short: Shortfall,
        may_write: bool,
        evicted: &mut Vec<Arc<Record>>,
    ) -> Progress {
        let (mut freed, mut busy, mut unwritten) = (0, 0, 0);
        let mut walk = Walk::new(short.node);
        let mut pinned = Vec::new();
        while freed < short.bytes
            && let Some(id) = residents.next(&mut walk)
        {
            // A cold chunk a little further on is as good a victim as one that must be waited
            // for. A hot one is not.
            let patience = if walk.is_hot() { 0 } else { 2 * self.pool.sizing.request() };
            if freed + busy + unwritten >= short.bytes.saturating_add(patience) {
                break;
            }
            let (record, bytes) = (&residents.get(id).record, residents.bytes(id));
            if !record.home.budget.is_within(short.node) {
                continue;
            }
            match record.state.evict() {
                Eviction::YouRelease => {
                    record.witness.write();
                    self.pool.copied.fetch_sub(bytes, Relaxed);
                    evicted.push(residents.remove(id).record);
                    freed += bytes;
                }
                // Hot ones stay in place, and the walk may come to them again.
                Eviction::Pinned if walk.is_hot() => {}
                Eviction::Pinned => pinned.push(id),
                Eviction::Busy => busy += bytes,
                Eviction::Unwritten if may_write => unwritten += bytes,
                Eviction::Unwritten => {}
            }
        }
        pinned.into_iter().for_each(|id| residents.defer(id));
        if freed > 0 {
            Progress::Freed
        } else if unwritten > 0 && busy < short.bytes {
            Progress::Write
        } else if busy > 0 {
            Progress::Wait
        } else {
            Progress::Stuck
        }
    }
}
