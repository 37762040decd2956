//! Where the buffers of a replaced operator are charged.
//!
//! An operator that needs a sorter, a queue or stored rows opens a [`Workspace`] for its partition.
//! That is an account below the query's, named after the operator, so that an out-of-memory error
//! and the monitoring tables show who holds what.
//!
//! These buffers spill through the store, and not through DataFusion's spill files. A
//! [`SpillMeter`] estimates how much, so that the session's limit on spill files covers them too.
//!
//! Rows are stored and read back on the store's threads, so neither blocks the runtime's.

use crate::allowance::{SpillAllowance, SpillClaim};
use crate::slice_sizes::bytes_of_rows;
use crate::streams::{BatchStream, batches};
use crate::{
    error::failure,
    pool::{account_of, make_room},
    replacement::PartitionTask,
    table::cast_to_schema,
};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use forebay::{
    Account, Async, Filter, Layout, MIB, Revocations, Store, TablePartition, TableWriter,
};
use futures::future::{Either, select};
use futures::{TryFutureExt, TryStreamExt};
use std::{ops::Range, pin::pin, sync::Arc, time::Duration};

/// A workspace's buffers may keep the query's limit, divided by this, in memory.
const BUFFER_MEMORY_DIVISOR: usize = 4;

/// How long a buffer waits for its minimum. The query's other partitions may have that memory, and give it back
/// when they spill. They may also be waiting for this one, so the wait must end.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(10);

/// The minimum of a buffer, and of one that another partition may be opening too.
const ROOM_FOR_BUFFERS: usize = 8 * MIB;

/// Opens a [`Workspace`] for each partition of a replaced operator.
#[derive(Clone, Debug)]
pub struct WorkspaceFactory {
    pub store: Store,
    /// The account that the rule planned for. Workspaces go below it only if the query's memory
    /// pool is not a `ForebayPool`, and so has no account of its own.
    pub account: Account,
}

impl WorkspaceFactory {
    /// The limit of the task's query.
    pub fn limit(&self, task: &PartitionTask) -> usize {
        account_of(&task.context).unwrap_or(&self.account).limit()
    }

    /// Opens the workspace of one partition, below the query's account.
    pub fn open(&self, task: &PartitionTask) -> Result<Workspace> {
        self.open_named(task.name(), &task.context)
    }

    /// Opens one for work that is not a partition of a node.
    pub fn open_named(&self, name: String, context: &TaskContext) -> Result<Workspace> {
        make_room(context, ROOM_FOR_BUFFERS);
        let parent = account_of(context).unwrap_or(&self.account);
        let memory_bytes = parent.limit() / BUFFER_MEMORY_DIVISOR;
        Ok(Workspace {
            account: parent
                .child(name)
                .revocable_limit(memory_bytes)
                .open()
                .map_err(failure)?
                .with_admission_timeout(ADMISSION_TIMEOUT),
            store: self.store.clone(),
            allowance: SpillAllowance::of(context),
            memory_bytes,
        })
    }
}

/// The account and the limits for the buffers of one partition of one operator.
#[derive(Clone)]
pub struct Workspace {
    pub account: Account,
    store: Store,
    allowance: SpillAllowance,
    /// The most that a buffer keeps in memory.
    memory_bytes: usize,
}

impl Workspace {
    /// Starts counting the rows of a new buffer against the session's spill limit.
    pub fn meter(&self) -> SpillMeter {
        SpillMeter { claim: self.allowance.claim(), free_bytes: self.memory_bytes }
    }

    /// Starts a temporary table, to be read any number of times.
    pub async fn writer(&self, schema: SchemaRef) -> Result<RowWriter> {
        let (store, account, own_schema) =
            (self.store.clone(), self.account.clone(), schema.clone());
        let open = move || {
            // The rows are read only a few times, so they are not worth encoding. They are never deleted,
            // so the store need keep no disk space for compacting them.
            let dataset = store.unnamed_dataset().account(&account).layout(Layout::Plain);
            dataset.without_headroom().table(own_schema)?.writer(0)
        };
        let writer = self.account.offload(open).await.map_err(failure)?.into_async();
        Ok(RowWriter { writer, schema, meter: self.meter() })
    }

    /// Writes all of a stream to a temporary table.
    pub async fn store(&self, mut rows: BatchStream) -> Result<StoredRows> {
        let mut writer = self.writer(rows.schema()).await?;
        while let Some(batch) = rows.try_next().await? {
            writer.push(&batch).await?;
        }
        drop(rows);
        writer.finish().await
    }
}

/// Gives the outcome of `work`, or `None` as soon as a buffer is asked for memory.
pub async fn unless_revoked<T>(
    work: impl Future<Output = T>,
    revocations: &Revocations,
) -> Option<T> {
    match select(pin!(work), pin!(revocations.requested())).await {
        Either::Left((outcome, _)) => Some(outcome),
        Either::Right(_) => None,
    }
}

pub struct RowWriter {
    writer: Async<TableWriter>,
    schema: SchemaRef,
    meter: SpillMeter,
}

impl RowWriter {
    pub async fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        // Only its own rows are stored, if it is a slice of a larger one.
        self.meter.count_bytes(bytes_of_rows(batch))?;
        let batch = cast_to_schema(&self.schema, batch.columns(), batch.num_rows())?;
        self.writer.write(&batch).await.map_err(failure)
    }

    pub async fn finish(self) -> Result<StoredRows> {
        let partition = self.writer.finish().await.map_err(failure)?;
        Ok(StoredRows { partition, schema: self.schema, _claim: Arc::new(self.meter.claim) })
    }
}

/// Estimates what a buffer has spilled, and counts that against the session's spill limit until it
/// is dropped. Whatever the buffer is given beyond its memory is taken to have spilled.
pub struct SpillMeter {
    claim: SpillClaim,
    /// How much more the buffer can take without spilling.
    free_bytes: usize,
}

impl SpillMeter {
    /// Counts a batch that is about to enter the buffer. Fails if that passes the session's limit.
    pub fn count(&mut self, batch: &RecordBatch) -> Result<()> {
        self.count_bytes(get_record_batch_memory_size(batch))
    }

    fn count_bytes(&mut self, bytes: usize) -> Result<()> {
        let in_memory = bytes.min(self.free_bytes);
        self.free_bytes -= in_memory;
        if bytes > in_memory { self.claim.grow(bytes - in_memory) } else { Ok(()) }
    }
}

/// Rows in a temporary table, whose chunks the store spills when it needs the memory. Clones share them.
#[derive(Clone)]
pub struct StoredRows {
    partition: TablePartition,
    schema: SchemaRef,
    /// Keeps the rows counted against the session's spill limit.
    _claim: Arc<SpillClaim>,
}

impl StoredRows {
    pub fn count(&self) -> u64 {
        self.partition.rows()
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Reads the rows, in the order that they were stored in.
    pub fn read(&self, task: &PartitionTask) -> BatchStream {
        self.read_where(task, true.into())
    }

    /// The rows at these positions, in that order.
    pub async fn fetch(&self, positions: &[u64]) -> Result<RecordBatch> {
        self.partition.fetch_async(positions).await.map_err(failure)
    }

    /// As [`read`](Self::read), for some of the columns.
    pub fn read_columns(&self, columns: Range<usize>, batch_rows: usize) -> BatchStream {
        let schema = Arc::new(Schema::new(&self.schema.fields()[columns.clone()]));
        let scan = self.partition.scan().columns(columns).batch_size(batch_rows);
        batches(schema, scan.stream_async().try_flatten_stream().map_err(failure))
    }

    pub fn read_where(&self, task: &PartitionTask, filter: Filter) -> BatchStream {
        let batch_rows = task.context.session_config().batch_size();
        let scan = self.partition.scan().filter(filter).batch_size(batch_rows);
        let rows = scan.stream_async().try_flatten_stream().map_err(failure);
        batches(self.schema.clone(), rows)
    }
}
