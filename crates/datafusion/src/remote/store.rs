//! The reads and lists of a remote object store that has the cache in front of it.
//!
//! | Scope | A read gives | A `head` or a list gives |
//! |---|---|---|
//! | Planning, in one of the query's tables | The query's version | That version, with [its ETag in its time](with_version_in_time) |
//! | Sampling | The query's version if it is cached, and otherwise an error | What the store says |
//! | Scanning | The query's version | What the store says |
//! | Below the cache | What the store gives | The same |
//! | Any other | The current version | The same |

use super::scope::{
    QueryFiles, Scope, VERSIONS_AT_ONCE, is_remote, list_below_cache, may_be_same_version,
    store_name, version_in, with_version_in_time,
};
use super::setting::RemoteCache;
use bytes::Bytes;
use datafusion::object_store::{
    Error, GetOptions, GetResult, GetResultPayload, ObjectMeta, ObjectStore, Result, path::Path,
};
use forebay_objects::CachingStore;
use futures::stream::{BoxStream, StreamExt};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{ops::Range, sync::Arc};
use url::Url;

#[derive(Debug)]
pub struct RemoteStore {
    name: String,
    inner: Arc<dyn ObjectStore>,
    cached: CachingStore,
}

impl RemoteStore {
    /// `None` if the store is local, or there is no cache.
    pub fn new(cache: &RemoteCache, url: &Url, inner: &Arc<dyn ObjectStore>) -> Option<Self> {
        let name = is_remote(url).then(|| store_name(url).to_owned())?;
        let cached = cache.get()?.wrap(&name, inner.clone());
        if let Some(query) = QueryFiles::in_planning() {
            query.snapshot_or_insert(&name, &cached);
        }
        Some(Self { name, inner: inner.clone(), cached })
    }

    /// The query that is being planned, if `path` is in one of its tables.
    fn query_planning(&self, path: &Path) -> Option<Arc<QueryFiles>> {
        QueryFiles::in_planning().filter(|query| query.is_in_a_table(&self.name, path))
    }

    /// The store that a read of `path` goes to.
    fn reader(&self, path: &Path) -> Arc<dyn ObjectStore> {
        let snapshot = |query: Arc<QueryFiles>| query.snapshot_or_insert(&self.name, &self.cached);
        match Scope::current() {
            Some(Scope::BelowCache) => self.inner.clone(),
            Some(Scope::Sampling(query)) => Arc::new(snapshot(query)),
            Some(Scope::Scanning(query, observe)) => {
                Arc::new(snapshot(query).with_observer(move |_, traffic| observe(traffic)))
            }
            _ => Arc::new(self.query_planning(path).map_or_else(|| self.cached.clone(), snapshot)),
        }
    }

    pub async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if let Some(Scope::Sampling(query)) = Scope::current() {
            let version =
                version_in(&query.snapshot_or_insert(&self.name, &self.cached), path).await?;
            if !version
                .is_some_and(|version| ranges.iter().all(|range| version.has_range(range.clone())))
            {
                return Err(Error::Generic {
                    store: "Forebay's cache",
                    source: "a sample is not worth a fetch".into(),
                });
            }
        }
        Scope::BelowCache.run(self.reader(path).get_ranges(path, ranges)).await
    }

    pub async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let is_head = options.head;
        let mut reply = Scope::BelowCache.run(self.reader(path).get_opts(path, options)).await?;
        if is_head && self.query_planning(path).is_some() {
            reply.meta = with_version_in_time(reply.meta);
        }
        if let GetResultPayload::Stream(bytes) = reply.payload {
            reply.payload = GetResultPayload::Stream(Scope::BelowCache.stream(bytes));
        }
        Ok(reply)
    }

    pub fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let Some(query) = self.query_planning(&prefix.cloned().unwrap_or_default()) else {
            return self.inner.list(prefix);
        };
        let listed = list_below_cache(&*self.inner, prefix);
        let snapshot = query.snapshot_or_insert(&self.name, &self.cached);
        let lists_other_e_tags = Arc::new(AtomicBool::new(false));
        let files = listed.enumerate().map(move |(index, listed)| {
            let (snapshot, lists_other_e_tags) = (snapshot.clone(), lists_other_e_tags.clone());
            async move {
                let mut file = listed?;
                // The first files are listed as the query will read them, which covers most tables in one round trip.
                // One that cannot be read may be no file of the table. If it is, reading it will give the error.
                if index < VERSIONS_AT_ONCE {
                    if let Ok(Some(read)) = version_in(&snapshot, &file.location).await {
                        lists_other_e_tags.fetch_or(
                            index == 0 && !may_be_same_version(&file, read.meta()),
                            Relaxed,
                        );
                        file = ObjectMeta { location: file.location, ..read.meta().clone() };
                    }
                } else if lists_other_e_tags.load(Relaxed) {
                    // Every scan would take the file for one that has been replaced.
                    file.e_tag = None;
                }
                Ok(with_version_in_time(file))
            }
        });
        files.buffered(VERSIONS_AT_ONCE).boxed()
    }
}
