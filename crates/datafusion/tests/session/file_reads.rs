//! The charge for what scans read of files.

use crate::support::*;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::{ObjectStoreExt, memory::InMemory, path::Path};
use forebay::MIB;
use forebay_datafusion::SessionExt;
use futures::StreamExt;
use std::sync::Arc;

#[tokio::test(flavor = "multi_thread")]
async fn ranges_are_charged_while_they_are_held_and_never_refused() {
    let store = store(16);
    let session = session(&store).await.with_remote_cache(None).unwrap();
    let url = ObjectStoreUrl::parse("memory://").unwrap();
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
async fn the_footers_of_wide_files_take_a_small_part_of_the_budget() {
    let (session, folder) = (session(&store(16)).await, tempfile::tempdir().unwrap());
    let columns =
        Vec::from_iter((0..200).map(|column| format!("{column} AS c{column}"))).join(", ");
    let folder = folder.path().display();
    run(&session, &format!("COPY (SELECT {columns}) TO '{folder}/0.parquet'")).await;
    for file in 1..40 {
        std::fs::copy(format!("{folder}/0.parquet"), format!("{folder}/{file}.parquet")).unwrap();
    }
    session.register_parquet("t", format!("{folder}/"), Default::default()).await.unwrap();
    assert_eq!(run(&session, "SELECT sum(c7) FROM t").await, ["280"]);
    let footers = session.runtime_env().cache_manager.get_file_metadata_cache().list_entries();
    assert!((1..40).contains(&footers.len()), "{}", footers.len());
    assert!(footers.values().map(|footer| footer.size_bytes).sum::<usize>() <= MIB);
}

#[tokio::test(flavor = "multi_thread")]
async fn footers_are_charged_once_while_any_query_is_open() {
    let (store, folder) = (store(256), tempfile::tempdir().unwrap());
    let session = session(&store).await;
    let file = format!("{}/t.parquet", folder.path().display());
    run(&session, "SET datafusion.execution.batch_size = 50").await;
    let small_row_groups = "OPTIONS ('format.max_row_group_size' 1)";
    run(&session, &format!("COPY (SELECT * FROM range(4000)) TO '{file}' {small_row_groups}"))
        .await;
    session.register_parquet("t", file, Default::default()).await.unwrap();
    let footers = session.runtime_env().cache_manager.get_file_metadata_cache().list_entries();
    let bytes: usize = footers.values().map(|footer| footer.size_bytes).sum();
    assert!(bytes > MIB, "{bytes}");

    let mut queries = Vec::new();
    for _ in 0..3 {
        let mut rows = session.sql("SELECT 1").await.unwrap().execute_stream().await.unwrap();
        rows.next().await.unwrap().unwrap();
        queries.push(rows);
        let used = store.account().used();
        assert!((bytes..2 * bytes).contains(&used), "{used} for {bytes}");
    }
    drop(queries);
    empties(&store).await;
}
