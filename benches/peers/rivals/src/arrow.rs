//! Arrow's batches, kept as they came.

use crate::{Cached, Tool, q6::Bounds};
use anyhow::Result;
use arrow_array::RecordBatch;
use std::collections::HashMap;

pub struct Arrow;

struct Batches(Vec<RecordBatch>);

impl Tool for Arrow {
    fn build(&self, batches: &[RecordBatch]) -> Result<Box<dyn Cached>> {
        Ok(Box::new(Batches(batches.to_vec())))
    }
}

impl Batches {
    fn slices(&self, rows: usize) -> impl Iterator<Item = RecordBatch> {
        self.0.iter().flat_map(move |batch| {
            let len = batch.num_rows();
            (0..len).step_by(rows).map(move |start| batch.slice(start, rows.min(len - start)))
        })
    }

    /// Counts a shared buffer once, and no spare capacity. Columns must be flat.
    fn bytes_of(&self, column: usize) -> u64 {
        let mut lengths = HashMap::new();
        for data in self.0.iter().map(|batch| batch.column(column).to_data()) {
            let buffers = data.buffers().iter().chain(data.nulls().map(|nulls| nulls.buffer()));
            lengths.extend(buffers.map(|buffer| (buffer.as_ptr(), buffer.len() as u64)));
        }
        lengths.values().sum()
    }
}

impl Cached for Batches {
    fn bytes(&self) -> u64 {
        self.column_bytes().iter().sum()
    }

    fn column_bytes(&self) -> Vec<u64> {
        (0..self.0[0].num_columns()).map(|column| self.bytes_of(column)).collect()
    }

    fn scan(&self, batch_rows: usize, each: &mut dyn FnMut(RecordBatch)) -> Result<()> {
        self.slices(batch_rows).for_each(each);
        Ok(())
    }

    fn q6(&self, batch_rows: usize) -> Result<i128> {
        let bounds = Bounds::default();
        self.slices(batch_rows).map(|batch| bounds.filtered_revenue(&batch)).sum()
    }
}
