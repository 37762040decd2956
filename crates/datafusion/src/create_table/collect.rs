//! Runs the query that seems to be for a new table, and keeps its result within the budget.

use super::guess::{ExpectedTable, take_expected_table};
use super::mapped::BatchFile;
use super::own_rows::own_bytes;
use super::statement::empty_table;
use super::written::{Partitions, attach_table};
use crate::error::failure;
use crate::operators::OncePerRun;
use crate::pool::{account_of, charge_what_is_spare};
use crate::replacement::{PartitionTask, PlanRef, Replacement, ReplacementExec};
use crate::streams::{BatchStream, batches, deferred, spawn};
use crate::table::{cast_to_schema, open_writers};
use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::Session;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlanProperties, execute_stream_partitioned};
use forebay::{Account, MIB, Reservation, Store, Table, TableWriter};
use futures::{Stream, StreamExt, TryStreamExt, future::try_join_all, lock::Mutex, stream};
use std::sync::Arc;

/// A result stays DataFusion's own table while each partition is within its share of this. So a program with only
/// small tables runs as on stock.
const SMALL_RESULT_BYTES: usize = MIB;
/// A result's batches take at most the limit divided by this of the heap.
const HEAP_DIVISOR: usize = 8;
/// About what is left on the heap of an array whose buffers are in a file.
const ARRAY_HANDLE_BYTES: usize = 192;

/// Plans with another planner, and puts a [`Collecting`] above the query of a `CREATE TABLE`.
#[derive(Debug)]
pub struct CollectingPlanner(pub Arc<dyn QueryPlanner + Send + Sync>);

#[async_trait]
impl QueryPlanner for CollectingPlanner {
    async fn create_physical_plan(
        &self,
        query: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<PlanRef> {
        // This must come before any wait, after which the task may be on another thread.
        let expected = take_expected_table(query);
        let plan = self.0.create_physical_plan(query, session).await?;
        let can_collect =
            !plan.boundedness().is_unbounded() && tokio::runtime::Handle::try_current().is_ok();
        Ok(match expected.zip(session.config().get_extension::<Store>()) {
            Some((table, store)) if can_collect => {
                let collecting = Collecting { table, store, result: OncePerRun::default() };
                ReplacementExec::plan(plan, Box::new(collecting))
            }
            _ => plan,
        })
    }
}

/// Gives the rows of the plan that it wraps, once all of them are in a table too.
#[derive(Debug)]
struct Collecting {
    table: ExpectedTable,
    store: Arc<Store>,
    result: OncePerRun<Partitions>,
}

impl Replacement for Collecting {
    fn run(&self, task: PartitionTask) -> Result<BatchStream> {
        let collecting = collect(task.clone(), self.table.clone(), self.store.clone());
        let result = self.result.get(&task, collecting);
        Ok(deferred(task.stock.schema(), async move {
            let own = result.await?[task.partition].clone();
            Ok(batches(task.stock.schema(), stream::iter(own.into_iter().map(Ok))))
        }))
    }

    fn for_new_run(&self) -> Box<dyn Replacement> {
        let (table, store) = (self.table.clone(), self.store.clone());
        Box::new(Self { table, store, result: OncePerRun::default() })
    }
}

async fn collect(
    task: PartitionTask,
    expected: ExpectedTable,
    store: Arc<Store>,
) -> Result<Partitions> {
    let session = account_of(&task.context).unwrap_or(store.account());
    let account = session.child("rows for a new table").open().map_err(failure)?;
    let inputs = execute_stream_partitioned(task.stock, task.context)?;
    let partitions = inputs.len();
    let shared =
        Arc::new(SharedByReaders { store, account, expected, partitions, open: Mutex::new(None) });
    let read = |(index, rows)| spawn(PartitionReader::new(shared.clone(), index).read(rows));
    let readers = try_join_all(inputs.into_iter().enumerate().map(read)).await?;
    let Some(table) = shared.open.lock().await.as_ref().map(|open| open.table.clone()) else {
        return Ok(readers.into_iter().map(|small| small.batches).collect());
    };
    let (mut result, mut charges) = (Vec::new(), Vec::new());
    for mut reader in readers {
        if !reader.is_written {
            reader.write(stream::empty()).await?;
        }
        result.push(reader.batches);
        charges.append(&mut reader.charges);
    }
    attach_table(&mut result, table, charges)?;
    Ok(result)
}

/// What the readers of one result share.
struct SharedByReaders {
    store: Arc<Store>,
    /// For the batches. The table outlives the session's account, and so has its own.
    account: Account,
    expected: ExpectedTable,
    partitions: usize,
    /// `None` for as long as every partition is small.
    open: Mutex<Option<OpenTable>>,
}

struct OpenTable {
    table: Table,
    /// Each is taken by its partition's reader.
    writers: Vec<Option<TableWriter>>,
}

impl SharedByReaders {
    async fn writer(&self, partition: usize) -> Result<TableWriter> {
        let mut slot = self.open.lock().await;
        let open = match &mut *slot {
            Some(open) => open,
            None => {
                let ExpectedTable { name, schema } = &self.expected;
                let table = empty_table(&self.store, name, schema.clone())?;
                let writers = open_writers(&table, self.partitions).await?;
                slot.insert(OpenTable { table, writers: writers.into_iter().map(Some).collect() })
            }
        };
        Ok(open.writers[partition].take().expect("a partition is written once"))
    }
}

/// Reads one partition of the result.
struct PartitionReader {
    shared: Arc<SharedByReaders>,
    index: usize,
    is_written: bool,
    /// What the caller gets.
    batches: Vec<RecordBatch>,
    charges: Vec<Reservation>,
    /// What is left of the partition's share of the heap.
    heap_bytes: usize,
    file: Option<BatchFile>,
}

impl PartitionReader {
    fn new(shared: Arc<SharedByReaders>, index: usize) -> Self {
        let heap_bytes = shared.account.limit() / HEAP_DIVISOR / shared.partitions;
        let (batches, charges) = (Vec::new(), Vec::new());
        Self { shared, index, is_written: false, batches, charges, heap_bytes, file: None }
    }

    /// Writes nothing if the partition is small.
    async fn read(mut self, mut input: BatchStream) -> Result<Self> {
        let (mut bytes, small_bytes) = (0, SMALL_RESULT_BYTES / self.shared.partitions);
        while let Some(batch) = input.try_next().await? {
            // The quick measure counts all of each buffer that the batch has a part of.
            let at_most = get_record_batch_memory_size(&batch);
            bytes += if bytes + at_most <= small_bytes { at_most } else { own_bytes(&batch)? };
            self.batches.push(batch);
            if bytes > small_bytes {
                return self.write(input).await.map(|()| self);
            }
        }
        Ok(self)
    }

    /// Writes the batches that have been read, and the `rest`.
    async fn write(&mut self, rest: impl Stream<Item = Result<RecordBatch>> + Unpin) -> Result<()> {
        let mut writer = self.shared.writer(self.index).await?.into_async();
        let mut input = stream::iter(std::mem::take(&mut self.batches)).map(Ok).chain(rest);
        while let Some(batch) = input.try_next().await? {
            let schema = &self.shared.expected.schema;
            let rows = cast_to_schema(schema, batch.columns(), batch.num_rows())?;
            writer.write(&rows).await.map_err(failure)?;
            let batch = self.within_budget(batch).await?;
            self.batches.push(batch);
        }
        drop(input);
        (self.is_written, self.file) = (true, None);
        writer.finish().await.map(drop).map_err(failure)
    }

    /// The same batch with a charge, or else a copy in the file. If the store has no place for a file, it stays uncharged.
    async fn within_budget(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        let bytes = get_record_batch_memory_size(&batch);
        if bytes <= self.heap_bytes {
            let charge = charge_what_is_spare(&self.shared.account, bytes).await;
            if charge.bytes() == bytes {
                self.heap_bytes -= bytes;
                self.charges.push(charge);
                return Ok(batch);
            }
        }
        let handles = batch.num_columns() * ARRAY_HANDLE_BYTES;
        self.charges.push(charge_what_is_spare(&self.shared.account, handles).await);
        let (store, file) = (self.shared.store.clone(), self.file.take());
        let copy = self.shared.account.offload(move || -> Result<_> {
            let file = match file {
                None => store.scratch_file().map_err(failure)?.map(BatchFile::new),
                open => open,
            };
            let Some(mut file) = file else { return Ok((batch, None)) };
            Ok((file.add(&batch)?, Some(file)))
        });
        let (batch, file) = copy.await?;
        self.file = file;
        Ok(batch)
    }
}
