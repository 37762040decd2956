//! Window functions that need a whole window partition, computed one such partition at a time.
//!
//! A *window partition* is the rows with equal `PARTITION BY` keys. The input is sorted by those
//! keys, so each is a run of adjacent rows. DataFusion's operator keeps all of its input, and does
//! not tell the memory pool. This one handles each batch in three parts:
//!
//! 1. Rows that continue the last batch's window partition are gathered with it.
//! 2. If other rows follow, that partition is complete and is emitted. So are the window partitions
//!    that lie wholly within the batch.
//! 3. The batch's last run may go on in the next batch, so it is gathered.
//!
//! A partition that the memory pool has no room for is stored, and its results are worked out by reading
//! it several times (`stored`, with `ranks` and `arguments`).

mod arguments;
mod ranks;
mod stored;

use super::gathered_rows::{GatheredRows, MemoryCost, RowGatherer};
use super::runs::{RunFinder, Runs};
use super::workspace::{Workspace, WorkspaceFactory};
use crate::replacement::{PartitionTask, Replacement};
use crate::streams::{BatchStream, Output, batch_with_row_count, batches};
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::{concat, concat_batches};
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion::physical_plan::{WindowExpr, coop::make_cooperative, windows::WindowAggExec};
use futures::TryStreamExt;
use std::{mem, ops::Range, slice, sync::Arc};
use stored::{Method, StoredWindow};

/// The estimated memory of one function's result for one row. DataFusion has most as a `ScalarValue` first.
const RESULT_BYTES: usize = 80;

/// Runs in place of a `WindowAggExec`.
#[derive(Debug)]
pub struct SpillingWindow(pub WorkspaceFactory);

impl Replacement for SpillingWindow {
    fn run(&self, task: PartitionTask) -> Result<BatchStream> {
        let input = task.node::<WindowAggExec>().input();
        let input = input.execute(task.partition, task.context.clone())?;
        let schema = task.stock.schema();
        let functions = task.node::<WindowAggExec>().window_expr().to_vec();
        let methods = functions.iter().map(Method::of).collect();
        let window = Window { workspace: self.0.open(&task)?, task, functions, methods };
        let rows = async_try_stream(|output| window.compute(input, output));
        Ok(make_cooperative(batches(schema, rows)))
    }

    fn for_new_run(&self) -> Box<dyn Replacement> {
        Box::new(Self(self.0.clone()))
    }
}

struct Window {
    task: PartitionTask,
    workspace: Workspace,
    functions: Vec<Arc<dyn WindowExpr>>,
    /// How each function is computed from stored rows. `None` if one cannot be.
    methods: Option<Vec<Method>>,
}

impl Window {
    /// Splits `input` into window partitions, and emits its rows with the functions' results.
    async fn compute(self, mut input: BatchStream, mut output: Output) -> Result<()> {
        let mut finder = RunFinder::default();
        let mut open = self.new_gatherer();
        while let Some(batch) = input.try_next().await? {
            // All the functions of one operator have the same `PARTITION BY`.
            let Runs { continued, mut started } =
                finder.split(&batch, self.functions[0].partition_by())?;
            open.push(batch.slice(0, continued)).await?;
            let Some(last) = started.pop() else { continue };
            self.emit(mem::replace(&mut open, self.new_gatherer()), &mut output).await?;
            if !started.is_empty() {
                let results = self.evaluate(&batch, &started)?;
                let complete = batch.slice(continued, last.start - continued);
                output.emit(self.with_results(&complete, results)?).await;
            }
            open.push(batch.slice(last.start, last.len())).await?;
        }
        drop(input);
        self.emit(open, &mut output).await
    }

    fn new_gatherer(&self) -> RowGatherer {
        // The batches are concatenated to be evaluated.
        let cost = MemoryCost { copies: 2, bytes_per_row: self.functions.len() * RESULT_BYTES };
        RowGatherer::new(&self.task, self.methods.is_some().then(|| self.workspace.clone()), cost)
    }

    /// Emits the rows of one window partition with their results.
    async fn emit(&self, rows: RowGatherer, output: &mut Output) -> Result<()> {
        match rows.finish().await? {
            GatheredRows::InMemory(batches, _) if batches.is_empty() => {}
            GatheredRows::InMemory(batches, _reservation) => {
                let whole = concat_batches(batches[0].schema_ref(), &batches)?;
                let results = self.evaluate(&whole, slice::from_ref(&(0..whole.num_rows())))?;
                // Emit the batches as they came, since the operators above expect batches of that size.
                drop(whole);
                let mut start = 0;
                for batch in batches {
                    let share =
                        results.iter().map(|all| all.slice(start, batch.num_rows())).collect();
                    start += batch.num_rows();
                    output.emit(self.with_results(&batch, share)?).await;
                }
            }
            GatheredRows::Stored(rows) => {
                let stored =
                    StoredWindow { task: &self.task, workspace: &self.workspace, rows: &rows };
                let mut columns = Vec::new();
                for (function, method) in self.functions.iter().zip(self.methods.iter().flatten()) {
                    columns.push(stored.results(function, method).await?);
                }
                let mut input = rows.read(&self.task);
                while let Some(batch) = input.try_next().await? {
                    let mut results = Vec::new();
                    for column in &mut columns {
                        results.push(column.take(batch.num_rows()).await?);
                    }
                    output.emit(self.with_results(&batch, results)?).await;
                }
            }
        }
        Ok(())
    }

    /// Returns a column of results for each function. Each range must be a whole window partition.
    fn evaluate(&self, batch: &RecordBatch, ranges: &[Range<usize>]) -> Result<Vec<ArrayRef>> {
        let results = |function: &Arc<dyn WindowExpr>| {
            let parts = ranges
                .iter()
                .map(|range| function.evaluate(&batch.slice(range.start, range.len())));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
        };
        self.functions.iter().map(results).collect()
    }

    /// An output batch: the columns of the input, and then one for each function.
    fn with_results(&self, batch: &RecordBatch, results: Vec<ArrayRef>) -> Result<RecordBatch> {
        let columns = [batch.columns(), &results].concat();
        batch_with_row_count(&self.task.stock.schema(), columns, batch.num_rows())
    }
}
