//! Giving a merged join's rows back the order of its probe side.
//!
//! A hash join keeps that order, and the planner moves sorts below it for that reason.

use super::sort::{Order, sort};
use crate::stand_in::Plan;
use crate::streams::{Batches, assemble, batches};
use datafusion::arrow::array::UInt64Array;
use datafusion::arrow::datatypes::{DataType, Field, SchemaBuilder};
use datafusion::error::Result;
use datafusion::physical_expr::{PhysicalSortExpr, expressions::Column};
use datafusion::physical_plan::ExecutionPlanProperties;
use forebay::Account;
use futures::StreamExt;
use std::sync::Arc;

const NUMBER: &str = "__forebay_probe_row";

/// Whether the rows may be in an order that something relies on. A plan stops declaring its order
/// once the keys are projected away, but must still keep it.
pub fn may_be_ordered(plan: &Plan) -> bool {
    let mut children = plan.children().into_iter().zip(plan.maintains_input_order());
    plan.output_ordering().is_some() || children.any(|(child, kept)| kept && may_be_ordered(child))
}

/// Adds a last column that numbers the rows.
pub fn number(input: Batches) -> Batches {
    let mut schema = SchemaBuilder::from(&*input.schema());
    schema.push(Field::new(NUMBER, DataType::UInt64, false));
    let (schema, mut next) = (Arc::new(schema.finish()), 0);
    let output = schema.clone();
    let numbered = input.map(move |batch| {
        let (_, mut columns, rows) = batch?.into_parts();
        columns.push(Arc::new(UInt64Array::from_iter_values(next..next + rows as u64)));
        next += rows as u64;
        assemble(&schema, columns, rows)
    });
    batches(output, numbered)
}

/// Sorts by the numbers, and removes them.
pub async fn restore(input: Batches, limit: Option<usize>, account: &Account) -> Result<Batches> {
    let schema = input.schema();
    let at = schema.index_of(NUMBER)?;
    let key = [PhysicalSortExpr::new_default(Arc::new(Column::new(NUMBER, at)))];
    let sorted = sort(input, Order::Total(&key), limit, account).await?;
    let others: Vec<_> = (0..schema.fields().len()).filter(|&column| column != at).collect();
    Ok(batches(
        schema.project(&others)?.into(),
        sorted.map(move |batch| Ok(batch?.project(&others)?)),
    ))
}
