//! Eviction's cost follows what is evicted, and not what else the store holds.
//!
//! Each test does the same work at two sizes, and compares the [steps](crate::sync::count_step)
//! taken. The stores have no threads, so all steps are this thread's.

use crate::sync::{assert_growth, count_steps};
use crate::{Account, BlobWriter, Chunk, KIB, MIB, SpillFile, Store, StoreBuilder};
use std::collections::HashMap;
use std::io::{self, IoSlice, IoSliceMut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

const PAGE: usize = 4 * KIB;

/// A disk for chunks of zeros, which keeps only the blocks that hold anything else.
#[derive(Default)]
struct SparseFile(Mutex<HashMap<u64, Vec<u8>>>);

impl SpillFile for SparseFile {
    fn write_at(&self, buffers: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let block = &buffers[0][..PAGE];
        let mut blocks = self.0.lock().unwrap();
        if block == [0; PAGE] {
            blocks.remove(&offset);
        } else {
            blocks.insert(offset, block.to_vec());
        }
        Ok(PAGE)
    }

    fn read_at(&self, buffers: &mut [IoSliceMut<'_>], offset: u64) -> io::Result<usize> {
        let blocks = self.0.lock().unwrap();
        buffers[0][..PAGE].copy_from_slice(blocks.get(&offset).map_or(&[0; PAGE], Vec::as_slice));
        Ok(PAGE)
    }

    fn discard(&self, _: u64, _: u64) -> io::Result<()> {
        Ok(())
    }
}

/// The limit is set afterwards, since a store cannot be built with one so small.
fn build(builder: StoreBuilder, memory: usize) -> Store {
    let store = builder.memory(64 * MIB).threads(0).build().unwrap();
    store.account().set_limit(memory);
    store
}

fn store(memory: usize) -> Store {
    build(Store::builder().spill_file(SparseFile::default()), memory)
}

fn store_without_disk(memory: usize) -> Store {
    build(Store::builder().no_spill(), memory)
}

fn page(account: &Account) -> Chunk {
    account.chunk_from(&[0; PAGE]).unwrap()
}

fn pages(account: &Account, bytes: usize) -> Vec<Chunk> {
    Vec::from_iter((0..bytes / PAGE).map(|_| page(account)))
}

#[test]
fn replacing_a_chunk_in_a_full_store_costs_the_same_at_any_size() {
    // A read between the writes makes the cold queue's length change back and forth.
    for reads_too in [false, true] {
        assert_growth(8, 1.5, |scale| {
            let store = store(2 * MIB * scale);
            let mut chunks = pages(store.account(), 4 * MIB * scale);
            let mut rng = fastrand::Rng::with_seed(1);
            count_steps(|| {
                for _ in 0..2000 {
                    let index = rng.usize(..chunks.len());
                    chunks[index] = page(store.account());
                    if reads_too {
                        chunks[rng.usize(..chunks.len())].pin().unwrap();
                    }
                }
            })
        });
    }
}

#[test]
fn small_partitions_near_a_full_budget_cost_the_same_each() {
    assert_growth(10, 13.0, |scale| {
        let store = store(MIB * scale);
        let blobs = store.blobs("small").unwrap();
        let steps = count_steps(|| {
            for index in 0..700 * scale {
                blobs.get_or_compute(index, |writer| writer.extend_from_slice(&[0; 900])).unwrap();
            }
        });
        assert!(store.stats().disk_bytes_written > 0);
        steps
    });
}

#[test]
fn an_account_at_its_limit_does_not_pass_the_chunks_of_others() {
    let opened_with_limit = |store: &Store| store.account().child("query").limit(MIB).open();
    let limited_later = |store: &Store| {
        let query = store.account().child("query").open();
        query.inspect(|query| query.set_limit(MIB))
    };
    let below_a_looser_limit =
        |store: &Store| opened_with_limit(store)?.child("task").limit(100 * MIB).open();
    let ways: [&dyn Fn(&Store) -> _; 3] =
        [&opened_with_limit, &limited_later, &below_a_looser_limit];
    for open in ways {
        assert_growth(4, 1.5, |scale| {
            let store = store(4 * MIB * scale);
            let _others = pages(store.account(), 5 * MIB * scale);
            let query = open(&store).unwrap();
            count_steps(|| drop(pages(&query, 4 * MIB)))
        });
    }
}

#[test]
fn a_miss_does_not_pass_every_pinned_chunk() {
    assert_growth(8, 1.5, |scale| {
        let store = store(2 * MIB * scale);
        let held = pages(store.account(), MIB * scale);
        let pins = Vec::from_iter(held.iter().map(|chunk| chunk.pin().unwrap()));
        let chunks = pages(store.account(), 2 * MIB * scale);
        store.account().spill().unwrap();
        let read = |count| chunks.iter().cycle().take(count).for_each(|it| drop(it.pin().unwrap()));
        read(chunks.len());
        let steps = count_steps(|| read(4096));

        // Once they are let go, they can leave like any other.
        drop(pins);
        store.account().reserve(MIB * scale * 3 / 2).unwrap();
        store.account().spill().unwrap();
        assert!(!held.iter().any(Chunk::is_resident));
        steps
    });
}

#[test]
fn a_refusal_does_not_pass_the_chunks_that_cannot_be_written() {
    assert_growth(10, 1.5, |scale| {
        let store = store_without_disk(MIB * scale);
        let try_page = || store.account().chunk_from(&[0; PAGE]).ok();
        let _chunks = Vec::from_iter(std::iter::from_fn(try_page));
        count_steps(|| (0..100).for_each(|_| assert!(try_page().is_none())))
    });
}

#[test]
fn freeing_scattered_chunks_does_not_go_over_the_list_each_time() {
    assert_growth(10, 13.0, |scale| {
        let store = store_without_disk(64 * MIB);
        let chunks = (0..1000 * scale).map(|_| store.account().chunk_from(&[0]).unwrap());
        let chunks = Vec::from_iter(chunks);
        let scattered = Vec::from_iter(chunks.into_iter().step_by(8));
        count_steps(|| scattered.into_iter().rev().for_each(drop))
    });
}

fn fill_droppable(store: &Store, account: &Account, cost: u64, partitions: usize, reads: usize) {
    let write = |writer: &mut BlobWriter| writer.extend_from_slice(&[0; PAGE]);
    let dataset = store.dataset(format!("cost {cost}")).account(account);
    let blobs = dataset.droppable(cost, move |_, writer| write(writer)).blobs().unwrap();
    let partitions = Vec::from_iter((0..partitions).map(|it| blobs.get_or_compute(it, write)));
    for _ in 0..reads {
        for partition in &partitions {
            io::copy(&mut partition.as_ref().unwrap().reader().unwrap(), &mut io::sink()).unwrap();
        }
    }
}

#[test]
fn dropping_a_partition_does_not_pass_every_hot_one() {
    assert_growth(10, 13.0, |scale| {
        let store = store_without_disk(MIB * scale);
        fill_droppable(&store, store.account(), 1, 100 * scale, 2);
        count_steps(|| drop(store.account().reserve(700 * KIB * scale).unwrap()))
    });
}

#[test]
fn dropping_a_partition_does_not_pass_those_of_other_accounts() {
    assert_growth(10, 1.5, |scale| {
        let store = store_without_disk(64 * MIB);
        fill_droppable(&store, store.account(), 1, 100 * scale, 0);
        let query = store.account().child("query").limit(2 * MIB).open().unwrap();
        count_steps(|| fill_droppable(&store, &query, 2, 1000, 0))
    });
}

#[test]
fn the_unpin_of_a_chunk_that_was_set_aside_wakes_a_waiter() {
    let store = store(MIB);
    let chunks = pages(store.account(), 600 * KIB);
    let mut pins = Vec::from_iter(chunks.iter().map(|chunk| chunk.pin().unwrap()));
    let mut reservation = store.account().reserve(0).unwrap();
    // This refusal meets all the pins, and sets them aside.
    assert!(reservation.try_grow(500 * KIB).is_err());

    let was_woken = Arc::new(WasWoken::default());
    let waker = Waker::from(was_woken.clone());
    let mut context = Context::from_waker(&waker);
    let mut grow = std::pin::pin!(reservation.grow_async(500 * KIB, Duration::from_secs(600)));
    assert!(grow.as_mut().poll(&mut context).is_pending());
    assert!(!was_woken.0.load(Relaxed));
    pins.truncate(75);
    assert!(was_woken.0.load(Relaxed));
    assert!(matches!(grow.poll(&mut context), Poll::Ready(Ok(()))));
}

#[derive(Default)]
struct WasWoken(AtomicBool);

impl Wake for WasWoken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}
