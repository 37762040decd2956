//! Fills in the dynamic filter of a join that spills, with the least and the greatest of each key.

use crate::operators::dynamic_filters::{filter_of, ignores_null_keys};
use crate::replacement::PartitionTask;
use crate::streams::{BatchStream, batches};
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::{Accumulator, Operator};
use datafusion::physical_expr::expressions::{BinaryExpr, Column, lit};
use datafusion::physical_expr::{PhysicalExpr, conjunction};
use datafusion::physical_plan::joins::HashJoinExec;
use futures::TryStreamExt;
use std::sync::Arc;

/// The bounds of one key among the build rows so far.
struct KeyBounds {
    build_column: usize,
    probe_key: Arc<dyn PhysicalExpr>,
    least: MinAccumulator,
    greatest: MaxAccumulator,
}

/// Gives the same rows, which must be the whole build side. When they end, the scans of the probe side learn
/// which keys cannot match.
pub fn publishing_key_bounds(task: &PartitionTask, mut build: BatchStream) -> Result<BatchStream> {
    let join = task.node::<HashJoinExec>();
    let Some(filter) = filter_of(&task.stock).filter(|_| ignores_null_keys(join)) else {
        return Ok(build);
    };

    let schema = build.schema();
    let mut keys = Vec::new();
    for (build_key, probe_key) in join.on() {
        let data_type = build_key.data_type(&schema)?;
        if let Some(column) =
            build_key.downcast_ref::<Column>().filter(|_| has_plain_order(&data_type))
        {
            keys.push(KeyBounds {
                build_column: column.index(),
                probe_key: probe_key.clone(),
                least: MinAccumulator::try_new(&data_type)?,
                greatest: MaxAccumulator::try_new(&data_type)?,
            });
        }
    }
    let watched = async_try_stream(|mut output| async move {
        while let Some(batch) = build.try_next().await? {
            for key in &mut keys {
                let values = &batch.columns()[key.build_column..=key.build_column];
                key.least.update_batch(values)?;
                key.greatest.update_batch(values)?;
            }
            output.emit(batch).await;
        }
        let mut conditions: Vec<Arc<dyn PhysicalExpr>> = Vec::new();
        for KeyBounds { probe_key, mut least, mut greatest, .. } in keys {
            for (operator, bound) in
                [(Operator::GtEq, least.evaluate()?), (Operator::LtEq, greatest.evaluate()?)]
            {
                if !bound.is_null() {
                    conditions.push(Arc::new(BinaryExpr::new(
                        probe_key.clone(),
                        operator,
                        lit(bound),
                    )));
                }
            }
        }
        filter.update(conjunction(conditions))?;
        filter.mark_complete();
        Ok(())
    });
    Ok(batches(schema, watched))
}

fn has_plain_order(data_type: &DataType) -> bool {
    data_type.is_integer()
        || data_type.is_decimal()
        || data_type.is_string()
        || matches!(data_type, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..))
}
