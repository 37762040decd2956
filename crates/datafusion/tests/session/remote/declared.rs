//! `cache_table` follows its files.

use super::*;
use datafusion::object_store::local::LocalFileSystem;
use forebay_datafusion::SessionExt;

#[tokio::test(flavor = "multi_thread")]
async fn a_cache_is_filled_again_when_a_file_is_rewritten_added_or_deleted() {
    let (server, folder) = (Server::start().await, tempfile::tempdir().unwrap());
    let local = Arc::new(LocalFileSystem::new_with_prefix(folder.path()).unwrap());
    for (files, url) in
        [(server.client(), "s3://bucket".into()), (local as _, folder.path().display().to_string())]
    {
        let put = async |path: &str, version| {
            files.put(&path.into(), versioned(version, 10).into()).await.unwrap()
        };
        put("t/a.parquet", 0).await;
        let session = connect(session(&store(64)).await, server.client());
        session.register_parquet("t", format!("{url}/t/"), Default::default()).await.unwrap();
        session.cache_table("t").await.unwrap().fill(&session.state()).await.unwrap();
        run(&session, &format!("CREATE VIEW v AS {SUM}")).await;
        session.cache_table("v").await.unwrap();
        let check = async |expected: &str| {
            let datasets = "SELECT id FROM forebay.datasets ORDER BY id";
            assert_eq!(run(&session, "SELECT * FROM v").await, [expected], "{url}");
            let filled = run(&session, datasets).await;
            assert_eq!(run(&session, SUM).await, [expected], "{url}");
            assert_eq!(run(&session, datasets).await.last(), filled.last());
        };
        check("0|1|45").await;
        put("t/a.parquet", 2).await;
        check("2|3|45").await;
        put("t/b.parquet", 8).await;
        check("2|9|90").await;
        files.delete(&"t/a.parquet".into()).await.unwrap();
        check("8|9|45").await;

        let datasets = "SELECT id FROM forebay.datasets ORDER BY id";
        let filled = run(&session, datasets).await;
        put("t/_SUCCESS", 0).await;
        check("8|9|45").await;
        assert_eq!(run(&session, datasets).await.last(), filled.last());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_local_file_that_is_rewritten_in_place_at_once_is_seen() {
    let (session, folder) = (session(&store(64)).await, tempfile::tempdir().unwrap());
    let path = folder.path().join("a.parquet");
    std::fs::write(&path, versioned(0, 10)).unwrap();
    session.register_parquet("t", path.to_str().unwrap(), Default::default()).await.unwrap();
    session.cache_table("t").await.unwrap();
    for version in 1..20 {
        assert_eq!(run(&session, SUM).await, sum_of(version - 1, 10));
        std::fs::write(&path, versioned(version, 10)).unwrap();
    }
}
