//! Chunks, pins and the ledger.

use crate::support::disk::{FakeDisk, Request};
use crate::support::{assert_nothing_held, noise, small};
use forebay::{Chunk, ErrorKind, KIB, MIB, MIN_MEMORY, Store};
use futures_lite::future::{block_on, poll_once};
use std::sync::Barrier;

fn fill(store: &Store, count: usize, len: usize) -> Vec<Chunk> {
    (0..count).map(|n| store.account().chunk_from(&noise(n, len)).unwrap()).collect()
}

#[test]
fn a_builder_grows_by_itself_and_seals_to_what_it_needs() {
    let store = small(0).build().unwrap();
    let bytes = noise(1, MIB + 5);
    let mut builder = store.account().chunk_builder(0).unwrap();
    // Neighbours make it move as well as grow in place.
    let mut neighbours = Vec::new();
    for part in bytes.chunks(50_000) {
        builder.extend_from_slice(part).unwrap();
        neighbours.push(store.account().chunk_from(&[0; 5000]).unwrap());
    }
    drop(neighbours);
    let chunk = builder.seal();
    assert!((bytes.len()..bytes.len() * 107 / 100).contains(&store.stats().used));
    assert_eq!(*chunk.pin().unwrap(), bytes);
    chunk.free();
    assert_nothing_held(&store);
}

#[test]
fn every_length_is_aligned_and_survives_a_spill() {
    let store = small(0).build().unwrap();
    let lens = [0, 1, 63, 64, 65, 1344, 2047, 2048, 2049, 4095, 4096, 4097, 70_000];
    let chunks = lens.map(|len| store.account().chunk_from(&noise(len, len)).unwrap());
    for resident in [true, false] {
        for (chunk, len) in chunks.iter().zip(lens) {
            assert_eq!(chunk.is_resident(), resident);
            let pin = chunk.pin().unwrap();
            assert_eq!((pin.as_ptr().addr() % 64, &*pin), (0, &*noise(len, len)));
        }
        store.account().spill().unwrap();
    }
    drop(chunks);
    assert_nothing_held(&store);
}

#[test]
fn a_typed_view_must_divide_the_chunk() {
    let store = small(0).build().unwrap();
    let pin =
        store.account().chunk_from(bytemuck::cast_slice(&[1u32, 2, 3])).unwrap().pin().unwrap();
    assert_eq!(pin.as_slice::<u32>().unwrap(), [1, 2, 3]);
    assert_eq!(pin.as_slice::<u64>().unwrap_err().kind(), ErrorKind::TypeMismatch);
}

#[test]
fn recycled_pages_never_show_a_previous_owner() {
    let store = small(0).build().unwrap();
    let secret = store.account().chunk_from(&[0xAA; 64 * KIB]).unwrap();
    let address = secret.pin().unwrap().as_ptr();
    secret.free();
    let mut builder = store.account().chunk_builder(64 * KIB).unwrap();
    assert_eq!((builder.as_ptr(), builder.len()), (address, 0));
    builder.resize(64 * KIB).unwrap();
    assert!(builder.iter().all(|&byte| byte == 0));
}

#[test]
fn small_chunks_share_pages_and_keep_their_bytes() {
    let store = small(0).build().unwrap();
    let mut chunks: Vec<_> = fill(&store, 4000, 100).into_iter().map(Some).collect();
    assert!(store.stats().used < 4000 * 600 && store.stats().disk_bytes == 0);
    for n in (0..4000).step_by(3) {
        chunks[n] = None;
        chunks[n] = Some(store.account().chunk_from(&noise(n, 100)).unwrap());
    }
    for (n, chunk) in chunks.drain(..).enumerate() {
        assert_eq!(*chunk.unwrap().pin().unwrap(), noise(n, 100));
    }
    assert_nothing_held(&store);
}

#[test]
fn a_pin_outlives_its_chunk_and_its_store() {
    let store = small(2).build().unwrap();
    let chunk = store.account().chunk_from(&noise(7, 100 * KIB)).unwrap();
    let pin = chunk.pin().unwrap();
    chunk.free();
    assert!(store.stats().used >= 100 * KIB);
    drop(fill(&store, 100, 100 * KIB));
    let copy = pin.clone();
    drop((pin, store));
    assert_eq!(*copy, noise(7, 100 * KIB));
}

#[test]
fn a_chunk_is_written_once_and_in_large_requests() {
    let disk = FakeDisk::default();
    let store = small(0).spill_file(disk.clone()).build().unwrap();
    let chunks = fill(&store, 500, 32 * KIB);
    assert!(disk.requests().iter().all(|request| *request == Request::Write(256 * KIB)));
    for _ in 0..3 {
        chunks.iter().for_each(|chunk| drop(chunk.pin().unwrap()));
        store.account().spill().unwrap();
    }
    assert_eq!(store.stats().disk_bytes_written, 500 * 32 * KIB as u64);
}

#[test]
fn readers_that_miss_together_share_one_load() {
    let disk = FakeDisk::default();
    let store = small(2).spill_file(disk.clone()).build().unwrap();
    let chunk = store.account().chunk_from(&noise(3, 64 * KIB)).unwrap();
    store.account().spill().unwrap();
    disk.requests();
    let start = Barrier::new(8);
    std::thread::scope(|scope| {
        for reader in 0..8 {
            let (chunk, start) = (&chunk, &start);
            scope.spawn(move || {
                start.wait();
                let pin = if reader % 2 == 0 { chunk.pin() } else { block_on(chunk.pin_async()) };
                assert_eq!(*pin.unwrap(), noise(3, 64 * KIB));
            });
        }
    });
    assert_eq!(disk.requests(), [Request::Read(64 * KIB)]);
}

#[test]
fn more_futures_than_the_queue_holds_finish_and_dropped_ones_strand_nothing() {
    let store = small(1).build().unwrap();
    let chunks = fill(&store, 600, 3000);
    store.account().spill().unwrap();
    let mut futures: Vec<_> = chunks.iter().map(Chunk::pin_async).enumerate().collect();
    futures.retain_mut(|(n, future)| block_on(poll_once(future)).is_none() && *n % 3 != 0);
    for (n, future) in futures.into_iter().rev() {
        assert_eq!(*block_on(future).unwrap(), noise(n, 3000));
    }
    assert_eq!(*chunks[0].pin().unwrap(), noise(0, 3000));
    drop(chunks);
    assert_nothing_held(&store);
}

#[test]
fn threads_pin_spill_and_free_without_a_wrong_byte() {
    for threads in [0, 2] {
        let store = small(threads).build().unwrap();
        let shared = fill(&store, 100, 60 * KIB);
        std::thread::scope(|scope| {
            for seed in 0..4 {
                let (store, shared) = (&store, &shared);
                scope.spawn(move || {
                    let mut rng = fastrand::Rng::with_seed(seed);
                    let mut own = Vec::new();
                    for _ in 0..1500 {
                        let (n, len) = (rng.usize(..100), 1 << rng.u32(4..17));
                        match rng.u8(..4) {
                            0 => own
                                .push((n, store.account().chunk_from(&noise(n, len + n)).unwrap())),
                            1 if !own.is_empty() => {
                                let (n, chunk) = own.swap_remove(rng.usize(..own.len()));
                                assert!(
                                    *chunk.pin().unwrap() == noise(n, chunk.len()),
                                    "seed {seed}"
                                );
                            }
                            _ => assert!(
                                *shared[n].pin().unwrap() == noise(n, 60 * KIB),
                                "seed {seed}"
                            ),
                        }
                    }
                });
            }
        });
        drop(shared);
        assert_nothing_held(&store);
    }
}

#[test]
fn an_account_at_its_limit_evicts_its_own_chunks() {
    let store = Store::builder().memory(64 * MIB).threads(0).build().unwrap();
    let others = fill(&store, 20, 64 * KIB);
    let query = store.account().child("query").limit(MIB).open().unwrap();
    let task = query.child("task").limit(2 * MIB).open().unwrap();
    let own: Vec<_> = (0..100)
        .map(|n| [&query, &task][n / 50].chunk_from(&noise(n, 64 * KIB)).unwrap())
        .collect();
    for (n, chunk) in own.iter().enumerate() {
        assert_eq!(*chunk.pin().unwrap(), noise(n, 64 * KIB));
    }
    assert!(query.peak() <= MIB && others.iter().all(Chunk::is_resident));
    query.reserve(MIB - 16 * KIB).unwrap();
}

#[test]
fn a_reservation_takes_memory_from_idle_pages_and_then_from_chunks() {
    let store = small(1).build().unwrap();
    let mut chunks = fill(&store, 12, 256 * KIB);
    chunks.truncate(6);
    let mut reservation = store.account().reserve(2 * MIB).unwrap();
    let stats = store.stats();
    assert!(stats.used + stats.idle <= stats.limit && chunks.iter().all(Chunk::is_resident));
    reservation.try_grow(2 * MIB - 8 * KIB).unwrap();
    assert!(!chunks.iter().any(Chunk::is_resident));
}

#[test]
fn a_refusal_names_the_largest_holders() {
    let store = small(0).build().unwrap();
    let query = store.account().child("query-12").open().unwrap();
    let _held = query.child("sort").open().unwrap().reserve(3 * MIB).unwrap();
    let error = store.account().child("join").open().unwrap().reserve(2 * MIB).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert_eq!(
        error.to_string(),
        "join needs 2.0 MiB, but store has 1.0 MiB of 4.0 MiB free and the rest is pinned or cannot \
         spill. Largest holders: query-12/sort 3.0 MiB."
    );
    let names: Vec<_> =
        store.account().usage().accounts().iter().map(|line| line.name.clone()).collect();
    assert_eq!(names, ["store", "query-12", "sort"]);
}

#[test]
fn an_overdraft_is_reported_and_blocks_grants() {
    let store = small(0).build().unwrap();
    let mut reservation = store.account().reserve(0).unwrap();
    reservation.force_grow(5 * MIB);
    assert_eq!(store.stats().overdraft, MIB);
    assert_eq!(store.account().chunk_from(b"x").unwrap_err().kind(), ErrorKind::OutOfMemory);
    reservation.shrink(2 * MIB);
    store.account().chunk_from(b"x").unwrap();
}

#[test]
fn a_value_larger_than_the_budget_is_refused_and_evicts_nothing() {
    let store = small(0).build().unwrap();
    let kept = fill(&store, 4, 64 * KIB);
    for len in [MIN_MEMORY + 1, usize::MAX] {
        assert_eq!(store.account().chunk_builder(len).unwrap_err().kind(), ErrorKind::TooLarge);
        assert_eq!(store.account().reserve(len).unwrap_err().kind(), ErrorKind::TooLarge);
        let mut builder = store.account().chunk_builder(0).unwrap();
        assert_eq!(builder.resize(len).unwrap_err().kind(), ErrorKind::TooLarge);
    }
    assert!(kept.iter().all(Chunk::is_resident));
}

#[test]
fn without_spill_a_full_budget_is_an_error_and_everything_stays() {
    let store = small(0).no_spill().build().unwrap();
    let chunks = fill(&store, 3, MIB);
    let error = store.account().chunk_from(&noise(0, MIB)).unwrap_err();
    assert!(
        error.kind() == ErrorKind::OutOfMemory
            && error.to_string().contains("spilling is turned off")
    );
    store.account().spill().unwrap();
    assert_eq!(*chunks[2].pin().unwrap(), noise(2, MIB));
}

#[test]
fn the_ceiling_on_chunks_is_refused_clearly_and_leaves_room_to_read() {
    let store = small(0).spill_file(FakeDisk::default()).build().unwrap();
    let chunks = fill(&store, MIN_MEMORY / 256, 8);
    let error = store.account().chunk_from(b"one more").unwrap_err();
    assert!(error.to_string().contains("ceiling of 16384 chunks"), "{error}");
    assert_eq!(*chunks[5].pin().unwrap(), noise(5, 8));
}

#[test]
fn a_budget_under_the_minimum_is_refused() {
    let error = Store::builder().memory(MIB).build().unwrap_err();
    assert_eq!(error.to_string(), "a memory budget of 1.0 MiB is under the minimum of 4.0 MiB");
}

#[test]
fn the_engine_can_start_the_threads_and_they_end_with_the_store() {
    let (sender, handles) = std::sync::mpsc::channel();
    let spawn = move |body| {
        sender.send(std::thread::spawn(body)).unwrap();
        Ok(())
    };
    let store = small(3).spawn_with(spawn).build().unwrap();
    drop((fill(&store, 40, 256 * KIB), store));
    assert_eq!(handles.iter().map(|handle| handle.join().unwrap()).count(), 3);
}
