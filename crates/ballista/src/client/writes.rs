//! Keeping a session's caches in step with its writes.
//!
//! Before a plan goes to the scheduler, a write to a cache becomes a write to the table behind it,
//! and a scan of a cache that `uncache_table` has retired becomes a scan of its table. When a write
//! ends, well or not, the caches that read its table are cleared before the caller hears of it.

use super::cache::{CacheRegistry, ClusterCache};
use super::retry::Retrying;
use crate::plan::{Node, Role};
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::execution::{TaskContext, context::QueryPlanner};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, TableSource};
use datafusion::physical_plan::common::collect;
use forebay_datafusion::internal::{Batches, Plan, asks_about_files, batches, deferred};
use futures::{StreamExt, future::try_join_all, stream};
use std::sync::Arc;

#[derive(Debug)]
pub struct WritingThrough(pub Retrying);

#[async_trait]
impl QueryPlanner for WritingThrough {
    async fn create_physical_plan(
        &self,
        query: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Plan> {
        let registry = session.config().get_extension::<CacheRegistry>().unwrap_or_default();
        let (mut stale, needs_files) = (Vec::new(), asks_about_files(query)?);
        let rewrite = |plan| match plan {
            LogicalPlan::Dml(mut write) => {
                if let Some(table) = cache_in(&write.target).and_then(|it| it.source().cloned()) {
                    write.target = provider_as_source(table);
                }
                stale.extend(registry.readers_of(&source_as_provider(&write.target)?));
                Ok(Transformed::yes(LogicalPlan::Dml(write)))
            }
            other => past_the_cache(other, needs_files),
        };
        let query = query.clone().transform_down_with_subqueries(rewrite).data()?;
        let plan = self.0.create_physical_plan(&query, session).await?;
        Ok(if stale.is_empty() { plan } else { Node::<Clearing>::plan(Clearing(stale), plan) })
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

#[derive(Debug)]
struct Clearing(Vec<ClusterCache>);

impl Role for Clearing {
    const NAME: &str = "ForebayClearingExec";

    fn run(&self, write: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<Batches> {
        let (caches, schema) = (self.0.clone(), write.schema());
        let write = write.execute(partition, context)?;
        Ok(deferred(schema.clone(), async move {
            // A write's result is one small batch, with its count.
            let outcome = collect(write).await;
            let cleared = try_join_all(caches.iter().map(ClusterCache::clear)).await;
            let counts = outcome?;
            cleared.map_err(|error| {
                error.context("the write was made, but its caches were not cleared")
            })?;
            Ok(batches(schema, stream::iter(counts).map(Ok)))
        }))
    }
}
