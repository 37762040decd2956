//! Keeping enough room to give space back.
//!
//! Deleting rows and compacting a table free space only in the end. First they need memory for
//! bitmaps and for rewriting a segment, and to get that they spill other chunks. If new data could
//! take the last byte of both memory and disk, a full table would stay full. So there is *headroom*,
//! of [`Sizing::headroom`] bytes, which only work with the [`Purpose`] of reclaiming may use:
//!
//! - A quota is never passed. While the store has a table that can be changed, new data is refused
//!   unless the free memory of that table's account and the rest of the quota add up to the headroom.
//! - Without a quota the limit is the free space that a store leaves to other programs, who can use it
//!   up at any time. Nothing can be set aside there, so reclaiming may write that much past it.
//!   Until the overdraft is given back, new data must leave as much memory free.

use super::core::{AccountInner, EvictionAction, Pool};
use super::evict::Evictor;
use super::sizing::Sizing;
use crate::budget::Budget;
use crate::error::Result;
use crate::spill::Disk;
use crate::sync::Mutex;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Why the current thread asks for memory.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Ordinary,
    /// To delete rows, or to rewrite segments without them.
    Reclaim,
}

thread_local! {
    static PURPOSE: Cell<Purpose> = const { Cell::new(Purpose::Ordinary) };
}

impl Purpose {
    /// Runs `work` with this as the current thread's purpose.
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        struct Restore(Purpose);
        impl Drop for Restore {
            fn drop(&mut self) {
                PURPOSE.set(self.0);
            }
        }
        let _restore = Restore(PURPOSE.replace(self));
        work()
    }
}

/// The limits that have a changeable table below them, by their ledger node.
#[derive(Default)]
pub(super) struct TableLimits(Mutex<BTreeMap<usize, TableLimit>>);

struct TableLimit {
    budget: Budget,
    tables: usize,
}

/// Has a store with a quota keep headroom for one table, until this drops.
pub(crate) struct HeadroomClaim {
    pool: Arc<Pool>,
    node: usize,
}

impl Drop for HeadroomClaim {
    fn drop(&mut self) {
        let mut limits = self.pool.table_limits.0.lock();
        let limit = limits.get_mut(&self.node).expect("each claim is counted");
        limit.tables -= 1;
        if limit.tables == 0 {
            limits.remove(&self.node);
        }
    }
}

impl AccountInner {
    /// For a table that is charged to this home. `None` if the store has no quota, or one of
    /// zero: nothing can fill that, and its tables are meant to have all of the memory.
    pub fn claim_headroom(&self) -> Option<HeadroomClaim> {
        self.pool.disk.as_ref().filter(|disk| disk.has_quota() && !disk.is_switched_off())?;
        let budget = self.budget.limiting_budget();
        let node = budget.id();
        let mut limits = self.pool.table_limits.0.lock();
        limits
            .entry(node)
            .or_insert_with(|| TableLimit { budget: budget.clone(), tables: 0 })
            .tables += 1;
        Some(HeadroomClaim { pool: self.pool.clone(), node })
    }

    /// Fails if new data that has just been charged here has taken some of the headroom.
    pub(super) fn check_headroom(&self, disk: &Disk) -> Result<()> {
        // A spill buffer's blocks and a droppable partition leave by themselves.
        let is_lasting = matches!(self.keep, EvictionAction::Spill | EvictionAction::StayInMemory);
        if !is_lasting || PURPOSE.get() == Purpose::Reclaim {
            return Ok(());
        }
        if !disk.has_quota() {
            let overdrawn = disk.overdrawn_bytes().min(self.budget.available());
            return self.pool.free_without_writing(&self.budget, overdrawn, disk);
        }
        if disk.quota_left() >= self.pool.sizing().headroom(disk.live_bytes()) {
            return Ok(());
        }
        let limits: Vec<_> =
            self.pool.table_limits.0.lock().values().map(|limit| limit.budget.clone()).collect();
        limits.iter().try_for_each(|budget| {
            let headroom = Sizing(budget.room().limit).headroom(disk.live_bytes());
            // More room than evicting everything would give is of no use.
            let lacking = headroom.min(budget.available()).saturating_sub(disk.quota_left());
            self.pool.free_without_writing(budget, lacking, disk)
        })
    }
}

impl Pool {
    /// Evicts until `bytes` are free below `budget`. It writes nothing, since that would only trade
    /// room on the disk for room in memory.
    fn free_without_writing(&self, budget: &Budget, bytes: usize, disk: &Disk) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let mut evictor = Evictor::without_writes(self);
        let mut residents = self.residents.lock();
        while let Err(short) = budget.fits(bytes) {
            residents = evictor.step(residents, short).map_err(|_| disk.headroom_error())?;
        }
        Ok(())
    }

    /// Whether what is left of the disk is no more than the headroom.
    pub fn is_disk_nearly_full(&self) -> bool {
        self.disk
            .as_ref()
            .is_some_and(|disk| !disk.has_room_for(self.sizing().headroom(disk.live_bytes())))
    }

    /// How far a write on the current thread may go into the space that is left to other programs.
    pub(super) fn disk_overdraft(&self, disk: &Disk) -> Option<u64> {
        (PURPOSE.get() == Purpose::Reclaim)
            .then(|| self.sizing().headroom(disk.live_bytes()) as u64)
    }
}
