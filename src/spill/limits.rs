//! How far the spill files may grow.
//!
//! A [`Disk`] obeys one of two limits:
//!
//! - **A quota**, if the store was given one. It caps the live bytes of all files together, and
//!   nothing ever passes it.
//! - **The free space of each file's disk** otherwise. Before each write we ask the file system,
//!   and leave other programs the share that `free_space.rs` sets.
//!
//! Other programs can use up that second limit at any time. A store would then be stuck, since
//! deleting rows and compacting must spill a little before they free anything. So the pool may give
//! such a write an *overdraft*: leave to grow a file by a stated number of bytes past the size at
//! which it last kept to the rule.
//!
//! The figures are under the mutex of [`Disk`]. A file is always asked for its free space with that
//! mutex released.

use super::disk::{Disk, SpillTarget};
use super::free_space::DiskSpace;
use crate::error::{Error, ErrorKind, Result};
use bytesize::ByteSize;
use std::sync::atomic::Ordering::Relaxed;

impl Disk {
    #[inline]
    pub fn has_quota(&self) -> bool {
        self.quota.is_some()
    }

    /// Whether the quota is zero, so that nothing can spill.
    pub fn is_switched_off(&self) -> bool {
        self.quota == Some(0)
    }

    /// The quota, or `u64::MAX` if there is none.
    pub(super) fn quota_bytes(&self) -> u64 {
        self.quota.unwrap_or(u64::MAX)
    }

    /// The bytes that the quota still allows. Without a quota, that is more than any write needs.
    pub fn quota_left(&self) -> usize {
        (self.quota_bytes() - self.live_bytes()).try_into().unwrap_or(usize::MAX)
    }

    /// Whether a write of `bytes` would be within the limit at this moment, without an overdraft.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        if self.has_quota() {
            return self.quota_left() >= bytes;
        }
        self.targets.iter().enumerate().any(|(file_index, target)| {
            let live_bytes = self.allocations.lock().files[file_index].live_bytes;
            target.file.disk_space().is_none_or(|space| space.allows(live_bytes + bytes as u64))
        })
    }

    /// Fails if a file's live ranges, which include those of writes under way, would leave other
    /// programs too little of its disk, and the `overdraft` does not cover the excess.
    pub(super) fn check_free_space(&self, file_index: usize, overdraft: Option<u64>) -> Result<()> {
        let SpillTarget { file, label, .. } = &self.targets[file_index];
        // A file that cannot tell how full its disk is gets written until a write fails.
        let Some(space) = file.disk_space() else { return Ok(()) };
        // Idle blocks count as available, so they must not stand in the space that is left to others.
        let live_bytes = self.allocations.lock().files[file_index].live_bytes;
        self.discard_at_least(space.bytes_to_leave(live_bytes).saturating_sub(space.free_bytes), 0);
        let usage = &mut self.allocations.lock().files[file_index];
        if space.allows(usage.live_bytes) {
            usage.allowed_bytes = usage.live_bytes;
            return Ok(());
        }
        if overdraft.is_some_and(|bytes| usage.live_bytes <= usage.allowed_bytes + bytes) {
            self.may_be_overdrawn.store(true, Relaxed);
            return Ok(());
        }
        Err(free_space_error(label, usage.live_bytes, space))
    }

    /// Whether an overdraft has been used, and has not yet been seen to be repaid.
    ///
    /// This is one atomic load, so the pool can ask for every new chunk, and make the system calls
    /// of [`overdrawn_bytes`](Self::overdrawn_bytes) only if it is true.
    #[inline]
    pub fn may_be_overdrawn(&self) -> bool {
        self.may_be_overdrawn.load(Relaxed)
    }

    /// The bytes that the files have taken by overdraft and have not given back. Asks each file
    /// system for its free space, and brings [`may_be_overdrawn`](Self::may_be_overdrawn) up to
    /// date.
    pub fn overdrawn_bytes(&self) -> usize {
        let spaces: Vec<_> = self.targets.iter().map(|target| target.file.disk_space()).collect();
        let allocations = self.allocations.lock();
        let mut overdrawn = 0;
        for (usage, space) in allocations.files.iter().zip(spaces) {
            // If other programs have made room since, the file keeps to the rule and owes nothing.
            if space.is_some_and(|space| !space.allows(usage.live_bytes)) {
                overdrawn += usage.live_bytes.saturating_sub(usage.allowed_bytes);
            }
        }
        self.may_be_overdrawn.store(overdrawn > 0, Relaxed);
        overdrawn.try_into().unwrap_or(usize::MAX)
    }

    /// The error for a write that would pass the quota.
    pub(super) fn quota_error(&self, live_bytes: u64, wanted_bytes: u64) -> Error {
        let message = format!(
            "the disk quota of {} is used up: {} is spilled, and {} more must be. \
             Raise the quota or free some data.",
            ByteSize(self.quota_bytes()),
            ByteSize(live_bytes),
            ByteSize(wanted_bytes)
        );
        Error::new(ErrorKind::DiskFull, message)
    }

    /// The error for new data that would fit, but only by taking the headroom that the pool keeps
    /// for deleting rows and compacting.
    pub fn headroom_error(&self) -> Error {
        let (limit, remedy) = match self.quota {
            Some(quota) => (format!("the disk quota of {}", ByteSize(quota)), "Raise the quota"),
            None => {
                ("the disk space that is not left to other programs".into(), "Set a disk quota")
            }
        };
        let message = format!(
            "{limit} has no room for new data: {} is spilled, and the rest of it and some memory \
             are kept for deleting rows and compacting. {remedy}, free some data, or make tables \
             that never change `without_headroom`.",
            ByteSize(self.live_bytes())
        );
        Error::new(ErrorKind::DiskFull, message)
    }
}

/// The error for a file that would leave other programs too little if it grew to `file_bytes`.
pub(super) fn free_space_error(label: &str, file_bytes: u64, space: DiskSpace) -> Error {
    let message = format!(
        "{label} cannot grow to {}: its disk has {} free, and {} is left to other programs. \
         Free some data, spill to another disk, or set a disk quota, which replaces this rule.",
        ByteSize(file_bytes),
        ByteSize(space.free_bytes),
        ByteSize(space.bytes_to_leave(file_bytes))
    );
    Error::new(ErrorKind::DiskFull, message)
}
