//! An aggregate of frames whose values do not fit in memory.
//!
//! `min` and `max` have a [method of their own](super::extremes). For a quantile, or an aggregate with `DISTINCT`:
//!
//! 1. The values are sorted, [ranked](super::ranked_values), and sorted back into their order.
//! 2. Two cursors follow the frame's edges. With `DISTINCT`, a value enters only if its previous equal is outside the
//!    frame, and leaves only if its next one is. So no set of values is needed.
//! 3. A count or a sum gives what enters and leaves to the same aggregate without `DISTINCT`.
//! 4. A quantile keeps the frame's [ranks](super::rank_set), finds those that decide it, and fetches their values.
//!    DataFusion's accumulator then gets those alone, so the result has its rounding.

use super::arguments::ArgumentFinder;
use super::cursor::{Arguments, Cursor};
use super::extremes::{Extreme, ExtremeFinder};
use super::framed::accumulator_for;
use super::frames::{Frames, SharedFrame};
use super::rank_set::RankSet;
use super::ranked_values::{NEXT_EQUAL, ORDINAL, PREVIOUS_EQUAL, RANK, VALUE, with_ranks};
use super::results::{ARRAY_ROWS, ResultWriter};
use crate::operators::aggregate::{Quantile, keeps_a_set, plain_form};
use crate::operators::sort::sort;
use crate::replacement::PartitionTask;
use crate::streams::{ArrayStream, BatchStream, batches, column_key, with_row_numbers};
use crate::workspace::{StoredRows, Workspace};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::SlidingAggregateWindowExpr;
use datafusion::physical_plan::WindowExpr;
use futures::{StreamExt, TryStreamExt};
use std::{ops::Range, sync::Arc};

/// One aggregate over the frames of one stored window partition.
pub struct LargeFrames {
    pub function: Arc<dyn WindowExpr>,
    pub aggregate: AggregateFunctionExpr,
    pub task: PartitionTask,
    pub workspace: Workspace,
    /// The window partition.
    pub rows: StoredRows,
}

impl LargeFrames {
    /// Whether [`results`](Self::results) can serve this aggregate.
    pub fn is_possible(&self) -> bool {
        let aggregate = &self.aggregate;
        // The extreme of a frame that only grows is one value.
        let slides = self.function.as_any().is::<SlidingAggregateWindowExpr>();
        (slides && Extreme::of(aggregate).is_some())
            || Quantile::of(aggregate).is_some()
            || keeps_a_set(aggregate)
    }

    pub async fn results(self, frames: Frames) -> Result<ArrayStream> {
        let schema = Arc::new(Schema::new(vec![Field::new("value", self.value_type()?, true)]));
        if let Some(extreme) = Extreme::of(&self.aggregate) {
            return self.extremes(extreme, frames, schema).await;
        }
        let numbered = with_row_numbers(self.values(schema.clone())?);
        let keys = [VALUE, ORDINAL].map(|column| column_key(&numbered.schema(), column));
        let sorted = sort(numbered, &keys, None, &self.workspace).await?;
        let mut ranked = with_ranks(sorted, self.aggregate.is_distinct());
        // Only a quantile fetches values by their rank.
        let mut quantile_and_values = None;
        if let Some(quantile) = Quantile::of(&self.aggregate) {
            let by_rank = self.workspace.store(ranked).await?;
            ranked = by_rank.read(&self.task);
            quantile_and_values = Some((quantile, by_rank));
        }
        let by_ordinal = sort(ranked, &keys[1..], None, &self.workspace).await?;
        let by_ordinal = self.workspace.store(by_ordinal).await?;

        let values = || {
            let columns = |it: RecordBatch| Arguments::of_all(it.columns().to_vec(), it.num_rows());
            Cursor::new(by_ordinal.read(&self.task).map_ok(columns).boxed())
        };
        let window = MovingFrame {
            start_row: self.row_cursor()?,
            end_row: self.row_cursor()?,
            leaving: values(),
            entering: values(),
            ordinals: 0..0,
            _values: by_ordinal,
        };
        match quantile_and_values {
            Some((quantile, by_rank)) => self.quantiles(quantile, frames, window, by_rank, schema),
            None => self.totals(frames, window, schema),
        }
    }

    fn value_type(&self) -> Result<DataType> {
        self.aggregate.expressions()[0].data_type(self.rows.schema())
    }

    /// The first argument, in the rows that pass the function's filter.
    fn values(&self, schema: SchemaRef) -> Result<BatchStream> {
        let finder = ArgumentFinder::new(self.function.clone())?;
        let own_schema = schema.clone();
        let values = self.rows.read(&self.task).map(move |batch| {
            Ok(match finder.arguments_by_row(&batch?)?.first() {
                Some(values) => RecordBatch::try_new(own_schema.clone(), vec![values.clone()])?,
                None => RecordBatch::new_empty(own_schema.clone()),
            })
        });
        Ok(batches(schema, values))
    }

    fn row_cursor(&self) -> Result<Cursor> {
        ArgumentFinder::new(self.function.clone()).map(|it| it.cursor(self.rows.read(&self.task)))
    }

    fn result_of_no_rows(&self) -> Result<ScalarValue> {
        self.aggregate.default_value(self.aggregate.field().data_type())
    }

    /// The least or the greatest value of each frame.
    async fn extremes(
        self,
        extreme: Extreme,
        mut frames: Frames,
        schema: SchemaRef,
    ) -> Result<ArrayStream> {
        let values = self.values(schema)?;
        let mut finder = ExtremeFinder::new(extreme, values, &self.task, &self.workspace).await?;
        let (mut start_row, mut end_row) = (self.row_cursor()?, self.row_cursor()?);
        let mut picked = self.row_cursor()?;
        let results = async_try_stream(move |output| async move {
            let mut results = ResultWriter::new(output);
            while let Some(SharedFrame { frame, row_count }) = frames.try_next().await? {
                let start = start_row.skip_to(frame.start).await?;
                let end = end_row.skip_to(frame.end).await?;
                let value = match finder.ordinal_in(start..end).await? {
                    Some(ordinal) => {
                        let (values, index) = picked.seek_counted(ordinal).await?;
                        ScalarValue::try_from_array(values, index)?
                    }
                    None => self.result_of_no_rows()?,
                };
                results.push(value, row_count).await?;
            }
            results.flush().await
        });
        Ok(results.boxed())
    }

    /// The count, sum or average of each frame's distinct values, as in step 3.
    fn totals(
        self,
        mut frames: Frames,
        mut window: MovingFrame,
        schema: SchemaRef,
    ) -> Result<ArrayStream> {
        let plain = plain_form(&self.aggregate, schema, None)?;
        let mut accumulator = accumulator_for(&*self.function, &plain)?;
        let results = async_try_stream(move |output| async move {
            let mut results = ResultWriter::new(output);
            while let Some(SharedFrame { frame, row_count }) = frames.try_next().await? {
                let apply = |change, columns: &[ArrayRef], offset, affects: &BooleanArray| {
                    let values = filter(&columns[VALUE].slice(offset, affects.len()), affects)?;
                    match change {
                        Change::Enters => accumulator.update_batch(&[values]),
                        Change::Leaves => accumulator.retract_batch(&[values]),
                    }
                };
                window.move_to(&frame, apply).await?;
                let value = if frame.is_empty() {
                    self.result_of_no_rows()
                } else {
                    accumulator.evaluate()
                };
                results.push(value?, row_count).await?;
            }
            results.flush().await
        });
        Ok(results.boxed())
    }

    /// The quantile of each frame, as in step 4. The values of many frames are fetched together.
    fn quantiles(
        self,
        quantile: Quantile,
        frames: Frames,
        mut window: MovingFrame,
        by_rank: StoredRows,
        schema: SchemaRef,
    ) -> Result<ArrayStream> {
        let mut in_frame = RankSet::new(by_rank);
        let mut frames = frames.chunks(ARRAY_ROWS);
        let results = async_try_stream(move |output| async move {
            let mut results = ResultWriter::new(output);
            while let Some(frames) = frames.next().await {
                let mut searches = Vec::new();
                let mut decisions = Vec::new();
                for frame in frames {
                    let SharedFrame { frame, row_count } = frame?;
                    let update = |change, columns: &[ArrayRef], offset, affects: &BooleanArray| {
                        update_ranks(&mut in_frame, change, columns, offset, affects);
                        Ok(())
                    };
                    window.move_to(&frame, update).await?;
                    let (positions, share) = quantile.among(in_frame.len());
                    let first = searches.len();
                    let search = |position| in_frame.nth(position, window.ordinals.clone());
                    searches.extend(positions.filter_map(search));
                    decisions.push(Decision { fetched: first..searches.len(), share, row_count });
                }
                let fetched = in_frame.fetch(searches).await?;
                for Decision { fetched: rows, share, row_count } in decisions {
                    let value = if rows.is_empty() {
                        self.result_of_no_rows()?
                    } else {
                        let plain = plain_form(&self.aggregate, schema.clone(), share)?;
                        let mut accumulator = plain.create_accumulator()?;
                        accumulator
                            .update_batch(&[fetched.column(VALUE).slice(rows.start, rows.len())])?;
                        accumulator.evaluate()?
                    };
                    results.push(value, row_count).await?;
                }
            }
            results.flush().await
        });
        Ok(results.boxed())
    }
}

/// Follows a change that [`MovingFrame::move_to`] reports. The first of some equals in the frame stands for them all.
fn update_ranks(
    in_frame: &mut RankSet,
    change: Change,
    columns: &[ArrayRef],
    offset: usize,
    has_no_equal: &BooleanArray,
) {
    let nulls = columns[VALUE].logical_nulls();
    let ranks = columns[RANK].as_primitive::<UInt64Type>();
    for (row, has_no_equal) in (offset..).zip(has_no_equal.values()) {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            continue;
        }
        let rank = ranks.value(row);
        match change {
            Change::Enters if has_no_equal => in_frame.insert(rank),
            Change::Enters => {}
            Change::Leaves => {
                in_frame.remove(rank);
                // Its next equal has the next rank, and takes its place.
                if !has_no_equal {
                    in_frame.insert(rank + 1);
                }
            }
        }
    }
}

/// What gives the quantile of one frame.
struct Decision {
    /// Which of the fetched values.
    fetched: Range<usize>,
    share: Option<f64>,
    /// How many rows have that frame.
    row_count: u64,
}

#[derive(Clone, Copy)]
enum Change {
    Enters,
    Leaves,
}

/// Tells which values enter and leave as the frame moves forwards.
struct MovingFrame {
    /// These turn the positions of rows into the ordinals of values.
    start_row: Cursor,
    end_row: Cursor,
    /// These read the ranked values.
    leaving: Cursor,
    entering: Cursor,
    /// Those of the values in the frame.
    ordinals: Range<u64>,
    /// Keeps what those read counted against the session's spill limit.
    _values: StoredRows,
}

impl MovingFrame {
    /// `apply` gets the columns of some ranked values, an offset, and which of those from there on the change affects.
    async fn move_to(
        &mut self,
        rows: &Range<u64>,
        mut apply: impl FnMut(Change, &[ArrayRef], usize, &BooleanArray) -> Result<()>,
    ) -> Result<()> {
        let start = self.start_row.skip_to(rows.start).await?;
        let end = self.end_row.skip_to(rows.end).await?.max(start);
        let old_end = self.ordinals.end;
        let leave = |columns: &[ArrayRef], offset, length| {
            let is_last = has_no_equal(&columns[NEXT_EQUAL], offset..offset + length, 0..old_end);
            apply(Change::Leaves, columns, offset, &is_last)
        };
        self.leaving.advance(start.min(old_end), leave).await?;
        // Any values between the two frames never enter.
        self.leaving.skip_to(start).await?;
        self.entering.skip_to(start).await?;
        let enter = |columns: &[ArrayRef], offset, length| {
            let is_first =
                has_no_equal(&columns[PREVIOUS_EQUAL], offset..offset + length, start..end);
            apply(Change::Enters, columns, offset, &is_first)
        };
        self.entering.advance(end, enter).await?;
        self.ordinals = start..end;
        Ok(())
    }
}

/// For each of `rows`, whether the equal that the column `equals` names is missing or outside `ordinals`.
fn has_no_equal(equals: &ArrayRef, rows: Range<usize>, ordinals: Range<u64>) -> BooleanArray {
    let equals = equals.as_primitive::<UInt64Type>();
    let has_none = |row| equals.is_null(row) || !ordinals.contains(&equals.value(row));
    Vec::from_iter(rows.map(has_none)).into()
}
