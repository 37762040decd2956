//! How a grouper divides its [grant](crate::buffer::grant).
//!
//! Its working memory is the hash table, and scratch space beside that. The minimum covers the
//! scratch and a table of any one group, and the rest of the table is revocable.
//!
//! Its guarantee for blocks covers an open block for each partition, one reader, and the index of
//! the blocks, as far as that is in memory. It grows ahead of need, while the table does, because there
//! is no memory left to set aside by the time the table has to spill. The partitions that it adds are
//! *spare*, and go back if the grouper is asked for memory and has no table to give.

use super::state::GroupState;
use super::table::GroupTable;
use crate::account::Account;
use crate::buffer::grant::{MemoryGrant, MinimumMemory, block_bytes};
use crate::buffer::record::{MAX_HEADER_BYTES, PAGE_OUT_STEP, RecordReader, RecordWriter};
use crate::buffer::run::{BLOCK_INDEX_BYTES, BlockRun};
use crate::error::{Error, ErrorKind, Result, size};
use std::mem::needs_drop;

/// Any number of partitions is a multiple of this, so that neighbours can be joined to make so many.
pub(super) const MIN_PARTITIONS: usize = 4;
const MAX_PARTITIONS: usize = 64;
/// The partitions' open blocks grow to at most the limit divided by this.
const PARTITIONS_LIMIT_DIVISOR: usize = 8;
/// The reader loads one block ahead for this many partitions.
const PARTITIONS_PER_READ_AHEAD: usize = 8;
/// What is allowed for a block beside its bytes.
const BLOCK_OVERHEAD: usize = 1024;
/// The live blocks that the minimum has room to keep track of.
const MIN_INDEXED_BLOCKS: usize = 1024;
/// The guarantee for the index is reviewed whenever about this many more blocks have been written.
const INDEX_REVIEW_BLOCKS: usize = MIN_INDEXED_BLOCKS / 8;
/// The states that exist outside the table's charge: one that was read back, one that has just
/// grown, and an encoding in a vector that doubles.
const SCRATCH_STATES: usize = 4;
/// The most that `largest_group` can be. A record's length must fit in 32 bits, with room to spare.
const MAX_LARGEST_GROUP: usize = 1 << 30;

/// What the caller chose in the builder.
#[derive(Clone, Copy, Debug)]
pub(super) struct GrouperSettings {
    pub largest_group: Option<usize>,
    pub compress: bool,
}

/// Scratch space that the grouper of batches needs in the minimum: the sum of both fields.
#[derive(Clone, Copy, Default)]
pub(super) struct ExtraScratch {
    /// Room for this many of the largest groups.
    pub groups: usize,
    pub bytes: usize,
}

/// What the guarantee for blocks covers.
#[derive(Clone, Copy)]
struct BlockGuarantee {
    /// The size of a usual block.
    block_bytes: usize,
    /// The size of a block that holds the largest group.
    largest_block_bytes: usize,
    compress: bool,
    partitions: usize,
    /// It never falls, since a reader that is under way may be using them.
    read_ahead_blocks: usize,
    /// How many blocks may have their index entries in memory.
    indexed_blocks: usize,
}

impl BlockGuarantee {
    fn with_partitions(self, partitions: usize) -> Self {
        let read_ahead_blocks = self.read_ahead_blocks.max(partitions / PARTITIONS_PER_READ_AHEAD);
        Self { partitions, read_ahead_blocks, ..self }
    }

    /// The partitions that it could do without.
    fn spares(self) -> usize {
        self.partitions - MIN_PARTITIONS
    }

    /// The entries that are allowed for in the spare partitions' writers, which page their index out
    /// only in steps. The minimum allows for that of its own few.
    fn spare_writers_blocks(self) -> usize {
        self.spares() * 2 * PAGE_OUT_STEP
    }

    fn total_bytes(self) -> usize {
        // One block being read and one being sealed can be large, as can a compressed copy.
        let large_blocks = 2 + usize::from(self.compress);
        let large = large_blocks * (self.largest_block_bytes + self.largest_block_bytes / 2);
        let usual_blocks = self.partitions + self.read_ahead_blocks;
        let usual = usual_blocks * (self.block_bytes + BLOCK_OVERHEAD);
        large + usual + (self.indexed_blocks + self.spare_writers_blocks()) * BLOCK_INDEX_BYTES
    }
}

/// A grouper's grant, and what each part of it is for.
pub(super) struct GrouperMemory {
    pub grant: MemoryGrant,
    /// The most that one key and its state may take.
    pub largest_group: usize,
    guarantee: BlockGuarantee,
    /// The spilled bytes at which the guarantee for the index is next reviewed.
    next_index_review: usize,
    /// What is charged beside the table.
    scratch_bytes: usize,
    /// What is charged for the table, which may use less.
    table_bytes: usize,
    /// What is guaranteed for the table. It holds any one group.
    min_table_bytes: usize,
}

impl GrouperMemory {
    /// Sets the minimum aside below `parent`, or fails.
    pub fn admit<S: GroupState>(
        parent: &Account,
        settings: GrouperSettings,
        extra: ExtraScratch,
    ) -> Result<Self> {
        // Half the other buffers' size, since every partition keeps a block open.
        let block_bytes = block_bytes(parent.limit()) / 2;
        let largest_group = settings.largest_group.unwrap_or(0).max(block_bytes);
        if largest_group > MAX_LARGEST_GROUP {
            let message = format!("`largest_group` can be at most {}", size(MAX_LARGEST_GROUP));
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let guarantee = BlockGuarantee {
            block_bytes,
            largest_block_bytes: largest_group + MAX_HEADER_BYTES,
            compress: settings.compress,
            partitions: MIN_PARTITIONS,
            read_ahead_blocks: 0,
            indexed_blocks: MIN_INDEXED_BLOCKS,
        };
        // Only a state with a destructor can own heap.
        let largest_state = if needs_drop::<S>() { largest_group } else { size_of::<S>() };
        let scratch_bytes =
            SCRATCH_STATES * largest_state + extra.groups * largest_group + extra.bytes;
        // One largest group, and the step by which `grow_table` asks ahead.
        let min_table_bytes = GroupTable::<S>::min_bytes(&parent.page_source()) + 2 * largest_group;
        let minimum = MinimumMemory {
            working: scratch_bytes + min_table_bytes,
            blocks: guarantee.total_bytes(),
        };
        let mut memory = Self {
            grant: MemoryGrant::admit(parent, "group", minimum)?,
            largest_group,
            guarantee,
            next_index_review: 0,
            scratch_bytes,
            table_bytes: 0,
            min_table_bytes,
        };
        if S::THREAD_SAFE.is_none() {
            memory.grant.tie_to_owner();
        }
        // This charges the working minimum, which so far has only been set aside.
        memory.shrink_table_to(0)?;
        Ok(memory)
    }

    /// Fails if a key and state of `bytes` together could not be spilled and read back.
    #[inline]
    pub fn check_group_size(&self, bytes: usize) -> Result<()> {
        if bytes <= self.largest_group { Ok(()) } else { Err(self.group_too_large(bytes)) }
    }

    #[cold]
    fn group_too_large(&self, bytes: usize) -> Error {
        let message = format!(
            "a key and its state take {bytes} bytes, but {} has room for groups of up to {}. \
             Raise `largest_group`.",
            self.grant.block_account().path(),
            self.largest_group
        );
        Error::new(ErrorKind::TooLarge, message)
    }

    /// Says whether the table may take `bytes`, and charges for them if it must.
    #[inline]
    pub fn try_grow_table_to(&mut self, bytes: usize) -> Result<bool> {
        if bytes <= self.table_bytes { Ok(true) } else { self.grow_table(bytes) }
    }

    #[cold]
    fn grow_table(&mut self, bytes: usize) -> Result<bool> {
        // By the time the table is refused, nothing is left to set aside. So the blocks to spill it
        // into grow with it.
        self.try_add_partitions(bytes / 2)?;
        // Asking for a step more spares a state that grows a little from asking each time.
        self.try_charge_table(bytes + self.largest_group)
    }

    /// Tries to guarantee more partitions, whose open blocks take up to `bytes` in all. A refusal
    /// only means that passes split fewer ways.
    pub fn try_add_partitions(&mut self, bytes: usize) -> Result<()> {
        let bytes = bytes.min(self.grant.limit() / PARTITIONS_LIMIT_DIVISOR);
        let partitions = (bytes / self.guarantee.block_bytes).min(MAX_PARTITIONS);
        if partitions < self.guarantee.partitions + MIN_PARTITIONS {
            return Ok(());
        }
        // Counting the spare bytes takes the store's lock, so it comes second.
        let most_bytes = self.guarantee.total_bytes() + self.grant.spare_bytes();
        let mut larger = (self.guarantee.partitions + 1..=partitions)
            .filter(|partitions| partitions.is_multiple_of(MIN_PARTITIONS))
            .map(|partitions| self.guarantee.with_partitions(partitions));
        if let Some(guarantee) = larger.rfind(|it| it.total_bytes() <= most_bytes)
            && self.grant.try_guarantee_with_spares(guarantee.total_bytes(), guarantee.spares())?
        {
            self.guarantee = guarantee;
        }
        Ok(())
    }

    /// Goes back to the fewest partitions. No more writers may be open, and those that have been ended
    /// for this have left `indexed_blocks` entries in memory.
    pub fn give_up_spare_partitions(&mut self, indexed_blocks: usize) -> Result<()> {
        self.guarantee.indexed_blocks += indexed_blocks.min(self.guarantee.spare_writers_blocks());
        self.guarantee.partitions = MIN_PARTITIONS;
        self.grant.try_guarantee_with_spares(self.guarantee.total_bytes(), 0).map(drop)
    }

    /// Lowers the table's charge to `bytes`, or to its minimum if that is more.
    pub fn shrink_table_to(&mut self, bytes: usize) -> Result<()> {
        let had_table_to_give = self.is_above_minimum();
        self.try_charge_table(bytes.max(self.min_table_bytes))?;
        if had_table_to_give && !self.is_above_minimum() {
            self.grant.answer_if_revoked();
        }
        Ok(())
    }

    fn try_charge_table(&mut self, bytes: usize) -> Result<bool> {
        let granted = self.grant.try_resize_working(self.scratch_bytes + bytes)?;
        if granted {
            self.table_bytes = bytes;
        }
        Ok(granted)
    }

    /// Tries to charge `more` bytes beside the table from now on.
    pub fn try_grow_scratch(&mut self, more: usize) -> Result<bool> {
        let granted =
            self.grant.try_resize_working(self.scratch_bytes + more + self.table_bytes)?;
        if granted {
            self.scratch_bytes += more;
        }
        Ok(granted)
    }

    /// As [`try_grow_scratch`](Self::try_grow_scratch), but it waits for other holders to answer a
    /// revocation. The table must have been given up.
    pub fn wait_to_grow_scratch(&mut self, more: usize) -> Result<bool> {
        let granted =
            self.grant.wait_to_resize_working(self.scratch_bytes + more + self.table_bytes)?;
        if granted {
            self.scratch_bytes += more;
        }
        Ok(granted)
    }

    /// Whether spilling the table would give anything back.
    pub fn is_above_minimum(&self) -> bool {
        self.table_bytes > self.min_table_bytes
    }

    /// Tries to guarantee the index of the blocks that hold `spilled_bytes`. If that is refused,
    /// memory is so short that the blocks spill, and their writers page the index out.
    #[inline]
    pub fn cover_index(&mut self, spilled_bytes: usize) -> Result<()> {
        if spilled_bytes < self.next_index_review {
            return Ok(());
        }
        self.review_index(spilled_bytes)
    }

    #[cold]
    fn review_index(&mut self, spilled_bytes: usize) -> Result<()> {
        let block_bytes = self.guarantee.block_bytes;
        self.next_index_review = spilled_bytes + INDEX_REVIEW_BLOCKS * block_bytes;
        // Twice the blocks, since the next table is yet to come, and some blocks are not full.
        // What is beyond the limit cannot be in memory, and its index is paged out.
        let resident_bytes = spilled_bytes.min(self.grant.limit());
        let indexed_blocks = 2 * resident_bytes / block_bytes + MIN_INDEXED_BLOCKS / 2;
        if indexed_blocks > self.guarantee.indexed_blocks {
            self.try_guarantee(BlockGuarantee { indexed_blocks, ..self.guarantee })?;
        }
        Ok(())
    }

    /// Changes to a larger guarantee, or keeps the present one if that is refused.
    fn try_guarantee(&mut self, guarantee: BlockGuarantee) -> Result<()> {
        if self.grant.try_guarantee_blocks(guarantee.total_bytes())? {
            self.guarantee = guarantee;
        }
        Ok(())
    }

    /// How many [writers](Self::writer) may be open at once.
    pub fn partitions(&self) -> usize {
        self.guarantee.partitions
    }

    /// The size of a usual block. A larger one must not stay open.
    pub fn block_bytes(&self) -> usize {
        self.guarantee.block_bytes
    }

    /// A reader of `run`. The guarantee covers only one at a time.
    pub fn reader(&self, mut run: BlockRun) -> RecordReader {
        // The guarantee for reading ahead is in blocks of the usual size.
        if run.largest_block() <= self.guarantee.block_bytes {
            run.set_read_ahead(self.guarantee.read_ahead_blocks);
        }
        RecordReader::new(run)
    }

    pub fn writer(&self) -> RecordWriter {
        let BlockGuarantee { block_bytes, compress, .. } = self.guarantee;
        RecordWriter::new(self.grant.block_account(), block_bytes, compress)
    }
}
