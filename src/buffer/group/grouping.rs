//! A whole grouping: one pass over the input, and then one over each partition that spilled.
//!
//! 1. The first [pass](super::pass) takes the caller's rows. If it never spills, its hash table
//!    holds the final groups.
//! 2. Otherwise all its partial states are in partitions, which go on a stack.
//! 3. When the caller wants a group and none is ready, the newest partition gets a pass that merges
//!    its states. That again leaves final groups in the table, or more partitions on the stack.
//!
//! If memory is revoked while final groups are being handed out, the rest of them move to a run.
//!
//! The recursion ends, because the guaranteed table holds any one group and never spills for a
//! revocation, while each pass spreads a partition's keys anew. [`crate::buffer::hash_split`] says
//! why the join's recursion is driven otherwise.
//!
//! Pushing rows and asking for a group may both block on the disk.

use super::key_form::KeyForm;
use super::memory::GrouperMemory;
use super::pass::{GroupPass, PartitionRuns};
use super::state::{GroupState, record_layout};
use crate::buffer::record::RecordReader;
use crate::error::Result;

/// The caller's function that adds a later partial state to an earlier one.
pub(super) type MergeFn<S> = Box<dyn FnMut(&mut S, S) + Send>;

/// Where the next final group comes from.
#[expect(clippy::large_enum_variant, reason = "a grouper has only one")]
enum GroupSource {
    /// Nowhere yet, since a pass is under way.
    NotYet,
    /// The table, whose first `taken` groups have been handed out.
    Table { taken: usize },
    /// Final groups that had to leave the table.
    Spilled(RecordReader),
}

/// All that a grouper of either kind holds, from its first row to its last group.
pub(super) struct Grouping<S> {
    merge: MergeFn<S>,
    /// The stack of partitions that wait for a pass. The first pass's are at the bottom.
    pending: Vec<PartitionRuns>,
    /// How many of those are the first pass's. It is `usize::MAX` until one has been taken.
    top_level_pending: usize,
    /// Whether a partition of the first pass had too many groups for the processor's caches. The
    /// others are alike, so they are split again without trying the table.
    splits_top_level: bool,
    source: GroupSource,
    /// Last, so that its grant outlives the blocks above.
    pass: GroupPass<S>,
}

impl<S: GroupState> Grouping<S> {
    pub fn new(memory: GrouperMemory, merge: MergeFn<S>, key_form: KeyForm) -> Self {
        Self {
            merge,
            pending: Vec::new(),
            top_level_pending: usize::MAX,
            splits_top_level: false,
            source: GroupSource::NotYet,
            pass: GroupPass::new(memory, key_form),
        }
    }

    pub fn memory(&self) -> &GrouperMemory {
        &self.pass.memory
    }

    /// Adds one of the caller's rows, which `update` applies to a partial state of `key`.
    #[inline]
    pub fn push(&mut self, key: &[u8], update: impl FnOnce(&mut S)) -> Result<()> {
        self.pass.answer_revocation()?;
        self.pass.add(key, |state, _is_new| update(state))
    }

    /// As [`GroupPass::charge_dictionaries`].
    pub fn charge_dictionaries(&mut self, more: usize) -> Result<()> {
        self.pass.charge_dictionaries(more)
    }

    /// Ends the input, or a later pass. If the pass spilled, its table is empty afterwards.
    pub fn end_pass(&mut self) -> Result<()> {
        self.pass.memory.grant.check_aborted()?;
        self.source = GroupSource::Table { taken: 0 };
        self.pass.end(&mut self.pending)
    }

    /// If memory is wanted back, spills the table, whether it holds partial or final states. Fails
    /// if the account has been aborted.
    #[inline]
    pub fn answer_revocation(&mut self) -> Result<()> {
        self.pass.memory.grant.check_aborted()?;
        if !self.pass.memory.grant.is_revoked() {
            return Ok(());
        }
        if let GroupSource::Table { taken } = self.source
            && self.pass.memory.is_above_minimum()
        {
            let run = self.pass.spill_final_groups(taken)?;
            self.source = GroupSource::Spilled(self.pass.memory.reader(run));
            return Ok(());
        }
        self.pass.answer_revocation()
    }

    /// Moves to the next group, and returns its state. May first merge any number of partitions.
    #[inline]
    pub fn advance(&mut self) -> Result<Option<S>> {
        self.answer_revocation()?;
        loop {
            if let GroupSource::Table { taken } = &mut self.source
                && *taken < self.pass.table.len()
            {
                let state = self.pass.table.take_state(*taken);
                *taken += 1;
                return Ok(Some(state));
            }
            if let GroupSource::Spilled(reader) = &mut self.source
                && reader.advance()?
            {
                let (_key, state) = record_layout::<S>().split(reader.current());
                return S::decode(state).map(Some);
            }
            let Some(partition) = self.pending.pop() else { return Ok(None) };
            self.merge_partition(partition)?;
        }
    }

    /// The key of the group that [`advance`](Self::advance) has just moved to. An answer to a
    /// revocation must not come between the two, since it can take the table away.
    #[inline]
    pub fn key(&self) -> &[u8] {
        match &self.source {
            GroupSource::Table { taken } => self.pass.table.key(taken - 1),
            GroupSource::Spilled(reader) => record_layout::<S>().split(reader.current()).0,
            GroupSource::NotYet => unreachable!("no group has been read"),
        }
    }

    /// Runs a whole pass over a partition that has just been taken off the stack.
    fn merge_partition(&mut self, partition: PartitionRuns) -> Result<()> {
        self.source = GroupSource::NotYet;
        let live_runs = self.pending.iter().chain([&partition]).flatten();
        self.pass.restart(live_runs.map(|run| run.bytes() as usize).sum())?;

        let is_top_level = self.pending.len() < self.top_level_pending;
        if is_top_level {
            self.top_level_pending = self.pending.len();
            if self.splits_top_level {
                self.pass.bypass_table()?;
            }
        }

        for run in partition {
            let mut reader = self.pass.memory.reader(run);
            while reader.advance()? {
                self.pass.answer_revocation()?;
                let (key, partial) = record_layout::<S>().split(reader.current());
                let partial = S::decode(partial)?;
                self.pass.add(key, |state, is_new| {
                    if is_new { *state = partial } else { (self.merge)(state, partial) }
                })?;
            }
        }
        self.splits_top_level |= is_top_level && self.pass.outgrew_caches();
        self.end_pass()
    }
}
