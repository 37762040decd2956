//! Choosing which operators to stand in for.

use super::{hints, join::Join, nested_loop::NestedLoop, room::Room, sort::Sort, window::Window};
use crate::query::QueryRoot;
use crate::stand_in::{PlanRef, Runner, StandIn};
use crate::table::decoded_bytes;
use datafusion::common::stats::Precision::Exact;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{ExecutionPlanProperties, StatisticsArgs, StatisticsContext};
use forebay::{Account, Store, buffer::SortKey};
use std::sync::Arc;

/// The most rows that DataFusion's top-k heap, which cannot spill, is trusted with.
const TOP_ROWS: usize = 10_000;
/// What a hash table or a sort's cursors add to a row, at most.
const ROW_OVERHEAD: usize = 48;

/// A physical optimiser rule for the operators that cannot keep to a budget. It must run last.
///
/// | Operator | What runs instead |
/// |---|---|
/// | Hash join | The same join if its build side turns out to fit, and otherwise a sort-merge join |
/// | Nested loop join | The same join, on a block of one side at a time if its left side does not fit |
/// | Sort, or top-k of over 10,000 rows | Forebay's sorter |
/// | Window with an unbounded frame | One that holds a window partition at a time |
///
/// A hash join, sort or window stays if exact statistics show that it needs under 1/32 of the limit,
/// or if a key is a map or a union. The rule also lets Forebay's scans use joins' dynamic filters,
/// ends a query when its account is aborted, and keeps exchanges from a deadlock when they spill.
#[derive(Debug)]
pub struct ForebayOperators {
    room: Room,
}

impl ForebayOperators {
    /// A rule that plans for the limit of `account`. Buffers are charged to the account of the
    /// query's [`ForebayPool`](crate::ForebayPool), or with another pool to this one.
    pub fn new(store: &Store, account: &Account) -> Self {
        Self { room: Room { store: store.clone(), account: account.clone() } }
    }

    fn runner(&self, plan: &PlanRef, config: &ConfigOptions) -> Result<Option<Box<dyn Runner>>> {
        let room = self.room.clone();
        if plan.children().iter().any(|child| child.boundedness().is_unbounded()) {
            return Ok(None);
        }
        if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            // Merging works a key out twice.
            let can = can_sort(join.left(), join.on().iter().map(|(left, _)| left))?
                && !join.on().iter().any(|(left, right)| is_volatile(left) || is_volatile(right));
            let needed = can && !self.fits(join.left(), 0)?;
            Ok(needed.then(|| Box::new(Join::new(room)) as _))
        } else if plan.is::<NestedLoopJoinExec>() {
            Ok(Some(Box::new(NestedLoop::new(room))))
        } else if let Some(sort) = plan.downcast_ref::<SortExec>() {
            let (input, keys) = (sort.input(), sort.expr());
            let tasks = plan.output_partitioning().partition_count();
            let needed = sort.fetch().is_none_or(|rows| rows > TOP_ROWS)
                && can_sort(input, keys.iter().map(|key| &key.expr))?
                && !input.equivalence_properties().ordering_satisfy(keys.clone())?
                && !self.fits(input, tasks * config.execution.sort_spill_reservation_bytes)?;
            Ok(needed.then(|| Box::new(Sort(room)) as _))
        } else if let Some(window) = plan.downcast_ref::<WindowAggExec>() {
            Ok((!self.fits(window.input(), 0)?).then(|| Box::new(Window(room)) as _))
        } else {
            Ok(None)
        }
    }

    /// Whether an operator that copies all of `input`, and needs `more`, is certain to be small.
    fn fits(&self, input: &PlanRef, more: usize) -> Result<bool> {
        let statistics = StatisticsContext::new().compute(&**input, &StatisticsArgs::new())?;
        let Exact(rows) = statistics.num_rows else { return Ok(false) };
        let mut bytes = more.saturating_add(rows.saturating_mul(ROW_OVERHEAD));
        for field in input.schema().fields() {
            let Some(column) = decoded_bytes(field, rows) else { return Ok(false) };
            bytes = bytes.saturating_add(column.saturating_mul(2));
        }
        Ok(bytes <= self.room.account.limit() / 32)
    }
}

fn can_sort<'a>(
    input: &PlanRef,
    keys: impl Iterator<Item = &'a Arc<dyn PhysicalExpr>>,
) -> Result<bool> {
    let schema = input.schema();
    let types = keys.map(|key| key.data_type(&schema)).collect::<Result<Vec<_>>>()?;
    Ok(types.iter().all(SortKey::supports))
}

impl PhysicalOptimizerRule for ForebayOperators {
    fn optimize(&self, plan: PlanRef, config: &ConfigOptions) -> Result<PlanRef> {
        let replace = |plan: PlanRef| {
            Ok(match self.runner(&plan, config)? {
                Some(runner) => Transformed::yes(StandIn::plan(plan, runner)),
                None => Transformed::no(plan),
            })
        };
        let plan = hints::trust(plan, &[])?.transform_up(replace).data()?;
        Ok(QueryRoot::plan(plan, &self.room.account))
    }

    fn name(&self) -> &str {
        "forebay_operators"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
