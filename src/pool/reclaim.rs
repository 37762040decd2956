//! Making room: charging the ledger, and evicting chunks when it refuses.

use super::core::Home;
use super::evict::Evictor;
use super::policy::Walk;
use super::write::Batch;
use crate::budget::{Charge, Room, Shortfall};
use crate::error::Result;
use std::sync::atomic::Ordering::Relaxed;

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
            let Some(batch) = Batch::claim(pool, &mut residents, &mut Walk::cold_only(), false)
            else {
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
        let mut evictor = Evictor::new(&self.pool);
        let mut residents = self.pool.residents.lock();
        loop {
            // Under the pool lock, so a refusal means that there was no room, and that each
            // chunk was pinned when it was tried.
            let short = match self.budget.try_charge(bytes) {
                Ok(granted) => return Ok(granted),
                Err(short) => short,
            };
            residents = match evictor.step(residents, short) {
                Ok(residents) => residents,
                Err(_held) => {
                    let why = match self.pool.disk {
                        Some(_) => "the rest is pinned or cannot spill",
                        None => "spilling is turned off",
                    };
                    return Err(evictor
                        .failed_write
                        .take()
                        .unwrap_or_else(|| self.budget.refusal(bytes, short, why)));
                }
            };
        }
    }

    /// Evicts every chunk of this home and those below it that can leave.
    pub fn spill_all(&self) -> Result<()> {
        let everything = Shortfall { node: self.budget.id(), bytes: usize::MAX };
        let mut evictor = Evictor::new(&self.pool);
        let mut residents = Some(self.pool.residents.lock());
        while let Some(held) = residents {
            residents = evictor.step(held, everything).ok();
        }
        self.pool.tidy_pages();
        evictor.failed_write.map_or(Ok(()), Err)
    }
}
