//! The results of window functions over one window partition whose rows are stored.
//!
//! Each function's [`Method`] reads the rows by itself, and gives its results in their order.

use super::arguments::ArgumentFinder;
use super::frames::{UNBOUNDED, frames, peer_groups, row_frames};
use super::in_passing::InPassing;
use super::large_frames::LargeFrames;
use super::method::Method;
use super::results::ResultWriter;
use super::{framed, ranks, whole};
use crate::operators::aggregate::aggregate_large_group;
use crate::operators::sort::sort;
use crate::replacement::PartitionTask;
use crate::streams::{
    ArrayStream, BatchStream, batches, column_key, with_row_numbers, without_last_column,
};
use crate::workspace::{StoredRows, Workspace};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{async_try_stream, memory_pool::MemoryConsumer};
use datafusion::physical_plan::WindowExpr;
use futures::{StreamExt, TryStreamExt, future::ready};
use std::{slice, sync::Arc};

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
    ) -> Result<ArrayStream> {
        let read = || self.rows.read(self.task);
        let count = self.rows.count();
        let peers = || peer_groups(read(), function.order_by().to_vec());
        let own_frames = || frames(function.get_window_frame(), function.order_by(), count, read);
        Ok(match method {
            Method::InPassing => self.compute_in_passing(function),
            Method::Total(aggregate) => {
                let finder = ArgumentFinder::new(function.clone())?;
                let arguments =
                    read().try_filter_map(move |batch| ready(finder.arguments_in(&batch)));
                let total =
                    aggregate_large_group(aggregate, arguments.boxed(), self.task, self.workspace)
                        .await?;
                let repeated = async_try_stream(move |output| async move {
                    let mut results = ResultWriter::new(output);
                    results.push(total, count).await?;
                    results.flush().await
                });
                repeated.boxed()
            }
            Method::Aggregate(aggregate) => {
                let large = LargeFrames {
                    function: function.clone(),
                    aggregate: (**aggregate).clone(),
                    task: self.task.clone(),
                    workspace: self.workspace.clone(),
                    rows: self.rows.clone(),
                };
                // The state of any other aggregate is about as large as its result.
                let can_spill = large.is_possible();
                let state = if can_spill { "frame" } else { "result" };
                let reservation = MemoryConsumer::new(format!("{} {state}", self.task.name()))
                    .with_can_spill(can_spill)
                    .register(self.task.context.memory_pool());
                let results =
                    framed::aggregate(function, aggregate, own_frames()?, read, reservation)?;
                if can_spill { until_refused(results, large) } else { results }
            }
            Method::Backward(mirrored, method) => {
                let rows = &self.workspace.store(self.reversed(read()).await?).await?;
                let results =
                    Box::pin(StoredWindow { rows, ..*self }.results(mirrored, method)).await?;
                let schema = Arc::new(Schema::new([mirrored.field()?]));
                let own_schema = schema.clone();
                let results = results
                    .map(move |array| Ok(RecordBatch::try_new(own_schema.clone(), vec![array?])?));
                last_column(self.reversed(batches(schema, results)).await?)
            }
            Method::Pick(pick) => framed::pick(function, pick.clone(), own_frames()?, read),
            Method::Shift(pick) => {
                let (first, last) = if pick.nth > 0 { (1, UNBOUNDED) } else { (-UNBOUNDED, -1) };
                framed::pick(function, pick.clone(), row_frames(first, last, count), read)
            }
            Method::Whole => {
                last_column(whole::results(function, self.rows, self.task, self.workspace).await?)
            }
            Method::Tiles(tiles) => ranks::tiles(count, *tiles),
            Method::PercentRank => ranks::for_each_peer_group(peers(), move |peers| {
                peers.start as f64 / (count as f64 - 1.0).max(1.0)
            }),
            Method::CumulativeDistribution => {
                ranks::for_each_peer_group(peers(), move |peers| peers.end as f64 / count as f64)
            }
        })
    }

    fn compute_in_passing(&self, function: &Arc<dyn WindowExpr>) -> ArrayStream {
        let mut rows = self.rows.read(self.task);
        let mut running = InPassing::new(slice::from_ref(function), rows.schema(), self.task);
        let results = async_try_stream(|mut output| async move {
            while let Some(batch) = rows.try_next().await? {
                if let Some((_, mut results)) = running.push(&batch)? {
                    output.emit(results.remove(0)).await;
                }
            }
            if let Some((_, mut results)) = running.finish()? {
                output.emit(results.remove(0)).await;
            }
            Ok(())
        });
        results.boxed()
    }

    /// The same rows, from the last to the first.
    async fn reversed(&self, rows: BatchStream) -> Result<BatchStream> {
        let number_column = rows.schema().fields().len();
        let numbered = with_row_numbers(rows);
        let key = column_key(&numbered.schema(), number_column).reverse();
        without_last_column(sort(numbered, &[key], None, self.workspace).await?)
    }
}

/// The results of `in_memory`. If that is refused memory, the rest of them come from `large`.
fn until_refused(mut in_memory: ArrayStream, large: LargeFrames) -> ArrayStream {
    let results = async_try_stream(|mut output| async move {
        let mut emitted = 0;
        loop {
            match in_memory.try_next().await {
                Ok(Some(array)) => {
                    emitted += array.len();
                    output.emit(array).await;
                }
                Ok(None) => return Ok(()),
                Err(error)
                    if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) =>
                {
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        drop(in_memory);
        let LargeFrames { function, task, rows, .. } = &large;
        let read = || rows.read(task);
        let frames = frames(function.get_window_frame(), function.order_by(), rows.count(), read)?;
        let mut all = large.results(frames).await?;
        while let Some(array) = all.try_next().await? {
            let repeated = emitted.min(array.len());
            emitted -= repeated;
            output.emit(array.slice(repeated, array.len() - repeated)).await;
        }
        Ok(())
    });
    results.boxed()
}

fn last_column(rows: BatchStream) -> ArrayStream {
    rows.map_ok(|batch| batch.column(batch.num_columns() - 1).clone()).boxed()
}
