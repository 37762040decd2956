//! The table provider.

use crate::support::*;
use datafusion::arrow::array::RecordBatch;
use datafusion::prelude::SessionContext;
use forebay::{Store, Table};
use forebay_datafusion::{ForebayTable, SessionExt};
use std::sync::Arc;

/// Registers the rows as `t`, in five partitions.
fn stored(store: &Store, session: &SessionContext, rows: &RecordBatch) -> Table {
    let (table, share) = (store.table("t", rows.schema()).unwrap(), rows.num_rows() / 5);
    for index in 0..5 {
        table
            .get_or_compute(index, |writer| writer.write(&rows.slice(index * share, share)))
            .unwrap();
    }
    session.register_table("t", Arc::new(ForebayTable::new(table.clone()))).unwrap();
    table
}

const EXACT: [&str; 21] = [
    "k = 7",
    "5 > k",
    "k NOT IN (1, 2, 3, 5, 8)",
    "v IN (0, 1, 2, 4, NULL)",
    "id NOT IN (-3, 1, 63, 64, 66, 128, 200, 255, 497)",
    "f >= 1.5",
    "m BETWEEN 0.5::DECIMAL(9, 2) AND 2.25::DECIMAL(9, 2)",
    "d < DATE '1970-01-10'",
    "s <> 'ash'",
    "w > 'a word that is longer than any prefix'",
    "c = 'é'",
    "s LIKE 'ash%'",
    "w NOT LIKE '%sh%'",
    "s LIKE '%en'",
    "s LIKE '%a%n%'",
    "w NOT LIKE '%an%%any%e%'",
    "c LIKE '%sh%h%'",
    "c IS NULL",
    "m IS NOT NULL",
    "b",
    "id >= 440",
];

const DECLINED: [&str; 10] = [
    "s LIKE 'a%n'",
    "f = 0",
    "f < 0",
    "f IN (0, 1, 2, 3, 7)",
    "s LIKE 'a_b'",
    r"s LIKE '%0\%'",
    "w ILIKE 'ASH%'",
    "k < v",
    "k % 2 = 0",
    "k IS DISTINCT FROM 3",
];

#[tokio::test(flavor = "multi_thread")]
async fn filters_pass_the_rows_that_the_stock_ones_do() {
    let (store, ours, theirs, rows) = (store(16), stock(), stock(), mixed(3, 500));
    stored(&store, &ours, &rows);
    register(&theirs, "t", &rows);
    let (mut rng, all) = (fastrand::Rng::with_seed(3), [&EXACT[..], &DECLINED[..]].concat());
    let shapes = ["NOT (1)", "(1) OR (2)", "(1) AND NOT ((2) OR (3))", "((1) AND (2)) OR NOT (3)"];
    let generated = (0..120).map(|round| {
        let mut pick = || format!("({})", rng.choice(&all).unwrap());
        shapes[round % 4].replace("(3)", &pick()).replace("(2)", &pick()).replace("(1)", &pick())
    });
    for condition in all.iter().map(|it| it.to_string()).chain(generated) {
        let sql = format!("SELECT w, id FROM t WHERE {condition}");
        let (found, nodes) = analyse(&ours, &sql).await;
        assert_eq!(sorted(found), sorted(run(&theirs, &sql).await), "{sql}");
        if all.contains(&&*condition) {
            assert_eq!(has(&nodes, "FilterExec"), DECLINED.contains(&&*condition), "{sql}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn exact_statistics_answer_without_a_scan_and_others_do_not() {
    let (store, ours, theirs, rows) = (store(16), stock(), stock(), mixed(4, 500));
    stored(&store, &ours, &rows);
    register(&theirs, "t", &rows);
    let cases = [
        ("count(*), count(s), min(k), max(m), max(d) FROM t", false),
        ("min(f), max(f) FROM t", true),
        ("min(s), max(s), min(c) FROM t", true),
        ("count(*), min(k) FROM t WHERE k > 3", true),
        ("count(*), count(k) > 3 FROM (SELECT k FROM t WHERE k > 3 LIMIT 3)", true),
    ];
    for (query, scans) in cases {
        let sql = format!("SELECT {query}");
        let (found, nodes) = analyse(&ours, &sql).await;
        assert_eq!(
            (found, has(&nodes, "ForebayScanExec")),
            (run(&theirs, &sql).await, scans),
            "{sql}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn filters_limits_and_joins_spare_segments_and_explain_says_so() {
    let store = store(16);
    let session = session(&store).await;
    stored(&store, &session, &mixed(5, 500));
    create_on_heap(&session, "few", "AS VALUES (7, 'a'), (93, 'b')").await;
    let cases = [
        ("SELECT id FROM t WHERE id = 250", 1, 1),
        ("SELECT id FROM few JOIN t ON column1 = id WHERE column2 < 'z'", 2, 1),
        ("SELECT n FROM few JOIN (SELECT id, sum(k) n FROM t GROUP BY id) ON column1 = id", 2, 1),
    ];
    for (sql, rows, segments) in cases {
        let (found, nodes) = analyse(&session, sql).await;
        let counts = ["segments_read", "segments_skipped"].map(|name| metric(&nodes, name));
        assert_eq!((found.len(), counts), (rows, [segments, 5 - segments]), "{sql}");
    }
    let (found, nodes) = analyse(&session, "SELECT id FROM t LIMIT 3").await;
    assert!(found.len() == 3 && metric(&nodes, "segments_read") <= 2);

    let report = run(&session, "EXPLAIN ANALYZE SELECT s FROM t WHERE id = 250").await.concat();
    for part in ["segments_skipped=4", "disk_bytes_read=0", "decode_time="] {
        assert!(report.contains(part), "{report}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_insert_adds_all_its_rows_or_none() {
    let (store, session) = (store(16), stock());
    let table = stored(&store, &session, &mixed(6, 500));
    let planned = session.table("t").await.unwrap().create_physical_plan().await.unwrap();
    let insert = |id| format!("INSERT INTO t (id) SELECT {id} FROM range(20000)");
    let (one, other) = (insert("value"), insert("-value"));
    let counts = tokio::join!(run(&session, &one), run(&session, &other));
    assert_eq!([counts.0, counts.1].concat(), ["20000"; 2]);
    for failing in [insert("1 / (19999 - value)"), insert("nullif(value, 19999)")] {
        try_run(&session, &failing).await.unwrap_err();
    }
    assert_eq!(run(&session, "SELECT count(*), sum(id) FROM t").await, ["40500|124750"]);
    let before = datafusion::physical_plan::collect(planned, session.task_ctx()).await.unwrap();
    assert_eq!(lines(&before).len(), 500);

    table.free();
    let error = try_run(&session, "SELECT count(*) FROM t").await.unwrap_err();
    assert!(error.to_string().contains("has been freed"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_drops_no_rows_by_a_filter_that_is_not_sound_for_it() {
    let (store, theirs, rows) = (store(64), stock(), mixed(7, 500));
    let ours = session(&store).await;
    stored(&store, &ours, &rows);
    register(&theirs, "t", &rows);
    let queries = [
        "SELECT a.id, b.id FROM t a JOIN t b ON a.m = b.m JOIN t c ON c.m = a.m JOIN few ON column1 = b.id",
        "SELECT a.id, b.id FROM few JOIN (t a JOIN t b ON a.k = b.k) ON column1 = b.id",
        "SELECT id FROM few JOIN (SELECT id FROM t ORDER BY k, id LIMIT 200) ON column1 = id",
        "SELECT id, n FROM few JOIN (SELECT id + 1 AS id, count(*) n FROM t GROUP BY 1) ON column1 = id",
        "SELECT k, id FROM few JOIN (SELECT k, max(id) AS id FROM t GROUP BY k) ON column1 + 400 = id",
        "SELECT id, n FROM few JOIN (SELECT k AS id, count(id) n FROM t GROUP BY k) ON column1 = id",
        "SELECT id, k FROM few JOIN (SELECT id, k FROM t GROUP BY ROLLUP (id, k)) ON column1 = id",
        "SELECT min(id), max(id + 1) FROM t WHERE k % 2 = 0",
        "SELECT id FROM (SELECT id, NULL::BIGINT n FROM t) WHERE id = n",
    ];
    for session in [&ours, &theirs] {
        run(session, "CREATE TABLE few AS VALUES (7), (93), (94), (95)").await;
    }
    for sql in queries {
        assert_eq!(sorted(run(&ours, sql).await), sorted(run(&theirs, sql).await), "{sql}");
    }
    assert!(!run(&ours, &format!("EXPLAIN {}", queries[7])).await.concat().contains("hint="));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_drops_the_rows_that_a_join_of_many_integer_keys_cannot_match() {
    for key_type in ["INT", "BIGINT"] {
        let (store, theirs) = (store(256), stock());
        let ours = session(&store).await;
        // One probe row in 20 has a match. Both sides have nulls and negative keys.
        let keys = |name, count, step| {
            format!(
                "SELECT nullif(value * {step} - 1000, 0)::{key_type} AS {name} FROM range({count})"
            )
        };
        for session in [&ours, &theirs] {
            create_on_heap(session, "few", &format!("AS {}", keys("a", 9000, 20))).await;
            run(session, &format!("CREATE VIEW many AS {}", keys("b", 200_000, 1))).await;
        }
        ours.cache_table("many").await.unwrap().fill(&ours.state()).await.unwrap();
        for (join, drops_rows) in [
            ("JOIN many ON a = b", true),
            ("LEFT JOIN many ON a = b", true),
            ("RIGHT JOIN many ON a = b", false),
            ("JOIN many ON (a IS NOT DISTINCT FROM b)", false),
        ] {
            let sql = format!("SELECT count(*), sum(a), count(b), sum(b) FROM few {join}");
            let (rows, mut nodes) = analyse(&ours, &sql).await;
            assert_eq!(rows, run(&theirs, &sql).await, "{sql}");
            nodes.retain(|node| node.name() == "ForebayScanExec");
            let scanned = nodes[0].metrics().unwrap().output_rows();
            assert!(!drops_rows || scanned == Some(8999), "{sql}: {scanned:?}");
        }
    }
}
