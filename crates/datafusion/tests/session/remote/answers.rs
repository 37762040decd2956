//! Cold or warm, a query gives what it gives on stock DataFusion.

use super::*;
use crate::passes::{FILLERS, encoded, wide_rows};
use crate::{queries, tables};
use datafusion::arrow::array::{Float64Array, Int32Array, StructArray};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetAccessPlan;
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use forebay_datafusion::ForebayOperators;
use forebay_datafusion::internal::{QueryFiles, Scope};

/// Our session and a stock one, after the same statements.
async fn pair(server: &Server, statements: &[&str]) -> [SessionContext; 2] {
    let sessions = [session(&store(64)).await, stock()].map(|it| connect(it, server.client()));
    for statement in statements {
        run(&sessions[0], statement).await;
        run(&sessions[1], statement).await;
    }
    sessions
}

/// Compares three runs with stock's. Returns how many row groups the last took from our columns.
async fn check([ours, theirs]: &[SessionContext; 2], sql: &str) -> usize {
    let (expected, mut encoded) = (sorted(run(theirs, sql).await), 0);
    for round in 0..3 {
        let (rows, nodes) = analyse(ours, sql).await;
        assert!(sorted(rows) == expected, "run {round} of {sql}");
        encoded = metric(&nodes, "encoded_row_groups");
    }
    encoded
}

const TABLE: &str = "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 's3://bucket/t/'";

#[tokio::test(flavor = "multi_thread")]
async fn filters_and_projections_keep_their_meaning() {
    let server = Server::start().await;
    put(&server, "t/part=1/a.parquet", parquet(&mixed(1, 12_000))).await;
    put(&server, "t/part=2/b.parquet", parquet(&mixed(2, 500))).await;
    let from_columns = [
        "SELECT id, k, f, s, w, m, d, b, part FROM t WHERE id % 7 = 0",
        "SELECT s FROM t WHERE k > 30 AND w LIKE '%ash%' AND part = '1'",
        "SELECT id + k FROM t WHERE v IS NULL OR NOT b",
        "SELECT count(*) FROM t WHERE m BETWEEN 1 AND 1.2 OR part = '2'",
        "SELECT id FROM t WHERE v <> 0 AND 100 / (v + 4) > 20 AND id > 11000",
        "SELECT input_file_name(), sum(k) FROM t GROUP BY 1",
        "SELECT count(*) FROM (SELECT id FROM t WHERE k = 5 LIMIT 20)",
        "SELECT a.id, b.s FROM t a JOIN t b ON a.k = b.id WHERE a.id < 40",
        "SELECT count(a.id), count(b.id) FROM t a LEFT JOIN (SELECT * FROM t WHERE v = 2) b ON a.id = b.id + 1",
    ];
    let left_to_stock = [
        "SELECT c, count(*) FROM t GROUP BY c",
        "SELECT file_row_index(), k FROM t WHERE id > 11900",
        "SELECT id FROM t WHERE part = '1' ORDER BY id DESC LIMIT 3",
        "SELECT id FROM t WHERE f > 1 AND id < 300",
    ];
    for settings in [
        ["execution.parquet.pushdown_filters = false", "execution.target_partitions = 1"],
        ["execution.parquet.pushdown_filters = false", "optimizer.repartition_file_min_size = 1"],
        [
            "execution.parquet.pushdown_filters = true",
            "execution.parquet.schema_force_view_types = false",
        ],
    ] {
        let [first, second] = settings.map(|setting| format!("SET datafusion.{setting}"));
        let sessions = pair(&server, &[&first, &second, TABLE]).await;
        for sql in from_columns {
            assert!(check(&sessions, sql).await > 0, "{sql} with {settings:?}");
        }
        for sql in left_to_stock {
            assert_eq!(check(&sessions, sql).await, 0, "{sql} with {settings:?}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_joins_keys_are_not_applied_below_a_limit() {
    let server = Server::start().await;
    put(&server, "t/a.parquet", versioned(0, 5000)).await;
    let ordered = TABLE.replace("LOCATION", "WITH ORDER (id) LOCATION");
    let keys = "CREATE TABLE keys AS SELECT value * 100 AS id FROM range(20)";
    let sessions =
        pair(&server, &["SET datafusion.execution.target_partitions = 1", &ordered, keys]).await;
    let first = "SELECT id FROM t WHERE id > 5 ORDER BY id LIMIT 300";
    check(&sessions, &format!("SELECT id FROM keys JOIN ({first}) USING (id)")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pushed_condition_sees_only_the_rows_that_passed_those_before_it() {
    let server = Server::start().await;
    put(&server, "t/a.parquet", versioned(0, 5000)).await;
    let sessions =
        pair(&server, &["SET datafusion.execution.parquet.pushdown_filters = true", TABLE]).await;
    assert_eq!(
        check(&sessions, "SELECT id FROM t WHERE id % 3 <> 0 AND 7 / (id % 3) > 5").await,
        1
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn files_whose_columns_differ_are_adapted_to_the_table() {
    let (server, rows) = (Server::start().await, mixed(3, 300));
    let narrow = Arc::new(Int32Array::from_iter_values(0..300));
    let nested = Arc::new(StructArray::from(rows.project(&[1, 2]).unwrap()));
    let old =
        RecordBatch::try_from_iter([("s", rows.column(4).clone()), ("id", narrow), ("n", nested)]);
    put(&server, "t/old.parquet", parquet(&old.unwrap())).await;
    put(&server, "t/new.parquet", parquet(&rows)).await;
    let table =
        TABLE.replace("t STORED", "t (id BIGINT, k INT, s VARCHAR, n STRUCT<k INT, v INT>) STORED");
    let sessions = pair(&server, &[&table]).await;
    assert_eq!(
        check(&sessions, "SELECT id, k, s FROM t WHERE id > 250 AND (k IS NULL OR k > 9)").await,
        2
    );
    assert_eq!(check(&sessions, "SELECT id, n['v'] FROM t").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_nan_that_the_files_bounds_leave_out_gives_one_answer() {
    let server = Server::start().await;
    // In a page that passes, a page that is pruned, and a row group that is.
    let value = |row| match row {
        100 | 5500 | 15_000 => f64::NAN,
        101 | 25_000 => 11.,
        _ => f64::from(row % 10),
    };
    let values = Arc::new(Float64Array::from_iter_values((0..30_000).map(value)));
    let constant =
        Arc::new(Float64Array::from_iter_values((0..30_000).map(|row| value(row) * 0. + 1.)));
    let rows = RecordBatch::try_from_iter([("x", values as _), ("y", constant as _)]).unwrap();
    put(&server, "t/a.parquet", parquet(&rows)).await;
    let sessions = pair(&server, &[TABLE]).await;
    assert_eq!(check(&sessions, "SELECT count(DISTINCT x), count(DISTINCT y) FROM t").await, 3);
    assert_eq!(check(&sessions, "SELECT x FROM t WHERE x > 10").await, 1);
    check(&sessions, "SELECT x FROM t WHERE x > 12").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_keep_their_order_where_only_some_row_groups_are_encoded() {
    let server = Server::start().await;
    put(&server, "t/a.parquet", versioned(0, 200_000)).await;
    let sessions = pair(&server, &["SET datafusion.execution.target_partitions = 1", TABLE]).await;
    check(&sessions, "SELECT sum(id) FROM t WHERE id BETWEEN 50000 AND 69999").await;
    let (rows, nodes) = analyse(&sessions[0], "SELECT id FROM t").await;
    assert!(rows.iter().map(|id| id.parse::<i32>().unwrap()).eq(0..200_000));
    assert!((2..20).contains(&metric(&nodes, "encoded_row_groups")));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_access_plan_is_obeyed() {
    let (server, store, bytes) = (Server::start().await, store(64), versioned(0, 30_000));
    let file = PartitionedFile::new("a.parquet", bytes.len() as u64);
    put(&server, "a.parquet", bytes).await;
    let session = connect(session(&store).await, server.client());
    register_at(&session, "a.parquet").await;
    let source = Arc::new(ParquetSource::new(session.table_provider("t").await.unwrap().schema()));
    let mut access = ParquetAccessPlan::new_all(3);
    access.skip(1);
    // As Delta's, these have no ETag and no time of change.
    for (file, rows, encoded) in
        [(file.clone(), 30_000, 3), (file.with_extension(access), 20_000, 0)]
    {
        run(&session, SUM).await;
        let scan = FileScanConfigBuilder::new(
            ObjectStoreUrl::parse("s3://bucket").unwrap(),
            source.clone(),
        );
        let scan = DataSourceExec::from_data_source(scan.with_file(file).build());
        let rule = ForebayOperators::new(&store, store.account());
        let plan = Scope::Planning(QueryFiles::new(true))
            .call(|| rule.optimize(scan, &Default::default()))
            .unwrap();
        let before = metric(std::slice::from_ref(&plan), "encoded_row_groups");
        let batches =
            datafusion::physical_plan::collect(plan.clone(), session.task_ctx()).await.unwrap();
        assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), rows);
        assert_eq!(metric(&[plan], "encoded_row_groups") - before, encoded);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_row_group_is_read_in_passes() {
    let server = Server::start().await;
    put(&server, "t/a.parquet", encoded(&wide_rows(1, FILLERS).await)).await;
    let (sessions, sql) = (pair(&server, &[TABLE]).await, "SELECT * FROM t WHERE k > 30");
    let (_, nodes) = analyse(&sessions[0], sql).await;
    assert!(nodes.last().unwrap().metrics().unwrap().spill_count() > Some(1));
    check(&sessions, sql).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_encrypted_files_columns_are_never_kept() {
    let (server, key) = (Server::start().await, "30313233343536373839303132333435");
    let write = format!(
        "COPY (SELECT * FROM range(5000)) TO 's3://bucket/t/a.parquet' OPTIONS \
         ('format.crypto.file_encryption.encrypt_footer' 'true', 'format.crypto.file_encryption.footer_key_as_hex' '{key}')"
    );
    let table =
        format!("{TABLE} OPTIONS ('format.crypto.file_decryption.footer_key_as_hex' '{key}')");
    let sessions = pair(&server, &[&write, &table]).await;
    assert_eq!(check(&sessions, "SELECT sum(value) FROM t").await, 0);
    let only_its_one_block = "SELECT entries_in_memory, entries_on_disk FROM forebay.keyed_caches";
    assert_eq!(run(&sessions[0], only_its_one_block).await, ["1|1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_22_queries_agree_with_the_stock_engine() {
    let server = Server::start().await;
    let sessions = pair(&server, &["SET datafusion.optimizer.repartition_file_min_size = 1"]).await;
    for (name, rows) in tables::tpch() {
        let rows = datafusion::arrow::compute::concat_batches(&rows[0].schema(), &rows).unwrap();
        put(&server, &format!("{name}.parquet"), parquet(&rows)).await;
        for session in &sessions {
            session
                .register_parquet(name, format!("s3://bucket/{name}.parquet"), Default::default())
                .await
                .unwrap();
        }
    }
    for number in 1..=22 {
        assert!(check(&sessions, &queries::tpch(number)).await > 0, "Q{number}");
    }
}
