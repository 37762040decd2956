//! One aggregate of a query, applied to rows that are in memory.

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::common::{ScalarValue, cast::as_boolean_array};
use datafusion::error::Result;
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::percentile_cont::percentile_cont_udaf;
use datafusion::functions_aggregate::{median::median_udaf, string_agg::string_agg_udaf};
use datafusion::logical_expr::{AggregateUDF, GroupsAccumulator};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExpr};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::AggregateExec;
use std::{any::Any, iter::repeat_n, ops::Range, sync::Arc};

/// Whether it is one of these functions of DataFusion's, and not a user's of the same name.
pub fn is_any_of<const N: usize>(
    aggregate: &AggregateFunctionExpr,
    functions: [Arc<AggregateUDF>; N],
) -> bool {
    // By type, since the planner changes a function when it finds the input in that function's order.
    let type_of = |function: &AggregateUDF| (&**function.inner() as &dyn Any).type_id();
    functions.iter().any(|function| type_of(function) == type_of(aggregate.fun()))
}

/// Whether its state grows with its rows.
pub fn keeps_values(aggregate: &AggregateFunctionExpr) -> bool {
    is_any_of(
        aggregate,
        [array_agg_udaf(), string_agg_udaf(), median_udaf(), percentile_cont_udaf()],
    ) || (aggregate.is_distinct() && !is_any_of(aggregate, [min_udaf(), max_udaf()]))
}

/// An aggregate with its `FILTER` clause.
#[derive(Clone)]
pub struct AggregateCall {
    pub aggregate: Arc<AggregateFunctionExpr>,
    filter: Option<Arc<dyn PhysicalExpr>>,
}

impl AggregateCall {
    pub fn all_of(node: &AggregateExec) -> Result<Vec<Self>> {
        let calls = node.aggr_expr().iter().zip(node.filter_expr()).map(|(aggregate, filter)| {
            Ok(Self { aggregate: without_needless_order(aggregate, node)?, filter: filter.clone() })
        });
        calls.collect()
    }

    /// Which rows pass the filter, if there is one.
    fn passing(&self, rows: &RecordBatch) -> Result<Option<BooleanArray>> {
        let Some(filter) = &self.filter else { return Ok(None) };
        let passes = filter.evaluate(rows)?.into_array(rows.num_rows())?;
        Ok(Some(as_boolean_array(&passes)?.clone()))
    }

    /// What its accumulator is given for the rows that pass. The arguments of other rows are not worked
    /// out, since that may fail, as a division by zero does.
    pub fn arguments_in(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.arguments_of_passing(rows, self.passing(rows)?.as_ref())
    }

    fn arguments_of_passing(
        &self,
        rows: &RecordBatch,
        passing: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let filtered = passing.map(|passing| filter_record_batch(rows, passing)).transpose()?;
        let rows = filtered.as_ref().unwrap_or(rows);
        let order = self.aggregate.order_bys().iter().map(|key| key.expr.clone());
        let arguments = self.aggregate.expressions().into_iter().chain(order);
        arguments.map(|argument| argument.evaluate(rows)?.into_array(rows.num_rows())).collect()
    }

    pub fn aggregate_one_group(&self, batches: &[RecordBatch]) -> Result<ScalarValue> {
        let mut accumulator = self.aggregate.create_accumulator()?;
        for batch in batches {
            accumulator.update_batch(&self.arguments_in(batch)?)?;
        }
        accumulator.evaluate()
    }

    /// As [`arguments_in`](Self::arguments_in), for [`accumulate_runs`](Self::accumulate_runs).
    pub fn grouped_arguments_in(&self, rows: &RecordBatch) -> Result<GroupedArguments> {
        let passing = self.passing(rows)?;
        let values = self.arguments_of_passing(rows, passing.as_ref())?;
        Ok(GroupedArguments { values, passing })
    }

    /// Returns an accumulator with a group for each of `runs`, which are adjacent and together are the rows of `arguments`.
    pub fn accumulate_runs(
        &self,
        GroupedArguments { values, passing }: &GroupedArguments,
        runs: &[Range<usize>],
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let aggregate = self.aggregate.clone();
        let mut accumulator: Box<dyn GroupsAccumulator> =
            match aggregate.groups_accumulator_supported() {
                true => aggregate.create_groups_accumulator()?,
                false => {
                    Box::new(GroupsAccumulatorAdapter::new(move || aggregate.create_accumulator()))
                }
            };
        let passes = |row| passing.as_ref().is_none_or(|it| it.is_valid(row) && it.value(row));
        let group_of_each_row =
            runs.iter().enumerate().flat_map(|(group, run)| repeat_n(group, run.len()));
        let passing_groups = group_of_each_row.enumerate().filter(|&(row, _)| passes(row));
        let groups = Vec::from_iter(passing_groups.map(|(_, group)| group));
        // An accumulator that is given no filter takes every group to have a row, and so would give a sum of
        // zero, and not null, for one whose rows have all been left out.
        let keep_all = passing.as_ref().map(|_| BooleanArray::from(vec![true; groups.len()]));
        accumulator.update_batch(values, &groups, keep_all.as_ref(), runs.len())?;
        Ok(accumulator)
    }
}

/// An aggregate's arguments for the rows of a batch that pass its filter.
pub struct GroupedArguments {
    values: Vec<ArrayRef>,
    /// Which rows those are, if there is a filter.
    passing: Option<BooleanArray>,
}

/// Drops the `ORDER BY` of an aggregate that only collects its values, if the input is in that order.
/// DataFusion's accumulators are many times faster without one.
fn without_needless_order(
    aggregate: &Arc<AggregateFunctionExpr>,
    node: &AggregateExec,
) -> Result<Arc<AggregateFunctionExpr>> {
    let is_needless = is_any_of(aggregate, [array_agg_udaf(), string_agg_udaf()])
        && !(aggregate.is_distinct()
            || aggregate.is_reversed()
            || aggregate.order_bys().is_empty())
        && node
            .input()
            .equivalence_properties()
            .ordering_satisfy(aggregate.order_bys().to_vec())?;
    if !is_needless {
        return Ok(aggregate.clone());
    }
    let unordered =
        AggregateExprBuilder::new(Arc::new(aggregate.fun().clone()), aggregate.expressions())
            .schema(node.input().schema())
            .alias(aggregate.name())
            .with_ignore_nulls(aggregate.ignore_nulls());
    unordered.build().map(Arc::new)
}
