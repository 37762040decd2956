//! Accounts and reservations: the ledger as callers see it.
//!
//! An [`Account`] is a handle on one node of the store's ledger, and a [`Reservation`] is some bytes
//! on it. Nothing here keeps state of its own. A call takes the store's lock and reads the ledger, or
//! states a request and leaves the rest to the pool's `acquire`. The exception is a reservation's
//! small grows and shrinks, which take no lock.

mod abort;
mod abort_watch;
mod async_calls;
mod builder;
mod internal;
mod reservation;
mod revocations;

pub(crate) use crate::pool::Charge;
pub(crate) use abort::AbortFuture;
pub(crate) use abort_watch::AbortWatch;
pub use builder::AccountBuilder;
pub use reservation::{Reservation, SlackHandle};
pub use revocations::Revocations;

use crate::budget::{Kind, NodeId, Usage};
use crate::error::{Error, Result};
use crate::pool::{AccountInner, Chunk, ChunkBuilder, PoolGuard, Terms};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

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

    #[inline]
    fn lock(&self) -> PoolGuard<'_> {
        self.inner.pool.lock()
    }

    #[inline]
    fn node(&self) -> NodeId {
        self.inner.node
    }

    /// Starts an account below this one. The name is for reports, and need not be unique.
    pub fn child(&self, name: impl Into<String>) -> AccountBuilder<'_> {
        AccountBuilder::new(self, name.into())
    }

    /// The same account, through a handle on which work waits its turn instead of being refused.
    ///
    /// A [buffer](crate::buffer#admission) that is made with this handle, or a child with a guarantee,
    /// blocks until its minimum can be set aside, whoever holds the memory. After `timeout` it fails
    /// with [`OutOfMemory`](crate::ErrorKind::OutOfMemory), and `Duration::MAX` is no timeout. An
    /// abort ends the wait, and a minimum that is above a limit fails at once.
    ///
    /// [`admit_async`](Self::admit_async) and [`AccountBuilder::open_async`] wait without a thread.
    ///
    /// Wait only for memory that other threads will give back. Waiters are admitted as they fit, so a
    /// small one can overtake a large one.
    ///
    /// ```
    /// use forebay::buffer::{Records, Shuffle};
    /// use std::time::Duration;
    ///
    /// let store = forebay::Store::builder().memory(16 * forebay::MIB).build()?;
    /// let rival = store.account().reserve(15 * forebay::MIB)?;
    /// assert!(Shuffle::<Records>::new(store.account(), (), 8).is_err());
    ///
    /// std::thread::spawn(move || drop(rival));
    /// let patient = store.account().with_admission_timeout(Duration::from_secs(60));
    /// let shuffle = Shuffle::<Records>::new(&patient, (), 8)?;
    /// # Ok::<(), forebay::Error>(())
    /// ```
    pub fn with_admission_timeout(&self, timeout: Duration) -> Self {
        Self { inner: self.inner.with_admission_timeout(timeout), terms: self.terms }
    }

    /// The names from below the store down to this account, joined by `/`.
    pub fn path(&self) -> String {
        self.lock().ledger.path_name(self.node())
    }

    /// Bytes charged to this account and those below it.
    pub fn used(&self) -> usize {
        self.lock().ledger.used(self.node())
    }

    /// The most that [`used`](Self::used) has been.
    pub fn peak(&self) -> usize {
        self.lock().ledger.peak(self.node())
    }

    /// The tightest limit on this account or any above it. Takes no lock.
    pub fn limit(&self) -> usize {
        self.inner.limit()
    }

    /// What its total limit and those above it would have left if all chunks that can be evicted
    /// were. That includes what it, or an account above it, has not used of a [minimum](AccountBuilder::minimum).
    /// An operator can use it to spill before others are refused. It promises nothing, since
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
    ///
    /// let guaranteed = store.account().child("guaranteed").minimum(20 * MIB).open()?;
    /// assert_eq!([&query, &guaranteed].map(|it| it.available().div_ceil(MIB)), [4, 24]);
    /// # Ok::<(), forebay::Error>(())
    /// ```
    pub fn available(&self) -> usize {
        self.lock().ledger.available_with_minimums(self.node())
    }

    /// This account and all below it, at one moment. Costs a pass over those accounts.
    pub fn usage(&self) -> Usage {
        self.lock().ledger.usage(self.node())
    }

    /// Changes the limit on this account's total; `usize::MAX` is none.
    ///
    /// Lowering it evicts chunks, blocking on the disk, and starts revocation. What is left above
    /// it is an overdraft. Guarantees that were given still hold.
    pub fn set_limit(&self, bytes: usize) {
        self.inner.set_limit(bytes);
    }

    /// Lowers the account's [minimum](AccountBuilder::minimum), or what it has prepaid, to at most `bytes`. What it
    /// holds stays. Zero ends the guarantee, as for work that is over while something keeps its account open.
    ///
    /// ```
    /// use forebay::{MIB, Store};
    ///
    /// let store = Store::builder().memory(16 * MIB).build()?;
    /// let query = store.account().child("query").minimum(12 * MIB).open()?;
    /// assert!(store.account().reserve(8 * MIB).is_err());
    /// query.lower_guarantee(4 * MIB);
    /// store.account().reserve(8 * MIB)?;
    /// # Ok::<(), forebay::Error>(())
    /// ```
    pub fn lower_guarantee(&self, bytes: usize) {
        self.lock().ledger.lower_guarantee(self.node(), bytes);
    }

    /// Says that you have freed so many bytes of heap that a reservation had paid for.
    ///
    /// glibc keeps such memory resident, while the store lends the same bytes to another. So whenever the
    /// freed bytes add up to 1/64 of the store's limit, this returns the process's free heap to the system,
    /// which takes a few milliseconds. While the whole process is about within that limit, it is put off for up
    /// to half a second. Call it on the thread that had that heap, before you shrink the reservation.
    pub fn note_freed_heap(&self, bytes: usize) {
        self.page_source().note_freed_heap(bytes);
    }

    /// Changes the limit on user memory in this account and those below it.
    pub fn set_user_limit(&self, bytes: usize) {
        self.lock().ledger.set_limit(self.node(), Some(Kind::User), bytes);
    }

    /// Changes the limit on their revocable memory. Lowering it starts revocation.
    pub fn set_revocable_limit(&self, bytes: usize) {
        self.lock().ledger.set_limit(self.node(), Some(Kind::Revocable), bytes);
    }

    /// Changes the limit on their reservations with this tag.
    pub fn set_tag_limit(&self, tag: &str, bytes: usize) {
        self.lock().ledger.set_tag_limit(self.node(), tag, bytes);
    }

    /// Fails every grow in this account and those below it from now on, with `reason`, and wakes
    /// those that wait. What they hold is theirs to free.
    pub fn abort(&self, reason: &str) {
        let mut state = self.lock();
        state.ledger.abort(self.node(), reason);
        self.inner.pool.aborts.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    }

    /// Checks that neither this account nor one above it has been aborted.
    ///
    /// # Errors
    ///
    /// [`Aborted`](crate::ErrorKind::Aborted), with the reason, if one has.
    pub fn check_aborted(&self) -> Result<()> {
        self.lock().ledger.abort_error(self.node()).map_or(Ok(()), Err)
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
        AbortFuture::new(self)
    }

    /// Drops this handle, and checks that the account holds nothing.
    ///
    /// Data that was freed while another thread was writing, loading or reporting on it is refunded
    /// when that ends, so this may block on the disk.
    ///
    /// # Errors
    ///
    /// [`Leak`](crate::ErrorKind::Leak) if it still holds bytes. The message lists them by path and
    /// tag. They stay charged until their holders drop, and clones of the account stay usable.
    pub fn close(self) -> Result<()> {
        if self.used() > 0 {
            self.inner.pool.wait_for_earlier_work(self.node());
        }
        self.lock().ledger.leak(self.node()).map_or(Ok(()), Err)
    }

    /// An empty reservation. The tag says what it is for in reports, and can have a limit.
    pub fn reservation(&self, kind: Kind, tag: &str) -> Reservation {
        Reservation::new(self, kind, tag)
    }

    /// Charges `bytes` of untagged user memory, which the caller allocates itself.
    /// Costs as [`Reservation::try_grow`] does.
    ///
    /// # Errors
    ///
    /// As [`Reservation::try_grow`].
    pub fn reserve(&self, bytes: usize) -> Result<Reservation> {
        let mut reservation = self.reservation(Kind::User, "");
        reservation.set_bytes(bytes).map(|()| reservation)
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
    /// May spill other chunks, and block on that. If revocable memory is in the way, it waits for
    /// that for up to the store's [patience](crate::StoreBuilder::revocation_patience).
    ///
    /// # Errors
    ///
    /// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if no room can be made, or the store has as
    ///   many chunks as it can keep records of.
    /// - [`TooLarge`](crate::ErrorKind::TooLarge) if `capacity` is above a limit by itself.
    /// - [`DiskFull`](crate::ErrorKind::DiskFull) or [`Io`](crate::ErrorKind::Io) if the chunks in the
    ///   way cannot be written, or what is left must be kept for reading and deleting.
    #[inline]
    pub fn chunk_builder(&self, capacity: usize) -> Result<ChunkBuilder> {
        ChunkBuilder::new(&self.inner, capacity, self.terms)
    }

    /// Copies `bytes` into a chunk. Costs as [`chunk_builder`](Self::chunk_builder) does.
    ///
    /// # Errors
    ///
    /// As [`chunk_builder`](Self::chunk_builder).
    pub fn chunk_from(&self, bytes: &[u8]) -> Result<Chunk> {
        let mut builder = self.chunk_builder(bytes.len())?;
        builder.extend_from_slice(bytes)?;
        Ok(builder.seal())
    }

    /// Spills every unpinned chunk of this account and those below it now, blocking on the disk.
    ///
    /// Pressure does this by itself; call it to make room ahead of time. Droppable partitions are
    /// dropped, and memory-only ones stay.
    ///
    /// # Errors
    ///
    /// [`DiskFull`](crate::ErrorKind::DiskFull) or [`Io`](crate::ErrorKind::Io) if a write fails.
    /// Every chunk is then still readable.
    pub fn spill(&self) -> Result<()> {
        self.inner.pool.spill_all(self.node())
    }
}

impl fmt::Debug for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Account").field("path", &self.path()).field("used", &self.used()).finish()
    }
}
