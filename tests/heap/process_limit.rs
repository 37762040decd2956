//! The process limit, against the size that the kernel reports. Each test has a process of its own.
//!
//! The logic is tested on made-up readings, in `src/store/tests.rs`.

use crate::support::container::{self, Container};
use crate::support::{alone, child_command, eventually, noise, put, read};
use crate::system::{IS_PORTABLE, resident};
use forebay::{KIB, MIB, Store};

const LIMIT: usize = 96 * MIB;

/// Heap that is resident, in blocks so small that glibc does not map each by itself.
fn host_heap(bytes: usize) -> Vec<Vec<u8>> {
    (0..bytes / (32 * KIB)).map(|_| vec![1; 32 * KIB]).collect()
}

#[test]
fn the_process_stays_within_its_limit_while_the_hosts_heap_comes_and_goes() {
    alone(|| {
        let store = Store::builder().process_limit(LIMIT).build().unwrap();
        let source = noise(0, 256 * KIB);
        let chunks = Vec::from_iter((0..440).map(|_| store.account().chunk_from(&source).unwrap()));
        assert!(resident() <= LIMIT && store.stats().used > 70 * MIB);

        let mut heap = Vec::new();
        for _ in 0..15 {
            heap.extend(host_heap(4 * MIB));
            assert!(resident() <= LIMIT);
            // The host waits for the store, since a test must not depend on the disk's speed.
            eventually("the store makes way", || resident() <= LIMIT - 8 * MIB);
        }
        assert!(store.snapshot().stats.outside >= 56 * MIB && store.stats().used < 32 * MIB);

        // The blocks that stay keep glibc from giving the rest back unasked.
        let _kept = Vec::from_iter(heap.into_iter().rev().step_by(100));
        if IS_PORTABLE || cfg!(not(target_env = "gnu")) {
            return;
        }
        eventually("the freed heap is given back", || store.stats().outside < 12 * MIB);
        assert!(chunks.iter().all(|chunk| *chunk.pin().unwrap() == source));
        assert!(resident() <= LIMIT && store.stats().used > 70 * MIB);
    });
}

#[test]
fn two_stores_that_fill_on_two_threads_share_one_limit() {
    alone(|| {
        let settings = || Store::builder().memory(LIMIT / 10 * 6).process_limit(LIMIT);
        let stores = [settings().build().unwrap(), settings().threads(0).build().unwrap()];
        let source = noise(0, 256 * KIB);
        let fill = |store: &Store| {
            let chunks = (0..280).map(|_| store.account().chunk_from(&source).unwrap());
            Vec::from_iter(chunks.inspect(|_| assert!(resident() <= LIMIT)))
        };
        std::thread::scope(|scope| {
            let other = scope.spawn(|| fill(&stores[0]));
            let _chunks = (fill(&stores[1]), other.join().unwrap());
            assert!(resident() > LIMIT / 2);
        });
    });
}

#[test]
fn a_host_that_is_already_over_the_limit_leaves_the_store_its_floor() {
    alone(|| {
        let _heap = host_heap(48 * MIB);
        let store = Store::builder().process_limit(32 * MIB).build().unwrap();
        let bytes = noise(1, 16 * MIB);
        let blob = put(&store.blobs("larger than the floor").unwrap(), 0, &bytes).unwrap();
        assert!(read(&blob).unwrap() == bytes);
        let stats = store.stats();
        assert!(stats.outside > 32 * MIB && stats.peak <= stats.limit / 5, "{stats:?}");
    });
}

#[test]
fn two_processes_with_no_stated_budget_stay_within_their_container() {
    if let Some(root) = container::root_of_this_child() {
        return container::fill_a_store(&root, LIMIT);
    }
    let (peak, sizes) = Container::new(LIMIT).run_two(&mut child_command());
    assert!(peak <= LIMIT, "{peak} bytes at the peak");
    assert!(sizes.iter().sum::<usize>() > LIMIT / 4 * 3, "the room is used: {sizes:?}");
}

#[test]
fn heap_that_is_reserved_afterwards_counts_once_but_another_stores_memory_is_no_such_heap() {
    alone(|| {
        let container = Container::new(LIMIT);
        let store = || Store::builder().system_root(container.root()).threads(0).build().unwrap();
        let reserve = |store: &Store| {
            container.set_usage(resident());
            store.enforce_process_limit();
            assert!(store.account().limit() < 50 * MIB);
            store.account().reserve(50 * MIB).map(drop)
        };
        let (first, second) = (store(), store());
        let source = noise(0, MIB);
        let chunks = Vec::from_iter((0..54).map(|_| first.account().chunk_from(&source).unwrap()));
        assert_eq!(reserve(&second).unwrap_err().kind(), forebay::ErrorKind::OutOfMemory);

        drop((chunks, first));
        let _heap = host_heap(50 * MIB);
        reserve(&second).unwrap();
    });
}
