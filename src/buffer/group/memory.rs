//! How a grouper divides its memory between the table and the blocks of its partitions.

use super::state::GroupState;
use super::table::Table;
use crate::account::Account;
use crate::buffer::{
    BLOCK_INDEX_BYTES, Grant, Minimum, RecordReader, RecordWriter, Run, block_bytes,
};
use crate::error::{Error, ErrorKind, Result, size};
use std::mem::needs_drop;

const FEWEST_PARTITIONS: usize = 4;
const MOST_PARTITIONS: usize = 64;
/// The spilled blocks that the minimum has room to keep track of.
const FIRST_INDEXED: usize = 1024;
/// What a record takes beside its key and its state.
pub(super) const FRAMING: usize = 8;
/// A record's length must fit in 32 bits, with room to spare.
const LARGEST_GROUP: usize = 1 << 30;

/// What the caller chose.
#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub largest_group: Option<usize>,
    pub compress: bool,
}

/// The scratch space that the caller gets as part of the minimum: the sum of both fields.
#[derive(Clone, Copy, Default)]
pub(super) struct SpareMemory {
    /// Room for this many of the largest groups.
    pub groups: usize,
    pub bytes: usize,
}

/// The blocks that are set aside.
#[derive(Clone, Copy)]
struct Blocks {
    /// The size of each.
    bytes: usize,
    /// The size of one that holds the largest group.
    largest: usize,
    compress: bool,
    partitions: usize,
    /// How many may be alive, in memory or on disk.
    indexed: usize,
}

impl Blocks {
    fn read_ahead(self) -> usize {
        self.partitions / 8
    }

    fn total(self) -> usize {
        // One block being read and one being sealed can be large, as can a compressed copy.
        let large = (2 + usize::from(self.compress)) * (self.largest + self.largest / 2);
        let usual = (self.partitions + self.read_ahead()) * (self.bytes + 1024);
        large + usual + self.indexed * BLOCK_INDEX_BYTES
    }
}

pub(super) struct Memory {
    pub grant: Grant,
    /// The most that one key and its state may take.
    pub largest_group: usize,
    blocks: Blocks,
    /// The spilled bytes at which to look at the index again.
    next_index_check: usize,
    /// What is charged beside the table.
    scratch: usize,
    /// What is charged for the table.
    room: usize,
    /// The room that is guaranteed. It holds any one group.
    least_room: usize,
}

impl Memory {
    pub fn admit<S: GroupState>(
        parent: &Account,
        settings: Settings,
        spare: SpareMemory,
    ) -> Result<Self> {
        let usual = block_bytes(parent.limit()) / 2;
        let largest_group = settings.largest_group.unwrap_or(0).max(usual);
        if largest_group > LARGEST_GROUP {
            let message = format!("`largest_group` can be at most {}", size(LARGEST_GROUP));
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let blocks = Blocks {
            bytes: usual,
            largest: largest_group + FRAMING,
            compress: settings.compress,
            partitions: FEWEST_PARTITIONS,
            indexed: FIRST_INDEXED,
        };
        // A state that was read back, one that has just grown, and an encoding that doubles.
        let states = 4 * if needs_drop::<S>() { largest_group } else { size_of::<S>() };
        let scratch = states + spare.groups * largest_group + spare.bytes;
        let least_room = Table::<S>::FIRST_BYTES + 2 * largest_group;
        let minimum = Minimum { working: scratch + least_room, blocks: blocks.total() };
        let grant = Grant::admit(parent, "group", minimum)?;
        let mut memory = Self {
            grant,
            largest_group,
            blocks,
            next_index_check: 0,
            scratch,
            room: 0,
            least_room,
        };
        memory.shrink(0)?;
        Ok(memory)
    }

    /// Fails if a group of `bytes` could not be spilled and read back.
    #[inline]
    pub fn check_group(&self, bytes: usize) -> Result<()> {
        if bytes <= self.largest_group { Ok(()) } else { Err(self.too_large(bytes)) }
    }

    #[cold]
    fn too_large(&self, bytes: usize) -> Error {
        let message = format!(
            "a key and its state take {bytes} bytes, but {} has room for groups of up to {}. \
             Raise `largest_group`.",
            self.grant.account().path(),
            self.largest_group
        );
        Error::new(ErrorKind::TooLarge, message)
    }

    /// Says whether the table may take `bytes`.
    #[inline]
    pub fn allow(&mut self, bytes: usize) -> Result<bool> {
        if bytes <= self.room { Ok(true) } else { self.grow(bytes) }
    }

    #[cold]
    fn grow(&mut self, bytes: usize) -> Result<bool> {
        // By the time the table is refused, nothing is left to set aside. So the blocks to spill it
        // into grow with it.
        self.widen(bytes / 2)?;
        // The step spares a state that grows a little from asking each time.
        self.try_resize(bytes + self.largest_group)
    }

    /// Tries to set aside up to `bytes` for more partitions.
    pub fn widen(&mut self, bytes: usize) -> Result<()> {
        let partitions = bytes.min(self.grant.limit() / 8) / self.blocks.bytes;
        let partitions = partitions.clamp(self.blocks.partitions, MOST_PARTITIONS);
        if partitions > self.blocks.partitions {
            self.try_set_aside(Blocks { partitions, ..self.blocks })?;
        }
        Ok(())
    }

    /// Gives back all but `bytes` for the table, and the guarantee.
    pub fn shrink(&mut self, bytes: usize) -> Result<()> {
        self.try_resize(bytes.max(self.least_room)).map(drop)
    }

    fn try_resize(&mut self, room: usize) -> Result<bool> {
        let granted = self.grant.try_resize(self.scratch + room)?;
        if granted {
            self.room = room;
        }
        Ok(granted)
    }

    /// Tries to charge `more` bytes beside the table from now on.
    pub fn try_grow_scratch(&mut self, more: usize) -> Result<bool> {
        let granted = self.grant.try_resize(self.scratch + more + self.room)?;
        if granted {
            self.scratch += more;
        }
        Ok(granted)
    }

    /// Whether spilling would give anything back.
    pub fn is_above_minimum(&self) -> bool {
        self.room > self.least_room
    }

    /// Tries to guarantee the index of blocks that hold `bytes`. Beyond the guarantee, it competes
    /// for ordinary memory.
    #[inline]
    pub fn expect_spilled(&mut self, bytes: usize) -> Result<()> {
        if bytes < self.next_index_check { Ok(()) } else { self.grow_index(bytes) }
    }

    #[cold]
    fn grow_index(&mut self, bytes: usize) -> Result<()> {
        self.next_index_check = bytes + FIRST_INDEXED / 8 * self.blocks.bytes;
        // Twice the blocks, since the next table is yet to come, and some are not full.
        let indexed = 2 * bytes / self.blocks.bytes + FIRST_INDEXED / 2;
        if indexed > self.blocks.indexed {
            self.try_set_aside(Blocks { indexed, ..self.blocks })?;
        }
        Ok(())
    }

    fn try_set_aside(&mut self, blocks: Blocks) -> Result<()> {
        if self.grant.try_set_aside(blocks.total())? {
            self.blocks = blocks;
        }
        Ok(())
    }

    /// How many writers may be open.
    pub fn partitions(&self) -> usize {
        self.blocks.partitions
    }

    /// A block that is larger than this must not stay open.
    pub fn block_bytes(&self) -> usize {
        self.blocks.bytes
    }

    /// Only one may be open.
    pub fn reader(&self, mut run: Run) -> RecordReader {
        if run.largest_block() <= self.blocks.bytes {
            run.read_ahead(self.blocks.read_ahead());
        }
        RecordReader::new(run)
    }

    pub fn writer(&self) -> RecordWriter {
        RecordWriter::new(self.grant.account(), self.blocks.bytes, self.blocks.compress)
    }
}
