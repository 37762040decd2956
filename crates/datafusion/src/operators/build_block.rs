//! Reads a join's build side, or another operator's input, into memory for as long as the memory pool grants it.
//!
//! After each batch the reservation grows to all that a join would need for the rows so far. The
//! caller then either runs a join on the block, which is already paid for, or puts the block back
//! in front of the rest of the stream and takes a path that spills.
//!
//! A block here is those batches on the heap, and not a buffer's block. Growing the reservation may
//! evict chunks, and block the thread on the disk.

use crate::replacement::PartitionTask;
use crate::stream_input::run_stock_node_on;
use crate::streams::{BatchStream, batches, keeping_alive};
use crate::table::KeyBitmap;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::{StreamExt, TryStreamExt, stream};

/// The first batches of a stream, and the memory that a join needs to build on them.
pub struct BuildBlock {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    pub rows: usize,
    /// Whether the stream has ended and the memory pool granted everything. If not, the last batch
    /// is the one that was refused, and the reservation does not cover it.
    pub is_whole: bool,
    /// What the memory pool has granted.
    reservation: MemoryReservation,
    /// The memory of the batches alone, without what a join adds.
    batch_bytes: usize,
}

impl BuildBlock {
    /// Reads until `input` ends or the memory pool refuses. `index_bytes` gives the memory that the
    /// join needs to index a number of rows.
    pub async fn gather(
        task: &PartitionTask,
        input: &mut BatchStream,
        index_bytes: impl Fn(usize) -> Result<usize>,
    ) -> Result<Self> {
        Self::gather_up_to(usize::MAX, task, input, index_bytes).await
    }

    /// As [`gather`](Self::gather), and it also stops once it has reserved more than `most_bytes`.
    pub async fn gather_up_to(
        most_bytes: usize,
        task: &PartitionTask,
        input: &mut BatchStream,
        index_bytes: impl Fn(usize) -> Result<usize>,
    ) -> Result<Self> {
        let name = format!("{} build", task.name());
        let reservation =
            MemoryConsumer::new(name).with_can_spill(true).register(task.context.memory_pool());
        let mut gathered = Vec::new();
        let mut counter = RecordBatchMemoryCounter::new();
        let mut rows = 0;
        let mut is_whole = true;
        while is_whole && let Some(batch) = input.try_next().await? {
            if batch.num_rows() == 0 {
                continue;
            }
            counter.count_batch(&batch);
            rows += batch.num_rows();
            gathered.push(batch);
            // The batches count twice, because a join concatenates them into one.
            match reservation.try_resize(2 * counter.memory_usage() + index_bytes(rows)?) {
                Ok(()) => is_whole = reservation.size() <= most_bytes,
                Err(DataFusionError::ResourcesExhausted(_)) => is_whole = false,
                Err(other) => return Err(other),
            }
        }
        let batch_bytes = counter.memory_usage();
        Ok(Self {
            schema: input.schema(),
            batches: gathered,
            rows,
            is_whole,
            reservation,
            batch_bytes,
        })
    }

    /// The bitmap of a column of integer keys, if they suit one and the memory pool grants it too.
    pub fn key_bitmap(&self, column: usize) -> Option<KeyBitmap> {
        let keys = Vec::from_iter(self.batches.iter().map(|batch| batch.column(column).clone()));
        KeyBitmap::of(&keys, |bytes| self.reservation.try_grow(bytes).is_ok())
    }

    /// Returns the batches for a join to build on, and the reservation to keep until that join
    /// ends.
    pub fn into_build_side(self) -> (BatchStream, MemoryReservation) {
        (batches(self.schema, stream::iter(self.batches).map(Ok)), self.reservation)
    }

    /// Runs the task's own node, which has one input, on a block that is whole.
    pub fn run_stock_node(self, task: &PartitionTask) -> Result<BatchStream> {
        let (rows, reservation) = self.into_build_side();
        let unlimited = PartitionTask { context: task.unlimited_context(), ..task.clone() };
        Ok(keeping_alive(run_stock_node_on(rows, &unlimited)?, reservation))
    }

    /// Returns the whole stream again: these batches, and then `rest`. Each batch stays reserved until it
    /// has been taken.
    pub fn put_back(self, rest: BatchStream) -> BatchStream {
        let reservation = self.reservation;
        // No join will run on these batches, so release the memory for its copy and its index.
        reservation.resize(self.batch_bytes.min(reservation.size()));
        let mut rows_left = self.rows;
        let refund = move |batch: &RecordBatch| {
            // Batches may share buffers, so each is taken to have its rows' share.
            let share = batch.num_rows() as f64 / rows_left as f64;
            reservation.shrink((reservation.size() as f64 * share) as usize);
            rows_left -= batch.num_rows();
        };
        let first = stream::iter(self.batches.into_iter().inspect(refund).map(Ok));
        batches(self.schema, first.chain(rest))
    }
}
