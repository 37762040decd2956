//! Planning a query for the versions of its files that it will read.
//!
//! DataFusion asks for a table's file each time that it plans a scan, and never lists a folder twice. So before
//! it starts, all the query's single files and small folders are asked for their versions at once, and a listing
//! that has gone stale is forgotten. A larger folder is listed again for that, if one request does it. The files of
//! any other are checked when a scan comes to them.

use super::sampling::sample_filters;
use super::scope::{
    QueryFiles, Scope, VERSIONS_AT_ONCE, ancestors, is_remote, list_below_cache,
    may_be_same_version, version_in,
};
use super::setting::RemoteCache;
use crate::plan_tables::{PlanBehind, tables_read};
use crate::replacement::PlanRef;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::error::Result;
use datafusion::execution::{
    cache::TableScopedPath, context::QueryPlanner, runtime_env::RuntimeEnv,
};
use datafusion::logical_expr::LogicalPlan;
use datafusion::object_store::{ObjectMeta, ObjectStore, path::Path};
use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// How many files the usual services give in one reply to a request for a list.
const FILES_PER_PAGE: usize = 1000;

/// Has another planner plan for the versions of its files that the query will read.
#[derive(Debug)]
pub struct RemotePlanner {
    /// The planner that does the work.
    pub inner: Arc<dyn QueryPlanner + Send + Sync>,
    /// Gives the plans of caches, whose files the query will ask for too.
    pub plan_behind: PlanBehind,
}

#[async_trait]
impl QueryPlanner for RemotePlanner {
    async fn create_physical_plan(
        &self,
        query: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<PlanRef> {
        let urls = listing_urls(query, self.plan_behind);
        let planning = async {
            sample_filters(query, session).await?;
            self.inner.create_physical_plan(query, session).await
        };
        plan_with_versions(&urls, session, planning).await
    }
}

/// Where the tables of files are that `plan` reads, each once.
pub fn listing_urls(plan: &LogicalPlan, plan_behind: PlanBehind) -> Vec<ListingTableUrl> {
    let tables = tables_read(plan, plan_behind);
    let urls =
        tables.iter().filter_map(|table| table.downcast_ref()).flat_map(ListingTable::table_paths);
    HashSet::<&ListingTableUrl>::from_iter(urls).into_iter().cloned().collect()
}

/// Runs the planning of a query that reads the tables at `urls`. Within another query's planning, it shares that one's versions.
pub async fn plan_with_versions<T>(
    urls: &[ListingTableUrl],
    session: &dyn Session,
    planning: impl Future<Output = T>,
) -> T {
    let query = QueryFiles::in_planning().unwrap_or_else(|| {
        QueryFiles::new(
            session.config().get_extension::<RemoteCache>().is_some_and(|it| it.is_on()),
        )
    });
    query.add_tables(urls);
    let remote = urls.iter().filter(|url| is_remote(url.as_ref()));
    let checks =
        Vec::from_iter(remote.map(|url| learn_versions(&query, session.runtime_env(), url)));
    stream::iter(checks).buffer_unordered(VERSIONS_AT_ONCE).collect::<()>().await;
    Scope::Planning(query).run(planning).await
}

/// Errors are left for the planner to meet again, and report.
async fn learn_versions(query: &Arc<QueryFiles>, runtime: &RuntimeEnv, url: &ListingTableUrl) {
    let Some(snapshot) = query.snapshot(runtime, url.as_ref()) else { return };
    let key = TableScopedPath { table: url.get_table_ref().clone(), path: url.prefix().clone() };
    let listings = runtime.cache_manager.get_list_files_cache();
    let is_current = async |listed: &ObjectMeta| match version_in(&snapshot, &listed.location).await
    {
        Ok(Some(read)) => listed.e_tag.is_some() && may_be_same_version(listed, read.meta()),
        Ok(None) => true,
        Err(_) => false,
    };
    match listings.and_then(|listings| listings.get(&key)) {
        Some(files) if files.len() <= VERSIONS_AT_ONCE => {
            let are_current = join_all(Vec::from_iter(files.iter().map(is_current))).await;
            if are_current.contains(&false) {
                forget_listings(runtime, [url.prefix()]);
            }
        }
        Some(files) if files.len() <= FILES_PER_PAGE => {
            let are_current = are_still_listed(&files, &snapshot, url.prefix()).await;
            if !are_current {
                forget_listings(runtime, [url.prefix()]);
            }
        }
        None if !url.is_collection() => _ = version_in(&snapshot, url.prefix()).await,
        _ => {}
    }
}

/// Whether the folder still has each of `files`, in the same version.
async fn are_still_listed(files: &[ObjectMeta], store: &dyn ObjectStore, folder: &Path) -> bool {
    let listing = list_below_cache(store, Some(folder));
    let listing = listing.map_ok(|file| (file.location.clone(), file));
    let Ok(now) = listing.try_collect::<HashMap<_, _>>().await else { return false };
    files
        .iter()
        .all(|file| now.get(&file.location).is_some_and(|now| may_be_same_version(file, now)))
}

/// Has DataFusion list again each folder that one of `paths` is in, or is.
pub fn forget_listings<'a>(runtime: &RuntimeEnv, paths: impl IntoIterator<Item = &'a Path>) {
    if let Some(listings) = runtime.cache_manager.get_list_files_cache() {
        let folders: HashSet<_> = paths.into_iter().flat_map(ancestors).collect();
        let stale = listings.list_entries().into_keys().filter(|it| folders.contains(&it.path));
        stale.for_each(|key| drop(listings.remove(&key)));
    }
}
