//! A plan node that lets one of DataFusion's operators read a stream of ours.
//!
//! DataFusion's joins take plans as their inputs, and not streams. To run one on rows that we have
//! already read, sorted or stored, we build it at run time on top of these nodes. They never appear
//! in a query's plan.

use crate::replacement::{PartitionTask, PlanRef};
use crate::streams::{BatchStream, leaf_properties};
use datafusion::common::{internal_datafusion_err, tree_node::TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, replace_children_if_necessary,
};
use parking_lot::Mutex;
use std::{fmt, sync::Arc};

/// Runs the task's own node, which has one input, on `rows` in place of that input.
pub fn run_stock_node_on(rows: BatchStream, task: &PartitionTask) -> Result<BatchStream> {
    let input = StreamInputExec::once(task.stock.children()[0].properties().clone(), rows);
    replace_children_if_necessary(task.stock.clone(), vec![input])?
        .execute(task.partition, task.context.clone())
}

/// A plan node whose partitions are the streams that a function opens.
pub struct StreamInputExec {
    properties: Arc<PlanProperties>,
    /// The plan that this node stands for, if any, which it reports as its child. A hash join
    /// searches its probe side for users of its dynamic filter, and must find the scans there.
    original: Option<PlanRef>,
    /// Opens the stream of a partition.
    open: Box<dyn Fn(usize) -> Result<BatchStream> + Send + Sync>,
}

impl StreamInputExec {
    /// A plan whose only partition is `stream`, and which declares no order or distribution.
    pub fn of(stream: BatchStream) -> PlanRef {
        Self::once(Arc::new(leaf_properties(stream.schema(), 1)), stream)
    }

    /// A plan that gives `stream` to whichever partition is executed first, and fails after that.
    pub fn once(properties: Arc<PlanProperties>, stream: BatchStream) -> PlanRef {
        let stream = Mutex::new(Some(stream));
        let open = move |_| {
            stream
                .lock()
                .take()
                .ok_or_else(|| internal_datafusion_err!("a stream was opened twice"))
        };
        Self::leaf(properties, open)
    }

    /// A plan with no children, whose partitions come from `open`.
    pub fn leaf(
        properties: Arc<PlanProperties>,
        open: impl Fn(usize) -> Result<BatchStream> + Send + Sync + 'static,
    ) -> PlanRef {
        Arc::new(Self { properties, original: None, open: Box::new(open) })
    }

    /// A plan with the properties of `plan`, whose partitions come from `open`.
    pub fn instead_of(
        plan: &PlanRef,
        open: impl Fn(usize) -> Result<BatchStream> + Send + Sync + 'static,
    ) -> PlanRef {
        let properties = plan.properties().clone();
        Arc::new(Self { properties, original: Some(plan.clone()), open: Box::new(open) })
    }
}

impl fmt::Debug for StreamInputExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for StreamInputExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for StreamInputExec {
    fn name(&self) -> &str {
        "StreamInputExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&PlanRef> {
        self.original.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<PlanRef>) -> Result<PlanRef> {
        Err(internal_datafusion_err!(
            "a stream's node is made after planning, and cannot be changed"
        ))
    }

    fn reset_state(self: Arc<Self>) -> Result<PlanRef> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<BatchStream> {
        (self.open)(partition)
    }
}
