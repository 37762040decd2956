//! The sorted runs that have left the arena, and the guarantee that lets them be merged.
//!
//! A merge keeps one block of each run in memory. So the guarantee for blocks is counted in
//! *slots*, each of which holds the largest block, and the number of readers' slots is the most runs
//! that can be merged at once. The minimum has a few. More are asked for when they would save a
//! pass or let the readers load ahead, and a refusal only makes the sort slower. Those *spare* readers
//! go back after an early merge, and by halves when the final one is asked for memory.
//!
//! The runs stay in the order of their input, and only neighbours are merged, which keeps the sort
//! stable.

use super::arena::SortArena;
use super::merge::{MergeSource, Merger};
use crate::buffer::grant::MemoryGrant;
use crate::buffer::record::{PAGE_OUT_STEP, RecordReader, RecordWriter};
use crate::buffer::run::{BLOCK_INDEX_BYTES, BlockRun};
use crate::error::Result;

/// At this many runs some are merged, so that their list does not grow with the input.
const MAX_RUNS: usize = 256;
/// The most runs that are then merged into one.
const MAX_EARLY_MERGE: usize = MAX_RUNS / 4;
/// The readers that the minimum has room for, while no record is larger than a block.
const MIN_READERS: usize = 4;
/// The readers that there always are, however large a record is, since a merge needs two.
const FEWEST_READERS: usize = 2;
/// The slots beside the readers': the block that is being written, and a spare one.
const OTHER_SLOTS: usize = 2;
/// The most blocks that a reader loads ahead.
const MAX_READ_AHEAD: usize = 8;
/// More than a block takes beyond its bytes: a record's lengths, the rest of a page, its chunk.
const BLOCK_OVERHEAD: usize = 5 << 10;
/// Readers may take the limit divided by the first of these in the final merge, where they save a
/// pass. For an early merge, or to read ahead, it is divided by the second.
const FINAL_MERGE_LIMIT_DIVISOR: usize = 4;
const USUAL_LIMIT_DIVISOR: usize = 8;

pub(super) struct SortedRuns {
    /// In the order of their input.
    runs: Vec<BlockRun>,
    block_bytes: usize,
    compress: bool,
    /// The sort's limit on rows. No run needs more records than this.
    row_limit: usize,
    /// The most that one block takes, which a large record raises.
    slot_bytes: usize,
    /// How many runs the guarantee lets be read at once.
    readers: usize,
    /// Those of them that are not spare.
    needed_readers: usize,
    /// The most that it may ask for. Giving some back lowers this, so that they are not taken again.
    max_readers: usize,
}

impl SortedRuns {
    /// The most heap that the list and a merge take.
    pub const HEAP_BYTES: usize = (MAX_RUNS + 1) * (size_of::<BlockRun>() + Merger::SOURCE_BYTES);

    pub fn new(block_bytes: usize, compress: bool, row_limit: usize) -> Self {
        let slot_bytes = block_bytes + BLOCK_OVERHEAD;
        Self {
            runs: Vec::new(),
            block_bytes,
            compress,
            row_limit,
            slot_bytes,
            readers: MIN_READERS,
            needed_readers: MIN_READERS,
            max_readers: usize::MAX,
        }
    }

    /// The guarantee that a sort starts with.
    pub fn min_guarantee(&self) -> usize {
        self.guarantee(MIN_READERS, self.slot_bytes)
    }

    /// Room for so many readers, the other slots, a block to compress into, and the runs' index.
    fn guarantee(&self, readers: usize, slot_bytes: usize) -> usize {
        let slots = readers + OTHER_SLOTS + usize::from(self.compress);
        slots * slot_bytes + self.index_bytes()
    }

    /// The memory of the part of the runs' index that is not paged out.
    fn index_bytes(&self) -> usize {
        self.runs.iter().map(BlockRun::indexed_blocks).sum::<usize>() * BLOCK_INDEX_BYTES
    }

    /// Tries to make sure that runs with a key and value of `len` bytes can be merged. The slots
    /// become larger and fewer, so that the readers take about the same memory as before.
    ///
    /// If that needs another guarantee, it is asked of `try_guarantee`.
    pub fn try_allow_record(
        &mut self,
        len: usize,
        try_guarantee: impl FnOnce(usize) -> Result<bool>,
    ) -> Result<bool> {
        let slot_bytes = len.saturating_add(BLOCK_OVERHEAD);
        if slot_bytes > self.slot_bytes {
            let readers = (self.readers * self.slot_bytes / slot_bytes).max(FEWEST_READERS);
            if !try_guarantee(self.guarantee(readers, slot_bytes))? {
                return Ok(false);
            }
            self.readers = readers;
            self.needed_readers = readers;
            self.slot_bytes = slot_bytes;
        }
        Ok(true)
    }

    /// Asks for up to `wanted` readers in all, within `max_bytes`. Says whether it has them all.
    fn try_add_readers(
        &mut self,
        grant: &mut MemoryGrant,
        wanted: usize,
        max_bytes: usize,
    ) -> Result<bool> {
        let spare_bytes = grant.spare_bytes();
        let most_readers =
            (max_bytes / self.slot_bytes).min(self.readers + spare_bytes / self.slot_bytes);
        let mut readers = wanted.min(most_readers).min(self.max_readers);
        while readers > self.readers {
            if self.try_guarantee_readers(grant, readers)? {
                self.readers = readers;
            }
            // After a refusal, ask for a quarter less. After a grant, this ends the loop.
            readers -= readers.div_ceil(4);
        }
        Ok(self.readers >= wanted)
    }

    /// Lowers the readers to `readers`, or to those that are needed. None may be in use.
    fn keep_readers(&mut self, grant: &mut MemoryGrant, readers: usize) -> Result<()> {
        self.readers = readers.max(self.needed_readers);
        self.try_guarantee_readers(grant, self.readers).map(drop)
    }

    fn try_guarantee_readers(&self, grant: &mut MemoryGrant, readers: usize) -> Result<bool> {
        let guarantee = self.guarantee(readers, self.slot_bytes);
        grant.try_guarantee_with_spares(guarantee, readers - self.needed_readers)
    }

    pub fn has_spare_readers(&self) -> bool {
        self.readers > self.needed_readers
    }

    /// Gives half of the readers back for good, as far as they are spare. None may be in use.
    pub fn halve_readers(&mut self, grant: &mut MemoryGrant) -> Result<()> {
        self.max_readers = self.readers / 2;
        self.keep_readers(grant, self.max_readers)
    }

    /// More than any key and value take together.
    pub fn slot_bytes(&self) -> usize {
        self.slot_bytes
    }

    /// Asks to read every run at once, and one more, which the arena becomes if it is revoked.
    pub fn try_read_all_at_once(&mut self, grant: &mut MemoryGrant) -> Result<bool> {
        self.try_add_readers(grant, self.runs.len() + 1, grant.limit() / FINAL_MERGE_LIMIT_DIVISOR)
    }

    fn writer(&self, grant: &MemoryGrant) -> RecordWriter {
        RecordWriter::new(grant.block_account(), self.block_bytes, self.compress)
    }

    /// Writes the records of a sorted arena, from rank `first` on, as a run that the caller keeps.
    fn write_run(&self, grant: &MemoryGrant, arena: &SortArena, first: usize) -> Result<BlockRun> {
        let mut writer = self.writer(grant);
        for rank in first..arena.rows() {
            grant.check_aborted()?;
            arena.prefetch_from(rank);
            writer.push_record(arena.record(rank))?;
        }
        writer.finish()
    }

    /// Whether another run would fill the list, so that some must then be merged.
    pub fn is_one_from_full(&self) -> bool {
        self.runs.len() + 1 >= MAX_RUNS
    }

    /// Merges some runs if there is no room in the list for another.
    #[inline]
    pub fn make_room_for_a_run(&mut self, grant: &mut MemoryGrant) -> Result<()> {
        if self.runs.len() < MAX_RUNS {
            return Ok(());
        }
        self.try_add_readers(grant, MAX_EARLY_MERGE, grant.limit() / USUAL_LIMIT_DIVISOR)?;
        self.merge_smallest(grant, self.readers.min(MAX_EARLY_MERGE))?;
        self.keep_readers(grant, 0)
    }

    /// Adds a sorted arena as the newest run. It loads no block.
    pub fn push(&mut self, grant: &mut MemoryGrant, arena: &SortArena) -> Result<()> {
        // Twice the blocks, since one may be only half full.
        let new_blocks = 2 * arena.record_bytes() / self.block_bytes;
        self.runs.iter_mut().try_for_each(|run| run.page_out(PAGE_OUT_STEP / 4))?;
        let guarantee = self.guarantee(self.readers, self.slot_bytes);
        if !grant.try_guarantee_blocks(guarantee + new_blocks * BLOCK_INDEX_BYTES)? {
            // The older runs then keep no index in memory, and the spare slot has room for that of
            // the new one, whose writer pages it out as its blocks spill.
            grant.block_account().spill()?;
            self.runs.iter_mut().try_for_each(|run| run.page_out(1))?;
        }
        let run = self.write_run(grant, arena, 0)?;
        self.runs.push(run);
        Ok(())
    }

    /// Replaces the `count` neighbours that are smallest together by one run.
    fn merge_smallest(&mut self, grant: &MemoryGrant, count: usize) -> Result<()> {
        // The outputs of earlier merges add to the index, which must not outgrow the spare slot.
        if self.index_bytes() > self.block_bytes / 4 {
            self.runs.iter_mut().try_for_each(|run| run.page_out(1))?;
        }
        let bytes_from =
            |&start: &usize| self.runs[start..][..count].iter().map(BlockRun::bytes).sum::<u64>();
        let start = (0..=self.runs.len() - count).min_by_key(bytes_from).unwrap_or(0);
        let read_ahead = self.read_ahead_for(count);
        let sources = self.runs.drain(start..start + count).map(|run| source(run, read_ahead));
        let mut merger = Merger::new(sources.collect())?;
        let mut writer = self.writer(grant);
        for _ in 0..self.row_limit {
            let Some(record) = merger.record() else { break };
            grant.check_aborted()?;
            writer.push_record(record)?;
            merger.advance()?;
        }
        self.runs.insert(start, writer.finish()?);
        Ok(())
    }

    /// How many blocks each of so many sources may load ahead, out of the slots that are left over.
    fn read_ahead_for(&self, sources: usize) -> usize {
        (self.readers / sources - 1).min(MAX_READ_AHEAD)
    }

    /// Merges runs until the rest can be read at once, and starts the merge of those.
    ///
    /// A sorted `arena` becomes its last source. It may only be given after
    /// [`try_read_all_at_once`](Self::try_read_all_at_once) has succeeded.
    pub fn start_final_merge(
        &mut self,
        grant: &mut MemoryGrant,
        arena: Option<SortArena>,
    ) -> Result<Merger> {
        while arena.is_none()
            && !self.try_read_all_at_once(grant)?
            && self.runs.len() > self.readers
        {
            // A full merge makes `readers - 1` fewer runs. The one that is not full comes first,
            // while the runs are smallest, so that all later ones are.
            let count = (self.runs.len() - 2) % (self.readers - 1) + 2;
            self.merge_smallest(grant, count)?;
        }
        let with_read_ahead = self.runs.len() * (1 + MAX_READ_AHEAD) + 1;
        self.try_add_readers(grant, with_read_ahead, grant.limit() / USUAL_LIMIT_DIVISOR)?;
        let source_count = self.runs.len() + usize::from(arena.is_some());
        let read_ahead = self.read_ahead_for(source_count.max(1));
        let last =
            arena.map_or(MergeSource::Ended, |arena| MergeSource::Arena { arena, reached: 0 });
        let sources = self.runs.drain(..).map(|run| source(run, read_ahead));
        Merger::new(sources.chain([last]).collect())
    }

    /// Takes back what the final merge has yet to move past, as runs that pin nothing. A merge of those
    /// starts at the same record. It loads no block.
    pub fn suspend_final_merge(&mut self, grant: &MemoryGrant, merger: Merger) -> Result<()> {
        for source in merger.into_sources() {
            let rest = match source {
                MergeSource::Run(reader) => reader.into_rest()?,
                MergeSource::Arena { arena, reached } => {
                    self.write_run(grant, &arena, reached - 1)?
                }
                MergeSource::Ended => continue,
            };
            self.runs.push(rest);
        }
        Ok(())
    }
}

fn source(mut run: BlockRun, read_ahead: usize) -> MergeSource {
    run.set_read_ahead(read_ahead);
    MergeSource::Run(RecordReader::new(run))
}
