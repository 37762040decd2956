//! Datasets whose index is larger than the budget.

mod faults;
#[cfg(feature = "arrow")]
mod tables;

use crate::support::{assert_nothing_held, noise, put, read, run_together, small};
use forebay::{BlobWriter, Blobs, ErrorKind, KIB, MIB, MIN_MEMORY, Store};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};

/// Their index would take over twice the smallest budget.
const PARTITIONS: usize = 10_000;

fn bytes_of(index: usize) -> Vec<u8> {
    noise(index, 100 + index % 50)
}

fn many_partitions(store: &Store) -> Blobs {
    let blobs = store.blobs("many").unwrap();
    (0..PARTITIONS).for_each(|index| drop(put(&blobs, index, &bytes_of(index)).unwrap()));
    blobs
}

#[track_caller]
fn assert_readable(blobs: &Blobs, index: usize) {
    assert!(read(&blobs.partition(index).unwrap()).unwrap() == bytes_of(index), "{index}");
}

#[test]
fn small_partitions_are_not_limited_by_their_metadata() {
    let store = small(1).build().unwrap();
    let blobs = many_partitions(&store);
    let total_bytes: usize = (0..PARTITIONS).map(|index| bytes_of(index).len()).sum();

    let read_before = store.stats().disk_bytes_read;
    let health = blobs.health();
    assert_eq!((health.summary.partitions, health.summary.segments), (PARTITIONS, PARTITIONS));
    assert_eq!(
        (health.summary.live_rows, blobs.size().rows),
        (total_bytes as u64, total_bytes as u64)
    );
    assert_eq!(health.resident_bytes + health.spilled_bytes, total_bytes as u64);
    assert_eq!(store.stats().disk_bytes_read, read_before, "a report has read the disk");

    let mut random = fastrand::Rng::with_seed(1);
    (0..500).for_each(|_| assert_readable(&blobs, random.usize(..PARTITIONS)));
    assert!(blobs.contains(17) && !blobs.contains(PARTITIONS));
    blobs.free();
    assert_nothing_held(&store);
}

#[test]
fn a_list_of_all_partitions_is_readable_even_after_they_are_replaced_or_freed() {
    let store = small(0).build().unwrap();
    let blobs = many_partitions(&store);
    let listed = blobs.partitions();
    put(&blobs, 5, b"newer").unwrap();
    assert!(blobs.free_partition(6) && !blobs.free_partition(6));
    assert_eq!(listed[7].ticket(), blobs.partition(7).unwrap().ticket());
    blobs.free();

    assert_eq!(listed.len(), PARTITIONS);
    for (index, blob) in listed.into_iter().enumerate() {
        assert!(blob.index() == index && read(&blob).unwrap() == bytes_of(index), "{index}");
    }
    assert_nothing_held(&store);
}

fn droppable(store: &Store, rebuilds: &Arc<AtomicUsize>) -> Blobs {
    let rebuilds = rebuilds.clone();
    let rebuild = move |index, writer: &mut BlobWriter| {
        rebuilds.fetch_add(1, Relaxed);
        writer.extend_from_slice(&bytes_of(index))
    };
    store.dataset("droppable").droppable(1, rebuild).blobs().unwrap()
}

#[test]
fn a_droppable_dataset_takes_new_partitions_without_end() {
    let store = small(1).build().unwrap();
    let rebuilds = Arc::default();
    let blobs = droppable(&store, &rebuilds);
    let first = put(&blobs, 0, &bytes_of(0)).unwrap().ticket();
    (1..3 * PARTITIONS).for_each(|index| drop(put(&blobs, index, &bytes_of(index)).unwrap()));

    assert_eq!(store.resolve(&first).unwrap().ticket(), first);
    (0..3 * PARTITIONS).step_by(101).for_each(|index| assert_readable(&blobs, index));
    assert!(rebuilds.load(Relaxed) > 200);
    blobs.free();
    assert_nothing_held(&store);
}

#[test]
fn an_index_that_cannot_spill_leaves_room_to_read() {
    let store = small(0).disk_quota(0).build().unwrap();
    let blobs = droppable(&store, &Arc::default());
    let refusal =
        (0..).find_map(|index| Some((index, put(&blobs, index, &bytes_of(index)).err()?)));
    let (accepted, error) = refusal.unwrap();
    assert!(matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::DiskFull), "{error}");
    assert!(accepted > 5000, "{accepted}");
    (0..accepted).step_by(7).for_each(|index| assert_readable(&blobs, index));
}

#[test]
fn a_full_quota_leaves_every_accepted_partition_readable_and_freeable() {
    let store = small(0).disk_quota(40 * MIB as u64).build().unwrap();
    let blobs = store.blobs("many").unwrap();
    let refusal =
        (0..).find_map(|index| Some((index, put(&blobs, index, &bytes_of(index)).err()?)));
    let (accepted, error) = refusal.unwrap();
    assert_eq!(error.kind(), ErrorKind::DiskFull, "{error}");
    assert!(accepted > 8000, "{accepted}");

    (0..accepted).for_each(|index| assert_readable(&blobs, index));
    (0..accepted / 2).for_each(|index| assert!(blobs.free_partition(index * 2)));
    put(&blobs, 0, &bytes_of(0)).unwrap();
    blobs.free();
    assert_nothing_held(&store);
}

#[test]
fn a_reservation_can_have_the_memory_of_an_index() {
    let wanted = MIN_MEMORY - 256 * KIB;
    for is_async in [false, true] {
        let store = small(1).build().unwrap();
        let blobs = many_partitions(&store);
        assert!(blobs.summary().metadata_bytes > 512 * KIB as u64);
        let mut reservation = store.account().reserve(0).unwrap();
        if is_async {
            let deadline = std::time::Duration::from_secs(60);
            futures_lite::future::block_on(reservation.grow_async(wanted, deadline)).unwrap();
        } else {
            reservation.try_grow(wanted).unwrap();
        }
        drop(reservation);
        (0..PARTITIONS).step_by(97).for_each(|index| assert_readable(&blobs, index));
    }
}

#[test]
fn an_index_stays_within_its_own_accounts_limit() {
    let store = Store::builder().memory(64 * MIB).threads(0).build().unwrap();
    let account = store.account().child("small").limit(2 * MIB).open().unwrap();
    let blobs = store.dataset("many").account(&account).blobs().unwrap();
    (0..5000).for_each(|index| drop(put(&blobs, index, &bytes_of(index)).unwrap()));
    (0..5000).step_by(13).for_each(|index| assert_readable(&blobs, index));
    assert!(store.stats().peak <= 3 * MIB);
}

#[test]
fn threads_that_write_read_and_free_lose_no_partition() {
    const THREADS: usize = 4;
    let store = small(1).build().unwrap();
    let blobs = store.blobs("many").unwrap();
    run_together((0..THREADS).map(|thread| {
        let blobs = blobs.clone();
        move || {
            let mut random = fastrand::Rng::with_seed(thread as u64);
            for round in 0..PARTITIONS / THREADS {
                let own = |round| round * THREADS + thread;
                put(&blobs, own(round), &bytes_of(own(round))).unwrap();
                if round % 8 == 0 {
                    let earlier = own(random.usize(..=round));
                    assert_readable(&blobs, earlier);
                    assert!(blobs.free_partition(earlier));
                    let compute =
                        |writer: &mut BlobWriter| writer.extend_from_slice(&bytes_of(earlier));
                    blobs.get_or_compute(earlier, compute).unwrap();
                    blobs.summary();
                }
            }
        }
    }));
    assert_eq!(blobs.summary().partitions, PARTITIONS);
    (0..PARTITIONS).for_each(|index| assert_readable(&blobs, index));
    blobs.free();
    assert_nothing_held(&store);
}

#[test]
fn a_waiter_gets_the_memory_of_an_index_once_its_handles_are_dropped() {
    let store = small(0).build().unwrap();
    let blobs = store.blobs("held").unwrap();
    let held = Vec::from_iter((0..2000).map(|index| put(&blobs, index, b"").unwrap()));
    let mut reservation = store.account().reserve(0).unwrap();
    let patience = std::time::Duration::from_secs(60);
    let mut growing = std::pin::pin!(reservation.grow_async(MIN_MEMORY - 256 * KIB, patience));

    let (sender, woken) = std::sync::mpsc::channel();
    let waker = Waker::from(Arc::new(SendOnWake(sender)));
    assert!(growing.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    drop(held);
    woken.recv_timeout(patience / 2).expect("only its deadline would wake it");
    futures_lite::future::block_on(growing).unwrap();
}

struct SendOnWake(std::sync::mpsc::Sender<()>);

impl Wake for SendOnWake {
    fn wake(self: Arc<Self>) {
        _ = self.0.send(());
    }
}

#[test]
fn freeing_partitions_while_they_are_listed_stays_within_the_limit() {
    let store = small(0).build().unwrap();
    let blobs = many_partitions(&store);
    let listed = blobs.partitions();
    listed.iter().skip(1).step_by(2).for_each(|it| assert!(blobs.free_partition(it.index())));
    assert!(store.stats().peak <= MIN_MEMORY, "{:?}", store.stats());

    let kept = || (0..PARTITIONS).step_by(2);
    assert!(blobs.try_partitions().unwrap().iter().map(|it| it.index()).eq(kept()));
    assert_eq!(blobs.summary().partitions, PARTITIONS / 2);
    assert_eq!(blobs.size().rows, kept().map(|index| bytes_of(index).len() as u64).sum::<u64>());
    assert_eq!(blobs.highest_index().unwrap(), Some(PARTITIONS - 2));
    assert!(read(&listed[PARTITIONS - 1]).unwrap() == bytes_of(PARTITIONS - 1));

    drop(listed);
    put(&blobs, 0, &bytes_of(0)).unwrap();
    assert_eq!(blobs.summary().segments, PARTITIONS / 2);
    kept().step_by(37).for_each(|index| assert_readable(&blobs, index));
    blobs.free();
    assert_nothing_held(&store);
}
