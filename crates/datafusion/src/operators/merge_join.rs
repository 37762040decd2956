//! Gives a hash join's rows by sorting both sides and merging them, which needs little memory.
//!
//! The caller sorts the left side with [`sort_side`], and [`merge_join`] does the rest:
//!
//! 1. If the order of the right side may matter to the plan, it numbers the right rows.
//! 2. It sorts the right side by the join's keys.
//! 3. It runs DataFusion's sort-merge join on the two sorted streams.
//! 4. It restores the order from step 1, and applies the hash join's limit and projection.
//!
//! Each sort blocks the thread while its sorter writes or reads the disk.

use super::merge_filter::{MARKER_COLUMN, filter_for_merge_join, with_marker};
use super::probe_order;
use super::sort::{Order, sort};
use super::stream_input::StreamInputExec;
use super::workspace::Workspace;
use crate::replacement::PartitionTask;
use crate::streams::{BatchStream, batch_with_row_count, batches, without_column};
use datafusion::arrow::compute::{SortOptions, filter_record_batch, is_not_null};
use datafusion::common::JoinSide;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::metrics::MetricBuilder;
use futures::{StreamExt, stream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// How both sides are sorted. Any order would do, if the sorts and the merge agree on it.
const KEY_ORDER: SortOptions = SortOptions { descending: false, nulls_first: true };

/// Sorts one side of a join by its keys.
pub async fn sort_side(
    task: &PartitionTask,
    side: JoinSide,
    input: BatchStream,
    workspace: &Workspace,
) -> Result<BatchStream> {
    let on = task.node::<HashJoinExec>().on().iter();
    let keys = on.map(|(left, right)| if side == JoinSide::Left { left } else { right });
    let keys: Vec<_> = keys.map(|key| PhysicalSortExpr::new(key.clone(), KEY_ORDER)).collect();
    sort(input, Order::ForJoin(&keys), None, workspace).await
}

/// Joins a sorted left side to an unsorted right one, with the join's projection, order and limit.
pub async fn merge_join(
    task: &PartitionTask,
    left: BatchStream,
    right: BatchStream,
    workspace: &Workspace,
) -> Result<BatchStream> {
    let join = task.node::<HashJoinExec>();
    let schema = task.stock.schema();
    MetricBuilder::new(&task.metrics).counter("merged_partitions", task.partition).add(1);
    let keeps_right_order = join.maintains_input_order()[1];
    let is_ordered = keeps_right_order && probe_order::may_be_ordered(join.right());
    let right = if is_ordered { probe_order::number_rows(right) } else { right };
    let (left, right) = if join.null_aware {
        sides_for_not_in(task, left, right, workspace).await?
    } else {
        (left, sort_side(task, JoinSide::Right, right, workspace).await?)
    };
    let filter = join.filter().map(|filter| filter_for_merge_join(filter, &left, &right));
    let has_markers = filter.is_some();
    let (left, right) =
        if has_markers { (with_marker(left), with_marker(right)) } else { (left, right) };
    let merging = SortMergeJoinExec::try_new(
        StreamInputExec::of(left),
        StreamInputExec::of(right),
        join.on().to_vec(),
        filter,
        *join.join_type(),
        vec![KEY_ORDER; join.on().len()],
        join.null_equality(),
    )?;
    let mut joined = merging.execute(0, task.context.clone())?;
    if has_markers {
        joined = without_column(joined, MARKER_COLUMN)?;
    }
    if is_ordered {
        joined = probe_order::restore(joined, join.fetch(), workspace).await?;
    } else if let Some(limit) = join.fetch() {
        joined = LocalLimitExec::new(StreamInputExec::of(joined), limit)
            .execute(0, task.context.clone())?;
    }
    let all_columns = || (0..schema.fields().len()).collect();
    let columns: Vec<_> = join.projection.as_deref().map_or_else(all_columns, <[_]>::to_vec);
    let projected = joined.map(move |batch| {
        let batch = batch?;
        let columns = columns.iter().map(|&column| batch.column(column).clone());
        batch_with_row_count(&schema, columns.collect(), batch.num_rows())
    });
    Ok(batches(task.stock.schema(), projected))
}

/// Sorts the right side of a null-aware anti join (`NOT IN`), and adjusts both sides so that a
/// plain anti join gives the same rows.
///
/// In SQL, a null on the right lets no row pass, and a null on the left passes only if the right
/// side is empty.
async fn sides_for_not_in(
    task: &PartitionTask,
    left: BatchStream,
    right: BatchStream,
    workspace: &Workspace,
) -> Result<(BatchStream, BatchStream)> {
    let (left_key, right_key) = task.node::<HashJoinExec>().on()[0].clone();
    let seen = Arc::new(RightKeysSeen::default());
    let noted = seen.clone();
    let schema = right.schema();
    let watched = right.map(move |batch| {
        let batch = batch?;
        let keys = right_key.evaluate(&batch)?.into_array(batch.num_rows())?;
        noted.has_rows.fetch_or(batch.num_rows() > 0, Relaxed);
        noted.has_null.fetch_or(keys.logical_null_count() > 0, Relaxed);
        Ok(batch)
    });
    let right = sort_side(task, JoinSide::Right, batches(schema, watched), workspace).await?;
    // The sort has read the whole right side, so the flags are final.
    let schema = left.schema();
    if seen.has_null.load(Relaxed) {
        return Ok((batches(schema, stream::empty()), batches(right.schema(), stream::empty())));
    } else if !seen.has_rows.load(Relaxed) {
        return Ok((left, right));
    }
    let without_null_keys = left.map(move |batch| {
        let batch = batch?;
        let keys = left_key.evaluate(&batch)?.into_array(batch.num_rows())?;
        Ok(filter_record_batch(&batch, &is_not_null(&keys)?)?)
    });
    Ok((batches(schema, without_null_keys), right))
}

/// What `NOT IN` must know about its right side, noted as the rows pass on their way to the sort.
#[derive(Default)]
struct RightKeysSeen {
    has_rows: AtomicBool,
    has_null: AtomicBool,
}
