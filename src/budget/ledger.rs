//! The tree of counters.
//!
//! One lock covers the whole tree, so a charge passes every limit on its path or changes
//! nothing, and a report is a true moment.

use super::charge::{Charge, Span};
use crate::sync::{Mutex, MutexGuard};
use slab::Slab;
use std::sync::Arc;

/// The root's id.
const ROOT: usize = 0;

pub(super) struct Node {
    pub name: Box<str>,
    pub parent: Option<usize>,
    /// `usize::MAX` for none.
    pub limit: usize,
    /// Includes the descendants.
    pub used: usize,
    pub peak: usize,
}

impl Node {
    fn new(name: &str, parent: Option<usize>, limit: usize) -> Self {
        Self { name: name.into(), parent, limit, used: 0, peak: 0 }
    }

    #[inline]
    fn room(&self) -> usize {
        self.limit.saturating_sub(self.used)
    }
}

pub(super) struct Tree(pub Slab<Node>);

impl Tree {
    /// A node and its ancestors, ending with the root.
    pub fn path(&self, id: usize) -> impl Iterator<Item = (usize, &Node)> {
        std::iter::successors(Some(id), |&id| self.0[id].parent).map(|id| (id, &self.0[id]))
    }

    #[inline]
    fn update(&mut self, id: usize, span: Span, change: impl Fn(usize) -> usize) {
        let mut next = Some(if span == Span::Root { ROOT } else { id });
        while let Some(id) = next.filter(|&id| id != ROOT || span != Span::BelowRoot) {
            let node = &mut self.0[id];
            node.used = change(node.used);
            node.peak = node.peak.max(node.used);
            next = node.parent;
        }
    }

    #[inline]
    fn room(&self, id: usize) -> Room {
        let root = &self.0[ROOT];
        let mut room = Room { root: root.room(), own: usize::MAX, limit: root.limit };
        for (_, node) in self.path(id).filter(|&(id, node)| id != ROOT && node.limit != usize::MAX)
        {
            room.own = room.own.min(node.room());
            room.limit = room.limit.min(node.limit);
        }
        room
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

/// Why a charge was refused.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shortfall {
    /// The deepest node whose limit is in the way.
    pub node: usize,
    /// What must be freed below it.
    pub bytes: usize,
}

/// A shared handle on one node, which lives until its handles, charges and children are gone.
#[derive(Clone)]
pub(crate) struct Budget(Arc<Handle>);

struct Handle {
    tree: Arc<Mutex<Tree>>,
    id: usize,
    /// The nearest node, this one included, that was opened with a limit.
    limiter: usize,
    parent: Option<Budget>,
}

impl Budget {
    pub fn root(limit: usize) -> Self {
        let mut nodes = Slab::new();
        let id = nodes.insert(Node::new("store", None, limit));
        Self(Arc::new(Handle {
            tree: Arc::new(Mutex::new(Tree(nodes))),
            id,
            limiter: id,
            parent: None,
        }))
    }

    pub fn child(&self, name: &str, limit: Option<usize>) -> Self {
        let node = Node::new(name, Some(self.id()), limit.unwrap_or(usize::MAX));
        let id = self.lock().0.insert(node);
        let limiter = if limit.is_some() { id } else { self.0.limiter };
        Self(Arc::new(Handle {
            tree: self.0.tree.clone(),
            id,
            limiter,
            parent: Some(self.clone()),
        }))
    }

    /// Unique among the live nodes of one ledger. The root's is 0.
    pub fn id(&self) -> usize {
        self.0.id
    }

    pub fn limiter(&self) -> usize {
        self.0.limiter
    }

    /// Whether this is the node `id` or below it.
    pub fn is_within(&self, id: usize) -> bool {
        id == ROOT
            || std::iter::successors(Some(self), |b| b.0.parent.as_ref()).any(|b| b.id() == id)
    }

    pub fn used(&self) -> usize {
        self.lock().0[self.id()].used
    }

    pub fn peak(&self) -> usize {
        self.lock().0[self.id()].peak
    }

    #[inline]
    pub fn room(&self) -> Room {
        self.lock().room(self.id())
    }

    /// Charges `bytes` if every limit on the path allows it, and says what is then left.
    #[inline]
    pub fn try_charge(&self, bytes: usize) -> Result<(Charge, Room), Shortfall> {
        let mut tree = self.lock();
        if let Some((node, full)) = tree.path(self.id()).find(|(_, node)| bytes > node.room()) {
            let bytes = (bytes - full.room()).saturating_add(full.used.saturating_sub(full.limit));
            return Err(Shortfall { node, bytes });
        }
        tree.update(self.id(), Span::Path, |used| used + bytes);
        Ok((Charge::new(self.clone(), bytes), tree.room(self.id())))
    }

    /// Charges `bytes` whatever the limits say, up to what a counter can hold.
    pub fn force_charge(&self, bytes: usize) -> (Charge, Room) {
        let mut tree = self.lock();
        let bytes = bytes.min((isize::MAX as usize).saturating_sub(tree.0[ROOT].used));
        tree.update(self.id(), Span::Path, |used| used + bytes);
        (Charge::new(self.clone(), bytes), tree.room(self.id()))
    }

    #[inline]
    pub(super) fn refund(&self, bytes: usize, span: Span) {
        if bytes > 0 {
            self.lock().update(self.id(), span, |used| used - bytes);
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Tree> {
        self.0.tree.lock()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.tree.lock().0.remove(self.id);
        // Unlinks in a loop, since recursion would overflow the stack on a deep tree.
        let mut parent = self.parent.take();
        while let Some(mut last) = parent.and_then(|parent| Arc::into_inner(parent.0)) {
            parent = last.parent.take();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_names_the_deepest_full_node_and_changes_nothing() {
        let root = Budget::root(100);
        let query = root.child("query", Some(60));
        let task = query.child("task", None);
        let _held = task.try_charge(50).unwrap();
        let short = task.try_charge(55).err().unwrap();
        assert_eq!((short.node, short.bytes), (query.id(), 45));
        assert_eq!([root.used(), query.used(), task.used()], [50; 3]);
    }

    #[test]
    fn an_overdraft_blocks_grants_until_it_is_repaid() {
        let root = Budget::root(100);
        let (mut forced, _) = root.force_charge(130);
        assert_eq!(root.try_charge(5).err().unwrap().bytes, 35);
        forced.shrink_to(95);
        assert!(root.try_charge(5).is_ok());
        assert_eq!(root.peak(), 130);
    }

    #[test]
    fn a_deep_tree_drops_without_recursion() {
        let root = Budget::root(100);
        drop((0..200_000).fold(root.clone(), |parent, _| parent.child("", None)));
        assert_eq!(root.lock().0.len(), 1);
    }
}
