//! The ordered lists in which the policy finds its entries. Its rules are in the parent module.
//!
//! A walk should visit only entries that it can use. So the lists are split in two ways:
//!
//! - **By scope.** A *scope* is a node of the ledger below which chunks are evicted: the store, an
//!   account that has a limit, or one that has been asked to spill. An entry is listed in every scope
//!   on its account's path, so an account never passes the chunks of others.
//! - **By [`Readiness`].** A write does not pass the chunks that have their copies, nor an eviction
//!   that cannot write those that lack them. A walk merges the lists of the kinds that it wants.

use super::EntryId;
use crate::budget::{NodeId, ROOT};
use crate::sync::count_step;
use std::collections::BTreeSet;

/// Positions in the cold queue from here on are those of entries that go [first](super::Placement::First).
/// Those below it are of [forgettable](super::Placement::Forgettable) ones.
pub(super) const FIRST_SPILLING_POSITION: u64 = 1 << 62;
/// From here on they are those of cold entries.
pub(super) const FIRST_COLD_POSITION: u64 = 1 << 63;

/// What stands between an unpinned chunk and its eviction.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::pool) enum Readiness {
    /// No write: it has a disk copy, or is forgotten without one.
    Copied,
    /// It needs a write.
    Unwritten,
    /// Its write is under way.
    BeingWritten,
    /// It has no disk copy, and its partition can be dropped instead.
    Droppable,
}

impl Readiness {
    pub const ALL: &[Self] = &[Self::Copied, Self::Unwritten, Self::BeingWritten, Self::Droppable];
    const NOT_COPIED: &[Self] = &[Self::Unwritten, Self::BeingWritten, Self::Droppable];
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum List {
    Hot,
    Cold,
    /// At the front of the cold queue, but not counted in its length.
    First,
    /// Ahead of those, and not counted either.
    Forgettable,
    /// Pinned, and out of the way of walks.
    SetAside,
    /// In no list, since it never leaves by eviction.
    None,
}

/// Where one entry is listed.
#[derive(Clone, Copy)]
pub(super) struct Listing {
    pub list: List,
    /// Its place in that list. For a hot entry this is its noted use. Any other has a *position*,
    /// which counts the bytes that were put in the list before it.
    pub rank: u64,
    pub readiness: Readiness,
    /// Its account's node.
    pub node: u32,
    /// Where it goes once it has been set aside and unpinned.
    pub home: List,
}

/// (Scope, rank, entry). Ids are `u32`, since every byte here is charged for each resident chunk.
type Key = (u32, u64, u32);

/// A copy of one node of the ledger.
#[derive(Clone, Copy, Default)]
struct Node {
    parent: u32,
    is_scope: bool,
    /// For a scope: the length of its cold queue.
    cold_bytes: usize,
    /// For a scope: the bytes of the entries in [`List::First`] that have no disk copy.
    uncopied_first_bytes: usize,
    /// The same, in [`List::Cold`].
    uncopied_cold_bytes: usize,
}

pub(super) struct Lists {
    /// By [`NodeId`]. An entry keeps its account open, so the path that it is listed on stays valid.
    nodes: Vec<Node>,
    /// By [`Readiness`].
    hot: [BTreeSet<Key>; Readiness::ALL.len()],
    /// By [`Readiness`]. It has the entries that go first too, at lower positions.
    cold: [BTreeSet<Key>; Readiness::ALL.len()],
    set_aside: BTreeSet<Key>,
}

impl Lists {
    pub fn new() -> Self {
        Self {
            nodes: vec![Node { is_scope: true, ..Node::default() }],
            hot: Default::default(),
            cold: Default::default(),
            set_aside: BTreeSet::new(),
        }
    }

    pub fn add_node(&mut self, node: NodeId, parent: NodeId) {
        if self.nodes.len() <= node {
            self.nodes.resize(node + 1, Node::default());
        }
        self.nodes[node] = Node { parent: parent as u32, ..Node::default() };
    }

    pub fn is_scope(&self, node: NodeId) -> bool {
        self.nodes[node].is_scope
    }

    /// Makes a node a scope, and lists in it those of `entries` that are below it.
    pub fn add_scope(
        &mut self,
        scope: NodeId,
        entries: impl Iterator<Item = (EntryId, Listing, usize)>,
    ) {
        self.nodes[scope].is_scope = true;
        for (id, listing, bytes) in entries {
            count_step();
            let mut path =
                std::iter::successors(Some(listing.node as NodeId), |&it| self.parent(it));
            if path.any(|node| node == scope) {
                self.update_scope(scope, id, listing, bytes as isize);
            }
        }
    }

    fn parent(&self, node: NodeId) -> Option<NodeId> {
        (node != ROOT).then(|| self.nodes[node].parent as NodeId)
    }

    pub fn insert(&mut self, id: EntryId, listing: Listing, bytes: usize) {
        self.update_path(id, listing, bytes as isize);
    }

    pub fn remove(&mut self, id: EntryId, listing: Listing, bytes: usize) {
        self.update_path(id, listing, -(bytes as isize));
    }

    fn update_path(&mut self, id: EntryId, listing: Listing, change: isize) {
        count_step();
        let mut next = Some(listing.node as NodeId);
        while let Some(node) = next {
            if self.is_scope(node) {
                self.update_scope(node, id, listing, change);
            }
            next = self.parent(node);
        }
    }

    /// Adds an entry of `change` bytes to one scope, or takes it out if `change` is negative.
    fn update_scope(&mut self, scope: NodeId, id: EntryId, listing: Listing, change: isize) {
        let totals = &mut self.nodes[scope];
        let uncopied = if listing.readiness == Readiness::Copied { 0 } else { change };
        let keys = match listing.list {
            List::Hot => &mut self.hot[listing.readiness as usize],
            List::Cold => {
                totals.cold_bytes = totals.cold_bytes.strict_add_signed(change);
                totals.uncopied_cold_bytes = totals.uncopied_cold_bytes.strict_add_signed(uncopied);
                &mut self.cold[listing.readiness as usize]
            }
            List::First => {
                totals.uncopied_first_bytes =
                    totals.uncopied_first_bytes.strict_add_signed(uncopied);
                &mut self.cold[listing.readiness as usize]
            }
            List::Forgettable => &mut self.cold[listing.readiness as usize],
            List::SetAside => &mut self.set_aside,
            List::None => return,
        };
        let key = (scope as u32, listing.rank, id as u32);
        let has_changed = if change > 0 { keys.insert(key) } else { keys.remove(&key) };
        debug_assert!(has_changed, "an entry is listed once");
    }

    pub fn cold_bytes(&self, scope: NodeId) -> usize {
        self.nodes[scope].cold_bytes
    }

    /// The first of a scope's cold queue at or after `position`, with its own position.
    pub fn next_cold(
        &self,
        scope: NodeId,
        wanted: &[Readiness],
        position: u64,
    ) -> Option<(u64, EntryId)> {
        let first = |&it: &Readiness| first_from(&self.cold[it as usize], scope, (position, 0));
        wanted.iter().filter_map(first).min()
    }

    /// The first of a scope's hot entries at or after the (noted use, entry) `from`.
    pub fn next_hot(
        &self,
        scope: NodeId,
        wanted: &[Readiness],
        from: (u64, EntryId),
    ) -> Option<(u64, EntryId)> {
        wanted.iter().filter_map(|&it| first_from(&self.hot[it as usize], scope, from)).min()
    }

    /// The first of a scope's entries that are set aside at or after `position`.
    pub fn next_set_aside(&self, scope: NodeId, position: u64) -> Option<(u64, EntryId)> {
        first_from(&self.set_aside, scope, (position, 0))
    }

    /// An upper bound on the bytes that have no disk copy and are ahead of `position` in a scope's
    /// cold queue. They are no more than all such bytes, and no more than the distance from the first.
    pub fn uncopied_bytes_before(&self, scope: NodeId, position: u64) -> usize {
        let from = |start: u64, total: usize| {
            let first = self.next_cold(scope, Readiness::NOT_COPIED, start);
            let distance = first.map_or(0, |(first, _)| position.saturating_sub(first));
            distance.min(total as u64) as usize
        };
        let totals = &self.nodes[scope];
        from(0, totals.uncopied_first_bytes) + from(FIRST_COLD_POSITION, totals.uncopied_cold_bytes)
    }
}

#[inline]
fn first_from(
    keys: &BTreeSet<Key>,
    scope: NodeId,
    (rank, id): (u64, EntryId),
) -> Option<(u64, EntryId)> {
    // Most lists are empty in most stores, and an emptied tree still has a node to search.
    if keys.is_empty() {
        return None;
    }
    let &(its_scope, rank, id) = keys.range((scope as u32, rank, id as u32)..).next()?;
    (its_scope == scope as u32).then_some((rank, id as EntryId))
}
