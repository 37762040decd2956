//! Bytes of Forebay's own heap, on the ledger.

use super::account::AccountInner;
use super::request::{Request, Terms};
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
        if bytes > self.bytes {
            let more = bytes - self.bytes;
            let request = Request::new(&self.account, MemoryUse::Unevictable, more, terms);
            self.account.pool.lock().acquire(request)?;
            self.bytes = bytes;
        }
        Ok(())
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
