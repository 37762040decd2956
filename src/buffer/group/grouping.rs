//! A whole grouping: one pass over the input, and then one over each partition that spilled.
//!
//! It ends, because the guaranteed table holds any one group and never spills for a revocation,
//! while each pass spreads a partition's keys anew.

use super::key_form::KeyForm;
use super::memory::Memory;
use super::pass::Pass;
use super::state::{GroupState, split_record};
use crate::buffer::{RecordReader, Run};
use crate::error::{Error, ErrorKind, Result};

pub(super) type Merge<S> = Box<dyn FnMut(&mut S, S) + Send>;

/// Where the next group comes from.
enum Output {
    /// Nowhere yet, since rows are still coming in.
    NotYet,
    /// The table, of which this many groups have gone.
    Table(usize),
    /// Final groups that had to leave the table.
    Spilled(RecordReader),
}

pub(super) struct Grouping<S> {
    merge: Merge<S>,
    /// Partitions of partial states, the deepest last, so that they stay few.
    waiting: Vec<Run>,
    /// How many of those are the first pass's.
    first_waiting: usize,
    /// Whether one of the first pass's had too many groups for the processor's caches. The others
    /// are alike, so they split before they are merged.
    split_first: bool,
    output: Output,
    pass: Pass<S>,
}

impl<S: GroupState> Grouping<S> {
    pub fn new(memory: Memory, merge: Merge<S>, key_form: KeyForm) -> Self {
        Self {
            merge,
            waiting: Vec::new(),
            first_waiting: usize::MAX,
            split_first: false,
            output: Output::NotYet,
            pass: Pass::new(memory, key_form),
        }
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], update: impl FnOnce(&mut S)) -> Result<()> {
        self.pass.answer_revocation()?;
        self.pass.add(key, |state, _| update(state))
    }

    /// As [`Pass::grow_dictionaries`].
    pub fn grow_dictionaries(&mut self, more: usize) -> Result<()> {
        self.pass.grow_dictionaries(more)
    }

    /// Ends the input, or a later pass.
    pub fn end_pass(&mut self) -> Result<()> {
        self.output = Output::Table(0);
        self.pass.end(&mut self.waiting)
    }

    #[inline]
    pub fn answer_revocation(&mut self) -> Result<()> {
        if !self.pass.memory.grant.is_revoked() {
            return Ok(());
        }
        if let Output::Table(gone) = self.output
            && self.pass.memory.is_above_minimum()
        {
            let run = self.pass.spill_final(gone)?;
            self.output = Output::Spilled(self.pass.memory.reader(run));
        }
        self.pass.answer_revocation()
    }

    /// Moves to the next group, and returns its state.
    #[inline]
    pub fn advance(&mut self) -> Result<Option<S>> {
        self.answer_revocation()?;
        loop {
            if let Output::Table(gone) = &mut self.output
                && *gone < self.pass.table.len()
            {
                *gone += 1;
                return Ok(Some(self.pass.table.take(*gone - 1)));
            }
            if let Output::Spilled(reader) = &mut self.output
                && reader.advance()?
            {
                return S::decode(split_record::<S>(reader.current()).1).map(Some);
            }
            let Some(partition) = self.waiting.pop() else { return Ok(None) };
            self.merge_partition(partition)?;
        }
    }

    /// The key of the group that `advance` moved to.
    #[inline]
    pub fn key(&self) -> &[u8] {
        match &self.output {
            Output::Table(gone) => self.pass.table.key(gone - 1),
            Output::Spilled(reader) => split_record::<S>(reader.current()).0,
            Output::NotYet => unreachable!("no group has been read"),
        }
    }

    fn merge_partition(&mut self, partition: Run) -> Result<()> {
        self.output = Output::NotYet;
        let spilled = self.waiting.iter().chain([&partition]).map(|run| run.bytes() as usize);
        self.pass.restart(spilled.sum())?;
        let is_of_first = self.waiting.len() < self.first_waiting;
        if is_of_first {
            self.first_waiting = self.waiting.len();
            if self.split_first {
                self.pass.skip_table()?;
            }
        }
        let mut reader = self.pass.memory.reader(partition);
        while reader.advance()? {
            self.pass.answer_revocation()?;
            let (key, partial) = split_record::<S>(reader.current());
            let partial = S::decode(partial)?;
            self.pass.add(key, |state, is_new| {
                if is_new { *state = partial } else { (self.merge)(state, partial) }
            })?;
        }
        drop(reader);
        self.split_first |= is_of_first && self.pass.outgrew_caches();
        self.end_pass()
    }
}

/// A grouping that frees everything at its first error or panic, and refuses to go on.
pub(super) struct Guarded<S> {
    grouping: Option<Box<Grouping<S>>>,
    error: Option<Error>,
}

impl<S> Guarded<S> {
    pub fn new(grouping: Grouping<S>) -> Self {
        Self { grouping: Some(Box::new(grouping)), error: None }
    }

    #[inline]
    pub fn with<T>(&mut self, work: impl FnOnce(&mut Grouping<S>) -> Result<T>) -> Result<T> {
        // It is out of `self` meanwhile, so that unwinding drops it.
        let mut grouping = self.grouping.take().ok_or_else(|| self.failure())?;
        let done = work(&mut grouping).inspect_err(|error| self.error = Some(error.clone()))?;
        self.grouping = Some(grouping);
        Ok(done)
    }

    #[inline]
    pub fn get(&self) -> Result<&Grouping<S>> {
        self.grouping.as_deref().ok_or_else(|| self.failure())
    }

    #[cold]
    fn failure(&self) -> Error {
        let message = "the grouper lost its states when an earlier call panicked; make a new one";
        self.error.clone().unwrap_or_else(|| Error::new(ErrorKind::External, message))
    }
}
