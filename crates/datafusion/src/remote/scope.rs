//! The versions of the files that one query reads.
//!
//! DataFusion tells an object store nothing of the query that calls it, and its readers keep the store that they
//! were planned with. So planning and scanning run in a [`Scope`], which is a task-local value, and a store looks
//! at that in each call. A call from outside any scope asks for the current version, and so is never stale either.

use bytes::Bytes;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::{TaskContext, runtime_env::RuntimeEnv};
use datafusion::object_store::{self, ObjectMeta, ObjectStore, path::Path};
use datafusion::physical_expr::PhysicalExpr;
use forebay_objects::{CachingStore, ObjectVersion, Traffic};
use futures::stream::{self, BoxStream, Stream, StreamExt};
use parking_lot::Mutex;
use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{iter, time::Duration};
use url::{Position, Url};

/// How many files are asked for their versions at once.
pub const VERSIONS_AT_ONCE: usize = 64;

tokio::task_local! {
    static SCOPE: Scope;
}

/// On whose behalf an object store is called.
#[derive(Clone)]
pub enum Scope {
    /// The query is being planned.
    Planning(Arc<QueryFiles>),
    /// Its planner wants a few rows of a Parquet file, if that costs no fetch.
    Sampling(Arc<QueryFiles>),
    /// One of its scans is running, and wants to hear of its hits and misses.
    Scanning(Arc<QueryFiles>, Arc<dyn Fn(Traffic) + Send + Sync>),
    /// The cache is the caller. A store that a user has wrapped and registered again must not go back to it.
    BelowCache,
}

impl Scope {
    pub(crate) fn current() -> Option<Self> {
        SCOPE.try_with(Self::clone).ok()
    }

    /// Calls `work` in this scope.
    pub fn call<T>(self, work: impl FnOnce() -> T) -> T {
        SCOPE.sync_scope(self, work)
    }

    pub(crate) fn run<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        SCOPE.scope(self, work)
    }

    pub(crate) fn stream<T: 'static>(
        self,
        items: impl Stream<Item = T> + Send + 'static,
    ) -> BoxStream<'static, T> {
        let mut items = items.boxed();
        stream::poll_fn(move |context| self.clone().call(|| items.poll_next_unpin(context))).boxed()
    }
}

/// What one query knows of remote files. No lock is held across a wait.
#[derive(Debug)]
pub struct QueryFiles {
    /// Whether its scans go through the cache.
    pub(super) is_cached: bool,
    /// By [`store_name`].
    snapshots: Mutex<HashMap<String, CachingStore>>,
    /// Where its tables of files are. Planning may read other objects too, such as a table's log, which are left alone.
    tables: Mutex<HashSet<(String, Path)>>,
    /// The files whose versions its scans have asked for.
    asked: Mutex<HashSet<Path>>,
    /// The files that no earlier query is known to have scanned.
    new_files: Mutex<HashSet<Path>>,
    has_run: AtomicBool,
    /// The share of a sample that has passed each of these filters.
    pub(super) sampled_shares: Mutex<HashMap<Arc<dyn PhysicalExpr>, f64>>,
}

/// An extension of the configuration of one run of a plan, where its scans find their [`QueryFiles`].
#[derive(Debug, Default)]
pub struct FilesOfRun(OnceLock<Arc<QueryFiles>>);

impl QueryFiles {
    /// Those of a query that has read nothing yet.
    pub fn new(is_cached: bool) -> Arc<Self> {
        let (snapshots, tables, asked, new_files, has_run, sampled_shares) = Default::default();
        Arc::new(Self { is_cached, snapshots, tables, asked, new_files, has_run, sampled_shares })
    }

    /// Those of the query that is being planned.
    pub(crate) fn in_planning() -> Option<Arc<Self>> {
        let Some(Scope::Planning(query)) = Scope::current() else { return None };
        Some(query)
    }

    /// Those of the run that `context` belongs to. A plan that is run again asks for its files' versions again.
    pub(super) fn for_run(self: &Arc<Self>, context: &TaskContext) -> Arc<Self> {
        let Some(run) = context.session_config().get_extension::<FilesOfRun>() else {
            return self.clone();
        };
        let files = || {
            if self.has_run.swap(true, Relaxed) { Self::new(self.is_cached) } else { self.clone() }
        };
        run.0.get_or_init(files).clone()
    }

    pub(super) fn add_tables(&self, urls: &[ListingTableUrl]) {
        self.tables
            .lock()
            .extend(urls.iter().map(|url| (store_name(url.as_ref()).into(), url.prefix().clone())));
    }

    pub(super) fn is_in_a_table(&self, store: &str, path: &Path) -> bool {
        let tables = self.tables.lock();
        ancestors(path).any(|folder| tables.contains(&(store.into(), folder)))
    }

    /// Whether none of the query's scans has set out to ask for this file's version. The caller then has.
    pub(super) fn is_first_to_ask(&self, path: &Path) -> bool {
        self.asked.lock().insert(path.clone())
    }

    /// Whether an earlier query has scanned this version of a file. Leaves a mark in the cache for later ones.
    pub(super) async fn is_later_use(&self, version: &ObjectVersion) -> bool {
        const MARK: &str = "scanned";

        let path = &version.meta().location;
        if !version.has_derived(MARK) && self.new_files.lock().insert(path.clone()) {
            version.put_derived(MARK, &Bytes::new()).await;
        }
        !self.new_files.lock().contains(path)
    }

    /// The query's snapshot of a store, which is made of `store` if it has none yet.
    pub(super) fn snapshot_or_insert(&self, name: &str, store: &CachingStore) -> CachingStore {
        self.snapshots.lock().entry(name.into()).or_insert_with(|| store.snapshot()).clone()
    }

    /// The query's snapshot of the store at `url`. `None` if that has no cache in front of it.
    pub(super) fn snapshot(
        self: &Arc<Self>,
        runtime: &RuntimeEnv,
        url: &Url,
    ) -> Option<CachingStore> {
        // A store that has one adds its snapshot when it is looked up.
        Scope::Planning(self.clone()).call(|| runtime.object_store_registry.get_store(url)).ok()?;
        self.snapshots.lock().get(store_name(url)).cloned()
    }
}

/// The path itself, and each folder that it is in.
pub fn ancestors(path: &Path) -> impl Iterator<Item = Path> {
    iter::successors(Some(path.clone()), Path::parent)
}

pub fn is_remote(url: &Url) -> bool {
    url.scheme() != "file"
}

pub fn store_name(url: &Url) -> &str {
    &url[..Position::BeforePath]
}

/// Lists a folder as the store itself has it.
pub fn list_below_cache(
    store: &dyn ObjectStore,
    folder: Option<&Path>,
) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
    Scope::BelowCache.stream(Scope::BelowCache.call(|| store.list(folder)))
}

pub async fn version_in(
    snapshot: &CachingStore,
    path: &Path,
) -> object_store::Result<Option<Arc<ObjectVersion>>> {
    Scope::BelowCache.run(snapshot.version(path)).await
}

/// Whether what was planned may be of the version that is read. A plan may lack the ETag, and its time of change
/// may come from a table's log.
pub fn may_be_same_version(planned: &ObjectMeta, read: &ObjectMeta) -> bool {
    planned.size == read.size && (planned.e_tag.is_none() || e_tag_of(planned) == e_tag_of(read))
}

/// Some services quote it in a reply, and not in a listing.
fn e_tag_of(meta: &ObjectMeta) -> Option<&str> {
    meta.e_tag.as_deref().map(|e_tag| e_tag.trim_matches('"'))
}

/// Replaces the fraction of a second in a time of change with a hash of the ETag.
///
/// DataFusion keeps footers and statistics by path, size and time, which S3 gives in whole seconds. Without this, a
/// file that is rewritten at the same size within one second would be read with its old footer.
pub fn with_version_in_time(mut meta: ObjectMeta) -> ObjectMeta {
    const NANOS_PER_SECOND: u64 = 1_000_000_000;

    if let Some(e_tag) = e_tag_of(&meta) {
        let mut hasher = DefaultHasher::new();
        e_tag.hash(&mut hasher);
        meta.last_modified -=
            Duration::from_nanos(meta.last_modified.timestamp_subsec_nanos().into());
        meta.last_modified += Duration::from_nanos(hasher.finish() % NANOS_PER_SECOND);
    }
    meta
}
