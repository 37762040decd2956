//! `CREATE TABLE`, with the rows in the store.

use crate::support::*;
use datafusion::prelude::SessionContext;
use forebay_datafusion::SessionExt;

async fn in_store(session: &SessionContext, sql: &str) -> datafusion::error::Result<Vec<String>> {
    rows_of(session.sql_in_store(sql).await?).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_larger_than_the_budget_spills_and_goes_when_it_is_dropped() {
    let store = store(4);
    let session = session(&store).await;
    in_store(&session, &format!("CREATE TABLE t AS {}", noise(400_000))).await.unwrap();
    assert!(store.stats().disk_bytes > 0 && store.stats().peak <= store.stats().limit);

    let totals = |rows: &str| format!("SELECT count(*), sum(hash), max(text) FROM ({rows})");
    assert_eq!(
        run(&session, &totals("SELECT * FROM t")).await,
        run(&stock(), &totals(&noise(400_000))).await
    );
    run(&session, "DROP TABLE t").await;
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn statements_have_the_results_and_the_errors_of_stock() {
    let (ours, theirs) = (session(&store(16)).await, stock());
    let statements = [
        "CREATE TABLE t (id INT PRIMARY KEY, name TEXT DEFAULT 'none')",
        "INSERT INTO t (id) VALUES (1), (2)",
        "SELECT id, name FROM t GROUP BY id ORDER BY id",
        "CREATE TABLE t AS SELECT 1",
        "CREATE TABLE IF NOT EXISTS t AS SELECT 1",
        "CREATE OR REPLACE TABLE t AS SELECT id + 1 AS id FROM t",
        "SELECT * FROM t ORDER BY id",
        "CREATE TABLE twice AS SELECT * FROM t a, t b",
        "CREATE TABLE nowhere.t AS SELECT 1",
        "SELECT * INTO copy FROM t WHERE id > 2",
        "SELECT * FROM copy",
    ];
    for sql in statements {
        let outcomes = [in_store(&ours, sql).await, try_run(&theirs, sql).await];
        let [found, wanted] = outcomes.map(|it| it.map_err(|error| error.strip_backtrace()));
        assert_eq!(found, wanted, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_stays_if_its_replacement_fails() {
    let session = session(&store(16)).await;
    in_store(&session, "CREATE TABLE t AS SELECT value n FROM range(3)").await.unwrap();
    in_store(&session, "CREATE OR REPLACE TABLE t AS SELECT 1 / n FROM t").await.unwrap_err();
    assert_eq!(run(&session, "SELECT sum(n) FROM t").await, ["3"]);
}
