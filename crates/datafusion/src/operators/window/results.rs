//! One window function's results on their way from the code that computes them to the output's batches.

use crate::streams::ArrayStream;
use datafusion::arrow::{array::ArrayRef, compute::concat};
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TryEmitter;
use futures::{StreamExt, TryStreamExt, stream};
use std::iter;

/// The most results in one array.
pub const ARRAY_ROWS: usize = 8192;

/// Gathers results into arrays.
pub struct ResultWriter {
    output: TryEmitter<ArrayRef, DataFusionError>,
    values: Vec<ScalarValue>,
}

impl ResultWriter {
    pub fn new(output: TryEmitter<ArrayRef, DataFusionError>) -> Self {
        Self { output, values: Vec::new() }
    }

    /// Adds the result of the next `row_count` rows.
    pub async fn push(&mut self, value: ScalarValue, mut row_count: u64) -> Result<()> {
        while row_count >= ARRAY_ROWS as u64 {
            self.flush().await?;
            self.output.emit(value.to_array_of_size(ARRAY_ROWS)?).await;
            row_count -= ARRAY_ROWS as u64;
        }
        self.values.extend(iter::repeat_n(value, row_count as usize));
        if self.values.len() >= ARRAY_ROWS {
            self.flush().await?;
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<()> {
        if !self.values.is_empty() {
            let array = ScalarValue::iter_to_array(self.values.drain(..))?;
            self.output.emit(array).await;
        }
        Ok(())
    }
}

/// Hands out results in arrays of the lengths that the output's batches have.
pub struct ResultReader {
    arrays: ArrayStream,
    unread: Option<ArrayRef>,
}

impl ResultReader {
    pub fn new(arrays: ArrayStream) -> Self {
        Self { arrays, unread: None }
    }

    /// The results of the next rows, of which there must be at least one.
    pub async fn take(&mut self, mut rows: usize) -> Result<ArrayRef> {
        let too_few = || internal_datafusion_err!("a window function has fewer results than rows");
        let mut parts = Vec::new();
        while rows > 0 {
            let mut next = stream::iter(self.unread.take().map(Ok)).chain(&mut self.arrays);
            let array = next.try_next().await?.ok_or_else(too_few)?;
            let taken = rows.min(array.len());
            parts.push(array.slice(0, taken));
            self.unread = (taken < array.len()).then(|| array.slice(taken, array.len() - taken));
            rows -= taken;
        }
        Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }
}
