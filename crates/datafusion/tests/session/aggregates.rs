//! Groupings that do not fit, and aggregates that keep their values.

use crate::support::*;
use datafusion::arrow::array::{ArrayRef, RecordBatch, UnionArray};
use datafusion::arrow::datatypes::UnionFields;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use forebay::Store;
use forebay_datafusion::ForebayDistinct;
use std::sync::Arc;

/// A session that rewrites every aggregate that it can, and whose operators get at most `bytes`.
fn rewriting(store: &Store, batch_size: usize, bytes: usize) -> SessionContext {
    let config = SessionConfig::new().with_target_partitions(2).with_batch_size(batch_size);
    let state = crate::joins::stingy(store, config, bytes).state();
    let no_memory = store.account().child("planning").limit(1).open().unwrap();
    let mut rules = state.physical_optimizers().to_vec();
    rules.insert(0, Arc::new(ForebayDistinct::new(&no_memory)));
    let state = SessionStateBuilder::new_from_existing(state).with_physical_optimizer_rules(rules);
    SessionContext::new_with_state(state.build())
}

const AGGREGATES: [&str; 8] = [
    "median(k), median(m), count(*)",
    // Values that are never null, of which some groups keep none.
    "median(k), sum(id) FILTER (WHERE id % 40 = 0), max(id) FILTER (WHERE id < 0), bool_and(id > 9) FILTER (WHERE v = 1)",
    "median(DISTINCT k), median(m) FILTER (WHERE id < 0), min(s)",
    "percentile_cont(0.3) WITHIN GROUP (ORDER BY k), percentile_cont(0.9) WITHIN GROUP (ORDER BY id DESC)",
    "array_agg(s ORDER BY id), string_agg(w, ',' ORDER BY id) FILTER (WHERE b)",
    "array_agg(k ORDER BY id DESC), array_agg(DISTINCT v ORDER BY v), first_value(s ORDER BY id)",
    "count(DISTINCT f), sum(DISTINCT m), count(DISTINCT c), avg(DISTINCT v)",
    "count(DISTINCT struct(v, s)), count(s)",
];

const GROUPINGS: [(&str, &str); 6] = [
    ("", ""),
    ("b,", "GROUP BY b"),
    ("c, k % 7,", "GROUP BY c, k % 7"),
    ("f + 0.0,", "GROUP BY f"),
    ("b, w, grouping(b, w),", "GROUP BY ROLLUP (b, w)"),
    ("b,", "GROUP BY GROUPING SETS ((b), (), (b))"),
];

#[tokio::test(flavor = "multi_thread")]
async fn aggregates_give_what_the_stock_ones_do() {
    let store = store(64);
    let cases = AGGREGATES.into_iter().flat_map(|it| GROUPINGS.map(|grouping| (it, grouping)));
    for (seed, (aggregates, (keys, grouping))) in cases.enumerate() {
        // Groups that are stored, groups in memory, DataFusion's own operator, and no rows.
        for (batch_size, bytes, least_id) in
            [(16, 0, 0), (50, 60_000, 0), (64, usize::MAX, 0), (64, 0, 999)]
        {
            let sql =
                format!("SELECT {keys} {aggregates} FROM t WHERE id + 1 > {least_id} {grouping}");
            let (ours, theirs, table) =
                (rewriting(&store, batch_size, bytes), stock(), mixed(seed as u64, 200));
            [&ours, &theirs].into_iter().for_each(|session| register(session, "t", &table));
            let (found, nodes) = analyse(&ours, &sql).await;
            assert_eq!(sorted(found), sorted(run(&theirs, &sql).await), "{sql}");
            let must_sort = bytes == 0 && least_id == 0;
            assert!(!must_sort || metric(&nodes, "sorted_partitions") > 0, "{sql}");
        }
    }
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grouping_that_is_divided_gives_what_the_stock_one_does() {
    let store = store(64);
    let queries = [
        "SELECT k, f + 0, c, count(*), sum(m), avg(v), min(w), bool_or(b) FROM t GROUP BY k, f, c",
        "SELECT DISTINCT s, w, d, b FROM t",
        "SELECT id % 9000, v, grouping(v), max(s), sum(k) FILTER (WHERE b) FROM t GROUP BY CUBE (id % 9000, v)",
    ];
    for (sql, bytes) in queries.into_iter().flat_map(|sql| [(sql, 60_000), (sql, usize::MAX)]) {
        let config = SessionConfig::new().with_target_partitions(2).with_batch_size(64);
        let (ours, theirs, table) =
            (crate::joins::stingy(&store, config, bytes), stock(), mixed(4, 12_000));
        [&ours, &theirs].into_iter().for_each(|session| register(session, "t", &table));
        let (found, nodes) = analyse(&ours, sql).await;
        assert_eq!(sorted(found), sorted(run(&theirs, sql).await), "{sql}");
        assert_eq!(metric(&nodes, "divided_partitions") > 0, bytes < usize::MAX, "{sql}");
    }
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_ordered_array_agg_spills_also_when_the_planner_has_sorted_its_input() {
    let (ours, theirs, table) = (session(&store(8)).await, stock(), mixed(5, 30_000));
    [&ours, &theirs].into_iter().for_each(|session| register(session, "t", &table));
    let sql = "SELECT id % 3000, array_agg(k ORDER BY d DESC, id) FROM t GROUP BY 1";
    let (found, nodes) = analyse(&ours, sql).await;
    assert_eq!(sorted(found), sorted(run(&theirs, sql).await));
    assert!(metric(&nodes, "sorted_partitions") > 0);
}

/// The rows of [`mixed`], with a column `u` that is a union of `v` and `s`.
fn with_a_union(rows: usize) -> RecordBatch {
    let batch = mixed(6, rows);
    let schema = batch.schema();
    let members = ["v", "s"].map(|name| schema.field_with_name(name).unwrap().clone());
    let children = members.iter().map(|member| batch[member.name()].clone()).collect();
    let type_ids = (0..rows).map(|row| i8::from(row % 3 == 0)).collect();
    let union = UnionArray::try_new(UnionFields::from_fields(members), type_ids, None, children);
    let names = schema.fields().iter().map(|field| field.name().as_str()).chain(["u"]);
    let columns = batch.columns().iter().cloned().chain([Arc::new(union.unwrap()) as ArrayRef]);
    RecordBatch::try_from_iter_with_nullable(names.zip(columns).map(|(name, it)| (name, it, true)))
        .unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn maps_and_unions_are_keys_and_distinct_values_of_operators_that_spill() {
    let store = store(64);
    let cases = [
        ("SELECT count(DISTINCT map(['s'], [s])), count(*) FROM t", "ForebayAggregateExec"),
        ("SELECT b, count(DISTINCT u), count(*) FROM t GROUP BY b", "ForebayAggregateExec"),
        ("SELECT map(['s'], [s]), median(k) FROM t GROUP BY 1", "ForebayAggregateExec"),
        ("SELECT u, median(k) FROM t GROUP BY u", "ForebayAggregateExec"),
        ("SELECT u, map(['b'], [b]), sum(k) FROM t GROUP BY 1, 2", "ForebayAggregateExec"),
        ("SELECT id, s FROM t ORDER BY map(['v'], [v]) DESC, id", "ForebaySortExec"),
        ("SELECT id, u FROM t WHERE u IS NOT NULL ORDER BY u, id DESC", "ForebaySortExec"),
    ];
    for (sql, replacement) in cases {
        let (ours, theirs, table) = (rewriting(&store, 16, 0), stock(), with_a_union(200));
        [&ours, &theirs].into_iter().for_each(|session| register(session, "t", &table));
        let (found, nodes) = analyse(&ours, sql).await;
        let comparable = |rows| if sql.contains("ORDER BY") { rows } else { sorted(rows) };
        assert_eq!(comparable(found), comparable(run(&theirs, sql).await), "{sql}");
        assert!(has(&nodes, replacement), "{sql}");
    }
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rollup_sorts_its_input_only_if_its_groups_do_not_fit_and_no_result_depends_on_the_order()
{
    let store = store(16);
    let (ours, theirs, table) = (session(&store).await, stock(), mixed(7, 16_000));
    run(&ours, "SET datafusion.execution.batch_size = 500").await;
    [&ours, &theirs].into_iter().for_each(|session| register(session, "t", &table));
    let totals = "count(*), sum(m), avg(m), min(w), max(id) FILTER (WHERE id % 40 = 0)";
    let cases = [
        ("ROLLUP (k, d, c, w, f)", totals, true),
        ("GROUPING SETS ((k, d, c, w, f), (d, w, k), (d, w, k), (w, k, d, f), ())", totals, true),
        ("ROLLUP (k, d, c, w, f)", "first_value(id ORDER BY id)", false),
        ("GROUPING SETS ((k, d, c), (d, w, k), (w, f, d, k))", totals, false),
    ];
    for (sets, aggregates, should_sort) in cases {
        let sql = format!("SELECT k, d, c, w, f + 0, {aggregates} FROM t GROUP BY {sets}");
        let (found, nodes) = analyse(&ours, &sql).await;
        assert_eq!(sorted(found), sorted(run(&theirs, &sql).await), "{sql}");
        assert_eq!(metric(&nodes, "sorted_partitions") > 0, should_sort, "{sql}");
    }
    let (_, nodes) = analyse(&ours, "SELECT count(*) FROM t GROUP BY ROLLUP (b, v, w)").await;
    assert_eq!(metric(&nodes, "sorted_partitions"), 0);
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn values_that_do_not_fit_spill_also_when_the_input_is_sorted_by_some_keys() {
    let store = store(16);
    let (ours, theirs) = (session(&store).await, stock());
    let rows = "SELECT value / 300000 AS a, value % 5000 AS b, value AS v FROM range(900000)";
    let sorted_rows = format!("{rows} ORDER BY a DESC LIMIT 900000");
    let sql =
        format!("SELECT a, median(v), count(*) FROM ({sorted_rows}) GROUP BY b, a ORDER BY a DESC");
    let (found, nodes) = analyse(&ours, &sql).await;
    assert!(found.is_sorted_by(|left, right| left[..1] >= right[..1]));
    assert_eq!(sorted(found), sorted(run(&theirs, &sql).await));
    assert!(metric(&nodes, "sorted_partitions") > 0);
}
