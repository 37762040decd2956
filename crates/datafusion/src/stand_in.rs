//! A plan node that looks like another to the planner, and runs in its own way.

use crate::streams::{BatchStream, batches};
use datafusion::common::{Statistics, tree_node::TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{TaskContext, runtime_env::RuntimeEnv};
use datafusion::physical_expr::{OrderingRequirements, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{CardinalityEffect, InvariantLevel};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements,
    PlanProperties, StatisticsArgs, replace_children_if_necessary,
};
use futures::TryStreamExt;
use std::{fmt, sync::Arc};

/// Any physical plan.
pub type PlanRef = Arc<dyn ExecutionPlan>;

/// One partition of a node, about to run.
#[derive(Clone)]
pub struct Task {
    pub stock: PlanRef,
    pub partition: usize,
    pub context: Arc<TaskContext>,
    pub metrics: ExecutionPlanMetricsSet,
}

impl Task {
    /// The node, which was chosen for being a `T`.
    pub fn node<T: ExecutionPlan>(&self) -> &T {
        self.stock.downcast_ref().expect("new children do not change a node's type")
    }

    /// A context with the task's settings and another runtime, for one operator of DataFusion's.
    pub fn context_with(&self, change: impl FnOnce(&mut RuntimeEnv)) -> Arc<TaskContext> {
        let mut runtime = RuntimeEnv::clone(&self.context.runtime_env());
        change(&mut runtime);
        let config = self.context.session_config().clone();
        Arc::new(TaskContext::default().with_session_config(config).with_runtime(Arc::new(runtime)))
    }
}

/// How a [`StandIn`] runs. It must keep every property that the stock node declares.
pub trait Runner: fmt::Debug + Send + Sync {
    fn run(&self, task: Task) -> Result<BatchStream>;

    /// The same, without what it remembers of a run.
    fn fresh(&self) -> Box<dyn Runner>;
}

#[derive(Debug)]
pub struct StandIn {
    name: String,
    stock: PlanRef,
    runner: Box<dyn Runner>,
    metrics: ExecutionPlanMetricsSet,
}

impl StandIn {
    pub fn plan(stock: PlanRef, runner: Box<dyn Runner>) -> PlanRef {
        let name = format!("Forebay{}", stock.name());
        Arc::new(Self { name, stock, runner, metrics: ExecutionPlanMetricsSet::new() })
    }
}

impl DisplayAs for StandIn {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format != DisplayFormatType::TreeRender {
            f.write_str("Forebay")?;
        }
        self.stock.fmt_as(format, f)
    }
}

/// The methods of `ExecutionPlan` that only describe a node, each answered by the plan in the
/// field `$node`.
macro_rules! describe_as {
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
pub(crate) use describe_as;

// The methods that rewrite a node keep their defaults, which decline: the runner needs its node
// to stay of one type.
impl ExecutionPlan for StandIn {
    fn name(&self) -> &str {
        &self.name
    }

    describe_as!(stock);

    fn with_new_children(self: Arc<Self>, children: Vec<PlanRef>) -> Result<PlanRef> {
        let stock = replace_children_if_necessary(self.stock.clone(), children)?;
        Ok(Self::plan(stock, self.runner.fresh()))
    }

    fn reset_state(self: Arc<Self>) -> Result<PlanRef> {
        Ok(Self::plan(self.stock.clone().reset_state()?, self.runner.fresh()))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<BatchStream> {
        let (stock, metrics) = (self.stock.clone(), self.metrics.clone());
        let baseline = BaselineMetrics::new(&metrics, partition);
        let output = self.runner.run(Task { stock, partition, context, metrics })?;
        let counted = output.inspect_ok(move |batch| baseline.record_output(batch.num_rows()));
        Ok(batches(self.schema(), counted))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
