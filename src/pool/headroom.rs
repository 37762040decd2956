//! The room that new data must leave, so that a full store can still be read and emptied.
//!
//! **The read reserve** is memory that is free, or holds chunks that can leave without a write.
//! Without it, a full disk would leave memory full of chunks that cannot leave, and nothing that is
//! spilled could be read back. So a full disk stops writers first.
//!
//! **Headroom.** Deleting rows and compacting a table free space only in the end. First they need memory for
//! bitmaps and for rewriting a segment, and to get that they spill other chunks. If new data could
//! take the last byte of both memory and disk, a full table would stay full. So there is *headroom*,
//! of [`Sizing::headroom`] bytes, which only work on [reclaiming](Terms::for_reclaiming) terms may use:
//!
//! - A quota is never passed. While the store has a table that can be changed, new data is refused
//!   unless the free memory of that table's account and the rest of the quota add up to the headroom.
//! - Without a quota the limit is the free space that a store leaves to other programs, who can use it
//!   up at any time. Nothing can be set aside there, so reclaiming may write that much past it.
//!   Until the overdraft is given back, new data must leave as much memory free.

use super::account::{AccountInner, EvictionAction};
use super::calls::would_block_error;
use super::guard::PoolGuard;
use super::request::{Request, Terms};
use super::shared::Pool;
use super::sizing::Sizing;
use super::write::WriteBatch;
use crate::budget::{NodeId, ROOT};
use crate::error::Result;
use crate::spill::Disk;
use crate::sync::{has_given_up, would_block};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The ledger's nodes with a limit that have a changeable table below them.
#[derive(Default)]
pub(super) struct TableLimits(BTreeMap<NodeId, TableLimit>);

struct TableLimit {
    account: Arc<AccountInner>,
    tables: usize,
}

/// Has a store with a quota keep headroom for one table, until this drops.
pub(crate) struct HeadroomClaim(Arc<AccountInner>);

impl HeadroomClaim {
    /// For a table that is charged to `account`. `None` if the store has no quota, or one of zero:
    /// nothing can fill that, and its tables are meant to have all of the memory.
    pub fn new(account: &Arc<AccountInner>) -> Option<Self> {
        account.pool.disk.as_ref().filter(|disk| disk.has_quota() && !disk.is_switched_off())?;
        let limiting = account.limiting_account();
        let mut state = account.pool.lock();
        let limit = state.table_limits.0.entry(limiting.node);
        limit.or_insert_with(|| TableLimit { account: limiting.clone(), tables: 0 }).tables += 1;
        Some(Self(limiting.clone()))
    }
}

impl Drop for HeadroomClaim {
    fn drop(&mut self) {
        let mut state = self.0.pool.lock();
        let limit = state.table_limits.0.get_mut(&self.0.node).expect("each claim is counted");
        limit.tables -= 1;
        let unclaimed = (limit.tables == 0).then(|| state.table_limits.0.remove(&self.0.node));
        // It holds an account, which must drop after the lock.
        drop(state);
        drop(unclaimed);
    }
}

impl PoolGuard<'_> {
    /// Fails if the new data that has just been charged to `account` has taken from the read reserve
    /// or the headroom, and that cannot be made good. Releases the lock.
    #[inline]
    pub(super) fn check_room_left_by_new_data(
        self,
        account: &AccountInner,
        terms: Terms,
    ) -> Result<()> {
        let pool = self.pool;
        let Some(disk) = &pool.disk else { return Ok(()) };
        if self.lacks_read_reserve(self.ledger.free_in_store()) {
            // With nothing spilled there is nothing to read back, so a failed write is no loss yet.
            let restored = self.restore_read_reserve(terms);
            let is_harmless = || disk.live_bytes() == 0 && !has_given_up();
            restored.or_else(|error| if is_harmless() { Ok(()) } else { Err(error) })?;
        } else {
            drop(self);
        }
        if disk.has_quota() || disk.may_be_overdrawn() {
            pool.check_headroom(account, disk, terms)?;
        }
        Ok(())
    }

    #[inline]
    fn lacks_read_reserve(&self, free_bytes: usize) -> bool {
        let reserve = free_bytes.saturating_add(self.copied_bytes + self.forgettable_bytes);
        // No write can leave readers more than is available. Trying to would have a spill buffer
        // write each block of its guarantee in a request of its own.
        reserve < self.pool.sizing().read_reserve() && reserve < self.ledger.available(ROOT)
    }

    /// Gives cold chunks their disk copies until the read reserve is whole, or there are no more.
    #[cold]
    fn restore_read_reserve(mut self, terms: Terms) -> Result<()> {
        // Others may take free memory meanwhile. They answer for that themselves.
        let free_at_first = self.ledger.free_in_store();
        while self.lacks_read_reserve(free_at_first.max(self.ledger.free_in_store())) {
            if would_block() {
                return Err(would_block_error());
            }
            if self.writes_under_way > 0 {
                self = self.wait_for_chunks();
                continue;
            }
            let Some(batch) = WriteBatch::claim_cold(&mut self) else { break };
            let outcome;
            (self, outcome) = self.unlocked(|| batch.write(terms));
            outcome?;
        }
        Ok(())
    }
}

impl Pool {
    fn check_headroom(
        self: &Arc<Self>,
        account: &AccountInner,
        disk: &Disk,
        terms: Terms,
    ) -> Result<()> {
        // A spill buffer's blocks and a droppable partition leave by themselves.
        let is_lasting =
            matches!(account.eviction_action, EvictionAction::Spill | EvictionAction::StayInMemory);
        if !is_lasting || terms.is_reclaiming() {
            return Ok(());
        }
        if !disk.has_quota() {
            let overdrawn = disk.overdrawn_bytes();
            let state = self.lock();
            // More room than evicting everything would give is of no use, here and below.
            let bytes = overdrawn.min(state.ledger.available(account.node));
            return free_without_writing(state, account.node, bytes, disk);
        }
        if disk.quota_left() >= self.disk_headroom(disk) {
            return Ok(());
        }
        let limiting_accounts =
            Vec::from_iter(self.lock().table_limits.0.values().map(|limit| limit.account.clone()));
        limiting_accounts.iter().try_for_each(|limiting| {
            let state = self.lock();
            let limit = state.ledger.free_bytes(limiting.node).limit;
            let headroom = Sizing(limit).headroom(disk.live_bytes());
            let useful = headroom.min(state.ledger.available(limiting.node));
            free_without_writing(
                state,
                limiting.node,
                useful.saturating_sub(disk.quota_left()),
                disk,
            )
        })
    }

    /// The headroom of the whole store.
    pub(crate) fn disk_headroom(&self, disk: &Disk) -> usize {
        self.sizing().headroom(disk.live_bytes())
    }

    /// Whether what is left of the disk is no more than the headroom.
    pub fn is_disk_nearly_full(&self) -> bool {
        self.disk.as_ref().is_some_and(|disk| !disk.has_room_for(self.disk_headroom(disk)))
    }
}

/// Evicts until `bytes` are free below `node`. It writes nothing, since that would only trade room
/// on the disk for room in memory.
fn free_without_writing(
    state: PoolGuard<'_>,
    node: NodeId,
    bytes: usize,
    disk: &Disk,
) -> Result<()> {
    if bytes == 0 {
        return Ok(());
    }
    let request = Request::free_room(node, bytes, Terms::QUIET).without_writes();
    state.acquire(request).map(drop).map_err(|_| disk.headroom_error())
}
