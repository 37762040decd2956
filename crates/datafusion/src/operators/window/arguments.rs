//! The arguments that a window's aggregate takes from some rows.
//!
//! The function may have a `FILTER` clause, and DataFusion has no public accessor for that. But
//! `WindowExpr::evaluate_stateful` applies the filter, and gives the arguments that pass to an
//! accumulator of its caller's choice. So DataFusion evaluates the function on each batch, as if that were
//! a whole partition, with an [`ArgumentRecorder`] as the accumulator.

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::window_state::{PartitionBatchState, WindowAggState};
use datafusion::logical_expr::{Accumulator, Volatility, WindowFrame, create_udaf};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::window::{
    PartitionBatches, PartitionKey, PartitionWindowAggStates, PlainAggregateWindowExpr,
    WindowEvalContext, WindowState,
};
use datafusion::physical_plan::WindowExpr;
use parking_lot::Mutex;
use std::sync::Arc;

pub struct ArgumentFinder {
    /// An aggregate whose frame is the whole partition.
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

    /// The arguments of the rows that pass the filter. It may be `None` if there are none.
    pub fn arguments_in(&self, batch: &RecordBatch) -> Result<Option<Vec<ArrayRef>>> {
        let mut rows = PartitionBatchState::new_with_batch(batch.clone());
        // DataFusion evaluates a frame that covers the partition only when that has ended.
        rows.is_end = true;
        let partitions = PartitionBatches::from_iter([(PartitionKey::new(), rows)]);
        let recording = WindowState {
            state: WindowAggState::new(&DataType::Null)?,
            window_fn: self.recorder_function.create_window_fn()?,
            published: false,
        };
        let mut states = PartitionWindowAggStates::from_iter([(PartitionKey::new(), recording)]);
        self.function.evaluate_stateful(&partitions, &mut states, &WindowEvalContext::default())?;
        Ok(self.recorder.0.lock().take())
    }
}

/// An accumulator that only keeps the arguments of its one update. Clones share those. Its lock
/// is never contended, and is there because an accumulator must be `Sync`.
#[derive(Clone, Debug, Default)]
struct ArgumentRecorder(Arc<Mutex<Option<Vec<ArrayRef>>>>);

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
        match self.0.lock().replace(arguments.to_vec()) {
            Some(_) => internal_err!("a whole window partition came in several updates"),
            None => Ok(()),
        }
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
