//! A partition that is being written, and that nobody else can see.
//!
//! A format's writer builds chunks from the draft's [account](PartitionDraft::account), pushes them
//! as segments, and ends with [`publish`](PartitionDraft::publish). The chunks are ordinary ones
//! from the start, so they can spill while the writer goes on, and so can the list of them.
//!
//! A draft belongs to one writer and has no lock. Pushing takes the dataset's mutex for a moment,
//! to notice a free, and publishing may wait for a change of the dataset.
//!
//! A write that fails half way leaves a gap in the rows. So writes go through
//! [`write_or_poison`](PartitionDraft::write_or_poison), after which a failed draft stays failed.

use super::dataset::Dataset;
use super::index::IndexTree;
use super::partition::Partition;
use super::rebuild::StorageLevel;
use super::segment::{Segment, SegmentChunks, SegmentEntry};
use super::segment_tree::SegmentTree;
use super::version::Version;
use crate::account::Account;
use crate::error::{Error, Result};
use crate::pool::wait_graph::Actor;
use crate::pool::{ActiveWriter, Chunk, EvictionAction, Sizing, Terms};

/// What publishing a draft does to a partition that has its index already.
#[derive(Clone, Copy)]
pub(super) enum IfPresent {
    Replace,
    /// The partition that is there stays, and the draft is thrown away.
    Keep,
    /// As `Keep`, for this async computation. Once its future is dropped, nothing is published.
    KeepWhileComputing(Actor),
}

/// The segments of a partition that is being written. Dropping it frees them.
pub struct PartitionDraft {
    dataset: Dataset,
    /// The partition's index. `None` takes the one after the highest, at the time of publishing.
    index: Option<usize>,
    /// The dataset's account, set to give new chunks the eviction action of the storage level.
    account: Account,
    /// Counts this draft among the store's writers, which share the memory for staging.
    active_writer: ActiveWriter,
    /// The version whose lost tree this draft replaces, if it is a rebuild.
    rebuilds: Option<Partition>,
    /// Whether it will never be published as a partition.
    pub(super) is_scratch: bool,
    pub(super) if_present: IfPresent,
    segments: IndexTree<SegmentEntry>,
    /// The error that every further call gives. It is set while a write is under way, and stays set
    /// if that fails or panics.
    poison: Option<Error>,
}

impl PartitionDraft {
    pub(super) fn new(dataset: &Dataset, index: Option<usize>) -> Self {
        let account = dataset.account();
        let account = match dataset.0.index.level {
            StorageLevel::Spillable => account.clone(),
            StorageLevel::MemoryOnly => account.with_eviction_action(EvictionAction::StayInMemory),
            StorageLevel::Droppable { cost } => {
                let key = dataset.0.index.droppables.new_key(cost);
                account.with_eviction_action(EvictionAction::DropPartition { key, last_use: 0 })
            }
        };
        Self::with_account(dataset, index, account)
    }

    /// A draft that, when it is published, becomes the tree of `partition`'s version.
    pub(super) fn for_rebuild(partition: &Partition, version: &Version) -> Self {
        let Partition { dataset, index, .. } = partition;
        let mut draft = match version.drop_key() {
            // A droppable partition keeps its key and the time of its last read, so that the
            // eviction policy treats a rebuild as it does a load, and not as new data.
            Some(key) => {
                let last_use = version.slot.last_use();
                let action = EvictionAction::DropPartition { key, last_use };
                let account = dataset.account().with_eviction_action(action);
                Self::with_account(dataset, Some(*index), account)
            }
            None => Self::new(dataset, Some(*index)),
        };
        draft.rebuilds = Some(partition.clone());
        draft
    }

    fn with_account(dataset: &Dataset, index: Option<usize>, account: Account) -> Self {
        Self {
            dataset: dataset.clone(),
            index,
            active_writer: account.begin_writing(),
            account,
            rebuilds: None,
            is_scratch: false,
            if_present: IfPresent::Replace,
            segments: IndexTree::default(),
            poison: None,
        }
    }

    /// Has the draft ask for its memory on these terms.
    pub(crate) fn on_terms(self, terms: Terms) -> Self {
        Self { account: self.account.on_terms(terms), ..self }
    }

    pub fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    /// Whether it has no segment yet.
    pub fn is_empty(&self) -> bool {
        self.segments.totals().entries == 0
    }

    /// The length of the chunks that its segments do not share.
    pub(crate) fn own_bytes(&self) -> u64 {
        self.segments.totals().own_bytes
    }

    /// The account that the partition's chunks must be built from.
    pub fn account(&self) -> &Account {
        &self.account
    }

    /// How large the next segment should be, for a format that wants at most `most` bytes. It
    /// shrinks with the memory limit, and as more writers share it.
    pub fn segment_bytes(&self, most: usize) -> usize {
        Sizing(self.account().limit()).segment(self.active_writer.count(), most)
    }

    /// Whether the store has no other writer.
    #[cfg(feature = "arrow")]
    pub fn is_only_writer(&self) -> bool {
        self.active_writer.count() == 1
    }

    /// Fails if an earlier write did.
    #[inline]
    pub fn check_not_poisoned(&self) -> Result<()> {
        self.poison.clone().map_or(Ok(()), Err)
    }

    /// Runs a write that may fail half done. If it does, what was written is freed at once and
    /// the draft refuses everything after, so that a partition with a gap is never published.
    ///
    /// This is not the buffers' `Poisonable`, which replaces all that it wraps with the error. A
    /// draft outlives a failure, to go on giving its dataset and schema.
    pub fn write_or_poison(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.check_not_poisoned()?;
        // Poison first, so that the draft stays poisoned if `write` panics.
        self.poison = Some(self.dataset.0.panic_error.clone());
        self.poison = write(self).err();
        if self.poison.is_some() {
            self.segments = IndexTree::default();
        }
        self.check_not_poisoned()
    }

    /// Adds a segment, which must have at least one row. [`Segment`] says what the two kinds of
    /// notes are.
    pub(crate) fn push_segment(
        &mut self,
        rows: usize,
        chunks: SegmentChunks,
        notes: &[u8],
        local_notes: &[u8],
    ) -> Result<()> {
        debug_assert!(rows > 0);
        // An ordinary writer stops early if its dataset has been freed. A rebuild or an export
        // serves a reader that is under way, and those outlast a free.
        if self.rebuilds.is_none() && !self.is_scratch {
            self.dataset.check_live()?;
        }
        let segment = Segment::new(&self.account, rows, chunks, notes, local_notes)?;
        let editor = self.dataset.editor(&self.account);
        self.segments = editor.pushed(&self.segments, SegmentEntry::new(segment))?;
        Ok(())
    }

    /// Adds a segment that is one chunk and has no notes.
    pub(crate) fn push_chunk(&mut self, rows: usize, chunk: Chunk) -> Result<()> {
        self.push_segment(rows, vec![chunk].into(), &[], &[])
    }

    /// The segments, for a caller that puts them somewhere itself. Fails if the draft is poisoned.
    pub(super) fn into_segments(mut self) -> Result<IndexTree<SegmentEntry>> {
        self.check_not_poisoned().map(|()| std::mem::take(&mut self.segments))
    }

    /// As [`into_segments`](Self::into_segments), for a draft of a few, which then stay in memory.
    pub(super) fn into_entries(self) -> Result<Vec<SegmentEntry>> {
        let terms = self.account.terms();
        let segments = self.into_segments()?;
        let entries = segments.entries_in(0..segments.totals().rows, terms);
        entries.map(|found| Ok(found?.0)).collect()
    }

    /// Publishes the segments as a new version of the partition, or for a rebuild as the tree of
    /// the version that was lost. With `IfPresent::Keep` it may return a partition that was there
    /// instead.
    pub fn publish(mut self) -> Result<Partition> {
        self.check_not_poisoned()?;
        let editor = self.dataset.editor(&self.account);
        let tree = SegmentTree::new(editor, std::mem::take(&mut self.segments))?;
        if let Some(partition) = self.rebuilds.take() {
            return partition.replace_tree(tree).map(|()| partition);
        }
        self.dataset.take_out_hidden();
        self.account.check_room_left_by_index()?;
        let version = Version::new(editor, tree)?;
        self.dataset.publish(self.index, version, self.if_present, self.account.terms())
    }
}
