//! Making room: asking the ledger, and when it refuses, evicting and then revoking.

use super::core::{AccountInner, EvictionAction};
use super::evict::Evictor;
use super::policy::Walk;
use super::write::Batch;
use crate::budget::{Cause, Charge, Firmness, Room, Shortfall};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::{RETRY, now, sleep};
use std::sync::atomic::Ordering::Relaxed;

/// A request that eviction could not make room for.
pub(crate) struct Refused {
    pub short: Shortfall,
    failed_write: Option<Error>,
}

impl From<Shortfall> for Refused {
    fn from(short: Shortfall) -> Self {
        Self { short, failed_write: None }
    }
}

impl Refused {
    /// After an eviction on another thread. If a write stopped that, the caller must hear of it.
    pub fn after(short: Shortfall, failure: Option<Error>) -> Self {
        Self { short, failed_write: failure.filter(|it| it.kind() != ErrorKind::OutOfMemory) }
    }
}

impl AccountInner {
    /// Charges `bytes` of heap, evicting for them if it must. Idle pages make way first.
    pub fn charge(&self, bytes: usize) -> Result<Charge> {
        let (charge, room) =
            self.obtain(bytes, || self.budget.try_charge(bytes, Firmness::Firm))?;
        self.pool.heap.trim(room.root);
        Ok(charge)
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

    /// Charges `bytes` for a load, and returns the room that is left. Idle pages are left for the
    /// caller to reuse, who must then trim them to the store's room.
    pub(super) fn charge_for_pages(&self, bytes: usize) -> Result<(Charge, Room)> {
        self.obtain(bytes, || self.budget.try_charge(bytes, Firmness::Soft))
    }

    /// As `charge_for_pages`, for data that has no disk copy yet.
    ///
    /// Such data never takes the read reserve: that much must stay free, or hold chunks that can
    /// leave without a write. So a full disk stops writers, and what is spilled can still be read.
    #[inline]
    pub(super) fn charge_for_new_pages(&self, bytes: usize) -> Result<(Charge, Room)> {
        let firmness = if self.keep == EvictionAction::StayInMemory {
            Firmness::Firm
        } else {
            Firmness::Building
        };
        let (charge, room) = self.obtain(bytes, || self.budget.try_charge(bytes, firmness))?;
        if let Some(disk) =
            self.pool.disk.as_ref().filter(|_| self.pool.lacks_read_reserve(room.root))
        {
            // With nothing spilled there is nothing to read back.
            self.restore_read_reserve(room.root).or_else(|error| {
                if disk.live_bytes() == 0 { Ok(()) } else { Err(self.pool.refuse(error)) }
            })?;
        }
        if let Some(disk) =
            self.pool.disk.as_ref().filter(|disk| disk.has_quota() || disk.may_be_overdrawn())
        {
            self.check_headroom(disk).map_err(|error| self.pool.refuse(error))?;
        }
        Ok((charge, room))
    }

    #[cold]
    fn restore_read_reserve(&self, room: usize) -> Result<()> {
        let pool = &self.pool;
        let _in_flight = pool.in_flight.begin_disk_work();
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

    /// Repeats a request for `bytes` until it is granted: evicting, then revoking, and waiting a
    /// little for an answer to that. A spill buffer never waits.
    #[inline]
    pub fn obtain<T>(
        &self,
        bytes: usize,
        mut ask: impl FnMut() -> Result<T, Shortfall>,
    ) -> Result<T> {
        ask().or_else(|_| self.insist(bytes, &mut ask))
    }

    #[cold]
    fn insist<T>(&self, bytes: usize, ask: &mut dyn FnMut() -> Result<T, Shortfall>) -> Result<T> {
        self.check_size(bytes)?;
        let began = now();
        loop {
            let refused = match self.evict_for(&mut *ask) {
                Ok(granted) => return Ok(granted),
                Err(refused) => refused,
            };
            let answer_is_due = self.budget.revoke_for(bytes, refused.short);
            if !answer_is_due
                || self.keep == EvictionAction::SpillFirst
                || now() - began >= self.budget.patience()
            {
                // The last answer may have come since the request was refused.
                return self.evict_for(ask).map_err(|refused| self.explain(bytes, refused));
            }
            sleep(RETRY / 4);
        }
    }

    /// Repeats a request, evicting for it, until it is granted or eviction cannot help.
    pub fn evict_for<T>(
        &self,
        mut ask: impl FnMut() -> Result<T, Shortfall>,
    ) -> Result<T, Refused> {
        let mut evictor = Evictor::new(&self.pool);
        let mut residents = self.pool.residents.lock();
        loop {
            // Under the pool lock, so a refusal means that there was no room, and that each
            // chunk was pinned when it was tried.
            let short = match ask() {
                Ok(granted) => return Ok(granted),
                Err(short) if short.cause == Cause::Chunks => short,
                Err(short) => return Err(short.into()),
            };
            residents = match evictor.step(residents, short) {
                Ok(residents) => residents,
                Err(_held) => {
                    return Err(Refused { short, failed_write: evictor.failed_write.take() });
                }
            };
        }
    }

    /// As `evict_for`, for a request that may wake someone, and so cannot be made under a lock.
    pub fn evict_between<T>(
        &self,
        bytes: usize,
        mut ask: impl FnMut() -> Result<T, Shortfall>,
    ) -> Result<T, Refused> {
        loop {
            match ask() {
                Err(short) if short.cause == Cause::Chunks => {
                    self.evict_for(|| self.budget.fits(bytes))?
                }
                outcome => return Ok(outcome?),
            };
        }
    }

    pub fn explain(&self, bytes: usize, refused: Refused) -> Error {
        let why = match self.pool.disk {
            Some(_) => "the rest is pinned or cannot spill",
            None => "spilling is turned off",
        };
        let refusal = || self.budget.refusal(bytes, refused.short, why);
        self.pool.refuse(refused.failed_write.unwrap_or_else(refusal))
    }

    /// Fails if a request is above a limit by itself.
    pub fn check_size(&self, bytes: usize) -> Result<()> {
        self.budget.too_large(bytes).map_or(Ok(()), |error| Err(self.pool.refuse(error)))
    }

    /// Evicts every chunk of this home and those below it that can leave.
    pub fn spill_all(&self) -> Result<()> {
        let everything =
            Shortfall { node: self.budget.id(), bytes: usize::MAX, cause: Cause::Chunks };
        let mut evictor = Evictor::new(&self.pool);
        let mut residents = Some(self.pool.residents.lock());
        while let Some(held) = residents {
            residents = evictor.step(held, everything).ok();
        }
        self.pool.tidy_pages();
        evictor.failed_write.map_or(Ok(()), Err)
    }
}
