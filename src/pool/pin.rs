//! The claims through which a sealed chunk's bytes are read.
//!
//! | Claim | Made by | Gives |
//! |---|---|---|
//! | [`Pin`] | A reader | The bytes |
//! | [`Hold`] | A reader whose chunk may be spilled | That it stays resident once it is loaded |
//! | [`WriteClaim`] | The thread that makes the disk copy | The bytes, in whole disk blocks |
//!
//! Each is counted in the chunk's [state word](super::state), and while any is there the chunk can
//! be neither evicted nor freed. Whoever takes away the last claim of all frees the chunk.

#![allow(unsafe_code)]

use super::guard::PoolGuard;
use super::pin_watch::wake_pin_watchers;
use super::record::Record;
use super::shared::Pool;
use super::state::{Phase, Remaining};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::slot_size;
use crate::spill::{Extent, padded_len};
use crate::sync::Ordering::Relaxed;
use std::{fmt, ops::Deref, ptr::NonNull, sync::Arc};

/// A chunk's bytes, kept in memory until this drops, even if the chunk is freed meanwhile.
///
/// The bytes start on a 64-byte boundary. Pinned memory cannot be spilled, so keep pins briefly.
/// A clone costs one atomic addition.
pub struct Pin {
    /// Kept alive by the list of residents, which a pinned chunk cannot leave (S3). That spares
    /// a pin a second counter.
    record: NonNull<Record>,
    bytes: NonNull<[u8]>,
}

// SAFETY: a pin only reads immutable bytes (S4) and a `Record`, which is `Send` and `Sync`.
unsafe impl Send for Pin {}
// SAFETY: as above.
unsafe impl Sync for Pin {}

const _: fn(&Record) -> &(dyn Send + Sync) = |record| record;

impl Pin {
    /// Pins a chunk that the caller owns. If it is not resident, the pin waits in a `Hold`.
    #[inline]
    pub(super) fn take(record: &Arc<Record>) -> Result<Self, Hold> {
        if record.pin() != Phase::Resident {
            return Err(Hold { record: record.clone(), access: Access::Miss });
        }
        record.touch();
        Ok(Self::counted(record))
    }

    /// Takes over one count of a resident chunk.
    #[inline]
    fn counted(record: &Arc<Record>) -> Self {
        let base = NonNull::new(record.address.load(Relaxed)).expect("resident");
        Self {
            record: NonNull::from(&**record),
            bytes: NonNull::slice_from_raw_parts(base, record.len),
        }
    }

    #[inline]
    fn record(&self) -> &Record {
        // SAFETY: our count keeps the chunk listed, and the list keeps the record (S3).
        unsafe { self.record.as_ref() }
    }

    /// The memory that it keeps resident.
    pub(crate) fn addresses(&self) -> std::ops::Range<usize> {
        self.record().addresses()
    }

    /// The bytes as values of a plain type, without a copy.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::TypeMismatch`] if the length is no multiple of the type's size, or the type
    /// needs an alignment above 64.
    pub fn as_slice<T: bytemuck::AnyBitPattern>(&self) -> Result<&[T]> {
        bytemuck::try_cast_slice(self).ok().filter(|_| align_of::<T>() <= 64).ok_or_else(|| {
            let message = format!(
                "a chunk of {} bytes is no slice of {} (size {}, alignment {})",
                self.len(),
                std::any::type_name::<T>(),
                size_of::<T>(),
                align_of::<T>()
            );
            Error::new(ErrorKind::TypeMismatch, message)
        })
    }
}

impl Deref for Pin {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.record().witness.read();
        // SAFETY: our count blocks eviction and release (S3), and the bytes were all written
        // before the chunk became resident, and never since (S4).
        unsafe { self.bytes.as_ref() }
    }
}

impl AsRef<[u8]> for Pin {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Clone for Pin {
    fn clone(&self) -> Self {
        self.record().state.pin();
        Self { record: self.record, bytes: self.bytes }
    }
}

impl Drop for Pin {
    #[inline]
    fn drop(&mut self) {
        // Once the count is gone another thread may free the record, so only the one that is
        // told to release it touches it again (S3).
        match self.record().state.unpin() {
            Remaining::OtherClaims => {}
            Remaining::Watcher => wake_pin_watchers(),
            Remaining::NoClaim => {
                let last_reference = self.record().release();
                // After the call, so that no reference to the record is left in any frame.
                drop(last_reference);
            }
        }
    }
}

impl fmt::Debug for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pin").field("len", &self.len()).finish()
    }
}

/// A pin on a chunk that may not be resident yet. It gives no bytes, and is not a use.
/// Dropping it may take the store's lock.
pub(super) struct Hold {
    record: Arc<Record>,
    access: Access,
}

/// What the eviction policy is to hear of a reader's use. It must hear of it once: told twice, it
/// would take a chunk that a scan has only passed for one that is used again and again.
#[derive(Clone, Copy, PartialEq)]
enum Access {
    /// The chunk was resident. Pinning it records the use.
    Hit,
    /// It was not, and the policy is still to admit it.
    Miss,
    /// It was not, and has been admitted, or will be by the thread that loads it.
    AdmittedMiss,
}

impl Hold {
    /// The caller must own the chunk or have a pin on it.
    pub fn new(record: &Arc<Record>) -> Self {
        let access = if record.pin() == Phase::Resident { Access::Hit } else { Access::Miss };
        Self { record: record.clone(), access }
    }

    pub fn record(&self) -> &Arc<Record> {
        &self.record
    }

    pub fn pool(&self) -> &Arc<Pool> {
        &self.record.account.pool
    }

    pub fn is_resident(&self) -> bool {
        self.record.state.is_resident()
    }

    /// Whether it can become a pin with no lock.
    pub fn is_ready(&self) -> bool {
        self.access != Access::Miss && self.is_resident()
    }

    /// Another hold on a chunk that was missed, which takes over the duty to have it admitted.
    pub fn hand_over_miss(&mut self) -> Self {
        self.record.state.pin();
        self.access = Access::AdmittedMiss;
        Self { record: self.record.clone(), access: Access::Miss }
    }

    /// Takes that duty back, from a load that has failed.
    pub fn take_back_miss(&mut self) {
        if self.access == Access::AdmittedMiss {
            self.access = Access::Miss;
        }
    }

    /// Tells the policy of the use that the chunk was loaded for. It must be resident by now.
    pub fn admit_if_missed(&mut self, state: &mut PoolGuard<'_>) {
        if self.access == Access::Miss {
            self.access = Access::AdmittedMiss;
            state.admit(&self.record);
        }
    }

    /// Uses the chunk, which must be resident by now.
    pub fn into_pin(self) -> Pin {
        // A count of its own, since ours goes when `self` drops.
        assert_eq!(self.record.state.pin(), Phase::Resident);
        if self.access == Access::Hit {
            self.record.touch();
        }
        Pin::counted(&self.record)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        match self.record.state.unpin() {
            Remaining::OtherClaims => {}
            Remaining::Watcher => wake_pin_watchers(),
            Remaining::NoClaim => drop(self.record.release()),
        }
    }
}

/// The right to make a chunk's disk copy. The chunk stays resident until the claim is
/// [ended](Self::end). Dropping the claim instead would keep it for good.
#[must_use]
pub(super) struct WriteClaim {
    record: Arc<Record>,
    is_written: bool,
}

impl WriteClaim {
    /// The caller must hold the store's lock.
    pub fn begin(record: &Arc<Record>) -> Option<Self> {
        record.state.begin_write().then(|| Self { record: record.clone(), is_written: false })
    }

    pub fn len(&self) -> usize {
        self.record.len
    }

    /// The chunk's bytes, and unless it fits a slot the zeros that fill its last block.
    pub fn bytes(&self) -> &[u8] {
        let len = if slot_size(self.len()).is_some() { self.len() } else { padded_len(self.len()) };
        self.record.witness.read();
        // SAFETY: the writing flag blocks eviction and release (S3), nothing writes to a sealed
        // chunk (S4), and one too long for a slot has whole pages, which cover its last block.
        unsafe { std::slice::from_raw_parts(self.record.address.load(Relaxed), len) }
    }

    pub fn succeed(&mut self, extent: Extent) {
        self.record.set_extent(extent);
        self.is_written = true;
    }

    /// Gives up the claim, and frees the chunk if that was the last. Returns what may be the last
    /// reference to its record, which must drop after the lock.
    pub fn end(self, state: &mut PoolGuard<'_>) -> Arc<Record> {
        let readiness = self.record.account.eviction_action.readiness(self.is_written);
        state.residents.set_readiness(self.record.entry_id(), readiness);
        if self.is_written {
            let bytes = state.residents.bytes(self.record.entry_id());
            state.copied_bytes += bytes;
            // A waiter whose own write has failed can evict this one. If it is pinned, that waiter
            // is watching it already.
            if !self.record.state.is_pinned() {
                state.ledger.wake_to_evict(self.record.account.node);
            }
        }
        if self.record.state.end_write(self.is_written) == Remaining::NoClaim {
            drop(state.release(&self.record));
        }
        self.record
    }
}
