//! A set of byte strings that stores each once, and gives each a number.
//!
//! The strings lie end to end in one buffer, so the stage for views can hand that buffer to Arrow
//! as it is. The hash table holds only their numbers. The buffer is limited to `i32::MAX` bytes,
//! which is as far as a view's offset reaches.

use std::hash::BuildHasher;

use arrow_buffer::Buffer;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::buffers::{StagedSize, StagingVec, narrow_index};
use super::memory::StagingMemory;
use crate::error::Result;

/// Distinct byte strings, numbered from zero in the order of their arrival.
#[derive(Default)]
pub(crate) struct Interner {
    bytes: StagingVec<u8>,
    /// By number, where each string starts (the low 32 bits) and ends (the high 32) in `bytes`.
    extents: StagingVec<u64>,
    /// The numbers, each filed under the hash of its string.
    ids: HashTable<u32>,
    hasher: RandomState,
}

/// The string with this number. It takes the fields apart, so that the table can be borrowed too.
fn string<'a>(bytes: &'a [u8], extents: &[u64], id: u32) -> &'a [u8] {
    let extent = extents[id as usize];
    &bytes[extent as u32 as usize..(extent >> 32) as usize]
}

impl Interner {
    pub(super) fn new(memory: &StagingMemory) -> Self {
        Self { bytes: StagingVec::new(memory), extents: StagingVec::new(memory), ..Self::default() }
    }

    /// Only the strings count as bytes. The index is overhead.
    pub(super) fn held(&self) -> StagedSize {
        self.bytes.held()
            + StagedSize::overhead(self.extents.held().heap + self.ids.allocation_size())
    }

    /// An upper bound on what `count` new strings, of `bytes` in all, would add.
    pub(super) fn cost(&self, count: usize, bytes: usize) -> StagedSize {
        let needed = self.ids.len() + count;
        let mut index = self.extents.cost(count).heap;
        if needed > self.ids.capacity() {
            // A hashbrown table is at most seven eighths full. It has a control byte for each slot,
            // and up to 32 more bytes for a trailing group of them and for alignment.
            let slots = (needed * 8 / 7 + 1).next_power_of_two().max(16);
            index += slots * (size_of::<u32>() + 1) + 32 - self.ids.allocation_size();
        }
        self.bytes.cost(bytes)
            + StagedSize::overhead(index)
            + StagedSize::check_fits::<i32>(self.bytes.len() + bytes)
    }

    fn find_hashed(&self, hash: u64, wanted: &[u8]) -> Option<usize> {
        let id = self.ids.find(hash, |&id| string(&self.bytes, &self.extents, id) == wanted)?;
        Some(*id as usize)
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.held().heap
    }

    /// The string's number, if it has one.
    pub(crate) fn find(&self, wanted: &[u8]) -> Option<usize> {
        self.find_hashed(self.hasher.hash_one(wanted), wanted)
    }

    /// The string's number, which is the next one if it is new. Fails if the buffer would overflow.
    pub(crate) fn intern(&mut self, wanted: &[u8]) -> Result<usize> {
        let hash = self.hasher.hash_one(wanted);
        if let Some(id) = self.find_hashed(hash, wanted) {
            return Ok(id);
        }
        let id = self.extents.len();
        let start = u64::from(self.add_unnumbered(wanted)?);
        self.extents.push((self.bytes.len() as u64) << 32 | start);
        let rehash = |&id: &u32| self.hasher.hash_one(string(&self.bytes, &self.extents, id));
        self.ids.insert_unique(hash, id as u32, rehash);
        Ok(id)
    }

    /// Copies a string without hashing it, and returns where it starts. It gets no number, so it
    /// will never be found.
    #[inline]
    pub(super) fn add_unnumbered(&mut self, string: &[u8]) -> Result<u32> {
        let start = self.bytes.len();
        narrow_index::<i32>(start + string.len())?;
        self.bytes.copy(string);
        Ok(start as u32)
    }

    /// How many strings have a number.
    pub(super) fn len(&self) -> usize {
        self.extents.len()
    }

    /// Where a string starts in the buffer that [`finish`](Self::finish) gives.
    pub(super) fn start(&self, id: usize) -> u32 {
        self.extents[id] as u32
    }

    pub(super) fn finish(self) -> Buffer {
        self.bytes.finish()
    }
}
