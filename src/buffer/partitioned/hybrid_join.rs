//! A hybrid hash join, around hash tables that the caller builds and probes. It has three phases:
//!
//! 1. **Building.** Build rows are divided among 16 partitions.
//! 2. **Probing.** Probe rows are divided in the same way. A partition gets its table when it first
//!    has rows to hand out, if there is memory. If there is not, or the table is revoked, the
//!    partition's probe rows collect until the last phase.
//! 3. **Finishing.** The partitions that still have probe rows are joined one at a time. One whose
//!    table does not fit is split again, or streamed if that cannot help, as
//!    [`crate::buffer::hash_split`] and [`super::join_partition`] describe.
//!
//! The last phase ends in any memory that admitted the join, since splitting and streaming make the
//! tables ever smaller, and the minimum covers a table of one block.
//!
//! Any step that seals or reads blocks, or charges for a hash table, may block on the disk.

use super::MIN_STAGED_BLOCKS;
use super::join_partition::{
    BUILD, ChargedTable, FAN_OUT, JoinPartition, PROBE, ProbeRows, SPLIT_BITS,
};
use super::match_flags::MatchFlags;
use super::partitioner::{Partitioner, check_hashed_batch};
use crate::account::{Account, Revocations};
use crate::buffer::batch::{Batch, BlockSchema, Hashed};
use crate::buffer::hash_split::HashSplit;
use crate::buffer::memory::{BufferMemory, MemoryNeeds};
use crate::error::{Error, ErrorKind, Result};

/// The split of the rows as they are pushed.
const FIRST_SPLIT: HashSplit = HashSplit::new(FAN_OUT);
/// The most partitions at once: those of every round of splitting that 64 bits allow, and of two
/// rounds to spare.
const MAX_PARTITIONS: usize = (u64::BITS / SPLIT_BITS + 2) as usize * (FAN_OUT + 1);
/// After this many setbacks, a table is made smaller rather than built again.
const MAX_SETBACKS: u32 = 2;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum JoinPhase {
    Building,
    /// Tables are charged on top of the minimum, since staged probe rows need that.
    Probing,
    /// No rows are staged between calls, so the minimum covers a table.
    Finishing,
}

impl JoinPhase {
    /// The side that is pushed in this phase, or that was pushed last.
    fn side(self) -> usize {
        if self == Self::Building { BUILD } else { PROBE }
    }
}

/// All that a join holds. `T` is the caller's table.
pub(super) struct HybridJoin<B: Batch, T> {
    /// Indexed by [`FIRST_SPLIT`] until the last phase, and then a stack.
    partitions: Vec<JoinPartition<B, T>>,
    schemas: [BlockSchema<B>; 2],
    /// What the caller's table takes for each row, beside the row itself.
    table_row_bytes: usize,
    phase: JoinPhase,
    /// Last, so that it outlives what it pays for.
    memory: BufferMemory,
}

/// What the join has for its caller next.
pub(super) enum Ready<B> {
    /// Probe rows, and the index of the partition whose table they are for.
    Probe { partition: usize, probe: ProbeRows<B> },
    /// Build rows that have met all their probe rows.
    BuildRows { rows: Hashed<B>, flags: MatchFlags },
}

/// What becomes of a partition's build rows when it has no more probe rows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SpentBuildRows {
    Free,
    HandOut,
}

impl<B: Batch, T> HybridJoin<B, T> {
    /// Sets the minimum aside below `parent`, or fails.
    pub fn admit(
        parent: &Account,
        schemas: [B::Schema; 2],
        table_row_bytes: usize,
    ) -> Result<Self> {
        let overhead = B::block_overhead(&schemas[BUILD]).max(B::block_overhead(&schemas[PROBE]));
        let needs = MemoryNeeds {
            // A table is built from a vector with an element for each block.
            block_overhead: overhead + size_of::<Hashed<B>>(),
            staged_blocks: MIN_STAGED_BLOCKS,
            table_row_bytes,
            fixed_bytes: MAX_PARTITIONS * size_of::<JoinPartition<B, T>>(),
        };
        let mut memory = BufferMemory::admit(parent, "join", needs)?;
        // The tables are the caller's, who may even be using one between two calls.
        memory.grant().tie_to_owner();
        let schemas = schemas.map(|schema| BlockSchema::new(schema, &mut memory));
        let mut partitions = Vec::with_capacity(MAX_PARTITIONS);
        partitions.extend((0..FIRST_SPLIT.partitions()).map(|_| JoinPartition::new(&memory)));
        Ok(Self { partitions, schemas, table_row_bytes, phase: JoinPhase::Building, memory })
    }

    pub fn phase(&self) -> JoinPhase {
        self.phase
    }

    pub fn revocations(&mut self) -> Revocations {
        self.memory.grant().revocations()
    }

    /// The table that a [`Ready::Probe`] has just named.
    pub fn table(&self, partition: usize) -> &ChargedTable<T> {
        self.partitions[partition].table.get().expect("probe rows come with a table")
    }

    /// Refuses rows that cannot be pushed in `phase`, and changes nothing.
    pub fn check_push(&self, phase: JoinPhase, batch: &B, hashes: &[u64]) -> Result<()> {
        if self.phase > phase {
            let name = if phase.side() == BUILD { "build" } else { "probe" };
            let message = format!("the {name} side of the join has ended");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        check_hashed_batch(batch, hashes, &self.schemas[phase.side()])
    }

    /// Enters `phase`, and copies [checked](Self::check_push) rows to its side.
    pub fn push(&mut self, phase: JoinPhase, batch: &B, hashes: &[u64]) -> Result<()> {
        self.answer_revocation()?;
        self.enter(phase)?;
        self.with_partitioner(|it| it.push(batch, hashes, |hash| FIRST_SPLIT.partition_of(hash)))
    }

    /// Moves on to `phase`, unless the join is there already. The side that ends is sealed, since
    /// tables and passes are made of sealed blocks.
    pub fn enter(&mut self, phase: JoinPhase) -> Result<()> {
        if self.phase < phase {
            self.with_partitioner(|partitioner| partitioner.finish())?;
            self.phase = phase;
        }
        Ok(())
    }

    /// Runs `work` with a partitioner of the side that is being pushed. It may drop the tables.
    fn with_partitioner(
        &mut self,
        work: impl FnOnce(&mut Partitioner<B>) -> Result<()>,
    ) -> Result<()> {
        let side = self.phase.side();
        let table_bytes = self.table_bytes();
        let parts = self.partitions.iter_mut().map(|it| (&mut it.sides[side], &mut it.table));
        let (targets, mut tables): (Vec<_>, Vec<_>) = parts.unzip();
        let mut drop_tables =
            |account: &Account| tables.iter_mut().try_for_each(|table| table.empty(account));
        let partitioner = Partitioner::new(targets, &self.schemas[side], &mut self.memory);
        work(&mut partitioner.with_tables(table_bytes, &mut drop_tables))
    }

    fn table_bytes(&self) -> usize {
        self.partitions.iter().map(JoinPartition::table_bytes).sum()
    }

    /// Charges for what is held and for a new table of `new_table_bytes`, and says whether it may.
    fn try_charge(&mut self, new_table_bytes: usize) -> Result<bool> {
        let table_bytes = self.table_bytes() + new_table_bytes;
        let sides = self.partitions.iter().flat_map(|partition| &partition.sides);
        self.memory.indexed_blocks = sides.clone().map(|side| side.sealed.indexed_blocks()).sum();
        if self.phase == JoinPhase::Finishing {
            return self.memory.try_hold(table_bytes, 0);
        }
        self.memory.try_hold(sides.map(|side| side.staged_bytes()).sum(), table_bytes)
    }

    /// Lowers the charge to what is still held.
    fn refund_unused(&mut self) -> Result<()> {
        self.try_charge(0).map(drop)
    }

    /// If memory is wanted back, drops the largest tables until half of their bytes are left, and
    /// seals half of the staged rows.
    pub fn answer_revocation(&mut self) -> Result<()> {
        if !self.memory.is_revoked()? {
            return Ok(());
        }
        self.refund_unused()?;
        // Dropping a table that the minimum covers would help nobody, and the join might never end.
        if self.memory.surplus() > 0 {
            let kept_bytes = self.table_bytes() / 2;
            while self.table_bytes() > kept_bytes
                && let Some(largest) = self.partitions.iter_mut().max_by_key(|it| it.table_bytes())
            {
                largest.table.empty(self.memory.block_account())?;
                largest.setbacks += 1;
            }
        }
        if self.phase < JoinPhase::Finishing {
            self.with_partitioner(|partitioner| partitioner.seal_half())?;
        }
        self.refund_unused()?;
        self.memory.grant().answer_revocation();
        Ok(())
    }

    /// The next probe rows whose table is in memory, after having `build` make it if need be, or else
    /// the next spent build rows.
    pub fn next(
        &mut self,
        build: &mut impl FnMut(Vec<Hashed<B>>) -> Result<T>,
        spent: SpentBuildRows,
    ) -> Result<Option<Ready<B>>> {
        self.answer_revocation()?;
        match self.phase {
            JoinPhase::Building => Ok(None),
            JoinPhase::Probing => self.next_while_probing(build),
            JoinPhase::Finishing => self.next_while_finishing(build, spent),
        }
    }

    /// While probe rows come, only partitions whose table has always had room are joined.
    fn next_while_probing(
        &mut self,
        build: &mut impl FnMut(Vec<Hashed<B>>) -> Result<T>,
    ) -> Result<Option<Ready<B>>> {
        for index in 0..self.partitions.len() {
            let partition = &self.partitions[index];
            if partition.setbacks > 0 || partition.sides[PROBE].is_empty() {
                continue;
            }
            if partition.table.get().is_some() || self.try_build_table(index, build)? {
                return self.take_probe_rows(index);
            }
            self.partitions[index].setbacks += 1;
        }
        self.refund_unused()?;
        Ok(None)
    }

    /// Afterwards the partitions are joined one at a time. Those that have tables come first, so
    /// that their memory is free before another table is tried.
    fn next_while_finishing(
        &mut self,
        build: &mut impl FnMut(Vec<Hashed<B>>) -> Result<T>,
        spent: SpentBuildRows,
    ) -> Result<Option<Ready<B>>> {
        loop {
            if spent == SpentBuildRows::HandOut
                && let Some((rows, flags)) = self.pop_spent_build_rows()?
            {
                self.refund_unused()?;
                return Ok(Some(Ready::BuildRows { rows, flags }));
            }
            // A partition without probe rows is done, and goes with its build rows and its table.
            self.partitions.retain(|partition| !partition.sides[PROBE].is_empty());
            self.refund_unused()?;
            let with_table = self.partitions.iter().position(|it| it.table.get().is_some());
            let newest = self.partitions.len().checked_sub(1);
            let Some(index) = with_table.or(newest) else { return Ok(None) };
            if with_table.is_some() || self.try_build_table(index, build)? {
                if let Some(ready) = self.take_probe_rows(index)? {
                    return Ok(Some(ready));
                }
            } else if self.partitions[index].has_one_hash() {
                self.partitions[index].halve_next_table();
            } else {
                let parts = self.partitions.remove(index).split(&self.schemas, &mut self.memory)?;
                self.partitions.extend(parts);
            }
        }
    }

    /// Takes some build rows out of a partition that has no probe rows left.
    fn pop_spent_build_rows(&mut self) -> Result<Option<(Hashed<B>, MatchFlags)>> {
        let is_spent = |it: &&mut JoinPartition<B, T>| it.sides[PROBE].is_empty();
        for partition in self.partitions.iter_mut().filter(is_spent) {
            partition.table.empty(self.memory.block_account())?;
        }
        for partition in self.partitions.iter_mut().filter(is_spent) {
            if let Some(rows) = partition.pop_build_rows(&self.schemas[BUILD], &mut self.memory)? {
                return Ok(Some(rows));
            }
        }
        Ok(None)
    }

    /// Builds a partition's next table if there is memory for it, and says whether it did.
    fn try_build_table(
        &mut self,
        index: usize,
        build: &mut impl FnMut(Vec<Hashed<B>>) -> Result<T>,
    ) -> Result<bool> {
        let partition = &self.partitions[index];
        let bytes = partition.next_table_bytes(&self.memory, self.table_row_bytes);
        // A table that keeps being revoked costs more to build again than to make smaller.
        let is_worthwhile = partition.setbacks < MAX_SETBACKS || self.memory.minimum_covers(bytes);
        if !is_worthwhile || !self.try_charge(bytes)? {
            return Ok(false);
        }
        let account = self.memory.block_account();
        self.partitions[index].build_table(build, &self.schemas[BUILD], bytes, account)?;
        Ok(true)
    }

    fn take_probe_rows(&mut self, partition: usize) -> Result<Option<Ready<B>>> {
        let probe =
            self.partitions[partition].next_probe_rows(&self.schemas[PROBE], &mut self.memory)?;
        Ok(probe.map(|probe| Ready::Probe { partition, probe }))
    }
}
