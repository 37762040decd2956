//! Rows on their way into a block, and that block's layout.
//!
//! Rows are staged until they fill a block, because a columnar block cannot be appended
//! to. A buffer adds rows in two steps, so that it can charge for them in between:
//! [`fit`](OpenBlock::fit) says how many have room and what they will cost, and
//! [`append`](OpenBlock::append) copies them.
//!
//! A block is its [format's](super::BatchFormat) bytes. In a partitioned buffer, each row's hash
//! follows those.

use super::staged_bytes::StagedBytes;
use super::{Batch, BlockSchema, Hashed};
use crate::buffer::memory::{BufferMemory, OversizeAttempt};
use crate::error::Result;
use crate::pool::ChunkBuilder;
use std::ops::Range;

/// The staged rows of one block.
pub(in crate::buffer) struct OpenBlock<B: Batch> {
    staged: B::Staged,
    shared: B::Shared,
    /// A `u64` for each row, or none at all in a queue.
    hashes: StagedBytes,
    rows: usize,
    /// The most heap that it may hold, which its first row decides.
    max_heap_bytes: usize,
    /// Its heap with only its first row, and then the part of that which any block would need.
    fixed_bytes: usize,
}

/// Rows of a batch that an open block has room for.
pub(in crate::buffer) struct FittingRows {
    /// The rows, with neighbours joined so that they are copied together.
    spans: Vec<Range<usize>>,
    pub count: usize,
    /// An upper bound on what they add to [`OpenBlock::heap_bytes`].
    pub added_bytes: usize,
}

impl<B: Batch> OpenBlock<B> {
    /// An empty block. It is boxed, so that a partition that has none stays small.
    pub fn new(schema: &BlockSchema<B>, memory: &BufferMemory) -> Box<Self> {
        let pages = memory.block_account().page_source();
        let staged = B::new_staged(schema, &pages);
        let shared = schema.shared.clone();
        Box::new(Self {
            staged,
            shared,
            hashes: StagedBytes::new(&pages),
            rows: 0,
            max_heap_bytes: 0,
            fixed_bytes: 0,
        })
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// All the heap and the pages that it holds, used or not.
    pub fn heap_bytes(&self) -> usize {
        size_of::<Self>() + B::staged_bytes(&self.staged) + self.hashes.capacity()
    }

    /// About the heap that the next block would need again, however few rows it had: the columns'
    /// own, and that of ordered dictionaries.
    pub fn fixed_bytes(&self) -> usize {
        self.fixed_bytes
    }

    /// Finds some of the first `rows` that the block has room for. They are indexes into `batch`,
    /// must ascend, and must not be empty.
    ///
    /// `None` means that the block is full, or that its rows have other dictionaries. An empty
    /// block takes any rows: it gets the memory for a large first row, or fails as
    /// [`BufferMemory::block_limit_for`] does.
    pub fn fit(
        &mut self,
        batch: &B,
        rows: &[usize],
        memory: &mut BufferMemory,
        attempt: OversizeAttempt,
    ) -> Result<Option<FittingRows>> {
        if !batch.share(&self.shared, &mut self.staged, memory, attempt)? {
            return Ok(None);
        }
        let held = self.heap_bytes();
        if self.rows == 0 {
            let first_row = self.measure(batch, &rows[..1]);
            let first_row_bytes = first_row.map_or(usize::MAX, |row| held + row.added_bytes);
            self.max_heap_bytes = memory.block_limit_for(first_row_bytes, attempt)?;
            self.fixed_bytes = first_row_bytes;
        }
        let is_nearly_full = self.rows > 0 && held + memory.block_bytes() / 4 > self.max_heap_bytes;
        let mut count = rows.len().min(memory.max_block_rows() - self.rows);
        while count > 0 {
            match self.measure(batch, &rows[..count]) {
                Some(fit) if held + fit.added_bytes <= self.max_heap_bytes => return Ok(Some(fit)),
                // Filling the last of a block would take many small steps.
                _ if is_nearly_full => break,
                _ => count /= 2,
            }
        }
        Ok(None)
    }

    /// What these rows would cost, or `None` if the format cannot add them at any cost.
    fn measure(&self, batch: &B, rows: &[usize]) -> Option<FittingRows> {
        let neighbours = rows.chunk_by(|row, next| row + 1 == *next);
        let spans: Vec<_> = neighbours.map(|span| span[0]..span[0] + span.len()).collect();
        let row_bytes = batch.append_cost(&spans, &self.staged)?;
        let added_bytes = row_bytes + self.hashes.growth(rows.len() * size_of::<u64>());
        Some(FittingRows { spans, count: rows.len(), added_bytes })
    }

    /// Copies the rows in. `hashes` has one for each row of the batch, in every call or in none.
    pub fn append(&mut self, batch: &B, hashes: Option<&[u64]>, fit: &FittingRows) -> Result<()> {
        batch.append_to(&fit.spans, &mut self.staged)?;
        if let Some(hashes) = hashes {
            self.hashes.reserve(fit.count * size_of::<u64>())?;
            for hash in fit.spans.iter().flat_map(|span| &hashes[span.clone()]) {
                self.hashes.extend_from_slice(&hash.to_ne_bytes());
            }
        }
        if self.rows == 0 {
            // What the first row would cost a second time is its own, and the rest is fixed.
            let again = self.measure(batch, &[fit.spans[0].start]);
            let row_bytes = again.map_or(usize::MAX, |row| row.added_bytes);
            self.fixed_bytes = self.fixed_bytes.saturating_sub(row_bytes);
        }
        self.rows += fit.count;
        Ok(())
    }

    /// Hands the rows over without making a block of them.
    pub fn into_rows(self, schema: &B::Schema) -> Result<Hashed<B>> {
        let hashes = bytemuck::pod_collect_to_vec(&self.hashes);
        Ok(Hashed { batch: B::from_staged(self.staged, schema)?, hashes })
    }

    /// Writes the rows to a chunk, for the caller to seal.
    pub fn into_chunk(self, memory: &BufferMemory) -> Result<ChunkBuilder> {
        let max_len = self.heap_bytes() + memory.block_overhead();
        let mut block = memory.block_account().chunk_builder(max_len)?;
        B::write_sharing(self.staged, &mut block)?;
        block.extend_from_slice(&self.hashes)?;
        Ok(block)
    }
}

/// Copies out a block whose rows have hashes.
pub(in crate::buffer) fn read_hashed_block<B: Batch>(
    block: &[u8],
    schema: &BlockSchema<B>,
    rows: usize,
) -> Result<Hashed<B>> {
    let (batch, hashes) = block.split_at(block.len() - rows * size_of::<u64>());
    Ok(Hashed {
        batch: schema.read_block(batch, rows)?,
        hashes: bytemuck::pod_collect_to_vec(hashes),
    })
}
