//! The table that stands for a cache in a query, while the scheduler plans that query.
//!
//! The codec makes a [`CacheProvider`] for each cache that it decodes in a client's plan. Planning
//! a scan of it waits until the cache is filled, and starts the job that fills it if no other
//! query has. So the rest of the query is planned with the cache's tickets and exact statistics.
//! The cache of a table or a view counts as filled only if its files are still those that it was filled from.

use super::caches::{CacheCatalog, CacheEntry, CompletedFill};
use super::{ballista::BallistaHandle, fill_job::FillJob};
use crate::plan::{CacheDefinition, ScannedFill, TicketScan};
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableType};
use forebay_datafusion::internal::{
    FilesVersion, PlanRef, listing_urls, plan_with_versions, pushdown_support, tables_read,
};
use std::sync::{Arc, OnceLock};
use tokio::sync::OnceCell;
use uuid::Uuid;

/// One query's view of a cache.
#[derive(Debug)]
pub struct CacheProvider {
    cache: Arc<CacheEntry>,
    /// The cache's logical plan.
    encoded_plan: Bytes,
    follows_files: bool,
    /// That plan, if the cache follows its files.
    followed_plan: OnceLock<Arc<LogicalPlan>>,
    schema: SchemaRef,
    catalog: Arc<CacheCatalog>,
    ballista: BallistaHandle,
    /// The fill that this query reads. Holding it keeps the executors from freeing its rows, even
    /// if the cache is cleared. Ballista drops the provider once the job is running, and from then
    /// on the poll loop keeps the fill because the job's plan names it.
    fill: OnceCell<Arc<CompletedFill>>,
}

impl CacheProvider {
    /// Opens the cache that `definition` describes, which also renews its lease.
    pub fn new(
        definition: CacheDefinition,
        schema: SchemaRef,
        catalog: &Arc<CacheCatalog>,
        ballista: &BallistaHandle,
    ) -> Result<Self> {
        let id = Uuid::from_slice(&definition.id)
            .map_err(|error| internal_datafusion_err!("a cache's id: {error}"))?;
        Ok(Self {
            cache: catalog.open(id, &definition.name),
            encoded_plan: definition.plan,
            follows_files: definition.follows_files,
            followed_plan: OnceLock::new(),
            schema,
            catalog: catalog.clone(),
            ballista: ballista.clone(),
            fill: OnceCell::new(),
        })
    }

    /// Decodes the plan of a cache that follows its files, and those of such caches that it reads.
    fn decode_followed_plans(&self, context: &TaskContext) -> Result<()> {
        if self.follows_files && self.followed_plan.get().is_none() {
            let plan = self.ballista.decode_plan(&self.encoded_plan, context)?;
            for table in tables_read(&plan, |_| None) {
                table
                    .downcast_ref::<Self>()
                    .map_or(Ok(()), |it| it.decode_followed_plans(context))?;
            }
            _ = self.followed_plan.set(Arc::new(plan));
        }
        Ok(())
    }

    fn plan_behind(table: &dyn TableProvider) -> Option<Arc<LogicalPlan>> {
        table.downcast_ref::<Self>()?.followed_plan.get().cloned()
    }

    async fn files_version(&self, session: &dyn Session) -> Result<FilesVersion> {
        self.decode_followed_plans(&session.task_ctx())?;
        let Some(plan) = self.followed_plan.get() else { return Ok(FilesVersion::default()) };
        let urls = listing_urls(plan, Self::plan_behind);
        plan_with_versions(&urls, session, FilesVersion::of(plan, Self::plan_behind, session)).await
    }

    async fn get_or_fill(&self, session: &dyn Session) -> Result<Arc<CompletedFill>> {
        let version = self.files_version(session).await?;
        // If the cache is filled or being filled, this job is dropped without having started.
        let job = FillJob {
            ballista: self.ballista.clone(),
            name: self.catalog.new_fill_name(&self.cache),
            encoded_plan: self.encoded_plan.clone(),
            schema: self.schema(),
            session_id: session.session_id().into(),
            config: session.config().clone(),
        };
        let was_filled = self.cache.slot.of(version).rows().is_some();
        let fill = self.cache.get_or_fill(version, job.run()).await?;
        if !was_filled {
            // If the files have changed meanwhile, the fill may have read some of another version. This lets its slot go.
            self.cache.slot.of(self.files_version(session).await?);
        }
        Ok(fill)
    }
}

#[async_trait]
impl TableProvider for CacheProvider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(pushdown_support(&self.schema, filters))
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<PlanRef> {
        let fill = self.fill.get_or_try_init(|| self.get_or_fill(session)).await?;
        let scanned = ScannedFill {
            name: fill.name.to_string(),
            schema: self.schema(),
            statistics: fill.statistics.clone(),
        };
        TicketScan::plan(scanned, &fill.tickets, projection, filters, limit)
    }
}
