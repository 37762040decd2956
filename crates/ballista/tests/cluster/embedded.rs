//! Clusters made with the library, in this process, whose queries can call a function of the test's.

use crate::fleet::{register, rows, spawn, state};
use crate::support::*;
use crate::{remote, server::Server};
use async_trait::async_trait;
use ballista_core::serde::protobuf::AvailableVcores;
use ballista_core::{JobId, registry::BallistaFunctionRegistry, utils::default_session_builder};
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::{BoundTask, DistributionPolicy};
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::state::task_manager::JobInfoCache;
use datafusion::arrow::datatypes::DataType::Int64;
use datafusion::error::Result;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::prelude::SessionContext;
use forebay::{MIB, Store, cluster::Policy};
use forebay_ballista::{ClusterExt, Executor, Scheduler};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::{collections::HashMap, io, sync::Arc, time::Duration};
use tokio::net::TcpListener;

const SUM: &str = "SELECT sum(l_quantity), max(l_comment) FROM lineitem";

struct Embedded {
    session: SessionContext,
    stores: Vec<Store>,
    data: Data,
    /// Every process has it as `s3://bucket`.
    server: Server,
    _folder: tempfile::TempDir,
}

/// Two executors of one slot, "0" and "1", on which `hook(n)` gives `n` after calling `hook`.
async fn start(
    adaptive: bool,
    hook: impl Fn() -> Result<()> + Send + Sync + 'static,
    adjust: impl FnOnce(Scheduler) -> Scheduler,
) -> Embedded {
    let hook = Arc::new(move |values: &[ColumnarValue]| hook().map(|()| values[0].clone()));
    let hook = Arc::new(create_udf("hook", vec![Int64], Int64, Volatility::Volatile, hook));
    let mut client = state(4, adaptive);
    client.register_udf(hook.clone()).unwrap();

    let server = Server::start().await;
    let runtime = client.runtime_env().clone();
    runtime.register_object_store(&"s3://bucket".parse().unwrap(), server.client());

    let (bucket, mut config) =
        (server.client(), SchedulerConfig::default().with_hostname("127.0.0.1"));
    config.override_session_builder = Some(Arc::new(move |config| {
        let mut state = default_session_builder(config)?;
        state.runtime_env().register_object_store(&"s3://bucket".parse().unwrap(), bucket.clone());
        state.register_udf(hook.clone()).map(|_| state)
    }));
    let free = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (listener, folder) = (free().await, tempfile::tempdir().unwrap());
    let address = listener.local_addr().unwrap();
    tokio::spawn(adjust(Scheduler::new(config)).serve(listener));

    let mut stores = Vec::new();
    for id in ["0", "1"] {
        let store = Store::builder().executor(id).memory(64 * MIB).build().unwrap();
        let [port, grpc_port] =
            [free().await, free().await].map(|it| it.local_addr().unwrap().port());
        let runtime = runtime.clone();
        let config = Executor::new(&store).configure(ExecutorProcessConfig {
            override_runtime_producer: Some(Arc::new(move |_| Ok(runtime.clone()))),
            executor_id: id.into(),
            port,
            grpc_port,
            scheduler_host: "127.0.0.1".into(),
            scheduler_port: address.port(),
            vcores: 1,
            work_dir: Some(format!("{}/{id}", folder.path().display())),
            override_function_registry: Some(Arc::new(BallistaFunctionRegistry::from(&client))),
            ..Default::default()
        });
        tokio::spawn(start_executor_process(config.into()));
        stores.push(store);
    }
    let (session, data) =
        (SessionContext::connect_with_state(&address.to_string(), client).await, Data::new().await);
    let session = register(session.unwrap(), data.path()).await;
    until(&session, |status| status.memory.workers.len() == 2).await;
    Embedded { session, stores, data, server, _folder: folder }
}

/// Holds up those who come, until it is opened or dropped.
#[derive(Default)]
struct Gate(Arc<(AtomicBool, AtomicUsize)>);

impl Gate {
    fn hook(&self) -> impl Fn() -> Result<()> + use<> {
        let shared = self.0.clone();
        move || {
            shared.1.fetch_add(1, SeqCst);
            while !shared.0.load(SeqCst) {
                std::thread::sleep(Duration::from_millis(5));
            }
            Ok(())
        }
    }

    fn arrivals(&self) -> usize {
        self.0.1.load(SeqCst)
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.0.store(true, SeqCst);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_waits_for_its_full_owner_while_another_executor_is_idle() {
    for adaptive in [true, false] {
        let gate = Gate::default();
        let Embedded { session, data, .. } = &start(adaptive, gate.hook(), |it| it).await;
        session.cache_table("nation").await.unwrap().fill(session).await.unwrap();
        let holder = spawn(session, "SELECT sum(hook(n_nationkey)) FROM nation");
        until(session, |_| gate.arrivals() == 1).await;

        let sql = "SELECT n_name FROM nation WHERE n_regionkey = 2";
        let waiter = spawn(session, sql);
        // Jobs get slots in order of age, so each of these has been offered the idle one later.
        for _ in 0..3 {
            data.check(session, "SELECT max(o_comment) FROM orders").await;
        }
        let status = session.cluster_status().await.unwrap();
        assert_eq!((waiter.is_finished(), status.reads, status.refused_reads), (false, 1, 0));

        drop(gate);
        assert_eq!(holder.await.unwrap().unwrap(), ["300"]);
        assert_eq!(waiter.await.unwrap().unwrap(), data.answer(sql).await);
        let status = settled(session).await;
        assert_eq!((status.reads, status.refused_reads), (2, 0));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_leaves_its_files_busy_home_for_an_idle_executor() {
    let gate = Gate::default();
    let Embedded { session, server, stores, .. } = &start(true, gate.hook(), |it| it).await;
    remote::put(server, 0, 1).await;
    session.sql(remote::TABLE).await.unwrap();
    let holder = spawn(session, "SELECT sum(hook(n)) FROM t");
    until(session, |_| gate.arrivals() == 1).await;
    assert_eq!(rows(session, "SELECT sum(n) FROM t").await.unwrap(), ["2500"]);
    assert!(stores.iter().all(|store| store.snapshot().keyed_caches[0].misses > 0));
    drop(gate);
    assert_eq!(holder.await.unwrap().unwrap(), ["2500"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_refuses_a_file_that_is_not_the_one_its_job_was_planned_for() {
    let gate = Gate::default();
    let Embedded { session, server, .. } = &start(true, gate.hook(), |it| it).await;
    remote::put(server, 0, 1).await;
    session.sql(remote::TABLE).await.unwrap();
    let holders = [(); 2].map(|()| spawn(session, "SELECT sum(hook(n_nationkey)) FROM nation"));
    until(session, |_| gate.arrivals() == 2).await;

    server.take_bytes();
    let planned = spawn(session, "SELECT sum(n) FROM t");
    until(session, |_| server.take_bytes() > 0).await;
    remote::put(server, 0, 2).await;
    drop(gate);
    let error = planned.await.unwrap().unwrap_err().to_string();
    assert!(error.contains("has been replaced"), "{error}");
    assert_eq!(rows(session, "SELECT sum(n) FROM t").await.unwrap(), ["4500"]);
    futures::future::try_join_all(holders).await.unwrap();
}

/// While it is set, sends every task to the other executor.
#[derive(Debug)]
struct Misdirect(Arc<dyn DistributionPolicy>, Arc<AtomicBool>);

#[async_trait]
impl DistributionPolicy for Misdirect {
    async fn bind_tasks(
        &self,
        budgets: Vec<&mut AvailableVcores>,
        jobs: Arc<HashMap<JobId, JobInfoCache>>,
    ) -> Result<Vec<BoundTask>> {
        let mut tasks = self.0.bind_tasks(budgets, jobs).await?;
        for (executor, _) in tasks.iter_mut().filter(|_| self.1.load(SeqCst)) {
            *executor = if executor == "0" { "1" } else { "0" }.into();
        }
        Ok(tasks)
    }

    fn name(&self) -> &str {
        "misdirect"
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_ticket_at_the_wrong_executor_is_refused_and_the_executor_lives() {
    let is_wrong = Arc::new(AtomicBool::new(false));
    let misdirect = |mut scheduler: Scheduler| {
        let policy = &mut scheduler.config_mut().task_distribution;
        let TaskDistributionPolicy::Custom(inner) = policy else { panic!("{policy:?}") };
        *inner = Arc::new(Misdirect(inner.clone(), is_wrong.clone()));
        scheduler
    };
    let Embedded { session, data, .. } = &start(true, || Ok(()), misdirect).await;
    session.cache_table("lineitem").await.unwrap().fill(session).await.unwrap();
    let before = settled(session).await;

    is_wrong.store(true, SeqCst);
    let error = rows(session, SUM).await.unwrap_err().to_string();
    assert!(error.contains("cannot be read on executor"), "{error}");
    let status = settled(session).await;
    assert!(status.reads == 0 && status.refused_reads > 0, "{status:?}");

    is_wrong.store(false, SeqCst);
    data.check(session, SUM).await;
    assert_eq!(settled(session).await.caches[0].tickets, before.caches[0].tickets);
}

#[tokio::test(flavor = "multi_thread")]
async fn retried_tasks_add_no_rows_to_a_fill_or_a_query() {
    for adaptive in [true, false] {
        // A task of the fill has two batches, so one fails after it has written its first.
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        let flaky = move || match counter.fetch_add(1, SeqCst) {
            2 | 5 | 100 => Err(io::Error::other("a passing fault").into()),
            _ => Ok(()),
        };
        let Embedded { session, data, .. } = &start(adaptive, flaky, |it| it).await;
        let frame = session.sql("SELECT hook(l_orderkey) k FROM lineitem").await.unwrap();
        session.register_table("keys", frame.cache().await.unwrap().into_view()).unwrap();
        let answer = data.answer("SELECT count(*), sum(l_orderkey) FROM lineitem").await;
        assert_eq!(rows(session, "SELECT count(*), sum(k) FROM keys").await.unwrap(), answer);
        assert!(calls.swap(99, SeqCst) > 5);
        assert_eq!(rows(session, "SELECT count(*), sum(hook(k)) FROM keys").await.unwrap(), answer);
        assert!(calls.load(SeqCst) > 100);
        settled(session).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_that_no_receipt_names_is_freed_and_a_missing_one_is_made_again() {
    let Embedded { session, data, stores, .. } = &start(true, || Ok(()), |it| it).await;
    session.cache_table("lineitem").await.unwrap().fill(session).await.unwrap();
    let tickets = settled(session).await.caches.remove(0).tickets;
    let partition = stores.iter().find_map(|store| store.resolve(&tickets[0]).ok()).unwrap();
    let table = forebay::Table::try_from(partition.dataset().clone()).unwrap();

    // As a task does that ends well after it was given up.
    let mut late = table.next_writer().unwrap();
    late.write(&table.fetch(&[0]).unwrap()).unwrap();
    let late = late.finish().unwrap().index();
    data.check(session, SUM).await;
    until(session, |_| !table.contains(late)).await;
    assert_eq!(settled(session).await.caches[0].tickets, tickets);

    // As a scan does that finds a spill file damaged.
    table.free();
    data.check(session, SUM).await;
    assert!(settled(session).await.caches[0].tickets.iter().all(|it| !tickets.contains(it)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_over_the_limit_only_in_total_is_cancelled_and_told_why() {
    // Each executor holds some 7 MiB of it by the time its task has had three batches.
    let (gate, calls) = (Gate::default(), thread_local_count());
    let wait = gate.hook();
    let hook = move || if calls() > 2 { wait() } else { Ok(()) };
    let limit = |it: Scheduler| it.memory_policy(Policy::default().query_limit(12 * MIB as u64));
    let Embedded { session, data, .. } = &start(true, hook, limit).await;
    session.sql("SET datafusion.execution.target_partitions = 2").await.unwrap();

    let sql =
        "SELECT cardinality(array_agg(repeat('x', 400 + hook(l_orderkey) % 2))) FROM lineitem";
    let error = rows(session, sql).await.unwrap_err().to_string();
    assert!(
        error.contains("on 2 workers, which is over the cluster's limit of 12.0 MiB"),
        "{error}"
    );
    let job = session.cluster_status().await.unwrap().memory.queries.remove(0);
    assert!(job.workers == 2 && job.held > 12 * MIB as u64 && job.aborted.is_some(), "{job:?}");

    drop(gate);
    emptied(session).await;
    data.check(session, SUM).await;
}

/// Counts each thread's calls. An executor of one slot runs its tasks on one thread.
fn thread_local_count() -> impl Fn() -> usize {
    let counts = std::sync::Mutex::new(HashMap::new());
    move || {
        *counts
            .lock()
            .unwrap()
            .entry(std::thread::current().id())
            .and_modify(|it| *it += 1)
            .or_insert(1)
    }
}
