//! The datasets of one store, by name and by id.
//!
//! The catalog owns the datasets that have a name, which is what keeps them alive without a handle.
//! It knows every dataset by id, through a weak reference, so that a ticket or a report can find
//! it.
//!
//! Each of the two maps has a mutex of its own, and the two are never held together. Creating a
//! dataset charges memory, which may block, so that is done under neither. Two threads can
//! therefore both create a dataset of one name. The first to enter it in the map wins, and the
//! other drops its own and treats the winner's as one that existed already.

use super::dataset::{Dataset, DatasetInner, DatasetState, WeakDataset, freed_or_replaced};
use super::droppables::Droppables;
use super::format::DatasetFormat;
use super::index::IndexContext;
use super::keyed_counters::{KeyedCacheSummary, KeyedCounters};
use super::partition::Partition;
use super::rebuild::StorageLevel;
use super::rebuild_function::RebuildFunction;
use super::single_flight::SingleFlight;
use crate::account::Account;
use crate::error::{Error, ErrorKind, Result};
use crate::locality::{Executor, Ticket};
use crate::pool::Pool;
use crate::sync::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// The heap of an empty dataset: its record, its account, and the first node of each map.
const DATASET_BYTES: usize = 1024;

/// What a dataset is made with, whatever its format.
pub(crate) struct DatasetSettings {
    pub name: Option<String>,
    /// The account that the dataset's own is opened below.
    pub parent: Account,
    /// Whether a dataset that has the name and format already is returned, or is an error.
    pub existing_ok: bool,
    /// Whether its partitions must stay on this executor.
    pub bound: bool,
    pub level: StorageLevel,
    /// Whether room is kept under a quota for deleting its rows, if its format can.
    pub keeps_headroom: bool,
    pub rebuild: Option<RebuildFunction>,
}

/// A store's datasets. Dropping it frees those that have a name.
pub(crate) struct Catalog {
    pub executor: Executor,
    named: Mutex<BTreeMap<Arc<str>, Dataset>>,
    /// Every dataset that has a handle, for tickets.
    by_id: Mutex<BTreeMap<u64, WeakDataset>>,
    last_id: AtomicU64,
    droppables: Arc<Droppables>,
    keyed_caches: Mutex<Vec<Weak<KeyedCounters>>>,
}

impl Catalog {
    /// Also registers the store's droppable partitions with `pool`, which drops them under
    /// pressure.
    pub fn new(executor: Executor, pool: &Pool) -> Arc<Self> {
        let droppables = Arc::new(Droppables::default());
        pool.dropper.get_or_init(|| Arc::downgrade(&droppables) as _);
        Arc::new(Self {
            executor,
            named: Mutex::default(),
            by_id: Mutex::default(),
            last_id: AtomicU64::new(0),
            droppables,
            keyed_caches: Mutex::default(),
        })
    }

    /// Creates a dataset, or finds the one that has its name if the settings allow that. The flag
    /// says whether the dataset is new.
    pub fn create<F: DatasetFormat + PartialEq + Clone>(
        self: &Arc<Self>,
        settings: DatasetSettings,
        format: F,
    ) -> Result<(Dataset, bool)> {
        let DatasetSettings { name, parent, existing_ok, bound, level, keeps_headroom, rebuild } =
            settings;
        let use_existing = |existing: Dataset| {
            if !existing_ok {
                let message = format!("{existing} exists already. Free it first, or look it up.");
                Err(Error::new(ErrorKind::AlreadyExists, message))
            } else if *existing.format::<F>(&format)? != format {
                Err(existing.mismatch(&format))
            } else if existing.is_bound() != bound {
                let state = if bound { "movable" } else { "bound to its executor" };
                Err(Error::new(
                    ErrorKind::AlreadyExists,
                    format!("{existing} exists, and is {state}"),
                ))
            } else {
                Ok((existing, false))
            }
        };
        if let Some(existing) = name.as_deref().and_then(|name| self.get(name)) {
            return use_existing(existing);
        }

        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        let label = name.clone().unwrap_or_else(|| format!("dataset-{id}"));
        // The name is stored twice: by the dataset, and by its account.
        let heap_bytes = DATASET_BYTES + 2 * label.len() + format.heap_bytes();
        let account = parent.child(label).open()?;
        let can_rebuild = rebuild.is_some();
        let is_changeable = format.can_delete() && !can_rebuild;
        let headroom =
            (is_changeable && keeps_headroom).then(|| account.claim_headroom()).flatten();
        let dataset = Dataset(Arc::new(DatasetInner {
            id,
            name: name.map(Arc::from),
            state: SingleFlight::new(DatasetState::new(
                account.charge(heap_bytes)?,
                rebuild,
                headroom,
            )),
            index: Arc::new(IndexContext {
                account,
                format: Box::new(format.clone()),
                level,
                droppables: self.droppables.clone(),
                tree_counter: Arc::default(),
            }),
            catalog: Arc::downgrade(self),
            executor: self.executor.clone(),
            bound,
            can_rebuild,
            panic_error: Error::new(
                ErrorKind::InvalidInput,
                "an earlier write to this partition panicked",
            ),
        }));
        self.by_id.lock().insert(id, dataset.downgrade());
        let Some(name) = dataset.0.name.clone() else { return Ok((dataset, true)) };
        // Charging may have blocked, so another thread may have taken the name by now.
        let listed = self.named.lock().entry(name).or_insert_with(|| dataset.clone()).clone();
        if listed.id() == id { Ok((listed, true)) } else { use_existing(listed) }
    }

    pub fn get(&self, name: &str) -> Option<Dataset> {
        self.named.lock().get(name).cloned()
    }

    /// The datasets that have a name, in order of name.
    pub fn list(&self) -> Vec<Dataset> {
        self.named.lock().values().cloned().collect()
    }

    /// The partition that a ticket names, if it is this executor's and still there.
    pub fn resolve(&self, ticket: &Ticket) -> Result<Partition> {
        ticket.check_owner(&self.executor)?;
        let dataset = self.by_id.lock().get(&ticket.dataset_id()).and_then(WeakDataset::upgrade);
        dataset.ok_or_else(|| freed_or_replaced(ticket))?.get_version(
            ticket.index(),
            ticket.version(),
            ticket,
        )
    }

    /// Every dataset, with a name or not, in order of id.
    pub fn all(&self) -> Vec<Dataset> {
        let mut all: Vec<_> = self.by_id.lock().values().filter_map(WeakDataset::upgrade).collect();
        // A freed dataset is still reported for as long as its readers keep memory.
        all.retain(|dataset| !dataset.is_freed() || dataset.account().used() > 0);
        all
    }

    /// Counters for a new keyed cache, which is reported for as long as they are held.
    pub fn add_keyed_cache(&self, name: String) -> Arc<KeyedCounters> {
        let counters = Arc::new(KeyedCounters { name, ..KeyedCounters::default() });
        let mut all = self.keyed_caches.lock();
        all.retain(|it| it.strong_count() > 0);
        all.push(Arc::downgrade(&counters));
        counters
    }

    pub fn keyed_caches(&self) -> Vec<KeyedCacheSummary> {
        self.keyed_caches.lock().iter().filter_map(|it| Some(it.upgrade()?.summary())).collect()
    }

    /// Called when a dataset's last handle has gone.
    pub(super) fn remove_id(&self, id: u64) {
        self.by_id.lock().remove(&id);
    }

    /// Releases a dataset's name, unless a newer dataset has taken it.
    pub(super) fn release_name(&self, dataset: &Dataset) {
        let mut named = self.named.lock();
        if let Some(name) = dataset
            .name()
            .filter(|&name| named.get(name).is_some_and(|listed| listed.id() == dataset.id()))
        {
            named.remove(name);
        }
    }
}

impl Drop for Catalog {
    fn drop(&mut self) {
        self.list().iter().for_each(Dataset::free);
    }
}
