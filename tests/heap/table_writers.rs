//! The resident size of table writers, as the system sees it.

use crate::support::alone;
use crate::support::shapes::{integers, messages};
use crate::system::{proc_figure, resident};
use arrow_array::RecordBatch;
use forebay::{KIB, MIB, Store};
use std::hint::black_box;
use std::sync::{Barrier, Mutex};

/// Has eight threads each write `batch` so many times in each of two turns, beside a full cache. They keep
/// their writers open in between, and small allocations that stop the allocator from trimming their arenas.
fn take_turns(batch: RecordBatch, times: usize) {
    const THREADS: usize = 8;
    const BUDGET: usize = 32 * MIB;
    let start = resident();
    let store = Store::builder().memory(BUDGET).build().unwrap();
    let table = store.unnamed_dataset().table(batch.schema()).unwrap();
    let filler = vec![7; 256 * KIB];
    let fill_cache = || {
        let chunks =
            (0..BUDGET / filler.len()).map(|_| store.account().chunk_from(&filler).unwrap());
        black_box(Vec::from_iter(chunks));
    };
    let turn = Mutex::new(());
    let round_done = Barrier::new(THREADS);
    let write = |index| {
        let mut own_allocations = Vec::new();
        let mut writer = table.writer(index).unwrap();
        let mut write_some = || {
            own_allocations.push(black_box(vec![1_u8; 2000]));
            writer.write(&batch)
        };
        // An error is kept for later, so as not to leave the other threads at the barrier.
        let my_turn = turn.lock();
        let first = (0..times).try_for_each(|_| write_some());
        fill_cache();
        drop(my_turn);
        round_done.wait();
        let my_turn = turn.lock();
        let second = (0..times).try_for_each(|_| write_some()).and_then(|()| writer.finish());
        fill_cache();
        drop(my_turn);
        round_done.wait();
        first.and(second).unwrap();
    };
    std::thread::scope(|scope| {
        (0..THREADS).for_each(|index| _ = scope.spawn(move || write(index)))
    });
    // The peak includes the program's code, which is large in a debug build.
    let status = |name| proc_figure("/proc/self/status", name);
    let grown = status("VmHWM:") - status("RssFile:") - start;
    assert!(grown <= BUDGET + BUDGET / 10 + 8 * MIB, "{} KiB", grown / KIB);
}

#[test]
fn threads_that_take_turns_at_writing_numbers_stay_within_their_budget() {
    alone(|| take_turns(integers(1, 8, 4000, 1, 5000), 6));
}

#[test]
fn threads_that_take_turns_at_writing_text_stay_within_their_budget() {
    alone(|| take_turns(messages(1, 1500, 400), 3));
}

#[test]
fn threads_that_take_turns_at_writing_wide_rows_stay_within_their_budget() {
    alone(|| take_turns(integers(1, 600, 500, 100, 5000), 1));
}
