//! `CREATE TABLE`, with the rows in the store.

use crate::support::*;
use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::MemTable;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::prelude::SessionContext;
use forebay::{MIB, Store};
use forebay_datafusion::{ForebayTable, SessionExt};
use futures::future::{join, try_join_all};
use std::sync::Arc;

async fn in_store(session: &SessionContext, sql: &str) -> Result<Vec<String>> {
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
    let (ours, plain, theirs) = (session(&store(16)).await, session(&store(16)).await, stock());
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
        let outcomes =
            [in_store(&ours, sql).await, try_run(&plain, sql).await, try_run(&theirs, sql).await];
        let [found, on_plain, wanted] =
            outcomes.map(|it| it.map_err(|error| error.strip_backtrace()));
        assert_eq!([&found, &on_plain], [&wanted; 2], "{sql}");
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
async fn the_result_of_the_sessions_own_sql_goes_into_the_store() {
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
        for name in ["t", "s.u", "small"] {
            assert!(is_in_store(&ours, name).await, "{name}");
        }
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
async fn small_batches_in_the_copy_become_few_and_keep_their_order() {
    let (ours, theirs, rows) = (session(&store(8)).await, stock(), mixed(4, 20_000));
    for session in [&ours, &theirs] {
        register(session, "t", &rows);
        run(session, "SET datafusion.execution.batch_size = 20").await;
        run(session, "SET datafusion.execution.target_partitions = 1").await;
    }
    let nested = "named_struct('k', k, 'w', w), [s, s], map('id', id), arrow_cast(s, 'Dictionary(Int32, Utf8)')";
    // The keys of this one could not number the values of two batches.
    let narrow = "arrow_cast(CAST(id AS TEXT), 'Dictionary(Int8, Utf8)')";
    for (last_columns, is_merged) in [(nested, true), (narrow, false)] {
        let sql = format!(
            "SELECT * EXCEPT (c), {last_columns} AS last FROM (SELECT * FROM t ORDER BY id LIMIT 20000)"
        );
        let batches = collect_as_for_a_table(&ours, &sql).await.concat();
        assert_eq!(batches.len() < 100, is_merged, "{} batches", batches.len());
        for column in batches.iter().flat_map(RecordBatch::columns) {
            column.to_data().validate_full().unwrap();
        }
        assert!(lines(&batches) == run(&theirs, &sql).await, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_copy_of_many_columns_has_no_more_batches_than_that_of_one() {
    let (ours, theirs) = (session(&store(16)).await, stock());
    let columns = Vec::from_iter((0..300).map(|it| format!("value * {it} AS c{it}"))).join(", ");
    let sql = format!("SELECT {columns} FROM range(10000)");
    let partitions = collect_as_for_a_table(&ours, &sql).await;
    assert!(partitions.iter().all(|batches| batches.len() <= 1));
    assert!(sorted(lines(&partitions.concat())) == sorted(run(&theirs, &sql).await));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_of_lists_goes_into_the_store_whether_or_not_its_rows_are_slices() {
    let session = session(&store(16)).await;
    for (rows, offset) in [(10, 0), (10, 1), (300_000, 1)] {
        let lists =
            format!("SELECT named_struct('l', [value, 1]) AS s, [value] AS l FROM range({rows})");
        let sql = format!("CREATE OR REPLACE TABLE t AS SELECT * FROM ({lists}) OFFSET {offset}");
        run(&session, &sql).await;
        assert!(is_in_store(&session, "t").await, "{sql}");
        let matching = run(&session, "SELECT count(*) FROM t WHERE s.l[1] = l[1]").await;
        assert_eq!(matching, [(rows - offset).to_string()]);
    }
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
async fn a_prepared_statement_is_not_taken_for_a_tables() {
    let store = store(16);
    let session = session(&store).await;
    create_on_heap(&session, "big", &format!("AS {}", noise(1000))).await;
    for between in ["CREATE VIEW v AS SELECT 1", "SELECT * FROM range(1)", "DROP TABLE IF EXISTS t"]
    {
        for sql in ["PREPARE p AS SELECT * FROM big", between] {
            session.sql(sql).await.unwrap();
        }
        let _rows = session.sql("EXECUTE p").await.unwrap().collect().await.unwrap();
        assert_eq!(store.stats().chunks, 0, "{between}");
        run(&session, "DEALLOCATE p").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_that_creates_nothing_does_not_keep_the_next_table_out_of_the_store() {
    let session = session(&store(16)).await;
    let (create, in_vain) = ("CREATE TABLE t (a INT)", "CREATE TABLE IF NOT EXISTS t (a INT)");
    // Nothing is collected, so no query is planned between them.
    for sql in [create, in_vain, "DROP TABLE t", create, in_vain, "CREATE TABLE u (a INT)"] {
        session.sql(sql).await.unwrap();
    }
    assert!(is_in_store(&session, "t").await && is_in_store(&session, "u").await);
}

#[test]
fn a_table_is_created_and_changed_without_tokio() {
    futures::executor::block_on(async {
        let session = stock().with_forebay(&store(16)).unwrap();
        for sql in [
            "CREATE TABLE t AS SELECT 1 n",
            "INSERT INTO t VALUES (2)",
            "DELETE FROM t WHERE n = 1",
        ] {
            run(&session, sql).await;
        }
        assert!(is_in_store(&session, "t").await);
        assert_eq!(run(&session, "SELECT * FROM t").await, ["2"]);
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn the_collected_rows_keep_to_the_sessions_own_limit() {
    let store = store(512);
    let account = store.account().child("limited").limit(8 * MIB).open().unwrap();
    let session = session(&store).await.charged_to(&account).unwrap();
    let _rows = collect_as_for_a_table(&session, &noise(400_000)).await;
    assert!((1..2 * MIB).contains(&account.used()), "{account:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_collected_rows_count_against_the_disk_quota() {
    let store = Store::builder().memory(16 * MIB).disk_quota(40 * MIB as u64).build().unwrap();
    let session = session(&store).await;
    let rows = collect_as_for_a_table(&session, &noise(400_000)).await;
    assert!(store.stats().disk_bytes > 8 * MIB as u64, "{:?}", store.stats());
    drop(rows);
    empties(&store).await;
    assert_eq!(store.stats().disk_bytes, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn collected_rows_that_have_no_room_fail_their_statement_and_name_the_way_without_them() {
    for quota in [0, 14 * MIB as u64] {
        let store = Store::builder().memory(16 * MIB).disk_quota(quota).build().unwrap();
        let session = session(&store).await;
        let create = |rows| format!("CREATE TABLE t AS SELECT repeat('x', 100) FROM range({rows})");
        let error = try_run(&session, &create(400_000)).await.unwrap_err();
        exhausted(&error);
        assert!(error.to_string().contains("sql_in_store"), "{error}");
        empties(&store).await;

        in_store(&session, &create(400_000)).await.unwrap();
        run(&session, "DROP TABLE t").await;
        // This copy fits in memory, though not in its usual share or on the disk.
        run(&session, &create(80_000)).await;
        assert_eq!(run(&session, "SELECT count(*) FROM t").await, ["80000"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_starts_small_grows_within_the_budget() {
    let store = store(4);
    let session = session(&store).await;
    let starts = [
        "(id BIGINT, hash BIGINT, text TEXT)".to_owned(),
        format!("AS {} WHERE false", noise(10)),
        format!("AS {} WHERE hash < 0", noise(10)),
        "(id BIGINT, hash BIGINT, text TEXT) AS VALUES (NULL, NULL, NULL)".to_owned(),
    ];
    for start in starts {
        run(&session, &format!("CREATE TABLE t {start}")).await;
        run(&session, "CREATE VIEW v AS SELECT id FROM t").await;
        run(&session, &format!("INSERT INTO t {}", noise(400_000))).await;
        assert!(store.stats().disk_bytes > 0, "{start}");
        assert_eq!(run(&session, "SELECT count(id) FROM v").await, ["400000"]);
        run(&session, "DROP VIEW v").await;
        run(&session, "DROP TABLE t").await;
        empties(&store).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_that_takes_paths_for_tables_creates_its_own_in_the_store() {
    let store = store(64);
    let before = stock().enable_url_table().with_forebay(&store).unwrap();
    let after = session(&store).await.enable_url_table();
    let both = after.charged_to(store.account()).unwrap();
    let create = async |session: SessionContext, name: String| {
        for verb in ["CREATE", "CREATE OR REPLACE"] {
            run(&session, &format!("{verb} TABLE {name} AS SELECT 1")).await;
            assert!(is_in_store(&session, &name).await, "{verb} {name}");
        }
        run(&session, &format!("DROP TABLE {name}")).await;
    };
    for session in [before, after.clone(), both] {
        // The lookup of a name waits, so tasks change threads, and the statements of one task take turns.
        let pair = |n| {
            join(create(session.clone(), format!("a{n}")), create(session.clone(), format!("b{n}")))
        };
        pair(0).await;
        try_join_all((1..9).map(pair).map(tokio::spawn)).await.unwrap();
    }
}

/// Builds every node of a plan anew.
#[derive(Debug)]
struct Rebuild;

impl OptimizerRule for Rebuild {
    fn name(&self) -> &str {
        "rebuild"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        plan.transform_up(|node| node.recompute_schema().map(Transformed::yes))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_later_rule_of_the_users_does_not_keep_a_table_out_of_the_store() {
    let session = session(&store(16)).await;
    session.add_optimizer_rule(Arc::new(Rebuild));
    run(&session, &format!("CREATE TABLE t AS {}", noise(10))).await;
    assert!(is_in_store(&session, "t").await);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_copy_of_a_wide_struct_has_few_batches_and_keeps_its_nulls() {
    let session = session(&store(8)).await;
    let rows = RecordBatch::try_from_iter([("s", crate::passes::wide_struct(25_000, 70))]).unwrap();
    run(&session, "SET datafusion.execution.target_partitions = 1").await;
    session.register_batch("rows", rows.clone()).unwrap();
    let copy = collect_as_for_a_table(&session, "SELECT * FROM rows").await.concat();
    assert_eq!(copy.len(), 2);
    assert!(lines(&copy) == lines(&[rows]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_of_text_that_compresses_well_gets_batches_by_its_decoded_size() {
    let session = session(&store(64)).await;
    let rows = "SELECT value AS id, repeat('a log line ', 200) || value AS line FROM range(9000)";
    in_store(&session, &format!("CREATE TABLE logs AS {rows}")).await.unwrap();
    // The filter puts the scan's batches together.
    let frame = session.sql("SELECT line FROM logs WHERE id % 10 > 0").await.unwrap();
    let lengths = Vec::from_iter(frame.collect().await.unwrap().iter().map(RecordBatch::num_rows));
    assert_eq!(lengths.iter().sum::<usize>(), 8100);
    assert!(lengths.iter().all(|&rows| rows < 2100), "{lengths:?}");
}
