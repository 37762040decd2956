//! Giving a merged join's rows back the order of its probe side.
//!
//! A hash join keeps that order, and the planner moves sorts below it for that reason.

use super::room::Workspace;
use super::sort::{Order, sort};
use crate::stand_in::PlanRef;
use crate::streams::{BatchStream, with_column, without_column};
use datafusion::arrow::array::UInt64Array;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::error::Result;
use datafusion::physical_expr::{PhysicalSortExpr, expressions::Column};
use datafusion::physical_plan::ExecutionPlanProperties;
use std::sync::Arc;

const NUMBER: &str = "__forebay_probe_row";

/// Whether the rows may be in an order that something relies on. A plan stops declaring its order
/// once the keys are projected away, but must still keep it.
pub fn may_be_ordered(plan: &PlanRef) -> bool {
    let mut children = plan.children().into_iter().zip(plan.maintains_input_order());
    plan.output_ordering().is_some() || children.any(|(child, kept)| kept && may_be_ordered(child))
}

/// Adds a last column that numbers the rows.
pub fn number(input: BatchStream) -> BatchStream {
    let mut next = 0;
    with_column(input, Field::new(NUMBER, DataType::UInt64, false), move |rows| {
        let first = next;
        next += rows as u64;
        Arc::new(UInt64Array::from_iter_values(first..next))
    })
}

/// Sorts by the numbers, and removes them.
pub async fn restore(
    input: BatchStream,
    limit: Option<usize>,
    workspace: &Workspace,
) -> Result<BatchStream> {
    let at = input.schema().index_of(NUMBER)?;
    let key = [PhysicalSortExpr::new_default(Arc::new(Column::new(NUMBER, at)))];
    without_column(sort(input, Order::Total(&key), limit, workspace).await?, NUMBER)
}
