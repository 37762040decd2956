//! Accounts and reservations: the ledger as callers see it.

mod builder;
mod grow;
mod internal;
mod reservation;

pub(crate) use crate::budget::{Charge, Revocations};
pub use builder::AccountBuilder;
pub use reservation::Reservation;

use crate::budget::{AbortFuture, Holding, Kind, Usage};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{AccountInner, Chunk, ChunkBuilder, EvictionAction, Pool, Terms};
use std::fmt;
use std::sync::{Arc, atomic::Ordering::Relaxed};

/// A node in a store's ledger. Whatever it holds also counts against each account above it.
///
/// Clones are the same account. It leaves the ledger when its clones, children, chunks and
/// reservations are gone.
///
/// ```
/// use forebay::{MIB, Store};
///
/// let store = Store::builder().memory(64 * MIB).build()?;
/// let query = store.account().child("query-17").limit(8 * MIB).open()?;
/// let mut hash_table = query.reserve(6 * MIB)?;
/// assert!(hash_table.try_grow(4 * MIB).is_err());
/// assert_eq!(store.account().used(), 6 * MIB);
/// # Ok::<(), forebay::Error>(())
/// ```
#[derive(Clone)]
pub struct Account {
    inner: Arc<AccountInner>,
    /// How requests through this handle are treated. Every handle that a user gets has the default.
    terms: Terms,
}

impl Account {
    fn new(inner: Arc<AccountInner>) -> Self {
        Self { inner, terms: Terms::default() }
    }

    pub(crate) fn root(pool: &Arc<Pool>) -> Self {
        Self::new(Arc::new(AccountInner {
            budget: pool.root.clone(),
            pool: pool.clone(),
            keep: EvictionAction::Spill,
        }))
    }

    /// The same account, for chunks that are kept in another way.
    pub(crate) fn with_eviction_action(&self, keep: EvictionAction) -> Self {
        Self::new(Arc::new(AccountInner {
            budget: self.inner.budget.clone(),
            pool: self.inner.pool.clone(),
            keep,
        }))
        .on_terms(self.terms)
    }

    /// Whether anything but this handle holds the account, or is charged to it.
    pub(crate) fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.inner) > 1 || self.inner.budget.is_shared()
    }

    pub(crate) fn check_same_store(&self, other: &Self) -> Result<()> {
        if Arc::ptr_eq(&self.inner.pool, &other.inner.pool) {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::ForeignHandle,
            format!("account {} belongs to another store", other.path()),
        ))
    }

    /// Starts an account below this one. The name is for reports, and need not be unique.
    pub fn child(&self, name: impl Into<String>) -> AccountBuilder<'_> {
        AccountBuilder::new(self, name.into())
    }

    /// The names from below the store down to this account, joined by `/`.
    pub fn path(&self) -> String {
        self.inner.budget.path()
    }

    /// Bytes charged to this account and those below it.
    pub fn used(&self) -> usize {
        self.inner.budget.used()
    }

    /// The most that [`used`](Self::used) has been.
    pub fn peak(&self) -> usize {
        self.inner.budget.peak()
    }

    /// The tightest limit on this account or any above it.
    pub fn limit(&self) -> usize {
        self.inner.budget.room().limit
    }

    /// What its total limit and those above it would have left if all chunks that can be evicted
    /// were. An operator can use it to spill before others are refused. It promises nothing, since
    /// some of those chunks may be pinned. Costs one visit to the ledger.
    ///
    /// ```
    /// use forebay::{MIB, Store};
    ///
    /// let store = Store::builder().memory(64 * MIB).build()?;
    /// let query = store.account().child("query").limit(32 * MIB).open()?;
    /// let _elsewhere = store.account().reserve(40 * MIB)?;
    /// let _evictable = store.account().chunk_from(&vec![0; 10 * MIB])?;
    /// assert_eq!(query.available().div_ceil(MIB), 24);
    /// # Ok::<(), forebay::Error>(())
    /// ```
    pub fn available(&self) -> usize {
        self.inner.budget.available()
    }

    /// This account and all below it, at one moment. Costs a pass over the store's accounts.
    pub fn usage(&self) -> Usage {
        self.inner.budget.usage()
    }

    /// Changes the limit on this account's total; `usize::MAX` is none.
    ///
    /// Lowering it evicts chunks, blocking on the disk, and starts revocation. What is left above
    /// it is an overdraft. Guarantees that were given still hold.
    pub fn set_limit(&self, bytes: usize) {
        let AccountInner { budget, pool, .. } = &*self.inner;
        if budget.id() == pool.root.id() {
            pool.limit.store(bytes.min(isize::MAX as usize), Relaxed);
        }
        budget.set_limit(None, bytes);
        let _ = self.inner.evict_for(|| budget.fits(0));
        pool.heap.trim(budget.room().root);
    }

    /// Changes the limit on user memory in this account and those below it.
    pub fn set_user_limit(&self, bytes: usize) {
        self.inner.budget.set_limit(Some(Kind::User), bytes);
    }

    /// Changes the limit on their revocable memory. Lowering it starts revocation.
    pub fn set_revocable_limit(&self, bytes: usize) {
        self.inner.budget.set_limit(Some(Kind::Revocable), bytes);
    }

    /// Changes the limit on their reservations with this tag.
    pub fn set_tag_limit(&self, tag: &str, bytes: usize) {
        self.inner.budget.set_tag_limit(tag, bytes);
    }

    /// Fails every grow in this account and those below it from now on, with `reason`, and wakes
    /// those that wait. What they hold is theirs to free.
    pub fn abort(&self, reason: &str) {
        self.inner.budget.abort(reason);
    }

    /// Fails with the reason if this account or one above it has been aborted.
    pub fn check_aborted(&self) -> Result<()> {
        self.inner.budget.aborted().map_or(Ok(()), Err)
    }

    /// Waits until this account or one above it is aborted, and gives the error with the reason.
    ///
    /// An abort fails only the calls that ask for memory. Race work that may ask for none against
    /// this future, so that it ends too. Each poll costs one visit to the ledger.
    ///
    /// ```
    /// let store = forebay::Store::builder().build()?;
    /// let query = store.account().child("query").open()?;
    /// let aborted = query.until_aborted();
    /// query.abort("it took too long");
    /// let error = futures_lite::future::block_on(aborted);
    /// assert!(error.to_string().contains("it took too long"));
    /// # Ok::<(), forebay::Error>(())
    /// ```
    pub fn until_aborted(&self) -> impl Future<Output = Error> + Send + Unpin + use<> {
        AbortFuture::new(&self.inner.budget)
    }

    /// Drops this handle, and fails with [`ErrorKind::Leak`] if the account still holds bytes.
    /// The message lists them by path and tag. They stay charged until their holders drop, and
    /// clones of the account stay usable.
    ///
    /// Data that was freed while another thread was writing, loading or reporting on it is refunded
    /// when that ends, so this may block on the disk.
    pub fn close(self) -> Result<()> {
        if self.used() > 0 {
            self.inner.pool.in_flight.wait_for_earlier(|| self.used() == 0);
        }
        self.inner.budget.leak().map_or(Ok(()), Err)
    }

    /// An empty reservation. The tag says what it is for in reports, and can have a limit.
    pub fn reservation(&self, kind: Kind, tag: &str) -> Reservation {
        Reservation { holding: Holding::new(&self.inner.budget, kind, tag), account: self.clone() }
    }

    /// Charges `bytes` of untagged user memory, which the caller allocates itself.
    /// Costs and fails as [`Reservation::try_grow`] does.
    pub fn reserve(&self, bytes: usize) -> Result<Reservation> {
        let mut reservation = self.reservation(Kind::User, "");
        self.terms.run(|| reservation.set_bytes(bytes)).map(|()| reservation)
    }

    /// Charges `bytes` for memory that has been allocated already.
    /// Costs and overdraws as [`Reservation::force_grow`] does.
    pub fn force_reserve(&self, bytes: usize) -> Reservation {
        let mut reservation = self.reservation(Kind::User, "");
        reservation.force_grow(bytes);
        reservation
    }

    /// Starts a chunk, with room for `capacity` bytes before it has to grow.
    ///
    /// May spill other chunks, and block on that. Fails if the budget has no room.
    pub fn chunk_builder(&self, capacity: usize) -> Result<ChunkBuilder> {
        self.terms.run(|| ChunkBuilder::new(&self.inner, capacity, self.terms))
    }

    /// Copies `bytes` into a chunk. Costs and fails as [`chunk_builder`](Self::chunk_builder) does.
    pub fn chunk_from(&self, bytes: &[u8]) -> Result<Chunk> {
        let mut builder = self.chunk_builder(bytes.len())?;
        builder.extend_from_slice(bytes)?;
        Ok(builder.seal())
    }

    /// Spills every unpinned chunk of this account and those below it now, blocking on the disk.
    ///
    /// Pressure does this by itself; call it to make room ahead of time. Droppable partitions are
    /// dropped, and memory-only ones stay. Fails if a write does, and then every chunk is still readable.
    pub fn spill(&self) -> Result<()> {
        self.inner.spill_all()
    }
}

impl fmt::Debug for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Account").field("path", &self.path()).field("used", &self.used()).finish()
    }
}
