//! The groups that are in memory. The table allocates only when it is told that it may.

use super::key_form::KeyForm;
use super::state::GroupState;
use crate::error::Result;
use hashbrown::HashTable;
use std::mem;

/// Fills an index of 16 buckets, so every doubling fills one too.
const FIRST_GROUPS: usize = 14;

/// Holds the hash, so that growing reads no key.
struct Slot {
    hash: u32,
    group: u32,
}

/// The index takes its bucket from the low bits of a hash, and its tag from the high ones.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

/// Keys and states, numbered in the order of their arrival.
pub(super) struct Table<S> {
    index: HashTable<Slot>,
    keys: Vec<u8>,
    /// Where each key ends.
    ends: Vec<u32>,
    states: Vec<S>,
    /// The heap that the states own.
    owned: usize,
}

impl<S: GroupState> Table<S> {
    /// The size of a table with one group, apart from that group's key and heap.
    pub const FIRST_BYTES: usize = Self::bytes_for(FIRST_GROUPS);

    pub fn new() -> Self {
        let index = HashTable::new();
        Self { index, keys: Vec::new(), ends: Vec::new(), states: Vec::new(), owned: 0 }
    }

    /// The index, the ends and the states, with room for `groups`.
    const fn bytes_for(groups: usize) -> usize {
        let index = groups / 7 * 8 * (size_of::<Slot>() + 1) + 32;
        index + groups * (size_of::<u32>() + size_of::<S>())
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        Self::bytes_for(self.ends.capacity()) + self.keys.capacity() + self.owned
    }

    #[inline]
    pub fn key(&self, group: usize) -> &[u8] {
        let start = group.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.keys[start as usize..self.ends[group] as usize]
    }

    #[inline]
    pub fn find(&self, hash: u32, key: &[u8], form: KeyForm) -> Option<usize> {
        let identity = form.identity(key);
        let matches = |slot: &Slot| {
            slot.hash == hash && form.identity(self.key(slot.group as usize)) == identity
        };
        self.index.find(widen(hash), matches).map(|slot| slot.group as usize)
    }

    #[inline]
    pub fn has_room(&self, key: &[u8]) -> bool {
        self.len() < self.ends.capacity() && key.len() <= self.keys.capacity() - self.keys.len()
    }

    /// Makes room for `key`, if `allow` agrees to the most that the table holds while it moves.
    pub fn grow(&mut self, key: &[u8], allow: impl FnOnce(usize) -> Result<bool>) -> Result<bool> {
        let (mut groups, mut key_bytes) = (self.ends.capacity(), self.keys.capacity());
        // The parts move one at a time.
        let mut moving = 0;
        if self.len() == groups {
            moving = groups * size_of::<S>().max(2 * size_of::<Slot>());
            groups = FIRST_GROUPS.max(2 * groups);
        }
        if self.keys.len() + key.len() > key_bytes {
            moving = moving.max(key_bytes);
            key_bytes = (self.keys.len() + key.len()).max(2 * key_bytes);
        }
        let peak = Self::bytes_for(groups) + key_bytes + self.owned + moving;
        if groups.max(key_bytes) > u32::MAX as usize || !allow(peak)? {
            return Ok(false);
        }
        let more = groups - self.len();
        self.index.reserve(more, |slot| widen(slot.hash));
        self.ends.reserve_exact(more);
        self.states.reserve_exact(more);
        self.keys.reserve_exact(key_bytes - self.keys.len());
        Ok(true)
    }

    /// Adds a group with an empty state. The key must be new, and have room.
    #[inline]
    pub fn insert(&mut self, hash: u32, key: &[u8]) -> usize {
        let group = self.len();
        let slot = Slot { hash, group: group as u32 };
        self.index.insert_unique(widen(hash), slot, |slot| widen(slot.hash));
        self.keys.extend_from_slice(key);
        self.ends.push(self.keys.len() as u32);
        self.states.push(S::empty());
        self.owned += self.states[group].heap_bytes();
        group
    }

    /// Changes a state, and returns the heap that it then owns.
    #[inline]
    pub fn update(&mut self, group: usize, change: impl FnOnce(&mut S)) -> usize {
        let state = &mut self.states[group];
        let before = state.heap_bytes();
        change(state);
        let after = state.heap_bytes();
        self.owned = (self.owned + after).saturating_sub(before);
        after
    }

    /// Moves a state out. It counts until the table is cleared.
    #[inline]
    pub fn take(&mut self, group: usize) -> S {
        mem::replace(&mut self.states[group], S::empty())
    }

    /// Forgets the groups, and keeps the room.
    pub fn clear(&mut self) {
        self.index.clear();
        self.keys.clear();
        self.ends.clear();
        self.states.clear();
        self.owned = 0;
    }
}
