//! The calls that Linux, macOS and the BSDs share: vectored I/O at an offset, the size of a file
//! system, and the size of a page.
//!
//! Each function makes one system call and does not retry it, so a read or a write may be short or
//! interrupted. The unsafe blocks rest on invariant S6 of `SAFETY.md`.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;

/// The most buffers that one call takes: `IOV_MAX` on Linux, macOS and the BSDs. Buffers beyond
/// that are left out, which the caller sees as a short read or write.
const MAX_BUFFERS: usize = 1024;

/// Turns the result of a call that returns a count of bytes, or -1 and sets `errno`, into a
/// `Result`.
fn check_count(returned: isize) -> io::Result<usize> {
    usize::try_from(returned).map_err(|_| io::Error::last_os_error())
}

/// As [`check_count`], for a call that returns only whether it succeeded.
pub(super) fn check_status(returned: libc::c_int) -> io::Result<()> {
    check_count(returned as isize).map(drop)
}

/// Converts an offset or a length to the system's type, which is signed and may be narrower.
pub(super) fn to_off_t(value: u64) -> io::Result<libc::off_t> {
    value.try_into().map_err(|_| io::ErrorKind::FileTooLarge.into())
}

/// Writes `buffers` one after another from `offset`, and returns how many bytes were written.
pub(crate) fn write_at(file: &File, buffers: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
    let count = buffers.len().min(MAX_BUFFERS) as i32;
    let offset = to_off_t(offset)?;
    // SAFETY: `IoSlice` has the layout of `iovec`, and the borrow keeps `count` of them and
    // their bytes readable for the call (S6).
    check_count(unsafe { libc::pwritev(file.as_raw_fd(), buffers.as_ptr().cast(), count, offset) })
}

/// Fills `buffers` one after another from `offset`, and returns how many bytes were read.
pub(crate) fn read_at(
    file: &File,
    buffers: &mut [IoSliceMut<'_>],
    offset: u64,
) -> io::Result<usize> {
    let count = buffers.len().min(MAX_BUFFERS) as i32;
    let offset = to_off_t(offset)?;
    // SAFETY: `IoSliceMut` has the layout of `iovec`, and the borrow makes the bytes of `count`
    // of them ours alone for the call (S6).
    check_count(unsafe { libc::preadv(file.as_raw_fd(), buffers.as_ptr().cast(), count, offset) })
}

/// How large a file system is, and how much of it is free.
pub(crate) struct FileSystemSize {
    pub total_bytes: u64,
    /// What a program without privileges can still write, which leaves out the blocks kept for
    /// root.
    pub free_bytes: u64,
}

/// The size of the file system that `file` is on.
// The fields of `statvfs` are narrower than 64 bits on some systems.
#[allow(clippy::unnecessary_cast)]
pub(crate) fn file_system_size(file: &File) -> io::Result<FileSystemSize> {
    let mut stats = MaybeUninit::<libc::statvfs>::zeroed();
    // SAFETY: the call writes one `statvfs`, and the borrow keeps the descriptor open (S6).
    check_status(unsafe { libc::fstatvfs(file.as_raw_fd(), stats.as_mut_ptr()) })?;
    // SAFETY: a `statvfs` has only integers, which were zeros before the call (S6).
    let stats = unsafe { stats.assume_init() };
    let bytes = |blocks: libc::fsblkcnt_t| (blocks as u64).saturating_mul(stats.f_frsize as u64);
    Ok(FileSystemSize { total_bytes: bytes(stats.f_blocks), free_bytes: bytes(stats.f_bavail) })
}

/// The size of a page of memory, in bytes.
pub(crate) fn page_size() -> usize {
    // The simulation runs with larger pages than the machine has.
    #[cfg(test)]
    if let Some(size) = crate::machine::with(|machine| machine.page_size) {
        return size;
    }
    // SAFETY: `sysconf` takes no pointers and has no preconditions (S6).
    let size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    usize::try_from(size).expect("POSIX requires a page size")
}
