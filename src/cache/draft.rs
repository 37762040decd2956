//! A partition that is being written, and that nobody else can see.

use super::dataset::Dataset;
use super::partition::{Partition, Segment, Version};
use crate::account::Account;
use crate::error::{Error, Result};
use crate::pool::{Chunk, Sizing};
use std::sync::{Arc, atomic::Ordering::Relaxed};

/// Dropping it frees all that was written.
pub(crate) struct Draft {
    dataset: Dataset,
    index: usize,
    segments: Vec<Arc<Segment>>,
    /// Set while a write is under way, and for good if that failed or panicked half done.
    broken: Option<Error>,
}

impl Draft {
    pub(super) fn new(dataset: &Dataset, index: usize) -> Self {
        dataset.account().0.pool.writers.fetch_add(1, Relaxed);
        Self { dataset: dataset.clone(), index, segments: Vec::new(), broken: None }
    }

    pub fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    pub fn account(&self) -> &Account {
        self.dataset.account()
    }

    /// How large the next segment should be, for a format that wants at most `most`.
    pub fn segment_bytes(&self, most: usize) -> usize {
        Sizing(self.account().limit()).segment(self.account().0.pool.writers.load(Relaxed), most)
    }

    /// Fails if an earlier write did.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.broken.clone().map_or(Ok(()), Err)
    }

    /// Runs a write that may fail half done. If it does, what was written is freed at once and
    /// the draft refuses everything after, so that a partition with a gap is never published.
    pub fn attempt(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.check()?;
        self.broken = Some(self.dataset.0.interrupted.clone());
        self.broken = write(self).err();
        if self.broken.is_some() {
            self.segments = Vec::new();
        }
        self.check()
    }

    pub fn push(&mut self, rows: usize, chunks: Vec<Chunk>, notes: &[u8]) -> Result<()> {
        self.dataset.check_live()?;
        let _charge = self.account().0.charge(Segment::cost(chunks.len(), notes.len()))?;
        self.segments.push(Arc::new(Segment { rows, chunks: chunks.into(), notes: notes.into(), _charge }));
        Ok(())
    }

    /// Makes the partition appear, in place of any that had its index.
    pub fn publish(mut self, notes: &[u8]) -> Result<Partition> {
        self.check()?;
        let _charge = self.account().0.charge(Version::cost(notes.len()))?;
        let segments: Box<[_]> = std::mem::take(&mut self.segments).into();
        let rows = segments.iter().map(|segment| segment.rows as u64).sum();
        self.dataset.publish(self.index, Version { number: 0, rows, segments, notes: notes.into(), _charge })
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.account().0.pool.writers.fetch_sub(1, Relaxed);
    }
}
