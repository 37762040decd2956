//! The `ObjectStore`: which requests the cache serves, and for which version.

use crate::object::{EntryKey, ObjectVersion, Source, Traffic};
use async_trait::async_trait;
use bytes::Bytes;
use forebay::KeyedCache;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, future};
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload,
    PutResult, RenameOptions, Result, path::Path,
};
use parking_lot::Mutex;
use std::{collections::HashMap, fmt, ops::Range, slice, sync::Arc};

/// A `get` is read in steps of this size, of which so many are under way.
const STEP_BYTES: u64 = 4 << 20;
const STEPS_AT_ONCE: usize = 2;

type PinnedVersions = Mutex<HashMap<Path, Option<Arc<ObjectVersion>>>>;

/// An object store with a [`RangeCache`](crate::RangeCache) in front of it.
///
/// Each read gives bytes of one version, which was current at some moment of the call. If an object is replaced
/// while the stream of a long `get` is being read, that may end with `Error::Precondition`.
///
/// Writes and lists go straight to the wrapped store. So do reads that name a version or carry extensions, and those of
/// local files, of objects with no strong ETag, and of those whose `HEAD` is refused.
#[derive(Clone)]
pub struct CachingStore {
    source: Source,
    /// Only a snapshot has these.
    pinned: Option<Arc<PinnedVersions>>,
}

impl CachingStore {
    pub(crate) fn new(
        entries: KeyedCache<EntryKey>,
        name: &str,
        store: Arc<dyn ObjectStore>,
    ) -> Self {
        let name = format!("{name} {store}").into();
        Self { source: Source { store, entries, name, observer: None }, pinned: None }
    }

    /// A view for one job, such as a query, that reads one version of each object: the one that is current when the
    /// view first reads it or asks for its `head`. Later reads cost no round trip if their blocks are cached. If they
    /// are not, and the object has been replaced, even through this view, they fail with `Error::Precondition`.
    /// An object that is not cached, for lack of an ETag, is read as it is at that moment.
    pub fn snapshot(&self) -> Self {
        Self { source: self.source.clone(), pinned: Some(Arc::default()) }
    }

    /// Has `observer` told of the hits and the fetches of this store, and of snapshots that are made of it later.
    /// It is called from any thread.
    pub fn with_observer(
        mut self,
        observer: impl Fn(&Path, Traffic) + Send + Sync + 'static,
    ) -> Self {
        self.source.observer = Some(Arc::new(observer));
        self
    }

    /// The version that a read would get now. `None` if the object is not one that is cached.
    ///
    /// # Errors
    ///
    /// Those of the wrapped store's `head`.
    pub async fn version(&self, path: &Path) -> Result<Option<Arc<ObjectVersion>>> {
        let Some(pinned) = &self.pinned else {
            return ObjectVersion::current(&self.source, path).await;
        };
        if !self.knows_version(path) {
            // Readers that come together each ask, since one that waited for another's answer might wait for ever.
            let version = ObjectVersion::current(&self.source, path).await?;
            pinned.lock().entry(path.clone()).or_insert(version);
        }
        Ok(pinned.lock()[path].as_ref().map(|version| version.through(&self.source)))
    }

    /// Whether this is a snapshot that has asked for the object's version already.
    pub fn knows_version(&self, path: &Path) -> bool {
        self.pinned.as_ref().is_some_and(|pinned| pinned.lock().contains_key(path))
    }

    /// `None` if the wrapped store should have the request instead: the object has just been replaced, or its server
    /// takes no ranges or conditions.
    async fn read(
        &self,
        version: &Arc<ObjectVersion>,
        ranges: &[Range<u64>],
    ) -> Result<Option<Vec<Bytes>>> {
        match version.read(ranges).await {
            Err(Error::Precondition { .. }) if self.pinned.is_none() => Ok(None),
            Err(Error::NotSupported { .. } | Error::NotImplemented { .. }) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// `None` if the wrapped store should have the request.
    async fn get_cached(&self, path: &Path, options: &GetOptions) -> Result<Option<GetResult>> {
        let has_nothing_to_gain = options.head && self.pinned.is_none();
        if has_nothing_to_gain || options.version.is_some() || !options.extensions.is_empty() {
            return Ok(None);
        }
        let Some(version) = self.version(path).await? else { return Ok(None) };
        options.check_preconditions(&version.meta)?;
        let size = version.meta.size;
        let range = options.range.as_ref().map_or(Ok(0..size), |it| it.as_range(size)).ok();
        let Some(range) = range.filter(|it| options.head || version.can_read(slice::from_ref(it)))
        else {
            let is_pinned = self.pinned.is_some();
            return if is_pinned {
                version.get_from_source(options.clone()).await.map(Some)
            } else {
                Ok(None)
            };
        };
        let Range { start, end } = range;
        let payload = if options.head {
            stream::empty().boxed()
        } else {
            let step_at = move |at: u64| at..end.min((at / STEP_BYTES + 1) * STEP_BYTES);
            let first_step = step_at(start);
            let Some(mut first) = self.read(&version, slice::from_ref(&first_step)).await? else {
                return Ok(None);
            };
            let version = version.clone();
            let read_step = move |at| {
                let version = version.clone();
                async move { version.read(&[step_at(at)]).map_ok(|mut it| it.remove(0)).await }
            };
            let rest = stream::iter((first_step.end..end).step_by(STEP_BYTES as usize));
            let rest = rest.map(read_step).buffered(STEPS_AT_ONCE);
            stream::once(future::ok(first.remove(0))).chain(rest).boxed()
        };
        Ok(Some(GetResult {
            payload: GetResultPayload::Stream(payload),
            meta: version.meta.clone(),
            range,
            attributes: version.attributes.clone(),
        }))
    }
}

#[async_trait]
impl ObjectStore for CachingStore {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        match self.get_cached(path, &options).await? {
            Some(result) => Ok(result),
            None => self.source.store.get_opts(path, options).await,
        }
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if !ranges.is_empty()
            && let Some(version) = self.version(path).await?
        {
            if version.can_read(ranges)
                && let Some(bytes) = self.read(&version, ranges).await?
            {
                return Ok(bytes);
            }
            if self.pinned.is_some() {
                let reads = ranges.iter().map(|range| self.get_range(path, range.clone()));
                return future::try_join_all(Vec::from_iter(reads)).await;
            }
        }
        self.source.store.get_ranges(path, ranges).await
    }

    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.source.store.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.source.store.put_multipart_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.source.store.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.source.store.list(prefix)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.source.store.list_with_offset(prefix, offset)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.source.store.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.source.store.copy_opts(from, to, options).await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        self.source.store.rename_opts(from, to, options).await
    }
}

impl fmt::Display for CachingStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.store.fmt(f)
    }
}

impl fmt::Debug for CachingStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CachingStore")
            .field("inner", &self.source.store)
            .field("is_snapshot", &self.pinned.is_some())
            .finish()
    }
}
