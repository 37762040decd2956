//! The keyed cache that any number of wrapped stores share.

use crate::object::EntryKey;
use crate::store::CachingStore;
use forebay::{Account, Footprint, KeyedCache, KeyedCacheBuilder, KeyedCacheSummary, Meter};
use object_store::ObjectStore;
use std::sync::Arc;

/// Blocks of objects, in a store's memory and on a disk. Clones are the same cache, which is freed with the last
/// of them and of the stores that it wraps.
#[derive(Clone, Debug)]
pub struct RangeCache(KeyedCache<EntryKey>);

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

    /// What it holds, and its hits and misses, in blocks and derived values.
    pub fn summary(&self) -> KeyedCacheSummary {
        self.0.summary()
    }

    /// The account that its memory is charged to. A [limit](Account::set_limit) on that bounds the cache.
    pub fn account(&self) -> &Account {
        self.0.account()
    }

    /// Forgets every entry, blocking on the disk.
    ///
    /// # Errors
    ///
    /// Those of [`KeyedCache::clear`].
    pub fn clear(&self) -> forebay::Result<()> {
        self.0.clear()
    }
}

impl Footprint for RangeCache {
    fn measure<'a>(&'a self, meter: &mut Meter<'a>) {
        meter.add(&self.0);
    }
}
