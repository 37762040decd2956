//! A client's handle on a cache, whose rows are on the cluster.
//!
//! The handle holds only the cache's id and plan. Making one sends nothing: the scheduler first
//! hears of a cache from a query that reads it.
//!
//! The scheduler keeps a cache under a *lease*, so that a client which dies leaks nothing. Each
//! cache has a Tokio task that renews the lease. Dropping the last handle wakes that task, which
//! asks the scheduler to free the rows, and ends.

use crate::control::{ClientRequest, ControlClient};
use crate::plan::CacheDefinition;
use async_trait::async_trait;
use ballista_core::extension::SessionConfigExt;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Constraints, exec_datafusion_err, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::prelude::SessionContext;
use datafusion_proto::bytes::logical_plan_to_bytes_with_extension_codec;
use forebay_datafusion::internal::{PlanRef, reads_table};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::{convert::Infallible, time::Duration};
use tokio::{runtime::Handle, sync::oneshot, time::timeout};
use uuid::Uuid;

/// How often a client tells the scheduler that it still has a cache. A lease must be longer.
const LEASE_RENEWAL_INTERVAL: Duration = Duration::from_secs(10);

/// The rows of a plan, kept on a cluster's executors from the first time that a query reads them.
///
/// The cache is filled by a job of its own, which reads the whole plan whatever the query's filters
/// and limit. Its rows appear all at once or not at all, and queries that race share one such job.
/// If any part is lost, the next query fills the whole cache again, from the source as it is then.
/// A write that the session makes to a table goes to that table, and clears each of the session's
/// caches that reads it. The cache of a table or a view is also filled again when any of its files is added, changed
/// or deleted. That of a `DataFrame` is not.
///
/// Clones are handles on the same cache. Its memory is freed after the last of them is dropped or,
/// if the client dies, when its [lease](crate::Scheduler::cache_lease) ends.
#[derive(Clone, Debug)]
pub struct ClusterCache(Arc<ClusterCacheInner>);

#[derive(Debug)]
struct ClusterCacheInner {
    id: Uuid,
    /// The cache as each query carries it to the scheduler.
    definition: CacheDefinition,
    /// The plan whose rows are cached. It holds a handle on each cache that it reads, so their
    /// leases last as long as this one's.
    plan: Arc<LogicalPlan>,
    /// The table or view that `cache_table` put this cache in front of. A `DataFrame`'s cache has
    /// none.
    source: Option<Arc<dyn TableProvider>>,
    /// Set by `uncache_table`. Views that were made earlier still have the cache in their plans,
    /// and this flag makes the planner read `source` in its place.
    is_retired: AtomicBool,
    scheduler: Arc<ControlClient>,
    /// Nothing is ever sent on this. Dropping it wakes the task that renews the lease.
    _drop_signal: oneshot::Sender<Infallible>,
}

/// The caches that a session has made, so that a write can find those that it makes stale.
///
/// It holds them weakly, in the order that they were made.
#[derive(Debug, Default)]
pub struct CacheRegistry(Mutex<Vec<Weak<ClusterCacheInner>>>);

impl CacheRegistry {
    fn add(&self, cache: &ClusterCache) {
        let mut caches = self.0.lock();
        caches.retain(|cache| cache.strong_count() > 0);
        caches.push(Arc::downgrade(&cache.0));
    }

    /// Returns the caches whose rows come from `table`, directly or through views and other caches,
    /// in the order that they were made.
    pub fn readers_of(&self, table: &Arc<dyn TableProvider>) -> Vec<ClusterCache> {
        let mut caches = Vec::from_iter(self.0.lock().iter().filter_map(Weak::upgrade));
        let plan_of_cache =
            |table: &dyn TableProvider| Some(table.downcast_ref::<ClusterCache>()?.0.plan.clone());
        caches.retain(|cache| reads_table(&cache.plan, table, plan_of_cache));
        caches.into_iter().map(ClusterCache).collect()
    }
}

impl ClusterCache {
    /// Makes an empty cache of `plan`, and spawns the task that renews its lease. `source` is the
    /// table that the cache will stand in front of, if any.
    pub(super) fn new(
        name: String,
        plan: LogicalPlan,
        source: Option<Arc<dyn TableProvider>>,
        state: &SessionState,
    ) -> Result<Self> {
        let id = Uuid::new_v4();
        let scheduler = scheduler_of(state)?;

        // Optimise the plan here, since type coercion can change the schema that the cache must
        // declare. Without a start time the optimiser leaves `now()` for each fill to evaluate.
        let mut state_without_clock = state.clone();
        state_without_clock.execution_props_mut().query_execution_start_time = None;
        let plan = state_without_clock.optimize(&plan)?;
        let codec = state.config().ballista_logical_extension_codec();
        let encoded =
            logical_plan_to_bytes_with_extension_codec(&plan, &*codec).map_err(|error| {
                error.context(format!("cannot send the plan of {name} to a cluster"))
            })?;

        let runtime = Handle::try_current().map_err(|error| exec_datafusion_err!("{error}"))?;
        let (drop_signal, dropped) = oneshot::channel();
        runtime.spawn(renew_lease_until_dropped(id, scheduler.clone(), dropped));

        let cache = Self(Arc::new(ClusterCacheInner {
            id,
            definition: CacheDefinition {
                id: id.into(),
                name,
                plan: encoded,
                follows_files: source.is_some(),
            },
            plan: Arc::new(plan),
            source,
            is_retired: AtomicBool::new(false),
            scheduler,
            _drop_signal: drop_signal,
        }));
        if let Some(registry) = state.config().get_extension::<CacheRegistry>() {
            registry.add(&cache);
        }
        Ok(cache)
    }

    /// Makes every plan that still names this cache read the cache's source instead.
    pub(super) fn retire(&self) {
        self.0.is_retired.store(true, Relaxed);
    }

    pub(super) fn is_retired(&self) -> bool {
        self.0.is_retired.load(Relaxed)
    }

    /// Returns the definition of `table` if it is a cache.
    pub(super) fn definition_of(table: &dyn TableProvider) -> Option<&CacheDefinition> {
        Some(&table.downcast_ref::<Self>()?.0.definition)
    }

    pub(super) fn source(&self) -> Option<&Arc<dyn TableProvider>> {
        self.0.source.as_ref()
    }

    /// Fills the cache at once, unless it is filled, by running a query that counts its rows.
    ///
    /// # Errors
    ///
    /// Fails if the cache's plan fails, if an executor has no room for the rows in memory or on
    /// disk, or if the scheduler does not answer. A job's error arrives as text, whatever its
    /// cause. Fails with `DataFusionError::Plan` if `session` does not run its queries on a
    /// cluster.
    pub async fn fill(&self, session: &SessionContext) -> Result<()> {
        session.read_table(Arc::new(self.clone()))?.count().await.map(drop)
    }

    /// Frees the rows, so that the next query fills the cache again. Queries under way finish, and
    /// the memory is freed after the last of them.
    ///
    /// # Errors
    ///
    /// Fails with `DataFusionError::Execution` if the scheduler does not answer.
    pub async fn clear(&self) -> Result<()> {
        self.0.scheduler.ask(&ClientRequest::Clear(self.0.id)).await
    }
}

/// Returns the connection to the scheduler that `connect` put in the session's settings.
pub fn scheduler_of(state: &SessionState) -> Result<Arc<ControlClient>> {
    let scheduler = state.config().get_extension();
    scheduler
        .ok_or_else(|| plan_datafusion_err!("the session has no cluster: make it with `connect`"))
}

/// Renews a cache's lease until its last handle is dropped, and then has its rows freed.
///
/// Errors are ignored. At worst a lost renewal lets the cache expire, to be filled again by the
/// next query, and a lost `Clear` leaves the rows until the lease ends.
async fn renew_lease_until_dropped(
    id: Uuid,
    scheduler: Arc<ControlClient>,
    mut dropped: oneshot::Receiver<Infallible>,
) {
    while timeout(LEASE_RENEWAL_INTERVAL, &mut dropped).await.is_err() {
        _ = scheduler.ask::<()>(&ClientRequest::Renew(id)).await;
    }
    _ = scheduler.ask::<()>(&ClientRequest::Clear(id)).await;
}

// There are no methods for writes, because the session's planner sends those to the source.
#[async_trait]
impl TableProvider for ClusterCache {
    fn schema(&self) -> SchemaRef {
        self.0.plan.schema().inner().clone()
    }

    fn table_type(&self) -> TableType {
        self.source().map_or(TableType::Temporary, |source| source.table_type())
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.source()?.constraints()
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.source()?.get_table_definition()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.source()?.get_column_default(column)
    }

    /// Always fails. A cluster's session sends its logical plans to the scheduler, which plans the
    /// scan, so only a session that has no cluster gets here.
    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<PlanRef> {
        plan_err!("the cache of {} can be read only on its cluster", self.0.definition.name)
    }
}
