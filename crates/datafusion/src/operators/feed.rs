//! A leaf that hands DataFusion's own operators a stream of ours.

use crate::stand_in::PlanRef;
use crate::streams::{BatchStream, leaf_properties};
use datafusion::common::{internal_datafusion_err, tree_node::TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use parking_lot::Mutex;
use std::{fmt, sync::Arc};

pub struct Feed {
    properties: Arc<PlanProperties>,
    /// What it reads from. A join looks there for users of its dynamic filter.
    behind: Option<PlanRef>,
    open: Box<dyn Fn(usize) -> Result<BatchStream> + Send + Sync>,
}

impl Feed {
    /// A plan of one partition, of which nothing is known.
    pub fn of(stream: BatchStream) -> PlanRef {
        Self::once(Arc::new(leaf_properties(stream.schema(), 1)), stream)
    }

    /// A plan that gives `stream` to whichever partition is executed first.
    pub fn once(properties: Arc<PlanProperties>, stream: BatchStream) -> PlanRef {
        let stream = Mutex::new(Some(stream));
        let open =
            move |_| stream.lock().take().ok_or_else(|| internal_datafusion_err!("fed twice"));
        Arc::new(Self { properties, behind: None, open: Box::new(open) })
    }

    /// A plan that passes for `plan`, and whose partitions come from `open`.
    pub fn instead_of(
        plan: &PlanRef,
        open: impl Fn(usize) -> Result<BatchStream> + Send + Sync + 'static,
    ) -> PlanRef {
        let (properties, behind) = (plan.properties().clone(), Some(plan.clone()));
        Arc::new(Self { properties, behind, open: Box::new(open) })
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for Feed {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Feed {
    fn name(&self) -> &str {
        "Feed"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&PlanRef> {
        self.behind.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<PlanRef>) -> Result<PlanRef> {
        Err(internal_datafusion_err!("a feed is made after planning, and cannot be changed"))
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
