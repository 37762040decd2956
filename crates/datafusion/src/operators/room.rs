//! Where an operator's buffers are charged.

use crate::allowance::{SpillAllowance, SpillClaim};
use crate::streams::{BatchStream, batches};
use crate::{error::failure, pool::account_of, stand_in::Task, table::write_partition};
use datafusion::arrow::array::RecordBatch;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::error::Result;
use forebay::{Account, Store, TablePartition};
use futures::{StreamExt, TryStreamExt};
use std::sync::Arc;

/// The store and the account that a rule plans for.
#[derive(Clone, Debug)]
pub struct Room {
    pub store: Store,
    /// For tasks whose memory pool is not ours.
    pub account: Account,
}

impl Room {
    /// A workspace for one task, of whose limit a sorter may keep a quarter.
    pub fn open(&self, task: &Task) -> Result<Workspace> {
        let parent = account_of(&task.context).unwrap_or(&self.account);
        let name = format!("Forebay{}[{}]", task.stock.name(), task.partition);
        let memory_bytes = parent.limit() / 4;
        Ok(Workspace {
            account: parent.child(name).revocable_limit(memory_bytes).open().map_err(failure)?,
            store: self.store.clone(),
            allowance: SpillAllowance::of(&task.context),
            memory_bytes,
        })
    }
}

/// What one task's buffers are made with.
#[derive(Clone)]
pub struct Workspace {
    pub account: Account,
    store: Store,
    allowance: SpillAllowance,
    /// The most that a buffer keeps in memory.
    memory_bytes: usize,
}

impl Workspace {
    /// A meter for a new buffer.
    pub fn meter(&self) -> SpillMeter {
        SpillMeter { claim: Arc::new(self.allowance.claim()), free_bytes: self.memory_bytes }
    }

    /// Keeps all of a stream, to be read any number of times.
    pub async fn store(&self, rows: BatchStream) -> Result<StoredRows> {
        let dataset = self.store.unnamed_dataset().account(&self.account).without_headroom();
        let table = dataset.table(rows.schema());
        let writer = table.and_then(|table| table.writer(0)).map_err(failure)?;
        let (mut meter, schema) = (self.meter(), rows.schema());
        let claim = meter.claim.clone();
        let metered = rows.map(move |batch| batch.and_then(|it| meter.count(&it).map(|()| it)));
        let partition = write_partition(writer, batches(schema, metered)).await?;
        Ok(StoredRows { partition, _claim: claim })
    }
}

/// Counts what is put in a buffer against the session's limit on spill files, until it is dropped.
pub struct SpillMeter {
    claim: Arc<SpillClaim>,
    /// How much more the buffer can take without spilling.
    free_bytes: usize,
}

impl SpillMeter {
    pub fn count(&mut self, batch: &RecordBatch) -> Result<()> {
        let bytes = get_record_batch_memory_size(batch);
        let in_memory = bytes.min(self.free_bytes);
        self.free_bytes -= in_memory;
        if bytes > in_memory { self.claim.grow(bytes - in_memory) } else { Ok(()) }
    }
}

/// Rows in chunks, which spill under pressure.
pub struct StoredRows {
    partition: TablePartition,
    _claim: Arc<SpillClaim>,
}

impl StoredRows {
    /// The rows, in the order that they were stored in.
    pub fn read(&self, task: &Task) -> Result<BatchStream> {
        let scan = self.partition.scan().batch_size(task.context.session_config().batch_size());
        let rows = scan.stream().map_err(failure)?;
        Ok(batches(rows.schema().clone(), rows.map_err(failure)))
    }
}
