//! A partition that is being written, and that nobody else can see.

use super::dataset::Dataset;
use super::partition::{Partition, Version};
use super::rebuild::StorageLevel;
use super::segment::{Segment, SegmentChunks, SegmentEntry};
use super::segment_tree::SegmentTree;
use crate::account::Account;
use crate::error::{Error, Result};
use crate::pool::{ActiveWriter, EvictionAction, Sizing, Terms};

/// What publishing a draft does to a partition that has its index already.
#[derive(Clone, Copy)]
pub(super) enum IfPresent {
    Replace,
    /// The draft is thrown away.
    Keep,
}

/// Dropping it frees all that was written.
pub struct PartitionDraft {
    dataset: Dataset,
    /// `None` for the one after the highest, when it is published.
    index: Option<usize>,
    /// The dataset's account, with the way that this partition's chunks are kept.
    account: Account,
    /// Counts this draft among the store's writers, which share the memory for staging.
    active_writer: ActiveWriter,
    /// The partition that this is a rebuild of.
    original: Option<Partition>,
    /// Whether it will never be published as a partition.
    pub(super) is_scratch: bool,
    pub(super) if_present: IfPresent,
    segments: Vec<SegmentEntry>,
    /// Set while a write is under way, and for good if that failed or panicked half done.
    broken: Option<Error>,
}

impl PartitionDraft {
    pub(super) fn new(
        dataset: &Dataset,
        index: Option<usize>,
        original: Option<Partition>,
    ) -> Self {
        let account = dataset.account();
        let last_use = original.as_ref().map_or(0, |original| original.version.slot.last_use());
        let account = match (
            dataset.0.level,
            original.as_ref().and_then(|original| original.version.drop_key()),
        ) {
            (_, Some(key)) => {
                account.with_eviction_action(EvictionAction::DropPartition { key, last_use })
            }
            (StorageLevel::Droppable { cost }, None) => {
                account.with_eviction_action(EvictionAction::DropPartition {
                    key: dataset.0.droppables.new_key(cost),
                    last_use,
                })
            }
            (StorageLevel::MemoryOnly, None) => {
                account.with_eviction_action(EvictionAction::StayInMemory)
            }
            (StorageLevel::Spillable, None) => account.clone(),
        };
        Self {
            dataset: dataset.clone(),
            index,
            active_writer: account.begin_writing(),
            account,
            original,
            is_scratch: false,
            if_present: IfPresent::Replace,
            segments: Vec::new(),
            broken: None,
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
        self.segments.is_empty()
    }

    /// The length of the chunks that its segments do not share.
    pub(crate) fn own_bytes(&self) -> u64 {
        self.segments.iter().map(SegmentEntry::own_bytes).sum()
    }

    /// Where the partition's chunks must come from.
    pub fn account(&self) -> &Account {
        &self.account
    }

    /// How large the next segment should be, for a format that wants at most `most`.
    pub fn segment_bytes(&self, most: usize) -> usize {
        Sizing(self.account().limit()).segment(self.active_writer.count(), most)
    }

    /// Fails if an earlier write did.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.broken.clone().map_or(Ok(()), Err)
    }

    /// Runs a write that may fail half done. If it does, what was written is freed at once and
    /// the draft refuses everything after, so that a partition with a gap is never published.
    pub fn write_or_poison(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.check()?;
        self.broken = Some(self.dataset.0.interrupted.clone());
        self.broken = write(self).err();
        if self.broken.is_some() {
            self.segments = Vec::new();
        }
        self.check()
    }

    /// Adds a segment, which must have rows, with its notes and remarks.
    pub(crate) fn push(
        &mut self,
        rows: usize,
        chunks: impl Into<SegmentChunks>,
        text: [&[u8]; 2],
    ) -> Result<()> {
        debug_assert!(rows > 0);
        // A rebuild or an export serves a reader that is under way, and those outlast a free.
        if self.original.is_none() && !self.is_scratch {
            self.dataset.check_live()?;
        }
        self.segments.push(Segment::entry(&self.account, rows, chunks.into(), text)?);
        Ok(())
    }

    pub(super) fn into_entries(mut self) -> Result<Vec<SegmentEntry>> {
        self.check().map(|()| std::mem::take(&mut self.segments))
    }

    /// Makes the partition appear, or gives the one that it was told to keep.
    pub fn publish(mut self) -> Result<Partition> {
        self.check()?;
        let tree = SegmentTree::new(
            &self.account,
            &self.dataset.0.bodies,
            std::mem::take(&mut self.segments),
        )?;
        if let Some(original) = self.original.take() {
            return original.restore(tree).map(|()| original);
        }
        let version = Version::new(&self.dataset, &self.account, tree)?;
        self.dataset.publish(self.index, version, self.if_present)
    }
}
