//! A sort while it gives records: the final merge of its runs and of the arena.
//!
//! The records that never left the arena are still in revocable memory, and some of the merge's readers
//! may be spare. To give either back the merge is *suspended*: all that it has yet to give becomes runs
//! again, the arena's records included. The next read starts another merge of those, at the same record.
//! So an answer only writes, and any thread can give it.
//!
//! The arena goes first, since a reader for its run was guaranteed before the merge began. Each later
//! answer gives half of the readers, which first ends their reading ahead and then costs passes.

use super::arena::split_record;
use super::merge::Merger;
use super::runs::SortedRuns;
use crate::buffer::grant::MemoryGrant;
use crate::buffer::idle::Revocable;
use crate::error::Result;

pub(super) struct SortOutput {
    /// `None` while the merge is suspended.
    merger: Option<Merger>,
    /// It has no runs while the merger has them.
    runs: SortedRuns,
    /// How many more records the sort's limit allows.
    rows_left: usize,
    /// A new merger is at its first record already, so the first `advance` does not move it.
    has_started: bool,
    /// The heap that is charged beside the arena.
    heap_bytes: usize,
    /// Whether that includes a copy of one record, for the caller.
    pub is_copy_charged: bool,
    /// Last, so that it outlives what it pays for.
    grant: MemoryGrant,
}

impl SortOutput {
    pub fn new(
        merger: Merger,
        runs: SortedRuns,
        row_limit: usize,
        heap_bytes: usize,
        is_copy_charged: bool,
        grant: MemoryGrant,
    ) -> Self {
        Self {
            merger: Some(merger),
            runs,
            rows_left: row_limit,
            has_started: false,
            heap_bytes,
            is_copy_charged,
            grant,
        }
    }

    /// Moves to the next record, and says whether there is one.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        if self.rows_left == 0 {
            return Ok(false);
        }
        self.rows_left -= 1;
        self.answer_revocation()?;
        let must_move = std::mem::replace(&mut self.has_started, true);
        let merger = self.resume()?;
        if must_move {
            merger.advance()?;
        }
        Ok(merger.record().is_some())
    }

    /// Starts the merge again if it is suspended, which may first merge some runs.
    #[inline]
    pub fn resume(&mut self) -> Result<&mut Merger> {
        Ok(match &mut self.merger {
            Some(merger) => merger,
            suspended => suspended.insert(self.runs.start_final_merge(&mut self.grant, None)?),
        })
    }

    /// The key and value that [`advance`](Self::advance) moved to. After an answer to a revocation, the
    /// merge must have been [resumed](Self::resume).
    #[inline]
    pub fn current(&self) -> Option<(&[u8], &[u8])> {
        self.merger.as_ref().expect("the merge is not suspended").record().map(split_record)
    }

    #[cold]
    fn give_memory_back(&mut self) -> Result<()> {
        // An arena that has been read to its end is gone, but is still charged until this.
        let surplus_before = self.grant.working_surplus();
        if let Some(merger) = self.merger.take_if(|merger| merger.has_arena()) {
            self.runs.suspend_final_merge(&self.grant, merger)?;
        }
        self.grant.try_resize_working(self.heap_bytes)?;
        if self.grant.working_surplus() == surplus_before && self.runs.has_spare_readers() {
            if let Some(merger) = self.merger.take() {
                self.runs.suspend_final_merge(&self.grant, merger)?;
            }
            self.runs.halve_readers(&mut self.grant)?;
        }
        self.grant.answer_revocation();
        Ok(())
    }
}

impl Revocable for SortOutput {
    fn grant(&self) -> &MemoryGrant {
        &self.grant
    }

    /// Fails if the account has been aborted.
    #[inline]
    fn answer_revocation(&mut self) -> Result<()> {
        self.grant.check_aborted()?;
        if self.grant.is_revoked() { self.give_memory_back() } else { Ok(()) }
    }
}
