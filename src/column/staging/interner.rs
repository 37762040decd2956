//! Byte strings, each kept once.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::pile::{Pile, Size, narrow};
use crate::arrow::buffer::Buffer;
use crate::error::Result;

/// Strings end to end, numbered in the order of their arrival.
#[derive(Default)]
pub(super) struct Interner {
    bytes: Pile<u8>,
    ends: Pile<i32>,
    ids: HashTable<u32>,
    hasher: RandomState,
}

fn start(ends: &[i32], id: usize) -> usize {
    id.checked_sub(1).map_or(0, |previous| ends[previous] as usize)
}

fn string<'a>(bytes: &'a [u8], ends: &[i32], id: u32) -> &'a [u8] {
    &bytes[start(ends, id as usize)..ends[id as usize] as usize]
}

impl Interner {
    /// Only the strings count as bytes. The index is overhead.
    pub(super) fn held(&self) -> Size {
        self.bytes.held() + Size::overhead(self.ends.held().heap + self.ids.allocation_size())
    }

    /// At most what `count` new strings of `bytes` in all would add.
    pub(super) fn cost(&self, count: usize, bytes: usize) -> Size {
        let needed = self.ids.len() + count;
        let mut index = self.ends.cost(count).heap;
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
        let id = self.ids.find(hash, |&id| string(&self.bytes, &self.ends, id) == wanted)?;
        Some(*id as usize)
    }

    pub(super) fn contains(&self, wanted: &[u8]) -> bool {
        self.find_hashed(self.hasher.hash_one(wanted), wanted).is_some()
    }

    /// The string's number, which is the next one if it is new.
    pub(super) fn intern(&mut self, wanted: &[u8]) -> Result<usize> {
        let hash = self.hasher.hash_one(wanted);
        if let Some(id) = self.find_hashed(hash, wanted) {
            return Ok(id);
        }
        let id = self.ends.len();
        self.ends.push(narrow(self.bytes.len() + wanted.len())?);
        self.bytes.copy(wanted);
        let rehash = |&id: &u32| self.hasher.hash_one(string(&self.bytes, &self.ends, id));
        self.ids.insert_unique(hash, id as u32, rehash);
        Ok(id)
    }

    /// Where a string starts in the buffer that [`finish`](Self::finish) gives.
    pub(super) fn start(&self, id: usize) -> u32 {
        start(&self.ends, id) as u32
    }

    pub(super) fn finish(self) -> Buffer {
        self.bytes.finish()
    }
}
