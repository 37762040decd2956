//! The system calls behind a spill file.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::AsRawFd;

fn check(returned: isize) -> io::Result<usize> {
    usize::try_from(returned).map_err(|_| io::Error::last_os_error())
}

fn to_off(value: u64) -> io::Result<libc::off_t> {
    value.try_into().map_err(|_| io::ErrorKind::FileTooLarge.into())
}

/// The most buffers that one call takes: `IOV_MAX` on Linux, macOS and the BSDs.
const MAX_BUFFERS: usize = 1024;

pub(super) fn write_at(file: &File, buffers: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
    let (count, offset) = (buffers.len().min(MAX_BUFFERS) as i32, to_off(offset)?);
    // SAFETY: `IoSlice` has the layout of `iovec`, and the borrow keeps `count` of them and
    // their bytes readable for the call (S6).
    check(unsafe { libc::pwritev(file.as_raw_fd(), buffers.as_ptr().cast(), count, offset) })
}

pub(super) fn read_at(file: &File, buffers: &mut [IoSliceMut<'_>], offset: u64) -> io::Result<usize> {
    let (count, offset) = (buffers.len().min(MAX_BUFFERS) as i32, to_off(offset)?);
    // SAFETY: `IoSliceMut` has the layout of `iovec`, and the borrow makes the bytes of `count`
    // of them ours alone for the call (S6).
    check(unsafe { libc::preadv(file.as_raw_fd(), buffers.as_ptr().cast(), count, offset) })
}

#[cfg(target_os = "linux")]
pub(super) use linux::*;

#[cfg(target_os = "linux")]
mod linux {
    use super::*;

    /// Turns direct I/O on or off. Fails where the file system has none.
    pub fn set_direct(file: &File, direct: bool) -> io::Result<()> {
        let flags = if direct { libc::O_DIRECT } else { 0 };
        // SAFETY: `F_SETFL` takes an integer, and the borrow keeps the descriptor open (S6).
        check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, flags) } as isize).map(drop)
    }

    /// Gives a range's blocks back to the file system.
    pub fn punch_hole(file: &File, offset: u64, len: u64) -> io::Result<()> {
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        let (offset, len) = (to_off(offset)?, to_off(len)?);
        // SAFETY: the call takes only integers, and the borrow keeps the descriptor open (S6).
        check(unsafe { libc::fallocate(file.as_raw_fd(), mode, offset, len) } as isize).map(drop)
    }

    /// Drops a file's clean pages from the page cache. Only a hint, so it cannot fail.
    pub fn drop_cached(file: &File) {
        // SAFETY: the call takes only integers, and the borrow keeps the descriptor open (S6).
        unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) use portable::*;

#[cfg(not(target_os = "linux"))]
mod portable {
    use super::*;

    pub fn set_direct(_: &File, _: bool) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn punch_hole(_: &File, _: u64, _: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn drop_cached(_: &File) {}
}
