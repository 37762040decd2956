//! The memory limits that Linux's control groups put on this process, and the use under each.
//!
//! `/proc/self/cgroup` names the process's group in each hierarchy, and `/proc/self/mountinfo` says
//! where the hierarchies are mounted. A limit on any ancestor of the group applies too, so every
//! folder from the group up to the mount point is read. A folder without limit files is passed over:
//! in version 2 a group has them only if its parent has enabled the memory controller for it.
//!
//! A file that is missing or says `max` states no limit. One that cannot be read states nothing, and is
//! never taken for the lack of a limit.

use super::gauge::{Gauge, Reading, process_size, saturating_usize};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

#[derive(Clone, Copy, PartialEq)]
enum Version {
    V1,
    V2,
}

/// A mounted hierarchy that can limit memory.
struct Mount {
    version: Version,
    /// The group that appears at the mount point. In a container it is often the container's own.
    top_group: PathBuf,
    mount_point: PathBuf,
}

/// The process's own group, or one above it.
pub(super) struct Group {
    folder: PathBuf,
    version: Version,
    is_above_own: bool,
}

impl Gauge for Group {
    fn read(&self) -> Option<Reading> {
        let used = saturating_usize(unreclaimable_in(&self.folder, self.version)?);
        // A running container can be resized, or lose its limit.
        let limit = limit_of(&self.folder, self.version).ok()?.map_or(usize::MAX, saturating_usize);
        Some(Reading { limit, used, is_shared: self.is_above_own })
    }

    fn host_bytes(&self, bytes_in_stores: usize) -> Option<usize> {
        Some(process_size()?.saturating_sub(bytes_in_stores))
    }
}

/// The groups that state a limit, each with that limit in bytes. `root` is `/`, except in tests.
pub(super) fn limited_groups(root: &Path) -> io::Result<Vec<(Group, u64)>> {
    let read = |file| unless_hidden(read_text(&root.join(file))).map(Option::unwrap_or_default);
    let memberships = read("proc/self/cgroup")?;
    let mounts = read("proc/self/mountinfo")?;
    let groups_under = |mount: Mount| {
        let group = own_group(&memberships, mount.version)?;
        let below_top = group.strip_prefix(&mount.top_group).ok()?;
        // A group outside the process's cgroup namespace starts with `..`, and is not mounted here.
        if below_top.components().any(|part| part == Component::ParentDir) {
            return None;
        }
        let top = root.join(mount.mount_point.strip_prefix("/").ok()?);
        let group_at = |path| Group {
            folder: top.join(path),
            version: mount.version,
            is_above_own: path != below_top,
        };
        Some(Vec::from_iter(below_top.ancestors().map(group_at)))
    };
    let mut limited = Vec::new();
    for group in mounts.lines().filter_map(parse_mount).filter_map(groups_under).flatten() {
        let limit = unless_hidden(limit_of(&group.folder, group.version))?;
        limited.extend(limit.map(|limit| (group, limit)));
    }
    Ok(limited)
}

/// Passes over a file that a sandbox hides or garbles, since it will never tell more. Other failures,
/// such as running out of file descriptors, stay errors.
fn unless_hidden<T>(outcome: io::Result<Option<T>>) -> io::Result<Option<T>> {
    use ErrorKind::{InvalidData, NotADirectory, PermissionDenied, Unsupported};
    outcome.or_else(|error| match error.kind() {
        PermissionDenied | NotADirectory | Unsupported | InvalidData => Ok(None),
        _ => Err(error),
    })
}

/// Finds the process's group among lines of the form `ID:CONTROLLERS:PATH`; see cgroups(7).
fn own_group(memberships: &str, version: Version) -> Option<&Path> {
    memberships.lines().find_map(|line| {
        let (_id, rest) = line.split_once(':')?;
        let (controllers, group) = rest.split_once(':')?;
        let is_match = match version {
            Version::V1 => lists_memory(controllers),
            Version::V2 => controllers.is_empty(),
        };
        is_match.then(|| Path::new(group))
    })
}

/// Reads a line of the form `ID PARENT DEVICE ROOT MOUNT_POINT … - TYPE SOURCE OPTIONS`; see
/// proc_pid_mountinfo(5).
fn parse_mount(line: &str) -> Option<Mount> {
    let (place, file_system) = line.split_once(" - ")?;
    let version = match file_system.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => Version::V2,
        ["cgroup", _source, options] if lists_memory(options) => Version::V1,
        _ => return None,
    };
    let mut paths = place.split(' ').skip(3).map(unescape);
    Some(Mount { version, top_group: paths.next()?, mount_point: paths.next()? })
}

fn lists_memory(names: &str) -> bool {
    names.split(',').any(|name| name == "memory")
}

/// Undoes the four octal escapes of `mountinfo`. The backslash is last, so none is undone twice.
fn unescape(path: &str) -> PathBuf {
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    escapes.iter().fold(path.to_owned(), |path, (from, to)| path.replace(from, to)).into()
}

/// The tightest limit that one group's folder states.
fn limit_of(group: &Path, version: Version) -> io::Result<Option<u64>> {
    let limit_in = |file| match read_text(&group.join(file))?.as_deref().map(str::trim) {
        None | Some("max") => Ok(None),
        Some(text) => text.parse().map(Some).map_err(|_| io::Error::from(ErrorKind::InvalidData)),
    };
    let limits = match version {
        // Above `memory.high` a process is not killed, but throttled until it barely runs.
        Version::V2 => [limit_in("memory.max")?, limit_in("memory.high")?],
        Version::V1 => [limit_in("memory.limit_in_bytes")?, inherited_v1_limit(group)?],
    };
    Ok(limits.into_iter().flatten().min())
}

/// Version 1 also reports the limits of ancestors that are above the mount point.
fn inherited_v1_limit(group: &Path) -> io::Result<Option<u64>> {
    let statistics = read_text(&group.join("memory.stat"))?;
    Ok(statistics.and_then(|statistics| statistic(&statistics, "hierarchical_memory_limit")))
}

/// What a group and those below it use, less what the kernel would reclaim before it killed.
fn unreclaimable_in(group: &Path, version: Version) -> Option<u64> {
    let statistics = read_text(&group.join("memory.stat")).ok()??;
    let sum = |names: &[&str]| names.iter().filter_map(|name| statistic(&statistics, name)).sum();
    match version {
        // Files in tmpfs are not on these two lists of file pages, so they stay counted.
        Version::V2 => {
            let all: u64 = read_text(&group.join("memory.current")).ok()??.trim().parse().ok()?;
            Some(all.saturating_sub(sum(&["active_file", "inactive_file", "slab_reclaimable"])))
        }
        // Its total includes the kernel's caches, and nothing tells how large those are.
        Version::V1 => Some(sum(&["total_rss", "total_shmem"])),
    }
}

/// One figure from the text of `memory.stat`.
fn statistic(statistics: &str, name: &str) -> Option<u64> {
    statistics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

/// `None` if there is no such file. Lossy, so that an unrelated mount whose name is not UTF-8 hides
/// no limit.
fn read_text(file: &Path) -> io::Result<Option<String>> {
    match std::fs::read(file) {
        Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const V2: &str = "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n";
    const V1: &str = "31 24 0:27 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n\
                      32 24 0:28 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,hugetlb,memory\n";
    /// What version 1 shows for no limit.
    const V1_UNLIMITED: &str = "9223372036854771712\n";

    /// A made-up tree. `files` are below `/sys/fs/cgroup`.
    fn tree(memberships: &str, mounts: &str, files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        let write = |folder: &str, file: &str, text: &str| {
            let path = root.path().join(folder).join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        write("proc/self", "cgroup", memberships);
        write("proc/self", "mountinfo", mounts);
        for (file, text) in files {
            write("sys/fs/cgroup", file, text);
        }
        root
    }

    fn tightest_limit(root: &Path) -> Option<u64> {
        limited_groups(root).unwrap().into_iter().map(|(_, limit)| limit).min()
    }

    fn limit_in(memberships: &str, mounts: &str, files: &[(&str, &str)]) -> Option<u64> {
        tightest_limit(tree(memberships, mounts, files).path())
    }

    /// The limit and the use of each group that a store in this tree would watch.
    fn readings_in(root: &Path) -> Vec<(usize, usize)> {
        let gauges = crate::memory::Container::find(root).unwrap().unwrap().gauges;
        gauges.iter().map(|gauge| gauge.read().unwrap()).map(|it| (it.limit, it.used)).collect()
    }

    #[test]
    fn each_limited_group_is_read_without_its_page_cache() {
        let statistics = "anon 200\nfile 650\nshmem 50\ninactive_file 400\nactive_file 200\n\
                          slab_reclaimable 30\nslab_unreclaimable 20\n";
        let files = [
            ("pod/box/memory.max", "1000\n"),
            ("pod/box/memory.current", "900\n"),
            ("pod/box/memory.stat", statistics),
            ("pod/memory.max", "1500\n"),
            ("pod/memory.current", "1400\n"),
            ("pod/memory.stat", statistics),
        ];
        assert_eq!(
            readings_in(tree("0::/pod/box\n", V2, &files).path()),
            [(1000, 270), (1500, 770)]
        );

        let statistics =
            "rss 1\ntotal_cache 650\ntotal_rss_huge 9\ntotal_rss 200\ntotal_shmem 50\n";
        let files = [
            ("memory/memory.limit_in_bytes", V1_UNLIMITED),
            ("memory/job/memory.limit_in_bytes", "1000\n"),
            ("memory/job/memory.stat", statistics),
        ];
        assert_eq!(readings_in(tree("4:memory:/job\n", V1, &files).path()), [(1000, 250)]);
    }

    #[test]
    fn a_limit_that_cannot_be_read_is_not_taken_for_none() {
        let files = [("memory.max", "1000\n"), ("memory.current", "900\n"), ("memory.stat", "")];
        let root = tree("0::/\n", V2, &files);
        let (group, _) = limited_groups(root.path()).unwrap().remove(0);
        let file = group.folder.join("memory.max");
        for (text, limit) in [("", None), ("max\n", Some(usize::MAX)), ("2000\n", Some(2000))] {
            std::fs::write(&file, text).unwrap();
            assert_eq!(group.read().map(|reading| reading.limit), limit);
        }

        // Reading a folder fails, whoever runs the test.
        std::fs::remove_file(&file).and_then(|()| std::fs::create_dir(&file)).unwrap();
        assert_eq!(group.read(), None);
        assert!(crate::memory::Container::find(root.path()).is_err());
    }

    #[test]
    fn a_leaf_without_the_memory_controller_has_its_parents_limit() {
        let files = [("job/memory.max", "536870912\n"), ("job/leaf/cgroup.procs", "1\n")];
        assert_eq!(limit_in("0::/job/leaf\n", V2, &files), Some(512 << 20));
    }

    #[test]
    fn the_tightest_of_max_and_high_wins_at_every_level() {
        let places = ["a/memory.max", "a/memory.high", "a/b/c/memory.max", "a/b/c/memory.high"];
        for tightest in places {
            let files = places.map(|file| (file, if file == tightest { "100\n" } else { "900\n" }));
            assert_eq!(limit_in("0::/a/b/c\n", V2, &files), Some(100), "{tightest}");
        }
    }

    #[test]
    fn limits_that_are_unset_or_off_the_path_do_not_count() {
        let files = [
            ("job/memory.max", "max\n"),
            ("job/memory.high", "max\n"),
            ("job/child/memory.max", "100\n"),
            ("sibling/memory.max", "100\n"),
        ];
        assert_eq!(limit_in("0::/job\n", V2, &files), None);
        assert_eq!(limit_in("0::/../elsewhere\n", V2, &[("memory.max", "100\n")]), None);
        assert_eq!(tightest_limit(tempfile::tempdir().unwrap().path()), None);
    }

    #[test]
    fn a_container_with_its_own_namespace_has_its_limit_at_the_mount_point() {
        assert_eq!(limit_in("0::/\n", V2, &[("memory.max", "100\n")]), Some(100));
    }

    #[test]
    fn version_1_is_read_along_its_own_path_beside_an_empty_version_2() {
        let mounts = format!("{V1}33 24 0:29 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n");
        let files = [
            ("memory/memory.limit_in_bytes", V1_UNLIMITED),
            ("memory/job/memory.limit_in_bytes", "500\n"),
            ("memory/job/a:b/memory.limit_in_bytes", V1_UNLIMITED),
            ("memory/other/memory.limit_in_bytes", "100\n"),
        ];
        let memberships = "5:cpu:/other\n4:hugetlb,memory:/job/a:b\n0::/other\n";
        assert_eq!(limit_in(memberships, &mounts, &files), Some(500));
    }

    #[test]
    fn a_version_1_container_has_the_limit_of_a_parent_that_it_cannot_see() {
        let mounts =
            "32 24 0:28 /pod/my\\040box /sys/fs/cgroup/memory ro - cgroup none rw,memory\n";
        let files = [
            ("memory/memory.limit_in_bytes", V1_UNLIMITED),
            ("memory/memory.stat", "cache 0\nhierarchical_memory_limit 500\n"),
        ];
        assert_eq!(limit_in("4:memory:/pod/my box\n", mounts, &files), Some(500));
    }
}
