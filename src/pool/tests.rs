//! What the pool's own paths cost in locks, and what they leave behind.
//!
//! A count is of every mutex that the calling thread takes, whichever it is.

mod costs;

use super::*;
use crate::account::Account;
use crate::spill::{Disk, FileOrigin, SpillTarget};
use crate::sync::{blocking, count_locks};
use crate::{KIB, MIB, Store};
use futures_lite::future::{block_on, poll_once};
use std::sync::Arc;
use std::time::Duration;

const CHUNK: usize = 64 * KIB;

/// A store whose thread is accepted and never run, so that nothing else changes it.
fn quiet_store() -> (Store, impl Sized) {
    let (sender, bodies) = std::sync::mpsc::channel();
    let store = Store::builder().memory(8 * MIB).threads(1).spawn_with(move |body| {
        sender.send(body).unwrap();
        Ok(())
    });
    (store.build().unwrap(), bodies)
}

/// Twice the budget in chunks, of which those in memory fill it and all have their disk copies.
fn fill_cache(account: &Account, len: impl Fn(usize) -> usize) -> Vec<Chunk> {
    let chunks = Vec::from_iter((0..256).map(|n| account.chunk_from(&vec![1; len(n)]).unwrap()));
    account.spill().unwrap();
    chunks.iter().for_each(|chunk| drop(chunk.pin().unwrap()));
    assert!(account.used() > 7 * MIB && !chunks.iter().all(Chunk::is_resident));
    chunks
}

#[test]
fn a_chunks_life_takes_three_locks() {
    let (store, _thread) = quiet_store();
    let query = store.account().child("query").limit(4 * MIB).open().unwrap();
    let live = |len| query.chunk_from(&vec![7; len]).unwrap().pin().map(drop).unwrap();
    for len in [100, CHUNK] {
        assert_eq!(count_locks(|| live(len)).1, 3, "{len} bytes in an empty store");
    }

    let _cache = fill_cache(store.account(), |_| CHUNK);
    for len in [100, CHUNK] {
        assert_eq!(count_locks(|| live(len)).1, 3, "{len} bytes in a full store");
    }
}

#[test]
fn a_miss_on_a_full_cache_takes_at_most_three_locks() {
    // Chunks of mixed sizes leave pages that fit no newcomer, and returning those takes the third.
    for (spread, most) in [(0, 2), (4 * KIB, 3)] {
        let (store, _thread) = quiet_store();
        let cache = fill_cache(store.account(), |n| CHUNK + spread * (n % 7));
        let spilled = cache.iter().filter(|chunk| !chunk.is_resident());
        let locks = Vec::from_iter(spilled.map(|it| count_locks(|| drop(it.pin().unwrap())).1));
        assert!(locks.len() > 100);
        assert_eq!(locks.into_iter().max(), Some(most));
    }
}

#[test]
fn a_reservation_on_a_full_cache_takes_no_lock_between_misses() {
    let (store, _thread) = quiet_store();
    let cache = fill_cache(store.account(), |_| CHUNK);
    let mut reservation = store.account().reserve(4 * KIB).unwrap();
    reservation.try_grow(16 * KIB).unwrap();
    reservation.shrink(16 * KIB);
    for chunk in &cache {
        drop(chunk.pin().unwrap());
        let grow_and_shrink = || {
            reservation.try_grow(16 * KIB).unwrap();
            reservation.shrink(16 * KIB);
        };
        assert_eq!(count_locks(grow_and_shrink).1, 0);
    }
}

#[test]
fn a_loop_that_misses_several_chunks_at_once_still_keeps_part_of_itself() {
    let (store, _thread) = quiet_store();
    let cache = fill_cache(store.account(), |_| CHUNK);
    let _window = store.account().open_read_ahead_window(4 * CHUNK);
    let pass = || {
        let read_before = store.stats().disk_bytes_read;
        for columns in cache.chunks(4) {
            blocking(|wait| Fetch::new(columns).pins(Terms::default(), wait)).unwrap();
        }
        (store.stats().disk_bytes_read - read_before) as usize
    };
    let [.., settled] = [(); 4].map(|()| pass());
    // The loop is twice the budget, so no policy reads less than half of it.
    assert!(settled < cache.len() * CHUNK * 6 / 10, "a pass reads {settled} bytes");
}

#[test]
fn a_dropped_future_leaves_no_waiter_timer_job_or_watched_pin() {
    let file = crate::TempSpillFile::new_in(std::env::temp_dir()).unwrap();
    let target = SpillTarget {
        file: Box::new(file),
        label: "a file".into(),
        origin: FileOrigin::Caller,
        folder: None,
    };
    let jobs = Arc::new(JobQueue::default());
    let pool =
        Pool::new(MIB, Default::default(), Some(Disk::new(vec![target], None)), Some(jobs.clone()));
    let _unrun_thread = pool.worker_bodies(1);
    let account = Account::root(&pool);
    let chunk = account.chunk_from(&vec![1; 600 * KIB]).unwrap();
    let queued_before = jobs.len();

    for pin in [None, Some(chunk.pin().unwrap())].into_iter().rev() {
        let mut reservation = account.reserve(0).unwrap();
        let mut future = Box::pin(reservation.grow_async(600 * KIB, Duration::from_secs(600)));
        assert!(block_on(poll_once(&mut future)).is_none());
        match pin {
            Some(_) => assert!(chunk.0.state.are_pins_watched()),
            None => assert_eq!(jobs.len(), queued_before + 1),
        }
        drop(future);
        assert_eq!(jobs.len(), queued_before);
        pool.recount();
    }
    // The timer's thread ends too. If it did not, this would last until the futures' deadline.
    while pool.lock().is_timer_running {
        std::thread::yield_now();
    }
}

#[test]
fn a_deep_tree_of_accounts_drops_without_recursion() {
    let (store, _thread) = quiet_store();
    let open_below = |parent: Account, _| parent.child("").open().unwrap();
    drop((0..200_000).fold(store.account().clone(), open_below));
    assert_eq!(store.account().usage().accounts().len(), 1);
}

#[test]
fn an_accounts_limit_follows_its_path_and_is_read_with_no_lock() {
    let (store, _thread) = quiet_store();
    let query = store.account().child("query").open().unwrap();
    let task = query.child("task").limit(6 * MIB).open().unwrap();
    let handle = task.with_eviction_action(EvictionAction::StayInMemory);
    assert_eq!(count_locks(|| handle.limit()), (6 * MIB, 0));
    for (account, limit) in [(&query, 5 * MIB), (store.account(), 4 * MIB), (&task, 3 * MIB)] {
        account.set_limit(limit);
        assert_eq!(handle.limit(), limit);
    }
}

#[test]
fn small_records_are_pushed_with_one_lock_for_each_kib() {
    let (store, _thread) = quiet_store();
    let mut writer = store.unnamed_dataset().pods::<u64>().unwrap().writer(0).unwrap();
    let records = (2 * MIB / size_of::<u64>()) as u64;
    let ((), locks) = count_locks(|| (0..records).for_each(|it| writer.push(&it).unwrap()));
    // A few more open, grow and seal the chunks.
    assert!(locks < 2 * KIB + 300, "{locks}");
}
