//! Window functions that need a whole window partition, computed one such partition at a time.
//!
//! A *window partition* is the rows with equal `PARTITION BY` keys. The input is sorted by those
//! keys, so each is a run of adjacent rows. DataFusion's operator keeps all of its input, and does
//! not tell the memory pool. This one handles each batch in three parts:
//!
//! 1. Rows that continue the last batch's window partition are added to the [`OpenPartition`].
//! 2. If other rows follow, the open partition is complete and is emitted. So are the window
//!    partitions that lie wholly within the batch.
//! 3. The batch's last run may go on in the next batch, so it becomes the open partition.
//!
//! The open partition's rows are charged to the memory pool. If that is refused, and every function
//! is an aggregate of the whole partition, the rows move to a queue that can spill and only the
//! [running totals](WindowTotals) stay in memory. Otherwise the query fails.
//!
//! Charging rows and queueing them may block the thread while the store spills.

use super::window_totals::{WindowTotals, whole_partition_aggregate};
use super::workspace::{SpillMeter, Workspace, WorkspaceFactory};
use crate::error::failure;
use crate::replacement::{PartitionTask, Replacement};
use crate::streams::{BatchStream, batch_with_row_count, batches};
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::{concat, concat_batches, partition};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{TryEmitter, async_try_stream};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::{WindowExpr, coop::make_cooperative, windows::WindowAggExec};
use forebay::buffer::{QueueReader, QueueWriter, queue};
use futures::TryStreamExt;
use std::{mem, ops::Range, sync::Arc};

/// The estimated memory of one function's result for one row.
const RESULT_BYTES: usize = 16;

type Output = TryEmitter<RecordBatch, DataFusionError>;

/// Runs in place of a `WindowAggExec`.
#[derive(Debug)]
pub struct SpillingWindow(pub WorkspaceFactory);

impl Replacement for SpillingWindow {
    fn run(&self, task: PartitionTask) -> Result<BatchStream> {
        let input = task.node::<WindowAggExec>().input();
        let input = input.execute(task.partition, task.context.clone())?;
        let schema = task.stock.schema();
        let workspace = self.0.open(&task)?;
        let rows = async_try_stream(|output| compute_windows(task, workspace, input, output));
        Ok(make_cooperative(batches(schema, rows)))
    }

    fn for_new_run(&self) -> Box<dyn Replacement> {
        Box::new(Self(self.0.clone()))
    }
}

/// Splits `input` into window partitions, and emits its rows with the functions' results.
async fn compute_windows(
    task: PartitionTask,
    workspace: Workspace,
    mut input: BatchStream,
    mut output: Output,
) -> Result<()> {
    let mut open = OpenPartition::new(&task, workspace);
    // The `PARTITION BY` keys of the previous batch's last row.
    let mut last_key: Option<Vec<ArrayRef>> = None;
    while let Some(batch) = input.try_next().await? {
        let rows = batch.num_rows();
        if rows == 0 {
            continue;
        }
        // All the functions of one operator have the same `PARTITION BY`.
        let keys = functions(&task)[0].partition_by().iter();
        let keys =
            keys.map(|key| key.evaluate(&batch)?.into_array(rows)).collect::<Result<Vec<_>>>()?;
        let mut runs = runs_of_equal_keys(&keys, rows)?;

        let previous = last_key.replace(keys.iter().map(|key| key.slice(rows - 1, 1)).collect());
        if let Some(previous) = previous
            && first_row_has_key(&keys, &previous)?
        {
            open.push(batch.slice(0, runs.remove(0).end))?;
        }

        let Some(last_run) = runs.pop() else { continue };
        open.emit_and_reset(&mut output).await?;
        if let Some(first_run) = runs.first() {
            let results = evaluate_partitions(&task, &batch, &runs)?;
            let complete = batch.slice(first_run.start, last_run.start - first_run.start);
            output.emit(with_results(&task, &complete, results)?).await;
        }
        open.push(batch.slice(last_run.start, last_run.len()))?;
    }
    open.emit_and_reset(&mut output).await
}

fn functions(task: &PartitionTask) -> &[Arc<dyn WindowExpr>] {
    task.node::<WindowAggExec>().window_expr()
}

/// The ranges of adjacent rows whose keys are equal. With no keys, all rows make one range.
fn runs_of_equal_keys(keys: &[ArrayRef], rows: usize) -> Result<Vec<Range<usize>>> {
    Ok(if keys.is_empty() { std::iter::once(0..rows).collect() } else { partition(keys)?.ranges() })
}

/// Whether the first row of `keys` equals `key`, which is one row of the same columns.
fn first_row_has_key(keys: &[ArrayRef], key: &[ArrayRef]) -> Result<bool> {
    // Compare them as two adjacent rows, so that equality is the same as within a batch.
    let two_rows =
        key.iter().zip(keys).map(|(value, column)| concat(&[value, &column.slice(0, 1)]));
    let two_rows = two_rows.collect::<Result<Vec<_>, _>>()?;
    Ok(runs_of_equal_keys(&two_rows, 2)?.len() == 1)
}

/// Returns a column of results for each function. Each range must be a whole window partition.
fn evaluate_partitions(
    task: &PartitionTask,
    batch: &RecordBatch,
    ranges: &[Range<usize>],
) -> Result<Vec<ArrayRef>> {
    let results = |function: &Arc<dyn WindowExpr>| {
        let parts =
            ranges.iter().map(|range| function.evaluate(&batch.slice(range.start, range.len())));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    };
    functions(task).iter().map(results).collect()
}

/// An output batch: the columns of the input, and then one for each function.
fn with_results(
    task: &PartitionTask,
    batch: &RecordBatch,
    results: Vec<ArrayRef>,
) -> Result<RecordBatch> {
    batch_with_row_count(
        &task.stock.schema(),
        [batch.columns(), &results].concat(),
        batch.num_rows(),
    )
}

/// The rows of the window partition whose end has not been seen yet.
struct OpenPartition<'a> {
    task: &'a PartitionTask,
    workspace: Workspace,
    /// Each function's aggregate, if they all cover the whole partition. Only then can rows spill.
    aggregates: Option<Vec<&'a AggregateFunctionExpr>>,
    /// Pays for `in_memory`.
    reservation: MemoryReservation,
    in_memory: InMemoryRows,
    /// Set once the memory pool has refused. It then has all the rows, and `in_memory` has none.
    queued: Option<QueuedRows>,
}

#[derive(Default)]
struct InMemoryRows {
    batches: Vec<RecordBatch>,
    memory: RecordBatchMemoryCounter,
    row_count: usize,
}

impl<'a> OpenPartition<'a> {
    fn new(task: &'a PartitionTask, workspace: Workspace) -> Self {
        let aggregates: Option<Vec<_>> =
            functions(task).iter().map(whole_partition_aggregate).collect();
        let reservation =
            MemoryConsumer::new(format!("ForebayWindowAggExec[{}] rows", task.partition))
                .with_can_spill(aggregates.is_some())
                .register(task.context.memory_pool());
        let in_memory = InMemoryRows::default();
        Self { task, workspace, aggregates, reservation, in_memory, queued: None }
    }

    /// Adds rows to the partition. Fails if they neither fit in memory nor can spill.
    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if let Some(queued) = &mut self.queued {
            return queued.push(&batch);
        }
        let rows = &mut self.in_memory;
        rows.memory.count_batch(&batch);
        rows.row_count += batch.num_rows();
        rows.batches.push(batch);
        // The batches count twice, because they are concatenated to be evaluated.
        let result_bytes = rows.row_count * functions(self.task).len() * RESULT_BYTES;
        let needed = 2 * rows.memory.memory_usage() + result_bytes;
        match (self.reservation.try_resize(needed), &self.aggregates) {
            (Err(DataFusionError::ResourcesExhausted(_)), Some(aggregates)) => {
                let schema = rows.batches[0].schema();
                let mut queued = QueuedRows::new(self.task, &self.workspace, aggregates, schema)?;
                for batch in mem::take(rows).batches {
                    queued.push(&batch)?;
                }
                self.queued = Some(queued);
                self.reservation.free();
                Ok(())
            }
            (outcome, _) => outcome,
        }
    }

    /// Emits the partition's rows with their results, and leaves this empty for the next partition.
    async fn emit_and_reset(&mut self, output: &mut Output) -> Result<()> {
        if let Some(queued) = self.queued.take() {
            return queued.emit(self.task, output).await;
        }
        let InMemoryRows { batches, row_count, .. } = mem::take(&mut self.in_memory);
        if row_count == 0 {
            return Ok(());
        }
        let whole = concat_batches(batches[0].schema_ref(), &batches)?;
        let results = evaluate_partitions(self.task, &whole, &runs_of_equal_keys(&[], row_count)?)?;
        // Emit the batches as they came, since the operators above expect batches of that size.
        drop(whole);
        let mut start = 0;
        for batch in batches {
            let share = results.iter().map(|all| all.slice(start, batch.num_rows())).collect();
            start += batch.num_rows();
            output.emit(with_results(self.task, &batch, share)?).await;
        }
        self.reservation.free();
        Ok(())
    }
}

/// A window partition's rows in a queue that can spill, with the aggregates of those rows.
struct QueuedRows {
    writer: QueueWriter<RecordBatch>,
    reader: QueueReader<RecordBatch>,
    totals: WindowTotals,
    /// Pays for the totals, which cannot spill as the rows do.
    totals_reservation: MemoryReservation,
    meter: SpillMeter,
}

impl QueuedRows {
    fn new(
        task: &PartitionTask,
        workspace: &Workspace,
        aggregates: &[&AggregateFunctionExpr],
        schema: SchemaRef,
    ) -> Result<Self> {
        let totals = WindowTotals::new(functions(task), aggregates)?;
        let (writer, reader) = queue(&workspace.account, schema).map_err(failure)?;
        let name = format!("ForebayWindowAggExec[{}] totals", task.partition);
        let totals_reservation = MemoryConsumer::new(name).register(task.context.memory_pool());
        Ok(Self { writer, reader, totals, totals_reservation, meter: workspace.meter() })
    }

    fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        self.totals.update(batch)?;
        self.totals_reservation.try_resize(self.totals.memory_bytes())?;
        self.meter.count(batch)?;
        self.writer.push(batch).map_err(failure)
    }

    /// Reads the rows back, and emits each with the same totals. The reservation and the meter
    /// stay in `self` until that is done.
    async fn emit(self, task: &PartitionTask, output: &mut Output) -> Result<()> {
        self.writer.finish().map_err(failure)?;
        let totals = self.totals.finish()?;
        let mut rows = self.reader.into_stream();
        while let Some(batch) = rows.try_next().await.map_err(failure)? {
            let results = totals.iter().map(|total| total.to_array_of_size(batch.num_rows()));
            let batch = with_results(task, &batch, results.collect::<Result<_>>()?)?;
            output.emit(batch).await;
        }
        Ok(())
    }
}
