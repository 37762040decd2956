//! A dataset: its partitions, and who may publish, compute and free them.

mod turn;

pub(super) use turn::ChangeTurn;

use super::catalog::Catalog;
use super::draft::{IfPresent, PartitionDraft};
use super::droppables::Droppables;
use super::exchange::ImportedSegment;
use super::partition::{Partition, PartitionSnapshot, Version};
use super::rebuild::StorageLevel;
use super::rebuild_function::RebuildFunction;
use super::segment::Segment;
use super::wait_graph::Holder;
use crate::account::Account;
use crate::account::Charge;
use crate::error::{Error, ErrorKind, Result};
use crate::locality::Executor;
use crate::pool::HeadroomClaim;
use crate::spill::padded_len;
use crate::sync::{Condvar, Mutex, MutexGuard};
use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::{fmt, ops::Range};

/// What a dataset's segments mean. Each format keeps its own description here.
pub trait DatasetFormat: Any + Send + Sync + fmt::Display {
    /// The heap that the description keeps alive.
    fn heap_bytes(&self) -> usize;

    /// What a stream must say that it holds. Unlike `Display`, it is part of the stream's format.
    fn description(&self) -> String;

    /// Checks all that readers take on trust in a segment from a stream, and gives its remarks.
    fn validate(&self, segment: &ImportedSegment) -> Result<Vec<u8>>;

    /// A segment's size, where 1 is the most that a writer puts in one under this limit.
    fn fullness(&self, _segment: &Segment, _limit: usize) -> f64 {
        1.
    }

    /// Whether rows can be deleted, and their segments rewritten.
    fn can_delete(&self) -> bool {
        false
    }

    /// New segments with these live rows, for a format that can delete.
    fn rewrite(&self, _held: &PartitionSnapshot, _rows: Range<u64>) -> Result<PartitionDraft> {
        unreachable!("this format has no deleted rows")
    }

    /// Why the last compaction failed, if it did.
    fn failure(&self) -> Option<Error> {
        None
    }
}

/// A set of numbered partitions, of any format. The typed handles dereference to it, and convert
/// from it with `try_from`.
///
/// Clones are the same dataset. One with a name lives until it is freed or its store is dropped,
/// whatever becomes of its handles. One without goes with its last handle.
#[derive(Clone)]
pub struct Dataset(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub id: u64,
    pub name: Option<Arc<str>>,
    pub account: Account,
    pub format: Box<dyn DatasetFormat>,
    pub catalog: Weak<Catalog>,
    pub executor: Executor,
    pub bound: bool,
    pub level: StorageLevel,
    pub can_rebuild: bool,
    pub droppables: Arc<Droppables>,
    pub contents: Mutex<Contents>,
    /// Each of its bodies has a clone.
    pub bodies: Arc<()>,
    /// Signalled when a computation or a change ends, a partition appears or the dataset is freed.
    pub changed: Condvar,
    /// What a writer says after a panic. Made once, since every write arms it.
    pub interrupted: Error,
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some(catalog) = self.catalog.upgrade() {
            catalog.forget_id(self.id);
        }
    }
}

/// A handle that does not keep its dataset.
pub(crate) struct WeakDataset(Weak<Shared>);

impl WeakDataset {
    pub fn upgrade(&self) -> Option<Dataset> {
        self.0.upgrade().map(Dataset)
    }

    pub fn is_gone(&self) -> bool {
        self.0.strong_count() == 0
    }
}

pub(super) struct Contents {
    /// The cost of the dataset itself; `None` once it is freed.
    charge: Option<Charge>,
    /// Given up when the dataset is freed, since the function may own handles that lead back here.
    rebuild: Option<Arc<RebuildFunction>>,
    /// For a changeable table under a quota, until it is freed.
    headroom: Option<HeadroomClaim>,
    partitions: BTreeMap<usize, Arc<Version>>,
    /// Missing partitions that some thread is computing.
    computing: BTreeMap<usize, Holder>,
    /// The thread that has the turn to change partitions.
    changer: Option<Holder>,
    published: u64,
}

impl Contents {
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
            computing: BTreeMap::new(),
            changer: None,
            published: 0,
        }
    }

    /// Numbers a version, and puts it in place. Gives it, and the one that was there.
    fn insert(
        &mut self,
        index: usize,
        mut version: Version,
    ) -> (Arc<Version>, Option<Arc<Version>>) {
        self.published += 1;
        version.number = self.published;
        version.rebuild = self.rebuild.clone();
        let version = Arc::new(version);
        (version.clone(), self.partitions.insert(index, version))
    }

    /// One above every partition that is there or is being computed.
    fn next_index(&self) -> Option<usize> {
        let highest = self.partitions.keys().next_back().max(self.computing.keys().next_back());
        highest.map_or(Some(0), |highest| highest.checked_add(1))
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
        self.0.contents.lock().partitions.contains_key(&index)
    }

    /// How much it holds. Costs a pass over its chunks, and loads none.
    pub fn size(&self) -> Size {
        let partitions = self.partitions();
        let bodies: Vec<_> = partitions.iter().filter_map(Partition::tree_if_present).collect();
        let disk_only_bytes = bodies
            .iter()
            .flat_map(|tree| tree.chunks())
            .filter(|chunk| !chunk.is_resident())
            .map(|chunk| padded_len(chunk.len()) as u64)
            .sum();
        let (rows, memory_bytes) =
            (partitions.iter().map(Partition::rows).sum(), self.account().used() as u64);
        Size { rows, cached_bytes: memory_bytes + disk_only_bytes, memory_bytes, disk_only_bytes }
    }

    /// Frees one partition, and says whether it was there. New readers miss it at once. Those
    /// under way finish, and the bytes are refunded when the last of them has. It waits for a
    /// change of the table that is under way, unless that change waits for this thread. Then it
    /// goes ahead, and the change fails if it touches the partition.
    pub fn free_partition(&self, index: usize) -> bool {
        let mut contents = self.between_changes().unwrap_or_else(|_| self.0.contents.lock());
        let freed = contents.partitions.remove(&index);
        // Freeing chunks may do I/O.
        drop(contents);
        freed.is_some()
    }

    /// Frees every partition, as [`free_partition`](Self::free_partition) does, and the name.
    /// After that, reading and writing through any handle fail with [`ErrorKind::Freed`].
    pub fn free(&self) {
        if let Some(catalog) = self.0.catalog.upgrade() {
            catalog.forget(self);
        }
        let mut contents = self.0.contents.lock();
        let freed = (contents.charge.take(), std::mem::take(&mut contents.partitions));
        let rebuild = contents.rebuild.take();
        contents.headroom = None;
        self.0.changed.notify_all(&contents);
        // Freeing chunks may do I/O, and dropping the rebuild function runs the caller's code.
        drop(contents);
        drop(freed);
        drop(rebuild);
    }

    /// Whether it has been freed.
    pub fn is_freed(&self) -> bool {
        self.check_live().is_err()
    }

    /// The format's description, or an error that says what the dataset holds and `wanted` is.
    pub(crate) fn format<F: DatasetFormat>(&self, wanted: &dyn fmt::Display) -> Result<&F> {
        let format: &dyn Any = &*self.0.format;
        format.downcast_ref().ok_or_else(|| self.mismatch(wanted))
    }

    pub(crate) fn downgrade(&self) -> WeakDataset {
        WeakDataset(Arc::downgrade(&self.0))
    }

    pub(crate) fn mismatch(&self, wanted: &dyn fmt::Display) -> Error {
        Error::new(ErrorKind::TypeMismatch, format!("{self} holds {}, not {wanted}", self.0.format))
    }

    pub(crate) fn draft(&self, index: usize) -> Result<PartitionDraft> {
        self.check_live().map(|()| PartitionDraft::new(self, Some(index), None))
    }

    pub(crate) fn next_draft(&self) -> Result<PartitionDraft> {
        if self.0.can_rebuild {
            let message = format!("cannot append to {self}, which is rebuilt by partition number");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        self.check_live().map(|()| PartitionDraft::new(self, None, None))
    }

    pub(crate) fn get(&self, index: usize) -> Result<Partition> {
        let found = self.live()?.partitions.get(&index).map(|version| self.handle(index, version));
        found.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("{self} has no partition {index}"))
        })
    }

    /// Every partition at one moment.
    pub(crate) fn snapshot(&self) -> Result<Vec<Partition>> {
        Ok(self
            .live()?
            .partitions
            .iter()
            .map(|(&index, version)| self.handle(index, version))
            .collect())
    }

    /// Gets a partition, or has one caller `compute` and publish it while the others wait.
    /// If that fails or panics, the next waiter computes.
    pub(crate) fn get_or_compute(
        &self,
        index: usize,
        compute: impl FnOnce(PartitionDraft) -> Result<Partition>,
    ) -> Result<Partition> {
        let mut contents = self.live()?;
        loop {
            if let Some(version) = contents.partitions.get(&index) {
                return Ok(self.handle(index, version));
            }
            match contents.computing.get(&index) {
                None => break,
                Some(holder) if !holder.is_current_thread() => {
                    let _waiting = holder.begin_wait(format_args!(
                        "the computation of partition {index} of {self}"
                    ))?;
                    contents = self.if_live(self.0.changed.wait(contents))?;
                }
                Some(_) => {
                    let message =
                        format!("computing partition {index} of {self} needs that same partition");
                    return Err(Error::new(ErrorKind::InvalidInput, message));
                }
            }
        }
        contents.computing.insert(index, Holder::current_thread());
        drop(contents);
        let _turn = Turn { dataset: self, index };
        let mut draft = PartitionDraft::new(self, Some(index), None);
        // A writer may finish meanwhile, and what it has written must not be lost to a lookup.
        draft.if_present = IfPresent::Keep;
        compute(draft)
    }

    /// A partition, if it still has this version. `name` is what the caller calls it.
    pub(super) fn version(
        &self,
        index: usize,
        number: u64,
        name: &dyn fmt::Display,
    ) -> Result<Partition> {
        let current = self.get(index).ok().filter(|it| it.version.lineage().contains(&number));
        let current = current.ok_or_else(|| gone(name))?;
        if current.version() == number {
            return Ok(current);
        }
        let message = format!(
            "{name} has been changed from version {number} to {}. Look it up again.",
            current.version()
        );
        Err(Error::new(ErrorKind::Stale, message))
    }

    /// For segments that take the place of others, or go into a stream.
    pub(crate) fn scratch_draft(&self) -> PartitionDraft {
        let mut draft = PartitionDraft::new(self, None, None);
        draft.is_scratch = true;
        draft
    }

    pub(super) fn publish(
        &self,
        index: Option<usize>,
        version: Version,
        if_present: IfPresent,
    ) -> Result<Partition> {
        let mut contents = self.if_live(self.between_changes()?)?;
        let index = index.or_else(|| contents.next_index()).ok_or_else(|| {
            Error::new(ErrorKind::TooLarge, format!("{self} has no partition number left"))
        })?;
        if let (Some(present), IfPresent::Keep) = (contents.partitions.get(&index), if_present) {
            return Ok(self.handle(index, present));
        }
        let (version, replaced) = contents.insert(index, version);
        self.0.changed.notify_all(&contents);
        drop(contents);
        drop(replaced);
        version.offer();
        Ok(Partition { dataset: self.clone(), index, version })
    }

    /// Fails with [`ErrorKind::Freed`] if it has been freed.
    pub fn check_live(&self) -> Result<()> {
        self.live().map(drop)
    }

    fn live(&self) -> Result<MutexGuard<'_, Contents>> {
        self.if_live(self.0.contents.lock())
    }

    fn if_live<'a>(&self, contents: MutexGuard<'a, Contents>) -> Result<MutexGuard<'a, Contents>> {
        match contents.charge {
            Some(_) => Ok(contents),
            None => Err(Error::new(ErrorKind::Freed, format!("{self} has been freed"))),
        }
    }

    fn handle(&self, index: usize, version: &Arc<Version>) -> Partition {
        Partition { dataset: self.clone(), index, version: version.clone() }
    }
}

pub(super) fn gone(name: &dyn fmt::Display) -> Error {
    Error::new(ErrorKind::Freed, format!("{name} has been freed or replaced. Compute it again."))
}

/// One caller's turn to compute a partition. Dropping it wakes the others.
struct Turn<'a> {
    dataset: &'a Dataset,
    index: usize,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut contents = self.dataset.0.contents.lock();
        contents.computing.remove(&self.index);
        self.dataset.0.changed.notify_all(&contents);
    }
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
