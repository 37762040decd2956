//! One pass over some rows: into the table, and from there into partitions when it is full.
//!
//! A key's partial states reach its partition in input order, since the table only ever holds
//! rows that came after everything that was written.

use super::key_form::KeyForm;
use super::memory::{FRAMING, Memory};
use super::state::{GroupState, encode_tail};
use super::table::Table;
use crate::buffer::grant::no_room_for_dictionaries;
use crate::buffer::{RecordWriter, Run};
use crate::error::Result;
use std::hash::{BuildHasher, RandomState};
use std::mem::{self, needs_drop};
use twox_hash::XxHash3_64;

/// After a table that combined few rows, the next rows go straight to the partitions: this many
/// times the states that the pass has spilled. So a change in the data wastes only that factor.
const BYPASS: usize = 8;
/// A table of more groups misses the processor's caches.
const CACHED_GROUPS: usize = 100_000;

pub(super) struct Pass<S> {
    pub table: Table<S>,
    key_form: KeyForm,
    /// New for each pass, so that keys which shared a partition part ways.
    seed: u64,
    /// Empty until the pass spills.
    partitions: Vec<RecordWriter>,
    /// The rows that went into the table.
    rows: usize,
    /// The rows that are still to skip the table, which is empty meanwhile.
    bypass: usize,
    /// Whether the rows are the caller's, and not a partition's.
    is_first: bool,
    /// The states in this pass's partitions.
    written: usize,
    /// The bytes of this pass's partitions, and of those that wait for a pass.
    spilled: usize,
    tail: Vec<u8>,
    pub memory: Memory,
}

impl<S: GroupState> Pass<S> {
    pub fn new(memory: Memory, key_form: KeyForm) -> Self {
        Self {
            table: Table::new(),
            key_form,
            seed: RandomState::new().hash_one(()),
            partitions: Vec::new(),
            rows: 0,
            bypass: 0,
            is_first: true,
            written: 0,
            spilled: 0,
            tail: Vec::new(),
            memory,
        }
    }

    /// Begins the next pass, while `spilled` bytes are alive.
    pub fn restart(&mut self, spilled: usize) -> Result<()> {
        self.table.clear();
        self.is_first = false;
        self.seed = RandomState::new().hash_one(());
        (self.rows, self.bypass, self.written, self.spilled) = (0, 0, 0, spilled);
        self.memory.shrink(self.table.bytes())
    }

    /// Sends every row of this pass to the partitions.
    pub fn skip_table(&mut self) -> Result<()> {
        (self.table, self.bypass) = (Table::new(), usize::MAX);
        self.memory.shrink(0)
    }

    /// Whether one more split would have cost less than this pass's cache misses.
    pub fn outgrew_caches(&self) -> bool {
        self.table.len() + self.written > CACHED_GROUPS + CACHED_GROUPS / 2
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> u64 {
        XxHash3_64::oneshot_with_seed(self.seed, self.key_form.identity(key))
    }

    /// Has `change` work on a state of `key`, and tells it whether that state is new.
    #[inline]
    pub fn add(&mut self, key: &[u8], change: impl FnOnce(&mut S, bool)) -> Result<()> {
        let bare = key.len() + size_of::<S>();
        self.memory.check_group(bare)?;
        let hash = self.hash(key);
        let Some((group, is_new)) = self.place(hash as u32, key)? else {
            let mut state = S::empty();
            change(&mut state, true);
            self.memory.check_group(bare + state.heap_bytes())?;
            return self.write(hash, key, &state);
        };
        self.rows += 1;
        let owned = self.table.update(group, |state| change(state, is_new));
        if needs_drop::<S>() {
            self.memory.check_group(bare + owned)?;
            if !self.memory.allow(self.table.bytes())? {
                self.overflow()?;
            }
        }
        Ok(())
    }

    /// The group of `key` and whether it is new, or nothing if the row is to skip the table.
    #[inline]
    fn place(&mut self, hash: u32, key: &[u8]) -> Result<Option<(usize, bool)>> {
        if self.bypass > 0 {
            self.bypass -= 1;
            self.memory.expect_spilled(self.spilled)?;
            return Ok(None);
        }
        if let Some(group) = self.table.find(hash, key, self.key_form) {
            return Ok(Some((group, false)));
        }
        let has_room = self.table.has_room(key) || self.grow(key)?;
        Ok(has_room.then(|| (self.table.insert(hash, key), true)))
    }

    /// Makes room for `key`, or else spills.
    #[cold]
    fn grow(&mut self, key: &[u8]) -> Result<bool> {
        let grew = if self.is_futile() {
            self.memory.widen(usize::MAX).map(|()| false)?
        } else {
            self.table.grow(key, |bytes| self.memory.allow(bytes))?
        };
        if grew {
            self.memory.shrink(self.table.bytes())?;
        } else {
            self.overflow()?;
        }
        Ok(grew)
    }

    /// Whether the table is large and has combined next to nothing. Partitions are then faster, and
    /// stay in memory while there is room. Each trial is larger, to find keys that recur slowly.
    fn is_futile(&self) -> bool {
        let groups = self.table.len();
        self.is_first
            && groups >= CACHED_GROUPS.max(self.written / BYPASS)
            && self.rows - groups < self.rows / 64
    }

    #[cold]
    fn overflow(&mut self) -> Result<()> {
        let combined = self.rows - self.table.len();
        self.bypass =
            if combined < self.rows / 4 { BYPASS * (self.written + self.table.len()) } else { 0 };
        self.spill()
    }

    /// Spills if memory is wanted back, and it has any to give.
    #[inline]
    pub fn answer_revocation(&mut self) -> Result<()> {
        if self.memory.grant.is_revoked() {
            if self.memory.is_above_minimum() {
                self.spill()?;
            }
            self.memory.shrink(0)?;
            self.memory.grant.answer_revocation();
        }
        Ok(())
    }

    /// Charges `more` bytes for the caller's ordered dictionaries, until the grouping ends. The
    /// table spills if it is in their way.
    pub fn grow_dictionaries(&mut self, more: usize) -> Result<()> {
        if self.memory.try_grow_scratch(more)? {
            return Ok(());
        }
        self.spill()?;
        if self.memory.try_grow_scratch(more)? {
            return Ok(());
        }
        Err(no_room_for_dictionaries(self.memory.grant.account(), more))
    }

    /// Moves the table into the partitions, and gives its memory back.
    #[cold]
    fn spill(&mut self) -> Result<()> {
        let mut table = mem::replace(&mut self.table, Table::new());
        self.drain(&mut table)?;
        drop(table);
        self.rows = 0;
        self.memory.shrink(0)?;
        self.memory.expect_spilled(self.spilled)
    }

    fn drain(&mut self, table: &mut Table<S>) -> Result<()> {
        for group in 0..table.len() {
            let state = table.take(group);
            self.write(self.hash(table.key(group)), table.key(group), &state)?;
        }
        table.clear();
        Ok(())
    }

    #[inline]
    fn write(&mut self, hash: u64, key: &[u8], state: &S) -> Result<()> {
        if self.partitions.is_empty() {
            self.partitions.resize_with(self.memory.partitions(), || self.memory.writer());
        }
        encode_tail(state, &mut self.tail)?;
        let len = key.len() + self.tail.len();
        self.memory.check_group(len.saturating_sub(size_of::<u32>()))?;
        self.written += 1;
        self.spilled += len + FRAMING;
        // The table uses the low half of the hash.
        let partition = ((hash >> 32) * self.partitions.len() as u64) >> 32;
        let partition = &mut self.partitions[partition as usize];
        partition.push(&[key, &self.tail])?;
        if len + FRAMING > self.memory.block_bytes() { partition.flush() } else { Ok(()) }
    }

    /// Ends the pass. Either the table then holds its final groups, or `waiting` has gained
    /// partitions that hold all its partial states.
    pub fn end(&mut self, waiting: &mut Vec<Run>) -> Result<()> {
        if !self.partitions.is_empty() {
            let mut table = mem::replace(&mut self.table, Table::new());
            self.drain(&mut table)?;
            self.table = table;
        }
        for partition in self.partitions.drain(..) {
            waiting.extend(Some(partition.finish()?).filter(|run| run.blocks() > 0));
        }
        Ok(())
    }

    /// Writes the final groups from `first` on as one run, and gives the table's memory back.
    pub fn spill_final(&mut self, first: usize) -> Result<Run> {
        let mut table = mem::replace(&mut self.table, Table::<S>::new());
        // With one partition, every hash chooses it.
        self.partitions.push(self.memory.writer());
        for group in first..table.len() {
            let state = table.take(group);
            self.write(0, table.key(group), &state)?;
        }
        drop(table);
        self.memory.shrink(0)?;
        self.partitions.remove(0).finish()
    }
}
