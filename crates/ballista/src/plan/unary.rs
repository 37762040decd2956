//! The boilerplate of a physical plan node that has one input.
//!
//! DataFusion's `ExecutionPlan` has many methods, and all of this crate's nodes would implement
//! most of them alike. So each node implements only the small trait [`UnaryOperator`], and
//! [`UnaryExec`] makes an `ExecutionPlan` of it. Partition `n` of the output is always made from
//! partition `n` of the input.

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, internal_err};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, StatisticsArgs, metrics::MetricsSet,
};
use forebay_datafusion::internal::{BatchStream, PlanRef};
use std::{fmt, sync::Arc};

/// What sets one kind of [`UnaryExec`] apart from the others.
pub trait UnaryOperator: fmt::Debug + Send + Sync + 'static {
    /// The node's name in `EXPLAIN` and in metrics.
    const NAME: &str;

    /// Starts the stream of one partition, as `ExecutionPlan::execute` does.
    fn execute(
        &self,
        input: &PlanRef,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<BatchStream>;

    /// The schema of the output, if the operator makes rows of its own. `None` means that it passes
    /// its input's rows on, so the node also keeps the input's ordering and partitioning.
    fn output_schema(&self) -> Option<SchemaRef> {
        None
    }

    /// Whether the node has a partition for each of its input's. Otherwise it has none at all.
    fn has_partitions(&self) -> bool {
        true
    }

    /// What `EXPLAIN` shows after the name.
    fn explain_details(&self) -> Option<String> {
        None
    }

    /// The statistics of all the output's partitions together, if they are known.
    fn statistics(&self) -> Option<Arc<Statistics>> {
        None
    }

    fn metrics(&self) -> Option<MetricsSet> {
        None
    }
}

/// A plan node that runs `operator` on each partition of `input`.
#[derive(Debug)]
pub struct UnaryExec<O> {
    /// The operator is shared with the copies of this node that planners make with another input.
    pub operator: Arc<O>,
    pub input: PlanRef,
    properties: Arc<PlanProperties>,
}

impl<O: UnaryOperator> UnaryExec<O> {
    /// Makes a node, as a plan that DataFusion can take.
    pub fn plan(operator: impl Into<Arc<O>>, input: PlanRef) -> PlanRef {
        let operator: Arc<O> = operator.into();
        let mut properties = input.properties().clone();
        if let Some(schema) = operator.output_schema() {
            // What is known of the input's ordering and partitioning says nothing of other rows.
            let partitions = input.output_partitioning().partition_count();
            let own = PlanProperties::new(
                EquivalenceProperties::new(schema),
                Partitioning::UnknownPartitioning(partitions),
                input.pipeline_behavior(),
                input.boundedness(),
            );
            properties = Arc::new(own);
        }
        if !operator.has_partitions() {
            let none = Partitioning::UnknownPartitioning(0);
            properties = Arc::new(Arc::unwrap_or_clone(properties).with_partitioning(none));
        }
        Arc::new(Self { operator, input, properties })
    }
}

impl<O: UnaryOperator> DisplayAs for UnaryExec<O> {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match (format, self.operator.explain_details()) {
            (DisplayFormatType::TreeRender, details) => f.write_str(&details.unwrap_or_default()),
            (_, Some(details)) => write!(f, "{}: {details}", O::NAME),
            (_, None) => f.write_str(O::NAME),
        }
    }
}

impl<O: UnaryOperator> ExecutionPlan for UnaryExec<O> {
    fn name(&self) -> &str {
        O::NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&PlanRef> {
        vec![&self.input]
    }

    /// Claims to keep the order, or the planner would remove the sort from a sorted cache's plan.
    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    /// Keeps the planner from repartitioning the input. A ticket must stay in the partition where
    /// the scheduler saw it, or its task would run on the wrong executor.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<PlanRef>) -> Result<PlanRef> {
        let [input] = &children[..] else { return internal_err!("{} has one input", O::NAME) };
        Ok(Self::plan(self.operator.clone(), input.clone()))
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        // An operator knows only the statistics of all partitions together, and not those of one.
        let whole = self.operator.statistics().filter(|_| args.partition().is_none());
        Ok(whole.unwrap_or_else(|| Arc::new(Statistics::new_unknown(&self.schema()))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<BatchStream> {
        self.operator.execute(&self.input, partition, context)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.operator.metrics()
    }
}
