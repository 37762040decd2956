//! The owner's handle on a chunk.
//!
//! Owning a chunk is one of the claims in its [state word](super::state). Pinning a resident chunk
//! takes no lock. A miss takes the store's lock to [load](super::load) it, and the last claim to go
//! takes that lock to free it.

use super::fetch::{Fetch, PinFuture};
use super::frame::ENTRY_BYTES;
use super::load::{LoadReason, load, load_on_demand};
use super::pin::{Hold, Pin};
use super::record::Record;
use super::request::Terms;
use super::state::Remaining;
use crate::error::Result;
use std::fmt;
use std::sync::{Arc, atomic::Ordering::Relaxed};

/// Immutable bytes outside the heap, which spill to disk whenever they are unpinned and their
/// memory is needed.
///
/// A chunk has one owner, and freeing consumes it, so neither a second free nor a later use
/// compiles:
///
/// ```compile_fail,E0382
/// # let store = forebay::Store::builder().build().unwrap();
/// let chunk = store.account().chunk_from(b"once").unwrap();
/// chunk.free();
/// chunk.free();
/// ```
///
/// ```compile_fail,E0382
/// # let store = forebay::Store::builder().build().unwrap();
/// let chunk = store.account().chunk_from(b"gone").unwrap();
/// chunk.free();
/// chunk.pin();
/// ```
///
/// Nor can its bytes outlive their pin:
///
/// ```compile_fail,E0505
/// # let store = forebay::Store::builder().build().unwrap();
/// # let chunk = store.account().chunk_from(b"held").unwrap();
/// let pin = chunk.pin().unwrap();
/// let bytes: &[u8] = &pin;
/// drop(pin);
/// assert_eq!(bytes, b"held");
/// ```
pub struct Chunk(pub(super) Arc<Record>);

impl Chunk {
    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether it is in memory at this moment.
    pub fn is_resident(&self) -> bool {
        self.0.state.is_resident()
    }

    /// Whether it is spilled and nobody is about to load it. That lasts until its owner pins it.
    pub(crate) fn is_only_on_disk(&self) -> bool {
        self.0.state.is_only_on_disk()
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.0.state.is_pinned()
    }

    /// About what it is charged while it is resident.
    pub(crate) fn charged_bytes(&self) -> usize {
        self.0.rounded_len() + ENTRY_BYTES + self.0.account.eviction_action.record_bytes()
    }

    /// How long it has been pinned without a break, if it is pinned.
    pub(crate) fn seconds_pinned(&self) -> Option<u32> {
        /// A store with no threads does not date its pins, so the first report that sees one does.
        const UNDATED: u32 = 0;
        let Record { state, pinned_at, account, .. } = &*self.0;
        let now = state.is_pinned().then(|| account.pool.age())?;
        let since = pinned_at.compare_exchange(UNDATED, now, Relaxed, Relaxed).err();
        Some(since.map_or(0, |since| now.saturating_sub(since)))
    }

    /// The pages that it is loaded into, or keeps resident. A slot keeps its whole page.
    pub(crate) fn page_bytes(&self) -> usize {
        self.0.account.pool.page_size.round_up(self.len())
    }

    /// The memory that it takes at this moment.
    pub(crate) fn addresses(&self) -> std::ops::Range<usize> {
        if self.is_resident() { self.0.addresses() } else { 0..0 }
    }

    /// Keeps the chunk in memory until the pin drops.
    ///
    /// Costs one atomic addition if it is resident. If it was spilled, this blocks on one read,
    /// however many threads ask, and perhaps on writing other chunks to make room.
    ///
    /// # Errors
    ///
    /// Only a spilled chunk can fail, and it can be tried again:
    ///
    /// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) or [`TooLarge`](crate::ErrorKind::TooLarge)
    ///   if no room can be made for it, and [`DiskFull`](crate::ErrorKind::DiskFull) if that is
    ///   because other chunks cannot be written.
    /// - [`Io`](crate::ErrorKind::Io) if the read, or such a write, fails.
    /// - [`Corrupt`](crate::ErrorKind::Corrupt) if the checksum differs. The chunk is then lost.
    ///
    /// ```
    /// # let store = forebay::Store::builder().build()?;
    /// let chunk = store.account().chunk_from(bytemuck::cast_slice(&[1u32, 2, 3]))?;
    /// store.account().spill()?;
    /// assert_eq!(chunk.pin()?.as_slice::<u32>()?, [1, 2, 3]);
    /// # Ok::<(), forebay::Error>(())
    /// ```
    #[inline]
    pub fn pin(&self) -> Result<Pin> {
        self.pin_on(Terms::default())
    }

    #[inline]
    pub(crate) fn pin_on(&self, terms: Terms) -> Result<Pin> {
        Pin::take(&self.0).or_else(|hold| Self::load(hold, terms))
    }

    /// A pin, if that needs no load.
    #[inline]
    pub(crate) fn pin_if_resident(&self) -> Option<Pin> {
        Pin::take(&self.0).ok()
    }

    #[cold]
    fn load(mut hold: Hold, terms: Terms) -> Result<Pin> {
        load_on_demand(std::slice::from_mut(&mut hold), terms)?;
        Ok(hold.into_pin())
    }

    /// As [`pin`](Self::pin), for a reader whose progress is what frees memory. Where spilling
    /// cannot make room, usage passes the limit, as with
    /// [`Reservation::force_grow`](crate::Reservation::force_grow).
    ///
    /// # Errors
    ///
    /// Those of [`pin`](Self::pin) that come from the read.
    pub fn force_pin(&self) -> Result<Pin> {
        Pin::take(&self.0).or_else(|mut hold| {
            let holds = std::slice::from_mut(&mut hold);
            load(self.0.account.pool.lock(), holds, LoadReason::ForcedDemand, Terms::default())?;
            Ok(hold.into_pin())
        })
    }

    /// As [`pin`](Self::pin), with the disk work on the store's threads. A store that has none
    /// does it in `poll`. Dropping the future is harmless at any point.
    ///
    /// # Errors
    ///
    /// As [`pin`](Self::pin).
    pub fn pin_async(&self) -> impl Future<Output = Result<Pin>> + Send + use<> {
        PinFuture::Loading(Fetch::new([self]))
    }

    /// Frees the chunk's memory and disk space, as soon as its last pin is gone.
    /// Dropping it does the same.
    pub fn free(self) {}
}

impl Drop for Chunk {
    #[inline]
    fn drop(&mut self) {
        if self.0.state.disown() == Remaining::NoClaim {
            self.0.release();
        }
    }
}

impl fmt::Debug for Chunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chunk")
            .field("len", &self.len())
            .field("phase", &self.0.state.phase())
            .finish()
    }
}
