//! Bytes that Forebay itself holds against the ledger, refunded on drop.

use super::ledger::Budget;

/// Which counters a charge is on.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Span {
    /// The node and all its ancestors.
    Path,
    Root,
    BelowRoot,
}

/// Whether eviction can take a charge's memory back.
#[derive(Clone, Copy)]
pub(crate) enum Firmness {
    Firm,
    Soft,
    /// Not until it is sealed. That matters only while some account's minimum is lent out, and
    /// otherwise counting it as soft from the start spares sealing a visit to the ledger.
    Building,
}

impl Firmness {
    pub(super) fn is_firm(self, lending: bool) -> bool {
        matches!((self, lending), (Self::Firm, _) | (Self::Building, true))
    }
}

pub(crate) struct Charge {
    budget: Budget,
    bytes: usize,
    span: Span,
    firm: bool,
}

impl Charge {
    /// Takes over `bytes` that are already on the ledger.
    pub(super) fn new(budget: Budget, bytes: usize, firm: bool) -> Self {
        Self { budget, bytes, span: Span::Path, firm }
    }

    /// For heap.
    pub fn empty(budget: &Budget) -> Self {
        Self::new(budget.clone(), 0, true)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn shrink_to(&mut self, bytes: usize) {
        let excess = self.bytes.saturating_sub(bytes);
        self.bytes -= excess;
        self.budget.add(
            self.span,
            -(excess as isize),
            if self.firm { -(excess as isize) } else { 0 },
        );
    }

    #[inline]
    pub fn set_firm(&mut self, firm: bool) {
        let change = isize::from(firm) - isize::from(std::mem::replace(&mut self.firm, firm));
        self.budget.add(self.span, 0, change * self.bytes as isize);
    }

    /// Moves `bytes` into a charge of their own.
    pub fn split(&mut self, bytes: usize) -> Self {
        self.bytes = self.bytes.checked_sub(bytes).expect("split more than was charged");
        Self { budget: self.budget.clone(), bytes, span: self.span, firm: self.firm }
    }

    /// Takes over another charge on the same node.
    pub fn absorb(&mut self, mut other: Self) {
        debug_assert_eq!((self.budget.id(), self.span), (other.budget.id(), other.span));
        other.set_firm(self.firm);
        self.bytes += std::mem::take(&mut other.bytes);
    }

    /// Divides the charge by level: the store's part, and the part of the accounts below it.
    /// A shared page costs the store a page, and each slot costs its account a slot. Nothing on
    /// the path may be prepaid, since then the store's part is not the same as theirs.
    pub fn split_levels(mut self) -> (Self, Self) {
        debug_assert!(self.span == Span::Path && !self.budget.prepays());
        self.set_firm(false);
        self.span = Span::BelowRoot;
        // The page may outlive this account, whose guarantee a handle on it would keep in force.
        let root = self.budget.top().clone();
        (Self { budget: root, bytes: self.bytes, span: Span::Root, firm: false }, self)
    }

    /// Leaves `bytes` on the ledger with no owner, for a holder too small to keep a `Charge`.
    /// It must hand them to [`Charge::settle`].
    #[inline]
    pub fn detach(&mut self, bytes: usize) {
        self.bytes = self.bytes.checked_sub(bytes).expect("detached more than was charged");
        self.budget.add(self.span, 0, if self.firm { -(bytes as isize) } else { 0 });
    }

    /// Refunds bytes that were detached.
    pub fn settle(budget: &Budget, bytes: usize) {
        budget.add(Span::Path, -(bytes as isize), 0);
    }
}

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
