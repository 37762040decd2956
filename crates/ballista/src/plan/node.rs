//! A plan node with one input, and a partition for each of the input's.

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

/// What a [`Node`] does.
pub trait Role: fmt::Debug + Send + Sync + 'static {
    const NAME: &str;

    fn run(
        &self,
        input: &PlanRef,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<BatchStream>;

    /// That of the output, unless the output is the input's rows as they are.
    fn schema(&self) -> Option<SchemaRef> {
        None
    }

    /// If not, the node has no partitions at all.
    fn has_partitions(&self) -> bool {
        true
    }

    /// What `EXPLAIN` shows after the name.
    fn details(&self) -> Option<String> {
        None
    }

    /// Those of all partitions together.
    fn statistics(&self) -> Option<Arc<Statistics>> {
        None
    }

    fn metrics(&self) -> Option<MetricsSet> {
        None
    }
}

#[derive(Debug)]
pub struct Node<R> {
    pub role: Arc<R>,
    pub input: PlanRef,
    properties: Arc<PlanProperties>,
}

impl<R: Role> Node<R> {
    pub fn plan(role: impl Into<Arc<R>>, input: PlanRef) -> PlanRef {
        let (role, mut properties) = (role.into(), input.properties().clone());
        if let Some(schema) = role.schema() {
            let partitions = input.output_partitioning().partition_count();
            let own = PlanProperties::new(
                EquivalenceProperties::new(schema),
                Partitioning::UnknownPartitioning(partitions),
                input.pipeline_behavior(),
                input.boundedness(),
            );
            properties = Arc::new(own);
        }
        if !role.has_partitions() {
            let none = Partitioning::UnknownPartitioning(0);
            properties = Arc::new(Arc::unwrap_or_clone(properties).with_partitioning(none));
        }
        Arc::new(Self { role, input, properties })
    }
}

impl<R: Role> DisplayAs for Node<R> {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match (format, self.role.details()) {
            (DisplayFormatType::TreeRender, details) => f.write_str(&details.unwrap_or_default()),
            (_, Some(details)) => write!(f, "{}: {details}", R::NAME),
            (_, None) => f.write_str(R::NAME),
        }
    }
}

impl<R: Role> ExecutionPlan for Node<R> {
    fn name(&self) -> &str {
        R::NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&PlanRef> {
        vec![&self.input]
    }

    /// Without this, the planner would remove the sort from a sorted cache's plan.
    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    /// A ticket must stay in the partition that the scheduler saw it in.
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
        let [input] = &children[..] else { return internal_err!("{} has one input", R::NAME) };
        Ok(Self::plan(self.role.clone(), input.clone()))
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let whole = self.role.statistics().filter(|_| args.partition().is_none());
        Ok(whole.unwrap_or_else(|| Arc::new(Statistics::new_unknown(&self.schema()))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<BatchStream> {
        self.role.run(&self.input, partition, context)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.role.metrics()
    }
}
