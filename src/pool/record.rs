//! What the pool keeps of every chunk, resident or not.

use super::account::AccountInner;
use super::policy::EntryId;
use super::state::{ChunkState, Phase};
use crate::memory::slot_size;
use crate::spill::Extent;
use crate::sync::{AtomicPtr, Witness};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

/// The heap that a record takes: itself, its `Arc`'s counts, and the allocator's header.
pub(crate) const RECORD_BYTES: usize = size_of::<Record>() + 32;

/// One chunk's record. It is charged to the chunk's account from sealing until the chunk is freed.
///
/// `state` and the store's lock order every other field, so all of those are relaxed. The last
/// reference must not drop under that lock, since its account may go with it.
pub(super) struct Record {
    pub state: ChunkState,
    /// The first byte, while it is resident.
    pub address: AtomicPtr<u8>,
    pub len: usize,
    /// By the eviction clock.
    pub last_use: AtomicU64,
    /// Its id in the policy, while it is resident.
    pub entry: AtomicU32,
    /// The pool's age when it last went from no pin to one. It only feeds reports.
    pub pinned_at: AtomicU32,
    /// Its extent, once it has a disk copy.
    position: AtomicU64,
    checksum: AtomicU64,
    pub account: Arc<AccountInner>,
    pub witness: Witness,
}

impl Record {
    #[inline]
    pub fn new(account: Arc<AccountInner>, len: usize) -> Arc<Self> {
        Self::in_state(ChunkState::sealed(), account, len)
    }

    /// A new record for a chunk that is on the disk already, and takes over its `extent`.
    pub fn spilled(account: Arc<AccountInner>, len: usize, extent: Extent) -> Arc<Self> {
        let record = Self::in_state(ChunkState::spilled(), account, len);
        record.set_extent(extent);
        record
    }

    #[inline]
    fn in_state(state: ChunkState, account: Arc<AccountInner>, len: usize) -> Arc<Self> {
        Arc::new(Self {
            state,
            address: AtomicPtr::new(std::ptr::null_mut()),
            len,
            last_use: AtomicU64::new(0),
            entry: AtomicU32::new(0),
            pinned_at: AtomicU32::new(0),
            position: AtomicU64::new(0),
            checksum: AtomicU64::new(0),
            account,
            witness: Witness::default(),
        })
    }

    /// Counts a pin, and dates the first. The count comes first, since a read before it would move a
    /// contended cache line twice. A report between the two sees the old date.
    #[inline]
    pub fn pin(&self) -> Phase {
        self.state.pin_and_if_first(|| {
            self.pinned_at.store(self.account.pool.recent_age.load(Relaxed), Relaxed);
        })
    }

    /// Records a hit. It writes only when the clock has moved, so hits do not contend.
    #[inline]
    pub fn touch(&self) {
        let now = self.account.pool.clock.load(Relaxed);
        if self.last_use.load(Relaxed) != now {
            self.last_use.store(now, Relaxed);
        }
    }

    #[inline]
    pub fn entry_id(&self) -> EntryId {
        self.entry.load(Relaxed) as EntryId
    }

    /// Where its slot or pages are. Meaningful while the chunk is resident.
    pub fn addresses(&self) -> Range<usize> {
        let start = self.address.load(Relaxed).addr();
        start..start + self.rounded_len()
    }

    /// The size of its slot or pages.
    pub fn rounded_len(&self) -> usize {
        slot_size(self.len).unwrap_or_else(|| self.account.pool.page_size.round_up(self.len))
    }

    /// Meaningful once the chunk is on disk.
    pub fn extent(&self) -> Extent {
        Extent { position: self.position.load(Relaxed), checksum: self.checksum.load(Relaxed) }
    }

    pub fn set_extent(&self, extent: Extent) {
        self.position.store(extent.position, Relaxed);
        self.checksum.store(extent.checksum, Relaxed);
    }

    /// Frees a chunk whose last claim has gone. Returns what may be the last reference to it.
    #[inline(never)]
    pub fn release(&self) -> Option<Arc<Self>> {
        self.account.pool.lock().release(self)
    }
}

impl Drop for Record {
    #[inline]
    fn drop(&mut self) {
        // This calls the caller's `SpillFile`, so it cannot be done when the extent is freed, under the lock.
        let pool = &self.account.pool;
        if pool.jobs.is_none() && self.state.is_on_disk() {
            pool.trim_disk_if_untended();
        }
    }
}
