//! What the eviction policy keeps, measured in bytes read from disk.

use crate::support::disk::FakeDisk;
use crate::support::traces::Trace;
use crate::support::{noise, put};
use forebay::{Account, Chunk, KIB, MIB, Store};

const CHUNK: usize = 16 * KIB;

fn store(memory: usize, threads: usize) -> Store {
    Store::builder()
        .memory(memory)
        .threads(threads)
        .spill_file(FakeDisk::default())
        .build()
        .unwrap()
}

fn chunks(account: &Account, bytes: usize) -> Vec<Chunk> {
    (0..bytes / CHUNK).map(|_| account.chunk_from(&[0; CHUNK]).unwrap()).collect()
}

/// The share of `bytes` that the last of four passes reads from disk.
fn settled_misses(store: &Store, bytes: usize, pass: impl Fn()) -> f64 {
    (0..3).for_each(|_| pass());
    let before = store.stats().disk_bytes_read;
    pass();
    (store.stats().disk_bytes_read - before) as f64 / bytes as f64
}

fn pin_all(chunks: &[Chunk]) {
    chunks.iter().for_each(|chunk| drop(chunk.pin().unwrap()));
}

#[test]
fn a_loop_twice_the_budget_keeps_half_of_itself() {
    let store = store(8 * MIB, 0);
    let all = chunks(store.account(), 16 * MIB);
    let misses = settled_misses(&store, 16 * MIB, || pin_all(&all));
    assert!((0.5..0.53).contains(&misses), "{misses}");
}

#[test]
fn read_ahead_does_not_spoil_a_loop() {
    let store = store(16 * MIB, 2);
    let blob = put(&store.blobs("loop").unwrap(), 0, &noise(0, 32 * MIB)).unwrap();
    let misses = settled_misses(&store, 32 * MIB, || {
        blob.blocks().unwrap().for_each(|pin| drop(pin.unwrap()))
    });
    assert!((0.5..0.63).contains(&misses), "{misses}");
}

#[test]
fn a_loop_under_an_accounts_limit_keeps_part_of_itself_beside_stale_data() {
    let store = store(64 * MIB, 0);
    let _stale = chunks(store.account(), 4 * MIB);
    let query = store.account().child("query").limit(4 * MIB).open().unwrap();
    let all = chunks(&query, 8 * MIB);
    let misses = settled_misses(&store, 8 * MIB, || pin_all(&all));
    assert!((0.5..0.62).contains(&misses), "{misses}");
}

#[test]
fn a_new_working_set_displaces_a_stale_one() {
    let store = store(8 * MIB, 0);
    let (old, new) = (chunks(store.account(), 6 * MIB), chunks(store.account(), 6 * MIB));
    for set in [&old, &new, &old] {
        assert_eq!(settled_misses(&store, 6 * MIB, || pin_all(set)), 0.0);
    }
}

#[test]
fn one_long_scan_does_not_flush_what_is_in_use() {
    let store = store(8 * MIB, 0);
    let (once, favourites) = (chunks(store.account(), 32 * MIB), chunks(store.account(), 2 * MIB));
    (0..2).for_each(|_| pin_all(&favourites));
    pin_all(&once);
    // Uses with no miss in between count as one, so the last to be written was never used again.
    assert!(favourites[..favourites.len() - 1].iter().all(Chunk::is_resident));
}

/// The store's hits and LRU's, as shares of the optimum's, all with the same room.
fn shares_of_the_optimum(trace: &Trace, room: usize) -> (f64, f64) {
    let replay = trace.replay(&store(trace.budget_for(room), 0));
    assert!(replay.room.abs_diff(room) <= room / 100, "room for {}", replay.room);
    let optimum = trace.optimal_hits(replay.room) as f64;
    let shares = (replay.hits as f64 / optimum, trace.lru_hits(replay.room) as f64 / optimum);
    println!("{shares:.4?} of the optimum, with room for {}", replay.room);
    shares
}

#[test]
fn the_yardsticks_score_a_small_trace_as_worked_out_on_paper() {
    // LRU starts with 1 and 2, and hits only the repeated 0. The optimum keeps 0 and 1 throughout.
    let trace = Trace { chunks: 3, reads: vec![0, 1, 2, 0, 0, 1] };
    assert_eq!((trace.lru_hits(2), trace.optimal_hits(2)), (1, 5));
}

#[test]
fn hits_on_a_loop_come_close_to_the_optimum() {
    let (ours, lru) = shares_of_the_optimum(&Trace::looping(2_000, 20_000), 1_000);
    assert!((0.95..=1.0).contains(&ours) && lru == 0.0);
}

#[test]
fn hits_on_skewed_reads_beat_lru() {
    let (ours, lru) = shares_of_the_optimum(&Trace::zipf(10_000, 1, 200_000, 1), 1_000);
    assert!((0.88..=1.0).contains(&ours) && lru < 0.85);
}

#[test]
fn hits_on_skewed_reads_beat_lru_when_the_favourites_change() {
    let (ours, lru) = shares_of_the_optimum(&Trace::zipf(10_000, 3, 100_000, 1), 1_000);
    assert!((0.88..=1.0).contains(&ours) && lru < 0.85);
}
