//! How often it hits, on traffic that LRU serves well and on traffic that it does not.

use super::*;
use crate::support::traces::Trace;
use forebay::Error;

const LEN: usize = 4 * KIB;
/// About how many values each of [`tiers`] holds.
const ROOM: usize = 200;

/// One cache with only memory, and one with hardly any.
fn tiers() -> [Cache; 2] {
    let store = Store::builder().memory(16 * MIB).threads(0).build().unwrap();
    [(ROOM * (LEN + 800), 0), (128 * KIB, ROOM * LEN)].map(|(memory, disk)| {
        let account = store.account().child("tier").limit(memory).open().unwrap();
        store.keyed_cache("hits").account(&account).disk(disk as u64).open().unwrap()
    })
}

fn is_hit(cache: &Cache, key: usize) -> bool {
    let mut is_hit = true;
    let load = || {
        is_hit = false;
        Ok::<_, Error>(Bytes::from_static(&[7; LEN]))
    };
    cache.get_or_load(&(key as u64), load).unwrap();
    is_hit
}

/// The share of the trace's reads that hit in each tier, and then with LRU.
fn hit_rates(trace: &Trace) -> ([f64; 2], f64) {
    let rate = |hits| hits as f64 / trace.reads.len() as f64;
    (tiers().map(|cache| rate(trace.hits(|key| is_hit(&cache, key)))), rate(trace.lru_hits(ROOM)))
}

#[test]
fn a_loop_keeps_a_part_of_itself() {
    let (rates, lru) = hit_rates(&Trace::looping(2 * ROOM, 20 * ROOM));
    assert!(lru == 0.0 && rates.iter().all(|&rate| rate > 0.4), "{rates:?}");
}

#[test]
fn popular_keys_stay() {
    let ([memory, disk], lru) = hit_rates(&Trace::zipf(10 * ROOM, 2, 30 * ROOM, 1));
    assert!(memory > lru && disk > lru - 0.05, "{memory}, {disk} and {lru}");
}

#[test]
fn the_newest_keys_displace_old_ones_if_they_are_read_again() {
    let mut rng = fastrand::Rng::with_seed(2);
    for cache in tiers() {
        (0..2 * ROOM).for_each(|key| _ = is_hit(&cache, key));
        let keys = 3 * ROOM..18 * ROOM;
        let is_recent_hit = |&key: &usize| {
            is_hit(&cache, key);
            is_hit(&cache, key - rng.usize(1..ROOM / 2))
        };
        let hits = keys.clone().filter(is_recent_hit).count();
        assert!(hits * 100 > keys.len() * 85, "{hits} in {cache:?}");
    }
}

#[test]
fn a_scan_of_ten_times_the_room_leaves_what_was_in_use() {
    for cache in tiers() {
        let in_use = 0..ROOM * 3 / 4;
        let pass = || in_use.clone().filter(|&key| is_hit(&cache, key)).count();
        assert_eq!([pass(), pass()], [0, in_use.len()]);
        (ROOM..11 * ROOM).for_each(|key| _ = is_hit(&cache, key));
        let hits = pass();
        assert!(hits * 10 >= in_use.len() * 9, "{hits} in {cache:?}");
    }
}
