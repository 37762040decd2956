//! Searching an index tree, and making edited copies of it.
//!
//! Finding an entry takes one step for each level, and an edit copies one node for each. A node that
//! overflows is split, but one that shrinks is not merged with its neighbours.
//!
//! Both may have to page nodes in, which blocks and can fail. A failed edit changes nothing.

use super::census::CensusTaker;
use super::node::{Child, InUse, IndexEntry, Node, PageDraft, TreeTotals};
use super::subtree::{Fetch, InMemoryOnly, IndexContext, SUBTREE_BYTES, Subtree};
use crate::account::Account;
use crate::error::Result;
use crate::pool::{IndexPageReader, Terms};
use std::collections::{BTreeMap, btree_map};
use std::{iter::Peekable, ops::Range, sync::Arc};

/// The most children of a node. It is small in unit tests and under loom, so that trees are deep.
const FANOUT: usize = if cfg!(any(test, forebay_loom)) { 3 } else { 32 };
/// The most weight of a node that has several children. A reader pages in about this much at a time.
pub(crate) const NODE_WEIGHT: usize = 64 << 10;

/// For each [key](IndexEntry::keys), the entries that take the place of the one that has it. If none
/// has it, they go where it would be.
pub(crate) type Edits<E> = BTreeMap<u64, Vec<E>>;

/// What a search looks for.
#[derive(Clone, Copy)]
pub(crate) enum Key {
    /// The entry that has the live row at this position.
    Row(u64),
    /// The first partition with this index or a higher one.
    Index(usize),
}

/// An entry, and the positions of its live rows.
pub(crate) type Found<E> = (E, Range<u64>);

/// Entries in order; see the [module](super)'s doc.
pub(crate) struct IndexTree<E: IndexEntry> {
    /// `None` if it has no entries.
    top: Option<Node<E>>,
}

impl<E: IndexEntry> Default for IndexTree<E> {
    fn default() -> Self {
        Self { top: None }
    }
}

impl<E: IndexEntry> Node<E> {
    /// The place of the child that has what `key` names. A row counts from the start of this node.
    fn place_of(&self, key: Key) -> Option<usize> {
        let children = &self.children;
        let place = match key {
            Key::Index(index) => children.partition_point(|(_, it)| it.totals().last_index < index),
            // Children are mostly of one size, so a division is tried before a binary search.
            Key::Row(row) => match row.checked_div(children[0].0).map(|guess| guess as usize) {
                Some(guess) if guess < children.len() && self.rows_of(guess).contains(&row) => {
                    guess
                }
                _ => children.partition_point(|&(end, _)| end <= row),
            },
        };
        (place < children.len()).then_some(place)
    }

    pub fn find<F: Fetch>(&self, key: Key, fetch: F) -> Result<Option<Found<E>>, F::Error> {
        let Some(place) = self.place_of(key) else { return Ok(None) };
        let rows = self.rows_of(place);
        let subtree = match &self.children[place].1 {
            Child::Entry(entry) => return Ok(Some((entry.clone(), rows))),
            Child::Subtree(subtree) => subtree,
        };
        let key_below = match key {
            Key::Row(row) => Key::Row(row - rows.start),
            Key::Index(_) => key,
        };
        let found = fetch.node_of(subtree)?.find(key_below, fetch)?;
        Ok(found.map(|(entry, below)| (entry, rows.start + below.start..rows.start + below.end)))
    }

    fn highest_index_below(&self, bound: usize, terms: Terms) -> Result<Option<usize>> {
        let Some(child) = self.children().filter(|it| it.totals().first_index < bound).last()
        else {
            return Ok(None);
        };
        match child {
            Child::Subtree(subtree) if subtree.totals.last_index >= bound => {
                terms.node_of(subtree)?.highest_index_below(bound, terms)
            }
            _ => Ok(Some(child.totals().last_index)),
        }
    }

    fn shares_path_to(&self, index: usize) -> bool {
        let child = self.place_of(Key::Index(index)).map(|place| &self.children[place].1);
        let Some(Child::Subtree(subtree)) = child else { return false };
        // What is below a node on the disk has no other owner.
        Arc::strong_count(subtree) > 1 || subtree.peek().is_some_and(|it| it.shares_path_to(index))
    }

    /// A copy that lacks the partition with this index, or `None` if that was its only one. It asks for
    /// no memory: each new node uses the charge of the one that it replaces.
    fn without(&self, index: usize, editor: TreeEditor) -> Result<Option<Self>> {
        let mut children = Vec::from_iter(self.children().cloned());
        let place = self.place_of(Key::Index(index)).expect("the tree has the partition");
        if let Child::Subtree(subtree) = children.remove(place)
            && let Some(rest) = editor.terms().node_of(&subtree)?.without(index, editor)?
        {
            let rest = Subtree::new(editor.context, editor.account, rest, subtree.charge.clone());
            children.insert(place, Child::Subtree(rest));
        }
        Ok((!children.is_empty()).then(|| Self::new(children, self.charge.clone())))
    }
}

impl<E: IndexEntry> IndexTree<E> {
    pub fn totals(&self) -> TreeTotals {
        self.top.as_ref().map_or(TreeTotals::default(), |top| top.totals)
    }

    /// The children of its top node.
    pub fn top_children(&self) -> impl Iterator<Item = &Child<E>> {
        self.top.iter().flat_map(Node::children)
    }

    pub fn find<F: Fetch>(&self, key: Key, fetch: F) -> Result<Option<Found<E>>, F::Error> {
        self.top.as_ref().map_or(Ok(None), |top| top.find(key, fetch))
    }

    /// The highest index of a partition that is less than `bound`.
    pub fn highest_index_below(&self, bound: usize, terms: Terms) -> Result<Option<usize>> {
        self.top.as_ref().map_or(Ok(None), |top| top.highest_index_below(bound, terms))
    }

    /// Whether a reader or another tree holds a subtree on the way to this partition. Reads nothing.
    pub fn shares_path_to(&self, index: usize) -> bool {
        self.top.as_ref().is_some_and(|top| top.shares_path_to(index))
    }

    /// The entries that have any of these rows, in order. An error is the last item.
    pub fn entries_in(
        &self,
        mut rows: Range<u64>,
        terms: Terms,
    ) -> impl Iterator<Item = Result<Found<E>>> {
        // Holding the last entry keeps its path in memory, most of which leads to the next one too.
        let mut _last = None;
        std::iter::from_fn(move || {
            if rows.is_empty() {
                return None;
            }
            let found = self.find(Key::Row(rows.start), terms).transpose()?;
            _last = found.as_ref().ok().map(|(entry, _)| entry.clone());
            rows.start = found.as_ref().map_or(rows.end, |(_, its_rows)| its_rows.end);
            Some(found)
        })
    }

    /// The weight of its top node.
    pub fn weight(&self) -> usize {
        self.top.as_ref().map_or(0, Node::weight)
    }

    /// What it is charged at this moment, without its chunks. It visits every entry that is in memory.
    pub fn heap_bytes(&self) -> usize {
        self.top.as_ref().map_or(0, Node::heap_bytes)
    }

    pub fn count(&self, census: &mut CensusTaker) {
        self.top.iter().for_each(|top| top.count(census));
    }

    pub fn pack(&self, page: &mut PageDraft) -> Result<(), InUse> {
        page.writer.put(u8::from(self.top.is_some()));
        self.top.iter().try_for_each(|top| top.pack(page))
    }

    pub fn unpack(page: &mut IndexPageReader, context: &Arc<IndexContext>) -> Self {
        Self { top: (page.get::<u8>() == 1).then(|| Node::unpack(page, context)) }
    }
}

/// How children are shared out when they need several nodes.
#[derive(Clone, Copy)]
enum Split {
    /// All but the last are full, since more will only come at the end.
    AtEnd,
    Evenly,
}

/// Makes edited copies of the trees of one dataset.
#[derive(Clone, Copy)]
pub(crate) struct TreeEditor<'a> {
    pub context: &'a Arc<IndexContext>,
    /// Pays for the new nodes. For segments, it must be the handle that their chunks were made through.
    pub account: &'a Account,
}

impl TreeEditor<'_> {
    pub fn edited<E: IndexEntry>(
        self,
        tree: &IndexTree<E>,
        edits: Edits<E>,
    ) -> Result<IndexTree<E>> {
        let Some(top) = &tree.top else {
            let entries = edits.into_values().flatten().map(Child::Entry).collect();
            return self.tree_over(entries, Split::AtEnd);
        };
        let last_key = *E::keys(0..top.totals.rows, &top.totals).end();
        let split =
            if edits.keys().all(|&key| key > last_key) { Split::AtEnd } else { Split::Evenly };
        let mut edits = edits.into_iter().peekable();
        self.tree_over(self.edited_children(top, 0, true, &mut edits, split)?, split)
    }

    /// The entries of `tree`, and then `entry`.
    pub fn pushed<E: IndexEntry>(self, tree: &IndexTree<E>, entry: E) -> Result<IndexTree<E>> {
        self.with_tail(tree, vec![Child::Entry(entry)])
    }

    /// The entries of `tree`, and then those of `tail`. The time follows the height of each.
    pub fn joined<E: IndexEntry>(
        self,
        tree: &IndexTree<E>,
        tail: &IndexTree<E>,
    ) -> Result<IndexTree<E>> {
        let mut tail = Vec::from_iter(tail.top_children().cloned());
        // Otherwise each append of a few segments would keep a node of its own.
        if let [Child::Subtree(only)] = &tail[..] {
            tail = self.terms().node_of(only)?.children().cloned().collect();
        }
        self.with_tail(tree, tail)
    }

    /// The tree less the partition with this index, which it must have. It asks for memory only to page
    /// nodes in, so that data can be freed in a full store.
    pub fn without<E: IndexEntry>(self, tree: &IndexTree<E>, index: usize) -> Result<IndexTree<E>> {
        let top = tree.top.as_ref().expect("the tree has the partition");
        top.without(index, self).map(|top| IndexTree { top })
    }

    fn terms(self) -> Terms {
        self.account.terms()
    }

    fn with_tail<E: IndexEntry>(
        self,
        tree: &IndexTree<E>,
        tail: Vec<Child<E>>,
    ) -> Result<IndexTree<E>> {
        let children = match &tree.top {
            Some(top) => self.children_with_tail(top, tail)?,
            None => tail,
        };
        self.tree_over(children, Split::AtEnd)
    }

    /// The children of `node` once `tail` has been added at its own height, on the path to the end.
    fn children_with_tail<E: IndexEntry>(
        self,
        node: &Node<E>,
        tail: Vec<Child<E>>,
    ) -> Result<Vec<Child<E>>> {
        let tail_height = tail.iter().map(Child::height).max().unwrap_or(u8::MAX);
        let mut children = Vec::from_iter(node.children().cloned());
        match children.pop_if(|last| last.height() > tail_height) {
            Some(Child::Subtree(last)) => {
                let below = self.children_with_tail(&*self.terms().node_of(&last)?, tail)?;
                children.extend(self.subtrees_over(below, Split::AtEnd)?);
            }
            _ => children.extend(tail),
        }
        Ok(children)
    }

    /// The children of `node` after the edits that fall within it, which are taken from `edits`. Its first
    /// row is at position `start`, and if it `is_last` in the tree it takes all that are left. The result
    /// may be empty, or too long for one node.
    fn edited_children<E: IndexEntry>(
        self,
        node: &Node<E>,
        start: u64,
        is_last: bool,
        edits: &mut Peekable<btree_map::IntoIter<u64, Vec<E>>>,
        split: Split,
    ) -> Result<Vec<Child<E>>> {
        let mut children = Vec::with_capacity(node.children.len() + 1);
        for (place, child) in node.children().enumerate() {
            let rows = node.rows_of(place);
            let keys = E::keys(start + rows.start..start + rows.end, &child.totals());
            let is_last = is_last && place + 1 == node.children.len();
            let is_for_child = |&(key, _): &(u64, Vec<E>)| is_last || key <= *keys.end();
            match child {
                _ if !edits.peek().is_some_and(is_for_child) => children.push(child.clone()),
                Child::Entry(_) => {
                    let mut old = Some(child.clone());
                    while let Some((key, entries)) = edits.next_if(is_for_child) {
                        if keys.contains(&key) {
                            old = None;
                        }
                        children.extend(old.take_if(|_| key > *keys.end()));
                        children.extend(entries.into_iter().map(Child::Entry));
                    }
                    children.extend(old);
                }
                Child::Subtree(subtree) => {
                    let node = self.terms().node_of(subtree)?;
                    let below =
                        self.edited_children(&node, start + rows.start, is_last, edits, split)?;
                    children.extend(self.subtrees_over(below, split)?);
                }
            }
        }
        Ok(children)
    }

    /// Adds levels above `children`, or takes some away, until they make a top node.
    fn tree_over<E: IndexEntry>(
        self,
        mut children: Vec<Child<E>>,
        split: Split,
    ) -> Result<IndexTree<E>> {
        fn fit_in_top<'a, E: IndexEntry>(
            children: impl ExactSizeIterator<Item = &'a Child<E>>,
        ) -> bool {
            children.len() <= FANOUT && children.map(Child::weight).sum::<usize>() <= E::TOP_WEIGHT
        }
        while !fit_in_top(children.iter()) {
            children = self.subtrees_over(children, split)?;
        }
        while let [Child::Subtree(only)] = &children[..]
            && let Ok(node) = InMemoryOnly.node_of(only)
            && fit_in_top(node.children())
        {
            children = node.children().cloned().collect();
        }
        let top = (!children.is_empty()).then(|| self.node(children)).transpose()?;
        Ok(IndexTree { top })
    }

    /// Groups `children` into the fewest subtrees that can hold them.
    fn subtrees_over<E: IndexEntry>(
        self,
        children: Vec<Child<E>>,
        split: Split,
    ) -> Result<Vec<Child<E>>> {
        let most_children = match split {
            Split::AtEnd => FANOUT,
            Split::Evenly => {
                let weight: usize = children.iter().map(Child::weight).sum();
                let nodes = children.len().div_ceil(FANOUT).max(weight.div_ceil(NODE_WEIGHT));
                children.len().div_ceil(nodes.max(1))
            }
        };
        let mut subtrees = Vec::new();
        let mut children = children.into_iter().peekable();
        while let Some(first) = children.next() {
            let mut weight = first.weight();
            let mut group = vec![first];
            while group.len() < most_children
                && let Some(next) = children.next_if(|next| weight + next.weight() <= NODE_WEIGHT)
            {
                weight += next.weight();
                group.push(next);
            }
            let node = self.node(group)?;
            let charge = Arc::new(self.account.charge(SUBTREE_BYTES)?);
            subtrees.push(Child::Subtree(Subtree::new(self.context, self.account, node, charge)));
        }
        Ok(subtrees)
    }

    fn node<E: IndexEntry>(self, children: Vec<Child<E>>) -> Result<Node<E>> {
        let charge = self.account.charge(Node::<E>::cost(children.len()))?;
        Ok(Node::new(children, Arc::new(charge)))
    }
}
