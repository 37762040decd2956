//! The tree of nodes, with their counters, limits and guarantees.
//!
//! Each node counts two things, both with its descendants. `used` is every byte. `unevictable`
//! leaves out the chunks that can be evicted, so a request that this count refuses is one that
//! eviction cannot help, and it does not empty the cache before it fails.
//!
//! A *guarantee* is a floor under what a node passes up to its parent. A *minimum* is a floor under
//! `unevictable` alone, which lends the memory to chunks until it is wanted. A *prepaid* amount is a
//! floor under `used` too, which lends it to nobody.

use super::abort::{AbortListener, AbortListenerId};
use super::holders::{Holder, HolderId, Kind};
use super::ranking::Ranking;
use super::revocable::RevocableHolders;
use super::revocation::{Answers, RevocationPolicy};
use super::waiters::Waiters;
use slab::Slab;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::{Add, Sub};
use std::sync::Arc;

/// Unique among the live nodes of one ledger.
pub(crate) type NodeId = usize;

/// The node of the whole store.
pub(crate) const ROOT: NodeId = 0;
/// The value of a limit that is not set.
pub(super) const UNLIMITED: usize = usize::MAX;
/// The most that a counter holds, so that any difference of two fits in an `isize`.
pub(super) const MAX_COUNT: usize = isize::MAX as usize;

/// Some bytes, on each of a node's two counters.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Amount {
    pub used: usize,
    pub unevictable: usize,
}

impl Amount {
    #[inline]
    pub fn evictable(bytes: usize) -> Self {
        Self { used: bytes, unevictable: 0 }
    }

    #[inline]
    pub fn unevictable(bytes: usize) -> Self {
        Self { used: bytes, unevictable: bytes }
    }
}

impl Add for Amount {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self { used: self.used + other.used, unevictable: self.unevictable + other.unevictable }
    }
}

impl Sub for Amount {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self { used: self.used - other.used, unevictable: self.unevictable - other.unevictable }
    }
}

/// The levels of a node's path that some bytes are counted on.
///
/// A small chunk takes a slot in a page that it shares with other accounts' chunks. The store pays
/// for the page, and the chunk's accounts for the slot. All other memory is on every level.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Levels {
    All,
    BelowRoot,
}

/// A count, with the limit on it.
#[derive(Clone, Copy)]
pub(super) struct Gauge {
    pub used: usize,
    pub limit: usize,
}

pub(super) struct Node {
    pub name: Box<str>,
    pub parent: Option<NodeId>,
    pub limit: usize,
    pub used: usize,
    pub peak: usize,
    pub unevictable: usize,
    /// At least `prepaid`.
    pub minimum: usize,
    pub prepaid: usize,
    pub user: Gauge,
    pub revocable: Gauge,
    /// Only the tags that have a limit here. None is ever removed, so an index stays valid.
    pub tags: Vec<(Arc<str>, Gauge)>,
    /// The reason, once it has been aborted.
    pub aborted: Option<Arc<str>>,
    /// Its own reservations that have been asked for memory back, and have not answered.
    pub open_revocations: usize,
    /// What the answers that are still counted on could free below it.
    pub expected_from_revocation: usize,
}

impl Node {
    fn new(name: &str, parent: Option<NodeId>, limit: usize) -> Self {
        let unlimited = Gauge { used: 0, limit: UNLIMITED };
        Self {
            name: name.into(),
            parent,
            limit,
            used: 0,
            peak: 0,
            unevictable: 0,
            minimum: 0,
            prepaid: 0,
            user: unlimited,
            revocable: unlimited,
            tags: Vec::new(),
            aborted: None,
            open_revocations: 0,
            expected_from_revocation: 0,
        }
    }

    /// `None` for system memory, which has no limit of its own.
    pub fn gauge_of_kind(&mut self, kind: Kind) -> Option<&mut Gauge> {
        match kind {
            Kind::User => Some(&mut self.user),
            Kind::Revocable => Some(&mut self.revocable),
            Kind::System => None,
        }
    }

    /// Whether some of its guarantee is unused, so that a request could be served from that.
    pub fn has_unused_guarantee(&self) -> bool {
        self.unevictable < self.minimum || self.used < self.prepaid
    }

    fn lends(&self) -> bool {
        self.minimum > self.prepaid
    }
}

/// What is free under the total limits on one node's path.
#[derive(Clone, Copy)]
pub(crate) struct FreeBytes {
    /// Under the store's limit.
    pub in_store: usize,
    /// Under the limits of the accounts below the store.
    pub in_account: usize,
    /// The tightest of all those limits.
    pub limit: usize,
}

pub(crate) struct Ledger {
    pub(super) nodes: Slab<Node>,
    /// In a cell, since a refusal only reads the ledger but brings this up to date.
    pub(super) ranking: RefCell<Ranking>,
    pub(super) holders: Slab<Holder>,
    pub(super) holders_by_node: BTreeSet<(NodeId, HolderId)>,
    pub(super) holders_with_slack: BTreeSet<HolderId>,
    pub(super) revocable: RevocableHolders,
    pub(super) waiters: Waiters,
    pub(super) answers: Answers,
    pub(super) abort_listeners: Slab<AbortListener>,
    pub(super) abort_listeners_by_node: BTreeSet<(NodeId, AbortListenerId)>,
    pub(super) policy: RevocationPolicy,
    /// How far the root's limit is below the budget.
    pub(super) withheld: usize,
    /// The last number given out by `next_sequence_number`.
    sequence_number: u64,
    /// How many nodes have a minimum that is lent to chunks.
    lenders: usize,
}

/// Moves a counter, and returns how far that moves the larger of it and `floor`.
#[inline]
fn shift(counter: &mut usize, change: isize, floor: usize) -> isize {
    let before = floor.max(*counter);
    *counter = counter.strict_add_signed(change);
    floor.max(*counter) as isize - before as isize
}

impl Ledger {
    pub fn new(limit: usize, policy: RevocationPolicy) -> Self {
        Self {
            nodes: Slab::from_iter([(ROOT, Node::new("store", None, limit))]),
            ranking: RefCell::new(Ranking::new()),
            holders: Slab::new(),
            holders_by_node: BTreeSet::new(),
            holders_with_slack: BTreeSet::new(),
            revocable: RevocableHolders::default(),
            waiters: Waiters::default(),
            answers: Answers::default(),
            abort_listeners: Slab::new(),
            abort_listeners_by_node: BTreeSet::new(),
            policy,
            withheld: 0,
            sequence_number: 0,
            lenders: 0,
        }
    }

    pub fn add_node(&mut self, parent: NodeId, name: &str, limit: Option<usize>) -> NodeId {
        let id = self.nodes.insert(Node::new(name, Some(parent), limit.unwrap_or(UNLIMITED)));
        self.ranking.get_mut().add_node(id, parent);
        id
    }

    /// Removes a node that holds nothing and has no children. Its guarantee ends.
    pub fn remove_node(&mut self, id: NodeId) {
        self.set_guarantee(id, 0, 0);
        let parent = self.nodes.remove(id).parent.expect("the root is never removed");
        self.ranking.get_mut().remove_node(id, parent);
    }

    /// A node and its ancestors, ending with the root.
    #[inline]
    pub(super) fn path(&self, id: NodeId) -> impl Iterator<Item = (NodeId, &Node)> {
        std::iter::successors(Some(id), |&id| self.nodes[id].parent).map(|id| (id, &self.nodes[id]))
    }

    /// A number above all that it has given before. It orders waiters and holders by age.
    pub(super) fn next_sequence_number(&mut self) -> u64 {
        self.sequence_number += 1;
        self.sequence_number
    }

    /// Counts more bytes, whatever the limits say.
    #[inline]
    pub fn charge(&mut self, id: NodeId, levels: Levels, amount: Amount) {
        self.shift_counters(id, levels, amount.used as isize, amount.unevictable as isize);
    }

    /// Counts fewer bytes, and wakes the waiters that this may help.
    #[inline]
    pub fn refund(&mut self, id: NodeId, levels: Levels, amount: Amount) {
        if amount != Amount::default() {
            let (used, unevictable) = (amount.used as isize, amount.unevictable as isize);
            self.shift_counters(id, levels, -used, -unevictable);
            self.wake_for_room(id);
        }
    }

    /// Moves the counters on a path. Each guarantee on the way absorbs what falls under its floor.
    #[inline]
    fn shift_counters(
        &mut self,
        id: NodeId,
        levels: Levels,
        mut used: isize,
        mut unevictable: isize,
    ) {
        self.ranking.get_mut().note_change(id);
        let mut next = Some(id);
        while let Some(id) = next.filter(|&id| id != ROOT || levels == Levels::All) {
            let node = &mut self.nodes[id];
            if node.prepaid > 0 {
                self.revocable.note_surplus_before_change(id, node);
            }
            used = shift(&mut node.used, used, node.prepaid);
            unevictable = shift(&mut node.unevictable, unevictable, node.minimum);
            node.peak = node.peak.max(node.used);
            next = node.parent;
        }
    }

    /// The bytes of a node and those below it. This reclaims all slack, so that none is counted.
    pub fn used(&mut self, id: NodeId) -> usize {
        self.reclaim_slack();
        self.nodes[id].used
    }

    pub fn peak(&self, id: NodeId) -> usize {
        self.nodes[id].peak
    }

    #[inline]
    pub fn free_in_store(&self) -> usize {
        self.nodes[ROOT].limit.saturating_sub(self.nodes[ROOT].used)
    }

    #[inline]
    pub fn free_bytes(&self, id: NodeId) -> FreeBytes {
        let mut free = FreeBytes {
            in_store: self.free_in_store(),
            in_account: UNLIMITED,
            limit: self.nodes[ROOT].limit,
        };
        for (_, node) in self.path(id).filter(|&(id, node)| id != ROOT && node.limit != UNLIMITED) {
            free.in_account = free.in_account.min(node.limit.saturating_sub(node.used));
            free.limit = free.limit.min(node.limit);
        }
        free
    }

    /// What the total limits on the path would have left if every chunk were evicted.
    pub fn available(&self, id: NodeId) -> usize {
        let left = |(_, node): (NodeId, &Node)| node.limit.saturating_sub(node.unevictable);
        self.path(id).map(left).min().unwrap_or(0)
    }

    /// As [`available`](Self::available), where each limit also has left what the nodes below it on the path
    /// have not used of their minimums.
    pub fn available_with_minimums(&self, id: NodeId) -> usize {
        let mut unused = 0;
        let left = |(_, node): (NodeId, &Node)| {
            let left = node.limit.saturating_add(unused).saturating_sub(node.unevictable);
            unused += node.minimum.saturating_sub(node.unevictable.max(node.prepaid));
            left
        };
        self.path(id).map(left).min().unwrap_or(0)
    }

    /// Changes the limit on one kind, or with `None` on the total. `usize::MAX` is no limit.
    pub fn set_limit(&mut self, id: NodeId, kind: Option<Kind>, limit: usize) {
        self.reclaim_slack();
        let node = &mut self.nodes[id];
        match kind.map(|kind| node.gauge_of_kind(kind)) {
            None => node.limit = limit,
            Some(Some(gauge)) => gauge.limit = limit,
            Some(None) => {}
        }
        self.apply_new_limit(id);
    }

    pub fn set_tag_limit(&mut self, id: NodeId, tag: &str, limit: usize) {
        self.reclaim_slack();
        // A tag is counted only on the nodes that limit it, so what it holds must be added up.
        let holders = self.nodes_within(id).into_iter().flat_map(|node| self.holders_of(node));
        let tagged = holders.filter(|holder| *holder.tag == *tag);
        let gauge = Gauge { used: tagged.map(|holder| holder.charged).sum(), limit };
        let tags = &mut self.nodes[id].tags;
        match tags.iter_mut().find(|(name, _)| **name == *tag) {
            Some((_, known)) => *known = gauge,
            None => tags.push((tag.into(), gauge)),
        }
        self.apply_new_limit(id);
    }

    /// A higher limit may let waiters in, and a lower one may call for revocation.
    fn apply_new_limit(&mut self, id: NodeId) {
        self.wake_for_room(id);
        self.revoke_past_marks(id);
    }

    /// Whether any node's minimum is lent to chunks.
    #[inline]
    pub fn is_lending(&self) -> bool {
        self.lenders > 0
    }

    /// What new guarantees on a node would add to its parent's `used` and `unevictable`.
    pub(super) fn guarantee_change(
        &self,
        id: NodeId,
        minimum: usize,
        prepaid: usize,
    ) -> [isize; 2] {
        let node = &self.nodes[id];
        let change =
            |counter: usize, old, new| counter.max(new) as isize - counter.max(old) as isize;
        [change(node.used, node.prepaid, prepaid), change(node.unevictable, node.minimum, minimum)]
    }

    /// Changes a node's guarantees, whatever the limits above it say.
    pub fn set_guarantee(&mut self, id: NodeId, minimum: usize, prepaid: usize) {
        let [used, unevictable] = self.guarantee_change(id, minimum, prepaid);
        let node = &mut self.nodes[id];
        if (node.minimum, node.prepaid) == (minimum, prepaid) {
            return;
        }
        self.revocable.note_surplus_before_change(id, node);
        self.lenders -= usize::from(node.lends());
        node.minimum = minimum;
        node.prepaid = prepaid;
        self.lenders += usize::from(node.lends());
        self.ranking.get_mut().note_change(id);
        if let Some(parent) = node.parent {
            self.shift_counters(parent, Levels::All, used, unevictable);
        }
        // A smaller guarantee helps those outside the node, and a larger one those inside it.
        self.wake_for_room(id);
        self.wake_waiters_within(id);
    }

    pub fn lower_guarantee(&mut self, id: NodeId, bytes: usize) {
        let node = &self.nodes[id];
        self.set_guarantee(id, node.minimum.min(bytes), node.prepaid.min(bytes));
    }

    /// Ends one node's minimum, and guarantees a sibling `bytes` more than it holds. No limit is
    /// asked, since the first node had set that room aside.
    pub fn pass_minimum(&mut self, from: NodeId, to: NodeId, bytes: usize) {
        self.reclaim_slack();
        // The new guarantee comes first, so that no other waiter is promised the room in between.
        let minimum = self.nodes[to].unevictable + self.countable(bytes);
        self.set_guarantee(to, minimum, 0);
        self.set_guarantee(from, 0, 0);
    }

    /// As much of `bytes` as can be added without a limit's say before a counter overflows.
    pub(super) fn countable(&self, bytes: usize) -> usize {
        let root = &self.nodes[ROOT];
        bytes.min(MAX_COUNT.saturating_sub(root.used.max(root.unevictable)))
    }
}
