//! Queries on which DataFusion's own operators hang or go wrong, for some batches or plans. Forebay changes both, so it must avoid those faults.

use crate::support::*;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, Int64Builder, ListBuilder, RecordBatch, StructArray,
};
use datafusion::{
    datasource::MemTable, physical_plan::collect_partitioned, prelude::SessionContext,
};
use forebay::Layout;
use forebay_datafusion::{ForebayTable, SessionExt};
use futures::TryStreamExt;
use std::{sync::Arc, time::Duration};

/// Long enough that reaching it means a hang.
const FOREVER: Duration = Duration::from_secs(60);

/// A session with small batches and these cached tables, whose joins keep the order that they are written in.
async fn with_tables(tables: &[(&str, &str)]) -> SessionContext {
    let session = session(&store(64)).await;
    run(&session, "SET datafusion.execution.batch_size = 16").await;
    run(&session, "SET datafusion.optimizer.join_reordering = false").await;
    for (name, rows) in tables {
        run(&session, &format!("CREATE TABLE {name} AS {rows}")).await;
        session.cache_table(*name).await.unwrap().fill(&session.state()).await.unwrap();
    }
    session
}

const FACTS: (&str, &str) = ("facts", "SELECT value AS k, value % 7 AS v FROM range(1500)");
const FEW: (&str, &str) = ("few", "SELECT value AS d FROM range(20)");

#[tokio::test(flavor = "multi_thread")]
async fn a_join_with_a_dynamic_filter_does_not_wait_for_a_partition_that_nobody_reads() {
    let fives = ("fives", "SELECT 5 + value * 0 AS o FROM range(300)");
    let session = with_tables(&[FACTS, FEW, fives]).await;
    // The upper join is partitioned, and one of its build sides is empty.
    run(&session, "SET datafusion.optimizer.hash_join_single_partition_threshold = 1000").await;
    run(&session, "SET datafusion.optimizer.hash_join_single_partition_threshold_rows = 100").await;
    let sql = "SELECT count(*), sum(s) FROM fives JOIN \
        (SELECT k, s FROM few JOIN (SELECT k, sum(v) AS s FROM facts GROUP BY k) ON d = k) ON o = k";
    assert_eq!(tokio::time::timeout(FOREVER, run(&session, sql)).await.unwrap(), ["300|1500"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_partitions_of_a_join_can_be_read_one_after_another() {
    let session = with_tables(&[FACTS, FEW]).await;
    let frame = session.sql("SELECT v FROM few JOIN facts ON d = k").await.unwrap();
    let partitions = frame.execute_stream_partitioned().await.unwrap();
    assert_eq!(partitions.len(), 2);
    let mut rows = 0;
    for partition in partitions {
        let batches = tokio::time::timeout(FOREVER, partition.try_collect::<Vec<_>>());
        rows += lines(&batches.await.unwrap().unwrap()).len();
    }
    assert_eq!(rows, 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn nulls_that_are_in_no_bitmap_match_in_a_join() {
    let nulls = ("a", "SELECT value AS i, NULL AS k FROM range(3)");
    let session =
        with_tables(&[nulls, ("b", "SELECT value AS j, NULL AS l FROM range(100)")]).await;
    assert_eq!(
        run(&session, "SELECT count(*) FROM a JOIN b ON k IS NOT DISTINCT FROM l").await,
        ["300"]
    );
    assert!(run(&session, "SELECT i, k FROM a EXCEPT SELECT j, l FROM b").await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_top_k_keeps_a_late_row_whose_nested_key_is_best() {
    let session = with_tables(&[]).await;
    let sql =
        "SELECT value FROM range(100) ORDER BY [CASE WHEN value = 99 THEN 1 END], value LIMIT 2";
    assert_eq!(run(&session, sql).await, ["99", "0"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_frame_of_a_null_key_has_every_other_null() {
    let session =
        with_tables(&[("t", "SELECT CASE WHEN value < 50 THEN value END AS w FROM range(100)")])
            .await;
    let counts = "SELECT w, count(*) OVER (ORDER BY w RANGE BETWEEN 2 PRECEDING AND 1 PRECEDING) AS n FROM t";
    assert_eq!(
        run(&session, &format!("SELECT DISTINCT n FROM ({counts}) WHERE w IS NULL")).await,
        ["50"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn groups_are_whole_and_in_order_whatever_order_their_input_has() {
    let rows = "SELECT value AS id, value % 7 AS g, nullif(value % 3, 0) AS h, value * 13 % 101 AS v, \
        CASE value % 2 WHEN 0 THEN 0.0 ELSE -0.0 END AS z, 1 + value * 0 AS one FROM range(300)";
    let (ours, theirs) = (with_tables(&[("t", rows)]).await, stock());
    run(&theirs, &format!("CREATE TABLE t AS {rows}")).await;
    let cases = [
        ("g, h, median(v), count(*)", "g DESC", "GROUP BY g, ROLLUP (h) ORDER BY g DESC, h, 4"),
        ("g, h, count(*)", "g", "GROUP BY g, ROLLUP (h) ORDER BY g, h, 3"),
        ("g, array_agg(id ORDER BY id)", "g DESC, id", "GROUP BY ROLLUP (g) ORDER BY g DESC"),
        (
            "g, h, nth_value(id, 2 ORDER BY one, id), nth_value(id, 2 ORDER BY id)",
            "g, id",
            "WHERE one = 1 GROUP BY g, ROLLUP (h) ORDER BY 1, 2, 3",
        ),
        ("z + 0.0, g, median(v)", "z, g", "GROUP BY z, g ORDER BY g"),
    ];
    for partitions in [1, 2] {
        run(&ours, &format!("SET datafusion.execution.target_partitions = {partitions}")).await;
        for (columns, order, grouping) in cases {
            let sql = format!(
                "SELECT {columns} FROM (SELECT * FROM t ORDER BY {order} LIMIT 999) {grouping}"
            );
            let unordered = format!("SELECT {columns} FROM t {grouping}");
            assert_eq!(run(&ours, &sql).await, run(&theirs, &unordered).await, "{sql}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rollup_of_a_constant_key_has_one_grand_total() {
    let session = with_tables(&[]).await;
    let rows = "(SELECT value % 300 AS g, value / 300 % 2 AS c FROM range(6000))";
    let sql = format!("SELECT c, g, count(*) FROM {rows} WHERE c = 1 GROUP BY ROLLUP (c, g)");
    let groups = sorted(run(&session, &sql).await);
    assert_eq!(groups[300..], ["1|NULL|3000", "NULL|NULL|3000"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_aggregate_that_keeps_its_values_changes_no_other_result() {
    let session = with_tables(&[]).await;
    let ids = "(SELECT unnest(range(600)) AS id)";
    let sql = format!("SELECT nth_value(id, 2 ORDER BY id DESC), count(DISTINCT id) FROM {ids}");
    assert_eq!(run(&session, &sql).await, ["598|600"]);
    let sql = format!("SELECT median(id) FROM {ids} GROUP BY random() < 0.5");
    assert_eq!(run(&session, &sql).await.len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_window_below_a_limit_sees_its_whole_frame_in_each_partition() {
    // The ten best rows of the early ids have the key 0. Those of the late ids have the key 1, which some early ones have too.
    let keys = |first: i64| {
        let ids = format!("SELECT value AS id FROM range({first}, {first} + 4000)");
        format!(
            "SELECT CASE WHEN id < 4000 THEN id % 40 ELSE 1 + id % 39 END AS k, id, id / 9000 AS g FROM ({ids})"
        )
    };
    let (session, mut halves) = (session(&store(64)).await, Vec::new());
    for first in [4000, 0] {
        halves.push(stock().sql(&keys(first)).await.unwrap().collect().await.unwrap());
    }
    let table = MemTable::try_new(halves[0][0].schema(), halves).unwrap();
    session.register_table("t", Arc::new(table)).unwrap();
    run(&session, "SET datafusion.execution.batch_size = 100").await;
    run(&session, "SET datafusion.execution.target_partitions = 4").await;

    for (window, order) in [
        ("sum(id) OVER (PARTITION BY k ORDER BY id ROWS UNBOUNDED PRECEDING)", ""),
        ("lead(id) OVER (PARTITION BY k ORDER BY id ROWS UNBOUNDED PRECEDING)", ""),
        ("sum(id) OVER (PARTITION BY g, k ORDER BY id ROWS UNBOUNDED PRECEDING)", "ORDER BY g"),
    ] {
        let query = format!("SELECT k, id, g, {window} FROM t");
        let right = run(&session, &query).await;
        let frame = session.sql(&format!("{query} {order} LIMIT 10")).await.unwrap();
        // The limit at the root may take the first ten rows of any partition.
        let mut below_limit = frame.create_physical_plan().await.unwrap();
        while below_limit.properties().partitioning.partition_count() == 1 {
            below_limit = below_limit.children()[0].clone();
        }
        let partitions = collect_partitioned(below_limit, session.task_ctx()).await.unwrap();
        let found = Vec::from_iter(partitions.iter().flat_map(|it| lines(it).into_iter().take(10)));
        assert!(
            found.len() > 10 && found.iter().all(|row| right.contains(row)),
            "{query}: {found:?}"
        );
    }
}

/// Some functions, such as `map_from_arrays` of datafusion-spark, give wrong rows for a list whose items start later.
#[tokio::test(flavor = "multi_thread")]
async fn the_items_of_a_batchs_lists_start_with_its_first_row() {
    let store = store(64);
    let (session, rows) = (session(&store).await, 20_000);
    let mut lists = ListBuilder::new(Int64Builder::new());
    (0..rows).for_each(|id| lists.append_value([Some(id), Some(-id)]));
    let (ids, lists) =
        (Int64Array::from_iter_values(0..rows), Arc::new(lists.finish()) as ArrayRef);
    let nested = StructArray::try_from(vec![("inner", lists.clone())]).unwrap();
    let columns = [("id", Arc::new(ids) as _), ("l", lists), ("s", Arc::new(nested) as _)];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    for (name, layout) in [("plain", Layout::Plain), ("compact", Layout::Compact)] {
        let table = store.dataset(name).layout(layout).table(batch.schema()).unwrap();
        table.get_or_compute(0, |writer| writer.write(&batch)).unwrap();
        session.register_table(name, Arc::new(ForebayTable::new(table))).unwrap();
    }
    // Its rows are wide enough to get smaller batches than the stock engine's.
    let wide = Vec::from_iter((0..200).map(|it| format!("value AS c{it}"))).join(", ");
    let pair = "array_agg(value) AS l";
    create_on_heap(
        &session,
        "wide",
        &format!("AS SELECT {pair}, {wide} FROM range(8000) GROUP BY value"),
    )
    .await;

    for query in [
        "SELECT l, s FROM plain",
        "SELECT l, s FROM compact",
        "SELECT l, s, ntile(3) OVER (PARTITION BY id / 5000 ORDER BY -id) FROM compact",
        "SELECT * FROM wide",
    ] {
        let batches = session.sql(query).await.unwrap().collect().await.unwrap();
        assert!(batches.len() > 1, "{query}");
        for batch in batches {
            let inner = batch.column(1).as_struct_opt().map(|it| it.column(0));
            for list in inner.into_iter().chain([batch.column(0)]).map(|it| it.as_list::<i32>()) {
                assert_eq!(list.value_offsets()[0], 0, "{query}");
                assert_eq!(
                    list.value_offsets()[list.len()] as usize,
                    list.values().len(),
                    "{query}"
                );
            }
        }
    }
}
