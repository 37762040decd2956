//! Mends the plan of a window function below a `LIMIT` that has no `ORDER BY`.
//!
//! DataFusion moves such a limit into the sort below the window, and then treats that as any other top-k: its
//! partitions share one cutoff, and a copy goes below the exchange. Both keep only the first rows of all partitions
//! together, and leave gaps among the others. But with no merge above, any partition's rows may be the ones that
//! are returned, and their window values would then lack the rows in those gaps.

use super::top_k::SpillingTopK;
use crate::replacement::{PlanRef, ReplacementExec};
use crate::workspace::WorkspaceFactory;
use datafusion::error::Result;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};
use datafusion::physical_plan::{
    projection::ProjectionExec, repartition::RepartitionExec, windows::BoundedWindowAggExec,
};

/// What becomes of a node's rows.
#[derive(Clone, Copy, PartialEq)]
enum Consumer {
    /// A merge with a limit, which takes the first rows of all partitions together. Windows may come between.
    LimitedMerge,
    Window,
    Other,
}

pub fn with_whole_window_inputs(plan: PlanRef, workspaces: &WorkspaceFactory) -> Result<PlanRef> {
    mend(plan, Consumer::Other, workspaces)
}

fn mend(plan: PlanRef, consumer: Consumer, workspaces: &WorkspaceFactory) -> Result<PlanRef> {
    let own_role = if plan.is::<SortPreservingMergeExec>() && plan.fetch().is_some() {
        Consumer::LimitedMerge
    } else if plan.is::<BoundedWindowAggExec>() && consumer != Consumer::LimitedMerge {
        Consumer::Window
    } else if plan.is::<BoundedWindowAggExec>() || plan.is::<ProjectionExec>() {
        consumer
    } else {
        Consumer::Other
    };
    let children = plan.children().into_iter().map(|it| mend(it.clone(), own_role, workspaces));
    let children = children.collect::<Result<Vec<_>>>()?;
    if consumer != Consumer::Window || !is_top_k_of_each_partition(&plan) {
        return replace_children_if_necessary(plan, children);
    }
    let input = without_copied_top_k(children[0].clone())?;
    let sort = replace_children_if_necessary(plan, vec![input])?;
    Ok(ReplacementExec::plan(sort, Box::new(SpillingTopK::unshared(workspaces.clone()))))
}

fn is_top_k_of_each_partition(plan: &PlanRef) -> bool {
    plan.is::<SortExec>()
        && plan.fetch().is_some()
        && plan.output_partitioning().partition_count() > 1
}

/// A query's own top-k would have a merge between it and the exchange.
fn without_copied_top_k(plan: PlanRef) -> Result<PlanRef> {
    let below_exchange = plan.downcast_ref().map(RepartitionExec::input);
    let Some(copy) = below_exchange.filter(|it| is_top_k_of_each_partition(it)) else {
        return Ok(plan);
    };
    let input = copy.children()[0].clone();
    replace_children_if_necessary(plan, vec![input])
}
