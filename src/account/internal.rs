//! What the rest of the crate asks of an account.
//!
//! The layers above get all their memory through these calls and the public ones, and never see
//! the pool or the ledger behind them.

use super::{Account, Charge};
use crate::budget::Census;
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{
    ActiveWriter, EvictionAction, HeadroomClaim, ReadAheadWindow, Reporting, StoreLoans, Terms,
};

impl Account {
    pub(crate) fn terms(&self) -> Terms {
        self.terms
    }

    /// The same account, through a handle whose requests are made on `terms`.
    pub(crate) fn on_terms(&self, terms: Terms) -> Self {
        Self { inner: self.inner.clone(), terms }
    }

    /// The same account, for a caller that has another way to go on after some refusals.
    pub(crate) fn reporting(&self, reporting: Reporting) -> Self {
        self.on_terms(self.terms.reporting(reporting))
    }

    /// The same account, for deleting rows or rewriting segments, which must work on a full disk.
    pub(crate) fn for_reclaiming(&self) -> Self {
        self.on_terms(self.terms.for_reclaiming())
    }

    /// A charge of no bytes yet, for heap that will grow.
    pub(crate) fn empty_charge(&self) -> Charge {
        Charge::empty(&self.inner.budget)
    }

    /// Charges `bytes` for heap that Forebay itself holds. May evict, and block on the disk.
    pub(crate) fn charge(&self, bytes: usize) -> Result<Charge> {
        self.terms.run(|| self.inner.charge(bytes))
    }

    /// Grows or shrinks a charge of this account to `bytes`. On failure it is unchanged.
    pub(crate) fn resize_charge(&self, charge: &mut Charge, bytes: usize) -> Result<()> {
        self.terms.run(|| self.inner.resize(charge, bytes))
    }

    /// Grows a charge of this account to at least `bytes`. On failure it is unchanged.
    pub(crate) fn grow_charge(&self, charge: &mut Charge, bytes: usize) -> Result<()> {
        self.terms.run(|| self.inner.grow_to(charge, bytes))
    }

    /// Fails with `TooLarge` if `bytes` are above a limit by themselves.
    pub(crate) fn check_size(&self, bytes: usize) -> Result<()> {
        self.terms.run(|| self.inner.check_size(bytes))
    }

    /// Changes what this account has prepaid. It may evict for that, but it neither revokes nor
    /// waits, and a refusal is not reported.
    pub(crate) fn try_set_prepaid(&self, bytes: usize) -> Result<()> {
        let home = &self.inner;
        let room = home.evict_for(|| home.budget.try_guarantee(bytes, bytes));
        let room =
            room.map_err(|refused| crate::pool::tentatively(|| home.explain(bytes, refused)));
        room.map(|room| home.pool.heap.trim(room.root))
    }

    /// The error of a caller that cannot go on without `bytes`, and can say why better than the
    /// ledger. It is reported as any other refusal is.
    pub(crate) fn refusal(&self, kind: ErrorKind, _bytes: usize, message: String) -> Error {
        self.terms.run(|| self.inner.pool.refuse(Error::new(kind, message)))
    }

    /// What becomes of the chunks that are made through this handle when their memory is needed.
    pub(crate) fn eviction_action(&self) -> EvictionAction {
        self.inner.keep
    }

    /// Whether this account is the ledger's `node`, or below it.
    pub(crate) fn is_within(&self, node: usize) -> bool {
        self.inner.budget.is_within(node)
    }

    /// The clock by which the eviction policy dates each use of a chunk.
    pub(crate) fn eviction_clock(&self) -> u64 {
        self.inner.pool.now()
    }

    /// Whether `address` is in the store's own pages, and so not on the heap.
    pub(crate) fn is_pool_address(&self, address: usize) -> bool {
        self.inner.pool.heap.contains(address)
    }

    pub(crate) fn begin_writing(&self) -> ActiveWriter {
        ActiveWriter::begin(&self.inner.pool)
    }

    pub(crate) fn store_loans(&self) -> StoreLoans {
        StoreLoans::of(&self.inner.pool)
    }

    /// For a scan of this account's chunks, which uses about `step` bytes at a time.
    pub(crate) fn open_read_ahead_window(&self, step: usize) -> ReadAheadWindow {
        ReadAheadWindow::open(&self.inner, step)
    }

    /// Has the store keep room to delete from a table of this account, while the claim lives.
    pub(crate) fn claim_headroom(&self) -> Option<HeadroomClaim> {
        self.inner.claim_headroom()
    }

    /// Whether what is left of the disk is no more than the headroom.
    pub(crate) fn is_disk_nearly_full(&self) -> bool {
        self.inner.pool.is_disk_nearly_full()
    }

    /// This account and some of those below it, all at one moment.
    pub(crate) fn census<'a>(&self, accounts: impl Iterator<Item = &'a Self>) -> Census {
        self.inner.budget.census(accounts.map(|account| &account.inner.budget))
    }

    /// Ends this account's minimum, and guarantees a sibling `bytes` more than it holds, in one step.
    pub(crate) fn pass_minimum(&self, sibling: &Self, bytes: usize) {
        self.inner.budget.pass_minimum(&sibling.inner.budget, bytes);
    }

    pub(crate) fn wake_waiters(&self) {
        self.inner.budget.wake_waiters();
    }

    /// Checks the pool's running counts, and gives what the ledger should call evictable.
    #[cfg(test)]
    pub(crate) fn recount(&self) -> usize {
        self.inner.pool.recount()
    }
}
