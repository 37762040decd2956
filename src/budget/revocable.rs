//! The ordered sets in which revocation finds its holders. Its rules are in `revocation`.
//!
//! Each holder of revocable memory is listed under every node on its path, according to its
//! [`Standing`]. So whom to ask next below a node, and what has been asked already, each take one
//! lookup however many holders there are.
//!
//! A grow or a shrink only marks its holder as changed, since most of the time nobody is revoking.
//! [`Ledger::update_revocable_holders`] brings the sets up to date before they are read.

use super::holders::{HolderId, Kind};
use super::ledger::{Ledger, Node, NodeId, ROOT};
use super::revocation::{GRACE, RevocationOrder, RevocationOutlook};
use crate::sync::count_step;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

#[derive(Default)]
pub(super) struct RevocableHolders {
    changed: BTreeSet<HolderId>,
    /// The nodes with a prepaid amount whose [surplus](Node::surplus) may have moved, and what it was.
    changed_surpluses: BTreeMap<NodeId, usize>,
    /// (Own node, bytes charged, holder), to find those whose gain a node's surplus caps.
    by_size: BTreeSet<(NodeId, usize, HolderId)>,
    /// (Node on the path, order, holder), for those that can be asked.
    askable: BTreeSet<(NodeId, AskingOrder, HolderId)>,
    /// The requests that are open, by when they were made.
    asked: BTreeSet<TimeKey>,
    /// The graces that are running, by when they end.
    graces: BTreeSet<TimeKey>,
}

/// (Node on the path, time, holder). The time is `None` only in the bounds of a search, since there
/// is no earliest `Instant`.
type TimeKey = (NodeId, Option<Instant>, HolderId);

/// The gain, or 0 if the oldest is asked first, and then since when the holder has held anything.
type AskingOrder = (Reverse<usize>, u64);

/// How one holder is listed.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct RevocableListing {
    charged: usize,
    /// What its answer could free for others.
    gain: usize,
    standing: Standing,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    /// All that it holds is within what its account has prepaid.
    NothingToGain,
    Askable(AskingOrder),
    /// Its answer is counted on until its grace ends.
    Asked {
        at: Instant,
        is_in_grace: bool,
    },
    /// It gave nothing when it last answered, and is left alone for a grace.
    Declined {
        at: Instant,
    },
}

impl Node {
    /// What it uses beyond its prepaid amount. Giving back more than this would help nobody else.
    fn surplus(&self) -> usize {
        self.used.saturating_sub(self.prepaid)
    }
}

impl RevocableHolders {
    /// For any change to a revocable holder's bytes, kind or request.
    #[inline]
    pub fn note_change(&mut self, holder: HolderId) {
        self.changed.insert(holder);
    }

    /// To be called before a change to the prepaid amount of a node, or to the use of one that has any.
    #[inline]
    pub fn note_surplus_before_change(&mut self, id: NodeId, node: &Node) {
        if node.revocable.used > 0 {
            self.changed_surpluses.entry(id).or_insert(node.surplus());
        }
    }
}

impl Ledger {
    /// Takes account of the changes since the last call, and of the graces that have ended by `now`.
    pub(super) fn update_revocable_holders(&mut self, now: Instant) {
        while let Some(holder) = self.revocable.changed.pop_first() {
            self.relist_revocable(holder, now);
        }
        while let Some((id, before)) = self.revocable.changed_surpluses.pop_first() {
            let surplus = self.nodes.get(id).map(Node::surplus);
            let Some(surplus) = surplus.filter(|&surplus| surplus != before) else { continue };
            let capped = (id, surplus.min(before), 0)..=(id, usize::MAX, HolderId::MAX);
            for (.., holder) in Vec::from_iter(self.revocable.by_size.range(capped).copied()) {
                self.relist_revocable(holder, now);
            }
        }
        // The root has the lowest id, and every grace is listed under it.
        while let Some(&(ROOT, Some(end), holder)) = self.revocable.graces.first()
            && end <= now
        {
            self.relist_revocable(holder, now);
        }
    }

    /// The holder below `top` whose turn it is to be asked, and what its answer could free.
    pub(super) fn next_to_ask(&self, top: NodeId) -> Option<(HolderId, usize)> {
        let first = self.revocable.askable.range((top, (Reverse(usize::MAX), 0), 0)..).next();
        let &(.., holder) = first.filter(|&&(node, ..)| node == top)?;
        Some((holder, self.holders[holder].revocable_listing?.gain))
    }

    /// What can be hoped for from the requests that have been made below `top`.
    pub(super) fn revocation_outlook(&self, top: NodeId) -> RevocationOutlook {
        let RevocableHolders { asked, graces, .. } = &self.revocable;
        RevocationOutlook {
            last_asked_at: times_under(asked, top).next_back(),
            ask_again_at: times_under(graces, top).next(),
        }
    }

    /// Takes a holder that is about to be removed out of every set.
    pub(super) fn unlist_revocable(&mut self, holder: HolderId) {
        self.revocable.changed.remove(&holder);
        self.replace_listing(holder, None);
    }

    fn relist_revocable(&mut self, id: HolderId, now: Instant) {
        count_step();
        let holder = &self.holders[id];
        let gain = holder.charged.min(self.nodes[holder.node].surplus());
        let standing = match (holder.revocation.asked_at(), holder.revocation.declined_at) {
            _ if gain == 0 => Standing::NothingToGain,
            (Some(at), _) => Standing::Asked { at, is_in_grace: now < at + GRACE },
            (None, Some(at)) if now < at + GRACE => Standing::Declined { at },
            (None, _) => Standing::Askable(match self.policy.order {
                RevocationOrder::Largest => (Reverse(gain), holder.holding_since),
                RevocationOrder::Oldest => (Reverse(0), holder.holding_since),
            }),
        };
        let listing = RevocableListing { charged: holder.charged, gain, standing };
        let is_listed = holder.kind == Kind::Revocable && holder.charged > 0;
        self.replace_listing(id, is_listed.then_some(listing));
    }

    fn replace_listing(&mut self, id: HolderId, new: Option<RevocableListing>) {
        let old = std::mem::replace(&mut self.holders[id].revocable_listing, new);
        if old != new {
            old.into_iter().for_each(|old| self.set_listed(id, old, false));
            new.into_iter().for_each(|new| self.set_listed(id, new, true));
        }
    }

    fn set_listed(&mut self, holder: HolderId, listing: RevocableListing, is_listed: bool) {
        let RevocableHolders { by_size, askable, asked, graces, .. } = &mut self.revocable;
        let own_node = self.holders[holder].node;
        set_member(by_size, (own_node, listing.charged, holder), is_listed);
        let gain = if is_listed { listing.gain as isize } else { -(listing.gain as isize) };
        let mut next = Some(own_node);
        while let Some(id) = next {
            let node = &mut self.nodes[id];
            match listing.standing {
                Standing::NothingToGain => {}
                Standing::Askable(order) => set_member(askable, (id, order, holder), is_listed),
                Standing::Asked { at, is_in_grace } => {
                    set_member(asked, (id, Some(at), holder), is_listed);
                    if is_in_grace {
                        set_member(graces, (id, Some(at + GRACE), holder), is_listed);
                        // Other holders may still be counted with old figures, so the sum may
                        // overflow until the update ends.
                        node.expected_from_revocation =
                            node.expected_from_revocation.wrapping_add_signed(gain);
                    }
                }
                Standing::Declined { at } => {
                    set_member(graces, (id, Some(at + GRACE), holder), is_listed)
                }
            }
            next = node.parent;
        }
    }
}

fn set_member<T: Ord>(set: &mut BTreeSet<T>, item: T, is_member: bool) {
    let has_changed = if is_member { set.insert(item) } else { set.remove(&item) };
    debug_assert!(has_changed, "a holder is listed once");
}

/// The times in one of the sets that are listed under `node`, from the earliest.
fn times_under(set: &BTreeSet<TimeKey>, node: NodeId) -> impl DoubleEndedIterator<Item = Instant> {
    set.range((node, None, 0)..(node + 1, None, 0)).filter_map(|&(_, time, _)| time)
}
