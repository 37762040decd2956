//! The datasets of one store, by name and by id.

use super::dataset::{Contents, Dataset, DatasetFormat, Shared, WeakDataset, gone};
use super::droppables::Droppables;
use super::partition::Partition;
use super::rebuild::StorageLevel;
use super::rebuild_function::RebuildFunction;
use crate::account::Account;
use crate::error::{Error, ErrorKind, Result};
use crate::locality::{Executor, Ticket};
use crate::pool::Pool;
use crate::sync::{Condvar, Mutex};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The heap of an empty dataset: its record, its account, and the first node of each map.
const DATASET_BYTES: usize = 1024;

/// What a dataset is made with, whatever its format.
pub(crate) struct DatasetSettings {
    pub name: Option<String>,
    pub parent: Account,
    /// Whether a dataset of that name and format is returned, or is an error.
    pub existing_ok: bool,
    pub bound: bool,
    pub level: StorageLevel,
    /// Whether room is kept under a quota for deleting its rows, if its format can.
    pub keeps_headroom: bool,
    pub rebuild: Option<RebuildFunction>,
}

/// Dropping it frees every dataset in it.
pub(crate) struct Catalog {
    pub executor: Executor,
    named: Mutex<BTreeMap<Arc<str>, Dataset>>,
    /// Every dataset that has a handle, for tickets.
    by_id: Mutex<BTreeMap<u64, WeakDataset>>,
    last_id: AtomicU64,
    droppables: Arc<Droppables>,
}

impl Catalog {
    pub fn new(executor: Executor, pool: &Pool) -> Arc<Self> {
        let droppables = Arc::new(Droppables::default());
        pool.dropper.get_or_init(|| Arc::downgrade(&droppables) as _);
        Arc::new(Self {
            executor,
            named: Mutex::default(),
            by_id: Mutex::default(),
            last_id: AtomicU64::new(0),
            droppables,
        })
    }

    /// Also says whether the dataset is new.
    pub fn create<F: DatasetFormat + PartialEq + Clone>(
        self: &Arc<Self>,
        settings: DatasetSettings,
        format: F,
    ) -> Result<(Dataset, bool)> {
        let DatasetSettings { name, parent, existing_ok, bound, level, keeps_headroom, rebuild } =
            settings;
        let reuse = |existing: Dataset| {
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
            return reuse(existing);
        }

        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        let label = name.clone().unwrap_or_else(|| format!("dataset-{id}"));
        let cost = DATASET_BYTES + 2 * label.len() + format.heap_bytes();
        let account = parent.child(label).open()?;
        let can_rebuild = rebuild.is_some();
        let is_changeable = format.can_delete() && !can_rebuild;
        let headroom =
            (is_changeable && keeps_headroom).then(|| account.claim_headroom()).flatten();
        let dataset = Dataset(Arc::new(Shared {
            id,
            name: name.map(Arc::from),
            contents: Mutex::new(Contents::new(account.charge(cost)?, rebuild, headroom)),
            account,
            format: Box::new(format.clone()),
            catalog: Arc::downgrade(self),
            executor: self.executor.clone(),
            bound,
            level,
            can_rebuild,
            droppables: self.droppables.clone(),
            bodies: Arc::default(),
            changed: Condvar::default(),
            interrupted: Error::new(
                ErrorKind::InvalidInput,
                "an earlier write to this partition panicked",
            ),
        }));
        self.by_id.lock().insert(id, dataset.downgrade());
        let Some(name) = dataset.0.name.clone() else { return Ok((dataset, true)) };
        // Charging may have blocked, so another thread may have taken the name by now.
        let listed = self.named.lock().entry(name).or_insert_with(|| dataset.clone()).clone();
        if listed.id() == id { Ok((listed, true)) } else { reuse(listed) }
    }

    pub fn get(&self, name: &str) -> Option<Dataset> {
        self.named.lock().get(name).cloned()
    }

    /// By name.
    pub fn list(&self) -> Vec<Dataset> {
        self.named.lock().values().cloned().collect()
    }

    /// The partition that a ticket names, if it is this executor's and still there.
    pub fn resolve(&self, ticket: &Ticket) -> Result<Partition> {
        ticket.check_owner(&self.executor)?;
        let dataset = self.by_id.lock().get(&ticket.dataset_id()).and_then(WeakDataset::upgrade);
        dataset.ok_or_else(|| gone(ticket))?.version(ticket.index(), ticket.version(), ticket)
    }

    /// With a name or not, by id.
    pub fn all(&self) -> Vec<Dataset> {
        let mut all: Vec<_> = self.by_id.lock().values().filter_map(WeakDataset::upgrade).collect();
        // A freed one matters for as long as its readers keep memory.
        all.retain(|dataset| !dataset.is_freed() || dataset.account().used() > 0);
        all
    }

    pub(super) fn forget_id(&self, id: u64) {
        self.by_id.lock().remove(&id);
    }

    /// Releases a dataset's name, unless a newer one has it.
    pub(super) fn forget(&self, dataset: &Dataset) {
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
