//! The most that a consumer which only passes rows on may hold.
//!
//! An exchange would take all that it is given whenever its reader is busy, and could not be asked for it back.
//! The chunks that it spills to can be. So would Ballista's shuffle writer, which also encodes a second copy of what
//! it holds. The first stage of a grouping emits its groups when it is refused, as
//! one batch that is no longer charged.
//!
//! DataFusion tells a pool nothing about a consumer but its name.

use crate::replacement::{PlanRef, stock_node_of};
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};

// A partition's share of the limit is divided by these.
const EXCHANGE_DIVISOR: usize = 16;
const FIRST_STAGE_DIVISOR: usize = 6;
/// A first stage doubles its tables before it asks, so it can take twice its cap. Under a large limit, all of
/// them together therefore get only `FIRST_STAGES_BASE_BYTES` beyond the limit divided by this.
const LARGE_FIRST_STAGE_DIVISOR: usize = 16;
const FIRST_STAGES_BASE_BYTES: usize = 14 * forebay::MIB;
/// The limit is shared as among at least so many partitions.
const MIN_PARTITIONS: usize = 2;

/// What the caps depend on in a query's plan and settings.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caps {
    /// How many partitions each operator has, or 0 if that is not known.
    partitions: usize,
    /// The operator for grouping sets has one name in every stage, and needs more in any but the first.
    are_grouping_sets_in_first_stages: bool,
}

impl Caps {
    pub fn of(plan: &PlanRef, config: &ConfigOptions) -> Self {
        let is_later_stage = |plan: &PlanRef| {
            let aggregate = stock_node_of(plan).downcast_ref::<AggregateExec>();
            Ok(aggregate.is_some_and(|it| {
                *it.mode() != AggregateMode::Partial && !it.group_expr().is_single()
            }))
        };
        // Without that setting, the same operator runs every grouping.
        let are_grouping_sets_in_first_stages = config.execution.enable_migration_aggregate
            && plan.exists(is_later_stage).is_ok_and(|exists| !exists);
        Self { partitions: config.execution.target_partitions, are_grouping_sets_in_first_stages }
    }

    /// One partition's share of the `limit`.
    pub fn share_of(self, limit: usize) -> usize {
        limit / self.partitions.max(MIN_PARTITIONS)
    }

    /// The most that `consumer` may hold, if it is one that only passes rows on.
    pub fn for_consumer(self, consumer: &MemoryConsumer, limit: usize) -> Option<usize> {
        let share = self.share_of(limit);
        let first_stage = (share / FIRST_STAGE_DIVISOR)
            .min(share / LARGE_FIRST_STAGE_DIVISOR + self.share_of(FIRST_STAGES_BASE_BYTES));
        let cap = match consumer.name().split_once('[')?.0 {
            "RepartitionExec" | "SortShuffleWriter" => share / EXCHANGE_DIVISOR,
            "PartialHashAggregateStream" => first_stage,
            "GroupedHashAggregateStream" if self.are_grouping_sets_in_first_stages => first_stage,
            _ => return None,
        };
        consumer.can_spill().then_some(cap)
    }
}
