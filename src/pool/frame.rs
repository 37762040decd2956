//! The memory of a resident chunk, and what it costs on the ledger.

use super::account::{AccountInner, EvictionAction};
use super::residents::Residents;
use super::shared::PoolState;
use crate::budget::{Amount, Levels, ROOT};
use crate::memory::{Pages, Slot, slot_size};
use std::ptr::NonNull;

/// What a resident chunk costs beyond its bytes and its record: its entry in the policy.
pub(super) const ENTRY_BYTES: usize = Residents::ENTRY_BYTES;

/// Sealed memory. Nothing makes a reference to its bytes through it: pins use its address (S4).
#[must_use]
pub(super) enum Frame {
    Pages(Pages),
    /// The chunk's accounts pay for the slot, and the store for the page that it is in.
    Slot(Slot),
}

/// How `bytes` of a sealed chunk of this account are counted.
#[inline]
fn sealed_amount(account: &AccountInner, bytes: usize) -> Amount {
    match account.eviction_action {
        EvictionAction::StayInMemory => Amount::unevictable(bytes),
        _ => Amount::evictable(bytes),
    }
}

impl Frame {
    /// Keeps the first `len` bytes of `pages` in as little memory as will hold them. `charged` is
    /// on the ledger for the pages and [`ENTRY_BYTES`], and what is not needed of it is refunded.
    #[inline]
    pub fn fit(
        state: &mut PoolState,
        account: &AccountInner,
        mut pages: Pages,
        len: usize,
        charged: Amount,
    ) -> Self {
        state.heap.truncate(&mut pages, len);
        let page_bytes = pages.size();
        // A prepaid account has paid the store already, so it cannot leave a page to the store.
        let Some(slot_bytes) = slot_size(len).filter(|_| !account.is_prepaid) else {
            let kept = sealed_amount(account, page_bytes + ENTRY_BYTES);
            state.ledger.refund(account.node, Levels::All, charged - kept);
            return Self::Pages(pages);
        };

        let kept = sealed_amount(account, ENTRY_BYTES) + Amount::evictable(page_bytes);
        state.ledger.refund(account.node, Levels::All, charged - kept);
        let rest_of_page = Amount::evictable(page_bytes - slot_bytes);
        state.ledger.refund(account.node, Levels::BelowRoot, rest_of_page);
        let (slot, spare_page) = state.slots.adopt(pages, slot_bytes);
        spare_page.into_iter().for_each(|page| free_stores_page(state, page));
        Self::Slot(slot)
    }

    /// Gives the memory back, and refunds it.
    #[inline]
    pub fn free(self, state: &mut PoolState, account: &AccountInner) {
        let bytes = self.bytes();
        match self {
            Self::Pages(pages) => {
                state.heap.give_back(pages);
                state.ledger.refund(account.node, Levels::All, sealed_amount(account, bytes));
            }
            Self::Slot(slot) => {
                state.ledger.refund(account.node, Levels::All, sealed_amount(account, ENTRY_BYTES));
                state.ledger.refund(
                    account.node,
                    Levels::BelowRoot,
                    Amount::evictable(slot.size()),
                );
                let emptied_page = state.slots.give_back(slot);
                emptied_page.into_iter().for_each(|page| free_stores_page(state, page));
            }
        }
    }

    #[inline]
    pub fn base(&self) -> NonNull<u8> {
        match self {
            Self::Pages(pages) => pages.base(),
            Self::Slot(slot) => slot.base(),
        }
    }

    /// What its account gets back when it leaves.
    #[inline]
    pub fn bytes(&self) -> usize {
        match self {
            Self::Pages(pages) => pages.size() + ENTRY_BYTES,
            Self::Slot(slot) => slot.size() + ENTRY_BYTES,
        }
    }
}

/// Frees a page that only the store itself is charged for.
fn free_stores_page(state: &mut PoolState, page: Pages) {
    state.ledger.refund(ROOT, Levels::All, Amount::evictable(page.size()));
    state.heap.give_back(page);
}
