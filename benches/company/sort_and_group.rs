//! The resident size and the address space of sorters and groupers.

use forebay::buffer::{RecordGrouper, RecordSorter};
use forebay::{Account, KIB, MIB, Store};
use std::hint::black_box;
use std::sync::{Barrier, Mutex};

pub const BUDGET: usize = 64 * MIB;
const THREADS: usize = 8;
const TURNS_FOR_EACH_THREAD: usize = 3;
/// With their keys, these rows take several times the budget.
const ROWS: u64 = 4_000_000;
/// A thread keeps one small allocation of its own for this many rows.
const ROWS_FOR_EACH_ALLOCATION: u64 = 20_000;

/// A figure from `/proc/self/status`, in MiB.
fn status_mib(name: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().next().unwrap().parse::<f64>().unwrap() / KIB as f64
}

/// Distinct numbers give distinct keys, in no order.
fn key(number: u64) -> [u8; 32] {
    bytemuck::cast([number.wrapping_mul(0x9e37_79b9_7f4a_7c15); 4])
}

fn group(account: &Account, at_each_row: &mut dyn FnMut(u64)) {
    let add = |count: &mut u64, later| *count += later;
    let mut grouper = RecordGrouper::builder(account, add).records().unwrap();
    // Each key comes twice running, so that the table is worth growing.
    for row in 0..ROWS {
        grouper.push(&key(row / 2), |count| *count += 1).unwrap();
        at_each_row(row);
    }
    let mut groups = grouper.finish().unwrap();
    let mut rows = 0;
    while let Some((_, count)) = groups.next_group().unwrap() {
        rows += count;
    }
    assert_eq!(rows, ROWS);
}

fn sort(account: &Account, at_each_row: &mut dyn FnMut(u64)) {
    let mut sorter = RecordSorter::new(account).unwrap();
    for row in 0..ROWS {
        sorter.push(&key(row), &row.to_le_bytes()).unwrap();
        at_each_row(row);
    }
    let mut sorted = sorter.finish().unwrap();
    let mut rows = 0;
    while sorted.next_record().unwrap().is_some() {
        rows += 1;
    }
    assert_eq!(rows, ROWS);
}

/// Has eight threads do `job` in turn, which calls its second argument with the number of each row.
pub fn take_turns(name: &str, job: impl Fn(&Account, &mut dyn FnMut(u64)) + Sync) {
    let start = status_mib("VmRSS:");
    let store = Store::builder().memory(BUDGET).build().unwrap();
    let turn = Mutex::new(());
    let round_done = Barrier::new(THREADS);
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                let mut own_allocations = Vec::new();
                for _ in 0..TURNS_FOR_EACH_THREAD {
                    let my_turn = turn.lock().unwrap();
                    job(store.account(), &mut |row| {
                        if row % ROWS_FOR_EACH_ALLOCATION == 0 {
                            own_allocations.push(black_box(vec![1_u8; 200]));
                        }
                    });
                    drop(my_turn);
                    round_done.wait();
                }
            });
        }
    });
    let resident = status_mib("VmHWM:") - start;
    let target = 1.1 * (BUDGET / MIB) as f64 + 8.0;
    println!("eight threads take turns at {name}: {resident:.1} MiB resident, target {target:.1}");
}

pub fn threads_take_turns_at_grouping() {
    take_turns("a grouping", group);
}

pub fn threads_take_turns_at_sorting() {
    take_turns("a sort", sort);
}

pub fn sorter_address_space() {
    let start = status_mib("VmSize:");
    // With no threads, no thread's stack or malloc arena is counted.
    let store = Store::builder().memory(BUDGET).threads(0).build().unwrap();
    sort(store.account(), &mut |_| {});
    let mapped = status_mib("VmPeak:") - start;
    println!("a sort in {} MiB: {mapped:.0} MiB of address space at most", BUDGET / MIB);
}
