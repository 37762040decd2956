//! Aggregates over a whole window partition, computed a batch at a time.
//!
//! A function such as `sum(x) OVER (PARTITION BY k)` has one result for all the partition's rows,
//! so an accumulator can compute it without keeping them.
//!
//! The function may have a `FILTER` clause, and DataFusion has no public accessor for that. But
//! `WindowExpr::evaluate_stateful` applies the filter, and gives the arguments that pass to an
//! accumulator of its caller's choice. So each batch takes two steps:
//!
//! 1. DataFusion evaluates the function on the batch, as if that were a whole partition, with an
//!    [`ArgumentRecorder`] as the accumulator.
//! 2. The recorded arguments go to the real accumulator.
//!
//! The real accumulator cannot take the recorder's place. DataFusion would ask it for a result
//! after every batch, and would keep it in a private type, where we could not ask for its size.

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::window_state::{PartitionBatchState, WindowAggState};
use datafusion::logical_expr::{Accumulator, Volatility, WindowFrame, create_udaf};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::window::{
    PartitionBatches, PartitionKey, PartitionWindowAggStates, PlainAggregateWindowExpr,
    WindowEvalContext, WindowState,
};
use datafusion::physical_plan::WindowExpr;
use parking_lot::Mutex;
use std::{mem, sync::Arc};

/// Returns the aggregate behind a window function, if its frame is the whole window partition and
/// it has no `ORDER BY` among its arguments.
pub fn whole_partition_aggregate(function: &Arc<dyn WindowExpr>) -> Option<&AggregateFunctionExpr> {
    let function = function.as_any().downcast_ref::<PlainAggregateWindowExpr>()?;
    let frame = function.get_window_frame();
    let aggregate = function.get_aggregate_expr();
    let covers_partition = frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
    (covers_partition && aggregate.order_bys().is_empty()).then_some(aggregate)
}

/// The running aggregates of one window partition.
pub struct WindowTotals {
    functions: Vec<Arc<dyn WindowExpr>>,
    /// One for each function.
    accumulators: Vec<Box<dyn Accumulator>>,
    recorder: ArgumentRecorder,
    /// A window function whose accumulators are clones of `recorder`. DataFusion wants an
    /// accumulator in a private type, which only a window function can make.
    recorder_function: PlainAggregateWindowExpr,
}

impl WindowTotals {
    /// `aggregates` has the [`whole_partition_aggregate`] of each of `functions`.
    pub fn new(
        functions: &[Arc<dyn WindowExpr>],
        aggregates: &[&AggregateFunctionExpr],
    ) -> Result<Self> {
        let accumulators = aggregates.iter().map(|aggregate| aggregate.create_accumulator());
        let recorder = ArgumentRecorder::default();
        Ok(Self {
            functions: functions.to_vec(),
            accumulators: accumulators.collect::<Result<_>>()?,
            recorder_function: recorder.window_function()?,
            recorder,
        })
    }

    /// Adds rows of the partition to every aggregate whose filter they pass.
    pub fn update(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut rows = PartitionBatchState::new_with_batch(batch.clone());
        // DataFusion evaluates a frame that covers the partition only when that has ended.
        rows.is_end = true;
        let partitions = PartitionBatches::from_iter([(PartitionKey::new(), rows)]);

        for (function, accumulator) in self.functions.iter().zip(&mut self.accumulators) {
            let recording = WindowState {
                state: WindowAggState::new(&DataType::Null)?,
                window_fn: self.recorder_function.create_window_fn()?,
                published: false,
            };
            let mut states =
                PartitionWindowAggStates::from_iter([(PartitionKey::new(), recording)]);
            function.evaluate_stateful(&partitions, &mut states, &WindowEvalContext::default())?;
            for arguments in self.recorder.take() {
                accumulator.update_batch(&arguments)?;
            }
        }
        Ok(())
    }

    /// The memory of the accumulators. It grows with the rows for aggregates such as `median`.
    pub fn memory_bytes(&self) -> usize {
        self.accumulators.iter().map(|accumulator| accumulator.size()).sum()
    }

    /// Returns each function's result.
    pub fn finish(self) -> Result<Vec<ScalarValue>> {
        self.accumulators.into_iter().map(|mut accumulator| accumulator.evaluate()).collect()
    }
}

/// An accumulator that only keeps the arguments of each update. Clones share that list. Its lock
/// is never contended, and is there because an accumulator must be `Sync`.
#[derive(Clone, Debug, Default)]
struct ArgumentRecorder(Arc<Mutex<Vec<Vec<ArrayRef>>>>);

impl ArgumentRecorder {
    /// Removes and returns what has been recorded.
    fn take(&self) -> Vec<Vec<ArrayRef>> {
        mem::take(&mut *self.0.lock())
    }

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
