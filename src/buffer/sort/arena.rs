//! The sorter's records that are in memory, in one mapping.
//!
//! ```text
//! records -->     untouched     <-- entries
//! ```
//!
//! [Records](crate::buffer::record) grow from the front, in the order of their arrival. Each has an
//! [entry](super::entries) of fixed size, and those grow from the back. Sorting moves only the
//! entries, after which a record's *rank* is the index of its entry.
//!
//! Only touched pages take memory, so the arena is mapped at its largest size, grows without
//! moving, and is charged a step at a time. Unlike the heap, it gives all its pages back to the
//! system when it drops.

use super::entries::{self, SortEntry};
use crate::buffer::record::{self, LENGTH_BYTES, MAX_HEADER_BYTES, RecordLayout, record_at};
use crate::error::{Error, Result};
use crate::os::{self, HugePages, SYSTEM};
use memmap2::MmapMut;
use std::hint::black_box;

const ENTRY_BYTES: usize = size_of::<SortEntry>();
/// The largest arena, since an entry has 32 bits for its record's position.
pub(super) const MAX_ARENA_BYTES: usize = 1 << 31;
/// Each end is charged this much at a time, which is a whole number of pages on every system.
pub(super) const ARENA_STEP_BYTES: usize = 64 << 10;
/// Sorting reads at random, which huge pages make far faster.
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// How far from each end the pages stay small, so that a small sort takes little.
const SMALL_PAGES_BYTES: usize = 8 << 20;
/// How many records are fetched into the processor's cache together.
const PREFETCH_RECORDS: usize = 32;
/// The bytes of a record that are touched to fetch it: one in each of three cache lines.
const PREFETCH_OFFSETS: [usize; 3] = [0, 64, 128];

/// The key and the value of one of the sorter's records.
#[inline]
pub(super) fn split_record(record: &[u8]) -> (&[u8], &[u8]) {
    RecordLayout::KeyLengthFirst.split(record)
}

/// How many bytes at each end of the mapping have been charged for, and so may be touched.
#[derive(Clone, Copy, Default)]
struct ChargedEnds {
    front: usize,
    back: usize,
}

pub(super) struct SortArena {
    map: MmapMut,
    /// Where the records end.
    records_end: usize,
    /// The number of entries.
    rows: usize,
    charged: ChargedEnds,
}

impl SortArena {
    /// What a record takes beyond its key and value.
    pub const RECORD_OVERHEAD: usize = MAX_HEADER_BYTES + ENTRY_BYTES;

    /// Maps about `capacity` bytes, none of which is resident yet.
    pub fn new(capacity: usize) -> Result<Self> {
        let capacity = capacity.min(MAX_ARENA_BYTES).next_multiple_of(ARENA_STEP_BYTES);
        let map = os::map_anonymous(capacity)
            .map_err(|cause| Error::io("map memory to sort in", cause))?;
        // Elsewhere a huge page may be larger than the charge allows for.
        if cfg!(target_arch = "x86_64") && capacity >= 2 * SMALL_PAGES_BYTES {
            let middle = SMALL_PAGES_BYTES..capacity - SMALL_PAGES_BYTES;
            SYSTEM.set_huge_pages(&map, middle, HugePages::On);
        }
        Ok(Self { map, records_end: 0, rows: 0, charged: ChargedEnds::default() })
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The bytes of the records, without their entries.
    pub fn record_bytes(&self) -> usize {
        self.records_end
    }

    /// Makes room for a key and value of `len` bytes together, and says whether it did.
    ///
    /// If that needs more pages, it first offers `try_charge` the new total of resident bytes.
    #[inline]
    pub fn try_reserve(
        &mut self,
        len: usize,
        try_charge: impl FnOnce(usize) -> Result<bool>,
    ) -> Result<bool> {
        let front = self.records_end + MAX_HEADER_BYTES + len;
        let back = (self.rows + 1) * ENTRY_BYTES;
        if front + back > self.map.len() {
            return Ok(false);
        }
        if front > self.charged.front || back > self.charged.back {
            let wanted = ChargedEnds {
                front: front.next_multiple_of(ARENA_STEP_BYTES).max(self.charged.front),
                back: back.next_multiple_of(ARENA_STEP_BYTES).max(self.charged.back),
            };
            if !try_charge(self.resident_bytes_with(wanted))? {
                return Ok(false);
            }
            self.charged = wanted;
        }
        Ok(true)
    }

    /// An upper bound on the memory that the arena takes.
    pub fn resident_bytes(&self) -> usize {
        self.resident_bytes_with(self.charged)
    }

    fn resident_bytes_with(&self, ends: ChargedEnds) -> usize {
        // Past the small pages, touching one byte can make a whole huge page resident.
        let resident = |end| if end > SMALL_PAGES_BYTES { end + HUGE_PAGE_BYTES } else { end };
        (resident(ends.front) + resident(ends.back)).min(self.map.len())
    }

    /// Adds a record that room has been [reserved](Self::try_reserve) for.
    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        let position = self.records_end;
        let stored_len = MAX_HEADER_BYTES + key.len() + value.len();
        let (header, rest) = self.map[position..][..stored_len].split_at_mut(MAX_HEADER_BYTES);
        header.copy_from_slice(&record::header(key, value));
        rest[..key.len()].copy_from_slice(key);
        rest[key.len()..].copy_from_slice(value);
        self.records_end += stored_len;
        self.rows += 1;
        // The entries grow towards the front, so the newest is the first.
        let (_, entries) = self.records_and_entries();
        entries[0] = entries::entry(key, position);
    }

    #[inline]
    fn records_and_entries(&mut self) -> (&mut [u8], &mut [SortEntry]) {
        let entries_start = self.map.len() - self.rows * ENTRY_BYTES;
        let (records, entries) = self.map.split_at_mut(entries_start);
        (records, bytemuck::cast_slice_mut(entries))
    }

    /// Sorts the records and forgets all but the first `limit`.
    ///
    /// Sorting overwrites the keys in the entries. So nothing may be pushed or sorted again until
    /// the arena has been [cleared](Self::clear) or [compacted](Self::compact).
    pub fn sort(&mut self, limit: usize, threads: usize) -> Result<()> {
        let kept = limit.min(self.rows);
        let (records, entries) = self.records_and_entries();
        let records = &*records;
        entries::sort(entries, &|position| split_record(record_at(records, position)).0, threads)?;
        if kept < entries.len() {
            // The entries must go on ending where the mapping does.
            entries.copy_within(..kept, entries.len() - kept);
        }
        self.rows = kept;
        Ok(())
    }

    /// Closes the gaps that forgotten records left, and makes the entries anew. The records stay in
    /// the order of their arrival, which keeps the next sort stable.
    pub fn compact(&mut self) {
        let (records, entries) = self.records_and_entries();
        entries.sort_unstable_by_key(|&entry| entries::position(entry));
        let mut end = 0;
        for entry in entries {
            let position = entries::position(*entry);
            let record = record_at(records, position);
            let stored_len = LENGTH_BYTES + record.len();
            let (key, _) = split_record(record);
            *entry = entries::entry(key, end);
            records.copy_within(position..position + stored_len, end);
            end += stored_len;
        }
        self.records_end = end;
    }

    /// Forgets the records and keeps the pages, since fresh ones are slow to touch.
    pub fn clear(&mut self) {
        self.records_end = 0;
        self.rows = 0;
    }

    /// Where the record of `rank` starts.
    #[inline]
    fn position(&self, rank: usize) -> usize {
        let entry = &self.map[self.map.len() - (self.rows - rank) * ENTRY_BYTES..][..ENTRY_BYTES];
        entries::position(bytemuck::pod_read_unaligned(entry))
    }

    /// The record at `rank` of a sorted arena.
    #[inline]
    pub fn record(&self, rank: usize) -> &[u8] {
        record_at(&self.map, self.position(rank))
    }

    /// Call this for each rank in turn, before reading it. Every so often it touches the next
    /// records all at once, which lie at random places, so that their cache misses overlap.
    #[inline]
    pub fn prefetch_from(&self, rank: usize) {
        if rank.is_multiple_of(PREFETCH_RECORDS) {
            let ranks = rank..self.rows.min(rank + PREFETCH_RECORDS);
            let places =
                ranks.flat_map(|rank| PREFETCH_OFFSETS.map(|offset| self.position(rank) + offset));
            // A place past the last record could be on a page that has not been charged.
            black_box(places.fold(0, |sum, at| sum ^ self.map[at.min(self.records_end - 1)]));
        }
    }
}
