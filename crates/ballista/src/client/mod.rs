//! The client: a DataFusion session whose queries run on a cluster, and whose caches live there.
//!
//! [`ClusterExt::connect`] makes a Ballista session, and adds three things to it:
//!
//! - A cache factory, so that `DataFrame::cache` makes a [`ClusterCache`].
//! - A codec that writes a cache's definition into each query that reads the cache.
//! - Two planners around Ballista's. [`WriteThroughPlanner`] keeps caches in step with the
//!   session's writes, and [`RetryPlanner`], inside it, runs a query again after a loss.

mod cache;
mod retry;
mod writes;

use crate::control::{ClientRequest, ClusterStatus, ControlClient, control_client};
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
use retry::RetryPlanner;
use std::sync::Arc;
use tonic::service::Interceptor;
use writes::WriteThroughPlanner;

pub use cache::ClusterCache;

/// Forebay's calls on a [`SessionContext`] whose queries run on a cluster.
pub trait ClusterExt: forebay_datafusion::internal::Sealed + Sized {
    /// Makes a session whose queries run on the scheduler at `HOST:PORT` or at a URL, with
    /// Ballista's default settings. Its `DataFrame::cache` makes a [`ClusterCache`].
    ///
    /// # Errors
    ///
    /// - `DataFusionError::Configuration` if `scheduler` is not an address.
    /// - `DataFusionError::Execution` if nothing answers there, or what answers does not run
    ///   Forebay.
    fn connect(scheduler: &str) -> impl Future<Output = Result<Self>> + Send;

    /// Does what [`connect`](Self::connect) does, and keeps the settings, tables, functions and
    /// codecs of `state`.
    ///
    /// # Errors
    ///
    /// Fails as `connect` does, or with the error of a gRPC hook or interceptor in the settings.
    fn connect_with_state(
        scheduler: &str,
        state: SessionState,
    ) -> impl Future<Output = Result<Self>> + Send;

    /// Puts a cache in front of a registered table or view, unless it has one, and returns the
    /// cache. The first query that reads it fills it; [`ClusterCache::fill`] does that at once.
    ///
    /// # Errors
    ///
    /// Fails with `DataFusionError::Plan` if there is no such table, or the session has no cluster.
    /// Fails with the codec's error if the table's plan cannot be sent to a scheduler.
    fn cache_table(
        &self,
        name: impl Into<TableReference> + Send,
    ) -> impl Future<Output = Result<ClusterCache>> + Send;

    /// Frees a table's cache and registers the table itself again. Returns whether it was cached.
    /// Queries under way finish, and views of the cache read the table from then on.
    ///
    /// # Errors
    ///
    /// - `DataFusionError::Plan` if there is no such table.
    /// - `DataFusionError::Execution` if the scheduler does not answer. The table is uncached all
    ///   the same, but the rows may stay until the cache is dropped or its lease ends.
    fn uncache_table(
        &self,
        name: impl Into<TableReference> + Send,
    ) -> impl Future<Output = Result<bool>> + Send;

    /// [Clears](ClusterCache::clear) the caches that a `DataFrame` reads. Returns whether it reads
    /// any.
    ///
    /// # Errors
    ///
    /// Fails with `DataFusionError::Execution` if the scheduler does not answer.
    fn uncache(&self, frame: &DataFrame) -> impl Future<Output = Result<bool>> + Send;

    /// Returns the cluster's memory and caches. The scheduler first polls every executor, so the
    /// figures of those that answer are no older than this call.
    ///
    /// # Errors
    ///
    /// - `DataFusionError::Plan` if the session has no cluster.
    /// - `DataFusionError::Execution` if the scheduler does not answer.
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
            // Ballista's own clients write a scheduler's address as `df://HOST:PORT`.
            Some(("df", address)) => format!("http://{address}"),
            Some(_) => scheduler.into(),
            None => format!("http://{scheduler}"),
        };
        let scheduler = scheduler_client(url.clone(), &config)?;
        // Find a wrong address, or a scheduler without Forebay, here and not at the first query.
        scheduler.ask::<()>(&ClientRequest::Hello).await?;

        let codec = LogicalCodec {
            inner: config.ballista_logical_extension_codec(),
            definition_of: ClusterCache::definition_of,
            make_provider: None,
        };
        // Have the scheduler push each job's status. A client that polls for the status of a job
        // that we have failed hears only "Cancelled", and not the reason.
        *state.config_mut() = (config.set_bool(BALLISTA_CLIENT_PULL, false))
            .with_ballista_logical_extension_codec(Arc::new(codec))
            .with_extension(Arc::new(scheduler.clone()))
            .with_extension(Arc::<CacheRegistry>::default());
        let upgraded = state.clone().upgrade_for_ballista(url)?;
        let retry_planner = RetryPlanner { inner: upgraded.query_planner().clone(), scheduler };
        let rebuilt = SessionStateBuilder::new_from_existing(upgraded)
            .with_query_planner(Arc::new(WriteThroughPlanner { inner: retry_planner }))
            .with_cache_factory(Some(Arc::new(ClusterCacheFactory)))
            .build();
        // Ballista's upgrade replaces the session's functions with its own, so put the user's back.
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
        replace_table(self, name, Arc::new(cache.clone()))?;
        Ok(cache)
    }

    async fn uncache_table(&self, name: impl Into<TableReference> + Send) -> Result<bool> {
        let name = name.into();
        let table = self.table_provider(name.clone()).await?;
        let Some(cache) = table.downcast_ref::<ClusterCache>() else { return Ok(false) };
        // A `DataFrame`'s cache that the user has registered as a table has no table to go back to.
        let Some(source) = cache.source() else { return Ok(false) };
        replace_table(self, name, source.clone())?;
        cache.retire();
        cache.clear().await?;
        Ok(true)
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
        futures::future::try_join_all(caches.iter().map(ClusterCache::clear)).await?;
        Ok(!caches.is_empty())
    }

    async fn cluster_status(&self) -> Result<ClusterStatus> {
        scheduler_of(&self.state())?.ask(&ClientRequest::Status).await
    }
}

/// Makes a client of the scheduler's control service, with the session's gRPC settings and headers.
fn scheduler_client(url: String, config: &SessionConfig) -> Result<ControlClient> {
    let settings = GrpcClientConfig::from(&config.ballista_config());
    let hook = config.ballista_override_create_grpc_client_endpoint();
    let client = control_client(url, &settings, hook)?;
    // Ballista's interceptor adds the user's headers to a request. Let it work on an empty one, and
    // keep the headers for all of ours.
    let mut interceptor = Arc::unwrap_or_clone(config.ballista_grpc_interceptor());
    let request = interceptor
        .call(tonic::Request::new(()))
        .map_err(|status| exec_datafusion_err!("{}", status.message()))?;
    let (metadata, ..) = request.into_parts();
    Ok(ControlClient { metadata, ..client })
}

/// What `DataFrame::cache` calls in a cluster's session.
#[derive(Debug)]
struct ClusterCacheFactory;

impl CacheFactory for ClusterCacheFactory {
    fn create(&self, plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
        scan_of_cache(plan, |plan| {
            Ok(Arc::new(ClusterCache::new("a DataFrame".into(), plan, None, state)?))
        })
    }
}
