//! Small batches for the first stage of a `ROLLUP` or a `CUBE`.
//!
//! That stage makes a group for each of its sets out of each row, and asks for memory only after a whole batch. So
//! it would pass its share by as many batches as it has sets.

use crate::replacement::{PartitionTask, PlanRef, Replacement, ReplacementExec};
use crate::streams::{BatchStream, batches};
use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::physical_plan::coop::CooperativeExec;
use futures::{TryStreamExt, stream};
use std::sync::Arc;

/// Smaller batches would cost more time than they save memory.
const MIN_ROWS: usize = 256;

/// The rows of `input`, in batches that make about one batch of groups with this many `sets`.
pub fn sliced_for_sets(input: PlanRef, sets: usize) -> PlanRef {
    // DataFusion's node is here only for its properties, which are those of its input.
    ReplacementExec::plan(Arc::new(CooperativeExec::new(input)), Box::new(Slices { sets }))
}

#[derive(Clone, Debug)]
struct Slices {
    sets: usize,
}

impl Replacement for Slices {
    fn run(&self, task: PartitionTask) -> Result<BatchStream> {
        let rows = (task.context.session_config().batch_size() / self.sets).max(MIN_ROWS);
        let slices = move |batch: RecordBatch| {
            let starts = (0..batch.num_rows()).step_by(rows);
            stream::iter(starts.map(move |at| Ok(batch.slice(at, rows.min(batch.num_rows() - at)))))
        };
        let input = task.stock.children()[0].execute(task.partition, task.context)?;
        Ok(batches(input.schema(), input.map_ok(slices).try_flatten()))
    }

    fn for_new_run(&self) -> Box<dyn Replacement> {
        Box::new(self.clone())
    }
}
