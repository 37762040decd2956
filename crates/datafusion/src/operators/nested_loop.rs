//! A nested loop join that takes a side in blocks when its left side does not fit.
//!
//! DataFusion's own way to spill gives wrong rows. It executes the left plan a second time, and a
//! file scan then skips what it has read. It can also lose unmatched right rows, and repeat
//! unmatched left ones. So its join only ever runs here on a block that has been paid for:
//!
//! 1. If the whole left side is granted, that is the one block, and all partitions share it.
//! 2. Otherwise one side is stored in chunks. The other, the *outer* side, is read a block at a
//!    time, and each block is joined with all the stored rows.
//!
//! The outer side is the one whose unmatched rows the join gives, since a block's rows have then
//! met every row that could match them. A full join takes two passes, one for each side.

use super::feed::Feed;
use super::gather::Block;
use super::join::follows_right_rows;
use super::once_per_run::OncePerRun;
use super::room::{Room, StoredRows};
use crate::stand_in::{PlanRef, Runner, Task};
use crate::streams::{BatchStream, assemble, batches, deferred, holding};
use datafusion::arrow::array::{ArrayRef, RecordBatch, new_null_array};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::{JoinType, resources_err};
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryReservation, UnboundedMemoryPool};
use datafusion::execution::{TaskContext, async_try_stream};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::joins::{NestedLoopJoinExec, utils::JoinFilter};
use datafusion::physical_plan::metrics::MetricBuilder;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use std::sync::Arc;

/// Stands in for a `NestedLoopJoinExec`.
#[derive(Debug)]
pub struct NestedLoop {
    room: Room,
    left: OncePerRun<LeftSide>,
}

/// What became of the left side, which all partitions share.
enum LeftSide {
    /// The stock join on all of it, and the memory that this needs.
    InMemory { join: PlanRef, _paid: MemoryReservation },
    /// For each partition to join with its own right rows.
    Stored(Arc<StoredRows>),
    /// For the first partition that comes, which joins it with all right rows.
    Unread(Mutex<Option<BatchStream>>),
}

impl NestedLoop {
    pub fn new(room: Room) -> Self {
        Self { room, left: OncePerRun::default() }
    }
}

impl Runner for NestedLoop {
    fn run(&self, task: Task) -> Result<BatchStream> {
        let left = self.left.get(&task, read_left(task.clone(), self.room.clone()));
        let room = self.room.clone();
        Ok(deferred(task.stock.schema(), async move { join(left.await?, task, room).await }))
    }

    fn fresh(&self) -> Box<dyn Runner> {
        Box::new(Self::new(self.room.clone()))
    }
}

/// The join marks each left row that has matched with a bit.
fn bitmap_bytes(rows: usize) -> Result<usize> {
    Ok(rows.div_ceil(8))
}

/// A context in which DataFusion's join is refused nothing, and so never spills.
fn paid_for(task: &Task) -> Arc<TaskContext> {
    task.context_with(|runtime| runtime.memory_pool = Arc::new(UnboundedMemoryPool::default()))
}

async fn read_left(task: Task, room: Room) -> Result<LeftSide> {
    let stock = task.node::<NestedLoopJoinExec>();
    let mut left = execute_stream(stock.left().clone(), task.context.clone())?;
    let block = Block::gather(&task, &mut left, bitmap_bytes).await?;
    if block.is_whole {
        let (left, paid) = block.into_build_side();
        let (right, context) = (stock.right().clone(), task.context.clone());
        let right = Feed::instead_of(stock.right(), move |at| right.execute(at, context.clone()));
        let projection = stock.projection().as_deref().map(<[_]>::to_vec);
        let (filter, join_type) = (stock.filter().cloned(), stock.join_type());
        let join =
            NestedLoopJoinExec::try_new(Feed::of(left), right, filter, join_type, projection)?;
        return Ok(LeftSide::InMemory { join: Arc::new(join), _paid: paid });
    }
    let left = block.put_back(left);
    Ok(match follows_right_rows(*stock.join_type()) {
        true => LeftSide::Stored(Arc::new(room.open(&task)?.store(left).await?)),
        false => LeftSide::Unread(Mutex::new(Some(left))),
    })
}

async fn join(left_side: Arc<LeftSide>, task: Task, room: Room) -> Result<BatchStream> {
    let stock = task.node::<NestedLoopJoinExec>();
    let joined = match &*left_side {
        LeftSide::InMemory { join, .. } => {
            let joined = join.execute(task.partition, paid_for(&task))?;
            return Ok(holding(joined, left_side));
        }
        LeftSide::Stored(left) => {
            let right = stock.right().execute(task.partition, task.context.clone())?;
            right_in_blocks(&task, left.clone(), right, *stock.join_type())
        }
        LeftSide::Unread(left) => {
            let Some(left) = left.lock().take() else {
                return Ok(batches(task.stock.schema(), stream::empty()));
            };
            left_in_blocks(&task, left, &room).await?
        }
    };
    MetricBuilder::new(&task.metrics).counter("blocked_partitions", task.partition).add(1);
    let (schema, projection) = (task.stock.schema(), stock.projection().clone());
    let projected = joined.map(move |batch| {
        let batch = match &projection {
            Some(columns) => batch?.project(columns)?,
            None => batch?,
        };
        assemble(&schema, batch.columns().to_vec(), batch.num_rows())
    });
    Ok(batches(task.stock.schema(), projected))
}

/// Rows with all of the join's columns, under any names.
type Joined = stream::BoxStream<'static, Result<RecordBatch>>;

async fn left_in_blocks(task: &Task, left: BatchStream, room: &Room) -> Result<Joined> {
    let stock = task.node::<NestedLoopJoinExec>();
    let (filter, join_type) = (stock.filter().cloned(), *stock.join_type());
    let workspace = room.open(task)?;
    let right = execute_stream(stock.right().clone(), task.context.clone())?;
    if join_type != JoinType::Full {
        let right = Arc::new(workspace.store(right).await?);
        return Ok(in_blocks(task, left, right, join_type, filter));
    }
    if filter.as_ref().is_some_and(|filter| is_volatile(filter.expression())) {
        // The two passes could disagree on which rows match.
        return resources_err!(
            "a full join on a volatile condition must fit its left side in memory"
        );
    }
    let left_schema = left.schema();
    let left = Arc::new(workspace.store(left).await?);
    let right = Arc::new(workspace.store(right).await?);
    let with_left = in_blocks(task, left.read(task)?, right.clone(), JoinType::Left, filter);
    let right_alone = right_in_blocks(task, left, right.read(task)?, JoinType::RightAnti);
    let padded = right_alone.map(move |batch| {
        let (_, right, rows) = batch?.into_parts();
        let nulls = left_schema.fields().iter().map(|it| new_null_array(it.data_type(), rows));
        unnamed(nulls.chain(right).collect(), rows)
    });
    Ok(with_left.chain(padded).boxed())
}

/// Runs the mirror image of the join, and puts the columns back in order.
fn right_in_blocks(
    task: &Task,
    left: Arc<StoredRows>,
    right: BatchStream,
    join_type: JoinType,
) -> Joined {
    let filter = task.node::<NestedLoopJoinExec>().filter().map(JoinFilter::swap);
    let right_columns = right.schema().fields().len();
    let mirrored = in_blocks(task, right, left, join_type.swap(), filter);
    if !matches!(join_type, JoinType::Inner | JoinType::Right) {
        return mirrored;
    }
    let reordered = mirrored.map(move |batch| {
        let (_, mut columns, rows) = batch?.into_parts();
        columns.rotate_left(right_columns);
        unnamed(columns, rows)
    });
    reordered.boxed()
}

/// Joins each block of `outer`, as the left side, with all of `inner`. A block has at least one
/// batch, so the join ends however little the pool grants.
fn in_blocks(
    task: &Task,
    mut outer: BatchStream,
    inner: Arc<StoredRows>,
    join_type: JoinType,
    filter: Option<JoinFilter>,
) -> Joined {
    let task = task.clone();
    let joined = async_try_stream(move |mut output| async move {
        let mut is_last = false;
        while !is_last {
            let block = Block::gather(&task, &mut outer, bitmap_bytes).await?;
            is_last = block.is_whole;
            if block.rows == 0 {
                continue;
            }
            let (block, _paid) = block.into_build_side();
            let (left, right) = (Feed::of(block), Feed::of(inner.read(&task)?));
            let join = NestedLoopJoinExec::try_new(left, right, filter.clone(), &join_type, None)?;
            let mut rows = join.execute(0, paid_for(&task))?;
            while let Some(batch) = rows.try_next().await? {
                output.emit(batch).await;
            }
        }
        Ok(())
    });
    joined.boxed()
}

/// A batch of these columns, until the join's own schema is put on it.
fn unnamed(columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let fields = columns.iter().map(|column| Field::new("", column.data_type().clone(), true));
    assemble(&Arc::new(Schema::new(Vec::from_iter(fields))), columns, rows)
}
