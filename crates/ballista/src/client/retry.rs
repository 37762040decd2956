//! Running a query again when the cluster has lost an executor or cached rows under it.
//!
//! The scheduler fails a job after such a loss, and leaves recovery to the client. [`RetryPlanner`]
//! puts a [`Retry`] node above every query that only reads. If the query fails before its first
//! batch, that node asks the scheduler whether anything was lost meanwhile, and if so submits the
//! query again. Any other error is the query's own, and goes to the caller.
//!
//! Once a batch has been given out there is no retry. A second run need not give its rows in the
//! same order, so continuing from it could repeat some rows and miss others.

use crate::control::{ClientRequest, ControlClient};
use crate::plan::{UnaryExec, UnaryOperator, config_after_planner_loop};
use async_trait::async_trait;
use ballista_core::execution_plans::DistributedQueryExec;
use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::execution::{TaskContext, context::QueryPlanner};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SQLOptions;
use datafusion_proto::protobuf::LogicalPlanNode;
use forebay_datafusion::internal::{BatchStream, PlanRef, batches, deferred};
use futures::{StreamExt, TryStreamExt, stream};
use std::{sync::Arc, time::Instant};

/// How many times a query is run again after losses.
const MAX_RETRIES: usize = 3;

/// The advice that is added to an error which comes after the first batch.
const CUT_SHORT_MESSAGE: &str =
    "the result was cut short, as it is when an executor is lost: run the query again";

/// Wraps Ballista's planner, and makes the queries that are safe to run twice retry.
#[derive(Debug)]
pub struct RetryPlanner {
    pub inner: Arc<dyn QueryPlanner + Send + Sync>,
    pub scheduler: ControlClient,
}

#[async_trait]
impl QueryPlanner for RetryPlanner {
    async fn create_physical_plan(
        &self,
        query: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<PlanRef> {
        let plan = self.inner.create_physical_plan(query, session).await?;
        // Ballista runs some plans in the client, such as those that read `information_schema`.
        let runs_on_cluster = plan.is::<DistributedQueryExec<LogicalPlanNode>>();
        if runs_on_cluster && is_read_only(query) {
            return Ok(UnaryExec::<Retry>::plan(Retry { scheduler: self.scheduler.clone() }, plan));
        }
        Ok(plan)
    }
}

fn is_read_only(query: &LogicalPlan) -> bool {
    let read_only =
        SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    read_only.verify_plan(query).is_ok()
}

/// Executes its input, which submits a job each time, until a run needs no retry.
#[derive(Debug)]
struct Retry {
    scheduler: ControlClient,
}

impl UnaryOperator for Retry {
    const NAME: &str = "ForebayRetryExec";

    fn execute(
        &self,
        input: &PlanRef,
        partition: usize,
        mut context: Arc<TaskContext>,
    ) -> Result<BatchStream> {
        let scheduler = self.scheduler.clone();
        let input = input.clone();
        Ok(deferred(input.schema(), async move {
            let mut retries = 0;
            loop {
                let started = Instant::now();
                // Fused, because an empty result is polled again after it has ended.
                let mut rows = input.execute(partition, context.clone())?.fuse();
                let first = rows.next().await;
                if let Some(Err(error)) = &first {
                    if let Some(config) = config_after_planner_loop(error, context.session_config())
                    {
                        // A distributed query uses nothing of its context but the settings.
                        context = Arc::new(TaskContext::default().with_session_config(config));
                        continue;
                    }
                    if retries < MAX_RETRIES && has_lost_since(&scheduler, started).await {
                        retries += 1;
                        continue;
                    }
                }
                let rest = rows.map_err(|error| error.context(CUT_SHORT_MESSAGE));
                return Ok(batches(input.schema(), stream::iter(first).chain(rest)));
            }
        }))
    }
}

/// Asks the scheduler whether it has found anything lost since `start`. No answer counts as no, so
/// that the caller gets the query's own error.
async fn has_lost_since(scheduler: &ControlClient, start: Instant) -> bool {
    scheduler.ask(&ClientRequest::LostWithin(start.elapsed())).await.unwrap_or(false)
}
