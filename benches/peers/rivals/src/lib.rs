//! The rivals, and the interface through which they and Forebay are measured.

pub mod arrow;
pub mod foyer;
pub mod parquet;
pub mod q6;
pub mod vortex;

use anyhow::Result;
use arrow_array::RecordBatch;

/// A way to keep a table in memory.
pub trait Tool: Sync {
    /// Keeps the rows of at least one batch, working on the calling thread.
    fn build(&self, batches: &[RecordBatch]) -> Result<Box<dyn Cached>>;
}

/// Rows that a tool keeps.
pub trait Cached: Send + Sync {
    /// By the tool's own count.
    fn bytes(&self) -> u64;

    /// The same for each column, without what belongs to the whole table.
    fn column_bytes(&self) -> Vec<u64>;

    /// Decodes everything to the types it came in, at most `batch_rows` at a time.
    fn scan(&self, batch_rows: usize, each: &mut dyn FnMut(RecordBatch)) -> Result<()>;

    /// The revenue of TPC-H Q6 in units of 0.0001, if these are rows of lineitem.
    fn q6(&self, batch_rows: usize) -> Result<i128>;
}
