//! A shuffle's rows, in a tree that divides them at most 32 ways at a time.
//!
//! Each partition that is being written needs an open block. If a thousand shared the little memory
//! that a shuffle is guaranteed, their blocks would have a few rows each, and a disk page and an
//! index entry for every one. So neighbouring partitions form *groups*, and those form larger ones:
//!
//! ```text
//! level 0   [   0..7    ] [   7..14   ] ... [ 196..200 ]     rows are pushed here
//! level 1   [0][1]...[6]  [7][8]...[13] ... [196]...[199]    and popped here
//! ```
//!
//! 1. A row is pushed to its group in the first level, which has at most 32.
//! 2. A pop takes the rows that its partition has in the last level.
//! 3. If there are none, it goes down the partition's path, and *divides* each group on it: all the
//!    group's rows move to the level below. Then it looks again.
//!
//! Rows only move down, and in order. So those in a lower level are older than any above them, and
//! each partition is first in, first out. A row is copied once for each level. With up to 32
//! partitions there is one level, and with up to 1,024 there are two.
//!
//! Between calls only the first level has staged rows. So a call costs what it moves, and never a
//! visit to every partition.

use super::MIN_STAGED_BLOCKS;
use super::partition::SpillPartition;
use super::partitioner::Partitioner;
use crate::account::Account;
use crate::buffer::batch::{Batch, BlockSchema, Hashed};
use crate::buffer::grant::MemoryGrant;
use crate::buffer::idle::Revocable;
use crate::buffer::memory::{BufferMemory, MemoryNeeds};
use crate::buffer::run::PAGE_IN_STEP;
use crate::error::Result;
use std::mem;

/// The most groups in the first level, and the most that any group is divided into.
const MAX_FAN_OUT: usize = 32;
/// The most index entries that are paged in ahead. A caller that turns from partition to partition
/// would otherwise leave some in each, which the minimum has no room for.
const MAX_PAGED_IN: usize = 2 * PAGE_IN_STEP;

pub(super) struct PartitionTree<B: Batch> {
    /// From the largest groups to the partitions themselves.
    levels: Vec<TreeLevel<B>>,
    partitions: usize,
    schema: BlockSchema<B>,
    /// The index entries that partitions have paged in ahead of their pops.
    paged_in: usize,
    /// Last, so that it outlives what it pays for.
    memory: BufferMemory,
}

struct TreeLevel<B: Batch> {
    /// The partitions in each group, though the last may have fewer.
    group_size: usize,
    groups: Vec<SpillPartition<B>>,
}

/// The size of the groups in each level of a tree of so many partitions.
///
/// The levels are as few as possible, and the first has as many groups as it may. That makes its
/// groups small, so that one's rows are likely to stay in memory from its division until they are read.
fn group_sizes(partitions: usize) -> Vec<usize> {
    let min_first_size = partitions.div_ceil(MAX_FAN_OUT);
    let lower_levels = (min_first_size - 1).checked_ilog(MAX_FAN_OUT).map_or(0, |log| log + 1);
    let is_enough = |fan_out: &usize| fan_out.saturating_pow(lower_levels) >= min_first_size;
    let fan_out = (1..MAX_FAN_OUT).find(is_enough).unwrap_or(MAX_FAN_OUT);
    (0..=lower_levels).rev().map(|below| fan_out.saturating_pow(below)).collect()
}

impl<B: Batch> PartitionTree<B> {
    /// Sets the minimum for at least one partition aside below `parent`, or fails.
    pub fn admit(parent: &Account, schema: B::Schema, partitions: usize) -> Result<Self> {
        let sizes = group_sizes(partitions);
        let groups = sizes.iter().map(|&size| partitions.div_ceil(size));
        let needs = MemoryNeeds {
            block_overhead: B::block_overhead(&schema),
            staged_blocks: MIN_STAGED_BLOCKS,
            table_row_bytes: 0,
            fixed_bytes: groups
                .fold(0, usize::saturating_add)
                .saturating_mul(size_of::<SpillPartition<B>>()),
        };
        let mut memory = BufferMemory::admit(parent, "shuffle", needs)?;
        let schema = BlockSchema::new(schema, &mut memory);
        let empty_level = |group_size| {
            let groups = (0..partitions.div_ceil(group_size)).map(|_| SpillPartition::new(&memory));
            TreeLevel { group_size, groups: groups.collect() }
        };
        let levels = sizes.into_iter().map(empty_level).collect();
        Ok(Self { levels, partitions, schema, paged_in: 0, memory })
    }

    pub fn schema(&self) -> &BlockSchema<B> {
        &self.schema
    }

    /// A partitioner of the first level.
    fn partitioner(&mut self) -> Partitioner<'_, B> {
        Partitioner::new(&mut self.levels[0].groups, &self.schema, &mut self.memory)
    }

    /// Copies the rows of a checked batch to their groups in the first level.
    pub fn push(&mut self, batch: &B, hashes: &[u64]) -> Result<()> {
        let partitions = self.partitions as u64;
        let group_size = self.levels[0].group_size;
        let group_of = |hash| (hash % partitions) as usize / group_size;
        self.partitioner().push(batch, hashes, group_of)
    }

    /// Takes out the oldest rows of a partition, which must exist.
    pub fn pop(&mut self, partition: usize) -> Result<Option<Hashed<B>>> {
        let last_level = self.levels.len() - 1;
        if self.levels[last_level].groups[partition].is_empty() {
            for level in 0..last_level {
                self.divide(level, partition / self.levels[level].group_size)?;
            }
        }
        let partition = &mut self.levels[last_level].groups[partition];
        let takes_staged_rows = partition.sealed.blocks() == 0 && partition.open.is_some();
        let paged_in_elsewhere = self.paged_in - partition.sealed.paged_in();
        let has_room = paged_in_elsewhere + PAGE_IN_STEP <= MAX_PAGED_IN;
        partition.sealed.set_page_in_step(if has_room { PAGE_IN_STEP } else { 1 });
        let rows = partition.pop(&self.schema, &mut self.memory)?;
        self.paged_in = paged_in_elsewhere + partition.sealed.paged_in();
        if takes_staged_rows {
            // Their heap has become the caller's.
            self.partitioner().refund_unused()?;
        }
        // The index has only shrunk, and this lets the guarantee follow it down.
        self.memory.try_cover_index()?;
        Ok(rows)
    }

    /// Moves all the rows of one group to its *children*, the groups in the level below it.
    fn divide(&mut self, level: usize, group: usize) -> Result<()> {
        let TreeLevel { group_size, groups } = &mut self.levels[level];
        if groups[group].is_empty() {
            return Ok(());
        }
        let mut source = mem::replace(&mut groups[group], SpillPartition::new(&self.memory));
        let group_size = *group_size;
        let first_partition = group * group_size;
        // The source's staged rows would be outside the partitioner's count, and its charge.
        source.seal(&mut self.memory)?;

        let [first_level, child_level] = self
            .levels
            .get_disjoint_mut([0, level + 1])
            .expect("the group is not in the last level");
        let child_size = child_level.group_size;
        let children = child_level.groups[first_partition / child_size..].iter_mut();
        let children = children.take(group_size / child_size);
        let child_count = children.len();
        // The first level gets no rows here. It takes part so that its staged ones can make room.
        let targets = children.chain(&mut first_level.groups);
        let mut partitioner = Partitioner::new(targets, &self.schema, &mut self.memory);
        let partitions = self.partitions as u64;
        let child_of = |hash| ((hash % partitions) as usize - first_partition) / child_size;
        partitioner.take_rows_of(&mut source, child_of)?;
        partitioner.finish_first(child_count)?;
        // A caller that pops after every few pushes would leave each child a tiny block each time.
        (0..child_count).try_for_each(|child| partitioner.join_small_blocks(child))
    }
}

impl<B: Batch> Revocable for PartitionTree<B> {
    fn grant(&self) -> &MemoryGrant {
        self.memory.shared_grant()
    }

    /// Seals half of the staged rows.
    fn answer_revocation(&mut self) -> Result<()> {
        if self.memory.is_revoked()? {
            self.partitioner().seal_half()?;
            self.memory.grant().answer_revocation();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_level_divides_more_than_32_ways_and_none_is_needless() {
        for partitions in (1..40_000).chain([usize::MAX]) {
            let sizes = group_sizes(partitions);
            assert!(partitions.div_ceil(sizes[0]) <= MAX_FAN_OUT && sizes.last() == Some(&1));
            assert!(sizes.windows(2).all(|it| it[0] % it[1] == 0 && it[0] / it[1] <= MAX_FAN_OUT));
            assert!(sizes.len() == 1 || partitions > MAX_FAN_OUT.pow(sizes.len() as u32 - 1));
        }
        assert_eq!([group_sizes(200), group_sizes(1000)], [[7, 1], [32, 1]]);
    }
}
