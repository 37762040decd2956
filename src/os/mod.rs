//! The system calls that differ between systems, or that neither std nor memmap2 offers.
//!
//! Calls that every supported Unix has are plain functions, in `unix`. Calls that only Linux has
//! are methods of the [`System`] trait, and callers reach them through [`SYSTEM`]. On other systems
//! that is `Portable`, which does without them, so no caller needs a `cfg` of its own.
//!
//! If `FOREBAY_PORTABLE` is set at build time, Linux uses `Portable` too. That lets the tests cover
//! the path that macOS and the BSDs take.
//!
//! This module keeps no state and takes no lock.

#[cfg(target_os = "linux")]
mod linux;
mod unix;

use memmap2::{MmapMut, MmapRaw};
use std::{fs::File, io, ops::Range};

pub(crate) use unix::{FileSystemSize, file_system_size, page_size, read_at, write_at};

/// The calls of the system that this crate was built for.
#[cfg(target_os = "linux")]
pub(crate) const SYSTEM: &dyn System = match option_env!("FOREBAY_PORTABLE") {
    None => &linux::Linux,
    Some(_) => &Portable,
};
/// The calls of the system that this crate was built for.
#[cfg(not(target_os = "linux"))]
pub(crate) const SYSTEM: &dyn System = &Portable;

/// Whether a file's reads and writes go through the page cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IoMode {
    /// They bypass the page cache. Offsets, lengths and buffer addresses must be aligned.
    Direct,
    /// They go through the page cache, as they do for any newly opened file.
    Buffered,
}

/// Whether the kernel should back a range of memory with transparent huge pages.
#[derive(Clone, Copy)]
pub(crate) enum HugePages {
    On,
    Off,
}

/// The calls that not every system has.
///
/// Each default method is what a system without the call does: a hint is ignored, and a request
/// whose outcome matters fails with [`io::ErrorKind::Unsupported`].
pub(crate) trait System {
    /// Switches a file between direct and buffered I/O. Fails if its file system has no direct I/O.
    fn set_io_mode(&self, _: &File, _: IoMode) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Gives the disk blocks of a range back to the file system. The file keeps its length.
    fn punch_hole(&self, _: &File, _offset: u64, _len: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Asks the kernel to drop a file's clean pages from the page cache. Dirty pages stay.
    fn drop_cached_pages(&self, _: &File) {}

    /// Whether the file is known to be on a file system that lives in memory, such as tmpfs.
    fn is_in_memory(&self, _: &File) -> bool {
        false
    }

    /// Asks the kernel to back a range with pages at once, which is faster than taking a page fault
    /// at the first touch of each.
    fn populate(&self, _: &MmapRaw, _: Range<usize>) {}

    /// Whether the system has [`remap`](Self::remap).
    fn can_remap(&self) -> bool {
        false
    }

    /// Changes the length of a mapping from [`map_anonymous`], perhaps at another address. Its pages
    /// move with it, and are not copied.
    fn remap(&self, _: &mut MmapMut, _len: usize) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Asks the kernel to use huge pages in a range, or to avoid them.
    fn set_huge_pages(&self, _: &MmapMut, _: Range<usize>, _: HugePages) {}

    /// Gives back the whole pages within some memory whose content is not needed.
    fn discard_pages(&self, _: &mut [std::mem::MaybeUninit<u8>]) {}

    /// Asks the C allocator to give the free pages that it keeps back to the system.
    fn trim_heap(&self) {}

    /// Has the C allocator map each block of at least `bytes` by itself, and keep at most twice that much free
    /// at the end of each thread's heap.
    fn set_heap_thresholds(&self, _bytes: usize) {}
}

/// A system that has none of the optional calls.
struct Portable;

impl System for Portable {}

/// Maps `len` bytes of zeroed private memory, which becomes resident only as it is touched.
pub(crate) fn map_anonymous(len: usize) -> io::Result<MmapMut> {
    // The simulation injects its failures to map here.
    #[cfg(test)]
    crate::machine::check_mapping()?;
    let region = memmap2::MmapOptions::new().len(len).no_reserve_swap().map_anon()?;
    // A huge page would make 2 MiB resident for a chunk that is charged 4 KiB.
    SYSTEM.set_huge_pages(&region, 0..len, HugePages::Off);
    Ok(region)
}
