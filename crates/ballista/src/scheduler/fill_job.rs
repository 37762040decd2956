//! The job that fills a cache, which the scheduler submits to itself.
//!
//! 1. Decode the cache's logical plan, and wrap it in an `INSERT` into a [`FillSink`].
//! 2. Run that as an ordinary job. Planning the insert puts a [`FillWriter`] on top, so each task
//!    stores its rows on its executor, and outputs a *receipt* with their ticket and statistics.
//! 3. Collect the receipts into a [`CompletedFill`].
//!
//! If the plan reads other caches that are empty, planning it fills those first.

use super::ballista::BallistaHandle;
use super::caches::{CompletedFill, FillName};
use crate::plan::{FillWriter, UnaryExec, config_after_planner_loop, parse_receipts};
use async_trait::async_trait;
use ballista_core::error::BallistaError;
use bytes::Bytes;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{TableReference, internal_err, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, TableType, dml::InsertOp};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::prelude::{SessionConfig, SessionContext};
use forebay_datafusion::internal::{PlanRef, merge_statistics, without_listings};
use std::sync::Arc;

/// All that is needed to run one fill.
pub struct FillJob {
    pub ballista: BallistaHandle,
    /// Holding the name keeps the executors from freeing the partitions as they are written.
    pub name: FillName,
    /// The cache's logical plan, as its client encoded it.
    pub encoded_plan: Bytes,
    pub schema: SchemaRef,
    /// The job runs in the session, and with the settings, of the query that first wanted the rows.
    pub session_id: String,
    pub config: SessionConfig,
}

impl FillJob {
    /// Runs the job, and runs it once more if Ballista's adaptive planner looped on it. Any other
    /// failure is passed to the waiting queries, whose clients decide whether to try again.
    pub async fn run(self) -> Result<CompletedFill> {
        let outcome = self.run_with(&self.config).await;
        if let Err(error) = &outcome
            && let Some(config) = config_after_planner_loop(error, &self.config)
        {
            return self.run_with(&config).await;
        }
        outcome
    }

    async fn run_with(&self, config: &SessionConfig) -> Result<CompletedFill> {
        let Self { ballista, name, encoded_plan, schema, session_id, .. } = self;
        let state = &ballista.server.state;
        let session = state.session_manager.create_or_update_session(session_id, config).await;
        let session = session.map_err(BallistaError::into_datafusion)?;
        let plan = ballista.decode_plan(encoded_plan, &session.task_ctx())?;
        // The user's sessions may share a runtime, which would have listed the files before they changed.
        let lists_afresh = without_listings(&session.state())?.map(SessionContext::new_with_state);
        let session = lists_afresh.map_or(session, Arc::new);

        // Any planner can plan an insert. A logical node of our own would need an extension
        // planner, which would have to replace or wrap the user's.
        let sink = FillSink { fill_name: name.to_string(), schema: schema.clone() };
        let insert = LogicalPlanBuilder::insert_into(
            plan,
            TableReference::bare("cache"),
            provider_as_source(Arc::new(sink)),
            InsertOp::Append,
        )?;
        let job_name = format!("filling the {name}");
        let output = ballista.run_job(&job_name, session, &insert.build()?).await?;

        let receipts = output.iter().map(parse_receipts).collect::<Result<Vec<_>>>()?;
        let (tickets, statistics): (Vec<_>, Vec<_>) = receipts.into_iter().flatten().unzip();
        Ok(CompletedFill::new(name.clone(), tickets, merge_statistics(&statistics, schema)?))
    }
}

/// The target of a fill's `INSERT`. It exists only to put a [`FillWriter`] in the physical plan.
#[derive(Debug)]
struct FillSink {
    fill_name: String,
    schema: SchemaRef,
}

#[async_trait]
impl TableProvider for FillSink {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<PlanRef> {
        internal_err!("a fill is read by ticket")
    }

    async fn insert_into(&self, _: &dyn Session, input: PlanRef, _: InsertOp) -> Result<PlanRef> {
        if input.boundedness().is_unbounded() {
            return plan_err!("its rows never end");
        }
        let writer = FillWriter { fill_name: self.fill_name.clone(), table_schema: self.schema() };
        Ok(UnaryExec::<FillWriter>::plan(writer, input))
    }
}
