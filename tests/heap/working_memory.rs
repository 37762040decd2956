//! The resident size and the address space of buffers, as the system sees them.

use crate::support::group_states::{Rows, builder};
use crate::support::{alone, noise};
use crate::system::{IS_PORTABLE, proc_figure, resident};
use forebay::buffer::{HashJoin, Hashed, RecordGrouper, RecordSorter, Records, Shuffle, queue};
use forebay::{Account, KIB, MIB, Store};
use std::hint::black_box;
use std::sync::{Barrier, Mutex};

fn address_space() -> usize {
    proc_figure("/proc/self/status", "VmSize:")
}

/// Groups `bytes` of distinct keys, and calls `now_and_then` throughout.
fn group(account: &Account, bytes: usize, now_and_then: &mut dyn FnMut()) {
    let add = |count: &mut u64, later| *count += later;
    let mut grouper = RecordGrouper::builder(account, add).compress(false).records().unwrap();
    let mut key = noise(0, KIB);
    for number in 0..bytes / KIB {
        key[..8].copy_from_slice(&(number as u64).to_le_bytes());
        grouper.push(&key, |count| *count += 1).unwrap();
        if number % 256 == 0 {
            now_and_then();
        }
    }
    let mut groups = grouper.finish().unwrap();
    for number in 0..bytes / KIB {
        assert_eq!(groups.next_group().unwrap().unwrap().1, 1);
        if number % 256 == 0 {
            now_and_then();
        }
    }
}

/// Sorts `bytes` of records, and calls `now_and_then` throughout.
fn sort(account: &Account, bytes: usize, now_and_then: &mut dyn FnMut()) {
    let mut sorter = RecordSorter::new(account).unwrap();
    let value = noise(0, 4 * KIB);
    let rows = bytes / value.len();
    for number in (0..rows).rev() {
        sorter.push(&number.to_be_bytes(), &value).unwrap();
        if number % 64 == 0 {
            now_and_then();
        }
    }
    let mut sorted = sorter.finish().unwrap();
    for number in 0..rows {
        assert_eq!(sorted.next_record().unwrap().unwrap().0, number.to_be_bytes());
        if number % 64 == 0 {
            now_and_then();
        }
    }
}

/// Groups `bytes` of states that own heap.
fn group_lists(account: &Account, bytes: usize, now_and_then: &mut dyn FnMut()) {
    let mut grouper = builder::<Rows>(account).compress(false).records().unwrap();
    for number in 0..bytes / (4 * KIB) {
        grouper.push(&number.to_le_bytes(), |rows| rows.0 = vec![1; KIB]).unwrap();
        if number % 64 == 0 {
            now_and_then();
        }
    }
    let mut groups = grouper.finish().unwrap();
    while groups.next_group().unwrap().is_some() {}
}

/// Calls `push` with batches and their hashes, all distinct, until it has had `bytes`.
fn push_batches(
    bytes: usize,
    now_and_then: &mut dyn FnMut(),
    mut push: impl FnMut(&Records, &[u64]),
) -> usize {
    const BATCH_ROWS: usize = 256;
    let batch: Records = (0..BATCH_ROWS).map(|row| noise(row, KIB)).collect();
    let batches = bytes / KIB / BATCH_ROWS;
    for first in (0..).step_by(BATCH_ROWS).take(batches) {
        push(&batch, &Vec::from_iter((first..).take(BATCH_ROWS)));
        now_and_then();
    }
    batches * BATCH_ROWS
}

fn shuffle(account: &Account, bytes: usize, now_and_then: &mut dyn FnMut()) {
    let mut shuffle = Shuffle::new(account, (), 200).unwrap();
    let mut rows =
        push_batches(bytes, now_and_then, |batch, hashes| shuffle.push(batch, hashes).unwrap());
    for partition in 0..200 {
        while let Some(popped) = shuffle.pop(partition).unwrap() {
            rows -= popped.batch.len();
        }
        if partition % 8 == 0 {
            now_and_then();
        }
    }
    assert_eq!(rows, 0);
}

/// Each table is on the heap: its build rows, and one large allocation for an index.
fn join(account: &Account, bytes: usize, now_and_then: &mut dyn FnMut()) {
    const INDEX_ROW_BYTES: usize = 256;
    let mut join = HashJoin::new(account, (), (), INDEX_ROW_BYTES).unwrap();
    let table = |blocks: Vec<Hashed<Records>>| {
        let rows: usize = blocks.iter().map(|block| block.hashes.len()).sum();
        Ok((blocks, vec![1_u8; rows * INDEX_ROW_BYTES]))
    };
    let mut rows =
        push_batches(bytes, now_and_then, |batch, hashes| join.push_build(batch, hashes).unwrap());
    let hashes = Vec::from_iter(0..rows as u64);
    join.push_probe(&hashes.iter().map(|_| "").collect(), &hashes).unwrap();
    for _ in 0..2 {
        while let Some(probe) = join.next_probe(table).unwrap() {
            rows -= probe.rows.hashes.len();
            now_and_then();
        }
        join.finish().unwrap();
    }
    assert_eq!(rows, 0);
}

fn pass_through_a_queue(account: &Account, bytes: usize, now_and_then: &mut dyn FnMut()) {
    let (mut writer, reader) = queue(account, ()).unwrap();
    let rows = push_batches(bytes, now_and_then, |batch, _| writer.push(batch).unwrap());
    writer.finish().unwrap();
    let batches = reader.inspect(|_| now_and_then());
    assert_eq!(batches.map(|batch| batch.unwrap().len()).sum::<usize>(), rows);
}

/// Has eight threads do `job` one after another, on more than their shared budget. All of them live
/// to the end, and keep small allocations that stop the allocator from trimming their arenas.
fn take_turns(job: fn(&Account, usize, &mut dyn FnMut())) {
    const THREADS: usize = 8;
    const BUDGET: usize = 16 * MIB;
    let start = resident();
    let store = Store::builder().memory(BUDGET).build().unwrap();
    let peak = Mutex::new(0);
    let all_done = Barrier::new(THREADS);
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                let mut own_allocations = Vec::new();
                // A failure poisons the lock, and must not leave the other threads at the barrier.
                let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                    let mut peak = peak.lock().unwrap();
                    job(store.account(), BUDGET + BUDGET / 8, &mut || {
                        own_allocations.push(black_box(vec![1_u8; 2000]));
                        *peak = resident().max(*peak);
                    });
                }));
                all_done.wait();
                outcome.unwrap();
            });
        }
    });
    let grown = peak.into_inner().unwrap() - start;
    assert!(grown <= BUDGET + BUDGET / 10 + 8 * MIB, "{} KiB", grown / KIB);
}

/// For jobs whose states or tables are the caller's own types, and so on the heap. glibc keeps what they free
/// until it is trimmed, and the portable path has no call for that.
fn take_turns_on_the_heap(job: fn(&Account, usize, &mut dyn FnMut())) {
    if !IS_PORTABLE {
        take_turns(job);
    }
}

#[test]
fn threads_that_take_turns_at_grouping_stay_within_their_budget() {
    alone(|| take_turns(group));
}

#[test]
fn threads_that_take_turns_at_sorting_stay_within_their_budget() {
    alone(|| take_turns(sort));
}

#[test]
fn threads_that_take_turns_at_grouping_lists_stay_within_their_budget() {
    alone(|| take_turns_on_the_heap(group_lists));
}

#[test]
fn threads_that_take_turns_at_shuffling_stay_within_their_budget() {
    alone(|| take_turns(shuffle));
}

#[test]
fn threads_that_take_turns_at_joining_stay_within_their_budget() {
    alone(|| take_turns_on_the_heap(join));
}

#[test]
fn threads_that_take_turns_at_a_queue_stay_within_their_budget() {
    alone(|| take_turns(pass_through_a_queue));
}

#[test]
fn small_sorts_under_a_large_limit_take_little_address_space() {
    alone(|| {
        let store = Store::builder().memory(8192 * MIB).threads(0).build().unwrap();
        let start = address_space();
        let sorters = [(); 8].map(|()| {
            let mut sorter = RecordSorter::new(store.account()).unwrap();
            (0..1000).for_each(|_| sorter.push(b"key", &[0; KIB]).unwrap());
            sorter
        });
        assert!(address_space() < start + sorters.len() * 3 * MIB);
    });
}

#[test]
fn a_sort_and_a_grouping_spill_in_an_address_space_of_four_times_their_limit() {
    alone(|| {
        const LIMIT: usize = 8 * MIB;
        let lowered = std::process::Command::new("prlimit")
            .arg(format!("--pid={}", std::process::id()))
            .arg(format!("--as={}", address_space() + 4 * LIMIT))
            .status();
        assert!(lowered.unwrap().success());
        let store = Store::builder().memory(LIMIT).threads(0).build().unwrap();
        sort(store.account(), 5 * LIMIT, &mut || {});
        group(store.account(), 2 * LIMIT, &mut || {});
    });
}
