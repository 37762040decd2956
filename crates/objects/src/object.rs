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
use std::{ops::Range, pin::pin, time::Duration};

/// With these, a read holds at most 16 MiB beyond what it returns.
const MAX_RUN_BLOCKS: u64 = 32;
const RUNS_AT_ONCE: usize = 4;
/// How long a reader waits for another's fetch before it makes its own. The other may have stopped being polled.
const PATIENCE: Duration = Duration::from_secs(2);

/// Its fields and their order are part of the format of a cache's folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockKey {
    source: String,
    path: String,
    e_tag: String,
    size: u64,
    modified_nanos: Option<i64>,
    block: u64,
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
    pub blocks: KeyedCache<BlockKey>,
    pub name: Arc<str>,
    pub observer: Option<Observer>,
}

pub struct ObjectVersion {
    /// As the reader gave it. The one in `meta` may have a prefix that the source adds.
    path: Path,
    pub meta: ObjectMeta,
    pub attributes: Attributes,
    /// That of its first block. `None` if nothing tells this version from the next, so it cannot be cached.
    key: Option<BlockKey>,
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
    /// Asks the source for the object's current version. That also shows that it may read it.
    pub async fn current(source: &Source, path: &Path) -> Result<Arc<Self>> {
        let reply = source.store.get_opts(path, GetOptions::new().with_head(true)).await?;
        // A local file can be rewritten within one tick of the clock that its ETag is made of.
        let is_remote = matches!(reply.payload, GetResultPayload::Stream(_));
        let meta = reply.meta;
        // A weak ETag promises only the same meaning, and not the same bytes.
        let e_tag = meta.e_tag.clone().filter(|it| !it.is_empty() && !it.starts_with("W/"));
        let key = e_tag.filter(|_| is_remote).map(|e_tag| BlockKey {
            source: source.name.to_string(),
            path: path.to_string(),
            e_tag,
            size: meta.size,
            modified_nanos: meta.last_modified.timestamp_nanos_opt(),
            block: 0,
        });
        let (path, source) = (path.clone(), source.clone());
        Ok(Arc::new(Self { path, meta, attributes: reply.attributes, key, source }))
    }

    /// Whether anything tells this version from the next.
    pub fn is_identified(&self) -> bool {
        self.key.is_some()
    }

    /// Whether [`read`](Self::read) takes these ranges. Stores differ in what they make of any others.
    pub fn can_read(&self, ranges: &[Range<u64>]) -> bool {
        self.key.is_some() && ranges.iter().all(|it| it.start < it.end && it.end <= self.meta.size)
    }

    /// Fails with `Precondition` if a block must be fetched, and the object has changed.
    pub async fn read(self: &Arc<Self>, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let assembly = Arc::new(Assembly::new(ranges));
        let (this, own_assembly) = (self.clone(), assembly.clone());
        let runs = self.source.blocks.account().offload(move || this.copy_cached(&own_assembly));
        let fills = runs.await?.into_iter().map(|run| self.fill_run(run, &assembly));
        let fills = stream::iter(Vec::from_iter(fills)).buffer_unordered(RUNS_AT_ONCE);
        fills.try_collect::<()>().await?;
        Ok(assembly.finish())
    }

    fn key_of(&self, block: u64) -> BlockKey {
        BlockKey { block, ..self.key.clone().expect("`can_read` has been asked") }
    }

    /// Returns the runs of blocks that are missing.
    fn copy_cached(&self, assembly: &Assembly) -> Result<Vec<Range<u64>>> {
        let blocks = &self.source.blocks;
        let mut runs = Vec::<Range<u64>>::new();
        for block in assembly.needed_blocks() {
            let key = self.key_of(block);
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
            let key = self.key_of(run.start);
            let first = {
                let first = pin!(self.source.blocks.get_or_load_async(&key, load));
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
                let (cache, key) = (&this.source.blocks, this.key_of(block));
                // Replacing a block would cost a sync. If it cannot be kept, the reader has it all the same.
                if cache.contains(&key).is_ok_and(|is_there| !is_there) {
                    _ = cache.insert(&key, &bytes);
                }
            }
        };
        self.source.blocks.account().offload(keep).await;
        Ok(first)
    }

    /// Passes a request to the source. Fails with `Precondition` if that no longer has this version.
    pub async fn get_from_source(&self, options: GetOptions) -> Result<GetResult> {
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
                let has_changed = current.is_ok_and(|it| it.meta.e_tag != *e_tag);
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
