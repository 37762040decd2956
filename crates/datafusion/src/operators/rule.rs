//! The optimiser rule that chooses which of DataFusion's operators to replace.
//!
//! It makes three changes to a finished physical plan:
//!
//! 1. It enables the dynamic filters that are safe for Forebay's scans.
//! 2. It wraps each join, sort and window that might not fit in a [`ReplacementExec`].
//! 3. It wraps the root in a [`QueryRoot`], which applies the session's settings and ends the query
//!    at an abort.

use super::dynamic_filters::enable_safe_filters;
use super::hash_join::SpillingHashJoin;
use super::nested_loop::SpillingNestedLoopJoin;
use super::sort::SpillingSort;
use super::window::SpillingWindow;
use super::workspace::WorkspaceFactory;
use crate::query::QueryRoot;
use crate::replacement::{PlanRef, Replacement, ReplacementExec};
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

/// The largest top-k that is left to DataFusion, whose heap of rows cannot spill.
const MAX_STOCK_TOP_K_ROWS: usize = 10_000;
/// The most that a hash table or a sort's cursors add to each row.
const ROW_OVERHEAD_BYTES: usize = 48;
/// An operator is left alone if it is certain to need at most the limit divided by this.
const SMALL_OPERATOR_DIVISOR: usize = 32;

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
    workspaces: WorkspaceFactory,
}

impl ForebayOperators {
    /// A rule that plans for the limit of `account`. Buffers are charged to the account of the
    /// query's [`ForebayPool`](crate::ForebayPool), or with another pool to this one.
    pub fn new(store: &Store, account: &Account) -> Self {
        Self { workspaces: WorkspaceFactory { store: store.clone(), account: account.clone() } }
    }

    /// Returns what should run in place of the node `plan`, or `None` to leave it as it is.
    fn replacement_for(
        &self,
        plan: &PlanRef,
        config: &ConfigOptions,
    ) -> Result<Option<Box<dyn Replacement>>> {
        let workspaces = self.workspaces.clone();
        // Every replacement may have to read an input to its end before it emits a row.
        if plan.children().iter().any(|child| child.boundedness().is_unbounded()) {
            return Ok(None);
        }
        if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            // The fallback evaluates each key twice, to sort and to merge, and must get the same
            // value.
            let can_merge = can_sort(join.left(), join.on().iter().map(|(left, _)| left))?
                && !join.on().iter().any(|(left, right)| is_volatile(left) || is_volatile(right));
            let should_replace = can_merge && !self.is_certainly_small(join.left(), 0)?;
            Ok(should_replace.then(|| Box::new(SpillingHashJoin::new(workspaces)) as _))
        } else if plan.is::<NestedLoopJoinExec>() {
            // Even a small one is replaced, because DataFusion's gives wrong rows if it ever
            // spills.
            Ok(Some(Box::new(SpillingNestedLoopJoin::new(workspaces))))
        } else if let Some(sort) = plan.downcast_ref::<SortExec>() {
            let input = sort.input();
            let keys = sort.expr();
            let partitions = plan.output_partitioning().partition_count();
            let merge_bytes = partitions * config.execution.sort_spill_reservation_bytes;
            // An input that is already in order needs no replacement: DataFusion's sort passes it on.
            let should_replace = sort.fetch().is_none_or(|rows| rows > MAX_STOCK_TOP_K_ROWS)
                && can_sort(input, keys.iter().map(|key| &key.expr))?
                && !input.equivalence_properties().ordering_satisfy(keys.clone())?
                && !self.is_certainly_small(input, merge_bytes)?;
            Ok(should_replace.then(|| Box::new(SpillingSort(workspaces)) as _))
        } else if let Some(window) = plan.downcast_ref::<WindowAggExec>() {
            let should_replace = !self.is_certainly_small(window.input(), 0)?;
            Ok(should_replace.then(|| Box::new(SpillingWindow(workspaces)) as _))
        } else {
            Ok(None)
        }
    }

    /// Whether exact statistics prove that an operator is small, if it keeps and copies all of
    /// `input` and needs `extra_bytes` besides. A column whose width varies proves nothing.
    fn is_certainly_small(&self, input: &PlanRef, extra_bytes: usize) -> Result<bool> {
        let statistics = StatisticsContext::new().compute(&**input, &StatisticsArgs::new())?;
        let Exact(rows) = statistics.num_rows else { return Ok(false) };
        let mut bytes = extra_bytes.saturating_add(rows.saturating_mul(ROW_OVERHEAD_BYTES));
        for field in input.schema().fields() {
            let Some(column) = decoded_bytes(field, rows) else { return Ok(false) };
            bytes = bytes.saturating_add(column.saturating_mul(2));
        }
        Ok(bytes <= self.workspaces.account.limit() / SMALL_OPERATOR_DIVISOR)
    }
}

/// Whether Forebay's sorter takes all these keys, which are expressions over `input`.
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
            Ok(match self.replacement_for(&plan, config)? {
                Some(replacement) => Transformed::yes(ReplacementExec::plan(plan, replacement)),
                None => Transformed::no(plan),
            })
        };
        let plan = enable_safe_filters(plan)?.transform_up(replace).data()?;
        Ok(QueryRoot::plan(plan, &self.workspaces.account))
    }

    fn name(&self) -> &str {
        "forebay_operators"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
