//! One aggregate of one group that does not fit in memory.
//!
//! - The values of a `DISTINCT` aggregate are sorted, and the first of each run goes to the same aggregate
//!   without `DISTINCT`.
//! - Those of a median or a percentile are sorted, and only the one or two that decide it go to DataFusion's
//!   accumulator. So the result has its rounding.
//! - Any other keeps a state that is small, or else no larger than its result. That is charged.

use super::by_order::{Quantile, keeps_a_set, plain_form};
use crate::operators::runs::RunFinder;
use crate::operators::sort::sort;
use crate::replacement::PartitionTask;
use crate::streams::{BatchStream, batch_with_row_count, batches};
use crate::workspace::Workspace;
use datafusion::arrow::array::{ArrayRef, UInt64Array};
use datafusion::arrow::compute::{filter, is_not_null, take_record_batch};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, human_readable_size};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future::ready};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What an accumulator is given, a batch at a time.
type Arguments = BoxStream<'static, Result<Vec<ArrayRef>>>;

pub async fn aggregate_large_group(
    aggregate: &AggregateFunctionExpr,
    mut arguments: Arguments,
    task: &PartitionTask,
    workspace: &Workspace,
) -> Result<ScalarValue> {
    // This refuses the arguments that DataFusion would.
    aggregate.create_accumulator()?;
    let quantile = Quantile::of(aggregate);
    let needs_order = keeps_a_set(aggregate) || quantile.is_some();
    let first = arguments.try_next().await?;
    let value_type = first.as_ref().map(|first| first[0].data_type().clone());
    let arguments = stream::iter(first.map(Ok)).chain(arguments).boxed();
    let Some(value_type) = value_type.filter(|_| needs_order) else {
        return accumulate(aggregate, arguments, task).await;
    };

    let schema = Arc::new(Schema::new(vec![Field::new("value", value_type, true)]));
    let value: Arc<dyn PhysicalExpr> = Arc::new(Column::new("value", 0));
    let count = Arc::new(AtomicU64::new(0));
    let values = non_null_values(arguments, schema.clone(), count.clone());
    let mut values =
        sort(values, &[PhysicalSortExpr::new_default(value.clone())], None, workspace).await?;
    // The sort has read them all.
    let mut count = count.load(Relaxed);
    if aggregate.is_distinct() {
        values = without_repeats(values, value);
    }
    let mut share = None;
    let stored;
    if let Some(quantile) = quantile {
        if aggregate.is_distinct() {
            stored = workspace.store(values).await?;
            (values, count) = (stored.read(task), stored.count());
        }
        let positions;
        (positions, share) = quantile.among(count);
        values = at_positions(values, positions);
    }
    let plain = plain_form(aggregate, schema, share)?;
    accumulate(&plain, values.map_ok(|batch| batch.columns().to_vec()).boxed(), task).await
}

async fn accumulate(
    aggregate: &AggregateFunctionExpr,
    mut arguments: Arguments,
    task: &PartitionTask,
) -> Result<ScalarValue> {
    let reservation =
        MemoryConsumer::new(format!("{} result", task.name())).register(task.context.memory_pool());
    let mut accumulator = aggregate.create_accumulator()?;
    let fed = async {
        while let Some(arguments) = arguments.try_next().await? {
            accumulator.update_batch(&arguments)?;
            reservation.try_resize(accumulator.size())?;
        }
        Ok::<_, DataFusionError>(())
    };
    // A large state may also leave no room to read the next rows.
    fed.await.map_err(|error| match error.find_root() {
        DataFusionError::ResourcesExhausted(_) if reservation.size() > 0 => error.context(format!(
            "one result of {} had grown to {}",
            aggregate.name(),
            human_readable_size(reservation.size())
        )),
        _ => error,
    })?;
    accumulator.evaluate()
}

/// The first argument, where it is not null. `count` is raised by each row.
fn non_null_values(arguments: Arguments, schema: SchemaRef, count: Arc<AtomicU64>) -> BatchStream {
    let output = schema.clone();
    let values = arguments.map(move |arguments| {
        let values = &arguments?[0];
        let values = filter(values, &is_not_null(values)?)?;
        let rows = values.len();
        count.fetch_add(rows as u64, Relaxed);
        batch_with_row_count(&schema, vec![values], rows)
    });
    batches(output, values)
}

fn without_repeats(sorted: BatchStream, value: Arc<dyn PhysicalExpr>) -> BatchStream {
    let mut finder = RunFinder::default();
    let schema = sorted.schema();
    let firsts = sorted.map(move |batch| {
        let batch = batch?;
        let runs = finder.split(&batch, [&value])?.started;
        let starts = UInt64Array::from_iter_values(runs.iter().map(|run| run.start as u64));
        Ok(take_record_batch(&batch, &starts)?)
    });
    batches(schema, firsts)
}

/// Stops reading after the last of these positions.
fn at_positions(rows: BatchStream, positions: RangeInclusive<u64>) -> BatchStream {
    let schema = rows.schema();
    let wanted = rows.scan(0, move |rows_before: &mut u64, batch| {
        let first = *rows_before;
        ready((first <= *positions.end()).then(|| {
            let batch = batch?;
            *rows_before += batch.num_rows() as u64;
            let within = |position: u64| (position.clamp(first, *rows_before) - first) as usize;
            let (start, end) = (within(*positions.start()), within(positions.end() + 1));
            Ok(batch.slice(start, end - start))
        }))
    });
    batches(schema, wanted)
}
