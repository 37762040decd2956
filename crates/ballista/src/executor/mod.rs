//! The executor: one store for its caches, its operators and their spill files.
//!
//! Here an executor is Ballista's process that runs *tasks*, which are the parts of a *job*, or
//! query. [`Executor::configure`] starts nothing. It sets the hooks in Ballista's settings, so that
//! the executor which Ballista then starts has:
//!
//! - an *execution engine* (Ballista's hook for tasks) that runs each task under its job's
//!   account (`engine`), and streams the shuffle files that it reads (`shuffle_reads`);
//! - a *codec* that can decode Forebay's nodes in the plans that it is sent;
//! - the control service, through which the scheduler polls it. That shares the port on which
//!   shuffle files are served by Arrow Flight (`shuffle_service`).
//!
//! An executor never calls the scheduler on Forebay's behalf, and only answers its polls. Each
//! poll may abort jobs, which wakes their waiting tasks, and may free cached partitions. Freeing
//! can block one of Tokio's threads, on the disk or on a change of their table.

mod connection_pool;
mod engine;
mod shuffle_reads;
mod shuffle_service;

use crate::control::{ControlHandler, ControlService, PollRequest, PollResponse};
use crate::local_fills::LocalFills;
use crate::plan::PhysicalCodec;
use arrow_flight::flight_service_server::FlightServiceServer;
use ballista_core::RuntimeProducer;
use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::registry::BallistaFunctionRegistry;
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use ballista_core::utils::create_grpc_server;
use ballista_executor::execution_engine::DefaultExecutionEngine;
use ballista_executor::executor_process::ExecutorProcessConfig;
use connection_pool::ConnectionPool;
use datafusion::execution::{SessionStateDefaults, runtime_env::RuntimeEnv};
use engine::BudgetedEngine;
use forebay::{Store, cluster::Worker};
use forebay_datafusion::RangeCache;
use forebay_datafusion::internal::{ChargedRegistry, RemoteCache, fit_file_caches_to};
use shuffle_service::ShuffleService;
use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::time::Duration;

/// Puts a Ballista executor under a store's budget.
///
/// ```no_run
/// use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
/// use forebay::{GIB, Store};
/// use forebay_ballista::Executor;
///
/// # async fn executor() -> Result<(), Box<dyn std::error::Error>> {
/// let store = Store::builder().memory(8 * GIB).build()?;
/// let config = Executor::new(&store).configure(ExecutorProcessConfig::default());
/// start_executor_process(config.into()).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use]
pub struct Executor {
    store: Store,
    worker: Worker,
    remote_cache: Arc<RemoteCache>,
}

impl Executor {
    /// Makes an executor that uses `store` for everything. Give each executor a store of its own.
    pub fn new(store: &Store) -> Self {
        Self {
            store: store.clone(),
            worker: Worker::new(store),
            remote_cache: RemoteCache::default_of(store),
        }
    }

    /// Makes an executor that keeps `bytes` of its budget for the job that its scheduler
    /// [favours](forebay::cluster::Policy::favour_largest), so that one job can go on when memory
    /// is short. Until there is such a job, only chunks that can be evicted use that room.
    ///
    /// # Errors
    ///
    /// Fails as [`Worker::with_reserved_room`] does, if the budget cannot set `bytes` aside.
    pub fn with_reserved_room(store: &Store, bytes: usize) -> forebay::Result<Self> {
        let worker = Worker::with_reserved_room(store, bytes)?;
        Ok(Self { store: store.clone(), worker, remote_cache: RemoteCache::default_of(store) })
    }

    /// Replaces the default cache of remote files, or with `None` turns it off. Open it in the executor's store.
    pub fn remote_cache(self, cache: Option<RangeCache>) -> Self {
        Self { remote_cache: RemoteCache::given(cache), ..self }
    }

    /// Returns the settings to start Ballista's executor with.
    ///
    /// They are those of `config`, with its physical codec, its runtimes and its execution engine wrapped. Three
    /// are replaced: the memory pool, the Flight service, and the scheduling policy, which becomes
    /// push (the scheduler sends tasks without being asked). If `config` has no function registry,
    /// it gets Ballista's, with DataFusion's scalar functions added.
    pub fn configure(self, config: ExecutorProcessConfig) -> ExecutorProcessConfig {
        self.store.limit_kept_heap();
        // `client_ttl` is how many seconds an idle connection to another executor is kept.
        let connections = Arc::new(ConnectionPool::new(Duration::from_secs(config.client_ttl)));
        let inner = config.override_execution_engine.unwrap_or_else(|| {
            Arc::new(DefaultExecutionEngine::with_client_pool(connections.clone()))
        });
        let codec = config
            .override_physical_codec
            .unwrap_or_else(|| Arc::new(BallistaPhysicalExtensionCodec::default()));
        let functions =
            config.override_function_registry.unwrap_or_else(|| default_functions().into());
        let runtimes = with_wrapped_stores(
            config.override_runtime_producer,
            &self.store,
            self.remote_cache.clone(),
        );
        let executor = Arc::new(ExecutorState {
            id: config.executor_id.clone(),
            fills: Arc::new(LocalFills::new(&self.store)),
            store: self.store,
            worker: self.worker,
            remote_cache: self.remote_cache,
        });

        let control = ControlService(executor.clone());
        let max_decoding_bytes = config.grpc_max_decoding_message_size as usize;
        let max_encoding_bytes = config.grpc_max_encoding_message_size as usize;
        ExecutorProcessConfig {
            // Forebay's scheduler pushes tasks, and its executors must expect that.
            task_scheduling_policy: TaskSchedulingPolicy::PushStaged,
            // Zero turns Ballista's own memory pool off. Our execution engine gives each task one
            // of Forebay's.
            memory_pool_size: Some(0),
            override_execution_engine: Some(Arc::new(BudgetedEngine {
                inner,
                executor,
                connections,
            })),
            override_physical_codec: Some(Arc::new(PhysicalCodec { inner: codec })),
            override_function_registry: Some(functions),
            override_runtime_producer: Some(runtimes),
            // Serve the shuffle files, with the control service beside them.
            override_arrow_flight_service: Some(Arc::new(
                move |work_dir, address, mut shutdown, settings| {
                    let flight = FlightServiceServer::new(ShuffleService::new(work_dir))
                        .max_decoding_message_size(max_decoding_bytes)
                        .max_encoding_message_size(max_encoding_bytes);
                    let server = create_grpc_server(&settings)
                        .add_service(flight)
                        .add_service(control.clone());
                    tokio::spawn(async move {
                        Ok(server.serve_with_shutdown(address, shutdown.recv()).await?)
                    })
                },
            )),
            ..config
        }
    }
}

/// Has what scans read through a runtime's object stores charged to `store`, and cached. A scan takes its object store while its
/// plan is decoded, before its job is known.
fn with_wrapped_stores(
    given: Option<RuntimeProducer>,
    store: &Store,
    cache: Arc<RemoteCache>,
) -> RuntimeProducer {
    let account = store.account().clone();
    Arc::new(move |config| {
        let mut runtime = match &given {
            Some(produce) => Arc::unwrap_or_clone(produce(config)?),
            None => RuntimeEnv::default(),
        };
        fit_file_caches_to(&runtime, account.limit());
        runtime.object_store_registry =
            Arc::new(ChargedRegistry::new(runtime.object_store_registry, &account, cache.clone())?);
        Ok(Arc::new(runtime))
    })
}

/// Returns Ballista's functions for executors, and the scalar functions that those lack. Its
/// scheduler knows the functions on arrays and maps, so it makes plans that call them.
fn default_functions() -> BallistaFunctionRegistry {
    let mut registry = BallistaFunctionRegistry::default();
    for function in SessionStateDefaults::default_scalar_functions() {
        registry.scalar_functions.entry(function.name().into()).or_insert(function);
    }
    registry
}

/// What an executor's tasks and its control service share. The store, the worker and the fills each
/// do their own locking.
#[derive(Debug)]
struct ExecutorState {
    /// Ballista's id for this process, by which the scheduler addresses its polls. A ticket names
    /// the store instead, by its name and incarnation.
    id: String,
    store: Store,
    /// Gives each job its account, and applies the scheduler's orders to those accounts: which jobs
    /// to abort, which to favour, and the limit for new ones.
    worker: Worker,
    fills: Arc<LocalFills>,
    remote_cache: Arc<RemoteCache>,
}

impl ControlHandler for ExecutorState {
    type Request = PollRequest;

    async fn handle(&self, poll: PollRequest) -> serde_json::Result<Vec<u8>> {
        if poll.id != self.id {
            // The poll is for an executor that had this port before us. Null says that it is gone.
            return serde_json::to_vec(&None::<PollResponse>);
        }
        // Obey first, so that the report shows what has been freed.
        self.worker.obey(&poll.orders);
        // `keep` lists the partitions that stay, for each fill that has some to free. The result
        // says what is left of every fill.
        let fills = self.fills.prune(&poll.keep);
        serde_json::to_vec(&Some(PollResponse {
            report: self.worker.report(),
            fills,
            // The tickets opened so far, and those refused as another store's.
            reads: self.fills.reads.load(Relaxed),
            refused_reads: self.fills.refused_reads.load(Relaxed),
        }))
    }
}
