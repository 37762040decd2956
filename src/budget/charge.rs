//! Bytes held against the ledger, refunded on drop.

use super::ledger::Budget;

/// Which counters a charge is on.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Span {
    /// The node and all its ancestors.
    Path,
    Root,
    BelowRoot,
}

pub(crate) struct Charge {
    budget: Budget,
    bytes: usize,
    span: Span,
}

impl Charge {
    /// Takes over `bytes` that are already on the ledger.
    pub(super) fn new(budget: Budget, bytes: usize) -> Self {
        Self { budget, bytes, span: Span::Path }
    }

    pub fn empty(budget: &Budget) -> Self {
        Self::new(budget.clone(), 0)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn shrink_to(&mut self, bytes: usize) {
        let excess = self.bytes.saturating_sub(bytes);
        self.bytes -= excess;
        self.budget.refund(excess, self.span);
    }

    /// Moves `bytes` into a charge of their own.
    pub fn split(&mut self, bytes: usize) -> Self {
        self.detach(bytes);
        Self { budget: self.budget.clone(), bytes, span: self.span }
    }

    /// Takes over another charge on the same node.
    pub fn absorb(&mut self, mut other: Self) {
        debug_assert_eq!((self.budget.id(), self.span), (other.budget.id(), other.span));
        self.bytes += std::mem::take(&mut other.bytes);
    }

    /// Divides the charge by level: the store's part, and the part of the accounts below it.
    /// A shared page costs the store a page, and each slot costs its account a slot.
    pub fn split_levels(mut self) -> (Self, Self) {
        debug_assert_eq!(self.span, Span::Path);
        self.span = Span::BelowRoot;
        (Self { budget: self.budget.clone(), bytes: self.bytes, span: Span::Root }, self)
    }

    /// Leaves `bytes` on the ledger with no owner, for a holder too small to keep a `Charge`.
    /// It must hand them to [`Charge::settle`].
    #[inline]
    pub fn detach(&mut self, bytes: usize) {
        self.bytes = self.bytes.checked_sub(bytes).expect("split more than was charged");
    }

    /// Refunds bytes that were detached.
    pub fn settle(budget: &Budget, bytes: usize) {
        budget.refund(bytes, Span::Path);
    }
}

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        self.budget.refund(self.bytes, self.span);
    }
}
