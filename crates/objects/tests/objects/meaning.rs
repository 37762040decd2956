//! Each request means what it does to the wrapped store.

use crate::{noise, range_cache};
use forebay::{KIB, MIB};
use object_store::{
    Error, GetOptions, GetRange, ObjectStore, ObjectStoreExt, integration, path::Path,
};
use object_store::{memory::InMemory, prefix::PrefixStore};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

#[tokio::test(flavor = "multi_thread")]
async fn it_passes_the_integration_suite_of_object_store() {
    let cache = range_cache();
    let store = cache.wrap("memory", Arc::new(InMemory::new()));
    integration::put_get_delete_list(&store).await;
    integration::get_opts(&store).await;
    integration::put_opts(&store, true).await;
    integration::put_get_attributes(&store).await;
    integration::list_uses_directories_correctly(&store).await;
    integration::list_with_delimiter(&store).await;
    integration::list_with_offset_exclusivity(&store).await;
    integration::rename_and_copy(&store).await;
    integration::copy_if_not_exists(&store).await;
    integration::copy_rename_nonexistent_object(&store).await;
    integration::stream_get(&store).await;
    integration::multipart_out_of_order(&store).await;
    integration::get_nonexistent_object(&store, None).await.unwrap_err();
    assert!(cache.summary().memory_hits > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn any_range_gives_what_the_wrapped_store_does() {
    let (inner, path) = (Arc::new(InMemory::new()), Path::from("object"));
    let (store, mut rng) =
        (range_cache().wrap("memory", inner.clone()), fastrand::Rng::with_seed(1));
    for len in [0, 1, 128 * KIB, 128 * KIB + 1, 9 * MIB + 5] {
        store.put(&path, noise(len as u64, len).into()).await.unwrap();
        let len = len as u64;
        for _ in 0..30 {
            let edges = [0, 128 << 10, 4 << 20, len, len + 1];
            let mut offset = || if rng.bool() { rng.u64(..=len) } else { edges[rng.usize(..5)] };
            let (start, end) = (offset(), offset());
            for range in [(start..end).into(), GetRange::Offset(start), GetRange::Suffix(end)] {
                let read = async |store: &dyn ObjectStore| {
                    let options = GetOptions::new().with_range(Some(range.clone()));
                    let reply = store.get_opts(&path, options).await.ok()?;
                    Some((reply.meta.clone(), reply.range.clone(), reply.bytes().await.unwrap()))
                };
                assert!(read(&store).await == read(&inner).await, "{range:?} of {len}");
            }
            let ranges = [start..end, start / 2..start, 0..end / 3];
            let expected = inner.get_ranges(&path, &ranges).await.ok();
            assert!(store.get_ranges(&path, &ranges).await.ok() == expected, "{ranges:?} of {len}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn reads_among_rewrites_are_never_stale_or_mixed() {
    const LEN: usize = 300 * KIB;
    const VERSIONS: u8 = 200;

    let store = Arc::new(range_cache().wrap("memory", Arc::new(InMemory::new())));
    let (path, written) = (Path::from("object"), Arc::new(AtomicU8::new(0)));
    store.put(&path, vec![0; LEN].into()).await.unwrap();
    let readers = [(); 3].map(|()| {
        let (store, path, written) = (store.clone(), path.clone(), written.clone());
        tokio::spawn(async move {
            while let oldest @ ..VERSIONS = written.load(SeqCst) {
                let parts =
                    store.get_ranges(&path, &[0..1, LEN as u64 - 1..LEN as u64]).await.unwrap();
                assert!(parts[0] == parts[1] && parts[0][0] >= oldest, "{parts:?} after {oldest}");
            }
        })
    });
    for version in 1..=VERSIONS {
        store.put(&path, vec![version; LEN].into()).await.unwrap();
        written.store(version, SeqCst);
        assert_eq!(store.get_range(&path, 0..1).await.unwrap()[0], version);
    }
    futures::future::try_join_all(readers).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn local_files_are_not_cached() {
    let (cache, folder, path) = (range_cache(), tempfile::tempdir().unwrap(), Path::from("file"));
    let files = object_store::local::LocalFileSystem::new_with_prefix(folder.path()).unwrap();
    let store = cache.wrap("file", Arc::new(files));
    for text in ["one", "two"] {
        std::fs::write(folder.path().join("file"), text).unwrap();
        assert_eq!(store.get_range(&path, 0..3).await.unwrap(), text);
    }
    assert_eq!(cache.summary().entries_in_memory, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_that_adds_a_prefix_is_asked_for_the_readers_path() {
    let store = range_cache().wrap("memory", Arc::new(PrefixStore::new(InMemory::new(), "data")));
    store.put(&"object".into(), "rows".into()).await.unwrap();
    assert_eq!(store.get_range(&"object".into(), 0..4).await.unwrap(), "rows");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_reads_nothing_of_a_later_version_past_its_own_end() {
    let (store, path) =
        (range_cache().wrap("memory", Arc::new(InMemory::new())), Path::from("object"));
    for old in ["", "old"] {
        store.put(&path, old.into()).await.unwrap();
        let snapshot = store.snapshot();
        snapshot.head(&path).await.unwrap();
        store.put(&path, "new and longer".into()).await.unwrap();
        let errors = [
            snapshot.get(&path).await.err(),
            snapshot.get_range(&path, 4..7).await.err(),
            snapshot.get_ranges(&path, &[0..1, 1..7]).await.err(),
        ];
        assert!(
            errors.iter().all(|it| matches!(it, Some(Error::Precondition { .. }))),
            "{errors:?}"
        );
    }
}
