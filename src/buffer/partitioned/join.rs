//! The public face of the hash join. [`HybridJoin`] does the work, and says how.
//!
//! Each call first refuses what it can without changing anything, and then runs as one step of a
//! [`Poisonable`], so a failure frees everything.

use super::hybrid_join::{HybridJoin, JoinPhase, Ready, SpentBuildRows};
use super::join_partition::{ChargedTable, ProbeRows};
use super::match_flags::MatchFlags;
use crate::account::{Account, Revocations};
use crate::buffer::batch::{Batch, Hashed};
use crate::buffer::poison::Poisonable;
use crate::error::{Error, ErrorKind, Result};
use std::fmt;

/// The rows of a hash join, in partitions that fit in memory. `T` is the caller's table of one
/// partition's build rows, which the join holds in revocable memory and drops to give that back.
///
/// Push all the build rows, and then the probe rows. [`next_probe`](Self::next_probe) gives probe
/// rows together with their table: at once for partitions whose table fits, and for the others
/// after [`finish`](Self::finish). A partition that is still too large then is split again. One
/// whose rows all have one hash is streamed, as a series of tables. When a table is revoked, the
/// probe rows that it has yet to meet wait for it to be built again.
///
/// A build row and a probe row with the same hash meet exactly once. Every probe row is handed
/// out, if need be with an empty table. A build row may be in no table, or in several in turn. For an outer,
/// semi or anti join, use [`next_step`](Self::next_step), which also says which rows have matched.
///
/// ```
/// use forebay::buffer::{HashJoin, Hashed, Records};
/// use std::collections::HashSet;
///
/// # let store = forebay::Store::builder().build()?;
/// let mut join = HashJoin::<Records, HashSet<u64>>::new(store.account(), (), (), 24)?;
/// join.push_build(&["ash", "birch"].into_iter().collect(), &[1, 2])?;
/// join.push_probe(&["two", "three"].into_iter().collect(), &[2, 3])?;
/// join.finish()?;
///
/// let table = |rows: Vec<Hashed<_>>| Ok(rows.into_iter().flat_map(|rows| rows.hashes).collect());
/// let mut matches = 0;
/// while let Some(probe) = join.next_probe(table)? {
///     matches += probe.rows.hashes.iter().filter(|hash| probe.table.contains(hash)).count();
/// }
/// assert_eq!(matches, 1);
/// # Ok::<(), forebay::Error>(())
/// ```
pub struct HashJoin<B: Batch, T> {
    join: Poisonable<HybridJoin<B, T>>,
    revocations: Revocations,
}

/// Probe rows, and the table to look them up in.
#[derive(Debug)]
#[non_exhaustive]
pub struct Probe<'a, B, T> {
    /// The table of the rows' partition.
    pub table: &'a T,
    /// At most a block of rows. They are a copy, and the caller's.
    pub rows: Hashed<B>,
    /// Whether the rows have met another table already, which only those of a streamed hash do.
    pub repeated: bool,
    /// Whether the rows will meet no further table. One that has not matched after this never will.
    pub is_last: bool,
    /// For each of the table's rows, in the order that they were given to `build`, whether it has matched.
    /// The join keeps what you set, whatever becomes of the table.
    pub build_matches: MatchFlags,
    /// The same for each of `rows`. They start with what you set for the tables that they have met.
    pub probe_matches: MatchFlags,
}

/// What [`HashJoin::next_step`] gives.
#[derive(Debug)]
pub enum JoinStep<'a, B, T> {
    /// Probe rows to look up.
    Probe(Probe<'a, B, T>),
    /// Build rows that have met all their probe rows. Each comes exactly once.
    BuildRows {
        /// At most a block of rows. They are a copy, and the caller's.
        rows: Hashed<B>,
        /// Whether each was ever set in [`Probe::build_matches`].
        matches: MatchFlags,
    },
}

impl<B: Batch, T> HashJoin<B, T> {
    /// Opens a join below `account`, and sets its minimum aside. A table is charged for the rows
    /// that it is built from, and `table_row_bytes` more for each, which must cover the rest of it.
    /// For a `HashMap` that is up to three times the size of an entry.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::TooLarge`] or [`ErrorKind::OutOfMemory`] if the join is
    /// [not admitted](crate::buffer#admission). The message states its minimum.
    pub fn new(
        account: &Account,
        build: B::Schema,
        probe: B::Schema,
        table_row_bytes: usize,
    ) -> Result<Self> {
        let mut join = HybridJoin::admit(account, [build, probe], table_row_bytes)?;
        Ok(Self { revocations: join.revocations(), join: Poisonable::new(join) })
    }

    /// Copies build rows, given the hash of each row's key. May spill, and block on that.
    ///
    /// # Errors
    ///
    /// These refuse the batch, and change nothing:
    ///
    /// - [`ErrorKind::TypeMismatch`] if it has another schema.
    /// - [`ErrorKind::InvalidInput`] if it does not have one hash for each row, or comes after the
    ///   first probe batch.
    ///
    /// These [poison](crate::buffer#failures) the join:
    ///
    /// - [`ErrorKind::TooLarge`] if a row is too large for the limit.
    /// - [`ErrorKind::OutOfMemory`] if a row is larger than a block, and others hold the memory that
    ///   it needs.
    /// - [`ErrorKind::DiskFull`] or [`ErrorKind::Io`] if spilling fails.
    /// - [`ErrorKind::Aborted`] if the account has been aborted.
    pub fn push_build(&mut self, batch: &B, hashes: &[u64]) -> Result<()> {
        self.push(JoinPhase::Building, batch, hashes)
    }

    /// Copies probe rows, which ends the build side. May spill, and block on that.
    ///
    /// # Errors
    ///
    /// As [`push_build`](Self::push_build), except that a batch is too late only after
    /// [`finish`](Self::finish).
    pub fn push_probe(&mut self, batch: &B, hashes: &[u64]) -> Result<()> {
        self.push(JoinPhase::Probing, batch, hashes)
    }

    fn push(&mut self, phase: JoinPhase, batch: &B, hashes: &[u64]) -> Result<()> {
        if self.join.has_ended() {
            return Err(Error::new(ErrorKind::InvalidInput, "the join has ended"));
        }
        self.join.get()?.check_push(phase, batch, hashes)?;
        self.join.run(|join| join.push(phase, batch, hashes))
    }

    /// Ends the probe side. May spill, and block on that.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::DiskFull`] or [`ErrorKind::Io`] if spilling fails, and [`ErrorKind::Aborted`] if
    /// the account has been aborted. Each [poisons](crate::buffer#failures) the join.
    pub fn finish(&mut self) -> Result<()> {
        self.answer_revocation()?;
        self.join.run_unless_ended(|join| join.enter(JoinPhase::Finishing))
    }

    /// The next probe rows that can be joined, in no set order. `None` means that more must be
    /// pushed or, after [`finish`](Self::finish), that the join is over and holds nothing.
    ///
    /// Calls `build` where the rows' partition has no table. May read, split and spill partitions,
    /// and block on that.
    ///
    /// # Errors
    ///
    /// Any error of `build`, [`ErrorKind::Io`] or [`ErrorKind::Corrupt`] if spilled rows cannot be
    /// read, and those that poison the join in [`push_build`](Self::push_build). All poison it here.
    pub fn next_probe(
        &mut self,
        build: impl FnMut(Vec<Hashed<B>>) -> Result<T>,
    ) -> Result<Option<Probe<'_, B, T>>> {
        Ok(self.next(build, SpentBuildRows::Free)?.map(|step| match step {
            JoinStep::Probe(probe) => probe,
            JoinStep::BuildRows { .. } => unreachable!("they have been freed"),
        }))
    }

    /// As [`next_probe`](Self::next_probe), and after [`finish`](Self::finish) it also gives every
    /// build row, with whether it has matched. Use only one of the two on a join.
    ///
    /// ```
    /// use forebay::buffer::{HashJoin, Hashed, JoinStep, Records};
    ///
    /// # let store = forebay::Store::builder().build()?;
    /// let mut join = HashJoin::<Records, Vec<u64>>::new(store.account(), (), (), 8)?;
    /// join.push_build(&["ash", "birch"].into_iter().collect(), &[1, 2])?;
    /// join.push_probe(&["two", "three"].into_iter().collect(), &[2, 3])?;
    /// join.finish()?;
    ///
    /// let table = |rows: Vec<Hashed<_>>| Ok(rows.into_iter().flat_map(|rows| rows.hashes).collect());
    /// let mut unmatched = Vec::new();
    /// while let Some(step) = join.next_step(table)? {
    ///     match step {
    ///         JoinStep::Probe(probe) => {
    ///             let rows = 0..probe.table.len();
    ///             let found = rows.filter(|&row| probe.rows.hashes.contains(&probe.table[row]));
    ///             found.for_each(|row| probe.build_matches.set(row));
    ///         }
    ///         JoinStep::BuildRows { rows, matches } => {
    ///             let rows = rows.batch.iter().enumerate().filter(|&(row, _)| !matches.is_set(row));
    ///             unmatched.extend(rows.map(|(_, record)| record.to_vec()));
    ///         }
    ///     }
    /// }
    /// assert_eq!(unmatched, [b"ash"]);
    /// # Ok::<(), forebay::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`next_probe`](Self::next_probe).
    pub fn next_step(
        &mut self,
        build: impl FnMut(Vec<Hashed<B>>) -> Result<T>,
    ) -> Result<Option<JoinStep<'_, B, T>>> {
        self.next(build, SpentBuildRows::HandOut)
    }

    fn next(
        &mut self,
        mut build: impl FnMut(Vec<Hashed<B>>) -> Result<T>,
        spent: SpentBuildRows,
    ) -> Result<Option<JoinStep<'_, B, T>>> {
        if self.join.has_ended() {
            return Ok(None);
        }
        let Some(ready) = self.join.run(|join| join.next(&mut build, spent))? else {
            // In the earlier phases, more probe rows may still come.
            if self.join.get()?.phase() == JoinPhase::Finishing {
                self.join.end();
            }
            return Ok(None);
        };
        Ok(Some(match ready {
            Ready::BuildRows { rows, flags } => JoinStep::BuildRows { rows, matches: flags },
            Ready::Probe { partition, probe } => {
                let ProbeRows { rows, repeated, is_last, flags: probe_matches } = probe;
                let ChargedTable { table, flags, .. } = self.join.get()?.table(partition);
                let build_matches = flags.clone();
                JoinStep::Probe(Probe {
                    table,
                    rows,
                    repeated,
                    is_last,
                    build_matches,
                    probe_matches,
                })
            }
        }))
    }

    /// Tells a driver when to call [`answer_revocation`](Self::answer_revocation).
    pub fn revocations(&self) -> Revocations {
        self.revocations.clone()
    }

    /// If memory is wanted back, gives up at least half of the tables and staged rows, by whole
    /// partitions. Otherwise it does nothing.
    ///
    /// # Errors
    ///
    /// As [`finish`](Self::finish).
    pub fn answer_revocation(&mut self) -> Result<()> {
        self.join.run_unless_ended(HybridJoin::answer_revocation)
    }
}

impl<B: Batch, T> fmt::Debug for HashJoin<B, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HashJoin").finish_non_exhaustive()
    }
}
