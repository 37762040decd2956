//! One segment of the disk tier, and its format, which `docs/formats.md` describes.
//!
//! A segment is a file of values, end to end, and in a lasting folder a file of *slots* that say where each is.
//! Both are only appended to, except that a slot is erased in place.

use super::folder::{CacheFile, Folder};
use crate::keyed::key::EntryId;
use std::io;
use std::sync::Arc;
use twox_hash::XxHash3_64;

pub(super) const SLOT_BYTES: usize = 40;
const ERASED_SLOT: [u8; SLOT_BYTES] = [0; SLOT_BYTES];
/// The part of a slot that its own checksum covers.
const CHECKED_BYTES: usize = 32;
/// How many slots are read at a time.
const SLOTS_PER_READ: usize = 4096;
const VALUES_SUFFIX: &str = ".values";
const SLOTS_SUFFIX: &str = ".slots";

/// Where a value is in its segment, and how to recognise it.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub offset: u32,
    pub len: u32,
    pub checksum: u64,
    /// The number of its slot.
    pub slot: u32,
}

pub(super) struct Segment {
    /// Later segments have higher numbers.
    number: u64,
    /// Readers share it, so that one can finish after the segment has been deleted.
    pub values: Arc<dyn CacheFile>,
    slots: Option<Box<dyn CacheFile>>,
    /// Where the next value and the next slot go.
    pub value_bytes: u64,
    pub slot_count: u32,
}

/// The number of the segment that a file belongs to. `None` if it is not one of ours.
pub(super) fn number_of(file_name: &str) -> Option<u64> {
    let digits = file_name.strip_suffix(VALUES_SUFFIX).or(file_name.strip_suffix(SLOTS_SUFFIX))?;
    digits.parse().ok().filter(|&number| stem(number) == digits)
}

fn stem(number: u64) -> String {
    format!("{number:012}")
}

/// The slots go first. Without them the values mean nothing, and are cleared away at the next start.
pub(super) fn delete(folder: &dyn Folder, number: u64) -> io::Result<()> {
    folder.delete(&(stem(number) + SLOTS_SUFFIX))?;
    _ = folder.delete(&(stem(number) + VALUES_SUFFIX));
    Ok(())
}

pub(super) fn checksum_of(value: &[u8]) -> u64 {
    XxHash3_64::oneshot(value)
}

impl Segment {
    /// Opens a segment, which is created if it is missing.
    pub fn open(folder: &dyn Folder, number: u64) -> io::Result<Self> {
        let values = Arc::<dyn CacheFile>::from(folder.open(&(stem(number) + VALUES_SUFFIX))?);
        let slots = folder.is_lasting().then(|| folder.open(&(stem(number) + SLOTS_SUFFIX)));
        let slots = slots.transpose()?;
        // A slot that was cut short is written over.
        let slot_count = slots.as_ref().map_or(Ok(0), |it| it.size())? / SLOT_BYTES as u64;
        let slot_count = u32::try_from(slot_count).map_err(io::Error::other)?;
        Ok(Self { number, value_bytes: values.size()?, values, slots, slot_count })
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn file_bytes(&self) -> u64 {
        let slots = if self.slots.is_some() { u64::from(self.slot_count) } else { 0 };
        self.value_bytes + slots * SLOT_BYTES as u64
    }

    /// Gives `visit` each slot that is neither erased nor damaged, until that returns an error. It erases those that
    /// are damaged: one that passed at a later start could bring back a value that has been replaced meanwhile.
    pub fn read_slots(
        &mut self,
        mut visit: impl FnMut(EntryId, Place) -> io::Result<()>,
    ) -> io::Result<()> {
        let Some(file) = &self.slots else { return Ok(()) };
        let mut buffer = Vec::new();
        for first in (0..self.slot_count).step_by(SLOTS_PER_READ) {
            buffer.resize(SLOTS_PER_READ.min((self.slot_count - first) as usize) * SLOT_BYTES, 0);
            file.read(&mut buffer, slot_offset(first))?;
            for (slot, bytes) in (first..).zip(buffer.as_chunks().0) {
                if let Some((id, place)) = self.decode(slot, bytes) {
                    // A loss of power can leave a slot without its value, and that place must not be used again.
                    let end = u64::from(place.offset) + u64::from(place.len);
                    self.value_bytes = self.value_bytes.max(end);
                    visit(id, place)?;
                } else if *bytes != ERASED_SLOT {
                    file.write(&ERASED_SLOT, slot_offset(slot))?;
                }
            }
        }
        // Also for an erasure whose process was killed before its sync. We are about to rely on it.
        file.sync()
    }

    /// The segment must have less than 4 GiB of values, and so must this one.
    pub fn append(&mut self, id: EntryId, value: &[u8], checksum: u64) -> io::Result<Place> {
        let place = Place {
            offset: self.value_bytes.try_into().map_err(io::Error::other)?,
            len: value.len().try_into().map_err(io::Error::other)?,
            checksum,
            slot: self.slot_count,
        };
        self.values.write(value, self.value_bytes)?;
        self.value_bytes += value.len() as u64;
        self.slot_count += 1;
        // A write that fails may still have reached the disk. So the entry counts either way, and can be erased.
        if let Some(slots) = &self.slots {
            _ = slots.write(&self.encode(id, place), slot_offset(place.slot));
        }
        Ok(place)
    }

    /// After this, no crash brings the entry back.
    pub fn erase(&self, slot: u32) -> io::Result<()> {
        let Some(slots) = &self.slots else { return Ok(()) };
        slots.write(&ERASED_SLOT, slot_offset(slot))?;
        slots.sync()
    }

    fn encode(&self, id: EntryId, Place { offset, len, checksum, slot }: Place) -> Vec<u8> {
        let fields =
            [&id.0[..], &offset.to_le_bytes(), &len.to_le_bytes(), &checksum.to_le_bytes()];
        let mut bytes = fields.concat();
        bytes.extend(self.slot_checksum(slot, &bytes).to_le_bytes());
        bytes
    }

    fn decode(&self, slot: u32, bytes: &[u8; SLOT_BYTES]) -> Option<(EntryId, Place)> {
        let (fields, own_checksum) = bytes.split_at(CHECKED_BYTES);
        if own_checksum != self.slot_checksum(slot, fields).to_le_bytes() {
            return None;
        }
        let (id, rest) = fields.split_first_chunk()?;
        let (offset, rest) = rest.split_first_chunk()?;
        let (len, rest) = rest.split_first_chunk()?;
        let place = Place {
            offset: u32::from_le_bytes(*offset),
            len: u32::from_le_bytes(*len),
            checksum: u64::from_le_bytes(*rest.first_chunk()?),
            slot,
        };
        Some((EntryId(*id), place))
    }

    /// It depends on where the slot is, so that a block which turns up in the wrong place does not pass.
    fn slot_checksum(&self, slot: u32, fields: &[u8]) -> u64 {
        XxHash3_64::oneshot_with_seed(self.number << u32::BITS | u64::from(slot), fields)
    }
}

fn slot_offset(slot: u32) -> u64 {
    u64::from(slot) * SLOT_BYTES as u64
}
