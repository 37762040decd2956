//! Executors' caches of remote files, in front of a real S3 server.

use crate::fleet::{Fleet, rows};
use crate::server::Server;
use crate::support::EXECUTOR;
use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::prelude::SessionContext;
use forebay_ballista::ClusterExt;
use object_store::ObjectStoreExt;
use std::sync::Arc;

const FILES: i64 = 40;
pub const TABLE: &str = "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 's3://bucket/t/'";
const SUM: &str = "SELECT sum(n) FROM t WHERE n % 2 = 0";

/// Each has the same size whatever its values, which are `2 * half` and the next.
pub async fn put(server: &Server, file: i64, half: i64) {
    let values = Int64Array::from_iter_values((0..1000).map(|row| 2 * half + row % 2));
    let rows = RecordBatch::try_from_iter([("n", Arc::new(values) as _)]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
    writer.write(&rows).unwrap();
    let path = format!("t/part={}/{file}.parquet", file % 4);
    server.client().put(&path.into(), writer.into_inner().unwrap().into()).await.unwrap();
}

async fn server() -> Server {
    let server = Server::start().await;
    for file in 0..FILES {
        put(&server, file, 1).await;
    }
    server
}

async fn session(fleet: &Fleet, server: &Server, adaptive: bool) -> SessionContext {
    let session = fleet.session(4, adaptive).await;
    session.register_object_store(&"s3://bucket".parse().unwrap(), server.client());
    session.sql(TABLE).await.unwrap();
    session
}

/// How many files the cluster fetches for a query.
async fn fetches(server: &Server, session: &SessionContext, sql: &str, sum: i64) -> u64 {
    let file_bytes = server.client().head(&"t/part=0/0.parquet".into()).await.unwrap().size;
    server.take_bytes();
    assert_eq!(rows(session, sql).await.unwrap(), [sum.to_string()]);
    server.take_bytes() / file_bytes
}

#[tokio::test(flavor = "multi_thread")]
async fn a_files_tasks_go_to_one_executor_and_a_loss_moves_only_its_share() {
    let server = server().await;
    let mut fleet =
        Fleet::start_in(server.environment().into(), &[], &["--memory=128MiB", "--vcores=4"], 3)
            .await;
    let [adaptive, plain] =
        [session(&fleet, &server, true).await, session(&fleet, &server, false).await];
    assert!(fetches(&server, &adaptive, SUM, FILES * 1000).await >= FILES as u64);
    assert_eq!(fetches(&server, &plain, SUM, FILES * 1000).await, 0);
    // Ballista groups these files in another way.
    assert_eq!(
        fetches(&server, &adaptive, &format!("{SUM} AND part <> '1'"), FILES * 750).await,
        0
    );
    let explained = rows(&plain, &format!("EXPLAIN ANALYZE {SUM}")).await.unwrap().concat();
    assert!(
        explained
            .lines()
            .any(|line| line.contains("DataSourceExec") && line.contains("cache_hits")),
        "{explained}"
    );

    put(&server, 7, 2).await;
    fetches(&server, &adaptive, SUM, (FILES + 1) * 1000).await;
    fleet.kill(0);
    assert!(
        (1..FILES as u64 * 3 / 4)
            .contains(&fetches(&server, &adaptive, SUM, (FILES + 1) * 1000).await)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn with_a_folder_an_executor_is_warm_after_a_kill() {
    let (server, folder) = (server().await, tempfile::tempdir().unwrap());
    let folder = format!("--cache-dir={}", folder.path().display());
    for (flag, is_warm) in [(&*folder, true), ("--no-remote-cache", false)] {
        let mut fleet =
            Fleet::start_in(server.environment().into(), &[], &[EXECUTOR[0], EXECUTOR[1], flag], 1)
                .await;
        let session = session(&fleet, &server, true).await;
        fetches(&server, &session, SUM, FILES * 1000).await;
        fleet.kill(0);
        crate::support::until(&session, |status| status.memory.workers.is_empty()).await;
        fleet.add(0).await;
        assert_eq!(fetches(&server, &session, SUM, FILES * 1000).await == 0, is_warm);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cache_of_a_table_or_a_view_follows_its_files_and_that_of_a_frame_does_not() {
    let server = server().await;
    let fleet = Fleet::start_in(server.environment().into(), &[], &EXECUTOR, 1).await;
    let session = session(&fleet, &server, true).await;
    session.cache_table("t").await.unwrap();
    session.sql(&format!("CREATE VIEW v AS {SUM}")).await.unwrap();
    session.cache_table("v").await.unwrap();
    let frame = session.sql(SUM).await.unwrap().cache().await.unwrap();
    session.register_table("frame", frame.into_view()).unwrap();
    let check = async |thousands: i64| {
        for (sql, thousands) in
            [("SELECT * FROM v", thousands), (SUM, thousands), ("SELECT * FROM frame", FILES)]
        {
            assert_eq!(
                rows(&session, sql).await.unwrap(),
                [(thousands * 1000).to_string()],
                "{sql}"
            );
        }
    };
    check(FILES).await;
    put(&server, 7, 2).await;
    check(FILES + 1).await;
    put(&server, FILES, 5).await;
    check(FILES + 6).await;
    server.client().delete(&"t/part=3/7.parquet".into()).await.unwrap();
    check(FILES + 4).await;
    // The fills of the earlier versions are freed.
    assert_eq!(crate::support::settled(&session).await.caches.len(), 3);
}
