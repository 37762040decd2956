//! Telling whether the files behind a cache have changed.

use crate::remote::VERSIONS_AT_ONCE;
use datafusion::catalog::Session;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use datafusion::object_store::{Error, ObjectMeta, ObjectStoreExt};
use futures::{StreamExt, TryStreamExt, stream};
use futures_timer::Delay;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, SystemTime};

/// The longest tick of the clock by which a file system dates files, if it gives fractions of a second, and if not.
const FINE_TICK: Duration = Duration::from_millis(20);
const COARSE_TICK: Duration = Duration::from_secs(2);

/// A hash of the paths and versions of some files. The default is that of no file.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FilesVersion(u64);

impl FilesVersion {
    /// That of the files which are at `urls` now, whatever DataFusion has listed before.
    pub async fn of(urls: &[ListingTableUrl], session: &dyn Session) -> Result<Self> {
        let listings = stream::iter(Vec::from_iter(urls.iter().map(|url| files_at(url, session))));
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

async fn files_at(url: &ListingTableUrl, session: &dyn Session) -> Result<Vec<ObjectMeta>> {
    let store = session.runtime_env().object_store(url)?;
    let single = if url.is_collection() { None } else { Some(store.head(url.prefix()).await) };
    let mut files = match single {
        None | Some(Err(Error::NotFound { .. })) => {
            store.list(Some(url.prefix())).try_collect().await?
        }
        Some(file) => vec![file?],
    };
    let ignores_subfolders = session.config_options().execution.listing_table_ignore_subdirectory;
    files.retain(|file| url.contains(&file.location, ignores_subfolders));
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
