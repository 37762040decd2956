//! Caches by key.

mod folders;
mod hits;
mod loads;

use crate::support::{assert_nothing_held, noise, small};
use bytes::Bytes;
use forebay::{ErrorKind, KIB, KeyedCache, MIB, MIN_MEMORY, Store};

type Cache = KeyedCache<u64>;

fn value(key: u64, len: usize) -> Bytes {
    noise(key as usize, len).into()
}

fn fill(cache: &Cache, keys: std::ops::Range<u64>, len: usize) {
    keys.for_each(|key| cache.insert(&key, &value(key, len)).unwrap());
}

/// How many of these keys it has. Each must have the value that [`fill`] gave it.
fn count_found(cache: &Cache, keys: std::ops::Range<u64>, len: usize) -> usize {
    let is_found = |key: &u64| {
        cache.get(key).unwrap().inspect(|found| assert!(*found == value(*key, len))).is_some()
    };
    keys.filter(is_found).count()
}

#[test]
fn a_key_has_its_latest_value_until_it_is_removed() {
    let store = small(0).build().unwrap();
    let cache: KeyedCache<(String, u8)> = store.keyed_cache("pairs").open().unwrap();
    let (key, other) = (("ab".to_owned(), 1), ("ab".to_owned(), 2));
    for value in [Bytes::from("first"), Bytes::new(), value(1, 300 * KIB)] {
        cache.insert(&key, &value).unwrap();
        assert_eq!(cache.get(&key).unwrap().as_ref(), Some(&value));
        store.account().spill().unwrap();
        assert_eq!(cache.get(&key).unwrap(), Some(value));
    }
    assert_eq!((cache.contains(&key).unwrap(), cache.contains(&other).unwrap()), (true, false));
    assert_eq!([(); 2].map(|()| cache.remove(&key).unwrap()), [true, false]);
    assert_eq!(cache.get(&key).unwrap(), None);

    let summary = cache.summary();
    assert_eq!((summary.memory_hits, summary.disk_hits, summary.misses), (3, 3, 1));
    assert_eq!(store.snapshot().keyed_caches, [summary]);
    drop(cache);
    assert_eq!(store.snapshot().keyed_caches, []);
    assert_nothing_held(&store);
}

#[test]
fn a_key_that_would_pass_for_another_is_refused() {
    #[derive(serde::Serialize, serde::Deserialize, PartialEq)]
    struct File(u8, #[serde(skip)] u8);

    let store = small(0).build().unwrap();
    let cache: KeyedCache<File> = store.keyed_cache("files").open().unwrap();
    cache.insert(&File(1, 0), &"the old version".into()).unwrap();
    assert_eq!(cache.get(&File(1, 1)).unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_hit_in_memory_copies_nothing_and_outlasts_the_cache() {
    let store = small(0).build().unwrap();
    let cache: Cache = store.keyed_cache("lent").open().unwrap();
    fill(&cache, 0..1, 64 * KIB);
    let [one, other] = [(); 2].map(|()| cache.get(&0).unwrap().unwrap());
    assert_eq!(one.as_ptr(), other.as_ptr());
    assert!(store.footprint(&one).off_heap >= 64 * KIB);

    fill(&cache, 1..200, 64 * KIB);
    drop((cache, other));
    assert_eq!(one, value(0, 64 * KIB));
    drop(one);
    assert_nothing_held(&store);
}

#[cfg(feature = "arrow")]
#[test]
fn a_batch_comes_back_from_both_tiers() {
    use arrow_array::{ArrayRef, DictionaryArray, Int64Array, RecordBatch, types::Int8Type};
    use std::sync::Arc;

    let labels = DictionaryArray::<Int8Type>::from_iter([Some("a"), None, Some("b"), Some("a")]);
    let columns: [(_, ArrayRef); 2] =
        [("id", Arc::new(Int64Array::from_iter_values(0..4))), ("label", Arc::new(labels))];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let store = small(0).build().unwrap();
    let cache: KeyedCache<u8, RecordBatch> = store.keyed_cache("batches").open().unwrap();
    for batch in [batch.slice(1, 3), batch.slice(0, 0), batch.project(&[]).unwrap(), batch] {
        cache.insert(&0, &batch).unwrap();
        assert_eq!(cache.get(&0).unwrap().as_ref(), Some(&batch));
        store.account().spill().unwrap();
        assert_eq!(cache.get(&0).unwrap(), Some(batch));
    }
}

#[test]
fn it_forgets_when_both_tiers_are_full_and_never_fails() {
    let store = small(0).build().unwrap();
    let cache: Cache = store.keyed_cache("full").disk(8 * MIB as u64).open().unwrap();
    fill(&cache, 0..600, 32 * KIB);
    fill(&cache, 600..601, 2 * MIN_MEMORY);
    assert!((200..400).contains(&count_found(&cache, 0..600, 32 * KIB)));
    assert!(cache.summary().bytes_on_disk <= 8 * MIB as u64);

    let _all = store.account().reserve(store.account().available()).unwrap();
    fill(&cache, 700..710, 32 * KIB);
    assert!(count_found(&cache, 0..600, 32 * KIB) > 150);
    cache.clear().unwrap();
    assert_eq!((count_found(&cache, 0..600, 32 * KIB), cache.summary().bytes_on_disk), (0, 0));
}

#[test]
fn it_yields_to_reservations_and_chunks_before_anything_spills() {
    let store = Store::builder().memory(16 * MIB).threads(0).build().unwrap();
    let caches: [Cache; 2] = [(); 2].map(|()| store.keyed_cache("idle").disk(0).open().unwrap());
    let chunk = |seed| store.account().chunk_from(&noise(seed, 256 * KIB)).unwrap();
    let mut chunks = Vec::from_iter((0..16).map(chunk));
    fill(&caches[0], 0..20_000, 100);
    fill(&caches[1], 0..300, 64 * KIB);
    assert!(store.stats().used > 15 * MIB);

    chunks.extend((16..32).map(chunk));
    let reservation = store.account().reserve(5 * MIB).unwrap();
    assert!(chunks.iter().all(|chunk| chunk.is_resident()));
    assert_eq!(store.stats().disk_bytes_written, 0);
    drop((chunks, reservation, caches));
    assert_nothing_held(&store);
}

#[test]
fn it_displaces_no_other_chunk_and_its_index_follows_a_lower_limit() {
    let store = small(0).build().unwrap();
    let cache: Cache = store.keyed_cache("guest").open().unwrap();
    fill(&cache, 1..4000, 8);
    let chunk = || store.account().chunk_from(&noise(1, 64 * KIB)).unwrap();
    let chunks = Vec::from_iter((0..MIN_MEMORY / (64 * KIB)).map(|_| chunk()));
    let resident = || chunks.iter().filter(|chunk| chunk.is_resident()).count();
    let before = resident();
    fill(&cache, 0..1, MIN_MEMORY / 8);
    assert_eq!((count_found(&cache, 0..1, MIN_MEMORY / 8), resident()), (1, before));

    cache.account().set_limit(128 * KIB);
    fill(&cache, 1..2, 8);
    assert!(cache.account().used() <= 128 * KIB);
}

#[test]
fn small_entries_share_pages_and_blocks() {
    let store = Store::builder().memory(16 * MIB).build().unwrap();
    let cache: Cache = store.keyed_cache("small").open().unwrap();
    fill(&cache, 0..5000, 100);
    assert_eq!(count_found(&cache, 0..5000, 100), 5000);
    let summary = cache.summary();
    assert_eq!((summary.memory_hits, summary.bytes_on_disk), (5000, 500_000));
    assert!(store.stats().used < 5000 * KIB + 5000 * 64, "{:?}", store.stats());
}

#[test]
fn a_store_with_a_quota_or_no_spill_gives_it_no_disk() {
    for store in [small(0).disk_quota(1 << 30), small(0).no_spill()] {
        let cache: Cache = store.build().unwrap().keyed_cache("memory").open().unwrap();
        fill(&cache, 0..3, KIB);
        assert_eq!((count_found(&cache, 0..3, KIB), cache.summary().bytes_on_disk), (3, 0));
    }
}
