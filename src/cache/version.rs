//! One version of a partition, as the dataset's directory keeps it, and its form in a page of that.
//!
//! A [`Version`] fixes which live rows a partition has. Writing the partition anew, appending to it
//! or deleting from it each publish another version, and whoever holds the old one can still read
//! it.
//!
//! How those rows are stored may change within a version. Its [`SegmentTree`] sits in a
//! [`TreeSlot`], from which eviction can drop it, and in which a rebuild or a compaction can
//! replace it. A published version is immutable except for that slot, which has its own lock.

use super::droppables::Droppables;
use super::index::{
    CensusTaker, InUse, IndexContext, IndexEntry, NODE_WEIGHT, PageDraft, TreeEditor, TreeTotals,
};
use super::rebuild::{StorageLevel, TreeSlot};
use super::segment::ALLOCATION_OVERHEAD;
use super::segment_tree::SegmentTree;
use crate::account::{Account, Charge};
use crate::error::Result;
use crate::pool::{AccountInner, DropKey, EvictionAction, IndexPageReader};
use bytemuck::{Pod, Zeroable};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What a version is charged: its own heap, its slot and its account, and an allowance for its
/// entries in the directory and among the droppables.
const VERSION_BYTES: usize =
    size_of::<(Version, TreeSlot, AccountInner, [usize; 16])>() + 3 * ALLOCATION_OVERHEAD;

/// What is known of a version without a look at its segments.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct VersionFacts {
    /// Unique within the dataset, and from 1.
    pub number: u64,
    /// The number of the version that was written whole, and from which changes have led to this one.
    pub origin: u64,
    /// The live rows.
    pub rows: u64,
    /// The encoded size when the version was made. Tickets carry it, and must stay equal, so
    /// compaction does not update it.
    pub bytes: u64,
}

impl VersionFacts {
    /// The range of numbers from the version's origin to itself. A number that this partition once
    /// had lies within it exactly if changes alone have led from there to here.
    pub fn lineage(self) -> RangeInclusive<u64> {
        self.origin..=self.number
    }
}

/// One immutable state of a partition.
pub(super) struct Version {
    /// Set once, as the version is published. The dataset's mutex orders that before any read.
    number: AtomicU64,
    /// `None` if this version was written whole.
    pub origin: Option<u64>,
    pub rows: u64,
    bytes: u64,
    /// As for [`IndexEntry::weight`], when it was made.
    weight: usize,
    pub slot: Arc<TreeSlot>,
    /// If the version can be dropped: the list that it goes in, and its key and account there.
    droppable: Option<(Arc<Droppables>, DropKey, Account)>,
    charge: Charge,
}

impl Version {
    /// A version that was written whole. The editor's account is the one that the chunks came from.
    pub fn new(editor: TreeEditor, tree: Arc<SegmentTree>) -> Result<Arc<Self>> {
        Self::with_origin(editor, None, tree.bytes(editor.context), tree)
    }

    /// The version that a change makes of `earlier`, with the edited `tree`.
    #[cfg(feature = "arrow")]
    pub fn after(
        earlier: VersionFacts,
        editor: TreeEditor,
        tree: Arc<SegmentTree>,
    ) -> Result<Arc<Self>> {
        // Counting the shared chunks too would take a pass over all the segments.
        Self::with_origin(editor, Some(earlier.origin), tree.totals().own_bytes, tree)
    }

    fn with_origin(
        TreeEditor { context, account }: TreeEditor,
        origin: Option<u64>,
        bytes: u64,
        tree: Arc<SegmentTree>,
    ) -> Result<Arc<Self>> {
        let droppable = match account.eviction_action() {
            EvictionAction::DropPartition { key, .. } => {
                Some((context.droppables.clone(), key, account.clone()))
            }
            _ => None,
        };
        Ok(Arc::new(Self {
            charge: account.charge(VERSION_BYTES)?,
            number: AtomicU64::new(0),
            origin,
            rows: tree.rows(),
            bytes,
            // A droppable partition's tree leaves memory with its chunks.
            weight: VERSION_BYTES + if droppable.is_some() { 0 } else { tree.weight() },
            slot: TreeSlot::new(Some(tree)),
            droppable,
        }))
    }

    pub fn set_number(&self, number: u64) {
        self.number.store(number, Relaxed);
    }

    pub fn facts(&self) -> VersionFacts {
        let number = self.number.load(Relaxed);
        VersionFacts {
            number,
            origin: self.origin.unwrap_or(number),
            rows: self.rows,
            bytes: self.bytes,
        }
    }

    pub fn drop_key(&self) -> Option<DropKey> {
        self.droppable.as_ref().map(|&(_, key, _)| key)
    }

    /// Lets eviction drop the tree from now on, if the dataset is droppable. Dropping the tree
    /// undoes this, so a rebuild calls it again.
    pub fn register_if_droppable(&self) {
        if let Some((droppables, key, account)) = &self.droppable {
            droppables.insert(*key, &self.slot, account);
        }
    }
}

impl Drop for Version {
    fn drop(&mut self) {
        if let Some((droppables, key, account)) = &self.droppable {
            droppables.remove(*key, &self.slot, account);
        }
    }
}

/// A partition in its dataset's directory.
#[derive(Clone)]
pub(super) struct DirectoryEntry {
    pub index: usize,
    pub version: Arc<Version>,
}

impl IndexEntry for DirectoryEntry {
    /// A dataset of a few partitions never has to read its directory from the disk.
    const TOP_WEIGHT: usize = NODE_WEIGHT;
    /// Each child has paid for its own, so that taking one out needs no new charge.
    const SLOT_BYTES: usize = 0;
    /// Damage here would cost many partitions, and no rebuild function could say which they were.
    const PAGE_COPIES: u64 = 2;

    fn totals(&self) -> TreeTotals {
        TreeTotals {
            entries: 1,
            rows: self.version.rows,
            first_index: self.index,
            last_index: self.index,
            ..TreeTotals::default()
        }
    }

    fn keys(_: Range<u64>, totals: &TreeTotals) -> RangeInclusive<u64> {
        totals.first_index as u64..=totals.last_index as u64
    }

    fn weight(&self) -> usize {
        self.version.weight
    }

    fn heap_bytes(&self) -> usize {
        self.version.charge.bytes() + self.version.slot.peek().map_or(0, |tree| tree.heap_bytes())
    }

    fn count(&self, taker: &mut CensusTaker) {
        let is_being_dropped = taker.is_for_page && self.version.droppable.is_some();
        if let Some(tree) = self.version.slot.peek().filter(|_| !is_being_dropped) {
            taker.count_partition(&tree.segments);
        }
    }

    /// A droppable partition is put in with no tree, and so is dropped with the node.
    fn pack(&self, page: &mut PageDraft) -> Result<(), InUse> {
        let version = &self.version;
        InUse::unless_sole_owner(version)?;
        page.writer.put([self.index, version.weight]);
        page.writer.put(version.facts());
        page.writer.put_charge(&version.charge);
        if let Some(key) = version.drop_key() {
            page.writer.put(key.id);
            return Ok(());
        }
        let tree = version.slot.peek_if_unused()?;
        page.writer.put(u8::from(tree.is_some()));
        let Some(tree) = tree else { return Ok(()) };
        // A reader may come and replace the tree. The page is then given up, but not at once.
        page.owners.push(tree.clone());
        tree.pack(page)
    }

    fn unpack(page: &mut IndexPageReader, context: &Arc<IndexContext>) -> Self {
        let [index, weight]: [usize; 2] = page.get();
        let VersionFacts { number, origin, rows, bytes } = page.get();
        let charge = page.charge();
        let mut droppable = None;
        let mut tree = None;
        if let StorageLevel::Droppable { cost } = context.level {
            let key = DropKey { cost, id: page.get() };
            let action = EvictionAction::DropPartition { key, last_use: 0 };
            droppable = Some((
                context.droppables.clone(),
                key,
                context.account.with_eviction_action(action),
            ));
        } else if page.get::<u8>() == 1 {
            tree = Some(SegmentTree::unpack(page, context));
        }
        let origin = (origin != number).then_some(origin);
        let slot = TreeSlot::new(tree);
        let number = AtomicU64::new(number);
        let version = Version { number, origin, rows, bytes, weight, slot, droppable, charge };
        Self { index, version: Arc::new(version) }
    }
}
