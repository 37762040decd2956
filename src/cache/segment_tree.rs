//! A partition's segments in order, as an immutable tree.
//!
//! The tree is shaped like a B-tree, with all leaves at one depth. It is searched by *position*,
//! the number of live rows before a row, so each node stores the running total of its children's
//! live rows. Finding a row takes one step for each level.
//!
//! An edit copies only the nodes on the paths to the segments that it touches, and shares the rest
//! with the tree before. So a change costs little however large the partition is, and readers of
//! the older tree need no lock. A node that overflows is split, but one that shrinks is not merged
//! with its neighbours.
//!
//! Each node holds the charge for its own heap, which is refunded when the last tree that shares it
//! is dropped.

use super::segment::{ALLOCATION_OVERHEAD, ArcCounts, SegmentEntry};
use crate::account::Account;
use crate::account::Charge;
use crate::error::Result;
use crate::pool::Chunk;
use std::collections::{BTreeMap, HashSet, btree_map};
use std::{iter::Peekable, ops::Range, sync::Arc};

/// The most children of a node. It is small in unit tests, so that their trees are deep.
const FANOUT: usize = if cfg!(test) { 3 } else { 32 };

/// Replacements for some entries of a tree. The key is the position of the old entry's first live
/// row, and an empty list removes it.
pub(super) type SegmentEdits = BTreeMap<u64, Vec<SegmentEntry>>;

/// The segments of one version of a partition.
pub(crate) struct SegmentTree {
    /// `None` if it has no rows.
    root: Option<Arc<Node>>,
    /// The dataset counts its living trees by the clones of this, to report old versions that are
    /// held.
    tree_counter: Arc<()>,
    charge: Charge,
}

/// Sums over all the segments below a node.
#[derive(Clone, Copy, Default)]
pub(crate) struct TreeTotals {
    pub segments: usize,
    pub deleted_rows: u64,
    /// The length of the chunks, less those that segments share.
    pub own_bytes: u64,
    /// The heap of the segments, their bitmaps and the nodes.
    pub heap_bytes: usize,
}

struct Node {
    /// Never empty, and all of one height. Each comes with the number of live rows from the start
    /// of this node to the end of that child.
    children: Box<[(u64, Child)]>,
    totals: TreeTotals,
    _charge: Charge,
}

#[derive(Clone)]
enum Child {
    Leaf(SegmentEntry),
    Branch(Arc<Node>),
}

impl Child {
    /// The child's live rows, and its totals.
    fn measure(&self) -> (u64, TreeTotals) {
        match self {
            Self::Branch(node) => (node.rows(), node.totals),
            Self::Leaf(entry) => {
                let totals = TreeTotals {
                    segments: 1,
                    deleted_rows: entry.deleted_rows() as u64,
                    own_bytes: entry.own_bytes(),
                    heap_bytes: entry.heap_bytes(),
                };
                (entry.rows() as u64, totals)
            }
        }
    }
}

impl Node {
    /// A new node with these children.
    fn branch(account: &Account, children: impl ExactSizeIterator<Item = Child>) -> Result<Child> {
        let list_bytes = children.len() * size_of::<(u64, Child)>();
        let heap_bytes = size_of::<(Self, ArcCounts)>() + list_bytes + 2 * ALLOCATION_OVERHEAD;
        let mut totals = TreeTotals { heap_bytes, ..TreeTotals::default() };
        let mut end = 0;
        let _charge = account.charge(heap_bytes)?;
        let children = children.map(|child| {
            let (rows, child_totals) = child.measure();
            end += rows;
            totals.segments += child_totals.segments;
            totals.deleted_rows += child_totals.deleted_rows;
            totals.own_bytes += child_totals.own_bytes;
            totals.heap_bytes += child_totals.heap_bytes;
            (end, child)
        });
        let children = children.collect();
        Ok(Child::Branch(Arc::new(Self { children, totals, _charge })))
    }

    /// Groups `children` into the fewest nodes that can hold them, with an equal share each.
    fn pack(account: &Account, children: Vec<Child>) -> Result<Vec<Child>> {
        let nodes = children.len().div_ceil(FANOUT);
        let mut children = children.into_iter();
        let node = |nodes_left| {
            let share = children.len().div_ceil(nodes_left);
            Self::branch(account, children.by_ref().take(share))
        };
        (1..=nodes).rev().map(node).collect()
    }

    fn rows(&self) -> u64 {
        self.children[self.children.len() - 1].0
    }

    /// The live rows of this node before the child with this index.
    fn start_of(&self, child: usize) -> u64 {
        child.checked_sub(1).map_or(0, |before| self.children[before].0)
    }

    /// The index of the child that has `row`, which counts from the start of this node. Children
    /// are mostly of one size, so a division is tried before a binary search.
    fn find(&self, row: u64) -> usize {
        let guess = ((row / self.children[0].0) as usize).min(self.children.len() - 1);
        if (self.start_of(guess)..self.children[guess].0).contains(&row) {
            return guess;
        }
        self.children.partition_point(|&(end, _)| end <= row)
    }

    /// This node's children after the edits that fall within it, which are taken from `edits`. The
    /// node's first row is at position `start`. The result may be empty or too long for one node,
    /// so the caller packs it.
    fn edited(
        &self,
        account: &Account,
        start: u64,
        edits: &mut Peekable<btree_map::IntoIter<u64, Vec<SegmentEntry>>>,
    ) -> Result<Vec<Child>> {
        let mut children = Vec::with_capacity(self.children.len() + 1);
        for (at, (end, child)) in self.children.iter().enumerate() {
            match child {
                // The next edit lies beyond this child, so the child is shared as it is.
                _ if edits.peek().is_none_or(|&(row, _)| row >= start + end) => {
                    children.push(child.clone());
                }
                Child::Leaf(_) => {
                    let entries = edits.next().into_iter().flat_map(|(_, entries)| entries);
                    children.extend(leaves(entries));
                }
                Child::Branch(node) => {
                    let below = node.edited(account, start + self.start_of(at), edits)?;
                    children.extend(Self::pack(account, below)?);
                }
            }
        }
        Ok(children)
    }
}

/// Makes leaves of the entries that have a live row, and leaves out the rest.
fn leaves(entries: impl IntoIterator<Item = SegmentEntry>) -> impl Iterator<Item = Child> {
    entries.into_iter().filter(|entry| entry.rows() > 0).map(Child::Leaf)
}

impl SegmentTree {
    pub(super) fn new(
        account: &Account,
        tree_counter: &Arc<()>,
        entries: Vec<SegmentEntry>,
    ) -> Result<Arc<Self>> {
        Self::from_level(account, tree_counter, leaves(entries).collect())
    }

    /// Builds a tree over `level`, whose children are all of one height.
    fn from_level(
        account: &Account,
        tree_counter: &Arc<()>,
        mut level: Vec<Child>,
    ) -> Result<Arc<Self>> {
        let charge = account.charge(size_of::<(Self, ArcCounts)>() + ALLOCATION_OVERHEAD)?;
        // Add levels until one node is left, and strip those at the top that have a single branch.
        let root = loop {
            level = match &level[..] {
                [] => break None,
                [Child::Branch(node)] => match &*node.children {
                    [(_, only @ Child::Branch(_))] => vec![only.clone()],
                    _ => break Some(node.clone()),
                },
                _ => Node::pack(account, level)?,
            };
        };
        Ok(Arc::new(Self { root, tree_counter: tree_counter.clone(), charge }))
    }

    /// A new tree with `edits` applied and `appended` added at the end. Entries with no live row
    /// are left out.
    pub(super) fn edited(
        &self,
        account: &Account,
        mut edits: SegmentEdits,
        appended: Vec<SegmentEntry>,
    ) -> Result<Arc<Self>> {
        let Some(root) = &self.root else {
            return Self::new(account, &self.tree_counter, appended);
        };
        if !appended.is_empty() {
            // An append is an edit that replaces the last entry by itself and the new ones.
            let (last, rows) = self.locate(self.rows() - 1);
            edits.entry(rows.start).or_insert_with(|| vec![last.clone()]).extend(appended);
        }
        let level = root.edited(account, 0, &mut edits.into_iter().peekable())?;
        Self::from_level(account, &self.tree_counter, level)
    }

    /// How many live rows it has.
    pub fn rows(&self) -> u64 {
        self.root.as_deref().map_or(0, Node::rows)
    }

    pub fn totals(&self) -> TreeTotals {
        let totals = self.root.as_ref().map_or(TreeTotals::default(), |root| root.totals);
        TreeTotals { heap_bytes: totals.heap_bytes + self.charge.bytes(), ..totals }
    }

    /// The entry that has the live row at position `row`, and the positions of all its live rows.
    ///
    /// # Panics
    ///
    /// If there is no such row.
    pub fn locate(&self, row: u64) -> (&SegmentEntry, Range<u64>) {
        let mut node = self.root.as_ref().expect("it has the row");
        let mut start = 0;
        loop {
            let at = node.find(row - start);
            let rows = start + node.start_of(at)..start + node.children[at].0;
            match &node.children[at].1 {
                Child::Leaf(entry) => return (entry, rows),
                Child::Branch(below) => {
                    node = below;
                    start = rows.start;
                }
            }
        }
    }

    /// The entries that have any of these rows, in order, each as [`locate`](Self::locate) gives
    /// it.
    pub fn entries_in(
        &self,
        rows: Range<u64>,
    ) -> impl Iterator<Item = (&SegmentEntry, Range<u64>)> {
        let locate = move |row| (row < rows.end).then(|| self.locate(row));
        std::iter::successors(locate(rows.start), move |(_, last)| locate(last.end))
    }

    pub fn entries(&self) -> impl Iterator<Item = &SegmentEntry> {
        self.entries_in(0..self.rows()).map(|(entry, _)| entry)
    }

    /// Every chunk, with each shared one given only once.
    pub fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        let mut seen = HashSet::new();
        let shared = self.entries().flat_map(|entry| &entry.segment.chunks.shared);
        let shared = shared.filter(move |chunk| seen.insert(Arc::as_ptr(chunk))).map(Arc::as_ref);
        self.entries().flat_map(|entry| &entry.segment.chunks.own).chain(shared)
    }

    /// The length of all its chunks. Unlike `totals`, this takes a pass over the segments.
    pub fn bytes(&self) -> u64 {
        self.chunks().map(|chunk| chunk.len() as u64).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::Segment;
    use crate::pool::Pool;

    #[test]
    fn a_deep_tree_follows_a_list_through_random_edits_and_refunds_everything() {
        let account = Account::root(&Pool::new(1 << 30, Default::default(), None, None));
        let (mut random, mut list) = (fastrand::Rng::with_seed(1), Vec::<SegmentEntry>::new());
        let mut tree = SegmentTree::new(&account, &Arc::default(), Vec::new()).unwrap();
        for round in 0..600 {
            let mut some = |most| {
                let segment = |rows| Segment::new(&account, rows, Vec::new().into(), &[], &[]);
                let entry = |rows| segment(rows).map(SegmentEntry::new);
                Vec::from_iter(
                    (0..random.usize(..=most)).map(|_| entry(random.usize(1..9)).unwrap()),
                )
            };
            // It grows for a hundred rounds, and then shrinks.
            let most = if round / 100 % 2 == 0 { 3 } else { 1 };
            let (mut edits, mut next, mut start) = (SegmentEdits::new(), Vec::new(), 0);
            for (at, entry) in list.iter().enumerate() {
                match (at + round) % 17 {
                    0 => next.extend_from_slice(edits.entry(start).or_insert(some(most))),
                    _ => next.push(entry.clone()),
                }
                start += entry.rows() as u64;
            }
            let appended = some(most - 1);
            list = [next, appended.clone()].concat();
            tree = tree.edited(&account, edits, appended).unwrap();

            let rows = list.iter().flat_map(|entry| std::iter::repeat_n(entry, entry.rows()));
            assert_eq!(tree.rows(), rows.clone().count() as u64);
            for (row, entry) in (0..).zip(rows) {
                let (found, rows) = tree.locate(row);
                assert!(Arc::ptr_eq(&found.segment, &entry.segment) && rows.contains(&row));
            }
            let totals = tree.totals();
            assert_eq!((totals.segments, totals.heap_bytes), (list.len(), account.used()));
        }
    }
}
