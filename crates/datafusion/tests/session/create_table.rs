//! `CREATE TABLE`, with the rows in the store.

use crate::support::*;
use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::MemTable;
use datafusion::prelude::SessionContext;
use forebay::{MIB, Store};
use forebay_datafusion::{ForebayTable, SessionExt};
use std::sync::Arc;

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

async fn is_in_store(session: &SessionContext, name: &str) -> bool {
    session.table_provider(name).await.unwrap().is::<ForebayTable>()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_result_of_the_sessions_own_sql_goes_into_the_store() {
    let quota = Store::builder().memory(8 * MIB).disk_quota(1 << 30).build().unwrap();
    for store in [store(8), store(512), quota] {
        let (ours, theirs) = (session(&store).await, stock());
        let statements = [
            format!("CREATE TABLE t AS {}", noise(300_000)),
            "CREATE SCHEMA s".into(),
            "CREATE TABLE s.u (id BIGINT PRIMARY KEY, n BIGINT DEFAULT 7) AS SELECT id, hash FROM t".into(),
            "INSERT INTO s.u (id) VALUES (-1)".into(),
            "SELECT id, n FROM s.u WHERE id < 2 GROUP BY id ORDER BY id".into(),
            format!("CREATE OR REPLACE TABLE t AS {} ORDER BY hash", noise(200_000)),
            "SELECT count(*), sum(hash), max(text) FROM t".into(),
            "SELECT * FROM t ORDER BY id LIMIT 3".into(),
            "CREATE TABLE small AS SELECT * FROM t LIMIT 10".into(),
            "CREATE TABLE failed AS SELECT 1 / (value - 900000) FROM range(1000000)".into(),
        ];
        for sql in statements {
            let outcomes = [try_run(&ours, &sql).await, try_run(&theirs, &sql).await];
            let [found, wanted] = outcomes.map(|it| it.map_err(|error| error.strip_backtrace()));
            assert_eq!(found, wanted, "{sql}");
        }
        assert!(is_in_store(&ours, "t").await && is_in_store(&ours, "s.u").await);
        assert!(!is_in_store(&ours, "small").await);
        run(&ours, "DROP TABLE t").await;
        run(&ours, "DROP TABLE small").await;
        run(&ours, "DROP SCHEMA s CASCADE").await;
        empties(&store).await;
    }
}

/// Makes the calls that DataFusion makes for `CREATE TABLE`, up to the last.
async fn collect_as_for_a_table(session: &SessionContext, sql: &str) -> Vec<Vec<RecordBatch>> {
    let plan = session.sql(sql).await.unwrap().into_optimized_plan().unwrap();
    session.table("new").await.unwrap_err();
    session.execute_logical_plan(plan).await.unwrap().collect_partitioned().await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_that_only_seems_to_be_for_a_table_gets_all_its_rows() {
    let store = store(8);
    let (ours, theirs, rows) = (session(&store).await, stock(), mixed(3, 60_000));
    [&ours, &theirs].into_iter().for_each(|session| register(session, "t", &rows));
    let sql = "SELECT *, named_struct('k', k, 's', s), arrow_cast([k, k], 'FixedSizeList(2, Int32)') FROM t";
    let batches = collect_as_for_a_table(&ours, sql).await.concat();
    assert!(store.stats().chunks > 0, "the query was taken for a table's");
    for column in batches.iter().flat_map(RecordBatch::columns) {
        column.to_data().validate_full().unwrap();
    }
    let wanted = sorted(run(&theirs, sql).await);
    assert_eq!(sorted(lines(&batches)), wanted);
    drop(batches);
    empties(&store).await;

    let batches = collect_as_for_a_table(&ours, sql).await.concat();
    drop((ours, store));
    assert_eq!(sorted(lines(&batches)), wanted, "the rows outlive the store");
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_table_of_exactly_the_collected_batches_is_replaced_and_only_once() {
    let session = session(&store(16)).await;
    let all = collect_as_for_a_table(&session, &noise(200_000)).await;
    let table_of = |batches| Arc::new(MemTable::try_new(all[0][0].schema(), batches).unwrap());
    let kept = table_of(all.clone());
    session.register_table("kept", kept.clone()).unwrap();
    session.register_table("part", table_of(vec![all[0][..1].to_vec()])).unwrap();
    session.register_table("first", table_of(all.clone())).unwrap();
    session.register_table("second", table_of(all.clone())).unwrap();
    for name in ["kept", "part", "first", "second"] {
        assert_eq!(is_in_store(&session, name).await, name == "first", "{name}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_ordinary_query_is_not_taken_for_a_tables() {
    let store = store(16);
    let session = session(&store).await;
    // The name of a table function is looked up, and not found.
    session.sql(&noise(200_000)).await.unwrap().into_optimized_plan().unwrap();
    let rows = session.sql(&noise(200_000)).await.unwrap().collect().await.unwrap();
    empties(&store).await;
    assert_eq!(rows.iter().map(RecordBatch::num_rows).sum::<usize>(), 200_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_collected_rows_keep_to_the_sessions_own_limit_and_a_small_table_needs_no_room() {
    let store = store(512);
    let account = store.account().child("limited").limit(8 * MIB).open().unwrap();
    let session = session(&store).await.charged_to(&account).unwrap();
    let rows = collect_as_for_a_table(&session, &noise(400_000)).await;
    assert!((1..2 * MIB).contains(&account.used()), "{account:?}");
    drop(rows);

    let _all = store.account().reserve(store.account().available()).unwrap();
    run(&session, "CREATE TABLE t AS SELECT 1").await;
    assert_eq!(run(&session, "SELECT * FROM t").await, ["1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_few_long_views_are_a_large_result() {
    let session = session(&store(64)).await;
    let text = "arrow_cast(repeat('x', 100000) || value, 'Utf8View')";
    for column in [text.to_owned(), format!("named_struct('text', {text})")] {
        run(&session, &format!("CREATE OR REPLACE TABLE t AS SELECT {column} FROM range(20)"))
            .await;
        assert!(is_in_store(&session, "t").await, "{column}");
    }
}
