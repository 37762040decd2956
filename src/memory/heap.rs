//! Runs of pages, cut from large mappings and recycled.

#![allow(unsafe_code)]

use super::poison::{poison, unpoison};
use super::space::Space;
use crate::error::{Error, Result, size};
use crate::os::{self, SYSTEM};
use memmap2::{MmapMut, MmapRaw, UncheckedAdvice};
use slab::Slab;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The least that is mapped at a time.
const REGION: usize = if cfg!(any(test, forebay_loom)) { 1 << 20 } else { 64 << 20 };
/// A position is a region's index above this many bits of offset. A region is shorter than
/// that, so runs of different regions never touch, and never merge.
const OFFSET_BITS: u32 = 42;
/// The most that is released in one call, which bounds how long it is neither idle nor returned.
const RELEASE_STEP: u64 = 4 << 20;

/// The source of all off-heap memory of one store.
pub(crate) struct Heap {
    page: usize,
    // std's mutex, even under loom: nothing else is locked or awaited while it is held.
    free: Mutex<Free>,
    /// A copy of `Space::idle`, to be read without the lock.
    idle: AtomicUsize,
}

#[derive(Default)]
struct Free {
    space: Space,
    regions: Slab<Arc<Region>>,
    /// The run that came back last, idle too but not yet merged. The next request is often for
    /// the same size, and then gets pages that are still in the processor's cache with no search.
    latest: Option<Range<u64>>,
}

/// A mapping. What nobody owns of it is poisoned.
struct Region(MmapRaw);

impl Region {
    fn new(map: MmapMut) -> Self {
        poison(map.as_ptr(), map.len());
        Self(map.into())
    }
}

impl Deref for Region {
    type Target = MmapRaw;

    fn deref(&self) -> &MmapRaw {
        &self.0
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        unpoison(self.as_ptr(), self.len());
    }
}

impl Free {
    /// All the free space.
    fn space(&mut self) -> &mut Space {
        if let Some(latest) = self.latest.take() {
            self.space.add_idle(latest);
        }
        &mut self.space
    }

    fn locate(&self, position: u64) -> (&Arc<Region>, usize) {
        let offset = position & ((1 << OFFSET_BITS) - 1);
        (&self.regions[(position >> OFFSET_BITS) as usize], offset as usize)
    }
}

impl Heap {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { page: os::page_size(), free: Mutex::default(), idle: AtomicUsize::new(0) })
    }

    /// `len` in whole pages, and at least one. Saturates, so that an absurd size is refused later.
    #[inline]
    pub fn round_up(&self, len: usize) -> usize {
        len.max(1).saturating_add(self.page - 1) & !(self.page - 1)
    }

    /// Bytes of pages that are resident and belong to nobody.
    pub fn idle(&self) -> usize {
        self.idle.load(Relaxed)
    }

    /// Bytes of pages that somebody owns.
    #[cfg(test)]
    pub fn taken(&self) -> usize {
        let mut free = self.lock();
        let mapped: usize = free.regions.iter().map(|(_, region)| region.len()).sum();
        mapped - (free.space().idle() + free.space.vacant()) as usize
    }

    /// Whether `address` is in one of its mappings.
    pub fn contains(&self, address: usize) -> bool {
        let holds = |region: &MmapRaw| address.wrapping_sub(region.as_ptr().addr()) < region.len();
        self.lock().regions.iter().any(|(_, region)| holds(region))
    }

    /// Takes enough pages for `len`, then leaves at most `room` bytes idle.
    #[inline]
    pub fn take(self: &Arc<Self>, len: usize, room: usize) -> Result<Pages> {
        let len = self.round_up(len);
        let mut free = self.lock();
        let recycled = free.latest.take_if(|latest| latest.end - latest.start == len as u64);
        let recycled =
            recycled.map(|latest| latest.start).or_else(|| free.space().take_idle(len as u64));
        let position = match recycled.or_else(|| free.space.take_vacant(len as u64)) {
            Some(position) => position,
            None => map_region(&mut free, len)?,
        };
        let (region, offset) = free.locate(position);
        let base = NonNull::new(region.as_mut_ptr().wrapping_add(offset)).expect("mapped");
        let fresh = recycled.is_none().then(|| region.clone());
        self.unlock(free);
        self.trim(room);
        if let Some(region) = fresh {
            SYSTEM.populate(&region, offset..offset + len.min(RELEASE_STEP as usize));
        }
        unpoison(base.as_ptr(), len);
        Ok(Pages { heap: self.clone(), position, base, len })
    }

    /// Returns idle pages to the operating system until at most `keep` bytes are idle.
    #[inline]
    pub fn trim(&self, keep: usize) {
        while self.idle() > keep && self.release_some(keep & !(self.page - 1)) {}
    }

    /// Returns the pages that nobody has needed since the previous call.
    pub fn trim_unwanted(&self) {
        let unwanted = self.lock().space().unwanted() as usize;
        self.trim(self.idle().saturating_sub(unwanted));
    }

    fn release_some(&self, keep: usize) -> bool {
        let mut free = self.lock();
        let Some(range) = free.space().take_excess(keep as u64, RELEASE_STEP) else { return false };
        let (region, offset) = free.locate(range.start);
        let (region, len) = (region.clone(), (range.end - range.start) as usize);
        self.unlock(free);
        // SAFETY: the range is out of the free sets and in no `Pages`, so nothing refers to it,
        // and both its ends are page-aligned, so memmap2's rounding adds nothing to it (S1).
        let released =
            unsafe { region.unchecked_advise_range(UncheckedAdvice::DontNeed, offset, len) };
        // Locked memory cannot be released. Its pages stay usable, and go with their region.
        drop(released);

        let mut free = self.lock();
        let vacant = free.space.add_vacant(range);
        if vacant.end - vacant.start == region.len() as u64 {
            free.regions.remove((vacant.start >> OFFSET_BITS) as usize);
            free.space.take_range(vacant);
        }
        true
    }

    #[inline]
    fn give_back(&self, range: Range<u64>) {
        let mut free = self.lock();
        if let Some(earlier) = free.latest.replace(range) {
            free.space.add_idle(earlier);
        }
        self.unlock(free);
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, Free> {
        self.free.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    fn unlock(&self, free: MutexGuard<'_, Free>) {
        let latest = free.latest.as_ref().map_or(0, |latest| latest.end - latest.start);
        self.idle.store((free.space.idle() + latest) as usize, Relaxed);
    }
}

/// Maps a region and takes `len` from its front. The rest is room to grow in place.
fn map_region(free: &mut Free, len: usize) -> Result<u64> {
    let region = if len as u64 >= 1 << (OFFSET_BITS - 1) {
        Err(std::io::ErrorKind::OutOfMemory.into())
    } else {
        os::map_anonymous(REGION.max(len.saturating_mul(2))).map(Region::new)
    };
    let region = region.map_err(|cause| Error::io(format_args!("map {}", size(len)), cause))?;
    let region_len = region.len() as u64;
    let start = (free.regions.insert(Arc::new(region)) as u64) << OFFSET_BITS;
    free.space.add_vacant(start + len as u64..start + region_len);
    Ok(start)
}

/// The only owner of a run of whole pages. They hold whatever their last owner left.
pub(crate) struct Pages {
    heap: Arc<Heap>,
    position: u64,
    base: NonNull<u8>,
    len: usize,
}

// SAFETY: `Pages` owns its bytes alone, like a `Box<[u8]>` (S1).
unsafe impl Send for Pages {}
// SAFETY: a shared `Pages` gives only shared access to those bytes (S1).
unsafe impl Sync for Pages {}

impl Pages {
    /// The first byte. The pointer derives from the mapping, so moving `self` leaves it valid.
    pub fn base(&self) -> NonNull<u8> {
        self.base
    }

    pub fn size(&self) -> usize {
        self.len
    }

    /// Grows to hold `len` without moving, if the pages behind are free.
    pub fn extend(&mut self, len: usize) -> bool {
        let len = self.heap.round_up(len).max(self.len);
        let Some(end) = self.position.checked_add(len as u64) else { return false };
        let mut free = self.heap.lock();
        let taken = free.space().take_range(self.position + self.len as u64..end);
        self.heap.unlock(free);
        if taken {
            unpoison(self.base.as_ptr(), len);
            self.len = len;
        }
        taken
    }

    /// Gives back the pages that `len` does not need.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        let len = self.heap.round_up(len);
        if len < self.len {
            poison(self.base.as_ptr().wrapping_add(len), self.len - len);
            let end = self.position + std::mem::replace(&mut self.len, len) as u64;
            self.heap.give_back(self.position + len as u64..end);
        }
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the run is ours alone, its region stays mapped while any of it is owned, and
        // anonymous memory is always initialised (S1).
        unsafe { std::slice::from_raw_parts(self.base.as_ptr(), self.len) }
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `&mut self` excludes every other borrow (S1).
        unsafe { std::slice::from_raw_parts_mut(self.base.as_ptr(), self.len) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        poison(self.base.as_ptr(), self.len);
        self.heap.give_back(self.position..self.position + self.len as u64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_runs_keep_their_bytes_through_growth_recycling_and_release() {
        for seed in 0..10 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let heap = Heap::new();
            let mut live: Vec<(Pages, u8)> = Vec::new();
            for step in 0..400 {
                let len = rng.usize(..300_000);
                let picked = (!live.is_empty()).then(|| rng.usize(..live.len()));
                match (rng.u8(..6), picked) {
                    (0 | 1, Some(at)) => {
                        let (pages, mark) = live.swap_remove(at);
                        assert!(*pages == vec![mark; pages.size()], "seed {seed}");
                    }
                    (2, Some(at)) => {
                        let (pages, mark) = &mut live[at];
                        let old = pages.size();
                        if pages.extend(len) {
                            pages[old..].fill(*mark);
                        }
                        pages.truncate(len);
                    }
                    (3, _) => {
                        heap.trim(len);
                        assert!(heap.idle() <= len, "seed {seed}");
                    }
                    _ => {
                        let mut pages = heap.take(len, usize::MAX).unwrap();
                        pages.fill(step as u8);
                        live.push((pages, step as u8));
                    }
                }
            }
            live.clear();
            heap.trim(0);
            assert!(heap.lock().regions.is_empty(), "seed {seed}");
        }
    }

    #[test]
    fn freed_neighbours_serve_a_larger_request() {
        let heap = Heap::new();
        let pair = [heap.take(65536, 0).unwrap(), heap.take(65536, 0).unwrap()];
        let base = pair[0].base();
        drop(pair);
        let both = heap.take(2 * 65536, 0).unwrap();
        assert_eq!((both.base(), heap.idle()), (base, 0));
    }

    #[test]
    fn an_absurd_size_is_an_error() {
        let error = Heap::new().take(usize::MAX, 0).err().unwrap();
        assert_eq!(error.kind(), crate::ErrorKind::OutOfMemory);
    }
}
