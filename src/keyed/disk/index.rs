//! Where each entry of the disk tier is, and which segment should go next. This is plain data.
//!
//! Room is made by deleting a whole segment: the one that has gone longest without half of its bytes being read.
//! If every newcomer could do that, one scan would empty the disk. So when it is full, a newcomer needs one of:
//!
//! - **An earlier miss**, which came after that segment was last of use. In a loop that is larger than the disk none
//!   has one, so a fixed part of the loop stays.
//! - **Credit**, for a key that is new. That is earned whenever another new key turns out to be wanted again, so
//!   traffic in which the newest keys are popular keeps earning it. A scan earns none, and little can be saved up.

use super::folder::CacheFile;
use super::segment::Place;
use crate::keyed::history::History;
use crate::keyed::key::EntryId;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The heap that an entry takes in the map, whose nodes are about two thirds full, and in the history.
pub(super) const ENTRY_BYTES: usize = 64;
const ENTRIES_PER_HISTORY_KEY: usize = 8;
/// The history has room for at least so many keys, or for four times the entries if that is less.
const USUAL_HISTORY_KEYS: usize = 4096;
/// What a byte that is wanted again earns. With 2, half of the new keys may be of no use.
const CREDIT_PER_BYTE: u64 = 2;
/// The most credit is what the disk holds divided by this.
const MAX_CREDIT_DIVISOR: u64 = 32;

/// Names a segment for as long as it exists.
pub(super) type SegmentKey = u16;

/// It is packed, because there is one for each entry.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Entry {
    offset: u32,
    len: u32,
    checksum: u64,
    slot: u32,
    segment: SegmentKey,
    /// The segment's round in which it was last read, or 0 if it never was.
    read_in_round: u16,
}

impl Entry {
    fn place(self) -> Place {
        Place { offset: self.offset, len: self.len, checksum: self.checksum, slot: self.slot }
    }
}

struct SegmentUse {
    values: Arc<dyn CacheFile>,
    /// Of the values that are in the map.
    live_bytes: u64,
    /// A round ends when half of those have been read in it.
    round: u16,
    bytes_read_in_round: u64,
    /// When it was last written to, or ended a round.
    last_use: u64,
}

#[derive(Default)]
pub(super) struct Index {
    entries: BTreeMap<EntryId, Entry>,
    segments: BTreeMap<SegmentKey, SegmentUse>,
    /// It ticks at each write, each refusal and the end of each round.
    clock: u64,
    /// The keys that were turned away.
    history: History,
    credit_bytes: u64,
}

impl Index {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn place_of(&self, id: EntryId) -> Option<(SegmentKey, Place)> {
        self.entries.get(&id).map(|entry| (entry.segment, entry.place()))
    }

    /// Finds an entry, and counts that as a read.
    pub fn read(&mut self, id: EntryId) -> Option<(Arc<dyn CacheFile>, Place)> {
        let entry = self.entries.get_mut(&id)?;
        let Entry { len, segment, read_in_round, .. } = *entry;
        let segment = self.segments.get_mut(&segment)?;
        entry.read_in_round = segment.round;
        if read_in_round != segment.round {
            segment.bytes_read_in_round += u64::from(len);
        }
        if 2 * segment.bytes_read_in_round >= segment.live_bytes {
            self.clock += 1;
            segment.last_use = self.clock;
            segment.round = segment.round.checked_add(1).unwrap_or(1);
            segment.bytes_read_in_round = 0;
        }
        let found = (segment.values.clone(), entry.place());
        if read_in_round == 0 {
            self.earn_credit(len.into());
        }
        Some(found)
    }

    pub fn add_segment(&mut self, key: SegmentKey, values: Arc<dyn CacheFile>) {
        let usage =
            SegmentUse { values, live_bytes: 0, round: 1, bytes_read_in_round: 0, last_use: 0 };
        self.segments.insert(key, usage);
    }

    pub fn remove_segment(&mut self, key: SegmentKey) {
        self.segments.remove(&key);
        self.entries.retain(|_, entry| entry.segment != key);
    }

    /// The key must have no entry.
    pub fn insert(&mut self, id: EntryId, segment: SegmentKey, place: Place) {
        let Place { offset, len, checksum, slot } = place;
        self.entries.insert(id, Entry { offset, len, checksum, slot, segment, read_in_round: 0 });
        self.clock += 1;
        let usage = self.segments.get_mut(&segment).expect("it has been added");
        usage.live_bytes += u64::from(len);
        usage.last_use = self.clock;
    }

    pub fn remove(&mut self, id: EntryId) {
        if let Some(Entry { segment, len, .. }) = self.entries.remove(&id)
            && let Some(usage) = self.segments.get_mut(&segment)
        {
            usage.live_bytes -= u64::from(len);
        }
    }

    /// The segment that should go first.
    pub fn stalest_segment(&self) -> Option<SegmentKey> {
        let by_use = |(_, usage): &(_, &SegmentUse)| (usage.live_bytes > 0, usage.last_use);
        self.segments.iter().min_by_key(by_use).map(|(&key, _)| key)
    }

    /// Whether a value of `len` bytes may be written, on a disk that has been full. If not, that is remembered.
    pub fn admit(&mut self, id: EntryId, len: u64) -> bool {
        let stalest_use = self.stalest_segment().map_or(0, |key| self.segments[&key].last_use);
        let is_admitted = match self.history.get(id) {
            Some(past) => {
                self.earn_credit(len);
                past.time > stalest_use
            }
            // It may overspend, or a value above the most credit could never have any.
            None => self.credit_bytes > 0,
        };
        if is_admitted {
            self.credit_bytes = self.credit_bytes.saturating_sub(len);
        } else {
            self.clock += 1;
            let keys = (4 * self.len()).min(USUAL_HISTORY_KEYS);
            self.history.resize_for(keys.max(self.len() / ENTRIES_PER_HISTORY_KEY));
            self.history.record(id, self.clock, 0);
        }
        is_admitted
    }

    fn earn_credit(&mut self, bytes: u64) {
        let most = self.live_bytes() / MAX_CREDIT_DIVISOR;
        self.credit_bytes = (self.credit_bytes + CREDIT_PER_BYTE * bytes).min(most);
    }

    pub fn live_bytes(&self) -> u64 {
        self.segments.values().map(|usage| usage.live_bytes).sum()
    }
}
