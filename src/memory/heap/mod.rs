//! Runs of pages, cut from large mappings and recycled.
//!
//! Touching a fresh page costs several times as much as refilling a used one, so pages that come
//! back are kept for the next request. Every page of a mapped *region* is in one of four states:
//!
//! | State | Meaning |
//! |---|---|
//! | Taken | A [`Pages`] owns it |
//! | Idle | Free, and still resident, so it is fast to reuse but counts in the process's size |
//! | Leaving | In a [`PageCalls`], on its way back to the system |
//! | Vacant | Free, with no memory behind it |
//!
//! The heap lives under the pool's lock. The two system calls whose cost grows with the bytes,
//! populating and releasing, must not run there, so the heap only lists them in a [`PageCalls`].

#![allow(unsafe_code)]

use crate::error::{Error, Result, size};
use crate::memory::poison::{poison, unpoison};
use crate::memory::space::Space;
use crate::os::{self, SYSTEM};
use memmap2::{MmapMut, MmapRaw, UncheckedAdvice};
use slab::Slab;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::sync::Arc;

/// What is mapped at a time under a large limit. Tests use less, so that they meet several regions.
const MAX_REGION_BYTES: usize = if cfg!(any(test, forebay_loom)) { 1 << 20 } else { 64 << 20 };
/// A *position* names a byte of the heap: its region's index, above this many bits of offset. A
/// region is shorter than that, so runs of different regions never touch, and never merge.
const OFFSET_BITS: u32 = 42;
/// The most that one [`PageCalls`] releases. Leaving pages are resident but in nobody's count, so
/// this bounds how far the process can be above its figures.
const MAX_LEAVING_BYTES: u64 = 4 << 20;
/// The most that is populated of one fresh run. A larger builder may never fill the rest.
const MAX_POPULATED_BYTES: usize = 4 << 20;

/// The size of the system's pages, which is a power of two.
#[derive(Clone, Copy)]
pub(crate) struct PageSize(usize);

impl PageSize {
    pub fn of_system() -> Self {
        Self(os::page_size())
    }

    /// `len` in whole pages, and at least one. Saturates, so that an absurd size is refused later.
    #[inline]
    pub fn round_up(self, len: usize) -> usize {
        self.round_down(len.max(1).saturating_add(self.0 - 1))
    }

    #[inline]
    fn round_down(self, len: usize) -> usize {
        len & !(self.0 - 1)
    }
}

/// The source of all off-heap memory of one store.
pub(crate) struct PageHeap {
    page_size: PageSize,
    /// The length of a new region, unless a large run needs more.
    region_bytes: usize,
    regions: Slab<Arc<Region>>,
    free: Space,
    /// The run that came back last. It is idle too, but not yet in `free`. The next request is
    /// often for the same size, and then gets pages that the processor has cached, with no search.
    latest: Option<Range<u64>>,
    /// Runs that were vacant when they were taken, and are still to be populated.
    fresh: Vec<RegionRange>,
    taken_bytes: usize,
}

/// A mapping. What nobody owns of it is poisoned.
struct Region(MmapRaw);

impl Region {
    fn new(map: MmapMut) -> Self {
        poison(map.as_ptr(), map.len());
        Self(map.into())
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        unpoison(self.0.as_ptr(), self.0.len());
    }
}

/// Some positions, with a handle that keeps their region mapped.
struct RegionRange {
    region: Arc<Region>,
    positions: Range<u64>,
}

impl RegionRange {
    fn offsets(&self) -> Range<usize> {
        let start = offset_of(self.positions.start);
        start..start + (self.positions.end - self.positions.start) as usize
    }
}

#[inline]
fn region_of(position: u64) -> usize {
    (position >> OFFSET_BITS) as usize
}

#[inline]
fn offset_of(position: u64) -> usize {
    (position & ((1 << OFFSET_BITS) - 1)) as usize
}

/// A small store takes little address space. Twice its limit leaves a run room to grow in place.
fn region_bytes(page_size: PageSize, limit: usize) -> usize {
    page_size.round_up(limit.saturating_mul(2).min(MAX_REGION_BYTES))
}

impl PageHeap {
    /// A heap for a store whose memory limit is `limit`.
    pub fn new(page_size: PageSize, limit: usize) -> Self {
        Self {
            page_size,
            region_bytes: region_bytes(page_size, limit),
            regions: Slab::new(),
            free: Space::default(),
            latest: None,
            fresh: Vec::new(),
            taken_bytes: 0,
        }
    }

    /// Has new regions suit the store's new limit.
    pub fn set_limit(&mut self, limit: usize) {
        self.region_bytes = region_bytes(self.page_size, limit);
    }

    /// Bytes of pages that are resident and belong to nobody.
    #[inline]
    pub fn idle_bytes(&self) -> usize {
        let latest = self.latest.as_ref().map_or(0, |latest| latest.end - latest.start);
        (self.free.idle() + latest) as usize
    }

    /// Bytes of pages that somebody owns.
    #[cfg(test)]
    pub fn taken_bytes(&self) -> usize {
        self.taken_bytes
    }

    /// Whether `address` is in one of its mappings.
    pub fn contains(&self, address: usize) -> bool {
        let holds = |map: &MmapRaw| address.wrapping_sub(map.as_ptr().addr()) < map.len();
        self.regions.iter().any(|(_, region)| holds(&region.0))
    }

    /// Takes enough pages for `len`: idle ones if a run of them is long enough, and else vacant ones.
    #[inline]
    pub fn take(&mut self, len: usize) -> Result<Pages> {
        let len = self.page_size.round_up(len);
        let position = match self.latest.take_if(|run| run.end - run.start == len as u64) {
            Some(latest) => latest.start,
            None => self.search(len)?,
        };
        let base = NonNull::new(self.address_of(position)).expect("a mapping is never at null");
        unpoison(base.as_ptr(), len);
        self.taken_bytes += len;
        Ok(Pages { position, base, len })
    }

    fn search(&mut self, len: usize) -> Result<u64> {
        if let Some(position) = self.all_free().take_idle(len as u64) {
            return Ok(position);
        }
        let position = match self.free.take_vacant(len as u64) {
            Some(position) => position,
            None => self.map_region(len)?,
        };
        let populated = position..position + len.min(MAX_POPULATED_BYTES) as u64;
        self.fresh.push(self.with_region(populated));
        Ok(position)
    }

    /// Maps a region and takes `len` from its front. The rest is room to grow in place.
    #[cold]
    fn map_region(&mut self, len: usize) -> Result<u64> {
        let region = if len as u64 >= 1 << (OFFSET_BITS - 1) {
            Err(std::io::ErrorKind::OutOfMemory.into())
        } else {
            self.map_at_least(len).map(Region::new)
        };
        let region = region.map_err(|cause| Error::io(format_args!("map {}", size(len)), cause))?;
        let region_len = region.0.len() as u64;
        let start = (self.regions.insert(Arc::new(region)) as u64) << OFFSET_BITS;
        self.free.add_vacant(start + len as u64..start + region_len);
        Ok(start)
    }

    /// Maps a region of the usual length, or a shorter one if the address space is nearly used up, as
    /// it may be under `ulimit -v`.
    fn map_at_least(&self, len: usize) -> std::io::Result<MmapMut> {
        let mut wanted = self.region_bytes.max(len.saturating_mul(2));
        loop {
            match os::map_anonymous(wanted) {
                Err(_) if wanted > len => wanted = self.page_size.round_down(wanted / 2).max(len),
                outcome => return outcome,
            }
        }
    }

    /// Grows `pages` to hold `len` without moving them, if the pages behind them are free.
    pub fn extend(&mut self, pages: &mut Pages, len: usize) -> bool {
        self.assert_ours(pages);
        let len = self.page_size.round_up(len).max(pages.len);
        let Some(end) = pages.position.checked_add(len as u64) else { return false };
        let is_extended = self.all_free().take_range(pages.position + pages.len as u64..end);
        if is_extended {
            unpoison(pages.base.as_ptr(), len);
            self.taken_bytes += len - pages.len;
            pages.len = len;
        }
        is_extended
    }

    /// Takes back those of `pages` that `len` does not need.
    #[inline]
    pub fn truncate(&mut self, pages: &mut Pages, len: usize) {
        let len = self.page_size.round_up(len);
        if len < pages.len {
            self.take_back_from(pages, len);
        }
    }

    #[inline]
    pub fn give_back(&mut self, mut pages: Pages) {
        self.take_back_from(&mut pages, 0);
    }

    #[inline]
    fn take_back_from(&mut self, pages: &mut Pages, kept_len: usize) {
        self.assert_ours(pages);
        let returned_len = pages.len - kept_len;
        poison(pages.base.as_ptr().wrapping_add(kept_len), returned_len);
        let returned = pages.position + kept_len as u64..pages.position + pages.len as u64;
        pages.len = kept_len;
        self.taken_bytes -= returned_len;
        if let Some(earlier) = self.latest.replace(returned) {
            self.free.add_idle(earlier);
        }
    }

    /// How many idle bytes have been wanted since the previous call, and so are worth keeping.
    pub fn recently_wanted_bytes(&mut self) -> usize {
        let free = self.all_free();
        (free.idle() - free.unwanted()) as usize
    }

    /// Whether [`next_calls`](Self::next_calls) has any work to give.
    #[inline]
    pub fn owes_calls(&self, max_idle_bytes: usize) -> bool {
        self.idle_bytes() > max_idle_bytes || !self.fresh.is_empty()
    }

    /// Lists the fresh runs to populate, and some of the idle pages above `max_idle_bytes` to
    /// release. The caller makes the calls outside its lock.
    pub fn next_calls(&mut self, max_idle_bytes: usize) -> PageCalls {
        let kept = self.page_size.round_down(max_idle_bytes) as u64;
        let mut release = Vec::new();
        let mut allowance = MAX_LEAVING_BYTES;
        while allowance > 0
            && self.idle_bytes() > max_idle_bytes
            && let Some(positions) = self.all_free().take_excess(kept, allowance)
        {
            allowance -= positions.end - positions.start;
            release.push(self.with_region(positions));
        }
        PageCalls { release, populate: std::mem::take(&mut self.fresh) }
    }

    /// Counts released pages as vacant, and forgets any region that is then wholly vacant. Its
    /// mapping ends when `released` drops, which the caller can leave until after its lock.
    pub fn add_released(&mut self, released: &mut ReleasedPages) {
        for RegionRange { region, positions } in &mut released.0 {
            let index = region_of(positions.start);
            assert!(Arc::ptr_eq(region, &self.regions[index]), "pages of another heap");
            let vacant = self.free.add_vacant(std::mem::take(positions));
            if vacant.end - vacant.start == region.0.len() as u64 {
                self.regions.remove(index);
                self.free.take_range(vacant);
            }
        }
    }

    /// The free space, with the latest run merged into it.
    fn all_free(&mut self) -> &mut Space {
        if let Some(latest) = self.latest.take() {
            self.free.add_idle(latest);
        }
        &mut self.free
    }

    fn with_region(&self, positions: Range<u64>) -> RegionRange {
        RegionRange { region: self.regions[region_of(positions.start)].clone(), positions }
    }

    #[inline]
    fn address_of(&self, position: u64) -> *mut u8 {
        self.regions[region_of(position)].0.as_mut_ptr().wrapping_add(offset_of(position))
    }

    /// Taking in another heap's pages would hand some of ours out twice (S1).
    #[inline]
    fn assert_ours(&self, pages: &Pages) {
        assert!(self.address_of(pages.position) == pages.base.as_ptr(), "pages of another heap");
    }
}

impl Drop for PageHeap {
    fn drop(&mut self) {
        // A `Pages` has no handle on its region, so the mappings must outlive any that is left (S1).
        if self.taken_bytes > 0 {
            std::mem::forget(std::mem::take(&mut self.regions));
        }
    }
}

/// System calls that the heap has left for its caller to make.
#[must_use]
pub(crate) struct PageCalls {
    release: Vec<RegionRange>,
    populate: Vec<RegionRange>,
}

/// Pages that have gone back to the system, for [`PageHeap::add_released`].
#[must_use]
pub(crate) struct ReleasedPages(Vec<RegionRange>);

impl PageCalls {
    /// Makes the calls. It releases first, so that the process does not grow before it shrinks.
    pub fn run(self) -> Option<ReleasedPages> {
        for range in &self.release {
            let (map, offsets) = (&range.region.0, range.offsets());
            // SAFETY: the range is out of the free sets and in no `Pages`, so nothing refers to it,
            // and both its ends are page-aligned, so memmap2's rounding adds nothing to it (S1).
            let outcome = unsafe {
                map.unchecked_advise_range(UncheckedAdvice::DontNeed, offsets.start, offsets.len())
            };
            // Locked memory cannot be released. Its pages stay usable, and go with their region.
            drop(outcome);
        }
        for range in &self.populate {
            SYSTEM.populate(&range.region.0, range.offsets());
        }
        (!self.release.is_empty()).then_some(ReleasedPages(self.release))
    }
}

/// The only owner of a run of whole pages. They hold whatever their last owner left.
///
/// Dropping it leaks the pages. They go back through [`PageHeap::give_back`], so that their owner
/// can return them and refund them in one hold of the pool's lock.
#[must_use]
pub(crate) struct Pages {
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
    #[inline]
    pub fn base(&self) -> NonNull<u8> {
        self.base
    }

    /// The length in bytes. Unlike `len()`, this makes no reference to them.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }
}

impl Deref for Pages {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the run is ours alone, its region stays mapped while any of it is taken, and
        // anonymous memory is always initialised (S1).
        unsafe { std::slice::from_raw_parts(self.base.as_ptr(), self.len) }
    }
}

impl DerefMut for Pages {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `&mut self` excludes every other borrow (S1).
        unsafe { std::slice::from_raw_parts_mut(self.base.as_ptr(), self.len) }
    }
}

#[cfg(test)]
mod tests;
