//! Allocating and freeing ranges of the spill files.
//!
//! Except while it is being discarded, each range of a file is in one of three states:
//!
//! - *Live*: it holds a chunk's copy, or a write to it is under way.
//! - *Idle*: it has been freed, but the file system still has blocks behind it. Writes take idle
//!   ranges first, so that a store whose data turns over does not make its files grow.
//! - *Vacant*: it was never written, or it has been *discarded* by punching a hole. A range whose
//!   discard failed is vacant too, though it still has its blocks.
//!
//! Freeing a range makes it idle and does no I/O. Trimming makes idle ranges vacant.
//!
//! All of this is recorded in [`Allocations`], under the one mutex of [`Disk`]. A discard runs with
//! that mutex released. Its range is in none of the three states meanwhile, so no write can be
//! given it.

use super::disk::Disk;
use super::extent::{MAX_FILE_BYTES, join_position, split_position};
use super::free_space::DiskSpace;
use super::indexed::IndexedExtents;
use super::limits::free_space_error;
use crate::error::Result;
use crate::memory::Space;

/// In one file, each time that the store tidies up. The thread that does that also reads ahead, and each
/// discard holds up the file's writes.
const MAX_DISCARDS_IN_THE_BACKGROUND: usize = 256;
/// While a file is being written, a shorter run is not worth holding those writes up for.
const MIN_DISCARD_BETWEEN_WRITES: u64 = 256 << 10;

/// Shorter runs are discarded all the same once the idle bytes are this many times the live ones. Where
/// small chunks are freed at random, the longest have about 50 blocks by then, and at 1 they would have 7.
const MAX_FRAGMENTS_PER_LIVE_BYTE: u64 = 3;

/// Before that, from this many times, writes are [cut to fit](Disk::preferred_write_bytes) the runs.
const FILL_GAPS_AT_IDLE_PER_LIVE_BYTE: u64 = 2;

/// What is in use in all of a disk's files.
pub(super) struct Allocations {
    /// One for each of the disk's targets, in the same order.
    pub files: Vec<FileAllocations>,
    /// The sum of the files' live bytes, and of the scratch files' sizes. This is what the quota limits.
    live_bytes: u64,
    pub indexed: IndexedExtents,
}

/// What is in use in one file.
pub(super) struct FileAllocations {
    /// The idle and the vacant ranges.
    free: Space,
    pub live_bytes: u64,
    /// Whether a range has been allocated since the last [`Disk::trim_unwanted`].
    is_busy: bool,
    /// The baseline for a *disk overdraft*. It is not a limit, and is unused under a quota.
    ///
    /// Without a quota, a write must leave other programs their share of the disk's free space.
    /// `check_free_space`, in `limits.rs`, sets this to `live_bytes` whenever a write passes that
    /// test. A write for a delete or a compaction may fail the test and still go ahead, as long as
    /// `live_bytes` stays within this plus the headroom. What is above this is then the overdraft.
    /// `free` lowers it, so that it never exceeds `live_bytes`.
    pub allowed_bytes: u64,
}

impl Allocations {
    /// The record for this many empty files.
    pub fn new(file_count: usize) -> Self {
        let empty_file = |_| {
            let mut free = Space::default();
            free.add_vacant(0..MAX_FILE_BYTES);
            FileAllocations { free, live_bytes: 0, is_busy: false, allowed_bytes: 0 }
        };
        let files = (0..file_count).map(empty_file).collect();
        Self { files, live_bytes: 0, indexed: IndexedExtents::default() }
    }

    fn idle_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.free.idle()).sum()
    }

    pub fn free(&mut self, position: u64, bytes: u64) {
        let (file_index, offset) = split_position(position);
        let file = &mut self.files[file_index];
        file.free.add_idle(offset..offset + bytes);
        file.live_bytes -= bytes;
        // The baseline follows the file down. Other programs may take the freed space, so growing
        // back to the old size must pass the free-space test again, or count as an overdraft.
        file.allowed_bytes = file.allowed_bytes.min(file.live_bytes);
        self.live_bytes -= bytes;
    }
}

impl Disk {
    /// The bytes of all live ranges.
    pub fn live_bytes(&self) -> u64 {
        self.allocations.lock().live_bytes
    }

    /// Finds a range of `len` bytes, which must be whole blocks, in one file. May block to discard
    /// idle ranges.
    ///
    /// Fails with the quota's error if that would pass the quota, and also if the file has no such
    /// range below `MAX_FILE_BYTES`. The disk's free space is the caller's to check.
    pub(super) fn allocate(&self, file_index: usize, len: usize) -> Result<PendingRange<'_>> {
        let bytes = len as u64;
        let mut allocations = self.allocations.lock();
        let live_before = allocations.live_bytes;
        let file = &mut allocations.files[file_index];
        // The quota is fixed and the live bytes never pass it, so this cannot underflow.
        let is_within_quota = bytes <= self.quota_bytes() - live_before;
        let offset = is_within_quota
            .then(|| file.free.take_idle(bytes).or_else(|| file.free.take_vacant(bytes)))
            .flatten()
            .ok_or_else(|| self.quota_error(live_before, bytes))?;
        file.live_bytes += bytes;
        file.is_busy = true;
        allocations.live_bytes += bytes;
        let idle_bytes = allocations.idle_bytes();
        // Idle blocks take space on the disk too, so live and idle bytes together must stay within
        // the quota.
        let past_quota = idle_bytes.saturating_sub(self.quota_bytes() - allocations.live_bytes);
        // Nor should most of a file be idle. A write does only its share of that, or one would have
        // to wait while a large file is rid of all its fragments.
        let share = |most_idle: u64| idle_bytes.saturating_sub(most_idle).min(2 * bytes);
        let live_bytes = allocations.live_bytes;
        let (in_long_runs, in_any_runs) =
            (share(live_bytes), share(MAX_FRAGMENTS_PER_LIVE_BYTE * live_bytes));
        drop(allocations);

        let range = PendingRange { disk: self, position: join_position(file_index, offset), len };
        let discarded = self.discard_at_least(in_long_runs, MIN_DISCARD_BETWEEN_WRITES);
        self.discard_at_least(past_quota.max(in_any_runs).saturating_sub(discarded), 0);
        Ok(range)
    }

    /// Counts `bytes` more of a scratch file, which has `earlier_bytes` on a disk with this `space`. Fails where a spill would.
    pub fn count_scratch(
        &self,
        bytes: u64,
        earlier_bytes: u64,
        space: Option<DiskSpace>,
    ) -> Result<()> {
        let file_bytes = earlier_bytes + bytes;
        if let Some(space) = space.filter(|space| !self.has_quota() && !space.allows(file_bytes)) {
            return Err(free_space_error("a scratch file", file_bytes, space));
        }
        let mut allocations = self.allocations.lock();
        let Some(quota_left) = (self.quota_bytes() - allocations.live_bytes).checked_sub(bytes)
        else {
            return Err(self.quota_error(allocations.live_bytes, bytes));
        };
        allocations.live_bytes += bytes;
        let past_quota = allocations.idle_bytes().saturating_sub(quota_left);
        drop(allocations);
        self.discard_at_least(past_quota, 0);
        Ok(())
    }

    /// For a scratch file of this size that is being closed.
    pub fn forget_scratch(&self, bytes: u64) {
        self.allocations.lock().live_bytes -= bytes;
    }

    /// The most that the next write should be, if it has the choice.
    ///
    /// Where small chunks are freed at random, a file's gaps stay far shorter than a request. Writing
    /// around them would make it grow without end, and punching one out costs more than filling it. So
    /// once a file is mostly gaps, writes are cut to fit those.
    pub fn preferred_write_bytes(&self) -> usize {
        let allocations = self.allocations.lock();
        if allocations.idle_bytes() <= FILL_GAPS_AT_IDLE_PER_LIVE_BYTE * allocations.live_bytes {
            return usize::MAX;
        }
        // Any of the files may get the write.
        let gaps = allocations.files.iter().map(|file| file.free.longest_idle());
        gaps.filter(|&bytes| bytes > 0).min().map_or(usize::MAX, |bytes| bytes as usize)
    }

    /// Frees a live range. It stays idle, ready for the next write, until it is trimmed.
    pub fn free(&self, position: u64, len: usize) {
        self.allocations.lock().free(position, len as u64);
    }

    /// Discards all idle ranges if they add up to more than `max_idle_bytes`, or to more than the
    /// live bytes. The second rule empties the files once nothing is spilled.
    pub fn trim(&self, max_idle_bytes: u64) {
        let allocations = self.allocations.lock();
        let has_too_many = allocations.idle_bytes() > max_idle_bytes.min(allocations.live_bytes);
        drop(allocations);
        if has_too_many {
            for file_index in 0..self.targets.len() {
                while self.discard_longest(file_index, u64::MAX).is_some() {}
            }
        }
    }

    /// Discards as many idle bytes as have stayed idle ever since the previous call. The pool calls
    /// this from time to time, so a file keeps only the idle blocks that its writes keep reusing.
    pub fn trim_unwanted(&self) {
        for file_index in 0..self.targets.len() {
            let mut allocations = self.allocations.lock();
            let file = &mut allocations.files[file_index];
            let mut unwanted = file.free.unwanted();
            let shortest =
                if std::mem::take(&mut file.is_busy) { MIN_DISCARD_BETWEEN_WRITES } else { 0 };
            drop(allocations);
            for _ in 0..MAX_DISCARDS_IN_THE_BACKGROUND {
                if unwanted == 0 || self.longest_idle(file_index) < shortest {
                    break;
                }
                unwanted -= self.discard_longest(file_index, unwanted).unwrap_or(unwanted);
            }
        }
    }

    /// Discards whole idle runs of at least `shortest` until they come to `bytes`, or none is left. Returns
    /// what they came to.
    pub(super) fn discard_at_least(&self, bytes: u64, shortest: u64) -> u64 {
        let mut total = 0;
        for file_index in 0..self.targets.len() {
            while total < bytes
                && self.longest_idle(file_index) >= shortest
                && let Some(discarded) = self.discard_longest(file_index, u64::MAX)
            {
                total += discarded;
            }
        }
        total
    }

    fn longest_idle(&self, file_index: usize) -> u64 {
        self.allocations.lock().files[file_index].free.longest_idle()
    }

    /// Discards up to `most` bytes of a file's longest idle run, and returns how many. A discard takes
    /// about as long as a small write whatever its length, and short runs may yet grow together.
    fn discard_longest(&self, file_index: usize, most: u64) -> Option<u64> {
        // A child made by `fork` shares the files, so a hole could destroy its parent's data.
        if self.is_in_forked_child() {
            return None;
        }
        let range = self.allocations.lock().files[file_index].free.take_longest_idle(most)?;
        let bytes = range.end - range.start;
        // If this fails, as where holes cannot be punched, the range keeps its blocks. It is
        // vacant all the same, so that it is not tried again, and a later write can reuse it.
        let _ = self.targets[file_index].file.discard(range.start, bytes);
        self.allocations.lock().files[file_index].free.add_vacant(range);
        Some(bytes)
    }
}

/// A live range whose write has not succeeded yet. Dropping it frees the range, so neither an error
/// nor a panic in a caller's [`SpillFile`](super::SpillFile) can leak it.
pub(super) struct PendingRange<'a> {
    disk: &'a Disk,
    position: u64,
    len: usize,
}

impl PendingRange<'_> {
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Leaves the range live, and returns its position. It is then the caller's to free.
    pub fn keep(self) -> u64 {
        std::mem::ManuallyDrop::new(self).position
    }
}

impl Drop for PendingRange<'_> {
    fn drop(&mut self) {
        self.disk.free(self.position, self.len);
        // The write may have failed because our own idle blocks fill the disk, so give them all
        // back. Not during a panic, though: `discard` may panic too, and that would abort.
        if !std::thread::panicking() {
            self.disk.trim(0);
        }
    }
}
