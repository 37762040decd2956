//! The counters, and the rules that a request must pass.
//!
//! Each node counts two things. `used` is every byte. `firm` leaves out chunks that can be
//! evicted, so a request that `firm` refuses is one that eviction cannot help. A guarantee is a
//! floor under what a node passes up to its parent: a *minimum* under `firm`, which leaves the
//! memory to chunks until it is wanted, and a *prepaid* amount under `used` too, which does not.

use super::abort::AbortListener;
use super::charge::Span;
use super::holding::{Holder, Kind};
use super::revocation::RevocationPolicy;
use super::waiting::Waiter;
use slab::Slab;
use std::collections::{BTreeMap, BTreeSet};
use std::{sync::Arc, task::Waker};

/// The root's id.
pub(super) const ROOT: usize = 0;
/// The value of a limit that is not set.
pub(super) const UNLIMITED: usize = usize::MAX;

/// A count of the reservations of one kind or tag, with its limit.
#[derive(Clone, Copy)]
pub(super) struct Gauge {
    pub used: usize,
    pub limit: usize,
}

/// Every count includes the descendants.
pub(super) struct Node {
    pub name: Box<str>,
    pub parent: Option<usize>,
    pub limit: usize,
    pub used: usize,
    pub peak: usize,
    pub firm: usize,
    /// At least `prepaid`.
    pub minimum: usize,
    pub prepaid: usize,
    pub user: Gauge,
    pub revocable: Gauge,
    /// Only the tags that have a limit here.
    pub tags: Vec<(Arc<str>, Gauge)>,
    pub aborted: Option<Arc<str>>,
}

impl Node {
    pub fn new(name: &str, parent: Option<usize>, limit: usize) -> Self {
        let open = Gauge { used: 0, limit: UNLIMITED };
        Self {
            name: name.into(),
            parent,
            limit,
            used: 0,
            peak: 0,
            firm: 0,
            minimum: 0,
            prepaid: 0,
            user: open,
            revocable: open,
            tags: Vec::new(),
            aborted: None,
        }
    }

    fn room(&self) -> usize {
        self.limit.saturating_sub(self.used)
    }

    pub fn kind_mut(&mut self, kind: Kind) -> Option<&mut Gauge> {
        match kind {
            Kind::User => Some(&mut self.user),
            Kind::Revocable => Some(&mut self.revocable),
            Kind::System => None,
        }
    }

    fn kind(&self, kind: Kind) -> Option<(Gauge, Cause)> {
        match kind {
            Kind::User => Some((self.user, Cause::User)),
            Kind::Revocable => Some((self.revocable, Cause::Revocable)),
            Kind::System => None,
        }
    }

    /// The gauges that a holder counts on, each with the cause that it refuses for.
    pub fn gauges(&self, holder: &Holder) -> impl Iterator<Item = (Gauge, Cause)> {
        let tag = self.tags.iter().position(|(tag, _)| *tag == holder.tag);
        self.kind(holder.kind).into_iter().chain(tag.map(|at| (self.tags[at].1, Cause::Tag(at))))
    }
}

/// What is left under the limits on one node's path.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    /// Under the store's limit.
    pub root: usize,
    /// Under the limits below the root.
    pub own: usize,
    /// The tightest limit itself.
    pub limit: usize,
}

/// Which rule refused a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cause {
    /// The total, where evicting chunks would help.
    Chunks,
    /// The total, where it would not.
    Firm,
    User,
    Revocable,
    /// With the tag's place in the node's list.
    Tag(usize),
    Aborted,
}

/// Why a request was refused.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shortfall {
    /// The deepest node whose limit is in the way.
    pub node: usize,
    /// What must be freed below it.
    pub bytes: usize,
    pub cause: Cause,
}

/// What a request adds to a node's two counts.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub used: usize,
    pub firm: usize,
}

/// Who a reservation's request is from, and its turn among those that wait.
#[derive(Clone, Copy)]
pub(super) struct Asker {
    pub holder: Option<usize>,
    pub turn: u64,
}

pub(super) struct Tree {
    pub nodes: Slab<Node>,
    pub holders: Slab<Holder>,
    /// The holders whose slack is open.
    pub slacking: BTreeSet<usize>,
    /// By turn.
    pub waiters: BTreeMap<u64, Waiter>,
    pub abort_listeners: Slab<AbortListener>,
    /// Orders waiters and holders by age.
    pub last_turn: u64,
    /// Nodes whose minimum is lent to chunks.
    pub lenders: usize,
    pub policy: RevocationPolicy,
    /// To be woken once the lock is released.
    pub wakeups: Vec<Waker>,
}

/// Moves a counter, and returns how far that moves the larger of it and `floor`.
#[inline]
fn shift(counter: &mut usize, by: isize, floor: usize) -> isize {
    let before = floor.max(*counter);
    *counter = counter.strict_add_signed(by);
    floor.max(*counter) as isize - before as isize
}

/// How much of `more` a floor does not absorb.
#[inline]
fn above(floor: usize, counter: usize, more: usize) -> usize {
    more.saturating_sub(floor.saturating_sub(counter))
}

/// How far `more` takes `counter` past `limit`, if there is any more.
#[inline]
fn excess(counter: usize, more: usize, limit: usize) -> Option<usize> {
    let limit = limit.min(isize::MAX as usize);
    counter.saturating_add(more).checked_sub(limit).filter(|&over| over > 0 && more > 0)
}

impl Tree {
    pub fn new(limit: usize, policy: RevocationPolicy) -> Self {
        Self {
            nodes: Slab::from_iter([(ROOT, Node::new("store", None, limit))]),
            holders: Slab::new(),
            slacking: BTreeSet::new(),
            waiters: BTreeMap::new(),
            abort_listeners: Slab::new(),
            last_turn: 0,
            lenders: 0,
            policy,
            wakeups: Vec::new(),
        }
    }

    /// A node and its ancestors, ending with the root.
    #[inline]
    pub fn path(&self, id: usize) -> impl Iterator<Item = (usize, &Node)> {
        std::iter::successors(Some(id), |&id| self.nodes[id].parent).map(|id| (id, &self.nodes[id]))
    }

    pub fn is_within(&self, id: usize, top: usize) -> bool {
        top == ROOT || self.path(id).any(|(id, _)| id == top)
    }

    #[inline]
    pub fn add(&mut self, id: usize, span: Span, mut used: isize, mut firm: isize) {
        let mut next = Some(if span == Span::Root { ROOT } else { id });
        while let Some(id) = next.filter(|&id| id != ROOT || span != Span::BelowRoot) {
            let node = &mut self.nodes[id];
            used = shift(&mut node.used, used, node.prepaid);
            firm = shift(&mut node.firm, firm, node.minimum);
            node.peak = node.peak.max(node.used);
            next = node.parent;
        }
    }

    /// Moves a holder's charge, on its kind and tag too.
    pub fn add_held(&mut self, holder: usize, bytes: isize) {
        let Holder { node, kind, ref tag, ref mut charged, .. } = self.holders[holder];
        shift(charged, bytes, 0);
        let mut next = Some(node);
        while let Some(node) = next.map(|id| &mut self.nodes[id]) {
            node.kind_mut(kind).map(|gauge| shift(&mut gauge.used, bytes, 0));
            node.tags
                .iter_mut()
                .find(|(name, _)| name == tag)
                .map(|(_, gauge)| shift(&mut gauge.used, bytes, 0));
            next = node.parent;
        }
        self.add(node, Span::Path, bytes, bytes);
    }

    /// Whether every limit on the path allows a demand. Slack is reclaimed before a refusal.
    #[inline]
    pub fn allow(
        &mut self,
        id: usize,
        demand: Demand,
        asker: Option<Asker>,
    ) -> Result<(), Shortfall> {
        self.check(id, demand, asker).or_else(|_| {
            self.reclaim_slack();
            self.check(id, demand, asker)
        })
    }

    /// An `asker` is also held to aborts and its gauges, and leaves room for earlier waiters.
    #[inline]
    pub fn check(&self, id: usize, demand: Demand, asker: Option<Asker>) -> Result<(), Shortfall> {
        let Demand { mut used, mut firm } = demand;
        let mut evictable = None;
        for (id, node) in self.path(id) {
            let short = |bytes, cause| Shortfall { node: id, bytes, cause };
            if let Some(asker) = asker {
                self.check_asker(id, node, asker, firm)
                    .map_err(|(bytes, cause)| short(bytes, cause))?;
            } else if let Some(bytes) = excess(node.firm, firm, node.limit) {
                return Err(short(bytes, Cause::Firm));
            }
            evictable = evictable.or_else(|| {
                excess(node.used, used, node.limit).map(|bytes| short(bytes, Cause::Chunks))
            });
            (used, firm) =
                (above(node.prepaid, node.used, used), above(node.minimum, node.firm, firm));
        }
        evictable.map_or(Ok(()), Err)
    }

    fn check_asker(
        &self,
        id: usize,
        node: &Node,
        asker: Asker,
        more: usize,
    ) -> Result<(), (usize, Cause)> {
        if node.aborted.is_some() {
            return Err((0, Cause::Aborted));
        }
        let gauges = asker.holder.into_iter().flat_map(|holder| node.gauges(&self.holders[holder]));
        for (gauge, cause) in
            gauges.chain([(Gauge { used: node.firm, limit: node.limit }, Cause::Firm)])
        {
            let ahead = self.wanted_before(asker.turn, id, cause);
            if let Some(bytes) = excess(gauge.used.saturating_add(ahead), more, gauge.limit) {
                return Err((bytes, cause));
            }
        }
        Ok(())
    }

    /// Whether the limits on one kind have room for `bytes` that the total counts already.
    pub fn check_kind(&self, id: usize, kind: Kind, bytes: usize) -> Result<(), Shortfall> {
        let refusal = |(id, node): (usize, &Node)| {
            let (gauge, cause) = node.kind(kind)?;
            excess(gauge.used, bytes, gauge.limit).map(|bytes| Shortfall { node: id, bytes, cause })
        };
        self.path(id).find_map(refusal).map_or(Ok(()), Err)
    }

    #[inline]
    pub fn room(&self, id: usize) -> Room {
        let root = &self.nodes[ROOT];
        let mut room = Room { root: root.room(), own: UNLIMITED, limit: root.limit };
        for (_, node) in self.path(id).filter(|&(id, node)| id != ROOT && node.limit != UNLIMITED) {
            room.own = room.own.min(node.room());
            room.limit = room.limit.min(node.limit);
        }
        room
    }

    /// What the total limits on the path have left, were every chunk evicted.
    pub fn available(&self, id: usize) -> usize {
        self.path(id).map(|(_, node)| node.limit.saturating_sub(node.firm)).min().unwrap_or(0)
    }

    /// What new guarantees would add to the parent's counts, or take from them.
    pub fn guarantee_change(&self, id: usize, minimum: usize, prepaid: usize) -> (isize, isize) {
        let node = &self.nodes[id];
        let change =
            |counter: usize, old, new| counter.max(new) as isize - counter.max(old) as isize;
        (change(node.used, node.prepaid, prepaid), change(node.firm, node.minimum, minimum))
    }

    pub fn set_guarantee(&mut self, id: usize, minimum: usize, prepaid: usize) {
        let (used, firm) = self.guarantee_change(id, minimum, prepaid);
        let node = &mut self.nodes[id];
        self.lenders = self.lenders + usize::from(minimum > prepaid)
            - usize::from(node.minimum > node.prepaid);
        (node.minimum, node.prepaid) = (minimum, prepaid);
        if let Some(parent) = node.parent.filter(|_| (used, firm) != (0, 0)) {
            self.add(parent, Span::Path, used, firm);
        }
    }

    /// What a forced request can add before a counter overflows.
    pub fn forcible(&self, bytes: usize) -> usize {
        let root = &self.nodes[ROOT];
        bytes.min((isize::MAX as usize).saturating_sub(root.used.max(root.firm)))
    }
}
