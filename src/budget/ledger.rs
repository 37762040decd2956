//! Handles on the tree's nodes.
//!
//! One lock covers the whole tree, so a charge passes every limit on its path or changes
//! nothing, and a report is a true moment.

use super::charge::{Charge, Firmness, Span};
use super::holding::Kind;
use super::revocation::RevocationPolicy;
use super::tree::{Asker, Demand, Gauge, Node, ROOT, Room, Shortfall, Tree, UNLIMITED};
use crate::sync::{Mutex, MutexGuard, wake_all};
use std::sync::Arc;

/// A shared handle on one node, which lives until its handles, charges and children are gone.
#[derive(Clone)]
pub(crate) struct Budget(Arc<Handle>);

struct Handle {
    tree: Arc<Mutex<Tree>>,
    id: usize,
    /// The nearest node, this one included, that was opened with a limit.
    limiter: usize,
    /// Whether a node on the path may have a prepaid amount.
    prepays: bool,
    parent: Option<Budget>,
}

impl Budget {
    pub fn root(limit: usize, policy: RevocationPolicy) -> Self {
        let tree = Arc::new(Mutex::new(Tree::new(limit, policy)));
        Self(Arc::new(Handle { tree, id: ROOT, limiter: ROOT, prepays: false, parent: None }))
    }

    pub fn child(&self, name: &str, limit: Option<usize>, prepays: bool) -> Self {
        let node = Node::new(name, Some(self.id()), limit.unwrap_or(UNLIMITED));
        let id = self.lock().nodes.insert(node);
        let limiter = if limit.is_some() { id } else { self.0.limiter };
        let (tree, prepays) = (self.0.tree.clone(), prepays || self.0.prepays);
        Self(Arc::new(Handle { tree, id, limiter, prepays, parent: Some(self.clone()) }))
    }

    /// Unique among the live nodes of one ledger. The root's is 0.
    pub fn id(&self) -> usize {
        self.0.id
    }

    pub fn limiter(&self) -> usize {
        self.0.limiter
    }

    /// A handle on the [`limiter`](Self::limiter).
    pub fn limiting_budget(&self) -> &Self {
        let mut path = std::iter::successors(Some(self), |budget| budget.0.parent.as_ref());
        path.find(|budget| budget.id() == self.limiter()).expect("the limiter is on the path")
    }

    pub fn prepays(&self) -> bool {
        self.0.prepays
    }

    pub(super) fn top(&self) -> &Self {
        std::iter::successors(Some(self), |b| b.0.parent.as_ref()).last().unwrap_or(self)
    }

    /// Whether this is the node `id` or below it.
    pub fn is_within(&self, id: usize) -> bool {
        id == ROOT
            || std::iter::successors(Some(self), |b| b.0.parent.as_ref()).any(|b| b.id() == id)
    }

    /// Without slack, which this reclaims.
    pub fn used(&self) -> usize {
        self.exact().nodes[self.id()].used
    }

    pub fn peak(&self) -> usize {
        self.lock().nodes[self.id()].peak
    }

    pub fn available(&self) -> usize {
        self.lock().available(self.id())
    }

    pub fn room(&self) -> Room {
        self.lock().room(self.id())
    }

    /// Charges `bytes` if every limit on the path allows it, and says what is then left.
    #[inline]
    pub fn try_charge(
        &self,
        bytes: usize,
        firmness: Firmness,
    ) -> Result<(Charge, Room), Shortfall> {
        let mut tree = self.lock();
        let firm = firmness.is_firm(tree.lenders > 0);
        tree.allow(self.id(), Demand { used: bytes, firm: if firm { bytes } else { 0 } }, None)?;
        Ok(self.grant(&mut tree, bytes, firm))
    }

    /// Charges `bytes` of pages whatever the limits say, up to what a counter can hold.
    pub fn force_charge(&self, bytes: usize) -> (Charge, Room) {
        let mut tree = self.lock();
        let bytes = tree.forcible(bytes);
        self.grant(&mut tree, bytes, false)
    }

    #[inline]
    fn grant(&self, tree: &mut Tree, bytes: usize, firm: bool) -> (Charge, Room) {
        tree.add(self.id(), Span::Path, bytes as isize, if firm { bytes as isize } else { 0 });
        (Charge::new(self.clone(), bytes, firm), tree.room(self.id()))
    }

    /// Whether `bytes` more would fit, as far as eviction has a say. With none, whether the node
    /// is out of overdraft.
    pub fn fits(&self, bytes: usize) -> Result<Room, Shortfall> {
        let mut tree = self.lock();
        let outcome = tree.allow(self.id(), Demand { used: bytes.max(1), firm: 0 }, None);
        outcome
            .or_else(|short| if bytes == 0 && short.bytes == 1 { Ok(()) } else { Err(short) })?;
        Ok(tree.room(self.id()))
    }

    /// Sets a child's guarantees, if its ancestors allow what that adds.
    pub fn try_guarantee(&self, minimum: usize, prepaid: usize) -> Result<Room, Shortfall> {
        let (minimum, prepaid) =
            (minimum.max(prepaid).min(isize::MAX as usize), prepaid.min(isize::MAX as usize));
        let parent = self.0.parent.as_ref().map_or(ROOT, Self::id);
        let mut tree = self.exact();
        let (used, firm) = tree.guarantee_change(self.id(), minimum, prepaid);
        let demand = Demand { used: used.max(0) as usize, firm: firm.max(0) as usize };
        tree.check(parent, demand, Some(Asker { holder: None, turn: u64::MAX }))?;
        tree.set_guarantee(self.id(), minimum, prepaid);
        Ok(tree.room(self.id()))
    }

    /// Ends this node's minimum, and guarantees a sibling `bytes` more than it holds, in one step.
    /// No limit is asked, since the room was set aside before. The caller wakes the waiters.
    pub fn pass_minimum(&self, sibling: &Self, bytes: usize) {
        let mut tree = self.exact();
        tree.set_guarantee(self.id(), 0, 0);
        let minimum = tree.nodes[sibling.id()].firm + tree.forcible(bytes);
        tree.set_guarantee(sibling.id(), minimum, 0);
    }

    /// Whether another handle, a charge or a child keeps this node alive.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Changes the limit on one kind, or on the total. `usize::MAX` is none.
    pub fn set_limit(&self, kind: Option<Kind>, limit: usize) {
        self.reconsider(|tree| {
            let node = &mut tree.nodes[self.id()];
            match kind {
                None => node.limit = limit,
                Some(kind) => node.kind_mut(kind).into_iter().for_each(|gauge| gauge.limit = limit),
            }
        });
    }

    pub fn set_tag_limit(&self, tag: &str, limit: usize) {
        self.reconsider(|tree| {
            let holders = tree.holders.iter().map(|(_, holder)| holder);
            let tagged = holders
                .filter(|holder| *holder.tag == *tag && tree.is_within(holder.node, self.id()));
            let gauge = Gauge { used: tagged.map(|holder| holder.charged).sum(), limit };
            let tags = &mut tree.nodes[self.id()].tags;
            match tags.iter_mut().find(|(name, _)| **name == *tag) {
                Some((_, known)) => *known = gauge,
                None => tags.push((tag.into(), gauge)),
            }
        });
    }

    /// The first reason stands.
    pub fn abort(&self, reason: &str) {
        self.reconsider(|tree| tree.abort(self.id(), reason));
    }

    /// Changes the rules: no slack outlasts that, and every waiter looks again.
    fn reconsider(&self, change: impl FnOnce(&mut Tree)) {
        self.change(|tree| {
            tree.reclaim_slack();
            change(tree);
            tree.wake_waiters();
            tree.watch_marks(self.id());
        });
    }

    #[inline]
    pub(super) fn add(&self, span: Span, used: isize, firm: isize) {
        if (used, firm) != (0, 0) {
            self.lock().add(self.id(), span, used, firm);
        }
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, Tree> {
        self.0.tree.lock()
    }

    /// The tree with no slack in it.
    pub(super) fn exact(&self) -> MutexGuard<'_, Tree> {
        let mut tree = self.lock();
        tree.reclaim_slack();
        tree
    }

    /// Runs a change that may wake someone, and does that once the lock is released.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Tree) -> T) -> T {
        let mut tree = self.lock();
        let outcome = change(&mut tree);
        let wakeups = std::mem::take(&mut tree.wakeups);
        drop(tree);
        wake_all(wakeups);
        outcome
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut tree = self.tree.lock();
        tree.set_guarantee(self.id, 0, 0);
        tree.nodes.remove(self.id);
        drop(tree);
        // Unlinks in a loop, since recursion would overflow the stack on a deep tree.
        let mut parent = self.parent.take();
        while let Some(mut last) = parent.and_then(|parent| Arc::into_inner(parent.0)) {
            parent = last.parent.take();
        }
    }
}
