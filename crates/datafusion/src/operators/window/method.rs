//! Chooses how a window function is computed without having its partition in memory.

use super::framed::Pick;
use super::frames::{UNBOUNDED, steps};
use crate::operators::aggregate::{Quantile, keeps_a_set};
use crate::operators::key_types::is_flat;
use crate::streams::constant_of;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::functions_window::lead_lag::{lag_udwf, lead_udwf};
use datafusion::functions_window::nth_value::{first_value_udwf, last_value_udwf, nth_value_udwf};
use datafusion::functions_window::{
    cume_dist::cume_dist_udwf, ntile::ntile_udwf, rank::percent_rank_udwf,
};
use datafusion::logical_expr::{ReversedUDAF, WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr,
};
use datafusion::physical_plan::{WindowExpr, windows::WindowUDFExpr};
use std::sync::Arc;

/// Rows within so many of the current one take no more memory than a batch does.
const NEAR_ROWS: i128 = 8192;

pub enum Method {
    /// It needs only the rows near the current one, and is computed as they go by.
    InPassing,
    /// An aggregate of all the rows.
    Total(Box<AggregateFunctionExpr>),
    /// An aggregate of each frame.
    Aggregate(Box<AggregateFunctionExpr>),
    /// An aggregate whose frame ends with the partition. This is its mirror image, which is computed from the
    /// last row to the first and so has nothing to retract.
    Backward(Arc<dyn WindowExpr>, Box<Self>),
    /// `first_value`, `last_value` or `nth_value`.
    Pick(Pick),
    /// `lead`, which picks among the rows after the current one, or `lag`, which picks among those before.
    Shift(Pick),
    Tiles(u64),
    PercentRank,
    CumulativeDistribution,
    /// It takes all its arguments at once, as a function of the user's may.
    Whole,
}

impl Method {
    /// For a function of rows with the schema `input`.
    pub fn of(function: &Arc<dyn WindowExpr>, input: &Schema) -> Self {
        let any = function.as_any();
        let plain = any.downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr);
        let sliding = any.downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr);
        if let Some(aggregate) = plain.or(sliding) {
            return Self::of_aggregate(function, aggregate, input);
        }
        let standard = any.downcast_ref().map(StandardWindowExpr::get_standard_func_expr);
        let call = standard.and_then(|it| it.as_any().downcast_ref());
        let otherwise = if function.uses_bounded_memory() { Self::InPassing } else { Self::Whole };
        call.and_then(|call| Self::of_built_in(function, call)).unwrap_or(otherwise)
    }

    fn of_aggregate(
        function: &Arc<dyn WindowExpr>,
        aggregate: &AggregateFunctionExpr,
        input: &Schema,
    ) -> Self {
        let frame = function.get_window_frame();
        // With no order, all rows are peers of the current one.
        let ends_with_partition = frame.end_bound.is_unbounded()
            || (frame.end_bound == WindowFrameBound::CurrentRow
                && frame.units == WindowFrameUnits::Range
                && function.order_by().is_empty());
        if frame.start_bound.is_unbounded() && ends_with_partition {
            let is_total = function.as_any().is::<PlainAggregateWindowExpr>()
                && aggregate.order_bys().is_empty();
            return if is_total { Self::Total(Box::new(aggregate.clone())) } else { Self::Whole };
        }
        // DataFusion's operator would keep all the values of a growing frame, and charge nothing.
        let grows = frame.start_bound.is_unbounded()
            && (keeps_a_set(aggregate) || Quantile::of(aggregate).is_some());
        if has_near_edges(frame) && !grows {
            return Self::InPassing;
        }
        if frame.end_bound.is_unbounded()
            && matches!(aggregate.fun().reverse_udf(), ReversedUDAF::Identical)
            && has_exact_mirror(&**function, input)
            && let Some(mirrored) = function.get_reverse_expr()
        {
            let method = Self::of(&mirrored, input);
            return Self::Backward(mirrored, Box::new(method));
        }
        Self::Aggregate(Box::new(aggregate.clone()))
    }

    /// `None` for the ranks that need no other row, and for a function that is not DataFusion's.
    fn of_built_in(function: &Arc<dyn WindowExpr>, call: &WindowUDFExpr) -> Option<Self> {
        let definition = call.fun();
        let integer = |at: usize| match constant_of(call.args().get(at)?, &DataType::Int64)? {
            ScalarValue::Int64(value) => value.map(i128::from),
            _ => None,
        };
        if *definition == ntile_udwf() {
            return integer(0)?.try_into().ok().filter(|&tiles| tiles > 0).map(Self::Tiles);
        } else if *definition == percent_rank_udwf() {
            return Some(Self::PercentRank);
        } else if *definition == cume_dist_udwf() {
            return Some(Self::CumulativeDistribution);
        }

        let Modifiers { is_reversed, ignores_nulls } = Modifiers::of(call)?;
        let direction = if is_reversed { -1 } else { 1 };
        let field = function.field().ok()?;
        let null = ScalarValue::try_from(field.data_type()).ok()?;
        if *definition == lead_udwf() || *definition == lag_udwf() {
            let distance = if call.args().len() > 1 { integer(1)? } else { 1 };
            let nth = distance * if *definition == lead_udwf() { direction } else { -direction };
            // DataFusion's state for that starts with an empty array of results, which it cannot make of runs.
            let has_runs = matches!(field.data_type(), DataType::RunEndEncoded(..));
            if nth == 0 || (!ignores_nulls && !has_runs && nth.abs() <= NEAR_ROWS) {
                return Some(Self::InPassing);
            }
            let default = call.args().get(2).map(|it| constant_of(it, field.data_type()));
            let default = default.unwrap_or(Some(null))?;
            return Some(Self::Shift(Pick { nth, ignores_nulls, default }));
        }

        // Reversing `first_value` makes it `last_value`, so only `nth_value` has a direction.
        let nth = if *definition == first_value_udwf() {
            1
        } else if *definition == last_value_udwf() {
            -1
        } else if *definition == nth_value_udwf() {
            integer(1)? * direction
        } else {
            return None;
        };
        let frame = function.get_window_frame();
        // DataFusion lets go of the early rows of a growing frame once it knows which one it picks.
        let keeps_early_rows = frame.start_bound.is_unbounded()
            && (ignores_nulls || nth == 0 || nth.abs() > NEAR_ROWS);
        Some(if has_near_edges(frame) && !keeps_early_rows {
            Self::InPassing
        } else {
            Self::Pick(Pick { nth, ignores_nulls, default: null })
        })
    }
}

/// Whether an aggregate whose frame ends with the partition gives the same results from the last row to the first.
fn has_exact_mirror(function: &dyn WindowExpr, input: &Schema) -> bool {
    // DataFusion has no total order for nested values, and not every accumulator takes them, or runs.
    let has_flat_type = |expression: &Arc<dyn PhysicalExpr>| {
        expression.data_type(input).is_ok_and(|it| is_flat(&it))
    };
    let frame = function.get_window_frame();
    // Moving a key does not always keep the order: it can overflow, or meet a month's end or a change of the clocks.
    let moves_keys =
        frame.units == WindowFrameUnits::Range && frame.start_bound != WindowFrameBound::CurrentRow;
    !moves_keys
        && function.expressions().iter().all(has_flat_type)
        && function.order_by().iter().all(|key| has_flat_type(&key.expr))
}

/// Whether a frame ends near the current row, and starts near it or with the partition.
fn has_near_edges(frame: &WindowFrame) -> bool {
    frame.units == WindowFrameUnits::Rows
        && steps(&frame.start_bound).is_ok_and(|it| it == -UNBOUNDED || it.abs() <= NEAR_ROWS)
        && steps(&frame.end_bound).is_ok_and(|it| it.abs() <= NEAR_ROWS)
}

struct Modifiers {
    /// Whether the optimiser has turned the function round, to run on rows in the opposite order.
    is_reversed: bool,
    ignores_nulls: bool,
}

impl Modifiers {
    /// DataFusion has no accessors for these. They are the last fields that `Debug` shows, so nothing
    /// in a query can be taken for them.
    fn of(call: &WindowUDFExpr) -> Option<Self> {
        let shown = format!("{call:?}");
        let (rest, ignores_nulls) = shown.strip_suffix(" }")?.rsplit_once(", ignore_nulls: ")?;
        let (_, is_reversed) = rest.rsplit_once(", is_reversed: ")?;
        Some(Self {
            is_reversed: is_reversed.parse().ok()?,
            ignores_nulls: ignores_nulls.parse().ok()?,
        })
    }
}
