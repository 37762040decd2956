//! Reading a join's build side into memory, for as long as the pool grants it.

use crate::stand_in::Task;
use crate::streams::{BatchStream, batches};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::{StreamExt, TryStreamExt, stream};

/// The first batches of a stream.
pub struct Block {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    pub rows: usize,
    /// Whether the stream has ended, with all that a join needs for the batches granted. If not,
    /// the last batch is the one that was refused.
    pub is_whole: bool,
    /// What was granted.
    held: MemoryReservation,
    batch_bytes: usize,
}

impl Block {
    /// Reads until the input ends or the pool refuses. A join copies the batches into one, and
    /// `index_bytes` is what it adds for a number of rows.
    pub async fn gather(
        task: &Task,
        input: &mut BatchStream,
        index_bytes: impl Fn(usize) -> Result<usize>,
    ) -> Result<Self> {
        let name = format!("Forebay{}[{}] build", task.stock.name(), task.partition);
        let held =
            MemoryConsumer::new(name).with_can_spill(true).register(task.context.memory_pool());
        let (mut gathered, mut counter) = (Vec::new(), RecordBatchMemoryCounter::new());
        let (mut rows, mut is_whole) = (0, true);
        while is_whole && let Some(batch) = input.try_next().await? {
            counter.count_batch(&batch);
            rows += batch.num_rows();
            gathered.push(batch);
            match held.try_resize(2 * counter.memory_usage() + index_bytes(rows)?) {
                Ok(()) => {}
                Err(DataFusionError::ResourcesExhausted(_)) => is_whole = false,
                Err(other) => return Err(other),
            }
        }
        let (schema, batch_bytes) = (input.schema(), counter.memory_usage());
        Ok(Self { schema, batches: gathered, rows, is_whole, held, batch_bytes })
    }

    /// The batches for a join to build on, and the memory to hold until that join is over.
    pub fn into_build_side(self) -> (BatchStream, MemoryReservation) {
        (batches(self.schema, stream::iter(self.batches).map(Ok)), self.held)
    }

    /// The whole stream again, from its first row. The batches are refunded once they are taken.
    pub fn put_back(self, rest: BatchStream) -> BatchStream {
        let held = self.held;
        held.resize(self.batch_bytes.min(held.size()));
        let refund = std::iter::from_fn(move || {
            held.free();
            None
        });
        let first = stream::iter(self.batches.into_iter().map(Ok).chain(refund));
        batches(self.schema, first.chain(rest))
    }
}
