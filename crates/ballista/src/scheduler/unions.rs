//! A workaround that keeps a task from running the branches of a union that belong to other tasks.
//!
//! A union's partitions are those of its first branch, then those of its second, and so on.
//! Ballista cuts a stage's plan down to a task's partitions by removing the others at the leaves.
//! But it leaves whole whatever is below a node that gathers its input into one partition, as an
//! aggregate with no groups does. A branch with such a node keeps its partition in every task, so
//! every task would output that branch's rows.
//!
//! Before Ballista cuts the plan, we therefore put a [`SkippedBranch`] node above each such branch
//! that is not the task's own.

use crate::plan::{SkippedBranch, UnaryExec};
use ballista_scheduler::state::task_builder::restrict_plan_to_partitions;
use datafusion::error::Result;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{
    Distribution, ExecutionPlanProperties, replace_children_if_necessary,
};
use forebay_datafusion::internal::PlanRef;

/// Returns `plan` as a task of these `partitions` should have it. A union's branch is marked as
/// skipped if it has none of them, and Ballista would not cut it away. Partitions keep their
/// numbers.
pub fn skip_other_tasks_branches(plan: PlanRef, partitions: &[usize]) -> Result<PlanRef> {
    if plan.is::<CoalescePartitionsExec>() || plan.is::<SortPreservingMergeExec>() {
        // The task that has this node's one partition needs all that is below it.
        return Ok(plan);
    }
    let mut children = Vec::new();
    if plan.is::<UnionExec>() {
        let mut branch_start = 0;
        for branch in plan.children() {
            let count = branch.output_partitioning().partition_count();
            // Number the task's partitions from the start of this branch, and keep those within it.
            let own = (partitions.iter())
                .filter_map(|partition| partition.checked_sub(branch_start))
                .filter(|&partition| partition < count);
            children.push(rewrite_branch(branch, &Vec::from_iter(own))?);
            branch_start += count;
        }
    } else {
        let required = plan.input_distribution_requirements();
        for (child, distribution) in
            plan.children().into_iter().zip(required.per_child_distributions())
        {
            children.push(match distribution {
                // Every task reads all of this input, as it does a join's build side.
                Distribution::SinglePartition => child.clone(),
                _ => skip_other_tasks_branches(child.clone(), partitions)?,
            });
        }
    }
    replace_children_if_necessary(plan, children)
}

/// Rewrites one branch of a union, of which the task has `own_partitions`.
fn rewrite_branch(branch: &PlanRef, own_partitions: &[usize]) -> Result<PlanRef> {
    if !own_partitions.is_empty() {
        // The branch may have unions of its own.
        return skip_other_tasks_branches(branch.clone(), own_partitions);
    }
    // Try Ballista's cut. If that leaves the branch no partition, it needs no help.
    let cut_by_ballista = restrict_plan_to_partitions(branch.clone(), &[])?;
    if cut_by_ballista.output_partitioning().partition_count() == 0 {
        return Ok(branch.clone());
    }
    Ok(UnaryExec::<SkippedBranch>::plan(SkippedBranch::OnScheduler, branch.clone()))
}
