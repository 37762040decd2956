//! Reports on a whole store, as plain data that can be serialised.
//!
//! The accounts and the datasets are read one after another, each under its own lock, so a report
//! never stops the store and never loads a chunk.

use super::{Stats, Store};
use crate::budget::AccountUsage;
use crate::cache::{DatasetSummary, Health, KeyedCacheSummary};
use crate::locality::Executor;
use serde::{Deserialize, Serialize};

/// Where a store's memory is; see [`Store::snapshot`]. Its parts are read one after another, so
/// in a busy store they need not add up exactly.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// The store that this is a snapshot of.
    pub executor: Executor,
    /// The pool and the disk.
    pub stats: Stats,
    /// The tree of accounts, as [`Usage::accounts`](crate::Usage::accounts) lists it.
    pub accounts: Vec<AccountUsage>,
    /// Every dataset, with a name or not, from the oldest.
    pub datasets: Vec<DatasetSummary>,
    /// Every keyed cache, from the oldest.
    #[serde(default)]
    pub keyed_caches: Vec<KeyedCacheSummary>,
}

impl Store {
    /// The accounts, datasets, pool and disk, for a REST endpoint or a log. Costs a moment for each
    /// account, reservation and partition, however much data there is.
    ///
    /// ```
    /// # let store = forebay::Store::builder().build()?;
    /// let _held = store.account().child("query 7").open()?.reserve(1000)?;
    /// let json = serde_json::to_value(store.snapshot())?;
    /// assert_eq!(json["accounts"][1]["user"], 1000);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            executor: self.executor().clone(),
            stats: self.stats(),
            accounts: self.account.usage().accounts().to_vec(),
            datasets: self.inspect_datasets(|dataset| dataset.summary()),
            keyed_caches: self.catalog.keyed_caches(),
        }
    }

    /// The [health](crate::Dataset::health) of every dataset, with a name or not, from the oldest.
    pub fn health(&self) -> Vec<Health> {
        self.inspect_datasets(|dataset| dataset.health())
    }
}
