//! The caches that clients have, and which fill each stands for.
//!
//! A fill is one run of a cache's plan. Two runs put the rows in different partitions, so their
//! partitions are never mixed: a fill is published whole, and forgotten whole.

use crate::control::CacheStatus;
use datafusion::common::Statistics;
use datafusion::error::{DataFusionError, Result};
use forebay::{Executor, Ticket};
use forebay_datafusion::internal::{FillLookup, FillSlot};
use futures::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use uuid::Uuid;

/// A fill's name, which is never used again. Executors keep the fill while anything holds this.
pub type Name = Arc<str>;
type Attempt = Shared<BoxFuture<'static, Result<Arc<Filled>, Arc<DataFusionError>>>>;

#[derive(Debug)]
pub struct Filled {
    pub name: Name,
    pub tickets: Vec<Ticket>,
    pub statistics: Statistics,
    /// Each owner's dataset, and the partitions of it that are ours.
    pub parts: HashMap<Executor, (u64, Vec<u64>)>,
}

impl Filled {
    pub fn new(name: Name, tickets: Vec<Ticket>, statistics: Statistics) -> Self {
        let mut parts = HashMap::new();
        for ticket in &tickets {
            let part =
                parts.entry(ticket.owner().clone()).or_insert((ticket.dataset_id(), Vec::new()));
            part.1.push(ticket.index() as u64);
        }
        Self { name, tickets, statistics, parts }
    }
}

#[derive(Debug)]
pub struct Cache {
    pub name: String,
    pub slot: FillSlot<Filled, Attempt>,
}

impl Cache {
    /// The fill that is over, the one under way, or the one that `fill` makes.
    pub async fn rows(
        self: &Arc<Self>,
        fill: impl Future<Output = Result<Filled>> + Send + 'static,
    ) -> Result<Arc<Filled>> {
        let found = self.slot.find(self.slot.epoch(), |turn| {
            let cache = self.clone();
            let attempt = async move {
                let filled = fill.await.map(Arc::new);
                cache.slot.finish(turn, filled.as_ref().ok().cloned());
                filled.map_err(Arc::new)
            };
            attempt.boxed().shared()
        });
        match found {
            FillLookup::Rows(rows) => Ok(rows),
            FillLookup::Attempt(attempt) => {
                Attempt::clone(&attempt).await.map_err(DataFusionError::Shared)
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct Caches {
    /// With when their clients last spoke of them.
    leased: Mutex<HashMap<Uuid, (Arc<Cache>, Instant)>>,
    names: Mutex<Vec<Weak<str>>>,
}

impl Caches {
    pub fn open(&self, id: Uuid, name: &str) -> Arc<Cache> {
        let new =
            || (Arc::new(Cache { name: name.into(), slot: FillSlot::empty() }), Instant::now());
        let mut leased = self.leased.lock();
        let (cache, heard) = leased.entry(id).or_insert_with(new);
        *heard = Instant::now();
        cache.clone()
    }

    pub fn renew(&self, id: Uuid) {
        self.leased.lock().entry(id).and_modify(|(_, heard)| *heard = Instant::now());
    }

    /// Queries that are being planned keep what they have opened, and later ones start afresh.
    pub fn clear(&self, id: Uuid) {
        self.leased.lock().remove(&id);
    }

    pub fn expire(&self, lease: Duration) {
        self.leased.lock().retain(|_, (_, heard)| heard.elapsed() <= lease);
    }

    pub fn name_a_fill(&self, cache: &Cache) -> Name {
        let name = Name::from(format!("cache of {} ({})", cache.name, Uuid::new_v4().simple()));
        self.names.lock().push(Arc::downgrade(&name));
        name
    }

    /// The fills that are under way, published, or held by a query that is being planned.
    pub fn held(&self) -> HashSet<String> {
        let mut names = self.names.lock();
        names.retain(|name| name.strong_count() > 0);
        names.iter().filter_map(Weak::upgrade).map(|name| name.to_string()).collect()
    }

    pub fn published(&self) -> Vec<(Arc<Cache>, Arc<Filled>)> {
        self.leased
            .lock()
            .values()
            .filter_map(|(cache, _)| Some((cache.clone(), cache.slot.rows()?)))
            .collect()
    }

    pub fn status(&self) -> Vec<CacheStatus> {
        let status = |(cache, filled): (Arc<Cache>, Arc<Filled>)| CacheStatus {
            name: cache.name.clone(),
            rows: filled.statistics.num_rows.get_value().map_or(0, |&rows| rows as u64),
            tickets: filled.tickets.clone(),
        };
        let mut caches: Vec<_> = self.published().into_iter().map(status).collect();
        caches.sort_by(|a, b| a.name.cmp(&b.name));
        caches
    }
}
