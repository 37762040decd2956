//! Mends the plan of a window function below a `LIMIT`.
//!
//! DataFusion moves such a limit into the sort below the window, and then runs that as any other top-k, whose
//! partitions share one cutoff. That keeps only the first rows of all partitions together, and leaves gaps among the
//! others. But any partition's rows may be the ones that are returned, and their window values would then lack the rows in
//! those gaps.
//!
//! A copy of that top-k below the exchange would leave the same gaps, so sessions turn `enable_topk_repartition` off.

use super::top_k::SpillingTopK;
use crate::replacement::{PlanRef, ReplacementExec};
use crate::workspace::WorkspaceFactory;
use datafusion::error::Result;
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};
use datafusion::physical_plan::{
    projection::ProjectionExec, sorts::sort::SortExec, windows::BoundedWindowAggExec,
};

pub fn with_whole_window_inputs(plan: PlanRef, workspaces: &WorkspaceFactory) -> Result<PlanRef> {
    mend(plan, false, workspaces)
}

fn mend(plan: PlanRef, feeds_window: bool, workspaces: &WorkspaceFactory) -> Result<PlanRef> {
    let children_feed_window =
        plan.is::<BoundedWindowAggExec>() || (feeds_window && plan.is::<ProjectionExec>());
    let mend_child = |child: &PlanRef| mend(child.clone(), children_feed_window, workspaces);
    let children = plan.children().into_iter().map(mend_child).collect::<Result<_>>()?;
    let plan = replace_children_if_necessary(plan, children)?;
    let is_top_k = plan.is::<SortExec>() && plan.fetch().is_some();
    if feeds_window && is_top_k && plan.output_partitioning().partition_count() > 1 {
        return Ok(ReplacementExec::plan(
            plan,
            Box::new(SpillingTopK::unshared(workspaces.clone())),
        ));
    }
    Ok(plan)
}
