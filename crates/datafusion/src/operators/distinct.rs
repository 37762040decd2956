//! `DISTINCT` inside an aggregate, without a set of values that cannot spill.

use crate::stand_in::PlanRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::{Operator, WindowFrame};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::{BinaryExpr, CaseExpr, CastExpr, Column, lit};
use datafusion::physical_expr::window::StandardWindowExpr;
use datafusion::physical_expr::{PhysicalExpr, conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, create_udwf_window_expr};
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, InputOrderMode, StatisticsArgs, StatisticsContext,
};
use forebay::Account;
use std::sync::Arc;

type Value = Arc<dyn PhysicalExpr>;

/// What a value in a set is taken to cost.
const VALUE_BYTES: usize = 64;

/// A physical optimiser rule for `count`, `sum` and `avg` of `DISTINCT` values. It must run first,
/// and needs [`ForebayOperators`](crate::ForebayOperators) for the sorts that it brings.
///
/// DataFusion turns a lone one into a grouping, which spills. Beside another, or beside a plain
/// `count` or `avg`, it keeps a set of the values in memory. This rule numbers the rows within each
/// group and value instead, and aggregates the first of each. It leaves an aggregate alone if the
/// input is estimated to need under 1/8 of the limit, or has float or nested keys or values.
#[derive(Debug)]
pub struct ForebayDistinct {
    account: Account,
}

impl ForebayDistinct {
    /// A rule that plans for the limit of `account`.
    pub fn new(account: &Account) -> Self {
        Self { account: account.clone() }
    }

    fn rewrite(&self, plan: &PlanRef) -> Result<Option<PlanRef>> {
        let Some(last) = plan.downcast_ref::<AggregateExec>() else { return Ok(None) };
        let Some(first) = last.input().downcast_ref::<AggregateExec>() else { return Ok(None) };
        let sets = first.aggr_expr().iter().filter(|it| keeps_a_set(it)).count();
        let is_pair = *first.mode() == AggregateMode::Partial && first.group_expr().is_single();
        if !is_pair || sets == 0 || self.may_stay(first.input(), sets)? {
            return Ok(None);
        }
        let (mut input, groups) = (first.input().clone(), first.group_expr());
        let (mut aggregates, mut filters) =
            (first.aggr_expr().to_vec(), first.filter_expr().to_vec());
        for (aggregate, filter) in
            aggregates.iter_mut().zip(&mut filters).filter(|it| keeps_a_set(it.0))
        {
            // A value is not worked out for a row that the filter leaves out, since that may fail.
            let if_passing = |value| match filter.clone() {
                Some(test) => {
                    let value = without_runs(value, &input)?;
                    Ok(Arc::new(CaseExpr::try_new(None, vec![(test, value)], None)?) as _)
                }
                None => Ok(value),
            };
            let values = aggregate.expressions().into_iter().map(if_passing);
            let keys = [groups.input_exprs(), values.collect::<Result<_>>()?].concat();
            if !are_plain(&keys, &input)? {
                continue;
            }
            let is_first;
            (input, is_first) = number_rows(input, &keys)?;
            *filter = Some(conjunction(filter.take().into_iter().chain([is_first])));
            let plain = AggregateExprBuilder::new(
                Arc::new(aggregate.fun().clone()),
                aggregate.expressions(),
            );
            *aggregate = Arc::new(plain.schema(input.schema()).alias(aggregate.name()).build()?);
        }
        let schema = input.schema();
        let stage = |like: &AggregateExec, aggregates, input| {
            let groups = like.group_expr().clone();
            AggregateExec::try_new(
                *like.mode(),
                groups,
                aggregates,
                filters.clone(),
                input,
                schema.clone(),
            )
        };
        let first = stage(first, aggregates, input)?;
        let last = stage(last, first.aggr_expr().to_vec(), Arc::new(first))?;
        Ok((last.schema() == plan.schema()).then(|| Arc::new(last) as _))
    }

    fn may_stay(&self, input: &PlanRef, sets: usize) -> Result<bool> {
        let statistics = StatisticsContext::new().compute(&**input, &StatisticsArgs::new())?;
        let most = self.account.limit() / 8 / VALUE_BYTES / sets;
        let is_small = statistics.num_rows.get_value().is_some_and(|&rows| rows <= most);
        Ok(is_small || input.boundedness().is_unbounded())
    }
}

fn keeps_a_set(aggregate: &AggregateFunctionExpr) -> bool {
    // DataFusion refuses `DISTINCT` with several arguments, and so must we.
    aggregate.is_distinct()
        && aggregate.expressions().len() == 1
        && ["count", "sum", "avg"].contains(&aggregate.fun().name())
}

/// The same values, one for each row. `CASE` puts those of a run-end encoded array in wrong rows.
fn without_runs(value: Value, input: &PlanRef) -> Result<Value> {
    Ok(match value.data_type(&input.schema())? {
        DataType::RunEndEncoded(_, values) => {
            Arc::new(CastExpr::new(value, values.data_type().clone(), None))
        }
        _ => value,
    })
}

fn is_float(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_float(values),
        DataType::RunEndEncoded(_, values) => is_float(values.data_type()),
        other => other.is_floating(),
    }
}

/// Whether sorting brings together exactly the rows that an aggregate takes for equal.
fn are_plain(keys: &[Value], input: &PlanRef) -> Result<bool> {
    let types =
        keys.iter().map(|key| key.data_type(&input.schema())).collect::<Result<Vec<_>>>()?;
    Ok(!keys.iter().any(is_volatile) && !types.iter().any(|it| it.is_nested() || is_float(it)))
}

/// Adds each row's number among those with its keys, and gives the test that it is the first.
/// Later rules add the sort that this needs.
fn number_rows(input: PlanRef, keys: &[Value]) -> Result<(PlanRef, Value)> {
    let (schema, at) = (input.schema(), input.schema().fields().len());
    let name = format!("__forebay_row_number_{at}");
    let function = create_udwf_window_expr(&row_number_udwf(), &[], &schema, name.clone(), false)?;
    let mut unique = Vec::new();
    for key in keys {
        if !unique.contains(key) {
            unique.push(key.clone());
        }
    }
    let window =
        StandardWindowExpr::new(function, &unique, &[], Arc::new(WindowFrame::new(Some(true))));
    let numbered =
        BoundedWindowAggExec::try_new(vec![Arc::new(window)], input, InputOrderMode::Sorted, true)?;
    let is_first = BinaryExpr::new(Arc::new(Column::new(&name, at)), Operator::Eq, lit(1_u64));
    Ok((Arc::new(numbered), Arc::new(is_first)))
}

impl PhysicalOptimizerRule for ForebayDistinct {
    fn optimize(&self, plan: PlanRef, _: &ConfigOptions) -> Result<PlanRef> {
        let replace =
            |plan| Ok(self.rewrite(&plan)?.map_or(Transformed::no(plan), Transformed::yes));
        plan.transform_up(replace).data()
    }

    fn name(&self) -> &str {
        "forebay_distinct"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
