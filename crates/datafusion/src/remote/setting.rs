//! Which cache of remote files a session or an executor has.

use forebay::Store;
use forebay_objects::RangeCache;
use parking_lot::Mutex;
use std::sync::{Arc, OnceLock, Weak};

/// The default caches of all stores. Sessions share their store's, or each would take a share of the disk.
static DEFAULTS: Mutex<Vec<Weak<RemoteCache>>> = Mutex::new(Vec::new());

/// A cache of remote files, or the lack of one.
#[derive(Debug)]
pub struct RemoteCache {
    cache: OnceLock<RangeCache>,
    /// The store whose default this is. That is opened at its first use, so local work never pays for it.
    default_of: Option<Store>,
}

impl RemoteCache {
    /// The default of `store`, which is freed with the last of those who have asked for it.
    pub fn default_of(store: &Store) -> Arc<Self> {
        let defaults = &mut *DEFAULTS.lock();
        defaults.retain(|default| default.strong_count() > 0);
        let is_own = |it: &Store| store.check_own(it.account()).is_ok();
        let mut live = defaults.iter().filter_map(Weak::upgrade);
        live.find(|it| it.default_of.as_ref().is_some_and(is_own)).unwrap_or_else(|| {
            let new = Arc::new(Self { cache: OnceLock::new(), default_of: Some(store.clone()) });
            defaults.push(Arc::downgrade(&new));
            new
        })
    }

    /// The user's own cache, or none.
    pub fn given(cache: Option<RangeCache>) -> Arc<Self> {
        Arc::new(Self { cache: cache.map_or_else(OnceLock::new, OnceLock::from), default_of: None })
    }

    /// Whether there is a cache.
    pub fn is_on(&self) -> bool {
        self.default_of.is_some() || self.cache.get().is_some()
    }

    /// `None` if it is off, or if the store has no room to open it at this moment.
    pub(crate) fn get(&self) -> Option<&RangeCache> {
        self.cache.get().or_else(|| {
            let opened =
                RangeCache::open(self.default_of.as_ref()?.keyed_cache("remote files")).ok()?;
            Some(self.cache.get_or_init(|| opened))
        })
    }
}
