//! A join that decides while it runs whether to hash or to merge.

use super::hashed::{Gathered, Hashed, gather};
use super::merged::{merge, sort_side};
use super::room::Room;
use crate::stand_in::{Runner, Task};
use crate::streams::{Batches, batches, deferred};
use crate::{error::failure, table::write_partition};
use datafusion::common::{JoinSide, JoinType};
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::{ExecutionPlanProperties, execute_stream};
use forebay::TablePartition;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;
use std::sync::Arc;

type Building = Shared<BoxFuture<'static, Result<Arc<Build>, Arc<DataFusionError>>>>;

/// Stands in for a `HashJoinExec`.
#[derive(Debug)]
pub struct Join {
    room: Room,
    /// A build side that all partitions share, with the number that have yet to ask for it.
    shared: Mutex<Option<(Building, usize)>>,
}

/// What became of a build side that all partitions share.
enum Build {
    Hashed(Arc<Hashed>),
    /// In order, for each partition to merge with its own probe rows.
    Sorted(TablePartition),
    /// For the first partition that comes, which joins it to all probe rows. That is for joins
    /// that must know whether any partition matched a build row, and promise no partitioning.
    Whole(Mutex<Option<Batches>>),
}

impl Join {
    pub fn new(room: Room) -> Self {
        Self { room, shared: Mutex::new(None) }
    }

    /// The plan does not keep it for longer than its partitions do.
    fn shared_build(&self, task: &Task) -> Building {
        let mut shared = self.shared.lock();
        let (building, left) = shared.take().unwrap_or_else(|| {
            let build = build(task.clone(), self.room.clone()).map_ok(Arc::new).map_err(Arc::new);
            (build.boxed().shared(), task.stock.output_partitioning().partition_count())
        });
        *shared = (left > 1).then(|| (building.clone(), left - 1));
        building
    }
}

impl Runner for Join {
    fn run(&self, task: Task) -> Result<Batches> {
        let (schema, room) = (task.stock.schema(), self.room.clone());
        Ok(if task.node::<HashJoinExec>().mode == PartitionMode::CollectLeft {
            deferred(schema, join_shared(self.shared_build(&task), task, room))
        } else {
            deferred(schema, join_partition(task, room))
        })
    }

    fn fresh(&self) -> Box<dyn Runner> {
        Box::new(Self::new(self.room.clone()))
    }
}

async fn join_partition(task: Task, room: Room) -> Result<Batches> {
    let join = task.node::<HashJoinExec>();
    let left = join.left().execute(task.partition, task.context.clone())?;
    match gather(&task, left).await? {
        Gathered::Fits(hashed) => hashed.probe(task.partition),
        Gathered::Overflows(left) => {
            let account = room.open(&task)?;
            let left = sort_side(&task, JoinSide::Left, left, &account).await?;
            let right = join.right().execute(task.partition, task.context.clone())?;
            merge(&task, left, right, &account).await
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
    let account = room.open(&task)?;
    let left = sort_side(&task, JoinSide::Left, left, &account).await?;
    let follows_probe_rows = matches!(
        join.join_type(),
        JoinType::Inner
            | JoinType::Right
            | JoinType::RightSemi
            | JoinType::RightAnti
            | JoinType::RightMark
    );
    if !follows_probe_rows || task.stock.output_partitioning().partition_count() == 1 {
        return Ok(Build::Whole(Mutex::new(Some(left))));
    }
    let table = room.store.unnamed_dataset().account(&account).table(left.schema());
    let writer = table.and_then(|table| table.writer(0)).map_err(failure)?;
    write_partition(writer, left).await.map(Build::Sorted)
}

async fn join_shared(building: Building, task: Task, room: Room) -> Result<Batches> {
    let (build, join) =
        (building.await.map_err(DataFusionError::Shared)?, task.node::<HashJoinExec>());
    let (left, right) = match &*build {
        Build::Hashed(hashed) => return hashed.clone().probe(task.partition),
        Build::Sorted(sorted) => {
            let left = sorted.scan().stream().map_err(failure)?.map_err(failure);
            let right = join.right().execute(task.partition, task.context.clone())?;
            (batches(join.left().schema(), left), right)
        }
        Build::Whole(left) => {
            let Some(left) = left.lock().take() else {
                return Ok(batches(task.stock.schema(), stream::empty()));
            };
            (left, execute_stream(join.right().clone(), task.context.clone())?)
        }
    };
    merge(&task, left, right, &room.open(&task)?).await
}
