//! Sorts, distinct aggregates and recursion, and which operators are replaced.

use crate::{joins::stingy, support::*};
use datafusion::datasource::MemTable;
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionConfig;
use forebay_datafusion::ForebayTable;
use std::sync::Arc;

#[tokio::test(flavor = "multi_thread")]
async fn sorts_give_what_the_stock_one_does() {
    let store = store(64);
    let orders = [
        "f",
        "f DESC",
        "s DESC NULLS LAST",
        "w NULLS FIRST",
        "c NULLS FIRST",
        "b DESC, w",
        "k DESC",
        "-m",
    ];
    let limits = ["", "LIMIT 1", "LIMIT 10", "LIMIT 50 OFFSET 3", "LIMIT 290", "LIMIT 100000"];
    for (seed, (order, limit)) in
        orders.into_iter().flat_map(|it| limits.map(|limit| (it, limit))).enumerate()
    {
        let sql = format!("SELECT * FROM t ORDER BY {order}, id {limit}");
        // With a few KiB, a top-k has room for its best keys and not for its input.
        for (batch_size, bytes) in [(1, 0), (13, 6000), (8192, usize::MAX)] {
            let config = SessionConfig::new().with_target_partitions(2).with_batch_size(batch_size);
            let (ours, theirs, table) =
                (stingy(&store, config, bytes), stock(), mixed(seed as u64, 300));
            for session in [&ours, &theirs] {
                let batches = (0..300).step_by(20).map(|start| table.slice(start, 20)).collect();
                let table = MemTable::try_new(table.schema(), vec![batches]).unwrap();
                session.register_table("t", Arc::new(table)).unwrap();
            }
            let (found, nodes) = analyse(&ours, &sql).await;
            assert_eq!(found, run(&theirs, &sql).await, "{sql}");
            assert!(nodes.iter().any(|it| it.name().starts_with("ForebaySortExec")), "{sql}");
        }
    }
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_top_k_stops_reading_an_input_that_is_in_the_order_of_its_first_key() {
    let session = stingy(
        &store(64),
        SessionConfig::new().with_target_partitions(1).with_batch_size(100),
        6000,
    );
    let sql = "SELECT value FROM range(1000000000000) ORDER BY value, value % 7 LIMIT 2";
    assert_eq!(run(&session, sql).await, ["0", "1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_top_k_has_its_scan_skip_ties_only_if_no_later_key_can_break_them() {
    let (session, folder) = (session(&store(16)).await, tempfile::tempdir().unwrap());
    let file = format!("'{}/t.parquet'", folder.path().display());
    let rows = "SELECT value AS id, value % 10 AS k FROM range(1000000)";
    run(&session, &format!("COPY ({rows}) TO {file} OPTIONS (max_row_group_size 50000)")).await;
    run(&session, &format!("CREATE EXTERNAL TABLE t STORED AS parquet LOCATION {file}")).await;
    for (column, order, first, filter) in [
        ("k", "k", "0", " < 0"),
        ("k", "k DESC", "9", " > 9"),
        ("id", "k, id DESC", "999990", " <= 0"),
        ("id", "k DESC, id DESC", "999999", " >= 9"),
    ] {
        let sql = format!("SELECT {column} FROM t ORDER BY {order} LIMIT 1");
        assert_eq!(run(&session, &sql).await, [first]);
        let plan = run(&session, &format!("EXPLAIN ANALYZE {sql}")).await.concat();
        assert!(plan.contains("ForebaySort") && plan.contains(filter), "{plan}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_top_k_has_a_tables_scan_skip_what_is_past_its_cutoff_in_each_run() {
    let session = session(&store(32)).await;
    let rows = "SELECT value AS id, nullif(value % 10, 5) AS k FROM range(1000000)";
    run(&session, &format!("CREATE TABLE t AS {rows}")).await;
    for (query, expected) in [
        ("k FROM t ORDER BY k LIMIT 2", ["0", "0"]),
        ("k FROM t WHERE id > 7 ORDER BY k DESC NULLS LAST LIMIT 2", ["9", "9"]),
        ("id AS k FROM t ORDER BY 1 LIMIT 2 OFFSET 1", ["1", "2"]),
        ("id FROM t ORDER BY k, id DESC LIMIT 2", ["999990", "999980"]),
    ] {
        let (found, nodes) = analyse(&session, &format!("SELECT {query}")).await;
        assert_eq!(found, expected, "{query}");
        let scanned = nodes.last().unwrap().metrics().unwrap().output_rows().unwrap();
        assert!(scanned < 600_000, "{query}: {scanned}");
    }

    // With one partition the plan has no node that refuses to run twice.
    run(&session, "SET datafusion.execution.target_partitions = 1").await;
    let (_, nodes) = analyse(&session, "SELECT k FROM t ORDER BY k LIMIT 2").await;
    let again = collect(nodes[0].clone(), session.task_ctx()).await.unwrap();
    assert_eq!(lines(&again), ["0", "0"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_top_k_by_one_key_over_a_table_gives_the_keys_that_the_stock_one_does() {
    let (store, theirs, rows) = (store(64), stock(), mixed(3, 3000));
    let config = SessionConfig::new().with_target_partitions(2).with_batch_size(50);
    let ours = stingy(&store, config, 6000);
    let table = store.table("t", rows.schema()).unwrap();
    for part in 0..6 {
        table.get_or_compute(part, |it| it.write(&rows.slice(part * 500, 500))).unwrap();
    }
    ours.register_table("t", Arc::new(ForebayTable::new(table))).unwrap();
    register(&theirs, "t", &rows);
    for key in ["id", "k", "f", "s", "w", "c", "m", "d", "b"] {
        for order in ["", "DESC", "NULLS FIRST", "DESC NULLS LAST"] {
            let all = run(&theirs, &format!("SELECT {key} FROM t ORDER BY 1 {order}")).await;
            for limit in [1, 20, 400] {
                let sql = format!("SELECT {key} FROM t ORDER BY 1 {order} LIMIT {limit}");
                assert_eq!(run(&ours, &sql).await, all[..limit], "{sql}");
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_input_that_is_known_to_fit_keeps_the_stock_operator() {
    let session = session(&store(64)).await;
    register(&session, "small", &mixed(0, 100));
    register(&session, "large", &mixed(0, 50_000));
    for (table, prefix) in [("small", ""), ("large", "Forebay")] {
        let join = format!("SELECT count(*) FROM {table} a JOIN {table} b USING (id)");
        assert!(has(&analyse(&session, &join).await.1, &format!("{prefix}HashJoinExec")));
        let sort = format!("SELECT id FROM {table} ORDER BY k");
        assert!(has(&analyse(&session, &sort).await.1, &format!("{prefix}SortExec")));
    }
    let top = analyse(&session, "SELECT id FROM small ORDER BY k LIMIT 5").await;
    assert!(has(&top.1, "SortExec(TopK)"));
}

#[tokio::test(flavor = "multi_thread")]
async fn queries_larger_than_the_budget_finish_within_it() {
    // `with_forebay` would run one partition in this budget.
    let (store, theirs) = (store(16), stock());
    let ours = session(&store).await;
    for session in [&ours, &theirs] {
        run(session, "SET datafusion.execution.batch_size = 1024").await;
        run(session, "SET datafusion.optimizer.join_reordering = false").await;
        run(session, &format!("CREATE VIEW t AS {}", noise(250_000))).await;
    }
    let queries = [
        "SELECT count(a.text), count(b.text) FROM t a FULL JOIN t b ON a.id = b.id * 2",
        "SELECT count(*) FROM t WHERE text NOT IN (SELECT nullif(text, '') FROM t WHERE id % 3 = 0)",
        "SELECT count(*), max(text) FROM (SELECT DISTINCT text, hash FROM t)",
        "SELECT count(*), count(DISTINCT text), sum(DISTINCT hash) FROM t",
        "SELECT sum(id * place) FROM (SELECT id, row_number() OVER (ORDER BY text, id) place FROM t)",
        "SELECT max(text), sum(total - id) FROM (SELECT *, sum(id) OVER () total FROM t)",
        "SELECT max(text), sum(id * tile) FROM (SELECT *, ntile(10) OVER (ORDER BY text, id) tile FROM t)",
        "SELECT median(hash), count(DISTINCT text), id % 2 FROM t GROUP BY ROLLUP (id % 2) ORDER BY 3",
        "SELECT sum(middle) FROM (SELECT median(hash) middle FROM t GROUP BY id % 100000)",
        "SELECT text FROM (SELECT repeat(text, 4) text FROM t) ORDER BY text LIMIT 300",
        "SELECT count(*), max(a.text || b.value) FROM t a, (SELECT * FROM range(9) WHERE value % 8 = 0) b",
        "WITH RECURSIVE r AS (SELECT id, repeat(text, 4) text, 0 depth FROM t UNION ALL \
         SELECT id, text, depth + 1 FROM r WHERE depth < 2) SELECT count(*), max(text), sum(depth) FROM r",
        "WITH RECURSIVE r AS (SELECT id, text FROM t WHERE id < 150000 UNION \
         SELECT id - id % 2, text FROM r WHERE id % 10 < 2) SELECT count(*), max(text), sum(id) FROM r",
    ];
    for sql in queries {
        assert_eq!(run(&ours, sql).await, run(&theirs, sql).await, "{sql}");
        empties(&store).await;
    }
    let stats = store.stats();
    assert!(stats.peak <= stats.limit && stats.disk_bytes_written > 0, "{stats:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recursive_union_gives_each_row_once_when_its_set_spills() {
    let store = store(64);
    // Each round finds rows from every earlier one again, and both zeros.
    let sql = "WITH RECURSIVE r AS (SELECT k % 7 k, f, s, 0 depth FROM t UNION \
               SELECT (k * 3 + value)::INT % 11, -f, s, (depth + value) % 4 FROM r, range(2)) \
               SELECT k, f + 0, s, depth FROM r";
    for (batch_size, bytes) in [(500, 0), (64, 20_000), (8192, usize::MAX)] {
        let config = SessionConfig::new().with_target_partitions(2).with_batch_size(batch_size);
        let (ours, theirs) = (crate::joins::stingy(&store, config, bytes), stock());
        [&ours, &theirs].into_iter().for_each(|session| register(session, "t", &mixed(3, 100)));
        let (found, nodes) = analyse(&ours, sql).await;
        assert!(has(&nodes, "ForebayRecursiveQueryExec") && found.len() > 1000, "{}", found.len());
        assert_eq!(sorted(found), sorted(run(&theirs, sql).await));
    }
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recursive_query_joins_afresh_in_each_round() {
    let session = session(&store(64)).await;
    run(&session, "CREATE VIEW edges AS SELECT value AS src, value + 1 AS dst, 'x' || value AS s FROM range(9)").await;
    forebay_datafusion::SessionExt::cache_table(&session, "edges").await.unwrap();
    let sql = "WITH RECURSIVE walk AS (SELECT 0::BIGINT AS node UNION ALL \
               SELECT dst FROM walk JOIN edges ON node = src) SELECT count(*), max(node) FROM walk";
    for _ in 0..2 {
        assert_eq!(run(&session, sql).await, ["10|9"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn distinct_aggregates_give_what_the_stock_ones_do() {
    let (ours, theirs, table) = (session(&store(16)).await, stock(), mixed(8, 40_000));
    [&ours, &theirs].into_iter().for_each(|session| register(session, "t", &table));
    let cases = [
        ("count(*), count(DISTINCT s), sum(DISTINCT m) FROM t", true),
        ("b, avg(DISTINCT m), count(DISTINCT c), min(w) FROM t GROUP BY b", true),
        (
            "k % 5, count(DISTINCT v) FILTER (WHERE b), count(DISTINCT k % 5) FROM t GROUP BY 1",
            true,
        ),
        ("count(*), count(DISTINCT k / v) FILTER (WHERE v <> 0) FROM t", true),
        ("count(s), count(DISTINCT 1) FROM t", true),
        ("count(s), count(DISTINCT f) FROM t", false),
        ("f, count(*), count(DISTINCT k) FROM t GROUP BY f", false),
        ("b, v, count(*), count(DISTINCT k) FROM t GROUP BY ROLLUP (b, v)", false),
        ("count(s), count(DISTINCT k) FROM (SELECT * FROM t ORDER BY id LIMIT 100)", false),
    ];
    for (query, rewritten) in cases {
        let sql = format!("SELECT {query}");
        let (found, nodes) = analyse(&ours, &sql).await;
        let has_window = nodes.iter().any(|node| node.name().ends_with("WindowAggExec"));
        assert_eq!(has_window, rewritten, "{sql}");
        // Which zero names a group depends on which comes first.
        let unsigned =
            |rows: Vec<String>| sorted(rows.iter().map(|it| it.replace("-0.0|", "0.0|")).collect());
        assert_eq!(unsigned(found), unsigned(run(&theirs, &sql).await), "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sorted_export_of_more_than_the_budget_finishes() {
    let (store, folder) = (store(16), tempfile::tempdir().unwrap());
    let session = session(&store).await;
    run(&session, "SET datafusion.execution.batch_size = 1024").await;
    let rows =
        format!("SELECT id, repeat(text, 2) || reverse(text) AS text FROM ({})", noise(400_000));
    let path = format!("{}/out/", folder.path().display());
    let sql = format!(
        "COPY ({rows} ORDER BY hash) TO '{path}' STORED AS PARQUET OPTIONS (compression 'uncompressed')"
    );
    assert_eq!(run(&session, &sql).await, ["400000"]);
    session.register_parquet("exported", &path, Default::default()).await.unwrap();
    assert_eq!(run(&session, "SELECT sum(id) FROM exported").await, ["79999800000"]);
}
