//! A client: a session whose queries run on a cluster, and whose caches live there.

mod cache;
mod retry;
mod writes;

use crate::control::{ClusterStatus, Peer, Request, peer};
use crate::plan::LogicalCodec;
use ballista_core::config::BALLISTA_CLIENT_PULL;
use ballista_core::extension::{SessionConfigExt, SessionStateExt};
use ballista_core::utils::GrpcClientConfig;
use cache::{CacheRegistry, scheduler_of};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{TableReference, exec_datafusion_err};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder, session_state::CacheFactory};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use forebay_datafusion::internal::{carry_over, replace_table, scan_of_cache};
use retry::Retrying;
use std::sync::Arc;
use tonic::service::Interceptor;
use writes::WritingThrough;

pub use cache::ClusterCache;

/// Forebay's calls on a [`SessionContext`] whose queries run on a cluster.
pub trait ClusterExt: forebay_datafusion::internal::Sealed + Sized {
    /// A session of the scheduler at `HOST:PORT` or at a URL, with Ballista's default settings.
    /// Its `DataFrame::cache` makes a [`ClusterCache`]. Fails if no scheduler of Forebay's answers.
    fn connect(scheduler: &str) -> impl Future<Output = Result<Self>> + Send;

    /// The same, with the settings, tables, functions and codecs of `state`.
    fn connect_with_state(
        scheduler: &str,
        state: SessionState,
    ) -> impl Future<Output = Result<Self>> + Send;

    /// Puts a cache in front of a registered table or view, unless it has one, and returns it.
    /// The first query that reads it fills it; [`ClusterCache::fill`] does that at once.
    /// Fails if there is no such table, or its plan cannot be sent to a scheduler.
    fn cache_table(
        &self,
        name: impl Into<TableReference> + Send,
    ) -> impl Future<Output = Result<ClusterCache>> + Send;

    /// Frees a table's cache and registers the table itself again. Says whether it was cached.
    /// Queries under way finish, and views of the cache read the table from now on. Fails if there
    /// is no such table, or no answer.
    fn uncache_table(
        &self,
        name: impl Into<TableReference> + Send,
    ) -> impl Future<Output = Result<bool>> + Send;

    /// [Clears](ClusterCache::clear) the caches that a frame reads, and says whether it reads any.
    fn uncache(&self, frame: &DataFrame) -> impl Future<Output = Result<bool>> + Send;

    /// The scheduler's view, once it has polled every executor. Fails if it does not answer.
    fn cluster_status(&self) -> impl Future<Output = Result<ClusterStatus>> + Send;
}

impl ClusterExt for SessionContext {
    async fn connect(scheduler: &str) -> Result<Self> {
        let state = SessionStateBuilder::new_with_default_features()
            .with_config(SessionConfig::new_with_ballista());
        Self::connect_with_state(scheduler, state.build()).await
    }

    async fn connect_with_state(scheduler: &str, mut state: SessionState) -> Result<Self> {
        let config = state.config().clone().upgrade_for_ballista();
        let url = match scheduler.split_once("://") {
            Some(("df", address)) => format!("http://{address}"),
            Some(_) => scheduler.into(),
            None => format!("http://{scheduler}"),
        };
        let scheduler = dial(url.clone(), &config)?;
        scheduler.ask::<()>(&Request::Hello).await?;

        let inner = config.ballista_logical_extension_codec();
        let codec = LogicalCodec { inner, define: ClusterCache::definition, provide: None };
        // A client that polls for a failed job's status hears "Cancelled" and not the reason.
        *state.config_mut() = (config.set_bool(BALLISTA_CLIENT_PULL, false))
            .with_ballista_logical_extension_codec(Arc::new(codec))
            .with_extension(Arc::new(scheduler.clone()))
            .with_extension(Arc::<CacheRegistry>::default());
        let upgraded = state.clone().upgrade_for_ballista(url)?;
        let retrying = Retrying { inner: upgraded.query_planner().clone(), scheduler };
        let rebuilt = SessionStateBuilder::new_from_existing(upgraded)
            .with_query_planner(Arc::new(WritingThrough(retrying)))
            .with_cache_factory(Some(Arc::new(Factory)))
            .build();
        // The upgrade puts Ballista's list of functions in the place of the user's.
        carry_over(&state, rebuilt).map(Self::new_with_state)
    }

    async fn cache_table(&self, name: impl Into<TableReference> + Send) -> Result<ClusterCache> {
        let name = name.into();
        let source = self.table_provider(name.clone()).await?;
        if let Some(cache) = source.downcast_ref::<ClusterCache>() {
            return Ok(cache.clone());
        }
        let (state, plan) = self.table(name.clone()).await?.into_parts();
        let cache = ClusterCache::new(name.to_string(), plan, Some(source), &state)?;
        replace_table(self, name, Arc::new(cache.clone())).map(|()| cache)
    }

    async fn uncache_table(&self, name: impl Into<TableReference> + Send) -> Result<bool> {
        let name = name.into();
        let table = self.table_provider(name.clone()).await?;
        let Some(cache) = table.downcast_ref::<ClusterCache>() else { return Ok(false) };
        let Some(source) = cache.source() else { return Ok(false) };
        replace_table(self, name, source.clone())?;
        cache.retire();
        cache.clear().await.map(|()| true)
    }

    async fn uncache(&self, frame: &DataFrame) -> Result<bool> {
        let mut caches = Vec::new();
        frame.logical_plan().apply_with_subqueries(|plan| {
            if let LogicalPlan::TableScan(scan) = plan
                && let Ok(table) = source_as_provider(&scan.source)
            {
                caches.extend(table.downcast_ref::<ClusterCache>().cloned());
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(!futures::future::try_join_all(caches.iter().map(ClusterCache::clear)).await?.is_empty())
    }

    async fn cluster_status(&self) -> Result<ClusterStatus> {
        scheduler_of(&self.state())?.ask(&Request::Status).await
    }
}

fn dial(url: String, config: &SessionConfig) -> Result<Peer> {
    let settings = GrpcClientConfig::from(&config.ballista_config());
    let scheduler = peer(url, &settings, config.ballista_override_create_grpc_client_endpoint())?;
    let request =
        Arc::unwrap_or_clone(config.ballista_grpc_interceptor()).call(tonic::Request::new(()));
    let (metadata, ..) =
        request.map_err(|status| exec_datafusion_err!("{}", status.message()))?.into_parts();
    Ok(Peer { metadata, ..scheduler })
}

#[derive(Debug)]
struct Factory;

impl CacheFactory for Factory {
    fn create(&self, plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
        scan_of_cache(plan, |plan| {
            Ok(Arc::new(ClusterCache::new("a DataFrame".into(), plan, None, state)?))
        })
    }
}
