//! What the rest of the crate asks of an account.
//!
//! The layers above get all their memory through these calls and the public ones, and never see
//! the pool or the ledger behind them.

use super::{Account, Charge};
use crate::budget::{Census, MemoryUse, NodeId};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{
    AccountInner, ActiveWriter, ChunkBuilder, EvictionAction, Forgetter, ForgetterListing,
    HeadroomClaim, IdleHolder, IdleListing, IndexListing, IndexPageReader, IndexPageWriter,
    PageSource, PageableNode, Pausable, Pool, ReadAheadWindow, Reporting, Request, SpilledList,
    Stepper, StoreLoans, Terms, Urgency,
};
use std::sync::{Arc, Weak, atomic::Ordering::Relaxed};

impl Account {
    pub(crate) fn root(pool: &Arc<Pool>) -> Self {
        Self::new(AccountInner::root(pool))
    }

    /// The same account, for chunks that are evicted in another way.
    pub(crate) fn with_eviction_action(&self, action: EvictionAction) -> Self {
        Self { inner: self.inner.with_eviction_action(action), terms: self.terms }
    }

    /// Whether anything but this handle holds the account, or is charged to it.
    pub(crate) fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.inner) > 1
    }

    pub(crate) fn check_same_store(&self, other: &Self) -> Result<()> {
        if Arc::ptr_eq(&self.inner.pool, &other.inner.pool) {
            return Ok(());
        }
        let message = format!("account {} belongs to another store", other.path());
        Err(Error::new(ErrorKind::ForeignHandle, message))
    }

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
        Charge::empty(&self.inner)
    }

    /// An empty list, for chunks of this account that have spilled.
    pub(crate) fn spilled_list(&self) -> SpilledList {
        SpilledList::new(&self.inner)
    }

    /// A new page, for a node of an index whose heap and chunks are this account's.
    pub(crate) fn index_page_writer(&self) -> IndexPageWriter {
        IndexPageWriter::new(&self.inner)
    }

    /// The account that a page was written for.
    pub(crate) fn of_index_page(page: &IndexPageReader) -> Self {
        Self::new(page.account().clone())
    }

    /// Offers such a node, of about `bytes`, to be paged out while the listing lives.
    pub(crate) fn list_index_node(
        &self,
        node: Weak<dyn PageableNode>,
        bytes: usize,
    ) -> IndexListing {
        IndexListing::new(&self.inner, node, bytes)
    }

    /// Fails if the indexes of datasets have taken the room that reading needs, and cannot spill.
    pub(crate) fn check_room_left_by_index(&self) -> Result<()> {
        self.inner.check_room_left_by_index(self.terms)
    }

    /// Whether more of an index can be kept from paging out, for work that could as well be put off.
    pub(crate) fn has_room_to_hold_index(&self) -> bool {
        self.inner.has_room_to_hold_index()
    }

    /// Charges `bytes` for heap that Forebay itself holds. May evict, and block on the disk.
    pub(crate) fn charge(&self, bytes: usize) -> Result<Charge> {
        let mut charge = self.empty_charge();
        charge.grow_to(bytes, self.terms).map(|()| charge)
    }

    /// Grows or shrinks a charge of this account to `bytes`. On failure it is unchanged.
    pub(crate) fn resize_charge(&self, charge: &mut Charge, bytes: usize) -> Result<()> {
        charge.shrink_to(bytes);
        charge.grow_to(bytes, self.terms)
    }

    /// Grows a charge of this account to at least `bytes`. On failure it is unchanged.
    pub(crate) fn grow_charge(&self, charge: &mut Charge, bytes: usize) -> Result<()> {
        charge.grow_to(bytes, self.terms)
    }

    /// The store's pages, for working memory that the caller charges itself.
    pub(crate) fn page_source(&self) -> PageSource {
        PageSource::of(&self.inner.pool)
    }

    /// As [`grow_charge`](Self::grow_charge), for a caller that does as well without. It only evicts.
    pub(crate) fn grow_charge_if_spare(&self, charge: &mut Charge, bytes: usize) -> Result<()> {
        charge.grow_if_spare(bytes, self.terms)
    }

    /// What a chunk of `len` bytes is charged while it is built.
    pub(crate) fn cost_of_chunk(&self, len: usize) -> usize {
        ChunkBuilder::cost(&self.inner, len)
    }

    /// Starts a chunk that is paid for out of `spare_bytes` of a charge of this account. It never
    /// blocks, and fails if those are too few.
    pub(crate) fn chunk_builder_paid_from(
        &self,
        charge: &mut Charge,
        spare_bytes: usize,
        capacity: usize,
    ) -> Result<ChunkBuilder> {
        if self.cost_of_chunk(capacity) > spare_bytes.min(charge.bytes()) {
            return Err(Error::new(ErrorKind::OutOfMemory, "too little was set aside for a chunk"));
        }
        ChunkBuilder::paid_from(charge, &self.inner, capacity, self.terms)
    }

    /// Has `work` take turns with the store's other scans and writers. Its memory is charged to this
    /// account and to `other`, and its final refusals are reported on this handle's terms.
    pub(crate) fn stepper<T: Pausable>(&self, work: T, other: &Self) -> Stepper<T> {
        Stepper::new(work, [self.inner.clone(), other.inner.clone()], self.terms)
    }

    /// Runs `work` as one step, which holds nothing once it ends, and may be run again after a refusal.
    /// It must ask for memory through the handle that it is given.
    pub(crate) fn in_one_step<R>(&self, mut work: impl FnMut(&Self) -> Result<R>) -> Result<R> {
        let quiet = self.reporting(Reporting::Never);
        self.stepper((), self).step_blocking(|(), _| work(&quiet))
    }

    /// Whether the store has ever had a scan or a table's writer.
    pub(crate) fn has_had_steps(&self) -> bool {
        self.inner.pool.has_had_steps.load(Relaxed)
    }

    /// Lets requests answer for `holder`, whose memory counts in every limit that this account's does.
    pub(crate) fn list_idle_holder(&self, holder: Arc<dyn IdleHolder>) -> IdleListing {
        IdleListing::new(holder, &self.inner)
    }

    /// Has `forgetter` asked whenever this account's forgettable chunks are in the way.
    pub(crate) fn list_forgetter(&self, forgetter: Arc<dyn Forgetter>) -> ForgetterListing {
        ForgetterListing::new(forgetter, &self.inner)
    }

    /// Asks holders of revocable memory for enough that `bytes` would be available. It does not wait.
    pub(crate) fn revoke_until_available(&self, bytes: usize) {
        self.lock().ledger.revoke_until_available(self.node(), bytes);
    }

    /// As [`limit`](Self::limit), but as if none of the budget were withheld. What counts as too large
    /// follows this, so that it does not change with the rest of the process.
    pub(crate) fn highest_limit(&self) -> usize {
        self.lock().ledger.highest_limit_on_path(self.node())
    }

    /// Fails with `TooLarge` if `bytes` are above a limit by themselves.
    pub(crate) fn check_size(&self, bytes: usize) -> Result<()> {
        self.inner.pool.check_size(self.node(), bytes, self.terms)
    }

    /// Changes what this account has prepaid. It may evict for that, but it neither revokes nor
    /// waits, and a refusal is not reported.
    pub(crate) fn try_set_prepaid(&self, bytes: usize) -> Result<()> {
        let memory_use = MemoryUse::Guarantee { prepaid: bytes };
        let request = Request::new(&self.inner, memory_use, bytes, self.terms);
        self.lock().acquire(request.with_urgency(Urgency::Optional)).map(drop)
    }

    /// As [`try_set_prepaid`](Self::try_set_prepaid), but it also revokes, and waits for the holders'
    /// answers for up to the store's patience.
    pub(crate) fn set_prepaid(&self, bytes: usize) -> Result<()> {
        let memory_use = MemoryUse::Guarantee { prepaid: bytes };
        let request = Request::new(&self.inner, memory_use, bytes, Terms::QUIET);
        self.lock().acquire(request.with_urgency(Urgency::Needed)).map(drop)
    }

    /// The error of a caller that cannot go on without `bytes`, and can say why better than the
    /// ledger. It is reported as any other refusal is.
    pub(crate) fn refusal(&self, kind: ErrorKind, bytes: usize, message: String) -> Error {
        self.inner.pool.refusal(self.node(), bytes, self.terms, Error::new(kind, message))
    }

    /// What becomes of the chunks that are made through this handle when their memory is needed.
    pub(crate) fn eviction_action(&self) -> EvictionAction {
        self.inner.eviction_action
    }

    /// This account's node in the ledger, and those above it.
    pub(crate) fn nodes_on_path(&self) -> impl Iterator<Item = NodeId> {
        self.inner.nodes_on_path()
    }

    /// The clock by which the eviction policy dates each use of a chunk.
    pub(crate) fn eviction_clock(&self) -> u64 {
        self.inner.pool.eviction_clock()
    }

    /// Whether `address` is in the store's own pages, and so not on the heap.
    pub(crate) fn is_pool_address(&self, address: usize) -> bool {
        self.lock().contains_address(address)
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
        HeadroomClaim::new(&self.inner)
    }

    /// Whether `bytes` of new chunks could leave memory for the disk at this moment.
    pub(crate) fn can_spill(&self, bytes: usize) -> bool {
        self.eviction_action() != EvictionAction::StayInMemory
            && self.inner.pool.disk.as_ref().is_some_and(|disk| disk.has_room_for(bytes))
    }

    /// Whether what is left of the disk is no more than the headroom.
    pub(crate) fn is_disk_nearly_full(&self) -> bool {
        self.inner.pool.is_disk_nearly_full()
    }

    /// This account and some of those below it, all at one moment.
    pub(crate) fn census<'a>(&self, accounts: impl Iterator<Item = &'a Self>) -> Census {
        let nodes = Vec::from_iter(accounts.map(Self::node));
        self.lock().ledger.census(self.node(), &nodes)
    }

    /// Ends this account's minimum, and guarantees a sibling `bytes` more than it holds, in one step.
    pub(crate) fn pass_minimum(&self, sibling: &Self, bytes: usize) {
        self.lock().ledger.pass_minimum(self.node(), sibling.node(), bytes);
    }

    /// Moves the simulation's clock to the first timer and fires it. Returns whether there was one.
    #[cfg(test)]
    pub(crate) fn skip_to_next_timer(&self) -> bool {
        let mut state = self.lock();
        let Some(due) = state.ledger.next_timer() else { return false };
        crate::machine::pass(due.saturating_duration_since(crate::sync::now()));
        state.ledger.fire_timers(due);
        true
    }

    /// The disk space that only pages on the disk know of.
    #[cfg(test)]
    pub(crate) fn indexed_disk_bytes(&self) -> u64 {
        self.inner.pool.disk.as_ref().map_or(0, |disk| disk.indexed_bytes())
    }

    /// Checks the pool's running counts, and gives what the ledger should call evictable.
    #[cfg(test)]
    pub(crate) fn recount(&self) -> usize {
        self.inner.pool.recount()
    }
}
