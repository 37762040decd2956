//! How much memory a query is guaranteed: about what its operators need in order to spill.

use crate::replacement::{PlanRef, ReplacementExec};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{
    ExecutionPlanProperties, StatisticsArgs, StatisticsContext, repartition::RepartitionExec,
};
use forebay::{KIB, MIB};

/// One partition of an operator that only passes batches on.
const BATCHES_BYTES: usize = MIB;
/// One of an operator that has a buffer of Forebay's, or a small hash table.
const BUFFER_BYTES: usize = 5 * MIB;
/// One of an aggregate that merges its spill files, with a batch from each.
const MERGE_BYTES: usize = 16 * MIB;
/// An operator needs at most so much for each row that it is estimated to get.
const BYTES_PER_ROW: usize = 512;
/// What any operator that keeps rows is given, however few it expects.
const LEAST_BYTES: usize = 256 * KIB;

/// It leaves a quarter of the `limit`, so that small queries can start beside the largest.
pub fn minimum_of(plan: &PlanRef, limit: usize) -> usize {
    sum_of_needs(plan, &StatisticsContext::new()).min(limit / 4 * 3)
}

fn sum_of_needs(plan: &PlanRef, statistics: &StatisticsContext) -> usize {
    let children = plan.children();
    let below =
        children.iter().map(|child| sum_of_needs(child, statistics)).fold(0, usize::saturating_add);
    let (Some(input), Some(bytes)) = (children.first(), need_of_one_partition(plan)) else {
        return below;
    };
    let partitions = plan
        .output_partitioning()
        .partition_count()
        .max(input.output_partitioning().partition_count());
    // A join keeps its first input, and any other operator has only one.
    let estimate = statistics.compute(&***input, &StatisticsArgs::new()).ok();
    let rows = estimate.and_then(|it| it.num_rows.get_value().copied()).unwrap_or(usize::MAX);
    below.saturating_add(
        (partitions * bytes).min(rows.saturating_mul(BYTES_PER_ROW).max(LEAST_BYTES)),
    )
}

fn need_of_one_partition(plan: &PlanRef) -> Option<usize> {
    if plan.is::<ReplacementExec>() || plan.is::<HashJoinExec>() {
        Some(BUFFER_BYTES)
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        let is_partial = *aggregate.mode() == AggregateMode::Partial;
        let has_groups = !aggregate.group_expr().is_empty();
        has_groups.then_some(if is_partial { BUFFER_BYTES } else { MERGE_BYTES })
    } else {
        (plan.is::<RepartitionExec>() || plan.is::<SortPreservingMergeExec>())
            .then_some(BATCHES_BYTES)
    }
}
