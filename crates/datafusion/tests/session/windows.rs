//! Window functions over partitions that fit in memory, and over those that do not.

use crate::{joins::stingy, support::*};
use datafusion::prelude::SessionConfig;

const FUNCTIONS: [&str; 16] = [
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
];

const NAMED_WINDOWS: &str = "WINDOW \
    whole AS (PARTITION BY b ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING), \
    later AS (PARTITION BY b ORDER BY id ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING)";

#[tokio::test(flavor = "multi_thread")]
async fn windows_give_what_the_stock_one_does() {
    let store = store(64);
    for (seed, functions) in FUNCTIONS.into_iter().enumerate() {
        let sql = format!("SELECT id, s, {functions} FROM t {NAMED_WINDOWS} ORDER BY id");
        for (batch_size, bytes) in [(1, 0), (13, 0), (13, 9000), (13, usize::MAX), (8192, 0)] {
            let config = SessionConfig::new().with_target_partitions(2).with_batch_size(batch_size);
            let (ours, theirs, table) =
                (stingy(&store, config, bytes), stock(), mixed(seed as u64, 200));
            [&ours, &theirs].into_iter().for_each(|session| register(session, "t", &table));
            let (found, nodes) = analyse(&ours, &sql).await;
            assert_eq!(found, run(&theirs, &sql).await, "{sql}");
            assert!(has(&nodes, "ForebayWindowAggExec"), "{sql}");
        }
    }
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_function_that_needs_all_its_rows_at_once_is_refused_when_they_do_not_fit() {
    let session = stingy(&store(64), SessionConfig::new(), 0);
    register(&session, "t", &mixed(0, 300));
    let sql = "SELECT array_agg(s) OVER (ORDER BY id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) FROM t";
    assert_eq!(exhausted(&try_run(&session, sql).await.unwrap_err()), "stingy");
}
