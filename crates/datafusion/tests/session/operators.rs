//! Sorts, windows and aggregates, and which operators are replaced.

use crate::{joins::stingy, support::*};
use datafusion::prelude::SessionConfig;

#[tokio::test(flavor = "multi_thread")]
async fn sorts_and_windows_give_what_the_stock_ones_do() {
    let store = store(64);
    let sorts =
        ["f, id", "s DESC NULLS LAST, id", "c NULLS FIRST, -id", "b DESC, w, m, id LIMIT 10001"]
            .map(|keys| {
                ("ForebaySortExec", usize::MAX, format!("SELECT * FROM t ORDER BY {keys}"))
            });
    let windows = [
        (1_000, "sum(m) OVER (), count(s) OVER (), max(w) OVER ()"),
        (1_000, "avg(k) OVER (PARTITION BY b)"),
        (9_000, "min(s) OVER (PARTITION BY v, c)"),
        (usize::MAX, "count(*) OVER (PARTITION BY f)"),
        (usize::MAX, "sum(k) FILTER (WHERE b) OVER (PARTITION BY v)"),
        (
            1_000,
            "sum(k) FILTER (WHERE b) OVER (), sum(k) OVER (), count(*) FILTER (WHERE k > 3) OVER ()",
        ),
        (1_000, "max(s) FILTER (WHERE id < 0) OVER (PARTITION BY b)"),
        (
            usize::MAX,
            "ntile(3) OVER (PARTITION BY k ORDER BY id), rank() OVER (PARTITION BY k ORDER BY id)",
        ),
        (usize::MAX, "cume_dist() OVER (ORDER BY s)"),
    ];
    let windows = windows.map(|(bytes, list)| {
        ("ForebayWindowAggExec", bytes, format!("SELECT id, s, {list} FROM t ORDER BY id"))
    });
    for (seed, (node, bytes, sql)) in sorts.into_iter().chain(windows).enumerate() {
        for batch_size in [1, 13, 8192] {
            let config = SessionConfig::new().with_target_partitions(2).with_batch_size(batch_size);
            let (ours, theirs, table) =
                (stingy(&store, config, bytes), stock(), mixed(seed as u64, 300));
            [&ours, &theirs].into_iter().for_each(|session| register(session, "t", &table));
            let (found, nodes) = analyse(&ours, &sql).await;
            assert_eq!(found, run(&theirs, &sql).await, "{sql}");
            assert!(nodes.iter().any(|it| it.name().starts_with(node)), "{sql}");
        }
    }
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_window_partition_that_cannot_spill_is_refused() {
    let store = store(64);
    let session = stingy(&store, SessionConfig::new(), 0);
    register(&session, "t", &mixed(0, 300));
    for function in ["cume_dist() OVER (ORDER BY id)", "ntile(2) OVER (ORDER BY id)"] {
        let error = try_run(&session, &format!("SELECT s, {function} FROM t")).await.unwrap_err();
        assert_eq!(exhausted(&error), "stingy");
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
    let top = analyse(&session, "SELECT id FROM large ORDER BY k LIMIT 5").await;
    assert!(has(&top.1, "SortExec(TopK)"));
}

#[tokio::test(flavor = "multi_thread")]
async fn queries_larger_than_the_budget_finish_within_it() {
    // `with_forebay` would run one partition in this budget. Two that merge a join have four sorters.
    let (store, theirs) = (store(16), stock());
    let ours = session(&store).await;
    for session in [&ours, &theirs] {
        run(session, "SET datafusion.execution.batch_size = 1024").await;
        run(session, &format!("CREATE VIEW t AS {}", noise(250_000))).await;
    }
    let queries = [
        "SELECT count(a.text), count(b.text) FROM t a FULL JOIN t b ON a.id = b.id * 2",
        "SELECT count(*) FROM t WHERE text NOT IN (SELECT nullif(text, '') FROM t WHERE id % 3 = 0)",
        "SELECT count(*), max(text) FROM (SELECT DISTINCT text, hash FROM t)",
        "SELECT count(*), count(DISTINCT text), sum(DISTINCT hash) FROM t",
        "SELECT sum(id * place) FROM (SELECT id, row_number() OVER (ORDER BY text, id) place FROM t)",
        "SELECT max(text), sum(total - id) FROM (SELECT *, sum(id) OVER () total FROM t)",
    ];
    for sql in queries {
        assert_eq!(run(&ours, sql).await, run(&theirs, sql).await, "{sql}");
        empties(&store).await;
    }
    let stats = store.stats();
    assert!(stats.peak <= stats.limit && stats.disk_bytes_written > 0, "{stats:?}");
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
        ("count(s), count(DISTINCT 1), count(DISTINCT f) FROM t", true),
        ("f, count(*), count(DISTINCT k) FROM t GROUP BY f", false),
        ("b, v, count(*), count(DISTINCT k) FROM t GROUP BY ROLLUP (b, v)", false),
        ("count(s), count(DISTINCT k) FROM (SELECT * FROM t ORDER BY id LIMIT 100)", false),
    ];
    for (query, rewritten) in cases {
        let sql = format!("SELECT {query}");
        let (found, nodes) = analyse(&ours, &sql).await;
        assert_eq!(has(&nodes, "BoundedWindowAggExec"), rewritten, "{sql}");
        // Which zero names a group depends on which comes first.
        let unsigned =
            |rows: Vec<String>| sorted(rows.iter().map(|it| it.replace("-0.0|", "0.0|")).collect());
        assert_eq!(unsigned(found), unsigned(run(&theirs, &sql).await), "{sql}");
    }
}
