//! The records that are in memory, in one mapping.
//!
//! ```text
//! mapping:  records -->     untouched     <-- entries
//! record:   u32 bytes that follow, u32 bytes of key, key, value
//! ```
//!
//! Only touched pages take memory, so the arena grows without moving. Unlike the heap, it gives
//! all of them back to the system when it drops.

use super::order::{self, Entry};
use crate::error::{Error, Result};
use crate::os::{self, HugePages, SYSTEM};
use memmap2::MmapMut;
use std::hint::black_box;

const LENGTH: usize = size_of::<u32>();
const ENTRY: usize = size_of::<Entry>();
/// The largest arena. Positions have 32 bits.
pub(super) const MAX_CAPACITY: usize = 1 << 31;
/// Each end grows by this much at a time, which is a whole number of pages on every system.
pub(super) const STEP: usize = 64 << 10;
/// Sorting reads at random, which huge pages make far faster.
const HUGE_PAGE: usize = 2 << 20;
/// How far from each end the pages stay small, so that a small sort takes little.
const SMALL_PAGES: usize = 8 << 20;
/// How many records are fetched into the processor's cache together.
const FETCH: usize = 32;

/// The parts of a record as it is stored, without its first length.
#[inline]
pub(super) fn split(record: &[u8]) -> (&[u8], &[u8]) {
    record[LENGTH..].split_at(length(record))
}

#[inline]
fn length(bytes: &[u8]) -> usize {
    u32::from_le_bytes(*bytes.first_chunk().expect("a record starts with a length")) as usize
}

#[inline]
fn record_at(records: &[u8], position: usize) -> &[u8] {
    let rest = &records[position..];
    &rest[LENGTH..LENGTH + length(rest)]
}

pub(super) struct Arena {
    map: MmapMut,
    /// Where the records end.
    end: usize,
    rows: usize,
    /// How far the records and the entries may reach without being charged more.
    reach: (usize, usize),
}

impl Arena {
    /// What a record takes beyond its key and value.
    pub(super) const OVERHEAD: usize = 2 * LENGTH + ENTRY;

    pub(super) fn new(capacity: usize) -> Result<Self> {
        let capacity = capacity.min(MAX_CAPACITY).next_multiple_of(STEP);
        let map = os::map_anonymous(capacity)
            .map_err(|cause| Error::io("map memory to sort in", cause))?;
        if cfg!(target_arch = "x86_64") && capacity >= 2 * SMALL_PAGES {
            SYSTEM.set_huge_pages(&map, SMALL_PAGES..capacity - SMALL_PAGES, HugePages::On);
        }
        Ok(Self { map, end: 0, rows: 0, reach: (0, 0) })
    }

    pub(super) fn rows(&self) -> usize {
        self.rows
    }

    /// The bytes of the records.
    pub(super) fn bytes(&self) -> usize {
        self.end
    }

    /// Makes room for a key and value of `len` bytes together, if the mapping has it and `charge`
    /// accepts the new total of resident bytes.
    #[inline]
    pub(super) fn reserve(
        &mut self,
        len: usize,
        charge: impl FnOnce(usize) -> Result<bool>,
    ) -> Result<bool> {
        let (front, back) = (self.end + 2 * LENGTH + len, (self.rows + 1) * ENTRY);
        if front + back > self.map.len() {
            return Ok(false);
        }
        if front > self.reach.0 || back > self.reach.1 {
            let front = front.next_multiple_of(STEP).max(self.reach.0);
            let back = back.next_multiple_of(STEP).max(self.reach.1);
            if !charge(self.resident_at((front, back)))? {
                return Ok(false);
            }
            self.reach = (front, back);
        }
        Ok(true)
    }

    /// An upper bound on the memory that it takes.
    pub(super) fn resident(&self) -> usize {
        self.resident_at(self.reach)
    }

    fn resident_at(&self, (front, back): (usize, usize)) -> usize {
        let touched = |reach| if reach > SMALL_PAGES { reach + HUGE_PAGE } else { reach };
        (touched(front) + touched(back)).min(self.map.len())
    }

    /// Adds a record that there is [room](Self::reserve) for.
    #[inline]
    pub(super) fn push(&mut self, key: &[u8], value: &[u8]) {
        let (position, len) = (self.end, LENGTH + key.len() + value.len());
        let (lengths, rest) = self.map[position..][..LENGTH + len].split_at_mut(2 * LENGTH);
        lengths.copy_from_slice(&(len as u64 | (key.len() as u64) << 32).to_le_bytes());
        rest[..key.len()].copy_from_slice(key);
        rest[key.len()..].copy_from_slice(value);
        self.end += LENGTH + len;
        self.rows += 1;
        self.parts().1[0] = order::entry(key, position);
    }

    #[inline]
    fn parts(&mut self) -> (&mut [u8], &mut [Entry]) {
        let start = self.map.len() - self.rows * ENTRY;
        let (records, entries) = self.map.split_at_mut(start);
        (records, bytemuck::cast_slice_mut(entries))
    }

    /// Sorts the records and forgets all but the first `limit`. Nothing may be pushed until the
    /// arena has been [cleared](Self::clear) or [compacted](Self::compact).
    pub(super) fn sort(&mut self, limit: usize, threads: usize) -> Result<()> {
        let kept = limit.min(self.rows);
        let (records, entries) = self.parts();
        let records = &*records;
        order::sort(entries, &|position| split(record_at(records, position)).0, threads)?;
        if kept < entries.len() {
            entries.copy_within(..kept, entries.len() - kept);
        }
        self.rows = kept;
        Ok(())
    }

    /// Closes the gaps that forgotten records left, and returns to the order of arrival.
    pub(super) fn compact(&mut self) {
        let (records, entries) = self.parts();
        entries.sort_unstable_by_key(|&entry| order::position(entry));
        let mut end = 0;
        for entry in entries {
            let position = order::position(*entry);
            let record = record_at(records, position);
            let len = LENGTH + record.len();
            *entry = order::entry(split(record).0, end);
            records.copy_within(position..position + len, end);
            end += len;
        }
        self.end = end;
    }

    /// Forgets the records and keeps the pages, since fresh ones are slow to touch.
    pub(super) fn clear(&mut self) {
        (self.end, self.rows) = (0, 0);
    }

    #[inline]
    fn position(&self, rank: usize) -> usize {
        let entry = &self.map[self.map.len() - (self.rows - rank) * ENTRY..][..ENTRY];
        order::position(bytemuck::pod_read_unaligned(entry))
    }

    /// The record at `rank` of a sorted arena.
    #[inline]
    pub(super) fn record(&self, rank: usize) -> &[u8] {
        record_at(&self.map, self.position(rank))
    }

    /// To be called for each rank in turn. Touching several records in a row lets their cache
    /// misses overlap.
    #[inline]
    pub(super) fn fetch_from(&self, rank: usize) {
        if rank.is_multiple_of(FETCH) {
            let lines = (rank..self.rows.min(rank + FETCH))
                .flat_map(|rank| [0, 64, 128].map(|offset| self.position(rank) + offset));
            black_box(lines.fold(0, |sum, at| sum ^ self.map[at.min(self.end - 1)]));
        }
    }
}
