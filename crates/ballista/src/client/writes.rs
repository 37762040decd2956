//! Keeping a session's caches in step with its writes.
//!
//! [`WriteThroughPlanner`] rewrites each plan before it goes to the scheduler:
//!
//! - A write to a cache becomes a write to the cache's *source*, the table that it stands in front
//!   of.
//! - A scan of a cache becomes a scan of its source if `uncache_table` has retired the cache, or
//!   if the query asks which file a row came from, which a cache does not know.
//!
//! It also puts a [`ClearAfterWrite`] node above each write. When the write ends, that node clears
//! the caches that read its table, before the caller sees the result. It does so after a failure
//! too, since a failed write may have changed some files.

use super::cache::{CacheRegistry, ClusterCache};
use super::retry::RetryPlanner;
use crate::plan::{UnaryExec, UnaryOperator};
use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{TaskContext, context::QueryPlanner};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, TableSource};
use datafusion::physical_plan::common::collect;
use forebay_datafusion::internal::{BatchStream, PlanRef, asks_about_files, batches, deferred};
use futures::{StreamExt, stream};
use std::sync::Arc;

/// The session's outermost planner. It rewrites a logical plan, and has `inner` plan the result.
#[derive(Debug)]
pub struct WriteThroughPlanner {
    pub inner: RetryPlanner,
}

#[async_trait]
impl QueryPlanner for WriteThroughPlanner {
    async fn create_physical_plan(
        &self,
        query: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<PlanRef> {
        let registry = session.config().get_extension::<CacheRegistry>().unwrap_or_default();
        let needs_files = asks_about_files(query)?;
        let mut written_table = None;
        let rewrite = |plan| match plan {
            LogicalPlan::Dml(mut write) => {
                if let Some(cache) = as_cache(&write.target)
                    && let Some(source) = cache.source()
                {
                    write.target = provider_as_source(source.clone());
                }
                written_table = Some(source_as_provider(&write.target)?);
                Ok(Transformed::yes(LogicalPlan::Dml(write)))
            }
            other => bypass_cache(other, needs_files),
        };
        let query = query.clone().transform_down_with_subqueries(rewrite).data()?;
        let plan = self.inner.create_physical_plan(&query, session).await?;
        Ok(match written_table {
            Some(table) => {
                UnaryExec::<ClearAfterWrite>::plan(ClearAfterWrite { table, registry }, plan)
            }
            None => plan,
        })
    }
}

fn as_cache(table: &Arc<dyn TableSource>) -> Option<ClusterCache> {
    source_as_provider(table).ok()?.downcast_ref().cloned()
}

/// If `plan` scans a cache that is retired, or the query `needs_files`, scans its source instead.
fn bypass_cache(plan: LogicalPlan, needs_files: bool) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::TableScan(scan) = &plan
        && let Some(cache) = as_cache(&scan.source)
        && (needs_files || cache.is_retired())
        && let Some(source) = cache.source()
    {
        // Only the projection has to be carried over. No filter is ever pushed into a client's
        // cache, and a scan's limit is only a hint.
        let source = provider_as_source(source.clone());
        let bypass =
            LogicalPlanBuilder::scan(scan.table_name.clone(), source, scan.projection.clone())?;
        return bypass.build().map(Transformed::yes);
    }
    Ok(Transformed::no(plan))
}

/// Runs its input, which is a write to `table`, and then clears the caches that read that table.
#[derive(Clone, Debug)]
struct ClearAfterWrite {
    table: Arc<dyn TableProvider>,
    registry: Arc<CacheRegistry>,
}

impl ClearAfterWrite {
    /// Waits for the write, clears the caches, and returns the write's result: one small batch with
    /// the count of rows. Every cache is tried whatever fails, and the first error is returned.
    async fn write_then_clear(self, write: BatchStream) -> Result<Vec<RecordBatch>> {
        let mut outcome = collect(write).await;
        // A cache can read only older caches. Clearing the oldest first ensures that a concurrent
        // query does not fill a cleared cache again from a stale one.
        for cache in self.registry.readers_of(&self.table) {
            if let Err(error) = cache.clear().await
                && outcome.is_ok()
            {
                let context = "the write was made, but a cache of its table was not cleared";
                outcome = Err(error.context(context));
            }
        }
        outcome
    }
}

impl UnaryOperator for ClearAfterWrite {
    const NAME: &str = "ForebayClearingExec";

    fn execute(
        &self,
        write: &PlanRef,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<BatchStream> {
        let schema = write.schema();
        let work = self.clone().write_then_clear(write.execute(partition, context)?);
        Ok(deferred(schema.clone(), async move {
            // The cluster finishes a write even if the caller drops this stream, and the caches
            // must still be cleared then. So the work is a task of its own, which a drop does not
            // cancel.
            let outcome = tokio::spawn(work).await;
            let counts =
                outcome.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??;
            Ok(batches(schema, stream::iter(counts).map(Ok)))
        }))
    }
}
