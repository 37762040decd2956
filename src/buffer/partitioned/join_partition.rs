//! One partition of a join: its rows of both sides, and the three ways in which they come to meet.
//!
//! - Usually all its build rows make one hash table, and each probe block is handed out once and
//!   freed.
//! - If that table does not fit, the partition is [split](JoinPartition::split) by its hashes.
//! - If all its rows have one hash, no split can part them, and it is *streamed*: its build blocks
//!   make a series of smaller tables, and each of those gets a pass over all the probe blocks.
//!
//! The build blocks stay until the partition is done, so a hash table can be dropped at any time
//! and built again. The probe rows that it has already met are not handed out for it a second time.
//!
//! A partition here is the rows with some share of the hashes, and a table is always the caller's
//! hash table. Rows are read as [`Hashed`] batches, which have each row's hash beside them.
//!
//! Reading a block may wait for the disk, and so may sealing one during a split. Nothing is locked.
//! The join in [`super::hybrid_join`] chooses among the three ways. It splits and streams only in
//! its last phase, when the rows of both sides are all in sealed blocks.

use super::partition::SpillPartition;
use super::partitioner::Partitioner;
use crate::buffer::batch::{Batch, BlockSchema, Hashed};
use crate::buffer::hash_split::HashSplit;
use crate::buffer::memory::BufferMemory;
use crate::error::Result;
use crate::pool::HeapUse;
use std::ops::Range;

/// The bits of a hash that one split uses.
pub(super) const SPLIT_BITS: u32 = 4;
pub(super) const FAN_OUT: usize = 1 << SPLIT_BITS;
/// The indexes of the two sides, in any array that has something for each.
pub(super) const BUILD: usize = 0;
pub(super) const PROBE: usize = 1;

pub(super) struct JoinPartition<B: Batch, T> {
    pub sides: [SpillPartition<B>; 2],
    pub table: Option<ChargedTable<T>>,
    /// How often its table has been refused while probe rows came, or has been revoked. After one
    /// setback the join leaves the partition for its last phase. After its `MAX_SETBACKS`, it makes
    /// the table smaller unless the minimum covers it.
    pub setbacks: u32,
    /// Empty unless it is streamed. Then it is a stack, and the table belongs to the last pass.
    passes: Vec<StreamPass>,
}

/// The caller's hash table, and the bytes that are charged for it. Dropping this refunds nothing:
/// the join does that, when it next adds up what its partitions hold.
pub(super) struct ChargedTable<T> {
    pub table: T,
    /// After the table, so that it drops after it.
    pub heap: HeapUse,
}

/// Some build blocks of a streamed partition, and how far they have got through its probe blocks.
struct StreamPass {
    build_blocks: Range<usize>,
    next_probe_block: usize,
}

/// Probe rows for a partition's present table.
pub(super) struct ProbeRows<B> {
    pub rows: Hashed<B>,
    /// Whether they have met another table before, in an earlier pass of a streamed partition. A
    /// caller that must emit a probe row only once, as a semi join does, needs to know.
    pub repeated: bool,
}

impl<B: Batch, T> JoinPartition<B, T> {
    pub fn new(memory: &BufferMemory) -> Self {
        let sides = [SpillPartition::new(memory), SpillPartition::new(memory)];
        Self { sides, table: None, setbacks: 0, passes: Vec::new() }
    }

    /// What is charged for its table, if it has one.
    pub fn table_bytes(&self) -> usize {
        self.table.as_ref().map_or(0, |table| table.heap.bytes)
    }

    /// The build blocks that its next table is made of.
    fn next_table_blocks(&self) -> Range<usize> {
        match self.passes.last() {
            Some(pass) => pass.build_blocks.clone(),
            None => 0..self.sides[BUILD].sealed.blocks(),
        }
    }

    /// An upper bound on the heap of its next table: the decoded blocks, `table_row_bytes` more for
    /// each row, and what each decoded block takes beside its rows.
    pub fn next_table_bytes(&self, memory: &BufferMemory, table_row_bytes: usize) -> usize {
        let run = &self.sides[BUILD].sealed;
        let blocks = self.next_table_blocks().len();
        // The run's totals are exact for all its blocks, and the products bound any part of them.
        let bytes = (run.bytes() as usize).min(blocks * run.largest_block());
        let rows = (run.rows() as usize).min(blocks * memory.max_block_rows());
        bytes + rows * table_row_bytes + blocks * memory.block_overhead()
    }

    /// Copies out the build rows of its next table.
    pub fn read_next_table_rows(&self, schema: &BlockSchema<B>) -> Result<Vec<Hashed<B>>> {
        self.next_table_blocks().map(|block| self.sides[BUILD].read_block(block, schema)).collect()
    }

    /// Whether the rows of both sides all have one hash, so that no split can part them.
    pub fn has_one_hash(&self) -> bool {
        let build_hash = self.sides[BUILD].hash_stats.only_hash();
        build_hash.is_some() && build_hash == self.sides[PROBE].hash_stats.only_hash()
    }

    /// Halves its next table, and leaves the second half of those blocks for a pass of their own.
    /// The first call is what makes the partition streamed. Both sides must be sealed by then,
    /// since a pass sees no staged rows.
    pub fn halve_next_table(&mut self) {
        let blocks = self.next_table_blocks();
        assert!(blocks.len() > 1, "the minimum covers a table of one block");
        // Both halves have already met the probe blocks that the whole had.
        let next_probe_block = self.passes.pop().map_or(0, |pass| pass.next_probe_block);
        let middle = blocks.start.midpoint(blocks.end);
        let halves = [middle..blocks.end, blocks.start..middle];
        self.passes
            .extend(halves.map(|build_blocks| StreamPass { build_blocks, next_probe_block }));
        // The smaller table gets one more chance, however often the larger one was revoked: one
        // setback is just below the join's `MAX_SETBACKS`.
        self.setbacks = self.setbacks.min(1);
    }

    /// The next probe rows for its table.
    ///
    /// In a streamed partition, `None` ends the table's pass and drops the table. After the last
    /// pass it frees the probe rows too.
    pub fn next_probe_rows(
        &mut self,
        schema: &BlockSchema<B>,
        memory: &mut BufferMemory,
    ) -> Result<Option<ProbeRows<B>>> {
        let probe = &mut self.sides[PROBE];
        let Some(pass) = self.passes.last_mut() else {
            return Ok(probe.pop(schema, memory)?.map(|rows| ProbeRows { rows, repeated: false }));
        };
        if pass.next_probe_block < probe.sealed.blocks() {
            let rows = probe.read_block(pass.next_probe_block, schema)?;
            pass.next_probe_block += 1;
            // Passes run in the order of their build blocks, so any before these have had theirs.
            return Ok(Some(ProbeRows { rows, repeated: pass.build_blocks.start > 0 }));
        }
        self.passes.pop();
        self.table = None;
        if self.passes.is_empty() {
            *probe = SpillPartition::new(memory);
        }
        Ok(None)
    }

    /// Divides the rows of both sides by the build side's hashes. Each block is freed as soon as it
    /// has been read, and the new partitions have no staged rows.
    pub fn split(
        mut self,
        schemas: &[BlockSchema<B>; 2],
        memory: &mut BufferMemory,
    ) -> Result<Vec<Self>> {
        // Split by the first bits in which these hashes still differ. The commonest hash gets a
        // partition of its own.
        let split = HashSplit::refining(&self.sides[BUILD].hash_stats, SPLIT_BITS);
        let mut parts: Vec<_> = (0..split.partitions()).map(|_| Self::new(memory)).collect();
        for side in [BUILD, PROBE] {
            let targets = parts.iter_mut().map(|part| &mut part.sides[side]);
            let mut partitioner = Partitioner::new(targets, &schemas[side], memory);
            partitioner.take_rows_of(&mut self.sides[side], |hash| split.partition_of(hash))?;
            partitioner.finish()?;
        }
        Ok(parts)
    }
}
