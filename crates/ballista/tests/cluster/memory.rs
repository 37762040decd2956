//! Budgets, and the cluster's limit for a job.

use crate::fleet::{Fleet, register, rows};
use crate::support::*;
use datafusion::prelude::SessionContext;

#[tokio::test(flavor = "multi_thread")]
async fn a_cache_and_a_sort_larger_than_the_budget_spill() {
    let (fleet, data) = (Fleet::start(&[], &["--memory=16MiB"], 1).await, Data::new().await);
    let session = data.cached(&fleet, true).await;
    session.sql("SET datafusion.execution.target_partitions = 1").await.unwrap();
    session.sql("SET datafusion.execution.batch_size = 1024").await.unwrap();
    let wide = "SELECT l_orderkey k, repeat(md5(concat(l_comment, l_partkey)), 2) || encode(sha512(l_comment || l_orderkey), 'hex') t FROM lineitem";
    let wide = format!("{wide} UNION ALL {}", wide.replace("l_comment", "reverse(l_comment)"));
    let frame = session.sql(&wide).await.unwrap().cache().await.unwrap();
    session.register_table("wide", frame.into_view()).unwrap();

    let sql = "SELECT sum(k * n) FROM (SELECT k, row_number() OVER (ORDER BY t, k) n FROM wide)";
    assert_eq!(
        rows(&session, sql).await.unwrap(),
        data.answer(&format!("WITH wide AS ({wide}) {sql}")).await
    );
    let worker = settled(&session).await.memory.workers.remove(0);
    assert!(worker.limit == 16 << 20 && worker.used <= worker.limit, "{worker:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_one_executor_finds_over_the_limit_says_so() {
    let (fleet, data) =
        (Fleet::start(&["--query-limit=2MiB"], &EXECUTOR, 2).await, Data::new().await);
    let session = data.cached(&fleet, true).await;
    let sql = "SELECT cardinality(array_agg(repeat('x', 400 + l_orderkey % 2))) FROM lineitem";
    let error = rows(&session, sql).await.unwrap_err().to_string();
    assert!(error.contains("the cluster's limit of 2.0 MiB"), "{error}");
    assert_eq!(settled(&session).await.memory.leaks, []);
    data.check(&session, "SELECT max(l_comment) FROM lineitem").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shuffle_larger_than_the_budget_is_not_held_by_its_reader_or_its_writer() {
    let fleet = Fleet::start(&[], &["--memory=32MiB", "--vcores=1"], 1).await;
    let session = fleet.session(2, false).await;
    // As if each block were on another executor.
    session.sql("SET ballista.shuffle.force_remote_read = true").await.unwrap();
    let data = Data::new().await;
    let session = register(session, data.path()).await;
    // Every row has a key of its own, so all the text is shuffled.
    let sql = |repeats: usize| {
        format!(
            "SELECT count(*), sum(length(text)) FROM (SELECT text, row_number() OVER (PARTITION BY l_orderkey) n \
             FROM (SELECT l_orderkey, repeat(l_comment, {repeats}) text FROM lineitem)) WHERE n > 0"
        )
    };
    session.sql("SET datafusion.execution.batch_size = 256").await.unwrap();
    let peak_resident_bytes = || {
        let path = format!("/proc/{}/status", fleet.processes.executors[0].id());
        let status = std::fs::read_to_string(path).ok()?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(line.split_whitespace().next()?.parse::<usize>().ok()? << 10)
    };
    data.check(&session, &sql(1)).await;
    let before = peak_resident_bytes();
    data.check(&session, &sql(200)).await;
    if let Some((before, after)) = before.zip(peak_resident_bytes()) {
        assert!(after - before < 64 << 20, "it grew from {before} to {after} bytes");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_into_more_partitions_than_can_be_open_writes_every_row() {
    let (fleet, data) = (Fleet::start(&[], &["--memory=32MiB"], 1).await, Data::new().await);
    let (session, folder) = (data.cached(&fleet, false).await, tempfile::tempdir().unwrap());
    let (folder, key) = (folder.path().display(), "nullif(l_partkey % 300, 5)");
    let copy = format!(
        "COPY (SELECT *, {key} AS p FROM lineitem) TO '{folder}/' STORED AS parquet PARTITIONED BY (p)"
    );
    let count = data.answer("SELECT count(*) FROM lineitem").await;
    assert_eq!(rows(&session, &copy).await.unwrap(), count);

    let reader = SessionContext::new();
    let create = format!(
        "CREATE EXTERNAL TABLE t (l_orderkey BIGINT, p BIGINT) STORED AS parquet PARTITIONED BY (p) LOCATION '{folder}/'"
    );
    reader.sql(&create).await.unwrap();
    let sums =
        |key, table| format!("SELECT {key}, sum(l_orderkey) FROM {table} GROUP BY 1 ORDER BY 1");
    assert_eq!(
        rows(&reader, &sums("p", "t")).await.unwrap(),
        data.answer(&sums(key, "lineitem")).await
    );
}
