//! The system calls that differ between systems, or that neither std nor memmap2 has.
//!
//! What only Linux has is in `linux`, and `Portable` stands in for it on other Unix systems. With
//! `FOREBAY_PORTABLE` set at build time Linux takes that path too, so that the tests can run it.

#[cfg(target_os = "linux")]
mod linux;
mod unix;

use memmap2::{MmapMut, MmapRaw};
use std::{fs::File, io, ops::Range};

pub(crate) use unix::{file_system_bytes, page_size, read_at, write_at};

#[cfg(target_os = "linux")]
pub(crate) const SYSTEM: &dyn System = match option_env!("FOREBAY_PORTABLE") {
    None => &linux::Linux,
    Some(_) => &Portable,
};
#[cfg(not(target_os = "linux"))]
pub(crate) const SYSTEM: &dyn System = &Portable;

/// The calls in which systems differ. The defaults do without.
pub(crate) trait System {
    /// Turns direct I/O on or off. Fails where the file system has none.
    fn set_direct(&self, _: &File, _direct: bool) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Gives a range's blocks back to the file system.
    fn punch_hole(&self, _: &File, _offset: u64, _len: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Drops a file's clean pages from the page cache. Only a hint, so it cannot fail.
    fn drop_cached(&self, _: &File) {}

    /// Whether the file is known to be in memory, as on tmpfs.
    fn is_in_memory(&self, _: &File) -> bool {
        false
    }

    /// Faults a range in with one call, not one trap a page.
    fn populate(&self, _: &MmapRaw, _: Range<usize>) {}

    /// Asks for huge pages in a range, or for none.
    fn use_huge_pages(&self, _: &MmapMut, _: Range<usize>, _huge: bool) {}
}

struct Portable;

impl System for Portable {}

/// Maps zeroed private memory, which takes no pages until it is touched.
pub(crate) fn map(len: usize) -> io::Result<MmapMut> {
    #[cfg(test)]
    crate::machine::check_mapping()?;
    let region = memmap2::MmapOptions::new().len(len).no_reserve_swap().map_anon()?;
    // A huge page would make 2 MiB resident for a chunk that is charged 4 KiB.
    SYSTEM.use_huge_pages(&region, 0..len, false);
    Ok(region)
}
