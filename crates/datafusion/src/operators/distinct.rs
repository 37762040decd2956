//! Rewrites aggregates that keep their values, so that they can spill.
//!
//! For `count`, `sum` and `avg` of `DISTINCT` values, DataFusion keeps a set of the values seen in each group, and that set must stay in memory. The
//! rule turns `count(DISTINCT v) … GROUP BY g` into the equivalent of:
//!
//! ```sql
//! SELECT count(v) FILTER (WHERE n = 1)
//! FROM (SELECT *, row_number() OVER (PARTITION BY g, v) AS n FROM …)
//! GROUP BY g
//! ```
//!
//! The window needs its input sorted by `g, v`. DataFusion's later rules add that sort, and
//! [`ForebayOperators`](crate::ForebayOperators) makes it one that spills.
//!
//! Any other aggregation that keeps values loses its partial stage, and that rule then has it computed
//! [one group at a time](super::aggregate).

use super::aggregate::keeps_values;
use super::key_types::is_float;
use crate::replacement::PlanRef;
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

type ExprRef = Arc<dyn PhysicalExpr>;

/// The estimated memory that one value takes in an aggregate's set.
const VALUE_BYTES: usize = 64;
/// An aggregate is left alone if its sets are estimated to need at most the limit divided by this.
const SMALL_SETS_DIVISOR: usize = 8;

/// A physical optimiser rule for aggregates that keep their values. It must run first,
/// and needs [`ForebayOperators`](crate::ForebayOperators) for the sorts that it brings.
///
/// DataFusion turns a lone `count`, `sum` or `avg` of `DISTINCT` values into a grouping, which spills. Beside another, or beside a plain
/// `count` or `avg`, it keeps a set of the values in memory. This rule numbers the rows within each
/// group and value instead, and aggregates the first of each. Under `ROLLUP` or `CUBE`, with float or
/// nested keys or values, and for `median`, `percentile_cont`, `array_agg` and `string_agg`, it has one
/// operator aggregate each whole group. It leaves an aggregate alone if the input is estimated to need under
/// 1/8 of the limit.
#[derive(Debug)]
pub struct ForebayDistinct {
    account: Account,
}

impl ForebayDistinct {
    /// A rule that plans for the limit of `account`.
    pub fn new(account: &Account) -> Self {
        Self { account: account.clone() }
    }

    /// Rewrites `plan` if it is the final stage of an aggregation that keeps many values.
    ///
    /// This rule runs first, so the final stage still sits directly on the partial one.
    fn rewrite(&self, plan: &PlanRef) -> Result<Option<PlanRef>> {
        let Some(final_stage) = plan.downcast_ref::<AggregateExec>() else { return Ok(None) };
        let Some(partial) = final_stage.input().downcast_ref::<AggregateExec>() else {
            return Ok(None);
        };
        let keepers = partial.aggr_expr().iter().filter(|it| keeps_values(it));
        let state_count = keepers.clone().count() * partial.group_expr().groups().len().max(1);
        if *partial.mode() != AggregateMode::Partial
            || state_count == 0
            || self.can_stay_unchanged(partial.input(), state_count)?
        {
            return Ok(None);
        }
        // `ROLLUP` and `CUBE` put a row in several groups, which one numbering cannot serve. And over the numbering's
        // sort, DataFusion may reverse an ordered aggregate in the first stage alone.
        let can_number = partial.group_expr().is_single()
            && keepers.clone().all(|it| keeps_a_set(it))
            && partial.aggr_expr().iter().all(|it| it.order_bys().is_empty());
        let rewritten = match can_number.then(|| Self::with_numbered_rows(final_stage, partial)) {
            Some(Ok(Some(numbered))) => numbered,
            Some(Err(error)) => return Err(error),
            Some(Ok(None)) | None => in_one_stage(final_stage, partial)?,
        };
        // The nodes above were planned for the old schema, so give up if it has changed.
        Ok((rewritten.schema() == plan.schema()).then(|| Arc::new(rewritten) as _))
    }

    /// `None` if sorting would not bring equal values together.
    fn with_numbered_rows(
        final_stage: &AggregateExec,
        partial: &AggregateExec,
    ) -> Result<Option<AggregateExec>> {
        let groups = partial.group_expr();
        let mut input = partial.input().clone();
        let mut aggregates = partial.aggr_expr().to_vec();
        let mut filters = partial.filter_expr().to_vec();
        for (aggregate, filter) in
            aggregates.iter_mut().zip(&mut filters).filter(|it| keeps_a_set(it.0))
        {
            // The sort key is `CASE WHEN filter THEN value END`. The value must not be evaluated
            // for a row that the aggregate's filter leaves out, since that may fail, as a division
            // by zero does.
            let if_passing = |value| match filter.clone() {
                Some(test) => {
                    let value = without_run_ends(value, &input)?;
                    Ok(Arc::new(CaseExpr::try_new(None, vec![(test, value)], None)?) as _)
                }
                None => Ok(value),
            };
            let values = aggregate.expressions().into_iter().map(if_passing);
            let keys = [groups.input_exprs(), values.collect::<Result<_>>()?].concat();
            if !sort_agrees_with_equality(&keys, &input)? {
                return Ok(None);
            }
            let is_first;
            (input, is_first) = number_rows(input, &keys)?;
            *filter = Some(conjunction(filter.take().into_iter().chain([is_first])));
            // The same aggregate without `DISTINCT`, since its filter passes each value once.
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
        let partial = stage(partial, aggregates, input)?;
        stage(final_stage, partial.aggr_expr().to_vec(), Arc::new(partial)).map(Some)
    }

    /// Whether to leave so many states of kept values as they are: they are estimated
    /// to be small, or the input never ends and so cannot be sorted.
    fn can_stay_unchanged(&self, input: &PlanRef, state_count: usize) -> Result<bool> {
        let statistics = StatisticsContext::new().compute(&**input, &StatisticsArgs::new())?;
        let max_rows = self.account.limit() / SMALL_SETS_DIVISOR / VALUE_BYTES / state_count;
        let is_small = statistics.num_rows.get_value().is_some_and(|&rows| rows <= max_rows);
        Ok(is_small || input.boundedness().is_unbounded())
    }
}

/// The same aggregation with no partial stage, so that one operator gets all the rows of each group.
fn in_one_stage(final_stage: &AggregateExec, partial: &AggregateExec) -> Result<AggregateExec> {
    let groups = partial.group_expr().clone();
    // The exchange would work out a key such as `random()` once, and the aggregate again.
    let can_partition = groups.is_single() && !groups.input_exprs().iter().any(is_volatile);
    let mode = match *final_stage.mode() == AggregateMode::FinalPartitioned && can_partition {
        true => AggregateMode::SinglePartitioned,
        false => AggregateMode::Single,
    };
    let (aggregates, filters) = (partial.aggr_expr().to_vec(), partial.filter_expr().to_vec());
    AggregateExec::try_new(
        mode,
        groups,
        aggregates,
        filters,
        partial.input().clone(),
        partial.input_schema(),
    )
}

/// Whether this is one of the distinct aggregates that the rule can rewrite.
fn keeps_a_set(aggregate: &AggregateFunctionExpr) -> bool {
    // DataFusion refuses `DISTINCT` with several arguments, and so must we.
    aggregate.is_distinct()
        && aggregate.expressions().len() == 1
        && ["count", "sum", "avg"].contains(&aggregate.fun().name())
}

/// Casts a run-end encoded expression to its plain values, and leaves any other as it is.
/// DataFusion's `CASE` puts the values of a run-end encoded array in the wrong rows.
fn without_run_ends(value: ExprRef, input: &PlanRef) -> Result<ExprRef> {
    Ok(match value.data_type(&input.schema())? {
        DataType::RunEndEncoded(_, values) => {
            Arc::new(CastExpr::new(value, values.data_type().clone(), None))
        }
        _ => value,
    })
}

/// Whether sorting by `keys` brings together exactly the rows that an aggregate takes for equal.
/// That cannot be relied on for floats, nested values, or expressions such as `random()`.
fn sort_agrees_with_equality(keys: &[ExprRef], input: &PlanRef) -> Result<bool> {
    let types =
        keys.iter().map(|key| key.data_type(&input.schema())).collect::<Result<Vec<_>>>()?;
    Ok(!keys.iter().any(is_volatile) && !types.iter().any(|it| it.is_nested() || is_float(it)))
}

/// Adds a column that numbers the rows within each run of equal `keys`. Returns the new plan, and a
/// condition that holds for the first row of each run.
fn number_rows(input: PlanRef, keys: &[ExprRef]) -> Result<(PlanRef, ExprRef)> {
    let schema = input.schema();
    let column_index = schema.fields().len();
    let name = format!("__forebay_row_number_{column_index}");
    let ignore_nulls = false;
    let function =
        create_udwf_window_expr(&row_number_udwf(), &[], &schema, name.clone(), ignore_nulls)?;
    let mut unique_keys = Vec::new();
    for key in keys {
        if !unique_keys.contains(key) {
            unique_keys.push(key.clone());
        }
    }
    // This is `ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW`, which needs no rows kept.
    let frame = Arc::new(WindowFrame::new(Some(true)));
    let window = StandardWindowExpr::new(function, &unique_keys, &[], frame);
    let can_repartition = true;
    let numbered = BoundedWindowAggExec::try_new(
        vec![Arc::new(window)],
        input,
        InputOrderMode::Sorted,
        can_repartition,
    )?;
    let is_first =
        BinaryExpr::new(Arc::new(Column::new(&name, column_index)), Operator::Eq, lit(1_u64));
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
