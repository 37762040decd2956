//! Queries that write files.

use crate::support::*;
use datafusion::arrow::datatypes::DataType::Int64;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::object_store::memory::InMemory;
use datafusion::object_store::throttle::{ThrottleConfig, ThrottledStore};
use futures::future::join_all;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

#[tokio::test(flavor = "multi_thread")]
async fn a_query_does_not_run_far_ahead_of_a_store_that_takes_nothing() {
    let session = session(&store(32)).await;
    let never =
        ThrottleConfig { wait_put_per_call: Duration::from_secs(3600), ..Default::default() };
    let url = ObjectStoreUrl::parse("memory://").unwrap();
    session
        .register_object_store(url.as_ref(), Arc::new(ThrottledStore::new(InMemory::new(), never)));
    let batches = Arc::new(AtomicUsize::new(0));
    let counter = batches.clone();
    let count = move |arguments: &[ColumnarValue]| {
        counter.fetch_add(1, Relaxed);
        Ok(arguments[0].clone())
    };
    session.register_udf(create_udf(
        "counted",
        vec![Int64],
        Int64,
        Volatility::Volatile,
        Arc::new(count),
    ));
    run(&session, "SET datafusion.execution.target_partitions = 1").await;

    // A batch is a MiB of CSV, and a part is ten.
    let rows = "SELECT counted(value), repeat('x', 120) FROM range(2000000)";
    let sql = format!("COPY ({rows}) TO 'memory:///t.csv'");
    let copy = tokio::spawn(async move { run(&session, &sql).await });
    let mut before = 0;
    while before < 20 || before < batches.load(Relaxed) {
        assert!(!copy.is_finished());
        before = batches.load(Relaxed);
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    assert!(before < 70, "{before}");
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_that_each_fit_alone_all_finish() {
    let (store, folder) = (store(16), tempfile::tempdir().unwrap());
    let session = session(&store).await;
    let copy = |file: usize| {
        let format = ["parquet", "parquet", "csv", "json", "arrow"][file % 5];
        let sql =
            format!("COPY ({}) TO '{}/{file}.{format}'", noise(100_000), folder.path().display());
        let session = session.clone();
        tokio::spawn(async move { run(&session, &sql).await })
    };
    for rows in join_all((0..20).map(copy)).await {
        assert_eq!(rows.unwrap(), ["100000"]);
    }
    empties(&store).await;
}
