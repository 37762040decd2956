//! Keeping a session's caches in step with its writes.
//!
//! Before a plan goes to the scheduler, a write to a cache becomes a write to the table behind it,
//! and a scan of a cache that `uncache_table` has retired becomes a scan of its table. When a write
//! ends, well or not, the caches that read its table are cleared before the caller hears of it.

use super::cache::{CacheRegistry, ClusterCache};
use super::retry::Retrying;
use crate::plan::{Node, Role};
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

#[derive(Debug)]
pub struct WritingThrough(pub Retrying);

#[async_trait]
impl QueryPlanner for WritingThrough {
    async fn create_physical_plan(
        &self,
        query: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<PlanRef> {
        let registry = session.config().get_extension::<CacheRegistry>().unwrap_or_default();
        let (mut written, needs_files) = (None, asks_about_files(query)?);
        let rewrite = |plan| match plan {
            LogicalPlan::Dml(mut write) => {
                if let Some(table) = cache_in(&write.target).and_then(|it| it.source().cloned()) {
                    write.target = provider_as_source(table);
                }
                written = Some(source_as_provider(&write.target)?);
                Ok(Transformed::yes(LogicalPlan::Dml(write)))
            }
            other => past_the_cache(other, needs_files),
        };
        let query = query.clone().transform_down_with_subqueries(rewrite).data()?;
        let plan = self.0.create_physical_plan(&query, session).await?;
        Ok(match written {
            Some(table) => Node::<Clearing>::plan(Clearing { table, registry }, plan),
            None => plan,
        })
    }
}

fn cache_in(table: &Arc<dyn TableSource>) -> Option<ClusterCache> {
    source_as_provider(table).ok()?.downcast_ref().cloned()
}

/// Has a scan of a cache read its table, if the cache is retired or the query needs the files.
fn past_the_cache(plan: LogicalPlan, needs_files: bool) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::TableScan(scan) = &plan
        && let Some(cache) = cache_in(&scan.source).filter(|it| needs_files || it.is_retired())
        && let Some(table) = cache.source()
    {
        // A client's cache takes no filters, and a scan's limit is only a hint.
        let (name, table) = (scan.table_name.clone(), provider_as_source(table.clone()));
        return LogicalPlanBuilder::scan(name, table, scan.projection.clone())?
            .build()
            .map(Transformed::yes);
    }
    Ok(Transformed::no(plan))
}

/// Runs a write to `table`, and then clears the caches that read it.
#[derive(Clone, Debug)]
struct Clearing {
    table: Arc<dyn TableProvider>,
    registry: Arc<CacheRegistry>,
}

impl Clearing {
    /// Gives the write's result, which is one small batch with its count.
    async fn finish(self, write: BatchStream) -> Result<Vec<RecordBatch>> {
        let mut outcome = collect(write).await;
        // In the order that they were made, so that none is filled again from a stale one below it.
        for cache in self.registry.readers_of(&self.table) {
            let cleared = cache.clear().await;
            let why = "the write was made, but a cache of its table was not cleared";
            outcome = outcome.and_then(|rows| cleared.map(|()| rows).map_err(|it| it.context(why)));
        }
        outcome
    }
}

impl Role for Clearing {
    const NAME: &str = "ForebayClearingExec";

    fn run(
        &self,
        write: &PlanRef,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<BatchStream> {
        let schema = write.schema();
        let finishing = self.clone().finish(write.execute(partition, context)?);
        Ok(deferred(schema.clone(), async move {
            // The cluster finishes a write whose caller has gone, so this task must outlive it too.
            let outcome = tokio::spawn(finishing).await;
            let counts =
                outcome.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??;
            Ok(batches(schema, stream::iter(counts).map(Ok)))
        }))
    }
}
