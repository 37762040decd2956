//! [`Disk`]: a store's spill files as one device, and the reads and writes that go to it.
//!
//! A write goes like this:
//!
//! 1. Pick a file. The files are used in rotation, so that several disks work at once.
//! 2. Allocate a range in it, which checks the quota (`allocation.rs`).
//! 3. If there is no quota, check that the file's disk has enough free space (`limits.rs`).
//! 4. Write, repeating short and interrupted calls until all the bytes are out.
//!
//! If one of those steps fails, the range is freed and the next file is tried. A read needs no
//! bookkeeping, since the caller keeps the position, and compares the checksum itself.
//!
//! # Locking
//!
//! One mutex guards the record of which ranges are in use. It is never held during a call to a
//! [`SpillFile`], so reads and writes of different threads overlap, and a caller's implementation
//! never runs under it. Nothing here waits for another thread: a full disk is an error.

use super::allocation::Allocations;
use super::extent::split_position;
use super::file::SpillFile;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::Mutex;
use crate::telemetry::Event;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IoSlice, IoSliceMut};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use twox_hash::XxHash3_64;

/// One of the files that a store spills to.
pub(crate) struct SpillTarget {
    pub file: Box<dyn SpillFile>,
    /// What errors and warnings call the file.
    pub label: String,
    pub origin: FileOrigin,
    /// Where the store has created it, if it has.
    pub folder: Option<PathBuf>,
}

/// Who supplied a spill file, which decides how far its bytes are trusted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FileOrigin {
    /// The store created the file, and nobody else has it open. `is_in_memory` says that it is on a
    /// file system such as tmpfs.
    Store { is_in_memory: bool },
    /// The file is the caller's implementation, which could return wrong bytes on purpose.
    Caller,
}

/// All of a store's spill files, with the record of what is stored where.
pub(crate) struct Disk {
    pub(super) targets: Vec<SpillTarget>,
    pub(super) allocations: Mutex<Allocations>,
    /// The most bytes that all files may hold together. Without a quota, the free space of each
    /// file's disk is the limit.
    pub(super) quota: Option<u64>,
    /// Why there are no targets, if there are none. Every write fails with this error.
    absence_reason: Option<Error>,
    /// Whether some file may have grown by overdraft; see `limits.rs`. It is stored only under the
    /// lock of `allocations`, and is an atomic so that it can be read without that lock.
    pub(super) may_be_overdrawn: AtomicBool,
    /// Seeds the fast checksum. It is random, so that a copy written by another store fails.
    checksum_seed: u64,
    /// The secret key of a checksum that cannot be forged, used if any file is the caller's. Unsafe
    /// code trusts bytes that pass the checksum (S7), so safe code must not be able to fake one.
    checksum_key: Option<RandomState>,
    /// The process that created the files.
    process_id: u32,
    /// Counts writes, to choose the file that each tries first.
    next_target: AtomicUsize,
    /// The bytes of all successful reads, for statistics.
    pub bytes_read: AtomicU64,
    /// The bytes of all successful writes, for statistics.
    pub bytes_written: AtomicU64,
}

impl Disk {
    /// A disk made of these files, which must be empty.
    pub fn new(targets: Vec<SpillTarget>, quota: Option<u64>) -> Self {
        let has_callers_file = targets.iter().any(|target| target.origin == FileOrigin::Caller);
        Self {
            checksum_key: (has_callers_file && !cfg!(forebay_loom)).then(RandomState::new),
            process_id: std::process::id(),
            allocations: Mutex::new(Allocations::new(targets.len())),
            targets,
            quota,
            absence_reason: None,
            may_be_overdrawn: AtomicBool::new(false),
            checksum_seed: RandomState::new().hash_one(()),
            next_target: AtomicUsize::new(0),
            bytes_read: AtomicU64::new(0),
            bytes_written: AtomicU64::new(0),
        }
    }

    /// A disk with no file, on which every write fails with `reason`. A store that finds no folder
    /// to spill to gets one of these, so that it works until it has to spill, and then says why
    /// not.
    pub fn absent(reason: Error) -> Self {
        Self { absence_reason: Some(reason), ..Self::new(Vec::new(), None) }
    }

    /// The first of its folders that is not in memory.
    pub fn folder(&self) -> Option<&Path> {
        let on_disk = FileOrigin::Store { is_in_memory: false };
        self.targets.iter().find(|target| target.origin == on_disk)?.folder.as_deref()
    }

    /// That folder, or else one in memory.
    pub fn any_folder(&self) -> Option<&Path> {
        self.folder().or_else(|| self.targets.iter().find_map(|target| target.folder.as_deref()))
    }

    pub fn file_count(&self) -> usize {
        self.targets.len()
    }

    /// Whether we are in a child that `fork` made. Such a child shares the files with its parent,
    /// but has its own copy of the allocations, so a write or a discard would destroy the parent's
    /// data.
    pub(super) fn is_in_forked_child(&self) -> bool {
        std::process::id() != self.process_id
    }

    /// The checksum to keep in an [`Extent`](super::Extent) that holds `bytes`.
    pub fn checksum(&self, bytes: &[u8]) -> u64 {
        match &self.checksum_key {
            Some(key) => key.hash_one(bytes),
            None => XxHash3_64::oneshot_with_seed(self.checksum_seed, bytes),
        }
    }

    /// The error for the extent at `position`, whose bytes did not match its checksum.
    pub fn checksum_error(&self, position: u64) -> Error {
        let (file_index, offset) = split_position(position);
        let message = format!(
            "a spilled chunk is damaged: the checksum differs at offset {offset} of {}. \
             Free the data and write it again, and check the disk.",
            self.targets[file_index].label
        );
        Error::new(ErrorKind::Corrupt, message)
    }

    /// What is wrong with the way spill is set up: files that are in memory, or no file at all.
    pub fn warnings(&self) -> Vec<String> {
        let in_memory = self
            .targets
            .iter()
            .filter(|target| target.origin == FileOrigin::Store { is_in_memory: true });
        let warning = |SpillTarget { label, .. }: &SpillTarget| {
            format!(
                "{label} is on a file system in memory, such as tmpfs, so what spills takes memory \
                 outside the budget. Spill to a folder on a disk."
            )
        };
        in_memory.map(warning).chain(self.absence_reason.iter().map(Error::to_string)).collect()
    }

    /// Writes `buffers` end to end in one request, and returns the position of the first. Each must
    /// be whole blocks. The caller must later [`free`](Self::free) the ranges, together or one by
    /// one.
    ///
    /// With an `overdraft`, a file may grow by that many bytes into the space that is otherwise
    /// left to other programs; see `limits.rs`. A quota is never passed.
    pub fn write(&self, buffers: &[&[u8]], overdraft: Option<u64>) -> Result<u64> {
        if let Some(reason) = &self.absence_reason {
            return Err(reason.clone());
        }
        if self.is_in_forked_child() {
            let message = "a store cannot spill in a process that was forked from its own";
            return Err(Error::new(ErrorKind::Io, message));
        }
        // Try every file without the overdraft first, since another disk may have room to spare.
        let may_overdraw = overdraft.is_some() && !self.has_quota();
        match self.write_to_any_file(buffers, None) {
            Err(error) if error.kind() == ErrorKind::DiskFull && may_overdraw => {
                self.write_to_any_file(buffers, overdraft)
            }
            outcome => outcome,
        }
    }

    /// Tries each file once, from the next in rotation. If all fail, returns the last one's error.
    fn write_to_any_file(&self, buffers: &[&[u8]], overdraft: Option<u64>) -> Result<u64> {
        let first = self.next_target.fetch_add(1, Relaxed);
        let try_file = |attempt: usize| {
            let file_index = first.wrapping_add(attempt) % self.targets.len();
            self.write_to_file(file_index, buffers, overdraft)
        };
        (1..self.targets.len())
            .fold(try_file(0), |outcome, attempt| outcome.or_else(|_| try_file(attempt)))
    }

    fn write_to_file(
        &self,
        file_index: usize,
        buffers: &[&[u8]],
        overdraft: Option<u64>,
    ) -> Result<u64> {
        let len = buffers.iter().map(|buffer| buffer.len()).sum();
        // Allocate before looking at the free space, so that concurrent writes count each other.
        let range = self.allocate(file_index, len)?;
        if !self.has_quota() {
            self.check_free_space(file_index, overdraft)?;
        }
        let SpillTarget { file, label, .. } = &self.targets[file_index];
        write_all(&**file, label, buffers, range.position())?;
        self.bytes_written.fetch_add(len as u64, Relaxed);
        // A subscriber may panic, so emit the event while the range would still be freed.
        Event::Spilled { bytes: len as u64 }.emit();
        Ok(range.keep())
    }

    /// Fills `buffers` in one request, from neighbouring extents of which the first is at
    /// `position`. Each must be whole blocks. The caller must check their
    /// [checksums](Self::checksum).
    pub fn read(&self, position: u64, mut buffers: &mut [IoSliceMut<'_>]) -> Result<()> {
        let len = buffers.iter().map(|buffer| buffer.len()).sum();
        let (file_index, _) = split_position(position);
        let SpillTarget { file, label, .. } = &self.targets[file_index];
        transfer(position, len, io::ErrorKind::UnexpectedEof, |offset, bytes_left| {
            let read = file.read_at(buffers, offset)?.min(bytes_left);
            IoSliceMut::advance_slices(&mut buffers, read);
            Ok(read)
        })
        .map_err(|cause| Error::io(format_args!("read back from {label}"), cause))?;
        self.bytes_read.fetch_add(len as u64, Relaxed);
        Event::Loaded { bytes: len as u64 }.emit();
        Ok(())
    }
}

/// Writes `buffers` end to end at `position`. Errors call the file `label`.
pub(crate) fn write_all(
    file: &dyn SpillFile,
    label: &str,
    buffers: &[&[u8]],
    position: u64,
) -> Result<()> {
    let len = buffers.iter().map(|buffer| buffer.len()).sum();
    let mut slices: Vec<_> = buffers.iter().map(|buffer| IoSlice::new(buffer)).collect();
    let mut unwritten = &mut slices[..];
    transfer(position, len, io::ErrorKind::WriteZero, |offset, bytes_left| {
        // A caller's file may claim more than it was given, and `advance_slices` would panic.
        let written = file.write_at(unwritten, offset)?.min(bytes_left);
        IoSlice::advance_slices(&mut unwritten, written);
        Ok(written)
    })
    .map_err(|cause| Error::io(format_args!("write to {label}"), cause))
}

/// Completes a read or a write of `len` bytes at `position`, though each call may be short or
/// interrupted.
///
/// `call` is given the offset in the file and the number of bytes left, and returns how many it
/// moved. A call that moves none would be repeated for ever, so it fails with `no_progress`.
fn transfer(
    position: u64,
    len: usize,
    no_progress: io::ErrorKind,
    mut call: impl FnMut(u64, usize) -> io::Result<usize>,
) -> io::Result<()> {
    let (_, start) = split_position(position);
    let mut done = 0;
    while done < len {
        match call(start + done as u64, len - done) {
            Ok(0) => return Err(no_progress.into()),
            Ok(moved) => done += moved,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
