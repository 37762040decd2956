//! The sorted runs that have left the arena, and the guarantee that lets them be merged.

use super::arena::Arena;
use super::merge::{Merge, Source};
use crate::buffer::{BLOCK_INDEX_BYTES, Grant, RecordReader, RecordWriter, Run};
use crate::error::Result;

/// At this many runs some are merged, so that their list does not grow with the input.
const MAX_RUNS: usize = 256;
/// The readers that the minimum has room for, while no record is larger than a block.
const MIN_READERS: usize = 4;
/// The most blocks that a reader loads ahead.
const MAX_READ_AHEAD: usize = 8;
/// More than a block takes beyond its bytes: a record's lengths, the rest of a page, its chunk.
const BLOCK_OVERHEAD: usize = 5 << 10;

/// Runs in the order of their input, which merging neighbours keeps.
pub(super) struct Runs {
    runs: Vec<Run>,
    block: usize,
    compress: bool,
    /// No run needs more records than this.
    limit: usize,
    /// The most that one block takes, which a large record raises.
    slot: usize,
    /// How many runs the guarantee lets be read at once.
    readers: usize,
}

impl Runs {
    /// The most heap that the list and a merge take.
    pub(super) const HEAP_BYTES: usize = (MAX_RUNS + 1) * (size_of::<Run>() + Merge::SOURCE_BYTES);

    pub(super) fn new(block: usize, compress: bool, limit: usize) -> Self {
        let slot = block + BLOCK_OVERHEAD;
        Self { runs: Vec::new(), block, compress, limit, slot, readers: MIN_READERS }
    }

    /// The guarantee that it starts with.
    pub(super) fn minimum(&self) -> usize {
        self.guarantee(MIN_READERS, self.slot, 0)
    }

    /// Room for the readers, a writer, a block to compress into, and an index that is about to
    /// grow by `coming` bytes of records. A block may be only half full.
    fn guarantee(&self, readers: usize, slot: usize, coming: usize) -> usize {
        let blocks = self.runs.iter().map(Run::blocks).sum::<usize>() + 2 * coming / self.block;
        (readers + 2 + usize::from(self.compress)) * slot + blocks * BLOCK_INDEX_BYTES
    }

    /// Makes sure that runs with a record of `len` bytes can be merged.
    pub(super) fn allow(&mut self, grant: &mut Grant, len: usize) -> Result<bool> {
        let slot = len.saturating_add(BLOCK_OVERHEAD);
        if slot > self.slot {
            let readers = (self.readers * self.slot / slot).max(2);
            if !grant.try_set_aside(self.guarantee(readers, slot, 0))? {
                return Ok(false);
            }
            (self.readers, self.slot) = (readers, slot);
        }
        Ok(true)
    }

    /// Asks for up to `wanted` readers, within `most` bytes. Says whether it has them all.
    fn widen(&mut self, grant: &mut Grant, wanted: usize, most: usize) -> Result<bool> {
        let mut readers = wanted.min(most / self.slot);
        while readers > self.readers {
            if grant.try_set_aside(self.guarantee(readers, self.slot, 0))? {
                self.readers = readers;
            }
            readers -= readers.div_ceil(4);
        }
        Ok(self.readers >= wanted)
    }

    /// Asks to read every run and one more at once. A pass saved is worth a quarter of the limit.
    pub(super) fn widen_for_all(&mut self, grant: &mut Grant) -> Result<bool> {
        self.widen(grant, self.runs.len() + 1, grant.limit() / 4)
    }

    /// Writes the records of a sorted arena, from rank `first` on.
    pub(super) fn write(&self, grant: &Grant, arena: &Arena, first: usize) -> Result<Run> {
        let mut writer = RecordWriter::new(grant.account(), self.block, self.compress);
        for rank in first..arena.rows() {
            arena.fetch_from(rank);
            writer.push(&[arena.record(rank)])?;
        }
        writer.finish()
    }

    /// Adds a sorted arena as the newest run.
    pub(super) fn push(&mut self, grant: &mut Grant, arena: &Arena) -> Result<()> {
        if self.runs.len() == MAX_RUNS {
            self.widen(grant, MAX_RUNS / 4, grant.limit() / 8)?;
            self.merge_smallest(grant, self.readers.min(MAX_RUNS / 4))?;
        }
        // If this is refused, the index takes from the spare block, and then from what is free.
        grant.try_set_aside(self.guarantee(self.readers, self.slot, arena.bytes()))?;
        let run = self.write(grant, arena, 0)?;
        self.runs.push(run);
        Ok(())
    }

    /// Replaces the `count` neighbours that are smallest together by one run.
    fn merge_smallest(&mut self, grant: &Grant, count: usize) -> Result<()> {
        let bytes =
            |&start: &usize| self.runs[start..][..count].iter().map(Run::bytes).sum::<u64>();
        let start = (0..=self.runs.len() - count).min_by_key(bytes).unwrap_or(0);
        let ahead = self.read_ahead(count);
        let sources = self.runs.drain(start..start + count).map(|run| source(run, ahead));
        let mut merge = Merge::new(sources.collect())?;
        let mut writer = RecordWriter::new(grant.account(), self.block, self.compress);
        for _ in 0..self.limit {
            let Some(record) = merge.record() else { break };
            writer.push(&[record])?;
            merge.advance()?;
        }
        self.runs.insert(start, writer.finish()?);
        Ok(())
    }

    fn read_ahead(&self, runs: usize) -> usize {
        (self.readers / runs - 1).min(MAX_READ_AHEAD)
    }

    /// Merges until the runs can all be read at once, and starts on that with a sorted arena,
    /// which there must be [room](Self::widen_for_all) for.
    pub(super) fn merge(&mut self, grant: &mut Grant, arena: Option<Arena>) -> Result<Merge> {
        while arena.is_none() && !self.widen_for_all(grant)? && self.runs.len() > self.readers {
            // The odd merge comes first, when the runs are smallest.
            self.merge_smallest(grant, (self.runs.len() - 2) % (self.readers - 1) + 2)?;
        }
        self.widen(grant, self.runs.len() * (1 + MAX_READ_AHEAD) + 1, grant.limit() / 8)?;
        let ahead = self.read_ahead((self.runs.len() + usize::from(arena.is_some())).max(1));
        let last = arena.map_or(Source::Ended, |arena| Source::Memory(arena, 0));
        let sources = self.runs.drain(..).map(|run| source(run, ahead));
        Merge::new(sources.chain([last]).collect())
    }
}

fn source(mut run: Run, ahead: usize) -> Source {
    run.read_ahead(ahead);
    Source::Run(RecordReader::new(run))
}
