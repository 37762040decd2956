//! Finding the executor that each partition of a stage must run on.
//!
//! A cached partition can be read only on its *owner*, the executor that holds it. Which cached
//! partitions a stage's partition reads depends on the unions and joins in the stage's plan. So we
//! cut the plan down to that partition, just as is done for a task, and look at the tickets that
//! are left. These are pure functions of the plan.

use super::unions::skip_other_tasks_branches;
use crate::plan::tickets_read;
use ballista_core::execution_plans::{RangeShuffleReaderExec, ShuffleReaderExec};
use ballista_scheduler::state::task_builder::restrict_plan_to_partitions;
use datafusion::physical_plan::ExecutionPlanProperties;
use forebay::{Executor, Placement};
use forebay_datafusion::internal::PlanRef;
use std::sync::Arc;

/// Whether all the partitions of a stage must go to one task, because its plan gathers them into
/// one.
///
/// This repeats Ballista's rule, which is private. It follows the plan down from the shuffle writer
/// at its root for as long as each node has one input, and stops at the shuffle reader.
pub fn runs_as_one_task(writer: &PlanRef) -> bool {
    let mut below_writer = std::iter::successors(Some(writer), |plan| match plan.children()[..] {
        [only] => Some(only),
        _ => None,
    })
    .skip(1)
    .take_while(|plan| !plan.is::<ShuffleReaderExec>() && !plan.is::<RangeShuffleReaderExec>());
    below_writer.any(|plan| plan.output_partitioning().partition_count() == 1)
}

/// Returns the owner of each of a stage's partitions, or `None` for one that can run anywhere.
/// Fails, with a message for the job's client, if a task would have to run on two executors.
pub fn owners_of_partitions(
    plan: &PlanRef,
    partition_count: usize,
) -> Result<Arc<[Option<Executor>]>, String> {
    let all = Vec::from_iter(0..partition_count);
    match owner_of_task(plan, &all) {
        // Most stages read no cache, and this one look at the plan settles all their partitions.
        Ok(None) => Ok(vec![None; partition_count].into()),
        owner if runs_as_one_task(plan) => Ok(vec![owner?; partition_count].into()),
        _ => all.iter().map(|&partition| owner_of_task(plan, &[partition])).collect(),
    }
}

/// Returns the executor that a task of these `partitions` would have to run on, if any.
fn owner_of_task(plan: &PlanRef, partitions: &[usize]) -> Result<Option<Executor>, String> {
    let tickets = skip_other_tasks_branches(plan.clone(), partitions)
        .and_then(|plan| restrict_plan_to_partitions(plan, partitions))
        .and_then(|plan| tickets_read(&plan))
        .map_err(|error| error.to_string())?;
    // The answer is kept for the life of the stage, so the binder checks each time whether the
    // owner lives. A fill's partitions are bound and never move, so the speed of moving them is not
    // used.
    let assume_alive = |_: &Executor| true;
    let bytes_per_second = 1;
    match Placement::of(&tickets, assume_alive, bytes_per_second) {
        Placement::Anywhere => Ok(None),
        Placement::Must(owner) => Ok(Some(owner)),
        _ => Err("one of its tasks needs cached rows of two executors".into()),
    }
}
