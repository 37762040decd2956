//! The named datasets of one store.

use super::dataset::{Contents, Dataset, Format, Shared};
use crate::account::Account;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::{Condvar, Mutex};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The heap of an empty dataset: its record, its account, and the first node of each map.
const DATASET_BYTES: usize = 1024;

/// What a dataset is made with, whatever its format.
#[derive(Debug)]
pub(crate) struct Settings {
    pub name: Option<String>,
    pub parent: Account,
    /// Whether a dataset of that name and format is returned, or is an error.
    pub existing_ok: bool,
}

/// Dropping it frees every dataset in it.
#[derive(Default)]
pub(crate) struct Catalog {
    named: Mutex<BTreeMap<Arc<str>, Dataset>>,
    last_id: AtomicU64,
}

impl Catalog {
    pub fn create<F: Format + PartialEq + Clone>(self: &Arc<Self>, settings: Settings, format: F) -> Result<Dataset> {
        let Settings { name, parent, existing_ok } = settings;
        let reuse = |existing: Dataset| {
            if !existing_ok {
                let message = format!("{existing} exists already. Free it first, or look it up.");
                Err(Error::new(ErrorKind::AlreadyExists, message))
            } else if *existing.format::<F>(&format)? != format {
                Err(existing.mismatch(&format))
            } else {
                Ok(existing)
            }
        };
        if let Some(existing) = name.as_deref().and_then(|name| self.get(name)) {
            return reuse(existing);
        }

        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        let label = name.clone().unwrap_or_else(|| format!("dataset-{id}"));
        let cost = DATASET_BYTES + 2 * label.len() + format.heap_bytes();
        let account = parent.child(label).open()?;
        let dataset = Dataset(Arc::new(Shared {
            id,
            name: name.map(Arc::from),
            contents: Mutex::new(Contents::new(account.0.charge(cost)?)),
            account,
            format: Box::new(format.clone()),
            catalog: Arc::downgrade(self),
            changed: Condvar::default(),
            interrupted: Error::new(ErrorKind::InvalidInput, "an earlier write to this partition panicked"),
        }));
        let Some(name) = dataset.0.name.clone() else { return Ok(dataset) };
        // Charging may have blocked, so another thread may have taken the name by now.
        let listed = self.named.lock().entry(name).or_insert_with(|| dataset.clone()).clone();
        if listed.id() == id { Ok(listed) } else { reuse(listed) }
    }

    pub fn get(&self, name: &str) -> Option<Dataset> {
        self.named.lock().get(name).cloned()
    }

    /// By name.
    pub fn list(&self) -> Vec<Dataset> {
        self.named.lock().values().cloned().collect()
    }

    /// Releases a dataset's name, unless a newer one has it.
    pub(super) fn forget(&self, dataset: &Dataset) {
        let mut named = self.named.lock();
        if let Some(name) = dataset.name().filter(|&name| named.get(name).is_some_and(|listed| listed.id() == dataset.id())) {
            named.remove(name);
        }
    }
}

impl Drop for Catalog {
    fn drop(&mut self) {
        self.list().iter().for_each(Dataset::free);
    }
}
