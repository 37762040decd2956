//! The sessions in which the scheduler plans. As in a local one, each job reads one version of each remote file.

use ballista_core::utils::default_session_builder;
use ballista_scheduler::scheduler_server::SessionBuilder;
use datafusion::error::Result;
use datafusion::execution::{SessionStateBuilder, runtime_env::RuntimeEnv};
use forebay::{MIB, Store};
use forebay_datafusion::internal::{
    ChargedRegistry, RemoteCache, RemotePlanner, failure, without_copied_top_k,
};
use std::sync::Arc;

/// Planning reads only footers.
const CACHE_BYTES: usize = 32 * MIB;

/// Wraps the user's builder of sessions, or else Ballista's.
pub fn planning_for_versions(given: Option<SessionBuilder>) -> Result<SessionBuilder> {
    let build = given.unwrap_or_else(|| Arc::new(default_session_builder));
    let store = Store::builder().memory(CACHE_BYTES).no_spill().build().map_err(failure)?;
    let cache = RemoteCache::default_of(&store);
    Ok(Arc::new(move |config| {
        let state = build(without_copied_top_k(config))?;
        let mut runtime = RuntimeEnv::clone(state.runtime_env());
        let stores =
            ChargedRegistry::new(runtime.object_store_registry, store.account(), cache.clone())?;
        runtime.object_store_registry = Arc::new(stores);
        // A cache's fill is planned apart, as a job of its own.
        let planner = RemotePlanner { inner: state.query_planner().clone(), plan_behind: |_| None };
        let id = state.session_id().to_owned();
        let builder = SessionStateBuilder::new_from_existing(state).with_session_id(id);
        Ok(builder
            .with_runtime_env(Arc::new(runtime))
            .with_query_planner(Arc::new(planner))
            .build())
    }))
}
