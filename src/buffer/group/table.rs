//! The grouper's hash table: the groups that are in memory.
//!
//! Groups are numbered in the order of their arrival. Their keys lie end to end in one vector, their
//! states in another, and an index finds a group's number by its hash.
//!
//! The table never allocates by itself, since memory must be charged before it is used. Its owner
//! checks [`has_room`](GroupTable::has_room) before it inserts, and otherwise calls
//! [`grow`](GroupTable::grow), which asks first. Only the heap that the states own grows unasked.
//!
//! The vectors and the index are in the [pool's pages](PageSource), so that the memory of a table that
//! has spilled serves any thread. What the states own is on the caller's heap.

use super::key_form::KeyForm;
use super::state::GroupState;
use crate::buffer::hash_split::mix;
use crate::error::{Error, Result, size};
use crate::pool::{PageAllocator, PageBuffer, PageSource};
use allocator_api2::vec::Vec as VecIn;
use hashbrown::HashTable;
use std::{io, mem};

/// The first capacity. The index fills 7 of every 8 buckets, so this fills one of 16 exactly, and
/// every doubling fills one too.
const MIN_GROUPS: usize = 14;
/// More than the index takes beside its buckets and their control bytes.
const INDEX_OVERHEAD: usize = 32;

/// A group in the index. It holds the hash, so that growing the index reads no key.
struct IndexEntry {
    hash: u32,
    group: u32,
}

/// Spreads a hash over 64 bits. The index takes a bucket from the low ones, and a tag from the top.
#[inline]
fn index_hash(hash: u32) -> u64 {
    mix(u64::from(hash))
}

pub(super) struct GroupTable<S> {
    index: HashTable<IndexEntry, PageAllocator>,
    keys: PageBuffer,
    /// Where each group's key ends.
    key_ends: VecIn<u32, PageAllocator>,
    states: VecIn<S, PageAllocator>,
    /// How many groups the index and both vectors have room for.
    capacity: usize,
    /// The bytes of all its pages.
    page_bytes: usize,
    /// The heap that the states own.
    state_heap_bytes: usize,
    pages: PageSource,
}

impl<S: GroupState> GroupTable<S> {
    /// The most that a table with one group takes, apart from that group's key and heap.
    pub fn min_bytes(pages: &PageSource) -> usize {
        // The key's last page may be all but empty.
        Self::part_bytes(pages, MIN_GROUPS).iter().sum::<usize>() + pages.rounded(1)
    }

    /// A table that has allocated nothing.
    pub fn new(pages: &PageSource) -> Self {
        Self {
            index: HashTable::new_in(pages.allocator()),
            keys: pages.buffer(),
            key_ends: VecIn::new_in(pages.allocator()),
            states: VecIn::new_in(pages.allocator()),
            capacity: 0,
            page_bytes: 0,
            state_heap_bytes: 0,
            pages: pages.clone(),
        }
    }

    /// Moves the table out, and leaves one that has allocated nothing.
    pub fn take(&mut self) -> Self {
        mem::replace(self, Self::new(&self.pages))
    }

    /// The bytes of the index, of the keys' ends and of the states, at a capacity of `groups`.
    fn part_bytes(pages: &PageSource, groups: usize) -> [usize; 3] {
        if groups == 0 {
            return [0; 3];
        }
        let buckets = groups / 7 * 8;
        [
            // Each bucket has a control byte.
            pages.rounded(buckets * (size_of::<IndexEntry>() + 1) + INDEX_OVERHEAD),
            pages.rounded(groups * size_of::<u32>()),
            PageAllocator::bytes_for(pages, groups * size_of::<S>(), align_of::<S>()),
        ]
    }

    /// The number of groups.
    pub fn len(&self) -> usize {
        self.key_ends.len()
    }

    /// All the memory that the table holds, used or not.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.page_bytes + self.state_heap_bytes
    }

    #[inline]
    pub fn key(&self, group: usize) -> &[u8] {
        let start = group.checked_sub(1).map_or(0, |previous| self.key_ends[previous]);
        &self.keys[start as usize..self.key_ends[group] as usize]
    }

    /// The group whose key has the same [identity](KeyForm::identity) as `key`.
    #[inline]
    pub fn find(&self, hash: u32, key: &[u8], form: KeyForm) -> Option<usize> {
        let identity = form.identity(key);
        let matches = |entry: &IndexEntry| {
            entry.hash == hash && form.identity(self.key(entry.group as usize)) == identity
        };
        self.index.find(index_hash(hash), matches).map(|entry| entry.group as usize)
    }

    /// Whether `key` can be inserted without allocating.
    #[inline]
    pub fn has_room(&self, key: &[u8]) -> bool {
        self.len() < self.capacity && key.len() <= self.keys.capacity() - self.keys.len()
    }

    /// Makes room for `key` by doubling whatever is full, and says whether it did. It first asks
    /// `try_charge` for the most that the table holds while it moves.
    ///
    /// If the process is out of address space, a new table fails. Any other says no, and must then
    /// be dropped once it has spilled, since some of its parts may have grown.
    pub fn grow(
        &mut self,
        key: &[u8],
        try_charge: impl FnOnce(usize) -> Result<bool>,
    ) -> Result<bool> {
        let mut groups = self.capacity;
        let mut key_bytes = self.keys.capacity();
        // The parts move one at a time, so only the largest old one adds to the peak.
        let mut largest_old_part = 0;
        if self.len() == groups {
            largest_old_part =
                Self::part_bytes(&self.pages, groups).into_iter().fold(0, usize::max);
            groups = MIN_GROUPS.max(2 * groups);
        }
        if self.keys.len() + key.len() > key_bytes {
            largest_old_part = largest_old_part.max(key_bytes);
            key_bytes = self.pages.rounded((self.keys.len() + key.len()).max(2 * key_bytes));
        }
        let page_bytes = Self::part_bytes(&self.pages, groups).iter().sum::<usize>() + key_bytes;
        let peak = page_bytes + self.state_heap_bytes + largest_old_part;
        // Groups' numbers and keys' ends have 32 bits.
        if groups.max(key_bytes) > u32::MAX as usize || !try_charge(peak)? {
            return Ok(false);
        }

        let more = groups - self.len();
        let has_grown = self.index.try_reserve(more, |entry| index_hash(entry.hash)).is_ok()
            && self.key_ends.try_reserve_exact(more).is_ok()
            && self.states.try_reserve_exact(more).is_ok()
            && self.keys.grow_to(key_bytes).is_ok();
        if has_grown {
            self.capacity = groups;
            self.page_bytes = page_bytes;
        } else if self.capacity == 0 {
            // Spilling would not help: no later pass could hold a group either.
            let action = format_args!("map {} for a hash table", size(page_bytes));
            return Err(Error::io(action, io::ErrorKind::OutOfMemory.into()));
        }
        Ok(has_grown)
    }

    /// Adds a group with an empty state, and returns its number. The key must be new, and have room.
    #[inline]
    pub fn insert(&mut self, hash: u32, key: &[u8]) -> usize {
        let group = self.len();
        let entry = IndexEntry { hash, group: group as u32 };
        self.index.insert_unique(index_hash(hash), entry, |entry| index_hash(entry.hash));
        self.keys.extend_from_slice(key);
        self.key_ends.push(self.keys.len() as u32);
        self.states.push(S::empty());
        self.state_heap_bytes += self.states[group].heap_bytes();
        group
    }

    /// Changes a state, and returns the heap that it then owns.
    #[inline]
    pub fn update(&mut self, group: usize, change: impl FnOnce(&mut S)) -> usize {
        let state = &mut self.states[group];
        let before = state.heap_bytes();
        change(state);
        let after = state.heap_bytes();
        // Saturating, since the figures come from the caller's code and need not add up.
        self.state_heap_bytes = (self.state_heap_bytes + after).saturating_sub(before);
        after
    }

    /// Moves a state out. Its heap counts in [`bytes`](Self::bytes) until the table is cleared.
    #[inline]
    pub fn take_state(&mut self, group: usize) -> S {
        mem::replace(&mut self.states[group], S::empty())
    }

    /// Forgets the groups, and keeps the capacity.
    pub fn clear(&mut self) {
        self.index.clear();
        self.keys.clear();
        self.key_ends.clear();
        self.states.clear();
        self.pages.note_freed_heap(mem::take(&mut self.state_heap_bytes));
    }
}

impl<S> Drop for GroupTable<S> {
    fn drop(&mut self) {
        self.states.clear();
        self.pages.note_freed_heap(self.state_heap_bytes);
    }
}
