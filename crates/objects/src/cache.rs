//! The keyed cache that any number of wrapped stores share.

use crate::object::BlockKey;
use crate::store::CachingStore;
use forebay::{KeyedCache, KeyedCacheBuilder, KeyedCacheSummary};
use object_store::ObjectStore;
use std::sync::Arc;

/// Blocks of objects, in a store's memory and on a disk. Clones are the same cache, which is freed with the last
/// of them and of the stores that it wraps.
#[derive(Clone, Debug)]
pub struct RangeCache(KeyedCache<BlockKey>);

impl RangeCache {
    /// Opens a cache with these settings, which say how much disk it may take, and whether it has a folder.
    ///
    /// # Errors
    ///
    /// Those of [`KeyedCacheBuilder::open`].
    pub fn open(settings: KeyedCacheBuilder<'_>) -> forebay::Result<Self> {
        settings.open().map(Self)
    }

    /// Puts the cache in front of `inner`. Stores share entries only if they have the same `name`, such as their
    /// URL, and each finds for itself that it can read the same version of the object.
    pub fn wrap(&self, name: &str, inner: Arc<dyn ObjectStore>) -> CachingStore {
        CachingStore::new(self.0.clone(), name, inner)
    }

    /// What it holds, and its hits and misses, in blocks.
    pub fn summary(&self) -> KeyedCacheSummary {
        self.0.summary()
    }

    /// Forgets every block, blocking on the disk.
    ///
    /// # Errors
    ///
    /// Those of [`KeyedCache::clear`].
    pub fn clear(&self) -> forebay::Result<()> {
        self.0.clear()
    }
}
