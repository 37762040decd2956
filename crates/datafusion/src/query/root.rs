//! The invisible node at the root of every physical plan.
//!
//! DataFusion has no hook at the start of a query's execution, so the optimiser rule wraps the
//! plan's root in a [`QueryRoot`], whose `execute` serves as one. Every other method forwards to
//! the wrapped node, so that code that inspects or optimises the plan again sees no difference.

use super::admission::Admitted;
use super::context::{is_within_a_query, with_batch_rows};
use super::minimum::Needs;
use super::{SessionBudget, query_context, until_aborted};
use crate::pool::{Caps, account_of};
use crate::replacement::PlanRef;
use crate::streams::{BatchStream, deferred, keeping_alive};
use datafusion::common::{Statistics, tree_node::TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::{OrderingRequirements, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::{CardinalityEffect, InvariantLevel};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterDescription, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, PlanProperties, SortOrderPushdownResult, StatisticsArgs,
    metrics::MetricsSet, projection::ProjectionExec, replace_children_if_necessary,
};
use forebay::{Account, Store};
use futures::future::{BoxFuture, Shared, WeakShared};
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use std::{any::Any, fmt, sync::Arc};

/// The admission of one run of a plan, which all its partitions wait for.
type Admission = BoxFuture<'static, Result<Arc<Admitted>, Arc<DataFusionError>>>;

/// Runs a plan in a [`query_context`] once it is admitted, and ends it when its account is aborted.
///
/// In all else it is the node that it wraps: it has that node's name and children, downcasts to
/// it, and does not show in `EXPLAIN`. A rewrite of the node is wrapped in its turn.
#[derive(Debug)]
pub struct QueryRoot {
    node: PlanRef,
    /// The account whose abort ends the query, if its memory pool is not a `ForebayPool`.
    account: Account,
    /// The most rows that a batch may have, if the plan's are wide.
    batch_rows: Option<usize>,
    /// That of the present run. Its partitions' streams keep it alive.
    admission: Mutex<Option<WeakShared<Admission>>>,
}

impl QueryRoot {
    pub fn plan(node: PlanRef, account: &Account, batch_rows: Option<usize>) -> PlanRef {
        Arc::new(Self { node, account: account.clone(), batch_rows, admission: Mutex::default() })
    }

    fn wrap(&self, node: PlanRef) -> PlanRef {
        Self::plan(node, &self.account, self.batch_rows)
    }

    /// Joins the run that is under way, or starts one.
    fn admission(
        &self,
        store: &Store,
        parent: &Account,
        context: Arc<TaskContext>,
    ) -> Shared<Admission> {
        let mut current = self.admission.lock();
        current.as_ref().and_then(WeakShared::upgrade).unwrap_or_else(|| {
            let needs = Needs::of(&self.node, parent.limit(), context.session_config().options());
            let caps = Caps::of(&self.node, context.session_config().options());
            let admitted = Admitted::wait(store.clone(), parent.clone(), needs, caps, context);
            let admission = admitted.map_ok(Arc::new).map_err(Arc::new).boxed().shared();
            *current = admission.downgrade();
            admission
        })
    }
}

impl DisplayAs for QueryRoot {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.node.fmt_as(format, f)
    }
}

impl ExecutionPlan for QueryRoot {
    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<BatchStream> {
        let config = context.session_config();
        let needs_admission =
            config.get_extension::<SessionBudget>().is_some() && !is_within_a_query(&context);
        let store = config.get_extension::<Store>().filter(|_| needs_admission);
        let mut context = query_context(context)?;
        if let Some(rows) = self.batch_rows {
            context = with_batch_rows(&context, rows);
        }
        let account = account_of(&context).unwrap_or(&self.account).clone();
        let Some(store) = store else {
            return Ok(until_aborted(self.node.execute(partition, context)?, &account));
        };

        let admission = self.admission(&store, &account, context);
        let node = self.node.clone();
        let mut start = Box::pin(async move {
            let admitted = admission.clone().await.map_err(DataFusionError::Shared)?;
            let rows = node.execute(partition, admitted.context.clone())?;
            let rows = keeping_alive(rows, admission);
            Ok(admitted.watch(rows, !node.boundedness().is_unbounded()))
        });
        // Most queries need not wait, and then start and fail in this call, as DataFusion's do.
        let rows =
            start.as_mut().now_or_never().unwrap_or_else(|| Ok(deferred(self.schema(), start)))?;
        Ok(until_aborted(rows, &account))
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(&*self.node)
    }

    crate::replacement::forward_descriptions_to!(node);

    fn name(&self) -> &str {
        self.node.name()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.node.metrics()
    }

    fn supports_limit_pushdown(&self) -> bool {
        self.node.supports_limit_pushdown()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<PlanRef>) -> Result<PlanRef> {
        Ok(self.wrap(replace_children_if_necessary(self.node.clone(), children)?))
    }

    fn reset_state(self: Arc<Self>) -> Result<PlanRef> {
        Ok(self.wrap(self.node.clone().reset_state()?))
    }

    fn with_new_state(&self, state: Arc<dyn Any + Send + Sync>) -> Option<PlanRef> {
        Some(self.wrap(self.node.with_new_state(state)?))
    }

    fn with_fetch(&self, limit: Option<usize>) -> Option<PlanRef> {
        Some(self.wrap(self.node.with_fetch(limit)?))
    }

    fn with_preserve_order(&self, preserve_order: bool) -> Option<PlanRef> {
        Some(self.wrap(self.node.with_preserve_order(preserve_order)?))
    }

    fn repartitioned(&self, partitions: usize, config: &ConfigOptions) -> Result<Option<PlanRef>> {
        Ok(self.node.repartitioned(partitions, config)?.map(|node| self.wrap(node)))
    }

    fn try_swapping_with_projection(&self, projection: &ProjectionExec) -> Result<Option<PlanRef>> {
        Ok(self.node.try_swapping_with_projection(projection)?.map(|node| self.wrap(node)))
    }

    fn try_pushdown_sort(
        &self,
        order: &[PhysicalSortExpr],
    ) -> Result<SortOrderPushdownResult<PlanRef>> {
        Ok(self.node.try_pushdown_sort(order)?.map(|node| self.wrap(node)))
    }

    fn gather_filters_for_pushdown(
        &self,
        phase: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        config: &ConfigOptions,
    ) -> Result<FilterDescription> {
        self.node.gather_filters_for_pushdown(phase, filters, config)
    }

    fn handle_child_pushdown_result(
        &self,
        phase: FilterPushdownPhase,
        result: ChildPushdownResult,
        config: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<PlanRef>> {
        let mut answer = self.node.handle_child_pushdown_result(phase, result, config)?;
        answer.updated_node = answer.updated_node.map(|node| self.wrap(node));
        Ok(answer)
    }
}
