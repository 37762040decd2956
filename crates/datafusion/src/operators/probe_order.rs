//! Restores the order of a join's probe (right) side after a sort-merge join.
//!
//! A hash join emits rows in the order of its probe side, and the planner relies on that when it
//! moves a sort below the join. Merging emits them in the order of the keys instead. So the probe
//! rows are numbered before the merge, and its output is sorted by those numbers.
//!
//! That sort may spill, and block the thread on the disk.

use super::sort::{Order, sort};
use super::workspace::Workspace;
use crate::replacement::PlanRef;
use crate::streams::{BatchStream, with_column, without_column};
use datafusion::arrow::array::UInt64Array;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::error::Result;
use datafusion::physical_expr::{PhysicalSortExpr, expressions::Column};
use datafusion::physical_plan::ExecutionPlanProperties;
use std::sync::Arc;

const ROW_NUMBER_COLUMN: &str = "__forebay_probe_row";

/// Whether the rows of `plan` may be in an order that something relies on.
///
/// A plan stops declaring its order once the sort keys are projected away, but must still keep it.
/// So this also looks below every node that maintains the order of its input.
pub fn may_be_ordered(plan: &PlanRef) -> bool {
    let mut children = plan.children().into_iter().zip(plan.maintains_input_order());
    plan.output_ordering().is_some() || children.any(|(child, kept)| kept && may_be_ordered(child))
}

/// Adds a last column that numbers the rows.
pub fn number_rows(input: BatchStream) -> BatchStream {
    let mut next = 0;
    with_column(input, Field::new(ROW_NUMBER_COLUMN, DataType::UInt64, false), move |rows| {
        let first = next;
        next += rows as u64;
        Arc::new(UInt64Array::from_iter_values(first..next))
    })
}

/// Sorts by the column that [`number_rows`] added, keeps the first `limit` rows, and removes it.
pub async fn restore(
    input: BatchStream,
    limit: Option<usize>,
    workspace: &Workspace,
) -> Result<BatchStream> {
    let column_index = input.schema().index_of(ROW_NUMBER_COLUMN)?;
    let key =
        [PhysicalSortExpr::new_default(Arc::new(Column::new(ROW_NUMBER_COLUMN, column_index)))];
    without_column(sort(input, Order::Total(&key), limit, workspace).await?, ROW_NUMBER_COLUMN)
}
