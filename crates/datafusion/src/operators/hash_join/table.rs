//! The hash table of one partition of a spilling join.
//!
//! It keeps the blocks that it was built from as they are, so building copies no column. A row's *number*
//! counts through those blocks in order, as the join's match flags do. An open-addressed table leads from
//! a hash to the first row that has it, and from there a chain leads through the others in order.

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::compute::interleave;
use datafusion::error::Result;
use forebay::buffer::Hashed;

/// The most that a table takes for each row, beside its columns: up to four slots, a link, the number of
/// its block, and a second copy of its hash while it is built.
pub const TABLE_ROW_BYTES: usize = 6 * size_of::<u32>() + size_of::<u64>();

/// Stands for no row, in a slot or a link.
const NONE: u32 = u32::MAX;

pub struct JoinTable {
    pub blocks: Vec<RecordBatch>,
    /// The number of each block's first row.
    block_starts: Vec<u32>,
    block_of_row: Vec<u32>,
    hashes: Vec<u64>,
    /// A power of two, and at least twice the rows.
    slots: Vec<u32>,
    next_with_same_hash: Vec<u32>,
}

/// Spreads numbers over all the bits of a word, and above all the high ones.
///
/// The join chooses a partition by multiplying a hash too. If this did no more than that, the rows of one
/// partition could all fall on a few neighbouring slots.
pub fn scatter(number: u64) -> u64 {
    /// Odd, and with its bits well mixed.
    const MULTIPLIER: u64 = 0xd6e8_feb8_6659_fd93;
    (number ^ number >> 32).wrapping_mul(MULTIPLIER)
}

impl JoinTable {
    /// `None` if it has too many rows to number.
    pub fn new(input: Vec<Hashed<RecordBatch>>) -> Option<Self> {
        let rows: usize = input.iter().map(|block| block.hashes.len()).sum();
        u32::try_from(rows).ok().filter(|&rows| rows < NONE)?;
        let mut table = Self {
            blocks: Vec::with_capacity(input.len()),
            block_starts: Vec::with_capacity(input.len()),
            block_of_row: Vec::with_capacity(rows),
            hashes: Vec::with_capacity(rows),
            slots: vec![NONE; (2 * rows).next_power_of_two().max(2)],
            next_with_same_hash: vec![NONE; rows],
        };
        for (number, Hashed { batch, hashes, .. }) in (0..).zip(input) {
            table.block_starts.push(table.hashes.len() as u32);
            table.hashes.extend(hashes);
            table.block_of_row.resize(table.hashes.len(), number);
            table.blocks.push(batch);
        }
        // From the last row, so that each chain ascends.
        for row in (0..rows).rev() {
            let slot = table.slot_of(table.hashes[row]);
            table.next_with_same_hash[row] = std::mem::replace(&mut table.slots[slot], row as u32);
        }
        Some(table)
    }

    /// The slot that has this hash, or else the empty one where it belongs.
    #[inline]
    fn slot_of(&self, hash: u64) -> usize {
        // The hashes of a partition have some bits in common.
        let mut slot = (scatter(hash) >> (u64::BITS - self.slots.len().ilog2())) as usize;
        while self.slots[slot] != NONE && self.hashes[self.slots[slot] as usize] != hash {
            slot = (slot + 1) & (self.slots.len() - 1);
        }
        slot
    }

    #[inline]
    pub fn first_with_hash(&self, hash: u64) -> Option<u32> {
        Some(self.slots[self.slot_of(hash)]).filter(|&row| row != NONE)
    }

    #[inline]
    pub fn next_with_same_hash(&self, row: u32) -> Option<u32> {
        Some(self.next_with_same_hash[row as usize]).filter(|&row| row != NONE)
    }

    /// A row's block, and its position in that.
    #[inline]
    pub fn locate(&self, row: u32) -> (usize, usize) {
        let block = self.block_of_row[row as usize] as usize;
        (block, (row - self.block_starts[block]) as usize)
    }

    /// One column of some rows, which have been [located](Self::locate). There must be at least one.
    pub fn gather(&self, column: usize, rows: &[(usize, usize)]) -> Result<ArrayRef> {
        let parts = self.blocks.iter().map(|block| &**block.column(column));
        Ok(interleave(&Vec::<&dyn Array>::from_iter(parts), rows)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use datafusion::arrow::array::NullArray;
    use forebay::{Store, buffer::HashJoin};
    use std::sync::Arc;

    #[test]
    fn the_rows_of_a_partition_spread_over_its_table() -> forebay::Result<()> {
        const ROWS: usize = 100_000;
        let mut rng = fastrand::Rng::with_seed(1);
        let hashes = Vec::from_iter((0..ROWS).map(|_| rng.u64(..)));
        let rows =
            RecordBatch::try_from_iter([("n", Arc::new(NullArray::new(ROWS)) as _)]).unwrap();
        let store = Store::builder().build()?;
        let mut join =
            HashJoin::new(store.account(), rows.schema(), rows.schema(), TABLE_ROW_BYTES)?;
        join.push_build(&rows, &hashes)?;
        join.push_probe(&rows, &hashes)?;
        join.finish()?;

        let mut probed = 0;
        while let Some(probe) = join.next_probe(|rows| Ok(JoinTable::new(rows).unwrap()))? {
            let longest_run = probe.table.slots.split(|&row| row == NONE).map(<[u32]>::len).max();
            assert!(longest_run < Some(100), "{longest_run:?}");
            probed += probe.rows.hashes.len();
        }
        assert_eq!(probed, ROWS);
        Ok(())
    }
}
