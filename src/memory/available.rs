//! How much memory this process may use.

use super::cgroup;
use std::path::Path;
use sysinfo::{MemoryRefreshKind, System};

/// The machine's memory, or the tightest cgroup limit on this process if that is less.
pub(crate) fn available_memory() -> Option<u64> {
    // `sysinfo` reads cgroups too, but ignores `memory.high`, and gives up at a group that has no
    // memory controller.
    let limits = [machine_memory(), cgroup::tightest_limit(Path::new("/"))];
    limits.into_iter().flatten().min()
}

fn machine_memory() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    Some(system.total_memory()).filter(|&bytes| bytes > 0)
}
