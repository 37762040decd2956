//! Restores the order of a join's probe (right) side after the join has spilled.
//!
//! A hash join emits rows in the order of its probe side, and the planner relies on that when it
//! moves a sort below the join. One that spills emits them partition by partition instead. So the probe
//! rows are numbered before the join, and its output is sorted by those numbers.

use crate::operators::sort::sort;
use crate::replacement::PlanRef;
use crate::streams::{BatchStream, without_last_column};
use crate::workspace::Workspace;
use datafusion::error::Result;
use datafusion::physical_expr::{PhysicalSortExpr, expressions::Column};
use datafusion::physical_plan::ExecutionPlanProperties;
use std::sync::Arc;

/// Whether the rows of `plan` may be in an order that something relies on.
///
/// A plan stops declaring its order once the sort keys are projected away, but must still keep it.
/// So this also looks below every node that maintains the order of its input.
pub fn may_be_ordered(plan: &PlanRef) -> bool {
    let mut children = plan.children().into_iter().zip(plan.maintains_input_order());
    plan.output_ordering().is_some() || children.any(|(child, kept)| kept && may_be_ordered(child))
}

/// Sorts by the last column, which has the probe rows' numbers, keeps the first `limit` rows, and removes it.
pub async fn restore(
    input: BatchStream,
    limit: Option<usize>,
    workspace: &Workspace,
) -> Result<BatchStream> {
    let schema = input.schema();
    let last = schema.fields().len() - 1;
    let key = PhysicalSortExpr::new_default(Arc::new(Column::new(schema.field(last).name(), last)));
    without_last_column(sort(input, &[key], limit, workspace).await?)
}
