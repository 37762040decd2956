//! Rows divided among a fixed number of partitions.

use super::STAGED_BLOCKS;
use super::spool::{Dealer, Spool, check};
use crate::account::Account;
use crate::account::Revocations;
use crate::buffer::attempt::attempt;
use crate::buffer::batch::{Batch, Hashed};
use crate::buffer::room::{Needs, Room};
use crate::error::{Error, ErrorKind, Result};
use std::fmt;

/// Rows divided by their hashes. Each partition is first in, first out, and can be read at any time.
///
/// Partitions gather rows in revocable memory. When that is refused or revoked they turn their
/// rows into blocks one by one, the largest first, and blocks spill by themselves.
///
/// ```
/// use forebay::buffer::{Records, Shuffle};
///
/// # let store = forebay::Store::builder().build()?;
/// let mut shuffle = Shuffle::<Records>::new(store.account(), (), 2)?;
/// shuffle.push(&["ash", "birch", "cedar"].into_iter().collect(), &[7, 8, 9])?;
/// assert_eq!(shuffle.pop(1)?.unwrap().batch, ["ash", "cedar"].into_iter().collect());
/// # Ok::<(), forebay::Error>(())
/// ```
pub struct Shuffle<B: Batch> {
    state: Result<State<B>>,
    schema: B::Schema,
    partitions: usize,
    revocations: Revocations,
}

struct State<B: Batch> {
    spools: Vec<Spool<B>>,
    room: Room,
}

impl<B: Batch> Shuffle<B> {
    /// Opens a shuffle below `account`, and sets its minimum aside.
    ///
    /// Fails if there are no partitions, or no room for the minimum, which the error states.
    pub fn new(account: &Account, schema: B::Schema, partitions: usize) -> Result<Self> {
        if partitions == 0 {
            return Err(Error::new(ErrorKind::InvalidInput, "a shuffle needs a partition"));
        }
        let needs = Needs {
            overhead: B::overhead(&schema),
            staged_blocks: STAGED_BLOCKS,
            table_row_bytes: 0,
            fixed: partitions.saturating_mul(size_of::<(Spool<B>, [usize; 2])>()),
        };
        let mut room = Room::admit(account, "shuffle", needs)?;
        let revocations = room.grant().revocations();
        let spools = (0..partitions).map(|_| Spool::new(&room)).collect();
        Ok(Self { state: Ok(State { spools, room }), schema, partitions, revocations })
    }

    /// Copies each row to partition `hash % partitions`. May spill, and block on that.
    ///
    /// A batch of another schema, or without one hash for each row, is refused and changes
    /// nothing. Any other failure (a row too large, a full disk, an abort) frees all that the
    /// shuffle holds, and every later call repeats it.
    pub fn push(&mut self, batch: &B, hashes: &[u64]) -> Result<()> {
        check(batch, hashes, &self.schema)?;
        self.answer_revocation()?;
        let route = |hash| (hash % self.partitions as u64) as usize;
        attempt(&mut self.state, |state| state.dealer(&self.schema).deal(batch, hashes, route))
    }

    /// Takes a partition's oldest rows, at most a block of them, or `None` if it has none for now.
    /// The rows are a copy, and the caller's.
    ///
    /// Blocks on one read if they were spilled. Fails if there is no such partition, and
    /// otherwise as [`push`](Self::push) does.
    pub fn pop(&mut self, partition: usize) -> Result<Option<Hashed<B>>> {
        if partition >= self.partitions {
            let message = format!("a shuffle of {} has no partition {partition}", self.partitions);
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        self.answer_revocation()?;
        attempt(&mut self.state, |state| {
            let spool = &mut state.spools[partition];
            let sealed = spool.run.blocks() > 0;
            let rows = spool.pop(&self.schema)?;
            if sealed {
                state.room.blocks -= 1;
            } else if rows.is_some() {
                state.dealer(&self.schema).settle()?;
            }
            Ok(rows)
        })
    }

    /// Tells a driver when to call [`answer_revocation`](Self::answer_revocation).
    pub fn revocations(&self) -> Revocations {
        self.revocations.clone()
    }

    /// If memory is wanted back, gives up at least half of the staged rows, by whole partitions.
    /// Otherwise it does nothing. Fails as [`push`](Self::push) does.
    pub fn answer_revocation(&mut self) -> Result<()> {
        attempt(&mut self.state, |state| {
            if state.room.is_revoked()? {
                state.dealer(&self.schema).give_back()?;
                state.room.grant().answer_revocation();
            }
            Ok(())
        })
    }
}

impl<B: Batch> State<B> {
    fn dealer<'a>(&'a mut self, schema: &'a B::Schema) -> Dealer<'a, B> {
        Dealer::new(self.spools.iter_mut(), schema, &mut self.room, 0)
    }
}

impl<B: Batch> fmt::Debug for Shuffle<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shuffle").field("partitions", &self.partitions).finish_non_exhaustive()
    }
}
