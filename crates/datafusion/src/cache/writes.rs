//! Keeps caches from going stale when the session writes to a table that they read.
//!
//! A cache's rows are never changed. A write goes to the table behind the cache, which may refuse
//! it. The caches that read that table, directly or through views, are cleared:
//!
//! 1. When the write has been planned, since some tables make their change at that point.
//! 2. When the write gives its result, and again when its stream is dropped. That covers a write
//!    that fails or is cancelled, and discards a fill that ran while it was under way.

use super::fill::SharedCache;
use super::{CachedTable, Mutex};
use crate::plan_tables::reads_table;
use crate::replacement::{PartitionTask, PlanRef, Replacement, ReplacementExec};
use crate::streams::{BatchStream, batches};
use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchemaRef;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::dml::{InsertOp, MergeIntoClause};
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use futures::StreamExt;
use std::sync::{Arc, Weak};

type ProviderRef = Arc<dyn TableProvider>;

/// The caches that a session has made, each with the plan that fills it. It keeps none alive.
///
/// The lock is held only to add to the list or to copy it.
#[derive(Debug, Default)]
pub struct CacheRegistry(Mutex<Vec<(Weak<SharedCache>, Weak<LogicalPlan>)>>);

impl CacheRegistry {
    pub(super) fn add(&self, cache: &Arc<SharedCache>, plan: &Arc<LogicalPlan>) {
        let mut caches = self.0.lock();
        caches.retain(|(cache, _)| cache.strong_count() > 0);
        caches.push((Arc::downgrade(cache), Arc::downgrade(plan)));
    }

    /// The caches whose rows come from `table`, directly or through views and other caches.
    fn readers_of(&self, table: &ProviderRef) -> Vec<Arc<SharedCache>> {
        let caches = self.0.lock().clone();
        let readers = caches.iter().filter_map(|(cache, plan)| {
            reads_table(&*plan.upgrade()?, table, CachedTable::plan_behind)
                .then(|| cache.upgrade())?
        });
        readers.collect()
    }
}

/// The target of a write: a table, and the caches that the write makes stale.
#[derive(Debug)]
pub struct WriteThrough {
    source: ProviderRef,
    caches: Vec<Arc<SharedCache>>,
}

impl WriteThrough {
    /// The target of a write to `table`. If that is a cache of a table, the write goes to the table
    /// behind it, and clears the cache.
    pub fn to(table: ProviderRef) -> Self {
        let through_cache =
            table.downcast_ref::<CachedTable>().and_then(CachedTable::write_through);
        through_cache.unwrap_or(Self { source: table, caches: Vec::new() })
    }

    pub(super) fn also_clearing(mut self, cache: &Arc<SharedCache>) -> Self {
        self.caches.push(cache.clone());
        self
    }

    /// Also clears every cache in `registry` whose rows come from the written table.
    pub fn also_clearing_readers_in(mut self, registry: &CacheRegistry) -> Self {
        self.caches.extend(registry.readers_of(&self.source));
        self
    }

    /// The table that is really written.
    pub fn source(&self) -> &ProviderRef {
        &self.source
    }

    pub fn clears_anything(&self) -> bool {
        !self.caches.is_empty()
    }

    /// Awaits the planning of a write, and clears the caches. Returns the write wrapped in a node
    /// that clears them again when it runs.
    pub async fn plan_and_clear(
        &self,
        planning: impl Future<Output = Result<PlanRef>>,
    ) -> Result<PlanRef> {
        if !self.clears_anything() {
            return planning.await;
        }
        // The guard clears the caches however planning ends, since a table that fails or is
        // cancelled half way may have changed. Only one that does not support the write is known
        // not to have.
        let mut stale = ClearOnDrop(self.caches.clone());
        let write = planning.await.inspect_err(|error| {
            if matches!(error.find_root(), DataFusionError::NotImplemented(_)) {
                stale.0.clear();
            }
        })?;
        Ok(ReplacementExec::plan(write, Box::new(ClearAfterWrite(self.caches.clone()))))
    }
}

#[async_trait]
impl TableProvider for WriteThrough {
    fn schema(&self) -> SchemaRef {
        self.source.schema()
    }

    fn table_type(&self) -> TableType {
        self.source.table_type()
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<PlanRef> {
        self.source.scan(session, projection, filters, limit).await
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: PlanRef,
        op: InsertOp,
    ) -> Result<PlanRef> {
        self.plan_and_clear(self.source.insert_into(session, input, op)).await
    }

    async fn delete_from(&self, session: &dyn Session, filters: Vec<Expr>) -> Result<PlanRef> {
        self.plan_and_clear(self.source.delete_from(session, filters)).await
    }

    async fn update(
        &self,
        session: &dyn Session,
        values: Vec<(String, Expr)>,
        filters: Vec<Expr>,
    ) -> Result<PlanRef> {
        self.plan_and_clear(self.source.update(session, values, filters)).await
    }

    async fn truncate(&self, session: &dyn Session) -> Result<PlanRef> {
        self.plan_and_clear(self.source.truncate(session)).await
    }

    async fn merge_into(
        &self,
        session: &dyn Session,
        input: PlanRef,
        schema: DFSchemaRef,
        on: Expr,
        clauses: Vec<MergeIntoClause>,
    ) -> Result<PlanRef> {
        self.plan_and_clear(self.source.merge_into(session, input, schema, on, clauses)).await
    }
}

/// Runs a write as it is, and clears caches when it gives its result, fails or is cancelled.
#[derive(Debug)]
struct ClearAfterWrite(Vec<Arc<SharedCache>>);

impl Replacement for ClearAfterWrite {
    fn run(&self, task: PartitionTask) -> Result<BatchStream> {
        let stale = ClearOnDrop(self.0.clone());
        let write = task.stock.execute(task.partition, task.context)?;
        Ok(batches(write.schema(), write.inspect(move |_| stale.clear())))
    }

    fn for_new_run(&self) -> Box<dyn Replacement> {
        Box::new(Self(self.0.clone()))
    }
}

/// Clears these caches when it is dropped.
struct ClearOnDrop(Vec<Arc<SharedCache>>);

impl ClearOnDrop {
    fn clear(&self) {
        self.0.iter().for_each(|cache| cache.slot.latest().clear());
    }
}

impl Drop for ClearOnDrop {
    fn drop(&mut self) {
        self.clear();
    }
}
