//! The scheduler: it fills caches, sends tasks to their data, and watches its executors' memory.
//!
//! [`Scheduler`] runs Ballista's scheduler, and adds to it in four places, which run concurrently:
//!
//! | When | What runs | Files |
//! |---|---|---|
//! | A query is planned | Its remote files' versions are learnt. Its caches are filled, unless they are, and it gets their tickets | `sessions`, `provider`, `fill_job`, `caches` |
//! | Ballista has tasks to hand out | Each task is bound to the executor that has its cached rows or files | `binding`, `owners`, `file_homes`, `unions` |
//! | Five times a second | Executors are polled, unused rows are freed, and jobs that must fail are failed | `poll_loop`, `polled_executor` |
//! | A client sends a control request | It is answered, often after the next round of polls | `coordinator` |
//!
//! They share the [`CacheCatalog`] and the state of the [`TaskBinder`], and each of those files
//! describes its own locks. `ballista` has the calls that go the other way, into Ballista.

mod ballista;
mod binding;
mod caches;
mod coordinator;
mod file_homes;
mod fill_job;
mod owners;
mod poll_loop;
mod polled_executor;
mod provider;
mod sessions;
mod unions;

use crate::control::ControlService;
use crate::plan::{LogicalCodec, PhysicalCodec};
use arrow_flight::flight_service_server::FlightServiceServer;
use axum::{http::StatusCode, routing::get, serve::ListenerExt};
use ballista::BallistaHandle;
use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::error::Result;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::flight_proxy_service::BallistaFlightProxyService;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_core::serde::{BallistaLogicalExtensionCodec, BallistaPhysicalExtensionCodec};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::create_scheduler;
use binding::TaskBinder;
use caches::CacheCatalog;
use coordinator::Coordinator;
use forebay::cluster::Policy;
use poll_loop::PollLoop;
use provider::CacheProvider;
use std::sync::{Arc, OnceLock};
use std::{future, net::SocketAddr, time::Duration};
use tokio::net::TcpListener;
use tonic::service::Routes;

const DEFAULT_CACHE_LEASE: Duration = Duration::from_secs(600);

/// A Ballista scheduler for [`Executor`](crate::Executor)s.
///
/// ```no_run
/// use ballista_scheduler::config::SchedulerConfig;
/// use forebay::cluster::Policy;
/// use forebay_ballista::Scheduler;
///
/// # async fn scheduler() -> Result<(), Box<dyn std::error::Error>> {
/// let listener = tokio::net::TcpListener::bind("127.0.0.1:50050").await?;
/// let scheduler = Scheduler::new(SchedulerConfig::default());
/// scheduler.memory_policy(Policy::default().query_limit(20 << 30)).serve(listener).await?;
/// # Ok(())
/// # }
/// ```
#[must_use]
pub struct Scheduler {
    config: SchedulerConfig,
    policy: Policy,
    cache_lease: Duration,
    binder: Arc<TaskBinder>,
    caches: Arc<CacheCatalog>,
    /// Ballista's scheduler, once `serve` has started it. The codec needs it to submit fills, but
    /// is itself one of the settings that the scheduler is started with, so it is given this cell.
    ballista: Arc<OnceLock<BallistaHandle>>,
}

impl Scheduler {
    /// Makes a scheduler with the settings of `config`, and with its codecs wrapped. Two settings
    /// are replaced: the scheduling policy, which becomes push, and the distribution policy.
    pub fn new(mut config: SchedulerConfig) -> Self {
        let binder = Arc::<TaskBinder>::default();
        let caches = Arc::<CacheCatalog>::default();
        let ballista = Arc::<OnceLock<BallistaHandle>>::default();

        let inner = config.override_physical_codec.take();
        let inner = inner.unwrap_or_else(|| Arc::new(BallistaPhysicalExtensionCodec::default()));
        config.override_physical_codec = Some(Arc::new(PhysicalCodec { inner }));

        let inner = config.override_logical_codec.take();
        let inner = inner.unwrap_or_else(|| Arc::new(BallistaLogicalExtensionCodec::default()));
        let make_provider = {
            let caches = caches.clone();
            let ballista = ballista.clone();
            Box::new(move |definition, schema| {
                let ballista = ballista.get().expect("it is set before any request is taken");
                Ok(Arc::new(CacheProvider::new(definition, schema, &caches, ballista)?) as _)
            })
        };
        let codec =
            LogicalCodec { inner, definition_of: |_| None, make_provider: Some(make_provider) };
        config.override_logical_codec = Some(Arc::new(codec));

        // The binder chooses among all executors, which it can do only if tasks are pushed to them.
        config.scheduling_policy = TaskSchedulingPolicy::PushStaged;
        config.task_distribution = TaskDistributionPolicy::Custom(binder.clone());
        Self {
            config,
            policy: Policy::default(),
            cache_lease: DEFAULT_CACHE_LEASE,
            binder,
            caches,
            ballista,
        }
    }

    /// Sets the limit on each job's memory across the cluster, and what to do when executors stay
    /// out of memory.
    pub fn memory_policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// Sets how long a cache is kept after its client was last heard from. The default is 10
    /// minutes.
    ///
    /// A client renews each of its caches every 10 seconds, so the lease should be well above that.
    /// If a client comes back after its lease has ended, its next query fills the cache again.
    pub fn cache_lease(self, lease: Duration) -> Self {
        Self { cache_lease: lease, ..self }
    }

    /// Returns the settings as they will be used, so that the codecs and the distribution policy
    /// that [`new`](Self::new) has put there can be wrapped.
    pub fn config_mut(&mut self) -> &mut SchedulerConfig {
        &mut self.config
    }

    /// Serves clients and executors on `listener`, whose port replaces the configured one. It
    /// returns only if it fails.
    ///
    /// # Errors
    ///
    /// - `BallistaError::IoError` if the listener's address cannot be read.
    /// - `BallistaError::Configuration` if Ballista rejects the settings.
    /// - Whatever error Ballista gives if its scheduler cannot start.
    pub async fn serve(mut self, listener: TcpListener) -> Result<()> {
        self.config.bind_port = listener.local_addr()?.port();
        self.config.validate()?;
        let sessions =
            sessions::planning_for_versions(self.config.override_session_builder.take())?;
        self.config.override_session_builder = Some(sessions);
        let cluster = BallistaCluster::new_from_config(&self.config).await?;
        let job_state = cluster.job_state();
        let server = create_scheduler(cluster, Arc::new(self.config)).await?;
        let ballista = self.ballista.get_or_init(|| BallistaHandle { server, job_state });

        let coordinator = Arc::new(Coordinator::new(self.binder, self.caches, self.policy));
        let poll_loop = PollLoop::new(ballista.clone(), coordinator.clone(), self.cache_lease);
        let router = router(ballista, Routes::new(ControlService(coordinator)));
        // Requests and responses are small, and Nagle's algorithm would delay them.
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let served =
            axum::serve(listener, router.into_make_service_with_connect_info::<SocketAddr>());
        // The poll loop is not spawned, so that it stops when this future is dropped.
        tokio::select! {
            outcome = served.into_future() => Ok(outcome?),
            never = poll_loop.run() => match never {},
        }
    }
}

/// Adds Ballista's gRPC services and the health checks to `routes`. Ballista has a function that
/// serves them, but it cannot be given another service to serve on the same port.
fn router(ballista: &BallistaHandle, mut routes: Routes) -> axum::Router {
    let server = ballista.server.clone();
    let config = &ballista.server.state.config;
    let max_decoding_bytes = config.grpc_server_max_decoding_message_size as usize;
    let max_encoding_bytes = config.grpc_server_max_encoding_message_size as usize;
    let service = SchedulerGrpcServer::new(server.clone());
    routes = routes.add_service(
        service
            .max_decoding_message_size(max_decoding_bytes)
            .max_encoding_message_size(max_encoding_bytes),
    );
    // The proxy lets a client that cannot reach the executors fetch results through the scheduler.
    if config.enable_embedded_flight_proxy {
        let hook = config.override_create_grpc_client_endpoint.clone();
        let hook = hook.map(|hook| Arc::new(BallistaConfigGrpcEndpoint::new(hook)));
        let proxy = FlightServiceServer::new(BallistaFlightProxyService::new(
            max_decoding_bytes,
            max_encoding_bytes,
            config.use_tls,
            hook,
        ));
        routes = routes.add_service(
            proxy
                .max_decoding_message_size(max_decoding_bytes)
                .max_encoding_message_size(max_encoding_bytes),
        );
    }
    let ready = move || match server.is_ready() {
        true => future::ready(StatusCode::OK),
        false => future::ready(StatusCode::SERVICE_UNAVAILABLE),
    };
    routes.into_axum_router().route("/healthz", get(async || ())).route("/readyz", get(ready))
}
