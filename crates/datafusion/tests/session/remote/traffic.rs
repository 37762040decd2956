//! What is fetched and what is kept.

use super::*;
use crate::server::Fault;
use datafusion::physical_plan::filter::FilterExec;
use forebay_datafusion::{RangeCache, SessionExt};

const ROWS: i64 = 100_000;

async fn server() -> Server {
    let server = Server::start().await;
    put(&server, "a.parquet", versioned(0, ROWS)).await;
    server
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_query_asks_only_for_the_version_and_encodes_the_columns() {
    let (server, store) = (server().await, store(64));
    let session = connect(session(&store).await, server.client());
    register_at(&session, "a.parquet").await;
    let self_join = "SELECT sum(a.id), sum(b.id) FROM t a JOIN t b USING (id)";
    let (_, first) = analyse(&session, self_join).await;
    assert_eq!(metric(&first, "encoded_row_groups"), 0);
    assert!(metric(&first, "cache_misses") > 0 && metric(&first, "bytes_fetched") > 0);

    // The store's sessions share the cache.
    let other = connect(crate::support::session(&store).await, server.client());
    register_at(&other, "a.parquet").await;
    server.take_counts();
    let (_, second) = analyse(&other, self_join).await;
    assert_eq!((server.take_counts(), metric(&second, "encoded_row_groups")), ((0, 1), 20));

    let explained = run(&session, "EXPLAIN ANALYZE SELECT sum(id) FROM t").await.concat();
    assert!(
        explained.contains("cache_hits=10, cache_misses=0") && explained.contains("bytes_saved=8"),
        "{explained}"
    );
    drop((session, other, first, second));
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lookup_that_is_repeated_fetches_no_more_of_its_row_group() {
    let (server, rows) =
        (Server::start().await, Arc::new(Int64Array::from_iter_values(0..500_000)));
    let rows = RecordBatch::try_from_iter([("id", rows as _)]).unwrap();
    let settings = WriterProperties::builder().set_dictionary_enabled(false).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), Some(settings)).unwrap();
    writer.write(&rows).unwrap();
    put(&server, "a.parquet", writer.into_inner().unwrap()).await;
    let session = session_on(&server, "a.parquet").await;
    for _ in 0..3 {
        assert_eq!(run(&session, "SELECT id FROM t WHERE id = 77").await, ["77"]);
    }
    assert!(server.take_bytes() < 1_000_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn partitions_do_not_each_ask_for_the_versions_of_a_large_folder() {
    let server = Server::start().await;
    for file in 0..150 {
        put(&server, &format!("t/{file}.parquet"), versioned(0, 2)).await;
    }
    let session = session_on(&server, "t/").await;
    run(&session, "SET datafusion.execution.target_partitions = 16").await;
    for _ in 0..2 {
        server.take_counts();
        assert_eq!(run(&session, SUM).await, ["0|1|150"]);
    }
    // The one `GET` is the listing.
    assert!(matches!(server.take_counts(), (1, 150..=300)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sampled_filter_and_its_join_narrow_a_scan_of_a_table_with_declared_columns() {
    let server = server().await;
    put(&server, "names.parquet", parquet(&mixed(1, 2000))).await;
    let session = connect(session(&store(64)).await, server.client());
    for (table, file) in [("t (id BIGINT)", "a"), ("names", "names")] {
        run(&session, &format!("CREATE EXTERNAL TABLE {table} STORED AS PARQUET LOCATION 's3://bucket/{file}.parquet'")).await;
    }
    let sql = "SELECT id FROM names JOIN t USING (id) WHERE s = 'ash' AND k = 5";
    run(&session, sql).await;
    let (rows, nodes) = analyse(&session, sql).await;
    let scan = nodes.iter().rfind(|node| node.name() == "ForebayRemoteScanExec").unwrap();
    assert!(!rows.is_empty() && scan.metrics().unwrap().output_rows() == Some(rows.len()));
    let filter = nodes.iter().find_map(|node| node.downcast_ref::<FilterExec>()).unwrap();
    assert_eq!(filter.default_selectivity(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn turned_off_it_keeps_nothing() {
    let (server, store) = (server().await, store(32));
    let session = connect(session(&store).await.with_remote_cache(None).unwrap(), server.client());
    assert_eq!(session.copied_config().target_partitions(), 2);
    register_at(&session, "a.parquet").await;
    for _ in 0..2 {
        server.take_bytes();
        let (rows, nodes) = analyse(&session, SUM).await;
        assert_eq!(rows, sum_of(0, ROWS));
        assert!(server.take_bytes() > 0 && has(&nodes, "DataSourceExec"));
    }
    assert_eq!(store.snapshot().keyed_caches, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn with_a_folder_the_columns_are_there_after_a_restart() {
    let (server, folder) = (server().await, tempfile::tempdir().unwrap());
    for is_restart in [false, true] {
        let store = store(64);
        let cache = RangeCache::open(store.keyed_cache("files").folder(folder.path())).unwrap();
        let session =
            connect(session(&store).await.with_remote_cache(Some(cache)).unwrap(), server.client());
        register_at(&session, "a.parquet").await;
        for _ in 0..2 {
            assert_eq!(run(&session, SUM).await, sum_of(0, ROWS));
        }
        assert_eq!(server.take_bytes() == 0, is_restart);
        drop(session);
        empties(&store).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cache_that_is_emptied_during_a_scan_loses_no_row() {
    let (server, store) = (server().await, store(64));
    let cache = RangeCache::open(store.keyed_cache("files")).unwrap();
    let session = connect(
        session(&store).await.with_remote_cache(Some(cache.clone())).unwrap(),
        server.client(),
    );
    run(&session, "SET datafusion.execution.target_partitions = 1").await;
    register_at(&session, "a.parquet").await;
    for _ in 0..2 {
        run(&session, SUM).await;
    }
    let mut rows = session.sql("SELECT id FROM t").await.unwrap().execute_stream().await.unwrap();
    let mut batches = Vec::new();
    while let Some(batch) = futures::TryStreamExt::try_next(&mut rows).await.unwrap() {
        batches.push(batch);
        cache.clear().unwrap();
    }
    assert!(lines(&batches).iter().map(|id| id.parse::<i64>().unwrap()).eq(0..ROWS));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_fails_with_its_fetch_and_the_next_is_right() {
    let server = server().await;
    for fault in [Fault::Error, Fault::Silence, Fault::CutShort, Fault::TooShort] {
        let session = connect(session_on(&server, "a.parquet").await, server.impatient_client());
        server.state.lock().fault = Some(fault);
        assert!(try_run(&session, SUM).await.is_err(), "{fault:?}");
        server.state.lock().fault = None;
        connect(session.clone(), server.client());
        assert_eq!(run(&session, SUM).await, sum_of(0, ROWS));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sessions_store_can_be_registered_again() {
    let server = server().await;
    let session = session_on(&server, "a.parquet").await;
    let own =
        session.runtime_env().object_store_registry.get_store(&"s3://bucket".parse().unwrap());
    let session = connect(session, own.unwrap());
    for _ in 0..3 {
        assert_eq!(run(&session, SUM).await, sum_of(0, ROWS));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn other_formats_have_their_bytes_cached() {
    let server = Server::start().await;
    let session = connect(session(&store(64)).await, server.client());
    put(&server, "t/a.csv", "n\n1\n2\n".into()).await;
    run(&session, "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 's3://bucket/t/'").await;
    assert_eq!(run(&session, "SELECT sum(n) FROM t WHERE n > 1").await, ["2"]);
    server.take_bytes();
    assert_eq!(
        (run(&session, "SELECT sum(n) FROM t").await, server.take_bytes()),
        (vec!["3".into()], 0)
    );
    put(&server, "t/a.csv", "n\n3\n4\n".into()).await;
    assert_eq!(run(&session, "SELECT sum(n) FROM t").await, ["7"]);
}
