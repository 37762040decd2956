//! The [`Store`], which is where a user of the library starts.
//!
//! A store joins a root [`Account`], through which all memory is charged, to a [`Catalog`] of the
//! datasets that live in it. It has little logic and no lock of its own, and its methods pass
//! calls on to the layers below.
//!
//! - `builder` takes the settings, opens the spill files and starts the threads. `budget` settles
//!   those that concern memory.
//! - `datasets` takes one dataset's settings, and creates it in the format that the user picks.
//! - `keyed_caches` does the same for a cache by key.
//! - `scope` frees a group of datasets together.
//! - `scratch` gives an adapter a file beside the spill files.
//! - `snapshot` reports on all accounts and datasets, and `weak` is a handle that keeps nothing
//!   alive.

mod budget;
mod builder;
mod datasets;
#[cfg(feature = "keyed")]
mod keyed_caches;
mod scope;
mod scratch;
mod snapshot;
#[cfg(test)]
mod tests;
mod weak;

pub use budget::MIN_MEMORY;
pub use builder::StoreBuilder;
pub use datasets::DatasetBuilder;
#[cfg(feature = "keyed")]
pub use keyed_caches::KeyedCacheBuilder;
pub use scope::Scope;
pub use scratch::ScratchFile;
pub use snapshot::Snapshot;
pub use weak::WeakStore;

use crate::account::Account;
use crate::budget::ROOT;
use crate::cache::{Catalog, Dataset, Partition};
use crate::error::Result;
use crate::locality::{Executor, Ticket};
use crate::pool::Pool;
use crate::records::Blobs;
use crate::spill::Disk;
#[cfg(feature = "arrow")]
use crate::{arrow::schema::SchemaRef, table::Table};
use std::fmt;
use std::sync::{Arc, atomic::Ordering::Relaxed};

/// One memory budget, with the chunks, datasets and spill files under it.
///
/// Clones are the same store, and two stores share no memory, files or threads. Dropping the last
/// clone frees every named dataset. Chunks, pins and scans that are still held stay valid, and the
/// threads and files go with the last of them. Code that the store owns, such as a rebuild
/// function, holds it through a [`WeakStore`].
#[derive(Clone)]
pub struct Store {
    pool: Arc<Pool>,
    account: Account,
    catalog: Arc<Catalog>,
}

/// A store's memory and disk at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// The memory budget.
    pub limit: usize,
    /// Bytes charged, over all accounts.
    pub used: usize,
    /// The most that `used` has been.
    pub peak: usize,
    /// How far forced grows have taken `used` past the limit.
    pub overdraft: usize,
    /// Freed pages that are kept for reuse. They fit in what `used` leaves of the limit.
    pub idle: usize,
    /// Chunks that exist, in memory or not.
    pub chunks: usize,
    /// Bytes of chunks in the spill files, and of any file that an adapter keeps beside those.
    pub disk_bytes: u64,
    /// Bytes read back so far.
    pub disk_bytes_read: u64,
    /// Bytes spilled so far.
    pub disk_bytes_written: u64,
    /// The [process limit](StoreBuilder::process_limit), or the container's if the store has no
    /// stated budget. Of several, it is the one that leaves the store least. `None` if the store
    /// watches none.
    #[serde(default)]
    pub process_limit: Option<usize>,
    /// What was in use under `process_limit` at the last reading, and is not this store's: the host
    /// program's heap, other stores, and a container's other processes.
    #[serde(default)]
    pub outside: usize,
    /// How much of the budget the store does without at present, to leave room for `outside`.
    #[serde(default)]
    pub withheld: usize,
}

impl Store {
    fn new(pool: Arc<Pool>, catalog: Arc<Catalog>) -> Self {
        Self { account: Account::root(&pool), pool, catalog }
    }

    /// Starts a store's settings.
    pub fn builder() -> StoreBuilder {
        StoreBuilder::default()
    }

    /// The root account. Its limit is the store's budget, less what is [withheld](Stats::withheld),
    /// and every other account is below it.
    pub fn account(&self) -> &Account {
        &self.account
    }

    /// The current figures. Cheap enough to poll.
    pub fn stats(&self) -> Stats {
        let pool = &self.pool;
        let disk = |figure: fn(&Disk) -> u64| pool.disk.as_ref().map_or(0, figure);
        // One hold of the lock, so that the figures of memory are of one moment.
        let mut state = pool.lock();
        let limit = state.ledger.budget();
        let watched = state.process_limit_and_outside();
        let used = state.ledger.used(ROOT);
        Stats {
            limit,
            used,
            peak: state.ledger.peak(ROOT),
            overdraft: used.saturating_sub(limit),
            idle: state.idle_bytes(),
            chunks: state.chunk_count(),
            disk_bytes: disk(Disk::live_bytes),
            disk_bytes_read: disk(|disk| disk.bytes_read.load(Relaxed)),
            disk_bytes_written: disk(|disk| disk.bytes_written.load(Relaxed)),
            process_limit: watched.map(|(limit, _)| limit),
            outside: watched.map_or(0, |(_, outside)| outside),
            withheld: limit - state.ledger.store_limit(),
        }
    }

    /// Looks at the size of the process or its container now, and evicts what no longer fits,
    /// blocking on the disk. Revocable holders are asked to spill, and not waited for.
    ///
    /// A store with threads does this by itself. For one with none, call it from the engine's own
    /// loop, so that the cache also shrinks while nobody asks it for memory. It does nothing in a
    /// store that has a stated budget and no [process limit](StoreBuilder::process_limit).
    pub fn enforce_process_limit(&self) {
        self.pool.enforce_process_limit();
    }

    /// Has glibc give back at once any freed block of over 1/512 of this store's limit, in the whole process.
    /// If the limit has 64 MiB for each processor, that size is at least about 1 MiB.
    ///
    /// By itself glibc comes to keep up to 64 MiB of freed heap for each thread. That matters to an engine whose
    /// operators work on the heap, under a small budget. The price is a page fault for each page of such a block.
    /// It cannot be undone, and does nothing under a limit of 16 GiB or more, with another allocator, or if the
    /// environment sets one of glibc's thresholds.
    pub fn limit_kept_heap(&self) {
        crate::memory::limit_kept_heap(self.account().limit());
    }

    /// What is wrong with its settings, for a person: a spill folder that is in memory, or no disk
    /// to spill to. With the `tracing` feature each is also an event, when the store is built.
    pub fn warnings(&self) -> Vec<String> {
        self.pool.disk.as_ref().map_or(Vec::new(), Disk::warnings)
    }

    /// Starts the settings of a new dataset with a name.
    pub fn dataset(&self, name: impl Into<String>) -> DatasetBuilder<'_> {
        DatasetBuilder::new(self, None, Some(name.into()))
    }

    /// Starts the settings of a new dataset that has no name, and goes with its last handle.
    pub fn unnamed_dataset(&self) -> DatasetBuilder<'_> {
        DatasetBuilder::new(self, None, None)
    }

    /// Creates a compact table. Short for `dataset(name).table(schema)`.
    ///
    /// # Errors
    ///
    /// Those of creating any dataset; see [`DatasetBuilder`].
    #[cfg(feature = "arrow")]
    pub fn table(&self, name: impl Into<String>, schema: SchemaRef) -> Result<Table> {
        self.dataset(name).table(schema)
    }

    /// Creates a dataset of raw bytes. Short for `dataset(name).blobs()`.
    ///
    /// # Errors
    ///
    /// Those of creating any dataset; see [`DatasetBuilder`].
    pub fn blobs(&self, name: impl Into<String>) -> Result<Blobs> {
        self.dataset(name).blobs()
    }

    /// Opens a scope, with an account of that name below the store's.
    ///
    /// # Errors
    ///
    /// Those of [`AccountBuilder::open`](crate::AccountBuilder::open).
    pub fn scope(&self, name: impl Into<String>) -> Result<Scope> {
        self.scope_on(&self.account.child(name).open()?)
    }

    /// Opens a scope whose datasets are charged below `account`, which may have a limit.
    ///
    /// # Errors
    ///
    /// [`ForeignHandle`](crate::ErrorKind::ForeignHandle) if `account` is another store's.
    pub fn scope_on(&self, account: &Account) -> Result<Scope> {
        self.check_own(account).map(|()| Scope::new(self, account))
    }

    /// Checks that `account` belongs to this store.
    ///
    /// # Errors
    ///
    /// [`ForeignHandle`](crate::ErrorKind::ForeignHandle) if it is another store's.
    pub fn check_own(&self, account: &Account) -> Result<()> {
        self.account.check_same_store(account)
    }

    /// This store's identity, which its tickets carry.
    pub fn executor(&self) -> &Executor {
        &self.catalog.executor
    }

    /// The partition that a ticket names. Loads nothing.
    ///
    /// # Errors
    ///
    /// - [`WrongExecutor`](crate::ErrorKind::WrongExecutor) if the ticket is another executor's.
    /// - [`Restarted`](crate::ErrorKind::Restarted) if it is from another incarnation of this one.
    /// - [`Stale`](crate::ErrorKind::Stale) if rows have been appended to the partition or deleted
    ///   from it since.
    /// - [`Freed`](crate::ErrorKind::Freed) if the partition has been freed or written anew.
    pub fn resolve(&self, ticket: &Ticket) -> Result<Partition> {
        self.catalog.resolve(ticket)
    }

    /// Looks a dataset up by name. `try_from` turns it into its typed handle.
    pub fn get(&self, name: &str) -> Option<Dataset> {
        self.catalog.get(name)
    }

    /// Looks at every dataset, with a name or not, from the oldest. That keeps them alive for a
    /// moment, so [`Account::close`] waits for it.
    pub(crate) fn inspect_datasets<T>(&self, inspect: impl FnMut(Dataset) -> T) -> Vec<T> {
        let _inspection = self.pool.inspections.begin();
        self.catalog.all().into_iter().map(inspect).collect()
    }

    /// The named datasets, in order of name.
    pub fn datasets(&self) -> Vec<Dataset> {
        self.catalog.list()
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.stats()).finish()
    }
}
