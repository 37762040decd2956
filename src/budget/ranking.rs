//! Finding a node's children, and the accounts that hold the most, without a pass over all nodes.
//!
//! A refusal names the largest holders, and engines are refused as a matter of course. So each
//! node's children are kept in order of the largest *own* bytes in their subtrees: what one node
//! uses or has prepaid, less what its children do. A best-first search then visits only the paths to the winners.
//!
//! Charges are far more frequent than refusals, so a charge only marks its node as changed. The next
//! refusal brings the paths of the changed nodes up to date.

use super::ledger::{Ledger, Node, NodeId};
use crate::sync::count_step;
use slab::Slab;
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::ops::Bound;

/// (Parent, the largest own bytes in the child's subtree, child).
type ChildKey = (NodeId, Reverse<usize>, NodeId);

pub(super) struct Ranking {
    /// By [`NodeId`].
    ranks: Vec<Rank>,
    children: BTreeSet<ChildKey>,
    changed: BTreeSet<NodeId>,
}

/// One node's figures, as of the last update.
#[derive(Clone, Copy, Default)]
struct Rank {
    /// Whether it is in `changed`, which spares most charges a search.
    is_changed: bool,
    used: usize,
    children_used: usize,
    largest_in_subtree: usize,
}

impl Rank {
    fn own_bytes(self) -> usize {
        self.used.saturating_sub(self.children_used)
    }
}

/// What the search for the largest accounts has yet to look at.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Unvisited {
    Account(NodeId),
    /// A node, all below it, and its smaller siblings with all below them.
    Subtrees(ChildKey),
}

impl Ranking {
    /// For a ledger that has only its root.
    pub fn new() -> Self {
        Self { ranks: vec![Rank::default()], children: BTreeSet::new(), changed: BTreeSet::new() }
    }

    pub fn add_node(&mut self, id: NodeId, parent: NodeId) {
        if self.ranks.len() <= id {
            self.ranks.resize(id + 1, Rank::default());
        }
        self.children.insert((parent, Reverse(0), id));
    }

    pub fn remove_node(&mut self, id: NodeId, parent: NodeId) {
        let rank = std::mem::take(&mut self.ranks[id]);
        self.changed.remove(&id);
        self.children.remove(&(parent, Reverse(rank.largest_in_subtree), id));
        self.ranks[parent].children_used -= rank.used;
        self.note_change(parent);
    }

    /// Notes that the counters on the path from this node to the root have moved.
    #[inline]
    pub fn note_change(&mut self, id: NodeId) {
        if !std::mem::replace(&mut self.ranks[id].is_changed, true) {
            self.changed.insert(id);
        }
    }

    fn children_of(&self, parent: NodeId) -> impl Iterator<Item = ChildKey> {
        let children = (parent, Reverse(usize::MAX), 0)..=(parent, Reverse(0), NodeId::MAX);
        self.children.range(children).copied()
    }

    fn next_sibling(&self, key: ChildKey) -> Option<ChildKey> {
        let next = self.children.range((Bound::Excluded(key), Bound::Unbounded)).next();
        next.copied().filter(|&(parent, ..)| parent == key.0)
    }

    fn update(&mut self, nodes: &Slab<Node>) {
        while let Some(changed) = self.changed.pop_first() {
            self.ranks[changed].is_changed = false;
            for id in std::iter::successors(Some(changed), |&id| nodes[id].parent) {
                self.update_node(id, &nodes[id]);
            }
        }
    }

    fn update_node(&mut self, id: NodeId, node: &Node) {
        count_step();
        let old = self.ranks[id];
        let largest_below = self.children_of(id).next().map_or(0, |(_, Reverse(bytes), _)| bytes);
        let rank = &mut self.ranks[id];
        // Its parent counts all that it has prepaid, whether or not that is in use.
        let used = node.used.max(node.prepaid);
        rank.used = used;
        rank.largest_in_subtree = rank.own_bytes().max(largest_below);
        let largest = rank.largest_in_subtree;
        let Some(parent) = node.parent else { return };
        // Other children may still be counted with old figures, so the sum may overflow for a while.
        let sum = &mut self.ranks[parent].children_used;
        *sum = sum.wrapping_sub(old.used).wrapping_add(used);
        if largest != old.largest_in_subtree {
            self.children.remove(&(parent, Reverse(old.largest_in_subtree), id));
            self.children.insert((parent, Reverse(largest), id));
        }
    }
}

impl Ledger {
    pub(super) fn children_of(&self, parent: NodeId) -> Vec<NodeId> {
        Vec::from_iter(self.ranking.borrow().children_of(parent).map(|(.., child)| child))
    }

    /// `top` and all below it, in no order.
    pub(super) fn nodes_within(&self, top: NodeId) -> Vec<NodeId> {
        let mut nodes = vec![top];
        let mut visited = 0;
        while let Some(&node) = nodes.get(visited) {
            count_step();
            nodes.extend(self.children_of(node));
            visited += 1;
        }
        nodes
    }

    /// Of `top` and all below it, the `count` nodes that have the most own bytes, with those bytes.
    /// The largest is first, and any that has none is left out.
    pub(super) fn largest_accounts(&self, top: NodeId, count: usize) -> Vec<(NodeId, usize)> {
        let mut ranking = self.ranking.borrow_mut();
        ranking.update(&self.nodes);

        // Each item is ranked by the most that it can hold. Of equals the latest comes first, which
        // takes the search down to one winner instead of across all who tie.
        let mut unvisited = BinaryHeap::new();
        let mut sequence_number = 0;
        let mut push = |unvisited: &mut BinaryHeap<_>, item: Unvisited| {
            let bytes = match item {
                Unvisited::Account(id) => ranking.ranks[id].own_bytes(),
                Unvisited::Subtrees((_, Reverse(bytes), _)) => bytes,
            };
            sequence_number += 1;
            if bytes > 0 {
                unvisited.push((bytes, sequence_number, item));
            }
        };
        let parts_of = |id| {
            let below = ranking.children_of(id).next().map(Unvisited::Subtrees);
            below.into_iter().chain([Unvisited::Account(id)])
        };

        parts_of(top).for_each(|part| push(&mut unvisited, part));
        let mut largest = Vec::new();
        while largest.len() < count
            && let Some((bytes, _, item)) = unvisited.pop()
        {
            count_step();
            match item {
                Unvisited::Account(id) => largest.push((id, bytes)),
                Unvisited::Subtrees(key @ (.., id)) => {
                    let siblings = ranking.next_sibling(key).map(Unvisited::Subtrees);
                    let parts = siblings.into_iter().chain(parts_of(id));
                    parts.for_each(|part| push(&mut unvisited, part));
                }
            }
        }
        largest
    }
}
