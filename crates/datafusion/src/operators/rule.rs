//! The optimiser rule that chooses which of DataFusion's operators to replace.
//!
//! It makes four changes to a finished physical plan:
//!
//! 1. It mends limits below windows, sends scans of remote files through their cache, and enables the dynamic filters that are safe for Forebay's scans.
//! 2. It chooses smaller batches, and fewer readers of files, if the plan's rows are wide.
//! 3. It wraps each operator that might not fit in a [`ReplacementExec`].
//! 4. It wraps the root in a [`QueryRoot`], which applies the session's settings and ends the query
//!    at an abort.

use super::aggregate::{
    FirstStageOfSets, IgnoringOrder, PartitionedAggregate, SortedAggregate, is_misled_by_order,
    keeps_values,
};
use super::dynamic_filters::{enable_safe_filters, may_wait_for_partitions};
use super::file_writer::{FileWriter, SinkVisibility};
use super::hash_join::SpillingHashJoin;
use super::limited_windows::with_whole_window_inputs;
use super::nested_loop::SpillingNestedLoopJoin;
use super::recursion::SpillingRecursion;
use super::scan_by_page::ScanByPage;
use super::sort::SpillingSort;
use super::top_k::{SpillingTopK, is_misjudged_by_stock};
use super::wide_scans::with_readers_within;
use super::window::{SpillingWindow, keeps_few_rows, may_miss_null_peers};
use crate::file_sinks::{as_file_writer, file_writer_of};
use crate::query::{QueryRoot, batch_rows_within, with_batches_of};
use crate::remote::cache_remote_scans;
use crate::replacement::{PlanRef, Replacement, ReplacementExec};
use crate::table::decoded_bytes;
use crate::workspace::WorkspaceFactory;
use datafusion::common::stats::Precision::Exact;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{
    ExecutionPlanProperties, InputOrderMode, StatisticsArgs, StatisticsContext,
};
use forebay::{Account, Store};

/// The most that a hash table or a sort's cursors add to each row.
const ROW_OVERHEAD_BYTES: usize = 48;
/// An operator is left alone if it is certain to need at most the limit divided by this.
const SMALL_OPERATOR_DIVISOR: usize = 32;

/// A physical optimiser rule for the operators that cannot keep to a budget. It must run last.
///
/// | Operator | What runs instead |
/// |---|---|
/// | Hash join | The same join if its build side turns out to fit, and otherwise one that spills |
/// | Nested loop or cross join | The same join, on a block of one side at a time if its left side does not fit |
/// | Sort or top-k | Forebay's sorter |
/// | Window whose frame may be large | One that holds a window partition at a time, or stores it |
/// | First stage of a `ROLLUP` or a `CUBE` | The same, on smaller batches. A `ROLLUP` with many groups sorts its input |
/// | Final stage of a grouping | The same, on a share of the groups at a time if they do not all fit |
/// | Grouping sets of sorted input | The same, as if the input had no order |
/// | Single-stage aggregate that keeps its values | One that sorts its input, and holds a group at a time or stores it |
/// | Recursive query | One whose work table and set of rows can spill |
/// | Writer of files | The same, given its rows at the pace of its object store, and a few partitions at a time |
///
/// An operator stays if exact statistics show that it needs under 1/32 of the limit, unless it could hang or give a wrong result.
/// The rule also lets Forebay's scans use joins' dynamic filters,
/// ends a query when its account is aborted, and keeps exchanges from a deadlock when they spill.
#[derive(Debug)]
pub struct ForebayOperators {
    workspaces: WorkspaceFactory,
    is_on_executor: bool,
}

impl ForebayOperators {
    /// A rule that plans for the limit of `account`. Buffers are charged to the account of the
    /// query's [`ForebayPool`](crate::ForebayPool), or with another pool to this one.
    pub fn new(store: &Store, account: &Account) -> Self {
        let workspaces = WorkspaceFactory { store: store.clone(), account: account.clone() };
        Self { workspaces, is_on_executor: false }
    }

    /// For `forebay-ballista`. An executor runs only some partitions of a plan, which no user's code can look into.
    #[doc(hidden)]
    pub fn on_executor(self) -> Self {
        Self { is_on_executor: true, ..self }
    }

    /// Returns what should run in place of the node `plan`, or `None` to leave it as it is.
    fn replacement_for(
        &self,
        plan: &PlanRef,
        config: &ConfigOptions,
        are_batches_split: bool,
    ) -> Result<Option<Box<dyn Replacement>>> {
        let workspaces = self.workspaces.clone();
        // Every replacement may have to read an input to its end before it emits a row.
        if plan.children().iter().any(|child| child.boundedness().is_unbounded()) {
            return Ok(None);
        }
        if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            let should_replace =
                may_wait_for_partitions(join)? || !self.is_certainly_small(join.left(), 0)?;
            Ok(should_replace.then(|| Box::new(SpillingHashJoin::new(workspaces)) as _))
        } else if plan.is::<NestedLoopJoinExec>() {
            // Even a small one is replaced, because DataFusion's gives wrong rows if it ever
            // spills.
            Ok(Some(Box::new(SpillingNestedLoopJoin::new(workspaces))))
        } else if let Some(join) = plan.downcast_ref::<CrossJoinExec>() {
            // DataFusion's would be charged the whole of a batch for each of its slices.
            let is_small = !are_batches_split && self.is_certainly_small(join.left(), 0)?;
            let should_replace = !is_small && !has_one_row(join.left())?;
            Ok(should_replace.then(|| Box::new(SpillingNestedLoopJoin::new(workspaces)) as _))
        } else if let Some(sort) = plan.downcast_ref::<SortExec>() {
            let input = sort.input();
            let keys = sort.expr();
            let partitions = plan.output_partitioning().partition_count();
            let merge_bytes = partitions * config.execution.sort_spill_reservation_bytes;
            // An input that is already in order needs no replacement: DataFusion's sort passes it on.
            let should_replace = !input.equivalence_properties().ordering_satisfy(keys.clone())?
                && (is_misjudged_by_stock(sort)?
                    || !self.is_certainly_small(input, merge_bytes)?);
            Ok(should_replace.then(|| match sort.fetch() {
                Some(_) => Box::new(SpillingTopK::new(workspaces)) as _,
                None => Box::new(SpillingSort(workspaces)) as _,
            }))
        } else if let Some(window) = plan.downcast_ref::<WindowAggExec>() {
            let should_replace = !self.is_certainly_small(window.input(), 0)?;
            Ok(should_replace.then(|| Box::new(SpillingWindow(workspaces)) as _))
        } else if let Some(window) = plan.downcast_ref::<BoundedWindowAggExec>() {
            let should_replace = !keeps_few_rows(window)
                && window.state_observer().is_none()
                && (may_miss_null_peers(window) || !self.is_certainly_small(window.input(), 0)?);
            Ok(should_replace.then(|| Box::new(SpillingWindow(workspaces)) as _))
        } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
            self.replacement_for_aggregate(aggregate)
        } else if let Some(query) = plan.downcast_ref::<RecursiveQueryExec>() {
            Ok(SpillingRecursion::can_replace(query)?
                .then(|| Box::new(SpillingRecursion(workspaces)) as _))
        } else {
            Ok(None)
        }
    }

    fn replacement_for_aggregate(
        &self,
        node: &AggregateExec,
    ) -> Result<Option<Box<dyn Replacement>>> {
        let (input, workspaces) = (node.input(), self.workspaces.clone());
        let is_misled = is_misled_by_order(node)?;
        let order = if is_misled { &InputOrderMode::Linear } else { node.input_order_mode() };
        let replacement: Option<Box<dyn Replacement>> = match node.mode() {
            AggregateMode::Partial => {
                let has_sets = node.group_expr().groups().len() > 1;
                has_sets.then(|| Box::new(FirstStageOfSets(workspaces.clone())) as _)
            }
            AggregateMode::PartialReduce => None,
            AggregateMode::Final | AggregateMode::FinalPartitioned => {
                // With an order or a limit, DataFusion's operator keeps few groups.
                let should_replace = !node.group_expr().expr().is_empty()
                    && *order == InputOrderMode::Linear
                    && node.limit_options().is_none()
                    && !self.is_certainly_small(input, 0)?;
                should_replace.then(|| Box::new(PartitionedAggregate(workspaces.clone())) as _)
            }
            AggregateMode::Single | AggregateMode::SinglePartitioned => {
                let should_replace = node.aggr_expr().iter().any(|it| keeps_values(it))
                    && !self.is_certainly_small(input, 0)?;
                should_replace.then(|| Box::new(SortedAggregate(workspaces.clone())) as _)
            }
        };
        if is_misled {
            return Ok(Some(Box::new(IgnoringOrder { workspaces, unordered: replacement })));
        }
        Ok(replacement)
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

fn has_one_row(input: &PlanRef) -> Result<bool> {
    Ok(StatisticsContext::new().compute(&**input, &StatisticsArgs::new())?.num_rows == Exact(1))
}

impl PhysicalOptimizerRule for ForebayOperators {
    fn optimize(&self, mut plan: PlanRef, config: &ConfigOptions) -> Result<PlanRef> {
        let account = &self.workspaces.account;
        let batch_rows = batch_rows_within(account.limit(), &plan, config);
        let visibility = match file_writer_of(&plan) {
            _ if self.is_on_executor => SinkVisibility::Hidden,
            Some(_) => SinkVisibility::ThroughPlan,
            None => SinkVisibility::Shared,
        };
        let replace = |plan: PlanRef| {
            if let Some(node) = as_file_writer(&plan) {
                let workspaces = self.workspaces.clone();
                return FileWriter::plan(node, visibility, workspaces, config)
                    .map(Transformed::yes);
            }
            if let Some(scan) = ScanByPage::in_place_of(&plan, account.limit()) {
                return Ok(Transformed::yes(scan));
            }
            Ok(match self.replacement_for(&plan, config, batch_rows.is_some())? {
                Some(replacement) => Transformed::yes(ReplacementExec::plan(plan, replacement)),
                None => Transformed::no(plan),
            })
        };
        if let Some(rows) = batch_rows {
            plan = with_batches_of(rows, plan)?;
        }
        // Each executor runs only some of a scan's partitions, so all of them must agree on which has which files.
        if !self.is_on_executor {
            plan = with_readers_within(account.limit(), plan)?;
        }
        let plan = with_whole_window_inputs(plan, &self.workspaces)?;
        let plan = enable_safe_filters(cache_remote_scans(plan)?)?.transform_up(replace).data()?;
        Ok(QueryRoot::plan(plan, account, batch_rows))
    }

    fn name(&self) -> &str {
        "forebay_operators"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
