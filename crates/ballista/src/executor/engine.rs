//! Running each task on its job's account.

use super::Host;
use crate::plan::{Node, Role, TicketScan};
use async_trait::async_trait;
use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::{
    RuntimeStatsReport, ShuffleWritePartition, TaskColumnStats, WindowStateReport,
};
use ballista_core::{JobId, extension::SessionConfigExt};
use ballista_executor::execution_engine::{ExecutionEngine, QueryStageExecutor};
use bytesize::ByteSize;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::prelude::SessionConfig;
use forebay::Account;
use forebay_datafusion::ForebayOperators;
use forebay_datafusion::internal::{
    BatchStream, PlanRef, charged_runtime, one_batch_per_exchange_file, until_aborted,
    with_merge_memory_within,
};
use std::{fmt, sync::Arc};

pub struct Engine {
    pub inner: Arc<dyn ExecutionEngine>,
    pub host: Arc<Host>,
}

impl ExecutionEngine for Engine {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        partitions: Vec<usize>,
        mut plan: PlanRef,
        folder: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        let (host, account) = (self.host.clone(), self.host.worker.query(job.as_str()));
        // Ballista's parallel windows look for its operators by type, next to each other.
        if !config.ballista_config().parallel_window_enabled() {
            plan = ForebayOperators::new(&host.store, &account).optimize(plan, config.options())?;
            plan = guarded(plan, &Arc::new(Guard(account.clone())))?;
        }
        let inner = self
            .inner
            .create_query_stage_exec(job, stage, task, partitions, plan, folder, config)?;
        Ok(Arc::new(Task { inner, host, account }))
    }
}

/// Ends a stream once its job is aborted. Cancelling a task does not stop what it has spawned.
#[derive(Debug)]
struct Guard(Account);

impl Role for Guard {
    const NAME: &str = "ForebayGuardExec";

    fn run(
        &self,
        input: &PlanRef,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<BatchStream> {
        Ok(until_aborted(input.execute(partition, context)?, &self.0))
    }
}

/// Guards a stage's sources, and the input of the writer at its root.
fn guarded(writer: PlanRef, guard: &Arc<Guard>) -> Result<PlanRef> {
    let wrap = |plan| Node::<Guard>::plan(guard.clone(), plan);
    let sources = writer.transform_down(|plan| {
        Ok(match plan.children().is_empty() || plan.is::<Node<TicketScan>>() {
            true => Transformed::new(wrap(plan), true, TreeNodeRecursion::Jump),
            false => Transformed::no(plan),
        })
    });
    sources.data()?.map_children(|input| Ok(Transformed::yes(wrap(input)))).data()
}

#[derive(Debug)]
struct Task {
    inner: Arc<dyn QueryStageExecutor>,
    host: Arc<Host>,
    account: Account,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

#[async_trait]
impl QueryStageExecutor for Task {
    async fn execute_query_stage(
        &self,
        task: usize,
        given: Arc<TaskContext>,
    ) -> Result<Vec<ShuffleWritePartition>> {
        let limit = self.account.limit();
        let context = TaskContext::new(
            given.task_id(),
            given.session_id(),
            one_batch_per_exchange_file(with_merge_memory_within(
                given.session_config().clone(),
                limit,
            ))
            .with_extension(self.host.holdings.clone()),
            given.scalar_functions().clone(),
            given.higher_order_functions().clone(),
            given.aggregate_functions().clone(),
            given.window_functions().clone(),
            Arc::new(charged_runtime(&given.runtime_env(), &self.account)?),
        );
        let outcome = self.inner.execute_query_stage(task, Arc::new(context)).await;
        outcome.map_err(|error| match is_exhaustion(&error) {
            true if limit < self.host.store.account().limit() => error.context(format!(
                "the job needs more than the cluster's limit of {} for one query",
                ByteSize(limit as u64)
            )),
            _ => error,
        })
    }

    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        self.inner.collect_plan_metrics()
    }

    fn collect_runtime_stats_reports(&self) -> Vec<RuntimeStatsReport> {
        self.inner.collect_runtime_stats_reports()
    }

    fn collect_window_state_reports(&self) -> Result<Vec<WindowStateReport>> {
        self.inner.collect_window_state_reports()
    }

    fn collect_column_stats(&self) -> Vec<TaskColumnStats> {
        self.inner.collect_column_stats()
    }
}

/// Ballista's own error hides its cause from `find_root`.
fn is_exhaustion(error: &DataFusionError) -> bool {
    match error.find_root() {
        DataFusionError::External(cause) => matches!(
            cause.downcast_ref(),
            Some(BallistaError::DataFusionError(cause)) if is_exhaustion(cause)
        ),
        root => matches!(root, DataFusionError::ResourcesExhausted(_)),
    }
}
