//! The two kinds of batch that queues and partitioned buffers hold, and their form in a block.
//!
//! These buffers take batches and give batches back, with the rows in the order that they came. So
//! their blocks are columnar, and are written and read with one copy for each buffer of a column.
//! The sorter and the grouper cannot use such blocks: they reorder single rows, and so need each
//! row's bytes together, as a [record](super::record).
//!
//! A [`BatchFormat`] says how one kind of batch is staged, written and read, and an [`OpenBlock`]
//! uses that to gather rows into a block. [`BlockSharing`] keeps out of the blocks what they would
//! all repeat, and a [`BlockSchema`] is a buffer's handle on that.

#[cfg(feature = "arrow")]
mod arrow;
mod bytes;
#[cfg(feature = "arrow")]
mod dictionaries;
mod open_block;
mod staged_bytes;

#[cfg(feature = "arrow")]
pub(crate) use self::arrow::{view_columns, write_columns};
pub use self::bytes::Records;
pub(super) use self::open_block::{FittingRows, OpenBlock, read_hashed_block};

use super::memory::{BufferMemory, OversizeAttempt};
use crate::error::Result;
use crate::pool::{ChunkBuilder, PageSource};
use std::ops::{Deref, Range};

/// Rows that a buffer can hold: an Arrow `RecordBatch` of any column types, or byte [`Records`].
#[expect(private_bounds, reason = "decoding trusts its bytes, so no caller may reach it (S7)")]
pub trait Batch: BlockSharing<<Self as Batch>::Schema> + 'static {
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

/// How batches with the schema type `S` are staged, written and read.
///
/// `spans` are rows of a batch that has passed [`check_schema`](Self::check_schema). They ascend,
/// and none is empty.
pub(crate) trait BatchFormat<S>: Sized {
    /// Rows that have been copied out of their batches, and are not yet in a block.
    type Staged: Send;

    /// An upper bound on what staged rows, a block or a decoded batch take beside the rows.
    fn block_overhead(schema: &S) -> usize;

    fn rows(&self) -> usize;

    /// Refuses a batch that a buffer of this schema cannot take.
    fn check_schema(&self, schema: &S) -> Result<()>;

    fn new_staged(schema: &S, pages: &PageSource) -> Self::Staged;

    /// The memory of the staged rows. With the overhead, it bounds the block that they become.
    fn staged_bytes(staged: &Self::Staged) -> usize;

    /// At most what `append_to` adds to `staged_bytes`, or `None` if these rows cannot be added.
    fn append_cost(&self, spans: &[Range<usize>], staged: &Self::Staged) -> Option<usize>;

    /// Copies some rows of this batch to the end of `staged`.
    fn append_to(&self, spans: &[Range<usize>], staged: &mut Self::Staged) -> Result<()>;

    /// Copies the rows to the heap, since the batch will be the caller's and the pages are the pool's.
    fn from_staged(staged: Self::Staged, schema: &S) -> Result<Self>;
}

/// How the blocks of one buffer store once what each would otherwise repeat.
pub(super) trait BlockSharing<S>: BatchFormat<S> {
    /// A handle on what is stored once.
    type Shared: Clone + Send + Sync + Unpin;

    /// What comes to be stored is charged to `memory`, and freed with it.
    fn new_shared(schema: &S, memory: &mut BufferMemory) -> Self::Shared;

    /// Whether the schema has anything that each block would repeat whole, if it were not stored once.
    fn must_share(shared: &Self::Shared) -> bool;

    /// Stores what the blocks of this batch will share, and says whether its rows can join `staged`.
    /// They always can if that is empty. Call it before the rows are measured or appended.
    ///
    /// If the rows would be too large without it, a first attempt that is refused memory fails with
    /// `OutOfMemory`, and the last one waits.
    fn share(
        &self,
        shared: &Self::Shared,
        staged: &mut Self::Staged,
        memory: &mut BufferMemory,
        attempt: OversizeAttempt,
    ) -> Result<bool>;

    /// Writes staged rows to an empty builder, without what they share.
    fn write_sharing(staged: Self::Staged, out: &mut ChunkBuilder) -> Result<()>;

    /// Copies out what `write_sharing` wrote for this buffer and so many rows. It trusts the bytes.
    fn read_sharing(block: &[u8], schema: &S, shared: &Self::Shared, rows: usize) -> Result<Self>;
}

/// A buffer's schema, with a handle on what its blocks share.
pub(super) struct BlockSchema<B: Batch> {
    schema: B::Schema,
    shared: B::Shared,
}

impl<B: Batch> BlockSchema<B> {
    /// What the blocks share is charged to `memory`, and freed with it.
    pub fn new(schema: B::Schema, memory: &mut BufferMemory) -> Self {
        Self { shared: B::new_shared(&schema, memory), schema }
    }

    pub fn must_share(&self) -> bool {
        B::must_share(&self.shared)
    }

    /// Copies out a block of so many rows, which has no hashes. It trusts the bytes.
    pub fn read_block(&self, block: &[u8], rows: usize) -> Result<B> {
        B::read_sharing(block, &self.schema, &self.shared, rows)
    }
}

impl<B: Batch> Clone for BlockSchema<B> {
    fn clone(&self) -> Self {
        Self { schema: self.schema.clone(), shared: self.shared.clone() }
    }
}

impl<B: Batch> Deref for BlockSchema<B> {
    type Target = B::Schema;

    fn deref(&self) -> &B::Schema {
        &self.schema
    }
}
