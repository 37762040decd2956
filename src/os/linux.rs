//! The Linux implementation of [`System`]: direct I/O, punching holes, and advice about pages.
//!
//! Each method is one call. The unsafe blocks rest on invariant S6 of `SAFETY.md`.

#![allow(unsafe_code)]

use super::unix::{check_status, to_off_t};
use super::{HugePages, IoMode, System};
use memmap2::{Advice, MmapMut, MmapRaw, RemapOptions};
use std::{fs::File, io, mem::MaybeUninit, ops::Range, os::fd::AsRawFd};

/// The `f_type` that statfs(2) reports for tmpfs.
const TMPFS_MAGIC: u32 = 0x0102_1994;
/// The `f_type` that statfs(2) reports for ramfs.
const RAMFS_MAGIC: u32 = 0x8584_58f6;

pub(super) struct Linux;

impl System for Linux {
    fn set_io_mode(&self, file: &File, mode: IoMode) -> io::Result<()> {
        // `F_SETFL` replaces all of the status flags. A spill file has no others to keep.
        let flags = match mode {
            IoMode::Direct => libc::O_DIRECT,
            IoMode::Buffered => 0,
        };
        // SAFETY: `F_SETFL` takes an integer, and the borrow keeps the descriptor open (S6).
        check_status(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, flags) })
    }

    fn punch_hole(&self, file: &File, offset: u64, len: u64) -> io::Result<()> {
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        let offset = to_off_t(offset)?;
        let len = to_off_t(len)?;
        // SAFETY: the call takes only integers, and the borrow keeps the descriptor open (S6).
        check_status(unsafe { libc::fallocate(file.as_raw_fd(), mode, offset, len) })
    }

    fn drop_cached_pages(&self, file: &File) {
        // An offset and a length of zero mean the whole file.
        // SAFETY: the call takes only integers, and the borrow keeps the descriptor open (S6).
        unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
    }

    fn is_in_memory(&self, file: &File) -> bool {
        let mut stats = MaybeUninit::<libc::statfs>::zeroed();
        // A failure needs no check: it leaves the type at zero, which counts as a disk.
        // SAFETY: the call writes one `statfs`, and the borrow keeps the descriptor open (S6).
        unsafe { libc::fstatfs(file.as_raw_fd(), stats.as_mut_ptr()) };
        // SAFETY: a `statfs` has only integers, which are still zeros if the call failed (S6).
        let stats = unsafe { stats.assume_init() };
        matches!(stats.f_type as u32, TMPFS_MAGIC | RAMFS_MAGIC)
    }

    fn populate(&self, region: &MmapRaw, range: Range<usize>) {
        // Kernels before 5.14 refuse this advice. The pages are then faulted in one by one.
        _ = region.advise_range(Advice::PopulateWrite, range.start, range.len());
    }

    fn can_remap(&self) -> bool {
        true
    }

    fn remap(&self, region: &mut MmapMut, len: usize) -> io::Result<()> {
        // SAFETY: the crate maps no file, so there is no end of one to pass, and the exclusive borrow
        // leaves no reference to the old address (S6).
        unsafe { region.remap(len, RemapOptions::new().may_move(true)) }
    }

    fn set_huge_pages(&self, region: &MmapMut, range: Range<usize>, huge_pages: HugePages) {
        let advice = match huge_pages {
            HugePages::On => Advice::HugePage,
            HugePages::Off => Advice::NoHugePage,
        };
        // A kernel that was built without huge pages refuses both, and then there is nothing to
        // set.
        _ = region.advise_range(advice, range.start, range.len());
    }

    #[cfg(not(miri))]
    fn discard_pages(&self, memory: &mut [MaybeUninit<u8>]) {
        let page_size = super::page_size();
        let address = memory.as_ptr().addr();
        // If the heap is on hugetlb pages, Linux 5.18 to 6.0 round the length up to a whole one, and
        // zero our neighbours. An odd page never starts a huge one, so there the call is refused.
        let first_odd_page = address.next_multiple_of(page_size) | page_size;
        let skipped = first_odd_page - address;
        let Some(from_page) = memory.get_mut(skipped..) else { return };
        let len = from_page.len() / page_size * page_size;
        // SAFETY: these whole pages are within the exclusive borrow. They stay mapped, and only their
        // content changes, which may be anything (S6). If the call fails they merely stay resident.
        unsafe { libc::madvise(from_page.as_mut_ptr().cast(), len, libc::MADV_DONTNEED) };
    }

    // Only glibc has the call. musl gives freed pages back by itself.
    #[cfg(target_env = "gnu")]
    fn trim_heap(&self) {
        // SAFETY: the call takes only an integer, locks each arena, and touches only free blocks.
        unsafe { libc::malloc_trim(0) };
    }

    #[cfg(target_env = "gnu")]
    fn set_heap_thresholds(&self, bytes: usize) {
        for (setting, bytes) in
            [(libc::M_MMAP_THRESHOLD, bytes), (libc::M_TRIM_THRESHOLD, 2 * bytes)]
        {
            // SAFETY: the call takes only integers. glibc changes these two by itself while other threads
            // allocate, so any value is valid for the blocks that exist.
            unsafe { libc::mallopt(setting, bytes.try_into().unwrap_or(libc::c_int::MAX)) };
        }
    }
}
