//! Keeping a task out of the branches of a union that belong to other tasks.
//!
//! Ballista cuts a stage's plan down to a task's partitions at its leaves, and leaves whole what is
//! below a node that gathers its input into one partition. A branch with such a node, as an
//! aggregate with no groups has, so keeps its partition in every task, and each gives its rows.

use crate::plan::{Node, Skipped};
use ballista_scheduler::state::task_builder::restrict_plan_to_partitions;
use datafusion::error::Result;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{
    Distribution, ExecutionPlanProperties, replace_children_if_necessary,
};
use forebay_datafusion::internal::PlanRef;

/// The same plan, in which a branch that has none of `partitions`, and that Ballista would keep,
/// is [`Skipped`]. Partitions keep their numbers.
pub fn without_other_branches(plan: PlanRef, partitions: &[usize]) -> Result<PlanRef> {
    if plan.is::<CoalescePartitionsExec>() || plan.is::<SortPreservingMergeExec>() {
        return Ok(plan);
    }
    let mut children = Vec::new();
    if plan.is::<UnionExec>() {
        let mut first = 0;
        for branch in plan.children() {
            let count = branch.output_partitioning().partition_count();
            let own =
                partitions.iter().filter_map(|it| it.checked_sub(first)).filter(|&it| it < count);
            children.push(pruned_branch(branch, &Vec::from_iter(own))?);
            first += count;
        }
    } else {
        let required = plan.input_distribution_requirements();
        for (child, distribution) in
            plan.children().into_iter().zip(required.per_child_distributions())
        {
            children.push(match distribution {
                // Every task reads all of this input, as it does a join's build side.
                Distribution::SinglePartition => child.clone(),
                _ => without_other_branches(child.clone(), partitions)?,
            });
        }
    }
    replace_children_if_necessary(plan, children)
}

fn pruned_branch(branch: &PlanRef, own_partitions: &[usize]) -> Result<PlanRef> {
    if !own_partitions.is_empty() {
        return without_other_branches(branch.clone(), own_partitions);
    }
    let cut_by_ballista = restrict_plan_to_partitions(branch.clone(), &[])?;
    if cut_by_ballista.output_partitioning().partition_count() == 0 {
        return Ok(branch.clone());
    }
    Ok(Node::<Skipped>::plan(Skipped::OnScheduler, branch.clone()))
}
