//! One pass of a grouper over some rows: the caller's, or the partial states of one partition.
//!
//! 1. Each row updates its key's state in the hash table, which grows for as long as it gets
//!    memory.
//! 2. When the table is refused or revoked, its states are written to partitions by hash, and an
//!    empty table takes its place.
//! 3. If that table had combined few rows, the next rows bypass the table for a while. Each becomes
//!    a state of its own, and goes straight to its partition.
//! 4. A pass that has spilled at all ends by spilling the rest, so that all of a key's states are
//!    in one partition.
//!
//! A pass that must give its spare partitions back joins them with their neighbours, and goes on with the
//! fewest. A partition is a range of hashes, so all of a key's states are still in one.
//!
//! A key's partial states reach its partition in input order, since the table only ever holds
//! rows that came after everything that was written.
//!
//! The pass writes each state straight into a block, and does not use the join's `Partitioner`.
//! That deals whole batches, stages them on the heap and stores their hashes, whereas states leave
//! one at a time, at the moment when there is no heap to spare, and are hashed anew.
//!
//! Growing the hash table and writing to a partition may block on the disk.

use super::key_form::KeyForm;
use super::memory::{GrouperMemory, MIN_PARTITIONS};
use super::state::{GroupState, encode_state, record_layout};
use super::table::GroupTable;
use crate::buffer::grant::no_room_for_dictionaries;
use crate::buffer::hash_split::HashSplit;
use crate::buffer::record::{LENGTH_BYTES, MAX_HEADER_BYTES, RecordWriter};
use crate::buffer::run::BlockRun;
use crate::error::Result;
use std::hash::{BuildHasher, RandomState};
use std::mem::needs_drop;
use twox_hash::XxHash3_64;

/// A bypass lasts for this many times the states that the pass has spilled. So if the data starts
/// to combine well, the pass has written only that factor too much by the time it finds out.
const BYPASS_FACTOR: usize = 8;
/// A full table starts a bypass if fewer than one row in this many found its key there.
const BYPASS_BELOW_ONE_HIT_IN: usize = 4;
/// A large table stops growing if fewer than one row in this many found its key there.
const FUTILE_BELOW_ONE_HIT_IN: usize = 64;
/// A table of more groups misses the processor's caches.
const CACHED_GROUPS: usize = 100_000;

/// The runs of one partition. A key's states are in input order through them.
pub(super) type PartitionRuns = Vec<BlockRun>;

/// The table and the partitions of the current pass. One value serves all passes in turn.
pub(super) struct GroupPass<S> {
    pub table: GroupTable<S>,
    key_form: KeyForm,
    /// The seed of the hash. It is new for each pass, so that keys which shared a partition part.
    seed: u64,
    /// Empty until the pass spills.
    partitions: Vec<RecordWriter>,
    /// Empty, or for each of `partitions` the runs of those that were joined to make it.
    earlier_runs: Vec<PartitionRuns>,
    /// The rows that have gone into the current table.
    table_rows: usize,
    /// The rows that are still to bypass the table, which is empty meanwhile.
    rows_to_bypass: usize,
    /// Whether the rows are the caller's, and not a partition's.
    is_first_pass: bool,
    /// The states in this pass's partitions.
    spilled_states: usize,
    /// The bytes of this pass's partitions, and of all those that were alive when it began.
    spilled_bytes: usize,
    /// Where a state is encoded on its way to a partition.
    encoded_state: Vec<u8>,
    /// Last, so that it outlives what it pays for.
    pub memory: GrouperMemory,
}

/// The group of the table that a row belongs to.
struct FoundGroup {
    group: usize,
    is_new: bool,
}

fn random_seed() -> u64 {
    #[cfg(test)]
    if let Some(seed) = crate::machine::with(|machine| machine.random.u64(..)) {
        return seed;
    }
    RandomState::new().hash_one(())
}

impl<S: GroupState> GroupPass<S> {
    /// Begins the first pass.
    pub fn new(memory: GrouperMemory, key_form: KeyForm) -> Self {
        Self {
            table: GroupTable::new(&memory.grant.block_account().page_source()),
            key_form,
            seed: random_seed(),
            partitions: Vec::new(),
            earlier_runs: Vec::new(),
            table_rows: 0,
            rows_to_bypass: 0,
            is_first_pass: true,
            spilled_states: 0,
            spilled_bytes: 0,
            encoded_state: Vec::new(),
            memory,
        }
    }

    /// Begins the next pass, while partitions of `spilled_bytes` are alive. The table keeps its
    /// capacity, since the next partition is likely to be of the same size.
    pub fn restart(&mut self, spilled_bytes: usize) -> Result<()> {
        self.table.clear();
        self.is_first_pass = false;
        self.seed = random_seed();
        self.table_rows = 0;
        self.rows_to_bypass = 0;
        self.spilled_states = 0;
        self.spilled_bytes = spilled_bytes;
        self.memory.shrink_table_to(self.table.bytes())
    }

    /// Sends every row of this pass to the partitions. The pass must not have had any yet.
    pub fn bypass_table(&mut self) -> Result<()> {
        drop(self.table.take());
        self.rows_to_bypass = usize::MAX;
        self.memory.shrink_table_to(0)
    }

    /// Whether one more split would have cost less than this pass's cache misses.
    pub fn outgrew_caches(&self) -> bool {
        self.table.len() + self.spilled_states > CACHED_GROUPS + CACHED_GROUPS / 2
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> u64 {
        XxHash3_64::oneshot_with_seed(self.seed, self.key_form.identity(key))
    }

    /// Has `change` work on a state of `key`, and tells it whether that state is new.
    #[inline]
    pub fn add(&mut self, key: &[u8], change: impl FnOnce(&mut S, bool)) -> Result<()> {
        let inline_bytes = key.len() + size_of::<S>();
        self.memory.check_group_size(inline_bytes)?;
        let hash = self.hash(key);
        let Some(FoundGroup { group, is_new }) = self.find_or_insert(hash as u32, key)? else {
            let mut state = S::empty();
            let is_new = true;
            change(&mut state, is_new);
            self.memory.check_group_size(inline_bytes + state.heap_bytes())?;
            return self.write_state(hash, key, &state);
        };
        self.table_rows += 1;
        let heap_bytes = self.table.update(group, |state| change(state, is_new));
        // Only a state with a destructor can own heap. Its growth is known only afterwards, which
        // the scratch memory allows for.
        if needs_drop::<S>() {
            self.memory.check_group_size(inline_bytes + heap_bytes)?;
            if !self.memory.try_grow_table_to(self.table.bytes())? {
                self.spill_full_table()?;
            }
        }
        Ok(())
    }

    /// The group of `key`, or `None` if the row is to go straight to its partition.
    #[inline]
    fn find_or_insert(&mut self, hash: u32, key: &[u8]) -> Result<Option<FoundGroup>> {
        if self.rows_to_bypass > 0 {
            self.rows_to_bypass -= 1;
            self.memory.cover_index(self.spilled_bytes)?;
            return Ok(None);
        }
        if let Some(group) = self.table.find(hash, key, self.key_form) {
            return Ok(Some(FoundGroup { group, is_new: false }));
        }
        let has_room = self.table.has_room(key) || self.grow_or_spill(key)?;
        Ok(has_room.then(|| FoundGroup { group: self.table.insert(hash, key), is_new: true }))
    }

    /// Makes room in the table for `key` and returns `true`, or else spills the table.
    #[cold]
    fn grow_or_spill(&mut self, key: &[u8]) -> Result<bool> {
        let has_grown = if self.is_table_futile() {
            // There is memory to spare, so the rows may as well spread over many partitions.
            self.memory.try_add_partitions(usize::MAX)?;
            false
        } else {
            self.table.grow(key, |peak| self.memory.try_grow_table_to(peak))?
        };
        if has_grown {
            // The charge was for the moment when the old and the new vectors both existed.
            self.memory.shrink_table_to(self.table.bytes())?;
        } else {
            self.spill_full_table()?;
        }
        Ok(has_grown)
    }

    /// The rows that found their key in the current table.
    fn table_hits(&self) -> usize {
        self.table_rows - self.table.len()
    }

    /// Whether the table is large and has combined next to nothing. Partitions are then faster, and
    /// stay in memory while there is room.
    ///
    /// The more has spilled, the larger a table must be to count, so that keys which recur only at
    /// long intervals are found in the end.
    fn is_table_futile(&self) -> bool {
        self.is_first_pass
            && self.table.len() >= CACHED_GROUPS.max(self.spilled_states / BYPASS_FACTOR)
            && self.table_hits() < self.table_rows / FUTILE_BELOW_ONE_HIT_IN
    }

    /// Spills a table that may not grow, and decides whether the next rows bypass the new one.
    #[cold]
    fn spill_full_table(&mut self) -> Result<()> {
        let combined_little = self.table_hits() < self.table_rows / BYPASS_BELOW_ONE_HIT_IN;
        let states = self.spilled_states + self.table.len();
        self.rows_to_bypass = if combined_little { BYPASS_FACTOR * states } else { 0 };
        self.spill_table()
    }

    /// If memory is wanted back, spills the table, or if the minimum covers that gives the spare
    /// partitions. Fails if the account has been aborted.
    #[inline]
    pub fn answer_revocation(&mut self) -> Result<()> {
        self.memory.grant.check_aborted()?;
        if self.memory.grant.is_revoked() {
            if self.memory.is_above_minimum() {
                self.spill_table()?;
            } else {
                self.give_up_spare_partitions()?;
                self.memory.grant.answer_revocation();
            }
        }
        Ok(())
    }

    #[cold]
    fn give_up_spare_partitions(&mut self) -> Result<()> {
        let mut indexed_blocks = 0;
        if self.partitions.len() > MIN_PARTITIONS {
            let neighbours = self.partitions.len() / MIN_PARTITIONS;
            self.earlier_runs.resize_with(MIN_PARTITIONS, Vec::new);
            for (index, writer) in self.partitions.drain(..).enumerate() {
                let mut run = writer.finish()?;
                run.page_out(1)?;
                indexed_blocks += run.indexed_blocks();
                self.earlier_runs[index / neighbours].push(run);
            }
            self.partitions.resize_with(MIN_PARTITIONS, || self.memory.writer());
        }
        self.memory.give_up_spare_partitions(indexed_blocks)
    }

    /// Charges `more` bytes for the caller's ordered dictionaries, until the grouping ends. The
    /// table spills if it is in their way, and then the spare partitions go.
    pub fn charge_dictionaries(&mut self, more: usize) -> Result<()> {
        if self.memory.try_grow_scratch(more)? {
            return Ok(());
        }
        self.spill_table()?;
        if self.memory.try_grow_scratch(more)? {
            return Ok(());
        }
        // While it waits it tells others that it has nothing to give, which must be true.
        self.give_up_spare_partitions()?;
        if self.memory.wait_to_grow_scratch(more)? {
            return Ok(());
        }
        Err(no_room_for_dictionaries(self.memory.grant.block_account(), more))
    }

    /// Moves the table's states into the partitions, and gives its memory back.
    #[cold]
    fn spill_table(&mut self) -> Result<()> {
        let mut table = self.table.take();
        self.write_table(&mut table)?;
        drop(table);
        self.table_rows = 0;
        self.memory.shrink_table_to(0)?;
        self.memory.cover_index(self.spilled_bytes)
    }

    /// Writes every state to its partition, and leaves `table` empty, with its capacity.
    fn write_table(&mut self, table: &mut GroupTable<S>) -> Result<()> {
        for group in 0..table.len() {
            self.memory.grant.check_aborted()?;
            let state = table.take_state(group);
            let key = table.key(group);
            self.write_state(self.hash(key), key, &state)?;
        }
        table.clear();
        Ok(())
    }

    /// Appends a state to the partition of `hash`. The first state opens the partitions, as many as
    /// have been granted by then, and their number does not grow for the rest of the pass.
    #[inline]
    fn write_state(&mut self, hash: u64, key: &[u8], state: &S) -> Result<()> {
        if self.partitions.is_empty() {
            self.partitions.resize_with(self.memory.partitions(), || self.memory.writer());
        }
        encode_state(state, &mut self.encoded_state)?;
        let layout = record_layout::<S>();
        let record_len = layout.record_len(key, &self.encoded_state);
        // An encoding can be longer than the state was in memory, and must fit in a block too.
        self.memory.check_group_size(record_len.saturating_sub(LENGTH_BYTES))?;
        let max_stored_len = record_len + MAX_HEADER_BYTES;
        self.spilled_states += 1;
        self.spilled_bytes += max_stored_len;

        let split = HashSplit::new(self.partitions.len());
        let partition = &mut self.partitions[split.partition_of(hash)];
        partition.push(layout, key, &self.encoded_state)?;
        // The guarantee covers an open block of the usual size for each partition, and no larger.
        if max_stored_len > self.memory.block_bytes() { partition.seal_block() } else { Ok(()) }
    }

    /// Ends the pass. Either the table then holds its final groups, or it is empty and `pending`
    /// has gained partitions that hold all the pass's partial states.
    pub fn end(&mut self, pending: &mut Vec<PartitionRuns>) -> Result<()> {
        if !self.partitions.is_empty() {
            let mut table = self.table.take();
            self.write_table(&mut table)?;
            // The next pass uses its capacity again.
            self.table = table;
        }
        let mut earlier_runs = self.earlier_runs.drain(..);
        for partition in self.partitions.drain(..) {
            let mut runs = earlier_runs.next().unwrap_or_default();
            runs.reserve_exact(1);
            runs.push(partition.finish()?);
            runs.retain(|run| run.blocks() > 0);
            if !runs.is_empty() {
                pending.push(runs);
            }
        }
        Ok(())
    }

    /// Writes the final groups from `first` on as one run, and gives the table's memory back. The
    /// pass must have ended.
    pub fn spill_final_groups(&mut self, first: usize) -> Result<BlockRun> {
        let mut table = self.table.take();
        // With one partition, every hash chooses it, so none need be worked out.
        self.partitions.push(self.memory.writer());
        let any_hash = 0;
        for group in first..table.len() {
            let state = table.take_state(group);
            self.write_state(any_hash, table.key(group), &state)?;
        }
        drop(table);
        self.memory.shrink_table_to(0)?;
        self.partitions.remove(0).finish()
    }
}
