//! Queries that run at the same time.

use crate::support::*;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{stream::RecordBatchStreamAdapter, streaming::PartitionStream};
use datafusion::prelude::SessionContext;
use forebay::MIB;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::{FutureExt, StreamExt, future::join_all};
use std::sync::Arc;

/// Its minimum is the most that a query is given.
const HEAVY: &str =
    "SELECT count(*), max(text) FROM (SELECT DISTINCT a.text FROM t a JOIN t b USING (hash))";

async fn session_with_rows(store: &forebay::Store, rows: usize) -> SessionContext {
    let session = session(store).await;
    run(&session, "SET datafusion.execution.batch_size = 1024").await;
    run(&session, &format!("CREATE VIEW t AS {}", noise(rows))).await;
    session
}

#[tokio::test(flavor = "multi_thread")]
async fn queries_that_each_need_most_of_the_budget_all_finish() {
    let store = store(16);
    let session = session_with_rows(&store, 60_000).await;
    let alone = run(&session, HEAVY).await;
    let tasks = (0..8).map(|_| {
        let session = session.clone();
        tokio::spawn(async move { run(&session, HEAVY).await })
    });
    for rows in join_all(tasks).await {
        assert_eq!(rows.unwrap(), alone);
    }
    assert!(store.stats().peak <= store.stats().limit);
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_has_its_minimum_until_its_rows_end_and_the_next_waits_for_that() {
    let store = store(64);
    let session = session_with_rows(&store, 200_000).await;
    let start = async || session.sql(HEAVY).await.unwrap().execute_stream().await.unwrap();
    let mut first = start().await;
    assert!(first.next().now_or_never().is_none());
    assert!(store.account().available() <= 16 * MIB);

    let mut second = start().await;
    assert!(second.next().now_or_never().is_none());
    assert_eq!(run(&session, "SELECT 1").await, ["1"]);
    let usage = store.account().usage();
    let second_account = usage.accounts().iter().find(|account| account.name == "query-2").unwrap();
    assert_eq!(second_account.used, 0);

    for rows in [&mut first, &mut second] {
        while rows.next().await.transpose().unwrap().is_some() {}
    }
    settles("the minimums end", || store.account().available() == 64 * MIB).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_that_fits_in_its_minimum_takes_no_more_than_it_uses() {
    let store = store(64);
    let session = session_with_rows(&store, 50_000).await;
    run(&session, HEAVY).await;
    assert!(store.stats().peak < 16 * MIB, "{:?}", store.stats());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_consumer_holds_up_nobody() {
    let store = store(64);
    let session = session_with_rows(&store, 100_000).await;
    let sql = "SELECT DISTINCT a.text FROM t a JOIN t b USING (hash)";
    let mut stalled = session.sql(sql).await.unwrap().execute_stream().await.unwrap();
    let mut rows = stalled.next().await.unwrap().unwrap().num_rows();
    let with_its_minimum = store.account().available();
    let count = run(&session, HEAVY).await;
    settles("the stalled query has lost its minimum", || {
        store.account().available() > with_its_minimum
    })
    .await;
    while let Some(batch) = stalled.next().await {
        rows += batch.unwrap().num_rows();
    }
    assert!(count[0].starts_with(&format!("{rows}|")), "{count:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_few_batches_in_flight_go_uncharged_however_many_queries_there_are() {
    let store = store(256);
    let session = session(&store).await;
    // With no exchange, nothing else is charged.
    run(&session, "SET datafusion.execution.target_partitions = 1").await;
    let charged = || store.stats().used;
    let mut streams = Vec::new();
    for _ in 0..32 {
        let mut rows = session.sql(&noise(100_000)).await.unwrap().execute_stream().await.unwrap();
        rows.next().await.unwrap().unwrap();
        streams.push(rows);
        // A first query's batches are too few to be charged.
        assert!(streams.len() > 1 || charged() == 0);
    }
    assert!(charged() > 4 * MIB, "{}", charged());
    drop(streams);
    empties(&store).await;
}

/// Notes the memory pool of the query that reads it, and never ends.
#[derive(Debug)]
struct PoolOfQuery(SchemaRef, UnboundedSender<Arc<dyn MemoryPool>>);

impl PartitionStream for PoolOfQuery {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.1.unbounded_send(context.memory_pool().clone()).unwrap();
        Box::pin(RecordBatchStreamAdapter::new(self.0.clone(), futures::stream::pending()))
    }
}

/// Opens a query, with a consumer that cannot spill and holds `bytes`.
async fn query_holding(
    session: &SessionContext,
    bytes: usize,
) -> (MemoryReservation, SendableRecordBatchStream) {
    let (schema, (sender, mut pools)) = (mixed(0, 0).schema(), unbounded());
    let source = Arc::new(PoolOfQuery(schema.clone(), sender));
    let table = Arc::new(StreamingTable::try_new(schema, vec![source]).unwrap());
    let mut rows = session.read_table(table).unwrap().execute_stream().await.unwrap();
    let pool = tokio::select! {
        pool = pools.next() => pool.unwrap(),
        _ = rows.next() => unreachable!("it has no rows, and no end"),
    };
    assert!(rows.next().now_or_never().is_none());
    let held = MemoryConsumer::new("merge").register(&pool);
    held.try_grow(bytes).unwrap();
    (held, rows)
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_that_cannot_spill_waits_for_another_query_and_the_last_of_them_fails() {
    let store = store(64);
    let session = session(&store).await;
    let queries =
        [query_holding(&session, 24 * MIB).await, query_holding(&session, 24 * MIB).await];
    exhausted(&queries[0].0.try_grow(48 * MIB).unwrap_err());

    let grow = |query: (MemoryReservation, _)| async move {
        let is_granted = query.0.try_grow(24 * MIB).is_ok();
        drop(query);
        is_granted
    };
    let outcomes = join_all(queries.map(grow).map(tokio::spawn)).await;
    let granted = outcomes.into_iter().filter(|outcome| *outcome.as_ref().unwrap());
    assert_eq!(granted.count(), 1);
    empties(&store).await;
}
