//! Byte strings, each kept once.

use std::hash::BuildHasher;

use arrow_buffer::Buffer;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::pile::{Pile, Size, narrow};
use crate::error::Result;

/// Strings end to end, numbered in the order of their arrival.
#[derive(Default)]
pub(crate) struct Interner {
    bytes: Pile<u8>,
    /// Where each numbered string starts and ends.
    extents: Pile<u64>,
    ids: HashTable<u32>,
    hasher: RandomState,
}

fn string<'a>(bytes: &'a [u8], extents: &[u64], id: u32) -> &'a [u8] {
    let extent = extents[id as usize];
    &bytes[extent as u32 as usize..(extent >> 32) as usize]
}

impl Interner {
    /// Only the strings count as bytes. The index is overhead.
    pub(super) fn held(&self) -> Size {
        self.bytes.held() + Size::overhead(self.extents.held().heap + self.ids.allocation_size())
    }

    /// At most what `count` new strings of `bytes` in all would add.
    pub(super) fn cost(&self, count: usize, bytes: usize) -> Size {
        let needed = self.ids.len() + count;
        let mut index = self.extents.cost(count).heap;
        if needed > self.ids.capacity() {
            // A table is at most seven eighths full, and has a control byte for each slot.
            let slots = (needed * 8 / 7 + 1).next_power_of_two().max(16);
            index += slots * (size_of::<u32>() + 1) + 32 - self.ids.allocation_size();
        }
        self.bytes.cost(bytes)
            + Size::overhead(index)
            + Size::reaching::<i32>(self.bytes.len() + bytes)
    }

    fn find_hashed(&self, hash: u64, wanted: &[u8]) -> Option<usize> {
        let id = self.ids.find(hash, |&id| string(&self.bytes, &self.extents, id) == wanted)?;
        Some(*id as usize)
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.held().heap
    }

    pub(crate) fn find(&self, wanted: &[u8]) -> Option<usize> {
        self.find_hashed(self.hasher.hash_one(wanted), wanted)
    }

    /// The string's number, which is the next one if it is new.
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

    /// Adds a string that will never be found, and gives where it starts.
    #[inline]
    pub(super) fn add_unnumbered(&mut self, string: &[u8]) -> Result<u32> {
        let start = self.bytes.len();
        narrow::<i32>(start + string.len())?;
        self.bytes.copy(string);
        Ok(start as u32)
    }

    /// The strings that have a number.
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
