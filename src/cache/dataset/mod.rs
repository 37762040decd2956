//! A dataset: its directory of partitions, and looking up and freeing them.
//!
//! All that changes in a dataset is in [`DatasetState`], behind one mutex. The mutex is held only
//! to take or swap the [`Directory`]. Searching and editing that happen outside it, since they may
//! block on the disk. So does dropping the old one: freeing chunks may do I/O, and dropping a rebuild
//! function runs the user's code.
//!
//! The mutex is a [`SingleFlight`], which also records two kinds of long work:
//!
//! - computing a missing partition, in [`publish`];
//! - changing a table's rows, in [`change_lock`]. Publishing or freeing a single partition waits
//!   for a change. Looking one up does not, and neither does freeing the whole dataset.
//!
//! Waiting threads are woken when such work ends, when a partition is published and when the
//! dataset is freed. Each then checks whether it can go on.

#[cfg(feature = "arrow")]
mod change_lock;
mod publish;

#[cfg(feature = "arrow")]
pub(super) use change_lock::ChangeGuard;

use super::catalog::Catalog;
use super::directory::Directory;
use super::format::DatasetFormat;
use super::index::{CensusTaker, IndexContext, TreeEditor};
use super::partition::Partition;
use super::partition_list::PartitionList;
use super::rebuild_function::RebuildFunction;
use super::single_flight::{FlightLock, SingleFlight};
use super::version::DirectoryEntry;
use crate::account::{Account, Charge};
use crate::error::{Error, ErrorKind, Result};
use crate::locality::Executor;
use crate::pool::{HeadroomClaim, Terms};
use std::any::Any;
use std::fmt;
use std::sync::{Arc, Weak};

/// A set of numbered partitions, of any format. The typed handles dereference to it, and convert
/// from it with `try_from`.
///
/// Clones are the same dataset. One with a name lives until it is freed or its store is dropped,
/// whatever becomes of its handles. One without goes with its last handle.
#[derive(Clone)]
pub struct Dataset(pub(super) Arc<DatasetInner>);

/// What all handles on a dataset share.
pub(super) struct DatasetInner {
    pub id: u64,
    pub name: Option<Arc<str>>,
    /// Its account and its format, which the nodes of its index need too.
    pub index: Arc<IndexContext>,
    /// Weak, since the catalog owns its named datasets.
    pub catalog: Weak<Catalog>,
    pub executor: Executor,
    /// Whether its partitions must stay on this executor.
    pub bound: bool,
    /// Whether it was made with a rebuild function. Unlike the function, this outlasts a free.
    pub can_rebuild: bool,
    pub state: SingleFlight<DatasetWork, DatasetState>,
    /// The error of a writer whose last write panicked. It is made once, since every write stores
    /// it before it begins.
    pub panic_error: Error,
}

/// The work on a dataset that one thread does at a time.
///
/// Computations sort last and by index, so the highest running key tells the highest partition
/// that is being computed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DatasetWork {
    /// Changing the rows of any of its partitions.
    Change,
    /// Having a call thread for a change, which the futures of changes take turns at.
    AsyncChange,
    /// Computing the missing partition with this index.
    Compute(usize),
}

type LockedState<'a> = FlightLock<'a, DatasetWork, DatasetState>;

impl Drop for DatasetInner {
    fn drop(&mut self) {
        if let Some(catalog) = self.catalog.upgrade() {
            catalog.remove_id(self.id);
        }
    }
}

/// A handle that does not keep its dataset.
pub(crate) struct WeakDataset(Weak<DatasetInner>);

impl WeakDataset {
    pub fn upgrade(&self) -> Option<Dataset> {
        self.0.upgrade().map(Dataset)
    }

    /// Whether the last strong handle has been dropped.
    pub fn is_gone(&self) -> bool {
        self.0.strong_count() == 0
    }
}

/// The part of a dataset that changes.
pub(super) struct DatasetState {
    /// Pays for the dataset's own heap. `None` marks the dataset as freed.
    charge: Option<Charge>,
    /// Has the store keep room for deletes and compaction, if this is a table that can be changed
    /// and the disk has a quota.
    headroom: Option<HeadroomClaim>,
    /// The current version of each partition. It also has the rebuild function, which must go when the
    /// dataset is freed, since it may own handles that lead back here.
    directory: Arc<Directory>,
    /// The number of the latest version of any partition. The first is 1.
    last_version: u64,
}

impl DatasetState {
    pub fn new(
        charge: Charge,
        rebuild: Option<RebuildFunction>,
        headroom: Option<HeadroomClaim>,
    ) -> Self {
        Self {
            charge: Some(charge),
            headroom,
            directory: Arc::new(Directory::new(rebuild)),
            last_version: 0,
        }
    }

    fn is_freed(&self) -> bool {
        self.charge.is_none()
    }

    /// Makes `new` the directory, and numbers the versions that it has `added`, unless the directory is no
    /// longer the `old` one that it was made from. The caller keeps both, to drop them after unlocking.
    #[must_use]
    fn try_swap(
        &mut self,
        old: &Arc<Directory>,
        new: &Arc<Directory>,
        added: &[DirectoryEntry],
    ) -> bool {
        if !Arc::ptr_eq(&self.directory, old) {
            return false;
        }
        for entry in added {
            self.last_version += 1;
            entry.version.set_number(self.last_version);
        }
        self.directory = new.clone();
        true
    }
}

/// How much a dataset holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Size {
    /// Rows, records or bytes, as the format counts, over all partitions.
    pub rows: u64,
    /// The sum of the two below: what it would take to have all of it in memory.
    pub cached_bytes: u64,
    /// All that its account is charged for: chunks, rounding, indexes, and writers under way.
    pub memory_bytes: u64,
    /// Chunks that are only on disk.
    pub disk_only_bytes: u64,
}

impl Dataset {
    /// Unique within its store, and never reused.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The name that [`Store::get`](crate::Store::get) finds it by.
    pub fn name(&self) -> Option<&str> {
        self.0.name.as_deref()
    }

    /// The account of its own that all its memory is charged to.
    pub fn account(&self) -> &Account {
        &self.0.index.account
    }

    /// Whether its partitions must stay on this executor; see
    /// [`DatasetBuilder::bound`](crate::DatasetBuilder::bound).
    pub fn is_bound(&self) -> bool {
        self.0.bound
    }

    /// The partitions as they are now, by ascending index. Empty once the dataset is freed.
    ///
    /// If the dataset's index has spilled, this reads it from the disk, and the handles keep the data of
    /// neighbouring partitions from being freed. If that read fails, one handle stands for the partitions
    /// that were not reached, and reading it gives the error. Its index, version and ticket mean nothing,
    /// so use [`try_partitions`](Self::try_partitions) if you need those, or a count.
    pub fn partitions(&self) -> Vec<Partition> {
        self.directory().handles(self)
    }

    /// As [`partitions`](Self::partitions), but every handle is that of one real partition.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Freed`] if the dataset has been freed, and [`ErrorKind::Io`] or
    /// [`ErrorKind::Corrupt`] if its index has spilled and cannot be read.
    pub fn try_partitions(&self) -> Result<Vec<Partition>> {
        let partitions = self.live_directory()?.handles(self);
        partitions.iter().try_for_each(Partition::check_listed)?;
        Ok(partitions)
    }

    /// The highest index that a partition has, or `None` if there is no partition. It reads nothing,
    /// unless the last partition has been freed while the index had spilled.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Freed`] if the dataset has been freed. A read can fail as
    /// [`Chunk::pin`](crate::Chunk::pin) does.
    pub fn highest_index(&self) -> Result<Option<usize>> {
        self.live_directory()?.highest_index(Terms::default())
    }

    /// Whether the partition is there, or has been dropped and will be rebuilt. If the dataset's index
    /// has spilled and cannot be read, it says yes, and looking the partition up gives the error.
    pub fn contains(&self, index: usize) -> bool {
        !matches!(self.directory().get(index, Terms::MAY_OVERDRAW), Ok(None))
    }

    /// How much it holds. Costs a pass over the chunks that have a record in memory, and reads nothing.
    pub fn size(&self) -> Size {
        let directory = self.directory();
        let mut taker = CensusTaker::new(&self.0.index);
        directory.tree.count(&mut taker);
        let disk_only_bytes = taker.census.disk_only_bytes;
        let rows = directory.rows();
        let memory_bytes = self.account().used() as u64;
        Size { rows, cached_bytes: memory_bytes + disk_only_bytes, memory_bytes, disk_only_bytes }
    }

    /// Frees one partition, and says whether it was there. New readers miss it at once. Those under
    /// way finish, and the bytes are refunded when the last of them has. If the dataset's index has
    /// spilled and memory is short, the refund may wait until the dataset next publishes or frees one.
    ///
    /// It waits for a change of the table that is under way, unless that change is waiting for this
    /// thread. Then it goes ahead, and the change fails if it touches the partition.
    pub fn free_partition(&self, index: usize) -> bool {
        let lock = || self.lock_between_changes().unwrap_or_else(|_| self.0.state.lock());
        loop {
            let old = lock().directory.clone();
            let Some(new) = old.without(self, index).map(Arc::new) else { return false };
            if lock().try_swap(&old, &new, &[]) {
                break;
            }
        }
        self.take_out_hidden();
        true
    }

    /// Tries again to take out the partitions that earlier frees could only hide.
    pub(super) fn take_out_hidden(&self) {
        // It takes rounds, since each is cut short when its old nodes hold too much memory.
        loop {
            let old = self.directory();
            let Some(new) = old.less_hidden(self).map(Arc::new) else { return };
            if !self.0.state.lock().try_swap(&old, &new, &[]) {
                // Another thread has been quicker, and the rest is left for the next time.
                return;
            }
        }
    }

    /// Frees every partition, as [`free_partition`](Self::free_partition) does, and the name.
    /// After that, reading and writing through any handle fail with [`ErrorKind::Freed`].
    pub fn free(&self) {
        if let Some(catalog) = self.0.catalog.upgrade() {
            catalog.release_name(self);
        }
        let mut state = self.0.state.lock();
        let charge = state.charge.take();
        let directory = std::mem::take(&mut state.directory);
        state.headroom = None;
        // Those who wait for a computation can fail at once.
        state.wake_waiters();
        // Freeing chunks may do I/O, and dropping the rebuild function runs the user's code.
        drop(state);
        drop(charge);
        drop(directory);
    }

    /// Whether it has been freed.
    pub fn is_freed(&self) -> bool {
        self.check_live().is_err()
    }

    /// The dataset's format as an `F`. If it is another, the error says that `wanted` was expected.
    pub(crate) fn format<F: DatasetFormat>(&self, wanted: &dyn fmt::Display) -> Result<&F> {
        let format: &dyn Any = &*self.0.index.format;
        format.downcast_ref().ok_or_else(|| self.mismatch(wanted))
    }

    pub(crate) fn downgrade(&self) -> WeakDataset {
        WeakDataset(Arc::downgrade(&self.0))
    }

    /// The error for a caller who expected the dataset to hold `wanted`.
    pub(crate) fn mismatch(&self, wanted: &dyn fmt::Display) -> Error {
        Error::new(
            ErrorKind::TypeMismatch,
            format!("{self} holds {}, not {wanted}", self.0.index.format),
        )
    }

    /// Edits its index, with memory from `account`, which must be a handle on its own.
    pub(super) fn editor<'a>(&'a self, account: &'a Account) -> TreeEditor<'a> {
        TreeEditor { context: &self.0.index, account }
    }

    /// Its partitions at this moment. There are none once it is freed.
    pub(super) fn directory(&self) -> Arc<Directory> {
        self.0.state.lock().directory.clone()
    }

    /// As [`directory`](Self::directory), but fails with `Freed`.
    fn live_directory(&self) -> Result<Arc<Directory>> {
        Ok(self.lock_live()?.directory.clone())
    }

    /// The current version of a partition. Fails with `NotFound` or `Freed`, or as a read does.
    pub(crate) fn get(&self, index: usize) -> Result<Partition> {
        self.find(index, Terms::default())?.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("{self} has no partition {index}"))
        })
    }

    /// As [`get`](Self::get), with `None` for a partition that is not there.
    pub(crate) fn find(&self, index: usize, terms: Terms) -> Result<Option<Partition>> {
        let directory = self.live_directory()?;
        Ok(directory.get(index, terms)?.map(|entry| directory.handle(self, entry)))
    }

    /// The current version of the first partition that has this index or a higher one.
    #[cfg(feature = "arrow")]
    pub(crate) fn first_from(&self, index: usize, terms: Terms) -> Result<Option<Partition>> {
        let directory = self.directory();
        Ok(directory.first_from(index, terms)?.map(|entry| directory.handle(self, entry)))
    }

    /// The current version of every partition, all from one moment. Fails with `Freed`.
    pub(crate) fn snapshot(&self) -> Result<PartitionList> {
        self.live_directory()?.list(self)
    }

    /// Partition `index`, if version `number` is still its current one. `name` is what errors call
    /// it.
    ///
    /// Fails with `Stale` if changes have made a newer version from that one, and with `Freed` if
    /// the partition is gone or has been written anew.
    pub(super) fn get_version(
        &self,
        index: usize,
        number: u64,
        name: &dyn fmt::Display,
    ) -> Result<Partition> {
        let current = match self.get(index) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Freed) => None,
            outcome => Some(outcome?),
        };
        let current = current.filter(|it| it.facts().lineage().contains(&number));
        let current = current.ok_or_else(|| freed_or_replaced(name))?;
        if current.version() == number {
            return Ok(current);
        }
        let message = format!(
            "{name} has been changed from version {number} to {}. Look it up again.",
            current.version()
        );
        Err(Error::new(ErrorKind::Stale, message))
    }

    /// Checks that the dataset has not been freed.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Freed`] if it has.
    pub fn check_live(&self) -> Result<()> {
        self.lock_live().map(drop)
    }

    /// Locks the state. Fails with `Freed` if the dataset has been freed.
    fn lock_live(&self) -> Result<LockedState<'_>> {
        self.unless_freed(self.0.state.lock())
    }

    /// Locks the state once no other thread is changing the dataset. Fails with `Deadlock` if that
    /// thread waits for this one.
    fn lock_between_changes(&self) -> Result<LockedState<'_>> {
        self.0.state.lock().wait_for(DatasetWork::Change, format_args!("a change of {self}"))
    }

    fn unless_freed<'a>(&self, state: LockedState<'a>) -> Result<LockedState<'a>> {
        if state.is_freed() {
            return Err(Error::new(ErrorKind::Freed, format!("{self} has been freed")));
        }
        Ok(state)
    }
}

/// The error for a version, called `name`, that has no successor in its dataset.
pub(super) fn freed_or_replaced(name: &dyn fmt::Display) -> Error {
    Error::new(ErrorKind::Freed, format!("{name} has been freed or replaced. Compute it again."))
}

impl fmt::Display for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => write!(f, "dataset {name:?}"),
            None => write!(f, "unnamed dataset {}", self.id()),
        }
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
