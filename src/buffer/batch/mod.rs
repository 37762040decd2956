//! The two kinds of rows that queues and partitioned buffers hold, and their form in a block.

#[cfg(feature = "arrow")]
mod arrow;
mod bytes;
mod open;

pub use self::bytes::Records;
pub(super) use self::open::{Open, read_block};

use crate::error::Result;
use crate::pool::ChunkBuilder;
use std::ops::Range;

/// Rows that a buffer can hold: an Arrow `RecordBatch` of any column types, or byte [`Records`].
#[expect(private_bounds, reason = "decoding trusts its bytes, so no caller may reach it (S7)")]
pub trait Batch: Format<<Self as Batch>::Schema> {
    /// What all the batches of a buffer share: a `SchemaRef` for Arrow, and `()` for records.
    type Schema: Clone + Send + Sync + Unpin;
}

/// Rows, with the hash that each was pushed with.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Hashed<B> {
    /// The rows.
    pub batch: B,
    /// One hash for each row.
    pub hashes: Vec<u64>,
}

/// How rows are gathered, written and read. `spans` ascend, and lie within a checked batch.
pub(crate) trait Format<S>: Sized {
    /// Rows that have been copied out of their batches.
    type Stage: Send;

    /// An upper bound on what a stage, a block or a decoded batch takes beside its rows.
    fn overhead(schema: &S) -> usize;

    fn rows(&self) -> usize;

    fn check(&self, schema: &S) -> Result<()>;

    fn stage(schema: &S) -> Self::Stage;

    /// The stage's heap. With the overhead, it bounds the block that the stage becomes.
    fn held(stage: &Self::Stage) -> usize;

    /// At most what `append` adds to `held`, or `None` if the stage cannot take these rows.
    fn cost(&self, spans: &[Range<usize>], stage: &Self::Stage) -> Option<usize>;

    fn append(&self, spans: &[Range<usize>], stage: &mut Self::Stage) -> Result<()>;

    fn finish(stage: Self::Stage, schema: &S) -> Result<Self>;

    /// Writes a finished stage to an empty builder.
    fn write(&self, out: &mut ChunkBuilder) -> Result<()>;

    /// Copies out what `write` wrote for this schema and so many rows.
    fn read(bytes: &[u8], schema: &S, rows: usize) -> Result<Self>;
}

/// The bytes that [`grow`] adds to a vector's heap.
fn growth<T>(items: &Vec<T>, more: usize) -> usize {
    let (needed, capacity) = (items.len() + more, items.capacity());
    if needed > capacity { (needed + needed / 4 - capacity) * size_of::<T>() } else { 0 }
}

/// Makes room for `more` items and a quarter to spare, since spare room is charged.
fn grow<T>(items: &mut Vec<T>, more: usize) {
    items.reserve_exact(items.capacity() - items.len() + growth(items, more) / size_of::<T>());
}
