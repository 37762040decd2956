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
//! A *scope* is a node of the ledger that has a limit. Each entry is listed for the whole store and
//! for its own scope, so that an account at its limit finds its stalest chunk without passing
//! everyone else's. The policy is plain data, under the store's lock.

use crate::budget::{NodeId, ROOT};
use slab::Slab;
use std::collections::{BTreeMap, BTreeSet};

/// Names an entry for as long as it is listed.
pub(super) type EntryId = usize;

/// Positions in the cold queue from here on are those of cold entries. Those below it are of entries
/// that go [first](Placement::First).
const FIRST_COLD_POSITION: u64 = 1 << 63;

pub(super) trait LastUse {
    /// The tick of the latest use. The clock must stand still while the policy is borrowed.
    fn last_use(&self) -> u64;
}

/// Where a new entry goes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Placement {
    Hot,
    Cold,
    /// Before every cold entry, and never promoted.
    First,
    /// It never leaves by eviction.
    Never,
}

struct Entry<T> {
    item: T,
    bytes: usize,
    scope: u32,
    /// The last use that the order reflects.
    noted_use: u64,
    place: Place,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Hot,
    /// With its position in the cold queue.
    Cold(u64),
    /// At the front of the cold queue, but not counted in its length.
    First(u64),
    /// In neither order.
    Never,
}

/// Ids are stored as `u32`, since every byte here is charged for each resident chunk.
pub(super) struct EvictionPolicy<T> {
    entries: Slab<Entry<T>>,
    /// (Scope, noted use, entry), so each scope's entries run from the stalest up.
    hot: BTreeSet<(u32, u64, u32)>,
    /// The entry at each position.
    cold: BTreeMap<u64, u32>,
    /// The length of the cold queue, by scope.
    cold_bytes: BTreeMap<u32, usize>,
    next_position: u64,
    /// The last hot newcomer, which joins `hot` only when that is next needed. So a chunk that is
    /// freed soon after it was made never costs a search.
    newest: Option<EntryId>,
}

/// A position in the order of eviction, which survives the removal of entries.
pub(super) struct EvictionWalk {
    node: NodeId,
    /// The scope whose hot entries it is passing, or will.
    scope: u32,
    next_cold_position: u64,
    /// Once it has come to the hot entries: the (noted use, entry) to go on from.
    next_hot: Option<(u64, u32)>,
    is_cold_only: bool,
}

impl EvictionWalk {
    /// For making room at a node of the ledger. It passes every cold entry, then the hot ones in the
    /// node's scope, then all hot ones. The caller skips those that are not below the node.
    pub fn new(node: NodeId) -> Self {
        Self {
            node,
            scope: node as u32,
            next_cold_position: 0,
            next_hot: None,
            is_cold_only: false,
        }
    }

    pub fn cold_only() -> Self {
        Self { is_cold_only: true, ..Self::new(ROOT) }
    }

    pub fn node(&self) -> NodeId {
        self.node
    }

    /// Whether the entry last returned was hot.
    pub fn is_hot(&self) -> bool {
        self.next_hot.is_some()
    }
}

impl<T: LastUse> EvictionPolicy<T> {
    /// An upper bound on the heap for one entry: its slot in the slab and 32 bytes in the trees,
    /// all of which may be half empty.
    pub const ENTRY_BYTES: usize = 2 * (size_of::<Entry<T>>() + 32);

    pub fn new() -> Self {
        Self {
            entries: Slab::new(),
            hot: BTreeSet::new(),
            cold: BTreeMap::new(),
            cold_bytes: BTreeMap::new(),
            next_position: FIRST_COLD_POSITION,
            newest: None,
        }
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

    /// Every entry, with its bytes.
    #[cfg(test)]
    pub fn iter(&self) -> impl Iterator<Item = (&T, usize)> {
        self.entries.iter().map(|(_, entry)| (&entry.item, entry.bytes))
    }

    pub fn cold_bytes(&self, scope: NodeId) -> usize {
        self.cold_bytes.get(&(scope as u32)).copied().unwrap_or(0)
    }

    /// Adds an entry. This is not a use.
    #[inline]
    pub fn insert(
        &mut self,
        item: T,
        bytes: usize,
        scope: NodeId,
        placement: Placement,
    ) -> EntryId {
        let noted_use = item.last_use();
        let entry = Entry { item, bytes, scope: scope as u32, noted_use, place: Place::Hot };
        let id = self.entries.insert(entry);
        match placement {
            Placement::Hot => {
                if let Some(earlier) = self.newest.replace(id) {
                    self.link(earlier, Placement::Hot);
                }
            }
            _ => self.link(id, placement),
        }
        id
    }

    #[inline]
    pub fn remove(&mut self, id: EntryId) -> T {
        if self.newest.take_if(|newest| *newest == id).is_none() {
            self.unlink(id);
        }
        self.entries.remove(id).item
    }

    /// Takes note of the use that a cold entry was loaded for. It turns hot if no scope is crowded,
    /// or else if it earns the place of the stalest entry in the `crowded_scope`.
    pub fn admit(&mut self, id: EntryId, crowded_scope: Option<NodeId>) {
        if self.entries[id].place == Place::Hot {
            return;
        }
        let Some(scope) = crowded_scope else { return self.relink(id, Placement::Hot) };
        let previous_use = self.entries[id].noted_use;
        let stalest = self.stalest(scope as u32);
        if stalest.is_some_and(|(its_last_use, _)| previous_use > its_last_use) {
            self.cool(scope, self.entries[id].bytes);
            self.relink(id, Placement::Hot);
        } else {
            self.relink(id, Placement::Cold);
        }
    }

    /// Moves about `bytes` of a scope's stalest hot entries to the cold queue.
    pub fn cool(&mut self, scope: NodeId, mut bytes: usize) {
        while let Some((_, id)) = self.stalest(scope as u32).filter(|_| bytes > 0) {
            bytes = bytes.saturating_sub(self.entries[id].bytes);
            self.relink(id, Placement::Cold);
        }
    }

    /// Turns up to `bytes` from the front of the cold queue hot.
    pub fn warm(&mut self, mut bytes: usize) {
        while let Some((_, &id)) = self.cold.range(FIRST_COLD_POSITION..).next()
            && let Some(rest) = bytes.checked_sub(self.entries[id as EntryId].bytes)
        {
            bytes = rest;
            self.relink(id as EntryId, Placement::Hot);
        }
    }

    /// Sends a cold entry that cannot leave now to the back, so that later walks need not pass it.
    pub fn defer(&mut self, id: EntryId) {
        let placement = match self.entries[id].place {
            Place::Hot => Placement::Hot,
            Place::Cold(_) => Placement::Cold,
            Place::First(_) => Placement::First,
            Place::Never => Placement::Never,
        };
        self.unlink(id);
        self.link(id, placement);
    }

    /// The next entry in the order of eviction.
    pub fn next(&mut self, walk: &mut EvictionWalk) -> Option<EntryId> {
        while !walk.is_hot()
            && let Some((&position, &id)) = self.cold.range(walk.next_cold_position..).next()
        {
            let id = id as EntryId;
            walk.next_cold_position = position + 1;
            if position < FIRST_COLD_POSITION || self.is_up_to_date(id) {
                return Some(id);
            }
            // It was used while it was cold, so it gets the chance that a load would give it.
            let is_in_scope = self.entries[id].scope == walk.scope;
            self.admit(id, Some(if is_in_scope { walk.scope as NodeId } else { ROOT }));
        }
        if walk.is_cold_only {
            return None;
        }
        let mut found = self.stalest_from(walk.scope, walk.next_hot.unwrap_or((0, 0)));
        // Accounts below the node may have limits, and so scopes, of their own.
        if found.is_none() && walk.scope != ROOT as u32 {
            walk.scope = ROOT as u32;
            found = self.stalest(walk.scope);
        }
        let (noted_use, id) = found?;
        walk.next_hot = Some((noted_use, id as u32 + 1));
        Some(id)
    }

    /// Gives back the heap of entries that have left, once most of the slab is empty.
    #[inline]
    pub fn shrink(&mut self) {
        if self.entries.capacity() > 64 + 4 * self.entries.len() {
            self.entries.shrink_to_fit();
        }
    }

    fn is_up_to_date(&self, id: EntryId) -> bool {
        self.entries[id].item.last_use() <= self.entries[id].noted_use
    }

    /// A scope's hot entry that has gone unused for longest, with its last use.
    fn stalest(&mut self, scope: u32) -> Option<(u64, EntryId)> {
        self.stalest_from(scope, (0, 0))
    }

    fn stalest_from(
        &mut self,
        scope: u32,
        (from_use, from_id): (u64, u32),
    ) -> Option<(u64, EntryId)> {
        if let Some(newest) = self.newest.take() {
            self.link(newest, Placement::Hot);
        }
        loop {
            let first = self.hot.range((scope, from_use, from_id)..).next();
            let &(_, noted_use, id) = first.filter(|&&(its_scope, ..)| its_scope == scope)?;
            if self.is_up_to_date(id as EntryId) {
                return Some((noted_use, id as EntryId));
            }
            self.relink(id as EntryId, Placement::Hot);
        }
    }

    /// Catches up with the entry's last use, and puts it in its place.
    fn relink(&mut self, id: EntryId, placement: Placement) {
        self.unlink(id);
        let entry = &mut self.entries[id];
        entry.noted_use = entry.noted_use.max(entry.item.last_use());
        self.link(id, placement);
    }

    fn link(&mut self, id: EntryId, placement: Placement) {
        let entry = &mut self.entries[id];
        entry.place = match placement {
            Placement::Hot => Place::Hot,
            Placement::Cold => Place::Cold(self.next_position),
            Placement::First => Place::First(self.next_position - FIRST_COLD_POSITION),
            Placement::Never => Place::Never,
        };
        if let Place::Cold(position) | Place::First(position) = entry.place {
            self.cold.insert(position, id as u32);
            self.next_position += 1;
        }
        for scope in store_and(entry.scope) {
            match entry.place {
                Place::Hot => _ = self.hot.insert((scope, entry.noted_use, id as u32)),
                Place::Cold(_) => *self.cold_bytes.entry(scope).or_default() += entry.bytes,
                Place::First(_) | Place::Never => {}
            }
        }
    }

    fn unlink(&mut self, id: EntryId) {
        let entry = &self.entries[id];
        if let Place::Cold(position) | Place::First(position) = entry.place {
            self.cold.remove(&position);
        }
        for scope in store_and(entry.scope) {
            match entry.place {
                Place::Hot => _ = self.hot.remove(&(scope, entry.noted_use, id as u32)),
                Place::Cold(_) => match self.cold_bytes.get_mut(&scope) {
                    Some(bytes) if *bytes > entry.bytes => *bytes -= entry.bytes,
                    // A scope with nothing cold is forgotten, since its account may be closing.
                    _ => _ = self.cold_bytes.remove(&scope),
                },
                Place::First(_) | Place::Never => {}
            }
        }
    }
}

/// The scopes that an entry is listed in.
fn store_and(own: u32) -> impl Iterator<Item = u32> {
    std::iter::once(ROOT as u32).chain((own != ROOT as u32).then_some(own))
}
