//! Adding whole partitions to a dataset: starting drafts, publishing them, and computing a missing
//! partition only once.
//!
//! Any number of drafts can be written at once, even for one index, since a draft holds no lock.
//! Publishing takes the dataset's mutex, after waiting for any change on another thread, and the
//! last draft to be published wins.
//!
//! Only `get_or_compute` keeps callers from doing the same work twice. Those that wait in it are
//! woken when the computation ends, when some writer publishes the partition first, and when the
//! dataset is freed.

use super::{Dataset, DatasetState, DatasetWork, LockedState};
use crate::cache::draft::{IfPresent, PartitionDraft};
use crate::cache::partition::Partition;
use crate::cache::version::{DirectoryEntry, Version};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::Terms;
use std::sync::Arc;

impl Dataset {
    /// Starts a draft of partition `index`. Fails with `Freed`.
    pub(crate) fn draft(&self, index: usize) -> Result<PartitionDraft> {
        self.check_live()?;
        Ok(PartitionDraft::new(self, Some(index)))
    }

    /// Starts a draft that takes the index after the highest when it is published.
    pub(crate) fn next_draft(&self) -> Result<PartitionDraft> {
        if self.0.can_rebuild {
            let message = format!("cannot append to {self}, which is rebuilt by partition number");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        self.check_live()?;
        Ok(PartitionDraft::new(self, None))
    }

    /// Starts a draft that is never published as a partition. Its segments take the place of others
    /// in a compaction, or go into an exported stream.
    pub(crate) fn scratch_draft(&self) -> PartitionDraft {
        let mut draft = PartitionDraft::new(self, None);
        draft.is_scratch = true;
        draft
    }

    /// Looks a partition up. If it is missing, one caller runs `compute`, which must publish the
    /// draft, while the others wait. If that fails or panics, one of the waiters computes.
    pub(crate) fn get_or_compute(
        &self,
        index: usize,
        compute: impl FnOnce(PartitionDraft) -> Result<Partition>,
    ) -> Result<Partition> {
        let work = DatasetWork::Compute(index);
        let _computing = loop {
            if let Some(partition) = self.find(index, Terms::default())? {
                return Ok(partition);
            }
            // The lookup may need the disk, so it cannot share the lock with this. It is made again
            // unless the directory in memory shows that the partition is still missing.
            let may_be_there =
                |state: &DatasetState| state.is_freed() || !state.directory.surely_lacks(index);
            let description = format_args!("the computation of partition {index} of {self}");
            let state = self.0.state.lock().wait_for_or_until(work, description, may_be_there)?;
            if may_be_there(&state) {
                continue;
            }
            break state.try_start(work).ok_or_else(|| {
                let message =
                    format!("computing partition {index} of {self} needs that same partition");
                Error::new(ErrorKind::InvalidInput, message)
            })?;
        };
        let mut draft = PartitionDraft::new(self, Some(index));
        // A writer may finish the partition meanwhile, and a lookup must not overwrite its rows.
        draft.if_present = IfPresent::Keep;
        compute(draft)
    }

    /// Makes `version` the current one of partition `index`, or of a new last partition if that is
    /// `None`. Returns the partition as it then is.
    pub(in crate::cache) fn publish(
        &self,
        index: Option<usize>,
        version: Arc<Version>,
        if_present: IfPresent,
        terms: Terms,
    ) -> Result<Partition> {
        let index_in = |state: &LockedState<'_>, highest_published| {
            index.or_else(|| next_index(state, highest_published)).ok_or_else(|| {
                Error::new(ErrorKind::TooLarge, format!("{self} has no partition number left"))
            })
        };
        let account = self.account().on_terms(terms);
        loop {
            let old = self.unless_freed(self.lock_between_changes()?)?.directory.clone();
            // This may read the disk, so it cannot be under the lock.
            let highest = if index.is_none() { old.highest_index(terms)? } else { None };
            let index = index_in(&self.0.state.lock(), highest)?;
            if !matches!(if_present, IfPresent::Replace)
                && let Some(present) = old.get(index, terms)?
            {
                return Ok(old.handle(self, present));
            }
            let added = [DirectoryEntry { index, version: version.clone() }];
            let new = Arc::new(old.with(self.editor(&account), &added)?);

            let mut state = self.unless_freed(self.lock_between_changes()?)?;
            // The computation ends under this lock too, so it cannot publish after its successor began.
            if let IfPresent::KeepWhileComputing(computation) = if_present
                && !state.is_run_by(DatasetWork::Compute(index), computation)
            {
                let message = format!("the computation of partition {index} of {self} has ended");
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
            if index_in(&state, highest)? == index && state.try_swap(&old, &new, &added) {
                state.wake_waiters();
                // Freeing the replaced version's chunks may do I/O.
                drop(state);
                drop(old);
                version.register_if_droppable();
                let [entry] = added;
                return Ok(new.handle(self, entry));
            }
        }
    }
}

/// The index after every partition that exists or is being computed. `None` if that overflows.
fn next_index(state: &LockedState<'_>, highest_published: Option<usize>) -> Option<usize> {
    let highest_computing = match state.highest_running() {
        Some(DatasetWork::Compute(index)) => Some(index),
        Some(DatasetWork::Change | DatasetWork::AsyncChange) | None => None,
    };
    highest_published.max(highest_computing).map_or(Some(0), |highest| highest.checked_add(1))
}
