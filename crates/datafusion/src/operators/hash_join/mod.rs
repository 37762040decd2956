//! A hash join that spills when its build side does not fit.
//!
//! | File | Job |
//! |---|---|
//! | `in_memory`, `probe_gate` | DataFusion's own join, for a build side that fits |
//! | `spilling` | The join on the library's `HashJoin`, for one that does not |
//! | `side`, `table`, `matcher`, `output` | Its rows, its hash tables, its lookups and what it makes of them |
//! | `key_bounds`, `probe_order` | The dynamic filter and the order that DataFusion's join would give |
//!
//! The choice is made while the query runs, by reading the build (left) side until the memory pool
//! refuses. What follows depends on the join's mode:
//!
//! - `Partitioned`: each partition has a build side of its own, and chooses by itself.
//! - `CollectLeft`: all partitions share one build side. It is read once, by a shared future that
//!   any waiting partition polls, and all of them are woken with the resulting [`SharedBuildSide`].

mod in_memory;
mod key_bounds;
mod matcher;
mod output;
mod probe_gate;
mod probe_order;
mod side;
mod spilling;
mod table;

use super::once_per_run::OncePerRun;
use crate::replacement::{PartitionTask, Replacement};
use crate::streams::{BatchStream, batches, deferred, keeping_alive};
use crate::workspace::{StoredRows, WorkspaceFactory};
use datafusion::common::JoinType;
use datafusion::error::Result;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::{ExecutionPlanProperties, execute_stream};
use futures::{TryFutureExt, stream};
use in_memory::{BuildOutcome, InMemoryJoin, try_build_in_memory};
use key_bounds::publishing_key_bounds;
use parking_lot::Mutex;
use spilling::spilling_join;
use std::sync::Arc;

/// Runs in place of a `HashJoinExec`.
#[derive(Debug)]
pub struct SpillingHashJoin {
    workspaces: WorkspaceFactory,
    shared: OncePerRun<SharedBuildSide>,
}

/// The build side of a `CollectLeft` join, after the attempt to read it into memory.
enum SharedBuildSide {
    /// It fits, and every partition probes the same hash table.
    InMemory(Arc<InMemoryJoin>),
    /// It is stored, for each partition to join with its own probe rows.
    Stored(StoredRows),
    /// It can be read once. The first partition to arrive takes it and joins it with the probe rows
    /// of all partitions. The others give no rows.
    Unread(Mutex<Option<BatchStream>>),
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

/// Which of the join's probe rows one task takes.
#[derive(Clone, Copy)]
enum ProbeShare {
    OwnPartition,
    All,
}

/// The probe side starts only when it is first polled, so that its scans find the dynamic filter filled in.
fn probe_rows(task: &PartitionTask, share: ProbeShare) -> BatchStream {
    let right = task.node::<HashJoinExec>().right().clone();
    let (partition, context) = (task.partition, task.context.clone());
    deferred(right.schema(), async move {
        match share {
            ProbeShare::OwnPartition => right.execute(partition, context),
            ProbeShare::All => execute_stream(right, context),
        }
    })
}

/// Joins one partition of a `Partitioned` join.
async fn join_partition(task: PartitionTask, workspaces: WorkspaceFactory) -> Result<BatchStream> {
    let left = task.node::<HashJoinExec>().left().execute(task.partition, task.context.clone())?;
    match try_build_in_memory(&task, left).await? {
        BuildOutcome::Fits(in_memory) => in_memory.probe(task.partition),
        BuildOutcome::Overflows(left) => {
            let right = probe_rows(&task, ProbeShare::OwnPartition);
            spilling_join(&task, left, right, workspaces.open(&task)?).await
        }
    }
}

/// Reads the build side of a `CollectLeft` join into memory if it fits.
async fn read_shared_build_side(
    task: PartitionTask,
    workspaces: WorkspaceFactory,
) -> Result<SharedBuildSide> {
    let join = task.node::<HashJoinExec>();
    let left = execute_stream(join.left().clone(), task.context.clone())?;
    let left = match try_build_in_memory(&task, left).await? {
        BuildOutcome::Fits(in_memory) => return Ok(SharedBuildSide::InMemory(in_memory)),
        BuildOutcome::Overflows(left) => publishing_key_bounds(&task, left)?,
    };
    // Storing the rows is of use only if several partitions can each join with them.
    let has_one_partition = task.stock.output_partitioning().partition_count() == 1;
    if has_one_partition || !follows_right_rows(*join.join_type()) {
        return Ok(SharedBuildSide::Unread(Mutex::new(Some(left))));
    }
    workspaces.open(&task)?.store(left).await.map(SharedBuildSide::Stored)
}

/// Gives one partition's output of a `CollectLeft` join.
async fn join_shared(
    build: Arc<SharedBuildSide>,
    task: PartitionTask,
    workspaces: WorkspaceFactory,
) -> Result<BatchStream> {
    let (left, share) = match &*build {
        SharedBuildSide::InMemory(in_memory) => return in_memory.clone().probe(task.partition),
        SharedBuildSide::Stored(rows) => (rows.read(&task), ProbeShare::OwnPartition),
        SharedBuildSide::Unread(left) => {
            let Some(left) = left.lock().take() else {
                return Ok(batches(task.stock.schema(), stream::empty()));
            };
            (left, ProbeShare::All)
        }
    };
    let right = probe_rows(&task, share);
    // The stored rows count against the session's spill limit until the join has ended.
    Ok(keeping_alive(spilling_join(&task, left, right, workspaces.open(&task)?).await?, build))
}

/// Whether each partition of the right side can be joined without hearing from the others.
///
/// The other join types emit a left row according to whether any partition matched it, so one task
/// must see all right rows. They declare no partitioning of their output, which allows that.
pub fn follows_right_rows(join_type: JoinType) -> bool {
    use JoinType::*;
    matches!(join_type, Inner | Right | RightSemi | RightAnti | RightMark)
}
