//! Caches: one whole fill or none, whatever happens meanwhile.

use crate::{disk::FakeDisk, support::*};
use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::exec_err;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{stream::RecordBatchStreamAdapter, streaming::PartitionStream};
use datafusion::prelude::SessionContext;
use forebay::{MIB, Store};
use forebay_datafusion::{CachedTable, SessionExt};
use futures::{StreamExt, stream};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

const ROUNDS: i64 = 25;
const SUMS: &str = "SELECT count(*), sum(id), max(run) FROM t";

/// Gives the ids below 2,000 with the number of the run. Its two partitions take batches from one
/// pile, so each run divides the rows in its own way.
#[derive(Debug)]
struct Source {
    schema: SchemaRef,
    opened: AtomicI64,
    next: parking_lot::Mutex<Arc<AtomicI64>>,
    /// The batch that fails, and the one that waits for this to change.
    fails_at: AtomicI64,
    stalls_at: AtomicI64,
}

#[derive(Debug)]
struct Half(Arc<Source>);

impl PartitionStream for Half {
    fn schema(&self) -> &SchemaRef {
        &self.0.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (source, opened) = (self.0.clone(), self.0.opened.fetch_add(1, SeqCst));
        if opened % 2 == 0 {
            *source.next.lock() = Arc::default();
        }
        let next = source.next.lock().clone();
        let numbers = stream::repeat_with(move || next.fetch_add(1, SeqCst));
        let batches = numbers.take_while(|&at| std::future::ready(at < 20)).then(move |at| {
            let source = source.clone();
            async move {
                settles("the source is let go", || source.stalls_at.load(SeqCst) != at).await;
                if source.fails_at.load(SeqCst) == at {
                    return exec_err!("the source broke");
                }
                let ids = Int64Array::from_iter_values(at * 100..(at + 1) * 100);
                let run = Int64Array::from_value(opened / 2 + 1, 100);
                Ok(RecordBatch::try_new(source.schema.clone(), vec![Arc::new(ids), Arc::new(run)])?)
            }
        });
        Box::pin(RecordBatchStreamAdapter::new(self.0.schema.clone(), batches))
    }
}

/// A session in which `t` is an empty cache of a source.
async fn setting(store: &Store) -> (SessionContext, CachedTable, Arc<Source>) {
    let fields = ["id", "run"].map(|name| Field::new(name, DataType::Int64, false));
    let source = Arc::new(Source {
        schema: Arc::new(Schema::new(fields.to_vec())),
        opened: 0.into(),
        next: Default::default(),
        fails_at: (-1).into(),
        stalls_at: (-1).into(),
    });
    let halves = [(); 2].map(|()| Arc::new(Half(source.clone())) as _).to_vec();
    let session = session(store).await;
    let table = StreamingTable::try_new(source.schema.clone(), halves).unwrap();
    session.register_table("t", Arc::new(table)).unwrap();
    let cached = session.cache_table("t").await.unwrap();
    (session, cached, source)
}

fn sums(run: i64) -> [String; 1] {
    [format!("2000|1999000|{run}")]
}

#[tokio::test(flavor = "multi_thread")]
async fn a_self_join_and_racing_queries_share_one_fill() {
    let (session, cached, source) = setting(&store(32)).await;
    let join = "SELECT count(*), sum(a.id), max(b.run) FROM t a JOIN t b USING (id, run)";
    for round in 1..=2 * ROUNDS {
        let queries = if round % 2 == 0 { &[join][..] } else { &[SUMS, join, SUMS] };
        let spawn = |&sql| {
            let session = session.clone();
            tokio::spawn(async move { run(&session, sql).await })
        };
        for query in queries.iter().map(spawn).collect::<Vec<_>>() {
            assert_eq!(query.await.unwrap(), sums(round));
        }
        assert_eq!(source.opened.load(SeqCst), 2 * round);
        cached.clear();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn explain_fills_nothing_and_a_limit_fills_all() {
    let (session, cached, _) = setting(&store(32)).await;
    for round in 1..=ROUNDS {
        run(&session, &format!("EXPLAIN {SUMS}")).await;
        assert!(!cached.is_filled());
        assert_eq!(run(&session, "SELECT id FROM t WHERE id > 5 LIMIT 1").await.len(), 1);
        assert_eq!(run(&session, SUMS).await, sums(round));
        cached.clear();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fill_that_fails_or_is_cancelled_leaves_nothing() {
    let store = store(32);
    let (session, cached, source) = setting(&store).await;
    for round in 1..=ROUNDS {
        source.fails_at.store(round % 20, SeqCst);
        let error = try_run(&session, SUMS).await.unwrap_err();
        assert!(error.to_string().contains("the source broke"), "{error}");
        source.fails_at.store(-1, SeqCst);
        empties(&store).await;

        source.stalls_at.store(round % 20, SeqCst);
        let started = settles("the fill starts", || source.opened.load(SeqCst) == 6 * round - 2);
        tokio::select! {
            _ = run(&session, SUMS) => panic!("the source has not ended"),
            () = started => {}
        }
        empties(&store).await;
        assert!(!cached.is_filled());
        source.stalls_at.store(-1, SeqCst);
        assert_eq!(run(&session, SUMS).await, sums(3 * round));
        cached.clear();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fill_outlives_the_query_that_began_it_and_is_not_kept_once_cleared() {
    let (session, cached, source) = setting(&store(32)).await;
    for round in 1..=ROUNDS {
        source.stalls_at.store(round % 20, SeqCst);
        let start = async || {
            let sql = "SELECT run FROM t WHERE id = 1999";
            let plan = session.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
            let mut tasks =
                stream::select_all([0, 1].map(|it| plan.execute(it, session.task_ctx()).unwrap()));
            assert!(futures::poll!(tasks.next()).is_pending());
            tasks
        };
        let (first, mut second) = (start().await, start().await);
        drop(first);
        if round % 2 == 0 {
            cached.clear();
        }
        source.stalls_at.store(-1, SeqCst);
        assert_eq!(lines(&[second.next().await.unwrap().unwrap()]), [round.to_string()]);
        assert_eq!(cached.is_filled(), round % 2 == 1);
        cached.clear();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_abort_of_the_query_that_began_a_fill_fails_that_query_alone() {
    let store = store(64);
    let (session, _, source) = setting(&store).await;
    // Its grouping asks for memory after the abort.
    run(&session, "CREATE VIEW v AS SELECT id, max(run) AS run FROM t GROUP BY id").await;
    session.cache_table("v").await.unwrap();
    source.stalls_at.store(5, SeqCst);
    let account = store.account().child("first").open().unwrap();
    let start = async |session: &SessionContext| {
        let frame = session.sql("SELECT count(*), sum(id), max(run) FROM v").await.unwrap();
        let mut rows = frame.execute_stream().await.unwrap();
        assert!(futures::poll!(rows.next()).is_pending());
        rows
    };
    let mut first = start(&session.charged_to(&account).unwrap()).await;
    settles("the fill starts", || source.opened.load(SeqCst) == 2).await;
    // With one task, its first poll joins the fill.
    run(&session, "SET datafusion.execution.target_partitions = 1").await;
    let mut second = start(&session).await;

    account.abort("it took too long");
    source.stalls_at.store(-1, SeqCst);
    let error = first.next().await.unwrap().unwrap_err();
    assert!(error.to_string().contains("it took too long"), "{error}");
    drop(first);
    assert_eq!(lines(&[second.next().await.unwrap().unwrap()]), sums(1));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_abort_ends_queries_that_ask_for_no_memory() {
    let store = store(64);
    let (session, cached, source) = setting(&store).await;
    source.stalls_at.store(5, SeqCst);
    let account = store.account().child("report").open().unwrap();
    let charged = session.charged_to(&account).unwrap();
    let spawn = |sql| {
        let session = charged.clone();
        tokio::spawn(async move { try_run(&session, sql).await.map(drop) })
    };
    let endless = "SELECT value FROM range(9000000000000000000) WHERE value % 7 = 8";
    let state = charged.state();
    let running =
        [spawn(endless), spawn(SUMS), tokio::spawn(async move { cached.fill(&state).await })];
    settles("the fill starts", || source.opened.load(SeqCst) == 2).await;

    account.abort("it took too long");
    settles("all end", || running.iter().all(|query| query.is_finished())).await;
    for query in running {
        let error = query.await.unwrap().unwrap_err();
        assert!(error.to_string().contains("it took too long"), "{error}");
    }
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_spill_fails_one_scan_and_is_then_rebuilt_whole() {
    let disk = FakeDisk::default();
    let store = Store::builder().memory(32 * MIB).spill_file(disk.clone()).build().unwrap();
    let (session, _cached, _) = setting(&store).await;
    for round in 1..=ROUNDS {
        assert_eq!(run(&session, SUMS).await, sums(round));
        store.account().spill().unwrap();
        if round % 2 == 0 {
            disk.bytes.lock().unwrap().iter_mut().for_each(|byte| *byte ^= 1);
        } else {
            disk.on_request(|_| Err(std::io::Error::other("the disk has gone")));
        }
        try_run(&session, SUMS).await.unwrap_err();
        empties(&store).await;
        disk.mend();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cached_frame_has_the_rows_and_goes_with_its_last_handle() {
    let store = store(32);
    let session = session(&store).await;
    register(&session, "t", &mixed(1, 300));
    let queries = [
        "SELECT * FROM t",
        "SELECT a.id, b.id, a.s FROM t a JOIN t b USING (m)",
        "SELECT 1 AS n UNION ALL SELECT 2.5",
        "SELECT s FROM t WHERE id % 2 = 5",
        "SELECT s FROM t WHERE false",
    ];
    for sql in queries.iter().cycle().take(ROUNDS as usize) {
        let cached = session.sql(sql).await.unwrap().cache().await.unwrap();
        let wanted = sorted(run(&session, sql).await);
        assert_eq!(cached.clone().count().await.unwrap(), wanted.len());
        assert_eq!(sorted(rows_of(cached.clone()).await.unwrap()), wanted);
        assert!(store.stats().used > 0 || wanted.is_empty());
        drop(cached);
        empties(&store).await;
    }
    let sql = "SELECT id FROM t ORDER BY k, id";
    let ordered = session.sql(sql).await.unwrap().cache().await.unwrap();
    assert_eq!(rows_of(ordered).await.unwrap(), run(&session, sql).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_named_cache_follows_inserts_and_gives_its_table_back() {
    let store = store(32);
    let session = session(&store).await;
    create_on_heap(&session, "t", "(n INT, s TEXT DEFAULT 'none')").await;
    let cached = session.cache_table("t").await.unwrap();
    for rows in 1..3 {
        run(&session, "INSERT INTO t (n) VALUES (4)").await;
        assert_eq!(run(&session, "SELECT * FROM t").await, vec!["4|none"; rows]);
        assert!(cached.is_filled() && session.cache_table("t").await.unwrap().is_filled());
    }
    assert!(
        session.uncache_table("t").await.unwrap() && !session.uncache_table("t").await.unwrap()
    );
    empties(&store).await;
    assert_eq!(run(&session, "SELECT sum(n) FROM t").await, ["8"]);
    assert!(session.cache_table("missing").await.unwrap_err().to_string().contains("missing"));
}

#[tokio::test]
async fn a_cache_with_no_table_behind_it_is_not_uncached() {
    let store = store(32);
    let session = session(&store).await;
    let plan = session.sql("VALUES (1), (2)").await.unwrap().into_unoptimized_plan();
    let cached = forebay_datafusion::CachedTable::new(&store, "t", plan, &session.state()).unwrap();
    session.register_table("t", std::sync::Arc::new(cached)).unwrap();
    let error = try_run(&session, "DELETE FROM t WHERE column1 = 1").await.unwrap_err();
    assert!(error.to_string().contains("use a `ForebayTable`"), "{error}");
    assert!(!session.uncache_table("t").await.unwrap());
    assert_eq!(run(&session, "SELECT * FROM t").await, ["1", "2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_planned_before_an_insert_does_not_fill_the_cache_with_old_rows() {
    let session = session(&store(32)).await;
    run(&session, "CREATE TABLE t AS VALUES (1)").await;
    session.cache_table("t").await.unwrap();
    let early = session.table("t").await.unwrap().create_physical_plan().await.unwrap();
    run(&session, "INSERT INTO t VALUES (2)").await;
    let old = datafusion::physical_plan::collect(early, session.task_ctx()).await.unwrap();
    assert_eq!(lines(&old), ["1"]);
    assert_eq!(sorted(run(&session, "SELECT * FROM t").await), ["1", "2"]);
}

#[tokio::test]
async fn the_thread_that_fills_a_snapshot_ends_by_itself() {
    use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
    use std::{cell::OnceCell, sync::mpsc, thread, time::Duration};

    thread_local!(static DROPPED_WITH_THREAD: OnceCell<mpsc::Sender<()>> = const { OnceCell::new() });
    let (sender, receiver) = mpsc::channel();
    let sender = std::sync::Mutex::new(Some(sender));
    let tie_sender_to_thread = move |arguments: &[ColumnarValue]| {
        assert_eq!(thread::current().name(), Some("forebay-cache"));
        if let Some(sender) = sender.lock().unwrap().take() {
            DROPPED_WITH_THREAD.with(|cell| cell.set(sender).unwrap());
        }
        Ok(arguments[0].clone())
    };
    let session = session(&store(32)).await;
    session.register_udf(create_udf(
        "tie",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Volatile,
        Arc::new(tie_sender_to_thread),
    ));

    let frame = session.sql("SELECT tie(value) FROM range(10)").await.unwrap();
    let cached = frame.cache().await.unwrap();
    let outcome = receiver.recv_timeout(Duration::from_secs(60));
    assert_eq!(outcome, Err(mpsc::RecvTimeoutError::Disconnected));
    assert_eq!(cached.count().await.unwrap(), 10);
}
