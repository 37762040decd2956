//! A client's handle on a cache.

use crate::control::{Peer, Request};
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
use datafusion_proto::bytes::logical_plan_to_bytes_with_extension_codec as encode;
use forebay_datafusion::internal::{PlanRef, reads_table};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::{convert::Infallible, time::Duration};
use tokio::{runtime::Handle, sync::oneshot, time::timeout};
use uuid::Uuid;

const RENEWAL: Duration = Duration::from_secs(10);

/// The rows of a plan, kept on a cluster's executors from the first time that a query reads them.
///
/// A fill is a job of its own. It reads the whole plan, whatever the query's filters and limit,
/// and appears whole or not at all. Queries that race share one. If any part is lost, the next
/// query fills all of it again, from the source as it is then. A write that the session makes to
/// a table goes to that table, and clears each of the session's caches that reads it.
///
/// Clones are the same cache. Its memory is freed after the last of them is dropped, or if the
/// client dies, when its [lease](crate::Scheduler::cache_lease) ends.
#[derive(Clone, Debug)]
pub struct ClusterCache(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    id: Uuid,
    definition: CacheDefinition,
    /// It also keeps the caches that it reads.
    plan: Arc<LogicalPlan>,
    source: Option<Arc<dyn TableProvider>>,
    /// Set by `uncache_table`, for the views that still have the cache in their plans.
    is_retired: AtomicBool,
    scheduler: Arc<Peer>,
    _alive: oneshot::Sender<Infallible>,
}

/// The caches that a session has made. It keeps none alive.
#[derive(Debug, Default)]
pub struct CacheRegistry(Mutex<Vec<Weak<Shared>>>);

impl CacheRegistry {
    fn add(&self, cache: &ClusterCache) {
        let mut caches = self.0.lock();
        caches.retain(|cache| cache.strong_count() > 0);
        caches.push(Arc::downgrade(&cache.0));
    }

    /// The caches whose rows come from `table`, directly or through views and other caches, in the
    /// order that they were made.
    pub fn readers_of(&self, table: &Arc<dyn TableProvider>) -> Vec<ClusterCache> {
        let mut caches = Vec::from_iter(self.0.lock().iter().filter_map(Weak::upgrade));
        let behind =
            |it: &dyn TableProvider| Some(it.downcast_ref::<ClusterCache>()?.0.plan.clone());
        caches.retain(|cache| reads_table(&cache.plan, table, &behind));
        caches.into_iter().map(ClusterCache).collect()
    }
}

impl ClusterCache {
    pub(super) fn new(
        name: String,
        plan: LogicalPlan,
        source: Option<Arc<dyn TableProvider>>,
        state: &SessionState,
    ) -> Result<Self> {
        let (id, scheduler) = (Uuid::new_v4(), scheduler_of(state)?);
        // Coercion can change a plan's types. `now()` is left for each fill to work out.
        let mut timeless = state.clone();
        timeless.execution_props_mut().query_execution_start_time = None;
        let plan = timeless.optimize(&plan)?;
        let bytes = encode(&plan, &*state.config().ballista_logical_extension_codec());
        let bytes = bytes.map_err(|error| {
            error.context(format!("cannot send the plan of {name} to a cluster"))
        })?;
        let definition = CacheDefinition { id: id.into(), name, plan: bytes };

        let runtime = Handle::try_current().map_err(|error| exec_datafusion_err!("{error}"))?;
        let (_alive, dropped) = oneshot::channel();
        runtime.spawn(lease(id, scheduler.clone(), dropped));
        let (plan, is_retired) = (Arc::new(plan), AtomicBool::new(false));
        let cache =
            Self(Arc::new(Shared { id, definition, plan, source, is_retired, scheduler, _alive }));
        if let Some(registry) = state.config().get_extension::<CacheRegistry>() {
            registry.add(&cache);
        }
        Ok(cache)
    }

    /// Has whatever still reads this cache read its table.
    pub(super) fn retire(&self) {
        self.0.is_retired.store(true, Relaxed);
    }

    pub(super) fn is_retired(&self) -> bool {
        self.0.is_retired.load(Relaxed)
    }

    pub(super) fn definition(table: &dyn TableProvider) -> Option<&CacheDefinition> {
        Some(&table.downcast_ref::<Self>()?.0.definition)
    }

    pub(super) fn source(&self) -> Option<&Arc<dyn TableProvider>> {
        self.0.source.as_ref()
    }

    /// Fills it now, unless it is filled. Fails as running the plan does, or if an executor's
    /// memory and disk have no room.
    pub async fn fill(&self, session: &SessionContext) -> Result<()> {
        session.read_table(Arc::new(self.clone()))?.count().await.map(drop)
    }

    /// Frees the rows, so that the next query reads the plan again. Queries under way finish, and
    /// the memory goes with the last of them. Fails if the scheduler does not answer.
    pub async fn clear(&self) -> Result<()> {
        self.0.scheduler.ask(&Request::Clear(self.0.id)).await
    }
}

pub fn scheduler_of(state: &SessionState) -> Result<Arc<Peer>> {
    let scheduler = state.config().get_extension();
    scheduler
        .ok_or_else(|| plan_datafusion_err!("the session has no cluster: make it with `connect`"))
}

/// Keeps a cache until its handles are gone. If a request fails, the cache at worst expires.
async fn lease(id: Uuid, scheduler: Arc<Peer>, mut dropped: oneshot::Receiver<Infallible>) {
    while timeout(RENEWAL, &mut dropped).await.is_err() {
        _ = scheduler.ask::<()>(&Request::Renew(id)).await;
    }
    _ = scheduler.ask::<()>(&Request::Clear(id)).await;
}

// A write never comes here: the session's planner sends it to the table behind the cache.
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
