//! The ledger's side of a reservation.
//!
//! A *holder* is one reservation's entry. Its bytes are unevictable, and count on its node's path
//! in the total, under its kind and under its tag. Every call here but `charge_holder` and
//! `refund_holder` is made for the reservation's owner, who has it by `&mut`.

use super::ledger::{Amount, Ledger, Levels, NodeId};
use super::revocable::RevocableListing;
use super::revocation::HolderRevocation;
use super::rules::{Cause, QueuedRequest, Shortfall};
use super::slack::{SLACK_STEP, Slack};
use super::waiters::Turn;
use crate::sync::{AtomicU64, Ordering::Relaxed, count_step};
use crossbeam_utils::CachePadded;
use std::sync::Arc;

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

/// Unique among the live reservations of one ledger.
pub(crate) type HolderId = usize;

/// What a reservation and the ledger share, so that the reservation can use it with no lock.
#[derive(Default)]
pub(crate) struct HolderSignals {
    pub slack: Slack,
    /// Not zero while a revocation is requested. It carries no data, so it is relaxed.
    revoked: AtomicU64,
}

impl HolderSignals {
    #[inline]
    pub fn is_revoked(&self) -> bool {
        self.revoked.load(Relaxed) != 0
    }

    pub(super) fn set_revoked(&self, is_revoked: bool) {
        self.revoked.store(is_revoked.into(), Relaxed);
    }
}

pub(super) struct Holder {
    pub node: NodeId,
    pub kind: Kind,
    pub tag: Arc<str>,
    /// What it holds, and its slack.
    pub charged: usize,
    /// The sequence number at which it last began to hold anything.
    pub holding_since: u64,
    /// On a cache line of its own, so that reservations on different threads do not slow each other.
    pub signals: Arc<CachePadded<HolderSignals>>,
    pub revocation: HolderRevocation,
    pub revocable_listing: Option<RevocableListing>,
}

impl Ledger {
    pub fn add_holder(
        &mut self,
        node: NodeId,
        kind: Kind,
        tag: Arc<str>,
        signals: Arc<CachePadded<HolderSignals>>,
    ) -> HolderId {
        let holder = self.holders.insert(Holder {
            node,
            kind,
            tag,
            charged: 0,
            holding_since: 0,
            signals,
            revocation: HolderRevocation::default(),
            revocable_listing: None,
        });
        self.holders_by_node.insert((node, holder));
        holder
    }

    /// Refunds all that it holds.
    pub fn remove_holder(&mut self, holder: HolderId) {
        self.shrink(holder, usize::MAX);
        self.unlist_revocable(holder);
        let node = self.holders.remove(holder).node;
        self.holders_by_node.remove(&(node, holder));
    }

    /// The holders of this very node.
    pub(super) fn holders_of(&self, node: NodeId) -> impl Iterator<Item = &Holder> {
        let ids = self.holders_by_node.range((node, 0)..=(node, HolderId::MAX));
        ids.inspect(|_| count_step()).map(|&(_, holder)| &self.holders[holder])
    }

    pub fn kind_of(&self, holder: HolderId) -> Kind {
        self.holders[holder].kind
    }

    pub(super) fn try_grow(
        &mut self,
        holder: HolderId,
        bytes: usize,
        turn: Option<Turn>,
    ) -> Result<(), Shortfall> {
        self.close_slack(holder);
        let Holder { node, charged, .. } = self.holders[holder];
        // One that grows again, and by little, will probably go on doing so.
        let slack = if charged > 0 && bytes < SLACK_STEP { SLACK_STEP } else { 0 };
        let request = QueuedRequest { holder: Some(holder), turn };
        let outcome = self.check_with_slack(node, Amount::unevictable(bytes), Some(request));
        if let Err(mut shortfall) = outcome {
            // A full cache gives up room for the slack too, so that the next grows need no lock.
            if shortfall.cause == Cause::Evictable && self.may_open_slack(holder) {
                shortfall.bytes += slack;
            }
            return Err(shortfall);
        }
        self.grow(holder, bytes);
        self.open_slack(holder, slack);
        Ok(())
    }

    /// Grows a holder whose slack is closed, whatever the limits say.
    pub(super) fn grow(&mut self, holder: HolderId, bytes: usize) {
        if self.holders[holder].charged == 0 {
            self.holders[holder].holding_since = self.next_sequence_number();
        }
        self.charge_holder(holder, bytes);
        let Holder { node, kind, charged, ref signals, .. } = self.holders[holder];
        signals.slack.set_held(charged);
        self.revoke_past_marks(node);
        if kind == Kind::Revocable {
            self.wake_to_revoke(node);
        }
    }

    /// Refunds `bytes`, or all if it holds fewer.
    pub fn shrink(&mut self, holder: HolderId, bytes: usize) {
        self.close_slack(holder);
        self.refund_holder(holder, bytes.min(self.holders[holder].charged));
        let Holder { charged, ref signals, .. } = self.holders[holder];
        signals.slack.set_held(charged);
        if charged == 0 {
            self.answer_revocation(holder);
        }
        self.open_slack(holder, 0);
    }

    /// Moves the bytes to another kind, if that kind's limits allow it. The total is unchanged.
    pub fn convert(&mut self, holder: HolderId, kind: Kind) -> Result<(), Shortfall> {
        if self.holders[holder].kind == kind {
            return Ok(());
        }
        self.reclaim_slack();
        let Holder { node, charged, .. } = self.holders[holder];
        self.check_kind(node, kind, charged)?;
        self.shift_kind_and_tag(holder, -(charged as isize));
        self.holders[holder].kind = kind;
        self.shift_kind_and_tag(holder, charged as isize);
        self.answer_revocation(holder);
        // The old kind has more room now, and the new one may be revocable.
        self.wake_for_room(node);
        self.wake_to_revoke(node);
        self.revoke_past_marks(node);
        Ok(())
    }

    pub(super) fn charge_holder(&mut self, holder: HolderId, bytes: usize) {
        self.shift_kind_and_tag(holder, bytes as isize);
        self.charge(self.holders[holder].node, Levels::All, Amount::unevictable(bytes));
    }

    pub(super) fn refund_holder(&mut self, holder: HolderId, bytes: usize) {
        self.shift_kind_and_tag(holder, -(bytes as isize));
        self.refund(self.holders[holder].node, Levels::All, Amount::unevictable(bytes));
    }

    /// Moves a holder's own count, and those of its kind and tag on its path, but not the totals.
    fn shift_kind_and_tag(&mut self, id: HolderId, change: isize) {
        let holder = &mut self.holders[id];
        holder.charged = holder.charged.strict_add_signed(change);
        if holder.kind == Kind::Revocable {
            self.revocable.note_change(id);
        }
        let mut next = Some(holder.node);
        while let Some(node) = next.map(|id| &mut self.nodes[id]) {
            if let Some(gauge) = node.gauge_of_kind(holder.kind) {
                gauge.used = gauge.used.strict_add_signed(change);
            }
            if let Some((_, gauge)) = node.tags.iter_mut().find(|(tag, _)| *tag == holder.tag) {
                gauge.used = gauge.used.strict_add_signed(change);
            }
            next = node.parent;
        }
    }
}
