//! Reservations for memory that their caller has already touched.
//!
//! Engines often build something, measure it, and only then reserve for it. Until that reservation is
//! granted its memory counts as outside, and has lowered the store's limit. Charging it against that
//! lower limit would count it twice, and refuse what fits both the budget and the container.
//!
//! Nothing tells such a request from one for memory that is still to come. So just before a caller's
//! reservation is refused, it gets the benefit of the doubt if this process has that much resident
//! outside its stores, and if the container would keep its margin were that the same memory. The limit
//! then rises at once to where the next reading would put it. A process limit that the user has stated
//! allows no such doubt, and neither does revocable memory, whose holder can spill instead.

use super::allowance::Allowance;
use crate::budget::{Cause, Kind, MemoryUse, ROOT, Shortfall};
use crate::pool::guard::PoolGuard;
use crate::pool::request::Request;
use crate::pool::shared::Pool;
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// The stores of this process that watch a limit. No other lock is taken under this one.
static WATCHING_STORES: Mutex<Vec<Weak<Pool>>> = Mutex::new(Vec::new());

pub(super) fn register(pool: &Arc<Pool>) {
    let mut stores = WATCHING_STORES.lock().unwrap_or_else(PoisonError::into_inner);
    stores.retain(|store| store.strong_count() > 0);
    stores.push(Arc::downgrade(pool));
}

/// What those stores hold together. No store's lock may be held.
fn bytes_in_stores() -> usize {
    let stores = WATCHING_STORES.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let bytes = stores.iter().filter_map(Weak::upgrade).map(|pool| pool.lock().own_bytes());
    bytes.fold(0, usize::saturating_add)
}

impl PoolGuard<'_> {
    /// Whether it is the withheld part of the budget that is about to have a reservation refused.
    pub(in crate::pool) fn may_count_twice(&self, request: &Request, shortfall: Shortfall) -> bool {
        let MemoryUse::Reservation(holder) = request.memory_use else { return false };
        shortfall.node == ROOT
            && shortfall.cause == Cause::Unevictable
            && self.ledger.store_limit() < self.ledger.budget()
            && self.ledger.kind_of(holder) != Kind::Revocable
    }

    /// Raises the limit for a reservation of `bytes`, if they may be resident already and it then
    /// fits. Releases the lock meanwhile.
    #[cold]
    pub(in crate::pool) fn allow_for_touched(mut self, bytes: usize) -> Self {
        let gauges = self.watch_mut().gauges.clone();
        let (mut state, may_be_touched) = self.unlocked(|| {
            let in_stores = bytes_in_stores();
            gauges.iter().all(|gauge| gauge.host_bytes(in_stores).is_some_and(|it| it >= bytes))
        });
        let budget = state.ledger.budget();
        let needed = state.ledger.store_amount().unevictable.saturating_add(bytes);
        let once_granted = |it: &Allowance| it.with_claimed(bytes).room();
        let room = state.watch_mut().allowances.iter().flatten().map(once_granted).min();
        let limit = room.unwrap_or(0).min(budget);
        if may_be_touched && limit >= needed.max(state.ledger.store_limit()) {
            state.move_limit(budget, limit);
        }
        state
    }
}
