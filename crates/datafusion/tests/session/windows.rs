//! Window functions over partitions that fit in memory, and over those that do not.

use crate::{joins::stingy, support::*};
use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::error::Result;
use datafusion::logical_expr::{PartitionEvaluator, Volatility, create_udwf};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode, collect};
use datafusion::prelude::{SessionConfig, SessionContext};
use forebay_datafusion::ForebayOperators;
use std::sync::Arc;

const FUNCTIONS: &[&str] = &[
    "sum(m) OVER (), count(s) OVER (), max(w) OVER ()",
    "avg(k) OVER (PARTITION BY b)",
    "min(s) OVER (PARTITION BY v, c)",
    "count(*) OVER (PARTITION BY f)",
    "sum(k) FILTER (WHERE b) OVER (), sum(k) OVER (), count(*) FILTER (WHERE k > 3) OVER ()",
    "max(s) FILTER (WHERE id < 0) OVER (PARTITION BY b)",
    "median(k) OVER (PARTITION BY b), count(DISTINCT s) FILTER (WHERE k > 0) OVER (PARTITION BY b)",
    "ntile(3) OVER (PARTITION BY v ORDER BY id), rank() OVER (PARTITION BY v ORDER BY id)",
    "ntile(7) OVER (ORDER BY k, id), ntile(1000) OVER (ORDER BY k, id), lag(s) OVER (ORDER BY k, id)",
    "cume_dist() OVER (ORDER BY s), percent_rank() OVER (ORDER BY s), sum(k) OVER (ORDER BY s)",
    "percent_rank() OVER (PARTITION BY b ORDER BY f DESC NULLS FIRST, v)",
    "cume_dist() OVER (PARTITION BY b), percent_rank() OVER (PARTITION BY b)",
    "sum(k) FILTER (WHERE b) OVER (ORDER BY id ROWS BETWEEN 2 PRECEDING AND UNBOUNDED FOLLOWING), \
     min(s) OVER (ORDER BY id ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING)",
    "count(s) OVER (PARTITION BY b ORDER BY k RANGE BETWEEN 3 PRECEDING AND UNBOUNDED FOLLOWING), \
     max(m) OVER (PARTITION BY b ORDER BY k GROUPS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)",
    "first_value(s) OVER whole, last_value(s) IGNORE NULLS OVER whole, nth_value(w, 3) OVER whole",
    "last_value(s) OVER later, nth_value(w, 2) OVER later, first_value(k) IGNORE NULLS OVER later",
    "array_agg(s) OVER later, median(k) OVER later",
    "sum(k) OVER (ORDER BY b), count(s) FILTER (WHERE k > 3) OVER (ORDER BY b), rank() OVER (ORDER BY b)",
    "max(s) OVER (PARTITION BY b ORDER BY f DESC), count(*) OVER (PARTITION BY b ORDER BY f DESC, s)",
    "sum(m) OVER near, min(s) OVER near, count(*) FILTER (WHERE b) OVER near, avg(v) OVER near",
    "count(*) OVER (ORDER BY k DESC NULLS FIRST RANGE BETWEEN 5 PRECEDING AND 2 PRECEDING), \
     sum(v) OVER (ORDER BY k DESC NULLS FIRST RANGE BETWEEN 1 FOLLOWING AND 1 FOLLOWING)",
    "count(*) OVER (ORDER BY k NULLS FIRST RANGE BETWEEN 2147483647 PRECEDING AND 2147483647 FOLLOWING)",
    "count(*) OVER (ORDER BY f RANGE BETWEEN 2 PRECEDING AND 2 FOLLOWING)",
    "sum(k) OVER (ORDER BY d RANGE BETWEEN INTERVAL '2 days' PRECEDING AND CURRENT ROW)",
    "sum(k) OVER (ORDER BY s, v GROUPS BETWEEN 2 PRECEDING AND 1 FOLLOWING), \
     count(w) OVER (ORDER BY s, v GROUPS BETWEEN 2 FOLLOWING AND 4 FOLLOWING), \
     max(m) OVER (ORDER BY s, v GROUPS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)",
    "sum(k) OVER (ORDER BY id ROWS BETWEEN 100000 PRECEDING AND 3 PRECEDING), \
     min(s) OVER (ORDER BY id ROWS BETWEEN 3 FOLLOWING AND 100000 FOLLOWING)",
    "first_value(k) OVER near, last_value(k) OVER near, nth_value(k, 7) OVER near, nth_value(k, -7) OVER near",
    "lead(s) IGNORE NULLS OVER (ORDER BY id), lag(k, 3, -99) IGNORE NULLS OVER (ORDER BY id), \
     lead(w, -2) IGNORE NULLS OVER (ORDER BY id), lead(k, 100000, 5) OVER (ORDER BY id)",
    "row_number() OVER (ORDER BY id), lead(w, 20) OVER (ORDER BY id), lag(w, 2, 'none') OVER (ORDER BY id)",
    "dense_rank() OVER (PARTITION BY b ORDER BY w), rank() OVER (PARTITION BY b ORDER BY w)",
    "max(w) OVER (PARTITION BY v ORDER BY id ROWS BETWEEN 3 PRECEDING AND 2 FOLLOWING), \
     first_value(w) OVER (PARTITION BY v ORDER BY id ROWS UNBOUNDED PRECEDING), \
     lag(struct(w, k)) OVER (PARTITION BY v ORDER BY id)",
    "median(k) OVER near, median(m) FILTER (WHERE b) OVER near, count(DISTINCT s) OVER near, sum(DISTINCT k) OVER near",
    "percentile_cont(k, 0.3) OVER (ORDER BY v), median(DISTINCT k) OVER (ORDER BY v), avg(DISTINCT k) OVER (ORDER BY v)",
    "count(DISTINCT w) FILTER (WHERE k > 0) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING), \
     median(v) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING)",
    "count(DISTINCT k) OVER (ORDER BY v GROUPS BETWEEN 2 FOLLOWING AND 2 FOLLOWING), \
     max(f) OVER (ORDER BY v GROUPS BETWEEN 3 PRECEDING AND 2 PRECEDING), count(DISTINCT s) OVER later",
    "min([k, v]) OVER untied, max([s, s]) FILTER (WHERE b) OVER untied, min(struct(v, s)) OVER untied, \
     max(struct(k, f)) OVER untied",
    "count(DISTINCT map(['v'], [v])) OVER near, count(*) OVER (PARTITION BY map(['b'], [b]) ORDER BY k)",
    // These have no exact mirror image.
    "count(*) OVER (ORDER BY arrow_cast(1583600000 + id * 3600, 'Timestamp(s, \"America/New_York\")') \
     RANGE BETWEEN INTERVAL '1 day' PRECEDING AND UNBOUNDED FOLLOWING)",
    "count(*) OVER (ORDER BY [v] NULLS FIRST RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)",
    "max(map(['v'], [v])) OVER later IS NULL, max([[k], [v]]) OVER later",
    "max(struct(CASE WHEN id > 0 THEN id END)) OVER (ORDER BY id)",
    "lag(arrow_cast(id / 3, 'RunEndEncoded(\"run_ends\": non-null Int32, \"values\": Int64)')) OVER (ORDER BY id), \
     cume_dist() OVER (ORDER BY id)",
    // The optimiser reverses one of each pair.
    "lag(k, 2) IGNORE NULLS OVER (ORDER BY id), lag(v, 2) IGNORE NULLS OVER (ORDER BY id DESC)",
    "nth_value(s, 3) IGNORE NULLS OVER (ORDER BY id), nth_value(w, 3) IGNORE NULLS OVER (ORDER BY id DESC)",
];

const NAMED_WINDOWS: &str = "WINDOW \
    whole AS (PARTITION BY b ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING), \
    near AS (PARTITION BY b ORDER BY k RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING), \
    untied AS (ORDER BY id RANGE BETWEEN 9 PRECEDING AND 2 FOLLOWING), \
    later AS (PARTITION BY b ORDER BY id ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING)";

#[tokio::test(flavor = "multi_thread")]
async fn windows_give_what_the_stock_one_does() {
    let store = store(64);
    for (seed, functions) in FUNCTIONS.iter().enumerate() {
        let sql = format!("SELECT id, s, {functions} FROM t {NAMED_WINDOWS} ORDER BY id");
        for (batch_size, bytes) in [(1, 0), (13, 0), (13, 9000), (13, usize::MAX), (8192, 0)] {
            let config = SessionConfig::new().with_target_partitions(2).with_batch_size(batch_size);
            let (ours, theirs, table) =
                (stingy(&store, config, bytes), stock(), mixed(seed as u64, 200));
            [&ours, &theirs].into_iter().for_each(|session| register(session, "t", &table));
            let (found, nodes) = analyse(&ours, &sql).await;
            assert_eq!(found, run(&theirs, &sql).await, "{sql}");
            let names = ["ForebayWindowAggExec", "ForebayBoundedWindowAggExec"];
            assert!(names.iter().any(|name| has(&nodes, name)), "{sql}");
        }
    }
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn interleaved_partitions_keep_their_order() {
    let store = store(64);
    let config = SessionConfig::new().with_target_partitions(1).with_batch_size(13);
    let session = stingy(&store, config.clone(), 0);
    let planner = SessionContext::new_with_config(config);
    planner.register_batch("t", mixed(0, 200)).unwrap();
    let sql = "SELECT *, sum(k) OVER (PARTITION BY v ORDER BY id ROWS 2 PRECEDING) FROM t";
    let (_, nodes) = analyse(&planner, sql).await;
    let sorted = nodes.iter().find_map(|it| it.downcast_ref::<BoundedWindowAggExec>()).unwrap();
    // The same window, straight over the scan, whose rows are in the order of `id`.
    let (functions, scan) = (sorted.window_expr().to_vec(), nodes.last().unwrap().clone());
    let stock = BoundedWindowAggExec::try_new(functions, scan, InputOrderMode::Linear, false);
    let stock: Arc<dyn ExecutionPlan> = Arc::new(stock.unwrap());

    let rule = ForebayOperators::new(&store, store.account());
    let ours = rule.optimize(stock.clone(), &Default::default()).unwrap();
    assert_eq!(ours.name(), "ForebayBoundedWindowAggExec");
    let found = collect(ours, session.task_ctx()).await.unwrap();
    assert_eq!(lines(&found), lines(&collect(stock, planner.task_ctx()).await.unwrap()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frame_larger_than_the_budget_is_computed_within_it() {
    let store = store(16);
    let (ours, rows) = (session(&store).await, 400_000);
    let sql = format!(
        "SELECT sum(peers), count(ahead), max(length(text)) > 0 FROM (\
         SELECT text, count(*) OVER (ORDER BY id % 2) AS peers, \
         lead(text, 300000) OVER (ORDER BY id % 2) AS ahead FROM ({}))",
        noise(rows)
    );
    let (found, nodes) = analyse(&ours, &sql).await;
    let peers = rows / 2 * (rows / 2 + rows);
    assert_eq!(found, [format!("{peers}|100000|true")]);
    assert!(has(&nodes, "ForebayBoundedWindowAggExec") && store.stats().peak <= 16 << 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_partition_does_not_keep_the_text_of_the_rows_that_have_passed() {
    let session = session(&store(64)).await;
    let text = "arrow_cast(repeat('x', 100) || value, 'Utf8View')";
    let sql = format!("SELECT t, lead(t) OVER () FROM (SELECT {text} AS t FROM range(200000))");
    let batches = session.sql(&sql).await.unwrap().collect().await.unwrap();
    assert_eq!(batches.iter().map(|batch| batch.num_rows()).sum::<usize>(), 200_000);
    let largest = batches.iter().map(|batch| batch.get_array_memory_size()).max().unwrap();
    assert!(largest < 8 << 20, "a batch keeps {largest} bytes");
}

#[tokio::test(flavor = "multi_thread")]
async fn aggregates_that_keep_a_frames_values_finish_when_those_do_not_fit() {
    let store = store(16);
    let ours = session(&store).await;
    // Each value comes twice.
    let (half, rows) = (750_000_i64, 1_500_000_i64);
    let sql = format!(
        "SELECT max(middle), sum(seen) FROM (SELECT median(v) OVER w AS middle, count(DISTINCT v) OVER w AS seen \
         FROM (SELECT value % {half} * 2 AS v, value / 50000 AS k FROM range({rows})) WINDOW w AS (ORDER BY k))"
    );
    let seen: i64 = (1..=rows / 50_000).map(|groups| 50_000 * half.min(groups * 50_000)).sum();
    let found = run(&ours, &sql).await;
    let (middle, found_seen) = found[0].split_once('|').unwrap();
    assert_eq!((middle.parse(), found_seen.parse()), (Ok((half - 1) as f64), Ok(seen)));
    assert!(store.stats().peak <= 16 << 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_moving_minimum_finishes_when_its_candidates_do_not_fit() {
    let store = store(16);
    // The lists rise and then fall again, so each stays a candidate until the frame or its twin passes it.
    let sql = "SELECT sum(least[1]) FROM (SELECT min([150000 - abs(150000 - value), NULL]) \
               OVER (ORDER BY value ROWS 120000 PRECEDING) AS least FROM range(300000))";
    let height = |row: i64| 150_000 - (150_000 - row).abs();
    let wanted: i64 = (0..300_000).map(|row| height(row).min(height(0.max(row - 120_000)))).sum();
    assert_eq!(run(&session(&store).await, sql).await, [wanted.to_string()]);
    assert!(store.stats().peak <= 16 << 20);
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_moving_median_is_right_across_many_blocks_of_ranks() {
    let store = store(64);
    // Each `v` comes about 50 times, so equals lie on both sides of a block's edge. The frames are of all sizes.
    let sql = "SELECT value, median(v) OVER w, percentile_cont(DISTINCT v, 0.5) OVER w, percentile_cont(v, 0.9) OVER w \
               FROM (SELECT value, nullif(value * value % 10007 % 101, 3) AS v, value * value / 30000 AS k FROM range(5000)) \
               WINDOW w AS (ORDER BY k RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING) ORDER BY value";
    let ours = stingy(&store, SessionConfig::new().with_batch_size(700), 0);
    assert_eq!(run(&ours, sql).await, run(&stock(), sql).await);
    empties(&store).await;
}

/// A function of the user's, which gives each row the argument of the row as far from the partition's other end.
#[derive(Debug)]
struct Mirror;

impl PartitionEvaluator for Mirror {
    fn evaluate_all(&mut self, arguments: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from_iter(arguments[0].as_primitive::<Int64Type>().iter().rev())))
    }
}

async fn session_with_mirror(store: &forebay::Store) -> SessionContext {
    let session = session(store).await;
    let (input, output) = (DataType::Int64, Arc::new(DataType::Int64));
    let evaluator = Arc::new(|| Ok(Box::new(Mirror) as _));
    session.register_udwf(create_udwf("mirror", input, output, Volatility::Immutable, evaluator));
    session
}

#[tokio::test(flavor = "multi_thread")]
async fn a_function_of_a_whole_partition_needs_room_only_for_its_arguments() {
    let store = store(16);
    let session = session_with_mirror(&store).await;
    // The rows take over 20 MB.
    let sql = "SELECT count(*), sum(length(text)) FROM (\
               SELECT value, text, mirror(value + 1) OVER (ORDER BY value) AS mirrored, ntile(2) OVER (ORDER BY value) AS half \
               FROM (SELECT value, lpad(value || '', 200) AS text FROM range(100000))) \
               WHERE mirrored + value = 100000 AND half = value / 50000 + 1";
    assert_eq!(run(&session, sql).await, ["100000|20000000"]);
    assert!(store.stats().peak <= 16 << 20);
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_argument_that_does_not_fit_is_an_error_that_names_its_function() {
    let store = store(16);
    let session = session_with_mirror(&store).await;
    // The column is too large in the first, and only what is computed from it in the second.
    for (argument, rows) in [("value", 2_500_000), ("value + 1", 800_000)] {
        let sql = format!(
            "SELECT max(it) FROM (SELECT mirror({argument}) OVER () AS it FROM range({rows}))"
        );
        let error = try_run(&session, &sql).await.unwrap_err();
        assert!(exhausted(&error).contains("arguments of mirror"), "{error}");
    }
    empties(&store).await;
}
