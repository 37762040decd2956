//! Reading one version of one object, from the cache and from its source.
//!
//! 1. The blocks that the cache has are copied out, on one of the store's threads.
//! 2. The missing ones are merged into *runs* of neighbours, each of which is one request. That is conditional on
//!    the version, and its reply is checked, so no bytes are ever filed under a version that they are not of.
//! 3. A run is fetched as the load of its first block. So of the readers that miss the same run, one fetches it, and
//!    the others find it in the cache when that load ends.

use crate::assembly::{Assembly, BLOCK_BYTES};
use bytes::Bytes;
use forebay::KeyedCache;
use futures::future::{Either, select};
use futures::{StreamExt, TryStreamExt, stream};
use futures_timer::Delay;
use object_store::{
    Attributes, Error, GetOptions, GetResult, GetResultPayload, ObjectMeta, ObjectStore, Result,
    path::Path,
};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fmt, ops::Range, pin::pin, time::Duration};

/// A read has as many requests under way as `object_store` itself would, and holds their bytes twice.
const RUNS_AT_ONCE: usize = 10;
const MAX_RUN_BLOCKS: u64 = 16;
/// How long a reader waits for another's fetch before it makes its own. The other may have stopped being polled.
const PATIENCE: Duration = Duration::from_secs(2);

/// Its fields and their order are part of the format of a cache's folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EntryKey {
    source: String,
    path: String,
    e_tag: String,
    size: u64,
    modified_nanos: Option<i64>,
    part: Part,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Part {
    Block(u64),
    Derived(String),
}

/// What one read took from the cache, and from its source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Blocks that the cache had, or that another reader was fetching.
    pub hits: u64,
    /// Blocks that were fetched.
    pub misses: u64,
    /// The bytes that were asked for and came from hits.
    pub bytes_saved: u64,
    /// The bytes of the blocks that were fetched.
    pub bytes_fetched: u64,
}

pub type Observer = Arc<dyn Fn(&Path, Traffic) + Send + Sync>;

/// A wrapped store, with its cache.
#[derive(Clone)]
pub struct Source {
    pub store: Arc<dyn ObjectStore>,
    pub entries: KeyedCache<EntryKey>,
    pub name: Arc<str>,
    pub observer: Option<Observer>,
}

/// One version of an object, which a store has shown that it may read; see [`CachingStore::version`](crate::CachingStore::version).
///
/// What is worked out from its bytes can be cached beside them, as a *derived* value with a name. Only a store that
/// can read the same version finds that again.
pub struct ObjectVersion {
    /// As the reader gave it. The one in `meta` may have a prefix that the source adds.
    path: Path,
    pub(crate) meta: ObjectMeta,
    pub(crate) attributes: Attributes,
    source: Source,
}

/// The error of a load, into which the cache must be able to turn its own.
struct LoadError(Error);

impl From<forebay::Error> for LoadError {
    fn from(error: forebay::Error) -> Self {
        Self(failure(error))
    }
}

fn failure(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Generic { store: "Forebay's cache", source: cause.into() }
}

impl ObjectVersion {
    /// Asks the source for the object's current version. `None` if nothing tells that from the next.
    pub(crate) async fn current(source: &Source, path: &Path) -> Result<Option<Arc<Self>>> {
        let reply = match source.store.get_opts(path, GetOptions::new().with_head(true)).await {
            // A signed URL may allow only `GET`. If it does not allow that either, the read will say so.
            Err(
                Error::PermissionDenied { .. }
                | Error::NotSupported { .. }
                | Error::NotImplemented { .. },
            ) => {
                return Ok(None);
            }
            reply => reply?,
        };
        // A local file can be rewritten within one tick of the clock that its ETag is made of.
        let is_remote = matches!(reply.payload, GetResultPayload::Stream(_));
        // A weak ETag promises only the same meaning, and not the same bytes.
        let is_strong = |e_tag: &str| !e_tag.is_empty() && !e_tag.starts_with("W/");
        let GetResult { meta, attributes, .. } = reply;
        let is_identified = is_remote && meta.e_tag.as_deref().is_some_and(is_strong);
        let (path, source) = (path.clone(), source.clone());
        Ok(is_identified.then(|| Arc::new(Self { path, meta, attributes, source })))
    }

    /// The same version, for a store with another observer.
    pub(crate) fn through(&self, source: &Source) -> Arc<Self> {
        let (path, meta, attributes) =
            (self.path.clone(), self.meta.clone(), self.attributes.clone());
        Arc::new(Self { path, meta, attributes, source: source.clone() })
    }

    /// Its size, ETag and time of change.
    pub fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    /// Whether these bytes could be read at this moment with no fetch.
    pub fn has_range(&self, range: Range<u64>) -> bool {
        let mut blocks = range.start / BLOCK_BYTES..range.end.div_ceil(BLOCK_BYTES);
        blocks.all(|block| self.has(Part::Block(block)))
    }

    /// Whether the cache has this derived value at this moment.
    pub fn has_derived(&self, name: &str) -> bool {
        self.has(Part::Derived(name.into()))
    }

    /// A derived value, if the cache has it. It pins its entry until it drops.
    pub async fn get_derived(&self, name: &str) -> Option<Bytes> {
        self.source.entries.get_async(&self.key(Part::Derived(name.into()))).await.ok()?
    }

    /// Offers the cache a derived value. Its name must say all else that it depends on, such as its format.
    pub async fn put_derived(&self, name: &str, value: &Bytes) {
        // A cache may forget any value, so a failure to keep one is no error.
        _ = self.source.entries.insert_async(&self.key(Part::Derived(name.into())), value).await;
    }

    fn has(&self, part: Part) -> bool {
        self.source.entries.contains(&self.key(part)).unwrap_or(false)
    }

    fn key(&self, part: Part) -> EntryKey {
        EntryKey {
            source: self.source.name.to_string(),
            path: self.path.to_string(),
            e_tag: self.meta.e_tag.clone().expect("a version has one"),
            size: self.meta.size,
            modified_nanos: self.meta.last_modified.timestamp_nanos_opt(),
            part,
        }
    }

    /// Whether [`read`](Self::read) takes these ranges. Stores differ in what they make of any others.
    pub(crate) fn can_read(&self, ranges: &[Range<u64>]) -> bool {
        ranges.iter().all(|it| it.start < it.end && it.end <= self.meta.size)
    }

    /// Fails with `Precondition` if a block must be fetched, and the object has changed.
    pub(crate) async fn read(self: &Arc<Self>, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let assembly = Arc::new(Assembly::new(ranges));
        let (this, own_assembly) = (self.clone(), assembly.clone());
        let runs = self.source.entries.account().offload(move || this.copy_cached(&own_assembly));
        let fills = runs.await?.into_iter().map(|run| self.fill_run(run, &assembly));
        let fills = stream::iter(Vec::from_iter(fills)).buffer_unordered(RUNS_AT_ONCE);
        fills.try_collect::<()>().await?;
        Ok(assembly.finish())
    }

    /// Returns the runs of blocks that are missing.
    fn copy_cached(&self, assembly: &Assembly) -> Result<Vec<Range<u64>>> {
        let blocks = &self.source.entries;
        let mut runs = Vec::<Range<u64>>::new();
        for block in assembly.needed_blocks() {
            let key = self.key(Part::Block(block));
            let run =
                runs.last_mut().filter(|it| it.end == block && block - it.start < MAX_RUN_BLOCKS);
            // The miss of a run's first block is counted when that is loaded.
            if (run.is_some() || blocks.contains(&key).map_err(failure)?)
                && let Some(bytes) = blocks.get(&key).map_err(failure)?
            {
                self.use_hit(block, &bytes, assembly);
            } else if let Some(run) = run {
                run.end += 1;
            } else {
                runs.push(block..block + 1);
            }
        }
        Ok(runs)
    }

    async fn fill_run(self: &Arc<Self>, mut run: Range<u64>, assembly: &Assembly) -> Result<()> {
        while !run.is_empty() {
            let is_fetching = AtomicBool::new(false);
            let load = async {
                is_fetching.store(true, Relaxed);
                self.fetch(run.clone(), assembly).await.map_err(LoadError)
            };
            let key = self.key(Part::Block(run.start));
            let first = {
                let first = pin!(self.source.entries.get_or_load_async(&key, load));
                match select(first, Delay::new(PATIENCE)).await {
                    Either::Left((first, _)) => Some(first),
                    Either::Right(((), first)) if is_fetching.load(Relaxed) => Some(first.await),
                    Either::Right(_) => None,
                }
            };
            let Some(first) = first else { return self.fetch(run, assembly).await.map(drop) };
            let first = first.map_err(|LoadError(error)| error)?;
            if is_fetching.load(Relaxed) {
                break;
            }
            self.use_hit(run.start, &first, assembly);
            run.start += 1;
        }
        Ok(())
    }

    /// Fetches a run into the assembly, and caches all its blocks but the first, which it returns.
    async fn fetch(self: &Arc<Self>, run: Range<u64>, assembly: &Assembly) -> Result<Bytes> {
        let range = run.start * BLOCK_BYTES..self.meta.size.min(run.end * BLOCK_BYTES);
        let bytes = self.fetch_range(range).await?;
        let misses = run.end - run.start;
        self.report(Traffic { misses, bytes_fetched: bytes.len() as u64, ..Traffic::default() });

        let blocks = bytes.chunks(BLOCK_BYTES as usize).map(|block| bytes.slice_ref(block));
        let mut blocks = Vec::from_iter(run.zip(blocks));
        blocks.iter().for_each(|(block, bytes)| _ = assembly.fill(*block, bytes));
        let (_, first) = blocks.remove(0);
        let this = self.clone();
        let keep = move || {
            for (block, bytes) in blocks {
                let (cache, key) = (&this.source.entries, this.key(Part::Block(block)));
                // Replacing a block would cost a sync. If it cannot be kept, the reader has it all the same.
                if cache.contains(&key).is_ok_and(|is_there| !is_there) {
                    _ = cache.insert(&key, &bytes);
                }
            }
        };
        self.source.entries.account().offload(keep).await;
        Ok(first)
    }

    /// Passes a request to the source. Fails with `Precondition` if that no longer has this version.
    pub(crate) async fn get_from_source(&self, options: GetOptions) -> Result<GetResult> {
        let ObjectMeta { e_tag, size, .. } = &self.meta;
        let changed = || Error::Precondition {
            path: self.path.to_string(),
            source: "it was replaced while it was being read; read it again".into(),
        };
        let options = options.with_if_match(e_tag.clone());
        match self.source.store.get_opts(&self.path, options).await {
            Ok(reply) if reply.meta.e_tag == *e_tag && reply.meta.size == *size => Ok(reply),
            Ok(_) | Err(Error::Precondition { .. }) => Err(changed()),
            // A server that ignores the condition refuses a range that the new version lacks.
            Err(error @ Error::Generic { .. }) => {
                let current = Self::current(&self.source, &self.path).await;
                let has_changed = matches!(current, Ok(Some(it)) if it.meta.e_tag != *e_tag);
                Err(if has_changed { changed() } else { error })
            }
            Err(error) => Err(error),
        }
    }

    async fn fetch_range(&self, range: Range<u64>) -> Result<Bytes> {
        let reply = self.get_from_source(GetOptions::new().with_range(Some(range.clone()))).await?;
        let is_same_range = reply.range == range;
        let bytes = reply.bytes().await?;
        if !is_same_range || bytes.len() as u64 != range.end - range.start {
            let (path, got) = (&self.path, bytes.len());
            return Err(failure(format!("asked for bytes {range:?} of {path}, and got {got}")));
        }
        Ok(bytes)
    }

    fn use_hit(&self, block: u64, bytes: &[u8], assembly: &Assembly) {
        self.report(Traffic {
            hits: 1,
            bytes_saved: assembly.fill(block, bytes),
            ..Traffic::default()
        });
    }

    fn report(&self, traffic: Traffic) {
        if let Some(observer) = &self.source.observer {
            observer(&self.path, traffic);
        }
    }
}

impl fmt::Debug for ObjectVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ObjectVersion").field(&self.meta).finish()
    }
}
