//! Placing extents in the spill files, and moving bytes to and from them.

use super::file::{BLOCK, SpillFile};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Space;
use crate::sync::Mutex;
use bytesize::ByteSize;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IoSlice, IoSliceMut};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use twox_hash::XxHash3_64;

/// A position is a file's index above this many bits of offset.
const OFFSET_BITS: u32 = 48;

/// The bytes that a chunk of `len` takes on disk.
pub(crate) fn padded_len(len: usize) -> usize {
    len.max(1).next_multiple_of(BLOCK)
}

/// Where a chunk's copy is. The checksum stays in memory, so a stale or misplaced copy fails it.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub position: u64,
    pub checksum: u64,
}

/// One file, and what to call it in an error.
pub(crate) struct SpillTarget {
    pub file: Box<dyn SpillFile>,
    pub label: String,
    pub origin: FileOrigin,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FileOrigin {
    /// The store made the file, and nobody else has it.
    Store { is_in_memory: bool },
    /// It is the caller's code, which could give back anything on purpose.
    Caller,
}

pub(crate) struct Disk {
    targets: Vec<SpillTarget>,
    ledger: Mutex<Ledger>,
    /// Without one, each disk's free space is the limit; see `free_space.rs`.
    quota: Option<u64>,
    /// Why there are no targets, if there are none.
    absence: Option<Error>,
    /// Whether any file may be past its `allowed_bytes`. Changes under the ledger's lock.
    may_be_overdrawn: AtomicBool,
    /// Random, so that a copy from another store fails its checksum.
    seed: u64,
    /// The key of a hash that cannot be forged, if any target is the caller's (S7).
    key: Option<RandomState>,
    /// A child of `fork` shares the files and not the ledger, so it must leave them alone.
    process: u32,
    next_target: AtomicUsize,
    pub bytes_read: AtomicU64,
    pub bytes_written: AtomicU64,
}

struct Ledger {
    /// One for each target.
    spaces: Vec<Space>,
    /// One for each target.
    usage: Vec<FileUsage>,
    live: u64,
}

#[derive(Clone, Copy, Default)]
struct FileUsage {
    live_bytes: u64,
    /// What `live_bytes` was at the last write that left other programs their room.
    allowed_bytes: u64,
}

impl Disk {
    pub fn new(targets: Vec<SpillTarget>, quota: Option<u64>) -> Self {
        let space = |_| {
            let mut space = Space::default();
            // One block short, so that no position ends where the next file's first begins.
            space.add_vacant(0..(1 << OFFSET_BITS) - BLOCK as u64);
            space
        };
        let is_open_to_forgery = targets.iter().any(|target| target.origin == FileOrigin::Caller);
        Self {
            key: (is_open_to_forgery && !cfg!(forebay_loom)).then(RandomState::new),
            process: std::process::id(),
            ledger: Mutex::new(Ledger {
                spaces: targets.iter().map(space).collect(),
                usage: vec![FileUsage::default(); targets.len()],
                live: 0,
            }),
            targets,
            quota,
            absence: None,
            may_be_overdrawn: AtomicBool::new(false),
            seed: RandomState::new().hash_one(()),
            next_target: AtomicUsize::new(0),
            bytes_read: AtomicU64::new(0),
            bytes_written: AtomicU64::new(0),
        }
    }

    /// A disk with no file, on which every write fails with `reason`.
    pub fn absent(reason: Error) -> Self {
        Self { absence: Some(reason), ..Self::new(Vec::new(), None) }
    }

    pub fn file_count(&self) -> usize {
        self.targets.len()
    }

    #[inline]
    pub fn has_quota(&self) -> bool {
        self.quota.is_some()
    }

    /// Whether the quota lets nothing spill.
    pub fn is_switched_off(&self) -> bool {
        self.quota == Some(0)
    }

    fn quota_bytes(&self) -> u64 {
        self.quota.unwrap_or(u64::MAX)
    }

    /// Bytes of extents that hold chunks.
    pub fn live_bytes(&self) -> u64 {
        self.ledger.lock().live
    }

    /// What the quota still allows.
    pub fn quota_left(&self) -> usize {
        (self.quota_bytes() - self.live_bytes()).try_into().unwrap_or(usize::MAX)
    }

    pub fn checksum(&self, bytes: &[u8]) -> u64 {
        match &self.key {
            Some(key) => key.hash_one(bytes),
            None => XxHash3_64::oneshot_with_seed(self.seed, bytes),
        }
    }

    /// What an operator should know of its files.
    pub fn warnings(&self) -> Vec<String> {
        let in_memory =
            self.targets.iter().filter(|it| it.origin == FileOrigin::Store { is_in_memory: true });
        let warning = |SpillTarget { label, .. }: &SpillTarget| {
            format!(
                "{label} is on a file system in memory, such as tmpfs, so what spills takes memory \
                 outside the budget. Spill to a folder on a disk."
            )
        };
        in_memory.map(warning).chain(self.absence.iter().map(Error::to_string)).collect()
    }

    /// Writes whole blocks side by side in one request, and returns the position of the first.
    /// Files take turns, and if one fails the others are tried. The caller owes a `free`.
    ///
    /// With an `overdraft`, a file may grow by that many bytes past the size at which it last left
    /// other programs their room. Nothing passes a quota.
    pub fn write(&self, blocks: &[&[u8]], overdraft: Option<u64>) -> Result<u64> {
        if let Some(reason) = &self.absence {
            return Err(reason.clone());
        }
        if std::process::id() != self.process {
            let message = "a store cannot spill in a process that was forked from its own";
            return Err(Error::new(ErrorKind::Io, message));
        }
        match self.write_to_any(blocks, None) {
            Err(error)
                if error.kind() == ErrorKind::DiskFull
                    && overdraft.is_some()
                    && !self.has_quota() =>
            {
                self.write_to_any(blocks, overdraft)
            }
            outcome => outcome,
        }
    }

    fn write_to_any(&self, blocks: &[&[u8]], overdraft: Option<u64>) -> Result<u64> {
        let first = self.next_target.fetch_add(1, Relaxed);
        let write_to = |turn: usize| {
            self.write_to(first.wrapping_add(turn) % self.targets.len(), blocks, overdraft)
        };
        (1..self.targets.len())
            .fold(write_to(0), |outcome, turn| outcome.or_else(|_| write_to(turn)))
    }

    fn write_to(&self, index: usize, blocks: &[&[u8]], overdraft: Option<u64>) -> Result<u64> {
        let len = blocks.iter().map(|block| block.len()).sum();
        let claim = self.claim(index, len)?;
        if !self.has_quota() {
            self.check_free_space(index, overdraft)?;
        }
        let SpillTarget { file, label, .. } = &self.targets[index];
        let mut slices: Vec<_> = blocks.iter().map(|block| IoSlice::new(block)).collect();
        let mut rest = &mut slices[..];
        transfer(claim.position, len, io::ErrorKind::WriteZero, |offset, left| {
            let written = file.write_at(rest, offset)?.min(left);
            IoSlice::advance_slices(&mut rest, written);
            Ok(written)
        })
        .map_err(|cause| Error::io(format_args!("write to {label}"), cause))?;
        self.bytes_written.fetch_add(len as u64, Relaxed);
        let position = claim.position;
        crate::telemetry::Event::Spilled { bytes: len as u64 }.emit();
        std::mem::forget(claim);
        Ok(position)
    }

    /// Fails if a file's extents, those being written included, leave its disk too little.
    fn check_free_space(&self, index: usize, overdraft: Option<u64>) -> Result<()> {
        let SpillTarget { file, label, .. } = &self.targets[index];
        let Some(space) = file.disk_space() else { return Ok(()) };
        let usage = &mut self.ledger.lock().usage[index];
        if space.allows(usage.live_bytes) {
            usage.allowed_bytes = usage.live_bytes;
            return Ok(());
        }
        if overdraft.is_some_and(|bytes| usage.live_bytes <= usage.allowed_bytes + bytes) {
            self.may_be_overdrawn.store(true, Relaxed);
            return Ok(());
        }
        let message = format!(
            "{label} cannot grow to {}: its disk has {} free, and {} is left to other programs. \
             Free some data, spill to another disk, or set a disk quota, which replaces this rule.",
            ByteSize(usage.live_bytes),
            ByteSize(space.free_bytes),
            ByteSize(space.bytes_to_leave(usage.live_bytes))
        );
        Err(Error::new(ErrorKind::DiskFull, message))
    }

    /// Whether `bytes` more could be written, as far as is known.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        if self.has_quota() {
            return self.quota_left() >= bytes;
        }
        self.targets.iter().enumerate().any(|(index, target)| {
            let live_bytes = self.ledger.lock().usage[index].live_bytes;
            target.file.disk_space().is_none_or(|space| space.allows(live_bytes + bytes as u64))
        })
    }

    /// Cheap enough to ask for every new chunk, unlike [`overdrawn_bytes`](Self::overdrawn_bytes).
    #[inline]
    pub fn may_be_overdrawn(&self) -> bool {
        self.may_be_overdrawn.load(Relaxed)
    }

    /// What the files have taken by overdraft, and have not given back.
    pub fn overdrawn_bytes(&self) -> usize {
        let spaces: Vec<_> = self.targets.iter().map(|target| target.file.disk_space()).collect();
        let ledger = self.ledger.lock();
        let mut overdrawn = 0;
        for (usage, space) in ledger.usage.iter().zip(spaces) {
            // Other programs may have made room since.
            if space.is_some_and(|space| !space.allows(usage.live_bytes)) {
                overdrawn += usage.live_bytes.saturating_sub(usage.allowed_bytes);
            }
        }
        self.may_be_overdrawn.store(overdrawn > 0, Relaxed);
        overdrawn.try_into().unwrap_or(usize::MAX)
    }

    /// The error for new data that would leave a table no room to be compacted in.
    pub fn headroom_error(&self) -> Error {
        let (limit, remedy) = match self.quota {
            Some(quota) => (format!("the disk quota of {}", ByteSize(quota)), "Raise the quota"),
            None => {
                ("the disk space that is not left to other programs".into(), "Set a disk quota")
            }
        };
        let message = format!(
            "{limit} has no room for new data: {} is spilled, and the rest of it and some memory \
             are kept for deleting rows and compacting. {remedy}, free some data, or make tables \
             that never change `without_headroom`.",
            ByteSize(self.live_bytes())
        );
        Error::new(ErrorKind::DiskFull, message)
    }

    /// Fills whole blocks from neighbouring extents in one request.
    pub fn read(&self, position: u64, mut blocks: &mut [IoSliceMut<'_>]) -> Result<()> {
        let len = blocks.iter().map(|block| block.len()).sum();
        let SpillTarget { file, label, .. } = &self.targets[split(position).0];
        transfer(position, len, io::ErrorKind::UnexpectedEof, |offset, left| {
            let read = file.read_at(blocks, offset)?.min(left);
            IoSliceMut::advance_slices(&mut blocks, read);
            Ok(read)
        })
        .map_err(|cause| Error::io(format_args!("read back from {label}"), cause))?;
        self.bytes_read.fetch_add(len as u64, Relaxed);
        crate::telemetry::Event::Loaded { bytes: len as u64 }.emit();
        Ok(())
    }

    /// The error for an extent that failed its checksum.
    pub fn checksum_error(&self, position: u64) -> Error {
        let (index, offset) = split(position);
        let message = format!(
            "a spilled chunk is damaged: the checksum differs at offset {offset} of {}. \
             Free the data and write it again, and check the disk.",
            self.targets[index].label
        );
        Error::new(ErrorKind::Corrupt, message)
    }

    /// Frees an extent. Its blocks stay idle, ready for the next write, until a `trim`.
    pub fn free(&self, position: u64, len: usize) {
        let (index, offset) = split(position);
        let mut ledger = self.ledger.lock();
        ledger.spaces[index].add_idle(offset..offset + len as u64);
        let usage = &mut ledger.usage[index];
        usage.live_bytes -= len as u64;
        // Other programs may take what is freed, so an overdraft must not count on having it again.
        usage.allowed_bytes = usage.allowed_bytes.min(usage.live_bytes);
        ledger.live -= len as u64;
    }

    /// Gives all idle blocks back if there are more than `slack` bytes of them, or nothing else.
    pub fn trim(&self, slack: u64) {
        let ledger = self.ledger.lock();
        let idle: u64 = ledger.spaces.iter().map(Space::idle).sum();
        let due = idle > slack.min(ledger.live);
        drop(ledger);
        if due {
            (0..self.targets.len()).for_each(|index| self.discard(index, 0));
        }
    }

    /// Gives back the blocks that no write has needed since the previous call.
    pub fn trim_unwanted(&self) {
        for index in 0..self.targets.len() {
            let keep = {
                let space = &mut self.ledger.lock().spaces[index];
                space.idle() - space.unwanted()
            };
            self.discard(index, keep);
        }
    }

    fn discard(&self, index: usize, keep: u64) {
        while std::process::id() == self.process {
            let Some(range) = self.ledger.lock().spaces[index].take_excess(keep, u64::MAX) else {
                return;
            };
            // A file system that cannot punch holes keeps the blocks for later writes.
            let _ = self.targets[index].file.discard(range.start, range.end - range.start);
            self.ledger.lock().spaces[index].add_vacant(range);
        }
    }

    fn claim(&self, index: usize, len: usize) -> Result<Claim<'_>> {
        let bytes = len as u64;
        let mut ledger = self.ledger.lock();
        let live = ledger.live;
        let space = &mut ledger.spaces[index];
        let offset = (bytes <= self.quota_bytes() - live)
            .then(|| space.take_idle(bytes).or_else(|| space.take_vacant(bytes)))
            .flatten();
        let Some(offset) = offset else {
            let message = format!(
                "the disk quota of {} is used up: {} is spilled, and {} more must be. \
                 Raise the quota or free some data.",
                ByteSize(self.quota_bytes()),
                ByteSize(live),
                ByteSize(bytes)
            );
            return Err(Error::new(ErrorKind::DiskFull, message));
        };
        ledger.usage[index].live_bytes += bytes;
        ledger.live += bytes;
        let slack = self.quota_bytes() - ledger.live;
        drop(ledger);
        let claim = Claim { disk: self, position: (index as u64) << OFFSET_BITS | offset, len };
        // Idle blocks count against the quota too.
        self.trim(slack);
        Ok(claim)
    }
}

/// Space for a write under way, which a failure or a panic gives back.
struct Claim<'a> {
    disk: &'a Disk,
    position: u64,
    len: usize,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.disk.free(self.position, self.len);
        // The disk may be full of blocks that we no longer need.
        if !std::thread::panicking() {
            self.disk.trim(0);
        }
    }
}

fn split(position: u64) -> (usize, u64) {
    ((position >> OFFSET_BITS) as usize, position & ((1 << OFFSET_BITS) - 1))
}

/// Repeats `step(offset, bytes left)` until it has moved `len` bytes. A step of none is `stalled`.
fn transfer(
    position: u64,
    len: usize,
    stalled: io::ErrorKind,
    mut step: impl FnMut(u64, usize) -> io::Result<usize>,
) -> io::Result<()> {
    let mut done = 0;
    while done < len {
        match step(split(position).1 + done as u64, len - done) {
            Ok(0) => return Err(stalled.into()),
            Ok(moved) => done += moved,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
