//! Aggregates that keep their values, such as `median` and `array_agg`, computed one group at a time.
//!
//! DataFusion's operator spills whole groups' states, and must read many back at once. So this one sorts
//! its input by the grouping keys, after repeating each row for every grouping set of a `ROLLUP` or a
//! `CUBE`. Then each batch is handled in three parts:
//!
//! 1. Rows that continue the last batch's group are gathered with it.
//! 2. If other rows follow, that group is complete and is emitted. So are the groups that lie wholly
//!    within the batch.
//! 3. The batch's last group may go on in the next batch, so it is gathered.
//!
//! A group that the memory pool has no room for is stored, and read once for each aggregate
//! (`large_group`). An input that fits as a whole goes to DataFusion's operator instead.

use super::function::AggregateCall;
use super::large_group::aggregate_large_group;
use crate::operators::build_block::BuildBlock;
use crate::operators::gathered_rows::{GatheredRows, MemoryCost, RowGatherer};
use crate::operators::runs::{RunFinder, Runs};
use crate::operators::sort::sort;
use crate::replacement::{PartitionTask, Replacement};
use crate::streams::{BatchStream, Output, batches, coalesced, deferred};
use crate::table::cast_to_schema;
use crate::workspace::{Workspace, WorkspaceFactory};
use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::utils::normalize_float_zero;
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr, expressions::Column};
use datafusion::physical_plan::aggregates::{AggregateExec, evaluate_group_by};
use datafusion::physical_plan::metrics::MetricBuilder;
use datafusion::physical_plan::{ExecutionPlanProperties, InputOrderMode, coop::make_cooperative};
use futures::{StreamExt, TryStreamExt, future::ready, stream};
use std::{mem, ops::Range, sync::Arc};

/// An estimate of what one aggregate keeps for one row, which may be a group of its own.
const STATE_BYTES_PER_ROW: usize = 512;
/// The same, for rows of one group.
const STATE_BYTES_PER_ROW_OF_A_GROUP: usize = 160;

/// Runs in place of an `AggregateExec` that has a single stage.
#[derive(Debug)]
pub struct SortedAggregate(pub WorkspaceFactory);

impl Replacement for SortedAggregate {
    fn run(&self, task: PartitionTask) -> Result<BatchStream> {
        let input = task.execute_input()?;
        Ok(deferred(task.stock.schema(), aggregate(task, input, self.0.clone())))
    }

    fn for_new_run(&self) -> Box<dyn Replacement> {
        Box::new(Self(self.0.clone()))
    }
}

async fn aggregate(
    task: PartitionTask,
    mut input: BatchStream,
    workspaces: WorkspaceFactory,
) -> Result<BatchStream> {
    let stock = task.node::<AggregateExec>();
    let states = stock.aggr_expr().len() * stock.group_expr().groups().len().max(1);
    let block =
        BuildBlock::gather(&task, &mut input, |rows| Ok(rows * states * STATE_BYTES_PER_ROW));
    let block = block.await?;
    // An empty input always fits, and DataFusion's operator knows which rows that makes.
    if block.is_whole {
        return block.run_stock_node(&task);
    }
    MetricBuilder::new(&task.metrics).counter("sorted_partitions", task.partition).add(1);

    let workspace = workspaces.open(&task)?;
    let (rows, keys) = with_keys(&task, block.put_back(input));
    let is_in_order =
        *stock.input_order_mode() == InputOrderMode::Sorted && stock.group_expr().is_single();
    let rows = if is_in_order || keys.is_empty() {
        rows
    } else {
        // The sort is stable, so each group keeps any order that its aggregates rely on.
        sort(rows, &order_of_groups(&task, &keys)?, None, &workspace).await?
    };
    let calls = AggregateCall::all_of(stock)?;
    let schema = task.stock.schema();
    let batch_rows = task.context.session_config().batch_size();
    let has_small_results =
        stock.aggr_expr().iter().all(|it| it.field().data_type().is_primitive());
    let groups = Groups { task, workspace, keys, calls };
    let results = batches(schema, async_try_stream(|output| groups.compute(rows, output)));
    // A batch of the input may end only a few groups.
    Ok(make_cooperative(if has_small_results {
        coalesced(results, batch_rows, None)
    } else {
        results
    }))
}

/// An order by all the `keys`. It starts with any that the node's output is to have, as on partly sorted input.
fn order_of_groups(
    task: &PartitionTask,
    keys: &[Arc<dyn PhysicalExpr>],
) -> Result<Vec<PhysicalSortExpr>> {
    // The output starts with the keys, and only they can be in order.
    let as_key = |expression: Arc<dyn PhysicalExpr>| {
        let key = expression.downcast_ref::<Column>().and_then(|column| keys.get(column.index()));
        Ok(key.cloned().map_or_else(|| Transformed::no(expression.clone()), Transformed::yes))
    };
    let mut order = Vec::new();
    for promised in task.stock.output_ordering().into_iter().flatten() {
        let expression = promised.expr.clone().transform_up(as_key).data()?;
        order.push(PhysicalSortExpr::new(expression, promised.options));
    }
    let others = keys.iter().filter(|key| order.iter().all(|it| !it.expr.eq(*key)));
    let others = Vec::from_iter(others.cloned().map(PhysicalSortExpr::new_default));
    Ok([order, others].concat())
}

/// Gives each batch once for each grouping set, with that set's keys as its last columns, and those columns.
fn with_keys(
    task: &PartitionTask,
    input: BatchStream,
) -> (BatchStream, Vec<Arc<dyn PhysicalExpr>>) {
    let stock = task.node::<AggregateExec>();
    let output = task.stock.schema();
    let mut fields = input.schema().fields().to_vec();
    let mut keys: Vec<Arc<dyn PhysicalExpr>> = Vec::new();
    for key in &output.fields()[..output.fields().len() - stock.aggr_expr().len()] {
        let name = format!("__forebay_group_key_{}", keys.len());
        keys.push(Arc::new(Column::new(&name, fields.len())));
        fields.push(Arc::new(Field::new(name, key.data_type().clone(), true)));
    }
    if keys.is_empty() {
        return (input, keys);
    }
    let schema = Arc::new(Schema::new(fields));
    let (group_by, keyed_schema) = (stock.group_expr().clone(), schema.clone());
    let for_each_set = move |batch: RecordBatch| {
        let schema = keyed_schema.clone();
        let sets = evaluate_group_by(&group_by, &batch);
        ready(sets.map(|sets| {
            stream::iter(sets).map(move |keys| {
                let columns =
                    batch.columns().iter().cloned().chain(keys.iter().map(normalize_float_zero));
                cast_to_schema(&schema, &Vec::from_iter(columns), batch.num_rows())
            })
        }))
    };
    (batches(schema, input.and_then(for_each_set).try_flatten()), keys)
}

struct Groups {
    task: PartitionTask,
    workspace: Workspace,
    keys: Vec<Arc<dyn PhysicalExpr>>,
    calls: Vec<AggregateCall>,
}

/// The group whose end has not been seen yet.
struct OpenGroup {
    /// One row of the key columns.
    key: Vec<ArrayRef>,
    rows: RowGatherer,
}

impl Groups {
    async fn compute(self, mut input: BatchStream, mut output: Output) -> Result<()> {
        let mut finder = RunFinder::default();
        let mut open = self.open_group(Vec::new());
        while let Some(batch) = input.try_next().await? {
            let Runs { continued, mut started, .. } = finder.split(&batch, &self.keys)?;
            open.rows.push(batch.slice(0, continued)).await?;
            let Some(last) = started.pop() else { continue };
            let next = self.open_group(self.keys_of(&batch, [last.start])?);
            self.emit(mem::replace(&mut open, next), &mut output).await?;
            if !started.is_empty() {
                output.emit(self.aggregate_runs(&batch, &started)?).await;
            }
            open.rows.push(batch.slice(last.start, last.len())).await?;
        }
        drop(input);
        self.emit(open, &mut output).await
    }

    fn open_group(&self, key: Vec<ArrayRef>) -> OpenGroup {
        // One aggregate is computed at a time.
        let cost = MemoryCost { copies: 3, bytes_per_row: STATE_BYTES_PER_ROW_OF_A_GROUP };
        OpenGroup { key, rows: RowGatherer::new(&self.task, self.workspace.clone(), cost) }
    }

    fn keys_of(
        &self,
        batch: &RecordBatch,
        rows: impl IntoIterator<Item = usize>,
    ) -> Result<Vec<ArrayRef>> {
        let rows = UInt64Array::from_iter_values(rows.into_iter().map(|row| row as u64));
        let keys = &batch.columns()[batch.num_columns() - self.keys.len()..];
        keys.iter().map(|key| Ok(take(key, &rows, None)?)).collect()
    }

    /// The output of some whole groups, which are adjacent.
    fn aggregate_runs(&self, batch: &RecordBatch, runs: &[Range<usize>]) -> Result<RecordBatch> {
        let mut columns = self.keys_of(batch, runs.iter().map(|run| run.start))?;
        let rows = batch.slice(runs[0].start, runs.iter().map(Range::len).sum());
        for call in &self.calls {
            let mut groups = call.accumulate_runs(&call.grouped_arguments_in(&rows)?, runs)?;
            columns.push(groups.evaluate(EmitTo::All)?);
        }
        cast_to_schema(&self.task.stock.schema(), &columns, runs.len())
    }

    async fn emit(&self, group: OpenGroup, output: &mut Output) -> Result<()> {
        if group.rows.is_empty() {
            return Ok(());
        }
        let rows = group.rows.finish().await?;
        let mut columns = group.key;
        for call in &self.calls {
            let result = match &rows {
                GatheredRows::InMemory(batches, _) => call.aggregate_one_group(batches)?,
                GatheredRows::Stored(rows) => {
                    let own = call.clone();
                    let arguments = rows
                        .read(&self.task)
                        .and_then(move |batch| ready(own.arguments_in(&batch)));
                    aggregate_large_group(
                        &call.aggregate,
                        arguments.boxed(),
                        &self.task,
                        &self.workspace,
                    )
                    .await?
                }
            };
            columns.push(result.to_array()?);
        }
        drop(rows);
        let row = cast_to_schema(&self.task.stock.schema(), &columns, 1)?;
        output.emit(row).await;
        Ok(())
    }
}
