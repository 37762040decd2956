//! The first stage of a `ROLLUP`, a `CUBE` or other grouping sets.
//!
//! That stage makes a group for each of its sets out of each row. While its table has room, most of those merge. Once it
//! has not, it passes on several rows for each that it takes, and the final stage must spill them all. So:
//!
//! 1. DataFusion's operator takes the input in small batches. It asks for memory only after a whole batch, and would
//!    otherwise pass its share by as many batches as it has sets.
//! 2. If it multiplies the rows of a `ROLLUP`, it is given no more. The rest are sorted by the keys, which brings the rows of
//!    every set's groups together at once.
//! 3. Each run of rows with equal keys then gives one row of states, with no hash table. A group that
//!    spans two batches gives two, which the final stage merges.

use super::function::{AggregateCall, is_any_of};
use crate::operators::key_types::is_flat;
use crate::operators::sort::sort;
use crate::replacement::{PartitionTask, Replacement};
use crate::stream_input::run_stock_node_on;
use crate::streams::{BatchStream, Output, batches};
use crate::table::cast_to_schema;
use crate::workspace::WorkspaceFactory;
use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::compute::{partition, take_arrays};
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::stddev::{stddev_pop_udaf, stddev_udaf};
use datafusion::functions_aggregate::variance::{var_pop_udaf, var_samp_udaf};
use datafusion::functions_aggregate::{average::avg_udaf, count::count_udaf, sum::sum_udaf};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::{PhysicalSortExpr, aggregate::AggregateFunctionExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::{AggregateExec, evaluate_group_by};
use datafusion::physical_plan::metrics::MetricBuilder;
use datafusion::physical_plan::{InputOrderMode, coop::make_cooperative};
use futures::{TryStreamExt, channel::oneshot};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Smaller batches would cost more time than they save memory.
const MIN_SLICE_ROWS: usize = 256;
/// Sorting a row costs about what the final stage spends on one. So it pays once each row becomes this many.
const GROWTH_WORTH_A_SORT: usize = 2;

/// Runs in place of an `AggregateExec` that is a first stage, and has several grouping sets.
#[derive(Debug)]
pub struct FirstStageOfSets(pub WorkspaceFactory);

impl Replacement for FirstStageOfSets {
    fn run(&self, task: PartitionTask) -> Result<BatchStream> {
        let input = task.execute_input()?;
        let (schema, workspaces) = (task.stock.schema(), self.0.clone());
        let states = async_try_stream(|output| aggregate(task, input, workspaces, output));
        Ok(make_cooperative(batches(schema, states)))
    }

    fn for_new_run(&self) -> Box<dyn Replacement> {
        Box::new(Self(self.0.clone()))
    }
}

async fn aggregate(
    task: PartitionTask,
    input: BatchStream,
    workspaces: WorkspaceFactory,
    mut output: Output,
) -> Result<()> {
    let node = task.node::<AggregateExec>();
    let order = order_of_rollup(node)?;
    let batch_rows = task.context.session_config().batch_size();
    let slice_rows = (batch_rows / node.group_expr().groups().len()).max(MIN_SLICE_ROWS);

    let rows_given = Arc::new(AtomicUsize::new(0));
    let should_stop = {
        let (rows_given, can_sort) = (rows_given.clone(), order.is_some());
        move |rows_taken| can_sort && rows_given.load(Relaxed) > GROWTH_WORTH_A_SORT * rows_taken
    };
    let (slices, mut rest) = slices_until(input, slice_rows, should_stop);
    let mut states = run_stock_node_on(slices, &task)?;
    while let Some(batch) = states.try_next().await? {
        rows_given.fetch_add(batch.num_rows(), Relaxed);
        output.emit(batch).await;
    }
    drop(states);
    let (Ok(Some(rest)), Some(order)) = (rest.try_recv(), order) else { return Ok(()) };

    MetricBuilder::new(&task.metrics).counter("sorted_partitions", task.partition).add(1);
    let calls = AggregateCall::all_of(node)?;
    let mut sorted = sort(rest, &order, None, &workspaces.open(&task)?).await?;
    while let Some(batch) = sorted.try_next().await? {
        emit_states_of_runs(&task, &calls, &batch, &mut output).await?;
    }
    Ok(())
}

/// Gives `input` in batches of at most `slice_rows`, until `should_stop`, which is told how many rows have been given.
/// If it does stop, the receiver has the rest.
fn slices_until(
    mut input: BatchStream,
    slice_rows: usize,
    should_stop: impl Fn(usize) -> bool + Send + 'static,
) -> (BatchStream, oneshot::Receiver<BatchStream>) {
    let (sender, rest) = oneshot::channel();
    let schema = input.schema();
    let slices = async_try_stream(move |mut output: Output| async move {
        let mut rows = 0;
        while !should_stop(rows) {
            let Some(batch) = input.try_next().await? else { return Ok(()) };
            for start in (0..batch.num_rows()).step_by(slice_rows) {
                output.emit(batch.slice(start, slice_rows.min(batch.num_rows() - start))).await;
            }
            rows += batch.num_rows();
        }
        _ = sender.send(input);
        Ok(())
    });
    (batches(schema, slices), rest)
}

/// The order in which each set's groups are runs of rows. `None` if there is no such order, or if a result
/// could depend on the order that the input has.
fn order_of_rollup(node: &AggregateExec) -> Result<Option<Vec<PhysicalSortExpr>>> {
    let (group_by, schema) = (node.group_expr(), node.input().schema());
    // A set is a mask of the keys that it leaves out.
    let sets = group_by.groups();
    let mut keys = Vec::from_iter(0..group_by.expr().len());
    keys.sort_by_key(|&key| sets.iter().filter(|set| set[key]).count());
    let is_prefix = |set: &Vec<bool>| keys.iter().map(|&key| set[key]).is_sorted();

    let mut can_sort = sets.iter().all(is_prefix)
        && !keys.is_empty()
        && *node.input_order_mode() == InputOrderMode::Linear
        && node.limit_options().is_none()
        && node.aggr_expr().iter().all(|aggregate| ignores_order(aggregate));
    for (key, _) in group_by.expr() {
        can_sort &= !is_volatile(key) && is_flat(&key.data_type(&schema)?);
    }
    let ascending = |&key: &usize| PhysicalSortExpr::new_default(group_by.expr()[key].0.clone());
    Ok(can_sort.then(|| keys.iter().map(ascending).collect()))
}

/// Whether its result is the same for rows in any order, but for the rounding of floats.
fn ignores_order(aggregate: &AggregateFunctionExpr) -> bool {
    let totals = [count_udaf(), sum_udaf(), avg_udaf(), min_udaf(), max_udaf()];
    let spreads = [stddev_udaf(), stddev_pop_udaf(), var_samp_udaf(), var_pop_udaf()];
    !aggregate.is_distinct()
        && aggregate.order_bys().is_empty()
        && (is_any_of(aggregate, totals) || is_any_of(aggregate, spreads))
}

/// Emits a batch for each set, with a row for each run of rows that agree in its keys.
async fn emit_states_of_runs(
    task: &PartitionTask,
    calls: &[AggregateCall],
    batch: &RecordBatch,
    output: &mut Output,
) -> Result<()> {
    let arguments = calls.iter().map(|call| call.grouped_arguments_in(batch));
    let arguments = arguments.collect::<Result<Vec<_>>>()?;
    for keys in evaluate_group_by(task.node::<AggregateExec>().group_expr(), batch)? {
        let runs = partition(&keys)?.ranges();
        let starts = UInt64Array::from_iter_values(runs.iter().map(|run| run.start as u64));
        let mut columns = take_arrays(&keys, &starts, None)?;
        for (call, arguments) in calls.iter().zip(&arguments) {
            columns.extend(call.accumulate_runs(arguments, &runs)?.state(EmitTo::All)?);
        }
        output.emit(cast_to_schema(&task.stock.schema(), &columns, runs.len())?).await;
    }
    Ok(())
}
