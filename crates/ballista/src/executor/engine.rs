//! Running each of Ballista's tasks under its job's account.
//!
//! Ballista hands every task to an `ExecutionEngine`. [`BudgetedEngine`] wraps the one that the
//! executor would otherwise use, and changes a task in four ways:
//!
//! 1. Forebay's spilling operators, and its scans of remote files, replace DataFusion's in the task's plan.
//! 2. [`AbortGuard`] nodes end the plan's streams if the scheduler aborts the job.
//! 3. Other executors' shuffle files are read as streams.
//! 4. The task runs with a memory pool and spill files that are charged to the job's account, and
//!    with the executor's cached partitions within reach.
//!
//! All the tasks of a job on this executor share one account.

use super::ExecutorState;
use super::connection_pool::ConnectionPool;
use super::shuffle_reads::{READER_BYTES, StreamedShuffleRead, with_bounded_shuffle_reads};
use crate::plan::{TicketScan, UnaryExec, UnaryOperator, restore_e_tags};
use async_trait::async_trait;
use ballista_core::error::BallistaError;
use ballista_core::execution_plans::ShuffleReaderExec;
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
    BatchStream, PlanRef, QueryFiles, RemoteScanExec, Scope, batch_rows_within, charge_in_flight,
    charge_what_is_spare, charged_runtime, failure, one_batch_per_exchange_file, until_aborted,
    with_merge_memory_within,
};
use std::{fmt, sync::Arc};

/// Prepares each task to run under the store's budget, and leaves the rest to `inner`.
pub struct BudgetedEngine {
    pub inner: Arc<dyn ExecutionEngine>,
    pub executor: Arc<ExecutorState>,
    pub connections: Arc<ConnectionPool>,
}

impl ExecutionEngine for BudgetedEngine {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        partitions: Vec<usize>,
        mut plan: PlanRef,
        work_dir: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        let executor = self.executor.clone();
        let account = executor.worker.query(job.as_str());
        plan = restore_e_tags(plan)?;
        let batch_rows = batch_rows_within(account.limit(), &plan, config.options())
            .unwrap_or(config.batch_size());
        // Ballista's parallel windows find their operators by type, and expect them to be adjacent.
        // With that setting on, no node may be replaced or inserted.
        if !config.ballista_config().parallel_window_enabled() {
            let rule = ForebayOperators::new(&executor.store, &account).on_executor();
            let files = QueryFiles::new(executor.remote_cache.is_on());
            plan = Scope::Planning(files).call(|| rule.optimize(plan, config.options()))?;
            plan = add_abort_guards(plan, &account)?;
            let connections = self.connections.clone();
            plan = stream_shuffle_reads(
                plan,
                StreamedShuffleRead { work_dir: work_dir.into(), connections },
            )?;
        }
        let mut in_flight_bytes =
            charge_in_flight(&plan, account.limit(), batch_rows, partitions.len());
        plan.apply(|node| {
            in_flight_bytes += usize::from(node.is::<ShuffleReaderExec>()) * READER_BYTES;
            Ok(TreeNodeRecursion::Continue)
        })?;
        let inner = self
            .inner
            .create_query_stage_exec(job, stage, task, partitions, plan, work_dir, config)?;
        Ok(Arc::new(BudgetedTask { inner, executor, account, batch_rows, in_flight_bytes }))
    }
}

/// Passes its input's rows on until the job's account is aborted, and then fails with the reason.
///
/// Cancelling a Ballista task does not stop the Tokio tasks that its operators have spawned, which
/// would go on reading and holding memory. Ending their input does stop them.
#[derive(Debug)]
struct AbortGuard {
    account: Account,
    /// Whether the scan below it has taken a filter over. Ballista matches metrics to a stage's nodes by their
    /// order, so the guard then reports in that filter's place.
    stands_for_filter: bool,
}

impl UnaryOperator for AbortGuard {
    const NAME: &str = "ForebayGuardExec";

    fn execute(
        &self,
        input: &PlanRef,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<BatchStream> {
        Ok(until_aborted(input.execute(partition, context)?, &self.account))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.stands_for_filter.then(MetricsSet::new)
    }
}

/// Puts a guard above each source of a stage's plan, and one below the shuffle writer at its root.
fn add_abort_guards(writer: PlanRef, account: &Account) -> Result<PlanRef> {
    let wrap = |plan: PlanRef| {
        let stands_for_filter = plan.downcast_ref().is_some_and(RemoteScanExec::has_filter);
        UnaryExec::<AbortGuard>::plan(
            AbortGuard { account: account.clone(), stands_for_filter },
            plan,
        )
    };
    let guard_source = |node: PlanRef| {
        // A ticket scan counts as a source, since nothing may come between it and its tickets.
        let is_source = node.children().is_empty() || node.is::<UnaryExec<TicketScan>>();
        if !is_source {
            return Ok(Transformed::no(node));
        }
        // Do not descend into the guard, or the source below it would be wrapped again.
        Ok(Transformed { data: wrap(node), transformed: true, tnr: TreeNodeRecursion::Jump })
    };
    let writer = writer.transform_down(guard_source).data()?;
    // The writer has to stay at the root, where Ballista looks for it.
    writer.map_children(|input| Ok(Transformed::yes(wrap(input)))).data()
}

fn stream_shuffle_reads(plan: PlanRef, operator: StreamedShuffleRead) -> Result<PlanRef> {
    let operator = Arc::new(operator);
    let wrap_reader = |node: PlanRef| {
        Ok(if node.is::<ShuffleReaderExec>() {
            Transformed::yes(UnaryExec::<StreamedShuffleRead>::plan(operator.clone(), node))
        } else {
            Transformed::no(node)
        })
    };
    plan.transform_up(wrap_reader).data()
}

/// The inner execution engine's task, which is run in a context that charges the job's account.
#[derive(Debug)]
struct BudgetedTask {
    inner: Arc<dyn QueryStageExecutor>,
    executor: Arc<ExecutorState>,
    account: Account,
    /// Fewer than the job's setting, if its rows are wide.
    batch_rows: usize,
    /// An estimate of the batches on their way between its operators, and from other executors.
    in_flight_bytes: usize,
}

impl fmt::Display for BudgetedTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

#[async_trait]
impl QueryStageExecutor for BudgetedTask {
    async fn execute_query_stage(
        &self,
        task: usize,
        original: Arc<TaskContext>,
    ) -> Result<Vec<ShuffleWritePartition>> {
        let batches = self.account.child("batches").open().map_err(failure)?;
        let _in_flight = charge_what_is_spare(&batches, self.in_flight_bytes).await;
        let job_limit = self.account.limit();
        let config = original.session_config().clone().with_batch_size(self.batch_rows);
        let config = with_merge_memory_within(config, job_limit);
        let config = with_bounded_shuffle_reads(one_batch_per_exchange_file(config))?;
        // Only the settings and the runtime differ from those of the original context.
        let context = TaskContext::new(
            original.task_id(),
            original.session_id(),
            config.with_extension(self.executor.fills.clone()),
            original.scalar_functions().clone(),
            original.higher_order_functions().clone(),
            original.aggregate_functions().clone(),
            original.window_functions().clone(),
            Arc::new(charged_runtime(&original.runtime_env(), &self.account)?),
        );
        let outcome = self.inner.execute_query_stage(task, Arc::new(context)).await;
        outcome.map_err(|error| {
            // If the job has a limit below the executor's budget, more memory on the executor would
            // not help it. Tell the user which limit to raise.
            if is_out_of_memory(&error) && job_limit < self.executor.store.account().limit() {
                return error.context(format!(
                    "the job needs more than the cluster's limit of {} for one query",
                    ByteSize(job_limit as u64)
                ));
            }
            error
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

/// Whether the root cause of `error` is a refusal of memory. `find_root` stops at a
/// `BallistaError`, which does not expose its source, so this looks inside that too.
fn is_out_of_memory(error: &DataFusionError) -> bool {
    match error.find_root() {
        DataFusionError::External(cause) => matches!(
            cause.downcast_ref(),
            Some(BallistaError::DataFusionError(cause)) if is_out_of_memory(cause)
        ),
        root => matches!(root, DataFusionError::ResourcesExhausted(_)),
    }
}
