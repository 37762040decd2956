//! One node of an [`IndexTree`](super::IndexTree), and its form in an index page.
//!
//! A node never changes. It holds the charge for its own heap, which is refunded when the last tree
//! that shares it is dropped.

use super::census::CensusTaker;
use super::subtree::{IndexContext, SUBTREE_BYTES, Subtree};
use crate::account::Charge;
use crate::cache::segment::{ALLOCATION_OVERHEAD, ArcCounts};
use crate::pool::{IndexPageReader, IndexPageWriter};
use bytemuck::{Pod, Zeroable};
use std::any::Any;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::{Ordering::Acquire, fence};

/// What a tree lists: segments, or partitions.
pub(crate) trait IndexEntry: Clone + Send + Sync + 'static {
    /// The most [weight](Self::weight) of a tree's top node.
    const TOP_WEIGHT: usize;
    /// What a node is charged for each child.
    const SLOT_BYTES: usize;
    /// How many copies of each page are written.
    const PAGE_COPIES: u64;

    fn totals(&self) -> TreeTotals;

    /// The keys by which edits name what has these totals, and these rows of its tree.
    fn keys(rows: Range<u64>, totals: &TreeTotals) -> RangeInclusive<u64>;

    /// About what paging it out would free, less its chunks' bytes.
    fn weight(&self) -> usize;

    /// What it is charged at this moment, without its chunks.
    fn heap_bytes(&self) -> usize;

    fn count(&self, census: &mut CensusTaker);

    /// Puts it in a page. It must check that each `Arc` has no other owner before it looks inside.
    fn pack(&self, page: &mut PageDraft) -> Result<(), InUse>;

    fn unpack(page: &mut IndexPageReader, context: &Arc<IndexContext>) -> Self;
}

/// Something else holds a part of the node, so it cannot be paged out.
pub(crate) struct InUse;

impl InUse {
    pub fn unless_sole_owner<T>(value: &Arc<T>) -> Result<(), Self> {
        if Arc::strong_count(value) > 1 {
            return Err(Self);
        }
        // The count is a relaxed load. This pairs with the release in the last other owner's drop, so
        // that we see what it did before, such as cloning an `Arc` further down.
        fence(Acquire);
        Ok(())
    }
}

/// The page that a node is being put in.
pub(crate) struct PageDraft {
    pub writer: IndexPageWriter,
    /// What the page's chunks belong to, where the node itself may not keep that alive.
    pub owners: Vec<Arc<dyn Any>>,
}

/// Sums over all the entries below a node.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct TreeTotals {
    pub entries: usize,
    /// The live ones.
    pub rows: u64,
    /// Of segments: the deleted rows, and the length of the chunks that are not shared.
    pub deleted_rows: u64,
    pub own_bytes: u64,
    /// Of partitions: the lowest index and the highest.
    pub first_index: usize,
    pub last_index: usize,
}

impl TreeTotals {
    fn followed_by(self, next: Self) -> Self {
        Self {
            entries: self.entries + next.entries,
            rows: self.rows + next.rows,
            deleted_rows: self.deleted_rows + next.deleted_rows,
            own_bytes: self.own_bytes + next.own_bytes,
            first_index: if self.entries == 0 { next.first_index } else { self.first_index },
            last_index: next.last_index,
        }
    }
}

#[derive(Clone)]
pub(crate) enum Child<E: IndexEntry> {
    Entry(E),
    Subtree(Arc<Subtree<E>>),
}

impl<E: IndexEntry> Child<E> {
    pub fn totals(&self) -> TreeTotals {
        match self {
            Self::Entry(entry) => entry.totals(),
            Self::Subtree(subtree) => subtree.totals,
        }
    }

    /// How many nodes lie between it and its deepest entry.
    pub(super) fn height(&self) -> u8 {
        match self {
            Self::Entry(_) => 0,
            Self::Subtree(subtree) => subtree.height,
        }
    }

    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Entry(entry) => entry.weight(),
            Self::Subtree(_) => SUBTREE_BYTES,
        }
    }
}

pub(crate) struct Node<E: IndexEntry> {
    /// Never empty. Each comes with the live rows from the start of this node to the end of that child.
    pub(super) children: Box<[(u64, Child<E>)]>,
    pub(super) totals: TreeTotals,
    /// In an `Arc` so that a copy with fewer children can use it too.
    pub(super) charge: Arc<Charge>,
}

impl<E: IndexEntry> Node<E> {
    /// What a node is charged.
    pub(super) fn cost(children: usize) -> usize {
        size_of::<(Self, Charge, [ArcCounts; 2])>()
            + children * E::SLOT_BYTES
            + 3 * ALLOCATION_OVERHEAD
    }

    pub(super) fn new(children: Vec<Child<E>>, charge: Arc<Charge>) -> Self {
        let mut totals = TreeTotals::default();
        let mut with_ends = Vec::with_capacity(children.len());
        for child in children {
            totals = totals.followed_by(child.totals());
            with_ends.push((totals.rows, child));
        }
        Self { children: with_ends.into(), totals, charge }
    }

    pub fn children(&self) -> impl ExactSizeIterator<Item = &Child<E>> {
        self.children.iter().map(|(_, child)| child)
    }

    pub(super) fn height(&self) -> u8 {
        1 + self.children().map(Child::height).max().unwrap_or(0)
    }

    pub(super) fn weight(&self) -> usize {
        self.charge.bytes() + self.children().map(Child::weight).sum::<usize>()
    }

    /// The live rows of the child at this place, counted from the start of this node.
    pub(super) fn rows_of(&self, child: usize) -> Range<u64> {
        child.checked_sub(1).map_or(0, |before| self.children[before].0)..self.children[child].0
    }

    /// What it and all below it are charged at this moment, without their chunks.
    pub(super) fn heap_bytes(&self) -> usize {
        let below = self.children().map(|child| match child {
            Child::Entry(entry) => entry.heap_bytes(),
            Child::Subtree(subtree) => subtree.heap_bytes(),
        });
        self.charge.bytes() + below.sum::<usize>()
    }

    pub(super) fn count(&self, census: &mut CensusTaker) {
        self.children().for_each(|child| match child {
            Child::Entry(entry) => entry.count(census),
            Child::Subtree(subtree) => subtree.count(census),
        });
    }

    pub(super) fn pack(&self, page: &mut PageDraft) -> Result<(), InUse> {
        page.writer.put_charge(&self.charge);
        page.writer.put(self.children.len() as u16);
        self.children().try_for_each(|child| {
            page.writer.put(child.height());
            match child {
                Child::Entry(entry) => entry.pack(page),
                Child::Subtree(subtree) => subtree.pack(page),
            }
        })
    }

    pub(super) fn unpack(page: &mut IndexPageReader, context: &Arc<IndexContext>) -> Self {
        let charge = Arc::new(page.charge());
        let children = (0..page.get::<u16>()).map(|_| match page.get() {
            0 => Child::Entry(E::unpack(page, context)),
            height => Child::Subtree(Subtree::unpack(page, context, height)),
        });
        Self::new(children.collect(), charge)
    }
}
