//! A partition's data: an immutable list of segments.
//!
//! The list is a tree that counts live rows. A change copies only the path to what it touches, and
//! shares the rest with the version before.

use super::segment::{BLOCK_HEADER, SegmentEntry};
use crate::account::Account;
use crate::account::Charge;
use crate::error::Result;
use crate::pool::Chunk;
use std::collections::{BTreeMap, HashSet, btree_map};
use std::{iter::Peekable, ops::Range, sync::Arc};

/// The most children of a node.
const FANOUT: usize = if cfg!(test) { 3 } else { 32 };

/// What takes the place of some entries, each named by the position of its first live row.
pub(super) type Edits = BTreeMap<u64, Vec<SegmentEntry>>;

pub(crate) struct SegmentTree {
    /// `None` if it has no rows.
    root: Option<Arc<Node>>,
    /// A dataset counts its bodies by the clones of this.
    census: Arc<()>,
    charge: Charge,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub segments: usize,
    pub deleted_rows: u64,
    /// Leaves out the chunks that segments share.
    pub own_bytes: u64,
    /// Of the segments, their bitmaps and the tree.
    pub heap_bytes: usize,
}

struct Node {
    /// Never empty, and all of one height. Each comes with the live rows up to its end.
    children: Box<[(u64, Child)]>,
    totals: Totals,
    _charge: Charge,
}

#[derive(Clone)]
enum Child {
    Leaf(SegmentEntry),
    Branch(Arc<Node>),
}

impl Child {
    fn measure(&self) -> (u64, Totals) {
        match self {
            Self::Branch(node) => (node.rows(), node.totals),
            Self::Leaf(entry) => {
                let (deleted_rows, own_bytes) = (entry.deleted_rows() as u64, entry.own_bytes());
                let heap_bytes = entry.heap_bytes();
                (entry.rows() as u64, Totals { segments: 1, deleted_rows, own_bytes, heap_bytes })
            }
        }
    }
}

impl Node {
    fn branch(account: &Account, children: impl ExactSizeIterator<Item = Child>) -> Result<Child> {
        let list = children.len() * size_of::<(u64, Child)>();
        let heap_bytes = size_of::<(Self, [usize; 2])>() + list + 2 * BLOCK_HEADER;
        let (mut end, mut totals) = (0, Totals { heap_bytes, ..Totals::default() });
        let _charge = account.charge(heap_bytes)?;
        let children = children.map(|child| {
            let (rows, more) = child.measure();
            end += rows;
            totals.segments += more.segments;
            totals.deleted_rows += more.deleted_rows;
            totals.own_bytes += more.own_bytes;
            totals.heap_bytes += more.heap_bytes;
            (end, child)
        });
        let children = children.collect();
        Ok(Child::Branch(Arc::new(Self { children, totals, _charge })))
    }

    /// The fewest nodes that have these children, with an equal share each.
    fn pack(account: &Account, children: Vec<Child>) -> Result<Vec<Child>> {
        let (nodes, mut children) = (children.len().div_ceil(FANOUT), children.into_iter());
        let node = |left| {
            let share = children.len().div_ceil(left);
            Self::branch(account, children.by_ref().take(share))
        };
        (1..=nodes).rev().map(node).collect()
    }

    fn rows(&self) -> u64 {
        self.children[self.children.len() - 1].0
    }

    fn start_of(&self, child: usize) -> u64 {
        child.checked_sub(1).map_or(0, |before| self.children[before].0)
    }

    /// The child that has `row`. Children are mostly of one size, so a guess is tried first.
    fn find(&self, row: u64) -> usize {
        let guess = ((row / self.children[0].0) as usize).min(self.children.len() - 1);
        if (self.start_of(guess)..self.children[guess].0).contains(&row) {
            return guess;
        }
        self.children.partition_point(|&(end, _)| end <= row)
    }

    /// Its children after the edits that fall within it. Its first row is at `start`.
    fn edited(
        &self,
        account: &Account,
        start: u64,
        edits: &mut Peekable<btree_map::IntoIter<u64, Vec<SegmentEntry>>>,
    ) -> Result<Vec<Child>> {
        let mut children = Vec::with_capacity(self.children.len() + 1);
        for (at, (end, child)) in self.children.iter().enumerate() {
            match child {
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

fn leaves(entries: impl IntoIterator<Item = SegmentEntry>) -> impl Iterator<Item = Child> {
    entries.into_iter().filter(|entry| entry.rows() > 0).map(Child::Leaf)
}

impl SegmentTree {
    pub(super) fn new(
        account: &Account,
        census: &Arc<()>,
        entries: Vec<SegmentEntry>,
    ) -> Result<Arc<Self>> {
        Self::above(account, census, leaves(entries).collect())
    }

    fn above(account: &Account, census: &Arc<()>, mut level: Vec<Child>) -> Result<Arc<Self>> {
        let charge = account.charge(size_of::<(Self, [usize; 2])>() + BLOCK_HEADER)?;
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
        Ok(Arc::new(Self { root, census: census.clone(), charge }))
    }

    /// The same list with these edits, and then `tail`. Entries with no live row are left out.
    pub(super) fn edited(
        &self,
        account: &Account,
        mut edits: Edits,
        tail: Vec<SegmentEntry>,
    ) -> Result<Arc<Self>> {
        let Some(root) = &self.root else { return Self::new(account, &self.census, tail) };
        if !tail.is_empty() {
            let (last, rows) = self.locate(self.rows() - 1);
            edits.entry(rows.start).or_insert_with(|| vec![last.clone()]).extend(tail);
        }
        let level = root.edited(account, 0, &mut edits.into_iter().peekable())?;
        Self::above(account, &self.census, level)
    }

    /// The live ones.
    pub fn rows(&self) -> u64 {
        self.root.as_deref().map_or(0, Node::rows)
    }

    pub fn totals(&self) -> Totals {
        let totals = self.root.as_ref().map_or(Totals::default(), |root| root.totals);
        Totals { heap_bytes: totals.heap_bytes + self.charge.bytes(), ..totals }
    }

    /// The entry that has the live `row`, which must exist, and the positions of its live rows.
    pub fn locate(&self, row: u64) -> (&SegmentEntry, Range<u64>) {
        let (mut node, mut start) = (self.root.as_ref().expect("it has the row"), 0);
        loop {
            let at = node.find(row - start);
            let rows = start + node.start_of(at)..start + node.children[at].0;
            match &node.children[at].1 {
                Child::Leaf(entry) => return (entry, rows),
                Child::Branch(below) => (node, start) = (below, rows.start),
            }
        }
    }

    /// The entries that have some of these rows, in order, as `locate` gives them.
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

    /// Each chunk once.
    pub fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        let mut seen = HashSet::new();
        let shared = self.entries().flat_map(|entry| &entry.segment.chunks.shared);
        let shared = shared.filter(move |chunk| seen.insert(Arc::as_ptr(chunk))).map(Arc::as_ref);
        self.entries().flat_map(|entry| &entry.segment.chunks.own).chain(shared)
    }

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
                let entry = |rows| Segment::entry(&account, rows, Vec::new().into(), [&[]; 2]);
                Vec::from_iter(
                    (0..random.usize(..=most)).map(|_| entry(random.usize(1..9)).unwrap()),
                )
            };
            // It grows for a hundred rounds, and then shrinks.
            let most = if round / 100 % 2 == 0 { 3 } else { 1 };
            let (mut edits, mut next, mut start) = (Edits::new(), Vec::new(), 0);
            for (at, entry) in list.iter().enumerate() {
                match (at + round) % 17 {
                    0 => next.extend_from_slice(edits.entry(start).or_insert(some(most))),
                    _ => next.push(entry.clone()),
                }
                start += entry.rows() as u64;
            }
            let tail = some(most - 1);
            list = [next, tail.clone()].concat();
            tree = tree.edited(&account, edits, tail).unwrap();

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
