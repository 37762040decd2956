//! Bytes of Forebay's own heap, on the ledger.

use super::account::AccountInner;
use super::guard::PoolGuard;
use super::request::{Request, Terms, Urgency};
use crate::budget::{Amount, Levels, MemoryUse};
use crate::error::Result;
use std::sync::Arc;

/// Unevictable bytes that are charged to an account until this drops. It pays for what the crate
/// keeps on the heap: an index, a scan's scratch, a writer's staged rows.
///
/// Each change takes the store's lock once.
pub(crate) struct Charge {
    account: Arc<AccountInner>,
    bytes: usize,
}

impl Charge {
    pub fn empty(account: &Arc<AccountInner>) -> Self {
        Self { account: account.clone(), bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Grows to at least `bytes`. May evict, and block on the disk. On failure it is unchanged.
    #[inline]
    pub fn grow_to(&mut self, bytes: usize, terms: Terms) -> Result<()> {
        self.grow_by_request(bytes, terms, |request| request)
    }

    /// As [`grow_to`](Self::grow_to), for memory that is [optional](Urgency::Optional).
    pub fn grow_if_spare(&mut self, bytes: usize, terms: Terms) -> Result<()> {
        self.grow_by_request(bytes, terms, |request| request.with_urgency(Urgency::Optional))
    }

    #[inline]
    fn grow_by_request(
        &mut self,
        bytes: usize,
        terms: Terms,
        adjust: impl FnOnce(Request) -> Request,
    ) -> Result<()> {
        if bytes > self.bytes {
            let more = bytes - self.bytes;
            let request = Request::new(&self.account, MemoryUse::Unevictable, more, terms);
            let state = self.account.pool.lock();
            if terms.may_overdraw() {
                self.bytes += state.acquire_or_overdraw(request).1;
            } else {
                state.acquire(adjust(request))?;
                self.bytes = bytes;
            }
        }
        Ok(())
    }

    /// Counts `bytes` whatever the limits say, for heap that takes the place of more that has just gone.
    pub fn grow_unchecked(&mut self, bytes: usize) {
        let mut state = self.account.pool.lock();
        state.ledger.charge(self.account.node, Levels::All, Amount::unevictable(bytes));
        state.fit_idle_pages_to_room();
        self.bytes += bytes;
    }

    /// Takes over the bytes of another charge of the same account.
    pub fn absorb(&mut self, mut other: Self) {
        debug_assert!(self.account.node == other.account.node);
        self.bytes += std::mem::take(&mut other.bytes);
    }

    /// Moves some of its bytes to a new charge.
    pub(super) fn split_off(&mut self, bytes: usize) -> Self {
        self.bytes = self.bytes.checked_sub(bytes).expect("it has that many");
        Self { account: self.account.clone(), bytes }
    }

    /// Refunds `bytes` under a lock that the caller holds, and can so charge them again for another use.
    pub(super) fn refund_locked(&mut self, state: &mut PoolGuard<'_>, bytes: usize) {
        self.bytes -= bytes;
        state.ledger.refund(self.account.node, Levels::All, Amount::unevictable(bytes));
    }

    /// Refunds whatever it has above `bytes`.
    #[inline]
    pub fn shrink_to(&mut self, bytes: usize) {
        if bytes < self.bytes {
            let excess = Amount::unevictable(self.bytes - bytes);
            self.bytes = bytes;
            self.account.pool.lock().ledger.refund(self.account.node, Levels::All, excess);
        }
    }
}

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
