//! Generated joins, in memory and spilled, against stock DataFusion.

use crate::support::*;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::memory_pool::{MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::displayable;
use datafusion::prelude::{SessionConfig, SessionContext};
use forebay::Store;
use forebay_datafusion::{ForebayOperators, ForebayTable};
use std::{collections::BTreeSet, fmt, sync::Arc};

/// Refuses our operators more than this many bytes for their rows, so that small tables overflow.
#[derive(Debug)]
struct Stingy(usize);

impl MemoryPool for Stingy {
    fn name(&self) -> &str {
        "stingy"
    }

    fn grow(&self, _: &MemoryReservation, _: usize) {}

    fn shrink(&self, _: &MemoryReservation, _: usize) {}

    fn try_grow(&self, held: &MemoryReservation, more: usize) -> Result<()> {
        let name = held.consumer().name();
        let has_rows =
            name.starts_with("Forebay") && !name.ends_with("result") && !name.ends_with("flags");
        if has_rows && held.size() + more > self.0 {
            return Err(DataFusionError::ResourcesExhausted("stingy".into()));
        }
        Ok(())
    }

    fn reserved(&self) -> usize {
        0
    }
}

impl fmt::Display for Stingy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A session with the rule and no other piece.
pub fn stingy(store: &Store, config: SessionConfig, bytes: usize) -> SessionContext {
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(Stingy(bytes)));
    let state = SessionStateBuilder::new_with_default_features()
        .with_config(config)
        .with_runtime_env(runtime.build_arc().unwrap())
        .with_physical_optimizer_rule(Arc::new(ForebayOperators::new(store, store.account())));
    SessionContext::new_with_state(state.build())
}

const SHAPES: [&str; 15] = [
    "SELECT l.s, r.w FROM $l JOIN $r ON $on ORDER BY r.id, l.id DESC",
    "SELECT * FROM $l JOIN $r ON $on",
    "SELECT r.s, l.id FROM $l LEFT JOIN $r ON $on",
    "SELECT l.w, r.id, l.id FROM $l RIGHT JOIN $r ON $on",
    "SELECT l.id, r.id, l.c FROM $l FULL JOIN $r ON $on",
    "SELECT count(*) FROM $l FULL JOIN $r ON $on",
    "SELECT l.id, l.s FROM $l WHERE EXISTS (SELECT 1 FROM $r WHERE $on)",
    "SELECT l.id, l.f FROM $l WHERE NOT EXISTS (SELECT 1 FROM $r WHERE $on)",
    "SELECT l.id FROM $l WHERE l.b OR EXISTS (SELECT 1 FROM $r WHERE $on)",
    "SELECT l.id FROM $l WHERE l.k NOT IN (SELECT k FROM $r)",
    "SELECT l.id FROM $l WHERE l.k NOT IN (SELECT k FROM $r WHERE k > 20)",
    "SELECT l.id FROM $l WHERE l.k NOT IN (SELECT k FROM $r WHERE k + id < -9)",
    "SELECT k, s FROM $l INTERSECT SELECT k, s FROM $r",
    "SELECT r.v, count(l.id) FROM $l JOIN (SELECT v, min(k) k FROM $r GROUP BY v) r USING (k) GROUP BY r.v",
    "SELECT r.id FROM $l JOIN (SELECT * FROM $r ORDER BY id DESC LIMIT 90) r ON $on ORDER BY r.id DESC",
];

const KEYS: [&str; 8] = [
    "l.k = r.k",
    "l.k = r.k AND l.s = r.s",
    "l.f = r.f AND l.v = r.v",
    "(l.k IS NOT DISTINCT FROM r.k)",
    "l.w = r.w AND l.d = r.d",
    "l.c = r.c AND l.k = r.k",
    "l.k + 1 = r.v * 2",
    "l.m = r.m",
];

const CONDITIONS: [&str; 4] =
    ["", " AND l.v < r.k", " AND (r.s > l.s OR l.id + r.v > 60)", " AND random() > 2"];

#[tokio::test(flavor = "multi_thread")]
async fn every_join_gives_the_rows_that_the_stock_one_does() {
    let (store, mut spilled) = (store(64), BTreeSet::new());
    for seed in 0..SHAPES.len() * 16 {
        let (mut rng, variant) = (fastrand::Rng::with_seed(seed as u64), seed / SHAPES.len());
        let mut config =
            SessionConfig::new().with_target_partitions(3).with_batch_size(rng.usize(8..100));
        if variant % 2 == 0 {
            config = config
                .set_usize("datafusion.optimizer.hash_join_single_partition_threshold", 0)
                .set_usize("datafusion.optimizer.hash_join_single_partition_threshold_rows", 0);
        }
        let bytes = if variant < 12 { 0 } else { rng.usize(..40_000) };
        let (ours, theirs) =
            (stingy(&store, config.clone(), bytes), SessionContext::new_with_config(config));
        let sizes = if variant / 2 % 2 == 0 { [40, 200] } else { [200, 40] };
        for (name, rows) in ["l", "r"].into_iter().zip(sizes) {
            let table = mixed(rng.u64(..), rows);
            [&ours, &theirs].into_iter().for_each(|session| register(session, name, &table));
        }
        let on = [rng.choice(KEYS).unwrap(), rng.choice(CONDITIONS).unwrap()].concat();
        // A filter keeps the planner from knowing that the sides are small.
        let sql = SHAPES[seed % SHAPES.len()]
            .replace("$l", "(SELECT * FROM l WHERE id % 7 < 6) l")
            .replace("$r", "(SELECT * FROM r WHERE id % 7 < 6) r")
            .replace("$on", &on);

        let ((found, nodes), wanted) = (analyse(&ours, &sql).await, run(&theirs, &sql).await);
        if sql.ends_with("DESC") {
            assert_eq!(found, wanted, "seed {seed}: {sql}");
        }
        assert_eq!(sorted(found), sorted(wanted), "seed {seed}: {sql}");
        for node in nodes.chunks(1).filter(|node| metric(node, "spilled_partitions") > 0) {
            let line = displayable(&*node[0]).one_line().to_string();
            spilled.insert(line.split(", on=").next().unwrap().to_owned());
        }
    }
    for mode in ["Partitioned", "CollectLeft"] {
        for side in ["Left", "Right"] {
            let kinds = ["", "Semi", "Anti", "Mark"].map(|kind| format!("{side}{kind}"));
            for kind in kinds.iter().map(String::as_str).chain(["Inner", "Full"]) {
                let join = format!("ForebayHashJoinExec: mode={mode}, join_type={kind}");
                assert!(spilled.contains(&join), "never spilled: {join}; only {spilled:#?}");
            }
        }
    }
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_spilled_join_keeps_its_limit() {
    let store = store(64);
    let session = stingy(&store, SessionConfig::new().with_target_partitions(1), 0);
    register(&session, "t", &mixed(1, 200));
    let (rows, nodes) =
        analyse(&session, "SELECT a.s, b.s FROM t a JOIN t b USING (k) LIMIT 7").await;
    assert_eq!((rows.len(), metric(&nodes, "spilled_partitions") > 0), (7, true));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_spilled_join_keeps_an_order_whose_key_is_not_selected() {
    let (store, config) = (store(64), SessionConfig::new().with_target_partitions(1));
    let (ours, theirs) = (stingy(&store, config, 0), stock());
    for (name, rows) in [("l", mixed(1, 40).project(&[1, 4]).unwrap()), ("r", mixed(2, 200))] {
        [&ours, &theirs].into_iter().for_each(|session| register(session, name, &rows));
    }
    let queries = [
        "SELECT r.w FROM (SELECT s, min(k) k FROM l GROUP BY s) l JOIN r ON l.k = r.k AND l.s <> r.s ORDER BY -r.id",
        "SELECT r.w FROM (SELECT s, min(k) k FROM l GROUP BY s) l RIGHT JOIN r ON l.k = r.k ORDER BY r.m, r.id",
        "SELECT w FROM r WHERE s IN (SELECT s FROM l) ORDER BY id DESC",
    ];
    for sql in queries {
        let (found, nodes) = analyse(&ours, sql).await;
        assert_eq!(
            (found, metric(&nodes, "spilled_partitions") > 0),
            (run(&theirs, sql).await, true),
            "{sql}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_filter_is_not_worked_out_for_rows_that_match_no_key() {
    let config = SessionConfig::new().with_target_partitions(2);
    let (ours, theirs) = (stingy(&store(64), config, 0), stock());
    for session in [&ours, &theirs] {
        // On either side, only a row with no partner has a zero, or text that is no number.
        run(session, "CREATE TABLE a (k INT, x INT, s TEXT) AS VALUES (1, 8, '1'), (2, 1, '2'), (3, 0, 'x'), (NULL, 0, 'x')").await;
        run(session, "CREATE TABLE b (k INT, y INT, s TEXT) AS VALUES (1, 2, '1'), (2, 2, '2'), (4, 0, 'x'), (NULL, 0, 'x')").await;
    }
    let filters = [
        "a.x / b.y > 1",
        "8 / a.x < 8 / b.y",
        "coalesce(a.x, 1) / coalesce(b.y, 0) > 1",
        "a.s::INT + b.s::INT < 3",
        "random() + a.x * 0 < b.y / b.y",
    ];
    for (kind, filter) in JOIN_KINDS.into_iter().flat_map(|kind| filters.map(|it| (kind, it))) {
        let sql = format!(
            "SELECT * FROM (SELECT * FROM a WHERE s <> '') a {kind} JOIN (SELECT * FROM b WHERE s <> '') b ON a.k = b.k AND {filter}"
        );
        let (found, nodes) = analyse(&ours, &sql).await;
        assert_eq!(sorted(found), sorted(run(&theirs, &sql).await), "{sql}");
        assert!(metric(&nodes, "spilled_partitions") > 0, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_whose_rows_mostly_have_one_key_finishes_in_every_type() {
    let store = store(8);
    let (ours, theirs) = (session(&store).await, stock());
    for (session, frequent_key) in
        [&ours, &theirs].into_iter().flat_map(|it| [(it, "0"), (it, "NULL")])
    {
        run(session, "SET datafusion.execution.batch_size = 256").await;
        run(session, "SET datafusion.optimizer.join_reordering = false").await;
        let rows = |key, count| {
            format!("SELECT {key} k, value id, repeat('x', 300) || value s FROM range({count})")
        };
        let key = format!("CASE WHEN value % 10 = 0 THEN value ELSE {frequent_key} END");
        run(session, &format!("CREATE VIEW skewed_{frequent_key} AS {}", rows(&*key, 30_000)))
            .await;
        run(session, &format!("CREATE OR REPLACE VIEW even AS {}", rows("value", 12_000))).await;
    }
    let sides = [["skewed_0", "even"], ["even", "skewed_0"], ["skewed_null", "skewed_null"]];
    for ([left, right], kind) in sides.into_iter().flat_map(|it| JOIN_KINDS.map(|kind| (it, kind)))
    {
        let totals = |side| format!("count({side}.id), sum({side}.id), max({side}.s)");
        let totals = match kind.split_once(' ') {
            Some(("LEFT", _)) => totals("l"),
            Some(_) => totals("r"),
            None => [totals("l"), totals("r")].join(", "),
        };
        let sql = format!(
            "SELECT {totals} FROM {left} l {kind} JOIN {right} r ON l.k = r.k AND l.s <> r.s || (l.id % 2)"
        );
        let (found, nodes) = analyse(&ours, &sql).await;
        assert_eq!(found, run(&theirs, &sql).await, "{sql}");
        assert!(metric(&nodes, "spilled_partitions") > 0, "{sql}");
    }
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_spilled_join_tells_a_scan_the_bounds_of_its_keys() {
    let store = store(64);
    let session = stingy(&store, SessionConfig::new().with_target_partitions(1), 0);
    register(&session, "l", &mixed(1, 50));
    let rows = mixed(2, 5000);
    let table = store.table("r", rows.schema()).unwrap();
    for (partition, start) in (0..5000).step_by(500).enumerate() {
        table.append(partition, &rows.slice(start, 500)).unwrap();
    }
    session.register_table("r", Arc::new(ForebayTable::new(table))).unwrap();
    let sql =
        "SELECT count(r.v) FROM (SELECT id AS key FROM l WHERE s <> '') l JOIN r ON l.key = r.id";
    let (_, nodes) = analyse(&session, sql).await;
    assert_eq!((metric(&nodes, "spilled_partitions"), metric(&nodes, "segments_skipped")), (1, 9));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_join_in_blocks_works_a_volatile_condition_out_once_for_each_pair() {
    let session = stingy(&store(64), SessionConfig::new().with_batch_size(16), 0);
    register(&session, "t", &mixed(1, 60));
    let sql = "SELECT r.id, count(l.id), count(*) FROM t l FULL JOIN t r ON random() + l.id * r.id * 0 < 0.01 \
               WHERE r.id IS NOT NULL OR l.id IS NULL GROUP BY r.id";
    let (groups, nodes) = analyse(&session, sql).await;
    assert!(metric(&nodes, "blocked_partitions") > 0);
    assert_eq!(groups.len(), 60);
    for group in groups {
        let [_, partners, rows] = *group.split('|').collect::<Vec<_>>() else { unreachable!() };
        assert!(partners == rows || (partners, rows) == ("0", "1"), "{group}");
    }
}

const JOIN_KINDS: [&str; 8] =
    ["INNER", "LEFT", "RIGHT", "FULL", "LEFT SEMI", "LEFT ANTI", "RIGHT SEMI", "RIGHT ANTI"];

#[tokio::test(flavor = "multi_thread")]
async fn a_nested_loop_join_in_blocks_gives_the_rows_that_the_stock_one_does() {
    let store = store(64);
    let joins = JOIN_KINDS.into_iter().flat_map(|kind| {
        ["*", "count(*)"]
            .map(|list| format!("SELECT {list} FROM l {kind} JOIN r ON l.k + 25 < r.k"))
    });
    let marks = ["l", "r"].into_iter().zip(["r", "l"]).map(|(outer, inner)| {
        format!("SELECT id FROM {outer} WHERE b OR EXISTS (SELECT 1 FROM {inner} WHERE {inner}.k > {outer}.k + 25)")
    });
    // The grouping relies on the join to keep the partitioning of its right side.
    let grouped = "SELECT r.k, count(l.id) FROM l RIGHT JOIN (SELECT DISTINCT k FROM r) r \
                   ON l.k < r.k GROUP BY r.k";
    for (seed, sql) in
        joins.chain(marks).chain([grouped.into(), "SELECT l.s, r.w FROM l, r".into()]).enumerate()
    {
        // Blocks of one batch, blocks of several, and one block for all.
        for bytes in [0, 30_000, usize::MAX] {
            let config = SessionConfig::new().with_target_partitions(3).with_batch_size(16);
            let (ours, theirs) = (stingy(&store, config, bytes), stock());
            for (name, rows) in [("l", 90), ("r", 70 + 40 * (seed % 2))] {
                let table = mixed((seed + rows) as u64, rows);
                [&ours, &theirs].into_iter().for_each(|session| register(session, name, &table));
            }
            let (found, nodes) = analyse(&ours, &sql).await;
            assert_eq!(sorted(found), sorted(run(&theirs, &sql).await), "{sql}");
            assert!(bytes > 0 || metric(&nodes, "blocked_partitions") > 0, "{sql}");
        }
    }
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_nested_loop_join_of_more_than_the_budget_finishes() {
    let store = store(8);
    let (ours, theirs) = (session(&store).await, stock());
    for session in [&ours, &theirs] {
        run(session, "SET datafusion.execution.batch_size = 128").await;
        run(session, "SET datafusion.optimizer.join_reordering = false").await;
        run(
            session,
            "CREATE VIEW l AS SELECT value id, repeat('x', 3000) || value AS s FROM range(3000)",
        )
        .await;
        register(session, "r", &mixed(1, 20));
    }
    for kind in &JOIN_KINDS[..6] {
        let sql = format!(
            "SELECT count(*), sum(l.id), count(l.s || '.') FROM l {kind} JOIN r ON l.id % 1000 < r.k"
        );
        let (found, nodes) = analyse(&ours, &sql).await;
        assert_eq!(found, run(&theirs, &sql).await, "{sql}");
        assert!(metric(&nodes, "blocked_partitions") > 0, "{sql}");
    }
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_is_partitioned_if_its_rows_are_grouped_by_the_key_of_a_whole_table() {
    let (ours, theirs) = (session(&store(256)).await, stock());
    for session in [&ours, &theirs] {
        run(session, "SET datafusion.optimizer.hash_join_single_partition_threshold_rows = 1000")
            .await;
        run(session, "CREATE TABLE c AS SELECT value AS id, value % 5 AS v FROM range(2000)").await;
        run(session, "CREATE TABLE o AS SELECT value % 1500 AS owner FROM range(40000)").await;
    }
    for (key, from, is_partitioned) in [
        ("id", "c LEFT JOIN o ON id = owner", true),
        ("id", "o JOIN c ON id = owner", true),
        ("id", "c JOIN o ON id = owner WHERE v < 4", false),
        ("v", "c LEFT JOIN o ON id = owner", false),
        ("owner", "c LEFT JOIN o ON id = owner", false),
    ] {
        let sql = format!("SELECT {key}, count(owner) FROM {from} GROUP BY 1");
        let plan = run(&ours, &format!("EXPLAIN {sql}")).await.concat();
        assert_eq!(plan.contains("mode=Partitioned, join_type"), is_partitioned, "{plan}");
        assert_eq!(sorted(run(&ours, &sql).await), sorted(run(&theirs, &sql).await), "{sql}");
    }
}
