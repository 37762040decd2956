//! Going through one scope's entries in the order of eviction: the cold queue, and then the hot
//! entries from the stalest up.
//!
//! Pinning takes no lock, so a walk learns of a pin only by meeting it. A few pinned entries are
//! sent to the back of the cold queue. But if callers hold many, every walk would pass them all, so
//! a walk that meets many *sets them aside*. Nothing tells the policy of an unpin either. So each
//! walk begins by looking at the few that it has looked at least recently, and all are looked at
//! before a request is refused.

use super::lists::{FIRST_COLD_POSITION, List, Readiness};
use super::{ChunkUse, EntryId, EvictionPolicy};
use crate::budget::NodeId;
use crate::sync::count_step;

/// The most pinned entries that a walk leaves in the order. Scans pin about so many in passing.
const MAX_PINNED_PASSED: usize = 32;
/// A walk begins by putting back what was set aside, until it has found so many still pinned.
const PINS_CHECKED_BY_EACH_WALK: usize = 2;

/// A position in the order of eviction, which survives the removal of entries.
pub(in crate::pool) struct EvictionWalk {
    scope: NodeId,
    wanted: &'static [Readiness],
    next_cold_position: u64,
    /// Once it has come to the hot entries: the (noted use, entry) to go on from.
    next_hot: Option<(u64, EntryId)>,
    is_cold_only: bool,
}

impl EvictionWalk {
    /// Has it end with the cold queue.
    pub fn cold_only(self) -> Self {
        Self { is_cold_only: true, ..self }
    }

    /// Has it give only the entries of this readiness from here on.
    pub fn narrowed_to(self, wanted: &'static [Readiness]) -> Self {
        Self { wanted, ..self }
    }
}

impl<T: ChunkUse> EvictionPolicy<T> {
    /// Begins a walk through the entries below `node` that have one of the `wanted` readinesses.
    ///
    /// If the node is not yet a scope it becomes one, which takes one pass over all the entries.
    pub fn begin_walk(&mut self, node: NodeId, wanted: &'static [Readiness]) -> EvictionWalk {
        if !self.lists.is_scope(node) {
            let entries = self.entries.iter().map(|(id, it)| (id, it.listing, it.bytes));
            self.lists.add_scope(node, entries);
        }
        self.put_back_some_unpinned(node);
        EvictionWalk {
            scope: node,
            wanted,
            next_cold_position: 0,
            next_hot: None,
            is_cold_only: false,
        }
    }

    /// The next entry in the order of eviction.
    pub fn next(&mut self, walk: &mut EvictionWalk) -> Option<EntryId> {
        count_step();
        while walk.next_hot.is_none()
            && let Some((position, id)) =
                self.lists.next_cold(walk.scope, walk.wanted, walk.next_cold_position)
        {
            walk.next_cold_position = position + 1;
            if position < FIRST_COLD_POSITION || self.is_up_to_date(id) {
                return Some(id);
            }
            // It was used while it was cold, so it gets the chance that a load would give it.
            self.admit(id, Some(walk.scope));
        }
        if walk.is_cold_only {
            return None;
        }
        let from = walk.next_hot.unwrap_or((0, 0));
        let (noted_use, id) = self.stalest_from(walk.scope, walk.wanted, from)?;
        walk.next_hot = Some((noted_use, id + 1));
        Some(id)
    }

    /// An upper bound on the bytes with no disk copy that are ahead of a walk in the cold queue.
    pub fn uncopied_bytes_before(&self, walk: &EvictionWalk) -> usize {
        self.lists.uncopied_bytes_before(walk.scope, walk.next_cold_position)
    }

    /// Moves the `pinned` entries that a walk has met out of the way of later walks.
    pub fn defer_pinned(&mut self, pinned: &[EntryId]) {
        if self.set_aside_if_many(pinned) {
            return;
        }
        pinned.iter().for_each(|&id| self.send_to_back(id));
    }

    /// Moves an entry to the back of its part of the cold queue, if it is still in that.
    pub fn send_to_back(&mut self, id: EntryId) {
        let list = self.entries.get(id).map(|entry| entry.listing.list);
        if let Some(list @ (List::Cold | List::First | List::Forgettable)) = list {
            self.move_to(id, list);
        }
    }

    /// Sets aside the `pinned` entries that a walk has met, if they are many. Says whether it did.
    pub fn set_aside_if_many(&mut self, pinned: &[EntryId]) -> bool {
        let are_many = pinned.len() > MAX_PINNED_PASSED;
        if are_many {
            for &id in pinned {
                // A walk can meet a hot entry again, after a use and an unpin, and evict it then.
                if self.entries.contains(id) {
                    self.move_to(id, List::SetAside);
                }
            }
        }
        are_many
    }

    /// Puts back all of a scope's entries that were set aside and are no longer pinned, and says
    /// whether there were any. The others are added to `still_pinned`.
    pub fn put_back_all_unpinned(
        &mut self,
        scope: NodeId,
        still_pinned: &mut Vec<EntryId>,
    ) -> bool {
        let mut has_put_back = false;
        let mut from = 0;
        while let Some((position, id)) = self.lists.next_set_aside(scope, from) {
            from = position + 1;
            if self.put_back_if_unpinned(id) {
                has_put_back = true;
            } else {
                still_pinned.push(id);
            }
        }
        has_put_back
    }

    fn put_back_some_unpinned(&mut self, scope: NodeId) {
        let mut still_pinned = 0;
        while still_pinned < PINS_CHECKED_BY_EACH_WALK
            && let Some((_, id)) = self.lists.next_set_aside(scope, 0)
        {
            if !self.put_back_if_unpinned(id) {
                still_pinned += 1;
                self.move_to(id, List::SetAside);
            }
        }
    }

    /// It goes to the cold queue even if it was hot, since a walk had come to it. If it has been used
    /// since, the next walk gives it its chance to turn hot.
    fn put_back_if_unpinned(&mut self, id: EntryId) -> bool {
        count_step();
        let entry = &self.entries[id];
        let is_unpinned = !entry.item.is_pinned();
        if is_unpinned {
            self.move_to(id, entry.listing.home);
        }
        is_unpinned
    }
}
