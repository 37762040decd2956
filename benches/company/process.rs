//! The process limit, against the peak resident size that Linux reports.

#[path = "../../tests/support/container.rs"]
mod container;

use forebay::{Chunk, KIB, MIB, Store};
use std::time::{Duration, Instant};

const LIMIT: usize = 512 * MIB;
const CHUNK: usize = 256 * KIB;

/// The peak of the whole process in MiB. It includes mapped files, which the limit does not count.
fn peak_resident_mib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let figure = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    figure.split_whitespace().next().unwrap().parse::<usize>().unwrap() / KIB
}

fn fill(store: &Store, bytes: usize) -> Vec<Chunk> {
    let source = vec![7; CHUNK];
    (0..bytes / CHUNK).map(|_| store.account().chunk_from(&source).unwrap()).collect()
}

/// Calls `step` 350 times, a hundred times a second.
fn paced(mut step: impl FnMut()) {
    let start = Instant::now();
    for count in 1..=350 {
        step();
        let due = start + Duration::from_millis(10 * count);
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
    }
}

/// The host's heap goes from nothing to 350 MiB and back at 100 MiB a second, beside a full cache.
pub fn host_heap_comes_and_goes() {
    const BLOCK: usize = 32 * KIB;
    let store = Store::builder().process_limit(LIMIT).build().unwrap();
    let chunks = fill(&store, 2 * LIMIT);
    let cached_mib = || store.stats().used / MIB;
    let before = cached_mib();

    // Small blocks, freed oldest first, are what glibc is slowest to give back.
    let mut heap = std::collections::VecDeque::new();
    paced(|| heap.extend((0..MIB / BLOCK).map(|_| std::hint::black_box(vec![1u8; BLOCK]))));
    let least = cached_mib();
    paced(|| drop(heap.drain(..MIB / BLOCK)));
    for chunk in chunks.iter().chain(&chunks) {
        assert_eq!(chunk.pin().unwrap()[CHUNK - 1], 7);
    }
    println!(
        "host heap under a process limit of 512 MiB: peak {} MiB; the cache held {before}, then \
         {least}, then {} MiB",
        peak_resident_mib(),
        cached_mib()
    );
}

/// Two stores that may each take 60% are filled at once.
///
/// A store with no stated budget would fill this whole machine. So the process limit stands in for
/// the container, which differs only in the file that is read.
pub fn two_stores_in_one_container() {
    let settings = || Store::builder().memory(LIMIT / 10 * 6).process_limit(LIMIT);
    let stores = [settings().build().unwrap(), settings().build().unwrap()];
    let _chunks = std::thread::scope(|scope| {
        let fills = stores.each_ref().map(|store| scope.spawn(move || fill(store, 2 * LIMIT)));
        fills.map(|thread| thread.join().unwrap())
    });
    let [first, second] = stores.each_ref().map(|store| store.stats().used / MIB);
    println!(
        "two stores of 60% each, with a process limit of 512 MiB for the container: peak {} MiB; \
         they hold {first} and {second} MiB",
        peak_resident_mib()
    );
}

/// Two processes, each with a store that has no stated budget, are filled at once in a made-up cgroup.
pub fn two_processes_in_one_container() {
    if let Some(root) = container::root_of_this_child() {
        return container::fill_a_store(&root, 2 * LIMIT);
    }
    // The children inherit the scenario's name, and so come here too.
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    let (peak, sizes) = container::Container::new(LIMIT).run_two(&mut command);
    let [first, second] = sizes.map(|bytes| bytes / MIB);
    println!(
        "two processes with no stated budget in a container of 512 MiB: peak {} MiB; they hold \
         {first} and {second} MiB",
        peak / MIB
    );
}
