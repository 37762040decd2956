//! Runs the query that seems to be for a new table, and keeps its result within the budget.

use super::callers_copy::{CallersCopy, CopyMaker};
use super::catalog::is_watched;
use super::guess::{ExpectedTable, forget_free_names, take_expected_table};
use super::statement::empty_table;
use super::written::{Partitions, attach_table};
use crate::error::failure;
use crate::operators::OncePerRun;
use crate::pool::account_of;
use crate::replacement::{PartitionTask, PlanRef, Replacement, ReplacementExec};
use crate::streams::{BatchStream, batches, deferred, run_partitions};
use crate::table::{cast_to_schema, open_writers};
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlanProperties, execute_stream_partitioned};
use forebay::{Store, TableWriter};
use futures::{TryStreamExt, stream};
use std::sync::Arc;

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
        Ok(match expected.zip(session.config().get_extension::<Store>()) {
            Some((table, store)) if !plan.boundedness().is_unbounded() => {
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
    let table = empty_table(&store, &expected.name, expected.schema)?;
    let writers = open_writers(&table, partitions).await?;
    let tasks = inputs.into_iter().zip(writers).map(|(input, writer)| {
        let copy = CopyMaker::new(&store, &account, input.schema(), partitions);
        write_and_copy(input, writer, copy)
    });
    let (mut result, mut charges) = (Vec::new(), Vec::new());
    for mut copy in run_partitions(tasks).await? {
        result.push(copy.batches);
        charges.append(&mut copy.charges);
    }
    attach_table(&mut result, table, charges)?;
    Ok(result)
}

/// Writes all of `input`, and keeps it in `copy` too.
async fn write_and_copy(
    mut input: BatchStream,
    writer: TableWriter,
    mut copy: CopyMaker,
) -> Result<CallersCopy> {
    let schema = writer.schema().clone();
    let mut writer = writer.into_async();
    while let Some(batch) = input.try_next().await? {
        let rows = cast_to_schema(&schema, batch.columns(), batch.num_rows())?;
        writer.write(&rows).await.map_err(failure)?;
        copy.add(batch).await?;
    }
    drop(input);
    copy.finish(writer.finish().await.map_err(failure)?).await
}
