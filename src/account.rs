//! Accounts and reservations: the ledger as callers see it.

use crate::budget::{Charge, Usage};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{Chunk, ChunkBuilder, Home, Keep, Pool};
use std::{fmt, sync::Arc};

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
pub struct Account(pub(crate) Arc<Home>);

impl Account {
    pub(crate) fn root(pool: &Arc<Pool>) -> Self {
        Self(Arc::new(Home { budget: pool.root.clone(), pool: pool.clone(), keep: Keep::Spill }))
    }

    /// The same account, for chunks that are kept in another way.
    pub(crate) fn keeping(&self, keep: Keep) -> Self {
        Self(Arc::new(Home { budget: self.0.budget.clone(), pool: self.0.pool.clone(), keep }))
    }

    pub(crate) fn check_same_store(&self, other: &Self) -> Result<()> {
        if Arc::ptr_eq(&self.0.pool, &other.0.pool) {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::ForeignHandle,
            format!("account {} belongs to another store", other.path()),
        ))
    }

    /// Starts an account below this one. The name is for reports, and need not be unique.
    pub fn child(&self, name: impl Into<String>) -> AccountBuilder<'_> {
        AccountBuilder { parent: self, name: name.into(), limit: None }
    }

    /// The names from below the store down to this account, joined by `/`.
    pub fn path(&self) -> String {
        self.0.budget.path()
    }

    /// Bytes charged to this account and those below it.
    pub fn used(&self) -> usize {
        self.0.budget.used()
    }

    /// The most that [`used`](Self::used) has been.
    pub fn peak(&self) -> usize {
        self.0.budget.peak()
    }

    /// The tightest limit on this account or any above it.
    pub fn limit(&self) -> usize {
        self.0.budget.room().limit
    }

    /// This account and all below it, at one moment. Costs a pass over the store's accounts.
    pub fn usage(&self) -> Usage {
        self.0.budget.usage()
    }

    /// Charges `bytes` for memory that the caller allocates itself.
    /// Costs and fails as [`Reservation::try_grow`] does.
    pub fn reserve(&self, bytes: usize) -> Result<Reservation> {
        Ok(Reservation { charge: self.0.charge(bytes)?, account: self.clone() })
    }

    /// Charges `bytes` for memory that has been allocated already.
    /// Costs and overdraws as [`Reservation::force_grow`] does.
    pub fn force_reserve(&self, bytes: usize) -> Reservation {
        Reservation { charge: self.0.force_charge(bytes), account: self.clone() }
    }

    /// Starts a chunk, with room for `capacity` bytes before it has to grow.
    ///
    /// May spill other chunks, and block on that. Fails if the budget has no room.
    pub fn chunk_builder(&self, capacity: usize) -> Result<ChunkBuilder> {
        ChunkBuilder::new(&self.0, capacity)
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
        self.0.spill_all()
    }
}

impl fmt::Debug for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Account").field("path", &self.path()).field("used", &self.used()).finish()
    }
}

/// The settings of a new account; see [`Account::child`].
#[derive(Debug)]
#[must_use = "the account exists once it is opened"]
pub struct AccountBuilder<'a> {
    parent: &'a Account,
    name: String,
    limit: Option<usize>,
}

impl AccountBuilder<'_> {
    /// The most that the account and those below it may hold. At that limit it spills its own
    /// chunks. By default only the limits above it apply.
    pub fn limit(mut self, bytes: usize) -> Self {
        self.limit = Some(bytes);
        self
    }

    /// Opens the account. A limit sets nothing aside.
    pub fn open(self) -> Result<Account> {
        let Home { budget, pool, .. } = &*self.parent.0;
        Ok(Account(Arc::new(Home {
            budget: budget.child(&self.name, self.limit),
            pool: pool.clone(),
            keep: Keep::Spill,
        })))
    }
}

/// Bytes charged to an account for memory that the caller holds. Dropping it refunds them.
pub struct Reservation {
    charge: Charge,
    account: Account,
}

impl Reservation {
    /// The bytes held.
    pub fn bytes(&self) -> usize {
        self.charge.bytes()
    }

    /// The account that they are charged to.
    pub fn account(&self) -> &Account {
        &self.account
    }

    /// Holds `bytes` more.
    ///
    /// May spill chunks, and block on the disk for that, but never waits for another holder.
    /// Fails, changing nothing, if no room can be made; the error names the largest holders.
    pub fn try_grow(&mut self, bytes: usize) -> Result<()> {
        self.charge.absorb(self.account.0.charge(bytes)?);
        Ok(())
    }

    /// Holds `bytes` more, for memory that has been allocated already.
    ///
    /// Where spilling cannot make room, usage passes the limit. That is an overdraft: it shows in
    /// [`Stats`](crate::Stats), and nothing more is granted under that limit until it is repaid.
    pub fn force_grow(&mut self, bytes: usize) {
        self.charge.absorb(self.account.0.force_charge(bytes));
    }

    /// Refunds `bytes`, or all if it holds fewer.
    pub fn shrink(&mut self, bytes: usize) {
        self.charge.shrink_to(self.bytes().saturating_sub(bytes));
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
