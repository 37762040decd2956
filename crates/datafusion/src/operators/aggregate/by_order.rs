//! The aggregates that keep their values, and need not if those come sorted.

use super::function::is_any_of;
use crate::streams::{column_key, constant_of};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions_aggregate::percentile_cont::percentile_cont_udaf;
use datafusion::functions_aggregate::{
    average::avg_udaf, bit_and_or_xor::bit_xor_udaf, count::count_udaf, median::median_udaf,
    sum::sum_udaf,
};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::lit;
use std::{iter, ops::RangeInclusive, sync::Arc};

/// An aggregate that follows from the values at one or two positions in their order.
#[derive(Clone, Copy)]
pub enum Quantile {
    Median,
    /// From 0 to 1, in ascending order.
    Percentile(f64),
}

impl Quantile {
    /// A median or a percentile.
    pub fn of(aggregate: &AggregateFunctionExpr) -> Option<Self> {
        if is_any_of(aggregate, [median_udaf()]) {
            return Some(Self::Median);
        }
        let share = aggregate.expressions().get(1).cloned();
        let share = share.filter(|_| is_any_of(aggregate, [percentile_cont_udaf()]))?;
        let ScalarValue::Float64(Some(share)) = constant_of(&share, &DataType::Float64)? else {
            return None;
        };
        let is_descending = aggregate.order_bys().first().is_some_and(|key| key.options.descending);
        Some(Self::Percentile(if is_descending { 1.0 - share } else { share }))
    }

    /// The positions that decide it among `count` values. For a percentile, also the one to take of those alone.
    pub fn among(self, count: u64) -> (RangeInclusive<u64>, Option<f64>) {
        let last = count.saturating_sub(1);
        match self {
            Self::Median => (last / 2..=count / 2, None),
            Self::Percentile(share) => {
                let position = share * last as f64;
                (position.floor() as u64..=position.ceil() as u64, Some(position.fract()))
            }
        }
    }
}

/// Whether it is a `DISTINCT` aggregate whose state would be small without that word.
pub fn keeps_a_set(aggregate: &AggregateFunctionExpr) -> bool {
    aggregate.is_distinct()
        && aggregate.expressions().len() == 1
        && is_any_of(aggregate, [count_udaf(), sum_udaf(), avg_udaf(), bit_xor_udaf()])
}

/// The same function of the first column of `schema`, with no `DISTINCT` and no order. A percentile needs its `share`.
pub fn plain_form(
    aggregate: &AggregateFunctionExpr,
    schema: SchemaRef,
    share: Option<f64>,
) -> Result<AggregateFunctionExpr> {
    let arguments = iter::once(column_key(&schema, 0).expr).chain(share.map(lit)).collect();
    let plain = AggregateExprBuilder::new(Arc::new(aggregate.fun().clone()), arguments);
    plain.schema(schema).alias(aggregate.name()).build()
}
