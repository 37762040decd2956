//! A join that decides while it runs whether to hash or to merge.

use super::hashed::{Gathered, Hashed, gather};
use super::merged::{merge, sort_side};
use super::once_per_run::OncePerRun;
use super::room::{Room, StoredRows};
use crate::stand_in::{Runner, Task};
use crate::streams::{BatchStream, batches, deferred, holding};
use datafusion::common::{JoinSide, JoinType};
use datafusion::error::Result;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::{ExecutionPlanProperties, execute_stream};
use futures::{TryFutureExt, stream};
use parking_lot::Mutex;
use std::sync::Arc;

/// Stands in for a `HashJoinExec`.
#[derive(Debug)]
pub struct Join {
    room: Room,
    shared: OncePerRun<Build>,
}

/// What became of a build side that all partitions share.
enum Build {
    Hashed(Arc<Hashed>),
    /// In order, for each partition to merge with its own probe rows.
    Sorted(StoredRows),
    /// For the first partition that comes, which joins it to all probe rows.
    Whole(Mutex<Option<BatchStream>>),
}

impl Join {
    pub fn new(room: Room) -> Self {
        Self { room, shared: OncePerRun::default() }
    }
}

impl Runner for Join {
    fn run(&self, task: Task) -> Result<BatchStream> {
        let (schema, room) = (task.stock.schema(), self.room.clone());
        Ok(if task.node::<HashJoinExec>().mode == PartitionMode::CollectLeft {
            let build = self.shared.get(&task, build(task.clone(), room.clone()));
            deferred(schema, build.and_then(|build| join_shared(build, task, room)))
        } else {
            deferred(schema, join_partition(task, room))
        })
    }

    fn fresh(&self) -> Box<dyn Runner> {
        Box::new(Self::new(self.room.clone()))
    }
}

async fn join_partition(task: Task, room: Room) -> Result<BatchStream> {
    let join = task.node::<HashJoinExec>();
    let left = join.left().execute(task.partition, task.context.clone())?;
    match gather(&task, left).await? {
        Gathered::Fits(hashed) => hashed.probe(task.partition),
        Gathered::Overflows(left) => {
            let workspace = room.open(&task)?;
            let left = sort_side(&task, JoinSide::Left, left, &workspace).await?;
            let right = join.right().execute(task.partition, task.context.clone())?;
            merge(&task, left, right, &workspace).await
        }
    }
}

async fn build(task: Task, room: Room) -> Result<Build> {
    let join = task.node::<HashJoinExec>();
    let left =
        match gather(&task, execute_stream(join.left().clone(), task.context.clone())?).await? {
            Gathered::Fits(hashed) => return Ok(Build::Hashed(hashed)),
            Gathered::Overflows(left) => left,
        };
    let workspace = room.open(&task)?;
    let left = sort_side(&task, JoinSide::Left, left, &workspace).await?;
    let is_alone = task.stock.output_partitioning().partition_count() == 1;
    if is_alone || !follows_right_rows(*join.join_type()) {
        return Ok(Build::Whole(Mutex::new(Some(left))));
    }
    workspace.store(left).await.map(Build::Sorted)
}

async fn join_shared(build: Arc<Build>, task: Task, room: Room) -> Result<BatchStream> {
    let join = task.node::<HashJoinExec>();
    let (left, right) = match &*build {
        Build::Hashed(hashed) => return hashed.clone().probe(task.partition),
        Build::Sorted(sorted) => {
            (sorted.read(&task)?, join.right().execute(task.partition, task.context.clone())?)
        }
        Build::Whole(left) => {
            let Some(left) = left.lock().take() else {
                return Ok(batches(task.stock.schema(), stream::empty()));
            };
            (left, execute_stream(join.right().clone(), task.context.clone())?)
        }
    };
    Ok(holding(merge(&task, left, right, &room.open(&task)?).await?, build))
}

/// Whether each partition of the right side can be joined with no word from the others. The other
/// joins must know if any of them matched a left row, and promise no partitioning of their output.
pub fn follows_right_rows(join_type: JoinType) -> bool {
    use JoinType::*;
    matches!(join_type, Inner | Right | RightSemi | RightAnti | RightMark)
}
