//! What the operating system sees: resident size, heap, files and disk blocks.

use crate::support::{alone, child_command, eventually, is_child, noise, put, read, small};
use forebay::{KIB, MIB, SpillFile, Store, TempSpillFile};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Stdio};

/// Whether the crate does without the calls that only Linux has.
pub const IS_PORTABLE: bool = option_env!("FOREBAY_PORTABLE").is_some();

/// A figure in KiB from a file like `/proc/meminfo`, in bytes.
pub fn proc_figure(file: &str, name: &str) -> usize {
    let text = std::fs::read_to_string(file).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().next().unwrap().parse::<usize>().unwrap() * KIB
}

pub fn resident() -> usize {
    proc_figure("/proc/self/status", "RssAnon:")
}

#[test]
fn freed_memory_goes_back_to_the_system() {
    alone(|| {
        for threads in [0, 1] {
            let store = Store::builder().memory(128 * MIB).threads(threads).build().unwrap();
            let start = resident();
            let chunks: Vec<_> =
                (0..400).map(|_| store.account().chunk_from(&[1; 256 * KIB]).unwrap()).collect();
            assert!(resident() > start + 90 * MIB);
            drop(chunks);
            eventually("the pages are returned", || resident() < start + 8 * MIB);
        }
    });
}

#[test]
fn freed_heap_goes_back_to_the_system_even_when_the_budget_has_room_for_it() {
    if IS_PORTABLE {
        return;
    }
    alone(|| {
        let store = Store::builder().memory(256 * MIB).build().unwrap();
        for _ in 0..2 {
            let start = resident();
            let mut blocks = Vec::from_iter((0..2048).map(|_| vec![1_u8; 32 * KIB]));
            assert!(resident() > start + 50 * MIB);
            // Blocks that stay keep the allocator from returning the others by itself.
            let mut count = 0;
            blocks.retain(|_| {
                count += 1;
                count % 64 == 0
            });
            store.account().note_freed_heap(8 * MIB);
            eventually("the heap is trimmed", || resident() < start + 16 * MIB);
        }
    });
}

#[test]
pub fn resident_size_keeps_to_the_budget_with_chunks_of_every_size() {
    alone(|| {
        let store = Store::builder().memory(16 * MIB).build().unwrap();
        let (source, mut rng) = (noise(0, MIB), fastrand::Rng::with_seed(0));
        let (start, mut chunks) = (resident(), Vec::new());
        for _ in 0..1500 {
            let most = 1 << rng.u32(8..=20);
            chunks.push(store.account().chunk_from(&source[..rng.usize(..most)]).unwrap());
            chunks[rng.usize(..chunks.len())].pin().unwrap();
            assert!(resident() < start + 18 * MIB);
        }
    });
}

#[test]
fn creating_pinning_and_freeing_keeps_the_heap_flat() {
    let store = small(0).build().unwrap();
    let rounds = |count| {
        (0..count).for_each(|_| drop(store.account().chunk_from(&[1; 100]).unwrap().pin().unwrap()))
    };
    rounds(100);
    // Flat to the byte, so the quick count shows as much as the long one.
    let ((), heap) = crate::allocator::measure(|| {
        rounds(if cfg!(debug_assertions) { 100_000 } else { 10_000_000 })
    });
    assert!(heap.kept == 0 && heap.peak < 4 * KIB, "{heap:?}");
}

#[test]
fn the_ledger_covers_the_heap_of_chunks_and_partitions() {
    let store = Store::builder().memory(256 * MIB).threads(0).build().unwrap();
    let (blobs, page) = (store.blobs("many").unwrap(), noise(0, 64 * KIB));
    let ((), heap) =
        crate::allocator::measure(|| (0..1100).for_each(|n| drop(put(&blobs, n, &page).unwrap())));
    let charged_heap = store.stats().used - 1100 * page.len();
    assert!(
        (heap.kept as usize..2 * heap.kept as usize).contains(&charged_heap),
        "{heap:?} {charged_heap}"
    );
}

/// The tightest memory limit of this process's cgroup and its parents, under the usual mounts.
fn cgroup_limit() -> Option<usize> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap();
    let limits =
        groups.lines().flat_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "memory", group] => {
                vec![(format!("/sys/fs/cgroup/memory{group}"), "memory.limit_in_bytes")]
            }
            ["0", "", group] => ["memory.max", "memory.high"]
                .map(|file| (format!("/sys/fs/cgroup{group}"), file))
                .into(),
            _ => Vec::new(),
        });
    let tightest = |(group, file): (String, &str)| {
        let limit =
            |folder: &Path| std::fs::read_to_string(folder.join(file)).ok()?.trim().parse().ok();
        Path::new(&group).ancestors().filter_map(limit).min()
    };
    limits.filter_map(tightest).min()
}

#[test]
fn the_default_budget_is_a_share_of_the_tightest_limit() {
    let memory =
        proc_figure("/proc/meminfo", "MemTotal:").min(cgroup_limit().unwrap_or(usize::MAX));
    assert_eq!(Store::builder().build().unwrap().stats().limit, memory / 10 * 6);
}

#[test]
fn freeing_most_chunks_gives_their_disk_blocks_back() {
    if IS_PORTABLE {
        return;
    }
    for threads in [0, 2] {
        let file = TempSpillFile::new_in(std::env::temp_dir()).unwrap();
        let handle = file.as_file().try_clone().unwrap();
        let allocated = || handle.metadata().unwrap().blocks() as usize * 512;
        let store = small(threads).spill_file(file).build().unwrap();
        let mut chunks: Vec<_> = (0..1000)
            .map(|n| (n, store.account().chunk_from(&noise(n, 64 * KIB)).unwrap()))
            .collect();
        store.account().spill().unwrap();
        assert!(allocated() >= 1000 * 64 * KIB);
        chunks.retain(|(n, _)| n % 100 == 0);
        eventually("the blocks are given back", || allocated() < 20 * 64 * KIB);
        assert!(chunks.iter().all(|(n, chunk)| *chunk.pin().unwrap() == noise(*n, 64 * KIB)));
    }
}

/// In the child: spills to the folder, says so, and goes on spilling until its input closes.
fn spill_as_child() {
    let store = small(2).spill_dir(std::env::var_os("FOLDER").unwrap()).build().unwrap();
    let blobs = store.blobs("same name").unwrap();
    put(&blobs, 0, &noise(9, 8 * MIB)).unwrap();
    println!("\nspilled");
    let input = std::thread::spawn(|| std::io::stdin().lines().count());
    while !input.is_finished() {
        put(&blobs, 0, &noise(9, 8 * MIB)).unwrap();
    }
}

fn start_spilling_child(folder: &Path) -> Child {
    let mut child = child_command()
        .env("FOLDER", folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    assert!(
        BufReader::new(child.stdout.as_mut().unwrap())
            .lines()
            .any(|line| line.unwrap() == "spilled")
    );
    child
}

#[test]
fn a_killed_process_leaves_no_file() {
    if is_child() {
        return spill_as_child();
    }
    let folder = tempfile::tempdir().unwrap();
    let mut child = start_spilling_child(folder.path());
    // A file with no links gives its blocks back when its last descriptor closes.
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", child.id()))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let in_folder =
        |link: &_| std::fs::read_link(link).is_ok_and(|target| target.starts_with(folder.path()));
    let files: Vec<_> =
        descriptors.filter(in_folder).map(|link| std::fs::metadata(link).unwrap()).collect();
    assert!(files.len() == 1 && files[0].nlink() == 0 && files[0].blocks() > 0);
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn two_processes_share_a_folder_and_leave_the_users_file() {
    if is_child() {
        return spill_as_child();
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("mine"), "precious").unwrap();
    let store = small(2).spill_dir(folder.path()).build().unwrap();
    let blob = put(&store.blobs("same name").unwrap(), 0, &noise(1, 8 * MIB)).unwrap();
    assert!(start_spilling_child(folder.path()).wait_with_output().unwrap().status.success());
    assert!(read(&blob).unwrap() == noise(1, 8 * MIB));
    drop((blob, store));
    assert_eq!(std::fs::read_to_string(folder.path().join("mine")).unwrap(), "precious");
}

#[test]
fn a_spill_folder_in_memory_works_and_gets_a_warning() {
    let store =
        small(1).spill_dir("/dev/shm").spill_file(TempSpillFile::new_in("/dev/shm").unwrap());
    let store = store.build().unwrap();
    let warned =
        store.warnings().into_iter().filter(|it| it.contains("/dev/shm") && it.contains("tmpfs"));
    assert_eq!(
        (warned.count(), small(0).no_spill().build().unwrap().warnings()),
        (usize::from(!IS_PORTABLE), vec![])
    );
    let blob = put(&store.blobs("shared").unwrap(), 0, &noise(1, 8 * MIB)).unwrap();
    assert!(read(&blob).unwrap() == noise(1, 8 * MIB));
}

#[test]
#[allow(unsafe_code)]
fn a_forked_child_cannot_harm_what_its_parent_has_spilled() {
    alone(|| {
        let store = small(0).build().unwrap();
        let blobs = store.unnamed_dataset().blobs().unwrap();
        put(&blobs, 0, &noise(1, 8 * MIB)).unwrap();
        // SAFETY: the only other thread waits for this test, and holds no lock that the child takes.
        let child = unsafe { libc::fork() };
        if child == 0 {
            blobs.free_partition(0);
            let spilled = put(&blobs, 0, &noise(2, 8 * MIB)).is_ok();
            // SAFETY: it has no preconditions. It skips a leak check, which cannot see into a fork.
            unsafe { libc::_exit(spilled.into()) };
        }
        let mut status = 1;
        // SAFETY: it writes one integer.
        assert_eq!((unsafe { libc::waitpid(child, &raw mut status, 0) }, status), (child, 0));
        assert!(read(&blobs.partition(0).unwrap()).unwrap() == noise(1, 8 * MIB));
    });
}

#[test]
fn the_default_spill_folder_is_on_a_disk_when_the_temporary_folder_is_in_memory() {
    if IS_PORTABLE {
        return;
    }
    if !is_child() {
        let child = child_command().env("TMPDIR", "/dev/shm").output().unwrap();
        return assert!(child.status.success(), "{}", String::from_utf8_lossy(&child.stderr));
    }
    let store = small(1).build().unwrap();
    let blob = put(&store.blobs("spilled").unwrap(), 0, &noise(1, 8 * MIB)).unwrap();
    assert!(read(&blob).unwrap() == noise(1, 8 * MIB));
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap();
    let mut open_files = descriptors.filter_map(|entry| entry.unwrap().path().read_link().ok());
    assert!(!open_files.any(|file| file.starts_with("/dev/shm")));
    assert_eq!(store.warnings(), [""; 0]);
    assert!(!forebay::default_spill_dir().unwrap().starts_with("/dev/shm"));
}

#[test]
fn a_spill_file_reports_its_disk_as_df_does() {
    let folder = env!("CARGO_TARGET_TMPDIR");
    let file = TempSpillFile::new_in(folder).unwrap();
    let space = file.disk_space().unwrap();
    let df = std::process::Command::new("df").args(["-Pk", folder]).output().unwrap().stdout;
    let df = String::from_utf8(df).unwrap();
    let total_kib = df.lines().nth(1).unwrap().split_whitespace().nth(1).unwrap();
    assert_eq!(space.total_bytes.div_ceil(1024).to_string(), total_kib);
    assert!(0 < space.free_bytes && space.free_bytes < space.total_bytes, "{space:?}");

    // Direct I/O needs aligned bytes, which a chunk has.
    let chunk = small(0).build().unwrap().account().chunk_from(&noise(0, MIB)).unwrap();
    std::os::unix::fs::FileExt::write_all_at(file.as_file(), &chunk.pin().unwrap(), 8 << 20)
        .unwrap();
    assert!((1 << 20..2 << 20).contains(&file.disk_space().unwrap().file_bytes));
}
