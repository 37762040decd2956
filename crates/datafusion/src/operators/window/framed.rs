//! Window functions over frames of any size, computed by cursors that follow the frame's edges.

use super::arguments::ArgumentFinder;
use super::cursor::{Arguments, Cursor};
use super::frames::{Frames, SharedFrame};
use super::results::ResultWriter;
use crate::streams::{ArrayStream, BatchStream};
use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::execution::{async_try_stream, memory_pool::MemoryReservation};
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::SlidingAggregateWindowExpr;
use datafusion::physical_plan::WindowExpr;
use futures::{StreamExt, TryStreamExt};
use std::sync::Arc;

/// An accumulator is measured at its first rows, and then after so many more, since that may take a pass over its values.
const ROWS_BETWEEN_MEASURES: usize = 8192;

/// An aggregate of each frame. Rows enter an accumulator at the frame's end, and are retracted at its start.
///
/// `reservation` is for the accumulator. That of `median` or `array_agg`, for one, keeps the frame's values.
pub fn aggregate(
    function: &Arc<dyn WindowExpr>,
    aggregate: &AggregateFunctionExpr,
    mut frames: Frames,
    read: impl Fn() -> BatchStream,
    reservation: MemoryReservation,
) -> Result<ArrayStream> {
    let mut accumulator = accumulator_for(&**function, aggregate)?;
    let of_no_rows = aggregate.default_value(aggregate.field().data_type())?;
    let cursor = || ArgumentFinder::new(function.clone()).map(|finder| finder.cursor(read()));
    let (mut leaving, mut entering) = (cursor()?, cursor()?);

    let results = async_try_stream(move |output| async move {
        let mut results = ResultWriter::new(output);
        let mut last_end = 0;
        let mut unmeasured_rows = ROWS_BETWEEN_MEASURES;
        while let Some(SharedFrame { frame, row_count }) = frames.try_next().await? {
            if frame.start >= last_end {
                // Nothing stays, so the rows between the two frames need never enter.
                let retract = |arrays: &[ArrayRef], offset, length| {
                    accumulator.retract_batch(&slices(arrays, offset, length))
                };
                leaving.advance(last_end, retract).await?;
                leaving.skip_to(frame.start).await?;
                entering.skip_to(frame.start).await?;
            }
            let update = |arrays: &[ArrayRef], offset, length| {
                accumulator.update_batch(&slices(arrays, offset, length))?;
                unmeasured_rows += length;
                if unmeasured_rows >= ROWS_BETWEEN_MEASURES {
                    unmeasured_rows = 0;
                    reservation.try_resize(accumulator.size())?;
                }
                Ok(())
            };
            entering.advance(frame.end, update).await?;
            let retract = |arrays: &[ArrayRef], offset, length| {
                accumulator.retract_batch(&slices(arrays, offset, length))
            };
            leaving.advance(frame.start, retract).await?;
            last_end = frame.end;
            let value =
                if frame.is_empty() { of_no_rows.clone() } else { accumulator.evaluate()? };
            results.push(value, row_count).await?;
        }
        results.flush().await
    });
    Ok(results.boxed())
}

/// An accumulator of `aggregate`, which can retract if rows can leave the frame of `function`.
pub fn accumulator_for(
    function: &dyn WindowExpr,
    aggregate: &AggregateFunctionExpr,
) -> Result<Box<dyn Accumulator>> {
    if function.as_any().is::<SlidingAggregateWindowExpr>() {
        aggregate.create_sliding_accumulator()
    } else {
        aggregate.create_accumulator()
    }
}

fn slices(arrays: &[ArrayRef], offset: usize, length: usize) -> Vec<ArrayRef> {
    arrays.iter().map(|array| array.slice(offset, length)).collect()
}

/// Which of a frame's rows gives a function's result.
#[derive(Clone)]
pub struct Pick {
    /// 1 is the first row that counts, and -1 the last.
    pub nth: i128,
    pub ignores_nulls: bool,
    /// The result if there is no such row.
    pub default: ScalarValue,
}

/// The value of one row of each frame.
pub fn pick(
    function: &Arc<dyn WindowExpr>,
    Pick { nth, ignores_nulls, default }: Pick,
    mut frames: Frames,
    read: impl Fn() -> BatchStream,
) -> ArrayStream {
    let cursor = || {
        let function = function.clone();
        Cursor::new(read().map(move |batch| values_in(&batch?, &*function, ignores_nulls)).boxed())
    };
    let (mut start, mut end, mut picked) = (cursor(), cursor(), cursor());

    let results = async_try_stream(move |output| async move {
        let mut results = ResultWriter::new(output);
        while let Some(SharedFrame { frame, row_count }) = frames.try_next().await? {
            // The frame, as ordinals among the rows that count.
            let counted = if ignores_nulls {
                start.skip_to(frame.start).await?..end.skip_to(frame.end).await?
            } else {
                frame
            };
            let ordinal = if nth > 0 {
                i128::from(counted.start) + nth - 1
            } else {
                i128::from(counted.end) + nth
            };
            let value = match u64::try_from(ordinal).ok().filter(|it| counted.contains(it)) {
                Some(ordinal) => {
                    let (array, index) = picked.seek_counted(ordinal).await?;
                    ScalarValue::try_from_array(array, index)?
                }
                None => default.clone(),
            };
            results.push(value, row_count).await?;
        }
        results.flush().await
    });
    results.boxed()
}

fn values_in(
    batch: &RecordBatch,
    function: &dyn WindowExpr,
    ignores_nulls: bool,
) -> Result<Arguments> {
    let values = function.expressions()[0].evaluate(batch)?.into_array(batch.num_rows())?;
    Ok(match values.nulls().filter(|_| ignores_nulls) {
        Some(nulls) => {
            let present = filter(&values, &BooleanArray::new(nulls.inner().clone(), None))?;
            Arguments::of_some(vec![present], nulls.iter())
        }
        None => Arguments::of_all(vec![values], batch.num_rows()),
    })
}
