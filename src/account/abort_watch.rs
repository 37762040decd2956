//! Noticing an abort cheaply enough to look for one at every row.
//!
//! Whether an account has been aborted is known only under the store's lock. So the store also counts
//! its aborts, and a watch goes to the ledger only when that count has changed.

use super::Account;
use crate::error::Result;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(crate) struct AbortWatch {
    account: Account,
    /// The store's count at a moment when the account had not been aborted. It starts at zero, which
    /// is right if the count still is. It is atomic only so that a check needs no `&mut`.
    aborts_seen: AtomicUsize,
}

impl AbortWatch {
    pub fn new(account: &Account) -> Self {
        Self { account: account.clone(), aborts_seen: AtomicUsize::new(0) }
    }

    /// As [`Account::check_aborted`], usually at the cost of one atomic load.
    #[inline]
    pub fn check(&self) -> Result<()> {
        // Relaxed is enough: the count rises under the lock, which we take to learn what it means.
        let aborts = self.account.inner.pool.aborts.load(Relaxed);
        if aborts == self.aborts_seen.load(Relaxed) { Ok(()) } else { self.ask_ledger(aborts) }
    }

    #[cold]
    fn ask_ledger(&self, aborts: usize) -> Result<()> {
        self.account.check_aborted()?;
        self.aborts_seen.store(aborts, Relaxed);
        Ok(())
    }
}
