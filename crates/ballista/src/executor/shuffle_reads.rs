//! Reading other executors' shuffle files as streams.
//!
//! A *block* is the rows that one task wrote for one partition of the next stage. Ballista's reader collects
//! each remote block whole before it gives a row, so its memory grows with the data. [`StreamedShuffleRead`]
//! leaves that reader only the local blocks, which it does stream. It reads the remote ones itself, one after
//! another, and HTTP/2's flow control holds their senders back.

use super::connection_pool::ConnectionPool;
use crate::plan::UnaryOperator;
use ballista_core::client_pool::{BallistaClientPool, PooledClient};
use ballista_core::config::{
    BALLISTA_CLIENT_INITIAL_STREAM_WINDOW_SIZE, BALLISTA_SHUFFLE_READER_MAX_REQUESTS,
};
use ballista_core::error::BallistaError;
use ballista_core::execution_plans::ShuffleReaderExec;
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::scheduler::PartitionLocation;
use ballista_core::utils::GrpcClientConfig;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::{TaskContext, async_try_stream};
use datafusion::physical_plan::{ExecutionPlan, metrics::MetricValue};
use datafusion::prelude::SessionConfig;
use forebay_datafusion::internal::{BatchStream, PlanRef, batches, coalesced};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use std::{sync::Arc, time::Duration};

/// How many blocks one partition's reader has open, so that small ones do not each cost a round trip.
const MAX_OPEN_BLOCKS: usize = 4;
/// How far the sender of a block may be ahead of its reader.
const MAX_WINDOW_BYTES: u32 = 512 << 10;

/// About what one partition's reader holds, with the sender of each of its blocks on another executor.
pub const READER_BYTES: usize = MAX_OPEN_BLOCKS * (2 << 20);

/// Lowers the settings that decide how much a reader of shuffle files holds.
pub fn with_bounded_shuffle_reads(mut config: SessionConfig) -> Result<SessionConfig> {
    let given = config.ballista_config();
    let blocks = given.shuffle_reader_maximum_concurrent_requests().clamp(1, MAX_OPEN_BLOCKS);
    let window = given.grpc_client_initial_stream_window_size().min(MAX_WINDOW_BYTES);
    config = config.with_option_extension(given);
    let options = config.options_mut();
    options.set(BALLISTA_SHUFFLE_READER_MAX_REQUESTS, &blocks.to_string())?;
    options.set(BALLISTA_CLIENT_INITIAL_STREAM_WINDOW_SIZE, &window.to_string())?;
    Ok(config)
}

/// Gives the rows of its input, which is a `ShuffleReaderExec`.
#[derive(Debug)]
pub struct StreamedShuffleRead {
    pub work_dir: String,
    pub connections: Arc<ConnectionPool>,
}

impl UnaryOperator for StreamedShuffleRead {
    const NAME: &str = "ForebayShuffleReadExec";

    fn execute(
        &self,
        input: &PlanRef,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<BatchStream> {
        let mut reader = (input.downcast_ref::<ShuffleReaderExec>().cloned())
            .ok_or_else(|| internal_datafusion_err!("{} is no shuffle reader", input.name()))?;
        let partition = if reader.broadcast { 0 } else { partition };
        let config = context.session_config();
        let is_remote = |block: &mut PartitionLocation| {
            config.ballista_shuffle_reader_force_remote_read()
                || !block.path(&self.work_dir).is_ok_and(|path| path.exists())
        };
        let remote = Vec::from_iter(reader.partition[partition].extract_if(.., is_remote));
        let local = reader.execute(partition, context.clone())?;

        let (connections, own_context) = (self.connections.clone(), context.clone());
        let open = move |location| {
            RemoteBlock { location, connections: connections.clone(), context: own_context.clone() }
                .start()
        };
        let open_blocks = config.ballista_shuffle_reader_maximum_concurrent_requests();
        let remote = stream::iter(remote).map(open).buffered(open_blocks).flatten();
        // The scheduler knows nothing of this node, so its rows count as the reader's.
        let output_rows = reader.metrics().and_then(|metrics| {
            metrics.iter().filter(|it| it.partition() == Some(partition)).find_map(|it| {
                let MetricValue::OutputRows(count) = it.value() else { return None };
                Some(count.clone())
            })
        });
        let remote = remote.inspect_ok(move |batch| {
            output_rows.iter().for_each(|count| count.add(batch.num_rows()));
        });
        let remote = coalesced(batches(input.schema(), remote), config.batch_size(), None);
        Ok(batches(input.schema(), local.chain(remote)))
    }
}

struct RemoteBlock {
    location: PartitionLocation,
    connections: Arc<ConnectionPool>,
    context: Arc<TaskContext>,
}

/// A block's batches, with their connection. That stays out of the pool meanwhile, since streams that share one
/// can hold each other up.
struct Transfer {
    batches: BatchStream,
    connection: PooledClient,
}

impl RemoteBlock {
    /// Asks for the block, and returns its batches. After a failure it asks again as often as Ballista would,
    /// and passes over those that it has given already, since a shuffle file never changes.
    async fn start(self) -> impl Stream<Item = Result<RecordBatch>> {
        let mut transfer = self.open().await;
        async_try_stream(|mut output| async move {
            let settings = self.context.session_config().ballista_config();
            let mut retries_left = settings.io_retries_times();
            let mut given = 0;
            loop {
                let error = match transfer {
                    Ok(Transfer { batches, connection }) => {
                        let mut batches = batches.enumerate();
                        let error = loop {
                            match batches.next().await {
                                None => return Ok(()),
                                Some((_, Err(error))) => break error,
                                Some((number, Ok(_))) if number < given => {}
                                Some((_, Ok(batch))) => {
                                    given += 1;
                                    output.emit(batch).await;
                                }
                            }
                        };
                        connection.discard();
                        error.to_string()
                    }
                    Err(error) => error.to_string(),
                };
                if retries_left == 0 {
                    return Err(self.failure(error).into_datafusion());
                }
                retries_left -= 1;
                let pause = Duration::from_millis(settings.io_retry_wait_time_ms() as u64);
                tokio::time::sleep(pause).await;
                transfer = self.open().await;
            }
        })
    }

    async fn open(&self) -> Result<Transfer, BallistaError> {
        let config = self.context.session_config();
        // The client would otherwise retry as well, and the two counts would multiply.
        let settings =
            GrpcClientConfig { io_retries_times: 1, ..(&config.ballista_config()).into() };
        let hook = config.ballista_override_create_grpc_client_endpoint();
        let PartitionLocation { executor_meta: owner, partition_id, file_id, .. } = &self.location;
        let mut connection =
            self.connections.acquire(&owner.host, owner.port, &settings, hook).await?;
        let by_flight = config.ballista_shuffle_reader_remote_prefer_flight();
        let layout = self.location.layout();
        match connection.fetch_partition(&owner.id, partition_id, *file_id, layout, by_flight).await
        {
            Ok(batches) => Ok(Transfer { batches, connection }),
            Err(error) => {
                connection.discard();
                Err(error)
            }
        }
    }

    /// The error by which the scheduler knows that a block is lost.
    fn failure(&self, reason: String) -> BallistaError {
        let PartitionLocation { executor_meta: owner, partition_id: id, .. } = &self.location;
        BallistaError::FetchFailed(owner.id.clone(), id.stage_id, id.partition_id, reason)
    }
}
