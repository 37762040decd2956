//! Runs the query that seems to be for a new table, and keeps its result within the budget.

use super::copy::{Partitions, attach_copy};
use super::guess::{ExpectedTable, take_expected_table};
use super::mapped::BatchFile;
use super::statement::empty_table;
use crate::error::failure;
use crate::operators::OncePerRun;
use crate::pool::charge_what_is_spare;
use crate::replacement::{PartitionTask, PlanRef, Replacement, ReplacementExec};
use crate::streams::{BatchStream, batches, deferred, spawn};
use crate::table::{cast_to_schema, open_writers};
use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlanProperties, execute_stream_partitioned};
use forebay::{Account, Async, MIB, Reservation, Store, TableWriter};
use futures::{TryStreamExt, future::try_join_all, stream};
use std::sync::Arc;

/// A result of up to this size stays DataFusion's own table, so that a program with only such tables runs as on stock.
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
    let (table, account) = empty_table(&store, &expected.name, expected.schema.clone())?;
    let inputs = execute_stream_partitioned(task.stock, task.context)?;
    let count = inputs.len();
    let readers = open_writers(&table, count).await?.into_iter().map(|writer| PartitionReader {
        store: store.clone(),
        account: account.clone(),
        schema: expected.schema.clone(),
        writer: Some(writer.into_async()),
        small_bytes: SMALL_RESULT_BYTES / count,
        heap_bytes: account.limit() / HEAP_DIVISOR / count,
        unwritten: Vec::new(),
        kept: Vec::new(),
        charges: Vec::new(),
        file: None,
    });
    let readers = try_join_all(readers.zip(inputs).map(|(it, rows)| spawn(it.read(rows)))).await?;
    if readers.iter().all(|reader| reader.writer.is_some()) {
        return Ok(readers.into_iter().map(|reader| reader.unwritten).collect());
    }
    let (mut result, mut charges) = (Vec::new(), Vec::new());
    for mut reader in readers {
        reader.finish().await?;
        result.push(reader.kept);
        charges.append(&mut reader.charges);
    }
    attach_copy(&mut result, table, charges)?;
    Ok(result)
}

/// Reads one partition of the result.
struct PartitionReader {
    store: Arc<Store>,
    account: Account,
    /// The table's.
    schema: SchemaRef,
    /// `None` once it has finished.
    writer: Option<Async<TableWriter>>,
    /// What is left of the partition's share of a small result.
    small_bytes: usize,
    /// What is left of its share of the heap.
    heap_bytes: usize,
    unwritten: Vec<RecordBatch>,
    /// The batches that have been written, in the form that the caller gets.
    kept: Vec<RecordBatch>,
    charges: Vec<Reservation>,
    file: Option<BatchFile>,
}

impl PartitionReader {
    /// Writes nothing if the partition is small.
    async fn read(mut self, mut input: BatchStream) -> Result<Self> {
        while let Some(batch) = input.try_next().await? {
            self.small_bytes =
                self.small_bytes.saturating_sub(get_record_batch_memory_size(&batch));
            self.unwritten.push(batch);
            if self.small_bytes == 0 {
                self.write().await?;
            }
        }
        drop(input);
        if self.small_bytes == 0 {
            self.finish().await?;
        }
        Ok(self)
    }

    async fn finish(&mut self) -> Result<()> {
        self.write().await?;
        self.file = None;
        let Some(writer) = self.writer.take() else { return Ok(()) };
        writer.finish().await.map(drop).map_err(failure)
    }

    async fn write(&mut self) -> Result<()> {
        for batch in std::mem::take(&mut self.unwritten) {
            let rows = cast_to_schema(&self.schema, batch.columns(), batch.num_rows())?;
            let writer = self.writer.as_mut().expect("no batch comes after the end");
            writer.write(&rows).await.map_err(failure)?;
            let batch = self.within_budget(batch).await?;
            self.kept.push(batch);
        }
        Ok(())
    }

    /// The same batch with a charge, or else a copy in the file. If the store has no place for a file, it stays uncharged.
    async fn within_budget(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        let bytes = get_record_batch_memory_size(&batch);
        if bytes <= self.heap_bytes {
            let charge = charge_what_is_spare(&self.account, bytes).await;
            if charge.bytes() == bytes {
                self.heap_bytes -= bytes;
                self.charges.push(charge);
                return Ok(batch);
            }
        }
        let handles = batch.num_columns() * ARRAY_HANDLE_BYTES;
        self.charges.push(charge_what_is_spare(&self.account, handles).await);
        let (store, file) = (self.store.clone(), self.file.take());
        let copy = self.account.offload(move || -> Result<_> {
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
