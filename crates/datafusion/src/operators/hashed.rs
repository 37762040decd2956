//! DataFusion's hash join, run only once all its memory has been granted.

use super::{feed::Feed, gather::Block};
use crate::stand_in::{PlanRef, Task};
use crate::streams::{BatchStream, batches, holding};
use datafusion::common::utils::memory::estimate_memory_size;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryPool, MemoryReservation, UnboundedMemoryPool};
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use futures::{StreamExt, stream};
use std::sync::{Arc, Once};

/// What a join allocates for a row without asking: a link to the next with its hash.
const LINK_BYTES: usize = size_of::<u32>();

pub enum Gathered {
    Fits(Arc<Hashed>),
    /// The whole build side again, from its first row.
    Overflows(BatchStream),
}

/// Reads a join's build side for as long as the pool grants what the join would need for it.
pub async fn gather(task: &Task, mut input: BatchStream) -> Result<Gathered> {
    let density =
        task.context.session_config().options().execution.perfect_hash_join_min_key_density;
    // The join indexes its rows by hash or by a dense key, and marks those that have matched.
    let index_bytes = |rows: usize| {
        let dense = ((rows * size_of::<u32>()) as f64 / density.max(0.01)) as usize;
        Ok(estimate_memory_size::<(u32, u64)>(rows, 0)?.max(dense) + rows * (LINK_BYTES + 1))
    };
    let block = Block::gather(task, &mut input, index_bytes).await?;
    if !block.is_whole {
        return Ok(Gathered::Overflows(block.put_back(input)));
    }
    let rows = block.rows;
    let (build, held) = block.into_build_side();
    Hashed::new(task, build, rows, held).map(|hashed| Gathered::Fits(Arc::new(hashed)))
}

/// A join that is paid for. Its memory goes with the last of its streams.
pub struct Hashed {
    join: HashJoinExec,
    /// Has a pool that refuses nothing, which the join's children never see.
    context: Arc<TaskContext>,
}

impl Hashed {
    fn new(task: &Task, build: BatchStream, rows: usize, held: MemoryReservation) -> Result<Self> {
        let stock = task.node::<HashJoinExec>();
        let pool = Arc::new(UnboundedMemoryPool::default());
        let context = task.context_with(|runtime| runtime.memory_pool = pool.clone());

        // By the first read of the probe side the table is built, and its true size is known.
        let settled = Once::new();
        let settle = Arc::new(move || {
            settled.call_once(|| held.resize(held.size().min(pool.reserved() + rows * LINK_BYTES)));
        });
        let (right, outer) = (stock.right().clone(), task.context.clone());
        let probe = Feed::instead_of(stock.right(), move |partition| {
            let (mut input, settle) = (right.execute(partition, outer.clone())?, settle.clone());
            let schema = input.schema();
            let settling = stream::poll_fn(move |context| {
                settle();
                input.poll_next_unpin(context)
            });
            Ok(batches(schema, settling))
        });
        let children: Vec<PlanRef> =
            vec![Feed::once(stock.left().properties().clone(), build), probe];
        let mut join = stock.builder().reset_state().with_new_children(children)?.build()?;

        // A partitioned join's filter waits for every partition, and some may be merging instead.
        if stock.mode == PartitionMode::CollectLeft
            && let Some(filter) = stock.dynamic_expressions_produced().pop()
            && let Ok(filter) = Arc::downcast::<DynamicFilterPhysicalExpr>(filter)
        {
            join = join.with_dynamic_filter_expr(filter)?;
        }
        Ok(Self { join, context })
    }

    pub fn probe(self: Arc<Self>, partition: usize) -> Result<BatchStream> {
        let output = self.join.execute(partition, self.context.clone())?;
        // The join lets go of its probe side before it gives the unmatched rows of its table.
        Ok(holding(output, self))
    }
}
