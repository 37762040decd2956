//! An aggregate's values, each with its place in their order and the places of its nearest equals.
//!
//! A value's *ordinal* is how many values come before it in the window partition. Nulls are values here.

use crate::operators::runs::RunFinder;
use crate::streams::{BatchStream, batches, column_key};
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, SchemaBuilder, SchemaRef, UInt64Type};
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use futures::TryStreamExt;
use std::{ops::Range, sync::Arc};

/// The columns.
pub const VALUE: usize = 0;
pub const ORDINAL: usize = 1;
/// Its position among the sorted values. Equal values are in the order of their ordinals.
pub const RANK: usize = 2;
/// The ordinals of the equal values just before and after it. Without `DISTINCT`, no value has an equal.
pub const PREVIOUS_EQUAL: usize = 3;
pub const NEXT_EQUAL: usize = 4;

/// Adds the last three columns to rows that are sorted by the first two.
pub fn with_ranks(mut sorted: BatchStream, is_distinct: bool) -> BatchStream {
    let value = column_key(&sorted.schema(), VALUE).expr;
    let mut schema = SchemaBuilder::from(&*sorted.schema());
    for name in ["rank", "previous_equal", "next_equal"] {
        schema.push(Field::new(name, DataType::UInt64, true));
    }
    let schema = Arc::new(schema.finish());
    let output_schema = schema.clone();
    let rows = async_try_stream(move |mut output| async move {
        let mut finder = RunFinder::default();
        // A batch waits for the next, which may have the equal of its last value.
        let mut waiting: Option<RankedBatch> = None;
        let mut last_ordinal = None;
        let mut next_rank = 0;
        while let Some(batch) = sorted.try_next().await? {
            if batch.num_rows() == 0 {
                continue;
            }
            let mut is_first_of_equals = vec![!is_distinct; batch.num_rows()];
            if is_distinct {
                for run in finder.split(&batch, [&value])?.started {
                    is_first_of_equals[run.start] = true;
                }
            }
            let ordinals = batch.column(ORDINAL).as_primitive::<UInt64Type>().values().clone();
            if let Some(complete) = waiting.take() {
                let next_equal = (!is_first_of_equals[0]).then_some(ordinals[0]);
                output.emit(complete.finish(next_equal, &schema)?).await;
            }
            let mut previous_equals = Vec::with_capacity(ordinals.len());
            for (&ordinal, is_first) in ordinals.iter().zip(is_first_of_equals) {
                previous_equals.push(last_ordinal.filter(|_| !is_first));
                last_ordinal = Some(ordinal);
            }
            let ranks = next_rank..next_rank + ordinals.len() as u64;
            next_rank = ranks.end;
            waiting = Some(RankedBatch { batch, ranks, previous_equals });
        }
        if let Some(complete) = waiting {
            output.emit(complete.finish(None, &schema)?).await;
        }
        Ok(())
    });
    batches(output_schema, rows)
}

struct RankedBatch {
    batch: RecordBatch,
    ranks: Range<u64>,
    previous_equals: Vec<Option<u64>>,
}

impl RankedBatch {
    fn finish(self, next_equal_of_last: Option<u64>, schema: &SchemaRef) -> Result<RecordBatch> {
        let ordinals = self.batch.column(ORDINAL).as_primitive::<UInt64Type>();
        let next_equals = (1..ordinals.len())
            .map(|next| self.previous_equals[next].map(|_| ordinals.value(next)))
            .chain([next_equal_of_last]);
        let next_equals = UInt64Array::from_iter(next_equals);
        let added =
            [UInt64Array::from_iter_values(self.ranks), self.previous_equals.into(), next_equals];
        let added = added.map(|column: UInt64Array| Arc::new(column) as ArrayRef);
        Ok(RecordBatch::try_new(schema.clone(), [self.batch.columns(), &added].concat())?)
    }
}
