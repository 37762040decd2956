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
//! Which rows have [matched](super::match_flags) is kept by their positions in the partition. The flags
//! of a table's rows are saved when it is dropped, and follow those rows through a split. Those of probe
//! rows are saved only between the passes of a streamed partition.
//!
//! A partition here is the rows with some share of the hashes, and a table is always the caller's
//! hash table. Rows are read as [`Hashed`] batches, which have each row's hash beside them.
//!
//! Reading a block may wait for the disk, and so may sealing one during a split. Nothing is locked.
//! The join in [`super::hybrid_join`] chooses among the three ways. It splits and streams only in
//! its last phase, when the rows of both sides are all in sealed blocks.

use super::match_flags::{MatchFlags, SavedFlags};
use super::partition::SpillPartition;
use super::partitioner::Partitioner;
use crate::account::Account;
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
    pub table: TableSlot<T>,
    /// How often its table has been refused while probe rows came, or has been revoked. After one
    /// setback the join leaves the partition for its last phase. After its `MAX_SETBACKS`, it makes
    /// the table smaller unless the minimum covers it.
    pub setbacks: u32,
    /// Empty unless it is streamed. Then it is a stack, and the table belongs to the last pass.
    passes: Vec<StreamPass>,
    /// Which probe rows have matched in earlier passes.
    probe_flags: SavedFlags,
    /// The flags of the probe rows that were handed out last, and the position of the first of those.
    lent_probe_flags: Option<(u64, MatchFlags)>,
    /// How many build rows have been handed out at its end.
    popped_build_rows: u64,
}

/// A partition's present table, if it has one, and which build rows have matched in earlier ones.
pub(super) struct TableSlot<T> {
    present: Option<ChargedTable<T>>,
    /// The position of the first build row of the present or the next table.
    first_row: u64,
    saved_flags: SavedFlags,
}

/// The caller's hash table, and the bytes that are charged for it. Dropping this refunds nothing:
/// the join does that, when it next adds up what its partitions hold.
pub(super) struct ChargedTable<T> {
    pub table: T,
    pub flags: MatchFlags,
    /// After the table, so that it drops after it.
    heap: HeapUse,
}

impl<T> TableSlot<T> {
    pub fn get(&self) -> Option<&ChargedTable<T>> {
        self.present.as_ref()
    }

    /// Drops the table, and keeps which of its rows have matched, in chunks of `account`.
    pub fn empty(&mut self, account: &Account) -> Result<()> {
        let Some(table) = self.present.take() else { return Ok(()) };
        self.saved_flags.save(self.first_row, &table.flags, account)
    }
}

/// Some build blocks of a streamed partition, and how far they have got through its probe blocks.
struct StreamPass {
    build_blocks: Range<usize>,
    next_probe_block: usize,
    /// The position of that block's first row.
    next_probe_row: u64,
}

/// Probe rows for a partition's present table.
pub(super) struct ProbeRows<B> {
    pub rows: Hashed<B>,
    /// Whether they have met another table before, in an earlier pass of a streamed partition. A
    /// caller that must emit a probe row only once, as a semi join does, needs to know.
    pub repeated: bool,
    /// Whether they will meet no other table.
    pub is_last: bool,
    pub flags: MatchFlags,
}

impl<B: Batch, T> JoinPartition<B, T> {
    pub fn new(memory: &BufferMemory) -> Self {
        let sides = [SpillPartition::new(memory), SpillPartition::new(memory)];
        Self {
            sides,
            table: TableSlot { present: None, first_row: 0, saved_flags: SavedFlags::default() },
            setbacks: 0,
            passes: Vec::new(),
            probe_flags: SavedFlags::default(),
            lent_probe_flags: None,
            popped_build_rows: 0,
        }
    }

    /// What is charged for its table, if it has one.
    pub fn table_bytes(&self) -> usize {
        self.table.get().map_or(0, |table| table.heap.bytes)
    }

    /// The build blocks that its next table is made of.
    fn next_table_blocks(&self) -> Range<usize> {
        match self.passes.last() {
            Some(pass) => pass.build_blocks.clone(),
            None => 0..self.sides[BUILD].sealed.blocks(),
        }
    }

    /// An upper bound on the heap of its next table: the decoded blocks, `table_row_bytes` and a flag
    /// for each row, and what each decoded block takes beside its rows.
    pub fn next_table_bytes(&self, memory: &BufferMemory, table_row_bytes: usize) -> usize {
        let run = &self.sides[BUILD].sealed;
        let blocks = self.next_table_blocks().len();
        // The run's totals are exact for all its blocks, and the products bound any part of them.
        let bytes = (run.bytes() as usize).min(blocks * run.largest_block());
        let rows = (run.rows() as usize).min(blocks * memory.max_block_rows());
        bytes + rows * table_row_bytes + rows.div_ceil(8) + blocks * memory.block_overhead()
    }

    /// Has `build` make its next table, for which `bytes` have been charged.
    pub fn build_table(
        &mut self,
        build: impl FnOnce(Vec<Hashed<B>>) -> Result<T>,
        schema: &BlockSchema<B>,
        bytes: usize,
        account: &Account,
    ) -> Result<()> {
        let blocks = self.next_table_blocks().map(|it| self.sides[BUILD].read_block(it, schema));
        let blocks = blocks.collect::<Result<Vec<_>>>()?;
        let rows: u64 = blocks.iter().map(|block| block.hashes.len() as u64).sum();
        let TableSlot { present, first_row, saved_flags } = &mut self.table;
        let flags = saved_flags.load(*first_row..*first_row + rows)?;
        let table = build(blocks)?;
        *present = Some(ChargedTable { table, flags, heap: account.page_source().heap_use(bytes) });
        Ok(())
    }

    /// Takes out its oldest build rows, and which of them have matched. It must have no table, and
    /// get no other.
    pub fn pop_build_rows(
        &mut self,
        schema: &BlockSchema<B>,
        memory: &mut BufferMemory,
    ) -> Result<Option<(Hashed<B>, MatchFlags)>> {
        let Some(rows) = self.sides[BUILD].pop(schema, memory)? else { return Ok(None) };
        let first_row = self.popped_build_rows;
        self.popped_build_rows += rows.hashes.len() as u64;
        Ok(Some((rows, self.table.saved_flags.load(first_row..self.popped_build_rows)?)))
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
        let (next_probe_block, next_probe_row) =
            self.passes.pop().map_or((0, 0), |pass| (pass.next_probe_block, pass.next_probe_row));
        let middle = blocks.start.midpoint(blocks.end);
        let halves = [middle..blocks.end, blocks.start..middle];
        let pass = |build_blocks| StreamPass { build_blocks, next_probe_block, next_probe_row };
        self.passes.extend(halves.map(pass));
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
        let is_last = self.passes.len() <= 1;
        let Some(pass) = self.passes.last_mut() else {
            return Ok(probe.pop(schema, memory)?.map(|rows| {
                let flags = MatchFlags::new(rows.hashes.len());
                ProbeRows { rows, repeated: false, is_last, flags }
            }));
        };
        if let Some((first_row, flags)) = self.lent_probe_flags.take() {
            self.probe_flags.save(first_row, &flags, memory.block_account())?;
        }
        if pass.next_probe_block < probe.sealed.blocks() {
            let rows = probe.read_block(pass.next_probe_block, schema)?;
            let first_row = pass.next_probe_row;
            pass.next_probe_block += 1;
            pass.next_probe_row += rows.hashes.len() as u64;
            let flags = self.probe_flags.load(first_row..pass.next_probe_row)?;
            self.lent_probe_flags = (!is_last).then(|| (first_row, flags.clone()));
            // Passes run in the order of their build blocks, so any before these have had theirs.
            let repeated = pass.build_blocks.start > 0;
            return Ok(Some(ProbeRows { rows, repeated, is_last, flags }));
        }
        self.passes.pop();
        let table_rows = self.table.get().expect("a pass has a table").flags.len();
        self.table.empty(memory.block_account())?;
        self.table.first_row += table_rows as u64;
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
        if !self.table.saved_flags.is_empty() {
            self.split_flags(&mut parts, split, &schemas[BUILD], memory.block_account())?;
        }
        for side in [BUILD, PROBE] {
            let targets = parts.iter_mut().map(|part| &mut part.sides[side]);
            let mut partitioner = Partitioner::new(targets, &schemas[side], memory);
            partitioner.take_rows_of(&mut self.sides[side], |hash| split.partition_of(hash))?;
            partitioner.finish()?;
        }
        Ok(parts)
    }

    /// Gives each of the empty `parts` the flags of the build rows that it is about to get.
    fn split_flags(
        &self,
        parts: &mut [Self],
        split: HashSplit,
        schema: &BlockSchema<B>,
        account: &Account,
    ) -> Result<()> {
        let mut first_row = 0;
        let mut rows_of_parts = vec![0; parts.len()];
        for block in 0..self.sides[BUILD].sealed.blocks() {
            let hashes = self.sides[BUILD].read_block(block, schema)?.hashes;
            let flags = self.table.saved_flags.load(first_row..first_row + hashes.len() as u64)?;
            first_row += hashes.len() as u64;
            let mut matched_of_parts = vec![Vec::new(); parts.len()];
            for (row, hash) in hashes.into_iter().enumerate() {
                let part = split.partition_of(hash);
                if flags.is_set(row) {
                    matched_of_parts[part].push(rows_of_parts[part]);
                }
                rows_of_parts[part] += 1;
            }
            for (part, matched) in parts.iter_mut().zip(matched_of_parts) {
                part.table.saved_flags.set(matched, account)?;
            }
        }
        Ok(())
    }
}
