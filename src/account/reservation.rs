//! Memory that the caller allocates, on the ledger.

use super::Account;
use super::grow::Grow;
use crate::budget::{Holding, Kind, Revocations};
use crate::error::Result;
use std::{fmt, time::Duration};

/// Bytes of one [kind](Kind) and tag, charged to an account for memory that the caller holds.
/// Dropping it refunds them.
///
/// With no pressure, small grows and shrinks cost one atomic operation on a word of its own. For
/// that it keeps up to 64 KiB of slack, which counts as used and is reclaimed before anything is
/// refused or reported.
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
    pub(super) holding: Holding,
    pub(super) account: Account,
}

impl Reservation {
    /// The bytes held.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.holding.bytes()
    }

    /// The account that they are charged to.
    pub fn account(&self) -> &Account {
        &self.account
    }

    /// What they are for.
    pub fn kind(&self) -> Kind {
        self.holding.kind()
    }

    /// Holds `bytes` more.
    ///
    /// May spill chunks, and block on the disk for that, but never waits for another holder, nor
    /// takes what an earlier request is waiting for. Fails, changing nothing, if no room can be
    /// made or the account has been aborted. A refusal starts revocation, and its error names the
    /// largest holders.
    #[inline]
    pub fn try_grow(&mut self, bytes: usize) -> Result<()> {
        if self.holding.grow_within_slack(bytes) { Ok(()) } else { self.try_grow_on_ledger(bytes) }
    }

    /// As [`try_grow`](Self::try_grow), for a holder that has another way to go on, such as to spill.
    /// A refusal is not final, so no [hook](crate::StoreBuilder::on_refusal) or event tells of it.
    #[inline]
    pub fn try_grow_quietly(&mut self, bytes: usize) -> Result<()> {
        crate::pool::tentatively(|| self.try_grow(bytes))
    }

    /// As [`set_bytes`](Self::set_bytes), with the quiet refusal of `try_grow_quietly`.
    #[inline]
    pub(crate) fn set_bytes_quietly(&mut self, bytes: usize) -> Result<()> {
        crate::pool::tentatively(|| self.set_bytes(bytes))
    }

    #[cold]
    fn try_grow_on_ledger(&mut self, bytes: usize) -> Result<()> {
        let home = &self.account.inner;
        match self.holding.try_grow(bytes, u64::MAX) {
            Ok(room) => home.pool.heap.trim(room.root),
            Err(_) => {
                self.holding.check_possible(bytes).map_err(|error| home.pool.refuse(error))?;
                let room = home
                    .evict_between(bytes, || self.holding.try_grow(bytes, u64::MAX))
                    .map_err(|refused| {
                        home.budget.revoke_for(bytes, refused.short);
                        home.explain(bytes, refused)
                    })?;
                home.pool.heap.trim(room.root);
            }
        }
        Ok(())
    }

    /// Holds `bytes` more, blocking for up to `timeout` until there is room.
    ///
    /// Waiters at one limit are served in the order that they came. On failure nothing changes.
    /// It fails with `OutOfMemory` at the deadline, with `TooLarge` at once if no wait could help,
    /// with `Aborted` if the account is, and with `Revoked` if a reservation of this account is
    /// asked to give memory back: answer that, and grow again.
    pub fn grow(&mut self, bytes: usize, timeout: Duration) -> Result<()> {
        Grow::new(self, bytes, timeout).block()
    }

    /// As [`grow`](Self::grow), leaving the disk work and the deadline to the store's threads.
    /// Dropping the future loses nothing. In a store with no threads it does the disk work in
    /// `poll`, and asks to be polled again for as long as it waits.
    pub fn grow_async(
        &mut self,
        bytes: usize,
        timeout: Duration,
    ) -> impl Future<Output = Result<()>> + Send {
        let mut grow = Grow::new(self, bytes, timeout);
        std::future::poll_fn(move |context| grow.poll(context.waker()))
    }

    /// Holds `bytes` more, for memory that has been allocated already.
    ///
    /// Where spilling cannot make room, usage passes the limit. That is an overdraft: it shows in
    /// [`Stats`](crate::Stats), and nothing more is granted under that limit until it is repaid.
    pub fn force_grow(&mut self, bytes: usize) {
        if self.try_grow_quietly(bytes).is_err() {
            let home = &self.account.inner;
            // Whatever can leave keeps the overdraft small.
            let _ = home.evict_for(|| home.budget.fits(bytes));
            home.pool.heap.trim(self.holding.force_grow(bytes).root);
        }
    }

    /// Refunds `bytes`, or all if it holds fewer.
    #[inline]
    pub fn shrink(&mut self, bytes: usize) {
        self.holding.shrink(bytes);
    }

    /// Shrinks to `bytes`, or grows to them as [`try_grow`](Self::try_grow) does.
    #[inline]
    pub fn set_bytes(&mut self, bytes: usize) -> Result<()> {
        match bytes.checked_sub(self.bytes()) {
            Some(0) => {}
            Some(more) => self.try_grow(more)?,
            None => self.shrink(self.bytes() - bytes),
        }
        Ok(())
    }

    /// Makes the bytes another kind, as when a spillable hash table starts to be probed. That
    /// answers any revocation. Fails, changing nothing, if a limit on the new kind has no room.
    pub fn convert(&mut self, kind: Kind) -> Result<()> {
        let bytes = self.bytes();
        self.holding.convert(kind).map_err(|short| self.account.inner.explain(bytes, short.into()))
    }

    /// Whether it has been asked to give its revocable memory back. Costs one atomic load.
    ///
    /// The holder then spills on its own thread, shrinks, and calls
    /// [`answer_revocation`](Self::answer_revocation). Shrinking to nothing or dropping is an
    /// answer too. One that does not answer is passed over after a quarter of a second.
    #[inline]
    pub fn is_revoked(&self) -> bool {
        self.holding.is_revoked()
    }

    /// Reports that it has given back what it can, even if that is nothing.
    pub fn answer_revocation(&mut self) {
        self.holding.answer();
    }

    /// A handle that a driver can poll or await for requests, on any thread.
    pub fn revocations(&self) -> Revocations {
        self.holding.revocations()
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
