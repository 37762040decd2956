//! A plan node that looks like another to the planner, but runs in its own way.
//!
//! A [`ReplacementExec`] wraps one of DataFusion's nodes, which we call the *stock* node. It
//! answers every question about schema, order, partitioning and statistics as the stock node does,
//! so the rest of the plan stays valid. Only `execute` differs: it calls a [`Replacement`].

use crate::list_items::with_own_items;
use crate::streams::{BatchStream, batches};
use datafusion::common::{Statistics, tree_node::TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::memory_pool::UnboundedMemoryPool;
use datafusion::execution::{TaskContext, runtime_env::RuntimeEnv};
use datafusion::physical_expr::{OrderingRequirements, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{CardinalityEffect, InvariantLevel};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements,
    PlanProperties, StatisticsArgs, replace_children_if_necessary,
};
use futures::{StreamExt, TryStreamExt};
use std::{fmt, sync::Arc};

/// Any physical plan.
pub type PlanRef = Arc<dyn ExecutionPlan>;

/// All that a [`Replacement`] needs to run one partition of its node.
#[derive(Clone)]
pub struct PartitionTask {
    /// The node that is replaced. Its children are the inputs.
    pub stock: PlanRef,
    pub partition: usize,
    pub context: Arc<TaskContext>,
    /// The metrics of the replacing node, which `EXPLAIN ANALYZE` shows.
    pub metrics: ExecutionPlanMetricsSet,
}

impl PartitionTask {
    /// The stock node as its own type.
    ///
    /// # Panics
    ///
    /// If it is not a `T`. Each replacement is only ever given one type of node.
    pub fn node<T: ExecutionPlan>(&self) -> &T {
        self.stock.downcast_ref().expect("new children do not change a node's type")
    }

    /// Starts this partition of the input of a node that has only one.
    pub fn execute_input(&self) -> Result<BatchStream> {
        self.stock.children()[0].execute(self.partition, self.context.clone())
    }

    /// What its accounts and memory consumers are called.
    pub fn name(&self) -> String {
        format!("Forebay{}[{}]", self.stock.name(), self.partition)
    }

    /// A context in which one of DataFusion's operators is refused nothing, and so never takes its own
    /// spilling path. The caller must have reserved that operator's memory.
    pub fn unlimited_context(&self) -> Arc<TaskContext> {
        self.context_with(|runtime| runtime.memory_pool = Arc::new(UnboundedMemoryPool::default()))
    }

    /// A context with the query's settings and a changed runtime, in which to run one of
    /// DataFusion's operators. It has no registered functions, which a planned operator does not
    /// look up.
    pub fn context_with(&self, change: impl FnOnce(&mut RuntimeEnv)) -> Arc<TaskContext> {
        let mut runtime = RuntimeEnv::clone(&self.context.runtime_env());
        change(&mut runtime);
        let config = self.context.session_config().clone();
        Arc::new(TaskContext::default().with_session_config(config).with_runtime(Arc::new(runtime)))
    }
}

/// How a [`ReplacementExec`] runs. Its output must have every property, such as order and
/// partitioning, that the stock node declares.
pub trait Replacement: fmt::Debug + Send + Sync {
    /// Returns the output of one partition.
    fn run(&self, task: PartitionTask) -> Result<BatchStream>;

    /// Returns a copy without the state of any run, such as a shared build side.
    fn for_new_run(&self) -> Box<dyn Replacement>;
}

/// The node that replaces `stock`. `EXPLAIN` shows it as `stock`, with `Forebay` before the name.
#[derive(Debug)]
pub struct ReplacementExec {
    name: String,
    /// Whether it passes for the stock node instead: it has that node's name and metrics, and downcasts to it.
    is_disguised: bool,
    stock: PlanRef,
    replacement: Box<dyn Replacement>,
    metrics: ExecutionPlanMetricsSet,
}

impl ReplacementExec {
    pub fn plan(stock: PlanRef, replacement: Box<dyn Replacement>) -> PlanRef {
        Arc::new(Self::new(stock, replacement, false))
    }

    /// A replacement for a node that programs look for in their plans.
    pub fn disguised(stock: PlanRef, replacement: Box<dyn Replacement>) -> PlanRef {
        Arc::new(Self::new(stock, replacement, true))
    }

    fn new(stock: PlanRef, replacement: Box<dyn Replacement>, is_disguised: bool) -> Self {
        let name = format!("{}{}", if is_disguised { "" } else { "Forebay" }, stock.name());
        Self { name, is_disguised, stock, replacement, metrics: ExecutionPlanMetricsSet::new() }
    }

    /// The same replacement of another node, without the state of any run.
    fn around(&self, stock: PlanRef) -> PlanRef {
        Arc::new(Self::new(stock, self.replacement.for_new_run(), self.is_disguised))
    }

    pub fn stock(&self) -> &PlanRef {
        &self.stock
    }
}

/// The node that `plan` replaces, or `plan` itself if it replaces none.
pub fn stock_node_of(plan: &PlanRef) -> &PlanRef {
    plan.downcast_ref().map_or(plan, ReplacementExec::stock)
}

impl DisplayAs for ReplacementExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format != DisplayFormatType::TreeRender && !self.is_disguised {
            f.write_str("Forebay")?;
        }
        self.stock.fmt_as(format, f)
    }
}

/// Implements the methods of `ExecutionPlan` that only describe a node, by forwarding each to the
/// plan in the field `$node`.
macro_rules! forward_descriptions_to {
    ($node:ident) => {
        fn properties(&self) -> &Arc<PlanProperties> {
            self.$node.properties()
        }

        fn children(&self) -> Vec<&PlanRef> {
            self.$node.children()
        }

        fn input_distribution_requirements(&self) -> InputDistributionRequirements {
            self.$node.input_distribution_requirements()
        }

        fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
            self.$node.required_input_ordering()
        }

        fn maintains_input_order(&self) -> Vec<bool> {
            self.$node.maintains_input_order()
        }

        fn benefits_from_input_partitioning(&self) -> Vec<bool> {
            self.$node.benefits_from_input_partitioning()
        }

        fn fetch(&self) -> Option<usize> {
            self.$node.fetch()
        }

        fn dynamic_expressions_produced(&self) -> Vec<Arc<dyn PhysicalExpr>> {
            self.$node.dynamic_expressions_produced()
        }

        fn apply_expressions(
            &self,
            visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
        ) -> Result<TreeNodeRecursion> {
            self.$node.apply_expressions(visit)
        }

        fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
            self.$node.child_stats_requests(partition)
        }

        fn statistics_from_inputs(
            &self,
            inputs: &[Arc<Statistics>],
            args: &StatisticsArgs,
        ) -> Result<Arc<Statistics>> {
            self.$node.statistics_from_inputs(inputs, args)
        }

        fn cardinality_effect(&self) -> CardinalityEffect {
            self.$node.cardinality_effect()
        }

        fn check_invariants(&self, level: InvariantLevel) -> Result<()> {
            self.$node.check_invariants(level)
        }
    };
}
pub(crate) use forward_descriptions_to;

// The methods that rewrite a node, such as `with_fetch`, keep their defaults, which decline. A
// rewrite could change the stock node's type, and the replacement depends on that.
impl ExecutionPlan for ReplacementExec {
    fn name(&self) -> &str {
        &self.name
    }

    forward_descriptions_to!(stock);

    fn with_new_children(self: Arc<Self>, children: Vec<PlanRef>) -> Result<PlanRef> {
        Ok(self.around(replace_children_if_necessary(self.stock.clone(), children)?))
    }

    fn reset_state(self: Arc<Self>) -> Result<PlanRef> {
        Ok(self.around(self.stock.clone().reset_state()?))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<BatchStream> {
        let stock = self.stock.clone();
        let metrics = self.metrics.clone();
        let baseline = BaselineMetrics::new(&metrics, partition);
        let output = self.replacement.run(PartitionTask { stock, partition, context, metrics })?;
        let output = output.map(|batch| with_own_items(batch?));
        let counted = output.inspect_ok(move |batch| baseline.record_output(batch.num_rows()));
        Ok(batches(self.schema(), counted))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        if self.is_disguised { self.stock.metrics() } else { Some(self.metrics.clone_inner()) }
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        self.is_disguised.then_some(&*self.stock)
    }
}
