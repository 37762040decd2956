//! What the operating system says about memory, and hints to it.

#![allow(unsafe_code)]

use memmap2::{MmapOptions, MmapRaw};
use std::io;
use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

pub(super) fn page_size() -> usize {
    // SAFETY: `sysconf` takes no pointers and has no preconditions.
    let size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    usize::try_from(size).expect("POSIX requires a page size")
}

/// The machine's memory, or the tightest cgroup limit (v1 or v2) on this process or a parent.
pub(crate) fn available_memory() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let container = sysinfo::get_current_pid().ok().and_then(|pid| {
        let only = ProcessesToUpdate::Some(&[pid]);
        system.refresh_processes_specifics(only, false, ProcessRefreshKind::nothing());
        system.process(pid)?.cgroup_limits()
    });
    Some(container.map_or(system.total_memory(), |limits| limits.total_memory)).filter(|&bytes| bytes > 0)
}

/// Maps zeroed private memory, which takes no pages until it is touched.
pub(super) fn map(len: usize) -> io::Result<MmapRaw> {
    let region = MmapRaw::from(MmapOptions::new().len(len).map_anon()?);
    // A huge page would make 2 MiB resident for a chunk that is charged 4 KiB. The call fails
    // only on kernels that have no huge pages.
    #[cfg(target_os = "linux")]
    let _ = region.advise(memmap2::Advice::NoHugePage);
    Ok(region)
}

/// Faults a range in with one call, not one trap a page. Kernels before 5.14 ignore the hint.
pub(super) fn populate(region: &MmapRaw, offset: usize, len: usize) {
    #[cfg(target_os = "linux")]
    let _ = region.advise_range(memmap2::Advice::PopulateWrite, offset, len);
    #[cfg(not(target_os = "linux"))]
    let _ = (region, offset, len);
}
