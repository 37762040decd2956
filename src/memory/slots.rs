//! Slots within shared pages, for chunks of at most 2 KiB.
//!
//! A shared page is divided into slots of one size. Every chunk is built or loaded in a page of its
//! own, and then moved to a slot. If no slot of its size is free, its own page becomes a shared one.
//! So getting a slot never needs new memory, and cannot fail.

#![allow(unsafe_code)]

use super::heap::Pages;
use super::poison::{poison, unpoison};
use slab::Slab;
use std::collections::BTreeSet;
use std::ptr::NonNull;

/// Slot sizes: the multiples of 64 that leave little of a 4 KiB page over.
const SIZES: [usize; 12] = [64, 128, 192, 256, 320, 384, 512, 640, 768, 1024, 1344, 2048];
/// One word says which slots of a page are taken, so a page larger than 4 KiB may not be filled.
const MAX_SLOTS_IN_A_PAGE: usize = u64::BITS as usize;

/// The size of the slot that holds `len` bytes, if any does.
#[inline]
pub(crate) fn slot_size(len: usize) -> Option<usize> {
    if len > SIZES[SIZES.len() - 1] { None } else { SIZES.into_iter().find(|&size| size >= len) }
}

/// The shared pages of one store.
#[derive(Default)]
pub(crate) struct SlotPages {
    pages: Slab<SharedPage>,
    /// (Slot size, key in `pages`) for every page that has a free slot.
    with_room: BTreeSet<(usize, usize)>,
}

struct SharedPage {
    /// Never dereferenced while it is here: the slots own its bytes.
    page: Pages,
    /// One bit for each slot.
    taken: u64,
}

impl SlotPages {
    /// Moves the first `size` bytes of `page` into a slot. Gives the page back, unless it had to
    /// become a shared one.
    pub fn adopt(&mut self, page: Pages, size: usize) -> (Slot, Option<Pages>) {
        assert!(SIZES.contains(&size) && size <= page.size());
        let Some(&(_, key)) = self.with_room.range((size, 0)..=(size, usize::MAX)).next() else {
            // The bytes are already where the first slot is.
            poison(page.base().as_ptr(), page.size());
            let key = self.pages.insert(SharedPage { page, taken: 0 });
            return (self.take_slot(key, size), None);
        };
        let slot = self.take_slot(key, size);
        // SAFETY: the slot lies within its page and its bit makes it ours alone; the source is
        // another page, and at least `size` long (S2).
        unsafe { slot.base.copy_from_nonoverlapping(page.base(), size) };
        (slot, Some(page))
    }

    /// Takes the first free slot of a page that has one.
    fn take_slot(&mut self, key: usize, size: usize) -> Slot {
        let shared = &mut self.pages[key];
        let index = shared.taken.trailing_ones() as usize;
        shared.taken |= 1 << index;
        let capacity = (shared.page.size() / size).min(MAX_SLOTS_IN_A_PAGE);
        if shared.taken.count_ones() as usize == capacity {
            self.with_room.remove(&(size, key));
        } else {
            self.with_room.insert((size, key));
        }
        let base = shared.page.base().as_ptr().wrapping_add(index * size);
        unpoison(base, size);
        let base = NonNull::new(base).expect("a mapping is never at null");
        Slot { page_key: key, size: size as u16, index: index as u8, base }
    }

    /// Frees a slot. If that was the last in its page, gives the page.
    pub fn give_back(&mut self, slot: Slot) -> Option<Pages> {
        let shared = &mut self.pages[slot.page_key];
        let offset = usize::from(slot.index) * slot.size();
        let is_ours = shared.page.base().as_ptr().wrapping_add(offset) == slot.base.as_ptr();
        assert!(is_ours, "a slot of another store");
        poison(slot.base.as_ptr(), slot.size());
        shared.taken &= !(1 << slot.index);
        if shared.taken != 0 {
            self.with_room.insert((slot.size(), slot.page_key));
            return None;
        }
        self.with_room.remove(&(slot.size(), slot.page_key));
        Some(self.pages.remove(slot.page_key).page)
    }
}

/// The only owner of one slot. As with [`Pages`], dropping it leaks the slot.
#[must_use]
pub(crate) struct Slot {
    page_key: usize,
    size: u16,
    index: u8,
    base: NonNull<u8>,
}

// SAFETY: a slot owns its bytes alone (S2).
unsafe impl Send for Slot {}

impl Slot {
    pub fn base(&self) -> NonNull<u8> {
        self.base
    }

    pub fn size(&self) -> usize {
        self.size.into()
    }
}
