//! Decides which dynamic filters a scan may use to drop rows.
//!
//! A dynamic filter is a condition that an operator fills in while the query runs. For example, a
//! hash join publishes the range of its build side's keys, and a scan of the probe side skips the
//! rows outside that range.
//!
//! DataFusion offers a scan some filters that are not safe to apply. It carries a filter down the
//! plan by its columns' names, so where a name repeats, the filter can reach the wrong column. And
//! an aggregate's filter ignores those of its functions that it cannot express. So a [`ScanExec`]
//! only records the offers, and this pass enables those that come from a hash join or a top-k by a safe path.

use crate::{remote::RemoteScanExec, replacement::PlanRef, table::ScanExec};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{NullEquality, tree_node::TreeNode};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, DynamicFilterPhysicalExpr};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion::physical_plan::{
    coop::CooperativeExec, filter::FilterExec, joins::HashJoinExec, projection::ProjectionExec,
    repartition::RepartitionExec, replace_children_if_necessary, sorts::sort::SortExec,
};
use std::{collections::HashSet, sync::Arc};

/// The position of the probe side among a hash join's children.
const PROBE_SIDE: usize = 1;

/// The dynamic filter that a node is to fill in, if it has one.
pub fn filter_of(node: &PlanRef) -> Option<Arc<DynamicFilterPhysicalExpr>> {
    Arc::downcast(node.dynamic_expressions_produced().pop()?).ok()
}

/// Whether a probe row with a null key can make no difference to this join, so that a filter on its keys may drop it.
pub fn ignores_null_keys(join: &HashJoinExec) -> bool {
    join.null_equality() == NullEquality::NullEqualsNothing && !join.null_aware
}

/// Whether one of Forebay's scans may have this join fill in its filter, for which DataFusion's join waits until
/// every partition has been polled. Some may never be, as below a join that has found one partition's build side empty.
pub fn may_wait_for_partitions(join: &HashJoinExec) -> Result<bool> {
    let is_our_scan = |node: &PlanRef| Ok(node.is::<ScanExec>() || node.is::<RemoteScanExec>());
    Ok(join.right().output_partitioning().partition_count() > 1
        && !join.dynamic_expressions_produced().is_empty()
        && join.right().exists(is_our_scan)?)
}

/// Lets each scan in `plan` use the dynamic filters that reach it safely.
pub fn enable_safe_filters(plan: PlanRef) -> Result<PlanRef> {
    enable_below(plan, &[], None)
}

/// `safe_ids` are the filters, of joins above `plan`, that have come this far safely. `top_k` is that of a sort.
fn enable_below(plan: PlanRef, safe_ids: &[u64], top_k: Option<u64>) -> Result<PlanRef> {
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        if safe_ids.is_empty() && top_k.is_none() {
            return Ok(plan);
        }
        return Ok(Arc::new(scan.with_dynamic_filters_enabled(safe_ids, top_k)));
    }
    if let Some(scan) = plan.downcast_ref::<RemoteScanExec>().filter(|_| !safe_ids.is_empty()) {
        return Ok(scan.with_dynamic_filters_enabled(safe_ids));
    }
    let is_passed = passes_filters_safely(&plan);
    let inherited = if is_passed { safe_ids } else { &[] };
    let top_k = if plan.is::<SortExec>() {
        filter_of(&plan).and_then(|filter| filter.expression_id())
    } else {
        // A row that is dropped below one of these could change a row above it.
        top_k.filter(|_| is_passed && !plan.is::<HashJoinExec>() && !plan.is::<AggregateExec>())
    };
    let children = plan.children().into_iter().enumerate().map(|(side, child)| {
        let mut safe_ids = inherited.to_vec();
        if side == PROBE_SIDE && plan.downcast_ref().is_some_and(has_plain_keys) {
            let produced = plan.dynamic_expressions_produced();
            safe_ids.extend(produced.iter().filter_map(|filter| filter.expression_id()));
        }
        match has_unique_names([child]) {
            true => enable_below(child.clone(), &safe_ids, top_k),
            false => enable_below(child.clone(), &[], None),
        }
    });
    let children = children.collect::<Result<_>>()?;
    replace_children_if_necessary(plan, children)
}

/// Whether it is safe to make this join compute the bounds of its keys, which it does only if a
/// scan takes its filter. With bounds, it mistakes a dictionary of integers for dense integers and
/// fails, so we allow only flat keys and dictionaries of strings. It also overlooks nulls that are in no
/// bitmap, as a dictionary's values are, and its filter would then drop the probe rows that match them.
fn has_plain_keys(join: &HashJoinExec) -> bool {
    let schema = join.left().schema();
    join.on().iter().all(|(key, _)| match key.data_type(&schema) {
        Ok(DataType::Dictionary(_, values)) => values.is_string() && ignores_null_keys(join),
        Ok(DataType::RunEndEncoded(..) | DataType::Null) | Err(_) => false,
        Ok(other) => !other.is_nested(),
    })
}

/// Whether a filter from above still means the same below this node. Only nodes that we know
/// qualify, and none with a limit, since dropping rows below a limit changes which rows it keeps.
fn passes_filters_safely(plan: &PlanRef) -> bool {
    let is_known = plan.is::<HashJoinExec>()
        || plan.is::<FilterExec>()
        || plan.is::<ProjectionExec>()
        || plan.is::<RepartitionExec>()
        || plan.is::<CoalescePartitionsExec>()
        || plan.is::<CooperativeExec>()
        || plan.downcast_ref().is_some_and(keeps_names_of_keys);
    is_known && plan.fetch().is_none() && has_unique_names(plan.children())
}

/// Whether a filter on a grouping's output, carried to its input's columns of the same names, drops only whole
/// groups that fail it. A float's two zeros are one group, which a filter might part.
fn keeps_names_of_keys(aggregate: &AggregateExec) -> bool {
    let (keys, input) = (aggregate.group_expr(), aggregate.input().schema());
    let is_same_or_new = |(key, name): &(Arc<dyn PhysicalExpr>, String)| {
        input.column_with_name(name).is_none_or(|(index, field)| {
            key.downcast_ref::<Column>().is_some_and(|column| column.index() == index)
                && !field.data_type().is_floating()
        })
    };
    keys.is_single()
        && aggregate.limit_options().is_none()
        && keys.expr().iter().all(is_same_or_new)
}

/// Whether no two columns of these plans, taken together, have the same name.
fn has_unique_names<'a>(plans: impl IntoIterator<Item = &'a PlanRef>) -> bool {
    let schemas = Vec::from_iter(plans.into_iter().map(|plan| plan.schema()));
    let mut seen = HashSet::new();
    schemas.iter().flat_map(|schema| schema.fields()).all(|field| seen.insert(field.name()))
}
