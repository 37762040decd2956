//! The results of window functions over one window partition whose rows are stored.
//!
//! Each function has a [`Method`], which reads the rows by itself and gives its results in their order.

use super::arguments::ArgumentFinder;
use super::ranks;
use crate::operators::aggregate::aggregate_large_group;
use crate::operators::sort::sort;
use crate::operators::stream_input::StreamInputExec;
use crate::operators::workspace::{StoredRows, Workspace};
use crate::replacement::PartitionTask;
use crate::streams::{ArrayStream, BatchStream, batches, constant_of, with_row_numbers};
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::{SortOptions, concat};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::functions_window::cume_dist::cume_dist_udwf;
use datafusion::functions_window::{ntile::ntile_udwf, rank::percent_rank_udwf};
use datafusion::logical_expr::{ReversedUDAF, WindowFrame};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr,
};
use datafusion::physical_expr::{PhysicalSortExpr, expressions::Column};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowUDFExpr};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode, WindowExpr};
use futures::{StreamExt, TryStreamExt, future::ready, stream};
use std::sync::Arc;

/// How a function is computed without having its partition in memory.
pub enum Method {
    /// An aggregate of all the rows.
    Total(Box<AggregateFunctionExpr>),
    Tiles(u64),
    PercentRank,
    CumulativeDistribution,
    /// Its frame ends near each row, so DataFusion can compute it as the rows go by.
    Forward,
    /// Its frame ends with the partition. This is its mirror image, which can be computed in that way
    /// from the last row to the first.
    Backward(Arc<dyn WindowExpr>),
    /// Its frame is the whole partition. This is the same function of the rows so far, whose last result
    /// is that of every row.
    LastResultOf(Arc<dyn WindowExpr>),
}

impl Method {
    /// `None` for a function that needs all its rows at once, as one of the user's may.
    pub fn of(function: &Arc<dyn WindowExpr>) -> Option<Self> {
        if function.uses_bounded_memory() {
            return Some(Self::Forward);
        }
        let frame = function.get_window_frame();
        let covers_partition = frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
        let backward = || {
            function.get_reverse_expr().filter(|it| it.uses_bounded_memory()).map(Self::Backward)
        };

        let any = function.as_any();
        let plain = any.downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr);
        let sliding = any.downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr);
        if let Some(aggregate) = plain.or(sliding) {
            if covers_partition {
                let is_total = plain.is_some() && aggregate.order_bys().is_empty();
                return is_total.then(|| Self::Total(Box::new(aggregate.clone())));
            }
            let ignores_order = matches!(aggregate.fun().reverse_udf(), ReversedUDAF::Identical);
            return backward().filter(|_| ignores_order);
        }

        let standard = any.downcast_ref::<StandardWindowExpr>()?.get_standard_func_expr();
        let definition = standard.as_any().downcast_ref::<WindowUDFExpr>()?.fun();
        if *definition == ntile_udwf() {
            let tiles = constant_of(function.expressions().first()?, &DataType::UInt64)?;
            let ScalarValue::UInt64(Some(tiles @ 1..)) = tiles else { return None };
            Some(Self::Tiles(tiles))
        } else if *definition == percent_rank_udwf() {
            Some(Self::PercentRank)
        } else if *definition == cume_dist_udwf() {
            Some(Self::CumulativeDistribution)
        } else if covers_partition {
            let rows_so_far = Arc::new(WindowFrame::new(Some(true)));
            let running =
                StandardWindowExpr::new(standard.clone(), &[], function.order_by(), rows_so_far);
            running.uses_bounded_memory().then(|| Self::LastResultOf(Arc::new(running)))
        } else {
            backward()
        }
    }
}

pub struct StoredWindow<'a> {
    pub task: &'a PartitionTask,
    pub workspace: &'a Workspace,
    pub rows: &'a StoredRows,
}

impl StoredWindow<'_> {
    pub async fn results(
        &self,
        function: &Arc<dyn WindowExpr>,
        method: &Method,
    ) -> Result<ResultColumn> {
        let rows = self.rows.read(self.task);
        let count = self.rows.count();
        let order = function.order_by().to_vec();
        let arrays = match method {
            Method::Total(aggregate) => {
                let finder = ArgumentFinder::new(function.clone())?;
                let arguments =
                    rows.try_filter_map(move |batch| ready(finder.arguments_in(&batch)));
                let total =
                    aggregate_large_group(aggregate, arguments.boxed(), self.task, self.workspace);
                return total.await.map(ResultColumn::Constant);
            }
            Method::LastResultOf(running) => {
                let results = last_column(self.compute_in_passing(running, rows)?);
                let last = results.try_fold(None, |earlier, array| {
                    ready(Ok(if array.is_empty() { earlier } else { Some(array) }))
                });
                let last = last.await?.ok_or_else(too_few_results)?;
                return ScalarValue::try_from_array(&last, last.len() - 1)
                    .map(ResultColumn::Constant);
            }
            Method::Tiles(tiles) => ranks::tiles(count, *tiles),
            Method::PercentRank => ranks::for_each_peer_group(rows, order, move |peers| {
                peers.start as f64 / (count as f64 - 1.0).max(1.0)
            }),
            Method::CumulativeDistribution => {
                ranks::for_each_peer_group(rows, order, move |peers| {
                    peers.end as f64 / count as f64
                })
            }
            Method::Forward => last_column(self.compute_in_passing(function, rows)?),
            Method::Backward(mirrored) => {
                let number_column = rows.schema().fields().len();
                let backward = self.sort_by(with_row_numbers(rows), number_column, true).await?;
                let results = self.compute_in_passing(mirrored, backward)?;
                let kept = [number_column, number_column + 1];
                let schema = Arc::new(results.schema().project(&kept)?);
                let results = batches(schema, results.map(move |batch| Ok(batch?.project(&kept)?)));
                last_column(self.sort_by(results, 0, false).await?)
            }
        };
        Ok(ResultColumn::Streamed { arrays, unread: None })
    }

    /// The rows with a last column of results, from DataFusion's operator for frames that end near each row.
    fn compute_in_passing(
        &self,
        function: &Arc<dyn WindowExpr>,
        rows: BatchStream,
    ) -> Result<BatchStream> {
        // The rows declare no order, so the operator must find for itself that their keys are all equal.
        let has_keys = !function.partition_by().is_empty();
        let mode = if has_keys { InputOrderMode::Linear } else { InputOrderMode::Sorted };
        let can_repartition = false;
        BoundedWindowAggExec::try_new(
            vec![function.clone()],
            StreamInputExec::of(rows),
            mode,
            can_repartition,
        )?
        .execute(0, self.task.context.clone())
    }

    async fn sort_by(
        &self,
        rows: BatchStream,
        column: usize,
        descending: bool,
    ) -> Result<BatchStream> {
        let column = Arc::new(Column::new(rows.schema().field(column).name(), column));
        let key = PhysicalSortExpr::new(column, SortOptions { descending, nulls_first: false });
        sort(rows, &[key], None, self.workspace).await
    }
}

fn last_column(rows: BatchStream) -> ArrayStream {
    rows.map_ok(|batch| batch.column(batch.num_columns() - 1).clone()).boxed()
}

fn too_few_results() -> datafusion::error::DataFusionError {
    internal_datafusion_err!("a window function gave fewer results than it had rows")
}

/// One function's results, in the order of the rows.
pub enum ResultColumn {
    Constant(ScalarValue),
    Streamed { arrays: ArrayStream, unread: Option<ArrayRef> },
}

impl ResultColumn {
    /// The results of the next rows, of which there must be at least one.
    pub async fn take(&mut self, mut rows: usize) -> Result<ArrayRef> {
        let (arrays, unread) = match self {
            Self::Constant(value) => return value.to_array_of_size(rows),
            Self::Streamed { arrays, unread } => (arrays, unread),
        };
        let mut parts = Vec::new();
        while rows > 0 {
            let mut next = stream::iter(unread.take().map(Ok)).chain(&mut *arrays);
            let array = next.try_next().await?.ok_or_else(too_few_results)?;
            let taken = rows.min(array.len());
            parts.push(array.slice(0, taken));
            *unread = (taken < array.len()).then(|| array.slice(taken, array.len() - taken));
            rows -= taken;
        }
        Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }
}
