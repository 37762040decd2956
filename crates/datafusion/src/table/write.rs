//! Writes a stream of batches to a table, and makes plans for statements that change one.
//!
//! A table's writer encodes, and waits for the store to spill, on the store's threads. Other
//! calls that can wait go to Tokio's blocking threads, through [`run_blocking`].

use crate::error::failure;
use crate::replacement::PlanRef;
use crate::streams::{
    BatchStream, FunctionSource, batch_with_row_count, run_partitions, single_batch,
};
use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::execute_stream_partitioned;
use forebay::{Table, TablePartition, TableWriter};
use futures::TryStreamExt;
use std::sync::Arc;

/// Writes all of `input`, and publishes the partition. If the stream fails, nothing is published.
pub async fn write_partition(writer: TableWriter, input: BatchStream) -> Result<TablePartition> {
    write_rows(writer, input).await.map(|(partition, _)| partition)
}

/// As [`write_partition`], and also returns the number of rows, since the writer may be appending.
pub async fn write_rows(
    writer: TableWriter,
    mut input: BatchStream,
) -> Result<(TablePartition, u64)> {
    let schema = writer.schema().clone();
    let mut writer = writer.into_async();
    let mut rows = 0;
    while let Some(batch) = input.try_next().await? {
        let batch = cast_to_schema(&schema, batch.columns(), batch.num_rows())?;
        writer.write(&batch).await.map_err(failure)?;
        rows += batch.num_rows() as u64;
    }
    drop(input);
    Ok((writer.finish().await.map_err(failure)?, rows))
}

/// Runs the plan, and gives the table a partition for each of the plan's.
pub async fn write_table(table: &Table, plan: PlanRef, context: Arc<TaskContext>) -> Result<()> {
    let streams = execute_stream_partitioned(plan, context)?;
    let tasks = open_writers(table, streams.len()).await?.into_iter().zip(streams);
    run_partitions(tasks.map(|(writer, rows)| write_partition(writer, rows))).await.map(drop)
}

/// Opens the writers of the first `count` partitions together, since their number sets the size of a segment.
pub async fn open_writers(table: &Table, count: usize) -> Result<Vec<TableWriter>> {
    let table = table.clone();
    run_blocking(move || (0..count).map(|index| table.writer(index)).collect()).await
}

/// Runs a change on a thread that may block.
pub async fn run_blocking<T: Send + 'static>(
    change: impl FnOnce() -> forebay::Result<T> + Send + 'static,
) -> Result<T> {
    // DataFusion's own tables can be changed without Tokio.
    let Ok(runtime) = tokio::runtime::Handle::try_current() else {
        return change().map_err(failure);
    };
    let outcome = runtime.spawn_blocking(change).await;
    outcome.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?.map_err(failure)
}

/// The schema of the result of a statement that changes a table: the number of rows changed.
pub fn count_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("count", DataType::UInt64, false)]))
}

/// A plan that calls `change` each time that it is executed, and returns the count as its only row.
pub fn change_plan<F>(change: impl Fn() -> F + Send + Sync + 'static) -> Result<PlanRef>
where
    F: Future<Output = Result<u64>> + Send + 'static,
{
    FunctionSource::plan(count_schema(), move |_| {
        let count = change();
        single_batch(count_schema(), async move {
            let column = Arc::new(UInt64Array::from(vec![count.await?]));
            Ok(RecordBatch::try_new(count_schema(), vec![column])?)
        })
    })
}

/// Makes a batch of `schema` from columns that a plan has produced, casting them where they differ.
/// A physical plan may differ from its logical one in names, also those of nested fields.
pub fn cast_to_schema(
    schema: &SchemaRef,
    columns: &[ArrayRef],
    rows: usize,
) -> Result<RecordBatch> {
    // A value that cannot be cast must be an error, and not become a null.
    let strict = CastOptions { safe: false, ..Default::default() };
    let columns = columns.iter().zip(schema.fields());
    let columns =
        columns.map(|(array, field)| cast_with_options(array, field.data_type(), &strict));
    batch_with_row_count(schema, columns.collect::<Result<_, _>>()?, rows)
}
