//! Small helpers for streams of batches.

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Field, SchemaBuilder, SchemaRef};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, Partitioning, PlanProperties};
use futures::{Stream, StreamExt, TryFutureExt};
use std::{fmt, sync::Arc};

/// What every operator takes and gives.
pub type BatchStream = SendableRecordBatchStream;

/// A stream, with its schema.
pub fn batches(
    schema: SchemaRef,
    stream: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
) -> BatchStream {
    Box::pin(RecordBatchStreamAdapter::new(schema, stream))
}

/// The stream that `open` gives once it is first polled. It is dropped as soon as it ends.
pub fn deferred(
    schema: SchemaRef,
    open: impl Future<Output = Result<BatchStream>> + Send + 'static,
) -> BatchStream {
    batches(schema, open.try_flatten_stream())
}

/// The same stream, which keeps `kept` alive until it is dropped.
pub fn holding(rows: BatchStream, kept: impl Send + 'static) -> BatchStream {
    let schema = rows.schema();
    batches(
        schema,
        rows.inspect(move |_| {
            let _kept = &kept;
        }),
    )
}

/// Adds a last column, which `make` gives for each batch's number of rows.
pub fn with_column(
    input: BatchStream,
    field: Field,
    mut make: impl FnMut(usize) -> ArrayRef + Send + 'static,
) -> BatchStream {
    let mut schema = SchemaBuilder::from(&*input.schema());
    schema.push(field);
    let schema = Arc::new(schema.finish());
    let output = schema.clone();
    let extended = input.map(move |batch| {
        let (_, mut columns, rows) = batch?.into_parts();
        columns.push(make(rows));
        assemble(&schema, columns, rows)
    });
    batches(output, extended)
}

/// Removes every column of this name.
pub fn without_column(input: BatchStream, name: &str) -> Result<BatchStream> {
    let schema = input.schema();
    let others = (0..schema.fields().len()).filter(|&at| schema.field(at).name() != name);
    let others: Vec<_> = others.collect();
    let output = Arc::new(schema.project(&others)?);
    Ok(batches(output, input.map(move |batch| Ok(batch?.project(&others)?))))
}

/// Those of a plan of which only the schema and the number of partitions are known.
pub fn leaf_properties(schema: SchemaRef, partitions: usize) -> PlanProperties {
    let (equivalences, partitioning) =
        (EquivalenceProperties::new(schema), Partitioning::UnknownPartitioning(partitions));
    PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded)
}

/// A batch that keeps its row count even if it has no columns.
pub fn assemble(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// A stream of one batch, which is made once it is polled.
pub fn single(
    schema: SchemaRef,
    batch: impl Future<Output = Result<RecordBatch>> + Send + 'static,
) -> BatchStream {
    batches(schema, futures::stream::once(batch))
}

/// One partition, whose rows a function gives each time that it runs.
pub struct Generated<F>(SchemaRef, F);

impl<F: Fn(Arc<TaskContext>) -> BatchStream + Send + Sync + 'static> Generated<F> {
    pub fn partition(schema: SchemaRef, rows: F) -> Arc<dyn PartitionStream> {
        Arc::new(Self(schema, rows))
    }

    pub fn plan(schema: SchemaRef, rows: F) -> Result<Arc<dyn ExecutionPlan>> {
        let partitions = vec![Self::partition(schema.clone(), rows)];
        Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, None, [], false, None)?))
    }
}

impl<F> fmt::Debug for Generated<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Generated").field(&self.0).finish()
    }
}

impl<F: Fn(Arc<TaskContext>) -> BatchStream + Send + Sync> PartitionStream for Generated<F> {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, context: Arc<TaskContext>) -> BatchStream {
        self.1(context)
    }
}
