//! A hash join's rows, found by sorting both sides and merging them.

use super::feed::Feed;
use super::merge_filter::{MARK, for_merging, mark};
use super::probe_order;
use super::room::Workspace;
use super::sort::{Order, sort};
use crate::stand_in::Task;
use crate::streams::{BatchStream, assemble, batches, without_column};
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

const OPTIONS: SortOptions = SortOptions { descending: false, nulls_first: true };

/// Sorts one side of a join by its keys.
pub async fn sort_side(
    task: &Task,
    side: JoinSide,
    input: BatchStream,
    workspace: &Workspace,
) -> Result<BatchStream> {
    let on = task.node::<HashJoinExec>().on().iter();
    let keys = on.map(|(left, right)| if side == JoinSide::Left { left } else { right });
    let keys: Vec<_> = keys.map(|key| PhysicalSortExpr::new(key.clone(), OPTIONS)).collect();
    sort(input, Order::ForJoin(&keys), None, workspace).await
}

/// Joins a sorted left side to an unsorted right one, with the join's projection, order and limit.
pub async fn merge(
    task: &Task,
    left: BatchStream,
    right: BatchStream,
    workspace: &Workspace,
) -> Result<BatchStream> {
    let (join, schema) = (task.node::<HashJoinExec>(), task.stock.schema());
    MetricBuilder::new(&task.metrics).counter("merged_partitions", task.partition).add(1);
    let is_ordered = join.maintains_input_order()[1] && probe_order::may_be_ordered(join.right());
    let right = if is_ordered { probe_order::number(right) } else { right };
    let (left, right) = if join.null_aware {
        not_in(task, left, right, workspace).await?
    } else {
        (left, sort_side(task, JoinSide::Right, right, workspace).await?)
    };
    let filter = join.filter().map(|filter| for_merging(filter, &left, &right));
    let has_marks = filter.is_some();
    let (left, right) = if has_marks { (mark(left), mark(right)) } else { (left, right) };
    let merging = SortMergeJoinExec::try_new(
        Feed::of(left),
        Feed::of(right),
        join.on().to_vec(),
        filter,
        *join.join_type(),
        vec![OPTIONS; join.on().len()],
        join.null_equality(),
    )?;
    let mut joined = merging.execute(0, task.context.clone())?;
    if has_marks {
        joined = without_column(joined, MARK)?;
    }
    if is_ordered {
        joined = probe_order::restore(joined, join.fetch(), workspace).await?;
    } else if let Some(limit) = join.fetch() {
        joined = LocalLimitExec::new(Feed::of(joined), limit).execute(0, task.context.clone())?;
    }
    let all = || (0..schema.fields().len()).collect();
    let columns: Vec<_> = join.projection.as_deref().map_or_else(all, <[_]>::to_vec);
    let projected = joined.map(move |batch| {
        let batch = batch?;
        let columns = columns.iter().map(|&column| batch.column(column).clone());
        assemble(&schema, columns.collect(), batch.num_rows())
    });
    Ok(batches(task.stock.schema(), projected))
}

/// The sorted sides of a plain anti join that gives what `NOT IN` does. A null on the right lets
/// no row pass, and a null on the left passes only if the right is empty.
async fn not_in(
    task: &Task,
    left: BatchStream,
    right: BatchStream,
    workspace: &Workspace,
) -> Result<(BatchStream, BatchStream)> {
    let (left_key, right_key) = task.node::<HashJoinExec>().on()[0].clone();
    let seen = Arc::new([false; 2].map(AtomicBool::new));
    let (schema, noted) = (right.schema(), seen.clone());
    let watched = right.map(move |batch| {
        let batch = batch?;
        let keys = right_key.evaluate(&batch)?.into_array(batch.num_rows())?;
        noted[0].fetch_or(batch.num_rows() > 0, Relaxed);
        noted[1].fetch_or(keys.logical_null_count() > 0, Relaxed);
        Ok(batch)
    });
    let right = sort_side(task, JoinSide::Right, batches(schema, watched), workspace).await?;
    let ([has_rows, has_null], schema) =
        (seen.each_ref().map(|flag| flag.load(Relaxed)), left.schema());
    if has_null {
        return Ok((batches(schema, stream::empty()), batches(right.schema(), stream::empty())));
    } else if !has_rows {
        return Ok((left, right));
    }
    let known = left.map(move |batch| {
        let batch = batch?;
        let keys = left_key.evaluate(&batch)?.into_array(batch.num_rows())?;
        Ok(filter_record_batch(&batch, &is_not_null(&keys)?)?)
    });
    Ok((batches(schema, known), right))
}
