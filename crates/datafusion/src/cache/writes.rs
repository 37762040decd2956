//! Writes to a table that caches read.
//!
//! A cache's rows are never changed. Every write goes to the source, which may refuse it, and
//! clears the caches: once when it has been planned, since some sources change then,
//! and again when it reports, fails or is cancelled.

use super::fill::Cache;
use super::{CachedTable, Mutex};
use crate::stand_in::{PlanRef, Runner, StandIn, Task};
use crate::streams::{BatchStream, batches};
use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::dml::{InsertOp, MergeIntoClause};
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use futures::StreamExt;
use std::sync::{Arc, Weak};

type Provider = Arc<dyn TableProvider>;

/// The caches that a session has made, each with the plan that fills it. It keeps none alive.
#[derive(Debug, Default)]
pub struct CacheRegistry(Mutex<Vec<(Weak<Cache>, Weak<LogicalPlan>)>>);

impl CacheRegistry {
    pub(super) fn add(&self, cache: &Arc<Cache>, plan: &Arc<LogicalPlan>) {
        let mut caches = self.0.lock();
        caches.retain(|(cache, _)| cache.strong_count() > 0);
        caches.push((Arc::downgrade(cache), Arc::downgrade(plan)));
    }

    /// The caches whose rows come from `table`, directly or through views and other caches.
    fn readers_of(&self, table: &Provider) -> Vec<Arc<Cache>> {
        let caches = self.0.lock().clone();
        let behind = |it: &dyn TableProvider| it.downcast_ref::<CachedTable>()?.plan().cloned();
        let readers = caches.iter().filter_map(|(cache, plan)| {
            reads_table(&*plan.upgrade()?, table, &behind).then(|| cache.upgrade())?
        });
        readers.collect()
    }
}

/// Whether a plan reads `table`, also through views. `behind` gives the plan that fills a cache.
pub fn reads_table(
    plan: &LogicalPlan,
    table: &Provider,
    behind: &impl Fn(&dyn TableProvider) -> Option<Arc<LogicalPlan>>,
) -> bool {
    let search = plan.apply_with_subqueries(|node| {
        let LogicalPlan::TableScan(scan) = node else { return Ok(TreeNodeRecursion::Continue) };
        let is_found = source_as_provider(&scan.source).is_ok_and(|read| {
            Arc::ptr_eq(&read, table)
                || read.get_logical_plan().is_some_and(|view| reads_table(&view, table, behind))
                || behind(&*read).is_some_and(|cached| reads_table(&cached, table, behind))
        });
        Ok(if is_found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    matches!(search, Ok(TreeNodeRecursion::Stop))
}

/// The target of a write: a table, and the caches that the write makes stale.
#[derive(Debug)]
pub struct WriteThrough {
    source: Provider,
    caches: Vec<Arc<Cache>>,
}

impl WriteThrough {
    /// The table itself, or the source behind it if it is a cache.
    pub fn to(table: Provider) -> Self {
        let behind = table.downcast_ref::<CachedTable>().and_then(CachedTable::write_through);
        behind.unwrap_or(Self { source: table, caches: Vec::new() })
    }

    pub(super) fn also_clearing(mut self, cache: &Arc<Cache>) -> Self {
        self.caches.push(cache.clone());
        self
    }

    pub fn also_clearing_readers_in(mut self, registry: &CacheRegistry) -> Self {
        self.caches.extend(registry.readers_of(&self.source));
        self
    }

    pub fn source(&self) -> &Provider {
        &self.source
    }

    pub fn clears_anything(&self) -> bool {
        !self.caches.is_empty()
    }

    /// The write that `planning` gives. The caches are cleared now, and again when it has run.
    pub async fn clearing(
        &self,
        planning: impl Future<Output = Result<PlanRef>>,
    ) -> Result<PlanRef> {
        if !self.clears_anything() {
            return planning.await;
        }
        // A source that fails or is cancelled half way may have changed. One that refuses has not.
        let mut stale = ClearOnDrop(self.caches.clone());
        let write = planning.await.inspect_err(|error| {
            if matches!(error.find_root(), DataFusionError::NotImplemented(_)) {
                stale.0.clear();
            }
        })?;
        Ok(StandIn::plan(write, Box::new(Clearing(self.caches.clone()))))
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
        self.clearing(self.source.insert_into(session, input, op)).await
    }

    async fn delete_from(&self, session: &dyn Session, filters: Vec<Expr>) -> Result<PlanRef> {
        self.clearing(self.source.delete_from(session, filters)).await
    }

    async fn update(
        &self,
        session: &dyn Session,
        values: Vec<(String, Expr)>,
        filters: Vec<Expr>,
    ) -> Result<PlanRef> {
        self.clearing(self.source.update(session, values, filters)).await
    }

    async fn truncate(&self, session: &dyn Session) -> Result<PlanRef> {
        self.clearing(self.source.truncate(session)).await
    }

    async fn merge_into(
        &self,
        session: &dyn Session,
        input: PlanRef,
        schema: DFSchemaRef,
        on: Expr,
        clauses: Vec<MergeIntoClause>,
    ) -> Result<PlanRef> {
        self.clearing(self.source.merge_into(session, input, schema, on, clauses)).await
    }
}

/// Clears caches when a write to their source reports, fails or is cancelled.
#[derive(Debug)]
struct Clearing(Vec<Arc<Cache>>);

impl Runner for Clearing {
    fn run(&self, task: Task) -> Result<BatchStream> {
        let stale = ClearOnDrop(self.0.clone());
        let write = task.stock.execute(task.partition, task.context)?;
        Ok(batches(write.schema(), write.inspect(move |_| stale.clear())))
    }

    fn fresh(&self) -> Box<dyn Runner> {
        Box::new(Self(self.0.clone()))
    }
}

struct ClearOnDrop(Vec<Arc<Cache>>);

impl ClearOnDrop {
    fn clear(&self) {
        self.0.iter().for_each(|cache| cache.slot.clear());
    }
}

impl Drop for ClearOnDrop {
    fn drop(&mut self) {
        self.clear();
    }
}
