//! Working memory in pages: the rows that writers and buffers stage, and hash tables.
//!
//! Memory that goes through `malloc` stays in the allocator's arena for that thread after it is
//! freed. So threads that take turns at one budget would each keep all of it resident. Working memory
//! that grows with the data therefore comes from the pool instead:
//!
//! - A block of up to one disk request is a run of the page heap. When it drops, its pages become
//!   idle, and serve the next chunk or block on any thread.
//! - A larger block is a [`Mapping`] of its own, which goes back to the system as it drops.
//!
//! **Nothing here charges the ledger.** The owner charges [`PageSource::rounded`] bytes before it
//! takes them, usually to its revocable reservation, and refunds them after they have dropped. So
//! taking pages never evicts or waits, and fails only if the process is out of address space.
//!
//! Making, growing and dropping a block each take the store's lock briefly, so none may be done
//! under it. Reading and writing take no lock.
//!
//! | Type | Is like |
//! |---|---|
//! | [`PageBuffer`] | A `Vec<u8>` that grows only when it is told to |
//! | [`PageAllocator`] | The global allocator, for a vector of any type or a hash table |
//!
//! What has to stay on the heap is counted by a [`HeapUse`], so that it too leaves once it is freed.

mod allocator;
mod buffer;
mod heap_trim;
#[cfg(feature = "arrow")]
mod lending;
#[cfg(test)]
mod tests;

pub(crate) use allocator::PageAllocator;
pub(crate) use buffer::PageBuffer;
pub(crate) use heap_trim::HeapUse;
pub(super) use heap_trim::TrimSchedule;

use super::shared::Pool;
use crate::error::Result;
use crate::memory::{Mapping, Pages};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// A store's pages, for owners that have paid for them.
#[derive(Clone)]
pub(crate) struct PageSource(Arc<Pool>);

impl PageSource {
    pub fn of(pool: &Arc<Pool>) -> Self {
        Self(pool.clone())
    }

    /// What must be charged for a block of `len` bytes: whole pages, or nothing for no bytes.
    #[inline]
    pub fn rounded(&self, len: usize) -> usize {
        if len == 0 { 0 } else { self.0.page_size.round_up(len) }
    }

    /// An empty buffer, which has no pages yet.
    pub fn buffer(&self) -> PageBuffer {
        PageBuffer::new(self.clone())
    }

    /// An allocator for one collection.
    pub fn allocator(&self) -> PageAllocator {
        PageAllocator::new(self.clone())
    }

    fn fits_page_heap(&self, len: usize) -> bool {
        len <= self.0.sizing().request()
    }

    /// A block of at least `len` bytes.
    fn take(&self, len: usize) -> Result<PageBlock> {
        if !self.fits_page_heap(len) {
            let mut mapping = Mapping::new(self.rounded(len))?;
            // All of it is charged, so huge pages cannot make more resident than is paid for.
            mapping.use_huge_pages();
            self.0.lock().fit_idle_pages_to_room();
            return Ok(PageBlock::Mapped(mapping));
        }
        let mut state = self.0.lock();
        let pages = state.heap.take(len)?;
        // An owner may use one charge for block after block, and the ledger then grants nothing that
        // would trim the pages which the earlier ones left idle.
        state.fit_idle_pages_to_room();
        Ok(PageBlock::Pooled(pages))
    }

    /// Grows a block to at least `len` bytes if that needs no copy. It may get another address.
    fn try_extend(&self, block: &mut PageBlock, len: usize) -> bool {
        let is_extended = match block {
            PageBlock::Pooled(pages) => {
                self.fits_page_heap(len) && self.0.lock().heap.extend(pages, len)
            }
            PageBlock::Mapped(mapping) => mapping.remap(self.rounded(len)).is_ok(),
        };
        if is_extended {
            self.0.lock().fit_idle_pages_to_room();
        }
        is_extended
    }

    fn give_back(&self, block: PageBlock) {
        if let PageBlock::Pooled(pages) = block {
            let mut state = self.0.lock();
            state.heap.give_back(pages);
            state.note_pages_freed();
        }
    }
}

/// Whole pages, which may hold a previous owner's bytes. It must go back through
/// [`PageSource::give_back`], as [`Pages`] leak when they drop.
enum PageBlock {
    Pooled(Pages),
    Mapped(Mapping),
}

impl Deref for PageBlock {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Pooled(pages) => pages,
            Self::Mapped(mapping) => mapping,
        }
    }
}

impl DerefMut for PageBlock {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Pooled(pages) => pages,
            Self::Mapped(mapping) => mapping,
        }
    }
}
