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

use super::{Dataset, DatasetWork, LockedState};
use crate::cache::draft::{IfPresent, PartitionDraft};
use crate::cache::partition::{Partition, Version};
use crate::error::{Error, ErrorKind, Result};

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
        let state = self.0.state.lock().wait_for_or_until(
            work,
            format_args!("the computation of partition {index} of {self}"),
            |state| state.is_freed() || state.partitions.contains_key(&index),
        )?;
        let state = self.unless_freed(state)?;
        if let Some(version) = state.partitions.get(&index) {
            return Ok(self.handle(index, version));
        }
        let Some(_computing) = state.try_start(work) else {
            let message =
                format!("computing partition {index} of {self} needs that same partition");
            return Err(Error::new(ErrorKind::InvalidInput, message));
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
        version: Version,
        if_present: IfPresent,
    ) -> Result<Partition> {
        let mut state = self.unless_freed(self.lock_between_changes()?)?;
        let index = index.or_else(|| next_index(&state)).ok_or_else(|| {
            Error::new(ErrorKind::TooLarge, format!("{self} has no partition number left"))
        })?;
        if let (Some(present), IfPresent::Keep) = (state.partitions.get(&index), if_present) {
            return Ok(self.handle(index, present));
        }
        let (version, replaced) = state.insert(index, version);
        state.wake_waiters();
        // Freeing the replaced version's chunks may do I/O.
        drop(state);
        drop(replaced);
        version.register_if_droppable();
        Ok(Partition { dataset: self.clone(), index, version })
    }
}

/// The index after every partition that exists or is being computed. `None` if that overflows.
fn next_index(state: &LockedState<'_>) -> Option<usize> {
    let highest_published = state.partitions.keys().next_back().copied();
    let highest_computing = match state.highest_running() {
        Some(DatasetWork::Compute(index)) => Some(index),
        Some(DatasetWork::Change) | None => None,
    };
    highest_published.max(highest_computing).map_or(Some(0), |highest| highest.checked_add(1))
}
