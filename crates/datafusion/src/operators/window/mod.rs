//! Window functions that may need many rows, computed one window partition at a time.
//!
//! A *window partition* is the rows with equal `PARTITION BY` keys. The input is sorted by those
//! keys, so each is a run of adjacent rows. DataFusion's operators keep all of their input or all
//! of a frame, and do not tell the memory pool. This one handles each batch in three parts:
//!
//! 1. Rows that continue the last batch's window partition are gathered with it.
//! 2. If other rows follow, that partition is complete and is emitted. So are the window partitions
//!    that lie wholly within the batch.
//! 3. The batch's last run may go on in the next batch, so it is gathered.
//!
//! If the functions need only nearby rows, a partition is not gathered but computed `in_passing`. One that the memory
//! pool has no room for is stored, and its results are worked out by reading
//! it several times:
//!
//! | File | Job |
//! |---|---|
//! | `method`, `stored` | Choosing how each function is computed, and running that |
//! | `framed`, `ranks` | The functions of a frame, and those of a row's position |
//! | `large_frames`, `extremes`, `ranked_values`, `rank_set` | Aggregates whose frames' values do not fit |
//! | `whole` | A user's function that takes all its arguments at once |
//! | `frames`, `cursor`, `arguments` | Each row's frame, and the values in it |
//! | `results` | Turning results into arrays |

mod arguments;
mod cursor;
mod extremes;
mod framed;
mod frames;
mod in_passing;
mod large_frames;
mod method;
mod rank_set;
mod ranked_values;
mod ranks;
mod results;
mod stored;
mod whole;

use super::gathered_rows::{GatheredRows, MemoryCost, RowGatherer};
use super::runs::{RunFinder, Runs};
use super::sort::sort;
use crate::replacement::{PartitionTask, Replacement};
use crate::streams::{
    BatchStream, Output, batch_with_row_count, batches, column_key, deferred, with_row_numbers,
    without_column,
};
use crate::workspace::{Workspace, WorkspaceFactory};
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::{concat, concat_batches};
use datafusion::arrow::datatypes::{DataType, Field, SchemaBuilder, SchemaRef};
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{
    ExecutionPlan, InputOrderMode, WindowExpr, coop::make_cooperative,
};
use futures::TryStreamExt;
use in_passing::{Computed, InPassing};
use method::Method;
use results::ResultReader;
use std::{mem, ops::Range, slice, sync::Arc};
use stored::StoredWindow;

/// The estimated memory of one function's result for one row. DataFusion has most as a `ScalarValue` first.
const RESULT_BYTES: usize = 80;

/// Whether DataFusion's operator for bounded frames holds about a batch of rows, whatever the data is.
pub fn keeps_few_rows(window: &BoundedWindowAggExec) -> bool {
    let is_in_passing =
        |function| matches!(Method::of(function, &window.input().schema()), Method::InPassing);
    // Why it keeps all the text of views is explained in `in_passing`.
    let is_view =
        |field: &&Field| matches!(field.data_type(), DataType::Utf8View | DataType::BinaryView);
    window.input_order_mode == InputOrderMode::Sorted
        && !window.schema().flattened_fields().iter().any(is_view)
        && window.window_expr().iter().all(is_in_passing)
}

/// Whether that operator's results could depend on where its batches end. It takes a frame that ends before the
/// current key to need no later row, but the frame of a null key has all the other nulls.
pub fn may_miss_null_peers(window: &BoundedWindowAggExec) -> bool {
    window.window_expr().iter().map(|function| function.get_window_frame()).any(|frame| {
        frame.units == WindowFrameUnits::Range
            && matches!(frame.end_bound, WindowFrameBound::Preceding(_))
    })
}

/// Runs in place of a `WindowAggExec` or a `BoundedWindowAggExec`.
#[derive(Debug)]
pub struct SpillingWindow(pub WorkspaceFactory);

impl Replacement for SpillingWindow {
    fn run(&self, task: PartitionTask) -> Result<BatchStream> {
        let input = task.execute_input()?;
        let workspace = self.0.open(&task)?;
        let bounded = task.stock.downcast_ref::<BoundedWindowAggExec>();
        let is_sorted = bounded.is_none_or(|it| it.input_order_mode == InputOrderMode::Sorted);
        let functions = match bounded {
            Some(bounded) => bounded.window_expr().to_vec(),
            None => task.node::<WindowAggExec>().window_expr().to_vec(),
        };
        if is_sorted {
            return with_results(input, functions, task, workspace);
        }
        Ok(deferred(
            task.stock.schema(),
            with_results_by_sorting(input, functions, task, workspace),
        ))
    }

    fn for_new_run(&self) -> Box<dyn Replacement> {
        Box::new(Self(self.0.clone()))
    }
}

/// Adds a column for each function to rows that are sorted by their `PARTITION BY` keys.
fn with_results(
    input: BatchStream,
    functions: Vec<Arc<dyn WindowExpr>>,
    task: PartitionTask,
    workspace: Workspace,
) -> Result<BatchStream> {
    let mut schema = SchemaBuilder::from(&*input.schema());
    for function in &functions {
        schema.push(function.field()?);
    }
    let schema = Arc::new(schema.finish());
    let methods = functions.iter().map(|function| Method::of(function, &input.schema())).collect();
    let window = Window { task, workspace, schema: schema.clone(), functions, methods };
    let rows = async_try_stream(|output| window.compute(input, output));
    Ok(make_cooperative(batches(schema, rows)))
}

/// The same for rows whose window partitions are interleaved. They are sorted, and put back in their order after.
async fn with_results_by_sorting(
    input: BatchStream,
    functions: Vec<Arc<dyn WindowExpr>>,
    task: PartitionTask,
    workspace: Workspace,
) -> Result<BatchStream> {
    let number_column = input.schema().fields().len();
    let numbered = with_row_numbers(input);
    let by_number = column_key(&numbered.schema(), number_column);
    let keys = functions[0].partition_by().iter().cloned().map(PhysicalSortExpr::new_default);
    let keys = Vec::from_iter(keys.chain([by_number.clone()]));
    let sorted = sort(numbered, &keys, None, &workspace).await?;
    let computed = with_results(sorted, functions, task, workspace.clone())?;
    without_column(sort(computed, &[by_number], None, &workspace).await?, number_column)
}

struct Window {
    task: PartitionTask,
    workspace: Workspace,
    /// That of the output.
    schema: SchemaRef,
    functions: Vec<Arc<dyn WindowExpr>>,
    /// How each function is computed from stored rows.
    methods: Vec<Method>,
}

/// The window partition that the next batch may continue.
enum OpenPartition {
    InPassing(InPassing),
    Gathered(Box<RowGatherer>),
}

impl Window {
    /// Splits `input` into window partitions, and emits its rows with the functions' results.
    async fn compute(self, mut input: BatchStream, mut output: Output) -> Result<()> {
        let mut finder = RunFinder::default();
        let mut open = self.open_partition(input.schema());
        while let Some(batch) = input.try_next().await? {
            // All the functions of one operator have the same `PARTITION BY`.
            let Runs { continued, mut started, .. } =
                finder.split(&batch, self.functions[0].partition_by())?;
            self.extend(&mut open, batch.slice(0, continued), &mut output).await?;
            let Some(last) = started.pop() else { continue };
            let ended = mem::replace(&mut open, self.open_partition(input.schema()));
            self.close(ended, &mut output).await?;
            if !started.is_empty() {
                let results = self.evaluate(&batch, &started)?;
                let complete = batch.slice(continued, last.start - continued);
                output.emit(self.output_batch(&complete, results)?).await;
            }
            self.extend(&mut open, batch.slice(last.start, last.len()), &mut output).await?;
        }
        drop(input);
        self.close(open, &mut output).await
    }

    fn open_partition(&self, input: SchemaRef) -> OpenPartition {
        if self.methods.iter().all(|method| matches!(method, Method::InPassing)) {
            return OpenPartition::InPassing(InPassing::new(&self.functions, input, &self.task));
        }
        // The batches are concatenated to be evaluated.
        let cost = MemoryCost { copies: 2, bytes_per_row: self.functions.len() * RESULT_BYTES };
        OpenPartition::Gathered(Box::new(RowGatherer::new(
            &self.task,
            self.workspace.clone(),
            cost,
        )))
    }

    async fn extend(
        &self,
        open: &mut OpenPartition,
        rows: RecordBatch,
        output: &mut Output,
    ) -> Result<()> {
        match open {
            OpenPartition::InPassing(running) => {
                self.emit_computed(running.push(&rows)?, output).await
            }
            OpenPartition::Gathered(gatherer) => gatherer.push(rows).await,
        }
    }

    async fn close(&self, open: OpenPartition, output: &mut Output) -> Result<()> {
        match open {
            OpenPartition::InPassing(running) => {
                self.emit_computed(running.finish()?, output).await
            }
            OpenPartition::Gathered(gatherer) => self.emit_gathered(*gatherer, output).await,
        }
    }

    async fn emit_computed(&self, computed: Option<Computed>, output: &mut Output) -> Result<()> {
        if let Some((rows, results)) = computed {
            output.emit(self.output_batch(&rows, results)?).await;
        }
        Ok(())
    }

    /// Emits the rows of one window partition with their results.
    async fn emit_gathered(&self, rows: RowGatherer, output: &mut Output) -> Result<()> {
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
                    output.emit(self.output_batch(&batch, share)?).await;
                }
            }
            GatheredRows::Stored(rows) => {
                let stored =
                    StoredWindow { task: &self.task, workspace: &self.workspace, rows: &rows };
                let mut columns = Vec::new();
                for (function, method) in self.functions.iter().zip(&self.methods) {
                    columns.push(ResultReader::new(stored.results(function, method).await?));
                }
                let mut input = rows.read(&self.task);
                while let Some(batch) = input.try_next().await? {
                    let mut results = Vec::new();
                    for column in &mut columns {
                        results.push(column.take(batch.num_rows()).await?);
                    }
                    output.emit(self.output_batch(&batch, results)?).await;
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

    /// The columns of the input, and then one for each function.
    fn output_batch(&self, batch: &RecordBatch, results: Vec<ArrayRef>) -> Result<RecordBatch> {
        let columns = [batch.columns(), &results].concat();
        batch_with_row_count(&self.schema, columns, batch.num_rows())
    }
}
