//! The calls that Linux, macOS and the BSDs share.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;

pub(super) fn check(returned: isize) -> io::Result<usize> {
    usize::try_from(returned).map_err(|_| io::Error::last_os_error())
}

pub(super) fn to_off(value: u64) -> io::Result<libc::off_t> {
    value.try_into().map_err(|_| io::ErrorKind::FileTooLarge.into())
}

/// The most buffers that one call takes: `IOV_MAX` on Linux, macOS and the BSDs.
const MAX_BUFFERS: usize = 1024;

pub(crate) fn write_at(file: &File, buffers: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
    let (count, offset) = (buffers.len().min(MAX_BUFFERS) as i32, to_off(offset)?);
    // SAFETY: `IoSlice` has the layout of `iovec`, and the borrow keeps `count` of them and
    // their bytes readable for the call (S6).
    check(unsafe { libc::pwritev(file.as_raw_fd(), buffers.as_ptr().cast(), count, offset) })
}

pub(crate) fn read_at(
    file: &File,
    buffers: &mut [IoSliceMut<'_>],
    offset: u64,
) -> io::Result<usize> {
    let (count, offset) = (buffers.len().min(MAX_BUFFERS) as i32, to_off(offset)?);
    // SAFETY: `IoSliceMut` has the layout of `iovec`, and the borrow makes the bytes of `count`
    // of them ours alone for the call (S6).
    check(unsafe { libc::preadv(file.as_raw_fd(), buffers.as_ptr().cast(), count, offset) })
}

/// The size of a file's file system, and what a program without privileges can still write to it.
// The fields are narrower than 64 bits on some systems.
#[allow(clippy::unnecessary_cast)]
pub(crate) fn file_system_bytes(file: &File) -> io::Result<(u64, u64)> {
    let mut about = MaybeUninit::<libc::statvfs>::zeroed();
    // SAFETY: it writes one `statvfs`, and the borrow keeps the descriptor open (S6).
    check(unsafe { libc::fstatvfs(file.as_raw_fd(), about.as_mut_ptr()) } as isize)?;
    // SAFETY: it has only integers, which were zeros before the call (S6).
    let about = unsafe { about.assume_init() };
    let bytes = |blocks: libc::fsblkcnt_t| (blocks as u64).saturating_mul(about.f_frsize as u64);
    Ok((bytes(about.f_blocks), bytes(about.f_bavail)))
}

pub(crate) fn page_size() -> usize {
    #[cfg(test)]
    if let Some(size) = crate::machine::with(|machine| machine.page_size) {
        return size;
    }
    // SAFETY: `sysconf` takes no pointers and has no preconditions (S6).
    let size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    usize::try_from(size).expect("POSIX requires a page size")
}
