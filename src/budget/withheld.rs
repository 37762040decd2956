//! The part of the budget that is *withheld*, because the rest of the process needs the memory.
//!
//! The root's limit is the budget less that part, so the rules need not know of it. Only the errors
//! do: a request that fits the budget may be granted later, and so is never too large.

use super::ledger::{Amount, Ledger, NodeId, ROOT};
use crate::error::size;

impl Ledger {
    /// What the whole store is charged, slack included.
    #[inline]
    pub fn store_amount(&self) -> Amount {
        let root = &self.nodes[ROOT];
        Amount { used: root.used, unevictable: root.unevictable }
    }

    /// The limit that the store is held to at present.
    pub fn store_limit(&self) -> usize {
        self.nodes[ROOT].limit
    }

    pub fn budget(&self) -> usize {
        self.highest_limit(ROOT)
    }

    /// Sets the store's budget, and the `limit` within it that applies for now.
    pub fn set_budget(&mut self, budget: usize, limit: usize) {
        self.withheld = budget - limit;
        self.set_limit(ROOT, None, limit);
    }

    /// Asks for as much revocable memory as it would if the store had this `limit`.
    pub fn revoke_down_to(&mut self, limit: usize) {
        let actual = std::mem::replace(&mut self.nodes[ROOT].limit, limit);
        self.revoke_past_marks(ROOT);
        self.nodes[ROOT].limit = actual;
    }

    /// A node's total limit when nothing is withheld.
    pub(super) fn highest_limit(&self, id: NodeId) -> usize {
        self.nodes[id].limit + if id == ROOT { self.withheld } else { 0 }
    }

    /// The tightest total limit on a node's path when nothing is withheld.
    pub fn highest_limit_on_path(&self, id: NodeId) -> usize {
        self.path(id).map(|(id, _)| self.highest_limit(id)).min().unwrap_or(0)
    }

    /// A sentence for a refusal at this node, if the withheld memory has a part in it.
    pub(super) fn note_on_withheld(&self, id: NodeId) -> String {
        if id != ROOT || self.withheld == 0 {
            return String::new();
        }
        format!(
            " Another {} of the budget is withheld, since the rest of the process or its container \
             is using that memory.",
            size(self.withheld)
        )
    }
}
