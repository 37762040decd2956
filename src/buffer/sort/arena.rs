//! The sorter's records that are in memory.
//!
//! The arena has two parts. One holds the [records](crate::buffer::record), in the order of their
//! arrival. The other has an [entry](super::entries) of fixed size for each. Sorting moves only the
//! entries, after which a record's *rank* is the index of its entry.
//!
//! Each part is a [`Mapping`] that doubles when it is full, so the arena's address space is within
//! twice its size. Only touched pages take memory, so a part is charged a step at a time, and not for
//! its whole mapping. Runs of the pool's page heap would allow neither that nor huge pages. All its
//! pages go back to the system when the arena drops.

use super::entries::{self, SortEntry};
use crate::buffer::record::{self, LENGTH_BYTES, MAX_HEADER_BYTES, RecordLayout, record_at};
use crate::error::Result;
use crate::memory::Mapping;
use std::hint::black_box;

const ENTRY_BYTES: usize = size_of::<SortEntry>();
/// The largest arena, since an entry has 32 bits for its record's position.
pub(super) const MAX_ARENA_BYTES: usize = 1 << 31;
/// Each part is charged this much at a time, which is a whole number of pages on every system.
pub(super) const ARENA_STEP_BYTES: usize = 64 << 10;
/// Sorting reads at random, which huge pages make far faster.
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// A part of up to this size has small pages, so that a small sort takes little.
const SMALL_PAGES_BYTES: usize = 8 << 20;
/// An arena that may not grow to this size has small pages only. It could not spare what a partly
/// used huge page is charged.
const MIN_ARENA_FOR_HUGE_PAGES: usize = 32 << 20;
/// How many records are fetched into the processor's cache together.
const PREFETCH_RECORDS: usize = 32;
/// The bytes of a record that are touched to fetch it: one in each of three cache lines.
const PREFETCH_OFFSETS: [usize; 3] = [0, 64, 128];

/// The key and the value of one of the sorter's records.
#[inline]
pub(super) fn split_record(record: &[u8]) -> (&[u8], &[u8]) {
    RecordLayout::KeyLengthFirst.split(record)
}

/// The memory of the records, or that of the entries.
struct ArenaPart {
    map: Mapping,
    /// How many of its first bytes have been charged for, and so may be touched.
    charged: usize,
}

impl ArenaPart {
    fn new() -> Result<Self> {
        Ok(Self { map: Mapping::new(ARENA_STEP_BYTES)?, charged: 0 })
    }

    /// What must be charged for it to hold `len` bytes.
    fn charge_for(&self, len: usize) -> usize {
        len.next_multiple_of(ARENA_STEP_BYTES).max(self.charged)
    }

    /// The bytes that are resident a second time while it grows to `len`, if `used` are in use.
    fn copied_bytes(&self, len: usize, used: usize) -> usize {
        if len > self.map.len() && Mapping::grows_by_copying() { used } else { 0 }
    }

    /// Makes the mapping at least `len` bytes long, and keeps the first `used`.
    fn map_at_least(&mut self, len: usize, used: usize) -> Result<()> {
        if len > self.map.len() { self.map.grow_to(len.next_power_of_two(), used) } else { Ok(()) }
    }
}

pub(super) struct SortArena {
    records: ArenaPart,
    entries: ArenaPart,
    /// Where the records end.
    records_end: usize,
    /// The number of entries.
    rows: usize,
    /// The most that it takes, unless a single record needs more.
    max_bytes: usize,
}

impl SortArena {
    /// An arena that may grow to about `max_bytes`. None of it is resident yet.
    pub fn new(max_bytes: usize) -> Result<Self> {
        Ok(Self {
            records: ArenaPart::new()?,
            entries: ArenaPart::new()?,
            records_end: 0,
            rows: 0,
            max_bytes: max_bytes.min(MAX_ARENA_BYTES),
        })
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The bytes of the records, without their entries.
    pub fn record_bytes(&self) -> usize {
        self.records_end
    }

    #[inline]
    fn entry_bytes(&self) -> usize {
        self.rows * ENTRY_BYTES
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
        let record_bytes = self.records_end + MAX_HEADER_BYTES + len;
        let entry_bytes = self.entry_bytes() + ENTRY_BYTES;
        if record_bytes <= self.records.charged && entry_bytes <= self.entries.charged {
            return Ok(true);
        }
        self.try_grow(record_bytes, entry_bytes, try_charge)
    }

    #[cold]
    fn try_grow(
        &mut self,
        record_bytes: usize,
        entry_bytes: usize,
        try_charge: impl FnOnce(usize) -> Result<bool>,
    ) -> Result<bool> {
        let for_records = self.records.charge_for(record_bytes);
        let for_entries = self.entries.charge_for(entry_bytes);
        let resident = self.resident_bytes_of(for_records) + self.resident_bytes_of(for_entries);
        let copied = self.records.copied_bytes(for_records, self.records_end)
            + self.entries.copied_bytes(for_entries, self.entry_bytes());
        let has_rows = self.rows > 0;
        if (has_rows && resident > self.max_bytes) || !try_charge(resident + copied)? {
            return Ok(false);
        }

        let mapped = (self.records.map_at_least(for_records, self.records_end))
            .and_then(|()| self.entries.map_at_least(for_entries, self.entry_bytes()));
        if let Err(error) = mapped {
            // The process is out of address space. The sort can spill, and go on with what it has.
            return if has_rows { Ok(false) } else { Err(error) };
        }
        self.records.charged = for_records;
        self.entries.charged = for_entries;
        if self.has_huge_pages(for_records) {
            self.records.map.use_huge_pages();
        }
        if self.has_huge_pages(for_entries) {
            self.entries.map.use_huge_pages();
        }
        Ok(true)
    }

    /// An upper bound on the memory that the arena takes.
    pub fn resident_bytes(&self) -> usize {
        self.resident_bytes_of(self.records.charged) + self.resident_bytes_of(self.entries.charged)
    }

    /// The same for a part of which `charged` bytes may be touched.
    fn resident_bytes_of(&self, charged: usize) -> usize {
        // Touching the last byte can make a whole huge page resident.
        if self.has_huge_pages(charged) { charged + HUGE_PAGE_BYTES } else { charged }
    }

    /// Whether a part of `charged` bytes has huge pages.
    fn has_huge_pages(&self, charged: usize) -> bool {
        // Elsewhere a huge page may be larger than the charge allows for.
        cfg!(target_arch = "x86_64")
            && self.max_bytes >= MIN_ARENA_FOR_HUGE_PAGES
            && charged > SMALL_PAGES_BYTES
    }

    /// Whether much of its memory is unused. If it is full all the same, its parts grew for records of
    /// another size than those that come now.
    pub fn is_lopsided(&self) -> bool {
        let charged = self.records.charged + self.entries.charged;
        let unused = charged - self.records_end - self.entry_bytes();
        unused > charged / 4 + 2 * ARENA_STEP_BYTES
    }

    /// Adds a record that room has been [reserved](Self::try_reserve) for.
    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        let position = self.records_end;
        let stored_len = MAX_HEADER_BYTES + key.len() + value.len();
        let stored = &mut self.records.map[position..][..stored_len];
        let (header, rest) = stored.split_at_mut(MAX_HEADER_BYTES);
        header.copy_from_slice(&record::header(key, value));
        rest[..key.len()].copy_from_slice(key);
        rest[key.len()..].copy_from_slice(value);
        self.records_end += stored_len;
        let rank = self.rows;
        self.rows += 1;
        let (_, entries) = self.records_and_entries();
        entries[rank] = entries::entry(key, position);
    }

    #[inline]
    fn records_and_entries(&mut self) -> (&mut [u8], &mut [SortEntry]) {
        let entries = &mut self.entries.map[..self.rows * ENTRY_BYTES];
        (&mut self.records.map, bytemuck::cast_slice_mut(entries))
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
        let entry = &self.entries.map[rank * ENTRY_BYTES..][..ENTRY_BYTES];
        entries::position(bytemuck::pod_read_unaligned(entry))
    }

    /// The record at `rank` of a sorted arena.
    #[inline]
    pub fn record(&self, rank: usize) -> &[u8] {
        record_at(&self.records.map, self.position(rank))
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
            let records = &self.records.map;
            black_box(places.fold(0, |sum, at| sum ^ records[at.min(self.records_end - 1)]));
        }
    }
}
