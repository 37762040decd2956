//! A sort while it gives records: the final merge of its runs and of the arena.
//!
//! The records that never left the arena are still in revocable memory. If that is wanted back, the
//! rest of them are written as one more run, which takes the arena's place in the merge. A reader
//! for that run was guaranteed before the merge began.

use super::arena::split_record;
use super::merge::{MergeSource, Merger};
use super::runs::SortedRuns;
use crate::buffer::grant::MemoryGrant;
use crate::buffer::record::RecordReader;
use crate::error::Result;

pub(super) struct SortOutput {
    merger: Merger,
    /// The merger has taken all its runs. It is kept to write the arena's.
    runs: SortedRuns,
    /// How many more records the sort's limit allows.
    rows_left: usize,
    /// A new merger is at its first record already, so the first `advance` does not move it.
    has_started: bool,
    /// The heap that is charged beside the arena.
    heap_bytes: usize,
    /// Last, so that it outlives what it pays for.
    grant: MemoryGrant,
}

impl SortOutput {
    pub fn new(
        merger: Merger,
        runs: SortedRuns,
        row_limit: usize,
        heap_bytes: usize,
        grant: MemoryGrant,
    ) -> Self {
        Self { merger, runs, rows_left: row_limit, has_started: false, heap_bytes, grant }
    }

    /// Moves to the next record, and says whether there is one.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        if self.rows_left == 0 {
            return Ok(false);
        }
        self.rows_left -= 1;
        if self.has_started {
            self.merger.advance()?;
        }
        self.has_started = true;
        self.answer_revocation()?;
        Ok(self.merger.record().is_some())
    }

    /// The key and value that [`advance`](Self::advance) moved to. A revocation does not lose them.
    #[inline]
    pub fn current(&self) -> Option<(&[u8], &[u8])> {
        self.merger.record().map(split_record)
    }

    /// Spills if memory is wanted back. Fails if the account has been aborted.
    #[inline]
    pub fn answer_revocation(&mut self) -> Result<()> {
        self.grant.check_aborted()?;
        if self.grant.is_revoked() { self.spill_and_free_arena() } else { Ok(()) }
    }

    #[cold]
    fn spill_and_free_arena(&mut self) -> Result<()> {
        let source = self.merger.last_source();
        if let MergeSource::Arena { arena, reached } = source {
            // The run starts with the arena's current record, since the merger holds its key.
            let current_rank = *reached - 1;
            let run = self.runs.write_run(&self.grant, arena, current_rank)?;
            let mut reader = RecordReader::new(run);
            reader.advance()?;
            *source = MergeSource::Run(reader);
        }
        self.grant.try_resize_working(self.heap_bytes)?;
        self.grant.answer_revocation();
        Ok(())
    }
}
