//! The job that fills a cache.

use super::caches::{Filled, Name};
use super::jobs::Ballista;
use crate::plan::{Circling, Fill, Node, receipts};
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
use datafusion::prelude::SessionConfig;
use datafusion_proto::bytes::logical_plan_from_bytes_with_extension_codec as decode;
use forebay_datafusion::internal::{PlanRef, merge_statistics};
use std::sync::Arc;

/// All that it takes, with the session of the query that wants the rows.
pub struct Filling {
    pub ballista: Ballista,
    pub name: Name,
    pub plan: Bytes,
    pub schema: SchemaRef,
    pub session_id: String,
    pub config: SessionConfig,
}

impl Filling {
    pub async fn run(self) -> Result<Filled> {
        let outcome = self.run_with(&self.config).await;
        match outcome.as_ref().err().and_then(|error| Circling::cure(error, &self.config)) {
            Some(config) => self.run_with(&config).await,
            None => outcome,
        }
    }

    async fn run_with(&self, config: &SessionConfig) -> Result<Filled> {
        let Self { ballista, name, plan, schema, session_id, .. } = self;
        let state = &ballista.server.state;
        let session = state.session_manager.create_or_update_session(session_id, config).await;
        let session = session.map_err(BallistaError::into_datafusion)?;
        let plan = decode(plan, &session.task_ctx(), state.codec.logical_extension_codec())?;

        // As an insert, it needs no planner of its own, so the user's is left alone.
        let sink = provider_as_source(Arc::new(Sink(name.to_string(), schema.clone())));
        let plan = LogicalPlanBuilder::insert_into(
            plan,
            TableReference::bare("cache"),
            sink,
            InsertOp::Append,
        )?;
        let output =
            ballista.collect(&format!("filling the {name}"), session, &plan.build()?).await?;

        let receipts = output.iter().map(receipts).collect::<Result<Vec<_>>>()?;
        let (tickets, each): (Vec<_>, Vec<_>) = receipts.into_iter().flatten().unzip();
        Ok(Filled::new(name.clone(), tickets, merge_statistics(&each, schema)?))
    }
}

#[derive(Debug)]
struct Sink(String, SchemaRef);

#[async_trait]
impl TableProvider for Sink {
    fn schema(&self) -> SchemaRef {
        self.1.clone()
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
        Ok(Node::<Fill>::plan(Fill { name: self.0.clone(), table_schema: self.schema() }, input))
    }
}
