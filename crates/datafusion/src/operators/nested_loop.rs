//! A nested loop join, or a cross join, that takes one side in blocks when its left side does not fit.
//!
//! DataFusion's own way to spill gives wrong rows. It executes the left plan a second time, and a
//! file scan then skips what it has already read. It can also lose unmatched right rows, and repeat
//! unmatched left ones. So we only ever run its join on rows whose memory we have reserved:
//!
//! 1. If the memory pool grants the whole left side, that is the only block, and all partitions
//!    share it.
//! 2. Otherwise one side is stored in chunks. The other, the *outer* side, is read a block at a
//!    time, and each block is joined with all the stored rows.
//!
//! The outer side is the one whose unmatched rows the join emits, because a block's rows have then
//! met every row that could match them. A full join also keeps a flag for each stored row.
//!
//! The left side is read once, by a shared future that any waiting partition polls. All of them are
//! woken with the resulting [`LeftSide`].
//!
//! A block here is as many batches as the memory pool grants. Reserving one may
//! block the thread while the store spills.

use super::build_block::BuildBlock;
use super::hash_join::follows_right_rows;
use super::once_per_run::OncePerRun;
use crate::replacement::{PartitionTask, PlanRef, Replacement};
use crate::stream_input::StreamInputExec;
use crate::streams::{
    BatchStream, batch_with_row_count, batches, deferred, keeping_alive, with_row_numbers,
    without_last_column,
};
use crate::workspace::{StoredRows, WorkspaceFactory};
use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, new_null_array,
};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{Field, Schema, UInt64Type};
use datafusion::common::JoinType;
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec, utils::JoinFilter};
use datafusion::physical_plan::metrics::MetricBuilder;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use std::sync::Arc;

/// Runs in place of a `NestedLoopJoinExec` or a `CrossJoinExec`.
#[derive(Debug)]
pub struct SpillingNestedLoopJoin {
    workspaces: WorkspaceFactory,
    left: OncePerRun<LeftSide>,
}

/// Either kind of node, as a nested loop join.
struct LoopJoin {
    left: PlanRef,
    right: PlanRef,
    filter: Option<JoinFilter>,
    join_type: JoinType,
    projection: Option<Vec<usize>>,
}

impl LoopJoin {
    fn of(task: &PartitionTask) -> Self {
        let [left, right] = [0, 1].map(|side| task.stock.children()[side].clone());
        let node = task.stock.downcast_ref::<NestedLoopJoinExec>();
        Self {
            left,
            right,
            filter: node.and_then(|node| node.filter().cloned()),
            join_type: node.map_or(JoinType::Inner, |node| *node.join_type()),
            projection: node.and_then(|node| node.projection().as_deref().map(<[_]>::to_vec)),
        }
    }
}

/// The left side, which all partitions share, after the attempt to read it into memory.
enum LeftSide {
    /// It fits. This is DataFusion's join on all of it, and the memory that the join needs.
    InMemory { join: PlanRef, _reservation: MemoryReservation },
    /// It is stored in chunks, for each partition to join with blocks of its own right rows.
    Stored(Arc<StoredRows>),
    /// It is the outer side, and can be read once. The first partition to arrive takes it and joins
    /// it with the right rows of all partitions. The others give no rows.
    Unread(Mutex<Option<BatchStream>>),
}

impl SpillingNestedLoopJoin {
    pub fn new(workspaces: WorkspaceFactory) -> Self {
        Self { workspaces, left: OncePerRun::default() }
    }
}

impl Replacement for SpillingNestedLoopJoin {
    fn run(&self, task: PartitionTask) -> Result<BatchStream> {
        let left = self.left.get(&task, read_left(task.clone(), self.workspaces.clone()));
        let workspaces = self.workspaces.clone();
        Ok(deferred(task.stock.schema(), async move {
            join_partition(left.await?, task, workspaces).await
        }))
    }

    fn for_new_run(&self) -> Box<dyn Replacement> {
        Box::new(Self::new(self.workspaces.clone()))
    }
}

/// The memory of the join's bitmap, which has a bit for each left row that has matched.
fn bitmap_bytes(rows: usize) -> Result<usize> {
    Ok(rows.div_ceil(8))
}

/// Reads the left side into memory if it fits, and otherwise prepares it for a join in blocks.
async fn read_left(task: PartitionTask, workspaces: WorkspaceFactory) -> Result<LeftSide> {
    let stock = LoopJoin::of(&task);
    let mut left = execute_stream(stock.left.clone(), task.context.clone())?;
    let block = BuildBlock::gather(&task, &mut left, bitmap_bytes).await?;
    if block.is_whole {
        let (left, reservation) = block.into_build_side();
        // The right side runs in the query's context, so that its operators are charged as usual.
        let right = stock.right.clone();
        let context = task.context.clone();
        let right = StreamInputExec::instead_of(&stock.right, move |partition| {
            right.execute(partition, context.clone())
        });
        let left = StreamInputExec::of(left);
        let join: PlanRef = if task.stock.is::<CrossJoinExec>() {
            Arc::new(CrossJoinExec::new(left, right))
        } else {
            let LoopJoin { filter, join_type, projection, .. } = stock;
            Arc::new(NestedLoopJoinExec::try_new(left, right, filter, &join_type, projection)?)
        };
        return Ok(LeftSide::InMemory { join, _reservation: reservation });
    }
    let left = block.put_back(left);
    Ok(match follows_right_rows(stock.join_type) {
        true => LeftSide::Stored(Arc::new(workspaces.open(&task)?.store(left).await?)),
        false => LeftSide::Unread(Mutex::new(Some(left))),
    })
}

/// Gives one partition's output.
async fn join_partition(
    left_side: Arc<LeftSide>,
    task: PartitionTask,
    workspaces: WorkspaceFactory,
) -> Result<BatchStream> {
    let stock = LoopJoin::of(&task);
    let joined = match &*left_side {
        LeftSide::InMemory { join, .. } => {
            let joined = join.execute(task.partition, task.unlimited_context())?;
            return Ok(keeping_alive(joined, left_side));
        }
        LeftSide::Stored(left) => {
            let right = stock.right.execute(task.partition, task.context.clone())?;
            right_in_blocks(&task, left.clone(), right, stock.join_type)
        }
        LeftSide::Unread(left) => {
            let Some(left) = left.lock().take() else {
                return Ok(batches(task.stock.schema(), stream::empty()));
            };
            left_in_blocks(&task, left, &workspaces).await?
        }
    };
    MetricBuilder::new(&task.metrics).counter("blocked_partitions", task.partition).add(1);
    let schema = task.stock.schema();
    let projection = stock.projection;
    let projected = joined.map(move |batch| {
        let batch = match &projection {
            Some(columns) => batch?.project(columns)?,
            None => batch?,
        };
        batch_with_row_count(&schema, batch.columns().to_vec(), batch.num_rows())
    });
    Ok(batches(task.stock.schema(), projected))
}

/// Batches with all the join's columns, before its projection. Their field names mean nothing.
type JoinedRows = stream::BoxStream<'static, Result<RecordBatch>>;

/// Stores the right rows of all partitions, and joins blocks of the left side with them.
async fn left_in_blocks(
    task: &PartitionTask,
    left: BatchStream,
    workspaces: &WorkspaceFactory,
) -> Result<JoinedRows> {
    let stock = LoopJoin::of(task);
    let filter = stock.filter;
    let join_type = stock.join_type;
    let workspace = workspaces.open(task)?;
    let right = execute_stream(stock.right.clone(), task.context.clone())?;
    if join_type != JoinType::Full {
        let right = Arc::new(workspace.store(right).await?);
        return Ok(in_blocks(task, left, right, join_type, filter));
    }
    // A full join is a left join, followed by the right rows that it has not matched. Those are told by
    // their numbers, and not by a second join, in which a volatile condition could match other rows.
    let left_schema = left.schema();
    let right = Arc::new(workspace.store(with_row_numbers(right)).await?);
    let flags =
        MemoryConsumer::new(format!("{} flags", task.name())).register(task.context.memory_pool());
    flags.try_grow(bitmap_bytes(right.count() as usize)?)?;
    let mut left_join = in_blocks(task, left, right.clone(), JoinType::Left, filter);
    let mut right_rows = without_last_column(right.read(task))?;
    let joined = async_try_stream(|mut output| async move {
        let _flags = flags;
        let mut is_unmatched = BooleanBufferBuilder::new(right.count() as usize);
        is_unmatched.append_n(right.count() as usize, true);
        while let Some(batch) = left_join.try_next().await? {
            let (_, mut columns, rows) = batch.into_parts();
            let numbers = columns.pop().expect("they are the last column");
            let matched = numbers.as_primitive::<UInt64Type>().iter().flatten();
            matched.for_each(|number| is_unmatched.set_bit(number as usize, false));
            output.emit(unnamed_batch(columns, rows)?).await;
        }
        let is_unmatched = BooleanArray::new(is_unmatched.finish(), None);
        let mut first_row = 0;
        while let Some(batch) = right_rows.try_next().await? {
            let unmatched =
                filter_record_batch(&batch, &is_unmatched.slice(first_row, batch.num_rows()))?;
            first_row += batch.num_rows();
            let (_, right, rows) = unmatched.into_parts();
            let nulls = left_schema.fields().iter().map(|it| new_null_array(it.data_type(), rows));
            output.emit(unnamed_batch(nulls.chain(right).collect(), rows)?).await;
        }
        Ok(())
    });
    Ok(joined.boxed())
}

/// Joins blocks of the right side with the stored left side. It runs the join with its sides
/// swapped, and then puts the columns back in order.
fn right_in_blocks(
    task: &PartitionTask,
    left: Arc<StoredRows>,
    right: BatchStream,
    join_type: JoinType,
) -> JoinedRows {
    let filter = LoopJoin::of(task).filter.as_ref().map(JoinFilter::swap);
    let right_columns = right.schema().fields().len();
    let mirrored = in_blocks(task, right, left, join_type.swap(), filter);
    // Semi, anti and mark joins have the columns of one side only, so there is nothing to reorder.
    if !matches!(join_type, JoinType::Inner | JoinType::Right) {
        return mirrored;
    }
    let reordered = mirrored.map(move |batch| {
        let (_, mut columns, rows) = batch?.into_parts();
        columns.rotate_left(right_columns);
        unnamed_batch(columns, rows)
    });
    reordered.boxed()
}

/// Joins each block of `outer`, as the left side, with all of `inner`. A block has at least one
/// batch, so the join ends however little the memory pool grants.
fn in_blocks(
    task: &PartitionTask,
    mut outer: BatchStream,
    inner: Arc<StoredRows>,
    join_type: JoinType,
    filter: Option<JoinFilter>,
) -> JoinedRows {
    let task = task.clone();
    let joined = async_try_stream(move |mut output| async move {
        let mut is_last = false;
        while !is_last {
            let block = BuildBlock::gather(&task, &mut outer, bitmap_bytes).await?;
            // A block that was refused its last batch is joined all the same, to make progress.
            is_last = block.is_whole;
            if block.rows == 0 {
                continue;
            }
            let (block, _reservation) = block.into_build_side();
            let left = StreamInputExec::of(block);
            let right = StreamInputExec::of(inner.read(&task));
            let join = NestedLoopJoinExec::try_new(left, right, filter.clone(), &join_type, None)?;
            let mut rows = join.execute(0, task.unlimited_context())?;
            while let Some(batch) = rows.try_next().await? {
                output.emit(batch).await;
            }
        }
        Ok(())
    });
    joined.boxed()
}

/// A batch of these columns with placeholder fields. `join_partition` gives it the real schema.
fn unnamed_batch(columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let fields = columns.iter().map(|column| Field::new("", column.data_type().clone(), true));
    batch_with_row_count(&Arc::new(Schema::new(Vec::from_iter(fields))), columns, rows)
}
