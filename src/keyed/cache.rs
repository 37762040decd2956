//! [`KeyedCache`]: the typed handle.

use super::disk::DiskSettings;
use super::entries::Entries;
use super::key::{CacheKey, EntryId};
use super::value::CacheValue;
use crate::account::Account;
use crate::cache::{KeyedCacheSummary, KeyedCounters};
use crate::error::{Error, Result};
use bytes::Bytes;
use std::{fmt, marker::PhantomData, sync::Arc};

/// Values by key, in memory that nothing else needs and in a share of a disk. It may forget any of them,
/// and never fails for lack of room. Make one with [`Store::keyed_cache`](crate::Store::keyed_cache).
///
/// Clones are the same cache. Its memory is freed with the last of them, and so are its files, unless it has a
/// [folder](crate::KeyedCacheBuilder::folder).
///
/// ```
/// use bytes::Bytes;
/// use forebay::{KeyedCache, MIB, Store};
///
/// let store = Store::builder().memory(64 * MIB).build()?;
/// let footers: KeyedCache<(String, u64), Bytes> = store.keyed_cache("footers").open()?;
///
/// let key = ("orders.parquet".to_owned(), 7);
/// let load = || Ok::<_, forebay::Error>(Bytes::from("read from afar"));
/// assert_eq!(footers.get_or_load(&key, load)?, "read from afar");
/// assert_eq!(footers.get(&key)?.unwrap(), "read from afar");
/// # Ok::<(), forebay::Error>(())
/// ```
pub struct KeyedCache<K, V = Bytes> {
    entries: Arc<Entries>,
    types: PhantomData<fn(K) -> V>,
}

impl<K: CacheKey, V: CacheValue> KeyedCache<K, V> {
    pub(crate) fn open(
        account: Account,
        counters: Arc<KeyedCounters>,
        disk: Option<DiskSettings>,
    ) -> Result<Self> {
        Ok(Self { entries: Arc::new(Entries::open(account, counters, disk)?), types: PhantomData })
    }

    /// The key's value, if the cache has it. One on the disk is read, which blocks. If that read fails, or finds
    /// damage, the value is absent.
    ///
    /// The value points into the cache's memory, which stays pinned until it drops. Once callers hold a quarter
    /// of the budget in that way, they get copies on the heap.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the key does not [read back](CacheKey).
    pub fn get(&self, key: &K) -> Result<Option<V>> {
        self.entries.get(EntryId::of(key, V::TAG)?)?.map(V::from_stored).transpose()
    }

    /// Whether the key has an entry at this moment. That reads no disk, and is neither a use nor a miss.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    pub fn contains(&self, key: &K) -> Result<bool> {
        Ok(self.entries.contains(EntryId::of(key, V::TAG)?))
    }

    /// Offers the cache a value, in place of any that the key has. It is copied to memory and written to the
    /// disk, where each has room. Replacing a value in a folder also waits for that disk to sync.
    ///
    /// # Errors
    ///
    /// Those of [`remove`](Self::remove).
    pub fn insert(&self, key: &K, value: &V) -> Result<()> {
        self.entries.insert(EntryId::of(key, V::TAG)?, &value.to_stored()?)
    }

    /// Forgets the key's value, and says whether it had one. The value does not come back after a crash, nor from
    /// a load that is under way. With a folder, this waits for the disk to sync.
    ///
    /// # Errors
    ///
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) if the key does not [read back](CacheKey).
    /// - [`Io`](crate::ErrorKind::Io) if the folder can be neither written nor deleted from. The value may then stay.
    pub fn remove(&self, key: &K) -> Result<bool> {
        self.entries.remove(EntryId::of(key, V::TAG)?)
    }

    /// The key's value, from `load` if the cache lacks it. Of all the threads and tasks that miss the key at once,
    /// one loads and the others wait for its value. If that load fails, nothing is kept, and the next tries its own.
    ///
    /// # Errors
    ///
    /// Those of `load` and of [`get`](Self::get), and [`Deadlock`](crate::ErrorKind::Deadlock) if the load needs
    /// its own key, directly or through other loads.
    pub fn get_or_load<E: From<Error>>(
        &self,
        key: &K,
        load: impl FnOnce() -> Result<V, E>,
    ) -> Result<V, E> {
        let id = EntryId::of(key, V::TAG)?;
        self.entries.get_or_load(id, V::from_stored, || with_stored_form(load()?))
    }

    /// As [`get`](Self::get), without blocking.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    pub async fn get_async(&self, key: &K) -> Result<Option<V>> {
        self.entries.get_async(EntryId::of(key, V::TAG)?).await?.map(V::from_stored).transpose()
    }

    /// As [`insert`](Self::insert), without blocking. It goes on if the future is dropped.
    ///
    /// # Errors
    ///
    /// As [`insert`](Self::insert).
    pub async fn insert_async(&self, key: &K, value: &V) -> Result<()> {
        let (id, stored) = (EntryId::of(key, V::TAG)?, value.to_stored()?);
        self.account().call(&self.entries, move |entries| entries.insert(id, &stored)).await
    }

    /// As [`remove`](Self::remove), without blocking. It goes on if the future is dropped.
    ///
    /// # Errors
    ///
    /// As [`remove`](Self::remove).
    pub async fn remove_async(&self, key: &K) -> Result<bool> {
        let id = EntryId::of(key, V::TAG)?;
        self.account().call(&self.entries, move |entries| entries.remove(id)).await
    }

    /// As [`get_or_load`](Self::get_or_load), with a load that runs in the caller's task, and is polled only if it is
    /// needed. Tasks that wait for it take no thread. If its future is dropped, one of the others loads.
    ///
    /// # Errors
    ///
    /// As [`get_or_load`](Self::get_or_load).
    pub async fn get_or_load_async<E: From<Error>>(
        &self,
        key: &K,
        load: impl Future<Output = Result<V, E>>,
    ) -> Result<V, E> {
        let id = EntryId::of(key, V::TAG)?;
        let load = async { with_stored_form(load.await?) };
        self.entries.get_or_load_async(id, V::from_stored, load).await
    }
}

fn with_stored_form<V: CacheValue, E: From<Error>>(value: V) -> Result<(V, Bytes), E> {
    let stored = value.to_stored()?;
    Ok((value, stored))
}

impl<K, V> KeyedCache<K, V> {
    /// Forgets every entry, and frees its memory and its files. Calls that are under way may still add theirs.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::ErrorKind::Io) if a file of the folder cannot be deleted. Its entries then stay.
    pub fn clear(&self) -> Result<()> {
        self.entries.clear()
    }

    /// What it holds, and its hits and misses so far. Takes no lock.
    pub fn summary(&self) -> KeyedCacheSummary {
        self.entries.counters.summary()
    }

    /// The account that its memory is charged to. A [limit](Account::set_limit) on that bounds the cache.
    pub fn account(&self) -> &Account {
        &self.entries.account
    }
}

impl<K, V> Clone for KeyedCache<K, V> {
    fn clone(&self) -> Self {
        Self { entries: self.entries.clone(), types: PhantomData }
    }
}

impl<K, V> fmt::Debug for KeyedCache<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KeyedCache").field(&self.summary()).finish()
    }
}
