//! A window function that takes each of its arguments as one array, as a function of the user's may.
//!
//! That is DataFusion's interface for it, so those arrays and the one that it returns must fit in memory. Nothing else
//! has to: the partition's other columns stay stored, and so are the results as soon as they are known.

use super::results::ARRAY_ROWS;
use crate::replacement::PartitionTask;
use crate::streams::{BatchStream, batch_with_row_count, compacted, keeping_alive};
use crate::workspace::{StoredRows, Workspace};
use datafusion::arrow::array::{Array, ArrayData, ArrayRef, NullArray, RecordBatch};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_expr::{PhysicalExpr, expressions::Column};
use datafusion::physical_expr::{utils::collect_columns, window::StandardWindowExpr};
use datafusion::physical_plan::WindowExpr;
use futures::TryStreamExt;
use std::sync::Arc;

/// The estimate for a result whose type has no fixed width.
const VARIABLE_RESULT_BYTES: usize = 32;

/// The results of `function` over one window partition, as the only column.
pub async fn results(
    function: &Arc<dyn WindowExpr>,
    rows: &StoredRows,
    task: &PartitionTask,
    workspace: &Workspace,
) -> Result<BatchStream> {
    let reservation =
        MemoryConsumer::new(format!("{} arguments of {}", task.name(), function.name()))
            .register(task.context.memory_pool());
    let row_count = rows.count() as usize;
    let needed = needed_columns(function, rows.schema());
    let mut fields = Vec::new();
    let mut columns = Vec::new();
    for (index, field) in rows.schema().fields().iter().enumerate() {
        if needed.contains(&index) {
            fields.push(field.clone());
            let values =
                rows.read_columns(index..index + 1, task.context.session_config().batch_size());
            columns.push(whole_column(values, &reservation).await?);
        } else {
            // Expressions find a column by its position, so this keeps its place and takes no memory.
            fields.push(Arc::new(Field::new(field.name(), DataType::Null, true)));
            columns.push(Arc::new(NullArray::new(row_count)) as ArrayRef);
        }
    }
    let input = batch_with_row_count(&Arc::new(Schema::new(fields)), columns, row_count)?;
    reserve_computed_arguments(function, &input, &reservation)?;
    reservation.try_grow(row_count * bytes_per_result(function)?)?;
    let results = function.evaluate(&input)?;
    drop(input);
    reservation.resize(results.get_array_memory_size());

    let schema = Arc::new(Schema::new([function.field()?]));
    let mut writer = workspace.writer(schema.clone()).await?;
    writer.push(&RecordBatch::try_new(schema, vec![results])?).await?;
    let stored = writer.finish().await?;
    Ok(keeping_alive(stored.read(task), stored))
}

/// The positions of the columns that `function` may read.
fn needed_columns(function: &Arc<dyn WindowExpr>, schema: &Schema) -> Vec<usize> {
    // Another kind of expression may read more than it declares.
    if !function.as_any().is::<StandardWindowExpr>() {
        return (0..schema.fields().len()).collect();
    }
    arguments(function).flat_map(|it| collect_columns(&it)).map(|column| column.index()).collect()
}

/// The expressions that DataFusion evaluates for `function`: its own, and the keys of its order.
fn arguments(function: &Arc<dyn WindowExpr>) -> impl Iterator<Item = Arc<dyn PhysicalExpr>> {
    let keys = function.order_by().iter().map(|key| key.expr.clone());
    function.expressions().into_iter().chain(keys)
}

/// Reserves the arrays of the arguments that are no mere column, which it measures a few rows at a time.
fn reserve_computed_arguments(
    function: &Arc<dyn WindowExpr>,
    input: &RecordBatch,
    reservation: &MemoryReservation,
) -> Result<()> {
    for argument in arguments(function).filter(|it| !it.is::<Column>()) {
        for start in (0..input.num_rows()).step_by(ARRAY_ROWS) {
            let rows = input.slice(start, ARRAY_ROWS.min(input.num_rows() - start));
            let values = argument.evaluate(&rows)?.into_array(rows.num_rows())?;
            reservation.try_grow(shown_bytes(&compacted(&values)?)?)?;
        }
    }
    Ok(())
}

/// The bytes of a [`compacted`] array, less those of its buffers that a slice leaves out.
fn shown_bytes(array: &ArrayRef) -> Result<usize> {
    // Arrow counts only the views themselves.
    fn text_of_views(data: &ArrayData) -> usize {
        match data.data_type() {
            DataType::Utf8View | DataType::BinaryView => {
                data.buffers()[1..].iter().map(|text| text.len()).sum()
            }
            _ => data.child_data().iter().map(text_of_views).sum(),
        }
    }
    let data = array.to_data();
    Ok(data.get_slice_memory_size()? + text_of_views(&data))
}

/// Joins batches of one column, of which there must be at least one, into an array that `reservation` then covers.
async fn whole_column(
    mut batches: BatchStream,
    reservation: &MemoryReservation,
) -> Result<ArrayRef> {
    let before = reservation.size();
    let mut parts = Vec::new();
    while let Some(batch) = batches.try_next().await? {
        let part = compacted(batch.column(0))?;
        // The parts and the whole are in memory together.
        reservation.try_grow(2 * shown_bytes(&part)?)?;
        parts.push(part);
    }
    let whole = concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?;
    drop(parts);
    reservation.try_resize(before + whole.get_array_memory_size())?;
    Ok(whole)
}

/// An estimate of the memory that evaluating `function` takes for each row.
fn bytes_per_result(function: &Arc<dyn WindowExpr>) -> Result<usize> {
    let width = function.field()?.data_type().primitive_width().unwrap_or(VARIABLE_RESULT_BYTES);
    let standard = function.as_any().downcast_ref().map(StandardWindowExpr::get_standard_func_expr);
    let evaluator = standard.map(|call| call.create_evaluator()).transpose()?;
    // A function of frames gives its results one at a time, and DataFusion gathers them all before it makes the array.
    let is_by_row = evaluator.is_none_or(|evaluator| evaluator.uses_window_frame());
    Ok(width + if is_by_row { size_of::<ScalarValue>() } else { 0 })
}
