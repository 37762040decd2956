//! One partition's rows, with their hashes, first in and first out.
//!
//! The older rows are in sealed blocks, which the pool spills by itself. The newest are *staged*:
//! they are in an open block on the heap, which cannot spill until it is sealed. Rows are added, and
//! staged ones charged for, by a [`Partitioner`](super::partitioner::Partitioner).
//!
//! Sealing a block and reading one may block on the disk.

use crate::buffer::batch::{Batch, BlockSchema, Hashed, OpenBlock, read_hashed_block};
use crate::buffer::hash_split::HashStats;
use crate::buffer::memory::BufferMemory;
use crate::buffer::run::BlockRun;
use crate::error::Result;

pub(super) struct SpillPartition<B: Batch> {
    pub sealed: BlockRun,
    /// Never an empty block.
    pub open: Option<Box<OpenBlock<B>>>,
    /// Of all the rows that it has been given, even those that have been popped.
    pub hash_stats: HashStats,
}

impl<B: Batch> SpillPartition<B> {
    pub fn new(memory: &BufferMemory) -> Self {
        let sealed = BlockRun::new(memory.block_account());
        Self { sealed, open: None, hash_stats: HashStats::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.sealed.blocks() == 0 && self.open.is_none()
    }

    /// The heap of the staged rows.
    pub fn staged_bytes(&self) -> usize {
        self.open.as_ref().map_or(0, |open| open.heap_bytes())
    }

    /// Moves the staged rows to a sealed block. Returns the heap that they held, which the caller
    /// has still to refund.
    pub fn seal(&mut self, memory: &mut BufferMemory) -> Result<usize> {
        let Some(open) = self.open.take() else { return Ok(0) };
        let heap_bytes = open.heap_bytes();
        let rows = open.rows();
        self.sealed.push(open.into_chunk(memory)?, rows)?;
        memory.indexed_blocks += 1;
        Ok(heap_bytes)
    }

    /// Moves the index entries of its spilled blocks to the disk.
    pub fn page_out(&mut self, memory: &mut BufferMemory) -> Result<()> {
        let indexed_before = self.sealed.indexed_blocks();
        self.sealed.page_out(1)?;
        memory.indexed_blocks -= indexed_before - self.sealed.indexed_blocks();
        Ok(())
    }

    /// Takes out the oldest rows: a sealed block, or if there is none the staged rows.
    /// The caller has still to refund those.
    pub fn pop(
        &mut self,
        schema: &BlockSchema<B>,
        memory: &mut BufferMemory,
    ) -> Result<Option<Hashed<B>>> {
        let indexed_before = self.sealed.indexed_blocks();
        let block = self.sealed.pop()?;
        // Entries may have been paged in, so the count can also rise.
        memory.indexed_blocks += self.sealed.indexed_blocks();
        memory.indexed_blocks -= indexed_before;
        match block {
            Some(block) => read_hashed_block(&block.bytes, schema, block.rows).map(Some),
            None => self.open.take().map(|open| open.into_rows(schema)).transpose(),
        }
    }

    /// Copies out one sealed block, and keeps it.
    pub fn read_block(&self, position: usize, schema: &BlockSchema<B>) -> Result<Hashed<B>> {
        let block = self.sealed.get(position)?;
        read_hashed_block(&block.bytes, schema, block.rows)
    }
}
