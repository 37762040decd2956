//! Runs the query that seems to be for a new table, and keeps its result within the budget.

use super::catalog::is_watched;
use super::guess::{ExpectedTable, forget_free_names, take_expected_table};
use super::mapped::BatchFile;
use super::own_rows::{own_bytes, own_rows};
use super::statement::empty_table;
use super::written::{Partitions, attach_table};
use crate::error::failure;
use crate::operators::OncePerRun;
use crate::pool::{account_of, charge_what_is_spare, reserve_what_is_spare};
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
use forebay::{Account, KIB, Reservation, Store, TableWriter};
use futures::{TryStreamExt, future::try_join_all, stream};
use std::sync::Arc;

/// So much of a result stays on the heap even if the budget has no room to spare, as a batch in flight would.
const UNCHARGED_BYTES: usize = 256 * KIB;
/// A result's batches take at most the limit divided by this of the heap.
const HEAP_DIVISOR: usize = 8;
/// About what is left on the heap of an array whose buffers are in a file.
const ARRAY_HANDLE_BYTES: usize = 192;
const NO_ROOM_FOR_COPY: &str = "CREATE TABLE could not keep the copy of its rows that `sql` collects, and that `sql_in_store` does without";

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
        if is_watched(&session.catalog_list()) {
            forget_free_names();
        }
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
    let schema = task.stock.schema();
    let inputs = execute_stream_partitioned(task.stock, task.context)?;
    let partitions = inputs.len();
    let table = empty_table(&store, &expected.name, expected.schema)?;
    let writers = open_writers(&table, partitions).await?;
    let tasks = inputs.into_iter().zip(writers).map(|(input, writer)| {
        spawn(CallersCopy::new(&store, &account, partitions).fill(input, writer))
    });
    let (mut result, mut charges) = (Vec::new(), Vec::new());
    for mut copy in try_join_all(tasks).await? {
        result.push(copy.batches);
        charges.append(&mut copy.charges);
    }
    attach_table(&mut result, &schema, table, charges)?;
    Ok(result)
}

/// The batches of one partition, as the query's caller gets them.
struct CallersCopy {
    store: Arc<Store>,
    /// The table outlives the session's account, and so has another.
    account: Account,
    batches: Vec<RecordBatch>,
    charges: Vec<Reservation>,
    /// What is left of the partition's share of [`UNCHARGED_BYTES`].
    uncharged_bytes: usize,
    /// What is left of its share of the heap beyond that.
    heap_bytes: usize,
    file: Option<BatchFile>,
}

impl CallersCopy {
    fn new(store: &Arc<Store>, account: &Account, partitions: usize) -> Self {
        Self {
            store: store.clone(),
            account: account.clone(),
            batches: Vec::new(),
            charges: Vec::new(),
            uncharged_bytes: UNCHARGED_BYTES / partitions,
            heap_bytes: account.limit() / HEAP_DIVISOR / partitions,
            file: None,
        }
    }

    /// Writes all of `input`, and keeps it too.
    async fn fill(mut self, mut input: BatchStream, writer: TableWriter) -> Result<Self> {
        let schema = writer.schema().clone();
        let mut writer = writer.into_async();
        while let Some(batch) = input.try_next().await? {
            let rows = cast_to_schema(&schema, batch.columns(), batch.num_rows())?;
            writer.write(&rows).await.map_err(failure)?;
            let batch = self.within_budget(batch).await?;
            self.batches.push(batch);
        }
        drop(input);
        self.file = None;
        writer.finish().await.map_err(failure)?;
        Ok(self)
    }

    /// The same batch with a charge, or else an equal one in the file.
    async fn within_budget(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        let bytes = get_record_batch_memory_size(&batch);
        if bytes <= self.uncharged_bytes {
            self.uncharged_bytes -= bytes;
            return Ok(batch);
        }
        if bytes <= self.heap_bytes {
            let charge = charge_what_is_spare(&self.account, bytes).await;
            if charge.bytes() == bytes {
                self.heap_bytes -= bytes;
                self.charges.push(charge);
                return Ok(batch);
            }
        }
        let (store, account, file) = (self.store.clone(), self.account.clone(), self.file.take());
        let stow = self.account.offload(move || -> Result<_> {
            let mut file = match file {
                None => store.scratch_file().map_err(failure)?.map(BatchFile::new),
                open => open,
            };
            let (batch, charge) = match &mut file {
                Some(file) => {
                    let handles = batch.num_columns() * ARRAY_HANDLE_BYTES;
                    (file.add(&batch)?, reserve_what_is_spare(&account, handles))
                }
                // The store has no place for a file, so all of the copy must fit in memory.
                None => {
                    let batch = own_rows(&batch)?;
                    let charge = account.reserve(own_bytes(&batch)?).map_err(failure)?;
                    (batch, charge)
                }
            };
            Ok((batch, charge, file))
        });
        let (batch, charge, file) = stow.await.map_err(|error| error.context(NO_ROOM_FOR_COPY))?;
        self.charges.push(charge);
        self.file = file;
        Ok(batch)
    }
}
