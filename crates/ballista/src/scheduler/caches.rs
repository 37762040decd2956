//! The scheduler's catalog of its clients' caches, and of the fill that each one has.
//!
//! A *fill* is one run of a cache's plan, and the rows that the run leaves on the executors. Two
//! runs may put a row in different partitions, so the partitions of two fills are never mixed. A
//! fill is *published*, which makes it the cache's contents, only when it is complete, and it is
//! forgotten whole.
//!
//! Nothing here talks to executors. Clearing a cache, or letting its lease expire, only drops a
//! reference to its fill. The poll loop then sees that nothing holds the fill's name, and tells the
//! executors to free the rows.
//!
//! The catalog has one mutex for its caches and one for its fills' names, and never holds both.
//! Each cache's fill slot has its own, which is taken last. None is held across an `await`: queries
//! that want the same fill wait on one shared future, which wakes them all when the fill's job
//! ends.

use crate::control::CacheStatus;
use datafusion::common::Statistics;
use datafusion::error::{DataFusionError, Result};
use forebay::{Executor, Ticket};
use forebay_datafusion::internal::{FilesVersion, FillLookup, VersionedSlot};
use futures::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use uuid::Uuid;

/// A fill's name, which no other fill ever has. It is also the fill's reference count: executors
/// keep the fill's rows for as long as a clone of this `Arc` lives.
pub type FillName = Arc<str>;

/// A fill under way. Every query that waits for it gets the same result.
type PendingFill = Shared<BoxFuture<'static, Result<Arc<CompletedFill>, Arc<DataFusionError>>>>;

/// A fill whose job has succeeded: where its rows are, and what is known of them.
#[derive(Debug)]
pub struct CompletedFill {
    pub name: FillName,
    /// One ticket for each partition that has rows.
    pub tickets: Vec<Ticket>,
    pub statistics: Statistics,
    /// The same partitions as in `tickets`, grouped by the executor that owns them.
    pub parts: HashMap<Executor, FillPart>,
}

/// What one executor must hold for a fill to be whole.
#[derive(Debug)]
pub struct FillPart {
    /// The id of the fill's table in that executor's store.
    pub dataset: u64,
    /// The partitions of that table that belong to the fill. Any others are from failed attempts.
    pub partitions: Vec<u64>,
}

impl CompletedFill {
    pub fn new(name: FillName, tickets: Vec<Ticket>, statistics: Statistics) -> Self {
        let mut parts = HashMap::new();
        for ticket in &tickets {
            let empty_part = || FillPart { dataset: ticket.dataset_id(), partitions: Vec::new() };
            let part = parts.entry(ticket.owner().clone()).or_insert_with(empty_part);
            part.partitions.push(ticket.index() as u64);
        }
        Self { name, tickets, statistics, parts }
    }
}

/// One cache, as the scheduler knows it. Its plan is not kept, since every query brings that.
#[derive(Debug)]
pub struct CacheEntry {
    pub name: String,
    /// The published fill, or the fill under way, if there is either.
    pub slot: VersionedSlot<FilesVersion, CompletedFill, PendingFill>,
}

impl CacheEntry {
    /// Returns the published fill of this version of the files, or waits for the one under way. If there is neither, runs `job`
    /// and publishes its result. A failure leaves the cache empty, for the next query to try again.
    pub async fn get_or_fill(
        &self,
        version: FilesVersion,
        job: impl Future<Output = Result<CompletedFill>> + Send + 'static,
    ) -> Result<Arc<CompletedFill>> {
        // The fill slot's epoch never changes here, because clearing a cache drops the whole entry.
        let slot = self.slot.of(version);
        let found = slot.find(slot.epoch(), |attempt_id| {
            // This closure runs under the fill slot's lock, so it only makes the future. The
            // queries that wait for the fill are what polls it.
            let slot = slot.clone();
            let pending = async move {
                let outcome = job.await.map(Arc::new);
                slot.finish(attempt_id, outcome.as_ref().ok().cloned());
                outcome.map_err(Arc::new)
            };
            pending.boxed().shared()
        });
        match found {
            FillLookup::Rows(fill) => Ok(fill),
            FillLookup::Attempt(pending) => {
                PendingFill::clone(&pending).await.map_err(DataFusionError::Shared)
            }
        }
    }
}

/// A cache, which is kept for as long as its client goes on renewing it.
#[derive(Debug)]
struct Lease {
    cache: Arc<CacheEntry>,
    renewed_at: Instant,
}

/// The caches of all clients.
#[derive(Debug, Default)]
pub struct CacheCatalog {
    /// Each cache, by the id that its client gave it.
    leases: Mutex<HashMap<Uuid, Lease>>,
    /// Every [`FillName`] that may still be held.
    fill_names: Mutex<Vec<Weak<str>>>,
}

impl CacheCatalog {
    /// Returns the cache with this id, and renews its lease. An unknown id gets an empty cache.
    pub fn open(&self, id: Uuid, name: &str) -> Arc<CacheEntry> {
        let mut leases = self.leases.lock();
        let lease = leases.entry(id).or_insert_with(|| Lease {
            cache: Arc::new(CacheEntry {
                name: name.into(),
                slot: VersionedSlot::new(FilesVersion::default()),
            }),
            renewed_at: Instant::now(),
        });
        lease.renewed_at = Instant::now();
        lease.cache.clone()
    }

    /// Renews a cache's lease. Clients also renew caches that no query has opened, or that have
    /// been cleared, so an unknown id is no error.
    pub fn renew(&self, id: Uuid) {
        if let Some(lease) = self.leases.lock().get_mut(&id) {
            lease.renewed_at = Instant::now();
        }
    }

    /// Forgets a cache. Queries that have opened it keep their entry, and later ones get a new one,
    /// so those never see a fill that began before this call.
    pub fn clear(&self, id: Uuid) {
        self.leases.lock().remove(&id);
    }

    /// Forgets the caches that have not been renewed for `lease_duration`.
    pub fn expire(&self, lease_duration: Duration) {
        self.leases.lock().retain(|_, lease| lease.renewed_at.elapsed() <= lease_duration);
    }

    /// Makes the name for a new fill of `cache`, and starts tracking who holds it.
    pub fn new_fill_name(&self, cache: &CacheEntry) -> FillName {
        let name = FillName::from(format!("cache of {} ({})", cache.name, Uuid::new_v4().simple()));
        self.fill_names.lock().push(Arc::downgrade(&name));
        name
    }

    /// Returns the names of the fills that are under way, published, or held by a query that is
    /// being planned. A fill that only running jobs read is not among them.
    pub fn held_fill_names(&self) -> HashSet<String> {
        let mut names = self.fill_names.lock();
        names.retain(|name| name.strong_count() > 0);
        names.iter().filter_map(Weak::upgrade).map(|name| name.to_string()).collect()
    }

    /// Returns each cache that has a published fill, with that fill.
    pub fn published(&self) -> Vec<(Arc<CacheEntry>, Arc<CompletedFill>)> {
        let leases = self.leases.lock();
        let caches = leases.values().map(|lease| &lease.cache);
        caches.filter_map(|cache| Some((cache.clone(), cache.slot.latest().rows()?))).collect()
    }

    /// Describes the caches that have a published fill, in order of name.
    pub fn status(&self) -> Vec<CacheStatus> {
        let describe = |(cache, fill): (Arc<CacheEntry>, Arc<CompletedFill>)| CacheStatus {
            name: cache.name.clone(),
            rows: fill.statistics.num_rows.get_value().map_or(0, |&rows| rows as u64),
            tickets: fill.tickets.clone(),
        };
        let mut caches: Vec<_> = self.published().into_iter().map(describe).collect();
        caches.sort_by(|a, b| a.name.cmp(&b.name));
        caches
    }
}
