//! Memory that the caller allocates, on the ledger.
//!
//! Each way to grow first tries the reservation's [slack](crate::budget), which takes no lock. If
//! that has too little, it makes one request of the pool, and the ways differ only in its urgency.

use super::{Account, Revocations};
use crate::budget::{HolderId, HolderSignals, Kind, MemoryUse};
use crate::error::Result;
use crate::pool::{Acquire, Request, Terms, Urgency};
use crate::sync::now;
use crossbeam_utils::CachePadded;
use std::sync::Arc;
use std::task::Poll;
use std::{fmt, time::Duration};

/// Bytes of one [kind](Kind) and tag, charged to an account for memory that the caller holds.
/// Dropping it refunds them.
///
/// Small grows and shrinks cost one atomic operation on a word of its own, even when the cache has
/// filled the budget. For that it keeps up to 64 KiB of *slack*, which counts as used and is taken
/// back before anything is refused or reported.
///
/// ```
/// use forebay::{Kind, MIB, Store};
///
/// let store = Store::builder().memory(16 * MIB).build()?;
/// let mut rows = store.account().reservation(Kind::Revocable, "rows");
/// rows.try_grow(15 * MIB)?;
/// if rows.is_revoked() {
///     // Spill the rows, and then:
///     rows.set_bytes(0)?;
/// }
/// assert_eq!(store.account().used(), 0);
/// # Ok::<(), forebay::Error>(())
/// ```
pub struct Reservation {
    account: Account,
    holder: HolderId,
    signals: Arc<CachePadded<HolderSignals>>,
}

impl Reservation {
    pub(super) fn new(account: &Account, kind: Kind, tag: &str) -> Self {
        let signals = Arc::<CachePadded<HolderSignals>>::default();
        let tag = tag.into();
        let holder = account.lock().ledger.add_holder(account.node(), kind, tag, signals.clone());
        Self { account: account.clone(), holder, signals }
    }

    /// The bytes held.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.signals.slack.held_bytes()
    }

    /// The account that they are charged to.
    pub fn account(&self) -> &Account {
        &self.account
    }

    /// What they are for.
    pub fn kind(&self) -> Kind {
        self.account.lock().ledger.kind_of(self.holder)
    }

    /// Holds `bytes` more.
    ///
    /// May spill chunks, and block on the disk for that, but never waits for another holder, nor
    /// takes what an earlier request is waiting for.
    ///
    /// # Errors
    ///
    /// On any error the reservation is unchanged.
    ///
    /// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if no room can be made. That starts
    ///   revocation, and the error [names the largest holders](crate::Error::memory_shortage).
    /// - [`TooLarge`](crate::ErrorKind::TooLarge) if `bytes` are above a limit by themselves.
    /// - [`DiskFull`](crate::ErrorKind::DiskFull) or [`Io`](crate::ErrorKind::Io) if the chunks in
    ///   the way cannot be written.
    /// - [`Aborted`](crate::ErrorKind::Aborted) if the account, or one above it, has been aborted.
    #[inline]
    pub fn try_grow(&mut self, bytes: usize) -> Result<()> {
        self.grow_with(bytes, self.account.terms, || Urgency::Immediate)
    }

    /// As [`try_grow`](Self::try_grow), for a holder that has another way to go on, such as to spill.
    /// A refusal is not final, so no [hook](crate::StoreBuilder::on_refusal) or event tells of it.
    ///
    /// # Errors
    ///
    /// As [`try_grow`](Self::try_grow).
    #[inline]
    pub fn try_grow_quietly(&mut self, bytes: usize) -> Result<()> {
        self.grow_with(bytes, Terms::QUIET, || Urgency::Immediate)
    }

    /// As [`try_grow`](Self::try_grow), for a holder whose work fails if it is refused. It also blocks for what gives way
    /// soon: until the scans and writers that are under way have paused, and while a holder of revocable memory owes an
    /// answer, for up to the store's [patience](crate::StoreBuilder::revocation_patience).
    ///
    /// # Errors
    ///
    /// Those of [`grow`](Self::grow).
    #[inline]
    pub fn grow_in_turn(&mut self, bytes: usize) -> Result<()> {
        self.grow_with(bytes, self.account.terms, || Urgency::Needed)
    }

    /// Holds `bytes` more, blocking for up to `timeout` until there is room. Waiters at one limit
    /// are served in the order that they came.
    ///
    /// # Errors
    ///
    /// Those of [`try_grow`](Self::try_grow). It gives `TooLarge` and `Aborted` without waiting, and
    /// the others at the deadline. It also ends with [`Revoked`](crate::ErrorKind::Revoked) if a
    /// reservation of this account is asked to give memory back: answer that, and grow again.
    pub fn grow(&mut self, bytes: usize, timeout: Duration) -> Result<()> {
        self.grow_with(bytes, self.account.terms, || needed_within(timeout))
    }

    /// As [`grow`](Self::grow), leaving the disk work to the store's threads. A store that has none
    /// does it in `poll`. Dropping the future loses nothing, and gives up its place.
    ///
    /// The future is woken when it can go on. While any future waits with a deadline, one more
    /// thread keeps the time for them all.
    ///
    /// # Errors
    ///
    /// As [`grow`](Self::grow).
    pub fn grow_async(
        &mut self,
        bytes: usize,
        timeout: Duration,
    ) -> impl Future<Output = Result<()>> + Send {
        let request = self.request(bytes, self.account.terms, needed_within(timeout));
        let Self { account, signals, .. } = &*self;
        let mut acquire = Acquire::new(&account.inner.pool, request);
        let mut is_first_poll = true;
        std::future::poll_fn(move |context| {
            if std::mem::take(&mut is_first_poll) && signals.slack.try_take(bytes) {
                return Poll::Ready(Ok(()));
            }
            acquire.poll(&account.inner, context.waker())
        })
    }

    /// Holds `bytes` more, for memory that has been allocated already.
    ///
    /// Where spilling cannot make room, usage passes the limit. That is an overdraft: it shows in
    /// [`Stats`](crate::Stats), and nothing more is granted under that limit until it is repaid.
    pub fn force_grow(&mut self, bytes: usize) {
        if !self.signals.slack.try_take(bytes) {
            let request = self.request(bytes, self.account.terms, Urgency::Immediate);
            self.account.lock().acquire_or_overdraw(request);
        }
    }

    #[inline]
    fn grow_with(
        &mut self,
        bytes: usize,
        terms: Terms,
        urgency: impl FnOnce() -> Urgency,
    ) -> Result<()> {
        if self.signals.slack.try_take(bytes) {
            Ok(())
        } else {
            self.acquire(bytes, terms, urgency())
        }
    }

    #[cold]
    fn acquire(&mut self, bytes: usize, terms: Terms, urgency: Urgency) -> Result<()> {
        self.account.lock().acquire(self.request(bytes, terms, urgency)).map(drop)
    }

    fn request(&self, bytes: usize, terms: Terms, urgency: Urgency) -> Request {
        Request::new(&self.account.inner, MemoryUse::Reservation(self.holder), bytes, terms)
            .with_urgency(urgency)
    }

    /// Refunds `bytes`, or all if it holds fewer.
    #[inline]
    pub fn shrink(&mut self, bytes: usize) {
        if bytes > 0 && !self.signals.slack.try_give(bytes) {
            self.shrink_on_ledger(bytes);
        }
    }

    #[cold]
    fn shrink_on_ledger(&mut self, bytes: usize) {
        self.account.lock().ledger.shrink(self.holder, bytes);
    }

    /// Shrinks to `bytes`, or grows to them as [`try_grow`](Self::try_grow) does.
    ///
    /// # Errors
    ///
    /// As [`try_grow`](Self::try_grow). Shrinking never fails.
    #[inline]
    pub fn set_bytes(&mut self, bytes: usize) -> Result<()> {
        self.set_bytes_on(bytes, self.account.terms)
    }

    /// As [`set_bytes`](Self::set_bytes), with the quiet refusal of `try_grow_quietly`.
    #[inline]
    pub(crate) fn set_bytes_quietly(&mut self, bytes: usize) -> Result<()> {
        self.set_bytes_on(bytes, Terms::QUIET)
    }

    /// As [`set_bytes_quietly`](Self::set_bytes_quietly), but it waits while a holder's answer is due,
    /// for up to the store's patience.
    pub(crate) fn set_bytes_patiently(&mut self, bytes: usize) -> Result<()> {
        self.shrink(self.bytes().saturating_sub(bytes));
        self.grow_with(bytes - self.bytes(), Terms::QUIET, || Urgency::Needed)
    }

    #[inline]
    fn set_bytes_on(&mut self, bytes: usize, terms: Terms) -> Result<()> {
        let held = self.bytes();
        if bytes > held {
            return self.grow_with(bytes - held, terms, || Urgency::Immediate);
        }
        self.shrink(held - bytes);
        Ok(())
    }

    /// Makes the bytes another kind, as when a spillable hash table starts to be probed. That
    /// answers any revocation.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if a limit on the new kind has no room.
    /// Nothing changes then.
    pub fn convert(&mut self, kind: Kind) -> Result<()> {
        let (account, bytes) = (&self.account, self.bytes());
        let mut state = account.lock();
        let Err(shortfall) = state.ledger.convert(self.holder, kind) else { return Ok(()) };
        let error = state.ledger.refusal(account.node(), bytes, shortfall, "the rest is held");
        drop(state);
        Err(account.inner.pool.refusal(account.node(), bytes, account.terms, error))
    }

    /// Whether it has been asked to give its revocable memory back. Costs one atomic load.
    ///
    /// The holder then spills on its own thread, shrinks, and calls
    /// [`answer_revocation`](Self::answer_revocation). Shrinking to nothing or dropping is an
    /// answer too. One that does not answer is passed over after a quarter of a second.
    #[inline]
    pub fn is_revoked(&self) -> bool {
        self.signals.is_revoked()
    }

    /// Reports that it has given back what it can, even if that is nothing.
    pub fn answer_revocation(&mut self) {
        self.account.lock().ledger.answer_revocation(self.holder);
    }

    /// A handle that a driver can poll or await for requests, on any thread.
    pub fn revocations(&self) -> Revocations {
        let pool = Arc::downgrade(&self.account.inner.pool);
        Revocations { pool, holder: self.holder, signals: self.signals.clone() }
    }

    /// A handle through which any thread can make this reservation's small grows and shrinks.
    pub fn slack_handle(&self) -> SlackHandle {
        SlackHandle(self.signals.clone())
    }
}

fn needed_within(timeout: Duration) -> Urgency {
    Urgency::NeededBy(now().checked_add(timeout))
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.account.lock().ledger.remove_holder(self.holder);
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation")
            .field("account", &self.account.path())
            .field("bytes", &self.bytes())
            .finish()
    }
}

/// Grows and shrinks a [`Reservation`] within its slack, through a shared reference.
///
/// It is for an engine whose memory interface is shared between threads. Keep the reservation behind
/// a mutex, try this handle first, and take the mutex only when it says no. It keeps nothing alive,
/// and says no for good once the reservation has dropped.
///
/// ```
/// use std::sync::Mutex;
///
/// let store = forebay::Store::builder().build()?;
/// let reservation = store.account().reserve(0)?;
/// let slack = reservation.slack_handle();
/// let reservation = Mutex::new(reservation);
/// for _ in 0..100 {
///     if !slack.try_grow(100) {
///         reservation.lock().unwrap().try_grow(100)?;
///     }
/// }
/// assert_eq!(store.account().used(), 10_000);
/// # Ok::<(), forebay::Error>(())
/// ```
#[derive(Clone)]
pub struct SlackHandle(Arc<CachePadded<HolderSignals>>);

impl SlackHandle {
    /// Has the reservation hold `bytes` more, if its slack has them. Costs one atomic operation.
    #[inline]
    #[must_use = "on `false` nothing has changed"]
    pub fn try_grow(&self, bytes: usize) -> bool {
        self.0.slack.try_take(bytes)
    }

    /// Has it hold `bytes` fewer, if its slack has room for them. Costs one atomic operation.
    #[inline]
    #[must_use = "on `false` nothing has changed"]
    pub fn try_shrink(&self, bytes: usize) -> bool {
        self.0.slack.try_give(bytes)
    }

    /// What the reservation holds. While another thread is changing that, it is approximate.
    pub fn bytes(&self) -> usize {
        self.0.slack.held_bytes()
    }
}

impl fmt::Debug for SlackHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SlackHandle").field("bytes", &self.bytes()).finish()
    }
}
