//! `min` or `max` of moving frames whose values do not fit in memory.
//!
//! A value is *beaten* by the first later one that is at least as good. A frame's result is the first
//! of its values that is not beaten within it, so that only moves forwards as the frame does.
//!
//! 1. A stack holds the values that are not beaten yet. Its bottom is stored when it grows large.
//! 2. As a value leaves the stack, its ordinal and that of its beater go to a sort.
//! 3. A cursor over the sorted pairs finds each frame's result.
//!
//! These are the comparisons that DataFusion's accumulator makes, so the result is the same even for
//! lists and structs with nulls in them, which it does not put in a total order.

use super::cursor::{Arguments, Cursor};
use crate::operators::aggregate::is_any_of;
use crate::operators::sort::sort;
use crate::replacement::PartitionTask;
use crate::streams::{BatchStream, Output, batches, column_key};
use crate::workspace::{StoredRows, Workspace};
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use futures::{StreamExt, TryStreamExt};
use std::{mem, ops::Range, sync::Arc};

/// The stack keeps about so much in memory, which is as much as a batch in flight takes.
const STACK_MEMORY_BYTES: usize = 1 << 20;
/// The most pairs in one batch.
const BATCH_ROWS: usize = 8192;
/// Stands for the beater of a value that has none.
const NEVER: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub enum Extreme {
    Least,
    Greatest,
}

impl Extreme {
    pub fn of(aggregate: &AggregateFunctionExpr) -> Option<Self> {
        if is_any_of(aggregate, [min_udaf()]) {
            Some(Self::Least)
        } else {
            is_any_of(aggregate, [max_udaf()]).then_some(Self::Greatest)
        }
    }

    fn beats(self, later: &ScalarValue, earlier: &ScalarValue) -> bool {
        match self {
            Self::Least => earlier >= later,
            Self::Greatest => earlier <= later,
        }
    }
}

/// Finds the ordinal of each frame's result, as in step 3.
pub struct ExtremeFinder {
    /// Reads the ordinal of each value's beater.
    beaters: Cursor,
    /// No value before this one can be a result any more.
    candidate: u64,
}

impl ExtremeFinder {
    /// Runs steps 1 and 2 on `values`, which has one column.
    pub async fn new(
        extreme: Extreme,
        values: BatchStream,
        task: &PartitionTask,
        workspace: &Workspace,
    ) -> Result<Self> {
        let fields = ["beater", "ordinal"].map(|name| Field::new(name, DataType::UInt64, false));
        let schema = Arc::new(Schema::new(fields.to_vec()));
        let stack = Stack::new(values.schema().field(0), task, workspace);
        let own_schema = schema.clone();
        let pairs = async_try_stream(move |output| {
            find_beaters(extreme, values, stack, PairWriter::new(output, own_schema))
        });
        let by_ordinal = [column_key(&schema, 1)];
        let sorted = sort(batches(schema, pairs), &by_ordinal, None, workspace).await?;
        let columns = |it: RecordBatch| Arguments::of_all(it.columns().to_vec(), it.num_rows());
        Ok(Self { beaters: Cursor::new(sorted.map_ok(columns).boxed()), candidate: 0 })
    }

    /// `None` if all of the frame's values are null. Neither edge may be before that of the last frame.
    pub async fn ordinal_in(&mut self, frame: Range<u64>) -> Result<Option<u64>> {
        self.candidate = self.candidate.max(frame.start);
        while self.candidate < frame.end {
            let (beaters, index) = self.beaters.seek_counted(self.candidate).await?;
            if beaters.as_primitive::<UInt64Type>().value(index) >= frame.end {
                return Ok(Some(self.candidate));
            }
            self.candidate += 1;
        }
        Ok(None)
    }
}

async fn find_beaters(
    extreme: Extreme,
    mut values: BatchStream,
    mut stack: Stack,
    mut pairs: PairWriter,
) -> Result<()> {
    let mut ordinal = 0;
    while let Some(batch) = values.try_next().await? {
        for row in 0..batch.num_rows() {
            let value = ScalarValue::try_from_array(batch.column(0), row)?.compacted();
            if value.is_null() {
                // A value that beats itself is no frame's result.
                pairs.push(ordinal, ordinal).await?;
            } else {
                while let Some(beaten) = stack.pop_if(|top| extreme.beats(&value, top)).await? {
                    pairs.push(beaten, ordinal).await?;
                }
                stack.push(value, ordinal).await?;
            }
            ordinal += 1;
        }
    }
    while let Some(unbeaten) = stack.pop_if(|_| true).await? {
        pairs.push(unbeaten, NEVER).await?;
    }
    pairs.flush().await
}

/// Gathers the pairs of step 2 into batches.
struct PairWriter {
    output: Output,
    schema: SchemaRef,
    beaters: Vec<u64>,
    ordinals: Vec<u64>,
}

impl PairWriter {
    fn new(output: Output, schema: SchemaRef) -> Self {
        Self { output, schema, beaters: Vec::new(), ordinals: Vec::new() }
    }

    async fn push(&mut self, ordinal: u64, beater: u64) -> Result<()> {
        self.beaters.push(beater);
        self.ordinals.push(ordinal);
        if self.ordinals.len() == BATCH_ROWS { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<()> {
        let columns = [&mut self.beaters, &mut self.ordinals]
            .map(|column| Arc::new(UInt64Array::from(mem::take(column))) as ArrayRef);
        self.output.emit(RecordBatch::try_new(self.schema.clone(), columns.into())?).await;
        Ok(())
    }
}

/// A stack of values with their ordinals, of which only the top is in memory.
struct Stack {
    /// The blocks below `top`, from the bottom up.
    stored: Vec<StoredRows>,
    top: Vec<(ScalarValue, u64)>,
    top_bytes: usize,
    /// That of a stored block: the values, and then their ordinals.
    schema: SchemaRef,
    task: PartitionTask,
    workspace: Workspace,
}

impl Stack {
    fn new(value: &Field, task: &PartitionTask, workspace: &Workspace) -> Self {
        let fields = vec![value.clone(), Field::new("ordinal", DataType::UInt64, false)];
        Self {
            stored: Vec::new(),
            top: Vec::new(),
            top_bytes: 0,
            schema: Arc::new(Schema::new(fields)),
            task: task.clone(),
            workspace: workspace.clone(),
        }
    }

    async fn push(&mut self, value: ScalarValue, ordinal: u64) -> Result<()> {
        self.keep(value, ordinal);
        if self.top_bytes <= STACK_MEMORY_BYTES || self.top.len() == 1 {
            return Ok(());
        }
        // Half stays, so that a stack whose height wavers does not store and load a block each time.
        let (values, ordinals): (Vec<_>, Vec<_>) = self.top.drain(..self.top.len() / 2).unzip();
        self.top_bytes -= values.iter().map(ScalarValue::size).sum::<usize>();
        let values = ScalarValue::iter_to_array(values)?;
        let columns = vec![values, Arc::new(UInt64Array::from(ordinals))];
        let mut block = self.workspace.writer(self.schema.clone()).await?;
        block.push(&RecordBatch::try_new(self.schema.clone(), columns)?).await?;
        self.stored.push(block.finish().await?);
        Ok(())
    }

    /// Removes the top value if `should_pop` holds for it, and returns its ordinal.
    async fn pop_if(&mut self, should_pop: impl Fn(&ScalarValue) -> bool) -> Result<Option<u64>> {
        if self.top.is_empty()
            && let Some(block) = self.stored.pop()
        {
            let mut rows = block.read(&self.task);
            while let Some(batch) = rows.try_next().await? {
                let ordinals = batch.column(1).as_primitive::<UInt64Type>().values();
                for (row, &ordinal) in ordinals.iter().enumerate() {
                    let value = ScalarValue::try_from_array(batch.column(0), row)?;
                    self.keep(value.compacted(), ordinal);
                }
            }
        }
        let Some((value, ordinal)) = self.top.pop_if(|(value, _)| should_pop(value)) else {
            return Ok(None);
        };
        self.top_bytes -= value.size();
        Ok(Some(ordinal))
    }

    fn keep(&mut self, value: ScalarValue, ordinal: u64) {
        self.top_bytes += value.size();
        self.top.push((value, ordinal));
    }
}
