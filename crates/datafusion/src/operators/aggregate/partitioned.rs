//! The final stage of a grouping, a share of the groups at a time.
//!
//! DataFusion's operator spills by sorting its groups and merging the sorted files. That takes several times
//! as long as grouping does, and the merge fails if others have taken the memory meanwhile. So here it gets
//! only rows that fit:
//!
//! 1. The input is read for as long as the memory pool grants what grouping it would take.
//! 2. If that is all of it, DataFusion's operator groups it.
//! 3. Otherwise a [`Shuffle`] divides it by the hashes of the keys, and each part starts again at step 1.
//!
//! The rows are the states of the first stage, which has merged those of frequent keys already.

use crate::error::failure;
use crate::operators::build_block::BuildBlock;
use crate::replacement::{PartitionTask, Replacement};
use crate::stream_input::run_stock_node_on;
use crate::streams::{BatchStream, Output, batches, coalesced, deferred};
use crate::table::cast_to_schema;
use crate::workspace::{Workspace, WorkspaceFactory};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::utils::normalize_float_zero;
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::metrics::MetricBuilder;
use forebay::{Async, buffer::Shuffle};
use futures::lock::Mutex;
use futures::{TryStreamExt, stream};
use std::sync::Arc;

/// How many parts the rows are divided into at a time.
const FAN_OUT: usize = 16;
/// A part that has been divided so often and is still too large goes to DataFusion's operator, which spills.
const MAX_DIVISIONS: u64 = 3;
/// Dividing fewer rows than this would cost more memory than it saves.
const MIN_ROWS_TO_DIVIDE: usize = 8192;
/// What a hash table takes for a group while it grows, beside the keys and the states.
const TABLE_BYTES_PER_ROW: usize = 48;
/// Unlike the seed of DataFusion's exchange, which has given all of a partition's rows similar hashes.
const HASH_SEED: u64 = 0x666f_7265_6261_7932;

/// Runs in place of an `AggregateExec` that is a final stage, and has keys but no order.
#[derive(Debug)]
pub struct PartitionedAggregate(pub WorkspaceFactory);

impl Replacement for PartitionedAggregate {
    fn run(&self, task: PartitionTask) -> Result<BatchStream> {
        let input = task.execute_input()?;
        Ok(Grouping { task, workspaces: self.0.clone(), divisions: 0 }.groups_of(input))
    }

    fn for_new_run(&self) -> Box<dyn Replacement> {
        Box::new(Self(self.0.clone()))
    }
}

#[derive(Clone)]
struct Grouping {
    task: PartitionTask,
    workspaces: WorkspaceFactory,
    /// How often its rows have been divided already.
    divisions: u64,
}

impl Grouping {
    fn groups_of(self, mut input: BatchStream) -> BatchStream {
        deferred(self.task.stock.schema(), async move {
            if self.divisions == MAX_DIVISIONS {
                return run_stock_node_on(input, &self.task);
            }
            let table_bytes = |rows| Ok(rows * TABLE_BYTES_PER_ROW);
            let block = BuildBlock::gather(&self.task, &mut input, table_bytes).await?;
            let is_whole = block.is_whole;
            let input = block.put_back(input);
            if is_whole {
                return run_stock_node_on(input, &self.task);
            }
            let (schema, workspace) = (self.task.stock.schema(), self.workspaces.open(&self.task)?);
            Ok(batches(
                schema,
                async_try_stream(|output| self.group_in_parts(input, workspace, output)),
            ))
        })
    }

    async fn group_in_parts(
        self,
        mut input: BatchStream,
        workspace: Workspace,
        mut output: Output,
    ) -> Result<()> {
        MetricBuilder::new(&self.task.metrics)
            .counter("divided_partitions", self.task.partition)
            .add(1);
        let schema = input.schema();
        let open = |account: &_| Shuffle::new(account, schema.clone(), FAN_OUT);
        let mut shuffle = workspace.account.admit_async(open).await.map_err(failure)?.into_async();
        let mut meter = workspace.meter();
        let mut rows = [0; FAN_OUT];
        while let Some(batch) = input.try_next().await? {
            meter.count(&batch)?;
            let hashes = self.hashes_of(&batch)?;
            hashes.iter().for_each(|&hash| rows[hash as usize % FAN_OUT] += 1);
            let batch = cast_to_schema(&schema, batch.columns(), batch.num_rows())?;
            shuffle.push(batch, hashes).await.map_err(failure)?;
        }
        drop(input);

        let shuffle = Arc::new(Mutex::new(shuffle));
        let batch_rows = self.task.context.session_config().batch_size();
        for part in (0..FAN_OUT).filter(|&part| rows[part] > 0) {
            let divisions =
                if rows[part] < MIN_ROWS_TO_DIVIDE { MAX_DIVISIONS } else { self.divisions + 1 };
            let input =
                coalesced(read_part(shuffle.clone(), part, schema.clone()), batch_rows, None);
            let mut groups = Self { divisions, ..self.clone() }.groups_of(input);
            while let Some(batch) = groups.try_next().await? {
                output.emit(batch).await;
            }
        }
        Ok(())
    }

    fn hashes_of(&self, batch: &RecordBatch) -> Result<Vec<u64>> {
        let keys = self.task.node::<AggregateExec>().group_expr().expr().iter().map(|(key, _)| {
            Ok(normalize_float_zero(&key.evaluate(batch)?.into_array(batch.num_rows())?))
        });
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let mut hashes = vec![0; batch.num_rows()];
        create_hashes(&keys, &RandomState::with_seed(HASH_SEED + self.divisions), &mut hashes)?;
        Ok(hashes)
    }
}

/// The parts are read one after another, so the lock is never contended.
fn read_part(
    shuffle: Arc<Mutex<Async<Shuffle<RecordBatch>>>>,
    part: usize,
    schema: SchemaRef,
) -> BatchStream {
    let blocks = stream::try_unfold(shuffle, move |shuffle| async move {
        let block = shuffle.lock().await.pop(part).await.map_err(failure)?;
        Ok(block.map(|block| (block.batch, shuffle)))
    });
    batches(schema, blocks)
}
