//! Where the buffers of a replaced operator are charged.
//!
//! An operator that needs a sorter, a queue or stored rows opens a [`Workspace`] for its partition.
//! That is an account below the query's, named after the operator, so that an out-of-memory error
//! and the monitoring tables show who holds what.
//!
//! These buffers spill through the store, and not through DataFusion's spill files. A
//! [`SpillMeter`] estimates how much, so that the session's limit on spill files covers them too.
//!
//! Storing rows may block the thread while the store spills. Reading them back is async: the
//! store's threads load the chunks.

use crate::allowance::{SpillAllowance, SpillClaim};
use crate::streams::{BatchStream, batches};
use crate::{error::failure, pool::account_of, replacement::PartitionTask, table::write_partition};
use datafusion::arrow::array::RecordBatch;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::error::Result;
use forebay::{Account, Store, TablePartition};
use futures::{StreamExt, TryStreamExt};
use std::sync::Arc;

/// A workspace's buffers may keep the query's limit, divided by this, in memory.
const BUFFER_MEMORY_DIVISOR: usize = 4;

/// Opens a [`Workspace`] for each partition of a replaced operator.
#[derive(Clone, Debug)]
pub struct WorkspaceFactory {
    pub store: Store,
    /// The account that the rule planned for. Workspaces go below it only if the query's memory
    /// pool is not a `ForebayPool`, and so has no account of its own.
    pub account: Account,
}

impl WorkspaceFactory {
    /// Opens the workspace of one partition, below the query's account.
    pub fn open(&self, task: &PartitionTask) -> Result<Workspace> {
        let parent = account_of(&task.context).unwrap_or(&self.account);
        let name = format!("Forebay{}[{}]", task.stock.name(), task.partition);
        let memory_bytes = parent.limit() / BUFFER_MEMORY_DIVISOR;
        Ok(Workspace {
            account: parent.child(name).revocable_limit(memory_bytes).open().map_err(failure)?,
            store: self.store.clone(),
            allowance: SpillAllowance::of(&task.context),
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
        SpillMeter { claim: Arc::new(self.allowance.claim()), free_bytes: self.memory_bytes }
    }

    /// Writes all of a stream to a temporary table, to be read any number of times.
    pub async fn store(&self, rows: BatchStream) -> Result<StoredRows> {
        // The table's rows are never deleted, so the store need keep no disk space for compacting
        // it.
        let dataset = self.store.unnamed_dataset().account(&self.account).without_headroom();
        let table = dataset.table(rows.schema());
        let writer = table.and_then(|table| table.writer(0)).map_err(failure)?;
        let schema = rows.schema();
        let mut meter = self.meter();
        let claim = meter.claim.clone();
        let metered = rows.map(move |batch| batch.and_then(|it| meter.count(&it).map(|()| it)));
        let partition = write_partition(writer, batches(schema, metered)).await?;
        Ok(StoredRows { partition, _claim: claim })
    }
}

/// Estimates what a buffer has spilled, and counts that against the session's spill limit until it
/// is dropped. Whatever the buffer is given beyond its memory is taken to have spilled.
pub struct SpillMeter {
    claim: Arc<SpillClaim>,
    /// How much more the buffer can take without spilling.
    free_bytes: usize,
}

impl SpillMeter {
    /// Counts a batch that is about to enter the buffer. Fails if that passes the session's limit.
    pub fn count(&mut self, batch: &RecordBatch) -> Result<()> {
        let bytes = get_record_batch_memory_size(batch);
        let in_memory = bytes.min(self.free_bytes);
        self.free_bytes -= in_memory;
        if bytes > in_memory { self.claim.grow(bytes - in_memory) } else { Ok(()) }
    }
}

/// Rows in a temporary table, whose chunks the store spills when it needs the memory.
pub struct StoredRows {
    partition: TablePartition,
    /// Keeps the rows counted against the session's spill limit.
    _claim: Arc<SpillClaim>,
}

impl StoredRows {
    /// Reads the rows, in the order that they were stored in.
    pub fn read(&self, task: &PartitionTask) -> Result<BatchStream> {
        let scan = self.partition.scan().batch_size(task.context.session_config().batch_size());
        let rows = scan.stream().map_err(failure)?;
        Ok(batches(rows.schema().clone(), rows.map_err(failure)))
    }
}
