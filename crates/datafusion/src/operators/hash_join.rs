//! A hash join that falls back to a sort-merge join when its build side does not fit.
//!
//! The choice is made while the query runs, by reading the build (left) side until the memory pool
//! refuses. What follows depends on the join's mode:
//!
//! - `Partitioned`: each partition has a build side of its own, and chooses by itself.
//! - `CollectLeft`: all partitions share one build side. It is read once, by a shared future that
//!   any waiting partition polls, and all of them are woken with the resulting [`SharedBuildSide`].
//!
//! Reserving memory for the build side may block the thread on the disk, and so may sorting.

use super::in_memory_join::{BuildOutcome, InMemoryJoin, try_build_in_memory};
use super::merge_join::{merge_join, sort_side};
use super::once_per_run::OncePerRun;
use super::workspace::{StoredRows, WorkspaceFactory};
use crate::replacement::{PartitionTask, Replacement};
use crate::streams::{BatchStream, batches, deferred, keeping_alive};
use datafusion::common::{JoinSide, JoinType};
use datafusion::error::Result;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::{ExecutionPlanProperties, execute_stream};
use futures::{TryFutureExt, stream};
use parking_lot::Mutex;
use std::sync::Arc;

/// Runs in place of a `HashJoinExec`.
#[derive(Debug)]
pub struct SpillingHashJoin {
    workspaces: WorkspaceFactory,
    shared: OncePerRun<SharedBuildSide>,
}

/// The build side of a `CollectLeft` join, once it has been read.
enum SharedBuildSide {
    /// It fits in memory, and every partition probes the same hash table.
    InMemory(Arc<InMemoryJoin>),
    /// It is sorted and stored, for each partition to merge with its own probe rows.
    Sorted(StoredRows),
    /// It is sorted, and can be read once. The first partition to arrive takes it and merges it
    /// with the probe rows of all partitions. The others give no rows.
    SingleReader(Mutex<Option<BatchStream>>),
}

impl SpillingHashJoin {
    pub fn new(workspaces: WorkspaceFactory) -> Self {
        Self { workspaces, shared: OncePerRun::default() }
    }
}

impl Replacement for SpillingHashJoin {
    fn run(&self, task: PartitionTask) -> Result<BatchStream> {
        let schema = task.stock.schema();
        let workspaces = self.workspaces.clone();
        Ok(if task.node::<HashJoinExec>().mode == PartitionMode::CollectLeft {
            let build =
                self.shared.get(&task, read_shared_build_side(task.clone(), workspaces.clone()));
            deferred(schema, build.and_then(|build| join_shared(build, task, workspaces)))
        } else {
            deferred(schema, join_partition(task, workspaces))
        })
    }

    fn for_new_run(&self) -> Box<dyn Replacement> {
        Box::new(Self::new(self.workspaces.clone()))
    }
}

/// Joins one partition of a `Partitioned` join.
async fn join_partition(task: PartitionTask, workspaces: WorkspaceFactory) -> Result<BatchStream> {
    let join = task.node::<HashJoinExec>();
    let left = join.left().execute(task.partition, task.context.clone())?;
    match try_build_in_memory(&task, left).await? {
        BuildOutcome::Fits(in_memory) => in_memory.probe(task.partition),
        BuildOutcome::Overflows(left) => {
            let workspace = workspaces.open(&task)?;
            let left = sort_side(&task, JoinSide::Left, left, &workspace).await?;
            let right = join.right().execute(task.partition, task.context.clone())?;
            merge_join(&task, left, right, &workspace).await
        }
    }
}

/// Reads the build side of a `CollectLeft` join into memory, or else sorts it.
async fn read_shared_build_side(
    task: PartitionTask,
    workspaces: WorkspaceFactory,
) -> Result<SharedBuildSide> {
    let join = task.node::<HashJoinExec>();
    let left = execute_stream(join.left().clone(), task.context.clone())?;
    let left = match try_build_in_memory(&task, left).await? {
        BuildOutcome::Fits(in_memory) => return Ok(SharedBuildSide::InMemory(in_memory)),
        BuildOutcome::Overflows(left) => left,
    };
    let workspace = workspaces.open(&task)?;
    let left = sort_side(&task, JoinSide::Left, left, &workspace).await?;
    // Storing the sorted rows is of use only if several partitions can each merge with them.
    let has_one_partition = task.stock.output_partitioning().partition_count() == 1;
    if has_one_partition || !follows_right_rows(*join.join_type()) {
        return Ok(SharedBuildSide::SingleReader(Mutex::new(Some(left))));
    }
    workspace.store(left).await.map(SharedBuildSide::Sorted)
}

/// Gives one partition's output of a `CollectLeft` join.
async fn join_shared(
    build: Arc<SharedBuildSide>,
    task: PartitionTask,
    workspaces: WorkspaceFactory,
) -> Result<BatchStream> {
    let join = task.node::<HashJoinExec>();
    let (left, right) = match &*build {
        SharedBuildSide::InMemory(in_memory) => return in_memory.clone().probe(task.partition),
        SharedBuildSide::Sorted(sorted) => {
            (sorted.read(&task)?, join.right().execute(task.partition, task.context.clone())?)
        }
        SharedBuildSide::SingleReader(left) => {
            let Some(left) = left.lock().take() else {
                return Ok(batches(task.stock.schema(), stream::empty()));
            };
            (left, execute_stream(join.right().clone(), task.context.clone())?)
        }
    };
    // The stored rows count against the session's spill limit until the merge has ended.
    Ok(keeping_alive(merge_join(&task, left, right, &workspaces.open(&task)?).await?, build))
}

/// Whether each partition of the right side can be joined without hearing from the others.
///
/// The other join types emit a left row according to whether any partition matched it, so one task
/// must see all right rows. They declare no partitioning of their output, which allows that.
pub fn follows_right_rows(join_type: JoinType) -> bool {
    use JoinType::*;
    matches!(join_type, Inner | Right | RightSemi | RightAnti | RightMark)
}
