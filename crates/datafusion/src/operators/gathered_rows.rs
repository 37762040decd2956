//! Rows that an operator must have all of: in memory while the memory pool grants that, and otherwise stored.

use crate::replacement::PartitionTask;
use crate::streams::{BatchStream, batches, keeping_alive};
use crate::workspace::{RowWriter, StoredRows, Workspace};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::{StreamExt, stream};
use std::mem;

/// What the operator will need in order to work on rows in memory.
#[derive(Clone, Copy)]
pub struct MemoryCost {
    /// How many times the rows' own memory.
    pub copies: usize,
    pub bytes_per_row: usize,
}

pub struct RowGatherer {
    workspace: Workspace,
    cost: MemoryCost,
    reservation: MemoryReservation,
    batches: Vec<RecordBatch>,
    memory: RecordBatchMemoryCounter,
    rows: usize,
    /// Set once the memory pool has refused. It then has all the rows.
    writer: Option<RowWriter>,
}

pub enum GatheredRows {
    /// There may be no batch, but none is empty. The reservation covers their [cost](MemoryCost).
    InMemory(Vec<RecordBatch>, MemoryReservation),
    Stored(StoredRows),
}

impl RowGatherer {
    pub fn new(task: &PartitionTask, workspace: Workspace, cost: MemoryCost) -> Self {
        let reservation = MemoryConsumer::new(format!("{} rows", task.name()))
            .with_can_spill(true)
            .register(task.context.memory_pool());
        let memory = RecordBatchMemoryCounter::new();
        Self { workspace, cost, reservation, batches: Vec::new(), memory, rows: 0, writer: None }
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        self.rows += batch.num_rows();
        if let Some(writer) = &mut self.writer {
            return writer.push(&batch).await;
        }
        self.memory.count_batch(&batch);
        self.batches.push(batch);
        let bytes =
            self.cost.copies * self.memory.memory_usage() + self.cost.bytes_per_row * self.rows;
        match self.reservation.try_resize(bytes) {
            Err(DataFusionError::ResourcesExhausted(_)) => {
                self.reservation.resize(self.reservation.size().min(self.memory.memory_usage()));
                let writer = self.workspace.writer(self.batches[0].schema()).await?;
                let writer = self.writer.insert(writer);
                for batch in mem::take(&mut self.batches) {
                    writer.push(&batch).await?;
                }
                self.reservation.free();
                Ok(())
            }
            outcome => outcome,
        }
    }

    pub async fn finish(self) -> Result<GatheredRows> {
        match self.writer {
            Some(writer) => writer.finish().await.map(GatheredRows::Stored),
            None => Ok(GatheredRows::InMemory(self.batches, self.reservation)),
        }
    }
}

impl GatheredRows {
    pub fn into_stream(self, task: &PartitionTask, schema: SchemaRef) -> BatchStream {
        match self {
            Self::InMemory(rows, reservation) => {
                keeping_alive(batches(schema, stream::iter(rows).map(Ok)), reservation)
            }
            Self::Stored(rows) => keeping_alive(rows.read(task), rows),
        }
    }
}
