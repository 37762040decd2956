//! A recursive query whose work table can spill.
//!
//! The *work table* has the rows of the last round, which the next round reads. DataFusion's is a list of
//! batches. Here the plan of the recursive term gets another leaf in its place, which reads
//! [gathered rows](super::gathered_rows). With `UNION`, so can the [set](super::seen_rows) of all rows so far.

use super::gathered_rows::{GatheredRows, MemoryCost, RowGatherer};
use super::seen_rows::SeenRows;
use crate::replacement::{PartitionTask, PlanRef, Replacement};
use crate::stream_input::StreamInputExec;
use crate::streams::{BatchStream, Output, batch_with_row_count, batches};
use crate::table::cast_to_schema;
use crate::workspace::{Workspace, WorkspaceFactory};
use datafusion::arrow::{array::RecordBatch, datatypes::SchemaRef};
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::work_table::WorkTableExec;
use datafusion::physical_plan::{ExecutionPlan, coop::make_cooperative};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use std::collections::HashSet;
use std::sync::Arc;

/// The rows of the last round, until the next one takes them.
type WorkTable = Arc<Mutex<Option<GatheredRows>>>;

/// Runs in place of a `RecursiveQueryExec`.
#[derive(Debug)]
pub struct SpillingRecursion(pub WorkspaceFactory);

impl SpillingRecursion {
    /// A work table does not say which columns it reads, so those must be found by their names.
    pub fn can_replace(node: &RecursiveQueryExec) -> Result<bool> {
        let schema = node.schema();
        let names = HashSet::<_>::from_iter(schema.fields().iter().map(|field| field.name()));
        let reads_other_names = |plan: &PlanRef| {
            Ok(is_work_table_of(node, plan)
                && plan.schema().fields().iter().any(|it| !names.contains(it.name())))
        };
        Ok((!node.is_distinct() || SeenRows::supports(&schema))
            && names.len() == schema.fields().len()
            && !node.recursive_term().exists(reads_other_names)?)
    }
}

impl Replacement for SpillingRecursion {
    fn run(&self, task: PartitionTask) -> Result<BatchStream> {
        let first_round = task.node::<RecursiveQueryExec>().static_term();
        let first_round = first_round.execute(task.partition, task.context.clone())?;
        let (schema, workspace) = (task.stock.schema(), self.0.open(&task)?);
        let rows = async_try_stream(|output| recurse(task, workspace, first_round, output));
        Ok(make_cooperative(batches(schema, rows)))
    }

    fn for_new_run(&self) -> Box<dyn Replacement> {
        Box::new(Self(self.0.clone()))
    }
}

async fn recurse(
    task: PartitionTask,
    workspace: Workspace,
    mut round: BatchStream,
    mut output: Output,
) -> Result<()> {
    let schema = task.stock.schema();
    let work_table = WorkTable::default();
    let term = reading_from(&task, &work_table)?;
    let is_distinct = task.node::<RecursiveQueryExec>().is_distinct();
    let mut seen = is_distinct.then(|| SeenRows::new(&task, workspace.clone())).transpose()?;
    loop {
        let cost = MemoryCost { copies: 1, bytes_per_row: 0 };
        let mut rows = RowGatherer::new(&task, workspace.clone(), cost);
        round = cast_stream(&schema, round);
        let mut is_in_lookup_order = false;
        loop {
            if let Some(seen) = seen.as_ref().filter(|it| it.has_spilled() && !is_in_lookup_order) {
                round = seen.in_lookup_order(round).await?;
                is_in_lookup_order = true;
            }
            let Some(mut batch) = round.try_next().await? else { break };
            if let Some(seen) = &mut seen {
                batch = seen.add(&batch).await?;
            }
            rows.push(batch.clone()).await?;
            output.emit(batch).await;
        }
        drop(round);
        if rows.is_empty() {
            return Ok(());
        }
        let rows = rows.finish().await?;
        *work_table.lock() = Some(rows);
        round = reset_plan_states(term.clone())?.execute(0, task.context.clone())?;
    }
}

fn cast_stream(schema: &SchemaRef, rows: BatchStream) -> BatchStream {
    let target = schema.clone();
    let cast = move |batch: RecordBatch| cast_to_schema(&target, batch.columns(), batch.num_rows());
    batches(schema.clone(), rows.map(move |batch| cast(batch?)))
}

fn is_work_table_of(query: &RecursiveQueryExec, plan: &PlanRef) -> bool {
    plan.downcast_ref::<WorkTableExec>().is_some_and(|table| table.name() == query.name())
}

/// The recursive term, with `work_table` in the place of its own.
fn reading_from(task: &PartitionTask, work_table: &WorkTable) -> Result<PlanRef> {
    let query = task.node::<RecursiveQueryExec>();
    let replace = |plan: PlanRef| {
        if !is_work_table_of(query, &plan) {
            return Ok(Transformed::no(plan));
        }
        let (all, read) = (query.schema(), plan.schema());
        let columns = read.fields().iter().map(|field| all.index_of(field.name()));
        let columns: Arc<[usize]> = columns.collect::<Result<_, _>>()?;
        let (task, work_table) = (task.clone(), work_table.clone());
        let open = move |_| {
            let rows = work_table.lock().take();
            let rows =
                rows.ok_or_else(|| internal_datafusion_err!("a work table was read twice"))?;
            let (schema, columns) = (read.clone(), columns.clone());
            let projected = rows.into_stream(&task, all.clone()).map(move |batch| {
                let (_, arrays, rows) = batch?.project(&columns)?.into_parts();
                batch_with_row_count(&schema, arrays, rows)
            });
            Ok(batches(read.clone(), projected))
        };
        Ok(Transformed::yes(StreamInputExec::leaf(plan.properties().clone(), open)))
    };
    query.recursive_term().clone().transform_up(replace).data()
}
