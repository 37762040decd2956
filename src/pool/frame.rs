//! The memory of a resident chunk, together with its charge.

use super::core::{AccountInner, EvictionAction, Residents};
use crate::budget::Charge;
use crate::memory::{Pages, Slot, Slots};
use std::ptr::NonNull;

/// What a resident chunk costs beyond its bytes and its record.
pub(super) const ENTRY_BYTES: usize = Residents::ENTRY_BYTES;

/// Sealed memory. Nothing makes a reference to its bytes through it: pins use its address.
pub(super) struct Frame {
    // Before the charges, so that it is given back before it is refunded.
    memory: Memory,
    charge: Charge,
}

enum Memory {
    Pages(Pages),
    /// With the slot's cost to its account. The store pays for the page that it is in.
    Slot(Slot<Charge>, Charge),
}

impl Frame {
    /// Keeps the first `len` bytes of `pages` in as little memory as will hold them. `charge`
    /// must cover the pages and [`ENTRY_BYTES`]; what is not needed is refunded.
    #[inline]
    pub fn fit(home: &AccountInner, mut pages: Pages, len: usize, mut charge: Charge) -> Self {
        pages.truncate(len);
        charge.shrink_to(pages.size() + ENTRY_BYTES);
        charge.set_firm(home.keep == EvictionAction::StayInMemory);
        let memory = match slot_size(len).filter(|_| !home.budget.prepays()) {
            None => Memory::Pages(pages),
            Some(size) => {
                let (rent, mut share) = charge.split(pages.size()).split_levels();
                share.shrink_to(size);
                Memory::Slot(home.pool.slots.adopt(pages, size, rent), share)
            }
        };
        Self { memory, charge }
    }

    #[inline]
    pub fn base(&self) -> NonNull<u8> {
        match &self.memory {
            Memory::Pages(pages) => pages.base(),
            Memory::Slot(slot, _) => slot.base(),
        }
    }

    /// What its account gets back when it leaves.
    #[inline]
    pub fn bytes(&self) -> usize {
        match &self.memory {
            Memory::Pages(_) => self.charge.bytes(),
            Memory::Slot(_, share) => self.charge.bytes() + share.bytes(),
        }
    }
}

/// The slot that a chunk of `len` fits, if it is that small.
pub(super) fn slot_size(len: usize) -> Option<usize> {
    Slots::<Charge>::size_for(len)
}
