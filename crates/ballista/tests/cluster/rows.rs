//! Exactly the right rows, with the adaptive planner on and off.

use crate::fleet::{Fleet, lines, register, rows, spawn};
use crate::{queries, support::*};
use datafusion::prelude::{SessionContext, col};
use forebay_ballista::{ClusterExt, ClusterStatus};
use std::collections::HashSet;

#[tokio::test(flavor = "multi_thread")]
async fn tpch_is_right_and_the_second_run_fills_no_cache() {
    let (fleet, data) = (Fleet::start(&[], &EXECUTOR, 2).await, Data::new().await);
    let (session, mut answers) = (data.cached(&fleet, true).await, Vec::new());
    for sql in (1..=22).map(queries::tpch) {
        let answer = data.answer(&sql).await;
        assert_eq!(rows(&session, &sql).await.unwrap(), answer, "{sql}");
        answers.push((sql, answer));
    }
    let tickets =
        |status: ClusterStatus| Vec::from_iter(status.caches.into_iter().map(|it| it.tickets));
    let filled = tickets(settled(&session).await);
    session.sql("SET ballista.planner.adaptive.enabled = false").await.unwrap();
    for (sql, answer) in answers {
        assert_eq!(rows(&session, &sql).await.unwrap(), answer, "{sql}");
    }

    let status = settled(&session).await;
    let lineitem = status.caches.iter().find(|cache| cache.name == "lineitem").unwrap();
    assert_eq!((status.caches.len(), lineitem.rows, status.refused_reads), (8, 60_175, 0));
    assert_eq!(HashSet::<_>::from_iter(lineitem.tickets.iter().map(|it| it.owner())).len(), 2);
    assert!(status.reads > 44 && lineitem.tickets.iter().all(|ticket| ticket.is_bound()));
    assert_eq!(tickets(status), filled);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_window_below_a_limit_with_no_order_sees_all_earlier_rows() {
    let (fleet, data) = (Fleet::start(&[], &EXECUTOR, 2).await, Data::new().await);
    // Only some input partitions have the first key, so the best rows of the others have later ones.
    let query = "SELECT k, id, sum(id) OVER (PARTITION BY k ORDER BY id ROWS UNBOUNDED PRECEDING) \
        FROM (SELECT o_orderkey % 9 AS k, o_orderkey AS id FROM orders \
              UNION ALL SELECT 1 + c_custkey % 8, 100000 + c_custkey FROM customer)";
    let right = HashSet::<_>::from_iter(data.answer(query).await);
    for adaptive in [true, false] {
        let session = register(fleet.session(4, adaptive).await, data.path()).await;
        let found = rows(&session, &format!("{query} LIMIT 10")).await.unwrap();
        assert!(found.len() == 10 && found.iter().all(|row| right.contains(row)), "{found:?}");
    }
}

/// Registers a cache of a query's rows, and gives its name and the query's place in a `FROM`.
async fn view(session: &SessionContext, name: &str, sql: &str) -> String {
    let frame = session.sql(sql).await.unwrap().cache().await.unwrap();
    session.register_table(name, frame.into_view()).unwrap();
    format!("{name} AS ({sql})")
}

#[tokio::test(flavor = "multi_thread")]
async fn caches_of_every_shape_give_their_rows_once() {
    let (fleet, data) = (Fleet::start(&[], &EXECUTOR, 2).await, Data::new().await);
    for (adaptive, partitions) in [(true, 4), (false, 4), (true, 1)] {
        let session = register(fleet.session(partitions, adaptive).await, data.path()).await;
        let views = [
            view(&session, "many", "SELECT o_orderkey k, o_comment t FROM orders").await,
            view(&session, "one", "SELECT n_nationkey k, n_name t FROM nation").await,
            view(&session, "other", "SELECT r_regionkey k, r_name t FROM region").await,
            view(&session, "nil", "SELECT o_orderkey k, o_comment t FROM orders WHERE o_comment LIKE '%?!?%'").await,
            view(&session, "never", "SELECT o_orderkey k, o_comment t FROM orders WHERE false").await,
            view(&session, "shuffled", "SELECT o_custkey k, max(o_clerk) t FROM orders GROUP BY 1").await,
            view(&session, "gone", "SELECT o_custkey k, max(o_clerk) t FROM orders WHERE o_comment LIKE '%?!?%' GROUP BY 1").await,
            view(&session, "padded", "SELECT one.k, nil.t FROM one LEFT JOIN nil ON one.k = nil.k").await,
            view(&session, "nested", "SELECT k, t FROM many WHERE k % 3 = 0").await,
        ];
        let queries = [
            // These two find their caches empty.
            "SELECT count(*), sum(a.k) FROM many a JOIN many b ON a.k = b.k + 1",
            "SELECT count(*), count(DISTINCT k) FROM (SELECT * FROM shuffled LIMIT 7)",
            "SELECT * FROM shuffled",
            "SELECT * FROM many ORDER BY k DESC LIMIT 3 OFFSET 2",
            "SELECT count(t) FROM (SELECT t FROM many WHERE k > 100 LIMIT 9000 OFFSET 10)",
            "SELECT * FROM one",
            "SELECT * FROM one JOIN other USING (k)",
            "SELECT count(a.t), count(b.t) FROM one a FULL JOIN many b USING (k)",
            "SELECT max(a.t), max(b.t), count(*) FROM one a, other b WHERE a.k < b.k",
            "SELECT * FROM one UNION ALL SELECT * FROM other UNION ALL SELECT * FROM nil",
            "SELECT sum(k) FROM one UNION ALL SELECT k FROM other UNION ALL SELECT sum(k) FROM many \
             UNION ALL (SELECT k FROM many ORDER BY k LIMIT 2) UNION ALL SELECT sum(r_regionkey) FROM region",
            "SELECT count(*), max(k), min(t) FROM nil",
            "SELECT * FROM never UNION SELECT * FROM gone",
            "SELECT * FROM one LEFT JOIN nil USING (k)",
            "SELECT * FROM padded",
            "SELECT k, rank() OVER (ORDER BY t) FROM one WHERE k NOT IN (SELECT k FROM other)",
            "SELECT count(*), sum(k), max(t) FROM nested WHERE t LIKE '%furious%'",
        ];
        for sql in queries {
            let answer = data.answer(&format!("WITH {} {sql}", views.join(", "))).await;
            assert_eq!(
                rows(&session, sql).await.unwrap(),
                answer,
                "{sql}: {adaptive}, {partitions}"
            );
        }
        assert_eq!(settled(&session).await.caches.len(), views.len());
        drop(session);
        emptied(&fleet.session(1, true).await).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frame_keeps_its_order_its_columns_and_its_random_values() {
    let (fleet, data) = (Fleet::start(&[], &EXECUTOR, 2).await, Data::new().await);
    for adaptive in [true, false] {
        let session = register(fleet.session(4, adaptive).await, data.path()).await;
        let sql = "SELECT o_orderkey FROM orders ORDER BY o_totalprice, o_orderkey";
        let sorted = session.sql(sql).await.unwrap();
        assert_eq!(
            lines(sorted.clone().cache().await.unwrap()).await.unwrap(),
            lines(sorted).await.unwrap()
        );

        let sql = "SELECT * FROM nation a JOIN nation b ON a.n_regionkey = b.n_nationkey";
        let joined = session.sql(sql).await.unwrap().cache().await.unwrap();
        let mut found =
            lines(joined.select([col("a.n_name"), col("b.n_name")]).unwrap()).await.unwrap();
        found.sort();
        assert_eq!(found, data.answer(&sql.replace('*', "a.n_name, b.n_name")).await);

        let random = session.sql("SELECT o_orderkey k, random() r FROM orders").await.unwrap();
        let random = random.cache().await.unwrap();
        session.register_table("dice", random.clone().into_view()).unwrap();
        let sql = "SELECT max(a.r), count(*) FROM dice a JOIN dice b ON a.k = b.k AND a.r = b.r";
        let racers = Vec::from_iter((0..6).map(|_| spawn(&session, sql)));
        let first = rows(&session, sql).await.unwrap();
        assert!(first[0].ends_with("|15000"), "{first:?}");
        for racer in racers {
            assert_eq!(racer.await.unwrap().unwrap(), first);
        }
        assert!(session.uncache(&random).await.unwrap());
        assert_ne!(rows(&session, sql).await.unwrap(), first);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn uncaching_frees_the_rows_and_lets_running_queries_finish() {
    let (fleet, data) = (Fleet::start(&[], &EXECUTOR, 2).await, Data::new().await);
    let session = register(fleet.session(4, true).await, data.path()).await;
    let (sql, cache) = (queries::tpch(21), session.cache_table("lineitem").await.unwrap());
    cache.fill(&session).await.unwrap();
    assert_eq!(session.cluster_status().await.unwrap().caches[0].rows, 60_175);

    let query = spawn(&session, &sql);
    until(&session, |status| status.reads > 0).await;
    assert!(session.uncache_table("lineitem").await.unwrap());
    assert_eq!(query.await.unwrap().unwrap(), data.answer(&sql).await);
    emptied(&session).await;

    assert!(!session.uncache_table("lineitem").await.unwrap());
    data.check(&session, "SELECT sum(l_tax) FROM lineitem").await;
    assert!(session.cluster_status().await.unwrap().caches.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_reaches_the_table_and_its_caches_and_views_follow_it() {
    let (fleet, folder) = (Fleet::start(&[], &EXECUTOR, 1).await, tempfile::tempdir().unwrap());
    let session = fleet.session(2, true).await;
    let run = async |sql: &str| rows(&session, sql).await.unwrap();
    let place = format!("STORED AS PARQUET LOCATION '{}/'", folder.path().display());
    run(&format!("CREATE EXTERNAL TABLE t (id BIGINT) {place}")).await;
    run("INSERT INTO t VALUES (1)").await;
    session.cache_table("t").await.unwrap();
    run("CREATE VIEW v AS SELECT id FROM t").await;
    // As on stock Ballista, a cached frame is no snapshot: it reads nothing yet.
    view(&session, "frame", "SELECT id FROM t").await;
    assert!(session.cluster_status().await.unwrap().caches.is_empty());

    let sums =
        "SELECT sum(id) FROM t UNION ALL SELECT sum(id) FROM v UNION ALL SELECT sum(id) FROM frame";
    assert_eq!(run(sums).await, ["1"; 3]);
    run("INSERT INTO t VALUES (2)").await;
    assert_eq!(run(sums).await, ["3"; 3]);
    rows(&session, "DELETE FROM t").await.unwrap_err();

    assert!(session.uncache_table("t").await.unwrap());
    assert_eq!(run(sums).await, ["3"; 3]);
    run("INSERT INTO t VALUES (4)").await;
    assert_eq!(run(sums).await, ["7"; 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fill_that_fails_says_why_and_leaves_nothing() {
    let (fleet, data) = (Fleet::start(&[], &EXECUTOR, 2).await, Data::new().await);
    let session = register(fleet.session(4, true).await, data.path()).await;
    view(&session, "bad", "SELECT 1 / (l_orderkey - 60000) FROM lineitem").await;
    let error = rows(&session, "SELECT * FROM bad LIMIT 1").await.unwrap_err().to_string();
    assert!(error.contains("filling the cache") && error.contains("DivideByZero"), "{error}");
    emptied(&session).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_fill_has_its_own_time() {
    let fleet = Fleet::start(&[], &EXECUTOR, 1).await;
    let session = fleet.session(1, true).await;
    let sql = "SELECT now() AS at, current_date() - 1 AS day WHERE now() > TIMESTAMP '2020-01-01'";
    let clock = session.sql(sql).await.unwrap().cache().await.unwrap();
    let first = lines(clock.clone()).await.unwrap();
    assert_eq!((first.len(), lines(clock.clone()).await.unwrap()), (1, first.clone()));
    assert!(session.uncache(&clock).await.unwrap());
    assert_ne!(lines(clock).await.unwrap(), first);
}
