//! The arguments that a window's aggregate takes from some rows.
//!
//! The function may have a `FILTER` clause, and DataFusion has no public accessor for that. But
//! `WindowExpr::evaluate_stateful` applies the filter, and gives the arguments that pass to an
//! accumulator of its caller's choice. So DataFusion evaluates the function on each batch, as if that were
//! a whole partition, with an [`ArgumentRecorder`] as the accumulator.

use super::cursor::{Arguments, Cursor};
use crate::streams::BatchStream;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::window_state::{
    PartitionBatchState, WindowAggState, WindowFrameContext,
};
use datafusion::logical_expr::{Accumulator, Volatility, WindowFrame, create_udaf};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::window::{
    PartitionBatches, PartitionKey, PartitionWindowAggStates, PlainAggregateWindowExpr,
    WindowEvalContext, WindowState,
};
use datafusion::physical_plan::WindowExpr;
use futures::StreamExt;
use parking_lot::Mutex;
use std::{mem, sync::Arc};

pub struct ArgumentFinder {
    /// An aggregate.
    function: Arc<dyn WindowExpr>,
    recorder: ArgumentRecorder,
    /// A window function whose accumulators are clones of `recorder`. DataFusion wants an
    /// accumulator in a private type, which only a window function can make.
    recorder_function: PlainAggregateWindowExpr,
}

impl ArgumentFinder {
    pub fn new(function: Arc<dyn WindowExpr>) -> Result<Self> {
        let recorder = ArgumentRecorder::default();
        Ok(Self { function, recorder_function: recorder.window_function()?, recorder })
    }

    /// The arguments of the rows that pass the filter, for a function whose frame is the whole partition.
    /// DataFusion gives that one update, whatever frame it is told of. It may be `None` if there are no rows.
    pub fn arguments_in(&self, batch: &RecordBatch) -> Result<Option<Vec<ArrayRef>>> {
        Ok(self.updates_from(0, batch)?.pop())
    }

    /// The same for any other function, with the rows that they belong to.
    pub fn arguments_by_row(&self, batch: &RecordBatch) -> Result<Arguments> {
        let last_row = batch.num_rows().saturating_sub(1);
        let Some(arrays) = self.updates_from(last_row, batch)?.pop() else {
            return Ok(Arguments::default());
        };
        if arrays[0].len() == batch.num_rows() {
            return Ok(Arguments::of_all(arrays, batch.num_rows()));
        }
        let updates = self.updates_from(0, batch)?;
        Ok(Arguments::of_some(arrays, updates.iter().map(|update| !update[0].is_empty())))
    }

    pub fn cursor(self, rows: BatchStream) -> Cursor {
        Cursor::new(rows.map(move |batch| self.arguments_by_row(&batch?)).boxed())
    }

    /// Has the function evaluated for the rows from `first_row` on, each with the rows up to itself as its
    /// frame. So the first update has all those up to `first_row`, and each later one has at most one.
    fn updates_from(&self, first_row: usize, batch: &RecordBatch) -> Result<Vec<Vec<ArrayRef>>> {
        let mut rows = PartitionBatchState::new_with_batch(batch.clone());
        // DataFusion evaluates a frame that covers the partition only when that has ended.
        rows.is_end = true;
        let partitions = PartitionBatches::from_iter([(PartitionKey::new(), rows)]);
        let mut state = WindowAggState::new(&DataType::Null)?;
        let rows_so_far = Arc::new(WindowFrame::new(Some(true)));
        state.window_frame_ctx = Some(WindowFrameContext::new(rows_so_far, Vec::new()));
        state.last_calculated_index = first_row;
        let window_fn = self.recorder_function.create_window_fn()?;
        let recording = WindowState { state, window_fn, published: false };
        let mut states = PartitionWindowAggStates::from_iter([(PartitionKey::new(), recording)]);
        self.function.evaluate_stateful(&partitions, &mut states, &WindowEvalContext::default())?;
        Ok(mem::take(&mut self.recorder.0.lock()))
    }
}

/// An accumulator that only keeps the arguments of its updates. Clones share those. Its lock
/// is never contended, and is there because an accumulator must be `Sync`.
#[derive(Clone, Debug, Default)]
struct ArgumentRecorder(Arc<Mutex<Vec<Vec<ArrayRef>>>>);

impl ArgumentRecorder {
    /// Wraps this in a window function. That is never evaluated, so its argument and its frame
    /// are placeholders.
    fn window_function(&self) -> Result<PlainAggregateWindowExpr> {
        const NAME: &str = "record_arguments";
        let recorder = self.clone();
        let function = create_udaf(
            NAME,
            vec![DataType::Null],
            Arc::new(DataType::Null),
            Volatility::Volatile,
            Arc::new(move |_| Ok(Box::new(recorder.clone()))),
            Arc::default(),
        );
        let aggregate = AggregateExprBuilder::new(Arc::new(function), vec![lit(ScalarValue::Null)]);
        let aggregate = Arc::new(aggregate.alias(NAME).build()?);
        let frame = Arc::new(WindowFrame::new(None));
        Ok(PlainAggregateWindowExpr::new(aggregate, &[], &[], frame, None))
    }
}

impl Accumulator for ArgumentRecorder {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.0.lock().push(arguments.to_vec());
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Null)
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(Vec::new())
    }

    fn merge_batch(&mut self, _states: &[ArrayRef]) -> Result<()> {
        Ok(())
    }
}
