//! What the pool keeps of every chunk, resident or not.

use super::core::AccountInner;
use super::frame::slot_size;
use super::state::{Phase, State};
use crate::budget::Charge;
use crate::spill::{Extent, padded_len};
use crate::sync::{AtomicPtr, Witness};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

/// The heap that a record takes: itself, its `Arc`'s counts, and the allocator's header.
pub(crate) const RECORD_BYTES: usize = size_of::<Record>() + 32;

/// `state` and the pool lock order every other field, so all are relaxed.
pub(super) struct Record {
    pub state: State,
    /// The first byte, while resident.
    pub address: AtomicPtr<u8>,
    pub len: usize,
    pub last_use: AtomicU64,
    /// Its id in the policy, while resident.
    pub entry: AtomicU32,
    /// The pool's `seconds` when it last went from no pin to one. It only feeds reports.
    pub pinned_at: AtomicU32,
    position: AtomicU64,
    checksum: AtomicU64,
    pub home: Arc<AccountInner>,
    pub witness: Witness,
}

impl Record {
    /// Takes its own cost from `charge`.
    #[inline]
    pub fn new(home: Arc<AccountInner>, len: usize, charge: &mut Charge) -> Arc<Self> {
        charge.detach(RECORD_BYTES);
        home.pool.chunks.fetch_add(1, Relaxed);
        Arc::new(Self {
            state: State::sealed(),
            address: AtomicPtr::new(std::ptr::null_mut()),
            len,
            last_use: AtomicU64::new(0),
            entry: AtomicU32::new(0),
            pinned_at: AtomicU32::new(0),
            position: AtomicU64::new(0),
            checksum: AtomicU64::new(0),
            home,
            witness: Witness::default(),
        })
    }

    /// Counts a pin, as `State::pin` does, and dates the first. The count comes first, since a read
    /// before it would move a contended cache line twice. A report between the two sees the old date.
    #[inline]
    pub fn pin(&self) -> Phase {
        self.state.pin_and_if_first(|| {
            self.pinned_at.store(self.home.pool.seconds.load(Relaxed), Relaxed);
        })
    }

    /// Records a hit. Writes only when the clock has moved, which it does on a miss.
    #[inline]
    pub fn touch(&self) {
        let now = self.home.pool.clock.load(Relaxed);
        if self.last_use.load(Relaxed) != now {
            self.last_use.store(now, Relaxed);
        }
    }

    /// Where its slot or pages are. Meaningful while the chunk is resident.
    pub fn addresses(&self) -> Range<usize> {
        let start = self.address.load(Relaxed).addr();
        start..start + self.rounded_len()
    }

    /// The size of its slot or pages.
    pub fn rounded_len(&self) -> usize {
        slot_size(self.len).unwrap_or_else(|| self.home.pool.heap.round_up(self.len))
    }

    /// Meaningful once the chunk is on disk.
    pub fn extent(&self) -> Extent {
        Extent { position: self.position.load(Relaxed), checksum: self.checksum.load(Relaxed) }
    }

    pub fn set_extent(&self, extent: Extent) {
        self.position.store(extent.position, Relaxed);
        self.checksum.store(extent.checksum, Relaxed);
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let pool = &self.home.pool;
        // First, since the disk is the caller's code and may panic.
        pool.chunks.fetch_sub(1, Relaxed);
        Charge::settle(&self.home.budget, RECORD_BYTES);
        if let Some(disk) = pool.disk.as_ref().filter(|_| self.state.is_on_disk()) {
            disk.free(self.extent().position, padded_len(self.len));
            if pool.queue.is_none() {
                disk.trim(pool.sizing().request() as u64);
            }
        }
    }
}
