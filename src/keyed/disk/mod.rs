//! The tier on disk: a log of values, in *segments* that are deleted whole.
//!
//! | File | Job |
//! |---|---|
//! | `index` | Where each entry is, and what is kept when the disk is full |
//! | `segment` | The files of one segment |
//! | `folder` | Where those are |
//!
//! **After any crash an entry is right or absent.** A checksum rules out a value that is torn or damaged. The other
//! danger is a value that was removed or replaced, and comes back. So every entry that a restart could find is in
//! the index, and leaves it only once its slot has been erased and synced, or its segment deleted. New entries need
//! no sync, since losing one is only a miss.
//!
//! One mutex, `log`, is held for every change and its I/O. Another, `index`, is taken under it, and is all that a
//! reader takes. Nothing asks for memory under either.

mod folder;
mod index;
mod segment;

pub(crate) use folder::{CacheFile, Folder, LastingFolder, TemporaryFolder};

use super::key::EntryId;
use crate::account::{Account, Charge};
use crate::cache::KeyedCounters;
use crate::error::{Error, Result};
use crate::pool::Reporting;
use crate::sync::Mutex;
use index::{ENTRY_BYTES, Index, SegmentKey};
use segment::{Place, SLOT_BYTES, Segment, checksum_of};
use slab::Slab;
use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, atomic::Ordering::Relaxed};

/// The share is cut into so many segments, so that deleting one loses little.
const SEGMENTS: u64 = 32;
/// With one more value, a segment's offsets must still fit in 32 bits.
const MAX_SEGMENT_BYTES: u64 = 3 << 30;
const MAX_VALUE_BYTES: u64 = 1 << 30;
/// A value is not kept if it is above the share divided by this.
const MAX_VALUE_DIVISOR: u64 = 4;
/// The index cannot be evicted, so it may take only the memory limit divided by this.
const INDEX_DIVISOR: usize = 8;
/// With no stated share, it is at most this, and the free space divided by `FREE_SPACE_DIVISOR`.
const DEFAULT_SHARE_BYTES: u64 = 32 << 30;
const FREE_SPACE_DIVISOR: u64 = 5;

pub(crate) struct DiskSettings {
    pub folder: Box<dyn Folder>,
    /// The most that the files may take.
    pub share_bytes: Option<u64>,
}

pub(super) struct DiskTier {
    log: Mutex<Log>,
    index: Mutex<Index>,
    share_bytes: u64,
    account: Account,
    counters: Arc<KeyedCounters>,
    /// It drops last, and so keeps its lock until the files are closed.
    folder: Box<dyn Folder>,
}

#[derive(Default)]
struct Log {
    /// By [`SegmentKey`], each with the charge for its entries in the index.
    segments: Slab<(Segment, Charge)>,
    /// The one that is appended to.
    newest: Option<SegmentKey>,
    next_number: u64,
    /// Whether it has had to make room. Deleting a segment leaves some, which is not for just anybody.
    has_been_full: bool,
}

impl Log {
    fn file_bytes(&self) -> u64 {
        self.segments.iter().map(|(_, (segment, _))| segment.file_bytes()).sum()
    }
}

/// A value on the disk.
pub(super) struct Record {
    file: Arc<dyn CacheFile>,
    place: Place,
}

impl Record {
    pub fn len(&self) -> usize {
        self.place.len as usize
    }

    /// Fills `bytes`, and says whether they are the value.
    pub fn read(&self, bytes: &mut [u8]) -> bool {
        self.file.read(bytes, self.place.offset.into()).is_ok()
            && checksum_of(bytes) == self.place.checksum
    }
}

impl DiskTier {
    /// Finds the entries that the folder has. Segments that are unreadable, or beyond the limits, are deleted.
    pub fn open(
        DiskSettings { folder, share_bytes }: DiskSettings,
        account: &Account,
        counters: Arc<KeyedCounters>,
    ) -> Result<Self> {
        let mut tier = Self {
            log: Mutex::default(),
            index: Mutex::default(),
            share_bytes: share_bytes.unwrap_or(DEFAULT_SHARE_BYTES),
            account: account.reporting(Reporting::Never),
            counters,
            folder,
        };
        tier.recover().map_err(|cause| Error::io("read a cache's folder", cause))?;
        let own_bytes = tier.log.lock().file_bytes();
        if share_bytes.is_none()
            && let Some(space) = tier.folder.disk_space(own_bytes)
        {
            let spare = space.free_bytes.saturating_add(own_bytes) / FREE_SPACE_DIVISOR;
            tier.share_bytes = tier.share_bytes.min(spare);
        }
        Ok(tier)
    }

    /// Nobody else has the tier yet, so this may ask for memory under its locks.
    fn recover(&self) -> io::Result<()> {
        let names = self.folder.file_names()?;
        let numbers = BTreeSet::from_iter(names.iter().filter_map(|name| segment::number_of(name)));
        let log = &mut *self.log.lock();
        log.next_number = numbers.last().map_or(0, |last| last + 1);
        for number in numbers {
            let key = log.segments.vacant_key() as SegmentKey;
            if let Err(error) = self.recover_segment(log, number) {
                log.segments.try_remove(key.into());
                self.index.lock().remove_segment(key);
                // The older of the two entries must go first.
                while error.kind() == io::ErrorKind::AlreadyExists && !log.segments.is_empty() {
                    self.delete_stalest(log)?;
                }
                segment::delete(&*self.folder, number)?;
            }
            self.shrink_to_limits(log)?;
        }
        self.count(log);
        Ok(())
    }

    fn shrink_to_limits(&self, log: &mut Log) -> io::Result<()> {
        while log.file_bytes() > self.share_bytes || self.index.lock().len() > self.max_entries() {
            self.delete_stalest(log)?;
            self.count(log);
        }
        Ok(())
    }

    fn recover_segment(&self, log: &mut Log, number: u64) -> io::Result<()> {
        let mut segment = Segment::open(&*self.folder, number)?;
        let mut charge = self.account.empty_charge();
        let slots = segment.slot_count as usize;
        self.account.grow_charge(&mut charge, slots * ENTRY_BYTES)?;
        let key = log.segments.vacant_key().try_into().map_err(io::Error::other)?;
        let mut index = self.index.lock();
        index.add_segment(key, segment.values.clone());
        let earlier = index.len();
        segment.read_slots(|id, place| {
            // An entry is erased before it is replaced, so only a disk that has lost a sync can have two.
            if index.place_of(id).is_some() {
                return Err(io::ErrorKind::AlreadyExists.into());
            }
            index.insert(id, key, place);
            Ok(())
        })?;
        if index.len() == earlier {
            return Err(io::ErrorKind::NotFound.into());
        }
        charge.shrink_to((index.len() - earlier) * ENTRY_BYTES);
        log.segments.insert((segment, charge));
        log.newest = Some(key);
        Ok(())
    }

    pub fn contains(&self, id: EntryId) -> bool {
        self.index.lock().place_of(id).is_some()
    }

    pub fn find(&self, id: EntryId) -> Option<Record> {
        self.index.lock().read(id).map(|(file, place)| Record { file, place })
    }

    /// Writes the value of a key that has none here, if it is worth its room and nothing fails.
    pub fn offer(&self, id: EntryId, value: &[u8]) {
        // The memory limit may have come down.
        _ = self.shrink_to_limits(&mut self.log.lock());
        let len = value.len() as u64;
        let mut charge = self.account.empty_charge();
        if len > MAX_VALUE_BYTES.min(self.share_bytes / MAX_VALUE_DIVISOR)
            || self.account.grow_charge_if_spare(&mut charge, ENTRY_BYTES).is_err()
        {
            return;
        }
        let checksum = checksum_of(value);
        let log = &mut *self.log.lock();
        log.has_been_full |= !self.has_room(log, len);
        let is_admitted = !log.has_been_full || self.index.lock().admit(id, len);
        if is_admitted && let Ok(key) = self.segment_with_room(log, len) {
            let (segment, segment_charge) = &mut log.segments[key.into()];
            match segment.append(id, value, checksum) {
                Ok(place) => {
                    segment_charge.absorb(charge);
                    self.index.lock().insert(id, key, place);
                }
                // Others have filled the disk, so give way to them.
                Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                    log.has_been_full = true;
                    _ = self.delete_stalest(log);
                }
                Err(_) => log.newest = None,
            }
        }
        self.count(log);
    }

    /// Says whether the key had an entry.
    pub fn erase(&self, id: EntryId) -> Result<bool> {
        if !self.contains(id) {
            return Ok(false);
        }
        let log = &mut *self.log.lock();
        let Some((key, place)) = self.index.lock().place_of(id) else { return Ok(false) };
        let (segment, charge) = &mut log.segments[key.into()];
        if segment.erase(place.slot).is_ok() {
            charge.shrink_to(charge.bytes() - ENTRY_BYTES);
            self.index.lock().remove(id);
        } else {
            self.delete(log, key).map_err(|cause| Error::io("erase a cache's entry", cause))?;
        }
        self.count(log);
        Ok(true)
    }

    pub fn clear(&self) -> Result<()> {
        let log = &mut *self.log.lock();
        let keys = Vec::from_iter(log.segments.iter().map(|(key, _)| key as SegmentKey));
        let outcome = keys.into_iter().try_for_each(|key| self.delete(log, key));
        self.count(log);
        outcome.map_err(|cause| Error::io("delete a cache's file", cause))
    }

    fn max_entries(&self) -> usize {
        self.account.limit() / INDEX_DIVISOR / ENTRY_BYTES
    }

    fn has_room(&self, log: &Log, len: u64) -> bool {
        log.file_bytes() + len + SLOT_BYTES as u64 <= self.share_bytes
            && self.index.lock().len() < self.max_entries()
    }

    /// Makes room for a value, and returns the segment that it goes to.
    fn segment_with_room(&self, log: &mut Log, len: u64) -> io::Result<SegmentKey> {
        while !self.has_room(log, len) {
            self.delete_stalest(log)?;
        }
        let full_bytes = (self.share_bytes / SEGMENTS).min(MAX_SEGMENT_BYTES);
        let is_open = |&key: &SegmentKey| {
            let (segment, _) = &log.segments[key.into()];
            segment.file_bytes() < full_bytes
                && (segment.slot_count as usize) < self.max_entries() / SEGMENTS as usize
        };
        if let Some(key) = log.newest.filter(is_open) {
            return Ok(key);
        }
        // It leaves other programs as much of the disk as a spill file does.
        let is_allowed = |own_bytes| {
            let space = self.folder.disk_space(own_bytes);
            space.is_none_or(|space| space.allows(own_bytes + full_bytes.max(len)))
        };
        // Segments whose entries have all been erased count against neither limit, but each has open files.
        let most_segments = 2 * SEGMENTS.max(self.share_bytes / MAX_SEGMENT_BYTES);
        while !is_allowed(log.file_bytes())
            || log.segments.len() as u64 >= most_segments.min(SegmentKey::MAX.into())
        {
            log.has_been_full = true;
            self.delete_stalest(log)?;
        }
        let number = log.next_number;
        log.next_number += 1;
        let segment = Segment::open(&*self.folder, number)
            .inspect_err(|_| _ = segment::delete(&*self.folder, number))?;
        let values = segment.values.clone();
        let key = log.segments.insert((segment, self.account.empty_charge())) as SegmentKey;
        self.index.lock().add_segment(key, values);
        Ok(*log.newest.insert(key))
    }

    fn delete_stalest(&self, log: &mut Log) -> io::Result<()> {
        let key = self.index.lock().stalest_segment();
        self.delete(log, key.ok_or(io::ErrorKind::StorageFull)?)
    }

    fn delete(&self, log: &mut Log, key: SegmentKey) -> io::Result<()> {
        segment::delete(&*self.folder, log.segments[key.into()].0.number())?;
        self.index.lock().remove_segment(key);
        log.segments.remove(key.into());
        log.newest.take_if(|newest| *newest == key);
        // What is left after removals or a smaller share is free room again.
        log.has_been_full &= log.file_bytes() > self.share_bytes / 2
            || self.index.lock().len() > self.max_entries() / 2;
        Ok(())
    }

    fn count(&self, log: &Log) {
        self.counters.entries_on_disk.store(self.index.lock().len() as u64, Relaxed);
        self.counters.bytes_on_disk.store(log.file_bytes(), Relaxed);
    }
}
