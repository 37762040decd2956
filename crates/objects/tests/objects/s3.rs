//! What is fetched from a server, and what happens when its objects change or it fails.

use crate::server::{Fault, Server};
use crate::{noise, range_cache};
use bytes::Bytes;
use forebay::{KIB, MIB, Store};
use forebay_objects::RangeCache;
use futures::future::try_join_all;
use object_store::{Error, ObjectStore, ObjectStoreExt, Result, path::Path};
use parking_lot::Mutex;
use std::sync::Arc;

const LEN: usize = 600 * KIB;

fn path() -> Path {
    Path::from("table/part.parquet")
}

async fn put(server: &Server, bytes: &Bytes) {
    server.client().put(&path(), bytes.clone().into()).await.unwrap();
}

async fn server_with(bytes: &Bytes) -> Server {
    let server = Server::start().await;
    put(&server, bytes).await;
    server
}

async fn read(store: &impl ObjectStore) -> Result<Bytes> {
    store.get(&path()).await?.bytes().await
}

#[tokio::test(flavor = "multi_thread")]
async fn neighbouring_misses_are_one_request_and_hits_are_none() {
    let (bytes, saved) = (noise(1, LEN), Arc::new(Mutex::new(0)));
    let (server, total) = (server_with(&bytes).await, saved.clone());
    let store = range_cache().wrap("s3", server.client());
    let store = store.with_observer(move |_, traffic| *total.lock() += traffic.bytes_saved);
    let ranges = [10..20, 200_000..300_000, 600_000..600_001];
    let expected = ranges.clone().map(|it| bytes.slice(it.start as usize..it.end as usize));
    for gets in [2, 0] {
        assert!(store.get_ranges(&path(), &ranges).await.unwrap() == expected);
        assert_eq!(server.take_counts(), (gets, 1));
    }
    assert_eq!(*saved.lock(), 100_011);

    let snapshot = store.snapshot();
    for counts in [(1, 1), (0, 0)] {
        assert!(read(&snapshot).await.unwrap() == bytes);
        assert_eq!(server.take_counts(), counts);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn readers_that_miss_together_share_a_fetch() {
    let bytes = noise(2, LEN);
    let server = server_with(&bytes).await;
    let snapshot = range_cache().wrap("s3", server.client()).snapshot();
    let found = try_join_all((0..8).map(|_| read(&snapshot))).await.unwrap();
    assert!(found.iter().all(|it| *it == bytes));
    assert_eq!(server.take_counts().0, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_object_that_is_rewritten_or_deleted_is_never_served() {
    let server = Server::start().await;
    let store = range_cache().wrap("s3", server.client());
    for bytes in [noise(3, LEN), noise(4, LEN), noise(5, LEN / 2)] {
        put(&server, &bytes).await;
        assert!(read(&store).await.unwrap() == bytes);
    }
    server.client().delete(&path()).await.unwrap();
    assert!(matches!(read(&store).await, Err(Error::NotFound { .. })));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_never_mixes_two_versions() {
    for (old, new) in [(noise(6, LEN), noise(7, LEN)), (noise(8, LEN), noise(9, 10))] {
        let server = server_with(&old).await;
        let store = range_cache().wrap("s3", server.client());
        let snapshot = store.snapshot();
        snapshot.get_range(&path(), 0..10).await.unwrap();
        put(&server, &new).await;

        assert_eq!(snapshot.get_range(&path(), 10..20).await.unwrap(), old.slice(10..20));
        let uncached = snapshot.get_range(&path(), 500_000..500_010).await;
        assert!(matches!(uncached, Err(Error::Precondition { .. })), "{uncached:?}");
        assert!(read(&store).await.unwrap() == new);
        put(&server, &old).await;
        assert!(read(&store).await.unwrap() == old);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_fetch_is_never_cached() {
    let (bytes, cache) = (noise(10, LEN), range_cache());
    let server = server_with(&bytes).await;
    for fault in [Fault::Error, Fault::Silence, Fault::CutShort, Fault::TooShort] {
        server.state.lock().fault = Some(fault);
        let outcome = read(&cache.wrap("s3", server.impatient_client())).await;
        assert!(outcome.is_err() && cache.summary().entries_in_memory == 0, "{fault:?}");
    }
    server.state.lock().fault = None;
    assert!(read(&cache.wrap("s3", server.client())).await.unwrap() == bytes);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_gets_only_what_it_could_have_read_itself() {
    let (cache, contents) = (range_cache(), [noise(11, LEN), noise(12, LEN)]);
    for bytes in contents {
        let server = server_with(&bytes).await;
        assert!(read(&cache.wrap("s3", server.client())).await.unwrap() == bytes);
        let refused = read(&cache.wrap("s3", server.client_with_wrong_secret())).await;
        assert!(matches!(refused, Err(Error::PermissionDenied { .. })), "{refused:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_object_whose_head_is_refused_is_read_and_not_kept() {
    let (bytes, cache) = (noise(14, LEN), range_cache());
    let server = server_with(&bytes).await;
    server.state.lock().refuses_heads = true;
    assert!(read(&cache.wrap("s3", server.client()).snapshot()).await.unwrap() == bytes);
    assert_eq!(cache.summary().entries_in_memory, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn with_a_folder_it_is_warm_after_a_restart() {
    let (bytes, folder) = (noise(13, LEN), tempfile::tempdir().unwrap());
    let server = server_with(&bytes).await;
    for gets in [1, 0] {
        let store = Store::builder().memory(8 * MIB).build().unwrap();
        let cache = RangeCache::open(store.keyed_cache("ranges").folder(folder.path())).unwrap();
        assert!(read(&cache.wrap("s3", server.client())).await.unwrap() == bytes);
        assert_eq!(server.take_counts(), (gets, 1));
    }
}
