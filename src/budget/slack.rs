//! A reservation's slack: the way to grow and shrink with no lock.
//!
//! *Slack* is bytes that the ledger has charged to a reservation, but that it does not hold. A
//! small grow takes from it and a small shrink adds to it, each with one compare-and-swap on a word
//! that belongs to that reservation alone. The ledger does not see either.
//!
//! The ledger can *close* the slack at any time, under its lock, and so takes back whatever is in it.
//! Every grow and shrink then goes to the ledger, until the reservation opens it again.
//!
//! - All slack is closed before a request is refused or waits. So slack never fails anyone, and
//!   while anyone waits, each shrink that could help goes to the ledger and wakes them.
//! - Slack is not closed merely because chunks must be evicted. A full cache is the normal state,
//!   and it evicts on every miss.
//!
//! The words carry no data, and a change that matters to anyone else is made or followed up under
//! the lock, so all their operations are relaxed.

use super::holders::HolderId;
use super::ledger::{Amount, Ledger, ROOT};
use super::rules::{Cause, QueuedRequest, Shortfall};
use crate::sync::{AtomicU64, Ordering::Relaxed};
use std::sync::atomic::AtomicUsize;

/// The most slack that one reservation keeps.
pub(super) const MAX_SLACK: usize = 64 << 10;
/// The slack that a reservation is given at once when it grows in small steps.
pub(super) const SLACK_STEP: usize = MAX_SLACK / 2;
/// Slack opens only while this much is left under each limit, were every chunk evicted. Nearer to a
/// limit it would soon be closed again.
const AMPLE_ROOM: usize = 16 * MAX_SLACK;
/// Chunks are evicted to spare the slack only while all of it is within this share of the limit.
const MAX_SPARED_SHARE: usize = 16;

/// The low half of the word is the slack. Above it is the most that the slack may become.
const SLACK_MASK: u64 = u32::MAX as u64;
const CAPACITY_SHIFT: u32 = 32;
const OPEN: u64 = 1 << 63;

#[derive(Default)]
pub(crate) struct Slack {
    word: AtomicU64,
    /// The bytes held plus the slack in the word. Closing leaves the slack in the word, so that
    /// only the reservation's owner ever has to change this.
    total: AtomicUsize,
}

impl Slack {
    /// What the reservation holds. On another thread than its owner's, this may be out of date.
    #[inline]
    pub fn held_bytes(&self) -> usize {
        self.total.load(Relaxed).saturating_sub((self.word.load(Relaxed) & SLACK_MASK) as usize)
    }

    /// Holds `bytes` more, if the slack is open and has that many.
    #[inline]
    pub fn try_take(&self, bytes: usize) -> bool {
        let bytes = bytes as u64;
        let take = |word| (word & OPEN != 0 && word & SLACK_MASK >= bytes).then(|| word - bytes);
        self.word.fetch_update(Relaxed, Relaxed, take).is_ok()
    }

    /// Holds `bytes` fewer, if the slack is open and has room for them.
    #[inline]
    pub fn try_give(&self, bytes: usize) -> bool {
        let bytes = bytes as u64;
        let give = |word: u64| {
            let room = ((word & !OPEN) >> CAPACITY_SHIFT) - (word & SLACK_MASK);
            (word & OPEN != 0 && room >= bytes).then(|| word + bytes)
        };
        self.word.fetch_update(Relaxed, Relaxed, give).is_ok()
    }

    /// Returns the slack that it had.
    fn close(&self) -> usize {
        (self.word.fetch_and(!OPEN, Relaxed) & SLACK_MASK) as usize
    }

    /// Records what the reservation holds, while the slack is closed.
    pub(super) fn set_held(&self, bytes: usize) {
        self.total.store(bytes, Relaxed);
        self.word.store(0, Relaxed);
    }

    fn open(&self, total: usize, slack: usize) {
        // No more can be given back than is charged.
        let capacity = total.min(MAX_SLACK) as u64;
        self.total.store(total, Relaxed);
        self.word.store(OPEN | capacity << CAPACITY_SHIFT | slack as u64, Relaxed);
    }
}

impl Ledger {
    /// Closes every reservation's slack, and says whether any was open.
    pub fn reclaim_slack(&mut self) -> bool {
        let was_any_open = !self.holders_with_slack.is_empty();
        while let Some(&holder) = self.holders_with_slack.first() {
            self.close_slack(holder);
        }
        was_any_open
    }

    /// Afterwards the holder is charged exactly what it holds.
    pub(super) fn close_slack(&mut self, holder: HolderId) {
        if self.holders_with_slack.remove(&holder) {
            let slack = self.holders[holder].signals.slack.close();
            self.refund_holder(holder, slack);
        }
    }

    /// Whether a shortfall is better made up by evicting chunks than by closing the slack.
    pub(super) fn should_spare_slack(&self, shortfall: Shortfall) -> bool {
        let most_slack = self.holders_with_slack.len() * MAX_SLACK;
        shortfall.cause == Cause::Evictable
            && most_slack <= self.nodes[shortfall.node].limit / MAX_SPARED_SHARE
    }

    pub(super) fn may_open_slack(&self, holder: HolderId) -> bool {
        let node = self.holders[holder].node;
        let root = &self.nodes[ROOT];
        let ample = Amount { used: 0, unevictable: AMPLE_ROOM };
        let request = QueuedRequest { holder: Some(holder), turn: None };
        // A holder that has been asked for memory must come to the ledger, to be heard to answer.
        !self.holders[holder].revocation.is_open()
            && root.used <= root.limit
            && !self.path(node).any(|(id, _)| self.waiters.is_any_blocked_at(id))
            && self.check(node, ample, Some(request)).is_ok()
    }

    /// Opens a holder's closed slack if it may, with as much of `bytes` in it as is free.
    pub(super) fn open_slack(&mut self, holder: HolderId, bytes: usize) {
        if self.holders[holder].charged == 0 || !self.may_open_slack(holder) {
            return;
        }
        let node = self.holders[holder].node;
        let slack = match self.check(node, Amount::evictable(bytes), None) {
            Ok(()) => bytes,
            // A limit further up may lack even more, so what is left is checked again.
            Err(shortfall) => Some(bytes.saturating_sub(shortfall.bytes))
                .filter(|&left| self.check(node, Amount::evictable(left), None).is_ok())
                .unwrap_or(0),
        };
        self.charge_holder(holder, slack);
        self.holders[holder].signals.slack.open(self.holders[holder].charged, slack);
        self.holders_with_slack.insert(holder);
    }
}
