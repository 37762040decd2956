//! The *change lock*, which lets one thread at a time change a dataset's rows, and publishing what
//! its holder has made.
//!
//! The lock is no mutex, but an entry in the dataset's `SingleFlight`. So its holder may block and
//! run the user's code, and readers go on meanwhile. Other threads that want to change, publish or
//! free a partition wait, and are woken when the [`ChangeGuard`] drops.
//!
//! The lock does not stop its own thread. The user's code in an edit may write or free a partition
//! of the very table that it edits, so [`Dataset::publish_change`] checks that the versions which
//! the change began with are still the current ones.

use super::{Dataset, DatasetState, DatasetWork};
use crate::cache::partition::Partition;
use crate::cache::single_flight::FlightGuard;
use crate::cache::version::DirectoryEntry;
use crate::error::{Error, ErrorKind, Result};
use std::sync::Arc;

/// Holds a dataset's change lock until it drops.
pub(in crate::cache) type ChangeGuard<'a> = FlightGuard<'a, DatasetWork, DatasetState>;

impl Dataset {
    /// Waits for the change lock, and takes it.
    ///
    /// Fails with `Freed`, with `Deadlock` if the holder waits for this thread, and with
    /// `InvalidInput` if this thread is the holder.
    pub(in crate::cache) fn lock_for_change(&self) -> Result<ChangeGuard<'_>> {
        let state = self.unless_freed(self.lock_between_changes()?)?;
        state.try_start(DatasetWork::Change).ok_or_else(|| self.nested_change_error())
    }

    /// Fails with `InvalidInput` if this thread holds the change lock.
    pub(crate) fn check_not_changing(&self) -> Result<()> {
        if self.0.state.lock().is_running_on_this_thread(DatasetWork::Change) {
            return Err(self.nested_change_error());
        }
        Ok(())
    }

    /// Publishes new versions of several partitions, all in one step or none. The caller must hold the
    /// change lock.
    pub(in crate::cache) fn publish_change(
        &self,
        versions: Vec<DirectoryEntry>,
    ) -> Result<Vec<Partition>> {
        let account = self.account().for_reclaiming();
        loop {
            let old = self.live_directory()?;
            if versions.is_empty() {
                return Ok(Vec::new());
            }
            // The holder's own thread may have written or freed a partition meanwhile, and a thread
            // that it was waiting for may have freed one. Either way the partition's origin has
            // changed.
            for DirectoryEntry { index, version } in &versions {
                let current = old.get(*index, account.terms())?;
                if current.map(|it| it.version.facts().origin) != version.origin {
                    return Err(self.replaced_during_edit_error());
                }
            }
            let new = Arc::new(old.with(self.editor(&account), &versions)?);

            let mut state = self.lock_live()?;
            // A computation gives way to a partition that appears meanwhile. So a change that created
            // this one would stand in for all the rows that are being computed.
            let creates_computed = |entry: &&DirectoryEntry| {
                entry.version.origin.is_none()
                    && state.is_running(DatasetWork::Compute(entry.index))
            };
            if let Some(DirectoryEntry { index, .. }) = versions.iter().find(creates_computed) {
                let message = format!(
                    "partition {index} of {self} is being computed, which would undo a change. \
                     Wait for it with `get_or_compute` first."
                );
                return Err(Error::new(ErrorKind::AlreadyExists, message));
            }
            if state.try_swap(&old, &new, &versions) {
                // Freeing the replaced versions' chunks may do I/O.
                drop(state);
                return Ok(versions.into_iter().map(|entry| new.handle(self, entry)).collect());
            }
        }
    }

    pub(in crate::cache) fn replaced_during_edit_error(&self) -> Error {
        let message = format!(
            "a partition of {self} was freed or written anew from within an edit, while this \
             change of it was under way. Do that before or after the edit."
        );
        Error::new(ErrorKind::InvalidInput, message)
    }

    fn nested_change_error(&self) -> Error {
        let message = format!("{self} cannot be changed from within an edit of it");
        Error::new(ErrorKind::InvalidInput, message)
    }
}
