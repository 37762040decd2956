//! A partition's segments in order, as an immutable [tree](super::index).
//!
//! The tree is searched by *position*, the number of live rows before a row. A search may have to read
//! part of the tree back from the disk, so it takes the terms on which to ask for that memory.

use super::index::{
    CensusTaker, Fetch, Found, InUse, IndexContext, IndexTree, Key, PageDraft, TreeEditor,
    TreeTotals,
};
use super::segment::{ALLOCATION_OVERHEAD, ArcCounts, SegmentEntry};
use crate::account::Charge;
use crate::error::Result;
use crate::pool::{IndexPageReader, Terms};
use std::{ops::Range, sync::Arc};

/// The segments of one version of a partition.
pub(crate) struct SegmentTree {
    pub(super) segments: IndexTree<SegmentEntry>,
    /// The dataset counts its trees in memory by the clones of this, to report old versions that are
    /// held.
    _tree_counter: Arc<()>,
    charge: Charge,
}

impl SegmentTree {
    /// Every entry of `segments` must have a live row.
    pub(super) fn new(editor: TreeEditor, segments: IndexTree<SegmentEntry>) -> Result<Arc<Self>> {
        let charge = editor.account.charge(size_of::<(Self, ArcCounts)>() + ALLOCATION_OVERHEAD)?;
        Ok(Arc::new(Self { segments, _tree_counter: editor.context.tree_counter.clone(), charge }))
    }

    /// How many live rows it has.
    pub fn rows(&self) -> u64 {
        self.totals().rows
    }

    pub fn totals(&self) -> TreeTotals {
        self.segments.totals()
    }

    /// The entry that has the live row at position `row`, and the positions of all its live rows.
    ///
    /// # Panics
    ///
    /// If there is no such row.
    pub fn locate<F: Fetch>(&self, row: u64, fetch: F) -> Result<Found<SegmentEntry>, F::Error> {
        Ok(self.segments.find(Key::Row(row), fetch)?.expect("it has the row"))
    }

    /// The entries that have any of these rows, in order, each as [`locate`](Self::locate) gives it. An
    /// error is the last item.
    pub fn entries_in(
        &self,
        rows: Range<u64>,
        terms: Terms,
    ) -> impl Iterator<Item = Result<Found<SegmentEntry>>> {
        self.segments.entries_in(rows, terms)
    }

    /// The length of all its chunks. Unlike `totals`, this takes a pass over those that are in memory.
    pub(super) fn bytes(&self, context: &IndexContext) -> u64 {
        let mut taker = CensusTaker::new(context);
        self.segments.count(&mut taker);
        taker.chunk_bytes()
    }

    /// What it is charged at this moment, without its chunks.
    pub(super) fn heap_bytes(&self) -> usize {
        self.charge.bytes() + self.segments.heap_bytes()
    }

    /// About what it keeps in memory when all its subtrees are on the disk.
    pub(super) fn weight(&self) -> usize {
        self.charge.bytes() + self.segments.weight()
    }

    pub(super) fn pack(&self, page: &mut PageDraft) -> Result<(), InUse> {
        page.writer.put_charge(&self.charge);
        self.segments.pack(page)
    }

    pub(super) fn unpack(page: &mut IndexPageReader, context: &Arc<IndexContext>) -> Arc<Self> {
        let charge = page.charge();
        let segments = IndexTree::unpack(page, context);
        Arc::new(Self { segments, _tree_counter: context.tree_counter.clone(), charge })
    }
}
