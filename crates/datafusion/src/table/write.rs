//! Writing a stream to a partition.

use crate::error::failure;
use crate::stand_in::PlanRef;
use crate::streams::{BatchStream, Generated, assemble, single};
use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::{DataFusionError, Result};
use forebay::{TablePartition, TableWriter};
use futures::TryStreamExt;
use std::sync::Arc;

/// Publishes the partition only if the stream ends well.
pub async fn write_partition(
    mut writer: TableWriter,
    input: BatchStream,
) -> Result<TablePartition> {
    write_all(&mut writer, input).await?;
    writer.finish().map_err(failure)
}

/// Gives the number of rows.
pub async fn write_all(writer: &mut TableWriter, mut input: BatchStream) -> Result<u64> {
    let (schema, mut rows) = (writer.schema().clone(), 0);
    while let Some(batch) = input.try_next().await? {
        writer.write(&conform(&schema, batch.columns(), batch.num_rows())?).map_err(failure)?;
        rows += batch.num_rows() as u64;
        // Encoding takes long enough that other tasks, and cancellation, should get a turn.
        tokio::task::yield_now().await;
    }
    Ok(rows)
}

/// Runs a change on a thread that may block.
pub async fn unblocked<T: Send + 'static>(
    change: impl FnOnce() -> forebay::Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(change).await;
    outcome.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?.map_err(failure)
}

/// That of every statement that changes a table: the number of rows that it changed.
pub fn count_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("count", DataType::UInt64, false)]))
}

/// A plan that makes a change each time that it runs, and gives the change's count as its one row.
pub fn counted<F>(change: impl Fn() -> F + Send + Sync + 'static) -> Result<PlanRef>
where
    F: Future<Output = Result<u64>> + Send + 'static,
{
    Generated::plan(count_schema(), move |_| {
        let count = change();
        single(count_schema(), async move {
            let column = Arc::new(UInt64Array::from(vec![count.await?]));
            Ok(RecordBatch::try_new(count_schema(), vec![column])?)
        })
    })
}

/// A physical plan may differ from its logical one in names, and in those of nested fields.
pub fn conform(schema: &SchemaRef, columns: &[ArrayRef], rows: usize) -> Result<RecordBatch> {
    let strict = CastOptions { safe: false, ..Default::default() };
    let columns = columns.iter().zip(schema.fields());
    let columns =
        columns.map(|(array, field)| cast_with_options(array, field.data_type(), &strict));
    assemble(schema, columns.collect::<Result<_, _>>()?, rows)
}
