//! Which resident chunk leaves next.
//!
//! Engines scan the same data again and again, and on a loop larger than memory LRU never hits. So
//! the policy follows LIRS. Most chunks are *hot*, and ordered by their last use. The rest wait in a
//! short *cold* queue, which is evicted first. A cold chunk displaces the stalest hot one only if its
//! previous use came after that one's last, so a loop keeps a fixed part of itself resident.
//!
//! A hit takes no lock: it only stores the clock's tick on the chunk. The order here is therefore
//! out of date, and each entry is put right when a miss next comes across it.
//!
//! The policy is plain data, under the store's lock. This file moves entries between the [`lists`],
//! and [`walk`] goes through them in the order of eviction.

mod lists;
mod walk;

pub(super) use lists::Readiness;
pub(super) use walk::EvictionWalk;

use crate::budget::{NodeId, ROOT};
use crate::sync::count_step;
use lists::{FIRST_COLD_POSITION, FIRST_SPILLING_POSITION, List, Listing, Lists};
use slab::Slab;

/// Names an entry for as long as it is listed.
pub(super) type EntryId = usize;

/// How many bytes [`warm`](EvictionPolicy::warm) may move for each that enters the cold queue as a
/// newcomer.
const WARMING_PER_NEW_BYTE: usize = 4;

/// What readers change in a chunk without telling the policy.
pub(super) trait ChunkUse {
    /// The tick of the latest use. The clock must stand still while the policy is borrowed.
    fn last_use(&self) -> u64;

    fn is_pinned(&self) -> bool;
}

/// Where a new entry goes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Placement {
    Hot,
    Cold,
    /// Before every cold entry, and never promoted.
    First,
    /// Before even those, since it needs no write and can be loaded again from elsewhere.
    Forgettable,
    /// It never leaves by eviction.
    Never,
}

struct Entry<T> {
    item: T,
    bytes: usize,
    /// The last use that the order reflects.
    noted_use: u64,
    listing: Listing,
}

pub(super) struct EvictionPolicy<T> {
    entries: Slab<Entry<T>>,
    lists: Lists,
    next_forgettable_position: u64,
    next_first_position: u64,
    next_cold_position: u64,
    next_set_aside_position: u64,
    /// The last hot newcomer, which joins its list only when that is next needed. So a chunk that is
    /// freed soon after it was made never costs a search.
    newest: Option<EntryId>,
    /// The bytes that [`warm`](Self::warm) may still move.
    warming_allowance: usize,
    /// The most entries that there have been since the slab was last shrunk.
    peak_len: usize,
}

impl<T: ChunkUse> EvictionPolicy<T> {
    /// The heap for one entry: its slot in the slab and 40 bytes in the lists, all of which may be
    /// half empty. It takes 16 bytes in each of its scopes, and few chunks have more than three.
    pub const ENTRY_BYTES: usize = 2 * (size_of::<Entry<T>>() + 40);

    pub fn new() -> Self {
        Self {
            entries: Slab::new(),
            lists: Lists::new(),
            next_forgettable_position: 0,
            next_first_position: FIRST_SPILLING_POSITION,
            next_cold_position: FIRST_COLD_POSITION,
            next_set_aside_position: 0,
            newest: None,
            warming_allowance: 0,
            peak_len: 0,
        }
    }

    /// Takes note of a node that the ledger has just added. One that has a limit is a scope.
    pub fn add_node(&mut self, node: NodeId, parent: NodeId, has_limit: bool) {
        self.lists.add_node(node, parent);
        if has_limit {
            self.add_empty_scope(node);
        }
    }

    /// Makes a scope of a node that has no entry below it, which spares its first walk a search.
    pub fn add_empty_scope(&mut self, node: NodeId) {
        self.lists.add_scope(node, std::iter::empty());
    }

    pub fn get(&self, id: EntryId) -> &T {
        &self.entries[id].item
    }

    /// For an id whose entry may have left. Another entry may have it by now.
    pub fn try_get(&self, id: EntryId) -> Option<&T> {
        self.entries.get(id).map(|entry| &entry.item)
    }

    pub fn bytes(&self, id: EntryId) -> usize {
        self.entries[id].bytes
    }

    /// Every entry, with its bytes and its readiness.
    #[cfg(test)]
    pub fn iter(&self) -> impl Iterator<Item = (&T, usize, Readiness)> {
        self.entries.iter().map(|(_, entry)| (&entry.item, entry.bytes, entry.listing.readiness))
    }

    pub fn cold_bytes(&self, scope: NodeId) -> usize {
        self.lists.cold_bytes(scope)
    }

    /// Adds an entry of more than 0 `bytes`, which is charged to `node`. This is not a use.
    #[inline]
    pub fn insert(
        &mut self,
        item: T,
        bytes: usize,
        node: NodeId,
        readiness: Readiness,
        placement: Placement,
    ) -> EntryId {
        let home = match placement {
            Placement::First => List::First,
            Placement::Forgettable => List::Forgettable,
            Placement::Hot | Placement::Cold | Placement::Never => List::Cold,
        };
        let listing = Listing { list: List::None, rank: 0, readiness, node: node as u32, home };
        let id = self.entries.insert(Entry { noted_use: item.last_use(), item, bytes, listing });
        self.peak_len = self.peak_len.max(self.entries.len());
        match placement {
            Placement::Hot => {
                self.list_newest();
                self.newest = Some(id);
            }
            Placement::Cold => {
                self.move_to(id, List::Cold);
                // What is saved up need never be more than enough to warm the whole queue.
                let allowance = self.warming_allowance + WARMING_PER_NEW_BYTE * bytes;
                self.warming_allowance = allowance.min(self.lists.cold_bytes(ROOT));
            }
            Placement::First | Placement::Forgettable => self.move_to(id, home),
            Placement::Never => {}
        }
        id
    }

    #[inline]
    pub fn remove(&mut self, id: EntryId) -> T {
        let entry = self.entries.remove(id);
        if self.newest.take_if(|newest| *newest == id).is_none() {
            self.lists.remove(id, entry.listing, entry.bytes);
        }
        entry.item
    }

    /// For an entry whose write begins or ends. It keeps its place in the order.
    pub fn set_readiness(&mut self, id: EntryId, readiness: Readiness) {
        let entry = &mut self.entries[id];
        self.lists.remove(id, entry.listing, entry.bytes);
        entry.listing.readiness = readiness;
        self.lists.insert(id, entry.listing, entry.bytes);
    }

    /// Takes note of the use that a cold entry was loaded for. It turns hot if no scope is crowded,
    /// or else if it earns the place of the stalest entry in the `crowded_scope`.
    pub fn admit(&mut self, id: EntryId, crowded_scope: Option<NodeId>) {
        if self.entries[id].listing.list == List::Hot || self.newest == Some(id) {
            return;
        }
        let Some(scope) = crowded_scope else { return self.relist(id, List::Hot) };
        let previous_use = self.entries[id].noted_use;
        let stalest = self.stalest(scope);
        if stalest.is_some_and(|(its_last_use, _)| previous_use > its_last_use) {
            self.cool(scope, self.entries[id].bytes);
            self.relist(id, List::Hot);
        } else {
            self.relist(id, List::Cold);
        }
    }

    /// Moves about `bytes` of a scope's stalest hot entries to the cold queue.
    pub fn cool(&mut self, scope: NodeId, mut bytes: usize) {
        while bytes > 0
            && let Some((_, id)) = self.stalest(scope)
        {
            bytes = bytes.saturating_sub(self.entries[id].bytes);
            self.relist(id, List::Cold);
        }
    }

    /// Turns up to `bytes` from the front of the cold queue hot.
    ///
    /// Writes want a long cold queue and loads a short one, so if they came by turns, each would
    /// move the whole difference. Newcomers therefore earn an allowance, which warming spends.
    pub fn warm(&mut self, bytes: usize) {
        let mut bytes = bytes.min(self.warming_allowance);
        while bytes > 0
            && let Some((_, id)) = self.lists.next_cold(ROOT, Readiness::ALL, FIRST_COLD_POSITION)
            && let Some(rest) = bytes.checked_sub(self.entries[id].bytes)
        {
            bytes = rest;
            self.warming_allowance -= self.entries[id].bytes;
            self.relist(id, List::Hot);
        }
    }

    /// Gives back the heap of entries that have left, if most of the slab is empty. That may take a
    /// pass over the slab.
    pub fn shrink(&mut self) {
        if self.entries.capacity() > 64 + 4 * self.entries.len() {
            (0..self.entries.capacity()).for_each(|_| count_step());
            self.entries.shrink_to_fit();
            self.peak_len = self.entries.len();
        }
    }

    /// As [`shrink`](Self::shrink), but cheap enough to follow every removal.
    #[inline]
    pub fn shrink_if_halved(&mut self) {
        if self.entries.len() <= self.peak_len / 2 {
            self.shrink();
        }
    }

    fn is_up_to_date(&self, id: EntryId) -> bool {
        self.entries[id].item.last_use() <= self.entries[id].noted_use
    }

    /// A scope's hot entry that has gone unused for longest, with its last use.
    fn stalest(&mut self, scope: NodeId) -> Option<(u64, EntryId)> {
        self.stalest_from(scope, Readiness::ALL, (0, 0))
    }

    fn stalest_from(
        &mut self,
        scope: NodeId,
        wanted: &[Readiness],
        from: (u64, EntryId),
    ) -> Option<(u64, EntryId)> {
        self.list_newest();
        loop {
            let (noted_use, id) = self.lists.next_hot(scope, wanted, from)?;
            if self.is_up_to_date(id) {
                return Some((noted_use, id));
            }
            self.relist(id, List::Hot);
        }
    }

    #[inline]
    fn list_newest(&mut self) {
        if let Some(newest) = self.newest.take() {
            self.move_to(newest, List::Hot);
        }
    }

    /// Catches up with the entry's last use, and puts it in a list.
    fn relist(&mut self, id: EntryId, list: List) {
        let entry = &mut self.entries[id];
        entry.noted_use = entry.noted_use.max(entry.item.last_use());
        self.move_to(id, list);
    }

    /// Puts an entry at the back of a list, or among the hot ones by its noted use.
    fn move_to(&mut self, id: EntryId, list: List) {
        let entry = &mut self.entries[id];
        if entry.listing.list != List::None {
            self.lists.remove(id, entry.listing, entry.bytes);
        }
        let take_position = |next: &mut u64| std::mem::replace(next, *next + entry.bytes as u64);
        entry.listing.rank = match list {
            List::Hot | List::None => entry.noted_use,
            List::Cold => take_position(&mut self.next_cold_position),
            List::First => take_position(&mut self.next_first_position),
            List::Forgettable => take_position(&mut self.next_forgettable_position),
            List::SetAside => take_position(&mut self.next_set_aside_position),
        };
        entry.listing.list = list;
        self.lists.insert(id, entry.listing, entry.bytes);
    }
}
