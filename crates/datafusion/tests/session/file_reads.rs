//! What scans read of files: the charge for it, and a cache in front of it.

use crate::support::*;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::{ObjectStoreExt, memory::InMemory, path::Path};
use forebay::MIB;
use forebay_objects::RangeCache;
use std::sync::Arc;

#[tokio::test(flavor = "multi_thread")]
async fn ranges_are_charged_while_they_are_held_and_never_refused() {
    let store = store(16);
    let (session, url) = (session(&store).await, ObjectStoreUrl::parse("memory://").unwrap());
    session.register_object_store(url.as_ref(), Arc::new(InMemory::new()));
    let (files, path) = (session.runtime_env().object_store(&url).unwrap(), Path::from("file"));
    files.put(&path, vec![7; 20 * MIB].into()).await.unwrap();
    let (before, mebibyte) = (store.account().used(), MIB as u64);

    let ranges = [0..mebibyte, 2 * mebibyte..3 * mebibyte];
    let mut parts = files.get_ranges(&path, &ranges).await.unwrap();
    parts.pop();
    assert!(store.account().used() >= before + 2 * MIB);
    drop(parts);
    assert!(store.account().used() < before + MIB);

    let all = files.get_ranges(&path, &[0..1, 1..20 * mebibyte]).await.unwrap();
    assert_eq!(all[1].len(), 20 * MIB - 1);
    assert!((3 * MIB..5 * MIB).contains(&(store.account().used() - before)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_through_a_range_cache_fetches_nothing_the_second_time() {
    let store = store(64);
    let (session, url) = (session(&store).await, ObjectStoreUrl::parse("memory://").unwrap());
    let cache = RangeCache::open(store.keyed_cache("remote files")).unwrap();
    let bucket = cache.wrap(url.as_str(), Arc::new(InMemory::new()));
    session.register_object_store(url.as_ref(), Arc::new(bucket));
    run(&session, "COPY (SELECT * FROM range(200000)) TO 'memory:///t.parquet'").await;
    session.register_parquet("t", "memory:///t.parquet", Default::default()).await.unwrap();

    let mut misses = Vec::new();
    for _ in 0..2 {
        assert_eq!(run(&session, "SELECT sum(value) FROM t").await, ["19999900000"]);
        misses.extend(run(&session, "SELECT misses FROM forebay.keyed_caches").await);
    }
    assert!(misses[0] == misses[1] && misses[0] != "0", "{misses:?}");
}
