//! A scheduler: it fills caches, sends tasks to their data, and watches its executors' memory.

mod binding;
mod caches;
mod filling;
mod jobs;
mod members;
mod provider;
mod rounds;
mod unions;

use crate::control::Service;
use crate::plan::{LogicalCodec, PhysicalCodec};
use arrow_flight::flight_service_server::FlightServiceServer;
use axum::{http::StatusCode, routing::get, serve::ListenerExt};
use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::error::Result;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::flight_proxy_service::BallistaFlightProxyService;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_core::serde::{BallistaLogicalExtensionCodec, BallistaPhysicalExtensionCodec};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::create_scheduler;
use binding::Binder;
use caches::Caches;
use forebay::cluster::Policy;
use jobs::Ballista;
use provider::Provider;
use rounds::Rounds;
use std::sync::{Arc, OnceLock};
use std::{future, net::SocketAddr, time::Duration};
use tokio::net::TcpListener;
use tonic::service::Routes;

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
    lease: Duration,
    binder: Arc<Binder>,
    caches: Arc<Caches>,
    ballista: Arc<OnceLock<Ballista>>,
}

impl Scheduler {
    /// Keeps the settings of `config` and wraps its codecs, but scheduling becomes push, and its
    /// distribution policy is replaced.
    pub fn new(mut config: SchedulerConfig) -> Self {
        let (binder, caches, ballista) = <(Arc<Binder>, Arc<Caches>, Arc<OnceLock<_>>)>::default();
        let inner = config.override_physical_codec.take();
        let inner = inner.unwrap_or_else(|| Arc::new(BallistaPhysicalExtensionCodec::default()));
        config.override_physical_codec = Some(Arc::new(PhysicalCodec { inner }));

        let inner = config.override_logical_codec.take();
        let inner = inner.unwrap_or_else(|| Arc::new(BallistaLogicalExtensionCodec::default()));
        let known = (caches.clone(), ballista.clone());
        let provide = Box::new(move |definition, schema| {
            let ballista = known.1.get().expect("it is set before any request is taken");
            Ok(Arc::new(Provider::new(definition, schema, &known.0, ballista)?) as _)
        });
        let codec = LogicalCodec { inner, define: |_| None, provide: Some(provide) };
        config.override_logical_codec = Some(Arc::new(codec));

        config.scheduling_policy = TaskSchedulingPolicy::PushStaged;
        config.task_distribution = TaskDistributionPolicy::Custom(binder.clone());
        Self {
            config,
            policy: Policy::default(),
            lease: Duration::from_secs(600),
            binder,
            caches,
            ballista,
        }
    }

    /// The limit for each job across the cluster, and what to do when executors stay blocked.
    pub fn memory_policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// How long a cache outlives the last word from its client, which speaks every 10 seconds.
    /// By default 10 minutes. A client that comes back has it filled again.
    pub fn cache_lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// The settings as they will be used, for wrapping what [`new`](Self::new) has put there.
    pub fn config_mut(&mut self) -> &mut SchedulerConfig {
        &mut self.config
    }

    /// Serves clients and executors on `listener`, whose port replaces the configured one.
    /// Returns only if it fails.
    pub async fn serve(mut self, listener: TcpListener) -> Result<()> {
        self.config.bind_port = listener.local_addr()?.port();
        self.config.validate()?;
        let cluster = BallistaCluster::new_from_config(&self.config).await?;
        let jobs = cluster.job_state();
        let server = create_scheduler(cluster, Arc::new(self.config)).await?;
        let ballista = self.ballista.get_or_init(|| Ballista { server, jobs });

        let (rounds, coordinator) =
            Rounds::new(ballista, self.binder, self.caches, self.policy, self.lease);
        let router = router(ballista, Routes::new(Service(coordinator)));
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let served =
            axum::serve(listener, router.into_make_service_with_connect_info::<SocketAddr>());
        tokio::select! {
            outcome = served.into_future() => Ok(outcome?),
            never = rounds.run() => match never {},
        }
    }
}

/// Adds Ballista's services. Its own function for serving them takes no others.
fn router(ballista: &Ballista, mut routes: Routes) -> axum::Router {
    let (server, config) = (ballista.server.clone(), &ballista.server.state.config);
    let decoded = config.grpc_server_max_decoding_message_size as usize;
    let encoded = config.grpc_server_max_encoding_message_size as usize;
    let service = SchedulerGrpcServer::new(server.clone());
    routes = routes
        .add_service(service.max_decoding_message_size(decoded).max_encoding_message_size(encoded));
    if config.enable_embedded_flight_proxy {
        let hook = config.override_create_grpc_client_endpoint.clone();
        let hook = hook.map(|hook| Arc::new(BallistaConfigGrpcEndpoint::new(hook)));
        let proxy = FlightServiceServer::new(BallistaFlightProxyService::new(
            decoded,
            encoded,
            config.use_tls,
            hook,
        ));
        routes = routes.add_service(
            proxy.max_decoding_message_size(decoded).max_encoding_message_size(encoded),
        );
    }
    let ready = move || match server.is_ready() {
        true => future::ready(StatusCode::OK),
        false => future::ready(StatusCode::SERVICE_UNAVAILABLE),
    };
    routes.into_axum_router().route("/healthz", get(async || ())).route("/readyz", get(ready))
}
