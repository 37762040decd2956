//! Queries on the fields of structs.

use crate::support::*;
use datafusion::prelude::SessionContext;
use forebay_datafusion::SessionExt;

const ROWS: &str = "SELECT value AS id, named_struct(\
    'b', named_struct('c', value * 2, 'd', nullif('w' || (value % 5), 'w0')), \
    'm', map(['key'], [value % 3]), 'text', repeat('x', 30) || value) AS a FROM range(200000)";

async fn sessions(store: &forebay::Store) -> [SessionContext; 2] {
    let (ours, theirs) = (session(store).await, stock());
    ours.sql_in_store(&format!("CREATE TABLE t AS {ROWS}")).await.unwrap();
    run(&theirs, &format!("CREATE TABLE t AS {ROWS}")).await;
    [ours, theirs]
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_returns_only_the_fields_that_a_query_reads() {
    let store = store(64);
    let [ours, theirs] = sessions(&store).await;
    let cases = [
        ("SELECT sum(a.b.c) FROM t", "a.b.c"),
        ("SELECT a.b.d, count(*), max(id + a.b.c) FROM t GROUP BY 1", "a.b.c a.b.d id"),
        ("SELECT a.b FROM t WHERE a.b.c < 9", "a.b"),
        ("SELECT a.text FROM t WHERE a.b.d LIKE '%3' AND a.b.c IN (6, 8, 16)", "a.text"),
        ("SELECT a.text FROM t WHERE a.b.c % 70001 = 0", "a.b.c a.text"),
        ("SELECT a.b.c FROM t ORDER BY a.text DESC LIMIT 3", "a.b.c a.text"),
        ("SELECT count(*) FROM t WHERE a.b.d IS NULL AND a.b IS NOT NULL", ""),
        ("SELECT a.b.d FROM t JOIN range(7) ON a.b.c = value", "a.b.c a.b.d"),
        ("SELECT sum(a.m['key']) FROM t", "a"),
    ];
    for (sql, wanted) in cases {
        let (found, nodes) = analyse(&ours, sql).await;
        assert_eq!(sorted(found), sorted(run(&theirs, sql).await), "{sql}");
        let scanned = nodes.iter().find(|node| node.name() == "ForebayScanExec").unwrap().schema();
        let names = scanned.fields().iter().map(|field| field.name().clone()).collect();
        assert_eq!(sorted(names).join(" "), wanted, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_filter_on_a_field_skips_segments_and_can_choose_rows_to_delete() {
    let store = store(64);
    let [ours, _] = sessions(&store).await;
    let (found, nodes) = analyse(&ours, "SELECT id FROM t WHERE a.b.c = 84").await;
    assert_eq!(found, ["42"]);
    assert!(metric(&nodes, "segments_skipped") > 0 && !has(&nodes, "FilterExec"));
    assert_eq!(run(&ours, "DELETE FROM t WHERE a.b.c >= 6").await, ["199997"]);
    assert_eq!(sorted(run(&ours, "SELECT a.b.d FROM t").await), ["NULL", "w1", "w2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lambda_keeps_its_variable_beside_a_field() {
    let session = session(&store(64)).await;
    let rows = "SELECT value AS x, named_struct('l', [value + 100], 'a', value) AS s FROM range(2)";
    session.sql_in_store(&format!("CREATE TABLE t AS {rows}")).await.unwrap();
    run(&session, "SET datafusion.sql_parser.dialect = 'databricks'").await;
    let sql = "SELECT array_transform(s['l'], x -> x + 1), s['a'], x FROM t";
    assert_eq!(sorted(run(&session, sql).await), ["[101]|0|0", "[102]|1|1"]);
}
