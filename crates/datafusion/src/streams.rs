//! Ways to make and adapt streams of record batches, which DataFusion's operators take and give.
//!
//! A stream here always carries its schema, because DataFusion asks for that before the first
//! batch.

use datafusion::arrow::array::{
    ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt64Array, make_array,
};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaBuilder, SchemaRef};
use datafusion::common::{ScalarValue, assert_or_internal_err, runtime::SpawnedTask};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext, TryEmitter, async_try_stream};
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::coalesce::{LimitedBatchCoalescer, PushBatchStatus};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, Partitioning, PlanProperties};
use futures::future::try_join_all;
use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt, stream::BoxStream};
use std::{fmt, mem, sync::Arc};

/// A stream of record batches, with its schema.
pub type BatchStream = SendableRecordBatchStream;

/// One column's values, in arrays of any lengths.
pub type ArrayStream = BoxStream<'static, Result<ArrayRef>>;

/// Where the body of an `async_try_stream` puts its batches.
pub type Output = TryEmitter<RecordBatch, DataFusionError>;

/// Attaches a schema to a stream of batches.
pub fn batches(
    schema: SchemaRef,
    stream: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
) -> BatchStream {
    Box::pin(RecordBatchStreamAdapter::new(schema, stream))
}

/// A stream that runs `open` when it is first polled, and then gives the rows of the result. It
/// drops that inner stream as soon as it ends, which frees what the stream holds.
pub fn deferred(
    schema: SchemaRef,
    open: impl Future<Output = Result<BatchStream>> + Send + 'static,
) -> BatchStream {
    batches(schema, open.try_flatten_stream())
}

/// Starts the task when it is first polled, and aborts it when dropped.
pub async fn spawn<T: Send + 'static>(
    task: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    SpawnedTask::spawn(task)
        .await
        .map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}

/// Runs a task for each partition of a plan. As in DataFusion, a single one is not spawned, and so needs no runtime.
pub async fn run_partitions<T: Send + 'static>(
    tasks: impl ExactSizeIterator<Item = impl Future<Output = Result<T>> + Send + 'static>,
) -> Result<Vec<T>> {
    if tasks.len() == 1 { try_join_all(tasks).await } else { try_join_all(tasks.map(spawn)).await }
}

/// Returns the same rows, and keeps `kept`, such as a reservation, until the stream is dropped.
pub fn keeping_alive(rows: BatchStream, kept: impl Send + 'static) -> BatchStream {
    let schema = rows.schema();
    batches(
        schema,
        rows.inspect(move |_| {
            // Naming it is what moves it into the closure.
            let _kept = &kept;
        }),
    )
}

/// Appends a column that numbers the rows from 0.
pub fn with_row_numbers(input: BatchStream) -> BatchStream {
    let mut schema = SchemaBuilder::from(&*input.schema());
    schema.push(Field::new("__forebay_row_number", DataType::UInt64, false));
    let schema = Arc::new(schema.finish());
    let output = schema.clone();
    let mut next = 0;
    let numbered = input.map(move |batch| {
        let (_, mut columns, rows) = batch?.into_parts();
        columns.push(Arc::new(UInt64Array::from_iter_values(next..next + rows as u64)));
        next += rows as u64;
        batch_with_row_count(&schema, columns, rows)
    });
    batches(output, numbered)
}

pub fn without_last_column(input: BatchStream) -> Result<BatchStream> {
    let last = input.schema().fields().len() - 1;
    without_column(input, last)
}

pub fn without_column(input: BatchStream, column: usize) -> Result<BatchStream> {
    let kept = Vec::from_iter((0..input.schema().fields().len()).filter(|&it| it != column));
    let output = Arc::new(input.schema().project(&kept)?);
    Ok(batches(output, input.map(move |batch| Ok(batch?.project(&kept)?))))
}

/// Joins streams that have different columns of the same rows. Their batches may end at different rows.
pub fn side_by_side(
    schema: SchemaRef,
    mut parts: Vec<BoxStream<'static, Result<RecordBatch>>>,
) -> BatchStream {
    let whole = schema.clone();
    let rows = async_try_stream(|mut output| async move {
        let nothing = RecordBatch::new_empty(Schema::empty().into());
        let mut heads = vec![nothing.clone(); parts.len()];
        loop {
            for (head, part) in heads.iter_mut().zip(&mut parts) {
                while head.num_rows() == 0
                    && let Some(batch) = part.try_next().await?
                {
                    *head = batch;
                }
            }
            if heads.iter().all(|head| head.num_rows() == 0) {
                return Ok(());
            }
            let rows = heads.iter().map(RecordBatch::num_rows).min().unwrap_or(0);
            assert_or_internal_err!(rows > 0, "some columns have fewer rows than others");
            let mut columns = Vec::with_capacity(whole.fields().len());
            for head in &mut heads {
                if head.num_rows() == rows {
                    columns.extend(mem::replace(head, nothing.clone()).into_parts().1);
                } else {
                    columns.extend(head.slice(0, rows).into_parts().1);
                    *head = head.slice(rows, head.num_rows() - rows);
                }
            }
            output.emit(batch_with_row_count(&whole, columns, rows)?).await;
        }
    });
    batches(schema, rows)
}

/// An ascending sort key that is one of the schema's columns.
pub fn column_key(schema: &Schema, column: usize) -> PhysicalSortExpr {
    PhysicalSortExpr::new_default(Arc::new(Column::new(schema.field(column).name(), column)))
}

/// Gives the first `limit` rows, in batches of about `batch_rows`.
pub fn coalesced(mut input: BatchStream, batch_rows: usize, limit: Option<usize>) -> BatchStream {
    let schema = input.schema();
    let mut coalescer = LimitedBatchCoalescer::new(schema.clone(), batch_rows, limit);
    let rows = async_try_stream(|mut output| async move {
        while let Some(batch) = input.try_next().await?
            && coalescer.push_batch(batch)? == PushBatchStatus::Continue
        {
            while let Some(batch) = coalescer.next_completed_batch() {
                output.emit(batch).await;
            }
        }
        drop(input);
        coalescer.finish()?;
        while let Some(batch) = coalescer.next_completed_batch() {
            output.emit(batch).await;
        }
        Ok(())
    });
    batches(schema, rows)
}

/// The value of a literal, as `data_type`.
pub fn constant_of(
    expression: &Arc<dyn PhysicalExpr>,
    data_type: &DataType,
) -> Option<ScalarValue> {
    expression.downcast_ref::<Literal>()?.value().cast_to(data_type).ok()
}

/// The properties of a finite plan of which only the schema and the partition count are known.
pub fn leaf_properties(schema: SchemaRef, partitions: usize) -> PlanProperties {
    let equivalences = EquivalenceProperties::new(schema);
    let partitioning = Partitioning::UnknownPartitioning(partitions);
    PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded)
}

/// Makes a batch with an explicit row count, which it keeps even with no columns, as for
/// `count(*)`.
pub fn batch_with_row_count(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// A stream of one batch, which is computed when the stream is first polled.
pub fn single_batch(
    schema: SchemaRef,
    batch: impl Future<Output = Result<RecordBatch>> + Send + 'static,
) -> BatchStream {
    batches(schema, futures::stream::once(batch))
}

/// A source of one partition, which calls a function for its rows each time that it is executed.
pub struct FunctionSource<F> {
    schema: SchemaRef,
    rows: F,
}

impl<F: Fn(Arc<TaskContext>) -> BatchStream + Send + Sync + 'static> FunctionSource<F> {
    /// The source as a partition of a `StreamingTable`.
    pub fn partition(schema: SchemaRef, rows: F) -> Arc<dyn PartitionStream> {
        Arc::new(Self { schema, rows })
    }

    /// The source as a physical plan.
    pub fn plan(schema: SchemaRef, rows: F) -> Result<Arc<dyn ExecutionPlan>> {
        let partitions = vec![Self::partition(schema.clone(), rows)];
        let is_infinite = false;
        Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, None, [], is_infinite, None)?))
    }
}

impl<F> fmt::Debug for FunctionSource<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FunctionSource").field(&self.schema).finish()
    }
}

impl<F: Fn(Arc<TaskContext>) -> BatchStream + Send + Sync> PartitionStream for FunctionSource<F> {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> BatchStream {
        (self.rows)(context)
    }
}

/// The same values, with every array of views in them holding only the text that it shows.
pub fn compacted(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        nested if nested.is_nested() => {
            let data = array.to_data();
            let compact_child =
                |child: &_| Ok(compacted(&make_array(Clone::clone(child)))?.to_data());
            let children = data.child_data().iter().map(compact_child).collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array.clone(),
    })
}
