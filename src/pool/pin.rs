//! The claims through which a sealed chunk's bytes are read.

#![allow(unsafe_code)]

use super::frame::slot_size;
use super::record::Record;
use super::state::{Left, Phase};
use crate::error::{Error, ErrorKind, Result};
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
            return Err(Hold { record: record.clone(), missed: true });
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
    /// Fails with [`ErrorKind::TypeMismatch`] if the length is no multiple of the type's size, or
    /// the type needs an alignment above 64.
    pub fn as_slice<T: bytemuck::AnyBitPattern>(&self) -> Result<&[T]> {
        bytemuck::try_cast_slice(self).ok().filter(|_| align_of::<T>() <= 64).ok_or_else(|| {
            let (len, name, size, align) =
                (self.len(), std::any::type_name::<T>(), size_of::<T>(), align_of::<T>());
            let message = format!(
                "a chunk of {len} bytes is no slice of {name} (size {size}, alignment {align})"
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
        if self.record().state.unpin() == Left::YouRelease {
            let record = self.record();
            let last = record.home.pool.release(record);
            // After the call, so that no reference to the record is left in any frame.
            drop(last);
        }
    }
}

impl fmt::Debug for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pin").field("len", &self.len()).finish()
    }
}

/// A pin on a chunk that may not be resident yet. It gives no bytes and is not a use.
pub(super) struct Hold {
    record: Arc<Record>,
    missed: bool,
}

impl Hold {
    /// The caller must own the chunk or have a pin on it.
    pub fn new(record: &Arc<Record>) -> Self {
        Self { missed: record.pin() != Phase::Resident, record: record.clone() }
    }

    pub fn record(&self) -> &Arc<Record> {
        &self.record
    }

    pub fn is_resident(&self) -> bool {
        self.record.state.phase() == Phase::Resident
    }

    /// Uses the chunk, which must be resident by now.
    pub fn into_pin(self) -> Pin {
        // A count of its own, since ours goes when `self` drops.
        assert_eq!(self.record.state.pin(), Phase::Resident);
        let pin = Pin::counted(&self.record);
        if self.missed {
            self.record.home.pool.admit(&self.record);
        } else {
            self.record.touch();
        }
        pin
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.record.state.unpin() == Left::YouRelease {
            self.record.home.pool.release(&self.record);
        }
    }
}

/// The right to make a chunk's disk copy. The chunk stays resident until this drops.
pub(super) struct Writing {
    record: Arc<Record>,
    written: bool,
}

impl Writing {
    /// The caller holds the pool lock, and must release it before this drops.
    pub fn begin(record: &Arc<Record>) -> Option<Self> {
        record.state.begin_write().then(|| {
            record.home.pool.writing.fetch_add(1, Relaxed);
            Self { record: record.clone(), written: false }
        })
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
        self.written = true;
    }
}

impl Drop for Writing {
    fn drop(&mut self) {
        let pool = &self.record.home.pool;
        let mut residents = pool.residents.lock();
        pool.writing.fetch_sub(1, Relaxed);
        if self.written {
            pool.copied
                .fetch_add(residents.bytes(self.record.entry.load(Relaxed) as usize), Relaxed);
        }
        match self.record.state.end_write(self.written) {
            Left::Nothing => pool.changed.notify_all(&residents),
            Left::YouRelease => {
                pool.unlist(&mut residents, &self.record);
                drop(residents);
                pool.tidy_pages();
            }
        }
    }
}
