//! The ledger's side of a reservation.
//!
//! A holder keeps a little *slack*: bytes that are charged but not held. Grows and shrinks within
//! it touch only the holder's own word. Whoever is about to be refused, or to wait, first reclaims
//! all slack, and that closes it. A holder whose slack is closed must take the ledger's lock to
//! shrink, and so wakes the waiters. It reopens only when nobody waits.

use super::ledger::Budget;
use super::revocation::Request;
use super::tree::{Asker, Demand, Room, Shortfall, Tree};
use crate::sync::{AtomicU64, Ordering::Relaxed};
use crossbeam_utils::CachePadded;
use std::sync::Arc;

/// The most slack that one holder keeps.
const MAX_SLACK: usize = 64 << 10;

/// What a reservation's memory is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// A query's data, which it cannot give back: a hash table that is being probed.
    User,
    /// The engine's own buffers. Chunks count as this too. Only the total limit applies.
    System,
    /// What its holder can spill when it is asked to.
    Revocable,
}

/// The words that a holder reads without the lock. They carry no data, and every change that
/// matters to anyone else is made or followed up under the lock, so they are relaxed.
#[derive(Default)]
pub(super) struct Words {
    /// 0 when closed, and otherwise one more than the slack.
    slack: AtomicU64,
    /// 1 while a revocation is requested.
    pub revoke: AtomicU64,
}

pub(super) struct Holder {
    pub node: usize,
    pub kind: Kind,
    pub tag: Arc<str>,
    /// With the slack.
    pub charged: usize,
    /// The turn at which it last began to hold anything.
    pub since: u64,
    pub words: Arc<CachePadded<Words>>,
    pub request: Request,
}

impl Tree {
    pub fn reclaim_slack(&mut self) {
        while let Some(holder) = self.slacking.first().copied() {
            self.close_slack(holder);
        }
    }

    pub fn close_slack(&mut self, holder: usize) {
        if self.slacking.remove(&holder) {
            let word = self.holders[holder].words.slack.swap(0, Relaxed);
            self.add_held(holder, 1 - word as isize);
        }
    }

    /// Opens a holder's closed slack, with `bytes` in it if those are easily spared.
    fn open_slack(&mut self, holder: usize, bytes: usize) {
        let Holder { node, ref request, .. } = self.holders[holder];
        let ample = Demand { used: 16 * MAX_SLACK, firm: 16 * MAX_SLACK };
        if self.waiters.is_empty()
            && !request.is_open()
            && self.check(node, ample, Some(Asker { holder: Some(holder), turn: u64::MAX })).is_ok()
        {
            self.add_held(holder, bytes as isize);
            self.holders[holder].words.slack.store(bytes as u64 + 1, Relaxed);
            self.slacking.insert(holder);
        }
    }

    fn grow_held(&mut self, holder: usize, bytes: usize) {
        if self.holders[holder].charged == 0 {
            self.last_turn += 1;
            self.holders[holder].since = self.last_turn;
        }
        self.add_held(holder, bytes as isize);
        self.watch_marks(self.holders[holder].node);
    }
}

/// Bytes of one kind and tag on one node, refunded on drop.
pub(crate) struct Holding {
    pub(super) budget: Budget,
    pub(super) id: usize,
    pub(super) words: Arc<CachePadded<Words>>,
    bytes: usize,
}

impl Holding {
    pub fn new(budget: &Budget, kind: Kind, tag: &str) -> Self {
        let words = Arc::<CachePadded<Words>>::default();
        let holder = Holder {
            node: budget.id(),
            kind,
            tag: tag.into(),
            charged: 0,
            since: 0,
            words: words.clone(),
            request: Request::default(),
        };
        let id = budget.lock().holders.insert(holder);
        Self { budget: budget.clone(), id, words, bytes: 0 }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn kind(&self) -> Kind {
        self.budget.lock().holders[self.id].kind
    }

    #[inline]
    pub fn grow_within_slack(&mut self, bytes: usize) -> bool {
        let take = |word: u64| (word > bytes as u64).then(|| word - bytes as u64);
        let taken = self.words.slack.fetch_update(Relaxed, Relaxed, take).is_ok();
        self.bytes += if taken { bytes } else { 0 };
        taken
    }

    /// Grows if the ledger allows that to a request with this `turn`.
    pub fn try_grow(&mut self, bytes: usize, turn: u64) -> Result<Room, Shortfall> {
        let room = self.budget.change(|tree| {
            tree.close_slack(self.id);
            let asker = Asker { holder: Some(self.id), turn };
            tree.allow(self.budget.id(), Demand { used: bytes, firm: bytes }, Some(asker))?;
            tree.grow_held(self.id, bytes);
            // One that grows again, and in a small step, will probably go on doing so.
            tree.open_slack(
                self.id,
                if self.bytes > 0 && bytes < MAX_SLACK / 2 { MAX_SLACK / 2 } else { 0 },
            );
            Ok(tree.room(self.budget.id()))
        })?;
        self.bytes += bytes;
        Ok(room)
    }

    /// Grows whatever the limits say, up to what a counter can hold.
    pub fn force_grow(&mut self, bytes: usize) -> Room {
        self.budget.change(|tree| {
            tree.reclaim_slack();
            let bytes = tree.forcible(bytes);
            self.bytes += bytes;
            tree.grow_held(self.id, bytes);
            tree.room(self.budget.id())
        })
    }

    #[inline]
    pub fn shrink(&mut self, bytes: usize) {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        let give = |word: u64| {
            Some(word + bytes as u64).filter(|&new| word > 0 && new <= MAX_SLACK as u64 + 1)
        };
        if self.words.slack.fetch_update(Relaxed, Relaxed, give).is_err() {
            self.refund(bytes);
        }
    }

    #[cold]
    fn refund(&self, bytes: usize) {
        self.budget.change(|tree| {
            tree.close_slack(self.id);
            tree.add_held(self.id, -(bytes as isize));
            if self.bytes == 0 {
                tree.answer(self.id);
            }
            tree.open_slack(self.id, 0);
            tree.wake_waiters();
        });
    }

    /// Moves the bytes to another kind, if that kind's limits allow it. The total is unchanged.
    pub fn convert(&mut self, kind: Kind) -> Result<(), Shortfall> {
        self.budget.change(|tree| {
            tree.reclaim_slack();
            let (old, bytes) = (tree.holders[self.id].kind, self.bytes as isize);
            let outcome =
                tree.check_kind(self.budget.id(), kind, if kind == old { 0 } else { self.bytes });
            if outcome.is_ok() && kind != old {
                tree.add_held(self.id, -bytes);
                tree.holders[self.id].kind = kind;
                tree.add_held(self.id, bytes);
                tree.answer(self.id);
                tree.wake_waiters();
                tree.watch_marks(self.budget.id());
            }
            outcome
        })
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        // The holder has wakers, which are the caller's code, so it drops outside the lock.
        let _holder = self.budget.change(|tree| {
            tree.close_slack(self.id);
            tree.add_held(self.id, -(self.bytes as isize));
            tree.answer(self.id);
            tree.wake_waiters();
            tree.holders.remove(self.id)
        });
    }
}
