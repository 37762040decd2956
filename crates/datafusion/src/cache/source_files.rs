//! Telling whether the files behind a cache have changed.

use crate::plan_tables::{PlanBehind, tables_read};
use crate::remote::VERSIONS_AT_ONCE;
use datafusion::catalog::Session;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::object_store::{Error, ObjectMeta, ObjectStoreExt};
use futures::{StreamExt, TryStreamExt, stream};
use futures_timer::Delay;
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, SystemTime};

/// The longest tick of the clock by which a file system dates files, if it gives fractions of a second, and if not.
const FINE_TICK: Duration = Duration::from_millis(20);
const COARSE_TICK: Duration = Duration::from_secs(2);

/// A hash of the paths and versions of some files. The default is that of no file.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FilesVersion(u64);

impl FilesVersion {
    /// That of the files which `plan` would read now, whatever DataFusion has listed before.
    pub async fn of(
        plan: &LogicalPlan,
        plan_behind: PlanBehind,
        session: &dyn Session,
    ) -> Result<Self> {
        let tables = tables_read(plan, plan_behind);
        let mut places = HashSet::new();
        for table in tables.iter().filter_map(|table| table.downcast_ref::<ListingTable>()) {
            places.extend(
                table.table_paths().iter().map(|url| (url, &table.options().file_extension)),
            );
        }
        let listings = places.into_iter().map(|(url, extension)| files_at(url, extension, session));
        let listings = stream::iter(Vec::from_iter(listings));
        let files: Vec<_> = listings.buffer_unordered(VERSIONS_AT_ONCE).try_concat().await?;
        let hash = |file: &ObjectMeta| {
            let mut hasher = DefaultHasher::new();
            (&file.location, file.size, file.last_modified, &file.e_tag).hash(&mut hasher);
            hasher.finish()
        };
        // A listing has no order.
        Ok(Self(files.iter().map(hash).fold(0, u64::wrapping_add)))
    }
}

/// A copy of the session that lists each folder itself, or `None` if it is of a type of the user's.
///
/// Another query may put a listing in DataFusion's cache that it began before a file was added. A fill that was planned
/// with that would lack the file for as long as the version lasts.
pub fn without_listings(session: &dyn Session) -> Result<Option<SessionState>> {
    let Some(state) = session.as_any().downcast_ref::<SessionState>() else { return Ok(None) };
    let runtime = RuntimeEnvBuilder::from_runtime_env(state.runtime_env())
        .with_object_list_cache_limit(0)
        .build_arc()?;
    let mut copy = SessionStateBuilder::new_from_existing(state.clone())
        .with_session_id(state.session_id().to_owned())
        // Otherwise the builder would put an empty catalogue in the place of the user's.
        .with_config(state.config().clone().with_create_default_catalog_and_schema(false))
        .with_runtime_env(runtime)
        .build();
    *copy.execution_props_mut() = state.execution_props().clone();
    Ok(Some(copy))
}

async fn files_at(
    url: &ListingTableUrl,
    extension: &str,
    session: &dyn Session,
) -> Result<Vec<ObjectMeta>> {
    let store = session.runtime_env().object_store(url)?;
    let single = if url.is_collection() { None } else { Some(store.head(url.prefix()).await) };
    let mut files = match single {
        None | Some(Err(Error::NotFound { .. })) => {
            store.list(Some(url.prefix())).try_collect().await?
        }
        Some(file) => vec![file?],
    };
    let ignores_subfolders = session.config_options().execution.listing_table_ignore_subdirectory;
    files.retain(|file| {
        file.location.as_ref().ends_with(extension)
            && url.contains(&file.location, ignores_subfolders)
    });
    if url.scheme() == "file"
        && let Some(wait) = files.iter().filter_map(rest_of_tick).max()
    {
        Delay::new(wait).await;
    }
    Ok(files)
}

/// For how long a local file could still be rewritten without a change in its time. It must be read only after that.
fn rest_of_tick(file: &ObjectMeta) -> Option<Duration> {
    let tick =
        if file.last_modified.timestamp_subsec_nanos() == 0 { COARSE_TICK } else { FINE_TICK };
    tick.checked_sub(SystemTime::from(file.last_modified).elapsed().ok()?)
}
