//! Window functions that need a whole window partition, given one partition at a time.
//!
//! DataFusion's operator for these keeps all of its input, and tells no pool.

use super::room::{Room, SpillMeter, Workspace};
use crate::error::failure;
use crate::stand_in::{Runner, Task};
use crate::streams::{BatchStream, assemble, batches};
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::{concat, concat_batches, partition};
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{TryEmitter, async_try_stream};
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::PlainAggregateWindowExpr;
use datafusion::physical_plan::{WindowExpr, coop::make_cooperative, windows::WindowAggExec};
use forebay::buffer::{QueueReader, QueueWriter, queue};
use futures::TryStreamExt;
use std::{mem, ops::Range, sync::Arc};

/// What a function's result for a row is taken to cost.
const RESULT_BYTES: usize = 16;

type Output = TryEmitter<RecordBatch, DataFusionError>;

/// Stands in for a `WindowAggExec`, whose input is sorted by the window's partitions.
#[derive(Debug)]
pub struct Window(pub Room);

impl Runner for Window {
    fn run(&self, task: Task) -> Result<BatchStream> {
        let input = task.node::<WindowAggExec>().input();
        let input = input.execute(task.partition, task.context.clone())?;
        let (schema, workspace) = (task.stock.schema(), self.0.open(&task)?);
        let rows = async_try_stream(|output| cut(task, workspace, input, output));
        Ok(make_cooperative(batches(schema, rows)))
    }

    fn fresh(&self) -> Box<dyn Runner> {
        Box::new(Self(self.0.clone()))
    }
}

async fn cut(
    task: Task,
    workspace: Workspace,
    mut input: BatchStream,
    mut output: Output,
) -> Result<()> {
    let mut open = Open::new(&task, workspace);
    let mut last_key: Option<Vec<ArrayRef>> = None;
    while let Some(batch) = input.try_next().await? {
        let rows = batch.num_rows();
        if rows == 0 {
            continue;
        }
        let keys = functions(&task)[0].partition_by().iter();
        let keys =
            keys.map(|key| key.evaluate(&batch)?.into_array(rows)).collect::<Result<Vec<_>>>()?;
        let mut ranges = runs(&keys, rows)?;
        let before = last_key.replace(keys.iter().map(|key| key.slice(rows - 1, 1)).collect());
        if let Some(before) = before {
            let across =
                before.iter().zip(&keys).map(|(old, new)| concat(&[old, &new.slice(0, 1)]));
            if runs(&across.collect::<Result<Vec<_>, _>>()?, 2)?.len() == 1 {
                open.push(batch.slice(0, ranges.remove(0).end))?;
            }
        }
        let Some(last) = ranges.pop() else { continue };
        open.close(&mut output).await?;
        if let Some(first) = ranges.first() {
            let results = evaluate(&task, &batch, &ranges)?;
            output
                .emit(extend(&task, &batch.slice(first.start, last.start - first.start), results)?)
                .await;
        }
        open.push(batch.slice(last.start, last.len()))?;
    }
    open.close(&mut output).await
}

fn functions(task: &Task) -> &[Arc<dyn WindowExpr>] {
    task.node::<WindowAggExec>().window_expr()
}

/// The runs of equal keys.
fn runs(keys: &[ArrayRef], rows: usize) -> Result<Vec<Range<usize>>> {
    Ok(if keys.is_empty() { std::iter::once(0..rows).collect() } else { partition(keys)?.ranges() })
}

/// Each function's results for these whole window partitions.
fn evaluate(task: &Task, batch: &RecordBatch, ranges: &[Range<usize>]) -> Result<Vec<ArrayRef>> {
    let results = |function: &Arc<dyn WindowExpr>| {
        let parts =
            ranges.iter().map(|range| function.evaluate(&batch.slice(range.start, range.len())));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    };
    functions(task).iter().map(results).collect()
}

fn extend(task: &Task, batch: &RecordBatch, results: Vec<ArrayRef>) -> Result<RecordBatch> {
    assemble(&task.stock.schema(), [batch.columns(), &results].concat(), batch.num_rows())
}

/// The aggregate that a function is, if that is of every row of the window partition.
fn whole_aggregate(function: &Arc<dyn WindowExpr>) -> Option<&AggregateFunctionExpr> {
    let plain = function.as_any().downcast_ref::<PlainAggregateWindowExpr>()?;
    let (frame, aggregate) = (plain.get_window_frame(), plain.get_aggregate_expr());
    // Nothing else tells of a `FILTER` clause. If the text changes, no function qualifies.
    let unfiltered = format!("{plain:?}").ends_with("filter: None }");
    let whole = frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
    (whole && unfiltered && aggregate.order_bys().is_empty()).then_some(aggregate)
}

/// The window partition whose end has not been seen.
struct Open<'a> {
    task: &'a Task,
    workspace: Workspace,
    /// If all the functions are whole aggregates, which lets the rows spill.
    aggregates: Option<Vec<&'a AggregateFunctionExpr>>,
    held: MemoryReservation,
    rows: Rows,
}

enum Rows {
    Held(Vec<RecordBatch>, RecordBatchMemoryCounter, usize),
    Queued(Box<Queued>),
}

struct Queued {
    writer: QueueWriter<RecordBatch>,
    reader: QueueReader<RecordBatch>,
    totals: Vec<Box<dyn Accumulator>>,
    /// For the totals, which cannot spill as the rows do.
    totals_held: MemoryReservation,
    meter: SpillMeter,
}

impl Rows {
    fn none() -> Self {
        Self::Held(Vec::new(), RecordBatchMemoryCounter::new(), 0)
    }
}

impl<'a> Open<'a> {
    fn new(task: &'a Task, workspace: Workspace) -> Self {
        let aggregates: Option<Vec<_>> = functions(task).iter().map(whole_aggregate).collect();
        let consumer =
            MemoryConsumer::new(format!("ForebayWindowAggExec[{}] rows", task.partition));
        let held =
            consumer.with_can_spill(aggregates.is_some()).register(task.context.memory_pool());
        Self { task, workspace, aggregates, held, rows: Rows::none() }
    }

    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let functions = functions(self.task);
        match &mut self.rows {
            Rows::Queued(queued) => {
                for (function, total) in functions.iter().zip(&mut queued.totals) {
                    total.update_batch(&function.evaluate_args(&batch)?)?;
                }
                queued
                    .totals_held
                    .try_resize(queued.totals.iter().map(|total| total.size()).sum())?;
                queued.meter.count(&batch)?;
                queued.writer.push(&batch).map_err(failure)
            }
            Rows::Held(held, counter, rows) => {
                counter.count_batch(&batch);
                *rows += batch.num_rows();
                let schema = batch.schema();
                held.push(batch);
                let needed = 2 * counter.memory_usage() + *rows * functions.len() * RESULT_BYTES;
                match (self.held.try_resize(needed), &self.aggregates) {
                    (Err(DataFusionError::ResourcesExhausted(_)), Some(aggregates)) => {
                        let totals = aggregates.iter().map(|it| it.create_accumulator());
                        let (held, totals) = (mem::take(held), totals.collect::<Result<_>>()?);
                        let (writer, reader) =
                            queue(&self.workspace.account, schema).map_err(failure)?;
                        let name = format!("ForebayWindowAggExec[{}] totals", self.task.partition);
                        let totals_held =
                            MemoryConsumer::new(name).register(self.task.context.memory_pool());
                        let meter = self.workspace.meter();
                        self.rows = Rows::Queued(Box::new(Queued {
                            writer,
                            reader,
                            totals,
                            totals_held,
                            meter,
                        }));
                        held.into_iter().try_for_each(|batch| self.push(batch))?;
                        self.held.free();
                        Ok(())
                    }
                    (outcome, _) => outcome,
                }
            }
        }
    }

    async fn close(&mut self, output: &mut Output) -> Result<()> {
        match mem::replace(&mut self.rows, Rows::none()) {
            Rows::Held(_, _, 0) => {}
            Rows::Held(held, _, rows) => {
                let whole = concat_batches(held[0].schema_ref(), &held)?;
                let results = evaluate(self.task, &whole, &runs(&[], rows)?)?;
                drop(whole);
                let mut start = 0;
                for batch in held {
                    let share =
                        results.iter().map(|all| all.slice(start, batch.num_rows())).collect();
                    start += batch.num_rows();
                    output.emit(extend(self.task, &batch, share)?).await;
                }
            }
            Rows::Queued(queued) => {
                let Queued { writer, reader, totals, totals_held: _held, meter: _meter } = *queued;
                writer.finish().map_err(failure)?;
                let totals = totals.into_iter().map(|mut total| total.evaluate());
                let (totals, mut rows) =
                    (totals.collect::<Result<Vec<_>>>()?, reader.into_stream());
                while let Some(batch) = rows.try_next().await.map_err(failure)? {
                    let results =
                        totals.iter().map(|total| total.to_array_of_size(batch.num_rows()));
                    let batch = extend(self.task, &batch, results.collect::<Result<_>>()?)?;
                    output.emit(batch).await;
                }
            }
        }
        self.held.free();
        Ok(())
    }
}
