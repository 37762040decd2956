//! A query reads one version of each file, and never an old one.

use super::*;
use datafusion::object_store::memory::InMemory;
use datafusion::physical_plan::{collect, execution_plan::reset_plan_states};
use futures::{TryStreamExt, future::try_join_all};
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_is_rewritten_or_deleted_is_never_served() {
    for path in ["t/a.parquet", "t/", "t"] {
        let server = Server::start().await;
        put(&server, "t/a.parquet", versioned(0, 100)).await;
        put(&server, "t/b.parquet", versioned(0, 0)).await;
        let session = session_on(&server, path).await;
        // Most of these have the same size as the one before, and are written in the same second.
        for (version, rows) in [(0, 100), (2, 100), (4, 100), (6, 100), (8, 20_000), (10, 50)] {
            put(&server, "t/a.parquet", versioned(version, rows)).await;
            // This one is answered from statistics.
            assert_eq!(run(&session, "SELECT min(version) FROM t").await, [version.to_string()]);
            for _ in 0..2 {
                assert_eq!(run(&session, SUM).await, sum_of(version, rows), "{path}");
            }
        }
        server.client().delete(&"t/a.parquet".into()).await.unwrap();
        assert_eq!(run(&session, "SELECT id FROM t").await, [""; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_in_a_large_folder_gives_no_wrong_answer() {
    let bucket = Arc::new(InMemory::new());
    let put = async |file, version| {
        bucket
            .put(&format!("t/{file}.parquet").into(), versioned(version, 10).into())
            .await
            .unwrap()
    };
    for file in 0..100 {
        put(file, 0).await;
    }
    let session = connect(session(&store(64)).await, bucket.clone());
    register_at(&session, "t/").await;
    assert_eq!(run(&session, SUM).await, ["0|1|4500"]);
    put(99, 7).await;
    assert_eq!(run(&session, SUM).await, ["0|8|4500"]);

    // One that is too large to list in one request is checked only by the scan.
    for file in 100..1001 {
        put(file, 0).await;
    }
    bucket.delete(&"t/0.parquet".into()).await.unwrap();
    put(1001, 0).await;
    assert_eq!(run(&session, SUM).await, ["0|8|45045"]);
    put(99, 9).await;
    let error = try_run(&session, SUM).await.unwrap_err().to_string();
    assert!(error.contains("t/99.parquet has been replaced"), "{error}");
    assert_eq!(run(&session, SUM).await, ["0|10|45045"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_is_replaced_during_a_scan_gives_its_old_rows_or_an_error() {
    for earlier_runs in [0, 2] {
        let server = Server::start().await;
        put(&server, "a.parquet", versioned(0, 100_000)).await;
        let session = session_on(&server, "a.parquet").await;
        run(&session, "SET datafusion.execution.target_partitions = 1").await;
        for _ in 0..earlier_runs {
            run(&session, SUM).await;
        }
        let mut rows =
            session.sql("SELECT version FROM t").await.unwrap().execute_stream().await.unwrap();
        rows.try_next().await.unwrap();
        put(&server, "a.parquet", versioned(5, 100_000)).await;
        match rows.try_collect::<Vec<_>>().await {
            Ok(rest) => {
                assert!(earlier_runs > 0 && lines(&rest).iter().all(|version| version == "0"))
            }
            Err(error) => {
                assert!(earlier_runs == 0 && error.to_string().contains("was replaced"), "{error}")
            }
        }
        assert_eq!(run(&session, SUM).await, sum_of(5, 100_000));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_that_is_run_again_sees_a_rewritten_file() {
    let server = Server::start().await;
    let session = connect(session(&store(64)).await, server.client());
    put(&server, "a.csv", "n\n1\n".into()).await;
    run(&session, "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 's3://bucket/a.csv'").await;
    let plan = session.table("t").await.unwrap().create_physical_plan().await.unwrap();
    for number in ["1", "2"] {
        put(&server, "a.csv", format!("n\n{number}\n").into()).await;
        let rows = collect(reset_plan_states(plan.clone()).unwrap(), session.task_ctx()).await;
        assert_eq!(lines(&rows.unwrap()), [number]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sessions_whose_stores_share_a_path_get_only_what_each_could_read() {
    let (store, mut kept) = (store(64), Vec::new());
    for version in [0, 2] {
        let server = Server::start().await;
        put(&server, "a.parquet", versioned(version, 100)).await;
        let session = connect(session(&store).await, server.client());
        register_at(&session, "a.parquet").await;
        for _ in 0..2 {
            assert_eq!(run(&session, SUM).await, sum_of(version, 100));
        }
        let refused = connect(session, server.client_with_wrong_secret());
        assert!(try_run(&refused, SUM).await.is_err());
        kept.push(refused);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_rewrites_give_no_stale_or_mixed_answer() {
    const REWRITES: i64 = 1000;
    const ROWS: i64 = 50;
    let both_sides =
        "SELECT min(a.version), max(b.version), sum(a.id) FROM t a JOIN t b USING (id)";

    let (server, written) = (Server::start().await, Arc::new(AtomicI64::new(0)));
    put(&server, "t/a.parquet", versioned(0, ROWS)).await;
    let (store, mut readers) = (store(64), Vec::new());
    for (path, is_declared) in [("t/a.parquet", false), ("t/", false), ("t/a.parquet", true)] {
        let (session, written) = (connect(session(&store).await, server.client()), written.clone());
        register_at(&session, path).await;
        if is_declared {
            forebay_datafusion::SessionExt::cache_table(&session, "t").await.unwrap();
        }
        readers.push(tokio::spawn(async move {
            loop {
                let oldest = written.load(SeqCst);
                match try_run(&session, both_sides).await {
                    Ok(answer) => {
                        let version = answer[0].split('|').next().unwrap().parse().unwrap();
                        assert!(
                            version >= oldest && answer == sum_of(version, ROWS),
                            "{answer:?} after {oldest}"
                        );
                    }
                    Err(error) => assert!(
                        oldest < REWRITES && error.to_string().contains("replaced"),
                        "{error}"
                    ),
                }
                if oldest == REWRITES {
                    break;
                }
            }
        }));
    }
    let writer = server.client();
    for version in 1..=REWRITES {
        writer.put(&"t/a.parquet".into(), versioned(version, ROWS).into()).await.unwrap();
        written.store(version, SeqCst);
    }
    try_join_all(readers).await.unwrap();
}
