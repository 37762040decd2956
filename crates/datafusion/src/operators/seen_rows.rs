//! The rows that a recursive query with `UNION` has given so far, as a set that can spill.
//!
//! A row is known by its *key*, which is its bytes in Arrow's row format. The latest keys are in a hash set.
//! When the memory pool refuses that, they become a *run*: a stored table in the order of their hashes. Runs
//! of about one size are merged, so there are only a few.
//!
//! Once there is a run, each round's rows are sorted by their hashes too. A batch then covers a narrow range
//! of those, and looking it up reads only the segments of a run that lie in that range. So a round costs about
//! what its own rows do, however many came before.

use super::sort::sort;
use crate::replacement::PartitionTask;
use crate::streams::{
    BatchStream, batch_with_row_count, batches, keeping_alive, without_last_column,
};
use crate::workspace::{StoredRows, Workspace};
use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, LargeBinaryArray, RecordBatch, UInt64Array,
};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaBuilder, SchemaRef};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::utils::normalize_float_zero;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_expr::{PhysicalSortExpr, expressions::Column};
use forebay::col;
use futures::{StreamExt, TryStreamExt, stream};
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::{mem, sync::Arc};

/// What the set takes for a key beside its bytes: the allocation's header, and its slots in the old and the new
/// table while the set grows.
const KEY_OVERHEAD_BYTES: usize = 80;
const HASH_COLUMN: &str = "__forebay_hash";

pub struct SeenRows {
    task: PartitionTask,
    workspace: Workspace,
    keys: Arc<KeyMaker>,
    latest: HashSet<Box<[u8]>>,
    /// Covers `latest`.
    reservation: MemoryReservation,
    /// From the largest to the smallest.
    runs: Vec<StoredRows>,
}

struct KeyMaker {
    converter: RowConverter,
    hasher: RandomState,
}

impl KeyMaker {
    fn keys_of(&self, batch: &RecordBatch) -> Result<Rows> {
        // SQL takes the two zeros for one value.
        let columns = Vec::from_iter(batch.columns().iter().map(normalize_float_zero));
        Ok(self.converter.convert_columns(&columns)?)
    }

    fn hashes_of<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> UInt64Array {
        UInt64Array::from_iter_values(keys.map(|key| self.hasher.hash_one(key)))
    }
}

fn sort_fields(schema: &Schema) -> Vec<SortField> {
    schema.fields().iter().map(|field| SortField::new(field.data_type().clone())).collect()
}

fn run_schema() -> SchemaRef {
    let hash = Field::new(HASH_COLUMN, DataType::UInt64, false);
    Arc::new(Schema::new(vec![Field::new("key", DataType::LargeBinary, false), hash]))
}

impl SeenRows {
    pub fn supports(schema: &Schema) -> bool {
        !schema.fields().is_empty() && RowConverter::supports_fields(&sort_fields(schema))
    }

    pub fn new(task: &PartitionTask, workspace: Workspace) -> Result<Self> {
        let converter = RowConverter::new(sort_fields(&task.stock.schema()))?;
        let consumer = MemoryConsumer::new(format!("{} seen", task.name())).with_can_spill(true);
        Ok(Self {
            task: task.clone(),
            workspace,
            keys: Arc::new(KeyMaker { converter, hasher: RandomState::new() }),
            latest: HashSet::new(),
            reservation: consumer.register(task.context.memory_pool()),
            runs: Vec::new(),
        })
    }

    /// Whether rows should be put [in lookup order](Self::in_lookup_order) before they are added.
    pub fn has_spilled(&self) -> bool {
        !self.runs.is_empty()
    }

    pub async fn in_lookup_order(&self, rows: BatchStream) -> Result<BatchStream> {
        let mut schema = SchemaBuilder::from(&*rows.schema());
        schema.push(Field::new(HASH_COLUMN, DataType::UInt64, false));
        let schema = Arc::new(schema.finish());
        let (keys, own_schema) = (self.keys.clone(), schema.clone());
        let hashed = rows.map(move |batch| {
            let batch = batch?;
            let hashes = keys.hashes_of(keys.keys_of(&batch)?.iter().map(|key| key.data()));
            let columns = [batch.columns(), &[Arc::new(hashes) as ArrayRef]].concat();
            batch_with_row_count(&own_schema, columns, batch.num_rows())
        });
        without_last_column(self.sort_by_hash(batches(schema, hashed)).await?)
    }

    /// Adds the rows, and returns those that are new.
    pub async fn add(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let keys = self.keys.keys_of(batch)?;
        let mut unseen = HashSet::<_>::from_iter(keys.iter().map(|key| key.data()));
        unseen.retain(|&key| !self.latest.contains(key));
        self.remove_stored(&mut unseen).await?;

        let bytes = unseen.iter().map(|key| key.len() + KEY_OVERHEAD_BYTES).sum();
        self.latest.extend(unseen.iter().map(|&key| key.into()));
        let is_new = Vec::from_iter(keys.iter().map(|key| unseen.remove(key.data())));
        match self.reservation.try_grow(bytes) {
            Err(DataFusionError::ResourcesExhausted(_)) => self.spill().await?,
            outcome => outcome?,
        }
        Ok(filter_record_batch(batch, &BooleanArray::from(is_new))?)
    }

    async fn remove_stored(&self, keys: &mut HashSet<&[u8]>) -> Result<()> {
        if keys.is_empty() || self.runs.is_empty() {
            return Ok(());
        }
        let filter = col(HASH_COLUMN).is_in_array(&self.keys.hashes_of(keys.iter().copied()));
        for run in &self.runs {
            let mut candidates = run.read_where(&self.task, filter.clone());
            while let Some(batch) = candidates.try_next().await? {
                batch
                    .column(0)
                    .as_binary::<i64>()
                    .iter()
                    .flatten()
                    .for_each(|key| _ = keys.remove(key));
            }
        }
        Ok(())
    }

    /// Makes a run of the latest keys, and of the runs that are not much larger than what it has so far.
    async fn spill(&mut self) -> Result<()> {
        let mut count = self.latest.len() as u64;
        let mut parts = vec![self.take_latest()];
        while let Some(run) = self.runs.pop_if(|run| run.count() <= 2 * count) {
            count += run.count();
            parts.push(keeping_alive(run.read(&self.task), run));
        }
        let sorted =
            self.sort_by_hash(batches(run_schema(), stream::iter(parts).flatten())).await?;
        self.runs.push(self.workspace.store(sorted).await?);
        Ok(())
    }

    /// Empties the set into a stream, which gives its memory back as it is read.
    fn take_latest(&mut self) -> BatchStream {
        let (keys, reservation) = (self.keys.clone(), self.reservation.take());
        let batch_rows = self.task.context.session_config().batch_size();
        let rows = stream::iter(mem::take(&mut self.latest)).chunks(batch_rows).map(move |chunk| {
            let hashes = keys.hashes_of(chunk.iter().map(AsRef::as_ref));
            let stored = LargeBinaryArray::from_iter_values(&chunk);
            reservation.shrink(stored.value_data().len().min(reservation.size()));
            batch_with_row_count(
                &run_schema(),
                vec![Arc::new(stored), Arc::new(hashes)],
                chunk.len(),
            )
        });
        batches(run_schema(), rows)
    }

    /// The hash must be the last column.
    async fn sort_by_hash(&self, rows: BatchStream) -> Result<BatchStream> {
        let hash = Arc::new(Column::new(HASH_COLUMN, rows.schema().fields().len() - 1));
        sort(rows, &[PhysicalSortExpr::new_default(hash)], None, &self.workspace).await
    }
}
