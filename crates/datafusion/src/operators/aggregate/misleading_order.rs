//! Groupings that would draw a wrong conclusion from the order of their input.
//!
//! On sorted input DataFusion's operator emits a group as soon as it seems complete, and the planner takes the output
//! to be sorted too. Neither holds for grouping sets, which go over each batch again with other keys. Nor is a group
//! complete when a float key moves on from `-0.0` to `0.0`, which sort apart and group together. Such a grouping
//! is therefore run as if its input had no order, and its output is sorted as the rest of the plan expects.

use crate::operators::key_types::is_float;
use crate::operators::sort::sort;
use crate::replacement::{PartitionTask, Replacement};
use crate::stream_input::StreamInputExec;
use crate::streams::{BatchStream, deferred};
use crate::workspace::WorkspaceFactory;
use datafusion::error::Result;
use datafusion::logical_expr::Aggregate;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode, AggregateMode};
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, InputOrderMode, PlanProperties,
    replace_children_if_necessary,
};
use std::sync::Arc;

/// Whether `node` must run as an [`IgnoringOrder`].
pub fn is_misled_by_order(node: &AggregateExec) -> Result<bool> {
    let emits_early = *node.input_order_mode() != InputOrderMode::Linear;
    let group_by = node.group_expr();
    if group_by.groups().len() > 1 {
        let is_taken_for_sorted = node.properties().output_ordering().is_some();
        return Ok(node.mode().input_mode() == AggregateInputMode::Raw
            && (emits_early || is_taken_for_sorted));
    }
    if !emits_early || *node.mode() == AggregateMode::Partial {
        // A first stage may split a group, since a later one merges the pieces.
        return Ok(false);
    }
    // The planner takes a key that is constant below the first stage to stay so, but some sets make it null.
    let merges_sets = node.mode().input_mode() == AggregateInputMode::Partial
        && group_by.expr().iter().any(|(_, name)| name == Aggregate::INTERNAL_GROUPING_ID);
    let mut has_float_key = false;
    for (key, _) in group_by.expr() {
        has_float_key |= is_float(&key.data_type(&node.input().schema())?);
    }
    // The two zeros of a lone key are neighbours.
    Ok(merges_sets || (has_float_key && group_by.expr().len() > 1))
}

/// Runs in place of an `AggregateExec` that [is misled](is_misled_by_order).
#[derive(Debug)]
pub struct IgnoringOrder {
    pub workspaces: WorkspaceFactory,
    /// What would run in its place on input with no order, if not DataFusion's operator.
    pub unordered: Option<Box<dyn Replacement>>,
}

impl Replacement for IgnoringOrder {
    fn run(&self, task: PartitionTask) -> Result<BatchStream> {
        let node = task.node::<AggregateExec>();
        let rows = task.execute_input()?;
        let input = StreamInputExec::once(unordered_properties(node)?.into(), rows);
        let aggregates = node.aggr_expr().iter().map(expecting_no_order);
        let node = node.with_new_aggr_exprs(aggregates.collect::<Result<Vec<_>>>()?);
        let stock = replace_children_if_necessary(Arc::new(node), vec![input])?;
        let groups = match &self.unordered {
            Some(replacement) => replacement.run(PartitionTask { stock, ..task.clone() })?,
            None => stock.execute(task.partition, task.context.clone())?,
        };
        let Some(order) = task.stock.output_ordering().cloned() else { return Ok(groups) };
        let workspace = self.workspaces.open(&task)?;
        Ok(deferred(groups.schema(), async move { sort(groups, &order, None, &workspace).await }))
    }

    fn for_new_run(&self) -> Box<dyn Replacement> {
        let unordered = self.unordered.as_ref().map(|replacement| replacement.for_new_run());
        Box::new(Self { workspaces: self.workspaces.clone(), unordered })
    }
}

/// The properties of the node's input, less all that would make its keys seem sorted.
fn unordered_properties(node: &AggregateExec) -> Result<PlanProperties> {
    // The aggregates' own orders may agree only because some columns are equal or constant, so that is kept if it can be.
    let mut known = node.input().equivalence_properties().clone();
    known.clear_orderings();
    let (constant_keys, _) = known.find_longest_permutation(&node.group_expr().input_exprs())?;
    if !constant_keys.is_empty() {
        known = EquivalenceProperties::new(node.input().schema());
    }
    Ok(PlanProperties::clone(node.input().properties()).with_eq_properties(known))
}

/// The planner tells an aggregate with an `ORDER BY` not to sort if each group's rows come in that order. It
/// judges that by all the keys, and so wrongly for a set that leaves some out.
fn expecting_no_order(
    aggregate: &Arc<AggregateFunctionExpr>,
) -> Result<Arc<AggregateFunctionExpr>> {
    if aggregate.order_bys().is_empty() || !aggregate.order_sensitivity().is_beneficial() {
        return Ok(aggregate.clone());
    }
    let sorting = aggregate.clone().with_beneficial_ordering(false)?;
    Ok(sorting.map_or_else(|| aggregate.clone(), Arc::new))
}
