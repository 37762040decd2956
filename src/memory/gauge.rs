//! Limits that the system puts on more than one store, and how much is in use under each.
//!
//! A [`Gauge`] reads one of them: the process's own, a cgroup's or the machine's. It counts only
//! memory that the kernel cannot take back by itself, so the page cache and mapped files are left
//! out. A reading costs a few system calls and no disk I/O.

use super::cgroup;
use std::io;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

/// One limit and its use, at one moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Reading {
    pub limit: usize,
    /// All that is in use under the limit, the reader's own store included.
    pub used: usize,
    /// Whether unrelated programs may fill it at any time, as they may the machine or a parent cgroup.
    pub is_shared: bool,
}

/// A source of readings. Tests have their own.
pub(crate) trait Gauge: Send + Sync {
    /// `None` if the system does not answer, as when the process is out of file descriptors.
    fn read(&self) -> Option<Reading>;

    /// What this process has resident beyond the `bytes_in_stores`, and so may be about to reserve for.
    /// `None` if that is unknown, or if the limit is one that the user has stated, which must hold even
    /// where that refuses too much.
    fn host_bytes(&self, _bytes_in_stores: usize) -> Option<usize> {
        None
    }
}

/// This process's resident size, against a limit that the user has stated.
pub(crate) struct ProcessGauge {
    pub limit: usize,
}

impl Gauge for ProcessGauge {
    fn read(&self) -> Option<Reading> {
        Some(Reading { limit: self.limit, used: process_size()?, is_shared: false })
    }
}

/// What this process has resident, and the kernel cannot reclaim.
pub(crate) fn process_size() -> Option<usize> {
    let bytes = if cfg!(target_os = "linux") {
        // Lossy, since the file also has the process's name, which may be any bytes.
        let status = std::fs::read("/proc/self/status").ok()?;
        unreclaimable_in_status(&String::from_utf8_lossy(&status))?
    } else {
        whole_resident_size()?
    };
    Some(saturating_usize(bytes))
}

/// The anonymous and shared memory in the text of proc_pid_status(5). `sysinfo` gives only their
/// sum with the mapped files.
fn unreclaimable_in_status(status: &str) -> Option<u64> {
    let kib = |name: &str| -> Option<u64> {
        let figure = status.lines().find_map(|line| line.strip_prefix(name))?;
        figure.split_whitespace().next()?.parse().ok()
    };
    let total_kib = match kib("RssAnon:") {
        Some(anonymous) => anonymous + kib("RssShmem:").unwrap_or(0),
        // Kernels before 4.5, and some sandboxes, do not break the size down.
        None => kib("VmRSS:")?,
    };
    Some(total_kib * 1024)
}

/// For systems that have no `/proc`. It includes mapped files.
fn whole_resident_size() -> Option<u64> {
    let pid = sysinfo::get_current_pid().ok()?;
    let mut system = System::new().ok()?;
    let memory = ProcessRefreshKind::nothing().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
    Some(system.process(pid)?.memory())
}

struct MachineGauge(Mutex<System>);

impl Gauge for MachineGauge {
    fn read(&self) -> Option<Reading> {
        let mut system = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let limit = saturating_usize(system.total_memory());
        let used = limit.saturating_sub(saturating_usize(system.available_memory()));
        (limit > 0).then_some(Reading { limit, used, is_shared: true })
    }

    fn host_bytes(&self, bytes_in_stores: usize) -> Option<usize> {
        Some(process_size()?.saturating_sub(bytes_in_stores))
    }
}

/// What this process runs in: its cgroups that have a limit, or the machine if none has.
pub(crate) struct Container {
    /// The tightest of the limits.
    pub limit: usize,
    pub gauges: Vec<Box<dyn Gauge>>,
}

impl Container {
    /// `None` if the system does not say how much memory it has. `root` is `/`, except in tests.
    /// Fails if a limit cannot be read just now, since the machine's memory would be taken for it.
    pub fn find(root: &Path) -> io::Result<Option<Self>> {
        let machine = System::new().ok().map(|system| MachineGauge(Mutex::new(system)));
        let machine_limit = machine.as_ref().and_then(Gauge::read).map(|reading| reading.limit);

        // `sysinfo` reads cgroups too, but ignores `memory.high`, and gives up at a group that has no
        // memory controller.
        let mut groups = cgroup::limited_groups(root)?;
        // Version 1 shows a huge number for no limit.
        groups.retain(|&(_, limit)| machine_limit.is_none_or(|it| saturating_usize(limit) < it));
        Ok(match groups.iter().map(|&(_, limit)| limit).min() {
            Some(tightest) => Some(Self {
                limit: saturating_usize(tightest),
                gauges: groups.into_iter().map(|(group, _)| Box::new(group) as _).collect(),
            }),
            None => machine_limit
                .zip(machine)
                .map(|(limit, it)| Self { limit, gauges: vec![Box::new(it)] }),
        })
    }
}

pub(super) fn saturating_usize(bytes: u64) -> usize {
    bytes.try_into().unwrap_or(usize::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mapped_files_are_no_part_of_the_process_size() {
        let status = "VmRSS:\t 900 kB\nRssAnon:\t 100 kB\nRssFile:\t 780 kB\nRssShmem:\t 20 kB\n";
        assert_eq!(unreclaimable_in_status(status), Some(120 << 10));
        assert_eq!(unreclaimable_in_status("VmRSS:\t 900 kB\n"), Some(900 << 10));
        assert_eq!(unreclaimable_in_status("Name:\tengine\n"), None);
    }

    #[test]
    fn the_portable_reading_finds_this_process() {
        assert!(whole_resident_size().unwrap() > 1 << 20);
    }

    #[test]
    fn with_no_cgroup_the_container_is_the_machine() {
        let container = Container::find(tempfile::tempdir().unwrap().path()).unwrap().unwrap();
        let [machine] = &container.gauges[..] else { panic!("there is one machine") };
        let reading = machine.read().unwrap();
        assert!(reading.is_shared && reading.limit == container.limit);
        assert!(0 < reading.used && reading.used < reading.limit);
    }
}
