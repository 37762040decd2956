//! Window functions that need only the rows near the current one, computed as one window partition goes by.
//!
//! DataFusion's operator does the same, by appending each batch to the rows that it still needs. But an array of views
//! keeps all the buffers of those that it was made from, so that operator never lets go of a partition's text. This
//! drives the same functions, and copies what it keeps.

use crate::replacement::PartitionTask;
use crate::streams::{batch_with_row_count, compacted};
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::window_state::{PartitionBatchState, WindowAggState};
use datafusion::physical_expr::window::{
    PartitionBatches, PartitionKey, PartitionWindowAggStates, WindowEvalContext,
};
use datafusion::physical_plan::WindowExpr;
use std::sync::Arc;

/// So many rows count as a batch in flight. A function of the user's may keep more, and those are charged.
const UNCHARGED_ROWS: usize = 4 * 8192;

/// Rows, with a column of results for each function.
pub type Computed = (RecordBatch, Vec<ArrayRef>);

pub struct InPassing {
    /// Each with its state, in a map that has one partition.
    functions: Vec<(Arc<dyn WindowExpr>, PartitionWindowAggStates)>,
    /// The rows that are still needed, in such a map too.
    kept: PartitionBatches,
    /// How many of those have been given out.
    given: usize,
    reservation: MemoryReservation,
}

impl InPassing {
    pub fn new(functions: &[Arc<dyn WindowExpr>], input: SchemaRef, task: &PartitionTask) -> Self {
        let consumer = MemoryConsumer::new(format!("{} frame", task.name()));
        Self {
            functions: functions.iter().map(|it| (it.clone(), Default::default())).collect(),
            kept: PartitionBatches::from_iter([(
                PartitionKey::new(),
                PartitionBatchState::new(input),
            )]),
            given: 0,
            reservation: consumer.register(task.context.memory_pool()),
        }
    }

    /// Takes the partition's next rows, and returns those whose results are now known, if there are any.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<Option<Computed>> {
        if batch.num_rows() == 0 {
            return Ok(None);
        }
        self.kept[0].extend(batch)?;
        let computed = self.compute()?;
        self.forget_passed_rows()?;
        Ok(computed)
    }

    /// Ends the partition, and returns the rest.
    pub fn finish(mut self) -> Result<Option<Computed>> {
        if self.given == self.kept[0].record_batch.num_rows() {
            return Ok(None);
        }
        self.kept[0].is_end = true;
        self.compute()
    }

    fn states(&mut self) -> impl Iterator<Item = &mut WindowAggState> {
        self.functions.iter_mut().map(|(_, states)| &mut states[0].state)
    }

    fn compute(&mut self) -> Result<Option<Computed>> {
        for (function, states) in &mut self.functions {
            function.evaluate_stateful(&self.kept, states, &WindowEvalContext::default())?;
        }
        let Some(known @ 1..) = self.states().map(|state| state.out_col.len()).min() else {
            return Ok(None);
        };
        let mut results = Vec::new();
        for WindowAggState { out_col, .. } in self.states() {
            results.push(out_col.slice(0, known));
            *out_col = compacted(&out_col.slice(known, out_col.len() - known))?;
        }
        let rows = self.kept[0].record_batch.slice(self.given, known);
        self.given += known;
        Ok(Some((rows, results)))
    }

    fn forget_passed_rows(&mut self) -> Result<()> {
        let given = self.given;
        let needed_from =
            self.states().map(|it| it.window_frame_range.start.min(it.last_calculated_index));
        let passed = needed_from.fold(given, usize::min);
        let kept = &mut self.kept[0].record_batch;
        let rows = kept.num_rows() - passed;
        if passed > 0 {
            let columns = kept.columns().iter().map(|it| compacted(&it.slice(passed, rows)));
            *kept = batch_with_row_count(kept.schema_ref(), columns.collect::<Result<_>>()?, rows)?;
        }
        let bytes = if rows > UNCHARGED_ROWS { kept.get_array_memory_size() } else { 0 };
        self.given -= passed;
        self.states().filter(|_| passed > 0).for_each(|state| state.prune_state(passed));
        self.reservation.try_resize(bytes)
    }
}
