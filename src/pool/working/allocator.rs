//! The pool's pages as an allocator, for collections of any type.
//!
//! `allocator_api2`'s vector and `hashbrown`'s table do all that concerns their values: moving them,
//! dropping them, and surviving a panic. This only lends them blocks. The unsafe code rests on
//! invariant S10 of `SAFETY.md`.

#![allow(unsafe_code)]

use super::{PageBlock, PageSource};
use allocator_api2::alloc::{AllocError, Allocator, Layout};
use std::cell::RefCell;
use std::ptr::NonNull;

/// Gives each allocation a block of its own. It suits a collection, which has one allocation, or two
/// while it grows.
///
/// The collection's owner charges [`bytes_for`](Self::bytes_for) each allocation beforehand, and grows
/// the collection only with `try_reserve`, which reports a want of address space.
pub(crate) struct PageAllocator {
    source: PageSource,
    loans: RefCell<Vec<Loan>>,
}

/// A block that holds an allocation.
struct Loan {
    /// The address of the allocation.
    address: usize,
    block: PageBlock,
}

impl PageAllocator {
    pub(super) fn new(source: PageSource) -> Self {
        Self { source, loans: RefCell::default() }
    }

    /// What must be charged for an allocation of `size` bytes that is aligned to `align`.
    pub fn bytes_for(source: &PageSource, size: usize, align: usize) -> usize {
        // A block starts on a page, so only a larger alignment needs room to be found in.
        let padding = align.saturating_sub(source.rounded(1));
        source.rounded(size.saturating_add(padding))
    }

    fn block_len(&self, layout: Layout) -> usize {
        Self::bytes_for(&self.source, layout.size().max(1), layout.align())
    }

    /// Keeps `block`, and returns the allocation within it.
    fn lend(&self, mut block: PageBlock, layout: Layout) -> NonNull<[u8]> {
        let base = base_of(&mut block);
        let padding = base.addr().next_multiple_of(layout.align()) - base.addr();
        let start = NonNull::new(base.wrapping_add(padding)).expect("a mapping is never at null");
        self.loans.borrow_mut().push(Loan { address: start.addr().get(), block });
        // The length is exact, since `hashbrown` would spread over any more that it was told of.
        NonNull::slice_from_raw_parts(start, layout.size())
    }

    /// Takes back the block of the allocation at `start`.
    fn end_loan(&self, start: NonNull<u8>) -> PageBlock {
        let mut loans = self.loans.borrow_mut();
        let position = loans.iter().position(|loan| loan.address == start.addr().get());
        loans.swap_remove(position.expect("memory of another allocator")).block
    }

    fn give_back(&self, block: PageBlock) {
        if let PageBlock::Pooled(pages) = &block {
            // A value's padding is uninitialised, and the next owner sees these pages as bytes (S1).
            // SAFETY: the pages are ours alone, and their allocation has ended (S10).
            unsafe { pages.base().write_bytes(0, pages.size()) };
        }
        self.source.give_back(block);
    }
}

/// The first byte of a block. The pointer derives from the mapping, so moving the block leaves it valid.
fn base_of(block: &mut PageBlock) -> *mut u8 {
    match block {
        PageBlock::Pooled(pages) => pages.base().as_ptr(),
        PageBlock::Mapped(mapping) => mapping.as_mut_ptr(),
    }
}

// SAFETY: each allocation is aligned, and lies within a block that holds no other. The block stays in
// `loans`, untouched, until the allocation is freed or grown, and moving the allocator moves no page.
// An allocator cannot be cloned, and one that drops with a loan leaves no collection to use it (S10).
unsafe impl Allocator for PageAllocator {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let block = self.source.take(self.block_len(layout)).map_err(|_| AllocError)?;
        Ok(self.lend(block, layout))
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, _: Layout) {
        self.give_back(self.end_loan(start));
    }

    unsafe fn grow(
        &self,
        start: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        // An allocation that is aligned to more than a page may not start where its block does.
        if old.align().max(new.align()) <= self.source.rounded(1) {
            let mut block = self.end_loan(start);
            if self.source.try_extend(&mut block, self.block_len(new)) {
                return Ok(self.lend(block, new));
            }
            self.loans.borrow_mut().push(Loan { address: start.addr().get(), block });
        }
        let larger = self.allocate(new)?;
        // SAFETY: the caller promises that `start` is a live allocation of `old`, and that `new` is no
        // smaller. The two are in different blocks (S10).
        unsafe { start.copy_to_nonoverlapping(larger.cast(), old.size()) };
        self.give_back(self.end_loan(start));
        Ok(larger)
    }
}
