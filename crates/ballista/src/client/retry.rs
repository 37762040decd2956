//! Running a query again when the cluster has lost something under it.

use crate::control::{Peer, Request};
use crate::plan::{Circling, Node, Role};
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

const RETRIES: usize = 3;
const CUT_SHORT: &str =
    "the result was cut short, as it is when an executor is lost: run the query again";

/// Lets every query that changes nothing be retried.
#[derive(Debug)]
pub struct Retrying {
    pub inner: Arc<dyn QueryPlanner + Send + Sync>,
    pub scheduler: Peer,
}

#[async_trait]
impl QueryPlanner for Retrying {
    async fn create_physical_plan(
        &self,
        query: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<PlanRef> {
        let plan = self.inner.create_physical_plan(query, session).await?;
        let reading = SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false);
        Ok(
            match plan.is::<DistributedQueryExec<LogicalPlanNode>>()
                && reading.verify_plan(query).is_ok()
            {
                true => Node::<Retry>::plan(Retry(self.scheduler.clone()), plan),
                false => plan,
            },
        )
    }
}

#[derive(Debug)]
struct Retry(Peer);

impl Role for Retry {
    const NAME: &str = "ForebayRetryExec";

    /// Once a batch has been given out, another run could repeat or miss rows.
    fn run(
        &self,
        input: &PlanRef,
        partition: usize,
        mut context: Arc<TaskContext>,
    ) -> Result<BatchStream> {
        let (scheduler, input) = (self.0.clone(), input.clone());
        Ok(deferred(input.schema(), async move {
            let mut retries = 0..RETRIES;
            loop {
                let (began, mut rows) =
                    (Instant::now(), input.execute(partition, context.clone())?.fuse());
                let first = rows.next().await;
                if let Some(Err(error)) = &first
                    && let Some(config) = Circling::cure(error, context.session_config())
                {
                    // Of the context, a distributed query uses only the settings.
                    context = Arc::new(TaskContext::default().with_session_config(config));
                    continue;
                }
                let may_retry = matches!(first, Some(Err(_))) && retries.next().is_some();
                if !(may_retry
                    && scheduler.ask(&Request::LostWithin(began.elapsed())).await.unwrap_or(false))
                {
                    let rest = rows.map_err(|error| error.context(CUT_SHORT));
                    return Ok(batches(input.schema(), stream::iter(first).chain(rest)));
                }
            }
        }))
    }
}
