//! Sends a batch's rows to their partitions, and keeps the staged rows within the buffer's memory.
//!
//! A [`Partitioner`] borrows a buffer's partitions and its memory for the length of one call:
//!
//! 1. It sorts the indexes of a block's worth of rows by partition.
//! 2. It copies each partition's rows to that partition's open block, and charges for them first.
//! 3. It seals a block that is full. When a charge is refused, or the staged rows are at their cap,
//!    it also seals the largest open block, full or not, which frees the most heap and makes the
//!    fewest small blocks.
//! 4. When the guarantee cannot follow the blocks' index, it spills them and pages that index out.
//!
//! Sealed blocks come out of the guarantee and spill by themselves, so step 3 never lacks memory,
//! though it may block on the disk. Step 4 reaches only the partitions that are being written. So
//! before a buffer turns to others it [finishes](Partitioner::finish) these, which leaves little of
//! their index outside the guarantee.
//!
//! The caller chooses each row's partition, usually by a
//! [`HashSplit`](crate::buffer::hash_split::HashSplit).
//!
//! The grouper writes its partitions itself, since its states leave one at a time and not as
//! batches.

use super::partition::SpillPartition;
use crate::account::Account;
use crate::buffer::batch::{Batch, BlockSchema, Hashed, OpenBlock};
use crate::buffer::memory::{BufferMemory, OversizeAttempt};
use crate::buffer::run::PAGE_IN_STEP;
use crate::error::{Error, ErrorKind, Result};
use std::mem;

/// Blocks are joined only while together they take a full block divided by this.
const SMALL_BLOCKS_DIVISOR: usize = 4;

/// Refuses a batch of another schema, or one that does not have a hash for each row.
pub(super) fn check_hashed_batch<B: Batch>(
    batch: &B,
    hashes: &[u64],
    schema: &BlockSchema<B>,
) -> Result<()> {
    if batch.rows() != hashes.len() {
        let message = format!("{} rows were given {} hashes", batch.rows(), hashes.len());
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    batch.check_schema(schema)
}

/// Frees a join's tables. It is given the account for what must outlast them.
type DropTables<'a> = dyn FnMut(&Account) -> Result<()> + 'a;

pub(super) struct Partitioner<'a, B: Batch> {
    /// The partitions that are being written. They must hold all of the buffer's staged rows.
    partitions: Vec<&'a mut SpillPartition<B>>,
    schema: &'a BlockSchema<B>,
    memory: &'a mut BufferMemory,
    /// The heap of the open blocks that are in `partitions`.
    staged_bytes: usize,
    /// The heap of a join's tables, which is charged on top of the staged rows.
    table_bytes: usize,
    drop_tables: Option<&'a mut DropTables<'a>>,
}

impl<'a, B: Batch> Partitioner<'a, B> {
    pub fn new(
        partitions: impl IntoIterator<Item = &'a mut SpillPartition<B>>,
        schema: &'a BlockSchema<B>,
        memory: &'a mut BufferMemory,
    ) -> Self {
        let partitions = Vec::from_iter(partitions);
        let staged_bytes = partitions.iter().map(|partition| partition.staged_bytes()).sum();
        Self { partitions, schema, memory, staged_bytes, table_bytes: 0, drop_tables: None }
    }

    /// Says that the buffer also holds `bytes` of tables, and how to free them if rows cannot be
    /// taken otherwise.
    pub fn with_tables(self, bytes: usize, drop_tables: &'a mut DropTables<'a>) -> Self {
        Self { table_bytes: bytes, drop_tables: Some(drop_tables), ..self }
    }

    /// Appends each row of a [checked](check_hashed_batch) batch to the partition of its hash.
    pub fn push(
        &mut self,
        batch: &B,
        hashes: &[u64],
        partition_of: impl Fn(u64) -> usize,
    ) -> Result<()> {
        // A window at a time, so that the list of rows fits in the scratch space.
        let window_rows = self.memory.max_block_rows();
        for (number, window) in hashes.chunks(window_rows).enumerate() {
            // A counting sort. Each partition's cursor is first its count, then the start of its
            // rows in the list, and at last their end.
            let mut cursors = vec![0; self.partitions.len()];
            for &hash in window {
                cursors[partition_of(hash)] += 1;
            }
            let mut total = 0;
            for cursor in &mut cursors {
                let count = mem::replace(cursor, total);
                total += count;
            }
            let mut rows = vec![0; window.len()];
            for (row, &hash) in (number * window_rows..).zip(window) {
                let partition = partition_of(hash);
                self.partitions[partition].hash_stats.add(hash);
                rows[cursors[partition]] = row;
                cursors[partition] += 1;
            }

            let mut start = 0;
            for (partition, end) in cursors.into_iter().enumerate() {
                self.append(partition, batch, hashes, &rows[start..end])?;
                start = end;
            }
        }
        self.refund_unused()
    }

    /// Moves all the rows of `source`, which is none of its partitions, to those of their hashes.
    /// Each block is freed as soon as it has been read.
    pub fn take_rows_of(
        &mut self,
        source: &mut SpillPartition<B>,
        partition_of: impl Fn(u64) -> usize,
    ) -> Result<()> {
        source.sealed.set_page_in_step(PAGE_IN_STEP);
        while let Some(Hashed { batch, hashes }) = source.pop(self.schema, self.memory)? {
            self.push(&batch, &hashes, &partition_of)?;
        }
        Ok(())
    }

    /// Joins the newest blocks of one partition, if they are small. It must have no staged rows, and
    /// is left with none.
    pub fn join_small_blocks(&mut self, partition: usize) -> Result<()> {
        let most_bytes = self.memory.block_bytes() / SMALL_BLOCKS_DIVISOR;
        let Some(small) = self.partitions[partition].sealed.split_off_small_blocks(most_bytes)?
        else {
            return Ok(());
        };
        let mut source = SpillPartition::new(self.memory);
        source.sealed = small;
        self.take_rows_of(&mut source, |_| partition)?;
        self.finish_first(partition + 1)
    }

    /// Copies `rows` of the batch, which ascend, to one partition.
    fn append(
        &mut self,
        partition: usize,
        batch: &B,
        hashes: &[u64],
        mut rows: &[usize],
    ) -> Result<()> {
        while !rows.is_empty() {
            // The block is taken out meanwhile, so that making room for it cannot seal it.
            self.staged_bytes -= self.partitions[partition].staged_bytes();
            let open = self.partitions[partition].open.take();
            let mut open = open.unwrap_or_else(|| OpenBlock::new(self.schema, self.memory));
            let fit = match open.fit(batch, rows, self.memory, OversizeAttempt::First) {
                // A large row may need the memory that this buffer itself holds.
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    self.free_surplus()?;
                    open.fit(batch, rows, self.memory, OversizeAttempt::Last)
                }
                fit => fit,
            };
            let Some(fit) = fit? else {
                // The block is full. Its heap has been taken off `staged_bytes` already.
                self.partitions[partition].open = Some(open);
                self.partitions[partition].seal(self.memory)?;
                self.cover_index()?;
                continue;
            };
            // The minimum covers one open block, so this ends once the others are sealed.
            let grown_bytes = open.heap_bytes() + fit.added_bytes;
            while !self.try_stage(grown_bytes)? {
                self.seal_largest()?;
            }
            open.append(batch, Some(hashes), &fit)?;
            self.staged_bytes += open.heap_bytes();
            self.memory.note_staged(self.staged_bytes);
            self.partitions[partition].open = Some(open);
            rows = &rows[fit.count..];
        }
        Ok(())
    }

    /// Charges for the staged rows and `more` bytes of them, and says whether they may be held.
    fn try_stage(&mut self, more: usize) -> Result<bool> {
        let bytes = self.staged_bytes + more;
        Ok(self.is_within_staging_cap(bytes) && self.memory.try_hold(bytes, self.table_bytes)?)
    }

    /// What every open block needs anyway does not count toward the cap. Otherwise wide schemas and
    /// ordered dictionaries would leave no room for rows, and be stored again for every few.
    fn is_within_staging_cap(&self, bytes: usize) -> bool {
        let open_blocks = self.partitions.iter().filter_map(|partition| partition.open.as_ref());
        let fixed_bytes = open_blocks.map(|open| open.fixed_bytes());
        self.memory.is_within_staging_cap(bytes)
            || self.memory.is_within_staging_cap(bytes.saturating_sub(fixed_bytes.sum()))
    }

    /// Keeps the index within the guarantee, after a block has been sealed.
    fn cover_index(&mut self) -> Result<()> {
        if self.memory.try_cover_index()? { Ok(()) } else { self.page_out_index() }
    }

    #[cold]
    fn page_out_index(&mut self) -> Result<()> {
        // Only the entry of a block that has spilled can leave.
        self.memory.block_account().spill()?;
        self.partitions.iter_mut().try_for_each(|partition| partition.page_out(self.memory))
    }

    /// Gives up all that is above the minimum: the tables, and every open block.
    fn free_surplus(&mut self) -> Result<()> {
        if let Some(drop_tables) = &mut self.drop_tables {
            drop_tables(self.memory.block_account())?;
            self.table_bytes = 0;
        }
        self.seal_down_to(0)
    }

    fn seal_largest(&mut self) -> Result<()> {
        let largest = self.partitions.iter_mut().max_by_key(|partition| partition.staged_bytes());
        if let Some(largest) = largest {
            self.staged_bytes -= largest.seal(self.memory)?;
        }
        self.cover_index()
    }

    /// Seals open blocks, the largest first, until at most `bytes` are staged.
    fn seal_down_to(&mut self, bytes: usize) -> Result<()> {
        while self.staged_bytes > bytes {
            self.seal_largest()?;
        }
        self.refund_unused()
    }

    /// Ends the writing of all its partitions.
    pub fn finish(&mut self) -> Result<()> {
        self.finish_first(self.partitions.len())
    }

    /// Ends the writing of the first `count` partitions. They are left with no staged rows, and with
    /// an index that is either guaranteed or paged out.
    pub fn finish_first(&mut self, count: usize) -> Result<()> {
        for partition in 0..count {
            self.staged_bytes -= self.partitions[partition].seal(self.memory)?;
            self.cover_index()?;
        }
        self.refund_unused()?;
        if self.memory.try_settle_index()? { Ok(()) } else { self.page_out_index() }
    }

    /// Seals half of the staged rows for a revocation, unless the minimum covers them all.
    pub fn seal_half(&mut self) -> Result<()> {
        if self.memory.minimum_covers(self.staged_bytes) {
            return self.refund_unused();
        }
        self.seal_down_to(self.staged_bytes / 2)
    }

    /// Lowers the charge to what is still held.
    pub fn refund_unused(&mut self) -> Result<()> {
        self.memory.try_hold(self.staged_bytes, self.table_bytes).map(drop)
    }
}
