//! `DELETE` and `UPDATE`, and the tables that show a store's state.

use crate::support::*;
use datafusion::prelude::SessionContext;
use forebay::{Store, Table};
use forebay_datafusion::{ForebayTable, SessionExt};
use std::sync::Arc;

const ROWS: usize = 3000;

/// A table `t` of two partitions, and its rows as `source`.
async fn table(session: &SessionContext, store: &Store) -> Table {
    let rows = mixed(1, ROWS);
    let table = store.dataset("t").manual_compaction().table(rows.schema()).unwrap();
    table.append(0, &rows.slice(0, 1000)).and(table.append(4, &rows.slice(1000, 2000))).unwrap();
    session.register_table("t", Arc::new(ForebayTable::new(table.clone()))).unwrap();
    register(session, "source", &rows);
    table
}

async fn all(session: &SessionContext, sql: &str) -> Vec<String> {
    sorted(run(session, sql).await)
}

const CONDITIONS: [&str; 11] = [
    "k = 3",
    "k > 5 AND s LIKE 'ash%' AND id % 3 = 0",
    "f = 0 OR c IS NULL",
    "NOT b",
    "k + v > 9 AND k + v < 20",
    "false",
    "NULL",
    "id < 0 AND id > 5",
    "k NOT IN (1, NULL)",
    "d < now()",
    "true",
];

#[tokio::test]
async fn a_statement_changes_exactly_the_rows_that_its_condition_selects() {
    for condition in CONDITIONS {
        for is_update in [false, true] {
            let store = store(64);
            let session = session(&store).await;
            table(&session, &store).await;
            let (kept, new) = (
                format!("SELECT * FROM source WHERE ({condition}) IS NOT TRUE"),
                format!(
                    "SELECT id, v, k, f, s || '!', w, c, m, d, b FROM source WHERE {condition}"
                ),
            );
            let (sql, expected) = match is_update {
                true => {
                    ("UPDATE t SET k = v, v = k, s = s || '!'", format!("{kept} UNION ALL {new}"))
                }
                false => ("DELETE FROM t", kept),
            };
            let count =
                run(&session, &format!("SELECT count(*) FROM source WHERE {condition}")).await;
            assert_eq!(
                run(&session, &format!("{sql} WHERE {condition}")).await,
                count,
                "{condition}"
            );
            assert_eq!(
                all(&session, "SELECT * FROM t").await,
                all(&session, &expected).await,
                "{condition}"
            );

            // DataFusion answers these from statistics that claim to be exact.
            let summary = "SELECT count(*), count(k), min(id), max(id), max(v) FROM";
            let expected = run(&session, &format!("{summary} ({expected})")).await;
            assert_eq!(run(&session, &format!("{summary} t")).await, expected, "{condition}");
        }
    }
}

#[tokio::test]
async fn a_statement_that_is_refused_fails_or_is_only_explained_changes_nothing() {
    let store = store(64);
    let session = session(&store).await;
    let table = table(&session, &store).await;
    let before = Vec::from_iter(table.partitions().iter().map(|it| it.version()));
    for (sql, cause) in [
        ("DELETE FROM t WHERE id IN (SELECT k FROM source)", "subquery"),
        ("DELETE FROM t WHERE k = 1 LIMIT 1", "limit"),
        ("UPDATE t SET k = (SELECT max(k) FROM source)", "subquery"),
        ("UPDATE t SET k = 1 / (id - 2999)", "Divide by zero"),
        ("UPDATE t SET id = k", "non-nullable"),
    ] {
        let error = try_run(&session, sql).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{sql}: {error}");
    }
    run(&session, "EXPLAIN DELETE FROM t").await;

    let bare = stock();
    bare.register_table("t", Arc::new(ForebayTable::new(table.clone()))).unwrap();
    let error = try_run(&bare, "DELETE FROM t WHERE false").await.unwrap_err().to_string();
    assert!(error.contains("ForebayChanges"), "{error}");
    assert_eq!(Vec::from_iter(table.partitions().iter().map(|it| it.version())), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_and_prepared_updates_all_count() {
    let store = store(64);
    let session = session(&store).await;
    table(&session, &store).await;
    run(&session, "PREPARE put(BIGINT, INT) AS UPDATE t SET k = $2 WHERE id = $1").await;
    assert_eq!(run(&session, "EXECUTE put(7, 0)").await, ["1"]);
    let racers = Vec::from_iter((0..20).map(|_| {
        let session = session.clone();
        tokio::spawn(
            async move { run(&session, "UPDATE t AS a SET k = a.k + 1 WHERE a.id = 7").await },
        )
    }));
    for racer in racers {
        assert_eq!(racer.await.unwrap(), ["1"]);
    }
    assert_eq!(run(&session, "SELECT k FROM t WHERE id = 7").await, ["20"]);

    let sql = "UPDATE t SET k = (k + 1) * (k + 1) WHERE id * 2 > $1 AND id * 2 < 15";
    run(&session, &format!("PREPARE square(BIGINT) AS {sql}")).await;
    assert_eq!(run(&session, "EXECUTE square(13)").await, ["1"]);
    assert_eq!(run(&session, "SELECT k FROM t WHERE id = 7").await, ["441"]);
    assert_eq!(session.sql("DELETE FROM t").await.unwrap().count().await.unwrap(), 1);
    assert_eq!(run(&session, "SELECT count(*) FROM t").await, ["0"]);
}

#[tokio::test]
async fn a_cache_passes_a_change_to_its_source() {
    let store = store(64);
    let session = session(&store).await;
    table(&session, &store).await;
    for name in ["t", "source"] {
        let count = format!("SELECT count(*) FROM {name} WHERE id < 5000");
        session.cache_table(name).await.unwrap();
        assert_eq!(run(&session, &format!("DELETE FROM {name} WHERE false")).await, ["0"]);
        assert_eq!(run(&session, &format!("DELETE FROM {name} WHERE id < 4")).await, ["4"]);
        assert_eq!(run(&session, &count).await, ["2996"]);
        assert_eq!(
            run(&session, &format!("UPDATE {name} SET id = id + 5000 WHERE id < 10")).await,
            ["6"]
        );
        assert_eq!(run(&session, &count).await, ["2990"]);
        session.uncache_table(name).await.unwrap();
        assert_eq!(run(&session, &count).await, ["2990"]);
    }
    assert_eq!(store.snapshot().datasets.len(), 1);
}

#[tokio::test]
async fn sql_finds_the_tables_that_need_compaction() {
    let store = store(64);
    let session = session(&store).await;
    let table = table(&session, &store).await;
    run(&session, "DELETE FROM t WHERE id % 2 = 0").await;
    let sql = "SELECT h.name, live_rows, deleted_rows, kind FROM forebay.health h JOIN forebay.findings USING (id)";
    assert_eq!(run(&session, sql).await, ["t|1500|1500|deleted_rows"]);
    let sql =
        "SELECT used = memory_bytes FROM forebay.accounts JOIN forebay.datasets ON path = account";
    assert_eq!(run(&session, sql).await, ["true"]);
    assert_eq!(run(&session, "SELECT \"limit\" FROM forebay.store").await, ["67108864"]);

    table.compact().unwrap();
    assert_eq!(run(&session, "SELECT count(*) FROM forebay.findings").await, ["0"]);
}
