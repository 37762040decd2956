//! A hybrid hash join, around tables that the caller builds and probes.

use super::STAGED_BLOCKS;
use super::pair::{BITS, BUILD, FAN_OUT, PROBE, Pair, route};
use super::spool::{Dealer, check};
use crate::account::Account;
use crate::account::Revocations;
use crate::buffer::attempt::attempt;
use crate::buffer::batch::{Batch, Hashed};
use crate::buffer::room::{Needs, Room};
use crate::error::{Error, ErrorKind, Result};
use std::fmt;

/// The most pairs at once: those of every round of splitting that 64 bits allow.
const MOST_PAIRS: usize = (u64::BITS / BITS + 2) as usize * (FAN_OUT + 1);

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
/// out, if need be with an empty table. A build row may be in no table, or in several in turn.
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
    /// Once the join is over, the error that a push gets.
    state: Result<State<B, T>>,
    is_over: bool,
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
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Building,
    /// Tables are charged beside the minimum, which staged probe rows need.
    Probing,
    /// No rows are staged between calls, so the minimum covers a table.
    Finishing,
}

struct State<B: Batch, T> {
    /// In the order of their hashes until the last phase, and then a stack.
    pairs: Vec<Pair<B, T>>,
    schemas: [B::Schema; 2],
    table_row_bytes: usize,
    phase: Phase,
    room: Room,
}

/// A pair that has a table, its next probe rows, and whether those are repeated.
type Found<B> = Option<(usize, (Hashed<B>, bool))>;

impl<B: Batch, T> HashJoin<B, T> {
    /// Opens a join below `account`, and sets its minimum aside. A table is charged for the rows
    /// that it is built from, and `table_row_bytes` more for each, which must cover the rest of it.
    /// For a `HashMap` that is up to three times the size of an entry.
    ///
    /// Fails if there is no room for the minimum, which the error states.
    pub fn new(
        account: &Account,
        build: B::Schema,
        probe: B::Schema,
        table_row_bytes: usize,
    ) -> Result<Self> {
        let needs = Needs {
            overhead: B::overhead(&build).max(B::overhead(&probe)) + size_of::<Hashed<B>>(),
            staged_blocks: STAGED_BLOCKS,
            table_row_bytes,
            fixed: MOST_PAIRS * size_of::<Pair<B, T>>(),
        };
        let mut room = Room::admit(account, "join", needs)?;
        let revocations = room.grant().revocations();
        let mut pairs = Vec::with_capacity(MOST_PAIRS);
        pairs.extend((0..FAN_OUT).map(|_| Pair::new(&room)));
        let (schemas, phase) = ([build, probe], Phase::Building);
        Ok(Self {
            state: Ok(State { pairs, schemas, table_row_bytes, phase, room }),
            is_over: false,
            revocations,
        })
    }

    /// Copies build rows, given the hash of each row's key. May spill, and block on that.
    ///
    /// A batch of another schema, without one hash for each row, or after the first probe batch,
    /// is refused and changes nothing. Any other failure (a row too large, a full disk, an abort)
    /// frees all that the join holds, and every later call repeats it.
    pub fn push_build(&mut self, batch: &B, hashes: &[u64]) -> Result<()> {
        self.push(BUILD, batch, hashes)
    }

    /// Copies probe rows, which ends the build side. It is refused after [`finish`](Self::finish),
    /// and otherwise costs and fails as [`push_build`](Self::push_build) does.
    pub fn push_probe(&mut self, batch: &B, hashes: &[u64]) -> Result<()> {
        self.push(PROBE, batch, hashes)
    }

    fn push(&mut self, side: usize, batch: &B, hashes: &[u64]) -> Result<()> {
        let (phase, name) = [(Phase::Building, "build"), (Phase::Probing, "probe")][side];
        if let Ok(state) = &self.state {
            if state.phase > phase {
                let message = format!("the {name} side of the join has ended");
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
            check(batch, hashes, &state.schemas[side])?;
        }
        attempt(&mut self.state, |state| {
            state.answer_revocation()?;
            state.enter(phase)?;
            state.deal(|dealer| dealer.deal(batch, hashes, |hash| route(hash, 0)))
        })
    }

    /// Ends the probe side. Costs and fails as a push does.
    pub fn finish(&mut self) -> Result<()> {
        self.unless_over(|state| state.enter(Phase::Finishing))
    }

    /// The next probe rows that can be joined, in no set order. `None` means that more must be
    /// pushed or, after [`finish`](Self::finish), that the join is over and holds nothing.
    ///
    /// Calls `build` where the rows' partition has no table. May read, split and spill partitions,
    /// and block on that. Fails as a push does, or with the error of `build`.
    pub fn next_probe(
        &mut self,
        mut build: impl FnMut(Vec<Hashed<B>>) -> Result<T>,
    ) -> Result<Option<Probe<'_, B, T>>> {
        let found = self.unless_over(|state| {
            state.answer_revocation()?;
            match state.phase {
                Phase::Building => Ok(None),
                Phase::Probing => state.next_resident(&mut build),
                Phase::Finishing => state.next_left(&mut build),
            }
        })?;
        if found.is_none() && self.state.as_ref().is_ok_and(|it| it.phase == Phase::Finishing) {
            self.state = Err(Error::new(ErrorKind::InvalidInput, "the join has ended"));
            self.is_over = true;
        }
        Ok(found.and_then(|(index, (rows, repeated))| {
            let (table, _) = self.state.as_ref().ok()?.pairs[index].table.as_ref()?;
            Some(Probe { table, rows, repeated })
        }))
    }

    /// Tells a driver when to call [`answer_revocation`](Self::answer_revocation).
    pub fn revocations(&self) -> Revocations {
        self.revocations.clone()
    }

    /// If memory is wanted back, gives up at least half of the tables and staged rows, by whole
    /// partitions. Otherwise it does nothing. Fails as a push does.
    pub fn answer_revocation(&mut self) -> Result<()> {
        self.unless_over(State::answer_revocation)
    }

    fn unless_over<R: Default>(
        &mut self,
        step: impl FnOnce(&mut State<B, T>) -> Result<R>,
    ) -> Result<R> {
        if self.is_over { Ok(R::default()) } else { attempt(&mut self.state, step) }
    }
}

impl<B: Batch, T> State<B, T> {
    fn tables(&self) -> usize {
        self.pairs.iter().map(Pair::table_bytes).sum()
    }

    /// Works on the side that is being pushed.
    fn deal(&mut self, work: impl FnOnce(&mut Dealer<B>) -> Result<()>) -> Result<()> {
        let (side, bytes) =
            (if self.phase == Phase::Building { BUILD } else { PROBE }, self.tables());
        let pairs = self.pairs.iter_mut().map(|pair| (&mut pair.sides[side], &mut pair.table));
        let (spools, mut tables): (Vec<_>, Vec<_>) = pairs.unzip();
        let mut drop_tables = || tables.iter_mut().for_each(|table| **table = None);
        let mut dealer =
            Dealer::new(spools.into_iter(), &self.schemas[side], &mut self.room, bytes);
        dealer.drop_tables = Some(&mut drop_tables);
        work(&mut dealer)
    }

    fn enter(&mut self, phase: Phase) -> Result<()> {
        if self.phase < phase {
            self.deal(|dealer| dealer.seal_down_to(0))?;
            self.phase = phase;
        }
        Ok(())
    }

    /// Charges for what is held, and for `more` bytes of tables.
    fn try_hold(&mut self, more: usize) -> Result<bool> {
        let tables = self.tables() + more;
        let spools = self.pairs.iter().flat_map(|pair| &pair.sides);
        self.room.blocks = spools.clone().map(|spool| spool.run.blocks()).sum();
        if self.phase == Phase::Finishing {
            return self.room.try_hold(tables, 0);
        }
        self.room.try_hold(spools.map(|spool| spool.staged()).sum(), tables)
    }

    fn answer_revocation(&mut self) -> Result<()> {
        if !self.room.is_revoked()? {
            return Ok(());
        }
        self.try_hold(0)?;
        let keep = if self.room.surplus() == 0 { usize::MAX } else { self.tables() / 2 };
        while self.tables() > keep
            && let Some(largest) = self.pairs.iter_mut().max_by_key(|pair| pair.table_bytes())
        {
            largest.table = None;
            largest.setbacks += 1;
        }
        if self.phase < Phase::Finishing {
            self.deal(|dealer| dealer.give_back())?;
        }
        self.try_hold(0)?;
        self.room.grant().answer_revocation();
        Ok(())
    }

    /// Builds a pair's next table, if there is room.
    fn try_load(
        &mut self,
        index: usize,
        build: &mut impl FnMut(Vec<Hashed<B>>) -> Result<T>,
    ) -> Result<bool> {
        let pair = &self.pairs[index];
        let bytes = pair.wanted_bytes(&self.room, self.table_row_bytes);
        // A table that keeps being revoked costs more to build again than to make smaller.
        let worthwhile = pair.setbacks < 2 || self.room.always_allows(bytes);
        if !worthwhile || !self.try_hold(bytes)? {
            return Ok(false);
        }
        let pair = &mut self.pairs[index];
        pair.table = Some((build(pair.read_wanted(&self.schemas[BUILD])?)?, bytes));
        Ok(true)
    }

    /// While probe rows come, only partitions whose table has always had room are joined.
    fn next_resident(
        &mut self,
        build: &mut impl FnMut(Vec<Hashed<B>>) -> Result<T>,
    ) -> Result<Found<B>> {
        for index in 0..self.pairs.len() {
            let pair = &self.pairs[index];
            if pair.setbacks > 0 || pair.sides[PROBE].is_empty() {
                continue;
            }
            if pair.table.is_some() || self.try_load(index, build)? {
                let rows = self.pairs[index].next(&self.schemas[PROBE], &self.room)?;
                return Ok(rows.map(|rows| (index, rows)));
            }
            self.pairs[index].setbacks += 1;
        }
        self.try_hold(0).map(|_| None)
    }

    /// Afterwards the partitions are joined one at a time, beginning with those that have tables.
    fn next_left(
        &mut self,
        build: &mut impl FnMut(Vec<Hashed<B>>) -> Result<T>,
    ) -> Result<Found<B>> {
        loop {
            self.pairs.retain(|pair| !pair.sides[PROBE].is_empty());
            self.try_hold(0)?;
            let resident = self.pairs.iter().position(|pair| pair.table.is_some());
            let Some(index) = resident.or(self.pairs.len().checked_sub(1)) else { return Ok(None) };
            if resident.is_some() || self.try_load(index, build)? {
                if let Some(rows) = self.pairs[index].next(&self.schemas[PROBE], &self.room)? {
                    return Ok(Some((index, rows)));
                }
            } else if self.pairs[index].is_one_key() {
                self.pairs[index].halve();
            } else {
                let parts = self.pairs.remove(index).split(&self.schemas, &mut self.room)?;
                self.pairs.extend(parts);
            }
        }
    }
}

impl<B: Batch, T> fmt::Debug for HashJoin<B, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HashJoin").finish_non_exhaustive()
    }
}
