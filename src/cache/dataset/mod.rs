//! A dataset: its map of partitions, and looking up and freeing them.
//!
//! All that changes in a dataset is in [`DatasetState`], behind one mutex. The mutex is held only
//! to read or swap entries of the map. What is taken out is dropped after the mutex is released,
//! since freeing chunks may do I/O, and dropping a rebuild function runs the user's code.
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
use super::droppables::Droppables;
use super::format::DatasetFormat;
use super::partition::{Partition, Version};
use super::rebuild::StorageLevel;
use super::rebuild_function::RebuildFunction;
use super::single_flight::{FlightLock, SingleFlight};
use crate::account::{Account, Charge};
use crate::error::{Error, ErrorKind, Result};
use crate::locality::Executor;
use crate::pool::HeadroomClaim;
use crate::spill::padded_len;
use std::any::Any;
use std::collections::BTreeMap;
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
    pub account: Account,
    pub format: Box<dyn DatasetFormat>,
    /// Weak, since the catalog owns its named datasets.
    pub catalog: Weak<Catalog>,
    pub executor: Executor,
    /// Whether its partitions must stay on this executor.
    pub bound: bool,
    pub level: StorageLevel,
    /// Whether it was made with a rebuild function. Unlike the function, this outlasts a free.
    pub can_rebuild: bool,
    pub droppables: Arc<Droppables>,
    pub state: SingleFlight<DatasetWork, DatasetState>,
    /// Each segment tree of the dataset holds a clone, so the strong count tells how many exist.
    pub tree_counter: Arc<()>,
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
    /// Given up when the dataset is freed, since the function may own handles that lead back here.
    rebuild: Option<Arc<RebuildFunction>>,
    /// Has the store keep room for deletes and compaction, if this is a table that can be changed
    /// and the disk has a quota.
    headroom: Option<HeadroomClaim>,
    /// The current version of each partition, by index.
    partitions: BTreeMap<usize, Arc<Version>>,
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
            rebuild: rebuild.map(Arc::new),
            headroom,
            partitions: BTreeMap::new(),
            last_version: 0,
        }
    }

    fn is_freed(&self) -> bool {
        self.charge.is_none()
    }

    /// Numbers `version` and makes it the current one of its partition. Returns it, and the version
    /// that it replaces, which the caller should drop after unlocking.
    fn insert(
        &mut self,
        index: usize,
        mut version: Version,
    ) -> (Arc<Version>, Option<Arc<Version>>) {
        self.last_version += 1;
        version.number = self.last_version;
        version.rebuild = self.rebuild.clone();
        let version = Arc::new(version);
        (version.clone(), self.partitions.insert(index, version))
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
        &self.0.account
    }

    /// Whether its partitions must stay on this executor; see
    /// [`DatasetBuilder::bound`](crate::DatasetBuilder::bound).
    pub fn is_bound(&self) -> bool {
        self.0.bound
    }

    /// The partitions as they are now, by ascending index. Empty once the dataset is freed.
    pub fn partitions(&self) -> Vec<Partition> {
        self.snapshot().unwrap_or_default()
    }

    /// Whether the partition is there, or has been dropped and will be rebuilt.
    pub fn contains(&self, index: usize) -> bool {
        self.0.state.lock().partitions.contains_key(&index)
    }

    /// How much it holds. Costs a pass over its chunks, and loads none.
    pub fn size(&self) -> Size {
        let partitions = self.partitions();
        let trees: Vec<_> = partitions.iter().filter_map(Partition::tree_if_present).collect();
        let disk_only_bytes = trees
            .iter()
            .flat_map(|tree| tree.chunks())
            .filter(|chunk| !chunk.is_resident())
            .map(|chunk| padded_len(chunk.len()) as u64)
            .sum();
        let rows = partitions.iter().map(Partition::rows).sum();
        let memory_bytes = self.account().used() as u64;
        Size { rows, cached_bytes: memory_bytes + disk_only_bytes, memory_bytes, disk_only_bytes }
    }

    /// Frees one partition, and says whether it was there. New readers miss it at once. Those under
    /// way finish, and the bytes are refunded when the last of them has.
    ///
    /// It waits for a change of the table that is under way, unless that change is waiting for this
    /// thread. Then it goes ahead, and the change fails if it touches the partition.
    pub fn free_partition(&self, index: usize) -> bool {
        let mut state = self.lock_between_changes().unwrap_or_else(|_| self.0.state.lock());
        let freed = state.partitions.remove(&index);
        // Freeing chunks may do I/O.
        drop(state);
        freed.is_some()
    }

    /// Frees every partition, as [`free_partition`](Self::free_partition) does, and the name.
    /// After that, reading and writing through any handle fail with [`ErrorKind::Freed`].
    pub fn free(&self) {
        if let Some(catalog) = self.0.catalog.upgrade() {
            catalog.release_name(self);
        }
        let mut state = self.0.state.lock();
        let charge = state.charge.take();
        let partitions = std::mem::take(&mut state.partitions);
        let rebuild = state.rebuild.take();
        state.headroom = None;
        // Those who wait for a computation can fail at once.
        state.wake_waiters();
        // Freeing chunks may do I/O, and dropping the rebuild function runs the user's code.
        drop(state);
        drop(charge);
        drop(partitions);
        drop(rebuild);
    }

    /// Whether it has been freed.
    pub fn is_freed(&self) -> bool {
        self.check_live().is_err()
    }

    /// The dataset's format as an `F`. If it is another, the error says that `wanted` was expected.
    pub(crate) fn format<F: DatasetFormat>(&self, wanted: &dyn fmt::Display) -> Result<&F> {
        let format: &dyn Any = &*self.0.format;
        format.downcast_ref().ok_or_else(|| self.mismatch(wanted))
    }

    pub(crate) fn downgrade(&self) -> WeakDataset {
        WeakDataset(Arc::downgrade(&self.0))
    }

    /// The error for a caller who expected the dataset to hold `wanted`.
    pub(crate) fn mismatch(&self, wanted: &dyn fmt::Display) -> Error {
        Error::new(ErrorKind::TypeMismatch, format!("{self} holds {}, not {wanted}", self.0.format))
    }

    /// The current version of a partition. Fails with `NotFound` or `Freed`.
    pub(crate) fn get(&self, index: usize) -> Result<Partition> {
        let found =
            self.lock_live()?.partitions.get(&index).map(|version| self.handle(index, version));
        found.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("{self} has no partition {index}"))
        })
    }

    /// The current version of every partition, all from one moment. Fails with `Freed`.
    pub(crate) fn snapshot(&self) -> Result<Vec<Partition>> {
        Ok(self
            .lock_live()?
            .partitions
            .iter()
            .map(|(&index, version)| self.handle(index, version))
            .collect())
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
        let current = self.get(index).ok().filter(|it| it.version.lineage().contains(&number));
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

    fn handle(&self, index: usize, version: &Arc<Version>) -> Partition {
        Partition { dataset: self.clone(), index, version: version.clone() }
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
